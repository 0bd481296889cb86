"""Firewall events and running totals, which report one connection several times."""

import random
from collections import Counter
from itertools import batched

import polars as pl
import pytest

from flowvax.pipeline.state import decode_state, encode_state
from flowvax.sources.netflow import connections, counters
from flowvax.sources.netflow.decoder import NetflowDecoder
from tests.sources.netflow.factories import (
    CLIENT,
    CREATED,
    DELETED,
    DENIED,
    REQUEST,
    START_MS,
    UPDATED,
    drop_elements,
    make_asa_event,
    pack_records,
    read_export,
)

PAYLOAD_COLUMNS = ("duration", "src_payload", "dst_payload")
CREATION = make_asa_event(CREATED, 0)
FIRST_UPDATE = make_asa_event(UPDATED, 60, 4000, 20_000)
LAST_UPDATE = make_asa_event(UPDATED, 900, 1000, 5000)
TEARDOWN = make_asa_event(DELETED, 900, 5000, 25_000)
EVENT_SEQUENCES = {
    "all events": [CREATION, FIRST_UPDATE, LAST_UPDATE, TEARDOWN],
    "teardown alone": [TEARDOWN],
    "lost update": [CREATION, LAST_UPDATE, TEARDOWN],
    "lost teardown": [CREATION, FIRST_UPDATE, LAST_UPDATE],
    "update after the teardown": [FIRST_UPDATE, TEARDOWN, LAST_UPDATE],
    "total that wrapped around": [FIRST_UPDATE, LAST_UPDATE, TEARDOWN | {232: 7}],
}


def decode_one_by_one(records, decoder=None):
    """Take the decoder's records after each of `records`, as a live collector may."""
    decoder = decoder or NetflowDecoder()
    frames = []
    for record in records:
        decoder.decode_datagram(pack_records(record), "router", 0)
        frames.append(decoder.take_records())
    return pl.concat([*frames, decoder.take_records(is_last=True)])


def make_running_total(seconds, byte_count, start_seconds=0):
    times = {152: START_MS + start_seconds * 1000, 153: START_MS + seconds * 1000}
    return REQUEST | times | {85: byte_count, 86: byte_count // 100}


@pytest.mark.parametrize("sequence", EVENT_SEQUENCES)
def test_events_of_a_connection_give_one_flow(sequence, tmp_path):
    flows, _ = read_export(tmp_path, pack_records(*EVENT_SEQUENCES[sequence]))
    assert flows[*PAYLOAD_COLUMNS, "src_packets"].rows() == [(900, 5000, 25_000, 50)]


@pytest.mark.parametrize("sequence", EVENT_SEQUENCES)
def test_events_in_separate_batches_give_one_record(sequence):
    records = decode_one_by_one(EVENT_SEQUENCES[sequence])
    assert records[PAYLOAD_COLUMNS].rows() == [(900, 5000, 25_000)]


def test_interleaved_connections_keep_their_totals():
    rng = random.Random(0)
    events = []
    totals = []
    for connection_id in range(30):
        deltas = [rng.randrange(100, 9000) for _ in range(rng.randrange(1, 5))]
        seconds = sorted(rng.sample(range(1, 9000), len(deltas)))
        for second, delta in zip(seconds, deltas, strict=True):
            events.append(make_asa_event(UPDATED, second, delta, 0, connection_id))
        events.append(make_asa_event(DELETED, seconds[-1], sum(deltas), 0, connection_id))
        totals.append(sum(deltas))
    events = [event | {7: 2000 + event[148]} for event in sorted(events, key=lambda e: e[323])]
    records = decode_one_by_one(events)
    sums = records.group_by("src_port").agg(pl.sum("src_payload")).sort("src_port")
    assert sums["src_payload"].to_list() == totals


def test_batch_size_changes_no_record_and_no_counter():
    rng = random.Random(0)
    events = []
    for index in range(120):
        connection_id = rng.randrange(50)
        payloads = (rng.randrange(100, 9000), rng.randrange(9000))
        event = make_asa_event(rng.choice([UPDATED, DELETED]), index, *payloads, connection_id)
        events.append(drop_elements(event, 298, 299) if connection_id % 5 == 0 else event)
    results = []
    for batch_size in (1, 30, 120):
        decoder = NetflowDecoder()
        frames = []
        for batch in batched(events, batch_size, strict=True):
            decoder.decode_datagram(pack_records(*batch), "router", 0)
            frames.append(decoder.take_records())
        records = pl.concat([*frames, decoder.take_records(is_last=True)])
        results.append((Counter(records.rows()), decoder.counts[counters.MERGED_REPORTS]))
    assert results[0] == results[1] == results[2]


def test_payload_counters_give_ip_bytes_with_minimal_headers(tmp_path):
    flows, _ = read_export(tmp_path, pack_records(TEARDOWN))
    assert flows["src_bytes", "dst_bytes"].rows() == [(5000 + 50 * 40, 25_000 + 250 * 40)]


@pytest.mark.parametrize("payloads", [(100, 50_000), (0, 0)])
def test_teardown_without_packet_counts_keeps_its_payload(payloads, tmp_path):
    teardown = drop_elements(make_asa_event(DELETED, 1, *payloads), 298, 299)
    flows, _ = read_export(tmp_path, pack_records(teardown))
    columns = ("src_payload", "dst_payload", "src_packets", "dst_packets", "src_bytes")
    assert flows[columns].rows() == [(*payloads, None, None, None)]


def test_connection_that_never_ends_is_emitted_every_hour():
    updates = [make_asa_event(UPDATED, 1200 * index, 100) for index in range(1, 8)]
    records = decode_one_by_one([*updates, make_asa_event(DELETED, 9000, 900)])
    assert records["duration", "src_payload"].rows() == [(3600, 300), (3600, 300), (1800, 300)]


def test_update_whose_teardown_was_lost_is_emitted_after_an_hour():
    decoder = NetflowDecoder()
    heights = []
    for record in (FIRST_UPDATE, make_asa_event(DELETED, 4000, 100, connection_id=2)):
        decoder.decode_datagram(pack_records(record), "router", 0)
        heights.append(decoder.take_records().height)
    assert heights == [0, 2]


def test_evicted_connections_are_emitted_and_counted(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 2)
    decoder = NetflowDecoder()
    updates = [make_asa_event(UPDATED, 60, 100, connection_id=index) for index in range(5)]
    decoder.decode_datagram(pack_records(*updates), "router", 0)
    assert decoder.take_records()["src_payload"].to_list() == [100] * 3
    assert decoder.counts[counters.EVICTED_CONNECTIONS] == 3


def test_firewalls_with_the_same_connection_ids_are_kept_apart(tmp_path):
    datagrams = [
        (1, pack_records(FIRST_UPDATE)),
        (2, pack_records(make_asa_event(DELETED, 1, 100))),
    ]
    flows, _ = read_export(tmp_path, *datagrams)
    assert flows["src_payload"].sum() == 4100


def test_restored_decoder_does_not_count_emitted_updates_again():
    decoder = NetflowDecoder()
    decode_one_by_one([FIRST_UPDATE], decoder)
    data = encode_state(decoder.get_state(), lambda frame: frame.to_dict(as_series=False))
    restored = NetflowDecoder()
    restored.restore_state(decode_state(data, pl.DataFrame))
    assert decode_one_by_one([TEARDOWN], restored)[PAYLOAD_COLUMNS].rows() == [(840, 1000, 5000)]


def test_denial_is_an_unanswered_packet(tmp_path):
    denials = [make_asa_event(DENIED, 0) | {11: port} for port in (22, 23)]
    flows, notes = read_export(tmp_path, pack_records(*denials))
    columns = ("src_ip", "src_packets", "dst_packets", "src_bytes", "dst_bytes", "state")
    assert flows[columns].rows() == [(CLIENT, 1, 0, 40, 0, "S0")] * 2
    assert "Denials without counters, each read as one unanswered packet: 2" in notes


def test_denial_has_no_packet_count_if_its_firewall_counts_none(tmp_path):
    teardown = drop_elements(TEARDOWN, 298, 299)
    flows, _ = read_export(tmp_path, pack_records(teardown, make_asa_event(DENIED, 0) | {11: 22}))
    assert flows["src_packets"].to_list() == [None, None]


def test_events_with_delta_counters_are_added_up(tmp_path):
    records = [
        REQUEST
        | {148: 9, 233: event, 1: 100 * packets, 2: packets}
        | {152: start, 153: start + 60_000}
        for event, packets, start in ((UPDATED, 10, START_MS), (DELETED, 5, START_MS + 60_000))
    ]
    flows, _ = read_export(tmp_path, pack_records(*records))
    assert flows["src_packets", "src_bytes"].rows() == [(15, 1500)]


def test_running_totals_count_once(tmp_path):
    totals = [make_running_total(*report) for report in ((60, 1000), (120, 1000), (180, 3000))]
    flows, _ = read_export(tmp_path, pack_records(*totals))
    assert flows["duration", "src_packets", "src_bytes"].rows() == [(180, 30, 3000)]


def test_totals_with_another_start_are_another_flow():
    records = decode_one_by_one([make_running_total(60, 1000), make_running_total(120, 3000, 61)])
    assert records["src_bytes"].to_list() == [1000, 3000]


def test_totals_that_fall_under_one_flow_id_are_another_flow():
    totals = [make_running_total(60, 3000), make_running_total(120, 1000, 61)]
    records = decode_one_by_one([record | {148: 1} for record in totals])
    assert records["src_bytes"].to_list() == [3000, 1000]
