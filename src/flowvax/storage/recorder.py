"""Writes what a sensor observes to the database."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl

from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.observations import INPUT_SCHEMA, convert_flows
from flowvax.behavior.units import MINUTE
from flowvax.counters import Counts
from flowvax.incidents.alert import Alert, create_behavior_alert
from flowvax.incidents.behavior_monitor import BehaviorMonitor
from flowvax.storage.database import Database
from flowvax.storage.flows import RowFormatter, limit_flows, write_finding_details, write_flows
from flowvax.storage.health import write_health
from flowvax.storage.incidents import (
    compute_row_id,
    delete_superseded_rows,
    refresh_incidents,
    write_alert,
)
from flowvax.storage.records import HealthSample, Status
from flowvax.storage.retention import RetentionPolicy, prune_database
from flowvax.storage.times import get_wall_time
from flowvax.storage.traffic import append_traffic, summarize_traffic

# Retention, and changes to findings that raised no alert, wait for a full write.
FULL_WRITE_INTERVAL = MINUTE
MAX_DETAILS_PER_WRITE = 100  # the others wait, so that a burst of findings cannot stall the sensor

_MAX_BUFFERED_FLOWS = 1 << 18

type _ListedFindings = dict[str, tuple[BehaviorFinding, Status]]  # by finding ID


class StateRecorder:
    """Buffers a sensor's output until `write`, whose transaction may be the caller's.

    The buffers are cleared when that transaction commits, so a failed one can be repeated. Add
    nothing between `write` and the commit.

    Parameters
    ----------
    database
        The state directory's database.
    format_training_rows
        Formats the flows of incidents for retraining. Without it, only their endpoints and sizes
        are stored.
    retention
        The limits of age and size.
    """

    def __init__(
        self,
        database: Database,
        format_training_rows: RowFormatter | None = None,
        retention: RetentionPolicy | None = None,
    ) -> None:
        self._database = database
        self._format_training_rows = format_training_rows
        self._retention = retention or RetentionPolicy()
        self._written_findings: _ListedFindings = {}
        self._alerts_without_details: dict[str, Alert] = {}  # by incident ID
        self._full_write_time = 0
        self._health: HealthSample | None = None
        self._clear_buffers()

    def add_alerts(self, alerts: Iterable[Alert]) -> None:
        self._alerts += alerts

    def add_incident_flows(self, rows: pl.DataFrame, incident_ids: list[str]) -> None:
        """Add scored `rows`, each of which belongs to the incident with that ID."""
        rows, incident_ids = limit_flows(rows, incident_ids, self._flow_counts)
        if rows.height:
            self._incident_flows.append(rows)
            self._incident_ids += incident_ids

    def add_traffic(self, flows: pl.DataFrame) -> None:
        """Add canonical `flows` to the history of their hosts and destinations."""
        if flows.height:
            self._flows.append(flows.select(name for name in INPUT_SCHEMA if name in flows))
            self._buffered_flow_count += flows.height
        if self._buffered_flow_count >= _MAX_BUFFERED_FLOWS:
            self._summarize_flows()

    def set_health(self, sample: HealthSample) -> None:
        self._health = sample

    def write(self, monitor: BehaviorMonitor | None = None, *, is_final: bool = False) -> None:
        """Write the buffers, and the findings of `monitor`. With `is_final`, postpone nothing."""
        now = get_wall_time()
        is_full = is_final or abs(now - self._full_write_time) >= FULL_WRITE_INTERVAL
        self._summarize_flows()
        with self._database.write_transaction() as connection:
            written_findings = dict(self._written_findings)
            pending_alerts = dict(self._alerts_without_details)
            self._write_buffers(connection)
            if monitor:
                alerts = self._alerts + _write_findings(
                    connection, monitor, written_findings, is_full
                )
                if is_full:
                    alerts += refresh_incidents(connection, monitor.correlator.get_open_findings())
                pending_alerts |= {alert.incident: alert for alert in alerts if alert.finding}
                _write_details(connection, monitor, pending_alerts, is_final)
            if is_full:
                prune_database(connection, self._retention, now)

            def record_commit() -> None:
                self._clear_buffers()
                self._written_findings = written_findings
                self._alerts_without_details = pending_alerts
                if is_full:
                    self._full_write_time = now

            self._database.call_after_commit(record_commit)

    def _clear_buffers(self) -> None:
        self._alerts: list[Alert] = []
        self._incident_flows: list[pl.DataFrame] = []
        self._incident_ids: list[str] = []
        self._flow_counts: Counter[str] = Counter()
        self._flows: list[pl.DataFrame] = []
        self._buffered_flow_count = 0
        self._traffic: list[pl.DataFrame] = []
        self._health = None

    def _summarize_flows(self) -> None:
        if self._flows:
            flows = pl.concat(self._flows, how="diagonal_relaxed")
            self._traffic.append(summarize_traffic([convert_flows(flows, Counts())]))
            self._flows = []
            self._buffered_flow_count = 0

    def _write_buffers(self, connection: sqlite3.Connection) -> None:
        for alert in self._alerts:
            if alert.finding:
                delete_superseded_rows(connection, alert.finding)
            status: Status = "closed" if alert.state == "close" else "open"
            write_alert(connection, alert, status, is_raised=True)
        if self._incident_flows:
            rows = pl.concat(self._incident_flows, how="diagonal_relaxed")
            write_flows(connection, rows, self._incident_ids, self._format_training_rows)
        for totals in self._traffic:
            append_traffic(connection, totals)
        if self._health:
            write_health(connection, self._health)


def _list_findings(monitor: BehaviorMonitor) -> Iterator[tuple[BehaviorFinding, Status]]:
    for finding in monitor.correlator.suppressed.get_findings():
        yield finding, "suppressed"
    for finding in monitor.correlator.standing.get_findings():
        yield finding, "standing"
    for finding in monitor.silenced.get_findings():
        yield finding, "silenced"


def _write_findings(
    connection: sqlite3.Connection,
    monitor: BehaviorMonitor,
    written_findings: _ListedFindings,
    includes_changes: bool,
) -> list[Alert]:
    """Write the findings that opened no incident, and update `written_findings`."""
    listed = {finding.id: (finding, status) for finding, status in _list_findings(monitor)}
    for finding_id in written_findings.keys() - listed.keys():
        finding, _ = written_findings.pop(finding_id)
        if monitor.correlator.get_incident_id(finding):
            delete_superseded_rows(connection, finding)
    alerts = []
    for finding, status in listed.values():
        written_finding, written_status = written_findings.get(finding.id, (None, None))
        if status != written_status or (includes_changes and finding is not written_finding):
            row_id = compute_row_id(finding.id)
            alerts.append(create_behavior_alert(finding, row_id, "open", finding.last_seen))
            write_alert(connection, alerts[-1], status)
            written_findings[finding.id] = (finding, status)
    return alerts


def _write_details(
    connection: sqlite3.Connection,
    monitor: BehaviorMonitor,
    pending_alerts: dict[str, Alert],
    is_final: bool,
) -> None:
    """Write the details of the strongest `pending_alerts`, and remove those."""
    alerts = sorted(pending_alerts.values(), key=lambda alert: -alert.score)
    if not is_final:
        alerts = alerts[:MAX_DETAILS_PER_WRITE]
    write_finding_details(connection, monitor.analyzer, alerts)
    for alert in alerts:
        del pending_alerts[alert.incident]
