"""`train`: validates the options and the input, collects the rows, and runs the trainer."""

from collections.abc import Sequence
from copy import replace
from typing import Any, NamedTuple, get_args

import polars as pl

from flowvax._version import __version__
from flowvax.adversarial.attacker import Attacker
from flowvax.behavior.baseline import SiteBaseline
from flowvax.errors import InputError, format_name_list
from flowvax.evaluation.overlap import compute_training_digests
from flowvax.files import PathLike
from flowvax.model.config import (
    BalanceMode,
    BaselineMode,
    ContextMode,
    FeatureSet,
    FitnessMetric,
    SplitMode,
    TrainingConfig,
    TrainingMethod,
    TrimMode,
)
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.model import Model
from flowvax.model.site_budget import SiteBudget
from flowvax.model.summary import TrainingSummary
from flowvax.model.threshold import parse_budget
from flowvax.pipeline.column_choice import ColumnChoice, ColumnNames
from flowvax.pipeline.feature_stream import FeatureStream, choose_windows
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.label_counts import LabelCounts
from flowvax.pipeline.passes import aggregate_batches
from flowvax.pipeline.reading import read
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.schema.records import from_builtins
from flowvax.sources.networks import parse_home_net
from flowvax.training.collector import CollectedData, TrainingDataCollector
from flowvax.training.feedback import Feedback
from flowvax.training.portable import (
    ignore_empty_features,
    select_portable_features,
    train_fallbacks,
)
from flowvax.training.sampling import StratifiedReservoirSampler, compute_default_capacity
from flowvax.training.site_baseline import SiteBaselineCollector, should_build_baseline
from flowvax.training.synthetic_rows import append_synthetic_attacks
from flowvax.training.trainer import Trainer

MIN_BENIGN_ROWS = 10


class _PreparedTraining(NamedTuple):
    trainer: Trainer
    has_trusted_labels: bool
    site_baseline: SiteBaseline | None


def train(
    data: Any,
    false_alarms: float | str | None = None,
    feedback: Feedback | None = None,
    cluster: Any = None,
    *,
    method: TrainingMethod = "hybrid",
    features: FeatureSet = "all",
    columns: ColumnNames = (),
    exclude: ColumnNames = (),
    keep: ColumnNames = (),
    context: ContextMode = "auto",
    split: SplitMode = "auto",
    fitness: FitnessMetric = "recall",
    population: int = 12,
    generations: int = 5,
    minkowski_p: float = 1.0,
    select: bool = False,
    balance: BalanceMode = "none",
    harden: bool = True,
    harden_gan: bool = False,
    attacker: Attacker | None = None,
    trim: TrimMode = "auto",
    hold_out: bool = True,
    max_rows: int | None = None,
    seed: int = 0,
    baseline: BaselineMode = "auto",
    incidents_per_day: float | None = None,
    home_net: str | Sequence[str] = (),
    state: PathLike | None = None,
) -> Model:
    """Train and calibrate a detector. Without labelled attacks, it is an anomaly detector.

    On complete logs, the model also gets a site baseline, with which `detect` raises behavior
    incidents. `Model.site_baseline.summary.findings` lists what is suspicious in `data` itself.

    Parameters
    ----------
    data
        Labelled or unlabelled flows, as anything that `flowvax.read` accepts.
    false_alarms
        The maximum fraction of benign flows that may raise an alert, such as 0.001 or "0.1%". The
        default is the site's budget from `feedback` or `state`, and otherwise 0.1%.
    feedback
        Verdicts on past incidents, to use as labels. The model keeps them, and the site's budget.
    cluster
        A `Cluster` or its scheduler's address, on which to read and sample `data`.
    method
        "hybrid" combines "forest" (the genetic forest) and "immune" (the anomaly detector). "tree",
        "logistic" and "mlp" are baselines.
    features
        "all", or "portable" for only the duration, port, protocol, packets and bytes. A portable
        model also runs on input that lacks the port or the protocol.
    columns
        The only columns to use as features. Here and in the next two, names are those of the
        profile or of the input's header, in a sequence or separated by commas.
    exclude
        Columns not to use.
    keep
        Columns to use although they would be left out. In a table of no known format, copies of
        the label, times, row counters and addresses are left out, and `Model.notes` names them.
    context
        Whether to add host context features: "on", "off", or "auto" for complete logs only.
    split
        How rows are held out. "auto" keeps duplicates and time blocks together, "time" holds out
        the latest rows, and "random" ignores both and so leaks.
    fitness
        The metric that the forest's genetic search maximizes: "recall" at the budget, or
        "accuracy".
    population
        The number of forests in each generation of that search, at least 2.
    generations
        The number of generations of that search.
    minkowski_p
        The order of the immune detectors' distance, from 0.25 to 8. Aziz et al. use 0.5 and 2.
    select
        Whether to use only the features that forward selection chooses.
    balance
        How to balance rare attack families: "none", class "weights", rows from a "gan", or "auto"
        for whichever is best on real validation rows.
    harden
        Whether to train on perturbed attacks too, and to exclude suspected label errors.
    harden_gan
        Whether hardening also uses attack rows from a GAN. This is slow.
    attacker
        The perturbation budget to harden against. The default is `Attacker()`.
    trim
        Which rows to exclude. "auto" excludes suspected label errors if `harden` is set, and likely
        attacks if the input has no labels or is a table of benign rows. "on" runs both tests, and
        "off" neither.
    hold_out
        Whether to first train on four fifths of the rows and evaluate on the rest, which gives
        `Model.held_out`. The returned model is always trained on all rows.
    max_rows
        Larger input is sampled to this many rows, at least 100. The default is 500,000, or fewer
        for a wide table, which fits in about 4 GB.
    seed
        The random seed. The same seed gives the same model with any number of threads.
    baseline
        Whether to build a site baseline: "on", "off", or "auto" for complete logs only.
    incidents_per_day
        The budget for behavior incidents, by default the site's or 3. It needs a baseline.
    home_net
        The site's own networks, for the baseline. By default they are inferred.
    state
        The state directory of `detect`, whose incidents and verdicts serve as `feedback`.

    Raises
    ------
    InputError
        If a parameter is invalid, or `data` is unsuitable for the chosen options.
    """
    if state is not None:
        if feedback is not None:
            raise InputError("give either feedback or state, which has its own verdicts")
        feedback = Feedback.from_state(state)
    budget, budget_notes = _choose_budget(false_alarms, incidents_per_day, feedback)
    options = {
        "false_alarms": budget.false_alarms,
        "method": method,
        "features": features,
        "context": context,
        "split": split,
        "fitness": fitness,
        "population": population,
        "generations": generations,
        "minkowski_p": minkowski_p,
        "select": select,
        "balance": balance,
        "harden": harden,
        "harden_gan": harden_gan,
        "attacker": Attacker() if attacker is None else attacker,
        "trim": trim,
        "hold_out": hold_out,
        "max_rows": max_rows,
        "seed": seed,
    }
    config = from_builtins(TrainingConfig, options, "train")
    if baseline not in get_args(BaselineMode):
        choices = format_name_list(get_args(BaselineMode))
        raise InputError(f"baseline must be one of {choices}, got {baseline!r}")
    flows = read(data).split_by_origin()[0]
    flows = select_feature_set(flows.to_canonical() if baseline == "on" else flows, config)
    choice = ColumnChoice.parse(flows, columns, exclude, keep)
    flows = choice.apply(flows)
    baseline_collector = None
    if should_build_baseline(flows, baseline):
        flows = flows.with_names()
        baseline_collector = SiteBaselineCollector(parse_home_net(home_net))
    elif incidents_per_day is not None or home_net:
        option = "--home-net" if home_net else "--incidents-per-day"
        raise InputError(
            f"{flows.name}: {option} needs a site baseline, which is built from complete logs "
            "with addresses and times"
        )
    prepared = _prepare_training(flows, config, choice, feedback, baseline_collector, cluster)
    site_baseline = prepared.site_baseline
    model = _fit_model(prepared)
    return replace(
        model,
        training=replace(model.training, notes=(*model.training.notes, *budget_notes)),
        site_baseline=site_baseline,
        incident_budget=(budget.incidents or IncidentBudget()) if site_baseline else None,
        verdicts=feedback.verdicts if feedback else (),
    )


def _choose_budget(
    false_alarms: float | str | None, incidents_per_day: float | None, feedback: Feedback | None
) -> tuple[SiteBudget, list[str]]:
    """Return the site's budget with the given parts replaced, and a note on each part it kept."""
    site_budget = feedback.budget if feedback else None
    budget = site_budget or SiteBudget(TrainingConfig().false_alarms)
    notes = []
    if false_alarms is not None:
        budget = replace(budget, false_alarms=parse_budget(false_alarms))
    elif site_budget:
        notes.append(f"The site's budget of {100 * budget.false_alarms:.3g}% of flows was kept.")
    if incidents_per_day is not None:
        budget = replace(budget, incidents=IncidentBudget(float(incidents_per_day)))
    elif budget.incidents:
        rate = budget.incidents.incidents_per_day
        notes.append(f"The site's budget of {rate:g} incidents a day was kept.")
    return budget, notes


def _fit_model(prepared: _PreparedTraining) -> Model:
    """Fit the model and any fallbacks, each with the digests of its training rows."""
    rows = prepared.trainer.dataset.rows

    def add_digests(model: Model) -> Model:
        return replace(model, training_digests=compute_training_digests(rows, model.profile))

    model = add_digests(prepared.trainer.train_model())
    if model.training.config.features != "portable":
        return model
    fallbacks = train_fallbacks(model, rows, prepared.has_trusted_labels)
    return replace(model, fallbacks=tuple(map(add_digests, fallbacks)))


def _prepare_training(
    flows: Flows,
    config: TrainingConfig,
    choice: ColumnChoice,
    feedback: Feedback | None,
    baseline_collector: SiteBaselineCollector | None,
    cluster: Any,
) -> _PreparedTraining:
    """Read and validate the training rows. Intermediate copies of them are freed on return."""
    stream = FeatureStream(flows, choose_windows(flows, config.context))
    if not flows.profile.features:
        raise InputError(
            f"{flows.name}: has no column that can be a feature; see `flowvax inspect`"
        )
    collected = collect_data(stream, config, cluster, feedback, baseline_collector)
    class_counts = collected.class_counts
    _validate_classes(collected, config, flows.name)
    rows, label_notes = _resolve_unknown_labels(collected.rows, class_counts)
    benign_count = int((rows[LABEL_CLASS_COLUMN] == "benign").sum())
    if benign_count < MIN_BENIGN_ROWS:
        raise InputError(
            f"{flows.name}: has {benign_count} benign rows; training needs at least "
            f"{MIN_BENIGN_ROWS}"
        )
    profile, leak_notes = choice.exclude_leaks(flows, rows)
    rows, synthetic_notes = append_synthetic_attacks(rows, stream, config, cluster)
    if not class_counts["attack"]:
        if config.select:
            raise InputError(f"{flows.name}: has no labelled attacks, which --select needs")
        config = replace(config, method="immune")
    if config.features == "portable":
        profile = ignore_empty_features(profile, rows)
    summary = TrainingSummary(
        config=config,
        format=flows.format,
        labelled=_has_known_labels(class_counts),
        rows=class_counts,
        labels=collected.input_labels.get_label_mapping(),
        notes=(*stream.get_notes(), *synthetic_notes, *collected.notes, *label_notes, *leak_notes),
        version=__version__,
    )
    has_trusted_labels = _has_known_labels(collected.input_labels.class_counts)
    trainer = Trainer(rows, profile, stream.measured_windows, summary, has_trusted_labels)
    return _PreparedTraining(trainer, has_trusted_labels, collected.site_baseline)


def select_feature_set(flows: Flows, config: TrainingConfig) -> Flows:
    """Return `flows` with the features that `config.features` and `config.context` need."""
    if config.features == "portable" or config.context == "on":
        flows = flows.to_canonical()
    return select_portable_features(flows) if config.features == "portable" else flows


def collect_data(
    stream: FeatureStream,
    config: TrainingConfig,
    cluster: Any,
    feedback: Feedback | None = None,
    baseline_collector: SiteBaselineCollector | None = None,
) -> CollectedData:
    """Read `stream` once, and return its rows, or a sample of `config.max_rows` of them."""
    profile = stream.flows.profile
    context_columns = stream.context.windows.columns if stream.context else []
    capacity = config.max_rows or compute_default_capacity([*profile.columns, *context_columns])
    sampler = StratifiedReservoirSampler(capacity, config.seed)
    collector = TrainingDataCollector(
        LabelCounts(stream.flows), sampler, feedback, baseline_collector
    )
    aggregate_batches(stream, collector.add_batches, [collector], cluster, collector.get_cache_key)
    return collector.get_result([column.name for column in (*profile.features, *context_columns)])


def _has_known_labels(class_counts: dict[str, int]) -> bool:
    return class_counts["benign"] > 0 or class_counts["attack"] > 0


def _validate_classes(collected: CollectedData, config: TrainingConfig, input_name: str) -> None:
    """Raise InputError if the input lacks a label class that `config.method` needs."""
    has_benign = collected.class_counts["benign"] > 0
    has_attacks = collected.class_counts["attack"] > 0
    if not has_benign:
        unmapped_labels = collected.input_labels.describe_unmapped_labels()
        if unmapped_labels:
            raise InputError(f"{input_name}: {unmapped_labels}")
        if has_attacks:
            raise InputError(
                f"{input_name}: has only one class, attack; training needs benign rows too"
            )
    if not has_attacks and config.method not in ("hybrid", "immune"):
        content = (
            "only one class, benign" if has_benign else "no labels (name their column with --label)"
        )
        raise InputError(
            f"{input_name}: has {content}, but --method {config.method} needs attacks too"
        )


def _resolve_unknown_labels(
    rows: pl.DataFrame, class_counts: dict[str, int]
) -> tuple[pl.DataFrame, list[str]]:
    """Drop rows with an unknown label, or label all rows benign if none has a known label.

    Return the rows, and notes on what the labels allow the model to do.
    """
    if not _has_known_labels(class_counts):
        note = (
            "The input has no labels, so this is an anomaly detector: it flags what is unlike this "
            "traffic, names no families, and its budget is an alert rate."
        )
        return rows.with_columns(pl.lit("benign").alias(LABEL_CLASS_COLUMN)), [note]
    notes = []
    if class_counts["unknown"]:
        rows = rows.filter(pl.col(LABEL_CLASS_COLUMN) != "unknown")
        notes.append(f"{class_counts['unknown']:,} rows with an unknown label were left out.")
    if not class_counts["attack"]:
        notes.append(
            "The input has only one class, benign, so this is an anomaly detector: it "
            "names no families."
        )
    return rows, notes
