import bz2
import gzip
import io
import lzma
import sys
import zlib

import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.errors import InputError
from flowvax.sources.capture import Limits
from tests.factories import write_file
from tests.sources.capture.packet_factories import (
    DNS_QUERY,
    DNS_QUERY6,
    make_dns_queries,
    make_tcp_exchange,
    pack_pcap,
    pack_pcapng,
)

FRAMES = [
    *make_tcp_exchange("0:S 1:sa 2:A+100 3:a+900 4:FA 5:fa"),
    (6, DNS_QUERY),
    (7, DNS_QUERY6),
]
COMPRESSORS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress}


@pytest.fixture(scope="module")
def uncompressed_flows(tmp_path_factory):
    path = write_file(tmp_path_factory.mktemp("capture"), pack_pcap(FRAMES), "misnamed.csv")
    return flowvax.read(path)


def test_capture_is_detected_by_content(uncompressed_flows):
    assert uncompressed_flows.format == "capture"
    assert len(uncompressed_flows) == 3


def test_capture_is_a_complete_log(uncompressed_flows):
    assert uncompressed_flows.profile.complete


def test_packet_statistics_are_not_default_features(uncompressed_flows):
    assert not any("gap" in column.name for column in uncompressed_flows.profile.features)


def test_notes_of_a_valid_capture_give_only_the_totals(tmp_path):
    flows = flowvax.read(write_file(tmp_path, pack_pcap(FRAMES)))
    assert len(flows) == 3
    assert flows.get_notes() == ["Packets read: 8. Flows: 3."]
    assert flows.skipped == {}


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_file_gives_the_same_flows(uncompressed_flows, compression, tmp_path):
    path = write_file(tmp_path, COMPRESSORS[compression](pack_pcapng(FRAMES)))
    assert_frame_equal(flowvax.read(path).frame, uncompressed_flows.frame)


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_compressed_stdin_gives_the_same_flows(uncompressed_flows, compression, monkeypatch):
    data = COMPRESSORS[compression](pack_pcapng(FRAMES))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert_frame_equal(flowvax.read("-").frame, uncompressed_flows.frame)


def test_truncated_compressed_capture_gives_its_complete_packets_and_a_note(tmp_path):
    data = gzip.compress(pack_pcap(make_dns_queries(range(300))))[:-200]
    readable_length = len(zlib.decompressobj(wbits=31).decompress(data))
    complete_count = (readable_length - 24) // (16 + len(DNS_QUERY))
    flows = flowvax.read(write_file(tmp_path, data))
    assert len(flows) == complete_count > 200
    assert "input: the capture is cut short" in flows.get_notes()[-1]


def test_rotated_files_are_merged_by_time_and_not_by_name(uncompressed_flows, tmp_path):
    frames_by_name = {"cap9": FRAMES[:2], "cap10": FRAMES[2:5], "cap0": FRAMES[5:], "cap1": []}
    for name, frames in frames_by_name.items():
        write_file(tmp_path, pack_pcap(frames), name)
    write_file(tmp_path, "Captured on Monday.\n", "README")
    flows = flowvax.read(tmp_path)
    assert_frame_equal(flows.frame, uncompressed_flows.frame)
    assert len(flows.paths) == 4


@pytest.mark.parametrize("max_open_captures", [2, 32])
def test_directions_in_separate_files_are_merged(max_open_captures, tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.sources.capture.merging.MAX_OPEN_CAPTURES", max_open_captures)
    monkeypatch.setattr("flowvax.sources.capture.decoding.PACKETS_PER_BATCH", 7)
    monkeypatch.setattr("flowvax.sources.capture.framing.FRAMES_PER_BATCH", 7)
    frames = []
    for index in range(40):
        exchange = make_tcp_exchange("S sa A+9 a+90 FA fa", client_port=2_000 + index)
        frames += [(20 * index + seconds, packet) for seconds, packet in exchange]
    flows = flowvax.read(
        write_file(tmp_path, pack_pcap(frames[1::2]), "inbound"),
        write_file(tmp_path, pack_pcap(frames[:101:2]), "outbound-b"),
        write_file(tmp_path, pack_pcap(frames[102::2]), "outbound-a"),
    ).frame
    assert flows["state"].to_list() == ["SF"] * 40
    assert_frame_equal(flows, flowvax.read(write_file(tmp_path, pack_pcap(frames), "both")).frame)


def test_notes_report_each_kind_of_loss(tmp_path):
    capture = pack_pcap([*make_dns_queries(range(5)), DNS_QUERY[:10]]) + bytes(40)
    flows = flowvax.read(write_file(tmp_path, capture), limits=Limits(max_flows=2))
    assert len(flows) == 5
    assert flows.get_notes() == [
        "Packets read: 6. Flows: 5.",
        "Skipped malformed packets (IP header cut off): 1.",
        "Flows ended early because the flow table was full: 3.",
        f"{flows.name}: the capture is damaged; its last 40 bytes were not read.",
    ]


def test_unknown_link_type_is_rejected(tmp_path):
    path = write_file(tmp_path, pack_pcap([bytes(60)], link_type=127))
    with pytest.raises(InputError, match="has a link type that flowvax cannot read"):
        len(flowvax.read(path))
