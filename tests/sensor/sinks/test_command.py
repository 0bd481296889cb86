import socket
import stat
from pathlib import Path

import pytest

from tests import factories
from tests.cli.runner import run_command
from tests.sensor.live_logs import make_probes
from tests.sensor.sinks.factories import TIMEOUT_SECONDS

DETECT = f"detect model.fvx conn.log --exit-timeout {TIMEOUT_SECONDS}"


@pytest.fixture(autouse=True)
def working_directory(sensitive_model, tmp_path, monkeypatch):
    """Holds a model, and a log in which it finds one incident of low severity."""
    monkeypatch.chdir(tmp_path)
    sensitive_model.save("model.fvx")
    Path("conn.log").write_text(factories.make_zeek_log(make_probes(3)))


def test_webhook_file_gives_the_url_and_the_headers(webhook_server):
    Path("hook").write_text(f"# Chat\r\n{webhook_server.url} \r\n\r\nAuthorization: Bearer a:b\r\n")
    result = run_command(f"{DETECT} --webhook hook --alerts ecs")
    assert (result.status, len(result.out.splitlines())) == (0, 2)
    actions = [document["event"]["action"] for document in webhook_server.accepted_documents]
    assert actions == ["incident-open", "incident-close"]
    assert webhook_server.requests[0][1]["Authorization"] == "Bearer a:b"


@pytest.mark.parametrize(("severity", "expected_count"), [("low", 2), ("medium", 0)])
def test_webhook_severity_filters_alerts(webhook_server, monkeypatch, severity, expected_count):
    monkeypatch.setenv("HOOK", webhook_server.url)
    assert run_command(f"{DETECT} --webhook env:HOOK --webhook-severity {severity}").status == 0
    assert len(webhook_server.accepted_documents) == expected_count


def test_url_on_the_command_line_is_refused_without_quoting_it(webhook_server):
    result = run_command(f"{DETECT} --webhook {webhook_server.url}")
    assert result.status == 2
    assert "--webhook takes a FILE" in result.err
    assert "secret-path" not in result.err


def test_syslog_rate_caps_the_messages():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        receiver.settimeout(TIMEOUT_SECONDS)
        address = f"127.0.0.1:{receiver.getsockname()[1]}"
        assert run_command(f"{DETECT} --syslog {address} --syslog-rate 1").status == 0
        assert [receiver.recv(65_536).split()[5] for _ in range(2)] == [b"alert", b"overflow"]


def test_lost_alerts_are_an_error_and_the_other_outputs_get_them():
    result = run_command(f"{DETECT} --syslog {Path('missing').absolute()} --exit-timeout 0")
    assert (result.status, len(result.out.splitlines())) == (2, 2)
    assert "Undelivered alerts: 2 lost at exit." in result.err


def test_state_keeps_undelivered_alerts_for_the_next_run(webhook_server):
    Path("hook").write_text(webhook_server.url)
    webhook_server.responses = [(503, {"Retry-After": "3000"})]
    command = f"{DETECT} --state state --close-incidents --webhook hook"
    result = run_command(f"{command} --exit-timeout 0")
    assert (result.status, webhook_server.accepted_documents) == (0, [])
    assert "2 kept in the outbox for the next run" in result.err
    webhook_server.responses = []
    assert run_command(command).out == ""
    assert len(webhook_server.accepted_documents) == 2


@pytest.mark.parametrize(
    "command_line",
    [
        f"{DETECT} -o alerts --flagged flagged --state state",
        "score model.fvx conn.log -o scores.csv",
        "flows conn.log -o flows.parquet",
        "hunt conn.log --report page.html",
    ],
)
def test_outputs_are_not_world_readable(command_line):
    assert run_command(command_line).status == 0
    paths = set(Path().rglob("*")) - {Path("conn.log")}
    assert len(paths) > 1
    assert [path for path in paths if path.stat().st_mode & stat.S_IRWXO] == []
