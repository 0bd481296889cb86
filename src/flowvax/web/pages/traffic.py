"""The pages of a host and of a destination."""

from starlette.responses import Response

from flowvax.report.finding_charts import build_timeline_plot
from flowvax.storage.records import STATUSES, IncidentFilter, TrafficHistory
from flowvax.web.charts import lay_out_chart
from flowvax.web.endpoint import PageRequest
from flowvax.web.queue_query import QueueQuery

_MAX_LISTED_INCIDENTS = 10


def show_host(page: PageRequest) -> Response:
    address = page.fields.get("address", "").strip()
    history = page.store.get_host(address) if address else None
    return _render_history(page, "host", address, history)


def show_destination(page: PageRequest) -> Response:
    name = page.fields.get("name", "").strip()
    history = page.store.get_destination(name) if name else None
    return _render_history(page, "destination", name, history)


def _render_history(
    page: PageRequest, role: str, endpoint: str, history: TrafficHistory | None
) -> Response:
    incidents = None
    if endpoint:
        incident_filter = IncidentFilter(statuses=STATUSES, host=endpoint)
        incidents = page.store.list_incidents(incident_filter, limit=_MAX_LISTED_INCIDENTS)
    timeline = None
    if history:
        time_range = (history.first_seen, history.last_seen)
        timeline = lay_out_chart(build_timeline_plot(history.timeline, time_range, time_range))
    return page.render_page(
        "traffic.html",
        role=role,
        endpoint=endpoint,
        history=history,
        timeline=timeline,
        incidents=incidents,
        query=QueueQuery(view="all", host=endpoint),
    )
