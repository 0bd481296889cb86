"""A following sensor that is stopped or killed, and started again."""

import gzip
import json
import subprocess
import sys

import pytest

import flowvax
from flowvax.sensor.committer import Committer
from tests.sensor.live_logs import append_bytes, get_totals, make_probes, split_zeek_log

HEADER, ROWS = split_zeek_log(make_probes(40))


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "logs" / "current").mkdir(parents=True)
    return tmp_path / "logs" / "current" / "conn.log"


@pytest.fixture
def follow_log(start_detection, sensitive_model, log_path, tmp_path):
    """Follow the log until `record_count` records are read, then stop. Return the run."""

    def follow_until(record_count, **options):
        sensor = start_detection(
            sensitive_model, log_path, follow=True, state=tmp_path / "state", **options
        )
        sensor.wait_until(lambda: sensor.run.counters.records >= record_count)
        sensor.run.alerts = sensor.stop_run()
        assert sensor.run.counters.records == record_count
        return sensor.run

    return follow_until


def test_restart_reads_what_was_logged_meanwhile(follow_log, log_path, sensitive_model):
    append_bytes(log_path, HEADER, *ROWS[:10], ROWS[10][:9])
    alerts = follow_log(10).alerts
    append_bytes(log_path, ROWS[10][9:], *ROWS[11:])
    alerts += follow_log(30, close_incidents=True).alerts
    assert [alert.state for alert in alerts if alert.state != "update"] == ["open", "close"]
    assert get_totals(alerts) == get_totals(flowvax.detect(sensitive_model, log_path))


@pytest.mark.parametrize(
    "rotated_names",
    [
        ("conn.log.2.gz", "conn.log.1"),
        ("conn.2025-03-03-10-00-00.log", "conn.2025-03-03-11-00-00.log"),
        ("../2025-03-03/conn.23:00:00-00:00:00.log.gz", "../2025-03-04/conn.00:00-01:00.log.gz"),
    ],
)
def test_restart_reads_the_logs_that_were_rotated_meanwhile(rotated_names, follow_log, log_path):
    append_bytes(log_path, HEADER, *ROWS[:10])
    follow_log(10)
    for name, rows in zip(rotated_names, (ROWS[:20], ROWS[20:30]), strict=True):
        path = log_path.parent / name
        path.parent.mkdir(exist_ok=True)
        content = b"".join([HEADER, *rows])
        path.write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    log_path.write_bytes(b"".join([HEADER, *ROWS[30:]]))
    run = follow_log(30)
    assert (run.counters.late_flows, run.notes()) == (0, [])


def test_restart_reads_a_truncated_log_that_has_no_header(follow_log, log_path):
    append_bytes(log_path, HEADER, *ROWS[:10])
    follow_log(10)
    append_bytes(log_path.with_name("conn.log.1"), HEADER, *ROWS[:20])
    log_path.write_bytes(b"".join(ROWS[20:]))
    assert follow_log(30).counters.skipped == {}


def test_logs_rotated_before_the_first_start_are_never_read(follow_log, log_path):
    append_bytes(log_path.with_name("conn.log.1"), HEADER, *ROWS[:20])
    append_bytes(log_path, HEADER, *ROWS[20:30])
    follow_log(10)
    log_path.with_name("conn.log.1").rename(log_path.with_name("conn.log.2"))
    append_bytes(log_path, *ROWS[30:])
    assert follow_log(10).counters.flows == 10


def test_deleted_log_is_reported(follow_log, log_path):
    append_bytes(log_path, HEADER, *ROWS[:10])
    follow_log(10)
    log_path.write_bytes(b"".join([HEADER, *ROWS[30:]]))
    assert any("no rotated copy" in note for note in follow_log(10).notes())


def test_only_new_does_not_skip_what_was_logged_while_stopped(follow_log, log_path):
    append_bytes(log_path, HEADER, *ROWS[:10])
    assert follow_log(10, only_new=True).counters.flows == 0
    append_bytes(log_path, *ROWS[10:])
    assert follow_log(30, only_new=True).counters.flows == 30


def test_following_continues_from_a_run_over_files(follow_log, log_path, sensitive_model, tmp_path):
    append_bytes(log_path, HEADER, *ROWS[:10])
    list(flowvax.detect(sensitive_model, log_path.parent, state=tmp_path / "state"))
    append_bytes(log_path, *ROWS[10:])
    assert follow_log(30).counters.flows == 30


def test_flows_that_were_buffered_at_a_crash_are_scored_without_new_input(
    start_detection, sensitive_model, log_path, tmp_path, monkeypatch
):
    monkeypatch.setattr(Committer, "is_commit_due", lambda *_: True)
    append_bytes(log_path, HEADER, *ROWS)
    options = {"follow": True, "state": tmp_path / "state"}
    with flowvax.detect(sensitive_model, log_path, wait=600, **options) as run:
        next(alerts for alerts in run.batches() if run.counters.records == 40)
    assert run.counters.flows == 0
    sensor = start_detection(sensitive_model, log_path, **options)
    sensor.wait_for_counter("flows", 40)
    sensor.stop_run()
    assert sensor.run.counters.records == 0


def test_killed_process_opens_and_closes_its_incident_once(sensitive_model, log_path, tmp_path):
    sensitive_model.save(tmp_path / "model")
    append_bytes(log_path, HEADER, *ROWS[:20])
    command = [sys.executable, "-m", "flowvax", "detect", tmp_path / "model", log_path]
    command += ["--follow", "--state", tmp_path / "state"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as sensor:
        opening = json.loads(sensor.stdout.readline())
        sensor.kill()
    append_bytes(log_path, *ROWS[20:])
    state = tmp_path / "state"
    alerts = list(flowvax.detect(sensitive_model, log_path, state=state, close_incidents=True))
    assert [(alert.state, alert.flows) for alert in alerts] == [("close", 40)]
    assert alerts[0].incident in json.dumps(opening)


def test_many_bad_lines_after_a_restart_are_skipped_with_their_line_number(
    follow_log, log_path, caplog
):
    append_bytes(log_path, HEADER, *ROWS[:10])
    follow_log(10)
    append_bytes(log_path, *ROWS[10:15], b"torn\tline\n" * 250, *ROWS[15:])
    assert follow_log(30).counters.skipped == {"unreadable lines": 250}
    assert f"line {HEADER.count(b'\n') + 16}: " in caplog.text


def test_verdict_takes_effect_while_the_sensor_runs(
    start_detection, sensitive_model, log_path, tmp_path
):
    append_bytes(log_path, HEADER, *ROWS[:20])
    sensor = start_detection(sensitive_model, log_path, follow=True, state=tmp_path / "state")
    sensor.wait_until(lambda: sensor.alerts)
    with flowvax.StateStore(tmp_path / "state") as store:
        store.add_verdicts([sensor.alerts[0].incident], "benign")
    sensor.wait_until(lambda: sensor.alerts[-1].state == "close")
    later_rows = split_zeek_log(make_probes(1).with_columns(src_port=50_000))[1]
    append_bytes(log_path, *later_rows)
    sensor.wait_for_counter("silenced_flows", 1)
    assert sensor.stop_run()[-1].state == "close"
