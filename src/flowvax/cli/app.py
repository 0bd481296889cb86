"""The `flowvax` command: its subcommands and exit statuses."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

import flowvax
from flowvax.cli import (
    audit,
    calibrate,
    compare,
    datasets,
    demo,
    detect,
    evaluate,
    explain,
    flows,
    hunt,
    incidents,
    inspect,
    reproduce,
    score,
    serve,
    synth,
    train,
)
from flowvax.cli.option_groups import Command
from flowvax.cli.signals import install_handlers
from flowvax.errors import InputError
lazy from flowvax.cli.console import print_messages

# In the order of `--help`.
_COMMANDS: dict[str, Command] = {
    "demo": demo.run_demo,
    "hunt": hunt.hunt_traffic,
    "inspect": inspect.inspect_inputs,
    "flows": flows.export_flows,
    "train": train.train_model,
    "evaluate": evaluate.evaluate_model,
    "score": score.score_records,
    "calibrate": calibrate.calibrate_model,
    "detect": detect.run_detect,
    "serve": serve.serve_console,
    "audit": audit.audit_model,
    "compare": compare.compare_models,
    "explain": explain.explain_alerts,
    "synth": synth.generate_rows,
    "reproduce": reproduce.reproduce_paper,
}
_INPUT_ERROR_STATUS = 2

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for name, command in _COMMANDS.items():
    app.command(name)(command)
app.add_typer(incidents.app, name="incidents")
app.add_typer(datasets.app, name="datasets")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"flowvax {flowvax.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Train network intrusion detectors on flow records, with a false-alarm budget that holds.

    Start with `flowvax demo`.
    """


def _flush_standard_output() -> None:
    """Discard what cannot be written. Otherwise the flush at shutdown would fail again."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    # Idle BLAS threads would busy-wait on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # The garbage collection at interpreter shutdown takes time and is of no use.
    atexit.register(gc.freeze)
    install_handlers()
    try:
        app(prog_name="flowvax")
    except (InputError, OSError) as error:
        _flush_standard_output()
        if "Broken pipe" in str(error):  # Polars raises a plain OSError, with no errno
            sys.exit(0)
        print_messages(f"Error: {error}")
        sys.exit(_INPUT_ERROR_STATUS)
