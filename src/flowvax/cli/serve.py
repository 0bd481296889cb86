"""`flowvax serve`."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from flowvax.cli.state_options import StateDirectory
lazy from flowvax.cli import console
lazy from flowvax.storage.store import StateStore
lazy from flowvax.web import access, server
lazy from flowvax.web.app import create_app

_TOKEN_VARIABLE = "FLOWVAX_TOKEN"


def serve_console(
    state_directory: StateDirectory,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="The port, or 0 for any free one.")
    ] = 8470,
    token_path: Annotated[
        Path | None,
        typer.Option(
            "--token-file",
            metavar="FILE",
            help=f"A file with a fixed token. By default, ${_TOKEN_VARIABLE} or a new random one.",
        ),
    ] = None,
    extra_hosts: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-host",
            metavar="NAME",
            help="Another host name to accept, as behind a reverse proxy. Repeat it for several.",
        ),
    ] = None,
) -> None:
    """Open the triage console: the queue of incidents, their evidence, and verdicts."""
    fixed_token = _read_fixed_token(token_path)
    token = fixed_token or access.generate_token()
    policy = access.AccessPolicy(token, extra_hosts or ())
    StateStore(state_directory).close()  # raises if it is not a state directory
    with server.open_listener(host, port) as listener:
        url = server.get_base_url(listener)
        if not server.is_loopback(listener):
            console.print_notes(
                [
                    "Other machines can reach the console, and its traffic is not encrypted. "
                    "Prefer an SSH tunnel, or a reverse proxy with TLS."
                ]
            )
        http_server = server.create_server(create_app(state_directory, policy))
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # either one is a normal stop
        with suppress(KeyboardInterrupt):
            console.print_messages(f"Serving {state_directory}. Press Ctrl+C to stop.")
            # A fixed token is not printed, since a service's output goes to the system's log.
            print(f"Open {url}" if fixed_token else f"Open {url}?token={token}", flush=True)
            http_server.run([listener])


def _read_fixed_token(token_path: Path | None) -> str | None:
    if token_path:
        return access.parse_token(token_path.read_text("utf-8-sig", "replace"), str(token_path))
    if _TOKEN_VARIABLE in os.environ:
        return access.parse_token(os.environ[_TOKEN_VARIABLE], _TOKEN_VARIABLE)
    return None
