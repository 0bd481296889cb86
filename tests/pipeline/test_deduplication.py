"""Each connection of a Zeek archive counts once."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.pipeline import deduplication
from flowvax.pipeline.deduplication import DUPLICATE_RECORDS
from tests import factories
from tests.pipeline.zeek_factories import (
    copy_for_worker,
    format_log,
    make_connections,
    take_snapshots,
)

CONNECTION_COUNT = 400


@pytest.fixture(scope="module")
def connections():
    return make_connections(CONNECTION_COUNT)


@pytest.fixture(scope="module")
def expected_flows(connections):
    return export_flows(flowvax.read(connections))


def write_logs(directory, **records_by_name):
    for name, records in records_by_name.items():
        factories.write_file(directory, format_log(records), f"{name}.log")
    return flowvax.read(directory)


def export_flows(flows):
    return pl.concat(flowvax.export(flows)).sort("uid")


def test_log_without_duplicates_keeps_every_record(expected_flows):
    assert expected_flows.height == CONNECTION_COUNT


@pytest.mark.parametrize("uses_small_batches", [False, True])
def test_copies_from_three_workers_count_once(
    uses_small_batches, connections, expected_flows, tmp_path, small_batches
):
    if uses_small_batches:
        small_batches()
    copies = {f"a{index}": copy_for_worker(connections, index) for index in (1, 2)}
    flows = write_logs(tmp_path, **copies, conn=connections)
    assert_frame_equal(export_flows(flows), expected_flows)
    assert flows.counts[DUPLICATE_RECORDS] == 2 * CONNECTION_COUNT


def test_note_says_how_often_connections_were_logged(connections, tmp_path):
    records = pl.concat([copy_for_worker(connections, index) for index in range(3)])
    flows = write_logs(tmp_path, conn=records)
    assert len(flows) == CONNECTION_COUNT
    assert any("logged 3 times" in note and "400" in note for note in flows.get_notes())


@pytest.mark.parametrize("snapshot_name", ["a_open_conn", "z_conn_long"])
def test_final_record_replaces_its_snapshots(snapshot_name, connections, expected_flows, tmp_path):
    snapshots = pl.concat([take_snapshots(connections, fraction) for fraction in (0.25, 0.5)])
    flows = write_logs(tmp_path, conn=connections, **{snapshot_name: snapshots})
    assert_frame_equal(export_flows(flows), expected_flows)


def test_connection_that_is_still_open_keeps_its_longest_snapshot(connections, tmp_path):
    longest = take_snapshots(connections, 0.5)
    flows = write_logs(tmp_path, open_conn=pl.concat([longest, take_snapshots(connections, 0.25)]))
    assert flows.frame["duration"].to_list() == pytest.approx(longest["duration"], abs=1e-6)


def test_snapshots_from_several_workers_count_once(connections, expected_flows, tmp_path):
    records = pl.concat([take_snapshots(connections, 0.5), connections])
    flows = write_logs(tmp_path, first=records, second=copy_for_worker(records, 1))
    assert_frame_equal(export_flows(flows), expected_flows)


def test_overlapping_files_count_shared_records_once(connections, expected_flows, tmp_path):
    flows = write_logs(tmp_path, early=connections[:300], late=connections[200:])
    assert_frame_equal(export_flows(flows), expected_flows)


DISTINCT_CHANGES = {
    "later start": {"ts": pl.col("ts") + 0.002},
    "other source port": {"id.orig_p": pl.col("id.orig_p") + 1},
    "other counts": {"orig_pkts": pl.col("orig_pkts") + 1},
}


@pytest.mark.parametrize("change", DISTINCT_CHANGES)
def test_similar_connections_are_not_merged(change, connections, tmp_path):
    first = connections.head(1)
    second = copy_for_worker(first, 1).with_columns(**DISTINCT_CHANGES[change])
    assert len(write_logs(tmp_path, conn=pl.concat([first, second]))) == 2


def test_retry_within_a_whole_second_timestamp_is_not_merged(connections, tmp_path):
    first = connections.head(1).with_columns(pl.col("ts").floor())
    assert len(write_logs(tmp_path, conn=pl.concat([first, copy_for_worker(first, 0)]))) == 2


FLOOD_RECORDS = {
    "rejected": {"conn_state": "REJ", "duration": 20e-6, "orig_pkts": 1, "resp_pkts": 1},
    "bad checksums": {"conn_state": "OTH", "duration": 0.0, "orig_pkts": 0, "resp_pkts": 0},
}


@pytest.mark.parametrize("record_count", [3, 100])
@pytest.mark.parametrize("flood", FLOOD_RECORDS)
def test_flood_from_one_source_port_is_not_merged(flood, record_count, connections, tmp_path):
    values = {name: pl.lit(value) for name, value in FLOOD_RECORDS[flood].items()}
    record = connections.head(1).with_columns(proto=pl.lit("tcp"), **values)
    records = pl.concat([record] * record_count).with_columns(
        pl.col("ts") + 250e-6 * pl.int_range(record_count),
        uid=pl.format("C{}", pl.int_range(record_count)),
    )
    assert len(write_logs(tmp_path, conn=records)) == record_count


@pytest.mark.parametrize("uses_small_batches", [False, True])
def test_score_gives_each_duplicate_a_row_with_its_connections_score(
    uses_small_batches, connections, log_model, tmp_path, small_batches
):
    if uses_small_batches:
        small_batches()
    records = pl.concat([connections, copy_for_worker(connections, 1)])
    scores = log_model.score(write_logs(tmp_path, conn=records))
    assert scores["uid"].to_list() == records["uid"].to_list()
    assert scores["flow_id"].to_list() == [*range(CONNECTION_COUNT)] * 2
    assert scores["score"].to_list() == log_model.score(connections)["score"].to_list() * 2


def test_score_keeps_a_snapshot_that_leaves_the_reorder_window_before_its_final_record(
    connections, log_model, tmp_path, small_batches
):
    small_batches()
    connections = connections.with_columns(duration=pl.col("ts").max() - pl.col("ts").min())
    records = pl.concat([take_snapshots(connections, 0.01), connections]).sort("ts")
    path = factories.write_file(tmp_path, format_log(records), "conn.log")
    scores = log_model.score(flowvax.read(path, reorder_window=1.1 * connections["duration"][0]))
    assert scores["uid"].to_list() == records["uid"].to_list()


def test_filter_holds_few_duplicates_of_a_large_log(
    connections, tmp_path, small_batches, monkeypatch
):
    small_batches()
    duplicate_counts = []
    merge_duplicates = deduplication._merge_duplicates

    def record_duplicate_count(records, duplicates):
        duplicate_counts.append(duplicates.height)
        return merge_duplicates(records, duplicates)

    monkeypatch.setattr(deduplication, "_merge_duplicates", record_duplicate_count)
    flows = write_logs(tmp_path, first=connections, second=copy_for_worker(connections, 1))
    assert len(flows) == CONNECTION_COUNT
    assert max(duplicate_counts) < CONNECTION_COUNT / 2


def test_score_has_no_flow_id_without_duplicates(connections, log_model):
    assert "flow_id" not in log_model.score(connections)


@pytest.mark.parametrize(
    ("name", "flow_count"),
    [
        ("exports/zeek-long", 4),
        ("protocols/zeek_streaming", 1),
        ("../data/iot23/capture-34-1.conn.log.labeled.gz", 23_145),
        ("reports/hunt-three-workers.log.gz", 1964),
    ],
)
def test_sample_logs_give_one_flow_per_connection(name, flow_count, shared):
    assert len(flowvax.read(shared / "cases" / name)) == flow_count
