"""Accumulates predictions on labelled batches into an `Evaluation`, in bounded memory."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.evaluation import metrics
from flowvax.evaluation.bursts import BurstCounter, Proportion, measure_proportion
from flowvax.evaluation.flow_rate import FlowRateEstimator
from flowvax.evaluation.results import Evaluation, GroupRecall, ThresholdCurve
from flowvax.evaluation.weights import get_weight_expression
from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN, LABEL_CLASS_COLUMN

_MAX_DISTINCT_SCORES = 1_000_000
_ROUNDED_SCORE_DIGITS = 5
_MAX_CURVE_POINTS = 240

_IS_ATTACK = pl.col(LABEL_CLASS_COLUMN) == "attack"
_IS_ALERT = pl.col("alert")


class MetricsAccumulator:
    """Counts predictions by score and by attack type. The order of batches does not matter.

    `time_column` names the column of flow times, from which the flow rate is estimated. It and
    `feature_columns` define the bursts of related rows, which widen the intervals.
    """

    def __init__(self, time_column: str | None = None, feature_columns: Sequence[str] = ()) -> None:
        self._flow_rate = FlowRateEstimator(time_column)
        self._unknown_row_count = 0
        self._bursts = BurstCounter(time_column, feature_columns)
        # Frames with the columns alert, score, benign and attack. The last two are row counts.
        self._partial_histograms: list[pl.DataFrame] = []
        # Once set, this stays set, so that the order of rows does not affect the result.
        self._rounds_scores = False

    @property
    def is_empty(self) -> bool:
        """Whether no row with a known label has been added."""
        return all(histogram.is_empty() for histogram in self._partial_histograms)

    def add_batch(self, rows: pl.DataFrame, predictions: pl.DataFrame) -> None:
        """Add feature `rows` and their `predictions`, with the columns score, alert and family."""
        self._flow_rate.add_batch(rows)
        self._bursts.add_batch(rows, predictions)
        labels = rows.select(LABEL_CLASS_COLUMN, weight=get_weight_expression(rows))
        labelled = labels.hstack(predictions).filter(pl.col(LABEL_CLASS_COLUMN) != "unknown")
        self._unknown_row_count += rows.height - labelled.height
        weight = pl.col("weight")
        self._add_histogram(
            labelled.select(
                "alert", "score", benign=weight * ~_IS_ATTACK, attack=weight * _IS_ATTACK
            )
        )

    def get_state(self) -> dict[str, Any]:
        # Merging can switch rounding on, so it must precede reading that flag.
        histograms = [self._merge_histograms()] if self._partial_histograms else []
        return {
            "histograms": histograms,
            "rounds_scores": self._rounds_scores,
            "unknown_row_count": self._unknown_row_count,
            "bursts": self._bursts.get_state(),
            "flow_rate": self._flow_rate.get_state(),
        }

    def merge_state(self, state: dict[str, Any]) -> None:
        self._rounds_scores |= state["rounds_scores"]
        for histogram in state["histograms"]:
            self._add_histogram(histogram)
        self._unknown_row_count += state["unknown_row_count"]
        self._bursts.merge_state(state["bursts"])
        self._flow_rate.merge_state(state["flow_rate"])

    def compute_evaluation(
        self, budget: float, seen_families: Collection[str], seen_attack_types: Collection[str]
    ) -> Evaluation:
        """Return the metrics of the rows added so far.

        `budget` is the model's false-alarm budget. `seen_families` and `seen_attack_types` are
        those in its training data.
        """
        histogram = self._merge_histograms()
        benign_counts = histogram["benign"].to_numpy()
        attack_counts = histogram["attack"].to_numpy()
        is_alert = histogram["alert"].cast(pl.Int64).to_numpy()
        values: dict[str, Any] = {
            name: float(value) if math.isfinite(value) else None
            for name, value in metrics.compute_metrics(
                benign_counts, attack_counts, is_alert
            ).items()
        }
        counts = self._bursts.merge_counts()
        proportions = _measure_proportions(counts, seen_families, seen_attack_types)
        benign_effect, attack_effect = (
            proportion.trial_count / proportion.effective_size if proportion else 1.0
            for proportion in (proportions["false_alarm_rate"], proportions["recall"])
        )
        intervals: dict[str, Any] = metrics.compute_bootstrap_intervals(
            benign_counts, attack_counts, is_alert, (benign_effect, attack_effect)
        )
        for name, proportion in proportions.items():
            values[name] = proportion.value if proportion else None
            intervals[name] = proportion.interval if proportion else None

        return Evaluation(
            rows=int(benign_counts.sum() + attack_counts.sum()),
            unknown_rows=self._unknown_row_count,
            budget=budget,
            **values,
            confusion=_count_confusion(benign_counts, attack_counts, is_alert),
            intervals=intervals,
            families=_compute_group_recalls(counts, FAMILY_COLUMN, seen_families),
            attacks=_compute_group_recalls(counts, ATTACK_TYPE_COLUMN, seen_attack_types),
            curve=_compute_curve(
                histogram["score"].to_numpy(), benign_counts, attack_counts, is_alert
            ),
            benign_per_day=self._flow_rate.benign_per_day,
        )

    def _add_histogram(self, histogram: pl.DataFrame) -> None:
        self._partial_histograms.append(histogram)
        if sum(part.height for part in self._partial_histograms) > 2 * _MAX_DISTINCT_SCORES:
            self._partial_histograms = [self._merge_histograms()]

    def _merge_histograms(self) -> pl.DataFrame:
        """Return one row per distinct score, in descending order. Too many scores are rounded."""
        histogram = pl.concat(self._partial_histograms).group_by("alert", "score").sum()
        if histogram.height > _MAX_DISTINCT_SCORES:
            self._rounds_scores = True
        if self._rounds_scores:
            rounded_score = pl.col("score").round_sig_figs(_ROUNDED_SCORE_DIGITS)
            histogram = histogram.group_by("alert", rounded_score).agg(pl.sum("benign", "attack"))
        return histogram.sort("alert", "score", descending=True)


def _measure_proportions(
    counts: pl.DataFrame, seen_families: Collection[str], seen_attack_types: Collection[str]
) -> dict[str, Proportion | None]:
    """Return each metric that is a fraction of rows, from the `counts` of a `BurstCounter`."""
    family = pl.col(FAMILY_COLUMN).cast(pl.String)
    is_seen_type = pl.col(ATTACK_TYPE_COLUMN).cast(pl.String).is_in(list(seen_attack_types))
    is_named_attack = _IS_ATTACK & _IS_ALERT & family.is_in(list(seen_families))
    # Each value selects the rows of the denominator, and among them those of the numerator.
    definitions = {
        "accuracy": (pl.lit(True), _IS_ALERT == _IS_ATTACK),
        "precision": (_IS_ALERT, _IS_ATTACK),
        "recall": (_IS_ATTACK, _IS_ALERT),
        "false_alarm_rate": (~_IS_ATTACK, _IS_ALERT),
        "seen_recall": (_IS_ATTACK & is_seen_type, _IS_ALERT),
        "unseen_recall": (_IS_ATTACK & ~is_seen_type, _IS_ALERT),
        "family_accuracy": (is_named_attack, pl.col("family") == family),
    }
    return {
        name: measure_proportion(counts.filter(is_trial), is_success)
        for name, (is_trial, is_success) in definitions.items()
    }


def _compute_group_recalls(
    counts: pl.DataFrame, group_column: str, seen_groups: Collection[str]
) -> dict[str, GroupRecall]:
    """Return the recall of each value of `group_column`, largest group first."""
    recalls = {}
    for (group,), group_counts in counts.filter(_IS_ATTACK).group_by(group_column):
        recall = measure_proportion(group_counts, _IS_ALERT)
        assert recall is not None
        predicted_counts = group_counts.filter(_IS_ALERT).group_by("family").agg(pl.sum("weight"))
        recalls[str(group)] = GroupRecall(
            rows=recall.trial_count,
            detected=recall.success_count,
            recall=recall.value,
            interval=recall.interval or (),
            seen=group in seen_groups,
            predicted_families=dict(predicted_counts.sort("family").rows()),
        )
    return dict(sorted(recalls.items(), key=lambda item: (-item[1].rows, item[0])))


def _count_confusion(
    benign_counts: NDArray, attack_counts: NDArray, is_alert: NDArray
) -> dict[str, int]:
    true_positives = int(attack_counts @ is_alert)
    false_positives = int(benign_counts @ is_alert)
    return {
        "true_positives": true_positives,
        "false_positives": false_positives,
        "false_negatives": int(attack_counts.sum()) - true_positives,
        "true_negatives": int(benign_counts.sum()) - false_positives,
    }


def _compute_curve(
    scores: NDArray, benign_counts: NDArray, attack_counts: NDArray, is_alert: NDArray
) -> ThresholdCurve:
    bin_starts = metrics.find_score_bin_starts(
        benign_counts, attack_counts, is_alert, _MAX_CURVE_POINTS
    )
    last_indices = np.append(bin_starts[1:], len(scores)) - 1
    false_positives = benign_counts.cumsum()[last_indices]
    true_positives = attack_counts.cumsum()[last_indices]
    return ThresholdCurve(
        score=tuple(scores[last_indices].tolist()),
        false_alarm_rate=_normalize_cumulative_counts(false_positives),
        recall=_normalize_cumulative_counts(true_positives),
        precision=tuple((true_positives / (true_positives + false_positives)).tolist()),
    )


def _normalize_cumulative_counts(counts: NDArray) -> tuple[float | None, ...]:
    """Divide `counts` by their total, which is the last one. Return Nones if it is 0."""
    if not counts[-1]:
        return (None,) * len(counts)
    return tuple((counts / counts[-1]).tolist())
