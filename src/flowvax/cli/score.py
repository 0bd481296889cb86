"""`flowvax score`."""

from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.explain.reasons import build_reasons_column
lazy from flowvax.pipeline.writers import check_output_path, write_table


@add_read_options(include_labels=False)
def score_records(
    read: Reader,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    output: options.TableOutput = "-",
    reasons: Annotated[
        bool,
        typer.Option(
            "--reasons",
            help="Add a column with the reasons for each alert. This is slow when there are many "
            "alerts.",
        ),
    ] = False,
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
) -> None:
    """Write a score and a prediction for each input record."""
    check_output_path(output)
    alert_counts = []
    with progress.show_progress(allow_progress_bar=output != "-"):
        model = flowvax.load(model_path)
        flows = read(inputs)
        outputs.check_distinct_path(output, [model_path, *read.list_paths(flows)])
        annotator = build_reasons_column if reasons else None
        cluster = create_cluster(cluster_address, work_directory)
        record_count = write_table(
            model.score_batches(flows, annotator, cluster=cluster),
            output,
            on_batch=lambda batch: alert_counts.append(batch["alert"].sum()),
        )
    alert_count = sum(alert_counts)
    alert_rate = alert_count / max(record_count, 1)
    console.print_messages(
        f"Scored {record_count:,} records; {alert_count:,} raise an alert ({alert_rate:.2%})."
    )
