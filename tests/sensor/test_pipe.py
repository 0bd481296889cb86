"""`detect` on a named pipe."""

import gzip
import io
import os

import pytest

import flowvax
from flowvax.sources.capture import Limits
from flowvax.sources.capture.simulated import write_capture
from flowvax.sources.live.decoding import TextStreamDecoder
from tests import factories
from tests.sensor.live_logs import get_totals, make_probes, split_zeek_log


@pytest.fixture
def pipe_path(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def encode_parquet(flows):
    file = io.BytesIO()
    flows.write_parquet(file)
    return file.getvalue()


def encode_two_zeek_logs(flows):
    second_log = factories.make_zeek_log(flows[500:].drop("label"))
    return (factories.make_zeek_log(flows[:500]) + second_log).encode()


ENCODERS = {
    "zeek": lambda flows: factories.make_zeek_log(flows).encode(),
    "two zeek logs": encode_two_zeek_logs,
    "gzip json": lambda flows: gzip.compress(
        factories.make_zeek_table(flows).write_ndjson().encode()
    ),
    "csv with bom": lambda flows: flows.write_csv().strip().encode("utf-8-sig"),
    "utf-16": lambda flows: flows.write_csv().encode("utf-16"),
    "parquet": encode_parquet,
}


@pytest.mark.parametrize("encoding", ENCODERS)
def test_shuffled_pipe_flags_same_flows_as_score(
    encoding, log_model, day, pipe_path, start_detection
):
    sensor = start_detection(log_model, pipe_path, wait=600)
    pipe_path.write_bytes(ENCODERS[encoding](day.sample(fraction=1, shuffle=True, seed=0)))
    flagged_count = sum(flow_count for _, flow_count, _ in get_totals(sensor.wait_for_end()))
    assert flagged_count == log_model.score(day)["alert"].sum() == sensor.run.counters.flagged_flows
    assert sensor.run.counters.flows == day.height


def test_header_may_arrive_byte_by_byte_before_first_row():
    header, lines = split_zeek_log(make_probes(1))
    decoder = TextStreamDecoder("conn.log")
    assert not [chunk for byte in header for chunk in decoder.feed(bytes([byte]))]
    (stream_header,) = decoder.feed(lines[0])
    assert flowvax.read(stream_header.table).format == "zeek"


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (bytes(range(256)), "binary"), (b"a,b\n1,2\n", "lacks columns")],
)
def test_pipe_without_flows_is_refused(content, cause, log_model, pipe_path, start_detection):
    sensor = start_detection(log_model, pipe_path)
    pipe_path.write_bytes(content)
    with pytest.raises(flowvax.InputError, match=cause):
        sensor.wait_for_end()


def test_piped_capture_alerts_while_idle_and_reports_truncation(
    sensitive_model, pipe_path, tmp_path, start_detection
):
    refused = {"state": "REJ", "src_packets": 1, "dst_packets": 1, "src_bytes": 52, "dst_bytes": 52}
    unanswered = refused | {"state": "S0", "dst_packets": 0, "dst_bytes": 0, "protocol": 17}
    later_flows = (unanswered | {"at": 4.9}, unanswered | {"at": 5, "dst_port": 7})
    write_capture(factories.make_flows(refused, *later_flows), tmp_path / "capture.pcap")
    limits = Limits(idle=3_600)  # so that only the refused flow ends, however slow the machine is
    sensor = start_detection(sensitive_model, pipe_path, limits=limits)
    with pipe_path.open("wb", buffering=0) as writer:
        writer.write((tmp_path / "capture.pcap").read_bytes()[:-9])
        sensor.wait_until(lambda: sensor.alerts)
        assert sensor.run.counters.flows == 1
    assert [flow_count for _, flow_count, _ in get_totals(sensor.wait_for_end())] == [2]
    assert sensor.run.counters.packets == 3
    assert "cut short" in " ".join(sensor.run.notes())


def test_truncated_compressed_capture_gives_its_flows(
    sensitive_model, day, pipe_path, tmp_path, start_detection
):
    write_capture(day[:20], tmp_path / "capture.pcap")
    sensor = start_detection(sensitive_model, pipe_path)
    pipe_path.write_bytes(gzip.compress((tmp_path / "capture.pcap").read_bytes())[:-4])
    sensor.wait_for_end()
    assert sensor.run.counters.flows == 20
    assert "cut short" in " ".join(sensor.run.notes())
