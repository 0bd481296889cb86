"""The queue, and its export."""

from collections.abc import Iterator
from copy import replace

from starlette.responses import JSONResponse, Response, StreamingResponse

from flowvax.report.finding_text import format_kind
from flowvax.report.formatting import escape_control_characters
from flowvax.storage.export import format_incidents_csv
from flowvax.storage.store import StateStore
from flowvax.web.endpoint import PageRequest
from flowvax.web.paging import PAGE_SIZE, Pager
from flowvax.web.queue_query import VIEWS, QueueQuery
from flowvax.web.sensor_status import describe_sensor


def show_queue(page: PageRequest) -> Response:
    query = QueueQuery.parse(page.fields)
    incident_filter = query.to_filter()
    offset = (query.page - 1) * PAGE_SIZE
    with page.store.database.read_transaction():  # the counts agree with the rows
        counts = page.store.count_incidents()
        result = page.store.list_incidents(incident_filter, query.order, PAGE_SIZE, offset)
        pager = Pager(query.page, result.total_count)
        if pager.offset != offset:
            result = page.store.list_incidents(
                incident_filter, query.order, PAGE_SIZE, pager.offset
            )
    return page.render_page(
        "queue.html",
        query=replace(query, page=pager.page),
        incidents=result.incidents,
        pager=pager,
        views=VIEWS,
        view_counts={name: view.count_rows(counts) for name, view in VIEWS.items()},
        kind_labels={kind: format_kind(kind) for kind in (*counts.kinds, query.kind) if kind},
    )


def export_queue(page: PageRequest) -> Response:
    """Stream every row that matches the filters, on all pages, as CSV."""
    query = QueueQuery.parse(page.fields)

    def generate_chunks() -> Iterator[str]:
        with StateStore(page.directory) as store:  # `page.store` closes before the stream starts
            incidents = store.iter_incidents(query.to_filter(), query.order)
            yield from map(escape_control_characters, format_incidents_csv(incidents))

    # An invalid filter must raise before the status is sent.
    page.store.list_incidents(query.to_filter(), limit=1)
    headers = {"Content-Disposition": 'attachment; filename="incidents.csv"'}
    return StreamingResponse(generate_chunks(), media_type="text/csv", headers=headers)


def get_live_status(page: PageRequest) -> Response:
    """Return what an open page polls, to show the sensor's status and announce new incidents."""
    sensor = describe_sensor(*page.store.get_sensor_status())
    review_count = VIEWS["review"].count_rows(page.store.count_incidents())
    return JSONResponse({"sensor": sensor.label, "tone": sensor.tone, "to_review": review_count})
