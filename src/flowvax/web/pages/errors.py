"""The pages of failed requests."""

from http import HTTPStatus

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from flowvax.storage.database import StateError
from flowvax.storage.incidents import NotFoundError
from flowvax.web.forms import MAX_BODY_BYTES
from flowvax.web.rendering import render_template

_HTTP_MESSAGES: dict[int, str] = {
    HTTPStatus.NOT_FOUND: "The console has no page at this address.",
    HTTPStatus.METHOD_NOT_ALLOWED: "This address cannot be opened in that way.",
    HTTPStatus.CONTENT_TOO_LARGE: f"A form can have at most {MAX_BODY_BYTES:,} bytes.",
}


def render_error(request: Request, error: Exception) -> Response:
    """Explain an HTTPException, an InputError, or an OSError from the state directory."""
    message = f"{str(error).removesuffix('.')}."
    headers = None
    match error:
        case HTTPException():
            status = HTTPStatus(error.status_code)
            title = status.phrase.capitalize()
            message = _HTTP_MESSAGES.get(status, error.detail)
            headers = error.headers
        case NotFoundError():
            status = HTTPStatus.NOT_FOUND
            title = "Incident not found"
            message += (
                " Old incidents are deleted, and a finding under the budget gets a new ID when it "
                "opens an incident."
            )
        case StateError() | OSError():
            status = HTTPStatus.SERVICE_UNAVAILABLE
            title = "The state directory is unavailable"
        case _:
            status = HTTPStatus.BAD_REQUEST
            title = "Nothing was changed" if request.method == "POST" else "Invalid request"
    response = render_template("error.html", {"title": title, "message": message}, status)
    response.headers.update(headers or {})
    return response
