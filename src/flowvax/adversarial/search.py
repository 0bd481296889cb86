"""A black-box evolutionary search for the lowest-scoring perturbation, vectorized over rows."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.dimensions import Steps
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.threads import make_row_slices

# Maps rows to attack scores of shape (n_rows,). A higher score is more suspicious.
type ScoreFunction = Callable[[pl.DataFrame], NDArray[np.float64]]

_MAX_VARIANTS_PER_CALL = 60_000
_CANDIDATES_PER_GENERATION = 20
_PARENT_COUNT = 4
# The number of corners is exponential in the number of dimensions.
_MAX_DIMENSIONS_FOR_CORNERS = 4
# The fraction of each generation that is sampled independently of the parents.
_EXPLORATION_FRACTION = 0.5
_MUTATION_PROBABILITY = 0.3
# The probability that a mutated entry is sampled again instead of scaled.
_RESAMPLING_PROBABILITY = 0.4
# The range of the standard deviation of a log scale factor: from 1% to a factor of ten.
_MIN_MUTATION_SIGMA = 0.01
_MAX_MUTATION_SIGMA = 2.3


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The lowest-scoring perturbation found for each row.

    `steps` has shape (n_rows, n_dimensions), and `scores`, those of the perturbed rows, (n_rows,).
    """

    steps: Steps
    scores: NDArray[np.float64]

    def merge_improvements(self, row_indices: NDArray, other: SearchResult) -> None:
        """Update in place where `other`, a result for the rows at `row_indices`, scores lower."""
        is_lower = other.scores < self.scores[row_indices]
        self.steps[row_indices[is_lower]] = other.steps[is_lower]
        self.scores[row_indices[is_lower]] = other.scores[is_lower]


def score_perturbations(
    rows: pl.DataFrame, space: PerturbationSpace, steps: Steps, score: ScoreFunction
) -> NDArray:
    """Score each row under each of its candidate perturbations.

    `steps` has shape (n_rows, n_candidates, n_dimensions), and the result (n_rows, n_candidates).
    """
    row_count, candidate_count, dimension_count = steps.shape
    row_indices = np.repeat(np.arange(row_count), candidate_count)
    flat_steps = steps.reshape(len(row_indices), dimension_count)
    scores = np.empty(len(row_indices))
    for block in make_row_slices(len(row_indices), _MAX_VARIANTS_PER_CALL):
        scores[block] = score(space.perturb_rows(rows[row_indices[block]], flat_steps[block]))
    return scores.reshape(row_count, candidate_count)


def search_perturbations(
    rows: pl.DataFrame,
    space: PerturbationSpace,
    score: ScoreFunction,
    max_queries: int,
    rng: np.random.Generator,
    target_score: float = -np.inf,
    max_steps: Steps | None = None,
) -> SearchResult:
    """Search `space` for the perturbation of each row that minimizes `score`.

    The first generation has the corners of the budget and random perturbations. Each later one
    has random perturbations and mutations of the row's best candidates so far.

    Parameters
    ----------
    rows : DataFrame
        The rows to perturb.
    space : PerturbationSpace
        The allowed perturbations.
    score : callable
        Maps perturbed rows to scores of shape (n_rows,).
    max_queries : int
        The maximum number of candidates to score for each row.
    rng : numpy.random.Generator
        The source of randomness.
    target_score : float, default -inf
        The search for a row stops once a candidate scores at most this.
    max_steps : ndarray of shape (n_dimensions,), optional
        A smaller budget than `space.max_steps`.
    """
    if max_steps is None:
        max_steps = space.max_steps
    is_amount = space.is_amount
    parents = np.zeros((rows.height, _PARENT_COUNT, len(max_steps)), np.int64)
    parent_scores = np.full((rows.height, _PARENT_COUNT), np.inf)
    active = np.arange(rows.height)
    query_count = 0
    while len(active) and query_count < max_queries:
        candidate_count = min(_CANDIDATES_PER_GENERATION, max_queries - query_count)
        candidates = space.sample_steps((len(active), candidate_count), rng, max_steps)
        if query_count > 0:
            random_count = round(candidate_count * _EXPLORATION_FRACTION)
            candidates[:, random_count:] = _mutate_parents(
                parents[active], candidates[:, random_count:], max_steps, rng
            )
        elif is_amount.sum() <= _MAX_DIMENSIONS_FOR_CORNERS:
            corners = _list_corners(max_steps[is_amount])[:candidate_count]
            candidates[:, : len(corners), is_amount] = corners
        scores = score_perturbations(rows[active], space, candidates, score)
        parents[active], parent_scores[active] = _select_parents(
            np.hstack([candidates, parents[active]]), np.hstack([scores, parent_scores[active]])
        )
        active = active[parent_scores[active, 0] > target_score]
        query_count += candidate_count
    return SearchResult(parents[:, 0].copy(), parent_scores[:, 0].copy())


def _list_corners(max_steps: Steps) -> Steps:
    """List the perturbations with every dimension at its maximum or at zero, the largest first."""
    return np.array(list(product((1, 0), repeat=len(max_steps)))) * max_steps


def _mutate_parents(
    parents: Steps, random_steps: Steps, max_steps: Steps, rng: np.random.Generator
) -> Steps:
    """Return mutated copies of randomly chosen `parents`, in the shape of `random_steps`.

    Each copy has at least one mutated entry. That entry is either scaled by a random factor, by
    one step or more, or replaced by the corresponding entry of `random_steps`.
    """
    shape = random_steps.shape
    row_count, candidate_count, dimension_count = shape
    parent_indices = rng.integers(_PARENT_COUNT, size=(row_count, candidate_count, 1))
    originals = np.take_along_axis(parents, parent_indices, axis=1)

    sigma = np.exp(rng.uniform(np.log(_MIN_MUTATION_SIGMA), np.log(_MAX_MUTATION_SIGMA), shape))
    change = (originals + 1) * np.expm1(sigma * rng.normal(size=shape))
    whole_change = np.sign(change) * np.ceil(np.abs(change))
    scaled = (originals + whole_change).clip(0, max_steps).astype(np.int64)

    is_mutated = rng.random(shape) < _MUTATION_PROBABILITY
    forced_dimension = rng.integers(dimension_count, size=(row_count, candidate_count, 1))
    is_mutated |= forced_dimension == np.arange(dimension_count)
    is_resampled = rng.random(shape) < _RESAMPLING_PROBABILITY
    return np.where(is_mutated, np.where(is_resampled, random_steps, scaled), originals)


def _select_parents(candidates: Steps, scores: NDArray) -> tuple[Steps, NDArray]:
    """Return the candidates of each row with the lowest distinct scores, and those scores.

    A forest's score is piecewise constant, so one parent on each plateau keeps the parents diverse.
    """
    order = np.argsort(scores, axis=1, kind="stable")
    sorted_scores = np.take_along_axis(scores, order, axis=1)
    is_duplicate = np.zeros(scores.shape, bool)
    is_duplicate[:, 1:] = sorted_scores[:, 1:] == sorted_scores[:, :-1]
    distinct_first = np.argsort(is_duplicate, axis=1, kind="stable")
    selected = np.take_along_axis(order, distinct_first, axis=1)[:, :_PARENT_COUNT]
    return (
        np.take_along_axis(candidates, selected[..., None], axis=1),
        np.take_along_axis(scores, selected, axis=1),
    )
