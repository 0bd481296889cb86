import random
from collections import Counter

import pytest

from flowvax.sources.capture import read_udp_payloads
from flowvax.sources.capture.datagrams import PARTIAL_DATAGRAMS
from flowvax.sources.inputs import InputFile
from tests.sources.capture.metering import compute_flow_rows, run_meter
from tests.sources.capture.packet_factories import (
    CLIENT_IP,
    CLIENT_IP6,
    DNS_QUERY,
    DNS_QUERY6,
    DNS_QUERY6_WITH_EXTENSIONS,
    ENCAPSULATED_QUERIES,
    ETHER_IPV4,
    ETHER_IPV6,
    GRE,
    ICMP,
    IP_IN_IP,
    LINK_ETHERNET,
    LINK_RAW_IP,
    SERVER_IP,
    SERVER_IP6,
    TCP,
    TUNNEL_IPS,
    UDP,
    UDP_TUNNELED_QUERIES,
    make_fragments,
    make_tcp_exchange,
    pack_ethernet,
    pack_ipv4,
    pack_ipv6,
    pack_pcap,
    pack_tcp,
    pack_udp,
)

COLUMNS = "src_ip src_port dst_ip dst_port protocol src_packets src_bytes"
DNS_QUERY_ROW = (CLIENT_IP, 40_000, SERVER_IP, 53, UDP, 1, 38)


@pytest.mark.parametrize("encapsulation", ENCAPSULATED_QUERIES)
def test_links_tags_and_ip_tunnels_give_only_the_inner_flow(encapsulation):
    link_type, frame = ENCAPSULATED_QUERIES[encapsulation]
    flows, counts = run_meter(pack_pcap([frame], link_type))
    assert flows.select(COLUMNS.split()).rows() == [DNS_QUERY_ROW]
    assert counts == {"packets": 1, "flows": 1}


@pytest.mark.parametrize("tunnel", UDP_TUNNELED_QUERIES)
def test_udp_tunnels_give_the_outer_and_inner_flows(tunnel):
    packet = UDP_TUNNELED_QUERIES[tunnel]
    (outer_src_ip, *_, outer_bytes), inner_row = compute_flow_rows([packet], COLUMNS)
    assert outer_src_ip == TUNNEL_IPS[0]
    assert outer_bytes == len(packet)
    assert inner_row == DNS_QUERY_ROW


def test_tunnel_with_undecodable_content_gives_the_outer_flow():
    packet = pack_ipv4(GRE, bytes.fromhex("0000 0800") + bytes(30))
    assert compute_flow_rows([packet], COLUMNS) == [(CLIENT_IP, 0, SERVER_IP, 0, GRE, 1, 54)]


def test_tunnel_decoding_stops_at_the_fourth_ip_header():
    packet = DNS_QUERY
    for _ in range(50):
        packet = pack_ipv4(IP_IN_IP, packet, *TUNNEL_IPS)
    assert compute_flow_rows([packet], "protocol src_bytes") == [(IP_IN_IP, len(packet) - 3 * 20)]


def test_ipv6_extension_headers_give_the_ports_and_the_final_destination():
    expected = (CLIENT_IP6, 40_000, SERVER_IP6, 53, UDP, 1, len(DNS_QUERY6_WITH_EXTENSIONS))
    assert compute_flow_rows([DNS_QUERY6_WITH_EXTENSIONS], COLUMNS) == [expected]


def test_size_comes_from_the_ip_header_despite_a_snap_length():
    flows, _ = run_meter(pack_pcap([pack_ipv4(TCP, pack_tcp(1, 80, "A", 900))], snaplen=34))
    assert flows.select("src_bytes", "src_payload").rows() == [(940, 900)]


def test_size_comes_from_the_wire_length_with_segmentation_offload():
    packet = pack_ipv4(TCP, pack_tcp(2, 80, "A", 80_000), length=0)
    flows, _ = run_meter(pack_pcap([packet], snaplen=34))
    assert flows.select("src_bytes", "src_payload").rows() == [(80_040, 80_000)]


def pack_icmp(icmp_type, code, src, dst):
    return pack_ipv4(ICMP, bytes([icmp_type, code]) + bytes(6), src, dst)


def test_icmp_request_and_reply_are_one_flow():
    frames = [pack_icmp(8, 0, CLIENT_IP, SERVER_IP), pack_icmp(0, 0, SERVER_IP, CLIENT_IP)]
    rows = compute_flow_rows(frames, "src_ip src_port dst_port dst_packets")
    assert rows == [(CLIENT_IP, 8, 0, 1)]


def test_icmp_errors_in_opposite_directions_are_separate_flows():
    frames = [pack_icmp(3, 3, CLIENT_IP, SERVER_IP), pack_icmp(3, 3, SERVER_IP, CLIENT_IP)]
    rows = compute_flow_rows(frames, "src_ip src_port dst_port dst_packets")
    assert rows == [(CLIENT_IP, 3, 3, 0), (SERVER_IP, 3, 3, 0)]


@pytest.mark.parametrize(("ip_version", "header_length"), [(4, 20), (6, 40)])
@pytest.mark.parametrize("fragment_length", [8, 1_480])
def test_reordered_and_duplicated_fragments_are_one_packet(
    ip_version, header_length, fragment_length
):
    segment = pack_tcp(40_000, 80, "S", 3_000)
    fragments = make_fragments(TCP, segment, fragment_length, ip_version)
    rng = random.Random(0)
    for _ in range(4):
        rows = compute_flow_rows([fragments[0], *fragments], "dst_port src_packets src_bytes state")
        assert rows == [(80, 1, header_length + len(segment), "S0")]
        rng.shuffle(fragments)


def test_fragments_beyond_the_reassembly_timeout_are_counted_as_incomplete():
    first, last = make_fragments(UDP, pack_udp(1, 2, bytes(8)), 8)
    _, counts = run_meter(pack_pcap([(0, first), (40, last)]))
    assert counts == {"packets": 2, "flows": 0, "incomplete fragments": 2}


def test_fragments_evicted_from_reassembly_are_counted_as_incomplete():
    fragments = [
        pack_ipv4(UDP, bytes(8), fragment_id=fragment_id, fragment_offset=800, more_fragments=True)
        for fragment_id in range(2_900)
    ]
    _, counts = run_meter(pack_pcap(fragments))
    assert counts == {"packets": 2_900, "flows": 0, "incomplete fragments": 2_900}


def test_frame_that_is_not_ip_is_counted():
    _, counts = run_meter(pack_pcap([pack_ethernet(0x0806, bytes(28))], LINK_ETHERNET))
    assert counts == {"packets": 1, "flows": 0, "not IP": 1}


def test_truncated_link_header_is_counted():
    _, counts = run_meter(pack_pcap([bytes(9)], LINK_ETHERNET))
    assert counts == {"packets": 1, "flows": 0, "malformed: link header cut off": 1}


@pytest.mark.parametrize(
    ("ether_type", "packet", "cause"),
    [
        (ETHER_IPV4, DNS_QUERY[:19], "IP header cut off"),
        (ETHER_IPV6, pack_ipv6(0, b"\x11\xff" + bytes(20)), "IP header cut off"),
        (ETHER_IPV6, DNS_QUERY, "wrong IP version"),
        (ETHER_IPV4, b"\x44" + DNS_QUERY[1:], "impossible IP length"),
        (ETHER_IPV4, pack_ipv4(UDP, bytes(8), length=19), "impossible IP length"),
        (ETHER_IPV4, pack_ipv4(TCP, bytes(8)) + bytes(18), "transport header cut off"),
        (ETHER_IPV4, pack_ipv4(TCP, bytes(20)), "impossible TCP header length"),
        (ETHER_IPV4, pack_ipv4(ICMP, bytes(80), fragment_offset=65_528), "impossible fragment"),
    ],
)
def test_malformed_packet_is_counted_by_cause(ether_type, packet, cause):
    _, counts = run_meter(pack_pcap([pack_ethernet(ether_type, packet)], LINK_ETHERNET))
    assert counts == {"packets": 1, "flows": 0, f"malformed: {cause}": 1}


def test_frame_truncated_at_any_length_is_metered_or_counted():
    samples = [*ENCAPSULATED_QUERIES.values(), (LINK_RAW_IP, DNS_QUERY6_WITH_EXTENSIONS)]
    for link_type, frame in samples:
        snaplens = range(1, len(frame) + 1)
        capture = b"".join(pack_pcap([frame], link_type, snaplen=snaplen) for snaplen in snaplens)
        flows, counts = run_meter(capture)
        skipped_count = sum(count for name, count in counts.items() if name.startswith("malformed"))
        assert flows["src_packets"].sum() + skipped_count == counts["packets"] == len(frame)


def read_payloads(frames, directory):
    path = directory / "capture.pcap"
    path.write_bytes(pack_pcap(frames))
    counts = Counter()
    return list(read_udp_payloads(InputFile(path.name, path), counts)), counts


def test_read_udp_payloads_yields_source_and_payload(tmp_path):
    datagrams, counts = read_payloads([DNS_QUERY, *make_tcp_exchange("S"), DNS_QUERY6], tmp_path)
    assert [datagram[:3] for datagram in datagrams] == [
        (CLIENT_IP, 40_000, b"0123456789"),
        (CLIENT_IP6, 40_000, b"0123456789"),
    ]
    assert counts.total() == 0


def test_read_udp_payloads_counts_fragmented_datagrams(tmp_path):
    datagrams, counts = read_payloads(make_fragments(UDP, pack_udp(1, 2, bytes(8)), 8), tmp_path)
    assert datagrams == []
    assert counts == {PARTIAL_DATAGRAMS: 1}
