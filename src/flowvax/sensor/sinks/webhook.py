"""The sink that posts JSON to an HTTP endpoint."""

import json
import re
import ssl
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPException, responses
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from flowvax.errors import InputError
from flowvax.incidents.alert import Alert
from flowvax.sensor.formats import get_document_builder
from flowvax.sensor.sinks.base import (
    DEFAULT_TIMEOUT_SECONDS,
    DeliveryError,
    MessageRejectedError,
    NotificationSink,
)
from flowvax.sensor.sinks.chat import format_alert_text, format_summary_text
from flowvax.sensor.sinks.overflow import OverflowSummary

# Any other failure, such as a revoked token, can be repaired, so its alerts stay in the outbox.
_REJECTION_STATUSES = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)
_HEADER_PATTERN = re.compile(r"[A-Za-z0-9_-]+: [ -~]+")


class WebhookSink(NotificationSink):
    """Posts each alert as a JSON object, whose `text` a chat service can display.

    Redirects are not followed. No message, log record or stored value holds `url` or `headers`.

    Parameters
    ----------
    url
        The HTTP or HTTPS endpoint.
    name
        The sink's name in messages and in the outbox.
    headers
        More request headers, such as "Authorization".
    min_severity
        Alerts below "low", "medium", "high" or "critical" are not sent.
    max_per_minute
        The rate cap, or 0 for none. A `Dispatcher` summarises the alerts past it.
    format
        "eve" or "ecs" for that document with `text` added, or "text" for `text` alone.
    model_name
        The name to report for the model.
    timeout_seconds
        The timeout for connecting, and for each read and write.
    """

    kind = "webhook"

    def __init__(
        self,
        url: str,
        *,
        name: str = "webhook",
        headers: Mapping[str, str] | None = None,
        min_severity: str = "low",
        max_per_minute: int = 20,
        format: str = "eve",
        model_name: str = "",
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        super().__init__(name, min_severity, max_per_minute)
        self._url = url
        self._headers = {"Content-Type": "application/json", "User-Agent": "flowvax"}
        self._headers.update(headers or {})
        self._build_document = None if format == "text" else get_document_builder(format)
        self._model_name = model_name
        self._timeout_seconds = timeout_seconds
        self._opener = build_opener(_NoRedirectHandler)
        self._check_request()

    def send_alert(self, alert: Alert) -> None:
        document = self._build_document(alert, self._model_name) if self._build_document else {}
        self._post_document({"text": format_alert_text(alert)} | document)

    def send_summary(self, summary: OverflowSummary) -> None:
        document = summary.to_dict() if self._build_document else {}
        self._post_document({"text": format_summary_text(summary)} | document)

    def _check_request(self) -> None:
        """Refuse what the HTTP client would, because its messages quote the secrets."""
        if not _is_http_url(self._url):
            raise InputError(
                f"{self.name}: the URL must be http:// or https:// with a host, in ASCII without "
                "spaces; give credentials in an Authorization header"
            )
        for name, value in self._headers.items():
            if not _HEADER_PATTERN.fullmatch(f"{name}: {value}"):
                raise InputError(f"{self.name}: each header must be 'Name: value', in ASCII")

    def _post_document(self, document: dict[str, Any]) -> None:
        request = Request(self._url, json.dumps(document).encode(), self._headers)
        try:
            self._opener.open(request, timeout=self._timeout_seconds).close()
        except HTTPError as error:
            error.close()
            raise _convert_status_error(error) from None
        except (OSError, HTTPException, ValueError) as error:
            raise DeliveryError(_describe_connection_error(error)) from None


class _NoRedirectHandler(HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and bool(re.fullmatch("[!-~]+", url))


def _convert_status_error(error: HTTPError) -> DeliveryError:
    message = f"HTTP {error.code} {responses.get(error.code, '')}".strip()
    if error.code in _REJECTION_STATUSES:
        return MessageRejectedError(message)
    if HTTPStatus.MULTIPLE_CHOICES <= error.code < HTTPStatus.BAD_REQUEST:
        message += "; redirects are not followed"
    retry_after = re.fullmatch("[0-9]{1,6}", error.headers.get("Retry-After", ""))
    return DeliveryError(message, retry_seconds=int(retry_after[0]) if retry_after else 0)


def _describe_connection_error(error: Exception) -> str:
    """Return the cause without the URL, the host name, or any text from the server."""
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, ssl.SSLError):
        return f"TLS error {cause.reason}"
    if isinstance(cause, TimeoutError):
        return "timed out"
    return getattr(cause, "strerror", None) or type(cause).__name__
