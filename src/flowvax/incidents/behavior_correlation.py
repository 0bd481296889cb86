"""From behavior findings to incidents that open, are updated and close, within a budget."""

import heapq
from collections import OrderedDict, deque
from collections.abc import Iterable
from copy import replace
from datetime import UTC, datetime
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec import Struct, field

from flowvax.behavior.finding import MAX_LISTED_VALUES, BehaviorFinding
from flowvax.behavior.units import HOUR
from flowvax.evaluation.flow_rate import SECONDS_PER_DAY
from flowvax.incidents.alert import Alert, State, create_behavior_alert
from flowvax.incidents.correlation import UPDATE_GROWTH_FACTOR, to_optional_datetime
from flowvax.incidents.grouping import MAX_GROUPS_PER_HOUR
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.incident_budget import IncidentBudget

SEVERE_LEVELS = ("high", "critical")
MAX_OPEN_INCIDENTS = 20_000
MAX_LISTED_FINDINGS = 10_000
REMINDER_INTERVAL_SECONDS = 6 * 3_600
# New destinations are collected for this long, so that updates stay few.
MIN_DESTINATION_UPDATE_SECONDS = 600

_MAX_REPORTED_DESTINATIONS = 1_024


class FindingList:
    """The latest version of each finding in a set. The least recently changed are only counted."""

    def __init__(self) -> None:
        self._findings: OrderedDict[str, BehaviorFinding] = OrderedDict()
        self.evicted_count = 0

    def __len__(self) -> int:
        return len(self._findings) + self.evicted_count

    def __contains__(self, finding: BehaviorFinding) -> bool:
        return finding.id in self._findings

    def add_finding(self, finding: BehaviorFinding) -> None:
        self._findings[finding.id] = finding
        self._findings.move_to_end(finding.id)
        if len(self._findings) > MAX_LISTED_FINDINGS:
            self._findings.popitem(last=False)
            self.evicted_count += 1

    def update_findings(self, findings: Iterable[BehaviorFinding]) -> None:
        """Replace each listed finding of which `findings` has a version with later traffic."""
        for finding in findings:
            if finding in self and finding.last_seen > self._findings[finding.id].last_seen:
                self.add_finding(finding)

    def remove_finding(self, finding: BehaviorFinding) -> None:
        self._findings.pop(finding.id, None)

    def get_findings(self) -> list[BehaviorFinding]:
        """Return the findings, highest score first."""
        return sorted(self._findings.values(), key=lambda finding: -finding.score)

    def get_state(self) -> Any:
        return msgspec.to_builtins(list(self._findings.values()))

    def restore_state(self, state: Any) -> None:
        for finding in msgspec.convert(state, list[BehaviorFinding]):
            self.add_finding(finding)


class _Incident(Struct, eq=False):
    """`finding` has the current totals. `peak` is the version that had the highest score.

    An incident that `is_benign` by a verdict takes no finding and raises no update.
    """

    id: str = field(name="id")
    key: tuple[str, str] = field(name="key")  # the kind and the source address when it opened
    finding: BehaviorFinding = field(name="finding")
    peak: BehaviorFinding = field(name="peak")
    open_time: int = field(name="open_time")
    last_activity_time: int = field(name="last_activity_time")
    finding_ids: set[str] = field(name="finding_ids", default_factory=set)
    reported_destinations: set[str] = field(name="reported_destinations", default_factory=set)
    new_destinations: dict[str, None] = field(name="new_destinations", default_factory=dict)
    last_alert: Alert | None = field(name="last_alert", default=None)
    last_alert_time: int = field(name="last_alert_time", default=0)
    is_benign: bool = field(name="is_benign", default=False)
    can_verdict_expire: bool = field(name="can_verdict_expire", default=False)

    def add_finding(self, finding: BehaviorFinding, now: int) -> None:
        if finding.last_seen > self.finding.last_seen:
            self.last_activity_time = now
        if finding.id == self.finding.id or finding.flow_count >= self.finding.flow_count:
            self.finding = finding
        if finding.score >= self.peak.score:
            self.peak = finding
        # A sweep has new destinations all the time, so only its growth is reported.
        is_sweep = finding.kind == "scan" or finding.destination_count > MAX_LISTED_VALUES
        if finding.direction == "outbound" and not is_sweep:
            for address in finding.destinations:
                if address not in self.reported_destinations:
                    self.new_destinations[address] = None

    def has_significant_change(self, now: int) -> bool:
        assert self.last_alert
        if self.is_benign:
            return False
        elapsed_seconds = (now - self.last_alert_time) / 1e6
        is_active = self.last_activity_time > self.last_alert_time
        byte_count = self.finding.src_bytes + self.finding.dst_bytes
        return (
            self.peak.severity != self.last_alert.severity_name
            or self.finding.flow_count >= UPDATE_GROWTH_FACTOR * self.last_alert.flows
            or byte_count > UPDATE_GROWTH_FACTOR * self.last_alert.bytes
            or (bool(self.new_destinations) and elapsed_seconds >= MIN_DESTINATION_UPDATE_SECONDS)
            or (is_active and elapsed_seconds >= REMINDER_INTERVAL_SECONDS)
        )

    def create_alert(self, state: State, now: int) -> Alert:
        finding = self.finding
        self.last_alert = replace(
            create_behavior_alert(
                finding, self.id, state, to_optional_datetime(now) or datetime.now(UTC)
            ),
            score=self.peak.score,
            severity_name=self.peak.severity,
            new_destinations=tuple(self.new_destinations),
            sequence_number=self.last_alert.sequence_number + 1 if self.last_alert else 0,
        )
        self.last_alert_time = now
        if len(self.reported_destinations) > _MAX_REPORTED_DESTINATIONS:
            self.reported_destinations.clear()
        self.reported_destinations.update(finding.destinations, self.new_destinations)
        self.new_destinations.clear()
        return self.last_alert


class BehaviorCorrelator:
    """Gives each behavior finding that `budget` admits an incident of its own.

    An incident closes after `timeout_seconds` without new traffic. With the analyzer's retention
    period as the timeout, a pause in the traffic cannot make the same evidence open a second one.
    Times are in microseconds since 1970.

    Attributes
    ----------
    suppressed
        The findings that the budget has kept from opening an incident.
    standing
        The recurring noise that has not changed, and so opens no incident.
    """

    def __init__(self, budget: IncidentBudget, timeout_seconds: float) -> None:
        self.budget = budget
        self.suppressed = FindingList()
        self.standing = FindingList()
        self.incident_count = 0
        self.alert_count = 0
        self.evicted_count = 0
        self._timeout = round(timeout_seconds * 1e6)
        self._incidents: dict[str, _Incident] = {}
        self._by_finding_id: dict[str, _Incident] = {}
        self._by_kind_and_source: dict[tuple[str, str], list[_Incident]] = {}
        self._recent_incidents: deque[_Incident] = deque(maxlen=MAX_OPEN_INCIDENTS)

    @property
    def open_count(self) -> int:
        return len(self._incidents)

    def get_incident_id(self, finding: BehaviorFinding) -> str | None:
        """Return the ID of the open incident that `finding` belongs to, if there is one."""
        incident = self._by_finding_id.get(finding.id)
        return incident.id if incident and not incident.is_benign else None

    def get_open_findings(self) -> dict[str, BehaviorFinding]:
        """Return the current finding of each open incident, by the incident's ID."""
        return {key: incident.finding for key, incident in self._incidents.items()}

    def apply_verdicts(self, verdicts: VerdictSet, now: int) -> list[Alert]:
        """Mark the incidents with a benign verdict. Return an update of each that has lost one.

        After an expiry the incident stays marked, so that its traffic opens a new one.
        """
        alerts = []
        for incident in self._incidents.values():
            if verdict := verdicts.get_benign_verdict(incident.id):
                incident.is_benign = True
                incident.can_verdict_expire = verdict.expires_at is not None
            elif incident.is_benign and (
                incident.id in verdicts.by_incident or not incident.can_verdict_expire
            ):
                incident.is_benign = False
                alerts.append(incident.create_alert("update", now))
        self.alert_count += len(alerts)
        return alerts

    def add_findings(self, findings: Iterable[BehaviorFinding], now: int) -> list[Alert]:
        """Take the findings that have changed by `now`, and return the alerts that are due."""
        alerts = self._close_expired_incidents(now)
        for finding in sorted(findings, key=lambda finding: -finding.score):
            incident = self._find_incident(finding)
            if (incident is None or incident.is_benign) and self._is_admitted(finding, now):
                if incident:  # its verdict does not cover the finding
                    alerts.append(self._close_incident(incident, now))
                incident = self._open_incident(finding, now, incident)
                alerts.append(incident.create_alert("open", now))
            if incident is None or incident.is_benign:
                (self.standing if finding.is_standing else self.suppressed).add_finding(finding)
                continue
            incident.add_finding(finding, now)
            incident.finding_ids.add(finding.id)
            self._by_finding_id[finding.id] = incident
            self.suppressed.remove_finding(finding)
            self.standing.remove_finding(finding)
        for incident in self._incidents.values():
            if incident.has_significant_change(now):
                alerts.append(incident.create_alert("update", now))
        self.alert_count += len(alerts)
        return alerts

    def close_incidents(self, now: int) -> list[Alert]:
        """Close every open incident, at the end of the input."""
        alerts = [self._close_incident(incident, now) for incident in [*self._incidents.values()]]
        self.alert_count += len(alerts)
        return alerts

    def get_state(self) -> dict[str, Any]:
        """Return the incidents that are open or count against the budget, as JSON values."""
        incidents = list(dict.fromkeys([*self._incidents.values(), *self._recent_incidents]))
        indices = {incident: index for index, incident in enumerate(incidents)}
        return {
            "incidents": msgspec.to_builtins(incidents),
            "open_count": self.open_count,
            "recent_indices": [indices[incident] for incident in self._recent_incidents],
            "suppressed": self.suppressed.get_state(),
            "standing": self.standing.get_state(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from `state`. The correlator must be new."""
        incidents = msgspec.convert(state["incidents"], list[_Incident])
        for incident in incidents[: state["open_count"]]:
            self._index_incident(incident)
        self._recent_incidents.extend(incidents[index] for index in state["recent_indices"])
        self.suppressed.restore_state(state["suppressed"])
        self.standing.restore_state(state["standing"])

    def _index_incident(self, incident: _Incident) -> None:
        self._incidents[incident.id] = incident
        self._by_kind_and_source.setdefault(incident.key, []).append(incident)
        self._by_finding_id.update(dict.fromkeys(incident.finding_ids, incident))

    def _find_incident(self, finding: BehaviorFinding) -> _Incident | None:
        """A finding gets a new ID when the analyzer regroups it, as when a beacon adds a server."""
        if finding.id in self._by_finding_id:
            return self._by_finding_id[finding.id]
        for incident in self._by_kind_and_source.get((finding.kind, finding.src_ip), ()):
            if _is_same_traffic(incident.finding, finding):
                return incident
        return None

    def _is_admitted(self, finding: BehaviorFinding, now: int) -> bool:
        recent = self._recent_incidents
        if (
            len(recent) >= MAX_GROUPS_PER_HOUR
            and now - recent[-MAX_GROUPS_PER_HOUR].open_time < HOUR
        ):
            return False
        if finding.severity in SEVERE_LEVELS:
            return True
        is_low = finding.severity == "low"
        if (is_low and finding.is_standing) or finding.score < self.budget.min_score:
            return False
        # A budget below 1 is one incident in a longer window.
        window_days = max(1, 1 / self.budget.incidents_per_day)
        capacity = max(1, int(self.budget.incidents_per_day))
        while recent and now - recent[0].open_time >= window_days * SECONDS_PER_DAY * 1e6:
            recent.popleft()
        if is_low:
            return len(recent) < capacity
        return sum(incident.peak.score >= finding.score for incident in recent) < capacity

    def _open_incident(
        self, finding: BehaviorFinding, now: int, predecessor: _Incident | None
    ) -> _Incident:
        # The same input gives the same IDs, so that a SIEM can drop the repeats of a second run.
        identity = f"{finding.id} {finding.last_seen.date()}"
        if predecessor:
            identity += f" {predecessor.id}"
        incident_id = blake2b(identity.encode(), digest_size=6).hexdigest()
        incident = _Incident(
            incident_id, (finding.kind, finding.src_ip), finding, finding, now, now
        )
        self._index_incident(incident)
        self._recent_incidents.append(incident)
        self.incident_count += 1
        return incident

    def _close_expired_incidents(self, now: int) -> list[Alert]:
        alerts = []
        for incident in [*self._incidents.values()]:
            expiry_time = incident.last_activity_time + self._timeout
            if expiry_time <= now:
                alerts.append(self._close_incident(incident, expiry_time))
        excess_count = len(self._incidents) - MAX_OPEN_INCIDENTS
        for incident in heapq.nsmallest(
            excess_count, self._incidents.values(), key=lambda item: item.last_activity_time
        ):
            alerts.append(self._close_incident(incident, now))
            self.evicted_count += 1
        return alerts

    def _close_incident(self, incident: _Incident, now: int) -> Alert:
        del self._incidents[incident.id]
        for finding_id in incident.finding_ids:
            del self._by_finding_id[finding_id]
        self._by_kind_and_source[incident.key].remove(incident)
        if not self._by_kind_and_source[incident.key]:
            del self._by_kind_and_source[incident.key]
        return incident.create_alert("close", now)


def _is_same_traffic(old: BehaviorFinding, new: BehaviorFinding) -> bool:
    """Return whether two findings of one kind and source share a destination and a port."""
    if old.name and new.name and old.name != new.name:
        return False
    # A beacon that starts beside a single server's may look like a rotation, but is another one.
    if old.evidence.get("server_count") == 1 and new.evidence.get("server_count", 1) != 1:
        return False
    has_common_port = old.ports == new.ports or not set(old.ports).isdisjoint(new.ports)
    return has_common_port and not set(old.destinations).isdisjoint(new.destinations)
