"""Processing each distinct value of a column once. Flow columns have few distinct values."""

import secrets
from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

# For each row, the index of its value among the distinct values.
type InverseIndices = NDArray[np.integer]

# Values are compared by 64-bit hashes. The seed is random, so that no input can force a collision.
_HASH_SEED = secrets.randbits(64)
_MAX_DICTIONARY_ROWS = 200  # up to here, a Python dictionary is faster than calls of Polars
_REHASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def factorize_column(column: pl.Series) -> tuple[pl.Series, InverseIndices]:
    """Return the distinct values as text, always ending with null, and the index of each row's.

    >>> values, indices = factorize_column(pl.Series(["a", None, "a"]))
    >>> values.to_list(), indices.tolist()
    (['a', None], [0, 1, 0])
    """
    if len(column) <= _MAX_DICTIONARY_ROWS:
        return _factorize_texts(column.cast(pl.String))
    first_rows, indices = _factorize_hashes(column.hash(_HASH_SEED))
    values = column.gather(first_rows).cast(pl.String)
    if not values.has_nulls():
        return values.extend_constant(None, 1).rechunk(), indices
    order = np.argsort(values.is_null().to_numpy(), kind="stable")
    return values.gather(order), np.argsort(order).take(indices)


def factorize_rows(table: pl.DataFrame) -> tuple[pl.DataFrame, InverseIndices]:
    """Return the distinct rows of `table`, and the index of each row among them."""
    first_rows, indices = _factorize_hashes(table.hash_rows(_HASH_SEED))
    return table[first_rows], indices


def map_distinct_values(column: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply the elementwise function `convert` to `column` as text, once per distinct value."""
    values, indices = factorize_column(column)
    return convert(values).gather(indices).alias(column.name)


def map_distinct_expression(
    text: pl.Expr, convert: Callable[[pl.Expr], pl.Expr], dtype: pl.DataType
) -> pl.Expr:
    """Like `map_distinct_values`, for expressions. `dtype` is the type that `convert` returns."""

    def convert_values(values: pl.Series) -> pl.Series:
        return values.to_frame().select(convert(pl.first())).to_series()

    return text.map_batches(lambda column: map_distinct_values(column, convert_values), dtype)


def evaluate_on_distinct_rows(table: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    """Evaluate the elementwise `expression` once for each distinct row of `table`."""
    distinct_rows, indices = factorize_rows(table)
    return distinct_rows.select(expression).to_series().gather(indices)


def _factorize_texts(column: pl.Series) -> tuple[pl.Series, InverseIndices]:
    texts = column.to_list()
    values = [*(text for text in dict.fromkeys(texts) if text is not None), None]
    index_by_text = {text: index for index, text in enumerate(values)}
    indices = np.array([index_by_text[text] for text in texts], np.uint32)
    return pl.Series(column.name, values, pl.String), indices


def _factorize_hashes(hashes: pl.Series) -> tuple[NDArray[np.intp], InverseIndices]:
    """Return the first row of each distinct hash, in order, and each row's index among those."""
    first_equal_rows = _find_first_equal_rows(hashes.to_numpy())
    first_rows = np.flatnonzero(first_equal_rows == np.arange(len(hashes)))
    indices = np.empty(len(hashes), np.uint32)
    indices[first_rows] = np.arange(len(first_rows))
    return first_rows, indices.take(first_equal_rows)


def _find_first_equal_rows(hashes: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Enter all rows in a hash table at once, and repeat that for those whose slot was taken."""
    slot_bits = len(hashes).bit_length() + 1
    slots = (hashes >> 64 - slot_bits).view(np.int64)
    table = np.empty(1 << slot_bits, np.intp)
    table[slots[::-1]] = np.arange(len(hashes))[::-1]  # the last assignment to a slot remains
    first_rows = table.take(slots)
    collided_rows = np.flatnonzero(hashes.take(first_rows) != hashes)
    if len(collided_rows):
        rehashed = hashes[collided_rows] * _REHASH_FACTOR
        first_rows[collided_rows] = collided_rows[_find_first_equal_rows(rehashed)]
    return first_rows
