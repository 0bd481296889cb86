"""The Jinja environment. It escapes markup and invisible characters in every value."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from functools import cache
from http import HTTPStatus
from typing import Any

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from flowvax.behavior.ports import format_service
from flowvax.behavior.units import format_bytes, format_count, format_duration
from flowvax.report.finding_text import (
    format_evidence_value,
    format_kind,
    format_score,
    format_time_range,
)
from flowvax.report.formatting import format_list, format_percent
from flowvax.report.sections.hunt import SEVERITY_TONES
from flowvax.web import urls
from flowvax.web.text import escape_invisible, escape_lookalikes


def render_template(
    name: str, context: Mapping[str, Any], status: int = HTTPStatus.OK
) -> HTMLResponse:
    return HTMLResponse(_create_environment().get_template(name).render(context), status)


@cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("flowvax.web"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_finalize_value,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "bytes": format_bytes,
        "counted": format_count,
        "duration": format_duration,
        "evidence": format_evidence_value,
        "inline_code": _mark_inline_code,
        "kind": format_kind,
        "listed": format_list,
        "number": "{:,}".format,
        "percent": format_percent,
        "score": format_score,
        "shell_quote": shlex.quote,
        "time": _format_time,
        "traffic_text": escape_lookalikes,
    }
    environment.globals |= {
        "SEVERITY_TONES": SEVERITY_TONES,
        "format_service": format_service,
        "format_time_range": format_time_range,
        "urls": urls,
    }
    return environment


def _finalize_value(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_invisible(value)
    return value


def _format_time(time: datetime | None, has_seconds: bool = False) -> str:
    if time is None:
        return "-"
    return f"{time:%Y-%m-%d %H:%M:%S}" if has_seconds else f"{time:%Y-%m-%d %H:%M}"


def _mark_inline_code(text: str) -> Markup:
    """Escape `text`, and show what it has in backticks as code."""
    parts = escape_invisible(text).split("`")
    code = Markup("<code>{}</code>")
    return Markup().join(code.format(part) if i % 2 else part for i, part in enumerate(parts))
