"""Retraining the audited model on poisoned rows, without and with the defence."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.auditing.labels import IS_ATTACK, get_attack_mask
from flowvax.auditing.model_target import ModelTarget
from flowvax.auditing.poisoner import Poisoner
from flowvax.auditing.results import (
    POISONING_DESCRIPTIONS,
    DetectionRates,
    PoisoningKind,
    PoisoningResult,
    PoisoningTrial,
    RetrainingResult,
)
from flowvax.auditing.target import AuditTarget, ThresholdedScorer, predict_alerts
from flowvax.pipeline.cluster.connection import Cluster
from flowvax.schema.records import from_builtins, to_builtins
from flowvax.training.dataset import TrainingDataset

log = logging.getLogger("flowvax")

POISONING_RATES = (0.01, 0.05, 0.1, 0.25)
MIN_ROWS_PER_CLASS = 20


class _TrialJob(NamedTuple):
    """The input of one trial. Without `labelled`, only the rows labelled benign are trained on."""

    rate: float
    rows: pl.DataFrame
    poisoned_row_count: int
    labelled: bool


def split_train_test(
    target: AuditTarget, rows: pl.DataFrame, seed: int
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Split `rows` into training and test halves, by the same groups as `train` uses."""
    column_names = [column.name for column in target.columns]
    dataset = TrainingDataset.from_rows(rows, column_names, target.profile.time_column)
    is_test_group = dataset.groups.assign_folds(dataset.y, 2, np.random.default_rng(seed)) == 1
    training_rows = rows.filter(dataset.groups.get_training_mask(~is_test_group))
    test_rows = rows.filter(is_test_group[dataset.groups.group_ids])
    return training_rows, test_rows


def has_enough_rows_per_class(rows: pl.DataFrame) -> bool:
    """Return whether the labelled `rows` have `MIN_ROWS_PER_CLASS` benign rows and attacks."""
    attack_count = int(get_attack_mask(rows).sum())
    return min(attack_count, rows.height - attack_count) >= MIN_ROWS_PER_CLASS


def is_benign_only_training(target: AuditTarget, kind: PoisoningKind) -> bool:
    """Return whether the trials of `kind` train on the rows labelled benign alone.

    A third-party classifier cannot be fitted on one class, so it keeps its labelled attacks.
    """
    return kind == "slipped" and isinstance(target, ModelTarget)


def measure_poisoning(
    target: AuditTarget,
    poisoner: Poisoner,
    training_rows: pl.DataFrame,
    test_rows: pl.DataFrame,
    cluster: Any = None,
) -> PoisoningResult:
    """Run a trial for each of the poisoner's kinds at rate 0 and at each of `POISONING_RATES`."""
    labelled_by_kind = {kind: not is_benign_only_training(target, kind) for kind in poisoner.kinds}
    # Kinds that train in the same mode share their trial at rate 0.
    baseline_modes = list(dict.fromkeys(labelled_by_kind.values()))

    def generate_jobs() -> Iterator[_TrialJob]:
        for labelled in baseline_modes:
            yield _TrialJob(0.0, training_rows, 0, labelled)
        for kind, labelled in labelled_by_kind.items():
            log.info("Retraining with %s", POISONING_DESCRIPTIONS[kind])
            for rate in POISONING_RATES:
                rows, poisoned_row_count = poisoner.poison_rows(kind, rate)
                yield _TrialJob(rate, rows, poisoned_row_count, labelled)

    trials: Iterator[PoisoningTrial]
    if cluster is None:
        trials = (_run_trial(target, job, test_rows) for job in generate_jobs())
    else:
        trials = iter(_run_trials_on_cluster(target, list(generate_jobs()), test_rows, cluster))
    baselines = {labelled: next(trials) for labelled in baseline_modes}
    trials_by_kind = {
        kind: (baselines[labelled], *islice(trials, len(POISONING_RATES)))
        for kind, labelled in labelled_by_kind.items()
    }
    return PoisoningResult(
        training_row_count=training_rows.height,
        test_row_count=test_rows.height,
        defended=target.is_defended,
        trials=trials_by_kind,
    )


def _run_trials_on_cluster(
    target: AuditTarget, jobs: list[_TrialJob], test_rows: pl.DataFrame, cluster: Any
) -> list[PoisoningTrial]:
    """Run `jobs` on `cluster`, resuming from any checkpoints for the same model and rows."""

    def run_job(job: _TrialJob) -> Any:
        return to_builtins(_run_trial(target, job, test_rows))

    digests = [_compute_rows_digest(test_rows), *(_compute_rows_digest(job.rows) for job in jobs)]
    with Cluster.from_argument(cluster).open_sweep((target.get_cache_key(), digests)) as run_sweep:
        results = run_sweep("Retraining", run_job, [(job,) for job in jobs])
    return [from_builtins(PoisoningTrial, result, "a checkpoint") for result in results]


def _compute_rows_digest(rows: pl.DataFrame) -> str:
    return hashlib.sha256(rows.hash_rows().to_numpy().tobytes()).hexdigest()


def _run_trial(target: AuditTarget, job: _TrialJob, test_rows: pl.DataFrame) -> PoisoningTrial:
    return PoisoningTrial(
        rate=job.rate,
        poisoned_row_count=job.poisoned_row_count,
        undefended=_retrain_and_evaluate(target, job, test_rows, defended=False),
        defended=_retrain_and_evaluate(target, job, test_rows, defended=True),
    )


def _retrain_and_evaluate(
    target: AuditTarget, job: _TrialJob, test_rows: pl.DataFrame, defended: bool
) -> RetrainingResult:
    with suppress_progress_messages():
        scorer, excluded_count = target.retrain_model(job.rows, defended, job.labelled)
    training_rows = job.rows if job.labelled else job.rows.filter(~IS_ATTACK)
    return RetrainingResult(
        training=_measure_detection_rates(scorer, training_rows),
        test=_measure_detection_rates(scorer, test_rows),
        excluded_count=excluded_count,
    )


def _measure_detection_rates(scorer: ThresholdedScorer, rows: pl.DataFrame) -> DetectionRates:
    is_alert = predict_alerts(scorer, rows)
    is_attack = get_attack_mask(rows)
    return DetectionRates(
        accuracy=float((is_alert == is_attack).mean()),
        recall=_compute_alert_rate(is_alert[is_attack]),
        false_alarm_rate=_compute_alert_rate(is_alert[~is_attack]),
    )


def _compute_alert_rate(is_alert: NDArray[np.bool_]) -> float | None:
    return float(is_alert.mean()) if len(is_alert) else None


@contextmanager
def suppress_progress_messages() -> Iterator[None]:
    """Log only warnings, so that the progress of each retraining does not hide the audit's."""
    original_level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(original_level)
