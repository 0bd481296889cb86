"""Relations between pairs of numeric columns that every real row keeps, beyond the known rules."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

# Fewer rows keep many relations by chance, and enforcing those would favor near copies.
_MIN_ROWS = 1_000
_MIN_ZERO_COUNT = 30
_RELATIVE_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class ColumnRelations:
    """`is_kept`, of shape (2, n_columns, n_columns), says which relations hold among `columns`.

    `is_kept[0, i, j]` is whether column i never exceeds column j, and `is_kept[1, i, j]` is whether
    column j is 0 wherever column i is.
    """

    columns: tuple[str, ...]
    is_kept: NDArray[np.bool_]

    @classmethod
    def fit(cls, real_rows: pl.DataFrame, columns: tuple[str, ...]) -> ColumnRelations:
        is_kept = np.zeros((2, len(columns), len(columns)), bool)
        if real_rows.height >= _MIN_ROWS:
            values = _to_matrix(real_rows, columns)
            for index in range(len(columns)):
                is_kept[:, index] = ~_compare_columns(values[index], values).any(axis=2)
            is_kept[1, (values == 0).sum(axis=1) < _MIN_ZERO_COUNT] = False
        return cls(columns, is_kept)

    def is_broken(self, rows: pl.DataFrame) -> NDArray[np.bool_]:
        """Return whether each row breaks a relation."""
        values = _to_matrix(rows, self.columns)
        is_broken = np.zeros(rows.height, bool)
        for index in range(len(self.columns)):
            is_broken |= _compare_columns(values[index], values)[self.is_kept[:, index]].any(axis=0)
        return is_broken


def _to_matrix(rows: pl.DataFrame, columns: tuple[str, ...]) -> NDArray[np.float32]:
    """Return `columns` with the shape (n_columns, n_rows), and NaN for non-finite values."""
    values = np.array([rows[name].cast(pl.Float32).to_numpy() for name in columns], np.float32)
    return np.where(np.isfinite(values), values, np.nan).reshape(len(columns), rows.height)


def _compare_columns(column: NDArray, values: NDArray) -> NDArray[np.bool_]:
    """Return where `column` breaks each relation with `values`: (2, n_columns, n_rows)."""
    exceeds = column - _RELATIVE_TOLERANCE * np.abs(column) > values
    return np.stack([exceeds, (column == 0) & (np.abs(values) > 0)])
