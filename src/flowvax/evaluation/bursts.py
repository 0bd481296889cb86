"""Counts outcomes by burst, which gives the effective sample size of each proportion.

Related flows tend to be detected or missed together, so they carry less information than as many
independent flows. A burst is the flows of one source in five minutes. Without times, it is the
rows with equal features.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from flowvax.evaluation.metrics import ConfidenceInterval, compute_wilson_interval
from flowvax.evaluation.weights import get_weight_expression
from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN, LABEL_CLASS_COLUMN

_BURST_SECONDS = 300
# Bursts are hashed to this many IDs, which bounds memory. Merging random bursts adds no bias.
_BURST_ID_COUNT = 2**17
_MIN_ROWS_TO_MERGE = 1_000_000
_KEY_COLUMNS = ("burst", LABEL_CLASS_COLUMN, FAMILY_COLUMN, ATTACK_TYPE_COLUMN, "alert", "family")


class Proportion(NamedTuple):
    """A fraction of rows, with the number of independent rows that would give its variance."""

    success_count: int
    trial_count: int
    effective_size: float

    @property
    def value(self) -> float:
        return self.success_count / self.trial_count

    @property
    def interval(self) -> ConfidenceInterval | None:
        return compute_wilson_interval(self.value * self.effective_size, self.effective_size)


class BurstCounter:
    """Counts rows by burst, label and prediction. The order of batches does not matter.

    With neither a `time_column` nor `feature_columns`, rows are independent.
    """

    def __init__(self, time_column: str | None, feature_columns: Sequence[str]) -> None:
        self._time_column = time_column
        self._feature_columns = feature_columns
        self._partial_counts: list[pl.DataFrame] = []
        self._input_row_count = 0

    def add_batch(self, rows: pl.DataFrame, predictions: pl.DataFrame) -> None:
        """Add feature `rows` and their `predictions`, with the columns alert and family."""
        outcomes = rows.select(
            LABEL_CLASS_COLUMN,
            FAMILY_COLUMN,
            ATTACK_TYPE_COLUMN,
            burst=self._get_burst_expression(rows) % _BURST_ID_COUNT,
            weight=get_weight_expression(rows).cast(pl.Int64),
            row_count=pl.lit(1, pl.Int64),
        ).hstack(predictions.select("alert", "family"))
        self._input_row_count += rows.height
        self.merge_state(outcomes.filter(pl.col(LABEL_CLASS_COLUMN) != "unknown"))

    def get_state(self) -> pl.DataFrame | None:
        return self.merge_counts() if self._partial_counts else None

    def merge_state(self, state: pl.DataFrame | None) -> None:
        if state is None:
            return
        self._partial_counts.append(state)
        merged_size, *other_sizes = (part.height for part in self._partial_counts)
        if sum(other_sizes) > max(merged_size, _MIN_ROWS_TO_MERGE):
            self._partial_counts = [self.merge_counts()]

    def merge_counts(self) -> pl.DataFrame:
        """Return the `weight` and `row_count` of each burst, label and prediction."""
        counts = pl.concat(self._partial_counts, how="diagonal_relaxed")
        return counts.group_by(_KEY_COLUMNS).agg(pl.sum("weight", "row_count"))

    def _get_burst_expression(self, rows: pl.DataFrame) -> pl.Expr:
        features = [name for name in self._feature_columns if name in rows.columns]
        if features:
            burst = pl.struct(features).hash()
        else:
            burst = pl.int_range(pl.len(), dtype=pl.UInt64) + self._input_row_count
        time_column = self._time_column
        if time_column not in rows.columns or not rows.schema[time_column].is_temporal():
            return burst
        window = pl.col(time_column).dt.epoch("s") // _BURST_SECONDS
        sources = ["src_ip"] if "src_ip" in rows.columns else []
        return pl.when(window.is_null()).then(burst).otherwise(pl.struct(window, *sources).hash())


def measure_proportion(counts: pl.DataFrame, is_success: pl.Expr) -> Proportion | None:
    """Return the fraction of `counts` for which `is_success` holds, or None if it is empty.

    `counts` is a subset of the output of `BurstCounter.merge_counts`. The variance between bursts
    is estimated from the bursts with the rarer outcome. The fewer those are, the more weight goes
    to the worst case, in which all rows of a burst have one outcome.
    """
    if counts.is_empty():
        return None
    weight = pl.col("weight")
    bursts = counts.group_by("burst").agg(weight.sum(), success=weight.filter(is_success).sum())
    # Sorted, so that the order of rows cannot change the rounding of the sums.
    trials, successes = bursts.sort("burst").drop("burst").to_numpy().astype(float).T
    trial_count = trials.sum()
    value = successes.sum() / trial_count
    inverse_size = (trials**2).sum() / trial_count**2  # Kish's effective number of bursts
    informative_count = min((successes > 0).sum(), (successes < trials).sum())
    if informative_count:
        variance = ((successes - value * trials) ** 2).sum() / trial_count**2
        observed_inverse_size = variance / (value * (1 - value))
        inverse_size += informative_count * observed_inverse_size
        inverse_size /= informative_count + 1
    effective_size = min(1 / inverse_size, int(counts["row_count"].sum()))
    return Proportion(int(successes.sum()), int(trial_count), float(effective_size))
