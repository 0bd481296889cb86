import shutil
import socket

import polars as pl
import pytest

import flowvax
from flowvax.counters import format_notes
from flowvax.sources.netflow import counters
from flowvax.sources.netflow.listener import NetflowListener
from tests.external_dependencies import find_program, run_program
from tests.sources.log_factories import DATA_SET, TEMPLATE_SET, pack_ipfix_message

MAX_READ_COUNT = 2_000  # only a broken test needs this many


@pytest.fixture
def listener():
    with NetflowListener("0") as listener:
        yield listener


def send_datagrams(listener, *datagrams):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for datagram in datagrams:
            sender.sendto(datagram, listener.address)


def test_listener_binds_to_loopback_by_default(listener):
    assert listener.address[0] == "127.0.0.1"


def test_receive_records_returns_an_empty_frame_after_the_timeout(listener):
    assert listener.receive_records(0.01).is_empty()


def test_receive_records_decodes_datagrams(listener):
    send_datagrams(listener, pack_ipfix_message(DATA_SET), pack_ipfix_message(TEMPLATE_SET))
    frames = (listener.receive_records(0.05) for _ in range(MAX_READ_COUNT))
    assert next(records for records in frames if records.height).height == 2


def test_last_read_takes_every_buffered_datagram(listener):
    datagrams = [pack_ipfix_message(DATA_SET)] * 20
    send_datagrams(listener, pack_ipfix_message(TEMPLATE_SET), *datagrams)
    assert listener.receive_records(0, is_last=True).height == 40


def test_close_counts_the_sets_without_a_template(listener):
    send_datagrams(listener, pack_ipfix_message(DATA_SET))
    listener.receive_records(0.1)
    assert listener.counts[counters.SETS_WITHOUT_TEMPLATE] == 0
    listener.close()
    assert "template never came: 1" in format_notes(listener.counts)[0]


def test_port_in_use_is_rejected(listener):
    _, port = listener.address
    with pytest.raises(flowvax.InputError, match="cannot listen"):
        NetflowListener(str(port))


def test_address_without_a_port_is_rejected():
    with pytest.raises(flowvax.InputError, match="not a PORT or HOST:PORT"):
        NetflowListener("localhost")


@pytest.mark.parametrize("version", ["5", "9", "10"])
def test_softflowd_export_matches_the_meter(listener, version, shared, tmp_path):
    capture_path = shutil.copy(shared / "formats/pcap/eth-wikipedia.pcap", tmp_path / "in.pcap")
    host, port = listener.address
    options = f"-d -a -r in.pcap -v {version} -n {host}:{port} -p pid -c none"
    run_program(find_program("softflowd"), *options.split(), cwd=tmp_path)
    records = listener.receive_records(0.2, is_last=True)
    listener.close()
    assert format_notes(listener.counts) == []

    exported = pl.concat(flowvax.read(records).export())
    metered = pl.concat(flowvax.read(capture_path).export())
    if version == "5":  # which has no IPv6
        metered = metered.filter(~pl.col("src_ip").str.contains(":"))
    totals = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")
    columns = ("community_id", "src_ip", "state", *totals)
    assert sorted(exported[columns].rows()) == sorted(metered[columns].rows())
