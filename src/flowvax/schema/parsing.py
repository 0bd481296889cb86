"""Parsing numbers, times and addresses from the text formats that input files use."""

import re
import socket
from contextlib import suppress
from datetime import timedelta
from zoneinfo import available_timezones

import polars as pl

from flowvax.errors import InputError
from flowvax.schema.profile import Column

# Lower-case text that means a missing value.
NULL_TOKENS = ("", "-", "?", "(empty)", "na", "n/a", "#n/a", "null", "none", "nan", "<na>", "\\n")
_MAX_NULL_TOKEN_LENGTH = max(map(len, NULL_TOKENS))
_BOOLEAN_VALUES = {"t": 1.0, "true": 1.0, "yes": 1.0, "f": 0.0, "false": 0.0, "no": 0.0}
_UNICODE_MINUS = "\u2212"
# Thousands separated by spaces or apostrophes, as in 1 234 567.8.
_DIGIT_GROUPS_PATTERN = r"^(-?\d{1,3}(?:[ ']\d{3})+(?:\.\d+)?)$"
# How nfdump abbreviates large counts.
_SCALED_NUMBER_PATTERN = r"^(\d+(?:\.\d+)?) ([KMGT])$"
_FACTORS_BY_SUFFIX = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}

ISO_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.6fZ"
UTC_DATETIME = pl.Datetime("us", "UTC")
# A date such as 03/04/2024, whose day and month may be in either order.
AMBIGUOUS_DATE_PATTERN = r"^\s*(\d{1,2})[/-](\d{1,2})[/-]\d{4}"
# An epoch time below these magnitudes is in seconds, milliseconds and microseconds, respectively.
EPOCH_UNIT_LIMITS = (1e11, 1e14, 1e17)

SPREADSHEET_DAYS = "spreadsheet days"  # the unit of spreadsheet serial dates
_SPREADSHEET_DAY_1970 = 25_569
_SPREADSHEET_DAY_2000 = 36_526
_SPREADSHEET_DAY_2050 = 54_789
_SECONDS_PER_DAY = 86_400

_TIME_OF_DAY_FORMATS = (
    " %H:%M:%S%.f",
    " %H:%M:%S%.f%#z",
    " %H:%M:%S%.f %#z",
    " @ %H:%M:%S%.f",  # Kibana
    " %H:%M",
    " %H:%M%#z",
    " %I:%M:%S%.f %p",
    " %I:%M %p",
    "",
)
_UNAMBIGUOUS_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
)
_DATE_FORMATS_BY_ORDER = {
    "day-first": ("%d/%m/%Y", "%d-%m-%Y"),
    "month-first": ("%m/%d/%Y", "%m-%d-%Y"),
}
_ISO_TIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.\d+)?(Z|[-+][\d:]+)?")
_TIME_WITHOUT_MERIDIEM_PATTERN = r"^\s*[0-9]{1,2}/[0-9]{1,2}/[0-9]{4} ([0-9]{1,2}):[0-9:]+\s*$"
LAST_AFTERNOON_HOUR = 7
_UTC_OFFSET_PATTERN = re.compile(r"(?i:UTC|GMT)?([-+])(1[0-4]|0?[0-9]):?([0-5][0-9])?")

_TYPE_SAMPLE_SIZE = 20  # values that are inspected to infer the type of a text column


def is_numeric(column: Column) -> bool:
    """Return whether the text of `column` is parsed as numbers."""
    is_ignored_number = column.role == "ignored" and column.low is not None
    return column.role == "number" or column.unit == "port" or column.integer or is_ignored_number


def blank_to_null(text: pl.Series) -> pl.Series:
    """Strip whitespace from `text`, and replace `NULL_TOKENS` in any letter case with null."""
    stripped = text.str.strip_chars()
    if not (stripped.str.len_bytes() <= _MAX_NULL_TOKEN_LENGTH).any():
        return stripped
    return stripped.set(stripped.str.to_lowercase().is_in(NULL_TOKENS).fill_null(False), None)


def to_number(text: pl.Series) -> pl.Series:
    """Parse decimal, hexadecimal, boolean and "3.4 M" as Float64. Other text becomes null."""
    numbers = text.cast(pl.Float64, strict=False)
    if _is_fully_parsed(numbers, text):
        return numbers
    normalized = text.str.normalize("NFKC").str.to_lowercase().str.replace(_UNICODE_MINUS, "-")
    ungrouped = normalized.str.extract(_DIGIT_GROUPS_PATTERN).str.replace_all("[ ']", "")
    decimal = ungrouped.fill_null(normalized).cast(pl.Float64, strict=False)
    hexadecimal = normalized.str.extract("^0x([0-9a-f]+)$").str.to_integer(base=16, strict=False)
    boolean = normalized.replace_strict(_BOOLEAN_VALUES, default=None, return_dtype=pl.Float64)
    mantissa, suffix = text.str.extract_groups(_SCALED_NUMBER_PATTERN).struct.unnest()
    factor = suffix.replace_strict(_FACTORS_BY_SUFFIX, return_dtype=pl.Float64)
    scaled = (mantissa.cast(pl.Float64, strict=False) * factor).round()
    for alternative in (decimal, hexadecimal.cast(pl.Float64), boolean, scaled):
        numbers = numbers.fill_null(alternative)
    return numbers


def can_have_thousands_separator(counts: pl.Series) -> bool:
    """Return whether the periods in `counts`, integers such as "5.295", may separate thousands."""
    text = counts.drop_nulls().str.strip_chars()
    has_separator = text.str.contains(r"^[1-9]\d{0,2}\.\d{3}$")
    is_below_thousand = text.str.contains(r"^\d{1,3}$")
    is_fractional = has_separator & ~text.str.ends_with("000")
    return bool((has_separator | is_below_thousand).all() and is_fractional.any())


def normalize_time_zone(zone: str | None) -> str | None:
    """Validate `zone`, and return an IANA name, an offset such as "+02:00", or None for UTC."""
    if zone is None or zone.upper() in ("UTC", "GMT", "Z"):
        return None
    if offset := _UTC_OFFSET_PATTERN.fullmatch(zone):
        sign, hours, minutes = offset.groups(default="00")
        return f"{sign}{hours:0>2}:{minutes}"
    for name in available_timezones():
        if name.lower() == zone.lower():
            return name
    raise InputError(
        f"there is no time zone {zone[:60]!r}; "
        "use an IANA name such as Europe/Prague, or an offset such as +02:00"
    )


def local_to_utc(times: pl.Series, zone: str | None) -> pl.Series:
    """Convert local `times` in `zone`, a result of `normalize_time_zone`, to UTC.

    At a daylight saving transition, an ambiguous time is taken as the earlier one, and a
    nonexistent time becomes null.
    """
    if zone is None:
        return times
    if zone[0] in "+-":
        hours, minutes = zone[1:].split(":")
        offset = timedelta(hours=int(hours), minutes=int(minutes))
        return times - (offset if zone[0] == "+" else -offset)
    local_times = times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return local_times.dt.convert_time_zone("UTC")


def epoch_to_time(numbers: pl.Series, unit: str = "", zone: str | None = None) -> pl.Series:
    """Convert epoch `numbers` to UTC times, inferring seconds to nanoseconds from the magnitude.

    If `unit` is `SPREADSHEET_DAYS`, the numbers are serial dates in the local time of `zone`.
    """
    epoch_time = pl.first().cast(pl.Float64)
    if unit == SPREADSHEET_DAYS:
        epoch_time = ((epoch_time - _SPREADSHEET_DAY_1970) * _SECONDS_PER_DAY).round(3)
    magnitude = epoch_time.abs()
    seconds_limit, milliseconds_limit, microseconds_limit = EPOCH_UNIT_LIMITS
    microseconds_per_unit = (
        pl.when(magnitude < seconds_limit)
        .then(1e6)
        .when(magnitude < milliseconds_limit)
        .then(1e3)
        .when(magnitude < microseconds_limit)
        .then(1.0)
        .otherwise(1e-3)
    )
    microseconds = (epoch_time * microseconds_per_unit).round().cast(pl.Int64, strict=False)
    times = numbers.to_frame().select(microseconds.cast(UTC_DATETIME)).to_series()
    return local_to_utc(times, zone) if unit == SPREADSHEET_DAYS else times


def parse_iso_times(text: pl.Series, zone: str | None) -> pl.Series | None:
    """Parse `text` faster than `to_time` if it is all one variant of ISO 8601, else return None."""
    match = _ISO_TIME_PATTERN.fullmatch(str(text.drop_nulls().first()))
    if not match:
        return None
    separator, fraction, offset = match.groups(default="")
    for time_format in _list_iso_formats(separator, fraction, offset):
        times = text.str.to_datetime(
            time_format, time_unit="us", time_zone="UTC", strict=False, cache=False
        )
        if not offset:
            times = local_to_utc(times, zone)
        if _is_fully_parsed(times, text):
            return times
    return None


def _list_iso_formats(separator: str, fraction: str, offset: str) -> list[str]:
    """Return the formats that fit a time with these parts, fastest first."""
    prefix = f"%Y-%m-%d{separator}%H:%M:%S"
    general_format = f"{prefix}%.f%#z" if offset else f"{prefix}%.f"
    digit_count = len(fraction.removeprefix("."))
    is_nonzero_offset = bool(offset.strip("Z+0:"))
    if digit_count not in (0, 3, 6, 9) or is_nonzero_offset:
        return [general_format]
    # Polars is seven times faster when every field has a fixed width.
    fraction_format = f".%{digit_count}f" if fraction else ""
    return [prefix + fraction_format + offset, general_format]


def to_time(text: pl.Series, unit: str = "", zone: str | None = None) -> pl.Series:
    """Parse `text` as UTC times. Text that is not a time becomes null.

    `unit` is the unit of the column, such as "day-first" or a strftime pattern. Times without an
    offset are in `zone`.
    """
    if "%" in unit:
        return _parse_time_format(text, unit, zone)
    times = epoch_to_time(text.cast(pl.Float64, strict=False), unit, zone)
    if _is_fully_parsed(times, text):
        return times
    if text.str.contains("T", literal=True).any():
        text = text.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r" (UTC|GMT)$", "Z")
    time_formats = [
        date_format + time_of_day_format
        for date_format in (*_DATE_FORMATS_BY_ORDER.get(unit, ()), *_UNAMBIGUOUS_DATE_FORMATS)
        for time_of_day_format in _TIME_OF_DAY_FORMATS
    ]
    while not _is_fully_parsed(times, text):
        examples = text.filter(times.is_null()).drop_nulls().head(_TYPE_SAMPLE_SIZE)
        fits = (each for each in time_formats if _parse_time_format(examples, each, None).count())
        time_format = next(fits, None)
        if time_format is None:
            break
        time_formats.remove(time_format)
        times = times.fill_null(_parse_time_format(text, time_format, zone))
    return times


def _parse_time_format(text: pl.Series, time_format: str, zone: str | None) -> pl.Series:
    try:
        times = text.str.to_datetime(time_format, time_unit="us", time_zone="UTC", strict=False)
    except pl.exceptions.PolarsError:
        raise InputError(f"{time_format[:60]!r} is not a strftime pattern of a time") from None
    return times if re.search("%[#:]*z", time_format) else local_to_utc(times, zone)


def has_12_hour_times(text: pl.Series) -> bool:
    """Return whether `text` has times such as "7/7/2017 3:56", and none of a 24-hour clock."""
    hours = text.drop_nulls().str.extract(_TIME_WITHOUT_MERIDIEM_PATTERN).cast(pl.Int64)
    return len(hours) > 0 and bool(hours.is_between(1, 12).fill_null(False).all())


def mark_afternoon_times(text: pl.Series) -> pl.Series:
    """Add "PM" to the times of a 12-hour clock that are before the start of a working day."""
    hours = text.str.extract(_TIME_WITHOUT_MERIDIEM_PATTERN).cast(pl.Int64)
    is_afternoon = hours.is_between(1, LAST_AFTERNOON_HOUR).fill_null(False)
    return (text.str.strip_chars() + " PM").zip_with(is_afternoon, text)


def is_time_text(text: pl.Series) -> bool:
    """Return whether the first values of `text` all parse as times."""
    sample = text.head(_TYPE_SAMPLE_SIZE)
    if sample.is_empty() or not sample.str.contains(r"\d{4}").all():
        return False
    return any(to_time(sample, order).null_count() == 0 for order in _DATE_FORMATS_BY_ORDER)


def infer_date_order(text: pl.Series) -> str:
    """Return "day-first" or "month-first" if a date such as 25/12/2024 shows it, else ""."""
    first, second = text.str.extract_groups(AMBIGUOUS_DATE_PATTERN).struct.unnest().cast(pl.Int64)
    if (first > 12).any():
        return "day-first"
    if (second > 12).any():
        return "month-first"
    return ""


def can_be_spreadsheet_days(times: pl.Series) -> bool:
    """Return whether the numbers in `times` are all serial dates from 2000 to 2050."""
    numbers = times.cast(pl.String).cast(pl.Float64, strict=False).drop_nulls()
    is_in_range = numbers.is_between(_SPREADSHEET_DAY_2000, _SPREADSHEET_DAY_2050)
    return len(numbers) > 0 and bool(is_in_range.all())


def to_address(values: pl.Series) -> pl.Series:
    """Return addresses as text. IPv4 addresses that are stored as integers become dotted quads."""
    if not values.dtype.is_numeric():
        values = values.cast(pl.String).str.strip_chars()
        sample = values.drop_nulls().head(_TYPE_SAMPLE_SIZE)
        if sample.cast(pl.Float64, strict=False).has_nulls():
            return values
    number = pl.first().cast(pl.Float64, strict=False).cast(pl.UInt32, strict=False)
    dotted = pl.concat_str([number // 256**i % 256 for i in (3, 2, 1, 0)], separator=".")
    return values.to_frame().select(dotted.fill_null(pl.first().cast(pl.String))).to_series()


def compress_ipv6(addresses: pl.Series) -> pl.Series:
    """Rewrite IPv6 addresses in their compressed form. Other text is unchanged."""
    compressed = {}
    for text in addresses.filter(addresses.str.contains(":", literal=True)).unique():
        with suppress(OSError, ValueError):
            packed = socket.inet_pton(socket.AF_INET6, text)
            compressed[text] = socket.inet_ntop(socket.AF_INET6, packed)
    return addresses.replace(compressed) if compressed else addresses


def _is_fully_parsed(parsed: pl.Series, text: pl.Series) -> bool:
    return parsed.null_count() == text.null_count()
