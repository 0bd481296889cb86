"""Counting each connection once, however many records of it a sensor wrote.

There are two kinds of duplicate. A *snapshot* has the same `uid` and start as the connection's
other records: Zeek's `open_conn` and `conn_long` logs and overlapping files give these, and the
longest record is kept. A *copy* has another `uid` but the same counts, and starts within
`START_TOLERANCE`: each Zeek worker that sees the same packets writes one, and the first is kept.
A flood from one source port also gives many equal records, which must all count. So TCP records
are copies only if they overlap in time or are unanswered, and records of no packets never are.

`DuplicateIndexStage` sees records before they are put in order, and `DuplicateFilterStage` after.
So all of a file is indexed before any record is dropped; where no order is required, a sort by
row index ensures that. In live input, the records that were buffered together are compared, and a
later duplicate of a recent record is dropped.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.pipeline.joining.members import DUPLICATES, DUPLICATES_TYPE
from flowvax.pipeline.sorting import ExternalSorter, ReorderBuffer, sort_batches
from flowvax.pipeline.stage import Batch, Stage
from flowvax.schema.flow import END_TIME_COLUMN, compute_end_time, get_column_or_null
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.schema.protocols import TCP

START_TOLERANCE = 1_000  # microseconds
MIN_TCP_START_TOLERANCE = 50  # microseconds, for a connection that is shorter still
MAX_RECENT_RECORDS = 200_000
MAX_IN_MEMORY_ENTRIES = 4_000_000  # more go to disk

DUPLICATE_RECORDS = CounterKey(
    "duplicate records",
    CounterCategory.SKIPPED_RECORD,
    "Records that repeat a connection, which counts once: {count:,}.",
)
# The subject is the number of copies.
COPIED_CONNECTIONS = CounterKey(
    "copied connections",
    CounterCategory.NOTICE,
    "Connections logged {subject} times under different uids, as when several Zeek workers see "
    "the same packets: {count:,}.",
)

_ENDPOINT_COLUMNS = ("src_ip", "src_port", "dst_ip", "dst_port", "protocol")
_COUNT_COLUMNS = ("src_packets", "dst_packets", "src_bytes", "dst_bytes")
_ROW = pl.col(ROW_INDEX_COLUMN)
_NO_DUPLICATES = pl.DataFrame(
    schema={ROW_INDEX_COLUMN: pl.Int64, "uid": pl.String, "kept_row": pl.Int64}
)
# For each order key of the records, the column of a duplicate that has the kept record's key.
_KEPT_KEY_COLUMNS = {ROW_INDEX_COLUMN: "kept_row", END_TIME_COLUMN: "kept_end"}


def can_deduplicate(column_names: Collection[str]) -> bool:
    return {"start", *_ENDPOINT_COLUMNS} <= set(column_names)


class DuplicateIndexStage(Stage):
    """Passes records on unchanged, and indexes them by connection and start time."""

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._unresolved: list[pl.DataFrame] = []
        self._unresolved_count = 0
        self._overflow = ExternalSorter("start")
        self._recent = pl.DataFrame()

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.height:
            self._add_entries(_make_entries(batch.rows))
        return [batch]

    def find_new_duplicates(self) -> Iterator[pl.DataFrame]:
        """Yield the duplicates since the last call.

        Each has its row index, `uid` and end time, and the `kept_row` and `kept_end` of the record
        that is kept in its place.
        """
        for entries in self._drain_entries():
            candidates = entries
            if self._recent.height:
                is_near = pl.col("start") >= entries["start"].to_numpy().min() - START_TOLERANCE
                candidates = pl.concat([self._recent.filter(is_near), entries])
            new_duplicates = self._find_duplicates(candidates)
            if new_duplicates.height:
                yield new_duplicates
                entries = entries.join(new_duplicates, ROW_INDEX_COLUMN, "anti")
            self._add_recent_entries(entries.with_columns(is_kept=True))

    def get_state(self) -> dict[str, Any]:
        unresolved = [*self._overflow.load_frames(), *self._unresolved]
        return {"unresolved": unresolved, "recent": self._recent}

    def merge_state(self, state: dict[str, Any]) -> None:
        for entries in state["unresolved"]:
            self._add_entries(entries)
        self._add_recent_entries(state["recent"])

    def close(self) -> None:
        self._overflow.close()

    def _add_entries(self, entries: pl.DataFrame) -> None:
        if entries.height:
            self._unresolved.append(entries)
            self._unresolved_count += entries.height
        if self._unresolved_count > MAX_IN_MEMORY_ENTRIES:
            while self._unresolved:
                self._overflow.add(self._unresolved.pop(0))

    def _drain_entries(self) -> Iterable[pl.DataFrame]:
        """Return the unresolved entries in one frame, or else in frames ordered by start."""
        frames = self._unresolved
        self._unresolved = []
        self._unresolved_count = 0
        return [pl.concat(frames)] if frames else self._overflow.drain()

    def _add_recent_entries(self, entries: pl.DataFrame) -> None:
        if entries.height:
            self._recent = pl.concat([self._recent, entries]).tail(MAX_RECENT_RECORDS)
            if self._recent.n_chunks() > 100:  # live input adds a few rows at a time
                self._recent = self._recent.rechunk()

    def _find_duplicates(self, entries: pl.DataFrame) -> pl.DataFrame:
        entries = _assign_start_groups(entries)
        if entries.is_empty():
            return _NO_DUPLICATES
        # A record that was already kept stays so. Otherwise the longest snapshot is the best.
        # The entries are in order of `group`, so sorting by that first takes few comparisons.
        entries = entries.sort(
            ["group", "is_kept", "duration", "packets", ROW_INDEX_COLUMN],
            descending=[False, True, True, True, False],
        )
        best_snapshot = _ROW.first().over("group", "uid", "start")
        entries = entries.with_columns(
            snapshot_row=pl.when(pl.col("uid").is_null()).then(_ROW).otherwise(best_snapshot)
        )
        connections = entries.filter(pl.col("snapshot_row") == _ROW)
        connections = connections.sort(
            "group", "is_kept", "start", ROW_INDEX_COLUMN, descending=[False, True, False, False]
        )
        # Times in whole seconds cannot tell a copy from a quick retry.
        start = pl.col("start")
        has_precise_start = (start % 1_000_000 != 0).any()
        start_together = start.max() - start.min() <= pl.col("copy_tolerance").min()
        are_copies = (has_precise_start & start_together).over("group", "content")
        first_copy = _ROW.first().over("group", "content")
        connections = connections.select(
            "snapshot_row", kept_row=pl.when(are_copies).then(first_copy).otherwise(_ROW)
        )
        duplicates = entries.join(connections, "snapshot_row").filter(
            pl.col("kept_row") != _ROW, ~pl.col("is_kept")
        )
        self._count_duplicates(duplicates)
        end_times = entries.cast({"start": pl.Datetime("us")}).select(_ROW, compute_end_time(True))
        kept_end_times = end_times.select(kept_row=_ROW, kept_end=END_TIME_COLUMN)
        duplicates = duplicates.select(_NO_DUPLICATES.columns).join(end_times, ROW_INDEX_COLUMN)
        return duplicates.join(kept_end_times, "kept_row")

    def _count_duplicates(self, duplicates: pl.DataFrame) -> None:
        if duplicates.is_empty():
            return
        self._counts[DUPLICATE_RECORDS] += duplicates.height
        copies = duplicates.filter(pl.col("snapshot_row") == _ROW)
        copy_counts = copies["kept_row"].unique_counts().alias("copies") + 1
        for copy_count, connection_count in sorted(copy_counts.value_counts().rows()):
            self._counts[COPIED_CONNECTIONS.with_subject(str(copy_count))] += connection_count


class DuplicateFilterStage(Stage):
    """Drops the duplicates that `index` finds, and lists them in the kept record's DUPLICATES."""

    def __init__(self, index: DuplicateIndexStage) -> None:
        self._index = index
        self._pending = _NO_DUPLICATES  # the duplicates that have not yet reached this stage
        self._unlisted = _NO_DUPLICATES  # those whose kept record may not have reached it

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        records = batch.rows
        if records.is_empty():
            return [batch]
        new_duplicates = list(self._index.find_new_duplicates())
        if not (new_duplicates or self._pending.height or self._unlisted.height):
            return [batch.with_rows(_merge_duplicates(records, _NO_DUPLICATES))]
        pending = pl.concat([self._pending, *new_duplicates], how="diagonal")
        unlisted = pl.concat([self._unlisted, *new_duplicates], how="diagonal")
        duplicates = pl.concat([pending, unlisted], how="diagonal").unique(ROW_INDEX_COLUMN)
        is_due = _ROW.is_in(records[ROW_INDEX_COLUMN].implode())
        self._pending = pending.filter(~is_due).select(_NO_DUPLICATES.columns)
        if unlisted.height:
            self._unlisted = unlisted.filter(pl.col("kept_end") > records[END_TIME_COLUMN][-1])
        return [batch.with_rows(_merge_duplicates(records, duplicates))]

    def get_state(self) -> dict[str, Any]:
        return {"pending": self._pending}

    def merge_state(self, state: dict[str, Any]) -> None:
        self._pending = pl.concat([self._pending, state["pending"]])


class SortedDuplicateFilterStage(Stage):
    """Like `DuplicateFilterStage`, after a `SortStage` with the same `key`, in bounded memory.

    The duplicates are sorted too, under their own key and under that of the kept record, and are
    merged with the records. If there are none, the column DUPLICATES is left out.
    """

    def __init__(self, index: DuplicateIndexStage, key: str) -> None:
        self._index = index
        self._key = key
        self._buffer = ReorderBuffer("key")
        self._sorted_duplicates = sort_batches(self._generate_keyed_duplicates(), "key")
        self._has_duplicates = False

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.is_empty():
            return [batch]
        duplicates = self._take_duplicates(batch.rows[self._key][-1])
        if not self._has_duplicates:
            return [batch]
        return [batch.with_rows(_merge_duplicates(batch.rows, duplicates))]

    def close(self) -> None:
        self._sorted_duplicates.close()

    def _generate_keyed_duplicates(self) -> Iterator[pl.DataFrame]:
        for duplicates in self._index.find_new_duplicates():
            self._has_duplicates = True
            for key_name in (self._key, _KEPT_KEY_COLUMNS[self._key]):
                yield duplicates.select(*_NO_DUPLICATES.columns, key=key_name)

    def _take_duplicates(self, max_key: int) -> pl.DataFrame:
        """Return the next duplicates whose own or kept record has a key of at most `max_key`."""
        while not (self._buffer.keys > max_key).any():
            duplicates = next(self._sorted_duplicates, None)
            if duplicates is None:
                break
            self._buffer.add(duplicates)
        duplicates = self._buffer.release(max_key + 1)
        if duplicates.is_empty():
            return _NO_DUPLICATES
        return duplicates.drop("key").unique(ROW_INDEX_COLUMN)


def _merge_duplicates(records: pl.DataFrame, duplicates: pl.DataFrame) -> pl.DataFrame:
    """Drop `duplicates` from `records`, and list them in the column DUPLICATES of the kept ones."""
    if duplicates.is_empty():
        return records.with_columns(pl.lit(None, DUPLICATES_TYPE).alias(DUPLICATES))
    records = records.filter(~_ROW.is_in(duplicates[ROW_INDEX_COLUMN].implode()))
    members = pl.struct(ROW_INDEX_COLUMN, "uid").alias(DUPLICATES)
    groups = duplicates.sort(ROW_INDEX_COLUMN).group_by("kept_row").agg(members)
    matches = records.select(kept_row=_ROW).join(groups, "kept_row", "left", maintain_order="left")
    return records.with_columns(matches[DUPLICATES].cast(DUPLICATES_TYPE))


def _make_entries(records: pl.DataFrame) -> pl.DataFrame:
    """Return the index entry of each record that has a start time."""
    counts = [get_column_or_null(records, name, pl.Float64) for name in _COUNT_COLUMNS]
    duration = get_column_or_null(records, "duration", pl.Float64).fill_null(0)
    # Zeek adds a repeated packet to its open connection, so only a closed one can start again.
    is_open = (pl.col("protocol") != TCP) | (
        get_column_or_null(records, "state", pl.String) == "S0"
    )
    tcp_tolerance = (duration * 1e6).clip(MIN_TCP_START_TOLERANCE, START_TOLERANCE)
    has_no_packets = (counts[0] == 0) & (counts[1] == 0)
    copy_tolerance = pl.when(has_no_packets).then(-1).when(is_open).then(START_TOLERANCE)
    entries = records.select(
        ROW_INDEX_COLUMN,
        get_column_or_null(records, "uid", pl.String),
        duration,
        copy_tolerance=copy_tolerance.otherwise(tcp_tolerance).cast(pl.Int16, strict=False),
        start=pl.col("start").dt.epoch("us"),
        endpoints=pl.struct(_ENDPOINT_COLUMNS).hash(),
        content=pl.struct(counts).hash(),
        packets=pl.sum_horizontal(counts[:2]),
        is_kept=False,
    )
    return entries.drop_nulls("start")


def _select_candidates(entries: pl.DataFrame) -> pl.DataFrame:
    """Return a small superset of the entries that share endpoints and start with another.

    Such entries have nearly the same sum of endpoint hash and start, and sorting one array of
    integers is much faster than sorting the entries.
    """
    keys = entries["endpoints"].to_numpy() + entries["start"].to_numpy().view(np.uint64)
    sorted_keys = np.sort(keys)
    pair_indices = np.flatnonzero(np.diff(sorted_keys) <= START_TOLERANCE)
    paired_keys = sorted_keys[np.concatenate([pair_indices, pair_indices + 1])]
    return entries.filter(pl.Series(keys).is_in(pl.Series(paired_keys).implode()))


def _assign_start_groups(entries: pl.DataFrame) -> pl.DataFrame:
    """Keep the entries that share endpoints and start with another, and number their `group`."""
    entries = _select_candidates(entries).sort("endpoints", "start")
    continues_group = (pl.col("endpoints") == pl.col("endpoints").shift()) & (
        pl.col("start").diff() <= START_TOLERANCE
    )
    entries = entries.with_columns(group=(~continues_group.fill_null(False)).cum_sum())
    return entries.filter(pl.col("group").is_duplicated())
