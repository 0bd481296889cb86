"""The immune component of a model: prototypes of self in a transformed feature space."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import get_validated_array, require_condition
from flowvax.detectors.immune.detectors import PrototypeDetectors
from flowvax.detectors.immune.distance import minkowski
from flowvax.detectors.immune.transform import N_QUANTILES, RankBlendTransform
from flowvax.threads import make_row_slices, map_in_threads

_ROWS_PER_BLOCK = 2_048
_BOXES_PER_BLOCK = 128
_ROUNDING_MARGIN = 0.9999  # keeps a lower bound valid despite float32 rounding


@dataclass(frozen=True, eq=False)
class PrototypeAnomalyScorer:
    """Scores a row by log(1 + d), where d is the score of `prototypes` after `transform`."""

    transform: RankBlendTransform
    prototypes: PrototypeDetectors

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], n_features: int) -> Self:
        """Validate and load the output of `to_arrays`."""
        quantiles = get_validated_array(arrays, "quantiles", np.float32, n_features, N_QUANTILES)
        weights = get_validated_array(arrays, "weights", np.float32, n_features)
        points = get_validated_array(arrays, "points", np.float32, None, n_features)
        radius = get_validated_array(arrays, "radius", np.float32, len(points))
        p = get_validated_array(arrays, "p", np.float64, 1)
        require_condition(len(points) > 0, "the immune detectors' array 'points' is empty")
        for name, values in (("radius", radius), ("weights", weights), ("p", p)):
            require_condition(
                (values > 0).all(), f"the immune detectors' array {name!r} must be positive"
            )
        return cls(
            RankBlendTransform(quantiles, weights), PrototypeDetectors(points, radius, float(p[0]))
        )

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the arrays under their names in the model file."""
        return {
            "quantiles": self.transform.quantiles,
            "weights": self.transform.weights,
            "points": self.prototypes.points,
            "radius": self.prototypes.radius,
            "p": np.array([self.prototypes.p]),
        }

    def score_rows(self, X: NDArray) -> NDArray[np.float64]:
        """Return the anomaly score of each row of `X`."""

        def score_block(block: slice) -> NDArray:
            return self.prototypes.score_rows(self.transform.transform_rows(X[block]), n_jobs=1)

        return np.log1p(_map_blocks(score_block, len(X), _ROWS_PER_BLOCK))

    def compute_score_lower_bound(self, low: NDArray, high: NDArray) -> NDArray[np.float64]:
        """Bound the score from below over each box from `low[i]` to `high[i]`.

        The transform is monotonic, so it maps a box into the box of its transformed corners.
        """

        def bound_block(block: slice) -> NDArray:
            distances = minkowski(
                self.prototypes.points,
                self.transform.transform_rows(low[block]),
                p=self.prototypes.p,
                high=self.transform.transform_rows(high[block]),
            )
            return (distances / self.prototypes.radius[:, None]).min(axis=0)

        return np.log1p(_map_blocks(bound_block, len(low), _BOXES_PER_BLOCK) * _ROUNDING_MARGIN)


def _map_blocks(
    function: Callable[[slice], NDArray], n_rows: int, block_size: int
) -> NDArray[np.float64]:
    """Compute one value per row, with blocks of `block_size` rows in parallel."""
    results = map_in_threads(function, make_row_slices(n_rows, block_size))
    return np.concatenate(results, dtype=np.float64) if results else np.empty(0)
