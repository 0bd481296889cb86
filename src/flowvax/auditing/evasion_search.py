"""Running every applicable attack on detected rows, and keeping the smallest verified evasions."""

import logging
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.certificates import ProofResult, certify_rows
from flowvax.adversarial.dimensions import Steps
from flowvax.adversarial.gradient import GRADIENT_METHODS, run_gradient_attack
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import SearchResult, search_perturbations
from flowvax.auditing.results import BUDGET_FRACTIONS
from flowvax.auditing.target import AuditTarget

log = logging.getLogger("flowvax")

# A budget level is an index into `BUDGET_FRACTIONS`.
_FULL_BUDGET_LEVEL = len(BUDGET_FRACTIONS) - 1
_NOT_EVADED = len(BUDGET_FRACTIONS)
# The fraction of the queries that the search gets at each level below the full budget.
_LOWER_LEVEL_QUERY_FRACTION = 0.25
_SAMPLE_INDEX_COLUMN = "_sample_index"


@dataclass(frozen=True, eq=False)
class EvadingVariants:
    """The evaded `originals`, in input order, with a verified variant of each and its `steps`."""

    originals: pl.DataFrame
    variants: pl.DataFrame
    steps: Steps


class EvasionSearch:
    """The evasions found so far for `rows`, which are attacks that `target` detects.

    Attributes
    ----------
    evasion_levels : ndarray of shape (n_rows,)
        The lowest index into `BUDGET_FRACTIONS` at which each row has a known evasion, or
        `len(BUDGET_FRACTIONS)` if it has none.
    is_certified : ndarray of shape (n_rows,), or None
        Whether each row provably has no evasion. None unless a proof was run.
    is_certified_for_appending : ndarray of shape (n_rows,), or None
        The same for an attacker who only appends packets. None unless that is easier to prove.
    is_timed_out : ndarray of shape (n_rows,)
        Whether the proof of each row reached the time limit.
    evasion_counts : dict of str to int
        The number of rows for which each method found an evasion.
    """

    def __init__(
        self, target: AuditTarget, space: PerturbationSpace, rows: pl.DataFrame, seed: int
    ) -> None:
        self._target = target
        self._space = space
        self._rng = np.random.default_rng(seed)
        self._full_rows = rows
        self._scored_names = [column.name for column in target.columns]
        # The searches copy each row many times, so they get only the columns that they need.
        required_names = space.get_required_columns(self._scored_names)
        self._rows = rows.select(required_names).with_row_index(_SAMPLE_INDEX_COLUMN)
        self._steps = np.zeros((rows.height, len(space.dimensions)), np.int64)
        self._max_steps_by_level = [space.scale_budget(fraction) for fraction in BUDGET_FRACTIONS]
        self.evasion_levels = np.full(rows.height, _NOT_EVADED)
        self.is_certified: NDArray[np.bool_] | None = None
        self.is_certified_for_appending: NDArray[np.bool_] | None = None
        self.is_timed_out = np.zeros(rows.height, bool)
        self.evasion_counts: dict[str, int] = {}

    def run_attacks(self, max_queries: int, time_limit: float) -> None:
        """Attack each row with `max_queries` queries, and a proof of `time_limit` seconds."""
        all_indices = np.arange(self._rows.height)
        log.info("Searching for evasions of %s flows", f"{len(all_indices):,}")
        budgets = self._space.list_search_budgets()[:max_queries]
        self.evasion_counts["search"] = 0
        for max_steps in reversed(budgets):
            row_indices = np.flatnonzero(self.evasion_levels == _NOT_EVADED)
            self.evasion_counts["search"] += self._run_black_box_search(
                row_indices, max_queries // len(budgets), max_steps
            )
        if self._target.network:
            encoder, network = self._target.network
            for method in GRADIENT_METHODS:
                result = run_gradient_attack(self._rows, self._space, encoder, network, method)
                self.evasion_counts[method] = self._record_result(all_indices, result)
        self._certify_remaining_rows(time_limit)

        log.info("Searching for smaller evasions")
        self._search_lower_levels(max(round(max_queries * _LOWER_LEVEL_QUERY_FRACTION), 1))
        self._drop_unneeded_dimensions()

    def build_variants(self) -> EvadingVariants:
        """Apply the smallest known evasion to each evaded row."""
        row_indices = np.flatnonzero(self.evasion_levels != _NOT_EVADED)
        originals = self._full_rows[row_indices]
        steps = self._steps[row_indices]
        return EvadingVariants(originals, self._space.perturb_rows(originals, steps), steps)

    def list_free_columns(self) -> list[str]:
        """Return the scored columns that have no upper bound in most rows, at the full budget."""
        if self._rows.is_empty():
            return []
        high = np.tile(self._space.max_steps, (self._rows.height, 1))
        intervals = self._space.compute_intervals(self._rows, np.zeros_like(high), high)
        return [
            name
            for name in self._scored_names
            if name in intervals and np.isfinite(intervals[name].high).mean() < 0.5
        ]

    def _run_black_box_search(
        self, row_indices: NDArray, max_queries: int, max_steps: Steps
    ) -> int:
        """Search within the budget `max_steps`, and return the number of verified evasions."""
        result = search_perturbations(
            self._rows[row_indices],
            self._space,
            score=self._score_valid_variants,
            max_queries=max_queries,
            rng=self._rng,
            target_score=self._target.threshold,
            max_steps=max_steps,
        )
        return self._record_result(row_indices, result)

    def _certify_remaining_rows(self, time_limit: float) -> None:
        """Run the exact search on the rows without an evasion, if the score can be bounded."""
        lower_bound = self._target.lower_bound
        if lower_bound is None:
            return
        self.evasion_counts["exact"] = 0

        def run_proofs(row_indices: NDArray, space: PerturbationSpace) -> ProofResult:
            proof = certify_rows(
                self._rows[row_indices],
                space,
                score=self._target.score_rows,
                lower_bound=lower_bound,
                threshold=self._target.threshold,
                time_limit=time_limit,
                scored_names=self._scored_names,
            )
            steps = self._space.to_steps(space.to_amounts(proof.search.steps))
            is_new = self.evasion_levels[row_indices] == _NOT_EVADED
            result = SearchResult(steps[is_new], proof.search.scores[is_new])
            self.evasion_counts["exact"] += self._record_result(row_indices[is_new], result)
            return proof

        row_indices = np.flatnonzero(self.evasion_levels == _NOT_EVADED)
        log.info("Certifying %s flows", f"{len(row_indices):,}")
        proof = run_proofs(row_indices, self._space)
        self.is_certified = np.zeros(self._rows.height, bool)
        self.is_certified[row_indices] = proof.is_certified
        self.is_timed_out[row_indices] = proof.is_timed_out

        if appending_space := self._space.build_appending_space():
            row_indices = np.flatnonzero(~self.is_certified)
            log.info("Certifying %s flows against appended packets", f"{len(row_indices):,}")
            proof = run_proofs(row_indices, appending_space)
            self.is_certified_for_appending = self.is_certified.copy()
            self.is_certified_for_appending[row_indices] = proof.is_certified

    def _search_lower_levels(self, max_queries: int) -> None:
        """At each lower non-zero budget level, attack the rows that evade one level above it."""
        for level in reversed(range(1, _FULL_BUDGET_LEVEL)):
            row_indices = np.flatnonzero(self.evasion_levels == level + 1)
            self._run_black_box_search(row_indices, max_queries, self._max_steps_by_level[level])

    def _drop_unneeded_dimensions(self) -> None:
        """Set each dimension of an evasion to zero if the row still evades without it."""
        for dimension_index in reversed(range(len(self._space.dimensions))):
            row_indices = np.flatnonzero(self._steps[:, dimension_index])
            steps = self._steps[row_indices]
            steps[:, dimension_index] = 0
            self._record_candidates(row_indices, steps)

    def _record_result(self, row_indices: NDArray, result: SearchResult) -> int:
        is_evasion = result.scores <= self._target.threshold
        return self._record_candidates(row_indices[is_evasion], result.steps[is_evasion])

    def _record_candidates(self, row_indices: NDArray, steps: Steps) -> int:
        """Keep the verified `steps` that need no higher budget level. Return the verified count."""
        if len(row_indices) == 0:
            return 0
        is_verified = self._verify_evasions(self._full_rows[row_indices], steps)
        is_within_level = np.column_stack(
            [(steps <= max_steps).all(axis=1) for max_steps in self._max_steps_by_level]
        )
        levels = is_within_level.argmax(axis=1)
        is_kept = is_verified & (levels <= self.evasion_levels[row_indices])
        self._steps[row_indices[is_kept]] = steps[is_kept]
        self.evasion_levels[row_indices[is_kept]] = levels[is_kept]
        return int(is_verified.sum())

    def _verify_evasions(self, originals: pl.DataFrame, steps: Steps) -> NDArray[np.bool_]:
        """Return whether each perturbed row raises no alert and violates no further constraint."""
        variants = self._space.perturb_rows(originals, steps)
        is_invalid = self._space.find_invalid_variants(originals, variants)
        return ~is_invalid & (self._target.score_rows(variants) <= self._target.threshold)

    def _score_valid_variants(self, variants: pl.DataFrame) -> NDArray[np.float64]:
        """Score `variants`. An invalid evasion gets infinity, so that the search continues."""
        scores = np.array(self._target.score_rows(variants))
        indices = np.flatnonzero(scores <= self._target.threshold)
        if len(indices):
            evasions = variants[indices]
            originals = self._rows[evasions[_SAMPLE_INDEX_COLUMN]]
            scores[indices[self._space.find_invalid_variants(originals, evasions)]] = np.inf
        return scores
