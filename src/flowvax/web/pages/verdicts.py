"""Recording and undoing verdicts, and the list of suppressions."""

from datetime import UTC, datetime, timedelta

from starlette.datastructures import QueryParams
from starlette.responses import Response

from flowvax.errors import InputError
from flowvax.web.endpoint import PageRequest
from flowvax.web.forms import parse_integer
from flowvax.web.paging import PAGE_SIZE, Pager
from flowvax.web.queue_query import parse_page
from flowvax.web.urls import build_url, redirect_locally

_MAX_EXPIRY_DAYS = 3_650


def add_verdicts(page: PageRequest) -> Response:
    """Record one verdict on the selected incidents, in the versions that the page showed."""
    fields = page.fields
    versions = _parse_selection(fields)
    verdict = fields.get("verdict", "")
    added = page.store.add_verdicts(
        versions,
        verdict,
        comment=fields.get("comment", "").strip(),
        expires_at=_parse_expiry(fields) if verdict == "benign" else None,
        versions=versions,
    )
    return _redirect_with_notice(fields, batch=added[0].batch_id)


def undo_verdicts(page: PageRequest) -> Response:
    """Undo one `batch`, one `verdict_id`, or the verdicts of the selected incidents."""
    fields = page.fields
    if "batch" in fields:
        undone = page.store.undo_batch(parse_integer(fields["batch"], "batch"))
    elif "verdict_id" in fields:
        undone = page.store.undo_verdicts([parse_integer(fields["verdict_id"], "verdict_id")])
    else:
        undone = page.store.undo_incident_verdicts(_parse_selection(fields))
    return _redirect_with_notice(fields, undone=len(undone))


def show_suppressions(page: PageRequest) -> Response:
    pager = Pager(parse_page(page.fields), page.store.count_suppressions())
    suppressions = page.store.list_suppressions(PAGE_SIZE, pager.offset)
    return page.render_page("suppressions.html", suppressions=suppressions, pager=pager)


def _parse_selection(fields: QueryParams) -> dict[str, int]:
    """Return the version of each selected incident. A field's value is ID@VERSION."""
    versions = {}
    for value in fields.getlist("incident"):
        incident_id, _, version = value.rpartition("@")
        versions[incident_id] = parse_integer(version, "the incident's version")
    if not versions:
        raise InputError("no incident is selected. Go back, and tick at least one")
    return versions


def _parse_expiry(fields: QueryParams) -> datetime | None:
    if not fields.get("expiry_days"):
        return None
    day_count = parse_integer(fields["expiry_days"], "expiry_days", minimum=1)
    if day_count > _MAX_EXPIRY_DAYS:
        raise InputError(f"expiry_days must be at most {_MAX_EXPIRY_DAYS:,}, got {day_count:,}")
    return datetime.now(UTC) + timedelta(days=day_count)


def _redirect_with_notice(fields: QueryParams, **notice: int) -> Response:
    url, separator, fragment = fields.get("next", "/").partition("#")
    return redirect_locally(f"{build_url(url, notice)}{separator}{fragment}")
