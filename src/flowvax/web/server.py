"""The listening socket, and the HTTP server that runs the console on it."""

import errno
import ipaddress
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from flowvax.errors import InputError, quote_name

_SHUTDOWN_TIMEOUT_SECONDS = 3


def open_listener(host: str, port: int) -> socket.socket:
    """Listen on `host` and `port`, or on any free port if `port` is 0."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"port {port} of {host} is in use; choose another with --port, "
                "or any free one with --port 0"
            ) from None
        code = error.errno or 0  # negative if the name does not resolve
        cause = os.strerror(code) if code > 0 else "it is not a known address"
        raise InputError(f"cannot listen on {quote_name(host)}, port {port}: {cause}") from None


def get_base_url(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches `listener`."""
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else host}]:{port}/"
    return f"http://{'127.0.0.1' if address.is_unspecified else host}:{port}/"


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def create_server(app: ASGIApp) -> uvicorn.Server:
    """Return a server of `app`. It has no access log, since a URL can hold the token."""
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)
