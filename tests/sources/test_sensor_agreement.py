"""One capture gives the same canonical flows through the packet meter and through real sensors.

The differences that these tests allow are those in docs/input.md.
"""

import os
import shutil
import struct

import polars as pl
import pytest

import flowvax
from flowvax.sources.netflow.counters import DATAGRAMS
from flowvax.sources.netflow.listener import NetflowListener
from tests.external_dependencies import find_program, run_program
from tests.sources.capture import packet_factories as packets

COLUMNS = [
    *("protocol", "src_port", "dst_port", "src_ip", "dst_ip", "state"),
    *("src_packets", "dst_packets", "src_bytes", "dst_bytes", "community_id"),
]
TCP_SCRIPTS = {
    443: ("S sa A PA+100 pa+500 FA fa A", "SF"),
    23: ("S ra", "REJ"),
    445: ("S", "S0"),
    22: ("S sa A PA+30 RA", "RSTO"),
    8080: ("S sa A PA+100 ra", "RSTR"),
}
IS_ICMP = pl.col("protocol").is_in([packets.ICMP, packets.ICMP6])
IPV4_HOSTS = (packets.CLIENT_IP, packets.SERVER_IP)
IPV6_HOSTS = (packets.CLIENT_IP6, packets.SERVER_IP6)


def make_exchange(protocol, hosts, *messages):
    """Return the packets of a request and, if there is a second message, of its reply."""
    pack_ip = packets.pack_ipv6 if hosts == IPV6_HOSTS else packets.pack_ipv4
    directions = (hosts, hosts[::-1])
    return [
        pack_ip(protocol, body, *pair) for body, pair in zip(messages, directions, strict=False)
    ]


def pack_icmp(icmp_type, code=0):
    return struct.pack("!BBxxHH", icmp_type, code, 7, 1) + bytes(32)


def make_exchanges():
    exchanges = [
        [packet for _, packet in packets.make_tcp_exchange(script, port, 40_000 + port)]
        for port, (script, _) in TCP_SCRIPTS.items()
    ]
    query = packets.pack_udp(50_000, 7)
    answer = packets.pack_udp(7, 50_000, bytes(90))
    return [
        *exchanges,
        make_exchange(packets.UDP, IPV4_HOSTS, query, answer),
        make_exchange(packets.UDP, IPV6_HOSTS, query, answer),
        make_exchange(packets.UDP, IPV4_HOSTS, packets.pack_udp(50_001, 161)),
        make_exchange(packets.ICMP, IPV4_HOSTS, pack_icmp(8), pack_icmp(0)),
        make_exchange(packets.ICMP, (packets.CLIENT_IP, "192.0.2.8"), pack_icmp(8)),
        make_exchange(packets.ICMP, (packets.CLIENT_IP, "192.0.2.9"), pack_icmp(13), pack_icmp(14)),
        make_exchange(packets.ICMP6, IPV6_HOSTS, pack_icmp(128), pack_icmp(129)),
        make_exchange(packets.ICMP, ("192.0.2.10", packets.CLIENT_IP), pack_icmp(3, 1)),
    ]


@pytest.fixture(scope="module")
def capture_path(tmp_path_factory):
    frames = []
    for seconds, exchange in enumerate(make_exchanges()):
        for index, packet in enumerate(exchange):
            ether_type = packets.ETHER_IPV4 if packet[0] >> 4 == 4 else packets.ETHER_IPV6
            frames.append((seconds + index / 100, packets.pack_ethernet(ether_type, packet)))
    path = tmp_path_factory.mktemp("traffic") / "traffic.pcap"
    path.write_bytes(packets.pack_pcap(frames, packets.LINK_ETHERNET))
    return path


@pytest.fixture(scope="module")
def metered(capture_path):
    return export_flows(capture_path)


def export_flows(source):
    return pl.concat(flowvax.export(source)).sort(COLUMNS)


def assert_same_flows(flows, expected, start_tolerance_seconds=0.001):
    assert flows[COLUMNS].rows() == expected[COLUMNS].rows()
    start_differences = (flows["start"] - expected["start"]).dt.total_seconds(fractional=True)
    assert start_differences.abs().max() <= start_tolerance_seconds
    # The meter leaves out the final ACK, which comes 0.01 seconds after the last FIN.
    assert flows["duration"].to_list() == pytest.approx(expected["duration"].to_list(), abs=0.011)


def run_softflowd(capture_path, directory, *options):
    shutil.copy(capture_path, directory / "in.pcap")  # softflowd needs a short path
    with NetflowListener("0") as listener:
        collector = "{}:{}".format(*listener.address)
        options += ("-d", "-a", "-n", collector, "-p", "pid", "-c", "none")
        run_program(find_program("softflowd"), "-r", "in.pcap", *options, cwd=directory)
        frames = []
        datagram_count = -1
        while listener.counts[DATAGRAMS] > datagram_count:  # all are in the socket's buffer
            datagram_count = listener.counts[DATAGRAMS]
            frames.append(listener.receive_records(0))
        return export_flows(pl.concat(frames))


def run_nfdump(capture_path, directory, *options):
    run_program(find_program("nfpcapd"), "-r", capture_path, "-w", directory)
    output = run_program(find_program("nfdump"), "-R", directory, *options, env={"TZ": "UTC"})
    (directory / "flows").write_bytes(output)
    return export_flows(directory / "flows")


def test_meter_gives_the_flows_that_were_written(metered):
    tcp = metered.filter(protocol=packets.TCP)
    assert dict(tcp["dst_port", "state"].rows()) == {p: s for p, (_, s) in TCP_SCRIPTS.items()}
    icmp = metered.filter(IS_ICMP)
    expected = [(3, 1, 0), (8, 0, 1), (8, 0, 0), (13, 0, 1), (128, 0, 1)]
    assert icmp["src_port", "dst_port", "dst_packets"].rows() == expected


def test_suricata_gives_the_meters_flows(capture_path, metered, tmp_path):
    options = ["-k", "none", "-S", os.devnull, "--runmode", "single"]
    options += ["--set", "unix-command.enabled=no"]
    run_program(find_program("suricata"), "-r", capture_path, "-l", tmp_path, *options)
    is_icmp_error = (pl.col("protocol") == packets.ICMP) & (pl.col("src_port") == 3)
    assert_same_flows(export_flows(tmp_path / "eve.json"), metered.filter(~is_icmp_error))


@pytest.mark.parametrize("version", [5, 9, 10])
def test_softflowd_gives_the_meters_flows(version, capture_path, metered, tmp_path):
    if version == 5:
        metered = metered.filter(~pl.col("src_ip").str.contains(":"))
    flows = run_softflowd(capture_path, tmp_path, "-v", version)
    assert_same_flows(flows, metered, start_tolerance_seconds=1)


def test_softflowd_biflows_give_the_meters_flows(capture_path, metered, tmp_path):
    flows = run_softflowd(capture_path, tmp_path, "-v", 10, "-b", "-A", "milli")
    assert_same_flows(flows.filter(~IS_ICMP), metered.filter(~IS_ICMP))


@pytest.mark.parametrize("output_format", ["csv", "json"])
def test_nfdump_gives_the_meters_flows(output_format, capture_path, metered, tmp_path):
    flows = run_nfdump(capture_path, tmp_path, "-o", output_format)
    assert_same_flows(flows, metered, start_tolerance_seconds=1)


def test_nfdump_biflows_have_no_state_if_the_server_may_have_reset(capture_path, metered, tmp_path):
    flows = run_nfdump(capture_path, tmp_path, "-B", "-o", "csv")
    expected = metered.with_columns(pl.col("state").replace("RSTR", None))
    assert_same_flows(flows, expected, start_tolerance_seconds=1)
