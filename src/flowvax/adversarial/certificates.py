"""Branch and bound: a certificate that no perturbation of a row evades, or a counterexample.

A box of perturbations is pruned when a sound lower bound on its score is above the threshold. Any
other box is scored at its midpoint and bisected. Steps are integers, so the search always ends.
It is complete only if a single perturbation determines every scored column: otherwise the bound of
one perturbation can be too low, and its row gets neither a certificate nor an evasion.
"""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.dimensions import Steps
from flowvax.adversarial.intervals import Interval
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import ScoreFunction, SearchResult
from flowvax.threads import make_row_slices

# Returns a lower bound on each row's score while the named columns stay within their intervals.
type LowerBoundFunction = Callable[[pl.DataFrame, dict[str, Interval]], NDArray[np.float64]]
# Builds boxes, with their lower bounds, from row indices and the low and high corners.
type _BoxFactory = Callable[[NDArray, Steps, Steps], _Boxes]

# The time limit is converted to a number of bound computations, so that results are reproducible.
# The wall clock stops the search only on a machine that is much slower than this.
_BOUNDS_PER_SECOND = 10_000
_DEADLINE_GRACE_SECONDS = 30
_MAX_BOXES_PER_CALL = 20_000
_MAX_BOXES_PER_ROW_AND_ITERATION = 64


@dataclass(frozen=True, eq=False)
class _Boxes:
    """Boxes of perturbations, each with the index of its row and a lower bound on its score.

    `low` and `high` are the inclusive corners, of shape (n_boxes, n_dimensions).
    """

    row_indices: NDArray
    low: Steps
    high: Steps
    lower_bounds: NDArray

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, index: NDArray) -> _Boxes:
        return _Boxes(
            self.row_indices[index], self.low[index], self.high[index], self.lower_bounds[index]
        )

    def concatenate_boxes(self, other: _Boxes) -> _Boxes:
        return _Boxes(
            np.concatenate([self.row_indices, other.row_indices]),
            np.concatenate([self.low, other.low]),
            np.concatenate([self.high, other.high]),
            np.concatenate([self.lower_bounds, other.lower_bounds]),
        )

    def compute_midpoints(self) -> Steps:
        """Return midpoints on a log scale, as features are, and below `high` unless it is `low`."""
        midpoints = np.sqrt((self.low + 1.0) * (self.high + 1.0)).astype(np.int64) - 1
        return midpoints.clip(self.low, np.maximum(self.high - 1, self.low))


@dataclass(frozen=True, eq=False)
class ProofResult:
    """The outcome of `certify_rows` for each row.

    Attributes
    ----------
    is_certified : ndarray of bool
        Whether no perturbation evades.
    is_timed_out : ndarray of bool
        Whether the time limit ended the proof, so that more time could settle the row.
    search : SearchResult
        The lowest-scoring perturbation that was scored.
    """

    is_certified: NDArray[np.bool_]
    is_timed_out: NDArray[np.bool_]
    search: SearchResult


def certify_rows(
    rows: pl.DataFrame,
    space: PerturbationSpace,
    score: ScoreFunction,
    lower_bound: LowerBoundFunction,
    threshold: float,
    time_limit: float,
    scored_names: Collection[str],
) -> ProofResult:
    """Determine which of `rows` score above `threshold` under every perturbation in `space`.

    Parameters
    ----------
    rows : DataFrame
        Rows that score above `threshold` when they are not perturbed.
    space : PerturbationSpace
        The allowed perturbations.
    score, lower_bound : callable
        The model's score, and a sound lower bound on it.
    threshold : float
        A score of at most this is an evasion.
    time_limit : float
        Nominal seconds for each row.
    scored_names : collection of str
        The columns that the score depends on.
    """

    def compute_intervals(rows: pl.DataFrame, low: Steps, high: Steps) -> dict[str, Interval]:
        intervals = space.compute_intervals(rows, low, high)
        return {name: interval for name, interval in intervals.items() if name in scored_names}

    def build_boxes(row_indices: NDArray, low: Steps, high: Steps) -> _Boxes:
        lower_bounds = np.empty(len(row_indices))
        for block in make_row_slices(len(row_indices), _MAX_BOXES_PER_CALL):
            block_rows = rows[row_indices[block]]
            intervals = compute_intervals(block_rows, low[block], high[block])
            lower_bounds[block] = lower_bound(block_rows, intervals)
        return _Boxes(row_indices, low, high, lower_bounds)

    row_count = rows.height
    max_steps = space.max_steps * ~space.is_shape
    dimension_count = np.count_nonzero(~space.is_shape)
    zero_steps = np.zeros((row_count, len(max_steps)), np.int64)
    result = SearchResult(zero_steps.copy(), np.full(row_count, np.inf))
    boxes = build_boxes(np.arange(row_count), zero_steps, np.tile(max_steps, (row_count, 1)))
    has_failed = np.zeros(row_count, bool)
    is_timed_out = np.zeros(row_count, bool)
    bound_counts = np.zeros(row_count)
    deadline = time.monotonic() + row_count * time_limit + _DEADLINE_GRACE_SECONDS
    while True:
        boxes = boxes[~(boxes.lower_bounds > threshold) & ~has_failed[boxes.row_indices]]
        is_over_limit = bound_counts >= time_limit * _BOUNDS_PER_SECOND
        is_over_limit |= time.monotonic() > deadline
        is_timed_out[boxes.row_indices] = is_over_limit[boxes.row_indices]
        has_failed |= is_timed_out
        boxes = boxes[~has_failed[boxes.row_indices]]
        if len(boxes) == 0:
            return ProofResult(~has_failed, is_timed_out, result)

        current, deferred = _partition_by_priority(boxes)
        midpoints = current.compute_midpoints()
        current_rows = rows[current.row_indices]
        scores = score(space.perturb_rows(current_rows, midpoints))
        best = _find_group_minima(current.row_indices, scores)
        result.merge_improvements(
            current.row_indices[best], SearchResult(midpoints[best], scores[best])
        )
        has_failed |= result.scores <= threshold
        intervals = compute_intervals(current_rows, midpoints, midpoints)
        is_unprovable = _find_unprovable_points(current_rows, intervals, lower_bound, threshold)
        has_failed[current.row_indices[is_unprovable]] = True

        # Bisecting a box computes up to two bounds for each dimension.
        bound_counts += 2 * dimension_count * np.bincount(current.row_indices, minlength=row_count)
        is_divisible = (current.low < current.high).any(axis=1)
        halves = _bisect_boxes(
            current[is_divisible & ~has_failed[current.row_indices]], build_boxes
        )
        boxes = deferred.concatenate_boxes(halves)


def _find_unprovable_points(
    rows: pl.DataFrame,
    intervals: dict[str, Interval],
    lower_bound: LowerBoundFunction,
    threshold: float,
) -> NDArray[np.bool_]:
    """Return whether the `intervals` of one perturbation hold several values, and some may evade.

    Bisection cannot prune such a point. Any other point is decided by its score.
    """
    is_undetermined = np.zeros(rows.height, bool)
    for interval in intervals.values():
        is_undetermined |= interval.low != interval.high
    if not is_undetermined.any():
        return is_undetermined
    return is_undetermined & ~(lower_bound(rows, intervals) > threshold)


def _partition_by_priority(boxes: _Boxes) -> tuple[_Boxes, _Boxes]:
    """Return the boxes for this iteration, and the rest.

    A row's boxes with the lowest bounds come first, as they most likely contain an evasion.
    """
    boxes = boxes[np.lexsort((boxes.lower_bounds, boxes.row_indices))]
    rank_in_row = np.arange(len(boxes)) - np.searchsorted(boxes.row_indices, boxes.row_indices)
    is_current = rank_in_row < _MAX_BOXES_PER_ROW_AND_ITERATION
    return boxes[is_current], boxes[~is_current]


def _bisect_boxes(boxes: _Boxes, build_boxes: _BoxFactory) -> _Boxes:
    """Return both halves of each box, split on the dimension that increases the bounds most."""
    # There is one candidate split for each box and each dimension in which it has several values.
    box_indices, dimension_indices = np.nonzero(boxes.low < boxes.high)
    candidates = boxes[box_indices]
    candidate_count = len(candidates)
    split_entries = (np.arange(candidate_count), dimension_indices)
    midpoints = candidates.compute_midpoints()[split_entries]
    lower_half_high = candidates.high.copy()
    lower_half_high[split_entries] = midpoints
    upper_half_low = candidates.low.copy()
    upper_half_low[split_entries] = midpoints + 1
    halves = build_boxes(
        np.tile(candidates.row_indices, 2),
        np.concatenate([candidates.low, upper_half_low]),
        np.concatenate([lower_half_high, candidates.high]),
    )

    gains = halves.lower_bounds.reshape(2, candidate_count).sum(axis=0)
    gains -= 2 * candidates.lower_bounds
    log_widths = np.log((candidates.high + 1.0) / (candidates.low + 1.0))[split_entries]
    # Without the weighting by width, one narrow dimension could be split again and again.
    best = _find_group_minima(box_indices, -gains * np.sqrt(log_widths), -log_widths)
    return halves[np.concatenate([best, best + candidate_count])]


def _find_group_minima(groups: NDArray, *keys: NDArray) -> NDArray:
    """Return the index of the minimum in each of the non-negative `groups`, in group order.

    Entries are compared by the first of `keys`, and later keys break ties.
    """
    order = np.lexsort((*reversed(keys), groups))
    is_group_start = np.diff(groups[order], prepend=-1) > 0
    return order[is_group_start]
