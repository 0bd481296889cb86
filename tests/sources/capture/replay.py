"""Replay a capture over a private veth pair, save the metered flows, and print statistics as JSON.

Run it in a new network namespace: unshare -rn python -m tests.sources.capture.replay IN OUT
"""

import json
import subprocess
import sys
import time
from unittest.mock import patch

import polars as pl

from flowvax.errors import InputError
from flowvax.sources.capture import InterfaceCapture, Limits, Meter
from flowvax.sources.live.decoding import StreamHeader
from flowvax.sources.live.interface import InterfaceSource

OVERFLOW_LOOPS = 20
_TIMEOUT_SECONDS = 20
_EMPTY_READS_AT_END = 4
_VETH_COMMANDS = """
link add name wire type veth peer name tap
link set wire addrgenmode none
link set wire up
link set tap addrgenmode none
link set tap up
"""


def create_veth_pair():
    """Create the interfaces `wire` and `tap`, which send no traffic of their own."""
    if subprocess.run(["ip", "link", "show", "up"], capture_output=True, check=True).stdout:
        sys.exit("this is not a new network namespace")
    subprocess.run(["ip", "-batch", "-"], input=_VETH_COMMANDS, text=True, check=True)


def send_capture(path, loops=1):
    command = ["tcpreplay", "--quiet", "--topspeed", "--intf1=wire", f"--loop={loops}", path]
    subprocess.run(command, check=True, capture_output=True, timeout=_TIMEOUT_SECONDS)


def read_until_idle(interface):
    chunks = [interface.read_bytes()]
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline and any(chunks[-_EMPTY_READS_AT_END:]):
        chunks.append(interface.read_bytes())
    return chunks


def get_open_error(name, bpf=None):
    try:
        InterfaceCapture(name, bpf).close()
    except InputError as error:
        return str(error)
    return None


def get_statistics(interface):
    return {"packets": interface.packet_count, "dropped": interface.dropped_count}


def capture_names(capture_path):
    source = InterfaceSource("tap", None)
    source.enable_names()
    send_capture(capture_path)
    source.stop()
    chunks = [chunk for chunks, _ in source.read_micro_batches() for chunk in chunks]
    source.close()
    flows = pl.concat(chunk.head if isinstance(chunk, StreamHeader) else chunk for chunk in chunks)
    return flows["_dst_name"].drop_nulls().to_list()


def replay_capture(capture_path, output_path):
    create_veth_pair()
    with InterfaceCapture("tap") as unfiltered, InterfaceCapture("tap", "udp port 53") as filtered:
        send_capture(capture_path)
        meter = Meter("tap", Limits(max_flows=1_000))
        flows = pl.concat([*map(meter.feed, read_until_idle(unfiltered)), meter.flush()])
        read_until_idle(filtered)
    with (
        patch("flowvax.sources.capture.interface._BUFFER_BYTES", 1),
        InterfaceCapture("tap") as overflowing,
    ):
        send_capture(capture_path, OVERFLOW_LOOPS)
        read_until_idle(overflowing)
    flows.write_parquet(output_path)
    report = {
        "unfiltered": get_statistics(unfiltered),
        "filtered": get_statistics(filtered),
        "overflowing": get_statistics(overflowing),
        "names": capture_names(capture_path),
        "missing_interface_error": get_open_error("nil0"),
        "invalid_filter_error": get_open_error("tap", "port port"),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    replay_capture(*sys.argv[1:])
