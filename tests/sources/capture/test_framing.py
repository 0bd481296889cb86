import random
import struct
from datetime import UTC, datetime
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowvax.errors import InputError
from flowvax.sources.capture import Limits, Meter, counters
from flowvax.sources.detection import Container, detect_container
from tests.sources.capture.metering import run_meter
from tests.sources.capture.packet_factories import (
    DNS_QUERY,
    DNS_QUERY6,
    ETHER_IPV4,
    KUZNETZOV_MAGIC,
    LINK_ETHERNET,
    NANOSECOND_MAGIC,
    START_SECONDS,
    make_dns_queries,
    make_tcp_exchange,
    pack_block,
    pack_enhanced_block,
    pack_ethernet,
    pack_interface_block,
    pack_pcap,
    pack_pcapng,
    pack_section_block,
)

FRAMES = [
    *make_tcp_exchange("0:S 0.25:sa 0.5:A+100 1:FA 1.125:fa 2:A"),
    (2, DNS_QUERY),
    (90, DNS_QUERY6),
]
PACKERS = {
    "pcap": pack_pcap,
    "nanosecond pcap": partial(pack_pcap, magic=NANOSECOND_MAGIC),
    "kuznetzov pcap": partial(pack_pcap, magic=KUZNETZOV_MAGIC),
    "pcapng": pack_pcapng,
}


@pytest.fixture(scope="module")
def expected_flows():
    flows, _ = run_meter(pack_pcap(FRAMES))
    return flows


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("file_format", PACKERS)
def test_detector_accepts_every_file_format(file_format, byte_order):
    data = PACKERS[file_format](FRAMES, byte_order=byte_order)
    assert detect_container(data) is Container.CAPTURE


def test_detector_rejects_text_that_starts_with_the_section_magic():
    assert detect_container(b"\n\r\r\nsrc_ip,dst_ip\n") is not Container.CAPTURE


def test_timestamps_give_start_and_duration(expected_flows):
    start = datetime.fromtimestamp(START_SECONDS, UTC)
    assert expected_flows.select("start", "duration").row(0) == (start, 1.125)


@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("file_format", PACKERS)
def test_every_file_format_gives_the_same_flows(file_format, byte_order, expected_flows):
    flows, counts = run_meter(PACKERS[file_format](FRAMES, byte_order=byte_order))
    assert counts == {"packets": 8, "flows": 3}
    assert_frame_equal(flows, expected_flows)


@pytest.mark.parametrize("max_chunk_length", [1, 7, 100])
@pytest.mark.parametrize("pack_capture", [pack_pcap, pack_pcapng])
def test_chunk_boundaries_do_not_change_flows(pack_capture, max_chunk_length, expected_flows):
    capture = pack_capture(FRAMES)
    rng = random.Random(0)
    meter = Meter(limits=Limits(max_flows=10))
    batches = []
    offset = 0
    while offset < len(capture):
        chunk_length = rng.randint(1, max_chunk_length)
        batches.append(meter.feed(capture[offset : offset + chunk_length]))
        offset += chunk_length
    assert_frame_equal(pl.concat([*batches, meter.flush()]), expected_flows)


def test_pcapng_packets_use_the_link_type_and_clock_of_their_sections_interface():
    queries = make_dns_queries([1, 2, 3, 4])
    obsolete_header = struct.pack(">HH4I", 0, 0, 0, 4_500, len(queries[3]), len(queries[3]))
    blocks = [
        pack_section_block(),
        pack_interface_block(resolution=9),
        pack_block(4, bytes(4)),  # name resolution, which is skipped
        pack_interface_block(LINK_ETHERNET, resolution=0x80 | 10, offset_seconds=START_SECONDS),
        pack_enhanced_block(START_SECONDS * 10**9 + 1_500_000_999, queries[0]),
        pack_enhanced_block(2 * 1_024 + 512, pack_ethernet(ETHER_IPV4, queries[1]), interface_id=1),
        pack_section_block(byte_order=">"),
        pack_interface_block(byte_order=">", resolution=3, offset_seconds=START_SECONDS),
        pack_enhanced_block(3_500, queries[2], byte_order=">"),
        pack_block(2, obsolete_header + queries[3], byte_order=">"),
    ]
    flows, _ = run_meter(b"".join(blocks))
    start_seconds = flows.sort("src_port")["start"].dt.epoch("us") / 1e6 - START_SECONDS
    assert start_seconds.to_list() == [1.5, 2.5, 3.5, 4.5]


def test_simple_packet_blocks_give_null_times():
    block = pack_block(3, struct.pack("<I", len(DNS_QUERY)) + DNS_QUERY)
    flows, _ = run_meter(pack_section_block() + pack_interface_block() + block + block)
    rows = flows.select("start", "duration", "src_gap_max", "src_packets", "src_bytes").rows()
    assert rows == [(None, None, None, 2, 76)]


def test_concatenated_files_are_read_as_one(expected_flows):
    files = [
        pack_pcap(FRAMES[:2]),
        pack_pcap(FRAMES[2:4], byte_order=">"),
        pack_pcapng(FRAMES[4:6]),
        pack_pcap(FRAMES[6:]),
    ]
    flows, _ = run_meter(b"".join(files))
    assert_frame_equal(flows, expected_flows)


@pytest.mark.parametrize("pack_capture", [pack_pcap, pack_pcapng])
def test_truncated_capture_keeps_its_complete_packets(pack_capture):
    _, counts = run_meter(pack_capture(FRAMES)[:-5])
    assert counts == {"packets": 7, "flows": 2, "cut short": 1}


@pytest.mark.parametrize("garbage", [bytes(100), b"\xff" * 100], ids=["zeros", "ones"])
@pytest.mark.parametrize("pack_capture", [pack_pcap, pack_pcapng])
class TestDamagedCapture:
    @pytest.fixture
    def meter(self, pack_capture, garbage):
        meter = Meter("first", Limits(max_flows=10))
        meter.feed(pack_capture(FRAMES) + garbage)
        meter.feed(bytes(11))
        return meter

    def test_bytes_after_the_damage_are_counted(self, meter):
        assert meter.is_damaged
        assert meter.counts[counters.DAMAGED.with_subject("first")] == 111

    def test_next_file_continues_the_open_flows(self, meter, pack_capture):
        meter.next_file("second")
        meter.feed(pack_capture([(91, DNS_QUERY6)]))
        assert not meter.is_damaged
        assert meter.flush()["src_packets"].to_list() == [2]

    def test_count_persists_after_next_file(self, meter):
        meter.next_file("second")
        meter.flush()
        assert meter.counts[counters.DAMAGED.with_subject("first")] == 111


def test_stream_without_a_capture_header_is_rejected():
    with pytest.raises(InputError, match=r"test\.pcap: does not start with a valid pcap"):
        run_meter(b"src_ip,dst_ip,src_port\n")
