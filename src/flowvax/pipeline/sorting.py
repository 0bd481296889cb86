"""Sorting batches by an integer column, in bounded memory.

Rows with the same key are always emitted in the same batch, so later stages can break ties by
content and do not depend on batch boundaries.
"""

import tempfile
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import batched, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from flowvax.threads import map_in_background

RUN_ROWS = 200_000
CHUNK_ROWS = 50_000
MAX_IN_MEMORY_BYTES = 192 << 20  # of the records of a file; more go to disk
MAX_MERGE_FAN_IN = 12  # shuffled input with more runs than this takes several merge passes
# Compression takes a quarter of the disk space but three times as long, so it starts only here.
MAX_UNCOMPRESSED_BYTES = 512 << 20


class ReorderBuffer:
    """Holds rows in memory, and releases them sorted by the column `key`."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.frames: list[pl.DataFrame] = []

    @property
    def row_count(self) -> int:
        return sum(rows.height for rows in self.frames)

    @property
    def keys(self) -> pl.Series:
        return pl.concat([pl.Series(dtype=pl.Int64), *(rows[self.key] for rows in self.frames)])

    def add(self, *frames: pl.DataFrame) -> None:
        self.frames += [rows for rows in frames if rows.height]

    def release(self, below: int | None = None) -> pl.DataFrame:
        """Remove and return the rows whose key is less than `below`, or all rows."""
        if not self.frames:
            return pl.DataFrame()
        rows = pl.concat(self.frames)
        self.frames = []
        if below is None:
            return sort_rows(rows, self.key)
        keys = rows[self.key]
        if keys.is_sorted():  # slices copy nothing
            due_count = keys.search_sorted(below)
            self.add(rows[due_count:])
            return rows[:due_count]
        is_due = keys < below
        self.add(rows.filter(~is_due))
        return sort_rows(rows.filter(is_due), self.key)


class _Chunk(NamedTuple):
    """Some sorted rows. The field order is the order in which chunks are merged."""

    min_key: int
    number: int
    max_key: int


class _ChunkStore:
    """Sorted runs as lists of chunks. Those after the first `memory_bytes` are temporary files."""

    def __init__(self, key: str, memory_bytes: int) -> None:
        self._key = key
        self._remaining_memory_bytes: float = memory_bytes
        self._frames: dict[int, pl.DataFrame] = {}
        self._directory: tempfile.TemporaryDirectory | None = None
        self._chunk_count = 0
        self._byte_count = 0

    def write_run(self, batches: Iterable[pl.DataFrame]) -> list[_Chunk]:
        slices = (rows for batch in batches for rows in batch.iter_slices(CHUNK_ROWS))
        return [self._write_chunk(rows) for rows in slices]

    def read_chunk(self, chunk: _Chunk) -> pl.DataFrame:
        if chunk.number in self._frames:
            return self._frames[chunk.number]
        return pl.read_ipc(self._get_path(chunk.number).read_bytes())

    def merge_runs(self, runs: Iterable[list[_Chunk]]) -> Iterator[pl.DataFrame]:
        """Yield the rows of `runs` in order, deleting each chunk once it is read."""
        return merge_chunks(map_in_background(self._take_chunk, sorted(chain(*runs))), self._key)

    def close(self) -> None:
        if self._directory:
            self._directory.cleanup()

    def _get_path(self, chunk_number: int) -> Path:
        self._directory = self._directory or tempfile.TemporaryDirectory(prefix="flowvax-")
        return Path(self._directory.name, str(chunk_number))

    def _write_chunk(self, rows: pl.DataFrame) -> _Chunk:
        self._chunk_count += 1
        self._remaining_memory_bytes -= rows.estimated_size()
        if self._remaining_memory_bytes >= 0:
            self._frames[self._chunk_count] = rows
        else:
            self._write_file(rows, self._get_path(self._chunk_count))
        return _Chunk(rows[self._key][0], self._chunk_count, rows[self._key][-1])

    def _write_file(self, rows: pl.DataFrame, path: Path) -> None:
        rows.write_ipc(
            path,
            compression="lz4" if self._byte_count > MAX_UNCOMPRESSED_BYTES else "uncompressed",
            compat_level=pl.CompatLevel.oldest(),  # its string layout is faster to write
        )
        self._byte_count += path.stat().st_size

    def _take_chunk(self, chunk: _Chunk) -> tuple[int, pl.DataFrame]:
        rows = self.read_chunk(chunk)
        if self._frames.pop(chunk.number, None) is None:
            self._get_path(chunk.number).unlink()
        return chunk.min_key, rows


class ExternalSorter:
    """A stable sort by the column `key`. Past `RUN_ROWS` rows and `memory_bytes`, it uses disk."""

    def __init__(self, key: str, memory_bytes: int = 0) -> None:
        self._memory_bytes = memory_bytes
        self._buffer = ReorderBuffer(key)
        self._store: _ChunkStore | None = None
        self._writer = ThreadPoolExecutor(1)
        self._runs: list[Future[list[_Chunk]]] = []

    def add(self, rows: pl.DataFrame) -> None:
        self._buffer.add(rows)
        if self._buffer.row_count >= RUN_ROWS:
            self._spill_buffer()

    def drain(self) -> Iterator[pl.DataFrame]:
        """Yield all rows in order, which empties the sorter."""
        if self._store is None:
            if self._buffer.frames:
                yield self._buffer.release()
            return
        store = self._store
        self._spill_buffer()
        runs = [run.result() for run in self._runs]
        while _count_overlapping_chunks([*chain(*runs)]) > MAX_MERGE_FAN_IN:
            groups = batched(runs, MAX_MERGE_FAN_IN, strict=False)
            runs = [store.write_run(store.merge_runs(group)) for group in groups]
        yield from store.merge_runs(runs)
        self._delete_runs()

    def load_frames(self) -> list[pl.DataFrame]:
        """Return every row that the sorter holds, without removing any."""
        chunks = [chunk for run in self._runs for chunk in run.result()]
        spilled = [self._store.read_chunk(chunk) for chunk in chunks] if self._store else []
        return [*spilled, *self._buffer.frames]

    def close(self) -> None:
        self._writer.shutdown()
        self._delete_runs()

    def _spill_buffer(self) -> None:
        """Write one run in the background, while the caller reads the next."""
        run = self._buffer.release()
        self._store = self._store or _ChunkStore(self._buffer.key, self._memory_bytes)
        if self._runs:
            self._runs[-1].result()  # so that only one run is in flight
        if run.height:
            self._runs.append(self._writer.submit(self._store.write_run, [run]))

    def _delete_runs(self) -> None:
        if self._store:
            self._store.close()
        self._store = None
        self._runs = []


def sort_batches(batches: Iterable[pl.DataFrame], key: str) -> Generator[pl.DataFrame]:
    """Yield the rows of `batches` sorted by `key`."""
    sorter = ExternalSorter(key)
    try:
        for rows in batches:
            sorter.add(rows)
        yield from sorter.drain()
    finally:
        sorter.close()


def restore_input_order(batches: Iterable[pl.DataFrame], key: str) -> Iterator[pl.DataFrame]:
    """Sort by a `key` that counts from 0 with no gap or repeat, emitting rows as early as possible.

    Rows go to disk only if more than `RUN_ROWS` wait for one that has not arrived.
    """
    buffer = ReorderBuffer(key)
    batches = iter(batches)
    next_key = 0
    for rows in batches:
        buffer.add(rows)
        row_count = buffer.row_count
        if row_count < CHUNK_ROWS:
            continue
        offsets = buffer.keys.to_numpy() - next_key
        has_arrived = np.zeros(row_count + 1, bool)
        has_arrived[offsets[offsets < row_count]] = True
        ready_count = int(has_arrived.argmin())
        next_key += ready_count
        if ready_count:
            yield buffer.release(next_key)
        if row_count - ready_count >= RUN_ROWS:
            break
    yield from sort_batches(chain([buffer.release()], batches), key)


def merge_chunks(chunks: Iterable[tuple[int, pl.DataFrame]], key: str) -> Iterator[pl.DataFrame]:
    """Yield rows in order, given (minimum key, rows) pairs in order of their minimum key."""
    buffer = ReorderBuffer(key)
    for min_key, rows in chunks:
        if (buffer.keys < min_key).sum() >= CHUNK_ROWS:
            yield buffer.release(min_key)
        buffer.add(rows)
    if buffer.frames:
        yield buffer.release()


def coalesce_batches(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Yield the same rows in batches of at least `RUN_ROWS`, except for the last."""
    pending: list[pl.DataFrame] = []
    for rows in filter(len, batches):
        pending.append(rows)
        if sum(map(len, pending)) >= RUN_ROWS:
            run = pl.concat(pending)
            pending = []
            yield run
    if pending:
        yield pl.concat(pending)


def sort_rows(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    if rows[key].is_sorted():
        return rows
    # NumPy's stable sort takes nearly linear time for keys that are nearly in order, and Polars
    # gathers from one chunk several times faster than from many.
    return rows.rechunk()[np.argsort(rows[key].to_numpy(), kind="stable")]


def _count_overlapping_chunks(chunks: list[_Chunk]) -> int:
    """Return how many chunks a merge would hold at once, except those that only share a key."""
    min_keys = np.sort([chunk.min_key for chunk in chunks])
    max_keys = np.sort([chunk.max_key for chunk in chunks])
    started = min_keys.searchsorted(min_keys, "right")
    finished = max_keys.searchsorted(min_keys, "right")
    return int((started - finished).max())
