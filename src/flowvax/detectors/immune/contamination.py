"""Detection of likely attacks in unlabelled training traffic.

One attack row among the detectors masks every similar attack, and a few among the calibration rows
use up a small false-alarm budget. However, rare benign traffic looks much the same, and excluding
it raises the alert rate. Rows are therefore flagged only if some of them form an outlier cluster:
a dense group that is farther from ordinary rows than those are from each other, or that a very wide
gap separates from them. All distances are Manhattan distances.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.immune.detectors import find_nearest_points
from flowvax.detectors.immune.distance import compute_kth_distances, minkowski

_MIN_ROWS = 500
_MAX_SAMPLE_ROWS = 20_000
_N_LANDMARKS = 1_500
# A row's remoteness is the radius that contains this fraction of all rows, relative to the diameter
# of the ordinary rows. A smaller cluster cannot make its own rows look common.
_REMOTENESS_FRACTION = 0.1
_ORDINARY_FRACTION = 0.8
_DIAMETER_QUANTILE = 0.9
_CANDIDATE_FRACTION = 0.12  # only the most remote rows can form a cluster
_CLUSTER_GAP_QUANTILE = 0.99  # of the spacing between neighbors
_MIN_GAP_TO_SPACING_RATIO = 2.0
# Excluding a larger cluster costs more false alarms if it is benign, so it must be more remote.
_CLUSTER_FRACTIONS = (0.01, 0.03, 0.05)
_MIN_CLUSTER_REMOTENESS = (1.3, 1.6, 2.0)
# A cluster that is extreme in one feature is not remote. Its gap is this many times the minimum.
_WIDE_GAP_RATIO = 4.0
_MIN_WIDE_GAP_TO_DIAMETER_RATIO = 0.25
_MIN_CLUSTERED_FRACTION = 0.002
# A cluster that recurs in most periods is normal periodic traffic, such as a backup, unless it is
# very remote.
_MIN_PERIODIC_COVERAGE = 0.5
_MAX_PERIODIC_REMOTENESS = 2.0
# Attacks that form clusters come with others that do not. Those are sought among the rows with the
# largest radius that contains this fraction of the remaining rows.
_RARITY_FRACTION = 0.015
_ATTACKS_PER_CLUSTERED_ROW = 0.6
_AMBIGUOUS_PER_CLUSTERED_ROW = 3.0
# Clustered rows count up to this fraction of all rows. Further rare rows are mostly benign.
_MAX_COUNTED_FRACTION = 0.02


class Contamination(NamedTuple):
    """The result of `find_likely_attacks`, with one element per row.

    Attributes
    ----------
    is_attack
        Whether the row is a likely attack, which neither detectors nor the threshold may use.
    is_ambiguous
        Whether it is rare enough to be one. It must not become a detector, but it counts against
        the budget.
    """

    is_attack: NDArray[np.bool_]
    is_ambiguous: NDArray[np.bool_]


def find_likely_attacks(
    X: NDArray, periods: NDArray | None, is_sweep: NDArray[np.bool_], rng: np.random.Generator
) -> Contamination:
    """Return masks of the rows to exclude. They are all false without an outlier cluster or sweep.

    `periods` is the index of each row's time interval, or None if the rows have no times.
    `is_sweep` masks rows that are already known to be likely attacks.
    """
    is_ambiguous = np.zeros(len(X), bool)
    sample_rows = rng.permutation(np.flatnonzero(~is_sweep))[:_MAX_SAMPLE_ROWS]
    if len(sample_rows) < _MIN_ROWS:
        return Contamination(is_sweep, is_ambiguous)
    sample = np.ascontiguousarray(X[sample_rows])
    is_clustered = _find_outlier_clusters(sample, None if periods is None else periods[sample_rows])
    if is_clustered.mean() <= _MIN_CLUSTERED_FRACTION and not is_sweep.any():
        return Contamination(is_sweep, is_ambiguous)

    # A row outside the sample is clustered if its nearest row in the sample is.
    is_attack = is_sweep | is_clustered[find_nearest_points(X, sample)]
    clustered_count = min(is_attack.sum(), _MAX_COUNTED_FRACTION * len(X))
    rarity = _compute_radii(X, sample[~is_clustered], _RARITY_FRACTION)
    rarest_first = np.argsort(np.where(is_attack, np.inf, -rarity), kind="stable")
    is_attack[rarest_first[: round(_ATTACKS_PER_CLUSTERED_ROW * clustered_count)]] = True
    is_ambiguous[rarest_first[: round(_AMBIGUOUS_PER_CLUSTERED_ROW * clustered_count)]] = True
    return Contamination(is_attack, is_ambiguous & ~is_attack)


def _compute_radii(X: NDArray, sample: NDArray, fraction: float) -> NDArray:
    """Return the radius around each row of `X` that contains `fraction` of the random `sample`."""
    landmarks = sample[:_N_LANDMARKS]
    return compute_kth_distances(X, landmarks, round(fraction * len(landmarks)), p=1)


def _find_outlier_clusters(sample: NDArray, periods: NDArray | None) -> NDArray[np.bool_]:
    """Mask the rows of the random `sample` that are in an outlier cluster."""
    is_clustered = np.zeros(len(sample), bool)
    radii = _compute_radii(sample, sample, _REMOTENESS_FRACTION)
    is_candidate = radii > np.quantile(radii, 1 - _CANDIDATE_FRACTION)
    if not is_candidate.any():
        return is_clustered
    ordinary_rows = sample[radii <= np.quantile(radii, _ORDINARY_FRACTION)][:_N_LANDMARKS]
    diameter = np.quantile(minkowski(ordinary_rows, ordinary_rows, 1), _DIAMETER_QUANTILE)

    k = max(3, len(sample) // 2_000)
    landmark_spacing = compute_kth_distances(sample[:_N_LANDMARKS], sample, k, p=1)
    min_gap = np.quantile(landmark_spacing, _CLUSTER_GAP_QUANTILE)
    wide_gap = max(_WIDE_GAP_RATIO * min_gap, _MIN_WIDE_GAP_TO_DIAMETER_RATIO * diameter)
    candidates = sample[is_candidate]
    spacing = compute_kth_distances(candidates, sample, k, p=1)
    distances_to_normal = compute_kth_distances(candidates, sample[~is_candidate], k, p=1)
    gaps = _compute_bottleneck_distances(candidates, distances_to_normal, spacing)
    is_isolated = (gaps > min_gap) & (gaps > _MIN_GAP_TO_SPACING_RATIO * spacing)

    for gap in np.unique(gaps[is_isolated]):
        # All rows of a cluster cross the same gap.
        members = np.flatnonzero(is_candidate)[is_isolated & (gaps == gap)]
        radius = np.median(radii[members])
        if periods is not None and _is_periodic(periods[members], periods):
            is_clustered[members] = radius > _MAX_PERIODIC_REMOTENESS * diameter
        else:
            fraction = len(members) / len(sample)
            min_remoteness = np.interp(fraction, _CLUSTER_FRACTIONS, _MIN_CLUSTER_REMOTENESS)
            is_clustered[members] = radius > min_remoteness * diameter or gap > wide_gap
    return is_clustered


def _compute_bottleneck_distances(
    candidates: NDArray, distances_to_normal: NDArray, spacing: NDArray
) -> NDArray:
    """Return the longest edge on each candidate's minimax path to normal rows (Prim's algorithm).

    An edge is at least as long as the `spacing` at its ends, so a lone row cannot bridge a gap.
    """
    edges = np.maximum(minkowski(candidates, candidates, 1), np.maximum.outer(spacing, spacing))
    gaps = np.maximum(distances_to_normal, spacing)
    is_visited = np.zeros(len(candidates), bool)
    for _ in range(len(candidates)):
        nearest = np.where(is_visited, np.inf, gaps).argmin()
        is_visited[nearest] = True
        gaps = np.minimum(gaps, np.maximum(gaps[nearest], edges[nearest]))
    return gaps


def _is_periodic(cluster_periods: NDArray, all_periods: NDArray) -> bool:
    """Return whether a cluster occurs in most of the periods that as many random rows would."""
    period_fractions = np.bincount(all_periods) / len(all_periods)
    expected_count = float((1 - (1 - period_fractions) ** len(cluster_periods)).sum())
    return len(np.unique(cluster_periods)) > _MIN_PERIODIC_COVERAGE * expected_count
