import tempfile
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowvax.pipeline import sorting

KEY_LISTS = st.lists(st.integers(0, 40), min_size=1, max_size=200)
BATCH_SIZES = st.integers(1, 30)


def make_batches(keys, batch_size):
    return pl.DataFrame({"key": keys}, {"key": pl.Int64}).with_row_index().iter_slices(batch_size)


def sort_on_disk(keys, batch_size):
    with patch.multiple(
        sorting, RUN_ROWS=25, CHUNK_ROWS=7, MAX_MERGE_FAN_IN=2, MAX_UNCOMPRESSED_BYTES=5_000
    ):
        return list(sorting.sort_batches(make_batches(keys, batch_size), "key"))


@given(KEY_LISTS, BATCH_SIZES)
def test_external_sort_returns_every_row_in_order(keys, batch_size):
    rows = pl.concat(sort_on_disk(keys, batch_size))
    assert rows["key"].to_list() == sorted(keys)
    assert sorted(rows["index"]) == list(range(len(keys)))


@given(KEY_LISTS, BATCH_SIZES)
def test_external_sort_keeps_equal_keys_in_one_batch(keys, batch_size):
    batches = sort_on_disk(keys, batch_size)
    assert sum(rows["key"].n_unique() for rows in batches) == len(set(keys))


def test_external_sort_deletes_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sorting, "RUN_ROWS", 25)
    batches = sorting.sort_batches(make_batches(range(100), 10), "key")
    next(batches)
    assert list(tmp_path.iterdir())
    batches.close()
    assert not list(tmp_path.iterdir())


def test_shuffled_input_is_merged_within_fan_in_limit():
    keys = np.random.default_rng(0).permutation(6_000)
    with patch.multiple(sorting, RUN_ROWS=100, CHUNK_ROWS=50, MAX_MERGE_FAN_IN=4):
        batches = list(sorting.sort_batches(make_batches(keys, 100), "key"))
    assert pl.concat(batches)["key"].to_list() == list(range(6_000))
    assert max(map(len, batches)) <= 5 * 50


@given(st.permutations(range(90)), BATCH_SIZES)
def test_restore_input_order_inverts_any_permutation(keys, batch_size):
    with patch.multiple(sorting, RUN_ROWS=25, CHUNK_ROWS=7):
        rows = pl.concat(sorting.restore_input_order(make_batches(keys, batch_size), "key"))
    assert rows["index"].to_list() == np.argsort(keys).tolist()


def test_restore_input_order_emits_rows_before_input_ends():
    batches = make_batches(np.arange(100) ^ 3, 10)
    with patch.multiple(sorting, CHUNK_ROWS=7):
        first = next(sorting.restore_input_order(batches, "key"))
    assert first["key"].to_list() == list(range(8))
    assert len(list(batches)) == 9


@pytest.mark.parametrize(("memory_bytes", "uses_disk"), [(2_000, True), (10**6, False)])
def test_external_sort_uses_disk_only_past_memory_bytes(
    memory_bytes, uses_disk, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sorting, "RUN_ROWS", 100)
    rows = pl.select(key=pl.int_range(1_000).shuffle(0))
    sorter = sorting.ExternalSorter("key", memory_bytes)
    for batch in rows.iter_slices(30):
        sorter.add(batch)
    assert sum(map(len, sorter.load_frames())) == rows.height
    assert any(tmp_path.iterdir()) == uses_disk
    assert pl.concat(sorter.drain()).equals(rows.sort("key"))
    sorter.close()
