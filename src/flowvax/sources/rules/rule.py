"""One rule, and the flow columns that its conditions test."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from flowvax.schema.enrichment import DST_NAME
from flowvax.sources.networks import NetworkSet

# The caller of `find_first_match` adds these columns for the conditions `direction` and `kind`.
DIRECTION_COLUMN = "_direction"
KIND_COLUMN = "_kind"

Direction = Literal["inbound", "outbound", "internal", "external"]
type PortRange = tuple[int, int]  # both ends are included

# Maps each condition of a `Rule` to the flow columns that it tests. One of them must match.
CONDITION_COLUMNS = {
    "src": ("src_ip",),
    "dst": ("dst_ip",),
    "host": ("src_ip", "dst_ip"),
    "src_port": ("src_port",),
    "dst_port": ("dst_port",),
    "port": ("src_port", "dst_port"),
    "protocol": ("protocol",),
    "start": ("start",),
    "end": ("start",),
    "domain": (DST_NAME,),
    "direction": (DIRECTION_COLUMN,),
    "kind": (KIND_COLUMN,),
}
# Only allowlists have these conditions. A flow that lacks the column does not match.
ALLOWLIST_CONDITIONS = ("domain", "direction", "kind")
DOCUMENTED_KEYS = {"start": "from", "end": "to"}  # where a file's key is not the condition


@dataclass(frozen=True)
class Rule:
    """Matches the flows that meet every condition that is set.

    `host` and `port` match either endpoint. A flow matches the time range from `start` to `end`
    if it overlaps it. A `domain` includes its subdomains. `location` is the file and line of the
    rule.
    """

    label: str = ""
    src: NetworkSet | None = None
    dst: NetworkSet | None = None
    host: NetworkSet | None = None
    src_port: tuple[PortRange, ...] = ()
    dst_port: tuple[PortRange, ...] = ()
    port: tuple[PortRange, ...] = ()
    protocol: tuple[int, ...] = ()
    start: datetime | None = None
    end: datetime | None = None
    domain: tuple[str, ...] = ()
    direction: tuple[str, ...] = ()
    kind: tuple[str, ...] = ()
    location: str = field(default="", compare=False)

    @property
    def conditions(self) -> dict[str, Any]:
        """The conditions that are set, by name."""
        values = {condition: getattr(self, condition) for condition in CONDITION_COLUMNS}
        return {condition: value for condition, value in values.items() if value}

    def __str__(self) -> str:
        """Return the rule as a line of a rules file."""
        pairs = [
            f"{DOCUMENTED_KEYS.get(condition, condition)}={_format_value(value)}"
            for condition, value in self.conditions.items()
        ]
        return " ".join([self.label, *pairs]).strip()


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_item, value))
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _format_item(item: int | str | PortRange) -> str:
    if not isinstance(item, tuple):
        return str(item)
    low, high = item
    return str(low) if low == high else f"{low}-{high}"
