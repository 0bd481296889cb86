"""Real programs feed `detect`, on loopback or in a network namespace that the test makes."""

import json
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

import polars as pl
import pytest

import flowvax
from tests.external_dependencies import find_program, run_program, skip_or_fail_in_ci
from tests.sensor.virtual_link import NAMESPACE_COMMAND, build_replay_command

COMPARED_COLUMNS = [
    *("src_ip", "src_port", "dst_ip", "dst_port", "protocol"),
    *("src_packets", "dst_packets", "src_bytes", "dst_bytes"),
]


def list_flows(rows, *extra_columns):
    return sorted(rows.select(*COMPARED_COLUMNS, *extra_columns).rows(), key=str)


def export_flows(path):
    return pl.concat(flowvax.export(path))


@pytest.fixture
def capture_path(shared):
    return shared / "formats/pcap/eth-wikipedia.pcap"


@pytest.fixture
def network_namespaces():
    for name in ("tcpreplay", "ip", "unshare", "nsenter"):
        find_program(name)
    if not find_spec("pcapy"):
        skip_or_fail_in_ci("needs pcapy-ng")
    if subprocess.run([*NAMESPACE_COMMAND, "true"], check=False).returncode:
        skip_or_fail_in_ci("needs network namespaces")


@pytest.mark.usefixtures("network_namespaces")
def test_segmentation_offload_is_named_when_capture_starts():
    script = (
        "from flowvax.sources.capture.interface import InterfaceCapture;"
        "InterfaceCapture('tap').read_bytes()"
    )
    command = [*NAMESPACE_COMMAND, sys.executable, "-c", script]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=100)
    assert "Run: ethtool -K tap" in process.stderr
    assert "tso off" in process.stderr  # a veth has it on by default


@pytest.mark.usefixtures("network_namespaces")
def test_replayed_capture_gives_same_flows_as_its_file(sensitive_model, capture_path, tmp_path):
    sensitive_model.save(tmp_path / "model.fvx")
    arguments = [
        "model.fvx",
        "--interface",
        "tap",
        "--bpf",
        "not port 5355",
        "--flagged",
        "flagged",
    ]
    with subprocess.Popen(
        [*NAMESPACE_COMMAND, sys.executable, "-m", "flowvax", "detect", *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as sensor:
        try:
            assert sensor.stderr.readline() == "Capturing on tap.\n"
            replay_options = ("--multiplier=10", "--timer=nano")
            run_program(*build_replay_command(sensor.pid, *replay_options, capture_path))
        finally:
            sensor.send_signal(signal.SIGTERM)
        stdout, stderr = sensor.communicate(timeout=100)
    assert sensor.returncode == 0
    assert "Drops: 0." in stderr
    expected = export_flows(capture_path).filter(pl.col("dst_port") != 5355)
    assert list_flows(pl.read_ndjson(tmp_path / "flagged"), "state") == list_flows(
        expected, "state"
    )
    events = [json.loads(line)["alert"]["metadata"] for line in stdout.splitlines()]
    closed = [event for event in events if event["state"] == ["close"]]
    assert sum(int(event["flows"][0]) for event in closed) == expected.height


@pytest.mark.parametrize("version", [5, 9, 10])
def test_softflowd_export_gives_same_flows_as_capture(
    version, sensitive_model, capture_path, tmp_path, start_detection
):
    softflowd = find_program("softflowd")
    expected = export_flows(capture_path)
    if version == 5:  # it has no IPv6
        expected = expected.filter(~pl.col("src_ip").str.contains(":"))
    sensor = start_detection(sensitive_model, netflow="127.0.0.1:0", flagged=tmp_path / "flagged")
    collector = "{}:{}".format(*sensor.run.source.address)
    options = ["-d", "-a", "-v", version, "-n", collector, "-p", "pid", "-c", "none"]
    run_program(softflowd, "-r", capture_path, *options, cwd=tmp_path)
    sensor.wait_until(lambda: sensor.run.counters.flows >= expected.height)
    sensor.stop_run()
    assert list_flows(pl.read_ndjson(tmp_path / "flagged")) == list_flows(expected)


def test_followed_suricata_log_gives_same_flows_as_finished_log(
    sensitive_model, capture_path, tmp_path, start_detection
):
    suricata = find_program("suricata")
    log_path = tmp_path / "eve.json"
    sensor = start_detection(sensitive_model, log_path, follow=True, flagged=tmp_path / "flagged")
    options = ["-k", "none", "-S", os.devnull, "--runmode", "single"]
    options += ["--set", "unix-command.enabled=no"]
    run_program(suricata, "-r", capture_path, "-l", tmp_path, *options)
    sensor.wait_for_counter("flows", 34)
    sensor.stop_run()
    assert list_flows(pl.read_ndjson(tmp_path / "flagged")) == list_flows(export_flows(log_path))
