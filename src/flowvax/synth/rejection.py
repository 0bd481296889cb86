"""Rejecting generated rows that copy a real row, or that have an impossible category pair."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.distinct import map_distinct_values
from flowvax.schema.keys import Keys, combine_keys, hash_texts, to_float_keys


@dataclass(frozen=True, eq=False)
class RejectionFilter:
    """The hashes of the real rows. Numbers are compared as float32.

    `row_keys` are the hashes over `compared_columns`. The first of `paired_columns` is the
    protocol, and `pair_keys` are the hashes of the protocol with each of the others.
    """

    compared_columns: tuple[str, ...]
    paired_columns: tuple[str, ...]
    row_keys: Keys
    pair_keys: Keys

    @classmethod
    def fit(
        cls,
        real_rows: pl.DataFrame,
        compared_columns: tuple[str, ...],
        paired_columns: tuple[str, ...],
    ) -> RejectionFilter:
        return cls(
            compared_columns,
            paired_columns,
            row_keys=np.unique(_hash_rows(real_rows, compared_columns)),
            pair_keys=np.unique(_hash_pairs(real_rows, paired_columns)),
        )

    def is_rejected(self, rows: pl.DataFrame) -> NDArray[np.bool_]:
        return self.is_copy(rows) | self.has_unseen_pair(rows)

    def is_copy(self, rows: pl.DataFrame) -> NDArray[np.bool_]:
        """Return whether each row equals a real row in `compared_columns`."""
        return np.isin(_hash_rows(rows, self.compared_columns), self.row_keys)

    def has_unseen_pair(self, rows: pl.DataFrame) -> NDArray[np.bool_]:
        """Return whether each row has a pair that no real row has, such as UDP and state REJ."""
        return ~np.isin(_hash_pairs(rows, self.paired_columns), self.pair_keys).all(axis=0)


def _hash_rows(rows: pl.DataFrame, column_names: tuple[str, ...]) -> Keys:
    return combine_keys(*(_hash_column(rows[name]) for name in column_names))


def _hash_pairs(rows: pl.DataFrame, paired_columns: tuple[str, ...]) -> Keys:
    """Return the hashes of the first column with each other one, of shape (n_pairs, n_rows)."""
    if len(paired_columns) < 2:
        return np.empty((0, rows.height), np.uint64)
    protocol_name, *category_names = paired_columns
    protocol_keys = _hash_column(rows[protocol_name])
    return np.stack(
        [combine_keys(protocol_keys, _hash_column(rows[name], name)) for name in category_names]
    )


def _hash_column(column: pl.Series, salt: str = "") -> Keys:
    if column.dtype.is_numeric():
        return to_float_keys(column)
    keys = map_distinct_values(column, lambda text: hash_texts(f"{salt}\0" + text.fill_null("")))
    return keys.to_numpy()
