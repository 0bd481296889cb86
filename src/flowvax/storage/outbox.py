"""The alerts that wait for delivery, in one bounded queue for each sink."""

import sqlite3
from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

import msgspec
from msgspec import field

from flowvax.behavior.units import to_datetime
from flowvax.schema.records import Record, to_builtins
from flowvax.storage.database import Database
from flowvax.storage.times import get_wall_time
lazy from flowvax.incidents.alert import SEVERITY_NAMES, Alert

MAX_PENDING_ALERTS = 100_000

type Outcome = Literal["delivered", "summarised", "rejected"]


class SinkSpec(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def kind(self) -> str: ...
    @property
    def min_severity(self) -> str: ...


class SinkStatus(Record, frozen=True):
    """What became of the alerts for one sink. Each alert is in exactly one of the five counts.

    `summarised_count` were past the rate cap, `rejected_count` were refused by the receiver, and
    `dropped_count` left a full queue. `is_active` is False if the latest run did not have the sink.
    `failing_since` is None unless the latest attempt failed.
    """

    name: str = field(name="name")
    kind: str = field(name="kind")
    is_active: bool = field(name="is_active")
    pending_count: int = field(name="pending")
    delivered_count: int = field(name="delivered")
    summarised_count: int = field(name="summarised")
    rejected_count: int = field(name="rejected")
    dropped_count: int = field(name="dropped")
    failure_count: int = field(name="failures")
    last_error: str | None = field(name="last_error")
    failing_since: datetime | None = field(name="failing_since")
    last_delivery_time: datetime | None = field(name="last_delivery_time")


class OutboxEntry(NamedTuple):
    id: int
    alert: Alert


class Outbox:
    """Each queue holds `max_pending` alerts, plus those of the latest `add_alerts`."""

    def __init__(self, database: Database, max_pending: int = MAX_PENDING_ALERTS) -> None:
        self.database = database
        self.max_pending = max_pending

    def register_sinks(self, sinks: Sequence[SinkSpec]) -> None:
        """Make `sinks` the ones that get new alerts. Any other keeps its queue if that has alerts.

        A new sink takes over such a queue of its kind, so a corrected address loses nothing.
        """
        with self.database.write_transaction() as connection:
            connection.execute("UPDATE sinks SET is_active = FALSE")
            new_sinks = [sink for sink in sinks if not _activate_sink(connection, sink)]
            connection.execute(
                "DELETE FROM sinks WHERE NOT is_active "
                "AND NOT EXISTS (SELECT 1 FROM outbox WHERE sink_id = sinks.id)"
            )
            for sink in new_sinks:
                connection.execute(
                    "UPDATE sinks SET name = ? "
                    "WHERE id = (SELECT min(id) FROM sinks WHERE NOT is_active AND kind = ?)",
                    (sink.name, sink.kind),
                )
                connection.execute(
                    "INSERT OR IGNORE INTO sinks (name, kind) VALUES (?, ?)", (sink.name, sink.kind)
                )
                _activate_sink(connection, sink)

    def add_alerts(self, alerts: Sequence[Alert]) -> None:
        """Queue `alerts` for each registered sink, as part of the caller's transaction if any."""
        if not alerts:
            return
        rows = [
            (
                SEVERITY_NAMES.index(alert.severity_name),
                msgspec.json.encode(alert, enc_hook=to_builtins),
            )
            for alert in alerts
        ]
        with self.database.write_transaction() as connection:
            sinks = connection.execute("SELECT id, min_severity FROM sinks WHERE is_active")
            for sink_id, min_severity in sinks.fetchall():
                self._drop_excess_alerts(connection, sink_id)
                connection.executemany(
                    "INSERT INTO outbox (sink_id, severity, alert) VALUES (?, ?, ?)",
                    ((sink_id, *row) for row in rows if row[0] >= min_severity),
                )

    def get_queue(self, sink_name: str) -> SinkQueue:
        with self.database.read_transaction() as connection:
            row = connection.execute("SELECT id FROM sinks WHERE name = ?", (sink_name,)).fetchone()
        return SinkQueue(self.database, row[0])

    def _drop_excess_alerts(self, connection: sqlite3.Connection, sink_id: int) -> None:
        """Drop the least severe alerts past `max_pending`, oldest first."""
        excess_count = _count_pending(connection, sink_id) - self.max_pending
        if excess_count <= 0:
            return
        connection.execute(
            "DELETE FROM outbox WHERE id IN "
            "(SELECT id FROM outbox WHERE sink_id = ? ORDER BY severity, id LIMIT ?)",
            (sink_id, excess_count),
        )
        connection.execute(
            "UPDATE sinks SET dropped = dropped + ? WHERE id = ?", (excess_count, sink_id)
        )


class SinkQueue:
    """One sink's view of the outbox. An alert stays in it until `remove_entries`."""

    def __init__(self, database: Database, sink_id: int) -> None:
        self.is_durable = database.path is not None
        self._database = database
        self._sink_id = sink_id

    def count_entries(self) -> int:
        with self._database.read_transaction() as connection:
            return _count_pending(connection, self._sink_id)

    def read_entries(self, max_count: int, by_severity: bool = False) -> list[OutboxEntry]:
        """Return the oldest entries, or with `by_severity` the most severe."""
        order = "severity DESC, id" if by_severity else "id"
        with self._database.read_transaction() as connection:
            rows = connection.execute(
                f"SELECT id, alert FROM outbox WHERE sink_id = ? ORDER BY {order} LIMIT ?",
                (self._sink_id, max_count),
            ).fetchall()
        return [
            OutboxEntry(entry_id, msgspec.json.decode(alert, type=Alert))
            for entry_id, alert in rows
        ]

    def read_backlog(self, top_count: int) -> tuple[dict[int, str], list[OutboxEntry]]:
        """Return the severity of every entry by id, and the top entries, both most severe first."""
        with self._database.read_transaction() as connection:
            rows = connection.execute(
                "SELECT id, severity FROM outbox WHERE sink_id = ? ORDER BY severity DESC",
                (self._sink_id,),
            )
            severities = {entry_id: SEVERITY_NAMES[severity] for entry_id, severity in rows}
            return severities, self.read_entries(top_count, by_severity=True)

    def remove_entries(self, entry_ids: Sequence[int], outcome: Outcome) -> None:
        """Count the entries under `outcome`, and clear the journal."""
        with self._database.write_transaction() as connection:
            deleted_count = connection.executemany(
                "DELETE FROM outbox WHERE id = ?", ((entry_id,) for entry_id in entry_ids)
            ).rowcount
            # An entry that was dropped while it was being sent is not lost after all.
            connection.execute(
                f"UPDATE sinks SET {outcome} = {outcome} + ?, dropped = dropped - ?, "
                "journal = NULL WHERE id = ?",
                (len(entry_ids), len(entry_ids) - deleted_count, self._sink_id),
            )
            if entry_ids and outcome != "rejected":
                connection.execute(
                    "UPDATE sinks SET first_failure_at = NULL, last_delivery_at = ? WHERE id = ?",
                    (get_wall_time(), self._sink_id),
                )

    def record_failure(self, message: str) -> None:
        with self._database.write_transaction() as connection:
            connection.execute(
                "UPDATE sinks SET failures = failures + 1, last_error = ?, "
                "first_failure_at = coalesce(first_failure_at, ?) WHERE id = ?",
                (message, get_wall_time(), self._sink_id),
            )

    def save_journal(self, journal: bytes) -> None:
        """Store what is needed to tell after a crash whether the next write took place."""
        with self._database.write_transaction() as connection:
            connection.execute(
                "UPDATE sinks SET journal = ? WHERE id = ?", (journal, self._sink_id)
            )

    def read_journal(self) -> bytes | None:
        with self._database.read_transaction() as connection:
            cursor = connection.execute("SELECT journal FROM sinks WHERE id = ?", (self._sink_id,))
            return cursor.fetchone()[0]


def list_sink_statuses(database: Database) -> list[SinkStatus]:
    """Return the delivery status of each sink. It only reads, so any process may call it."""
    with database.read_transaction() as connection:
        rows = connection.execute(
            "SELECT name, kind, is_active, (SELECT count(*) FROM outbox WHERE sink_id = sinks.id), "
            "delivered, summarised, rejected, dropped, failures, last_error, "
            "first_failure_at, last_delivery_at FROM sinks ORDER BY id"
        ).fetchall()
    return [
        SinkStatus(name, kind, bool(is_active), *values, *map(_to_datetime, (failure, delivery)))
        for name, kind, is_active, *values, failure, delivery in rows
    ]


def _activate_sink(connection: sqlite3.Connection, sink: SinkSpec) -> bool:
    """Return False if there is no sink of that name."""
    cursor = connection.execute(
        "UPDATE sinks SET is_active = TRUE, min_severity = ? WHERE name = ?",
        (SEVERITY_NAMES.index(sink.min_severity), sink.name),
    )
    return cursor.rowcount > 0


def _count_pending(connection: sqlite3.Connection, sink_id: int) -> int:
    cursor = connection.execute("SELECT count(*) FROM outbox WHERE sink_id = ?", (sink_id,))
    return cursor.fetchone()[0]


def _to_datetime(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else to_datetime(microseconds)
