"""`compare`: validates the options, builds the splits, runs the jobs, and summarizes them."""

import logging
import operator
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from flowvax.adversarial.attacker import Attacker
from flowvax.comparison.candidates import (
    Candidate,
    create_estimator_candidate,
    create_method_candidate,
    is_method,
    seed_global_generators,
)
from flowvax.comparison.config import (
    DEFAULT_POISONING_RATE,
    DEFAULT_SEED_COUNT,
    ComparisonConfig,
    ProtocolName,
)
from flowvax.comparison.datasets import (
    LabelledData,
    load_test_data,
    load_training_data,
    select_common_features,
)
from flowvax.comparison.execution import run_jobs
from flowvax.comparison.fingerprints import Fingerprint, compute_fingerprint, get_versions
from flowvax.comparison.jobs import JobRunner, call_isolated
from flowvax.comparison.protocols import Split, build_splits
from flowvax.comparison.results import Comparison, Failure, ModelDescription, ModelSummary
from flowvax.comparison.summary import summarize_results
from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.model.config import ContextMode, FeatureSet
from flowvax.model.threshold import parse_budget
from flowvax.pipeline.cluster.connection import Cluster
from flowvax.pipeline.column_choice import ColumnChoice, ColumnNames
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.schema.records import from_builtins

log = logging.getLogger("flowvax")


class _LoadedModels(NamedTuple):
    candidates: list[Candidate]
    descriptions: list[ModelDescription]
    fingerprints: dict[str, Fingerprint]
    failures: list[Failure]


def compare(
    models: Mapping[str, Any] | Sequence[str],
    data: Any,
    protocol: ProtocolName | None = None,
    seeds: int | Iterable[int] = DEFAULT_SEED_COUNT,
    false_alarms: float | str = 0.001,
    *,
    test: Any = None,
    test_fraction: float | None = None,
    families: Sequence[str] = (),
    keep_duplicates: bool = False,
    evasion: bool = False,
    poisoning: bool = False,
    poisoning_rate: float | str | None = None,
    unlabelled: bool = False,
    hidden_attacks: float | str | None = None,
    recalibrate: bool = False,
    timing: bool = False,
    attacker: Attacker | None = None,
    features: FeatureSet = "all",
    columns: ColumnNames = (),
    exclude: ColumnNames = (),
    keep: ColumnNames = (),
    context: ContextMode = "auto",
    max_rows: int | None = None,
    cluster: Any = None,
    work: PathLike | None = None,
) -> Comparison:
    """Measure several detectors on the same splits, with the same encoding and budget.

    An error in one model is logged and listed in `Comparison.failures`, and the others go on.

    Parameters
    ----------
    models
        Maps names to models. A model is a scikit-learn-style classifier or outlier detector, a
        function that returns one, or the "module:name" of either. It can also be one of flowvax's
        methods, such as "hybrid", or a dict of keywords of `train`. A list of strings is its own
        names. Estimators are cloned, and every `random_state` in a clone is set from the seed.
    data
        Labelled flows, as anything that `flowvax.read` accepts.
    protocol
        "held-out" tests on a random part that shares no duplicate or time block with the rest.
        "unseen-family" leaves each attack family out of training in turn. "temporal" tests on the
        latest rows. "cross-dataset" tests on `test`, or if `data` is a list, on each of its items
        after the first. The default is "cross-dataset" with `test`, and otherwise "held-out".
    seeds
        The number of seeds, or the seeds themselves.
    false_alarms
        The budget: the fraction of benign flows that may alert, such as 0.01 or "1%".
    test
        The test data of the cross-dataset protocol. Each item of a list is one test set.
    test_fraction
        The fraction of rows to test on. The default is 0.2, and 0.5 for the temporal protocol.
    families
        The families for the unseen-family protocol to leave out. The default is all those with at
        least 10 rows.
    keep_duplicates
        Whether to keep the test rows that have the same features as a training row, as the
        published figures for a data set's own test file do.
    evasion
        Whether to also measure recall under a black-box search for evasions.
    poisoning
        Whether to also train with 10% of the attacks labelled benign.
    poisoning_rate
        Another fraction of the attacks for that, such as 0.25 or "25%". It implies `poisoning`.
    unlabelled
        Whether to train on the benign rows alone, without labels. Classifiers then fail.
    hidden_attacks
        The number of attacks to hide among those rows, as a fraction of them. It implies
        `unlabelled`.
    recalibrate
        Whether to also measure each model with a new threshold from half of the benign test rows:
        the earlier half if they have times. No figure then includes that half.
    timing
        Whether to record the seconds for fitting and for scoring.
    attacker
        The perturbation budget of `evasion`, which flowvax's methods also harden against.
    features, columns, exclude, keep, context, max_rows
        As for `train`. They apply to every model.
    cluster
        A `Cluster` or its scheduler's address, on which to read the data and fit the models.
    work
        A directory that stores each finished fit. Another call reuses those whose model, code,
        data and settings are the same. The default is that of `cluster`, or none.

    Raises
    ------
    InputError
        If a parameter is invalid, or `data` is unsuitable for the protocol.
    """
    options = {
        "protocol": protocol or ("held-out" if test is None else "cross-dataset"),
        "seeds": list(seeds if isinstance(seeds, Iterable) else range(operator.index(seeds))),
        "training": {
            "false_alarms": parse_budget(false_alarms),
            "features": features,
            "context": context,
            "attacker": attacker or Attacker(),
            "max_rows": max_rows,
            "hold_out": False,
        },
        "test_fraction": test_fraction,
        "families": [families] if isinstance(families, str) else list(families),
        "keep_duplicates": keep_duplicates,
        "evasion": evasion,
        "poisoning": poisoning or poisoning_rate is not None,
        "poisoning_rate": _parse_fraction("poisoning_rate", poisoning_rate, DEFAULT_POISONING_RATE),
        "unlabelled": unlabelled or hidden_attacks is not None,
        "hidden_attacks": _parse_fraction("hidden_attacks", hidden_attacks, 0.0),
        "recalibrate": recalibrate,
        "timing": timing,
    }
    config = from_builtins(ComparisonConfig, options, "compare")
    loaded = _load_models(models)
    flows, test_inputs = _open_inputs(data, test, config.protocol)
    flows, notes = select_common_features(flows, test_inputs, config.training)
    choice = ColumnChoice.parse(flows, columns, exclude, keep)
    if cluster is not None:
        cluster = Cluster.from_argument(cluster)
        work = work or cluster.work
    with cluster or nullcontext():
        datasets = _load_datasets(choice.apply(flows), test_inputs, choice, config, cluster)
        splits = build_splits(datasets, choice, config)
        runner = JobRunner(datasets, config)
        results = run_jobs(
            runner,
            loaded.candidates,
            loaded.fingerprints,
            splits,
            cluster,
            work,
            not loaded.failures,
        )

    failures = loaded.failures + [
        Failure(name, split.seed, split.name, job.error)
        for name, jobs in results.items()
        for split, job in zip(splits, jobs, strict=True)
        if job.error
    ]
    for name, error in dict.fromkeys((failure.model, failure.error) for failure in failures):
        log.warning("%s failed: %s", name, error)
    summary, differences = summarize_results(datasets, splits, results)
    all_jobs = [job for jobs in results.values() for job in jobs]
    notes += [note for data in datasets for note in data.notes]
    notes += [note for split in splits for note in split.notes]
    notes += [note for job in all_jobs for note in job.notes]
    notes += _describe_untested_families(datasets[0], splits, config)
    notes += _describe_results(summary, config)
    return Comparison(
        summary=summary,
        differences=differences,
        runs=[run for job in all_jobs for run in job.runs],
        failures=failures,
        notes=list(dict.fromkeys(notes)),
        config=config,
        models=loaded.descriptions,
        datasets=[data.description for data in datasets],
        versions=get_versions(
            {name for each in loaded.fingerprints.values() for name in each.packages}
        ),
    )


def _parse_fraction(name: str, value: float | str | None, default: float) -> float:
    if value is None:
        return default
    text = str(value).strip()
    try:
        return float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        raise InputError(f"{name} must be a fraction such as 0.05 or 5%, got {value!r}") from None


def _load_models(models: Mapping[str, Any] | Sequence[str]) -> _LoadedModels:
    """Create each model. A wrong method raises, whereas an error in foreign code is a failure."""
    if isinstance(models, list | tuple) and all(isinstance(model, str) for model in models):
        models = {model: model for model in models}
    if not isinstance(models, Mapping) or not models:
        raise InputError(f"models must map at least one name to a model, got {models!r:.80}")
    if other_names := [name for name in models if not isinstance(name, str)]:
        raise InputError(
            f"the names of models must be strings, got {format_name_list(other_names)}"
        )

    def create_candidate(name: str, model: Any) -> tuple[Candidate, ModelDescription]:
        with seed_global_generators(0):
            candidate = create_estimator_candidate(name, model)
        return candidate, candidate.describe_model()

    loaded = _LoadedModels([], [], {}, [])
    for name, model in models.items():
        candidate: Candidate
        if is_method(model):
            candidate = create_method_candidate(name, model)
            description = candidate.describe_model()
        else:
            created, error = call_isolated(partial(create_candidate, name, model))
            if created is None:
                loaded.failures.append(Failure(name, None, None, str(error)))
                continue
            candidate, description = created
        loaded.candidates.append(candidate)
        loaded.descriptions.append(description)
        # A model that cannot be pickled has no fingerprint, and is always fitted again.
        fingerprint, _ = call_isolated(partial(compute_fingerprint, candidate))
        if fingerprint:
            loaded.fingerprints[name] = fingerprint
    return loaded


def _open_inputs(data: Any, test: Any, protocol: ProtocolName) -> tuple[Flows, list[Flows]]:
    """Return the training input and the test inputs."""
    if protocol != "cross-dataset":
        if test is not None:
            raise InputError(f"test needs the cross-dataset protocol, got {protocol!r}")
        return _read_real_rows(data), []
    if test is None and isinstance(data, list | tuple) and data:
        data, *test = data
    test_sources = test if isinstance(test, list | tuple) else [test]
    if test is None or not test_sources:
        raise InputError("the cross-dataset protocol needs a second data set; give it with --test")
    return _read_real_rows(data), [_read_real_rows(source) for source in test_sources]


def _read_real_rows(source: Any) -> Flows:
    """Synthetic rows are read only if there are no others: they may derive from any test row."""
    return read(source).split_by_origin()[0]


def _load_datasets(
    flows: Flows,
    test_inputs: Sequence[Flows],
    choice: ColumnChoice,
    config: ComparisonConfig,
    cluster: Cluster | None,
) -> list[LabelledData]:
    training = load_training_data(flows, test_inputs, config.training, cluster)
    if not test_inputs:
        return [training]
    profile, _ = choice.exclude_leaks(flows, training.rows)  # a test input need not have the leaks
    return [
        training,
        *(
            load_test_data(test, training, profile, config.training, cluster)
            for test in test_inputs
        ),
    ]


def _describe_untested_families(
    data: LabelledData, splits: Sequence[Split], config: ComparisonConfig
) -> list[str]:
    if config.protocol not in ("held-out", "unseen-family") or config.families:
        return []
    families = data.rows[FAMILY_COLUMN]
    untested_families = set(families.drop_nulls().unique())
    for split in splits:
        untested_families -= set(families.filter(split.test_sets[0].is_test).unique())
    if not untested_families:
        return []
    names = format_name_list(sorted(untested_families))
    return [f"These families have too few distinct rows, and are only trained on: {names}."]


def _describe_results(summary: Sequence[ModelSummary], config: ComparisonConfig) -> list[str]:
    notes = []
    budget = config.training.false_alarms
    if names := [each.model for each in summary if each.false_alarm_interval[0] > budget]:
        notes.append(
            f"The false alarms of {format_name_list(names)} are above the budget, which inflates "
            "recall. Matched recall compares the models at the same rate of false alarms."
        )
    for each in summary:
        if len(each.seeds) < len(config.seeds):
            notes.append(
                f"The means of {each.model} cover only {len(each.seeds)} of {len(config.seeds)} "
                "seeds, because it failed with the others."
            )
    if config.evasion and any(each.evasion_recall is None for each in summary):
        notes.append(
            "Evasion was not measured, because the attacker controls no column. Give one a budget "
            "with --attacker COLUMN=MOST."
        )
    return notes
