"""`detect --netflow`, on loopback."""

import socket
import struct
import time

import polars as pl
import pytest

import flowvax
from flowvax.sources.netflow import counters, listener
from tests import factories
from tests.sources.log_factories import pack_ipfix_message
from tests.sources.netflow import factories as exports

CLIENT = ("10.0.0.1", 40_000)
SERVER = ("10.0.0.2", 80)
PACKET = exports.REQUEST | exports.ONE_PACKET
TEMPLATE_AND_OPTIONS = (exports.pack_options({144: 1, 34: 10}), exports.pack_records(PACKET))
DATA_ALONE = pack_ipfix_message(exports.pack_data_set(PACKET | {7: 50_200}))


@pytest.fixture
def exporter_socket():
    with socket.socket(type=socket.SOCK_DGRAM) as udp_socket:
        yield udp_socket


def pack_v5_datagram(sequence_number, *records):
    export_time = int(factories.NOON.timestamp())
    datagram = struct.pack("!HHIIII4x", 5, len(records), 9_000, export_time, 0, sequence_number)
    for src_ip, src_port, dst_ip, dst_port in records:
        datagram += socket.inet_aton(src_ip) + socket.inet_aton(dst_ip)
        datagram += struct.pack("!8xIIIIHHxBB9x", 2, 120, 8_000, 8_500, src_port, dst_port, 19, 6)
    return datagram


def send_datagrams(run, *datagrams):
    with socket.socket(type=socket.SOCK_DGRAM) as exporter:
        for datagram in datagrams:
            exporter.sendto(datagram, run.source.address)


def test_port_alone_listens_on_loopback(sensitive_model, start_detection):
    assert start_detection(sensitive_model, netflow="0").run.source.address[0] == "127.0.0.1"


def test_records_are_paired_across_datagrams_and_lone_ones_time_out(
    sensitive_model, start_detection
):
    sensor = start_detection(sensitive_model, netflow="0")
    send_datagrams(
        sensor.run,
        pack_v5_datagram(0, (*SERVER, *CLIENT), ("10.0.0.8", 40_000, "10.0.0.9", 80)),
        pack_v5_datagram(2, (*CLIENT, *SERVER)),
    )
    sensor.wait_until(lambda: len(sensor.alerts) == 2)
    flows = {(alert.flow.src_ip, alert.flow.dst_packets) for alert in sensor.alerts}
    assert flows == {("10.0.0.1", 2), ("10.0.0.8", 0)}


def test_gap_in_sequence_numbers_counts_as_drops(sensitive_model, start_detection):
    sensor = start_detection(sensitive_model, netflow="0")
    record = (*CLIENT, *SERVER)
    send_datagrams(sensor.run, *(pack_v5_datagram(number, record, record) for number in (0, 2, 7)))
    sensor.wait_for_counter("records", 6)
    sensor.stop_run()
    assert sensor.run.counters.drops["exported records"] == 3


def test_stalled_sensor_counts_every_dropped_record(sensitive_model, monkeypatch):
    monkeypatch.setattr("flowvax.sources.live.background_reader.QUEUE_CAPACITY", 1)
    run = flowvax.detect(sensitive_model, netflow="0")
    batches = run.batches()
    next(batches)
    sent_count = 0
    while not run.source.drops["queue"]:
        assert sent_count < 2_000
        send_datagrams(run, pack_v5_datagram(sent_count, ("10.0.0.1", 2_000 + sent_count, *SERVER)))
        sent_count += 1
        time.sleep(0.03)
    run.stop()
    list(batches)
    assert run.counters.flows + run.counters.drops["queue"] == sent_count


def test_model_that_cannot_score_netflow_is_refused_at_start(table_model):
    with pytest.raises(flowvax.InputError, match="--features portable"):
        flowvax.detect(table_model, netflow="0")


def collect_datagrams(start_detection, model, directory, exporter_socket, *datagrams):
    """Run a collector with a state directory until it has received `datagrams`."""
    options = {"state": directory / "state", "flagged": directory / "flagged"}
    sensor = start_detection(model, netflow="0", **options)
    for datagram in datagrams:
        exporter_socket.sendto(datagram, sensor.run.source.address)
    sensor.wait_until(lambda: sensor.run.source.counts[counters.DATAGRAMS] == len(datagrams))
    sensor.stop_run()


@pytest.mark.parametrize(("lifetime_seconds", "expected"), [(3600, [10, 10]), (-1, [10])])
def test_templates_and_sampling_outlast_a_restart_within_their_lifetime(
    lifetime_seconds,
    expected,
    sensitive_model,
    start_detection,
    exporter_socket,
    tmp_path,
    monkeypatch,
):
    monkeypatch.setattr(listener, "SAVED_STATE_LIFETIME_SECONDS", lifetime_seconds)
    for datagrams in (TEMPLATE_AND_OPTIONS, [DATA_ALONE]):
        collect_datagrams(start_detection, sensitive_model, tmp_path, exporter_socket, *datagrams)
    assert pl.read_ndjson(tmp_path / "flagged")["src_packets"].to_list() == expected


def test_connection_that_spans_a_restart_counts_once(
    sensitive_model, start_detection, exporter_socket, tmp_path
):
    update = exports.make_asa_event(exports.UPDATED, 60, 4000)
    teardown = exports.make_asa_event(exports.DELETED, 90, 5000)
    for event in (update, teardown):
        datagram = exports.pack_records(event)
        collect_datagrams(start_detection, sensitive_model, tmp_path, exporter_socket, datagram)
    assert pl.read_ndjson(tmp_path / "flagged")["src_packets"].to_list() == [40, 10]


def test_rotated_captures_share_templates_across_runs(sensitive_model, tmp_path):
    archive = tmp_path / "archive"
    archive.mkdir()
    for index, datagrams in enumerate((TEMPLATE_AND_OPTIONS, [DATA_ALONE])):
        (archive / f"{index}.pcap").write_bytes(exports.pack_capture(*datagrams))
        options = {"state": tmp_path / "state", "flagged": tmp_path / "flagged"}
        list(flowvax.detect(sensitive_model, archive, **options))
    assert pl.read_ndjson(tmp_path / "flagged")["src_packets"].to_list() == [10, 10]


@pytest.mark.parametrize("input_kind", ["file", "file with state", "collector"])
def test_records_without_packet_counts_are_refused_before_any_alert(
    input_kind, sensitive_model, tmp_path
):
    teardown = exports.drop_elements(exports.make_asa_event(exports.DELETED, 1, 500), 298, 299)
    datagram = exports.pack_records(teardown)
    (tmp_path / "asa.pcap").write_bytes(exports.pack_capture(datagram))
    if input_kind == "collector":
        run = flowvax.detect(sensitive_model, netflow="0")
        send_datagrams(run, datagram)
        run.stop()
    else:
        state = tmp_path / "state" if input_kind == "file with state" else None
        run = flowvax.detect(sensitive_model, tmp_path / "asa.pcap", state=state)
    with pytest.raises(flowvax.InputError, match=r"lacks columns.*src_packets"):
        next(iter(run))
