"""`detect`: its throughput, event volume, latency and memory."""

import json
import os
import shlex
import socket
import struct
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from copy import replace
from pathlib import Path

import numpy as np
import polars as pl

import flowvax
from benchmarks import datasets
from benchmarks.datasets import END_TIME, SEEDS
from benchmarks.measurement import FLOWVAX_COMMAND
from benchmarks.models import train_office_model
from benchmarks.reporting import print_result
lazy from tests import factories
lazy from tests.sensor.virtual_link import NAMESPACE_COMMAND, build_replay_command

_PROBE_COUNT = 10
_PROBE_PORT = 31_337
_PROBE_BYTES = 9_000_000
_ALERT_TIMEOUT_SECONDS = 30


def _simulate_days(seeds, attacks=True):
    """Return consecutive simulated days, one for each seed."""
    days = []
    for index, seed in enumerate(seeds):
        day = flowvax.simulate(seed, attacks=attacks)
        days.append(day.with_columns(pl.col("start") + pl.duration(days=index)))
    return pl.concat(days)


@contextmanager
def _run_sensor(*arguments, command_prefix=(), stdout=None):
    """Start `flowvax detect`, and yield the process and its ready message."""
    command = [*command_prefix, *FLOWVAX_COMMAND, "detect", *map(str, arguments)]
    with subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stderr.readline()
        finally:
            process.terminate()


def _format_command(*arguments):
    return shlex.join([*FLOWVAX_COMMAND, *map(str, arguments)])


def time_detect(day_count=30):
    """Whole process, on 30 simulated days as a Zeek log: `score`, `detect`, `detect` on a pipe."""
    flows = factories.drop_labels(_simulate_days(range(1, day_count + 1)).sort(END_TIME))
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.fvx")
        log_path = Path(directory, "conn.log")
        output_path = Path(directory, "scores.parquet")
        train_office_model().save(model_path)
        log_path.write_text(factories.make_zeek_log(flows))
        cat_command = shlex.join(["cat", str(log_path)])
        shell_commands = {
            "score": _format_command("score", model_path, log_path, "-o", output_path),
            "detect": _format_command("detect", model_path, log_path),
            "detect, piped": f"{cat_command} | {_format_command('detect', model_path, '-')}",
        }
        for name, command in shell_commands.items():
            start = time.perf_counter()
            result = subprocess.run(command, shell=True, check=True, capture_output=True, text=True)
            seconds = time.perf_counter() - start
            print_result(
                name, seconds=f"{seconds:.1f}", flows_per_second=f"{flows.height / seconds:,.0f}"
            )
            messages = result.stderr.splitlines()
            summary = messages[-1] if name == "score" else messages[0]
            print(f"  {summary}")


def count_events_per_flagged_flow():
    """Events per flagged flow in each Stratosphere log, by a model of the other, at a 1% budget."""
    for train, test in datasets.list_stratosphere_splits():
        runs = [
            flowvax.detect(flowvax.train(train, 0.01, seed=seed), test, per_flow=True)
            for seed in SEEDS
        ]
        event_count = np.mean([len(list(run)) for run in runs])
        flagged_count = np.mean([run.counters.flagged_flows for run in runs])
        incident_count = np.mean([run.counters.incidents for run in runs])
        print_result(
            test.name[:3],
            flagged_flows=f"{flagged_count:,.0f}",
            incidents=f"{incident_count:.1f}",
            events=f"{event_count:.1f}",
            events_per_flagged_flow=event_count / flagged_count,
        )


def count_late_flow_changes():
    """Predictions that change when each Stratosphere flow is scored as soon as Zeek logs it."""
    for train, test in datasets.list_stratosphere_splits():
        model = flowvax.train(train, 0.01)
        stream = model.create_input_stream(test)
        flows = pl.concat(stream.flows.batches(by_end_time=True)).sort("_row")
        # Without reordering, a late flow is counted at the latest end time so far.
        watermark = flows["_end"].cum_max()
        feature_rows = stream.add_context(flows.with_columns(_end=watermark))
        is_changed = model.predict_rows(feature_rows)["alert"] != model.score(test)["alert"]
        print_result(
            test.name[:3],
            late=(flows["_end"] < watermark).mean(),
            predictions_changed=f"{is_changed.sum()} of {flows.height:,}",
        )


def measure_restart_false_alarms():
    """False alarms in the ten minutes after a start at each office hour, at a 0.5% budget."""
    model = train_office_model()
    model_without_imputation = replace(model, windows=replace(model.windows, history_seconds=0.0))
    day = flowvax.simulate(1, attacks=False)
    periods = [(END_TIME.dt.hour() == hour) & (END_TIME.dt.minute() < 10) for hour in range(8, 18)]
    continuous = day.with_columns(model.score(day)["alert"]).filter(pl.any_horizontal(periods))

    def compute_restart_alert_rate(variant):
        return pl.concat(variant.score(day.filter(period)) for period in periods)["alert"].mean()

    print_result(
        "false alarms",
        never_stopped=continuous["alert"].mean(),
        restarted=compute_restart_alert_rate(model),
        restarted_without_warm_up=compute_restart_alert_rate(model_without_imputation),
    )


def evaluate_incident_budget(day_count=7):
    """Calibrate to incidents per day on 7 simulated benign days, and count them on 7 more."""
    model = train_office_model()
    site = _simulate_days(range(1, day_count + 1), attacks=False)
    test = _simulate_days(range(day_count + 1, 2 * day_count + 1), attacks=False)
    for budget in (1, 5, 20):
        run = flowvax.detect(flowvax.calibrate(model, site, incidents_per_day=budget), test)
        list(run)
        incidents_per_day = run.counters.incidents / day_count
        print_result(f"budget {budget}", incidents_per_day=f"{incidents_per_day:.1f}")


def _get_probe_addresses(number):
    """Return a source and a destination that occur in no other flow."""
    return f"192.0.2.{number}", f"10.9.9.{number}"


def _format_zeek_probe(number):
    """Return the Zeek log text of an unanswered connection. Only probe 1 includes the header."""
    src_ip, dst_ip = _get_probe_addresses(number)
    flow = {
        "at": number,
        "src_ip": src_ip,
        "dst_ip": dst_ip,
        "dst_port": _PROBE_PORT,
        "state": "S0",
        "src_bytes": float(_PROBE_BYTES),
        "dst_packets": 0,
        "dst_bytes": 0,
    }
    log_text = factories.make_zeek_log(factories.make_flows(flow))
    *header_lines, record_line, _ = log_text.splitlines(keepends=True)
    return "".join([*header_lines, record_line]) if number == 1 else record_line


def _pack_netflow_probe(number):
    """Return the same connection as a NetFlow v5 datagram."""
    export_seconds = int(factories.NOON.timestamp()) + number
    # Version, record count, uptime, export seconds and nanoseconds, sequence number.
    header = struct.pack("!HHIIII4x", 5, 1, 9_000, export_seconds, 0, number)
    addresses = b"".join(map(socket.inet_aton, _get_probe_addresses(number)))
    # Packets, bytes, first and last uptime, source and destination port, TCP flags, protocol.
    fields = struct.pack("!8xIIIIHHxBB9x", 3, _PROBE_BYTES, 0, 0, 40_000, _PROBE_PORT, 2, 6)
    return header + addresses + fields


def _measure_probe_latencies(title, process, encode_probe, send_payload):
    """Send each probe, wait for its alert from `process`, and print the latencies."""
    latencies = []
    for number in range(1, _PROBE_COUNT + 1):
        payload = encode_probe(number)
        time.sleep(0.5 + 0.04 * number)  # vary the phase relative to the sensor's polling
        watchdog = threading.Timer(_ALERT_TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        start = time.perf_counter()
        send_payload(payload)
        alert = json.loads(process.stdout.readline())
        latencies.append(time.perf_counter() - start)
        watchdog.cancel()
        src_ip, _ = _get_probe_addresses(number)
        assert alert["src_ip"] == src_ip, f"expected an alert for {src_ip}, got {alert}"
    print_result(title, median=f"{np.median(latencies):.2f} s", worst=f"{max(latencies):.2f} s")


def measure_alert_latency():
    """From the export of a single flow on an idle link to its alert, ten times for each input."""
    benign_flows = factories.drop_labels(flowvax.simulate(0, 0.2, attacks=False))
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.fvx")
        log_path = Path(directory, "conn.log")
        flowvax.train(benign_flows, 0.01, hold_out=False, baseline="off").save(model_path)
        with (
            log_path.open("w", buffering=1) as log_file,
            _run_sensor(model_path, log_path, "--follow", stdout=subprocess.PIPE) as (process, _),
        ):
            _measure_probe_latencies("follow", process, _format_zeek_probe, log_file.write)
        with (
            socket.socket(type=socket.SOCK_DGRAM) as exporter,
            _run_sensor(model_path, "--netflow", 0, stdout=subprocess.PIPE) as (process, message),
        ):
            port = int(message.rpartition(":")[2].strip(".\n"))
            exporter.connect(("127.0.0.1", port))
            _measure_probe_latencies("netflow", process, _pack_netflow_probe, exporter.send)


def _get_resident_megabytes(process):
    page_count = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return page_count * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure_replay_memory():
    """Memory at each minute of a replay in a private network namespace, for $MINUTES (10)."""
    minutes = int(os.environ.get("MINUTES", "10"))
    sensor_options = ("--interface", "tap", "--quiet", 60, "-o", os.devnull)
    # `--unique-ip` gives each loop new addresses, so new hosts, flows and incidents keep arriving.
    replay_options = ("--multiplier=10", "--loop=0", "--unique-ip", "--timer=nano")
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        sensors = {}
        for context in ("off", "on"):
            model_path = Path(directory, f"{context}.fvx")
            train_office_model(context).save(model_path)
            sensors[context], _ = stack.enter_context(
                _run_sensor(model_path, *sensor_options, command_prefix=NAMESPACE_COMMAND)
            )
        for process in sensors.values():
            command = build_replay_command(
                process.pid, *replay_options, f"--duration={60 * minutes}", datasets.SMALL_CAPTURE
            )
            replayer = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            stack.callback(replayer.terminate)
        for minute in range(1, minutes + 1):
            time.sleep(60)
            memory_usage = {
                f"context_{context}": f"{_get_resident_megabytes(process):.0f} MB"
                for context, process in sensors.items()
            }
            print_result(f"minute {minute}", **memory_usage)
        for context, process in sensors.items():
            process.terminate()
            print(f"context {context}:", *process.stderr.read().splitlines()[:2])
