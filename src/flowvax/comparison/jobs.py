"""One job of a comparison: fitting one model on one split, and measuring it."""

import math
import pickle
import time
from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.labels import IS_ATTACK, get_attack_mask
from flowvax.auditing.target import predict_alerts
from flowvax.comparison.candidates import Candidate, FittedDetector, seed_global_generators
from flowvax.comparison.config import ComparisonConfig
from flowvax.comparison.datasets import LabelledData
from flowvax.comparison.protocols import Split, TestSet
from flowvax.comparison.results import Period, Run
from flowvax.comparison.robustness import measure_evasion_recall, poison_labels, remove_labels
from flowvax.errors import InputError
from flowvax.evaluation.accumulator import MetricsAccumulator
from flowvax.evaluation.weights import get_weight_expression
from flowvax.model.threshold import ConformalThreshold
from flowvax.schema.records import Record

_PERIOD_COUNT = 10
_CURVE_FALSE_ALARM_RATES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_WARM_UP_ROW_COUNT = 10
_MAX_ERROR_LENGTH = 500


class JobResult(Record, frozen=True):
    """For each test set, a run and its alerts as packed bits. A job that failed has an `error`."""

    runs: tuple[Run, ...] = field(name="runs", default=())
    alerts: tuple[bytes, ...] = field(name="alerts", default=())
    notes: tuple[str, ...] = field(name="notes", default=())
    error: str | None = field(name="error", default=None)


def call_isolated[Result](function: Callable[[], Result]) -> tuple[Result | None, str | None]:
    """Return the result of `function`, which runs foreign code, or else its error message."""
    try:
        return function(), None
    except InputError as error:
        message = str(error)
    except (Exception, SystemExit) as error:  # noqa: BLE001
        message = f"{type(error).__name__}: {error}"
    return None, " ".join(message.split())[:_MAX_ERROR_LENGTH]


@dataclass(frozen=True, eq=False)
class JobRunner:
    """Runs jobs on `datasets`, of which the first is the training input."""

    datasets: Sequence[LabelledData]
    config: ComparisonConfig

    def run_job(self, candidate: Candidate | bytes, split: Split) -> JobResult:
        """Fit and measure a model, which may be pickled. Its error becomes the result."""
        with seed_global_generators(split.seed):
            result, error = call_isolated(lambda: self._measure_model(candidate, split))
        return result or JobResult(error=error)

    def _measure_model(self, candidate: Candidate | bytes, split: Split) -> JobResult:
        if isinstance(candidate, bytes):
            return self._measure_model(pickle.loads(candidate), split)
        data = self.datasets[0]
        rows = data.rows.filter(split.is_training)
        if self.config.unlabelled:
            rows = remove_labels(rows, data.windows)
        training_config = replace(self.config.training, seed=split.seed)
        start_time = time.perf_counter()
        detector = candidate.fit_detector(rows, split.profile, data.windows, training_config)
        fit_seconds = time.perf_counter() - start_time
        poisoned_detector = None
        if self.config.poisoning:
            poisoned_rows = poison_labels(
                rows, self._create_space(data), self.config.poisoning_rate, split.seed
            )
            poisoned_detector = candidate.fit_detector(
                poisoned_rows, split.profile, data.windows, training_config
            )

        runs = []
        alerts = []
        for test_set in split.test_sets:
            test_data = self.datasets[test_set.dataset_index]
            test_rows = test_data.rows.filter(test_set.is_test)
            run, is_alert = self._test_detector(
                candidate.name, detector, split, test_set, test_rows
            )
            if self.config.timing:
                run = replace(run, fit_seconds=fit_seconds)
            if self.config.evasion:
                columns = data.list_columns(split.profile)
                space = self._create_space(test_data)
                recall = measure_evasion_recall(
                    detector, columns, space, test_rows, is_alert, split.seed
                )
                run = replace(run, evasion_recall=recall)
            if poisoned_detector:
                is_poisoned_alert = predict_alerts(poisoned_detector, test_rows)
                rates = _tabulate_alerts(test_rows, is_poisoned_alert).select(_RATES).row(0)
                run = replace(run, poisoned_recall=rates[0], poisoned_false_alarm_rate=rates[1])
            if test_set.is_calibration is not None:
                calibration_rows = test_data.rows.filter(test_set.is_calibration)
                rates = _measure_recalibrated_rates(detector, calibration_rows, test_rows)
                run = replace(
                    run, recalibrated_recall=rates[0], recalibrated_false_alarm_rate=rates[1]
                )
            runs.append(run)
            alerts.append(np.packbits(is_alert).tobytes())
        return JobResult(tuple(runs), tuple(alerts), _describe_threshold(candidate.name, detector))

    def _create_space(self, data: LabelledData) -> PerturbationSpace:
        attacker = self.config.training.attacker
        return PerturbationSpace(data.flows.profile, attacker, data.rows.columns, data.windows)

    def _test_detector(
        self,
        name: str,
        detector: FittedDetector,
        split: Split,
        test_set: TestSet,
        rows: pl.DataFrame,
    ) -> tuple[Run, NDArray[np.bool_]]:
        """Return the figures of `detector` on the unchanged test `rows`, and its alerts."""
        detector.score_rows(rows.head(_WARM_UP_ROW_COUNT))  # loading kernels is not scoring time
        start_time = time.perf_counter()
        scores, families = detector.classify_rows(rows)
        score_seconds = time.perf_counter() - start_time
        is_alert = scores > detector.threshold

        budget = self.config.training.false_alarms
        accumulator = MetricsAccumulator()
        predictions = pl.DataFrame({"score": scores, "alert": is_alert})
        accumulator.add_batch(rows, predictions.with_columns(family=pl.lit("unknown")))
        evaluation = accumulator.compute_evaluation(budget, (), ())
        assert evaluation.recall is not None
        assert evaluation.false_alarm_rate is not None
        curve = _compute_curve(rows, scores, sorted({*_CURVE_FALSE_ALARM_RATES, budget}))
        periods: tuple[Period, ...] = ()
        if self.config.protocol == "temporal":
            assert split.profile.time_column is not None
            periods = _measure_periods(rows, is_alert, split.profile.time_column)
        run = Run(
            model=name,
            seed=split.seed,
            split=test_set.name,
            recall=evaluation.recall,
            false_alarm_rate=evaluation.false_alarm_rate,
            matched_recall=curve[budget],
            accuracy=evaluation.accuracy,
            precision=evaluation.precision,
            f1=evaluation.f1,
            roc_auc=evaluation.roc_auc,
            pr_auc=evaluation.pr_auc,
            unknown_family_rate=_measure_unknown_family_rate(rows, is_alert, families),
            area_under_time=_compute_area_under_time(periods),
            score_seconds=score_seconds if self.config.timing else None,
            family_recalls={family: each.recall for family, each in evaluation.families.items()},
            periods=periods,
            curve=tuple(curve.items()),
            threshold=detector.threshold,
            training_row_count=int(split.is_training.sum()),
            test_row_count=rows.height,
        )
        return run, is_alert


def _build_alert_rate(is_counted: pl.Expr) -> pl.Expr:
    weight = pl.col("weight").filter(is_counted)
    return ((weight * pl.col("alert").filter(is_counted)).sum() / weight.sum()).fill_nan(None)


# Aggregations of the output of `_tabulate_alerts`.
_RATES = (
    _build_alert_rate(pl.col("is_attack")).alias("recall"),
    _build_alert_rate(~pl.col("is_attack")).alias("false_alarm_rate"),
)


def _tabulate_alerts(rows: pl.DataFrame, is_alert: NDArray[np.bool_]) -> pl.DataFrame:
    return rows.select(is_attack=IS_ATTACK, weight=get_weight_expression(rows), alert=is_alert)


def _measure_recalibrated_rates(
    detector: FittedDetector, calibration_rows: pl.DataFrame, test_rows: pl.DataFrame
) -> tuple[float, float]:
    """Return the recall and the false-alarm rate at the threshold from `calibration_rows`."""
    scores = detector.score_rows(calibration_rows)
    calibration = ConformalThreshold.fit(scores, detector.calibration.budget)
    threshold = replace(calibration, min_threshold=-math.inf).threshold  # scores can be negative
    is_alert = detector.score_rows(test_rows) > threshold
    return _tabulate_alerts(test_rows, is_alert).select(_RATES).row(0)


def _measure_unknown_family_rate(
    rows: pl.DataFrame, is_alert: NDArray[np.bool_], families: pl.Series | None
) -> float | None:
    """Return the fraction of the detected attacks whose predicted family is "unknown"."""
    if families is None:
        return None
    outcomes = _tabulate_alerts(rows, (families == "unknown").to_numpy())
    return outcomes.filter(is_alert).select(_RATES).item(0, "recall")


def _compute_curve(
    rows: pl.DataFrame, scores: NDArray, false_alarm_rates: list[float]
) -> dict[float, float]:
    """Return the highest recall that any threshold gives at each of `false_alarm_rates`."""
    weights = rows.select(get_weight_expression(rows)).to_series().to_numpy()
    rates, recalls, _ = roc_curve(
        get_attack_mask(rows), scores, sample_weight=weights, drop_intermediate=False
    )
    indices = np.searchsorted(rates, false_alarm_rates, "right") - 1
    return dict(zip(false_alarm_rates, recalls[indices].tolist(), strict=True))


def _measure_periods(
    rows: pl.DataFrame, is_alert: NDArray[np.bool_], time_column: str
) -> tuple[Period, ...]:
    """Return the rates in each of `_PERIOD_COUNT` periods of equal length."""
    microseconds = rows[time_column].dt.epoch("us").to_numpy()
    starts = np.linspace(microseconds.min(), microseconds.max(), _PERIOD_COUNT, endpoint=False)
    period_indices = np.searchsorted(starts, microseconds, "right") - 1
    outcomes = _tabulate_alerts(rows, is_alert)
    return tuple(
        Period(
            np.datetime_as_string(np.datetime64(int(start), "us"), "s", "UTC").item(),
            *outcomes.filter(period_indices == index).select(_RATES).row(0),
        )
        for index, start in enumerate(starts)
    )


def _compute_area_under_time(periods: Sequence[Period]) -> float | None:
    """Return TESSERACT's AUT: the trapezoidal mean of recall, over the periods with attacks."""
    recalls = [period.recall for period in periods if period.recall is not None]
    if len(recalls) < 2:
        return None
    return float(np.trapezoid(recalls)) / (len(recalls) - 1)


def _describe_threshold(name: str, detector: FittedDetector) -> tuple[str, ...]:
    """Return a note if the calibration rows or their scores do not support the budget."""
    calibration = detector.calibration
    if calibration.supported_budget > calibration.budget:
        return (
            "There are too few benign training rows for the budget, so each threshold is their "
            "top score. Raise --false-alarms.",
        )
    tied_count = np.diff(calibration.cumulative_counts, prepend=0)[-1]
    if tied_count > max(calibration.budget * calibration.row_count, 1):
        return (
            f"{name} gives its top score to more benign rows than the budget allows, so it alerts "
            "only on a higher one. It needs finer scores, or a higher budget.",
        )
    return ()
