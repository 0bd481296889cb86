import json
import shutil
import subprocess
import sys
from importlib.util import find_spec, module_from_spec
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowvax.errors import InputError
from tests.external_dependencies import skip_or_fail_in_ci
from tests.sources.capture import packet_factories as packets
from tests.sources.capture.metering import run_meter
from tests.sources.capture.replay import OVERFLOW_LOOPS


@pytest.fixture(scope="module")
def namespace_command():
    """The prefix of a command that runs in a new network namespace."""
    command = ["unshare", "--map-root-user", "--net"]
    has_tools = all(map(shutil.which, ("unshare", "ip", "tcpreplay"))) and find_spec("pcapy")
    if not has_tools or subprocess.run([*command, "true"], capture_output=True).returncode:
        skip_or_fail_in_ci("needs pcapy-ng, iproute2, tcpreplay and network namespaces")
    return command


@pytest.fixture(scope="module")
def frames():
    exchanges = [
        packets.make_tcp_exchange("S sa A A+300 a+1400 a+900 FA fa A", client_port=port)
        for port in range(2_000, 2_050)
    ]
    ipv4_packets = [packet for step in zip(*exchanges, strict=True) for _, packet in step]
    ipv4_packets += [packets.DNS_QUERY, packets.UDP_TUNNELED_QUERIES["vxlan"]]
    ipv4_packets += packets.make_fragments(packets.UDP, packets.pack_udp(7, 9, bytes(3_000)), 1_480)
    ipv4_packets += packets.make_connection(packets.pack_client_hello(b"a.example", 1_200))
    _, vlan_frame = packets.ENCAPSULATED_QUERIES["vlan"]
    return [
        *(packets.pack_ethernet(packets.ETHER_IPV4, packet) for packet in ipv4_packets),
        vlan_frame,
        packets.pack_ethernet(packets.ETHER_IPV6, packets.DNS_QUERY6),
    ]


@pytest.fixture(scope="module")
def replay_directory(namespace_command, frames, tmp_path_factory):
    """Holds the input of one replay, its flows and its report."""
    directory = tmp_path_factory.mktemp("replay")
    (directory / "input.pcap").write_bytes(packets.pack_pcap(frames, packets.LINK_ETHERNET))
    command = [*namespace_command, sys.executable, "-m", "tests.sources.capture.replay"]
    result = subprocess.run(
        [*command, directory / "input.pcap", directory / "flows.parquet"],
        cwd=Path(__file__).parents[3],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    (directory / "report.json").write_text(result.stdout)
    return directory


@pytest.fixture(scope="module")
def report(replay_directory):
    return json.loads((replay_directory / "report.json").read_text())


def test_interface_and_file_give_the_same_flows(replay_directory):
    file_flows, _ = run_meter((replay_directory / "input.pcap").read_bytes())
    live_flows = pl.read_parquet(replay_directory / "flows.parquet")
    time_independent = pl.exclude("start", "duration", "^.*_gap_.*$")
    assert_frame_equal(
        live_flows.select(time_independent),
        file_flows.select(time_independent),
        check_row_order=False,
    )


def test_every_packet_is_captured(report, frames):
    assert report["unfiltered"] == {"packets": len(frames), "dropped": 0}


def test_server_name_past_the_default_snap_length_is_read(report):
    assert report["names"] == ["a.example"]


def test_bpf_filter_selects_packets(report):
    assert report["filtered"]["packets"] == 3


def test_buffer_overflow_is_counted_as_drops(report, frames):
    statistics = report["overflowing"]
    assert statistics["dropped"] > 0
    assert statistics["packets"] + statistics["dropped"] == OVERFLOW_LOOPS * len(frames)


def test_missing_interface_is_rejected(report):
    assert report["missing_interface_error"] == "nil0: cannot capture: there is no such interface"


def test_invalid_filter_is_rejected(report):
    assert report["invalid_filter_error"].startswith("tap: cannot use the filter 'port port'")


def test_missing_pcapy_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pcapy", None)
    # Load a new copy of the module, because another test may have resolved its lazy import.
    spec = find_spec("flowvax.sources.capture.interface")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    with pytest.raises(InputError, match=r"\.\[live\]"):
        module.InterfaceCapture("nil0")
