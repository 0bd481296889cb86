"""The terminal's output of `flowvax incidents`."""

from collections.abc import Sequence
from datetime import datetime

from flowvax.behavior.units import format_bytes, format_count
from flowvax.incidents.alert import Alert
from flowvax.incidents.finding import Flow
from flowvax.report.blocks import Block, Definition, DefinitionList, Section, Table
from flowvax.report.finding_text import format_score, format_time_range
from flowvax.report.formatting import escape_line_feeds, format_list
from flowvax.report.sections.hunt import SEVERITY_TONES
from flowvax.storage.records import (
    UNREVIEWED,
    Incident,
    IncidentDetail,
    IncidentPage,
    QueueCounts,
    Status,
    StoredVerdict,
)

_MAX_PRINTED_ROWS = 10
_STATUS_PHRASES: dict[Status, str] = {
    "suppressed": "under the budget",
    "standing": "of recurring noise",
    "silenced": "that verdicts silence",
}


def build_queue_section(page: IncidentPage, counts: QueueCounts) -> Section:
    """Return two lines for each incident of `page`, and say what else the directory holds."""
    sentences = [f"Matching incidents: {page.total_count:,}."]
    if page.total_count > len(page.incidents):
        sentences.append(f"These are the first {len(page.incidents):,}; --limit N shows more.")
    if not any(counts.by_status.values()):
        sentences = ["The state directory holds no incident yet."]
    for status, phrase in _STATUS_PHRASES.items():
        if count := counts.by_status[status]:
            sentences.append(f"--status {status} lists {format_count(count, 'finding')} {phrase}.")
    blocks: list[Block] = [DefinitionList(list(map(_define_incident, page.incidents))), ""]
    return Section("", [*(blocks if page.incidents else ()), " ".join(sentences)])


def build_incident_sections(detail: IncidentDetail) -> list[Section]:
    incident = detail.incident
    alert = incident.alert
    lines = list(alert.reasons)
    if alert.finding:
        lines.append(f"ATT&CK {alert.finding.technique} {alert.finding.technique_name}.")
    next_step = (
        f"`flowvax incidents verdict {incident.id}@{incident.version} benign` silences "
        f"{escape_line_feeds(detail.scope_description)}."
    )
    overview = DefinitionList([_define_incident(incident, lines)])
    return [
        Section("", [overview, *_describe_other_hosts(detail), next_step]),
        Section("Flows", _build_flow_blocks(detail)),
        Section("Alerts", [_build_alert_table(detail.alerts)] if len(detail.alerts) > 1 else []),
        build_verdict_section(detail.verdicts, "Verdicts"),
    ]


def build_verdict_section(verdicts: Sequence[StoredVerdict], title: str = "") -> Section:
    return Section(
        title, [DefinitionList(list(map(_define_verdict, verdicts)))] if verdicts else []
    )


def _define_incident(incident: Incident, details: Sequence[str] = ()) -> Definition:
    alert = incident.alert
    review_state = incident.verdict.text if incident.verdict else UNREVIEWED
    if incident.verdict and not incident.is_reviewed:
        review_state = f"changed since the verdict {review_state}"
    facts = [incident.status, review_state, format_count(alert.flows, "flow")]
    if alert.start and alert.end:
        facts.append(format_time_range(alert.start, alert.end))
    return Definition(
        f"{incident.id} {alert.severity_name} {format_score(alert.score)}",
        escape_line_feeds(alert.summary),
        ["; ".join(facts), *map(escape_line_feeds, details)],
        SEVERITY_TONES[alert.severity_name],
    )


def _define_verdict(verdict: StoredVerdict) -> Definition:
    times = f"Recorded {_format_time(verdict.created_at)}"
    if verdict.undone_at:
        times += f"; undone {_format_time(verdict.undone_at)}"
    elif verdict.expires_at:
        times += f"; expires {_format_time(verdict.expires_at)}"
    details = [f"{times} UTC."]
    if verdict.label == "benign" and not verdict.undone_at:
        details.append(f"Silences {verdict.scope_description}.")
    if verdict.comment:
        details.append(f"Comment: {verdict.comment}")
    return Definition(
        f"{verdict.incident_id} {'undone ' if verdict.undone_at else ''}{verdict.text}",
        escape_line_feeds(verdict.summary),
        list(map(escape_line_feeds, details)),
    )


def _describe_other_hosts(detail: IncidentDetail) -> list[str]:
    if detail.destination is None or detail.other_host_count is None:
        return []
    destination = escape_line_feeds(detail.destination)
    if not detail.other_hosts:
        return [f"No traffic from other hosts to {destination} is stored."]
    hosts = format_list(peer.endpoint for peer in detail.other_hosts[:_MAX_PRINTED_ROWS])
    count = format_count(detail.other_host_count, "other host")
    qualifier = ", among them" if detail.other_host_count > _MAX_PRINTED_ROWS else ":"
    return [f"{count} used {destination}{qualifier} {escape_line_feeds(hosts)}."]


def _build_flow_blocks(detail: IncidentDetail) -> list[Block]:
    flows = [flow for flow in detail.flows if flow.src_ip or flow.uid][-_MAX_PRINTED_ROWS:]
    if not flows:
        return []
    total_count = len(detail.flows) + detail.omitted_flow_count
    caption = f"{len(flows):,} of {total_count:,}; --json has the {len(detail.flows):,} stored."
    blocks: list[Block] = [DefinitionList(list(map(_define_flow, flows)))]
    return [*blocks, caption] if total_count > len(flows) else blocks


def _define_flow(flow: Flow) -> Definition:
    endpoints = ((flow.src_ip, flow.src_port), (flow.dst_ip, flow.dst_port))
    parts = [" to ".join(_format_endpoint(*endpoint) for endpoint in endpoints)]
    if flow.src_bytes is not None and flow.dst_bytes is not None:
        parts.append(
            f"sent {format_bytes(flow.src_bytes)}, received {format_bytes(flow.dst_bytes)}"
        )
    if flow.uid:
        parts.append(f"uid {flow.uid}")
    if flow.community_id:
        parts.append(flow.community_id)
    term = _format_time(flow.start) if flow.start else "no time"
    return Definition(term, escape_line_feeds("; ".join(parts)))


def _format_endpoint(address: str | None, port: int | None) -> str:
    address = address or "unknown"
    if port is None:
        return address
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _build_alert_table(alerts: Sequence[Alert]) -> Table:
    rows = [
        (_format_time(alert.time), alert.state, alert.severity_name, alert.flows, alert.bytes)
        for alert in alerts
    ]
    return Table(("Time (UTC)", "Event", "Severity", "Flows", "Bytes"), rows, (0, 1, 2))


def _format_time(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"
