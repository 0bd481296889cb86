"""The database's times, which are microseconds since 1970."""

import time
from datetime import UTC, datetime, timedelta

from flowvax.behavior.units import HOUR

DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def get_wall_time() -> int:
    return time.time_ns() // 1_000


def to_microseconds(value: datetime) -> int:
    """Convert `value`, which is taken as UTC if it has no time zone."""
    return (value.replace(tzinfo=value.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)
