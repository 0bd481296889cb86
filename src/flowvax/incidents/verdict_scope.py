"""What a verdict on an incident covers, as a record and in words."""

import ipaddress
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

from flowvax.behavior.finding import BehaviorFinding, Direction
from flowvax.behavior.ports import format_service
from flowvax.behavior.units import MEGABYTE, format_bytes, format_count
from flowvax.incidents.alert import MAX_SCOPE_VALUES, Alert
from flowvax.incidents.finding import FLOW_KIND
from flowvax.model.verdict import VerdictScope
lazy from flowvax.behavior.addresses import PRIVATE_NETWORKS

# With this many distinct values, a flow incident's sources, destinations or ports vary by nature.
MIN_VARYING_COUNT = 10
FLOW_GROWTH_FACTOR = 10
BYTE_GROWTH_FACTOR = 4
MIN_FLOW_LIMIT = 100
MIN_BYTE_LIMIT = 10 * MEGABYTE

_MIN_CONTINUOUS_SECONDS = 1_800
_MIN_CONTINUOUS_UPLOAD_SECONDS = 3 * 3_600
_MAX_PROBE_BYTES = 500  # per flow, on average
_POOL_PREFIX_LENGTHS = {4: 24, 6: 48}
_SHOWN_VALUE_COUNT = 5
_CACHE_SIZE = 1 << 14
_VARIANT_EVIDENCE = {"session_bytes": "succeeded", "is_exposed": "exposed"}
_DIRECTIONS: tuple[Direction, ...] = ("external", "inbound", "outbound", "internal")


def create_scope(subject: Alert | BehaviorFinding) -> VerdictScope:
    """Return the scope of a verdict on `subject`, which is the version that the analyst saw."""
    if isinstance(subject, BehaviorFinding):
        return _create_behavior_scope(subject)
    if subject.finding:
        return _create_behavior_scope(subject.finding)
    return create_flow_scope(
        families=tuple(subject.families),
        direction=subject.direction,
        sources=subject.sources.top + subject.sources.further,
        destinations=subject.destinations.top + subject.destinations.further,
        ports=tuple(map(int, subject.ports.top + subject.ports.further)),
        has_portless_flows=subject.has_portless_flows,
        flow_count=subject.flows,
        byte_count=subject.bytes,
        src_bytes=subject.src_bytes,
    )


def create_flow_scope(
    *,
    families: Sequence[str],
    direction: Direction | None,
    sources: Sequence[str],
    destinations: Sequence[str],
    ports: Sequence[int],
    has_portless_flows: bool,
    flow_count: int,
    byte_count: int,
    src_bytes: int,
) -> VerdictScope:
    """Return the scope of a flow incident, whose values are listed with the most flows first."""
    if direction is None and sources and destinations:
        direction = infer_direction(sources[0], destinations[0])
    is_probing = byte_count <= _MAX_PROBE_BYTES * flow_count
    # One end must be fixed. The overflow incident has neither.
    has_many_sources = len(sources) >= MIN_VARYING_COUNT > len(destinations)
    has_many_destinations = len(destinations) >= MIN_VARYING_COUNT > len(sources)
    has_many_ports = len(ports) >= MIN_VARYING_COUNT
    return VerdictScope(
        kind=FLOW_KIND,
        variants=tuple(sorted(families)),
        direction=direction,
        sources=tuple(sources[:MAX_SCOPE_VALUES]),
        destinations=tuple(destinations[:MAX_SCOPE_VALUES]),
        ports=tuple(ports[:MAX_SCOPE_VALUES]),
        has_portless_flows=has_portless_flows,
        any_source=has_many_sources,
        any_destination=has_many_destinations and (is_probing or direction == "internal"),
        any_port=has_many_ports and (is_probing or len(ports) >= MAX_SCOPE_VALUES),
        flow_count=flow_count,
        src_bytes=src_bytes,
    )


@lru_cache(maxsize=_CACHE_SIZE)
def infer_direction(src_ip: str, dst_ip: str) -> Direction:
    """Return the direction of a flow if the private address ranges are the home network."""
    return _DIRECTIONS[2 * _is_private(src_ip) + _is_private(dst_ip)]


def get_volume_limits(scope: VerdictScope, span_seconds: float = 0) -> tuple[float, float]:
    """Return the most flows and sent bytes that `scope` covers in `span_seconds`.

    The limits of continuous traffic grow with the time, and those of a burst do not.
    """
    factor = max(1, span_seconds / scope.span_seconds) if _is_continuous(scope) else 1
    return (
        max(MIN_FLOW_LIMIT, FLOW_GROWTH_FACTOR * scope.flow_count) * factor,
        max(MIN_BYTE_LIMIT, BYTE_GROWTH_FACTOR * scope.src_bytes * factor),
    )


@lru_cache(maxsize=_CACHE_SIZE)
def list_address_pools(scope: VerdictScope) -> tuple[str, ...]:
    """Return the networks that hold several of the outside destinations of a scope without names.

    A service that was seen on several addresses of one network also uses its other addresses.
    """
    if scope.names or scope.any_destination or scope.direction != "outbound":
        return ()
    counts = Counter(map(get_pool_network, scope.destinations))
    return tuple(network for network, count in counts.items() if network and count > 1)


@lru_cache(maxsize=_CACHE_SIZE)
def get_pool_network(text: str) -> str | None:
    """Return the /24 or /48 of an address, or None if `text` is not an address."""
    address = _parse_address(text)
    if address is None:
        return None
    return str(ipaddress.ip_network((address, _POOL_PREFIX_LENGTHS[address.version]), False))


def describe_scope(scope: VerdictScope) -> str:
    """Return the traffic that a benign verdict with `scope` silences, as one phrase."""
    if scope.kind == FLOW_KIND:
        text = "flagged flows"
    else:
        text = f"{scope.kind.replace('_', ' ')} findings"
    if scope.variants and scope.variants != ("unknown",):
        text += f" ({', '.join(scope.variants)})"
    if scope.any_source:
        text += f" from any {_describe_side(scope.direction in ('outbound', 'internal'))} host"
    elif scope.sources:
        text += f" from {_format_values(scope.sources)}"
    if scope.sensor:
        text += f" of {scope.sensor}"
    if scope.any_destination:
        text += f" to any {_describe_side(scope.direction in ('inbound', 'internal'))} address"
    elif scope.destinations or scope.names:
        pools = list_address_pools(scope)
        addresses = [value for value in scope.destinations if get_pool_network(value) not in pools]
        text += f" to {_format_values(scope.names or (*pools, *addresses))}"
    if scope.any_port:
        text += " on any port"
    elif len(scope.ports) > 1:
        text += f" on ports {_format_values(scope.ports)}"
    elif scope.ports or scope.protocol is not None:
        text += f" on {format_service(scope.protocol, next(iter(scope.ports), None))}"
    if scope.has_portless_flows:
        text += " or without a port" if scope.ports else " without a port"
    max_flows, max_bytes = get_volume_limits(scope, 86_400)
    period = "an hour" if scope.kind == FLOW_KIND else "a day"
    flows = format_count(round(float(f"{max_flows:.2g}")), "flow")
    return f"{text}, up to about {flows} and {format_bytes(max_bytes)} sent {period}"


def _create_behavior_scope(finding: BehaviorFinding) -> VerdictScope:
    evidence = finding.evidence
    variants = [variant for key, variant in _VARIANT_EVIDENCE.items() if evidence.get(key)]
    if "pattern" in evidence:
        variants.append(str(evidence["pattern"]))
    names = (finding.name,) if finding.name else finding.names
    destinations = finding.destinations
    if finding.kind in ("dns_tunnel", "generated_domains"):
        destinations = ()  # these are the resolvers
    if finding.kind in ("scan", "generated_domains", "new_service", "inbound_noise"):
        names = ()
    # A local scanner moves from host to host. Any other port scan is covered for its target only.
    is_local_scan = finding.kind == "scan" and finding.direction == "internal"
    is_sweep = "horizontal" in variants or finding.kind == "inbound_noise"
    return VerdictScope(
        kind=finding.kind,
        variants=tuple(variants),
        direction=finding.direction,
        sensor=finding.sensor,
        sources=tuple(dict.fromkeys((finding.src_ip, *finding.sources))),
        destinations=destinations,
        names=names,
        protocol=None if finding.kind == "inbound_noise" else finding.protocol,
        ports=finding.ports,
        any_source=finding.kind in ("new_service", "inbound_noise"),
        any_destination=is_sweep or is_local_scan,
        any_port="vertical" in variants or finding.kind == "inbound_noise",
        flow_count=finding.flow_count,
        src_bytes=finding.src_bytes,
        span_seconds=(finding.last_seen - finding.first_seen).total_seconds(),
    )


def _is_continuous(scope: VerdictScope) -> bool:
    is_upload = scope.kind == "upload"
    min_seconds = _MIN_CONTINUOUS_UPLOAD_SECONDS if is_upload else _MIN_CONTINUOUS_SECONDS
    return scope.span_seconds >= min_seconds


def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:  # such as a pseudonym
        return None


def _is_private(text: str) -> bool:
    address = _parse_address(text)
    return address is not None and any(address in network for network in PRIVATE_NETWORKS.members)


def _describe_side(is_local: bool) -> str:
    return "local" if is_local else "outside"


def _format_values(values: Iterable[object]) -> str:
    texts = list(map(str, values))
    text = ", ".join(texts[:_SHOWN_VALUE_COUNT])
    hidden_count = len(texts) - _SHOWN_VALUE_COUNT
    return f"{text} and {hidden_count} more" if hidden_count > 0 else text
