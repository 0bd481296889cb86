"""Columns that are filled with surrogate values, not learned: addresses, ids, times and copies."""

from typing import Literal

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.schema.inference import ADDRESS_PATTERN
from flowvax.schema.parsing import EPOCH_UNIT_LIMITS, blank_to_null, to_address, to_number
from flowvax.schema.profile import Column
from flowvax.schema.records import Record

# 198.18.0.0/15 is reserved for benchmarking, so none of its addresses identifies a public host.
_NETWORK_ADDRESS = 0xC6120000
_NETWORK_SIZE = 1 << 17
SURROGATE_ADDRESS_PREFIX = "198.1"  # every address in that network starts with this text
_ADDRESS_POOL_SIZE = 1_000


class SurrogateColumn(Record, frozen=True):
    """How to fill one column that the GAN does not learn.

    Attributes
    ----------
    kind
        "address" draws from `pool`. "counter" is the row number, and "token" is "synthetic-" and
        the row number. "time" is uniform in the time range of the row's class. "copy" repeats
        `source_column`.
    pool
        IPv4 addresses as integers, or the first and last time of each class in microseconds.
    units_per_second
        The unit of a time that is written as a number, or 0 for a time that is written as text.
    """

    name: str = field(name="name")
    kind: Literal["address", "counter", "token", "time", "copy"] = field(name="kind")
    pool: tuple[int, ...] = field(name="pool", default=())
    units_per_second: float = field(name="per_second", default=0.0)
    source_column: str = field(name="source", default="")


def add_surrogate_columns(
    rows: pl.DataFrame,
    surrogates: tuple[SurrogateColumn, ...],
    class_indices: NDArray,
    first_row_number: int,
    rng: np.random.Generator,
) -> pl.DataFrame:
    """Return the generated `rows` with a column for each of `surrogates`."""
    row_numbers = pl.Series(np.arange(first_row_number, first_row_number + rows.height))
    # All time columns of a row use the same position in their ranges, which keeps them in order.
    time_positions = rng.random(rows.height)
    columns = []
    for surrogate in surrogates:
        match surrogate.kind:
            case "address":
                values = to_address(pl.Series(rng.choice(surrogate.pool, rows.height)))
            case "counter":
                values = row_numbers
            case "token":
                values = "synthetic-" + row_numbers.cast(pl.String)
            case "time":
                values = _interpolate_times(surrogate, class_indices, time_positions)
            case "copy":
                values = rows[surrogate.source_column]
        columns.append(values.alias(surrogate.name))
    return rows.with_columns(columns)


def _interpolate_times(
    surrogate: SurrogateColumn, class_indices: NDArray, positions: NDArray
) -> pl.Series:
    earliest, latest = np.reshape(surrogate.pool, (-1, 2))[class_indices].T
    microseconds = pl.Series(earliest + (positions * (latest - earliest)).astype(np.int64))
    if surrogate.units_per_second:
        return (microseconds * (surrogate.units_per_second / 1e6)).round(6)
    return microseconds.cast(pl.Datetime("us")).dt.strftime("%Y-%m-%d %H:%M:%S%.6f")


def fit_identity_surrogate(
    column: Column, values: pl.Series, real_addresses: pl.Series, rng: np.random.Generator
) -> SurrogateColumn:
    """Return the surrogate of an identity column. Its addresses exclude `real_addresses`."""
    text = blank_to_null(values.cast(pl.String)).drop_nulls()
    has_only_addresses = len(text) > 0 and text.str.contains(ADDRESS_PATTERN).all()
    if column.unit != "address" and not has_only_addresses:
        return SurrogateColumn(column.name, "token" if to_number(text).has_nulls() else "counter")
    pool = pl.Series(_NETWORK_ADDRESS + rng.permutation(_NETWORK_SIZE))
    pool = pool.filter(~to_address(pool).is_in(real_addresses.implode())).head(_ADDRESS_POOL_SIZE)
    if pool.is_empty():
        raise InputError(
            f"the input uses every address in 198.18.0.0/15, so column {column.name!r} "
            "has no surrogate addresses"
        )
    return SurrogateColumn(column.name, "address", tuple(pool))


def fit_time_surrogate(
    times: pl.Series, class_indices: NDArray, raw_values: pl.Series
) -> SurrogateColumn:
    """Return the surrogate of a time column. `raw_values` is a sample of it before parsing."""
    microseconds = times.dt.epoch("us").fill_null(strategy="min").fill_null(0).to_numpy()
    time_ranges = []
    for class_index in range(class_indices.max() + 1):
        class_times = microseconds[class_indices == class_index]
        time_ranges += [class_times.min().item(), class_times.max().item()]
    magnitudes = raw_values.cast(pl.String).cast(pl.Float64, strict=False).drop_nulls().abs()
    units_per_second = 0.0
    if len(magnitudes):
        units_per_second = float(1e3 ** np.searchsorted(EPOCH_UNIT_LIMITS, magnitudes[0]))
    return SurrogateColumn(times.name, "time", tuple(time_ranges), units_per_second)
