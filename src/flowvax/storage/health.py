"""The sensor's health, and its incidents per day."""

import json
import sqlite3

import msgspec

from flowvax.behavior.units import MINUTE, to_datetime
from flowvax.schema.records import to_builtins
from flowvax.storage.database import Database
from flowvax.storage.lock import is_sensor_running
from flowvax.storage.records import DailyCount, Health, HealthSample
from flowvax.storage.retention import measure_used_bytes, read_pruned_counts
from flowvax.storage.times import DAY, to_microseconds

MAX_HEALTH_SAMPLES = 1_440
MAX_LISTED_DAYS = 30

_SAMPLE_DECODER = msgspec.json.Decoder(HealthSample)


def write_health(connection: sqlite3.Connection, sample: HealthSample) -> None:
    minute = to_microseconds(sample.time) // MINUTE
    # After the clock is set back, the latest sample must still be the last row.
    connection.execute("DELETE FROM health WHERE minute >= ?", (minute,))
    # A file name need not be valid UTF-8.
    data = json.dumps(to_builtins(sample), ensure_ascii=False).encode(errors="replace")
    connection.execute("INSERT INTO health VALUES (?, ?)", (minute, data))
    connection.execute(
        "DELETE FROM health WHERE minute <= "
        "(SELECT minute FROM health ORDER BY minute DESC LIMIT 1 OFFSET ?)",
        (MAX_HEALTH_SAMPLES,),
    )


def read_sensor_status(database: Database) -> tuple[bool, HealthSample | None]:
    """Return whether a sensor holds the directory's lock, and the latest sample."""
    with database.read_transaction() as connection:
        row = connection.execute("SELECT data FROM health ORDER BY minute DESC LIMIT 1").fetchone()
    is_running = database.path is not None and is_sensor_running(database.path.parent)
    return is_running, _SAMPLE_DECODER.decode(row[0]) if row else None


def read_health(database: Database) -> Health:
    with database.read_transaction() as connection:
        history = tuple(
            _SAMPLE_DECODER.decode(data)
            for (data,) in connection.execute("SELECT data FROM health ORDER BY minute")
        )
        is_running, latest = read_sensor_status(database)
        days = connection.execute(
            "SELECT open_time / :day AS day, sum(status IN ('open', 'closed')), "
            "sum(status = 'suppressed') FROM incidents WHERE origin = :origin "
            "GROUP BY day ORDER BY day DESC LIMIT :limit",
            {"day": DAY, "origin": latest.origin if latest else "detect", "limit": MAX_LISTED_DAYS},
        ).fetchall()
        return Health(
            is_running=is_running,
            latest=latest,
            history=history,
            days=tuple(
                DailyCount(to_datetime(day * DAY).date(), *counts) for day, *counts in days[::-1]
            ),
            database_bytes=measure_used_bytes(connection),
            pruned=read_pruned_counts(connection),
        )
