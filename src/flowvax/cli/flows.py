"""`flowvax flows`."""

import flowvax
from flowvax.cli import options
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.counters import RECORDS
lazy from flowvax.pipeline.writers import check_output_path, write_table


@add_read_options()
def export_flows(
    read: Reader,
    inputs: options.Inputs,
    output: options.TableOutput = "-",
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
) -> None:
    """Convert any input to canonical two-way flows."""
    check_output_path(output)
    with progress.show_progress(allow_progress_bar=output != "-"):
        flows = read(inputs)
        outputs.check_distinct_path(output, read.list_paths(flows))
        batches = flowvax.export(flows, cluster=create_cluster(cluster_address, work_directory))
        flow_count = write_table(batches, output)
    console.print_notes(flows.get_notes())
    console.print_messages(f"Wrote {flow_count:,} flows from {flows.counts[RECORDS]:,} records.")
