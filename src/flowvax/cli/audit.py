"""`flowvax audit`."""

from pathlib import Path
from typing import Annotated, Any

import typer
lazy import joblib

import flowvax
from flowvax.cli import options
from flowvax.cli.attacker_options import AttackerLimits, SuspectsPath, parse_attacker
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
from flowvax.errors import InputError
lazy from flowvax.auditing.runner import Audit, is_site_audit
lazy from flowvax.auditing.site.results import SiteAudit
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.model.threshold import parse_fraction
lazy from flowvax.report.sections.audit import build_audit_sections
lazy from flowvax.report.sections.site_audit import build_site_audit_sections


@add_read_options()
def audit_model(
    read: Reader,
    model_path: options.ModelPath,
    inputs: options.Inputs,
    attacker_limits: AttackerLimits = None,
    fail_under: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION",
            help="Exit with status 1 if recall under attack, or on the simulated attacks, is "
            "below this.",
        ),
    ] = None,
    site: Annotated[
        bool | None,
        typer.Option(
            help="Run the site audit, which adds simulated attacks to INPUT. This is the default "
            "for a model with a site baseline, if INPUT has no labelled attack.",
            show_default=False,
        ),
    ] = None,
    hosts: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="In the site audit, add each attack to this many hosts. The default is 1.",
        ),
    ] = None,
    allow: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="In the site audit, apply this allowlist as `detect` does."
        ),
    ] = None,
    examples_path: Annotated[
        Path | None,
        typer.Option(
            "--examples",
            metavar="FILE",
            help="Write one evading variant of each evaded row to this table.",
        ),
    ] = None,
    suspects_path: SuspectsPath = None,
    rows: Annotated[
        int,
        typer.Option(min=1, metavar="N", help="The approximate number of attack flows to perturb."),
    ] = 1_000,
    queries: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="The maximum number of variants to try for each flow."
        ),
    ] = 1_000,
    time_limit: Annotated[
        float,
        typer.Option(min=0, metavar="SECONDS", help="The time limit for certifying each flow."),
    ] = 0.05,
    gan: Annotated[bool, typer.Option(help="Run the tests that need a GAN.")] = True,
    poisoning: Annotated[
        bool,
        typer.Option(help="Run the poisoning tests, which retrain the model on poisoned rows."),
    ] = True,
    trust_pickle: Annotated[
        bool,
        typer.Option(
            "--trust-pickle",
            help="MODEL is a pickled or joblib classifier or outlier detector. Loading it runs "
            "code from the file.",
        ),
    ] = False,
    threshold: Annotated[
        float | None,
        typer.Option(
            metavar="P",
            help="That classifier alerts above the probability P, by default 0.5. For an outlier "
            "detector, P is an anomaly score, by default its own threshold.",
        ),
    ] = None,
    seed: options.Seed = 0,
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Find out which attacks a model would miss, and how it can be evaded and poisoned."""
    min_recall = None if fail_under is None else _parse_min_recall(fail_under)
    with progress.show_progress():
        classifier = _load_pickle(model_path) if trust_pickle else flowvax.load(model_path)
        # Only a flowvax model stores an attacker and has sections in the report.
        model = classifier if isinstance(classifier, flowvax.Model) else None
        flows = read(inputs)
        log_paths = read.list_paths(flows.with_names() if model and model.site_baseline else flows)
        input_paths = [model_path, *log_paths, *([allow] if allow else [])]
        outputs.check_table_path(examples_path, [suspects_path, *input_paths], "--examples")
        outputs.check_table_path(suspects_path, input_paths, "--suspects")
        outputs.check_file_path(
            report_path, [examples_path, suspects_path, *input_paths], "--report"
        )
        if site is None:
            site = is_site_audit(classifier, flows)
        if site and (examples_path or suspects_path):
            raise InputError("--examples and --suspects need an audit on labelled attacks")
        default_attacker = model.training.config.attacker if model else None
        audit = flowvax.audit(
            classifier,
            flows,
            parse_attacker(attacker_limits, default_attacker) if attacker_limits else None,
            seed=seed,
            threshold=threshold,
            cluster=create_cluster(cluster_address, work_directory),
            rows=rows,
            queries=queries,
            time_limit=time_limit,
            gan=gan,
            poisoning=poisoning,
            site=site,
            hosts=hosts,
            allow=allow,
        )
        evaluation = model.evaluate(flows) if model and report_path and not site else None
    if as_json:
        console.print_json(audit.to_dict())
    elif isinstance(audit, SiteAudit):
        console.print_sections(build_site_audit_sections(audit))
    else:
        console.print_sections(build_audit_sections(audit))
    console.print_notes(audit.notes)
    if isinstance(audit, SiteAudit):
        outputs.write_report(report_path, audit, inputs=input_paths)
    else:
        outputs.write_rows(examples_path, audit.examples)
        outputs.write_rows(suspects_path, audit.suspects)
        outputs.write_report(report_path, audit, evaluation, model, inputs=input_paths)
    if min_recall is not None:
        _enforce_min_recall(audit, min_recall)


def _parse_min_recall(text: str) -> float:
    min_recall = parse_fraction(text)
    if not 0 <= min_recall <= 1:
        raise InputError(f"--fail-under must be a fraction, such as 90% or 0.9, got {text!r}")
    return min_recall


def _enforce_min_recall(audit: Audit | SiteAudit, min_recall: float) -> None:
    """Exit with status 1 if the audit's recall is below `min_recall` or was not measured."""
    if audit.has_min_recall(min_recall):
        return
    recall: float | None
    if isinstance(audit, SiteAudit):
        subject = "recall on simulated attacks"
        recall = audit.recall
    else:
        subject = "recall under attack"
        recall = audit.evasion.attacked_recall
    outcome = "was not measured" if recall is None else f"is {recall:.2%}"
    console.print_messages(f"Failed: {subject} {outcome}, and must be at least {min_recall:.2%}.")
    raise typer.Exit(1)


def _load_pickle(path: Path) -> Any:
    try:
        return joblib.load(path)
    except Exception as error:  # unpickling runs arbitrary code, which can raise any exception
        raise InputError(f"{path}: cannot be unpickled: {error!r}") from error
