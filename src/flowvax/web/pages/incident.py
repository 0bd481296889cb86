"""The page of one incident."""

from dataclasses import dataclass

from starlette.responses import Response

from flowvax.storage.records import IncidentFilter
from flowvax.storage.store import StateStore
from flowvax.web.charts import lay_out_chart
from flowvax.web.endpoint import PageRequest
from flowvax.web.forms import parse_integer
from flowvax.web.incident_plots import build_incident_plots
from flowvax.web.paging import PAGE_SIZE
from flowvax.web.queue_query import VIEWS, QueueQuery
from flowvax.web.urls import build_incident_path

# With a longer history, the other hosts of the destination are loaded after the rest of the page.
MAX_INLINE_TRAFFIC_ROWS = 250_000

_MAX_RELATED_INCIDENTS = 5


@dataclass(frozen=True)
class QueuePosition:
    """The `index` of an incident in the list that led to it, or where it was if not `is_listed`."""

    index: int
    is_listed: bool
    total_count: int
    list_url: str
    previous_url: str | None
    next_url: str | None


def show_incident(page: PageRequest) -> Response:
    query = QueueQuery.parse(page.fields)
    index = parse_integer(page.fields.get("index") or "0", "index")
    traffic_row_count = page.store.count_traffic_rows()
    detail = page.store.get_incident(
        page.request.path_params["incident_id"],
        include_other_hosts=traffic_row_count <= MAX_INLINE_TRAFFIC_ROWS or "hosts" in page.fields,
    )
    incident = detail.incident
    related = []
    if incident.alert.sources.count == 1:
        same_host = IncidentFilter(host=incident.alert.sources.top[0])
        matches = page.store.list_incidents(same_host, limit=_MAX_RELATED_INCIDENTS + 1)
        related = [each for each in matches.incidents if each.id != incident.id]
    return page.render_page(
        "incident.html",
        detail=detail,
        has_history=traffic_row_count > 0,
        charts=[lay_out_chart(plot) for plot in build_incident_plots(detail)],
        related_incidents=related[:_MAX_RELATED_INCIDENTS],
        query=query,
        view=VIEWS[query.view],
        position=_find_position(page.store, query, incident.id, index),
    )


def _find_position(
    store: StateStore, query: QueueQuery, incident_id: str, last_index: int
) -> QueuePosition:
    """Search around `last_index`, since new incidents and verdicts shift the list."""
    offset = max(0, last_index - PAGE_SIZE // 2)
    window = store.list_incidents(query.to_filter(), query.order, PAGE_SIZE, offset)
    ids_by_index = dict(enumerate((each.id for each in window.incidents), offset))
    index = next((index for index, each in ids_by_index.items() if each == incident_id), None)

    def build_neighbor_url(neighbor_index: int) -> str | None:
        if neighbor_index not in ids_by_index:
            return None
        path = build_incident_path(ids_by_index[neighbor_index])
        return query.to_url(path, index=neighbor_index, page=None)

    list_index = last_index if index is None else index
    list_url = query.to_url(page=list_index // PAGE_SIZE + 1)
    return QueuePosition(
        index=list_index,
        is_listed=index is not None,
        total_count=window.total_count,
        list_url=f"{list_url}#row-{list_index % PAGE_SIZE}",
        previous_url=build_neighbor_url(list_index - 1),
        next_url=build_neighbor_url(last_index if index is None else index + 1),
    )
