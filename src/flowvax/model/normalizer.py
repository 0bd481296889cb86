"""Maps the raw scores of different detectors to a common scale, so that they can be summed."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import get_validated_array, require_condition

_MAX_KNOTS = 100
# The scale of the exponential tail is estimated from this many of the top distinct scores.
_TAIL_SCORE_COUNT = 20
_DEFAULT_TAIL_SCALE = 0.1
# A forest's vote gets a bonus from the level that only this fraction of benign rows exceeds.
_RARE_VOTE_FRACTION = 0.002
_MAJORITY_BONUS = 10.0
_NEAR_UNANIMOUS_VOTE = 0.96
_UNANIMITY_BONUS = 6.0
# Rarity counts only between the p-values of 13.5% and 0.7%. More common rows differ by noise, and
# a very rare service alone must not use up a small budget.
_RARITY_NEG_LOG_P_RANGE = (2.0, 5.0)
_UNREACHABLE_RARITY = 1e6


@dataclass(frozen=True, eq=False)
class ScoreNormalizer:
    """An increasing piecewise-linear map from a score to its negative log conformal p-value.

    An empirical p-value is constant above the top benign score. This map extrapolates as an
    exponential tail would, so that a site with different traffic can still get a higher threshold.

    Attributes
    ----------
    scores
        The ascending raw scores at the knots, of shape (n_knots,).
    neg_log_p_values
        The value at each knot, of shape (n_knots,).
    weight
        A factor on the output. It is stored in the model file, so that changing the default weights
        does not change the scores of saved models.
    """

    scores: NDArray[np.float64]
    neg_log_p_values: NDArray[np.float64]
    weight: float = 1.0

    @classmethod
    def fit(cls, benign_scores: NDArray, weight: float = 1.0) -> ScoreNormalizer:
        """Fit the map to out-of-fold `benign_scores`, with denser knots among the top scores."""
        sorted_scores = np.sort(benign_scores)
        row_count = len(sorted_scores)
        ranks_from_top = np.geomspace(1, row_count, _MAX_KNOTS).round().astype(int)
        knots = np.unique(sorted_scores[row_count - ranks_from_top])
        counts_at_or_above = row_count - np.searchsorted(sorted_scores, knots)
        neg_log_p_values = -np.log((counts_at_or_above + 1) / (row_count + 1))
        tail_scores = np.unique(sorted_scores)[-_TAIL_SCORE_COUNT:]
        tail_scale = float(np.mean(tail_scores - tail_scores[0])) or _DEFAULT_TAIL_SCALE
        return cls(
            scores=np.append(knots, knots[-1] + tail_scale),
            neg_log_p_values=np.append(neg_log_p_values, neg_log_p_values[-1] + 1),
            weight=weight,
        )

    @classmethod
    def fit_votes(cls, benign_votes: NDArray, extra_bonus: float = 0.0) -> ScoreNormalizer:
        """Fit the map to a forest's attack votes, from 0 to 1, with a bonus for large majorities.

        With ranks alone, benign outliers would outscore attacks that every tree recognizes.
        Near-unanimous votes get a second bonus, because a padded attack can look almost normal to
        the other detectors. `extra_bonus` is added to the bonus for a majority.
        """
        rank_normalizer = cls.fit(benign_votes)
        majority_start = max(0.5, float(np.quantile(benign_votes, 1 - _RARE_VOTE_FRACTION)))
        majority_end = max(1.0, majority_start + 0.1)
        knots = np.union1d(rank_normalizer.scores, [majority_start, _NEAR_UNANIMOUS_VOTE, 1.0])
        majority_bonus = np.interp(
            knots, [majority_start, majority_end], [0, _MAJORITY_BONUS + extra_bonus]
        )
        unanimity_bonus = np.interp(knots, [_NEAR_UNANIMOUS_VOTE, 1.0], [0, _UNANIMITY_BONUS])
        return cls(knots, rank_normalizer.transform(knots) + (majority_bonus + unanimity_bonus))

    @classmethod
    def fit_rarities(cls, benign_rarities: NDArray, weight: float) -> ScoreNormalizer:
        """Fit a map that is 0 for common rows, and constant among the rarest ones."""
        rank_normalizer = cls.fit(benign_rarities)
        knots = np.append(rank_normalizer.scores, _UNREACHABLE_RARITY)
        low, high = _RARITY_NEG_LOG_P_RANGE
        return cls(knots, rank_normalizer.transform(knots).clip(low, high) - low, weight)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> ScoreNormalizer:
        """Validate and load the output of `to_arrays`."""
        scores = get_validated_array(arrays, "scores", np.float64, None)
        neg_log_p_values = get_validated_array(arrays, "surprise", np.float64, len(scores))
        weight = float(get_validated_array(arrays, "weight", np.float64, 1)[0])
        is_increasing = (
            len(scores) > 1
            and (np.diff(scores) > 0).all()
            and (np.diff(neg_log_p_values, prepend=0) >= 0).all()
        )
        require_condition(is_increasing, "the knots of a score normalizer are out of order")
        require_condition(weight > 0, f"a score normalizer's weight must be positive, got {weight}")
        return cls(scores, neg_log_p_values, weight)

    def to_arrays(self) -> dict[str, NDArray]:
        return {
            "scores": self.scores,
            "surprise": self.neg_log_p_values,
            "weight": np.array([self.weight]),
        }

    def transform(self, scores: NDArray) -> NDArray[np.float64]:
        """Return the weighted negative log p-value of each raw score."""
        tail_scale = self.scores[-1] - self.scores[-2]
        extrapolation = np.maximum(scores - self.scores[-1], 0) / tail_scale
        return self.weight * (np.interp(scores, self.scores, self.neg_log_p_values) + extrapolation)
