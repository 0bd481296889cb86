"""`flowvax datasets` and its subcommands."""

from pathlib import Path
from typing import Annotated

import typer

from flowvax.cli import options
lazy from flowvax.cli import console
lazy from flowvax.datasets import catalogue
lazy from flowvax.datasets.download import download_data_sets
lazy from flowvax.report.formatting import escape_control_characters
lazy from flowvax.report.sections.datasets import build_dataset_sections
lazy from flowvax.schema.records import to_builtins

app = typer.Typer(rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def run_default_subcommand(context: typer.Context, as_json: options.JsonFlag = False) -> None:
    """List the public data sets, or download some."""
    if context.invoked_subcommand is None:
        list_data_sets(as_json=as_json)


@app.command("list")
def list_data_sets(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME", help="List only these data sets.", show_default=False),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Show each set's publisher, citation, terms, known issues and source."""
    data_sets = [catalogue.get_data_set(name) for name in names] if names else catalogue.DATA_SETS
    if as_json:
        console.print_json({"datasets": to_builtins(data_sets)})
    else:
        console.print_sections(build_dataset_sections(data_sets))


@app.command("get")
def fetch_data_sets(
    names: Annotated[
        list[str],
        typer.Argument(metavar="NAME", help="Names of data sets from `list`.", show_default=False),
    ],
    output_directory: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            "--data",
            metavar="DIR",
            help="Download each data set into a subdirectory of DIR.",
        ),
    ] = Path("data"),
    mirror: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="Download from a web server that has a copy of such a directory, instead of "
            "from the publisher.",
        ),
    ] = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Download sets that have a direct URL, and verify their checksums."""
    data_sets = list(dict.fromkeys(catalogue.get_data_set(name) for name in names))
    paths = download_data_sets(data_sets, output_directory, mirror)
    if as_json:
        console.print_json({"files": [str(path) for path in paths]})
    else:
        for path in paths:
            print(escape_control_characters(path))
    console.print_notes(
        f"{data_set.title}: {data_set.terms} Citation: {data_set.citation}."
        for data_set in data_sets
    )
