"""The encoding, scaling, sampling and splitting that the papers use."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


def encode_ordinal(rows: pl.DataFrame, reference: pl.DataFrame) -> NDArray[np.float64]:
    """Convert `rows` to a matrix. Missing and infinite values become 0.

    A string becomes its rank among the distinct values of the same column in `reference`.
    """
    columns = []
    for column in rows:
        if column.dtype == pl.String:
            categories = reference[column.name].unique().drop_nulls().sort()
            columns.append(categories.search_sorted(column).alias(column.name))
        else:
            columns.append(column)
    matrix = pl.DataFrame(columns).cast(pl.Float64).to_numpy()
    return np.nan_to_num(matrix, posinf=0, neginf=0)


def scale_min_max(training: pl.DataFrame, *others: pl.DataFrame) -> list[NDArray[np.float32]]:
    """Return a matrix for each table, scaled so that the columns of `training` span [0, 1]."""
    matrices = [encode_ordinal(rows, reference=training) for rows in (training, *others)]
    minimums = matrices[0].min(axis=0)
    ranges = np.ptp(matrices[0], axis=0)
    ranges[ranges == 0] = 1
    return [((X - minimums) / ranges).astype(np.float32) for X in matrices]


def subsample_rows(rows: NDArray, max_count: int | None, seed: int) -> NDArray:
    """Return `max_count` of `rows` at random, or all of them in order if there are no more."""
    if max_count is None or len(rows) <= max_count:
        return rows
    return np.random.default_rng(seed).choice(rows, max_count, replace=False)


def split_stratified(labels: NDArray, test_fraction: float, seed: int) -> tuple[NDArray, NDArray]:
    """Return the training and test indices of a random split, stratified by `labels`.

    With a `test_fraction` of at most 0.5, the only row of a class goes to training.
    """
    rng = np.random.default_rng(seed)
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        indices = rng.permutation(np.flatnonzero(labels == label))
        is_test[indices[: round(test_fraction * len(indices))]] = True
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)
