"""Writing and listing incidents."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from copy import replace
from hashlib import blake2b
from typing import Any

import msgspec

from flowvax.behavior.finding import BehaviorFinding
from flowvax.errors import InputError, format_name_list, quote_name
from flowvax.incidents.alert import SEVERITY_NAMES, Alert, create_behavior_alert
from flowvax.storage.database import IN_LIST, encode_list
from flowvax.storage.history import normalize_endpoint
from flowvax.storage.records import (
    STATUSES,
    UNREVIEWED,
    Incident,
    IncidentFilter,
    Order,
    Origin,
    QueueCounts,
    Status,
)
from flowvax.storage.times import get_wall_time, to_microseconds
from flowvax.storage.verdicts import read_verdicts, update_review_state

MAX_ALERTS_PER_INCIDENT = 20  # besides the first, and as many versions that were not raised
MAX_SEARCH_WORDS = 32

_ORDER_CLAUSES: dict[Order, str] = {
    "rank": "severity DESC, score DESC, last_seen DESC, id",
    "newest": "last_seen DESC, id",
    "oldest": "last_seen, id DESC",
}
_REVIEW_STATES = (UNREVIEWED, "benign", "attack", "unknown")
_ALERTS = "incidents JOIN alerts ON incident = number"
_LATEST_ALERTS = f"{_ALERTS} AND alerts.version = incidents.version"
_ALERT_DECODER = msgspec.json.Decoder(Alert)
_UPSERT = """
    INSERT INTO incidents (
        id, status, version, kind, severity, score, open_time, first_seen, last_seen, updated_at,
        origin, finding_id, search_text
    )
    VALUES (?, ?, 1, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET
        status = excluded.status, version = version + 1, severity = excluded.severity,
        score = excluded.score, first_seen = min(first_seen, excluded.first_seen),
        last_seen = excluded.last_seen, updated_at = excluded.updated_at,
        finding_id = excluded.finding_id, search_text = excluded.search_text
    RETURNING number, version, verdict_id
"""


class NotFoundError(InputError):
    """No incident has the given ID."""


def write_alert(
    connection: sqlite3.Connection,
    alert: Alert,
    status: Status,
    origin: Origin = "detect",
    *,
    is_raised: bool = False,
) -> None:
    """Store `alert` as the next version of its incident, unless that would change nothing."""
    data = msgspec.json.encode(alert)
    query = f"SELECT status, data FROM {_LATEST_ALERTS} WHERE id = ?"
    if connection.execute(query, (alert.incident,)).fetchone() == (status, data):
        return
    endpoints = _list_endpoints(alert)
    ports = alert.finding.ports if alert.finding else alert.ports.top + alert.ports.further
    words = (alert.incident, alert.summary, *endpoints, *ports)
    ((number, version, verdict_id),) = connection.execute(
        _UPSERT,
        (
            alert.incident,
            status,
            alert.kind,
            SEVERITY_NAMES.index(alert.severity_name),
            alert.score,
            to_microseconds(alert.time),
            to_microseconds(alert.start or alert.time),
            to_microseconds(alert.end or alert.time),
            get_wall_time(),
            origin,
            alert.finding.id if alert.finding else None,
            " ".join(map(str, words)).lower(),
        ),
    )
    connection.execute("INSERT INTO alerts VALUES (?, ?, ?, ?)", (number, version, is_raised, data))
    if version > MAX_ALERTS_PER_INCIDENT + 1:
        connection.execute(
            "DELETE FROM alerts WHERE rowid IN (SELECT rowid FROM alerts WHERE incident = ? "
            "AND is_raised = ? AND version > 1 ORDER BY version DESC LIMIT -1 OFFSET ?)",
            (number, is_raised, MAX_ALERTS_PER_INCIDENT),
        )
    connection.executemany(
        "INSERT OR IGNORE INTO incident_endpoints VALUES (?, ?)",
        ((endpoint, number) for endpoint in endpoints),
    )
    if verdict_id is not None:
        update_review_state(connection, alert)


def compute_row_id(*identity: object) -> str:
    """Return an ID in the form of an incident's, for a finding that has none."""
    return blake2b(repr(identity).encode(), digest_size=6).hexdigest()


def write_hunted_finding(
    connection: sqlite3.Connection, finding: BehaviorFinding, status: Status
) -> Alert | None:
    """Add `finding`, or update its row. Return None if a stored incident already shows it all."""
    time_range = (to_microseconds(finding.first_seen), to_microseconds(finding.last_seen))
    row_id = compute_row_id(finding.id, time_range)
    stored = connection.execute(
        "SELECT id, origin, status, verdict_id, first_seen, last_seen FROM incidents "
        "WHERE finding_id = ? AND last_seen >= ? AND first_seen <= ? "
        "AND (origin = 'hunt' OR status IN ('open', 'closed')) "
        "ORDER BY origin = 'hunt' DESC, last_seen DESC",
        (finding.id, *time_range),
    ).fetchone()
    if stored:
        stored_id, origin, stored_status, verdict_id, first_seen, last_seen = stored
        is_contained = first_seen <= time_range[0] and time_range[1] <= last_seen
        if is_contained and (origin == "detect" or (first_seen, last_seen) != time_range):
            return None
        if origin == "hunt":
            row_id = stored_id
            if status == "silenced" and verdict_id is not None:
                status = stored_status  # it stays among the reviewed incidents
    alert = create_behavior_alert(finding, row_id, "close", finding.last_seen)
    write_alert(connection, alert, status, origin="hunt")
    return alert


def refresh_incidents(
    connection: sqlite3.Connection, findings: Mapping[str, BehaviorFinding]
) -> list[Alert]:
    """Store the `findings`, by incident ID, that have changed too little to raise an alert."""
    alerts = []
    for incident in read_incidents(connection, list(findings)):
        finding = findings[incident.id]
        if finding != incident.alert.finding:
            alert = replace(
                create_behavior_alert(finding, incident.id, "update", finding.last_seen),
                score=max(finding.score, incident.alert.score),
                severity_name=incident.alert.severity_name,
                sequence_number=incident.alert.sequence_number,
            )
            write_alert(connection, alert, "open")
            alerts.append(alert)
    return alerts


def delete_superseded_rows(connection: sqlite3.Connection, finding: BehaviorFinding) -> None:
    """Delete the rows without a verdict that list `finding`, which an incident now holds."""
    connection.execute(
        "DELETE FROM incidents WHERE finding_id = ? AND verdict_id IS NULL AND CASE origin "
        "WHEN 'hunt' THEN last_seen >= ? AND first_seen <= ? "
        "ELSE status NOT IN ('open', 'closed') END",
        (finding.id, to_microseconds(finding.first_seen), to_microseconds(finding.last_seen)),
    )


def select_incident_ids(
    connection: sqlite3.Connection,
    incident_filter: IncidentFilter,
    order: Order,
    limit: int = -1,
    offset: int = 0,
) -> list[str]:
    _check_choices("order", [order], list(_ORDER_CLAUSES))
    source, parameters = _build_source(incident_filter)
    rows = connection.execute(
        f"SELECT id FROM {source} ORDER BY {_ORDER_CLAUSES[order]} LIMIT ? OFFSET ?",
        (*parameters, limit, offset),
    )
    return [incident_id for (incident_id,) in rows]


def count_matches(connection: sqlite3.Connection, incident_filter: IncidentFilter) -> int:
    source, parameters = _build_source(incident_filter)
    return connection.execute(f"SELECT count(*) FROM {source}", parameters).fetchone()[0]


def count_by_status(connection: sqlite3.Connection) -> QueueCounts:
    totals = dict.fromkeys(STATUSES, 0)
    unreviewed_totals = dict.fromkeys(STATUSES, 0)
    kinds = set()
    for status, verdict, kind, count in connection.execute(
        "SELECT status, verdict, kind, count(*) FROM incidents GROUP BY status, verdict, kind"
    ):
        totals[status] += count
        if verdict is None:
            unreviewed_totals[status] += count
        kinds.add(kind)
    return QueueCounts(totals, unreviewed_totals, tuple(sorted(kinds)))


def read_incidents(connection: sqlite3.Connection, incident_ids: Sequence[str]) -> list[Incident]:
    """Return those of the incidents that exist, in the order of `incident_ids`."""
    rows = connection.execute(
        "SELECT id, status, incidents.version, origin, data, verdict_id, verdict IS NOT NULL "
        f"FROM {_LATEST_ALERTS} WHERE id {IN_LIST}",
        (encode_list(incident_ids),),
    ).fetchall()
    verdict_ids = encode_list(verdict_id for *_, verdict_id, _ in rows)
    verdicts = {each.id: each for each in read_verdicts(connection, f"id {IN_LIST}", verdict_ids)}
    incidents = {
        incident_id: Incident(
            id=incident_id,
            status=status,
            version=version,
            origin=origin,
            alert=_ALERT_DECODER.decode(data),
            verdict=verdicts.get(verdict_id),
            is_reviewed=bool(is_reviewed),
        )
        for incident_id, status, version, origin, data, verdict_id, is_reviewed in rows
    }
    return [incidents[incident_id] for incident_id in incident_ids if incident_id in incidents]


def read_incident(connection: sqlite3.Connection, incident_id: str) -> Incident:
    incidents = read_incidents(connection, [incident_id])
    if not incidents:
        raise NotFoundError(f"no incident has the ID {quote_name(incident_id)}")
    return incidents[0]


def read_raised_alerts(connection: sqlite3.Connection, incident_id: str) -> tuple[Alert, ...]:
    """Return the stored alerts that the sensor raised for an incident, oldest first."""
    query = f"SELECT data FROM {_ALERTS} WHERE id = ? AND is_raised ORDER BY alerts.version"
    return tuple(
        _ALERT_DECODER.decode(data) for (data,) in connection.execute(query, (incident_id,))
    )


def read_version(
    connection: sqlite3.Connection, incident_id: str, version: int | None
) -> tuple[int, Alert]:
    """Return `version` of an incident, by default the latest, and its alert."""
    incident = read_incident(connection, incident_id)
    if version is None or version == incident.version:
        return incident.version, incident.alert
    query = f"SELECT alerts.version, data FROM {_ALERTS} WHERE id = ?"
    versions = dict(connection.execute(query, (incident_id,)))
    if version not in versions:
        raise InputError(
            f"incident {incident_id} is at version {incident.version}, and version {version} is "
            "not stored. Look at it again, and then repeat the verdict."
        )
    return version, _ALERT_DECODER.decode(versions[version])


def _list_endpoints(alert: Alert) -> list[str]:
    endpoints = [*alert.sources.top, *alert.destinations.top]
    endpoints += [*alert.sources.further, *alert.destinations.further]
    if finding := alert.finding:
        endpoints += [*finding.sources, *finding.destinations, *finding.names]
    if alert.name:
        endpoints += [alert.name, alert.name.removeprefix("*.")]
    return list(dict.fromkeys(endpoint.lower() for endpoint in endpoints))


def _build_source(incident_filter: IncidentFilter) -> tuple[str, list[Any]]:
    """Return SQL to follow FROM. A unary plus keeps SQLite on the index that gives the order."""
    _check_choices("status", incident_filter.statuses, STATUSES)
    _check_choices("verdict", incident_filter.verdicts, _REVIEW_STATES)
    terms: list[tuple[str, Any]] = []
    for column, values in (
        ("+status", incident_filter.statuses),
        (f"coalesce(verdict, '{UNREVIEWED}')", incident_filter.verdicts),
        ("+kind", incident_filter.kinds),
    ):
        if values:
            terms.append((f"{column} {IN_LIST}", encode_list(values)))
    if incident_filter.min_severity:
        _check_choices("severity", [incident_filter.min_severity], SEVERITY_NAMES)
        terms.append(("+severity >= ?", SEVERITY_NAMES.index(incident_filter.min_severity)))
    if incident_filter.host:
        has_endpoint = "number IN (SELECT incident FROM incident_endpoints WHERE endpoint = ?)"
        terms.append((has_endpoint, normalize_endpoint(incident_filter.host)))
    if incident_filter.since:
        terms.append(("+last_seen >= ?", to_microseconds(incident_filter.since)))
    if incident_filter.until:
        terms.append(("+first_seen <= ?", to_microseconds(incident_filter.until)))
    words = incident_filter.search.lower().split()
    if len(words) > MAX_SEARCH_WORDS:
        raise InputError(f"a search takes at most {MAX_SEARCH_WORDS} words, got {len(words):,}")
    terms += [("instr(search_text, ?)", word) for word in words]
    # No index holds the text, and one scan is faster than a lookup for each index entry.
    table = "incidents NOT INDEXED" if words else "incidents"
    condition = " AND ".join(term for term, _ in terms) or "1"
    return f"{table} WHERE {condition}", [value for _, value in terms]


def _check_choices(name: str, values: Iterable[str], choices: Sequence[str]) -> None:
    for value in values:
        if value not in choices:
            raise InputError(
                f"{name} must be one of {format_name_list(choices)}, got {quote_name(value)}"
            )
