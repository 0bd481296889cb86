"""The state of an incident, as `detect` reports it."""

from datetime import datetime
from typing import Literal

from msgspec import field
from msgspec.structs import asdict

from flowvax.behavior.finding import BehaviorFinding
from flowvax.incidents.finding import FLOW_KIND, UNKNOWN_FAMILY, Evidence, Flow
from flowvax.incidents.grouping import Shape
from flowvax.schema.protocols import ICMP, ICMP6
from flowvax.schema.records import Record
from flowvax.sources.rules import Direction

State = Literal["open", "update", "close"]

SEVERITY_NAMES = ("low", "medium", "high", "critical")
TOP_VALUE_COUNT = 5
MAX_SCOPE_VALUES = 256

_SURICATA_SEVERITY = {"low": 3, "medium": 2, "high": 1, "critical": 1}


class DistinctValueSummary(Record, frozen=True):
    """The number of distinct values in an incident, and the values with the most flows.

    In a flow incident, `further` continues `top` to `MAX_SCOPE_VALUES`, for a verdict's scope.
    """

    count: int = field(name="count")
    top: tuple[str, ...] = field(name="top")
    further: tuple[str, ...] = field(name="further", default=())


class Alert(Record, frozen=True):
    """An incident as it stood at `time`.

    `flows`, `packets`, `bytes` and `src_bytes` are totals so far. `score` and `evidence` are those
    of the incident's highest-scoring finding. A behavior incident has its latest `finding`, and in
    `new_destinations` the outside addresses that its earlier alerts lacked. `sequence_number`
    counts those alerts.
    """

    incident: str = field(name="incident")
    state: State = field(name="state")
    time: datetime = field(name="time")
    start: datetime | None = field(name="start")
    end: datetime | None = field(name="end")
    direction: Direction | None = field(name="direction")
    family: str = field(name="family")
    families: dict[str, int] = field(name="families")
    flows: int = field(name="flows")
    packets: int = field(name="packets")
    bytes: int = field(name="bytes")
    sources: DistinctValueSummary = field(name="sources")
    destinations: DistinctValueSummary = field(name="destinations")
    ports: DistinctValueSummary = field(name="ports")
    score: float = field(name="score")
    severity_name: str = field(name="severity_name")
    evidence: Evidence = field(name="evidence")
    finding: BehaviorFinding | None = field(name="finding", default=None)
    new_destinations: tuple[str, ...] = field(name="new_destinations", default=())
    sequence_number: int = field(name="sequence_number", default=0)
    src_bytes: int = field(name="src_bytes", default=0)
    has_portless_flows: bool = field(name="has_portless_flows", default=False)

    @property
    def kind(self) -> str:
        """The kind of behavior, such as "beacon", or "flow" for the flow model's incidents."""
        return self.finding.kind if self.finding else FLOW_KIND

    @property
    def name(self) -> str | None:
        """The destination's domain name, if it is known."""
        return self.finding.name if self.finding else None

    @property
    def technique(self) -> str | None:
        """The ATT&CK technique of a behavior incident, such as "T1071"."""
        return self.finding.technique if self.finding else None

    @property
    def shape(self) -> Shape:
        if self.sources.count > max(self.destinations.count, 1):
            return "many-to-one"
        return "one-to-many" if self.destinations.count > 1 else "one-to-one"

    @property
    def flow(self) -> Flow | None:
        """The highest-scoring flow, or an example flow of a behavior incident."""
        return self.evidence.flow

    @property
    def reasons(self) -> tuple[str, ...]:
        return self.evidence.reasons

    @property
    def severity(self) -> int:
        """Suricata's scale: 1 is high or critical, 2 is medium, and 3 is low."""
        return _SURICATA_SEVERITY[self.severity_name]

    @property
    def title(self) -> str:
        if self.finding:
            return self.finding.kind.replace("_", " ")
        return "unusual traffic" if self.family == UNKNOWN_FAMILY else self.family

    @property
    def summary(self) -> str:
        """One line, such as "scan: 500 flows from 203.0.113.9 to 10.0.0.4, 487 ports"."""
        if self.finding:
            return self.finding.summary
        unit = "flows" if self.flows > 1 else "flow"
        text = f"{self.title}: {self.flows:,} {unit}"
        if self.sources.count:
            text += f" from {format_hosts(self.sources)}"
        if self.destinations.count:
            text += f" to {format_hosts(self.destinations)}"
        if self.ports.count:
            text += f", {format_ports(self.ports)}"
        return text


def create_behavior_alert(
    finding: BehaviorFinding, incident_id: str, state: State, time: datetime
) -> Alert:
    """Return the first alert of an incident that consists of `finding`."""
    ports = () if finding.protocol in (ICMP, ICMP6) else finding.ports
    sources = tuple(dict.fromkeys((finding.src_ip, *finding.sources)))
    return Alert(
        incident=incident_id,
        state=state,
        time=time,
        start=finding.first_seen,
        end=finding.last_seen,
        direction=finding.direction,
        family=UNKNOWN_FAMILY,
        families={},
        flows=finding.flow_count,
        packets=finding.packet_count,
        bytes=finding.src_bytes + finding.dst_bytes,
        sources=_summarize_values(sources, len(sources)),
        destinations=_summarize_values(finding.destinations, finding.destination_count),
        ports=_summarize_values(ports, len(ports)),
        score=finding.score,
        severity_name=finding.severity,
        evidence=Evidence(finding.reasons, Flow(**asdict(finding.example))),
        finding=finding,
        src_bytes=finding.src_bytes,
    )


def _summarize_values(values: tuple, count: int) -> DistinctValueSummary:
    return DistinctValueSummary(count, tuple(map(str, values[:TOP_VALUE_COUNT])))


def format_hosts(hosts: DistinctValueSummary) -> str:
    if hosts.count > 1:
        return f"{hosts.top[0]} and {hosts.count - 1:,} more"
    return "".join(hosts.top)


def format_ports(ports: DistinctValueSummary) -> str:
    return f"port {ports.top[0]}" if ports.count == 1 else f"{ports.count:,} ports"
