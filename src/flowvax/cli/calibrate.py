"""`flowvax calibrate`."""

from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.read_options import Reader, add_read_options
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.files import check_writable
lazy from flowvax.report.sections.model import build_calibration_sections


@add_read_options()
def calibrate_model(
    read: Reader,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    output: options.ModelOutput,
    false_alarms: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION",
            help="A new false-alarm budget, such as 0.1%. By default, the model keeps its budget.",
        ),
    ] = None,
    incidents_per_day: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            help="A budget for the incidents that `detect` raises on traffic like INPUT. For a "
            "model without a site baseline, this sets the flow threshold, and "
            "--false-alarms only caps the fraction of flagged flows, by default at 1%.",
        ),
    ] = None,
    trim: options.Trim = "auto",
) -> None:
    """Reset the threshold on a site's own traffic."""
    check_writable(output)
    with progress.show_progress():
        old_model = flowvax.load(model_path)
        flows = read(inputs)
        outputs.check_distinct_path(output, read.list_paths(flows))
        model = flowvax.calibrate(
            old_model,
            flows,
            false_alarms=false_alarms,
            trim=trim,
            incidents_per_day=incidents_per_day,
        )
        model.save(output)
    console.print_sections(build_calibration_sections(model, old_model.threshold))
    console.print_notes(model.notes)
    console.print_messages(f"Wrote {output}.")
