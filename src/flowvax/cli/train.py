"""`flowvax train`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import flowvax
from flowvax.cli import options
from flowvax.cli.attacker_options import AttackerLimits, SuspectsPath, parse_attacker
from flowvax.cli.cluster_options import ClusterAddress, WorkDirectory, create_cluster
from flowvax.cli.read_options import Reader, add_read_options
from flowvax.errors import InputError
from flowvax.model.config import (
    BalanceMode,
    BaselineMode,
    ContextMode,
    FeatureSet,
    FitnessMetric,
    SplitMode,
    TrainingConfig,
    TrainingMethod,
)
lazy from flowvax.cli import console, outputs, progress
lazy from flowvax.files import check_writable
lazy from flowvax.model.site_budget import SiteBudget
lazy from flowvax.report.sections.model import build_held_out_sections, build_model_sections
lazy from flowvax.training.feedback import Feedback

_DEFAULTS = TrainingConfig()


@add_read_options()
def train_model(
    read: Reader,
    inputs: options.Inputs,
    output: options.ModelOutput,
    false_alarms: Annotated[
        str | None,
        typer.Option(
            metavar="FRACTION",
            help="The false-alarm budget: the fraction of benign flows that may alert. The "
            "default is 0.1%, or the site's current budget when retraining with verdicts.",
        ),
    ] = None,
    incidents_per_day: Annotated[
        float | None,
        typer.Option(
            metavar="N",
            help="The budget for behavior incidents. The default is 3, or the site's current "
            "budget when retraining with verdicts.",
        ),
    ] = None,
    home_net: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NETWORKS",
            help="Your own networks, such as 10.0.0.0/8. By default, they are inferred from the "
            "traffic.",
        ),
    ] = None,
    baseline: Annotated[
        BaselineMode,
        typer.Option(
            help="Whether to store a site baseline, which `detect` needs for behavior incidents. "
            "`auto` stores one for complete logs, and none for research tables."
        ),
    ] = "auto",
    method: Annotated[
        TrainingMethod,
        typer.Option(
            help="The detector. `hybrid` combines `forest` and `immune`. The others are "
            "reference classifiers for comparison."
        ),
    ] = _DEFAULTS.method,
    features: Annotated[
        FeatureSet,
        typer.Option(
            help="`portable` uses only duration, packets, bytes, port and protocol, so that the "
            "model runs on other data sets."
        ),
    ] = _DEFAULTS.features,
    columns: options.Columns = None,
    exclude: options.ExcludedColumns = None,
    keep: options.KeptColumns = None,
    context: Annotated[
        ContextMode,
        typer.Option(
            help="Whether to add host context: features that count each host's recent flows. "
            "`auto` adds them for complete logs."
        ),
    ] = _DEFAULTS.context,
    split: Annotated[
        SplitMode,
        typer.Option(
            help="How rows are held out. `auto` keeps duplicates and time blocks on one side. "
            "`time` holds out the latest rows. `random` is the papers' protocol, and leaks "
            "duplicates."
        ),
    ] = _DEFAULTS.split,
    fitness: Annotated[
        FitnessMetric,
        typer.Option(
            help="The measure that the genetic search for the forest maximizes. Assiri's paper "
            "uses accuracy."
        ),
    ] = _DEFAULTS.fitness,
    minkowski_p: Annotated[
        float,
        typer.Option(
            metavar="P", help="The order of the immune detectors' distance. Aziz et al. use 0.5."
        ),
    ] = _DEFAULTS.minkowski_p,
    select: Annotated[
        bool, typer.Option("--select", help="Use only the features that forward selection picks.")
    ] = _DEFAULTS.select,
    balance: Annotated[
        BalanceMode,
        typer.Option(
            help="Balance rare attack families with class weights or with rows from a GAN. "
            "`auto` picks the option that does best on real validation rows."
        ),
    ] = _DEFAULTS.balance,
    harden: Annotated[
        bool,
        typer.Option(
            help="Also train on perturbed variants of the attacks, and exclude suspected label "
            "errors."
        ),
    ] = _DEFAULTS.harden,
    harden_gan: Annotated[
        bool,
        typer.Option("--harden-gan", help="Also harden with attack rows from a GAN. This is slow."),
    ] = _DEFAULTS.harden_gan,
    attacker_limits: AttackerLimits = None,
    suspects_path: SuspectsPath = None,
    flagged: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Retrain with the flows that `detect --flagged` wrote to this file.",
        ),
    ] = None,
    verdicts: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV",
            help="A table of verdicts on the incidents in --flagged, with the columns incident "
            "and verdict.",
        ),
    ] = None,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Retrain with the incidents and verdicts of this state directory."
        ),
    ] = None,
    trim: options.Trim = _DEFAULTS.trim,
    hold_out: Annotated[
        bool,
        typer.Option(
            help="Report results on held-out rows before the final fit. Skipping them saves time."
        ),
    ] = _DEFAULTS.hold_out,
    max_rows: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="Train on a sample of this many flows if the input is larger. The default is "
            "500,000, or fewer for a wide table.",
        ),
    ] = _DEFAULTS.max_rows,
    seed: options.Seed = _DEFAULTS.seed,
    cluster_address: ClusterAddress = None,
    work_directory: WorkDirectory = None,
    as_json: options.JsonFlag = False,
    report_path: options.ReportPath = None,
) -> None:
    """Train a detector. Without labels, it learns what is normal."""
    if flagged and not verdicts:
        raise InputError(f"--flagged {flagged} requires --verdicts")
    if verdicts and not flagged:
        raise InputError(f"--verdicts {verdicts} requires --flagged")
    if state and flagged:
        raise InputError("give either --state, or --flagged with --verdicts")
    check_writable(output)
    with progress.show_progress():
        flows = read(inputs)
        input_paths = [*read.list_paths(flows), flagged, verdicts]
        outputs.check_distinct_path(output, input_paths)
        outputs.check_file_path(report_path, [output, suspects_path, *input_paths], "--report")
        outputs.check_table_path(suspects_path, [output, *input_paths], "--suspects")
        model = flowvax.train(
            flows,
            false_alarms,
            method=method,
            features=features,
            columns=columns or (),
            exclude=exclude or (),
            keep=keep or (),
            context=context,
            split=split,
            fitness=fitness,
            minkowski_p=minkowski_p,
            select=select,
            balance=balance,
            harden=harden,
            harden_gan=harden_gan,
            attacker=parse_attacker(attacker_limits),
            feedback=_load_feedback(flagged, verdicts, state, output),
            cluster=create_cluster(cluster_address, work_directory),
            trim=trim,
            hold_out=hold_out,
            max_rows=max_rows,
            seed=seed,
            baseline=baseline,
            incidents_per_day=incidents_per_day,
            home_net=home_net or (),
        )
        model.save(output)
        outputs.write_rows(suspects_path, model.suspects)
        inspection = flowvax.inspect(flows) if report_path else None
    if as_json:
        console.print_json(model.to_dict())
    else:
        console.print_sections([*build_model_sections(model), *build_held_out_sections(model)])
    console.print_notes(model.notes)
    console.print_messages(f"Wrote {output}.")
    outputs.write_report(report_path, model, inspection, inputs=read.list_paths(flows))


def _load_feedback(
    flagged: Path | None, verdicts: Path | None, state: Path | None, output: Path
) -> Feedback | None:
    if state:
        return Feedback.from_state(state)
    if not (flagged and verdicts):
        return None
    feedback = Feedback(flagged, verdicts)
    # The model that is being replaced may have been calibrated since the last incident.
    if output.is_file() and flagged.is_file() and output.stat().st_mtime > flagged.stat().st_mtime:
        with suppress(InputError):  # any other file is simply overwritten
            feedback.budget = SiteBudget.from_model(flowvax.load(output))
    return feedback
