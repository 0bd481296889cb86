"""The stages that put records in order, and the rule for late records.

Each driver picks one stage: they differ only in how long a record may wait.
"""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Any

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.pipeline import sorting
from flowvax.pipeline.future_rows import TimeConfirmer
from flowvax.pipeline.sorting import ExternalSorter, ReorderBuffer, sort_rows
from flowvax.pipeline.stage import Batch, Stage
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME
from flowvax.schema.labels import ROW_INDEX_COLUMN

LATE_ROWS = CounterKey(
    "late rows",
    CounterCategory.NOTICE,
    "{count:,} rows came after the reorder window, and count from when they came.",
)
# How far the watermark of live input trails its latest record, so that both directions of a
# connection and all slices of a flow can still arrive.
LIVE_WATERMARK_LAG_SECONDS = 600


def clamp_late_rows(rows: pl.DataFrame, watermark: int | pl.Series, counts: Counts) -> pl.DataFrame:
    """Apply the rule for late rows: one that ended before `watermark` is treated as ending then.

    It is counted and never dropped. Its start and duration do not change.
    """
    end_times = rows[END_TIME_COLUMN]
    counts[LATE_ROWS] += int((end_times < watermark).sum())
    return rows.with_columns(pl.max_horizontal(END_TIME_COLUMN, pl.lit(watermark)))


class SortStage(Stage):
    """Exact order by `key`, for finite input. Nothing is emitted before the last batch."""

    def __init__(self, key: str, memory_bytes: int = 0) -> None:
        self._key = key
        self._sorter = ExternalSorter(key, memory_bytes)

    def process_batch(self, batch: Batch) -> Iterator[Batch]:
        self._sorter.add(batch.rows)
        if batch.is_last:
            for rows in self._sorter.drain():
                yield make_sorted_batch(rows, self._key)
            yield batch.with_rows(pl.DataFrame())

    def get_state(self) -> list[pl.DataFrame]:
        return self._sorter.load_frames()

    def merge_state(self, state: list[pl.DataFrame]) -> None:
        for rows in state:
            self._sorter.add(rows)

    def close(self) -> None:
        self._sorter.close()


def make_sorted_batch(rows: pl.DataFrame, key: str) -> Batch:
    """Wrap the next `rows` of a stream that is sorted by `key`."""
    if key == END_TIME_COLUMN:
        return Batch(rows, watermark=rows[key][-1])
    return Batch(rows)


def break_ties(rows: pl.DataFrame, key: str) -> pl.DataFrame:
    """Sort a batch by `key` and then by row index, so that every driver gives the same order."""
    if key == ROW_INDEX_COLUMN:
        return sort_rows(rows, key)
    return rows.sort(key, ROW_INDEX_COLUMN)


class BufferStage(Stage):
    """A stage that holds rows in memory and knows the latest confirmed end time of its input."""

    def __init__(self) -> None:
        self.latest_end_time = MISSING_TIME
        self._buffer = ReorderBuffer(END_TIME_COLUMN)
        self._confirmer = TimeConfirmer()

    def get_state(self) -> dict[str, Any]:
        return {
            "frames": list(self._buffer.frames),
            "latest_end_time": self.latest_end_time,
            "recent_times": self._confirmer.recent_times,
        }

    def merge_state(self, state: dict[str, Any]) -> None:
        self._buffer.add(*state["frames"])
        self.latest_end_time = max(self.latest_end_time, state["latest_end_time"])
        self._confirmer.recent_times = state["recent_times"]

    def _confirm_times(self, rows: pl.DataFrame) -> pl.Series:
        """Return `latest_end_time` as of each of `rows`. One wrong date does not move it."""
        times = pl.Series(self._confirmer.confirm_times(rows[END_TIME_COLUMN].to_numpy()))
        times = times.cum_max().clip(self.latest_end_time)
        self.latest_end_time = times[-1]
        return times

    def _find_overflow_limit(self) -> int:
        """Return the end time below which rows must leave a full buffer: its earlier half."""
        if self._buffer.row_count <= sorting.RUN_ROWS:
            return MISSING_TIME
        end_times = self._buffer.keys.sort()
        return end_times[len(end_times) // 2] + 1


class ReorderWindowStage(BufferStage):
    """A record waits until three in a row that ended `window_seconds` later have arrived."""

    def __init__(self, window_seconds: float, counts: Counts) -> None:
        super().__init__()
        self._window = round(window_seconds * 1e6)
        self._counts = counts

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.height:
            watermarks = self._confirm_times(batch.rows) - self._window
            self._buffer.add(clamp_late_rows(batch.rows, watermarks, self._counts))
        watermark = max(batch.watermark, self.latest_end_time - self._window)
        return [replace(batch, rows=self._buffer.release(watermark), watermark=watermark)]


class BacklogStage(BufferStage):
    """Holds live records until the input is caught up, so that a backlog is sorted like a file.

    `latest_end_time` is reset whenever the input is caught up, so wrong dates have no lasting
    effect on the watermark.
    """

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        lag = LIVE_WATERMARK_LAG_SECONDS * 1_000_000
        if batch.rows.height:
            self._buffer.add(batch.rows)
            self._confirm_times(batch.rows)
        if batch.is_caught_up or batch.is_last:
            watermark = max(batch.watermark, self.latest_end_time - lag)
            self.latest_end_time = MISSING_TIME
            return [replace(batch, rows=self._buffer.release(), watermark=watermark)]
        limit = self._find_overflow_limit()
        if limit == MISSING_TIME:
            return []
        return [Batch(self._buffer.release(limit), watermark=limit - lag)]
