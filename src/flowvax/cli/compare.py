"""`flowvax compare`."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.attacker_options import AttackerLimits, parse_attacker
from flowvax.cli.cluster_options import ClusterAddress, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
from flowvax.comparison.config import DEFAULT_SEED_COUNT, ProtocolName
from flowvax.errors import InputError
from flowvax.model.config import ContextMode, FeatureSet
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.pipeline.cluster.checkpoints import DEFAULT_WORK_DIRECTORY
lazy from flowvax.report.sections.comparison import build_comparison_sections

_DEFAULT_METHOD = "hybrid"
_STDOUT_DESCRIPTOR = 1
_STDERR_DESCRIPTOR = 2


@add_read_options()
def compare_models(
    read: Reader,
    inputs: options.Inputs,
    estimators: Annotated[
        list[str] | None,
        typer.Option(
            "--estimator",
            metavar="[NAME=]MODULE:FACTORY",
            help="A class or function that returns a classifier or outlier detector with "
            "scikit-learn's interface. MODULE may be in the current directory. Repeat the "
            "option for several.",
        ),
    ] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method",
            metavar="NAME",
            help="One of the methods of `train`, or none. Repeat it for several. The default is "
            f"{_DEFAULT_METHOD}.",
        ),
    ] = None,
    protocol: Annotated[
        ProtocolName | None,
        typer.Option(
            help="How to split the data. The default is held-out, or cross-dataset if --test is "
            "given. Without --test, cross-dataset trains on the first INPUT and tests on "
            "each of the others."
        ),
    ] = None,
    test_inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--test", metavar="INPUT", help="A data set to test on. Repeat it for several."
        ),
    ] = None,
    false_alarms: Annotated[
        str, typer.Option(metavar="FRACTION", help="The fraction of benign flows that may alert.")
    ] = "0.1%",
    seeds: Annotated[
        str,
        typer.Option(
            metavar="N|LIST", help="The number of seeds, or a list of seeds such as 7,8,9."
        ),
    ] = str(DEFAULT_SEED_COUNT),
    test_fraction: Annotated[
        float | None,
        typer.Option(
            metavar="F",
            help="The fraction of rows to test on. The default is 0.2, or 0.5 for the temporal "
            "protocol.",
        ),
    ] = None,
    families: Annotated[
        list[str] | None,
        typer.Option(
            "--family",
            metavar="NAME",
            help="For the unseen-family protocol, test only this attack family. Repeat the "
            "option for several.",
        ),
    ] = None,
    keep_duplicates: Annotated[
        bool, typer.Option("--keep-duplicates", help="Keep test rows that equal a training row.")
    ] = False,
    evasion: Annotated[
        bool, typer.Option("--evasion", help="Also measure recall under an evasion attack.")
    ] = False,
    poisoning: Annotated[
        bool,
        typer.Option("--poisoning", help="Also measure recall after training on poisoned labels."),
    ] = False,
    poisoning_rate: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION",
            help="The fraction of attacks that --poisoning labels benign. The default is 10%.",
        ),
    ] = None,
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Train on the benign rows alone, without labels.")
    ] = False,
    hidden_attacks: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION", help="Train as --unlabelled does, with this many attacks hidden."
        ),
    ] = None,
    recalibrate: Annotated[
        bool,
        typer.Option(
            "--recalibrate",
            help="Also measure with a new threshold from half of the benign test rows.",
        ),
    ] = False,
    timing: Annotated[
        bool, typer.Option("--timing", help="Also measure the time to fit and to score.")
    ] = False,
    attacker_limits: AttackerLimits = None,
    features: Annotated[FeatureSet, typer.Option(help="The feature set, as for `train`.")] = "all",
    columns: options.Columns = None,
    exclude: options.ExcludedColumns = None,
    keep: options.KeptColumns = None,
    context: Annotated[
        ContextMode, typer.Option(help="Whether to add host context, as for `train`.")
    ] = "auto",
    max_rows: Annotated[
        int | None, typer.Option(metavar="N", help="Sample each larger data set to this size.")
    ] = None,
    cluster_address: ClusterAddress = None,
    work_directory: Annotated[
        str | None,
        typer.Option(
            "--work",
            metavar="DIR",
            help="Keep each finished fit in this directory for later runs. By default, fits are "
            "stored in .flowvax-work and deleted once all have succeeded.",
        ),
    ] = None,
    csv_path: Annotated[
        Path | None, typer.Option("--csv", metavar="FILE", help="Write each run as a row of CSV.")
    ] = None,
    latex_path: Annotated[
        Path | None, typer.Option("--latex", metavar="FILE", help="Write the summary as LaTeX.")
    ] = None,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Compare your detectors with flowvax's on the same splits, at the same budget."""
    method_names = [name for name in methods or [_DEFAULT_METHOD] if name != "none"]
    models = _name_models([*method_names, *(estimators or [])])
    if protocol == "cross-dataset" and not test_inputs:
        test_inputs = inputs[1:]
        inputs = inputs[:1]
    if work_directory is None and os.access(Path.cwd(), os.W_OK):
        work_directory = DEFAULT_WORK_DIRECTORY
    if estimators:
        sys.path.insert(0, str(Path.cwd()))
    with progress.show_progress(), _redirect_standard_output():
        flows = read(inputs)
        test_flows = [read(source) for source in test_inputs or ()]
        input_paths = read.list_paths(flows, *test_flows)
        outputs.check_file_path(csv_path, [latex_path, report_path, *input_paths], "--csv")
        outputs.check_file_path(latex_path, [report_path, *input_paths], "--latex")
        outputs.check_file_path(report_path, input_paths, "--report")
        comparison = flowvax.compare(
            models,
            flows,
            protocol,
            _parse_seeds(seeds),
            false_alarms,
            test=test_flows or None,
            test_fraction=test_fraction,
            families=families or (),
            keep_duplicates=keep_duplicates,
            evasion=evasion,
            poisoning=poisoning,
            poisoning_rate=poisoning_rate,
            unlabelled=unlabelled,
            hidden_attacks=hidden_attacks,
            recalibrate=recalibrate,
            timing=timing,
            attacker=parse_attacker(attacker_limits),
            features=features,
            columns=columns or (),
            exclude=exclude or (),
            keep=keep or (),
            context=context,
            max_rows=max_rows,
            cluster=create_cluster(cluster_address, work_directory) if cluster_address else None,
            work=work_directory,
        )
    if as_json:
        console.print_json(comparison.to_dict())
    else:
        console.print_sections(build_comparison_sections(comparison))
    console.print_notes(comparison.notes)
    for path, format_text in ((csv_path, comparison.to_csv), (latex_path, comparison.to_latex)):
        if path:
            outputs.write_text(path, format_text())
            console.print_messages(f"Wrote {path}.")
    outputs.write_report(report_path, comparison, inputs=input_paths)
    if comparison.failures:
        raise typer.Exit(1)


def _name_models(specifications: list[str]) -> dict[str, str]:
    """Name each model by its NAME= prefix, or else by its factory or method.

    >>> _name_models(["hybrid", "models:boosted", "small=models:tree", "others:boosted"])
    {'hybrid': 'hybrid', 'boosted': 'models:boosted', 'small': 'models:tree', 'others:boosted': ...}
    """
    models: dict[str, str] = {}
    for specification in dict.fromkeys(specifications):
        name, _, model = specification.rpartition("=")
        factory_name = model.rpartition(":")[2]
        name = name or (model if factory_name in models else factory_name)
        if name in models:
            raise InputError(f"two models have the name {name!r}")
        models[name] = model
    return models


def _parse_seeds(text: str) -> int | list[int]:
    try:
        return [int(part) for part in text.split(",") if part] if "," in text else int(text)
    except ValueError:
        raise InputError(
            f"--seeds must be a number or a list such as 7,8,9, got {text!r}"
        ) from None


@contextmanager
def _redirect_standard_output() -> Iterator[None]:
    """Send what estimators print, from Python or from native code, to standard error."""
    sys.stdout.flush()
    saved_descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        ctypes.CDLL(None).fflush(None)  # the C library buffers what native code prints
        os.dup2(saved_descriptor, _STDOUT_DESCRIPTOR)
        os.close(saved_descriptor)
