"""Rows stored as small sorted chunks, from which any key range can be read in order."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import polars as pl

from flowvax.pipeline.cluster.checkpoints import CheckpointStore, FrameWriter
from flowvax.pipeline.sorting import coalesce_batches, merge_chunks, sort_rows
from flowvax.schema.flow import MISSING_TIME
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.threads import map_in_threads

type KeyRange = tuple[int, int]  # includes its start, excludes its end

BUCKET_COLUMN = "_bucket"
ALL_KEYS = (-(2**63), 2**63 - 1)
_BATCH_ROWS = 100_000
_CONCURRENT_REQUESTS = 8
# An index has one row for each chunk.
_INDEX_SCHEMA = pl.Schema(
    {
        "file": pl.String,
        "start": pl.Int64,
        "end": pl.Int64,
        "row_count": pl.Int64,
        "min_key": pl.Int64,
        "max_key": pl.Int64,
        "min_time": pl.Int64,  # the lowest key that is not MISSING_TIME
        "bucket": pl.Int64,
        "row_offset": pl.Int64,  # added to the chunk's row indices when it is read
    }
)
_ROWS_BEFORE = pl.col("row_count").cum_sum() - pl.col("row_count")


def write_chunks(
    batches: Iterable[pl.DataFrame], key: str | None, chunk_rows: int, write_frame: FrameWriter
) -> pl.DataFrame:
    """Store `batches`, and return the index. Rows of different buckets never share a chunk."""
    index = []
    for run in coalesce_batches(batches):
        if key:
            run = sort_rows(run, key)
        buckets = {(0,): run}
        if BUCKET_COLUMN in run:
            buckets = run.partition_by(BUCKET_COLUMN, as_dict=True, include_key=False)
        for (bucket,), rows in buckets.items():
            for chunk in rows.iter_slices(chunk_rows):
                keys = chunk[key] if key else pl.Series([0])
                min_time = keys.filter(keys > MISSING_TIME).min()
                location = write_frame(chunk)
                index.append((*location, chunk.height, keys[0], keys[-1], min_time, bucket, 0))
    return pl.DataFrame(index, _INDEX_SCHEMA, orient="row")


def read_chunks(store: CheckpointStore, index: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    """Yield batches of chunks in the order of `index`, each with its first chunk's lowest key."""

    def read_chunk(entry: dict) -> pl.DataFrame:
        rows = store.read_frame((entry["file"], entry["start"], entry["end"]))
        if entry["row_offset"]:
            rows = rows.with_columns(pl.col(ROW_INDEX_COLUMN) + entry["row_offset"])
        return rows

    for _, entries in index.group_by(batch=_ROWS_BEFORE // _BATCH_ROWS, maintain_order=True):
        chunks = map_in_threads(read_chunk, entries.iter_rows(named=True), _CONCURRENT_REQUESTS)
        yield entries["min_key"][0], pl.concat(chunks)


def read_sorted(
    store: CheckpointStore, index: pl.DataFrame, key: str, key_range: KeyRange = ALL_KEYS
) -> Iterator[pl.DataFrame]:
    """Yield the rows whose `key` is in `key_range`, in order. Equal keys come in one batch."""
    is_in_range = pl.col(key).is_between(*key_range, closed="left")
    entries = select_chunks(index, key_range).sort("min_key", maintain_order=True)
    batches = ((min_key, rows.filter(is_in_range)) for min_key, rows in read_chunks(store, entries))
    return merge_chunks(batches, key)


def select_chunks(index: pl.DataFrame, key_range: KeyRange) -> pl.DataFrame:
    return index.filter(pl.col("max_key") >= key_range[0], pl.col("min_key") < key_range[1])


def partition_keys(index: pl.DataFrame, row_count: int) -> list[KeyRange]:
    """Return ranges that cover every key, with about `row_count` rows in each."""
    starts_range = (_ROWS_BEFORE // row_count).is_first_distinct()
    starts = index.sort("min_key").filter(starts_range)["min_key"].unique().sort()
    return list(pairwise([ALL_KEYS[0], *starts[1:], ALL_KEYS[1]]))


def find_replay_start(index: pl.DataFrame, range_start: int, length: int, max_rows: int) -> int:
    """Return the key `length` before `range_start`, or a later one with `max_rows` rows between."""
    earliest = max(range_start - length, ALL_KEYS[0])
    earlier = index.filter(pl.col("min_key") >= earliest, pl.col("max_key") < range_start)
    earlier = earlier.sort("min_key", descending=True)
    beyond_limit = earlier.filter(pl.col("row_count").cum_sum() >= max_rows)
    return beyond_limit["min_key"][0] if beyond_limit.height else earliest
