"""Hourly totals of conversations, stored as Parquet segments.

A sensor can touch a million conversations in an hour, which is too many rows to update in a
B-tree. So each commit appends one segment of what was added, and small segments are merged.
"""

import io
import sqlite3
from collections.abc import Iterable

import polars as pl

from flowvax.behavior.frames import collect
from flowvax.behavior.units import HOUR
from flowvax.storage.records import Origin
from flowvax.storage.times import DAY, get_wall_time

MAX_SEGMENT_ROWS = 500_000

KEY_COLUMNS = ("hour", "src_ip", "dst_ip", "name", "dst_port")
TOTALS = (
    pl.col("flow_count", "src_bytes", "dst_bytes").cast(pl.Int64).sum(),
    pl.col("first_seen").min(),
    pl.col("last_seen").max(),
)


def summarize_traffic(rows: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """Total observations, an analyzer's history or earlier totals, by conversation and hour."""
    return (
        pl.concat(part.lazy() for part in rows)
        .with_columns(hour=pl.col("first_seen") // HOUR)
        .group_by(KEY_COLUMNS)
        .agg(TOTALS)
        .pipe(collect)
    )


def append_traffic(connection: sqlite3.Connection, totals: pl.DataFrame) -> None:
    """Add a sensor's new `totals`. A row is merged a logarithmic number of times."""
    today = get_wall_time() // DAY * DAY  # segments expire whole, so days are not mixed
    segments = connection.execute(
        "SELECT id, row_count FROM traffic_segments "
        "WHERE origin = 'detect' AND created_at >= ? ORDER BY id DESC",
        (today,),
    ).fetchall()
    parts = [totals]
    merged_count = totals.height
    for segment_id, row_count in segments:
        if row_count > 2 * merged_count or merged_count + row_count > MAX_SEGMENT_ROWS:
            break
        parts.append(_take_segment(connection, segment_id))
        merged_count += row_count
    _insert_segments(connection, summarize_traffic(parts) if len(parts) > 1 else totals, "detect")


def merge_hunted_traffic(connection: sqlite3.Connection, totals: pl.DataFrame) -> None:
    """Add the `totals` of a hunt, of whose input earlier hunts may have read some or all.

    Where a conversation's totals of an hour overlap in time, those with more flows are kept.
    """
    segments = connection.execute(
        "SELECT id FROM traffic_segments WHERE origin = 'hunt' "
        "AND last_seen >= ? AND first_seen <= ?",
        (totals["first_seen"].min(), totals["last_seen"].max()),
    ).fetchall()
    if segments:
        parts = [totals, *(_take_segment(connection, segment_id) for (segment_id,) in segments)]
        previous_end = pl.col("last_seen").cum_max().shift().over(KEY_COLUMNS)
        totals = (
            pl.concat(parts)
            .sort(*KEY_COLUMNS, "first_seen")
            .with_columns(run=(pl.col("first_seen") > previous_end).fill_null(True).cum_sum())
            .sort("flow_count")
            .unique("run", keep="last")
            .drop("run")
        )
    _insert_segments(connection, totals, "hunt")


def count_traffic_rows(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT total(row_count) FROM traffic_segments").fetchone()[0])


def scan_traffic(connection: sqlite3.Connection) -> pl.LazyFrame | None:
    """Return every stored total with its `origin`, or None if there are none."""
    files: dict[str, list[bytes]] = {}
    for origin, data in connection.execute("SELECT origin, data FROM traffic_segments"):
        files.setdefault(origin, []).append(data)
    scans = [
        pl.scan_parquet(segments).with_columns(origin=pl.lit(origin))
        for origin, segments in files.items()
    ]
    return pl.concat(scans) if scans else None


def _take_segment(connection: sqlite3.Connection, segment_id: int) -> pl.DataFrame:
    ((data,),) = connection.execute(
        "DELETE FROM traffic_segments WHERE id = ? RETURNING data", (segment_id,)
    )
    return pl.read_parquet(data)


def _insert_segments(connection: sqlite3.Connection, totals: pl.DataFrame, origin: Origin) -> None:
    if totals.height > MAX_SEGMENT_ROWS:  # retention then drops the oldest hours first
        totals = totals.sort("hour")
    for rows in totals.iter_slices(MAX_SEGMENT_ROWS):
        file = io.BytesIO()
        rows.write_parquet(file, compression_level=1)
        time_range = (rows["first_seen"].min(), rows["last_seen"].max())
        connection.execute(
            "INSERT INTO traffic_segments VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (origin, get_wall_time(), *time_range, rows.height, file.getbuffer()),
        )
