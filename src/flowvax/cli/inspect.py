"""`flowvax inspect`."""

from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.read_options import Reader, add_read_options
lazy from flowvax.cli import console, progress
lazy from flowvax.features.leaks import ignore_columns
lazy from flowvax.pipeline.column_choice import list_inferred_features
lazy from flowvax.report.sections.inspection import build_inspection_sections
lazy from flowvax.schema.profile_file import dump_profile


@add_read_options()
def inspect_inputs(
    read: Reader,
    inputs: options.Inputs,
    as_json: options.JsonFlag = False,
    print_profile: Annotated[
        bool,
        typer.Option(
            "--print-profile", help="Print only the profile, as TOML to edit and pass to --profile."
        ),
    ] = False,
    print_format: Annotated[
        bool,
        typer.Option(
            "--print-format",
            help="Print only a draft definition of the format, to edit and pass to --format.",
        ),
    ] = False,
) -> None:
    """Show the format, columns, labels and quality issues of a data set."""
    with progress.show_progress():
        flows = read(inputs)
        inspection = None if print_profile or print_format else flowvax.inspect(flows)
    if inspection is None:
        print(
            flows.draft_format() if print_format else dump_profile(_build_printed_profile(flows)),
            end="",
        )
    elif as_json:
        console.print_json(inspection.to_dict())
    else:
        console.print_sections(build_inspection_sections(inspection))
        console.print_notes(inspection.notes)
        if any(mapping.find_unmapped_columns() for mapping in flows.mappings):
            print("\n`flows`, `hunt` and `detect` need a definition of this format:\n")
            print(flows.draft_format(), end="")


def _build_printed_profile(flows: flowvax.Flows) -> flowvax.Profile:
    """Return the profile with its leaks ignored, since `train` follows a profile's roles."""
    if flows.options.profile or not list_inferred_features(flows):
        return flows.profile
    return ignore_columns(flows.profile, [leak.column for leak in flowvax.inspect(flows).leaks])
