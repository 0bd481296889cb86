"""Keeps the database within its limits of age and size."""

import sqlite3
from dataclasses import dataclass

from flowvax.storage.database import increment_counter
from flowvax.storage.times import DAY
from flowvax.storage.traffic import count_traffic_rows

_PRUNED_PREFIX = "pruned "
_SHRINK_FACTOR = 0.8
_IS_PRUNABLE = (
    "status != 'open' AND NOT EXISTS (SELECT 1 FROM verdicts WHERE verdicts.id = verdict_id "
    "AND label != 'unknown' AND (expires_at IS NULL OR expires_at > :now))"
)


@dataclass(frozen=True, kw_only=True)
class RetentionPolicy:
    """Ages are in wall time since the last write, so that old logs are kept as long as new ones.

    `max_bytes` does not count the sensor's checkpoint. Open incidents, verdicts that are in force
    and their incidents are never pruned, whatever the limits.
    """

    incident_days: float = 90
    traffic_days: float = 30
    max_incident_count: int = 200_000
    max_flow_count: int = 500_000
    max_traffic_row_count: int = 5_000_000
    max_bytes: int = 4_000_000_000


def prune_database(connection: sqlite3.Connection, policy: RetentionPolicy, now: int) -> None:
    """Delete what is too old at the wall time `now`, and then the oldest of what is too much."""
    _prune_by_age(connection, policy, now)
    limits = (policy.max_incident_count, policy.max_flow_count, policy.max_traffic_row_count)
    _prune_by_count(connection, now, *limits)
    (checkpoint_bytes,) = connection.execute(
        "SELECT total(length(data)) FROM checkpoints"
    ).fetchone()
    while measure_used_bytes(connection) - checkpoint_bytes > policy.max_bytes:
        smaller_limits = (int(_SHRINK_FACTOR * count) for count in _count_rows(connection))
        if not _prune_by_count(connection, now, *smaller_limits):
            break


def measure_used_bytes(connection: sqlite3.Connection) -> int:
    """Return the size of the pages in use. The file does not shrink, but reuses the others."""
    return connection.execute(
        "SELECT (page_count - freelist_count) * page_size "
        "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    ).fetchone()[0]


def read_pruned_counts(connection: sqlite3.Connection) -> dict[str, int]:
    rows = connection.execute("SELECT * FROM counters WHERE name GLOB ?", (f"{_PRUNED_PREFIX}*",))
    return {name.removeprefix(_PRUNED_PREFIX): count for name, count in rows}


def _prune_by_age(connection: sqlite3.Connection, policy: RetentionPolicy, now: int) -> None:
    times = {"now": now, "cutoff": now - round(policy.incident_days * DAY)}
    incidents = connection.execute(
        f"DELETE FROM incidents WHERE updated_at < :cutoff AND {_IS_PRUNABLE} RETURNING 1", times
    )
    _count_pruned(connection, "incidents", incidents)
    # The incident of a verdict that is in force still exists.
    verdicts = connection.execute(
        "DELETE FROM verdicts WHERE undone_at < :cutoff OR (created_at < :cutoff "
        "AND incident_id NOT IN (SELECT id FROM incidents)) RETURNING 1",
        times,
    )
    _count_pruned(connection, "verdicts", verdicts)
    segments = connection.execute(
        "DELETE FROM traffic_segments WHERE created_at < ? RETURNING row_count",
        (now - round(policy.traffic_days * DAY),),
    )
    _count_pruned(connection, "traffic rows", segments)


def _count_rows(connection: sqlite3.Connection) -> tuple[int, int, int]:
    incident_count, flow_count = connection.execute(
        "SELECT (SELECT count(*) FROM incidents), (SELECT count(*) FROM incident_flows)"
    ).fetchone()
    return incident_count, flow_count, count_traffic_rows(connection)


def _prune_by_count(
    connection: sqlite3.Connection,
    now: int,
    max_incident_count: int,
    max_flow_count: int,
    max_traffic_row_count: int,
) -> int:
    """Return the number of deleted rows. Weak findings go before incidents."""
    incident_count, _, _ = _count_rows(connection)
    incidents = connection.execute(
        f"DELETE FROM incidents WHERE number IN (SELECT number FROM incidents WHERE {_IS_PRUNABLE} "
        "ORDER BY status = 'closed', severity >= 2, updated_at, number LIMIT :excess) RETURNING 1",
        {"now": now, "excess": max(0, incident_count - max_incident_count)},
    )
    pruned_count = _count_pruned(connection, "incidents", incidents)
    _, flow_count, _ = _count_rows(connection)
    flows = connection.execute(
        "DELETE FROM incident_flows WHERE rowid IN (SELECT incident_flows.rowid "
        f"FROM incident_flows CROSS JOIN incidents ON number = incident WHERE {_IS_PRUNABLE} "
        "ORDER BY incident LIMIT :excess) RETURNING 1",
        {"now": now, "excess": max(0, flow_count - max_flow_count)},
    )
    pruned_count += _count_pruned(connection, "incident flows", flows)
    segments = connection.execute(
        "DELETE FROM traffic_segments WHERE id IN (SELECT id FROM (SELECT id, "
        "sum(row_count) OVER (ORDER BY id DESC) AS total FROM traffic_segments) WHERE total > ?) "
        "RETURNING row_count",
        (max_traffic_row_count,),
    )
    return pruned_count + _count_pruned(connection, "traffic rows", segments)


def _count_pruned(connection: sqlite3.Connection, name: str, row_counts: sqlite3.Cursor) -> int:
    total = sum(count for (count,) in row_counts)
    if total:
        increment_counter(connection, _PRUNED_PREFIX + name, total)
    return total
