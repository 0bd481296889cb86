import random

import communityid
import numpy as np
import pytest
from polars.testing import assert_frame_equal

from flowvax.errors import InputError
from flowvax.sources.capture import SCHEMA, Limits, Meter, counters
from tests.sources.capture.metering import compute_flow_rows, run_meter
from tests.sources.capture.packet_factories import (
    CLIENT_IP,
    DNS_QUERY,
    DNS_QUERY6,
    ESP,
    ICMP6,
    SERVER_IP,
    START_SECONDS,
    TCP,
    UDP,
    make_tcp_exchange,
    pack_ipv4,
    pack_ipv6,
    pack_pcap,
    pack_tcp,
    pack_udp,
)

RANDOM_PACKET_COUNT = 3_000


def pack_datagram(client_port, is_reply=False, payload_length=10, server_port=9_000):
    payload = bytes(payload_length)
    if is_reply:
        return pack_ipv4(UDP, pack_udp(server_port, client_port, payload), SERVER_IP, CLIENT_IP)
    return pack_ipv4(UDP, pack_udp(client_port, server_port, payload))


@pytest.mark.parametrize(
    ("script", "state"),
    [
        ("S S", "S0"),
        ("S ra", "REJ"),
        ("S sa A", "S1"),
        ("S sa A FA fa A", "SF"),
        ("S sa A FA R fa", "SF"),
        ("S sa A FA", "S2"),
        ("S sa A fa", "S3"),
        ("S sa R", "RSTO"),
        ("S sa A FA r", "RSTR"),
        ("S R", "RSTOS0"),
        ("sa r", "RSTRH"),
        ("S F", "SH"),
        ("sa fa", "SHR"),
        ("A+5 a+5", "OTH"),
        ("sa A", "S1"),
    ],
)
def test_tcp_exchange_gives_its_connection_state(script, state):
    assert compute_flow_rows(make_tcp_exchange(script), "src_ip state") == [(CLIENT_IP, state)]


@pytest.mark.parametrize(
    ("script", "server_port", "expected"),
    [
        ("0:S 1:sa 2:FA 3:fa 4:A", 80, [(3, 5, "closed")]),
        ("0:S 1:S 3:S 7:S", 80, [(3, 3, "idle"), (0, 1, "end of input")]),
        ("0:S 1:ra 2:S 3:ra", 80, [(1, 2, "closed"), (1, 2, "closed")]),
        ("0:S 1:sa 2:R 6:a 8:a", 80, [(6, 4, "closed"), (0, 1, "end of input")]),
        ("0:S 1:sa 301:A 602:A", 80, [(301, 3, "idle"), (0, 1, "end of input")]),
        ("0:S 1:sa 2:FA 200:a+9 201:fa", 80, [(201, 5, "closed")]),
        ("0:S 1:sa 3000:A", 22, [(3_000, 3, "end of input")]),
    ],
)
def test_tcp_flow_ends_at_its_timeout(script, server_port, expected):
    frames = make_tcp_exchange(script, server_port)
    rows = compute_flow_rows(frames, "duration src_packets dst_packets end_reason")
    assert [(duration, src + dst, reason) for duration, src, dst, reason in rows] == expected


def test_syn_with_another_sequence_number_starts_a_new_flow():
    frames = [*make_tcp_exchange("S sa A"), pack_ipv4(TCP, pack_tcp(40_000, 80, "S", seq=77))]
    rows = compute_flow_rows(frames, "state end_reason")
    assert rows == [("S1", "reopened"), ("S0", "end of input")]


def test_active_timeout_splits_a_flow_and_preserves_direction_and_payload():
    frames = make_tcp_exchange("0:S 1:sa 8:A+7 10:a+50 15:A 21:a+3 22:fa 23:FA", server_port=9_000)
    columns = "src_ip duration src_payload dst_payload state end_reason"
    assert compute_flow_rows(frames, columns, active=10) == [
        (CLIENT_IP, 8, 7, 0, "S1", "active"),
        (CLIENT_IP, 5, 0, 50, "S1", "active"),
        (CLIENT_IP, 2, 0, 3, "SF", "closed"),
    ]


@pytest.mark.parametrize("order", [(1, 0, 2, 3), (2, 1, 0, 3), (3, 2, 1, 0), (1, 3, 2, 0)])
def test_reordered_packets_give_the_same_flow(order):
    frames = make_tcp_exchange("S sa A+10 a+20", server_port=50_000)
    reordered_frames = [frames[index] for index in order]
    columns = "start duration src_ip dst_port src_bytes dst_bytes state"
    assert compute_flow_rows(reordered_frames, columns) == compute_flow_rows(frames, columns)


@pytest.mark.parametrize(
    "frames",
    [
        make_tcp_exchange("sa S A", server_port=50_000),
        make_tcp_exchange("a+100 A", server_port=443),
        [pack_datagram(40_000, is_reply=True, server_port=53)],
        [(2, pack_datagram(40_000, is_reply=True)), (1, pack_datagram(40_000))],
    ],
    ids=["syn-ack", "tcp server port", "udp server port", "earlier timestamp"],
)
def test_originator_is_inferred_when_the_responders_packet_is_first(frames):
    assert compute_flow_rows(frames, "src_ip src_port") == [(CLIENT_IP, 40_000)]


def test_payload_excludes_retransmissions_across_sequence_wraparound():
    seqs = [2**32 - 100, 0, 0, 200, 100]
    frames = [pack_ipv4(TCP, pack_tcp(40_000, 80, "A", 100, seq)) for seq in seqs]
    assert compute_flow_rows(frames, "src_payload src_bytes") == [(400, 700)]


def test_packet_statistics_match_numpy():
    rng = np.random.default_rng(0)
    times = np.cumsum(rng.integers(1, 10**6, 40)) / 1e6
    payload_lengths = rng.integers(0, 1_400, 40)
    frames = [
        (time, pack_datagram(1, payload_length=length))
        for time, length in zip(times, payload_lengths, strict=True)
    ]
    sizes = payload_lengths + 28
    gaps = np.diff(times)
    expected = {
        "src_size_min": sizes.min(),
        "src_size_max": sizes.max(),
        "src_size_std": sizes.std(),
        "src_gap_mean": gaps.mean(),
        "src_gap_max": gaps.max(),
        "src_gap_std": gaps.std(),
    }
    flows, _ = run_meter(pack_pcap(frames))
    assert flows.select(list(expected)).row(0, named=True) == pytest.approx(expected)


def test_packet_statistics_are_null_for_a_side_without_packets():
    columns = "dst_size_min dst_size_max dst_size_std dst_gap_mean dst_gap_max dst_gap_std"
    (row,) = compute_flow_rows([pack_datagram(1), pack_datagram(1)], columns)
    assert set(row) == {None}


def test_tcp_flags_are_counted():
    frames = make_tcp_exchange("S S sa PA+1 PAU+1 PA+1 fa")
    columns = "fin_count syn_count rst_count psh_count ack_count urg_count src_flags dst_flags"
    assert compute_flow_rows(frames, columns) == [(1, 3, 0, 3, 5, 1, 58, 19)]


@pytest.mark.parametrize(
    "packet",
    [
        DNS_QUERY,
        DNS_QUERY6,
        pack_ipv4(ESP, bytes(9), SERVER_IP, CLIENT_IP),
        pack_ipv6(ICMP6, b"\x81" + bytes(7)),
    ],
    ids=["ipv4", "ipv6", "no ports", "icmpv6"],
)
def test_community_id_matches_the_reference_package(packet):
    (row,) = compute_flow_rows([packet], "community_id protocol src_ip dst_ip src_port dst_port")
    community_id, protocol, src_ip, dst_ip, *ports = row
    if protocol == ESP:
        ports = []
    flow_tuple = communityid.FlowTuple(protocol, src_ip, dst_ip, *ports)
    assert community_id == communityid.CommunityID().calc(flow_tuple)


def make_random_traffic(seed):
    """Return (seconds, client port, is reply) for packets with both short and long gaps."""
    rng = random.Random(seed)
    now = 0
    traffic = []
    for _ in range(RANDOM_PACKET_COUNT):
        (max_gap,) = rng.choices([0.01, 1, 59, 5_000], weights=[500, 500, 3, 1])
        now += max_gap * rng.random()
        traffic.append((round(now, 6), rng.randrange(10_000, 10_100), rng.random() < 0.5))
    return traffic


def pack_traffic(traffic):
    return [(time, pack_datagram(port, is_reply)) for time, port, is_reply in traffic]


@pytest.mark.parametrize("seed", range(3))
def test_flow_table_matches_a_dictionary_implementation(seed):
    traffic = make_random_traffic(seed)
    open_flows = {}
    expected_flows = []
    for time, port, _ in traffic:
        if port not in open_flows or time - open_flows[port]["last_time"] > 60:
            open_flows[port] = {"port": port, "packet_count": 0}
            expected_flows.append(open_flows[port])
        open_flows[port]["last_time"] = time
        open_flows[port]["packet_count"] += 1

    columns = "src_port dst_port src_packets dst_packets"
    rows = compute_flow_rows(pack_traffic(traffic), columns, max_flows=100)
    actual = [(max(src_port, dst_port), src + dst) for src_port, dst_port, src, dst in rows]
    assert actual == [(flow["port"], flow["packet_count"]) for flow in expected_flows]


@pytest.fixture(scope="module")
def random_capture():
    return pack_pcap(pack_traffic(make_random_traffic(0)))


def test_eviction_loses_no_packets(random_capture):
    flows, _ = run_meter(random_capture, max_flows=7)
    assert flows["src_packets"].sum() + flows["dst_packets"].sum() == RANDOM_PACKET_COUNT


def test_evicted_flows_are_counted(random_capture):
    flows, counts = run_meter(random_capture, max_flows=7)
    assert counts["evicted flows"] == (flows["end_reason"] == "evicted").sum() > 2_000


def test_flows_do_not_depend_on_the_random_hash_seed(random_capture):
    first_flows, _ = run_meter(random_capture, max_flows=7)
    second_flows, _ = run_meter(random_capture, max_flows=7)
    assert_frame_equal(first_flows, second_flows)


def test_syn_flood_evicts_its_own_flows_and_not_an_established_one(monkeypatch):
    monkeypatch.setattr("flowvax.sources.capture.flow_table.FLOWS_PER_BATCH", 300)
    syn, syn_ack, ack = make_tcp_exchange("0:S 0:sa 2:A")
    flood = [(1, pack_ipv4(TCP, pack_tcp(port, 443, "S"))) for port in range(1_000)]
    meter = Meter(limits=Limits(max_flows=10))
    evicted_flows = meter.feed(pack_pcap([syn, syn_ack, *flood, ack]))
    assert evicted_flows["src_port"].to_list() == list(range(991))
    assert meter.open_flow_count == 10
    assert meter.counts[counters.EVICTED] == 991
    assert meter.flush().filter(dst_port=80)["src_packets"].to_list() == [2]


def test_feed_without_finished_flows_returns_the_schema():
    flows = Meter(limits=Limits(max_flows=10)).feed(pack_pcap([DNS_QUERY]))
    assert flows.is_empty()
    assert flows.schema == SCHEMA


def advance_to(meter, seconds):
    return meter.advance((START_SECONDS + seconds) * 10**6)


def test_advance_expires_flows_without_packets():
    meter = Meter(limits=Limits(max_flows=10))
    meter.feed(pack_pcap([*make_tcp_exchange("0:S"), (0, DNS_QUERY)]))
    protocols = [advance_to(meter, seconds)["protocol"].to_list() for seconds in (4, 6, 59, 1, 61)]
    assert protocols == [[], [TCP], [], [], [UDP]]


def test_advance_never_sets_the_clock_back():
    meter = Meter(limits=Limits(max_flows=10))
    for seconds in (61, 1, 30):
        advance_to(meter, seconds)
        assert meter.clock == (START_SECONDS + 61) * 10**6


def test_interleaved_clocks_an_hour_apart_split_no_flow():
    frames = []
    for seconds in range(200):
        frames.append((seconds + 3_600, pack_datagram(1)))
        frames.append((seconds, pack_datagram(0)))
    assert compute_flow_rows(frames, "src_packets duration") == [(200, 199), (200, 199)]


def test_flows_expire_after_a_packet_with_a_future_timestamp():
    frames = [(1e8, DNS_QUERY), *((index, pack_datagram(index)) for index in range(300))]
    assert Meter(limits=Limits(max_flows=1_000)).feed(pack_pcap(frames)).height > 200


def test_idle_limit_replaces_the_tcp_timeout():
    assert len(compute_flow_rows(make_tcp_exchange("0:S 0:sa 11:A"), "state", idle=10)) == 2


def test_idle_limit_replaces_the_udp_timeout():
    assert len(compute_flow_rows([(0, DNS_QUERY), (100, DNS_QUERY)], "state", idle=120)) == 1


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"max_flows": 0}, "max_flows must be .* got 0"),
        ({"active": float("nan")}, "active timeout must be .* got nan"),
        ({"idle": 1e5}, "idle timeout must be .* got 100000"),
    ],
)
def test_invalid_limits_are_rejected(limit, message):
    with pytest.raises(InputError, match=message):
        Limits(**limit)
