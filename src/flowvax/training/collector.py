"""Collects the training rows in a single pass over the input."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import polars as pl

from flowvax.behavior.baseline import SiteBaseline
from flowvax.counters import format_notes
from flowvax.evaluation.weights import WEIGHT_COLUMN, get_weight_expression
from flowvax.pipeline.label_counts import LabelCounts
from flowvax.pipeline.sampling import compute_random_keys
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.schema.labels import LABEL_CLASS_COLUMN, ROW_INDEX_COLUMN
from flowvax.training.feedback import Feedback
from flowvax.training.sampling import StratifiedReservoirSampler
from flowvax.training.site_baseline import SiteBaselineCollector

_RANDOM_KEY_RANGE = 2.0**64


@dataclass(frozen=True, eq=False)
class CollectedData:
    """The result of the training pass.

    Attributes
    ----------
    rows
        The sampled feature rows, with feedback applied to their labels.
    class_counts
        The number of benign, attack and unknown flows in the whole input, likewise.
    input_labels
        The counts of the input's own labels, without feedback.
    notes
        Descriptions of the sampling and the feedback.
    site_baseline
        The baseline of the whole input, if one was built.
    """

    rows: pl.DataFrame
    class_counts: dict[str, int]
    input_labels: LabelCounts
    notes: list[str]
    site_baseline: SiteBaseline | None


class TrainingDataCollector:
    """Counts every label, and samples the rows.

    Rows with a verdict in `feedback` bypass the sampler, and those that it excludes are dropped.
    """

    def __init__(
        self,
        label_counts: LabelCounts,
        sampler: StratifiedReservoirSampler,
        feedback: Feedback | None,
        baseline_collector: SiteBaselineCollector | None = None,
    ) -> None:
        self._baseline_collector = baseline_collector
        self._label_counts = label_counts
        self._sampler = sampler
        self._feedback = feedback
        self._feedback_rows: list[pl.DataFrame] = []
        self._excluded_count = 0

    def add_batches(self, batches: Iterable[pl.DataFrame]) -> None:
        for rows in batches:
            self._label_counts.add(rows)
            if self._feedback is not None:
                rows = self._take_feedback_rows(rows, self._feedback)
            if self._baseline_collector:
                self._baseline_collector.add_batch(rows)
            self._sampler.add_batch(_drop_enrichment(rows))

    def get_cache_key(self) -> tuple:
        feedback_key = None if self._feedback is None else self._feedback.get_cache_key()
        baseline_key = self._baseline_collector and self._baseline_collector.get_cache_key()
        return "train", self._sampler.capacity, self._sampler.seed, feedback_key, baseline_key

    def get_state(self) -> dict[str, Any]:
        return {
            "label_counts": self._label_counts.get_state(),
            "sampler": self._sampler.get_state(),
            "feedback_rows": self._feedback_rows,
            "excluded_count": self._excluded_count,
            "baseline": self._baseline_collector and self._baseline_collector.get_state(),
        }

    def merge_state(self, state: dict[str, Any]) -> None:
        self._label_counts.merge_state(state["label_counts"])
        self._sampler.merge_state(state["sampler"])
        self._feedback_rows += state["feedback_rows"]
        self._excluded_count += state["excluded_count"]
        if self._baseline_collector:
            self._baseline_collector.merge_state(state["baseline"])

    def get_result(self, feature_columns: list[str]) -> CollectedData:
        """Return the collected data. Flows that feedback adds must have all `feature_columns`."""
        rows = self._sampler.get_sample()
        notes: list[str] = []
        if self._feedback is not None:
            rows = pl.concat([rows, *self._feedback_rows], how="diagonal").sort(ROW_INDEX_COLUMN)
            rows, notes = self._feedback.apply_verdicts(rows, feature_columns)
            notes += self._feedback.describe_exclusions(self._excluded_count)
        class_counts = _count_label_classes(rows)
        class_counts["unknown"] += self._sampler.excluded_unknown_count + self._excluded_count
        if not self._sampler.is_complete:
            if self._feedback is not None:
                rows = _subsample_benign_feedback(rows, self._sampler.seed)
            notes.append(
                f"{self._sampler.describe_sample()} Class shares, counts and held-out figures are "
                "weighted to stand for the whole input. --max-rows sets the sample's size."
            )
        site_baseline = None
        if self._baseline_collector:
            site_baseline = self._baseline_collector.build_baseline(self._feedback)
            notes += format_notes(self._baseline_collector.analyzer.counts)
        return CollectedData(rows, class_counts, self._label_counts, notes, site_baseline)

    def _take_feedback_rows(self, rows: pl.DataFrame, feedback: Feedback) -> pl.DataFrame:
        """Return the `rows` that `feedback` neither labels nor excludes."""
        has_verdict, is_excluded = feedback.match_rows(rows)
        self._excluded_count += int(is_excluded.sum())
        if has_verdict.any():
            labelled_rows = rows.filter(has_verdict)
            self._feedback_rows.append(_drop_enrichment(labelled_rows))
            if self._baseline_collector:
                self._baseline_collector.add_batch(feedback.select_benign_rows(labelled_rows))
        return rows.filter(~has_verdict & ~is_excluded)


def _drop_enrichment(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.drop(ENRICHMENT_COLUMNS, strict=False)


def _count_label_classes(rows: pl.DataFrame) -> dict[str, int]:
    weight = get_weight_expression(rows).fill_null(1)  # rows that bypassed the sampler have none
    counts = rows.select(LABEL_CLASS_COLUMN, weight=weight).group_by(LABEL_CLASS_COLUMN).sum()
    return {"benign": 0, "attack": 0, "unknown": 0} | dict(counts.rows())


def _subsample_benign_feedback(rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Subsample the flows with a benign verdict like other benign flows, and weight every row.

    Those flows were flagged, so keeping all of them would bias the threshold upward.
    """
    is_benign = rows[LABEL_CLASS_COLUMN] == "benign"
    is_benign_feedback = is_benign & rows[WEIGHT_COLUMN].is_null()
    benign_weight = rows.select(pl.col(WEIGHT_COLUMN).filter(is_benign).mean().fill_null(1)).item()
    random_keys = compute_random_keys(rows, seed).cast(pl.Float64)
    is_sampled = random_keys * benign_weight <= _RANDOM_KEY_RANGE
    feedback_weight = pl.when(is_benign).then(round(benign_weight)).otherwise(1)
    weighted_rows = rows.with_columns(pl.col(WEIGHT_COLUMN).fill_null(feedback_weight))
    return weighted_rows.filter(~is_benign_feedback | is_sampled)
