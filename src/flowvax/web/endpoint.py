"""What the handlers of all pages share: an open state directory, and the frame of the page."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import Response

from flowvax.storage.store import StateStore
from flowvax.web.forms import parse_integer, read_form
from flowvax.web.rendering import render_template
from flowvax.web.sensor_status import describe_sensor
from flowvax.web.urls import build_url

# A redirect sets these, so that the next page confirms a verdict or an undo.
_NOTICE_PARAMETERS = ("batch", "undone")


@dataclass(frozen=True)
class PageRequest:
    """`fields` are those of the form in a POST, and otherwise those of the URL."""

    request: Request
    fields: QueryParams
    directory: Path
    store: StateStore

    def render_page(self, template_name: str, **context: Any) -> Response:
        """Render a template that extends page.html."""
        batch_text = self.fields.get("batch")
        batch = self.store.get_batch(parse_integer(batch_text, "batch")) if batch_text else []
        parameters = {**self.fields, **dict.fromkeys(_NOTICE_PARAMETERS)}
        frame = {
            "directory": str(self.directory),
            "sensor": describe_sensor(*self.store.get_sensor_status()),
            "current_url": build_url(quote(self.request.scope["path"]), parameters),
            "new_verdicts": [verdict for verdict in batch if verdict.undone_at is None],
            "undone_count": parse_integer(self.fields.get("undone") or "0", "undone"),
        }
        return render_template(template_name, frame | context)


def create_endpoint(
    handler: Callable[[PageRequest], Response],
) -> Callable[[Request], Awaitable[Response]]:
    """Run `handler` in a thread with its own connection, so that a slow page delays no other."""

    def call_handler(request: Request, fields: QueryParams) -> Response:
        directory = request.app.state.directory
        with StateStore(directory) as store:
            return handler(PageRequest(request, fields, directory, store))

    async def handle_request(request: Request) -> Response:
        fields = await read_form(request) if request.method == "POST" else request.query_params
        return await run_in_threadpool(call_handler, request, fields)

    return handle_request
