"""`flowvax evaluate`."""

import flowvax
from flowvax.cli import options
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.report.sections.evaluation import build_evaluation_sections


@add_read_options()
def evaluate_model(
    read: Reader,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Measure a model on labelled flows."""
    with progress.show_progress():
        model = flowvax.load(model_path)
        flows = read(inputs)
        input_paths = [model_path, *read.list_paths(flows)]
        outputs.check_file_path(report_path, input_paths, "--report")
        evaluation = model.evaluate(flows, cluster=create_cluster(cluster_address, work_directory))
        inspection = flowvax.inspect(flows) if report_path else None
    if as_json:
        console.print_json(evaluation.to_dict())
    else:
        console.print_sections(build_evaluation_sections(evaluation))
    console.print_notes(evaluation.notes)
    outputs.write_report(report_path, evaluation, inspection, model, inputs=input_paths)
