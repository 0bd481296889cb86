"""Units of time and size, and their text in findings. Times are microseconds since 1970."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MEGABYTE = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_datetime(time: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time)


def format_duration(seconds: float) -> str:
    """Format a duration with two significant digits or more.

    >>> [format_duration(seconds) for seconds in (45, 600, 9_000, 83_000, 400_000)]
    ['45 s', '10 min', '2.5 h', '23 h', '4.6 days']
    """
    for unit, size, minimum in (("days", 86_400, 3), ("h", 3_600, 1.5), ("min", 60, 2)):
        if seconds >= size * minimum:
            return f"{format_number(seconds / size)} {unit}"
    return f"{format_number(seconds)} s"


def format_bytes(byte_count: float) -> str:
    for unit, size in (("GB", 1000 * MEGABYTE), ("MB", MEGABYTE), ("kB", 1000)):
        if byte_count >= size:
            return f"{format_number(byte_count / size)} {unit}"
    return f"{byte_count:.0f} bytes"


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def format_count(count: int, noun: str) -> str:
    """Format `count` with `noun`, which must have a regular plural."""
    suffix = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{'' if count == 1 else suffix}"
