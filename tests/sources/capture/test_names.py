"""The names that the meter takes from payloads."""

import socket
import ssl
import struct
from contextlib import suppress
from itertools import batched

import dpkt
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.sources.capture import SCHEMA, Limits, Meter, names
from flowvax.sources.live.decoding import PacketStreamDecoder
from flowvax.sources.names.counters import UNREADABLE_MESSAGES
from tests.factories import write_file
from tests.sources.capture import packet_factories as packets
from tests.sources.capture.packet_factories import (
    CLIENT_IP,
    SERVER_IP,
    TCP,
    UDP,
    make_connection,
    pack_client_hello,
    pack_vector,
)
from tests.sources.names.name_factories import list_queries

RESOLVER_IP = "10.0.0.53"
NO_NAME = (None, None)


def pack_dns_message(name, addresses=None, rcode=0, message_id=7):
    """Return a query, or with `addresses` a response that first has a record of another type."""
    labels = b"".join(pack_vector(label, 1) for label in name.split(b".")) + b"\0"
    answers = [] if addresses is None else [(65, b"abc")]
    for address in addresses or ():
        family, record_type = (socket.AF_INET6, 28) if ":" in address else (socket.AF_INET, 1)
        answers.append((record_type, socket.inet_pton(family, address)))
    flags = 0x0100 if addresses is None else 0x8180 | rcode
    message = struct.pack("!4H4x", message_id, flags, 1, len(answers)) + labels + b"\0\1\0\1"
    for record_type, data in answers:
        message += struct.pack("!HHHI", 0xC00C, record_type, 1, 60) + pack_vector(data)
    return message


def make_query(message):
    return packets.pack_ipv4(UDP, packets.pack_udp(50_000, 53, message), dst=RESOLVER_IP)


def make_response(message):
    return packets.pack_ipv4(UDP, packets.pack_udp(53, 50_000, message), RESOLVER_IP, CLIENT_IP)


def run_meter(frames, limits=None, **pcap_options):
    meter = Meter(limits=limits, with_names=True)
    flows = pl.concat([meter.feed(packets.pack_pcap(frames, **pcap_options)), meter.flush()])
    return flows.sort("start"), meter.counts[UNREADABLE_MESSAGES]


def list_names(flows):
    return flows["_dst_name", "_name_source"].rows()


def test_client_hello_of_openssl_names_its_flow():
    outgoing = ssl.MemoryBIO()
    context = ssl.create_default_context()
    connection = context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="Tls.Example")
    with suppress(ssl.SSLWantReadError):
        connection.do_handshake()
    flows, unreadable_count = run_meter(make_connection(outgoing.read(), port=8_443))
    assert (list_names(flows), unreadable_count) == ([("tls.example", "tls")], 0)


def test_client_hello_is_reassembled_wherever_it_is_cut():
    hello = pack_client_hello(b"a.example")
    connections = [
        make_connection(hello[:cut], hello[cut:-3], hello[-3:], client_port=40_000 + cut)
        for cut in range(10, len(hello) - 3)
    ]
    groups = batched(connections, 4, strict=False)
    interleaved = [
        packet for group in groups for step in zip(*group, strict=True) for packet in step
    ]
    flows, unreadable_count = run_meter(interleaved)
    assert (list_names(flows), unreadable_count) == ([("a.example", "tls")] * len(connections), 0)


def test_client_hello_without_a_name_is_not_an_error():
    flows, unreadable_count = run_meter(make_connection(pack_client_hello(None)))
    assert (list_names(flows), unreadable_count) == ([NO_NAME], 0)


def test_client_hello_without_its_second_segment_is_counted():
    flows, unreadable_count = run_meter(make_connection(pack_client_hello(b"a.example")[:60]))
    assert (list_names(flows), unreadable_count) == ([NO_NAME], 1)


@pytest.mark.parametrize(
    ("key_share_size", "expected"), [(32, ([("a.example", "tls")], 0)), (999, ([NO_NAME], 1))]
)
def test_truncated_packet_gives_a_name_that_was_captured(key_share_size, expected):
    payload = pack_client_hello(b"a.example", key_share_size) + bytes(500)
    flows, unreadable_count = run_meter(make_connection(payload), snaplen=384)
    assert (list_names(flows), unreadable_count) == expected


def test_reused_port_does_not_inherit_a_name():
    first = [(0, packet) for packet in make_connection(pack_client_hello(b"a.example"))]
    flows, _ = run_meter([*first, (1_000, make_connection()[0])])
    assert list_names(flows) == [("a.example", "tls"), NO_NAME]


def test_flow_that_the_active_timeout_splits_keeps_its_name():
    syn, hello, data = make_connection(pack_client_hello(b"a.example"), b"data")
    flows, _ = run_meter([(0, syn), (1, hello), (30, data)], Limits(active=10))
    assert list_names(flows) == [("a.example", "tls")] * 2


@pytest.mark.parametrize(
    ("payloads", "expected"),
    [
        ([b"CONNECT Far.example:443 HTTP/1.1\r\n"], ("far.example", "proxy")),
        ([b"OPTIONS http://far.example:81/a HTTP/1.1\r\n"], ("far.example", "proxy")),
        (
            [b"CONNECT 203.0.113.9:443 HTTP/1.1\r\n", pack_client_hello(b"far.example")],
            ("far.example", "proxy"),
        ),
        ([b"GET /http://far.example/ HTTP/1.1\r\n"], NO_NAME),
    ],
)
def test_request_to_a_proxy_names_its_flow(payloads, expected):
    assert list_names(run_meter(make_connection(*payloads, port=3_128))[0]) == [expected]


def test_answer_names_only_later_flows():
    response = make_response(pack_dns_message(b"a.example", ["192.0.2.1", SERVER_IP]))
    flows, _ = run_meter([*make_connection(client_port=2_000), response, *make_connection()])
    assert list_names(flows.filter(protocol=TCP)) == [NO_NAME, ("a.example", "dns")]


def test_ipv6_answer_names_a_flow():
    addresses = (packets.CLIENT_IP6, "2001:db8::53")
    message = pack_dns_message(b"a.example", [packets.SERVER_IP6])
    response = packets.pack_ipv6(UDP, packets.pack_udp(53, 50_000, message), *addresses[::-1])
    flows, _ = run_meter([response, packets.pack_ipv6(TCP, packets.pack_tcp(40_000, 443, "S"))])
    assert list_names(flows.filter(protocol=TCP)) == [("a.example", "dns")]


def test_queries_get_the_result_of_their_responses():
    flows, _ = run_meter(
        [
            make_query(pack_dns_message(b"missing.example", message_id=1)),
            make_query(pack_dns_message(b"\xfe\xff.tunnel.example", message_id=2)),
            make_response(pack_dns_message(b"missing.example", [], rcode=3, message_id=1)),
        ]
    )
    assert list_queries(flows) == [[("missing.example", True), (r"\xfe\xff.tunnel.example", False)]]


def test_query_over_tcp_is_listed():
    flows, _ = run_meter(make_connection(pack_vector(pack_dns_message(b"a.example")), port=53))
    assert list_queries(flows) == [[("a.example", False)]]


def test_truncated_dns_messages_are_counted():
    message = pack_dns_message(b"a.example", [SERVER_IP])
    _, unreadable_count = run_meter([make_response(message[:n]) for n in range(1, len(message))])
    assert unreadable_count == len(message) - 1


def test_fields_past_one_batch_are_all_indexed(monkeypatch):
    monkeypatch.setattr(names, "FIELDS_PER_BATCH", 300)
    flows, _ = run_meter([make_query(pack_dns_message(b"%d.example" % n)) for n in range(200)])
    assert list_queries(flows) == [[(f"{n}.example", False) for n in range(200)]]


def test_mutated_payloads_give_safe_names_and_the_same_flows():
    rng = np.random.default_rng(0)

    def mutate_bytes(data):
        values = np.frombuffer(data, np.uint8).copy()
        values[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        return values.tobytes()[: rng.integers(len(data) // 2, 2 * len(data))]

    frames = []
    for port in range(2_000, 4_000):
        frames.append(make_response(mutate_bytes(pack_dns_message(b"a.example", [SERVER_IP]))))
        for payload in (pack_client_hello(b"a.example"), b"CONNECT a.example:443 HTTP/1.1"):
            frames += make_connection(mutate_bytes(payload), port=len(payload), client_port=port)
    flows, unreadable_count = run_meter(frames)
    meter = Meter()
    expected = pl.concat([meter.feed(packets.pack_pcap(frames)), meter.flush()]).sort("start")
    assert_frame_equal(flows.select(SCHEMA.names()), expected)
    assert flows["_dst_name"].str.contains(r"^[a-z0-9._:*\\-]{1,253}$").all()
    assert flows["_dst_name"].n_unique() > 100
    assert unreadable_count > 100


def test_stream_in_small_chunks_equals_the_file(tmp_path):
    hello = pack_client_hello(b"tls.example", 2_000)
    frames = [
        make_response(pack_dns_message(b"dns.example", [SERVER_IP])),
        *make_connection(hello[:1_400], hello[1_400:]),
        *make_connection(client_port=2_000),
    ]
    data = packets.pack_pcap(frames)
    decoder = PacketStreamDecoder("pipe", with_names=True)
    for start in range(0, len(data), 97):
        assert decoder.feed(data[start : start + 97]) == []
    (header,) = decoder.flush(is_complete=True)
    file_flows = flowvax.read(write_file(tmp_path, data)).with_names().frame
    expected = [NO_NAME, ("tls.example", "tls"), ("dns.example", "dns")]
    assert list_names(header.head.sort("start")) == list_names(file_flows.sort("start")) == expected


def test_real_capture_agrees_with_a_full_parse_by_dpkt(shared):
    path = shared / "formats/pcap-bench/alexa-app.pcapng"
    expected_names = {}
    expected_queries = set()
    with path.open("rb") as file:
        for _, frame in dpkt.pcap.UniversalReader(file):
            segment = getattr(dpkt.ethernet.Ethernet(frame).data, "data", None)
            if isinstance(segment, dpkt.udp.UDP) and segment.dport == 53:
                expected_queries.add((segment.sport, dpkt.dns.DNS(segment.data).qd[0].name))
            elif isinstance(segment, dpkt.tcp.TCP) and segment.data[:6:5] == b"\x16\1":
                hello = dpkt.ssl.TLSHandshake(dpkt.ssl.TLSRecord(segment.data).data).data
                if extension := dict(hello.extensions).get(0):
                    expected_names[segment.sport] = extension[5:].decode()
    flows = flowvax.read(path).with_names().frame
    assert len(expected_names) > 50
    assert dict(flows.filter(_name_source="tls")["src_port", "_dst_name"].rows()) == expected_names
    ported_queries = zip(flows["src_port"], list_queries(flows), strict=True)
    assert {(port, name) for port, each in ported_queries for name, _ in each} == expected_queries
