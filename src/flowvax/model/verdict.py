"""The records of an analyst's verdict. A state directory stores them, and so can a model file."""

from datetime import datetime
from typing import Literal

from msgspec import field

from flowvax.behavior.finding import Direction
from flowvax.schema.records import Record


class VerdictScope(Record, frozen=True, kw_only=True):
    """The traffic that an analyst saw in one incident.

    Attributes
    ----------
    kind
        The kind of behavior, or "flow".
    variants
        What distinguishes findings of one kind, such as a scan's pattern or a flow's family.
    sources, destinations, names, ports
        The addresses, the destinations' domain names, and the destination ports.
    has_portless_flows
        Whether a flow incident also had flows without a port, such as ICMP.
    any_source, any_destination, any_port
        Whether that part varies by nature, as the targets of a sweep do.
    flow_count, src_bytes, span_seconds
        The volume, and the time over which it was seen.
    """

    kind: str = field(name="kind")
    variants: tuple[str, ...] = field(name="variants", default=())
    direction: Direction | None = field(name="direction", default=None)
    sensor: str | None = field(name="sensor", default=None)
    sources: tuple[str, ...] = field(name="sources", default=())
    destinations: tuple[str, ...] = field(name="destinations", default=())
    names: tuple[str, ...] = field(name="names", default=())
    protocol: int | None = field(name="protocol", default=None)
    ports: tuple[int, ...] = field(name="ports", default=())
    has_portless_flows: bool = field(name="has_portless_flows", default=False)
    any_source: bool = field(name="any_source", default=False)
    any_destination: bool = field(name="any_destination", default=False)
    any_port: bool = field(name="any_port", default=False)
    flow_count: int = field(name="flow_count", default=0)
    src_bytes: int = field(name="src_bytes", default=0)
    span_seconds: float = field(name="span_seconds", default=0.0)


class Verdict(Record, frozen=True, kw_only=True):
    """An analyst's decision on `incident`. `family` optionally names an attack's family.

    The verdict does not apply to traffic from `expires_at` on. In a model, `is_from_state` marks a
    copy of a state directory's verdict, which a sensor with a state directory ignores.
    """

    incident: str = field(name="incident")
    label: Literal["benign", "attack"] = field(name="label")
    scope: VerdictScope = field(name="scope")
    family: str | None = field(name="family", default=None)
    expires_at: datetime | None = field(name="expires_at", default=None)
    is_from_state: bool = field(name="is_from_state", default=False)
