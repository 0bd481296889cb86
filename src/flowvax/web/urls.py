"""Building the console's URLs, and redirecting only to them."""

import re
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import parse_qsl, quote, urlencode

from starlette.responses import RedirectResponse

# Browsers read //host and /\host as another site, and drop control characters and spaces first.
_LOCAL_URL_PATTERN = re.compile(r"/(?![/\\])[!-~]*")


def build_url(url: str, parameters: Mapping[str, object]) -> str:
    """Return `url` with `parameters` set in its query. None or "" removes a parameter.

    >>> build_url("/?page=2&q=a", {"page": None, "host": "fe80::1"})
    '/?q=a&host=fe80::1'
    """
    path, _, query = url.partition("?")
    merged = {**dict(parse_qsl(query)), **parameters}
    present = {name: value for name, value in merged.items() if value not in (None, "")}
    query = urlencode(present, safe=":")
    return f"{path}?{query}" if query else path


def build_incident_path(incident_id: str) -> str:
    return f"/incidents/{quote(incident_id, safe='')}"


def build_host_url(address: str) -> str:
    """The address is a parameter, since a path cannot hold every string that a log can."""
    return build_url("/host", {"address": address})


def build_destination_url(name_or_address: str) -> str:
    return build_url("/destination", {"name": name_or_address})


def to_local_url(url: str) -> str:
    """Return `url` if it is a path of this console, and otherwise the URL of the queue."""
    return url if _LOCAL_URL_PATTERN.fullmatch(url) else "/"


def redirect_locally(url: str) -> RedirectResponse:
    return RedirectResponse(to_local_url(url), HTTPStatus.SEE_OTHER)
