"""`flowvax synth`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.read_options import Reader, add_read_options
from flowvax.errors import InputError
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.pipeline.writers import check_output_path, write_table
lazy from flowvax.report.sections.synthesis import build_generator_sections


@add_read_options()
def generate_rows(
    read: Reader,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="INPUT", help="The real rows to learn from.", show_default=False),
    ] = None,
    output: options.TableOutput = "-",
    rows: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The number of rows to write; by default, as many as were read. With --balance, "
            "the size that each attack family should reach.",
        ),
    ] = None,
    balance: Annotated[
        bool,
        typer.Option(
            "--balance",
            help="Write only the rows that bring each attack family up to the size of the "
            "largest class.",
        ),
    ] = False,
    network: Annotated[
        Literal["default", "yilmaz", "alshahrani", "dcgan"],
        typer.Option(help="The architecture of the GAN: flowvax's own, or that of a paper."),
    ] = "default",
    steps: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The number of training steps. The default is 22 epochs, within 400 to 2,000 "
            "steps.",
        ),
    ] = None,
    unconditional: Annotated[
        bool,
        typer.Option(
            "--unconditional",
            help="Generate the label as an output instead of conditioning on it, as the papers do.",
        ),
    ] = False,
    equal_classes: Annotated[
        bool,
        typer.Option(
            "--equal-classes", help="Train on each class equally often, as the papers do."
        ),
    ] = False,
    unchecked: Annotated[
        bool,
        typer.Option(
            "--unchecked",
            help="Do not make the rows valid, as the papers do not. Rows may then be impossible "
            "flows.",
        ),
    ] = False,
    addresses: Annotated[
        bool,
        typer.Option(
            "--addresses",
            help="Learn IPv4 addresses as numbers, as the papers do. Real addresses can then "
            "appear in the output.",
        ),
    ] = False,
    no_marker: Annotated[
        bool,
        typer.Option(
            "--no-marker",
            help="Leave out the column flowvax_synthetic. `train` then takes the rows for real.",
        ),
    ] = False,
    save_path: Annotated[
        Path | None,
        typer.Option(
            "--save", metavar="FILE", help="Also save the trained generator to this file."
        ),
    ] = None,
    generator: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Sample from this saved generator instead of training one on INPUT.",
        ),
    ] = None,
    seed: options.Seed = 0,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Generate valid synthetic rows with a GAN."""
    if bool(inputs) == bool(generator):
        raise InputError("give either INPUT to learn from, or a saved --generator")
    writes_to_stdout = output == "-"
    if as_json and writes_to_stdout:
        raise InputError("--json needs the rows to go to a file; name it with -o")
    check_output_path(output)
    gan_options: dict[str, Any] = {
        "conditional": not unconditional,
        "checked": not unchecked,
        "addresses": addresses,
    }
    if steps:
        gan_options["steps"] = steps
    if equal_classes:
        gan_options["class_power"] = 0.0

    with progress.show_progress(allow_progress_bar=not writes_to_stdout):
        flows = read(inputs) if inputs else None
        data_paths = [] if flows is None else read.list_paths(flows)
        input_paths = [generator] if generator else data_paths
        outputs.check_distinct_path(output, input_paths)
        outputs.check_file_path(save_path, [output, *data_paths], "--save")
        outputs.check_file_path(report_path, [output, save_path, *input_paths], "--report")
        if generator:
            fitted_generator = flowvax.Generator.load(generator)
        else:
            fitted_generator = flowvax.Generator.fit(
                flows, network=network, seed=seed, **gan_options
            )
        row_counts = fitted_generator.get_balancing_counts(rows) if balance else rows
        batches = fitted_generator.sample_batches(row_counts, seed=seed, marker=not no_marker)
        row_count = write_table(batches, output)
        if save_path:
            fitted_generator.save(save_path)
    if as_json:
        console.print_json({"rows": row_count, **fitted_generator.to_dict()})
    elif not writes_to_stdout:
        console.print_sections(build_generator_sections(fitted_generator))
    console.print_notes(fitted_generator.notes)
    console.print_messages(f"Wrote {row_count:,} synthetic rows.")
    outputs.write_report(report_path, fitted_generator, inputs=input_paths)
