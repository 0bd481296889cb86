"""Kernels that look up rarity tables. `RarityScorer` validates their input.

`tables[i, j, b]` is the rarity of bin b of feature `value_features[j]` together with the category
that feature `category_features[i]` indicates.
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.kernels import compile_kernel


@compile_kernel()
def sum_rarities(
    X: NDArray, bins: NDArray, category_features: NDArray, tables: NDArray
) -> NDArray[np.float64]:
    """Sum the entries of each row's categories at its `bins`, of shape (n_rows, n_values)."""
    totals = np.zeros(len(X))
    for i, feature in enumerate(category_features):
        for row in range(len(X)):
            if X[row, feature] > 0.5:
                total = 0.0
                for j in range(bins.shape[1]):
                    total += tables[i, j, bins[row, j]]
                totals[row] += total
    return totals


@compile_kernel()
def sum_min_rarities(low_bins: NDArray, high_bins: NDArray, table: NDArray) -> NDArray[np.float64]:
    """Sum the lowest entry of one category's `table` from `low_bins` to `high_bins`, inclusive."""
    totals = np.zeros(len(low_bins))
    for row in range(len(totals)):
        for j in range(len(table)):
            totals[row] += table[j, low_bins[row, j] : high_bins[row, j] + 1].min()
    return totals
