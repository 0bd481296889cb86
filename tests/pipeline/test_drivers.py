"""A file, a pipe cut at random offsets and a cluster give the same feature rows."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.counters import RECORDS
from flowvax.features.context.windows import HISTORY_COLUMN, ContextWindows
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.passes import run_pass
from flowvax.sources.live.decoding import StreamHeader
from tests import factories
from tests.pipeline import nfdump_factories
from tests.pipeline.live_input import ManualPipe, concatenate_batches
from tests.pipeline.zeek_factories import (
    copy_for_worker,
    format_log,
    make_connections,
    take_snapshots,
)
from tests.saved_state import copy_through_bytes

WINDOWS = ContextWindows()
LINE_ENDS = ("\n", "\r\n", "\r")


def make_repeated_connections(seed):
    connections = make_connections(150, seed)
    parts = [connections, copy_for_worker(connections[50:], 1), take_snapshots(connections, 0.5)]
    return pl.concat(parts).sample(fraction=1, shuffle=True, seed=seed)


def make_quoted_csv(seed):
    flows = flowvax.simulate(seed, 0.02).head(300).sample(fraction=1, shuffle=True, seed=seed)
    return "\ufeffA title\n" + flows.with_columns(uid=pl.lit('é, "x"')).write_csv()


LOG_FACTORIES = {
    "zeek tsv": lambda seed: format_log(make_repeated_connections(seed)),
    "zeek json": lambda seed: make_repeated_connections(seed).write_ndjson(),
    "one-way records": lambda seed: factories.make_ugr_log(200, seed),
    "sliced records": lambda seed: (
        nfdump_factories.HEADER + "".join(nfdump_factories.make_sliced_records(seed))
    ),
    "quoted csv": make_quoted_csv,
}


def write_log(directory, log_kind, seed):
    text = LOG_FACTORIES[log_kind](seed).replace("\n", LINE_ENDS[seed % len(LINE_ENDS)])
    return factories.write_file(directory, text)


def cut_bytes(data, seed):
    rng = np.random.default_rng(seed)
    offsets = [0, *sorted(rng.integers(len(data), size=25)), len(data)]
    offsets += [data.index(b"\r") + 1] if b"\r" in data else []
    return [data[start:end] for start, end in pairwise(sorted(offsets))]


def read_feature_rows(path, cluster=None):
    stream = FeatureStream(flowvax.read(path), WINDOWS)
    return pl.concat(run_pass(stream, iter, (), cluster, lambda: "feature rows"))


def assert_same_rows(actual, expected):
    names = [name for name in expected.columns if not name.startswith("_")]
    names += ["_row", "_end", "_label"]
    assert_frame_equal(actual[names].sort("_row"), expected[names].sort("_row"), check_exact=True)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("log_kind", LOG_FACTORIES)
def test_pipe_cut_at_random_offsets_equals_file(log_kind, seed, tmp_path):
    path = write_log(tmp_path, log_kind, seed)
    pipe = ManualPipe(WINDOWS)
    batches = []
    for data in cut_bytes(path.read_bytes(), seed):
        batches += pipe.write_bytes(data)
    assert_same_rows(concatenate_batches(batches + pipe.close()), read_feature_rows(path))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("log_kind", LOG_FACTORIES)
def test_cluster_equals_file(log_kind, seed, cluster, tmp_path):
    path = write_log(tmp_path, log_kind, seed)
    assert_same_rows(read_feature_rows(path, cluster), read_feature_rows(path))


def test_cluster_restarts_history_after_a_gap_as_a_file_does(cluster, tmp_path):
    offsets = np.cumsum(np.where(np.arange(600) % 150 == 149, 9_000, 40))
    flows = factories.make_flows(*({"at": int(offset)} for offset in offsets))
    path = factories.write_file(tmp_path, flows.write_csv())
    expected = read_feature_rows(path)[HISTORY_COLUMN]
    assert (expected == 0).sum() == 5
    assert read_feature_rows(path, cluster)[HISTORY_COLUMN].equals(expected)


def sort_by_end_time(path):
    """Rewrite the log in the order in which a sensor would export its records."""
    records = pl.concat(flowvax.read(path).read_records())
    end_times = records["start"].dt.epoch("us") + (records["duration"] * 1e6).cast(pl.Int64)
    lines = path.read_text().splitlines(keepends=True)
    header = lines[: -records.height]
    rows = lines[-records.height :]
    path.write_text("".join(header + [rows[index] for index in end_times.arg_sort()]))


@pytest.mark.parametrize("log_kind", ["zeek tsv", "one-way records", "sliced records"])
def test_driver_restored_from_saved_state_continues_identically(log_kind, tmp_path, monkeypatch):
    monkeypatch.setattr("flowvax.pipeline.sorting.RUN_ROWS", 40)  # so that every stage holds rows
    monkeypatch.setattr("flowvax.pipeline.ordering.LIVE_WATERMARK_LAG_SECONDS", 60)
    path = write_log(tmp_path, log_kind, 0)
    sort_by_end_time(path)
    results = []
    for restores_state in (False, True):
        pipe = ManualPipe(WINDOWS)
        batches = []
        for data in cut_bytes(path.read_bytes(), 0):
            batches += pipe.write_bytes(data)
            if restores_state and pipe.driver.header:
                saved = pipe.driver
                pipe.driver = pipe.create_driver()
                pipe.driver.restore_state(copy_through_bytes(saved.get_state()))
                table = saved.header.table
                header_lines = saved.header.head.splitlines(True)[: table.header_line_count]
                batches += pipe.driver.push_chunk(StreamHeader(table, b"".join(header_lines)))
        assert concatenate_batches(batches).height
        results.append((concatenate_batches(batches + pipe.close()), pipe.driver.counts[RECORDS]))
    (expected_rows, expected_counts), (rows, counts) = results
    assert_same_rows(rows, expected_rows)
    assert counts == expected_counts
