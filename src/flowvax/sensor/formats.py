"""Alerts as Suricata EVE and as Elastic Common Schema documents."""

import ipaddress
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from copy import replace
from datetime import datetime
from typing import Any

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.incidents.alert import Alert
from flowvax.incidents.finding import UNKNOWN_FAMILY, Flow
from flowvax.schema.flow import FLOW_SCHEMA
from flowvax.schema.protocols import ICMP, ICMP6, PROTOCOL_NUMBERS
from flowvax.sources.community_id import fill_community_ids

type AlertFormatter = Callable[[Iterable[Alert]], Iterable[str]]  # gives lines with their ends
type DocumentBuilder = Callable[[Alert, str], dict[str, Any]]

ECS_VERSION = "8.17.0"
_FIRST_LOCAL_SIGNATURE_ID = 1_000_000
_COMMUNITY_ID_COLUMNS = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol", "community_id")
_ECS_SEVERITY = {1: 73, 2: 47, 3: 21}  # Elastic's high, medium and low
_PROTOCOL_NAMES = {number: name for name, number in reversed(PROTOCOL_NUMBERS.items())}


def eve(alert: Alert, model: str = "") -> dict[str, Any]:
    """Return `alert` as a Suricata EVE event. `model` is the name to report for the model.

    The addresses, ports and `flow` are those of `alert.flow`, if there is one.
    """
    flow = _get_top_flow(alert)
    port_keys = ("icmp_type", "icmp_code") if _is_icmp(flow) else ("src_port", "dest_port")
    transport = _get_transport_name(flow.protocol)
    metadata = _build_incident_fields(alert, model) | {
        "families": [f"{name}: {flow_count}" for name, flow_count in alert.families.items()],
        "direction": alert.direction,
        "first_seen": _format_eve_time(alert.start),
        "last_seen": _format_eve_time(alert.end),
        "summary": alert.summary,
        "evidence": [f"{name}: {value}" for name, value in _get_measurements(alert).items()],
    }
    return _drop_empty_values(
        {
            "timestamp": _format_eve_time(alert.time),
            "flow_id": int(alert.incident, 16),
            "event_type": "alert",
            "src_ip": _validate_address(flow.src_ip),
            "dest_ip": _validate_address(flow.dst_ip),
            port_keys[0]: flow.src_port,
            port_keys[1]: flow.dst_port,
            "proto": transport and transport.upper().replace("IPV6", "IPv6"),
            "community_id": flow.community_id,
            "alert": {
                "action": "allowed",
                "gid": 1,
                "signature_id": _compute_signature_id(alert),
                "rev": 1,
                "signature": _format_signature(alert),
                "category": _get_category(alert),
                "severity": alert.severity,
                "metadata": {
                    name: list(map(str, value if isinstance(value, list) else [value]))
                    for name, value in _drop_empty_values(metadata).items()
                },
            },
            "flow": {
                "pkts_toserver": flow.src_packets,
                "pkts_toclient": flow.dst_packets,
                "bytes_toserver": flow.src_bytes,
                "bytes_toclient": flow.dst_bytes,
                "start": _format_eve_time(flow.start),
                "end": _format_eve_time(flow.end),
            },
        }
    )


def ecs(alert: Alert, model: str = "") -> dict[str, Any]:
    """Return `alert` as an ECS document. `model` is the name to report for the model.

    `event` is the incident. `source`, `destination` and `network` are `alert.flow`.
    """
    flow = _get_top_flow(alert)
    src_ip = _validate_address(flow.src_ip)
    dst_ip = _validate_address(flow.dst_ip)
    duration_nanoseconds = None
    if alert.start and alert.end:
        duration_nanoseconds = round((alert.end - alert.start).total_seconds() * 1e6) * 1000
    related = map(_validate_address, (*alert.sources.top, *alert.destinations.top, src_ip, dst_ip))
    return _drop_empty_values(
        {
            "@timestamp": _format_ecs_time(alert.time),
            "ecs": {"version": ECS_VERSION},
            "message": alert.summary,
            "event": {
                "kind": "alert",
                "category": ["intrusion_detection", "network"],
                "type": ["info"],
                "action": f"incident-{alert.state}",
                "id": _build_event_id(alert),
                "module": "flowvax",
                "dataset": "flowvax.alert",
                "start": _format_ecs_time(alert.start),
                "end": _format_ecs_time(alert.end),
                "duration": duration_nanoseconds,
                "reason": "; ".join(alert.reasons) or alert.summary,
                "severity": _ECS_SEVERITY[alert.severity],
                "risk_score": alert.score,
                "risk_score_norm": round(100 * alert.score, 2),
            },
            "source": {
                "ip": src_ip,
                "port": None if _is_icmp(flow) else flow.src_port,
                "packets": flow.src_packets,
                "bytes": flow.src_bytes,
            },
            "destination": {
                "ip": dst_ip,
                "domain": alert.name,
                "port": None if _is_icmp(flow) else flow.dst_port,
                "packets": flow.dst_packets,
                "bytes": flow.dst_bytes,
            },
            "network": {
                "transport": _get_transport_name(flow.protocol),
                "iana_number": None if flow.protocol is None else str(flow.protocol),
                "type": src_ip and ("ipv6" if ":" in src_ip else "ipv4"),
                "direction": alert.direction,
                "community_id": flow.community_id,
            },
            "rule": {"id": str(_compute_signature_id(alert)), "name": _format_signature(alert)},
            "threat": _build_threat_fields(alert),
            "observer": {"type": "ids", "product": "flowvax"},
            "related": {"ip": list(dict.fromkeys(filter(None, related)))},
            "flowvax": _build_incident_fields(alert, model)
            | {"evidence": _get_measurements(alert)},
        }
    )


DOCUMENT_FORMATS: dict[str, DocumentBuilder] = {"eve": eve, "ecs": ecs}


def get_document_builder(format: str) -> DocumentBuilder:
    """Return `eve` or `ecs` by its name."""
    if format not in DOCUMENT_FORMATS:
        choices = format_name_list(DOCUMENT_FORMATS)
        raise InputError(f"format must be one of {choices}, got {format!r}")
    return DOCUMENT_FORMATS[format]


def create_json_formatter(format: str, model_name: str = "") -> AlertFormatter:
    """Return a function from alerts to JSON Lines. `format` is "eve" or "ecs"."""
    build_document = get_document_builder(format)

    def format_json_lines(alerts: Iterable[Alert]) -> Iterator[str]:
        for alert in alerts:
            yield json.dumps(build_document(alert, model_name), separators=(",", ":")) + "\n"

    return format_json_lines


def _get_top_flow(alert: Alert) -> Flow:
    """Return the evidence's flow, or else the incident's main source and destination alone."""
    if alert.finding and alert.flow:
        return replace(alert.flow, community_id=_compute_community_id(alert.flow))
    if alert.flow:
        return alert.flow
    return Flow(
        src_ip=next(iter(alert.sources.top), None),
        dst_ip=next(iter(alert.destinations.top), None),
    )


def _compute_community_id(flow: Flow) -> str | None:
    schema = {name: FLOW_SCHEMA[name] for name in _COMMUNITY_ID_COLUMNS}
    rows = pl.DataFrame({name: [getattr(flow, name)] for name in schema}, schema=schema)
    return fill_community_ids(rows)["community_id"].item()


def _is_icmp(flow: Flow) -> bool:
    return flow.protocol in (ICMP, ICMP6)


def _build_incident_fields(alert: Alert, model_name: str) -> dict[str, Any]:
    """Return the values for which neither format has a field."""
    p_value = alert.evidence.p_value
    return {
        "incident": alert.incident,
        "state": alert.state,
        "flows": alert.flows,
        "family": alert.family,
        "kind": alert.kind,
        "name": alert.name,
        "technique": alert.technique,
        "severity": alert.severity_name,
        "shape": alert.shape,
        "score": round(alert.score, 6),
        "p_value": None if p_value is None else float(f"{p_value:.3g}"),
        "reasons": list(alert.reasons),
        "packets": alert.packets or None,
        "bytes": alert.bytes or None,
        "sources": alert.sources.count or None,
        "destinations": alert.destinations.count or None,
        "ports": alert.ports.count or None,
        "top_sources": list(alert.sources.top),
        "top_destinations": list(alert.destinations.top),
        "top_ports": list(alert.ports.top),
        "new_destinations": list(alert.new_destinations),
        "uid": alert.flow.uid if alert.flow else None,
        "model": model_name,
    }


def _get_measurements(alert: Alert) -> dict[str, Any]:
    """Return the evidence of a behavior incident, without the values that are unknown."""
    return _drop_empty_values(alert.finding.evidence) if alert.finding else {}


def _build_threat_fields(alert: Alert) -> dict[str, Any]:
    if alert.finding is None:
        return {}
    technique = {"id": [alert.finding.technique], "name": [alert.finding.technique_name]}
    return {"framework": "MITRE ATT&CK", "technique": technique}


def _build_event_id(alert: Alert) -> str:
    """A behavior incident can be updated without gaining a flow, so its alerts are numbered."""
    suffix = alert.sequence_number if alert.finding else alert.flows
    return f"{alert.incident}-{alert.state}-{suffix}"


def _get_category(alert: Alert) -> str:
    """Return the description of one of Suricata's classification types."""
    if alert.finding:
        return "Potentially Bad Traffic"
    return "Unknown Traffic" if alert.family == UNKNOWN_FAMILY else "Misc Attack"


def _drop_empty_values(document: dict[str, Any]) -> dict[str, Any]:
    result = {}
    for name, value in document.items():
        if isinstance(value, dict):
            value = _drop_empty_values(value)
        if value not in (None, "", [], {}):
            result[name] = value
    return result


def _format_signature(alert: Alert) -> str:
    return f"flowvax: {alert.title}"


def _compute_signature_id(alert: Alert) -> int:
    subject = f"behavior {alert.kind}" if alert.finding else alert.family
    return _FIRST_LOCAL_SIGNATURE_ID + zlib.crc32(subject.encode()) % 1_000_000


def _validate_address(text: str | None) -> str | None:
    """Return `text` if it is an IP address. A SIEM rejects a whole document for one that is not."""
    try:
        ipaddress.ip_address(text or "")
    except ValueError:
        return None
    return text


def _get_transport_name(protocol: int | None) -> str | None:
    return None if protocol is None else _PROTOCOL_NAMES.get(protocol, str(protocol))


def _format_eve_time(time: datetime | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%f+0000") if time else None


def _format_ecs_time(time: datetime | None) -> str | None:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%fZ") if time else None
