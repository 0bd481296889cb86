"""Synthetic non-self rows, from which a classifier learns the boundary of normal traffic."""

import numpy as np

from flowvax.detectors.training_matrix import TrainingMatrix

_ROWS_PER_BENIGN_ROW = 0.2
_MAX_ROWS = 8_000
_SWAP_PROBABILITY = 0.15


def append_nonself_rows(
    training_matrix: TrainingMatrix, column_slices: list[slice], rng: np.random.Generator
) -> TrainingMatrix:
    """Add a last class of benign rows in which some columns come from other benign rows.

    Each value is normal, but the combination is not. `column_slices` gives the features of each
    input column, which are swapped together. A synthetic row stays in its parent's fold.
    """
    X = training_matrix.X
    benign_rows = training_matrix.benign_indices
    n_rows = min(round(_ROWS_PER_BENIGN_ROW * len(benign_rows)), _MAX_ROWS)
    parents = rng.choice(benign_rows, n_rows)
    synthetic = X[parents]
    for features in column_slices:
        swapped_rows = np.flatnonzero(rng.random(n_rows) < _SWAP_PROBABILITY)
        donors = rng.choice(benign_rows, len(swapped_rows))
        synthetic[swapped_rows, features] = X[donors, features]
    is_changed = (synthetic != X[parents]).any(axis=1)
    y = np.full(np.count_nonzero(is_changed), training_matrix.n_classes)
    return training_matrix.append_derived_rows(synthetic[is_changed], y, parents[is_changed])
