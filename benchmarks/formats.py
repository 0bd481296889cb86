"""Reading each format: speed against a peer, and memory as input grows. Traffic is simulated."""

import json
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from itertools import cycle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
lazy import netflume

import flowvax
from benchmarks.log_writers import STDIN_FORMAT, WRITERS, simulate_flows
from benchmarks.measurement import time_call
from benchmarks.reporting import format_ratio, print_result
lazy from flowvax.sources.netflow.decoder import NetflowDecoder
lazy from tests.sources import log_factories

_FORWARD_KEY = ["proto", "srcAddr", "srcPort", "dstAddr", "dstPort"]
_REVERSE_KEY = ["proto", "dstAddr", "dstPort", "srcAddr", "srcPort"]
_RECORDS_PER_DATAGRAM = 30
_RECORDS_PER_BATCH = 50_000
# Runs the command line, and then prints its peak resident memory in kilobytes.
_PEAK_MEMORY_SCRIPT = """
import atexit
from flowvax.cli.app import main
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
main()
"""


def _measure_peak_megabytes(arguments, input_path, *, use_stdin):
    input_argument = "-" if use_stdin else input_path
    command = [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, *map(str, [*arguments, input_argument])]
    with input_path.open("rb") if use_stdin else nullcontext(subprocess.DEVNULL) as stdin:
        process = subprocess.run(command, stdin=stdin, capture_output=True, text=True)
    if process.returncode != 0:
        raise RuntimeError(f"{arguments[0]} exited with {process.returncode}: {process.stderr}")
    return int(process.stdout.split()[-1]) // 1024


def measure_reading_memory(row_counts=(1_000_000, 4_000_000)):
    """Peak memory of each streaming command as its input grows fourfold (Linux only)."""
    flows = simulate_flows(max(row_counts))
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        output_path = Path(directory, "out.parquet")
        model = flowvax.train(flowvax.simulate(0, 0.2), 0.01, method="tree", hold_out=False)
        model.save(model_path)
        commands = [
            ("flows", "-o", output_path),
            ("inspect", "--json"),
            ("score", model_path, "-o", output_path),
            ("evaluate", model_path, "--json"),
        ]
        # Each format is read by one command, and the commands take turns.
        for (format_name, write_flows), arguments in zip(WRITERS.items(), cycle(commands)):
            peaks = {}
            for row_count in row_counts:
                with tempfile.TemporaryDirectory() as input_directory:
                    input_path = Path(input_directory, "input")
                    write_flows(flows.head(row_count), input_path)
                    megabytes = _measure_peak_megabytes(
                        arguments, input_path, use_stdin=format_name == STDIN_FORMAT
                    )
                peaks[f"{row_count:,} rows"] = f"{megabytes} MB"
            print_result(f"{arguments[0]}, {format_name}", **peaks)


def _read_zeek_with_pandas(path):
    return pd.read_json(path, lines=True)


def _read_eve_with_pandas(path):
    with path.open() as lines:
        events = map(json.loads, lines)
        flows = pd.json_normalize(event for event in events if event["event_type"] == "flow")
    return [pd.to_datetime(flows[name], format="ISO8601") for name in ("flow.start", "flow.end")]


def _read_json_array_with_pandas(path):
    return pd.to_datetime(pd.read_json(path)["start"], format="ISO8601")


def _read_nfdump_with_pandas(path):
    """Join each record to the nearest record in the reverse direction."""
    records = pd.read_csv(path, parse_dates=["firstSeen"])
    return pd.merge_asof(
        records,
        records,
        on="firstSeen",
        left_by=_FORWARD_KEY,
        right_by=_REVERSE_KEY,
        tolerance=pd.Timedelta("30s"),
        direction="nearest",
    )


def _read_eve_with_polars(path):
    flows = pl.read_ndjson(path).filter(event_type="flow")
    return flows.with_columns(
        pl.col("flow").struct.field("start", "end").str.to_datetime(time_zone="UTC")
    )


def _read_json_array_with_polars(path):
    return pl.read_json(path).with_columns(pl.col("start").str.to_datetime(time_zone="UTC"))


def _read_nfdump_with_polars(path):
    """Join each record to the nearest record in the reverse direction."""
    records = pl.read_csv(path).with_columns(pl.col("firstSeen").str.to_datetime())
    return records.join_asof(
        records,
        on="firstSeen",
        by_left=_FORWARD_KEY,
        by_right=_REVERSE_KEY,
        tolerance="30s",
        strategy="nearest",
        check_sortedness=False,
    )


def _count_flows(path):
    return len(flowvax.read(path))


def time_reading(row_count=500_000):
    """Logs to canonical flows, against pandas and Polars. They parse times and pair roughly."""
    peer_readers = {
        "zeek json": (_read_zeek_with_pandas, pl.read_ndjson),
        "suricata": (_read_eve_with_pandas, _read_eve_with_polars),
        "json array": (_read_json_array_with_pandas, _read_json_array_with_polars),
        "nfdump": (_read_nfdump_with_pandas, _read_nfdump_with_polars),
    }
    flows = simulate_flows(row_count)
    with tempfile.TemporaryDirectory() as directory:
        for format_name, readers in peer_readers.items():
            path = Path(directory, format_name)
            WRITERS[format_name](flows, path)
            flowvax_seconds = time_call(_count_flows, path, repeats=3)
            for peer_name, read_records in zip(("pandas", "Polars"), readers, strict=True):
                peer_seconds = time_call(read_records, path, repeats=2)
                _print_speeds(format_name, row_count, flowvax_seconds, peer_name, peer_seconds)


def _make_ipfix_datagrams(datagram_count):
    """Return a template followed by `datagram_count` datagrams of flows with random addresses."""
    rng = np.random.default_rng(0)
    address_size = 8  # two IPv4 addresses
    record_tail = log_factories.pack_record()[address_size:] + log_factories.PACKED_TIMES
    datagrams = [log_factories.pack_ipfix_message(log_factories.TEMPLATE_SET)]
    for index in range(datagram_count):
        records = [rng.bytes(address_size) + record_tail for _ in range(_RECORDS_PER_DATAGRAM)]
        data_set = log_factories.pack_flow_set(256, b"".join(records))
        sequence = index * _RECORDS_PER_DATAGRAM
        datagrams.append(log_factories.pack_ipfix_message(data_set, sequence=sequence))
    return datagrams


def _decode_with_flowvax(datagrams):
    decoder = NetflowDecoder()
    for datagram in datagrams:
        decoder.decode_datagram(datagram, "router", 0)
        if decoder.pending_record_count >= _RECORDS_PER_BATCH:
            decoder.take_records()
    decoder.take_records()


def _decode_with_netflume(datagrams):
    decoder = netflume.Decoder()
    for datagram in datagrams:
        decoder.decode(datagram, "router")


def time_netflow_decoding(datagram_count=10_000):
    """Decoding IPFIX datagrams of 30 records, against netflume's decoder."""
    datagrams = _make_ipfix_datagrams(datagram_count)
    flowvax_seconds = time_call(_decode_with_flowvax, datagrams, repeats=3)
    netflume_seconds = time_call(_decode_with_netflume, datagrams, repeats=2)
    row_count = datagram_count * _RECORDS_PER_DATAGRAM
    _print_speeds("ipfix", row_count, flowvax_seconds, "netflume", netflume_seconds)


def _print_speeds(title, row_count, flowvax_seconds, peer_name, peer_seconds):
    speeds = {
        library: f"{row_count / seconds / 1000:,.0f}k rows/s"
        for library, seconds in (("flowvax", flowvax_seconds), (peer_name, peer_seconds))
    }
    print_result(title, **speeds, ratio=format_ratio(peer_seconds / flowvax_seconds))
