"""The sink that sends RFC 5424 messages over UDP, TCP or a local socket."""

import errno
import json
import os
import re
import socket
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from flowvax.errors import InputError, quote_name
from flowvax.incidents.alert import Alert
from flowvax.sensor.formats import get_document_builder
from flowvax.sensor.sinks.base import (
    DEFAULT_TIMEOUT_SECONDS,
    DeliveryError,
    MessageRejectedError,
    NotificationSink,
)
from flowvax.sensor.sinks.overflow import OverflowSummary

DEFAULT_PORT = 514
_FACILITY_LOCAL0 = 16
_SYSLOG_SEVERITY = {"critical": 2, "high": 3, "medium": 4, "low": 5}


class SyslogSink(NotificationSink):
    """Sends each alert as a JSON document in a syslog message of the facility local0.

    Parameters
    ----------
    address
        "udp://HOST[:PORT]", "tcp://HOST[:PORT]", or the absolute path of a socket, such as
        "/dev/log". "HOST[:PORT]" alone means UDP.
    min_severity
        Alerts below "low", "medium", "high" or "critical" are not sent.
    max_per_minute
        The rate cap, or 0 for none. A `Dispatcher` summarises the alerts past it.
    format
        "eve" or "ecs".
    model_name
        The name to report for the model.
    timeout_seconds
        The timeout for connecting and for sending one message.
    """

    kind = "syslog"
    batch_size = 100  # a commit takes far longer than a send

    def __init__(
        self,
        address: str,
        *,
        min_severity: str = "low",
        max_per_minute: int = 600,
        format: str = "eve",
        model_name: str = "",
        timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> None:
        super().__init__(f"syslog {address}", min_severity, max_per_minute)
        self._transport, self._host, self._port = _parse_address(address)
        self._build_document = get_document_builder(format)
        self._model_name = model_name
        self._timeout_seconds = timeout_seconds
        self._local_host = re.sub(r"[^!-~]", "", socket.gethostname()) or "-"
        self._socket: socket.socket | None = None

    def send_alert(self, alert: Alert) -> None:
        document = self._build_document(alert, self._model_name)
        self._send_message(alert.severity_name, "alert", document)

    def send_summary(self, summary: OverflowSummary) -> None:
        self._send_message(summary.severity_name, "overflow", summary.to_dict())

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _send_message(self, severity_name: str, message_id: str, document: dict[str, Any]) -> None:
        priority = _FACILITY_LOCAL0 * 8 + _SYSLOG_SEVERITY[severity_name]
        timestamp = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
        header = f"<{priority}>1 {timestamp} {self._local_host} flowvax {os.getpid()} {message_id}"
        # JSON escapes every control character, so traffic cannot forge a message boundary.
        message = f"{header} - {json.dumps(document, separators=(',', ':'))}".encode()
        try:
            self._send_bytes(message)
        except (OSError, UnicodeError) as error:
            self.close()
            is_too_long = getattr(error, "errno", None) == errno.EMSGSIZE
            error_type = MessageRejectedError if is_too_long else DeliveryError
            raise error_type(getattr(error, "strerror", None) or str(error)) from None

    def _send_bytes(self, message: bytes) -> None:
        if self._socket and _is_closed_by_peer(self._socket):
            self.close()
        self._socket = self._socket or self._connect_socket()
        self._socket.settimeout(self._timeout_seconds)
        if self._socket.type == socket.SOCK_STREAM:
            message += b"\n"
        self._socket.sendall(message)
        # A closed UDP port is reported only after the send.
        if error_code := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(error_code, os.strerror(error_code))

    def _connect_socket(self) -> socket.socket:
        if self._transport == "tcp":
            return socket.create_connection((self._host, self._port), self._timeout_seconds)
        if self._transport == "udp":
            addresses = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_DGRAM)
            # UDP cannot tell which address listens, and most receivers default to IPv4.
            family, *_, address = min(addresses, key=lambda entry: entry[0] != socket.AF_INET)
            return self._open_socket(family, socket.SOCK_DGRAM, address)
        try:
            return self._open_socket(socket.AF_UNIX, socket.SOCK_DGRAM, self._host)
        except OSError as error:
            if error.errno != errno.EPROTOTYPE:
                raise
        return self._open_socket(socket.AF_UNIX, socket.SOCK_STREAM, self._host)

    def _open_socket(self, family: int, socket_type: int, address: Any) -> socket.socket:
        connection = socket.socket(family, socket_type)
        connection.settimeout(self._timeout_seconds)
        try:
            connection.connect(address)
        except OSError:
            connection.close()
            raise
        return connection


def _parse_address(address: str) -> tuple[str, str, int]:
    """Return the transport, the host or socket path, and the port."""
    if address.startswith("/"):
        return "unix", address, 0
    error = InputError(
        f"{quote_name(address)} is not a syslog address; "
        "give udp://HOST[:PORT], tcp://HOST[:PORT] or the absolute path of a socket"
    )
    try:
        url = urlsplit(address if "://" in address else f"udp://{address}")
        port = url.port
    except ValueError:
        raise error from None
    host = url.hostname
    if url.scheme not in ("udp", "tcp") or url.path.strip("/") or url.username or port == 0:
        raise error
    if not host or host.isdigit():  # the resolver would take a lone port for an IPv4 address
        raise error
    return url.scheme, host, port or DEFAULT_PORT


def _is_closed_by_peer(connection: socket.socket) -> bool:
    """The first write to a closed TCP connection succeeds, and its message would be lost."""
    if connection.type != socket.SOCK_STREAM:
        return False
    connection.setblocking(False)
    try:
        return connection.recv(4_096) == b""
    except BlockingIOError:
        return False
    except OSError:
        return True
