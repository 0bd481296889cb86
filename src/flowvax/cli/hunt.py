"""`flowvax hunt`."""

from pathlib import Path
from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
from flowvax.cli.state_options import describe_console_command
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.report.sections.hunt import build_hunt_sections, build_ranking_section


@add_read_options(include_labels=False)
def hunt_traffic(
    read: Reader,
    inputs: options.Inputs,
    model_path: Annotated[
        Path | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="A model that `train` made from the same site. Traffic that is normal in its "
            "baseline ranks lower.",
        ),
    ] = None,
    max_finding_count: Annotated[
        int,
        typer.Option(
            "--top",
            min=1,
            metavar="N",
            help="The number of findings that the terminal and the report show in detail. --json "
            "has them all.",
        ),
    ] = 10,
    min_score: Annotated[
        float,
        typer.Option(
            metavar="SCORE", help="Omit findings that score below this. Scores range from 0 to 1."
        ),
    ] = 0.25,
    allow: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="An allowlist of addresses, domains, ports and kinds of finding to omit.",
        ),
    ] = None,
    indicators: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A list of known malicious addresses, networks and domains. Repeat the option "
            "for several.",
        ),
    ] = None,
    home_net: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NETWORKS",
            help="Your own networks, such as 10.0.0.0/8,2001:db8::/32. By default, they are "
            "taken from --model or inferred from the traffic.",
        ),
    ] = None,
    max_conversations: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="The maximum number of conversations in memory. More are written to the "
            "temporary directory.",
        ),
    ] = 1_000_000,
    state_directory: Annotated[
        Path | None,
        typer.Option(
            "--state",
            metavar="DIR",
            help="Store the findings in this state directory for `serve` and `incidents`, and "
            "apply its verdicts.",
        ),
    ] = None,
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Rank beacons, scans, uploads and other suspicious behavior. Needs no model."""
    with progress.show_progress():
        flows = read(inputs).with_names()
        other_paths = (model_path, allow, *(indicators or ()))
        input_paths = [*read.list_paths(flows), *filter(None, other_paths)]
        outputs.check_file_path(report_path, input_paths, "--report")
        result = flowvax.hunt(
            flows,
            model_path,
            allow=allow,
            indicators=indicators or (),
            home_net=home_net or (),
            min_score=min_score,
            max_conversations=max_conversations,
            state=state_directory,
            cluster=create_cluster(cluster_address, work_directory),
        )
    if as_json:
        console.print_json(result.to_dict())
    else:
        console.print_sections([build_ranking_section(result, max_finding_count)], wrap=False)
    console.print_notes(result.notes)
    if state_directory:
        console.print_messages(describe_console_command(state_directory))
    if report_path:
        sections = build_hunt_sections(result, max_finding_count)
        outputs.write_report(report_path, *sections, inputs=input_paths, title="Hunt")
