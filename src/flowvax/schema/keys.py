"""Stable 64-bit keys for addresses and connections."""

from hashlib import blake2b

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.distinct import map_distinct_values

Keys = NDArray[np.uint64]
SRC_KEY = "_src_key"
DST_KEY = "_dst_key"


def hash_texts(texts: pl.Series) -> pl.Series:
    """Return a key for each text. Polars' own hash may change between its versions."""
    digests = [blake2b(text, digest_size=8).digest() for text in texts.cast(pl.Binary).to_list()]
    return pl.Series(np.frombuffer(b"".join(digests), "<u8"))


def hash_text_column(texts: pl.Series) -> pl.Series:
    """Like `hash_texts`, but faster for repeated values. Case is ignored, and null gives 0."""

    def hash_values(values: pl.Series) -> pl.Series:
        return hash_texts(values.str.to_lowercase().fill_null("")) * values.is_not_null()

    return map_distinct_values(texts, hash_values)


def add_address_keys(rows: pl.DataFrame) -> pl.DataFrame:
    """Add the columns SRC_KEY and DST_KEY, which hash `src_ip` and `dst_ip`."""
    keys = hash_text_column(pl.concat([rows["src_ip"], rows["dst_ip"]])).rechunk()
    return rows.rechunk().with_columns(
        keys[: rows.height].alias(SRC_KEY), keys[rows.height :].alias(DST_KEY)
    )


def to_integer_keys(values: pl.Series) -> Keys:
    """Convert ports, protocols or counts to keys. A missing value gets a key of its own."""
    numbers = values.cast(pl.Int64, strict=False)
    return (numbers.fill_null(-1) if numbers.has_nulls() else numbers).to_numpy().view(np.uint64)


def to_float_keys(values: pl.Series) -> Keys:
    """Convert numbers to keys by their float32 bits. Missing values equal positive infinity."""
    numbers = values.cast(pl.Float32).fill_nan(None).fill_null(np.inf).to_numpy()
    numbers = numbers + 0.0  # converts -0.0 to 0.0
    return numbers.view(np.uint32).astype(np.uint64)


def combine_keys(*parts: Keys) -> Keys:
    """Hash several keys into one. Their order matters."""
    key = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        key += part
        key += np.uint64(0x9E3779B97F4A7C15)
        key *= np.uint64(0xBF58476D1CE4E5B9)
        key ^= key >> np.uint64(31)
    return key


def argsort_by_time(times: NDArray[np.int64], keys: Keys, row_indices: NDArray) -> NDArray[np.intp]:
    """Return the indices that sort rows by `times`, then by their hash `keys`, then by row index.

    This is several times faster than a sort by three columns if `times` are nearly in order.
    """
    order = np.argsort(times, kind="stable")
    is_later = np.diff(times[order]) != 0
    if is_later.all():
        return order
    # One integer holds the rank of the time, the leading bits of the key, and the position.
    bit_count = len(order).bit_length()
    packed = keys[order] >> 2 * bit_count << bit_count
    packed[1:] |= is_later.cumsum().astype(np.uint64) << 64 - bit_count
    packed |= np.arange(len(order), dtype=np.uint64)
    packed.sort()
    order = order[(packed & (1 << bit_count) - 1).view(np.int64)]
    is_tied = np.diff(packed >> bit_count) == 0
    positions = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
    tied = order[positions]
    order[positions] = tied[np.lexsort((row_indices[tied], keys[tied], times[tied]))]
    return order
