"""A cluster and live input give the names that files give."""

from itertools import islice

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.counters import format_notes
from flowvax.features.context.windows import ContextWindows
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.live_driver import LiveDriver
from flowvax.pipeline.passes import run_pass
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.sources.live.following import FileTailSource
from flowvax.sources.live.tailing import StreamEvent
from flowvax.sources.names import counters
from tests.factories import write_file
from tests.pipeline.live_input import ManualPipe, concatenate_batches
from tests.sources.container_factories import make_tar
from tests.sources.names.name_factories import (
    SERVER_IP,
    format_json,
    format_json_log,
    make_conn,
    make_dns,
    make_event,
    make_flow_event,
    make_ssl,
    write_logs,
)


def make_records(flow_count):
    records = []
    for number in range(flow_count):
        uid = f"C{number}"
        if number % 3:
            records.append(make_ssl(uid, f"tls{number}.example", number))
        if number % 10 == 0:
            records.append(make_dns(uid, f"dns{number}.example", [SERVER_IP], number))
        records.append(make_conn(uid, number, agent_uuid="a", orig_l2_addr="02:00:00:00:00:01"))
    return records


def write_stream(directory, records):
    return write_file(directory, format_json(records))


def write_archive(directory, records):
    members = {path.name: path.read_bytes() for path in write_logs(directory, records).iterdir()}
    return write_file(directory, make_tar("w", **members), "archive")


def select_names(flows):
    return flows.select("uid", *ENRICHMENT_COLUMNS).sort("uid")


@pytest.mark.parametrize("write_input", [write_logs, write_stream, write_archive])
def test_cluster_equals_files(write_input, cluster, tmp_path):
    path = write_input(tmp_path, make_records(500))
    expected = flowvax.read(path).with_names()
    flows = flowvax.read(path).with_names()
    batches = run_pass(FeatureStream(flows, ContextWindows()), iter, (), cluster, lambda: "names")
    assert_frame_equal(select_names(pl.concat(batches)), select_names(expected.frame))
    assert expected.frame["_dst_name"].null_count() == 0
    assert flows.get_notes() == expected.get_notes()


def create_driver():
    return LiveDriver(lambda table: FeatureStream(flowvax.read(table).with_names(), None))


def open_pipe():
    pipe = ManualPipe()
    pipe.driver = create_driver()
    return pipe


def make_eve_events(flow_count):
    events = [{"timestamp": "2025-03-03T11:06:40.000000+0000", "event_type": "stats", "stats": {}}]
    for number in range(flow_count):
        events.append(make_event("tls", number, {"sni": f"tls{number}.example"}, number))
        events.append(make_flow_event(number, number, host="edge"))
    return events


@pytest.mark.parametrize("make_events", [make_records, make_eve_events])
def test_pipe_equals_file(make_events, tmp_path):
    path = write_stream(tmp_path, make_events(40))
    data = path.read_bytes()
    pipe = open_pipe()
    batches = []
    for start in range(0, len(data), 2_500):
        batches += pipe.write_bytes(data[start : start + 2_500]) + pipe.driver.release_flows()
    expected = flowvax.read(path).with_names()
    flows = concatenate_batches(batches + pipe.close())
    assert_frame_equal(select_names(flows), select_names(expected.frame))
    assert flows["_dst_name"].null_count() == 0
    assert format_notes(pipe.driver.counts) == expected.get_notes()


def test_names_are_restored_with_the_state_of_the_driver():
    pipe = open_pipe()
    pipe.write_bytes(format_json([make_conn("C0"), make_ssl("C1", "a.example")]).encode())
    saved_driver = pipe.driver
    pipe.driver = create_driver()
    pipe.driver.restore_state(saved_driver.get_state())
    pipe.decoder = open_pipe().decoder
    pipe.write_bytes(format_json([make_conn("C1", 1)]).encode())
    assert concatenate_batches(pipe.close())["_dst_name"].to_list() == [None, "a.example"]


@pytest.mark.parametrize(("days", "expired_count"), [(1, 0), (3, 1)])
def test_live_names_expire(days, expired_count):
    pipe = open_pipe()
    records = [make_ssl("C0", "a.example"), make_conn("C1", days * 86_400)]
    pipe.write_bytes(format_json(records).encode())
    pipe.close()
    assert pipe.driver.counts[counters.EXPIRED] == expired_count


class FollowedLog:
    def __init__(self, path):
        self.source = FileTailSource(path)
        self.source.enable_names()
        self.driver = create_driver()
        self._micro_batches = self.source.read_micro_batches()

    def read_next_name(self):
        for chunks, _ in islice(self._micro_batches, 50):
            for chunk in chunks:
                if not isinstance(chunk, StreamEvent):
                    self.driver.push_chunk(chunk)
            flows = concatenate_batches(self.driver.release_flows())
            if flows.height:
                return flows["_dst_name"].item()
        raise TimeoutError("no flow arrived in 50 micro-batches")


@pytest.fixture
def followed_log(tmp_path):
    log = FollowedLog(tmp_path / "conn.log")
    yield log
    log.source.close()


def append_conn(directory, conn):
    with (directory / "conn.log").open("a") as file:
        file.write(format_json_log([conn]))


def test_followed_log_gets_names_from_siblings_that_appear_and_rotate(followed_log, tmp_path):
    write_logs(tmp_path, [make_dns("D", "dns.example", [SERVER_IP])])
    append_conn(tmp_path, make_conn("C1", 1))
    assert followed_log.read_next_name() == "dns.example"
    write_logs(tmp_path, [make_ssl("C2", "first.example", 2)])
    append_conn(tmp_path, make_conn("C2", 2))
    assert followed_log.read_next_name() == "first.example"
    (tmp_path / "ssl.log").rename(tmp_path / "ssl.1.log")
    write_logs(tmp_path, [make_ssl("C3", "second.example", 3)], format_json_log)
    append_conn(tmp_path, make_conn("C3", 3))
    assert followed_log.read_next_name() == "second.example"


def test_unreadable_sibling_is_noted_and_does_not_stop_the_log(followed_log, tmp_path):
    (tmp_path / "dns.log").mkdir()
    write_logs(tmp_path, [make_ssl("C", "a.example")])
    append_conn(tmp_path, make_conn("C"))
    assert followed_log.read_next_name() == "a.example"
    assert "dns.log: Is a directory" in format_notes(followed_log.driver.counts)[-1]
