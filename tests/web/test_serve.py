"""The `serve` command."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.cli.runner import run_command
from tests.web.console import TIMEOUT_SECONDS, TOKEN, Client


@pytest.fixture
def directory(store, monkeypatch):
    monkeypatch.delenv("FLOWVAX_TOKEN", raising=False)
    return store.database.path.parent


@contextmanager
def start_console(directory, *options, **variables):
    """Yield the process and the line that it printed."""
    command = [sys.executable, "-m", "flowvax", "serve", "--state", directory, "--port", "0"]
    with subprocess.Popen(
        [*command, *options],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process, process.stdout.readline()
        finally:
            process.kill()


def test_printed_url_opens_the_console_on_loopback_and_is_not_logged(directory):
    with start_console(directory) as (process, line):
        url, token = re.fullmatch(
            r"Open (http://127\.0\.0\.1:\d+)/\?token=(.{32})\n", line
        ).groups()
        assert "No incidents yet" in Client(url).get_text("/", token=token)
        process.send_signal(signal.SIGTERM)
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0
    assert token not in output + errors
    assert "Traceback" not in errors


def test_token_file_overrides_the_environment_and_is_not_printed(directory, tmp_path):
    token_path = tmp_path / "token"
    token_path.write_text(f"\ufeff{TOKEN}\r\n", "utf-8")
    options = ("--token-file", token_path)
    with start_console(directory, *options, FLOWVAX_TOKEN="x" * 20) as (_, line):
        url = re.fullmatch(r"Open (http://127\.0\.0\.1:\d+)/\n", line)[1]
        assert "No incidents yet" in Client(url).get_text("/", token=TOKEN)


def test_short_token_is_refused_without_being_shown(directory, monkeypatch):
    monkeypatch.setenv("FLOWVAX_TOKEN", "secret")
    result = run_command(f"serve --state {directory}")
    assert result.status == 2
    assert "FLOWVAX_TOKEN: a token must be 16" in result.err
    assert "secret" not in result.err


def test_busy_port_is_named(directory):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        result = run_command(f"serve --state {directory} --port {port}")
    assert result.status == 2
    assert f"port {port} of 127.0.0.1 is in use" in result.err


def test_missing_state_directory_is_named_and_not_created(tmp_path):
    result = run_command(f"serve --state {tmp_path}/missing")
    assert result.status == 2
    assert "missing: not a state directory" in result.err
    assert not (tmp_path / "missing").exists()
