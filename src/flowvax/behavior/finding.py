"""What behavior detection reports."""

from datetime import datetime
from typing import Literal, get_args

from msgspec import field

from flowvax.schema.records import Record

Kind = Literal[
    "beacon",
    "connection_failures",
    "long_connection",
    "upload",
    "scan",
    "password_guessing",
    "new_service",
    "dns_tunnel",
    "generated_domains",
    "indicator",
    "inbound_noise",
    "confirmed_destination",
]
Severity = Literal["low", "medium", "high", "critical"]
Direction = Literal["inbound", "outbound", "internal", "external"]
EvidenceValue = bool | int | float | str | None

KINDS: tuple[Kind, ...] = get_args(Kind)
ALERT_SCORE = 0.5
"""The default score from which a finding is worth an incident."""
MAX_LISTED_VALUES = 64
"""The most sources, destinations and ports that a finding lists."""

_MIN_SCORES: dict[Severity, float] = {"critical": 0.85, "high": 0.7, "medium": ALERT_SCORE}


class ExampleFlow(Record, frozen=True):
    """The latest flow of a finding's busiest conversation, to look up in the logs."""

    start: datetime = field(name="start")
    uid: str | None = field(name="uid")
    src_ip: str = field(name="src_ip")
    src_port: int | None = field(name="src_port")
    dst_ip: str = field(name="dst_ip")
    dst_port: int | None = field(name="dst_port")
    protocol: int | None = field(name="protocol")


class BehaviorFinding(Record, frozen=True):
    """One suspicious behavior of one host.

    `id` stays the same while the behavior goes on. `score` is from 0 to 1, on one scale for every
    `kind`. `sources`, `destinations` and `ports` are listed with the most flows first. `src_ip` is
    the device's latest address, or the busiest source if `is_standing`, which marks recurring
    noise. `technique` is a MITRE ATT&CK identifier. `name` is set if all destinations share one.
    `names` lists each name, and `unnamed_destinations` the addresses contacted without one.
    """

    id: str = field(name="id")
    kind: Kind = field(name="kind")
    score: float = field(name="score")
    severity: Severity = field(name="severity")
    summary: str = field(name="summary")
    technique: str = field(name="technique")
    technique_name: str = field(name="technique_name")
    direction: Direction = field(name="direction")
    src_ip: str = field(name="src_ip")
    sources: tuple[str, ...] = field(name="sources")
    src_mac: str | None = field(name="src_mac")
    sensor: str | None = field(name="sensor")
    destinations: tuple[str, ...] = field(name="destinations")
    destination_count: int = field(name="destination_count")
    name: str | None = field(name="name")
    protocol: int | None = field(name="protocol")
    ports: tuple[int, ...] = field(name="ports")
    first_seen: datetime = field(name="first_seen")
    last_seen: datetime = field(name="last_seen")
    flow_count: int = field(name="flow_count")
    packet_count: int = field(name="packet_count")
    src_bytes: int = field(name="src_bytes")
    dst_bytes: int = field(name="dst_bytes")
    evidence: dict[str, EvidenceValue] = field(name="evidence")
    reasons: tuple[str, ...] = field(name="reasons")
    example: ExampleFlow = field(name="example")
    is_standing: bool = field(name="is_standing")
    names: tuple[str, ...] = field(name="names", default=())
    unnamed_destinations: tuple[str, ...] = field(name="unnamed_destinations", default=())


class Histogram(Record, frozen=True):
    """`counts[i]` values are at least `edges[i]` and below `edges[i + 1]`. Both may be empty."""

    edges: tuple[float, ...] = field(name="edges")
    counts: tuple[int, ...] = field(name="counts")


class FindingCharts(Record, frozen=True):
    """Flows by start time in seconds since 1970, by gap in seconds, and by bytes sent.

    `timeline` covers every flow of a finding, and the others its latest flows.
    """

    timeline: Histogram = field(name="timeline")
    gaps: Histogram = field(name="gaps")
    sizes: Histogram = field(name="sizes")


class TrafficSummary(Record, frozen=True):
    """What an analyzer holds. `host_count` counts the local devices that are clients."""

    flow_count: int = field(name="flow_count")
    conversation_count: int = field(name="conversation_count")
    host_count: int = field(name="host_count")
    first_seen: datetime | None = field(name="first_seen")
    last_seen: datetime | None = field(name="last_seen")


def get_severity(score: float) -> Severity:
    return next((name for name, minimum in _MIN_SCORES.items() if score >= minimum), "low")
