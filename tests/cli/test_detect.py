import json
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import flowvax
from flowvax.sources.capture.simulated import write_capture
from tests import factories

DETECT_COMMAND = [sys.executable, "-m", "flowvax", "detect", "site.fvx"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)


@pytest.fixture
def day(run, log_model):
    flows = flowvax.simulate(1, 0.05)
    log_model.save("site.fvx")
    Path("conn.log").write_text(factories.make_zeek_log(factories.drop_labels(flows)))
    return flows


def count_flagged_flows(eve_lines):
    events = [json.loads(line)["alert"]["metadata"] for line in eve_lines.splitlines()]
    return sum(int(event["flows"][0]) for event in events if event["state"] == ["close"])


def test_detect_flags_as_many_flows_as_score(run, day, log_model):
    result = run("detect site.fvx conn.log")
    expected = log_model.score("conn.log")["alert"].sum()
    assert (result.status, count_flagged_flows(result.out)) == (0, expected)
    assert f"Flows: {day.height:,}. Flagged: {expected:,}." in result.err


def test_table_shows_family_direction_and_reasons(run, day):
    table = run("detect site.fvx conn.log --alerts table --home-net 10.0.0.0/8").out
    assert all(text in table for text in ("scan", "inbound", "normal is"))


def test_output_file_is_appended_to(run, day):
    for _ in range(2):
        assert run("detect site.fvx conn.log --alerts ecs -o alerts.json").out == ""
    ids = pl.read_ndjson("alerts.json")["event"].struct.field("id")
    assert len(ids) == 2 * ids.n_unique()


def test_calibrate_takes_incidents_per_day(run, day):
    assert (
        "a budget of 9 a day"
        in run("calibrate site.fvx conn.log -o new.fvx --incidents-per-day 9").out
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "one kind of input"),
        ("conn.log --netflow 0", "one kind of input"),
        ("conn.log conn.log --follow", "takes one file"),
        ("absent/conn.log --follow", "does not exist"),
        (". --follow", "needs a regular file"),
        ("conn.log --bpf tcp", "--interface"),
        ("conn.log --only-new", "--follow"),
        ("conn.log --quiet 0", "--quiet"),
        ("conn.log --home-net 10.0.0.0/33", "not an address"),
        ("conn.log --allow rows.csv", "rows.csv: line 1"),
        ("conn.log -o conn.log", "also an input"),
        ("conn.log --follow --flagged conn.log", "also an input"),
        ("conn.log --metrics port", "not a PORT"),
        ("--netflow 99999", "not a PORT"),
        ("rows.csv", "lacks columns"),
    ],
)
def test_bad_usage_exits_2_with_one_message(arguments, cause, run, day):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(f"detect site.fvx {arguments}")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_sighup_reloads_and_sigint_flushes_open_flows(day, log_model):
    small_flows = day.filter(pl.col("src_packets") + pl.col("dst_packets") < 50)
    write_capture(small_flows, "day.pcap")
    with subprocess.Popen([*DETECT_COMMAND, "-", "--wait", "1e6"], **PIPES) as sensor:
        try:
            # More than the pipe holds, so the sensor is running once this is written.
            sensor.stdin.write(Path("day.pcap").read_bytes())
            sensor.stdin.flush()
            sensor.send_signal(signal.SIGHUP)
            assert b"Reloaded" in sensor.stderr.readline()
            Path("site.fvx").write_text("damaged")
            sensor.send_signal(signal.SIGHUP)
            assert b"Keeping the old model" in sensor.stderr.readline()
        finally:
            sensor.send_signal(signal.SIGINT)
        stdout = sensor.stdout.read()
        stderr = sensor.stderr.read().decode()
    assert sensor.returncode == 0
    assert f"Flows: {small_flows.height:,}." in stderr
    assert count_flagged_flows(stdout) == log_model.score("day.pcap")["alert"].sum()


def test_sighup_during_start_up_reloads_afterwards(day):
    script = (
        "import signal, flowvax, flowvax.__main__ as entry; detect = flowvax.detect;"
        "flowvax.detect = lambda *a, **k: signal.raise_signal(signal.SIGHUP) or detect(*a, **k);"
        "entry.main()"
    )
    command = [sys.executable, "-c", script, "detect", "site.fvx", "-"]
    log_start = Path("conn.log").read_bytes()[:5_000]
    process = subprocess.run(command, input=log_start, capture_output=True, check=True)
    assert b"Reloaded" in process.stderr


def test_closed_stdout_ends_live_run_with_an_error(day):
    with subprocess.Popen([*DETECT_COMMAND, "-"], **PIPES, bufsize=0) as sensor:
        sensor.stdout.close()
        sensor.stdin.write(Path("conn.log").read_bytes()[:60_000])
        assert sensor.wait(100) == 2
        assert b"its reader has exited" in sensor.stderr.read()


@pytest.mark.parametrize("line_end", [b"\r", b"\r\n"])
def test_pipe_reads_every_flow_with_any_line_end(log_model, tmp_path, line_end):
    log_model.save(tmp_path / "model.fvx")
    text = flowvax.simulate(1, 0.02).head(200).write_csv().encode().replace(b"\n", line_end)
    command = [sys.executable, "-m", "flowvax", "detect", tmp_path / "model.fvx", "-"]
    process = subprocess.run(command, input=text, capture_output=True, check=True)
    assert b"Flows: 200" in process.stderr
