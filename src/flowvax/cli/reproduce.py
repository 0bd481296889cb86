"""`flowvax reproduce`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.papers.discovery import list_data_files
lazy from flowvax.papers.display import build_summary_sections


def reproduce_paper(
    paper: Annotated[
        Literal["aziz-2012", "assiri-2021", "alshahrani-2022", "yilmaz-2019"],
        typer.Argument(
            metavar="PAPER",
            help="aziz-2012, assiri-2021, alshahrani-2022 or yilmaz-2019.",
            show_default=False,
        ),
    ],
    data_directory: Annotated[
        Path,
        typer.Option(
            "--data",
            metavar="DIR",
            help="The directory that holds the data sets. Files are identified by their content.",
        ),
    ] = Path("data"),
    seeds: Annotated[
        int,
        typer.Option(
            min=1, max=100, metavar="N", help="The number of seeds to repeat the experiments with."
        ),
    ] = 3,
    effort: Annotated[
        Literal["quick", "standard", "full"],
        typer.Option(
            help="`quick` gives a rough result with small settings. `full` removes the limits on "
            "rows, and can take hours."
        ),
    ] = "standard",
    seed: options.Seed = 0,
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Repeat a paper's experiments, and show its figures beside ours."""
    with progress.show_progress():
        outputs.check_file_path(report_path, list_data_files(data_directory), "--report")
        reproduction = flowvax.reproduce(
            paper,
            data_directory,
            seeds=seeds,
            effort=effort,
            seed=seed,
            cluster=create_cluster(cluster_address, work_directory),
        )
    if as_json:
        console.print_json(reproduction.to_dict())
    else:
        console.print_sections(build_summary_sections(reproduction))
    console.print_notes(reproduction.notes)
    title = f"{paper}, reproduced"
    outputs.write_report(report_path, reproduction, title=title, inputs=reproduction.paths)
