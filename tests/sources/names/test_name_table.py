"""The segmented table agrees with a linear search, in bounded memory."""

import numpy as np
import polars as pl
import pytest

from flowvax.counters import Counts
from flowvax.sources.names import counters, table
from flowvax.sources.names.records import ANSWER_SCHEMA
from flowvax.sources.names.table import SEARCH_INDEX, NameTable, Search


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(table, "SEGMENT_ROWS", 50)
    monkeypatch.setattr(table, "MAX_MEMORY_ROWS", 100)
    monkeypatch.setattr(table, "MAX_UNSPILLED_ROWS", 100)


def make_records(keys, times):
    names = [f"name{index}" for index in range(len(keys))]
    return pl.DataFrame({"key": keys, "time": times, "name": names}, ANSWER_SCHEMA)


def make_search(keys, min_times, max_times):
    return Search(np.array(keys, np.uint64), np.array(min_times), np.array(max_times))


@pytest.fixture
def spilled_table():
    """A table of shuffled records, a search, and the (time, name) pairs in each of its ranges."""
    rng = np.random.default_rng(0)
    records = make_records(rng.integers(20, size=600), rng.integers(60, size=600))
    name_table = NameTable(ANSWER_SCHEMA, Counts(), can_spill=True)
    for rows in records.iter_slices(17):
        name_table.add_records(rows)
    min_times = rng.integers(70, size=100)
    search = make_search(
        rng.integers(24, size=100), min_times, min_times + rng.integers(9, size=100)
    )
    ranges = zip(search.keys, search.min_times, search.max_times, strict=True)
    expected = [
        sorted(row[1:] for row in records.rows() if row[0] == key and low <= row[1] <= high)
        for key, low, high in ranges
    ]
    yield name_table, search, expected
    name_table.close()


def test_find_all_equals_a_linear_search(spilled_table):
    name_table, search, expected = spilled_table
    found, excess_count = name_table.find_all(search, 1_000)
    assert excess_count == 0
    assert sorted(found[SEARCH_INDEX, "time", "name"].rows()) == [
        (index, *pair) for index, pairs in enumerate(expected) for pair in pairs
    ]


def test_find_latest_equals_a_linear_search(spilled_table):
    name_table, search, expected = spilled_table
    _, names = name_table.find_latest(search)
    assert names.to_list() == [pairs[-1][1] if pairs else None for pairs in expected]


def test_spilled_table_keeps_few_rows_in_memory(spilled_table):
    segments = spilled_table[0].get_segments()
    assert sum(segment.row_count for segment in segments) == 600
    assert sum(segment.row_count for segment in segments if segment.is_in_memory) <= 100


def test_full_table_evicts_and_counts_its_oldest_records():
    counts = Counts()
    name_table = NameTable(ANSWER_SCHEMA, counts, can_spill=False)
    name_table.add_records(make_records(range(250), range(250)))
    _, names = name_table.find_latest(make_search([149, 150], [0, 0], [999, 999]))
    assert names.to_list() == [None, "name150"]
    assert counts[counters.EVICTED] == 150


def test_old_records_expire_and_are_counted():
    counts = Counts()
    name_table = NameTable(ANSWER_SCHEMA, counts, can_spill=False)
    name_table.add_records(make_records(range(100), range(100)))
    name_table.expire_before(60)
    _, names = name_table.find_latest(make_search([49, 60], [0, 0], [999, 999]))
    assert names.to_list() == [None, "name60"]
    assert counts[counters.EXPIRED] == 50


def test_records_that_arrive_one_by_one_form_few_segments():
    name_table = NameTable(ANSWER_SCHEMA, Counts(), can_spill=False)
    for time in range(45):
        name_table.add_records(make_records([1], [time]))
        assert len(name_table.get_segments()) <= 6
