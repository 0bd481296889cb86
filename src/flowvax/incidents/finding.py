"""What any detector reports. Incidents, sinks and alert formats know only these types."""

from datetime import datetime

from msgspec import Struct, field

from flowvax.schema.records import Record
from flowvax.sources.rules import Direction

FLOW_KIND = "flow"  # the kind of the flow model's findings
UNKNOWN_FAMILY = "unknown"


class Flow(Record, frozen=True):
    """One flow that an analyst can look up. A field that its source cannot know is None."""

    start: datetime | None = field(name="start", default=None)
    end: datetime | None = field(name="end", default=None)
    src_ip: str | None = field(name="src_ip", default=None)
    src_port: int | None = field(name="src_port", default=None)
    dst_ip: str | None = field(name="dst_ip", default=None)
    dst_port: int | None = field(name="dst_port", default=None)
    protocol: int | None = field(name="protocol", default=None)
    src_packets: int | None = field(name="src_packets", default=None)
    dst_packets: int | None = field(name="dst_packets", default=None)
    src_bytes: int | None = field(name="src_bytes", default=None)
    dst_bytes: int | None = field(name="dst_bytes", default=None)
    community_id: str | None = field(name="community_id", default=None)
    uid: str | None = field(name="uid", default=None)


class Evidence(Record, frozen=True):
    """Why a finding was raised. `p_value` is the fraction of normal traffic that scores as high."""

    reasons: tuple[str, ...] = field(name="reasons", default=())
    flow: Flow | None = field(name="flow", default=None)
    p_value: float | None = field(name="p_value", default=None)


class Finding(Struct):
    """Suspicious traffic of one source: a single flow, or any number of them.

    Times are in microseconds since 1970, or MISSING_TIME. `event_time` is the stream's time when
    the detector raised it. `score` is from 0 to 1. A detector for which `evidence` is costly may
    leave it None, and supply it to the correlator on request. `is_outbound`, `has_payload` and
    `is_upload` keep different kinds of traffic in different incidents.
    """

    kind: str = field(name="kind")
    score: float = field(name="score")
    event_time: int = field(name="event_time")
    first_seen: int = field(name="first_seen")
    last_seen: int = field(name="last_seen")
    src_ip: str | None = field(name="src_ip")
    destinations: tuple[str, ...] = field(name="destinations")
    ports: tuple[int, ...] = field(name="ports")
    family: str = field(name="family", default=UNKNOWN_FAMILY)
    direction: Direction | None = field(name="direction", default=None)
    flow_count: int = field(name="flow_count", default=1)
    packet_count: int = field(name="packet_count", default=0)
    byte_count: int = field(name="byte_count", default=0)
    src_bytes: int = field(name="src_bytes", default=0)
    is_outbound: bool = field(name="is_outbound", default=False)
    has_payload: bool = field(name="has_payload", default=False)
    is_upload: bool = field(name="is_upload", default=False)
    evidence: Evidence | None = field(name="evidence", default=None)
