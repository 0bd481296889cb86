"""From flow findings to incidents that open, are updated and close."""

import heapq
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from copy import replace
from datetime import UTC, datetime
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple, cast

import msgspec
from msgspec import Struct, field

from flowvax.behavior.units import SECOND, to_datetime
from flowvax.incidents.alert import (
    MAX_SCOPE_VALUES,
    SEVERITY_NAMES,
    TOP_VALUE_COUNT,
    Alert,
    DistinctValueSummary,
    State,
)
from flowvax.incidents.finding import UNKNOWN_FAMILY, Evidence, Finding
from flowvax.incidents.grouping import MAX_GROUPS_PER_HOUR, Group, IncidentGrouper, OpeningLimiter
from flowvax.schema.flow import MISSING_TIME
from flowvax.sources.rules import Direction

# An update needs a significant change: this many times the flows, a new family or outside
# destination, or more activity after REMINDER_INTERVAL_SECONDS.
UPDATE_GROWTH_FACTOR = 10
MIN_UPDATE_INTERVAL_SECONDS = 60
REMINDER_INTERVAL_SECONDS = 3_600
# The distinct addresses and ports that all open incidents together keep.
MAX_DISTINCT_VALUES = 1_000_000

_OVERFLOW_REASON = (
    f"More than {MAX_GROUPS_PER_HOUR} incidents opened within the hour, so this one summarizes the "
    "further flows. The hosts with the highest scores are listed first."
)
_MIN_SUSTAINED_FLOWS = 10
_MIN_FAMILY_FRACTION = 0.1
_MAX_TIMESTAMP = 250_000_000_000_000_000  # microseconds; `datetime` can still hold it

# Returns the evidence of the findings at the given indices of a batch.
type EvidenceProvider = Callable[[list[int]], Sequence[Evidence]]


def to_optional_datetime(microseconds: int) -> datetime | None:
    """Return None for MISSING_TIME. Other times are clipped to the range of `datetime`."""
    if microseconds == MISSING_TIME:
        return None
    return to_datetime(min(max(microseconds, 0), _MAX_TIMESTAMP))


class _PendingAlert(NamedTuple):
    """An alert that lacks only its finding's evidence, which is computed once for each batch."""

    top_finding: Finding
    build_alert: Callable[..., Alert]
    reasons: tuple[str, ...] = ()  # these precede the finding's


class _Incident(Struct, eq=False):
    id: str = field(name="id")
    group: Group = field(name="group")
    top_finding: Finding = field(name="top_finding")
    first_seen: int = field(name="first_seen")
    last_seen: int = field(name="last_seen")
    last_alert_time: int = field(name="last_alert_time")
    last_alert_flow_count: int = field(name="last_alert_flow_count")
    last_finding_time: int = field(name="last_finding_time", default=0)
    has_scheduled_update: bool = field(name="has_scheduled_update", default=False)
    flow_count: int = field(name="flow_count", default=0)
    packet_count: int = field(name="packet_count", default=0)
    byte_count: int = field(name="byte_count", default=0)
    src_bytes: int = field(name="src_bytes", default=0)
    has_portless_flows: bool = field(name="has_portless_flows", default=False)
    # The score, source and destination of an overflow incident's highest-scoring flows.
    top_flows: list[tuple[float, str, str]] = field(name="top_flows", default_factory=list)
    sources: Counter[str] = field(name="sources", default_factory=Counter)
    destinations: Counter[str] = field(name="destinations", default_factory=Counter)
    ports: Counter[str] = field(name="ports", default_factory=Counter)
    families: Counter[str] = field(name="families", default_factory=Counter)
    directions: Counter[str] = field(name="directions", default_factory=Counter)

    @property
    def family(self) -> str:
        """The most common named family, if enough of the flows have it."""
        for name, flow_count in self.families.most_common(2):
            if name != UNKNOWN_FAMILY and flow_count >= _MIN_FAMILY_FRACTION * self.flow_count:
                return name
        return UNKNOWN_FAMILY

    @property
    def severity_name(self) -> str:
        """High for a known family with many flows or an upload, and medium for one of the two."""
        has_family = self.family != UNKNOWN_FAMILY
        is_substantial = self.flow_count >= _MIN_SUSTAINED_FLOWS or self.top_finding.is_upload
        return SEVERITY_NAMES[has_family + is_substantial]

    @property
    def distinct_value_count(self) -> int:
        return len(self.sources) + len(self.destinations) + len(self.ports)

    def add_totals(self, finding: Finding) -> None:
        self.flow_count += finding.flow_count
        self.packet_count += finding.packet_count
        self.byte_count += finding.byte_count
        self.src_bytes += finding.src_bytes
        self.has_portless_flows |= not finding.ports
        if self.group.is_overflow and finding.src_ip and finding.destinations:
            self.top_flows.append((finding.score, finding.src_ip, finding.destinations[0]))
            self.top_flows = heapq.nlargest(TOP_VALUE_COUNT, self.top_flows)
        self.directions[finding.direction or ""] += finding.flow_count
        self.families[finding.family] += finding.flow_count
        if finding.first_seen != MISSING_TIME:
            if self.first_seen == MISSING_TIME or finding.first_seen < self.first_seen:
                self.first_seen = finding.first_seen
            self.last_seen = max(self.last_seen, finding.last_seen)
        if finding.score > self.top_finding.score:
            self.top_finding = finding

    def prepare_alert(self, state: State, now: int) -> _PendingAlert:
        time = None
        if self.last_seen != MISSING_TIME:
            time = to_optional_datetime(self.last_seen + now - self.last_finding_time)
        build_alert = partial(
            Alert,
            incident=self.id,
            state=state,
            time=time or datetime.now(UTC),
            start=to_optional_datetime(self.first_seen),
            end=to_optional_datetime(self.last_seen),
            direction=cast(Direction | None, self.directions.most_common(1)[0][0] or None),
            family=self.family,
            families=dict(self.families.most_common()),
            flows=self.flow_count,
            packets=self.packet_count,
            bytes=self.byte_count,
            sources=_summarize_values(self.sources, [source for _, source, _ in self.top_flows]),
            destinations=_summarize_values(
                self.destinations, [peer for *_, peer in self.top_flows]
            ),
            ports=_summarize_values(self.ports),
            score=self.top_finding.score,
            severity_name=self.severity_name,
            src_bytes=self.src_bytes,
            has_portless_flows=self.has_portless_flows,
        )
        reasons = (_OVERFLOW_REASON,) if self.group.is_overflow else ()
        return _PendingAlert(self.top_finding, build_alert, reasons)


class AlertCorrelator:
    """Puts every finding in exactly one incident, whose last alert has its totals."""

    def __init__(self, quiet_seconds: float) -> None:
        self.incident_count = 0
        self.alert_count = 0
        self._grouper = IncidentGrouper(quiet_seconds)
        self._incidents: dict[Group, _Incident] = {}
        self._scheduled_updates: list[tuple[int, int, Group]] = []  # a heap, by due time
        self._scheduled_count = 0  # breaks ties in that heap
        self._now = MISSING_TIME
        self._distinct_value_count = 0

    @property
    def open_count(self) -> int:
        return len(self._incidents)

    @property
    def evicted_count(self) -> int:
        return self._grouper.evicted_count

    def add_findings(
        self, findings: Sequence[Finding], get_evidence: EvidenceProvider | None = None
    ) -> tuple[list[Alert], list[str]]:
        """Take findings in order of event time. Return the alerts, and each finding's incident.

        `get_evidence` is asked only about findings that lack evidence and may be shown.
        """
        pending: list[_PendingAlert] = []
        incidents = []
        for finding in findings:
            pending += self._advance_clock(finding.event_time)
            incident = self._find_incident(finding)
            is_new = not incident.flow_count
            has_changed = self._update_incident(incident, finding)
            if is_new:
                pending.append(incident.prepare_alert("open", self._now))
            elif has_changed and not incident.has_scheduled_update:
                self._schedule_update(incident)
            incidents.append(incident)
        if get_evidence:
            shown = [alert.top_finding for alert in pending]
            shown += [incident.top_finding for incident in dict.fromkeys(incidents)]
            _fill_evidence(findings, shown, get_evidence)
        return self._build_alerts(pending), [incident.id for incident in incidents]

    def advance_time(self, now: int) -> list[Alert]:
        """Return the alerts that are due because the stream's time has reached `now`."""
        return self._build_alerts(self._advance_clock(now))

    def close_incidents(self) -> list[Alert]:
        """Close every open incident, at the end of the input."""
        groups = list(self._incidents)
        return self._build_alerts(self._close_incident(group, self._now) for group in groups)

    def close_listed_incidents(self, incident_ids: Container[str]) -> list[Alert]:
        """Close the open incidents among `incident_ids`, so that no further flow joins them."""
        groups = [group for group, each in self._incidents.items() if each.id in incident_ids]
        for group in groups:
            self._grouper.remove_group(group)
        return self._build_alerts(self._close_incident(group, self._now) for group in groups)

    def get_state(self) -> dict[str, Any]:
        """Return the open incidents and the clock, as JSON values."""
        activity_ranks = {group: rank for rank, group in enumerate(self._grouper.open_groups)}
        return {
            "now": self._now,
            "limiter": msgspec.to_builtins(self._grouper.limiter),
            "incidents": msgspec.to_builtins(list(self._incidents.values())),
            "activity_ranks": [activity_ranks[group] for group in self._incidents],
            "updates": [
                (due_time, activity_ranks[group])
                for due_time, _, group in sorted(self._scheduled_updates)
                if group in activity_ranks
            ],
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from `state`. The correlator must be new."""
        self._now = state["now"]
        self._grouper.limiter = msgspec.convert(state["limiter"], OpeningLimiter)
        incidents = msgspec.convert(
            state["incidents"], list[_Incident], dec_hook=lambda _, counts: Counter(counts)
        )
        self._incidents = {incident.group: incident for incident in incidents}
        groups = dict(zip(state["activity_ranks"], self._incidents, strict=True))
        for rank in sorted(groups):
            self._grouper.restore_group(groups[rank])
        for due_time, rank in state["updates"]:
            self._scheduled_count += 1
            self._scheduled_updates.append((due_time, self._scheduled_count, groups[rank]))
        self._distinct_value_count = sum(incident.distinct_value_count for incident in incidents)

    def _advance_clock(self, now: int) -> Iterator[_PendingAlert]:
        self._now = max(self._now, now)
        while self._scheduled_updates and self._scheduled_updates[0][0] <= self._now:
            due_time, _, group = heapq.heappop(self._scheduled_updates)
            incident = self._incidents.get(group)
            if incident and due_time < self._grouper.get_expiry_time(group):
                incident.last_alert_time = due_time
                incident.last_alert_flow_count = incident.flow_count
                incident.has_scheduled_update = False
                yield incident.prepare_alert("update", due_time)
        for group, close_time in self._grouper.close_expired_groups(self._now):
            yield self._close_incident(group, close_time)

    def _find_incident(self, finding: Finding) -> _Incident:
        """Return the incident that `finding` joins, opening one if needed."""
        group = self._grouper.assign_group(finding, self._now)
        if group not in self._incidents:
            self.incident_count += 1
            self._incidents[group] = _Incident(
                id=_compute_incident_id(finding),
                group=group,
                top_finding=finding,
                first_seen=finding.first_seen,
                last_seen=finding.last_seen,
                last_alert_time=self._now,
                last_alert_flow_count=finding.flow_count,
            )
        return self._incidents[group]

    def _update_incident(self, incident: _Incident, finding: Finding) -> bool:
        """Add `finding` to the totals, and return whether the change is worth an update."""
        is_new_family = finding.family not in incident.families and finding.family != UNKNOWN_FAMILY
        # Past the listed destinations, the incident is a sweep, and its growth is reported.
        is_new_destination = (
            finding.is_outbound
            and len(incident.destinations) < TOP_VALUE_COUNT
            and not incident.destinations.keys() >= set(finding.destinations)
        )
        incident.add_totals(finding)
        incident.last_finding_time = self._now
        if finding.src_ip is not None:
            self._count_value(incident.sources, finding.src_ip, finding.flow_count)
        for destination in finding.destinations:
            self._count_value(incident.destinations, destination, finding.flow_count)
        for port in finding.ports:
            self._count_value(incident.ports, str(port), finding.flow_count)
        return (
            is_new_family
            or is_new_destination
            or incident.flow_count >= UPDATE_GROWTH_FACTOR * incident.last_alert_flow_count
            or self._now - incident.last_alert_time >= REMINDER_INTERVAL_SECONDS * SECOND
        )

    def _count_value(self, counts: Counter[str], value: str, flow_count: int) -> None:
        if value in counts:
            counts[value] += flow_count
        elif self._distinct_value_count < MAX_DISTINCT_VALUES or len(counts) < TOP_VALUE_COUNT:
            counts[value] = flow_count
            self._distinct_value_count += 1

    def _schedule_update(self, incident: _Incident) -> None:
        incident.has_scheduled_update = True
        earliest_time = incident.last_alert_time + MIN_UPDATE_INTERVAL_SECONDS * SECOND
        self._scheduled_count += 1
        update = (max(self._now, earliest_time), self._scheduled_count, incident.group)
        heapq.heappush(self._scheduled_updates, update)

    def _close_incident(self, group: Group, now: int) -> _PendingAlert:
        incident = self._incidents.pop(group)
        self._distinct_value_count -= incident.distinct_value_count
        return incident.prepare_alert("close", now)

    def _build_alerts(self, pending: Iterable[_PendingAlert]) -> list[Alert]:
        alerts = []
        for finding, build_alert, reasons in pending:
            evidence = finding.evidence or Evidence()
            alerts.append(
                build_alert(evidence=replace(evidence, reasons=reasons + evidence.reasons))
            )
        self.alert_count += len(alerts)
        return alerts


def _summarize_values(counts: Counter[str], first: Sequence[str] = ()) -> DistinctValueSummary:
    """List the values in `first`, and then those with the most flows."""
    common_values = [value for value, _ in counts.most_common(MAX_SCOPE_VALUES)]
    values = tuple(dict.fromkeys((*first, *common_values)))[:MAX_SCOPE_VALUES]
    return DistinctValueSummary(len(counts), values[:TOP_VALUE_COUNT], values[TOP_VALUE_COUNT:])


def _compute_incident_id(finding: Finding) -> str:
    """The same input gives the same ids, so that a SIEM can drop the repeats of a second run."""
    identity = (
        finding.family if finding.src_ip is None else finding.src_ip,
        finding.first_seen,
        finding.last_seen,
        finding.src_ip,
        next(iter(finding.destinations), None),
        next(iter(finding.ports), None),
        finding.packet_count,
        finding.byte_count,
    )
    return blake2b(repr(identity).encode(), digest_size=6).hexdigest()


def _fill_evidence(
    findings: Sequence[Finding], shown: Iterable[Finding], get_evidence: EvidenceProvider
) -> None:
    lacking = {id(finding) for finding in shown if finding.evidence is None}
    indices = [index for index, finding in enumerate(findings) if id(finding) in lacking]
    if indices:
        for index, evidence in zip(indices, get_evidence(indices), strict=True):
            findings[index].evidence = evidence
