"""The packet meter: speed against its peers, memory under a flood, and fuzzing.

nfpcapd is part of nfdump. nfstream needs its own environment: set NFSTREAM_PYTHON to that
environment's interpreter. An absent peer is skipped.
"""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import flowvax
from benchmarks import datasets
from benchmarks.measurement import FLOWVAX_COMMAND, time_call
from benchmarks.reporting import format_ratio, print_absent_peer, print_result
from flowvax.sources.capture.framing import Framer, pack_pcap_header

COPY_COUNT = 140
_START_SECONDS = 1_700_000_000
_MICROSECONDS_PER_SECOND = 10**6
_SNAPLEN = 65_535
_LINKTYPE_ETHERNET = 1
_LINKTYPE_RAW = 101
# By EtherType, the offsets of the second byte of the source and destination IP addresses.
_ADDRESS_BYTE_OFFSETS = {b"\x08\x00": (27, 31), b"\x86\xdd": (27, 43)}
_NFSTREAM_SCRIPT = """
import sys, nfstream
nfstream.NFStreamer(
    source=sys.argv[1], statistical_analysis=True, n_dissections=0, accounting_mode=1
).to_csv(sys.argv[2])
"""
_FLOOD_SCRIPT = """
import resource, sys, flowvax
from flowvax.sources.capture.counters import EVICTED
flows = flowvax.read(sys.argv[1])
row_count = sum(batch.height for batch in flows.batches())
print(row_count, flows.counts[EVICTED], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def _run_command(*command, timeout=None):
    """Return the standard output of `command`."""
    arguments = list(map(str, command))
    return subprocess.run(arguments, check=True, capture_output=True, timeout=timeout).stdout


def _read_sample_frames():
    """Concatenate the sample captures, with every pause shortened to at most one second.

    Returns (frame, wire length) pairs, and each frame's microseconds since the first.
    """
    frames = []
    timestamps = []
    for path in sorted(datasets.BENIGN_CAPTURE_DIRECTORY.iterdir()):
        framer = Framer(path.name)
        for batch in framer.feed(path.read_bytes()):
            for timestamp, offset, captured_length, wire_length, _ in batch.tolist():
                frame = bytearray(framer.buffer[offset : offset + captured_length])
                frames.append((frame, wire_length))
                timestamps.append(timestamp)
    gaps = np.diff(timestamps, prepend=timestamps[0]).clip(0, _MICROSECONDS_PER_SECOND)
    return frames, np.cumsum(gaps)


def _write_interleaved_copies(path, copy_count):
    """Write copies of the samples that start one second apart, and return the packet count.

    Each copy has different addresses, so no two copies share a flow.
    """
    frames, relative_times = _read_sample_frames()
    start_times = (_START_SECONDS + np.arange(copy_count)[:, None]) * _MICROSECONDS_PER_SECOND
    timestamps = (start_times + relative_times).ravel()
    order = np.argsort(timestamps, kind="stable")
    with path.open("wb") as file:
        file.write(pack_pcap_header(_SNAPLEN, _LINKTYPE_ETHERNET))
        for index, timestamp in zip(order.tolist(), timestamps[order].tolist(), strict=True):
            copy_index, frame_index = divmod(index, len(frames))
            frame, wire_length = frames[frame_index]
            # A frame's copies come in order, so incrementing it in place adds `copy_index`.
            if copy_index > 0:
                for offset in _ADDRESS_BYTE_OFFSETS.get(bytes(frame[12:14]), ()):
                    frame[offset] = (frame[offset] + 1) % 256
            seconds, microseconds = divmod(timestamp, _MICROSECONDS_PER_SECOND)
            file.write(struct.pack("<4I", seconds, microseconds, len(frame), wire_length) + frame)
    return len(order)


def _time_meter(command, capture_path):
    """Time `command` with `capture_path` appended. Return the seconds with and without startup."""
    startup_seconds = time_call(_run_command, *command, datasets.SMALL_CAPTURE, repeats=7)
    total_seconds = time_call(_run_command, *command, capture_path, repeats=7)
    return total_seconds, total_seconds - startup_seconds


def _print_comparison(title, flowvax_seconds, peer_name, peer_seconds):
    figures = {"flowvax": f"{flowvax_seconds:.2f} s"}
    if peer_seconds is None:
        print_absent_peer(peer_name)
    else:
        figures[peer_name] = f"{peer_seconds:.2f} s"
        figures["ratio"] = format_ratio(peer_seconds / flowvax_seconds)
    print_result(title, **figures)


def time_packet_meter():
    """From a capture to a file of flows, against nfpcapd and nfstream."""
    with tempfile.TemporaryDirectory() as directory:
        capture_path = Path(directory, "large.pcap")
        output_path = Path(directory, "flows.parquet")
        packet_count = _write_interleaved_copies(capture_path, COPY_COUNT)
        total_seconds, net_seconds = _time_meter(
            (*FLOWVAX_COMMAND, "flows", "-o", output_path), capture_path
        )
        flow_count = len(flowvax.read(output_path))
        print_result("input", packets=f"{packet_count:,}", flows=f"{flow_count:,}")

        nfpcapd_seconds = None
        if shutil.which("nfpcapd"):
            _, nfpcapd_seconds = _time_meter(("nfpcapd", "-w", directory, "-r"), capture_path)
        _print_comparison("without startup", net_seconds, "nfpcapd", nfpcapd_seconds)

        nfstream_seconds = None
        nfstream_python = os.environ.get("NFSTREAM_PYTHON")
        if nfstream_python:
            peer_output_path = Path(directory, "peer.csv")
            command = (nfstream_python, "-c", _NFSTREAM_SCRIPT, capture_path, peer_output_path)
            nfstream_seconds = time_call(_run_command, *command, repeats=2)
        _print_comparison("whole process", total_seconds, "nfstream", nfstream_seconds)


def _measure_cpu_seconds(flows):
    start = time.process_time()
    len(flows)
    return time.process_time() - start


def time_capture_names():
    """The CPU time from a capture to flows, with and without names."""
    with tempfile.TemporaryDirectory() as directory:
        capture_path = Path(directory, "large.pcap")
        _write_interleaved_copies(capture_path, COPY_COUNT)
        flows = flowvax.read(capture_path)
        pairs = [
            (_measure_cpu_seconds(flows), _measure_cpu_seconds(flows.with_names()))
            for _ in range(15)
        ]
    plain_seconds, named_seconds = np.min(pairs, axis=0)
    print_result(
        "CPU time",
        without_names=f"{plain_seconds:.2f} s",
        with_names=f"{named_seconds:.2f} s",
        increase=f"{named_seconds / plain_seconds - 1:.0%}",
    )


def _write_flood(path, seconds):
    """Write one UDP packet per microsecond for `seconds`, each from a different source address."""
    packet_count = _MICROSECONDS_PER_SECOND
    packet_size = 28
    record_dtype = np.dtype([("header", "<u4", 4), ("words", ">u4", packet_size // 4)])
    records = np.zeros(packet_count, record_dtype)
    records["header"] = (0, 0, packet_size, packet_size)
    records["header"][:, 1] = np.arange(packet_count)
    # An IPv4 header to 192.0.2.1, and an empty UDP datagram from port 40000 to port 9.
    records["words"] = (0x4500001C, 0, 0x40110000, 0, 0xC0000201, 0x9C400009, 0x00080000)
    first_source_address = 10 << 24
    with path.open("wb") as file:
        file.write(pack_pcap_header(_SNAPLEN, _LINKTYPE_RAW))
        for second in range(seconds):
            packet_indices = second * packet_count + np.arange(packet_count)
            records["header"][:, 0] = _START_SECONDS + second
            records["words"][:, 3] = first_source_address + packet_indices
            file.write(records)


def measure_flood_memory():
    """Peak memory and evictions when one-packet flows overflow the flow table."""
    for million_flows in (2, 10):
        with tempfile.TemporaryDirectory() as directory:
            capture_path = Path(directory, "flood.pcap")
            _write_flood(capture_path, seconds=million_flows)
            output = _run_command(sys.executable, "-c", _FLOOD_SCRIPT, capture_path)
        row_count, evicted_count, peak_kilobytes = map(int, output.split())
        print_result(
            f"{million_flows} million flows",
            written=f"{row_count:,}",
            evicted=f"{evicted_count:,}",
            peak_memory=f"{peak_kilobytes / 1024:.0f} MB",
        )


def run_capture_fuzzer(capture_count=1_000_000):
    """A million mutated captures through the meter, compiled with bounds checks."""
    fuzzer = (sys.executable, "-m", "tests.sources.capture.fuzz")
    output = _run_command(*fuzzer, capture_count, datasets.FORMATS_DIRECTORY / "pcap", timeout=900)
    print(output.decode(), end="")
