"""Alerts as lines of text, and a sensor's counters as a summary."""

from collections.abc import Iterable, Iterator

from flowvax.behavior.units import format_count, format_duration
from flowvax.incidents.alert import Alert, format_hosts, format_ports
from flowvax.report.formatting import (
    escape_control_characters,
    escape_line_feeds,
    format_incident_rate,
    format_list,
)
from flowvax.schema.protocols import ICMP, ICMP6
from flowvax.sensor.counters import Counters
from flowvax.sensor.formats import AlertFormatter, create_json_formatter
from flowvax.sensor.run import Run

_ROW_FORMAT = "{:19}  {:12}  {:6}  {:8}  {:>7}  {:>5}  {}"
_HEADER = ("Began (UTC)", "Incident", "State", "Severity", "Flows", "Score", "Finding")
_REASON_INDENT = " " * 21


def create_alert_formatter(style: str, model_name: str, live: bool) -> AlertFormatter:
    """Return a function from alerts to lines. `style` is "eve", "ecs" or "table"."""
    if style == "table":
        return _TableFormatter(live)
    return create_json_formatter(style, model_name)


class _TableFormatter:
    """Rows are streamed, so column widths are fixed. Unless live, only closed incidents show."""

    def __init__(self, is_live: bool) -> None:
        self._is_live = is_live
        self._has_header = False

    def __call__(self, alerts: Iterable[Alert]) -> Iterator[str]:
        for alert in alerts:
            if not self._is_live and alert.state != "close":
                continue
            if not self._has_header:
                self._has_header = True
                yield _ROW_FORMAT.format(*_HEADER) + "\n"
            lines = [_format_row(alert)]
            if alert.state == "open" or not self._is_live:
                lines += [_REASON_INDENT + detail for detail in _list_details(alert)]
            elif alert.new_destinations:
                lines.append(f"{_REASON_INDENT}new: {format_list(alert.new_destinations)}")
            for line in lines:
                yield escape_line_feeds(escape_control_characters(line)) + "\n"


def _format_row(alert: Alert) -> str:
    return _ROW_FORMAT.format(
        f"{alert.start:%Y-%m-%d %H:%M:%S}" if alert.start else "-",
        alert.incident,
        alert.state,
        alert.severity_name,
        f"{alert.flows:,}",
        f"{alert.score:.3f}",
        alert.summary if alert.finding else _describe_flow_incident(alert),
    )


def _list_details(alert: Alert) -> list[str]:
    if alert.finding is None:
        return list(alert.reasons)
    return [*alert.reasons, f"ATT&CK {alert.finding.technique}: {alert.finding.technique_name}"]


def _describe_flow_incident(alert: Alert) -> str:
    traffic = []
    if alert.sources.count or alert.destinations.count:
        traffic.append(f"{format_hosts(alert.sources)} -> {format_hosts(alert.destinations)}")
    if alert.ports.count:
        traffic.append(format_ports(alert.ports))
    elif alert.flow and alert.flow.protocol in (ICMP, ICMP6):
        traffic.append("ICMP")
    if alert.direction:
        traffic.append(alert.direction)
    if alert.start and alert.end and alert.flows > 1:
        traffic.append(f"over {format_duration((alert.end - alert.start).total_seconds())}")
    return f"{alert.title}: {', '.join(traffic)}" if traffic else alert.title


def format_run_summary(counters: Counters) -> list[str]:
    packets = f"Packets: {counters.packets:,}. " if counters.packets else ""
    allowed = f" Allowed: {counters.allowed_flows:,}." if counters.allowed_flows else ""
    if counters.silenced_flows:
        allowed += f" Covered by benign verdicts: {counters.silenced_flows:,}."
    return [
        f"{packets}Flows: {counters.flows:,}. Flagged: {counters.flagged_flows:,}.{allowed} "
        f"Incidents: {counters.incidents:,}. Alerts: {counters.alerts:,}.",
        f"Drops: {_format_by_cause(counters.drops)}. "
        f"Evictions: {_format_by_cause(counters.evictions)}. "
        f"Late flows: {counters.late_flows:,}. Drifted features: {counters.drifted_features:,}.",
    ]


def describe_unreported_findings(run: Run) -> list[str]:
    """Return lines on the behavior findings of `run` that opened no incident."""
    budget = run.incident_budget
    if budget is None:
        return []
    counters = run.counters
    lines = [f"Standing entry: {finding.summary}" for finding in run.standing_findings]
    if counters.allowed_findings:
        lines.append(f"The allowlist covers {format_count(counters.allowed_findings, 'finding')}.")
    if counters.silenced_findings:
        lines.append(f"Verdicts cover {format_count(counters.silenced_findings, 'finding')}.")
    advice = " --suppressed FILE lists them." if counters.suppressed_findings else ""
    lines.append(
        f"Findings under the budget of {format_incident_rate(budget.incidents_per_day)}: "
        f"{counters.suppressed_findings:,}.{advice}"
    )
    return lines


def _format_by_cause(counts: dict[str, int]) -> str:
    total = f"{sum(counts.values()):,}"
    causes = ", ".join(f"{cause} {count:,}" for cause, count in counts.items() if count)
    return f"{total} ({causes})" if causes else total
