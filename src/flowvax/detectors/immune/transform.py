"""The feature transform under which a model's immune detectors measure distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import validate_matrix
from flowvax.detectors.immune import _distance
from flowvax.threads import make_row_slices

N_QUANTILES = 128
_MAX_ROWS_FOR_QUANTILES = 50_000
_ROWS_PER_BLOCK = 2_048


@dataclass(frozen=True, eq=False)
class RankBlendTransform:
    """Maps each feature to the mean of its value and its rank among benign rows, times a weight.

    The rank, from 0 to 1, stretches the ranges where normal traffic is dense. The value keeps
    distant rows distant. `quantiles` has shape (n_features, N_QUANTILES).
    """

    quantiles: NDArray[np.float32]
    weights: NDArray[np.float32]

    @classmethod
    def fit(cls, benign_rows: NDArray, weights: NDArray) -> Self:
        """Estimate the quantiles from `benign_rows`. `weights` has one entry per feature."""
        sample = benign_rows[:: 1 + len(benign_rows) // _MAX_ROWS_FOR_QUANTILES]
        sorted_columns = np.sort(sample.T, axis=1)
        indices = ((np.arange(N_QUANTILES) + 0.5) / N_QUANTILES * len(sample)).astype(int)
        return cls(np.ascontiguousarray(sorted_columns[:, indices]), weights)

    def transform_rows(self, X: NDArray) -> NDArray[np.float32]:
        """Transform `X` of shape (n_rows, n_features). The mapping of each feature is monotonic."""
        matrix = validate_matrix(X, len(self.weights))
        transformed = np.empty(matrix.shape, np.float32)
        for block in make_row_slices(len(matrix), _ROWS_PER_BLOCK):
            columns = np.ascontiguousarray(matrix[block].T)
            _distance.blend_with_ranks(columns, *self._rank_table, self.weights, transformed[block])
        return transformed

    @cached_property
    def _rank_table(self) -> tuple[NDArray, NDArray, NDArray]:
        """The `edges`, `edge_counts` and `ranks` arguments of `_distance.blend_with_ranks`."""
        n_features = len(self.weights)
        edges = np.full((n_features, 2 * N_QUANTILES), np.inf, np.float32)
        edge_counts = np.empty(n_features, np.uint32)
        ranks = np.ones((n_features, 4 * N_QUANTILES))
        for feature, quantiles in enumerate(self.quantiles):
            distinct_values, counts = np.unique(quantiles, return_counts=True)
            edges[feature, : len(distinct_values)] = distinct_values
            edge_counts[feature] = 1 << len(distinct_values).bit_length()
            # A value equal to an edge gets the mid-rank of its ties.
            doubled_ranks = np.append(0, counts.repeat(2)).cumsum()
            ranks[feature, : len(doubled_ranks)] = doubled_ranks / (2 * N_QUANTILES)
        return edges, edge_counts, ranks.astype(np.float32)
