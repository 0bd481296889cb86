"""`flowvax explain`."""

from pathlib import Path
from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.read_options import Reader, add_read_options
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.report.sections.explanation import build_explanation_sections


@add_read_options()
def explain_alerts(
    read: Reader,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    svg_path: Annotated[
        Path | None,
        typer.Option(
            "--svg",
            "-o",
            metavar="FILE",
            help="Write the Hasse diagram of the concept lattice to this SVG file.",
        ),
    ] = None,
    alerts: Annotated[
        int,
        typer.Option(
            min=0,
            metavar="N",
            help="The number of alerts to explain. They are chosen to cover different families, "
            "hosts and ports.",
        ),
    ] = 10,
    features: Annotated[
        int,
        typer.Option(min=1, max=12, metavar="N", help="The maximum number of features to select."),
    ] = 6,
    min_support: Annotated[
        float,
        typer.Option(
            min=0,
            max=1,
            metavar="FRACTION",
            help="The minimum fraction of rows in a concept of the lattice.",
        ),
    ] = 0.02,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Give reasons for alerts, the most predictive features, and rules."""
    with progress.show_progress():
        model = flowvax.load(model_path)
        flows = read(inputs)
        input_paths = [model_path, *read.list_paths(flows)]
        outputs.check_file_path(svg_path, input_paths, "--svg")
        outputs.check_file_path(report_path, [svg_path, *input_paths], "--report")
        explanation = flowvax.explain_model(
            model, flows, alerts=alerts, features=features, min_support=min_support, seed=seed
        )
        has_labels = explanation.explains == "labels"
        evaluation = model.evaluate(flows) if report_path and has_labels else None
    if as_json:
        console.print_json(explanation.to_dict())
    else:
        console.print_sections(build_explanation_sections(explanation))
    console.print_notes(explanation.notes)
    if svg_path and explanation.lattice:
        outputs.write_text(svg_path, explanation.lattice.to_svg())
        console.print_messages(f"Wrote {svg_path}.")
    outputs.write_report(report_path, explanation, evaluation, model, inputs=input_paths)
