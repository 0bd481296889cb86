"""A uniform sample of a stream, in bounded memory."""

import numpy as np
import polars as pl

from flowvax.schema.keys import combine_keys, to_integer_keys
from flowvax.schema.labels import ROW_INDEX_COLUMN

RANDOM_KEY = "_random_key"


def compute_random_keys(rows: pl.DataFrame, seed: int) -> pl.Series:
    """Return a random 64-bit number for each row that depends only on `seed` and its row index."""
    row_keys = to_integer_keys(rows[ROW_INDEX_COLUMN])
    return pl.Series(RANDOM_KEY, combine_keys(row_keys, np.full(rows.height, seed, np.uint64)))


def copy_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the strings too: after a filter, they still keep their whole batch in memory."""
    return rows.with_columns(pl.col(pl.String) + "").rechunk()


class ReservoirSampler:
    """Keeps the `size` rows with the lowest random keys, so batching does not affect the sample."""

    def __init__(self, size: int, seed: int = 0) -> None:
        self._size = size
        self._seed = seed
        self._sample = pl.DataFrame()

    @property
    def rows(self) -> pl.DataFrame:
        """The sample, in random order."""
        return self._sample.drop(RANDOM_KEY, strict=False)

    def add(self, rows: pl.DataFrame) -> None:
        rows = rows.with_columns(compute_random_keys(rows, self._seed))
        if self._sample.height == self._size:
            rows = rows.filter(pl.col(RANDOM_KEY) < self._sample[RANDOM_KEY][-1])
        self._sample = copy_rows(pl.concat([self._sample, rows]).sort(RANDOM_KEY).head(self._size))
