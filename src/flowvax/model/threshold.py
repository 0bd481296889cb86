"""Converts a false-alarm budget to an alert threshold, as a conformal quantile."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import get_validated_array, require_condition
from flowvax.detectors.metrics import compute_threshold_rank
from flowvax.errors import InputError

_MAX_LEVELS = 4_096


def parse_fraction(value: float | str) -> float:
    """Parse a fraction such as 0.001, "0.001" or "0.1%". Return NaN if `value` is not a number."""
    text = str(value).strip().replace(",", ".")
    divisor = 100 if text.endswith("%") else 1
    try:
        return float(Fraction(text.removesuffix("%").strip()) / divisor)
    except ValueError, ZeroDivisionError, OverflowError:
        return math.nan


def parse_budget(budget: float | str) -> float:
    """Parse a false-alarm budget. Raise InputError unless it is strictly between 0 and 0.5."""
    fraction = parse_fraction(budget)
    if not 0 < fraction < 0.5:
        raise InputError(
            "the false-alarm budget must be above 0 and below 50%, such as 0.1% or 0.001, "
            f"got {budget!r}"
        )
    return fraction


@dataclass(frozen=True, eq=False)
class ConformalThreshold:
    """The empirical distribution of benign calibration scores, and the threshold that it gives.

    No detector was fitted on the calibration rows. With more than 4,096 rows, scores are rounded up
    to a subset of them, which keeps p-values valid. That subset always includes the threshold.

    Attributes
    ----------
    budget
        The maximum fraction of benign rows that may raise an alert.
    levels
        The ascending distinct scores, of shape (n_levels,).
    cumulative_counts
        The number of rows with a score of at most each level, (n_levels,).
    min_threshold
        A lower limit on the threshold, or 0.
    """

    budget: float
    levels: NDArray[np.float64]
    cumulative_counts: NDArray[np.int64]
    min_threshold: float = 0.0

    @classmethod
    def fit(
        cls, scores: NDArray, budget: float, counts: NDArray | None = None
    ) -> ConformalThreshold:
        """Fit to benign `scores`. `counts` is the number of rows per score, by default 1."""
        order = np.argsort(scores)
        sorted_scores = scores[order].astype(np.float64)
        score_ranks = np.arange(1, len(order) + 1) if counts is None else counts[order].cumsum()
        row_count = int(score_ranks[-1])
        if row_count <= _MAX_LEVELS:
            level_ranks = np.arange(1, row_count + 1)
        else:
            ranks_from_top = np.geomspace(1, row_count, _MAX_LEVELS).round().astype(np.int64)
            level_ranks = row_count + 1 - ranks_from_top
        level_ranks = np.append(level_ranks, compute_threshold_rank(row_count, budget))
        levels = np.unique(sorted_scores[score_ranks.searchsorted(level_ranks)])
        cumulative_counts = score_ranks[sorted_scores.searchsorted(levels, "right") - 1]
        return cls(budget, levels, cumulative_counts.astype(np.int64))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], budget: float) -> ConformalThreshold:
        """Validate and load the output of `to_arrays`."""
        levels = get_validated_array(arrays, "levels", np.float64, None)
        cumulative_counts = get_validated_array(arrays, "at_most", np.int64, len(levels))
        min_threshold = float(get_validated_array(arrays, "floor", np.float64, 1)[0])
        is_increasing = (
            len(levels) > 0
            and (np.diff(levels) > 0).all()
            and (np.diff(cumulative_counts, prepend=0) > 0).all()
        )
        require_condition(is_increasing, "the calibration scores are out of order")
        return cls(parse_budget(budget), levels, cumulative_counts, min_threshold)

    def to_arrays(self) -> dict[str, NDArray]:
        return {
            "levels": self.levels,
            "at_most": self.cumulative_counts,
            "floor": np.array([self.min_threshold]),
        }

    @property
    def row_count(self) -> int:
        """The number of calibration rows."""
        return int(self.cumulative_counts[-1])

    @cached_property
    def threshold(self) -> float:
        """A score strictly above this value raises an alert."""
        rank = compute_threshold_rank(self.row_count, self.budget)
        quantile = float(self.levels[np.searchsorted(self.cumulative_counts, rank)])
        return max(self.min_threshold, quantile)

    @property
    def supported_budget(self) -> float:
        """`budget`, or the smallest budget that `row_count` can guarantee if that is larger."""
        return max(self.budget, 1 / (self.row_count + 1))

    def compute_fraction_above(self, threshold: float) -> float:
        """Return the fraction of calibration rows with a score strictly above `threshold`."""
        return float(1 - self._count_rows_below(threshold, "right") / self.row_count)

    def compute_p_values(self, scores: NDArray) -> NDArray[np.float64]:
        """Return the conformal p-value of each score. Ties count as at least as high."""
        counts_at_or_above = self.row_count - self._count_rows_below(scores, "left")
        return (counts_at_or_above + 1) / (self.row_count + 1)

    def get_notes(self) -> list[str]:
        """Return a warning for each way in which the threshold departs from the budget."""
        notes = []
        if self.supported_budget > self.budget:
            notes.append(
                f"{self.row_count:,} benign rows cannot promise a budget of "
                f"{self.budget * 100:.3g}%. The threshold is their top score, which promises "
                f"{self.supported_budget * 100:.2g}%; "
                f"the budget needs {math.ceil(1 / self.budget) - 1:,} rows."
            )
        if self.min_threshold:
            notes.append(
                "The benign rows come from few hosts, so they cannot show how hosts differ. The "
                "threshold is halfway to the known attacks, which leaves some of the budget "
                "unspent. `flowvax calibrate` spends it, and so catches more new attacks."
            )
        if self.threshold >= 1:
            notes.append(
                "More benign rows than the budget allows get the top score, so this model can "
                "never alert. Check their labels, or raise the budget."
            )
        return notes

    def _count_rows_below(self, scores: NDArray | float, side: Literal["left", "right"]) -> NDArray:
        """Count the calibration rows below each score. `side="right"` includes ties."""
        return np.append(0, self.cumulative_counts)[np.searchsorted(self.levels, scores, side)]
