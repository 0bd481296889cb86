"""The `detect` command."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import typer

import flowvax
from flowvax.cli import options, signals
from flowvax.cli.delivery_options import DeliveryOptions, add_delivery_options
from flowvax.cli.read_options import Reader, add_read_options
from flowvax.cli.state_options import describe_console_command
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.report.alerts import (
    describe_unreported_findings,
    format_run_summary,
)
lazy from flowvax.sensor.live_run import LiveRun
lazy from flowvax.sensor.metrics import serve_metrics
lazy from flowvax.sensor.run import Run
lazy from flowvax.sensor.sinks import append_text


@add_read_options(include_labels=False)
@add_delivery_options
def run_detect(
    read: Reader,
    delivery: DeliveryOptions,
    model: options.ModelPath,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="INPUT",
            help="Files, directories or globs, or - to process standard input as it arrives.",
            show_default=False,
        ),
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep reading INPUT as it grows and is rotated.")
    ] = False,
    only_new: Annotated[
        bool,
        typer.Option(
            "--only-new",
            help="With --follow, raise no alert on what the file already holds at the first start.",
        ),
    ] = False,
    interface: Annotated[
        str | None, typer.Option(metavar="NAME", help="Capture packets from this interface.")
    ] = None,
    bpf: Annotated[
        str | None, typer.Option(metavar="FILTER", help="A tcpdump filter for --interface.")
    ] = None,
    netflow: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Receive NetFlow and IPFIX on this UDP port. Without a HOST, listen on loopback.",
        ),
    ] = None,
    wait: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            help="Delay live flows by this long, so that flows that the sensor logs late are "
            "still processed in order.",
        ),
    ] = 0,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Keep input positions, incidents, verdicts and the learned baseline in this "
            "directory, and resume from it.",
        ),
    ] = None,
    close_incidents: Annotated[
        bool,
        typer.Option(
            "--close-incidents",
            help="With --state, close the open incidents at the end of the run instead of "
            "leaving them for the next run.",
        ),
    ] = False,
    flagged: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Append the flows of each incident to this JSON Lines file, for `train "
            "--flagged`.",
        ),
    ] = None,
    allow: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="An allowlist of addresses, domains, ports and kinds of finding that raise no "
            "alert.",
        ),
    ] = None,
    indicators: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A list of known malicious addresses, networks and domains to alert on.",
        ),
    ] = None,
    home_net: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NETWORKS",
            help="Your own networks, such as 10.0.0.0/8,2001:db8::/32. By default, the model's.",
        ),
    ] = None,
    incidents_per_day: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="The budget for behavior incidents. By default, it is the model's."
        ),
    ] = None,
    suppressed: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write the findings that the budget kept from alerting to this JSON Lines file.",
        ),
    ] = None,
    per_flow: Annotated[
        bool,
        typer.Option(
            "--per-flow",
            help="Raise incidents from every flow that the model flags, and none from behavior.",
        ),
    ] = False,
    quiet: Annotated[
        float,
        typer.Option(
            metavar="SECONDS", help="Close a flow incident after this long without a flow."
        ),
    ] = 900,
    metrics: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Serve Prometheus metrics on this port. Without a HOST, listen on loopback.",
        ),
    ] = None,
) -> None:
    """Raise alerts on files or live traffic, grouped into incidents."""
    with ExitStack() as stack:
        stack.enter_context(progress.print_warnings_immediately())
        stack.enter_context(progress.show_compilation())
        run = flowvax.detect(
            model,
            *inputs or (),
            follow=follow,
            interface=interface,
            bpf=bpf,
            netflow=netflow,
            only_new=only_new,
            wait=wait,
            allow=allow,
            home_net=home_net or (),
            quiet=quiet,
            flagged=flagged,
            indicators=indicators or (),
            incidents_per_day=incidents_per_day,
            suppressed=suppressed,
            per_flow=per_flow,
            state=state,
            close_incidents=close_incidents,
            **read.keywords,
        )
        stack.enter_context(run)
        signals.set_hangup_handler(run.reload if isinstance(run, LiveRun) else None)
        _create_output_files(
            [delivery.output_path, flagged, suppressed],
            [model, allow, *(indicators or ()), *run.paths, *read.list_option_paths()],
        )
        stack.enter_context(_print_summary_on_error(run))
        dispatcher = delivery.create_dispatcher(model.name, isinstance(run, LiveRun), run.database)
        stack.enter_context(dispatcher)
        if home_description := run.describe_home_network():
            console.print_messages(home_description)
        if metrics:
            server = serve_metrics(metrics, lambda: run.counters, dispatcher.list_statuses)
            console.print_messages(f"Serving metrics at {stack.enter_context(server)}.")
        if isinstance(run, LiveRun):
            _install_signal_handlers(run)
            if run.source.activity:
                console.print_messages(f"{run.source.activity}.")
        run.write_alerts([dispatcher])
    console.print_messages(*describe_unreported_findings(run), *format_run_summary(run.counters))
    if state:
        console.print_messages(
            f"Open incidents: {run.counters.open_incidents:,}.", describe_console_command(state)
        )
    console.print_notes(run.notes())


@contextmanager
def _print_summary_on_error(run: Run) -> Iterator[None]:
    try:
        yield
    except flowvax.InputError, OSError, KeyboardInterrupt, SystemExit:
        if run.counters.flows:
            console.print_messages(*format_run_summary(run.counters))
        raise


def _create_output_files(output_paths: list[Path | None], input_paths: list[Path | None]) -> None:
    """Fail at the start if an output cannot be written, or would overwrite another file in use."""
    used_paths = [path for path in input_paths if path]
    for path in filter(None, output_paths):
        outputs.check_distinct_path(path, used_paths)
        append_text(path, "")
        used_paths.append(path)


def _install_signal_handlers(run: LiveRun) -> None:
    def stop_run(signal_number: int, _frame: object) -> None:
        signal.signal(signal_number, signal.SIG_DFL)  # a second signal ends the process at once
        run.stop()

    # Set after Polars is imported, this also replaces Polars' own SIGINT handler.
    signal.signal(signal.SIGINT, stop_run)
    signal.signal(signal.SIGTERM, stop_run)
