"""What the elements of one record mean: NAT, address families, ICMP and biflows."""

import os
import random

import pytest

from tests.sources.netflow.factories import (
    CLIENT,
    DELETED,
    ONE_PACKET,
    REPLY,
    REQUEST,
    REVERSE,
    SERVER,
    drop_elements,
    make_asa_event,
    pack_options,
    pack_records,
    read_export,
)

ENDPOINT_COLUMNS = ("src_ip", "src_port", "dst_ip", "dst_port")
OUTSIDE = "203.0.113.1"
UNSET = "0.0.0.0"
SOURCE_NAT = {225: OUTSIDE, 227: 61_000}
TO_OUTSIDE = {12: OUTSIDE, 11: 61_000}
NAT_RECORDS = {
    "source nat": (
        REQUEST | SOURCE_NAT | {226: SERVER, 228: 443},
        REPLY | TO_OUTSIDE | {225: SERVER, 227: 443, 226: CLIENT, 228: 50_100},
    ),
    "source nat with unset fields": (
        REQUEST | SOURCE_NAT | {226: UNSET, 228: 0},
        REPLY | TO_OUTSIDE | {225: UNSET, 227: 0, 226: CLIENT, 228: 50_100},
    ),
    "source nat without ports": (
        REQUEST | {225: OUTSIDE, 226: SERVER},
        REPLY | {12: OUTSIDE, 225: SERVER, 226: CLIENT},
    ),
    "reply that is already translated": (
        REQUEST | SOURCE_NAT | {226: UNSET, 228: 0},
        REPLY | {225: UNSET, 227: 0, 226: OUTSIDE, 228: 61_000},
    ),
    "port forwarding": (
        REQUEST | TO_OUTSIDE | {225: CLIENT, 227: 50_100, 226: SERVER, 228: 443},
        REPLY | SOURCE_NAT | {226: CLIENT, 228: 50_100},
    ),
}


def make_biflow(record, packets, reverse_packets, flags=27, reverse_flags=27):
    forward = {2: packets, 1: 100 * packets, 6: flags}
    reverse = {2: reverse_packets, 1: 100 * reverse_packets, 6: reverse_flags}
    return record | forward | {(REVERSE, element): value for element, value in reverse.items()}


@pytest.mark.parametrize("router", NAT_RECORDS)
def test_connection_through_nat_is_one_flow_between_its_hosts(router, tmp_path):
    records = (record | ONE_PACKET for record in NAT_RECORDS[router])
    flows, _ = read_export(tmp_path, pack_records(*records))
    assert flows[*ENDPOINT_COLUMNS, "dst_packets"].rows() == [(CLIENT, 50_100, SERVER, 443, 1)]


@pytest.mark.parametrize("destinations", [(OUTSIDE, "10.0.0.9"), ("10.0.0.9", OUTSIDE)])
def test_firewall_event_names_the_inside_destination(destinations, tmp_path):
    addresses = {12: destinations[0], 225: CLIENT, 226: destinations[1]}
    flows, _ = read_export(tmp_path, pack_records(make_asa_event(DELETED, 1, 100) | addresses))
    assert flows["dst_ip"].to_list() == ["10.0.0.9"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, (CLIENT, SERVER)),
        ({8: UNSET, 12: "255.255.255.255"}, (UNSET, "255.255.255.255")),
        ({8: UNSET, 12: UNSET, 28: "ff02::16"}, ("::", "ff02::16")),
        ({27: "2001:db8::1", 28: "2001:db8::2", 60: 6}, ("2001:db8::1", "2001:db8::2")),
        ({27: "2001:db8::1", 28: "2001:db8::2", 60: 4}, (CLIENT, SERVER)),
        ({8: UNSET, 12: UNSET, 27: f"::ffff:{CLIENT}", 28: f"::ffff:{SERVER}"}, (CLIENT, SERVER)),
    ],
)
def test_dual_stack_record_has_the_addresses_of_one_family(changes, expected, tmp_path):
    record = REQUEST | ONE_PACKET | {27: "::", 28: "::"} | changes
    flows, _ = read_export(tmp_path, pack_records(record))
    assert flows["src_ip", "dst_ip"].rows() == [expected]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({11: 20_000, 176: 0, 177: 0}, (0, 0)),
        ({11: 20_000, 176: 3, 177: 1}, (3, 1)),
        ({11: 20_000, 32: 0}, (0, 0)),
        ({11: 0, 32: 0x0301}, (3, 1)),
        ({11: 0x0301, 32: 0}, (3, 1)),
        ({11: 0x0301}, (3, 1)),
    ],
)
def test_icmp_type_and_code_become_the_ports(changes, expected, tmp_path):
    flows, _ = read_export(tmp_path, pack_records(REQUEST | ONE_PACKET | {4: 1} | changes))
    assert flows["src_port", "dst_port"].rows() == [expected]


def test_record_of_no_traffic_does_not_open_a_flow(tmp_path):
    ports = {7: 0, 11: 0, 4: 2}
    records = (REPLY | ports | {2: 0, 1: 0}, REQUEST | ports | ONE_PACKET)
    flows, notes = read_export(tmp_path, pack_records(*records))
    assert flows["src_ip", "src_packets", "dst_packets"].rows() == [(CLIENT, 1, 0)]
    assert "no traffic: 1" in notes


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (make_biflow(REQUEST, 5, 3), (CLIENT, 5, 3, "SF")),
        (make_biflow(REPLY, 3, 5), (CLIENT, 5, 3, "SF")),
        (make_biflow(REPLY | {7: 8080}, 3, 5), (CLIENT, 5, 3, "SF")),
        (make_biflow(REPLY, 0, 1, 0, 2), (CLIENT, 1, 0, "S0")),
        (make_biflow(REPLY | {7: 50_100, 11: 20}, 1, 1, 20, 2), (CLIENT, 1, 1, "REJ")),
        (make_biflow(REPLY, 3, 5) | {239: 1}, (SERVER, 3, 5, "SF")),
        (make_biflow(REQUEST, 5, 3) | {239: 2}, (SERVER, 3, 5, "SF")),
        (make_biflow(REPLY, 3, 5) | {(6871, 14): 2}, (SERVER, 3, 5, "SF")),
    ],
    ids=[
        *("client first", "server first", "unprivileged server", "unanswered", "refused"),
        *("initiator", "reverse initiator", "initial flags"),
    ],
)
def test_source_of_a_biflow_is_the_opener(record, expected, tmp_path):
    flows, _ = read_export(tmp_path, pack_records(record))
    assert flows["src_ip", "src_packets", "dst_packets", "state"].rows() == [expected]


@pytest.mark.parametrize(
    ("out_counts", "expected_reply_bytes"),
    [
        ([(70, 90_000), (5, 300)], [90_000, 300]),
        ([(5, 300), (5, 300)], [0, 0]),
        ([(5, 300), (4, 240)], [0, 0]),
        ([(0, 0), (0, 0)], [0, 0]),
    ],
    ids=["replies", "copies", "dropped packets", "unset"],
)
def test_out_counters_are_the_reply_only_if_no_middlebox_explains_them(
    out_counts, expected_reply_bytes, tmp_path
):
    records = [
        REQUEST | {7: 50_000 + index, 2: 5, 1: 300, 24: packets, 23: byte_count}
        for index, (packets, byte_count) in enumerate(out_counts)
    ]
    flows, _ = read_export(tmp_path, pack_records(*records))
    assert flows.sort("src_port")["dst_bytes"].to_list() == expected_reply_bytes
    assert flows["src_bytes"].to_list() == [300, 300]


@pytest.mark.parametrize("missing_elements", [(), (1, 2)])
def test_out_counters_stand_in_for_empty_counters(missing_elements, tmp_path):
    record = drop_elements(REQUEST | {2: 0, 1: 0, 24: 5, 23: 300}, *missing_elements)
    flows, _ = read_export(tmp_path, pack_records(record))
    assert flows["src_ip", "src_bytes", "dst_bytes"].rows() == [(CLIENT, 300, 0)]


def test_any_mix_of_elements_gives_valid_flows(tmp_path):
    rng = random.Random(0)
    elements = [1, 2, 6, 10, 23, 24, 32, 34, 48, 85, 86, 136, 148, 153, 176, 228, 231, 232, 233]
    elements += [239, 298, 299, 305, 306, 309, 310, 311, (REVERSE, 1), (REVERSE, 2), (REVERSE, 85)]
    datagrams = []
    for _ in range(int(os.environ.get("FLOWVAX_FUZZ", "1")) * 40):
        chosen = rng.sample(elements, rng.randrange(1, 14))
        records = [
            REQUEST
            | {element: rng.choice([0, 1, 2, 3, 5, 2**63 - 1, 2**64 - 1]) for element in chosen}
            for _ in range(4)
        ]
        datagrams += [pack_records(*records), pack_options(drop_elements(records[0], 8, 12))]
    flows, _ = read_export(tmp_path, *datagrams)
    assert flows.height > 10
    amounts = flows.select("duration", "^.*_(packets|bytes|payload)$")
    assert amounts.min_horizontal().min() >= 0
