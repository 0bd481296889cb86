"""Alerts as text for chat services, in which strings from traffic stay inert."""

import html
import re
from collections.abc import Iterable

from flowvax.errors import CONTROL_CHARACTER_ESCAPES
from flowvax.incidents.alert import Alert
from flowvax.sensor.sinks.overflow import OverflowSummary

_MAX_BLOCK_LENGTH = 1_800  # Discord refuses a message of over 2,000 characters
_MAX_LINE_LENGTH = 300
_INERT_CHARACTERS = str.maketrans(CONTROL_CHARACTER_ESCAPES | {"\n": r"\n", "`": "'", "@": "[at]"})
# Chat services fetch a preview of each link, which would contact the suspect host.
_LINK_PUNCTUATION = re.compile(r"\.(?=[^\W\d_])|:(?=//)")


def format_alert_text(alert: Alert) -> str:
    title = f"flowvax: {alert.severity_name} incident {alert.incident} ({alert.state})"
    details = list(alert.reasons) if alert.state == "open" else []
    if alert.new_destinations:
        details.append(f"New destinations: {', '.join(alert.new_destinations)}")
    return f"{title}\n{_format_code_block([alert.summary, *details])}"


def format_summary_text(summary: OverflowSummary) -> str:
    lines = (
        f"{alert.severity_name} {alert.incident} ({alert.state}): {alert.summary}"
        for alert in summary.top_alerts
    )
    return f"flowvax: {summary.message}. The most severe:\n{_format_code_block(lines)}"


def _format_code_block(lines: Iterable[str]) -> str:
    """Return as many of `lines` as fit, with no markup, mention or link in them."""
    block = ""
    for line in lines:
        escaped_line = _LINK_PUNCTUATION.sub(r"[\g<0>]", line.translate(_INERT_CHARACTERS))
        if len(escaped_line) > _MAX_LINE_LENGTH:
            escaped_line = f"{escaped_line[:_MAX_LINE_LENGTH]}…"
        escaped_line = html.escape(escaped_line, quote=False)
        if len(block) + len(escaped_line) > _MAX_BLOCK_LENGTH:
            break
        block += f"{escaped_line}\n"
    return f"```\n{block}```"
