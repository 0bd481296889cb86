"""Converting each column to the type that its role requires."""

import socket
from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.errors import InputError, quote_name
from flowvax.schema import parsing
from flowvax.schema.column_factories import MAX_PORT
from flowvax.schema.distinct import map_distinct_values
from flowvax.schema.parsing import is_numeric
from flowvax.schema.profile import Column
from flowvax.schema.protocols import to_protocol_number

# The subject names the column and the bound that its values violate.
IMPOSSIBLE_VALUES = CounterKey(
    "impossible values",
    CounterCategory.NOTICE,
    "Records with an impossible value, {subject}: {count:,}. They are used as they are.",
)
# The subject is the name.
UNKNOWN_PROTOCOLS = CounterKey(
    "unknown protocols",
    CounterCategory.NOTICE,
    "Records whose protocol, {subject}, is not an IP protocol, and is left empty: {count:,}.",
)
_MAX_NAMED_PROTOCOLS = 10
# In a port or a count, a comma is not a decimal separator. Kibana writes port 50100 as "50,100".
_GROUPED_INTEGER_PATTERN = r"^([1-9]\d{0,2}(?:,\d{3})+)$"


class _RowLocation(NamedTuple):
    """Where a batch lies, for error messages: its table, and the number of rows before it."""

    table_name: str
    row_offset: int


def convert_columns(
    rows: pl.DataFrame,
    columns: Iterable[Column],
    table_name: str,
    row_offset: int,
    time_zone: str | None = None,
) -> pl.DataFrame:
    """Convert those of `columns` that `rows` has. Times without an offset are in `time_zone`.

    Error messages name `table_name`, and count rows from `row_offset`.
    """
    location = _RowLocation(table_name, row_offset)
    return rows.with_columns(
        _convert_column(rows[column.name], column, location, time_zone)
        for column in columns
        if column.name in rows
    )


def count_impossible_values(flows: pl.DataFrame, columns: Iterable[Column], counts: Counts) -> None:
    """Add to `counts` the values of `flows` that are outside the bounds of their column."""
    for column in columns:
        if column.name not in flows or not is_numeric(column):
            continue
        values = flows[column.name].to_numpy()
        low, high = (0, MAX_PORT) if column.unit == "port" else (column.low, column.high)
        if low is not None and (count := int((values < low).sum())):
            counts[IMPOSSIBLE_VALUES.with_subject(f"{column.name} below {low:g}")] += count
        if high is not None and (count := int((values > high).sum())):
            counts[IMPOSSIBLE_VALUES.with_subject(f"{column.name} above {high:g}")] += count


def count_unknown_protocols(names: pl.Series, named: set[str], counts: Counts) -> None:
    """Add to `counts` the protocol `names` that have no number.

    `named` collects those that have a counter of their own, and is bounded.
    """
    names = parsing.blank_to_null(names.cast(pl.String)).drop_nulls().alias("name")
    for name, count in sorted(names.value_counts().rows()):
        if len(named) < _MAX_NAMED_PROTOCOLS:
            named.add(name)
        subject = quote_name(name) if name in named else "of yet another name"
        counts[UNKNOWN_PROTOCOLS.with_subject(subject)] += count


def _convert_column(
    values: pl.Series, column: Column, location: _RowLocation, time_zone: str | None
) -> pl.Series:
    if values.dtype.is_nested() or values.dtype in (pl.Binary, pl.Object):
        if column.role != "ignored":
            raise InputError(
                f"{location.table_name}: column {column.name!r} holds {values.dtype}, "
                "not plain values"
            )
        return pl.repeat(None, len(values), dtype=pl.String, eager=True).alias(values.name)
    if column.role == "time":
        return _convert_times(values, column, location, time_zone)
    if is_numeric(column):
        return _convert_numbers(values, column, location)
    if column.unit == "protocol":
        return _convert_protocols(values)
    if column.unit == "address":
        return parsing.to_address(values)
    if column.role in ("category", "identity"):
        return values.cast(pl.String).str.strip_chars()
    return values.cast(pl.String)


def _convert_times(
    values: pl.Series, column: Column, location: _RowLocation, time_zone: str | None
) -> pl.Series:
    numbers = _cast_typed_numbers(values)
    if numbers is not None:
        return parsing.epoch_to_time(numbers, column.unit, time_zone)
    if values.dtype.is_temporal():
        has_offset = isinstance(values.dtype, pl.Datetime) and values.dtype.time_zone is not None
        return parsing.local_to_utc(
            values.cast(parsing.UTC_DATETIME), None if has_offset else time_zone
        )
    times = parsing.parse_iso_times(values.cast(pl.String), time_zone)
    if times is None:
        text = parsing.blank_to_null(values.cast(pl.String))
        times = parsing.to_time(text, column.unit, time_zone)
        _check_parsed(text, times, column, location)
    return times


def _convert_numbers(values: pl.Series, column: Column, location: _RowLocation) -> pl.Series:
    numbers = _cast_typed_numbers(values)
    if numbers is not None:
        return numbers
    text = parsing.blank_to_null(values.cast(pl.String))
    numbers = parsing.to_number(text)
    is_count = column.integer and column.unit.endswith(("packets", "bytes"))
    if (is_count or column.unit == "port") and numbers.null_count() > text.null_count():
        grouped = text.str.extract(_GROUPED_INTEGER_PATTERN).str.replace_all(",", "")
        numbers = numbers.fill_null(grouped.cast(pl.Float64, strict=False))
    if column.unit == "port" and numbers.null_count() > text.null_count():
        service_names = text.set(numbers.is_not_null(), None)
        numbers = numbers.fill_null(map_distinct_values(service_names, _look_up_ports))
    if column.role != "ignored":
        _check_parsed(text, numbers, column, location)
    return numbers


def _cast_typed_numbers(values: pl.Series) -> pl.Series | None:
    """Return `values` as floats, or None if they need parsing. Durations become seconds."""
    if values.dtype == pl.Duration:
        values = values.dt.total_seconds(fractional=True)
    if values.dtype.is_numeric() or values.dtype in (pl.Boolean, pl.Null):
        return values.cast(pl.Float64)
    return None


def _convert_protocols(values: pl.Series) -> pl.Series:
    if values.dtype.is_integer():
        return values.cast(pl.Int32, strict=False)
    return map_distinct_values(
        values, lambda names: names.to_frame().select(to_protocol_number(pl.first())).to_series()
    )


def _look_up_ports(service_names: pl.Series) -> pl.Series:
    """Argus and other tools print "https" for port 443 by default."""
    return pl.Series([_look_up_port(name) for name in service_names], dtype=pl.Float64)


def _look_up_port(service_name: str | None) -> int | None:
    try:
        return socket.getservbyname((service_name or "").lower())
    except OSError, ValueError:
        return None


def _check_parsed(
    text: pl.Series, parsed: pl.Series, column: Column, location: _RowLocation
) -> None:
    """Raise InputError for the first value of `text` that is null in `parsed`."""
    if parsed.null_count() <= text.null_count():
        return
    index = (parsed.is_null() & text.is_not_null()).arg_true()[0]
    value = text.slice(index, 1)
    cause = _describe_bad_time(value) if column.role == "time" else _describe_bad_number(value)
    raise InputError(
        f"{location.table_name}: row {location.row_offset + index + 1}, column {column.name!r}: "
        f"{text[index][:60]!r} {cause}"
    )


def _describe_bad_time(value: pl.Series) -> str:
    if parsing.to_time(value).item():
        return "is a time that clocks in this time zone skipped; check --time-zone"
    if value.str.contains(r"^\d\d?:\d\d[\d:.]*$").item():
        return "is a time with no date; export whole times, as Argus does with `ra -u`"
    if parsing.is_time_text(value):
        return (
            "could be day-first or month-first; "
            'set the column\'s unit to "day-first" or "month-first" in a --profile'
        )
    return "is not a time; correct it, or change the column's role in a --profile"


def _describe_bad_number(value: pl.Series) -> str:
    if value.str.contains(r"^-?[\d.]+(,[\d.]+)+$").item():
        return "has a comma that could mark decimals or thousands; save numbers without grouping"
    return "is not a number; correct it, or change the column's role in a --profile"
