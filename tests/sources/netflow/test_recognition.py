import pytest

import flowvax
from flowvax.sources.live.pipes import PipeSource
from tests.sources.capture.packet_factories import (
    ICMP,
    UDP,
    make_dns_queries,
    pack_ipv4,
    pack_pcap,
    pack_udp,
)
from tests.sources.log_factories import (
    DATA_SET,
    TEMPLATE_SET,
    pack_ipfix_message,
    pack_v5_datagram,
    pack_v9_datagram,
)

PORT_UNREACHABLE = pack_ipv4(ICMP, b"\3\3" + bytes(34))


def pack_datagram(payload):
    return pack_ipv4(UDP, pack_udp(50_000, 9999, payload))


def read_capture(directory, frames, **options):
    path = directory / "capture.pcap"
    path.write_bytes(pack_pcap(frames))
    return flowvax.read(path, **options)


@pytest.mark.parametrize(
    "payload",
    [pack_v5_datagram(), pack_v9_datagram(DATA_SET), pack_ipfix_message(TEMPLATE_SET, DATA_SET)],
    ids=["v5", "v9", "ipfix"],
)
def test_capture_of_exports_is_read_as_netflow(payload, tmp_path, caplog):
    assert read_capture(tmp_path, [pack_datagram(payload), PORT_UNREACHABLE]).format == "netflow"
    assert "--format netflow" in caplog.text


def test_directory_of_export_captures_gets_one_warning(tmp_path, caplog):
    for count in (1, 2):
        frames = [pack_datagram(pack_v5_datagram(count))]
        (tmp_path / f"{count}.pcap").write_bytes(pack_pcap(frames))
    assert flowvax.read(tmp_path).format == "netflow"
    assert caplog.text.count("--format netflow") == 1


def test_format_capture_meters_the_exports(tmp_path, caplog):
    flows = read_capture(tmp_path, [pack_datagram(pack_v5_datagram())], format="capture")
    assert flows.frame["dst_port"].to_list() == [9999]
    assert not caplog.text


def test_exports_among_other_traffic_are_metered_with_a_warning(tmp_path, caplog):
    frames = [pack_datagram(pack_v5_datagram()), *make_dns_queries(range(2000, 2005))]
    assert read_capture(tmp_path, frames).format == "capture"
    assert "use --format netflow" in caplog.text


@pytest.mark.parametrize("version", [5, 9, 10])
def test_dns_query_that_starts_like_an_export_is_metered(version, tmp_path, caplog):
    query = version.to_bytes(2) + b"\1\0\0\1" + bytes(6) + b"\3www\7example\3com\0\0\1\0\1"
    assert read_capture(tmp_path, [pack_datagram(query)]).format == "capture"
    assert not caplog.text


def test_piped_capture_of_exports_gets_a_warning(tmp_path, caplog):
    path = tmp_path / "capture.pcap"
    path.write_bytes(pack_pcap([pack_datagram(pack_v5_datagram())]))
    list(PipeSource(path).read_micro_batches())
    assert "use --format netflow" in caplog.text
