"""Analysts' verdicts. Of those on one incident, the latest that is not undone is current."""

import sqlite3
from collections.abc import Iterable
from copy import replace
from datetime import datetime
from typing import Any

import msgspec

from flowvax.behavior.units import to_datetime
from flowvax.errors import InputError
from flowvax.incidents.alert import Alert
from flowvax.incidents.verdict_scope import create_scope, describe_scope
from flowvax.incidents.verdict_words import parse_verdict
from flowvax.incidents.verdicts import covers_alert
from flowvax.model.verdict import Verdict
from flowvax.storage.database import Database, get_counter, increment_counter
from flowvax.storage.records import StoredVerdict
from flowvax.storage.times import get_wall_time, to_microseconds

MAX_COMMENT_LENGTH = 2_000

# Takes the wall time.
IS_IN_FORCE = (
    "(expires_at IS NULL OR expires_at > ?) AND id = (SELECT max(id) FROM verdicts AS other "
    "WHERE other.incident_id = verdicts.incident_id AND undone_at IS NULL)"
)

_REVISION_COUNTER = "verdict revision"
_VERDICT_DECODER = msgspec.json.Decoder(StoredVerdict)


def get_verdict_revision(database: Database) -> int:
    """Return a number that grows whenever a verdict is added or undone."""
    with database.read_transaction() as connection:
        return get_counter(connection, _REVISION_COUNTER)


def read_active_verdicts(database: Database) -> list[Verdict]:
    """Return the benign and attack verdicts that are in force, oldest first."""
    with database.read_transaction() as connection:
        verdicts = read_verdicts(connection, IS_IN_FORCE, get_wall_time())
    return [
        Verdict(
            incident=verdict.incident_id,
            label=verdict.label,
            scope=verdict.scope,
            family=verdict.family,
            expires_at=verdict.expires_at,
        )
        for verdict in verdicts
        if verdict.label != "unknown"
    ]


def read_verdicts(
    connection: sqlite3.Connection, condition: str, *parameters: Any, order: str = "id"
) -> list[StoredVerdict]:
    """Return the verdicts that meet the SQL `condition`."""
    rows = connection.execute(
        f"SELECT id, undone_at, data FROM verdicts WHERE {condition} ORDER BY {order}", parameters
    )
    return [
        replace(
            _VERDICT_DECODER.decode(data),
            id=verdict_id,
            undone_at=None if undone_at is None else to_datetime(undone_at),
        )
        for verdict_id, undone_at, data in rows
    ]


def insert_verdicts(
    connection: sqlite3.Connection,
    seen_alerts: Iterable[tuple[int, Alert]],
    verdict_text: str,
    comment: str,
    expires_at: datetime | None,
) -> list[StoredVerdict]:
    """Store one batch of verdicts, each on a version of an incident and its alert."""
    if not verdict_text.strip():
        raise InputError("the verdict is empty; write benign, attack or unknown")
    label, family, _ = parse_verdict(verdict_text)
    if len(comment) > MAX_COMMENT_LENGTH:
        raise InputError(
            f"comment must have at most {MAX_COMMENT_LENGTH:,} characters, got {len(comment):,}"
        )
    now = get_wall_time()
    expiry_time = None if expires_at is None else to_microseconds(expires_at)
    if expiry_time is not None and expiry_time <= now:
        raise InputError(f"the expiry must be in the future, got {expires_at}")
    batch_id = increment_counter(connection, _REVISION_COUNTER)
    for version, alert in seen_alerts:
        scope = create_scope(alert)
        verdict = StoredVerdict(
            id=0,  # the row's ID replaces it
            batch_id=batch_id,
            incident_id=alert.incident,
            incident_version=version,
            summary=alert.summary,
            label=label,
            family=None if family == "attack" else family,
            comment=comment,
            created_at=to_datetime(now),
            expires_at=None if expiry_time is None else to_datetime(expiry_time),
            undone_at=None,
            scope=scope,
            scope_description=describe_scope(scope),
        )
        connection.execute(
            "INSERT INTO verdicts VALUES (NULL, ?, ?, ?, ?, ?, NULL, ?)",
            (batch_id, alert.incident, label, now, expiry_time, msgspec.json.encode(verdict)),
        )
    return read_verdicts(connection, "batch_id = ?", batch_id)


def mark_verdicts_undone(
    connection: sqlite3.Connection, condition: str, *parameters: Any
) -> list[StoredVerdict]:
    """Undo the verdicts that meet the SQL `condition`, and return those that were not undone."""
    verdicts = read_verdicts(connection, f"undone_at IS NULL AND {condition}", *parameters)
    now = get_wall_time()
    connection.executemany(
        "UPDATE verdicts SET undone_at = ? WHERE id = ?", ((now, each.id) for each in verdicts)
    )
    increment_counter(connection, _REVISION_COUNTER)
    return [replace(verdict, undone_at=to_datetime(now)) for verdict in verdicts]


def update_review_state(connection: sqlite3.Connection, alert: Alert) -> None:
    """Link the incident whose latest alert is `alert` to its current verdict.

    An incident is unreviewed again when it goes beyond a benign verdict, or outlasts it.
    """
    condition = "incident_id = ? AND undone_at IS NULL"
    verdicts = read_verdicts(connection, condition, alert.incident, order="id DESC LIMIT 1")
    verdict_id = None
    label = None
    if verdicts:
        verdict = verdicts[0]
        verdict_id = verdict.id
        has_expired = verdict.expires_at and (alert.end or alert.time) >= verdict.expires_at
        if verdict.label != "benign" or (covers_alert(verdict.scope, alert) and not has_expired):
            label = verdict.label
    connection.execute(
        "UPDATE incidents SET verdict_id = ?, verdict = ? WHERE id = ?",
        (verdict_id, label, alert.incident),
    )
