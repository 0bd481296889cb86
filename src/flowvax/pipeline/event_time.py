"""The clock of a live stream, and time order for flows that cannot wait for its end."""

import time
from collections import deque
from collections.abc import Iterable
from copy import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from flowvax.counters import Counts
from flowvax.pipeline.future_rows import DAY_MICROSECONDS, FutureRowFilter
from flowvax.pipeline.ordering import BufferStage, clamp_late_rows
from flowvax.pipeline.stage import END_OF_TIME, Batch
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME, compute_end_time
from flowvax.schema.parsing import UTC_DATETIME
from flowvax.schema.profile import Profile

# In microseconds since 1970. Unlike END_TIME_COLUMN, they do not change for a late flow.
FIRST_SEEN_COLUMN = "_first_seen"
LAST_SEEN_COLUMN = "_last_seen"

_HOUR_MICROSECONDS = 3_600_000_000
_MIN_FLOWS_FOR_CLOCK_RESET = 100


def add_flow_times(rows: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """Add first-seen, last-seen and end times, whatever `profile` calls its time column.

    They are MISSING_TIME for rows that have no time.
    """
    start = pl.repeat(None, pl.len(), dtype=UTC_DATETIME)
    if profile.time_column:
        start = pl.col(profile.time_column)
    has_duration = "duration" in rows and profile["duration"].unit == "seconds"
    times = rows.select(["duration"] if has_duration else [], start=start).select(
        pl.col("start").dt.epoch("us").fill_null(MISSING_TIME).alias(FIRST_SEEN_COLUMN),
        compute_end_time(has_duration).alias(LAST_SEEN_COLUMN),
    )
    rows = rows.with_columns(times)
    if END_TIME_COLUMN in rows:
        return rows
    return rows.with_columns(pl.col(LAST_SEEN_COLUMN).alias(END_TIME_COLUMN))


def _replace_distant_dates(flows: pl.DataFrame) -> pl.DataFrame:
    """Give a flow whose end was moved back by over a day that end as its own time too.

    Otherwise its conversation would never expire, and its incident would take the wrong date.
    """
    end_time = pl.col(END_TIME_COLUMN)
    is_distant = pl.col(LAST_SEEN_COLUMN) - DAY_MICROSECONDS > end_time
    if not flows.select(is_distant.any()).item():
        return flows
    limit = pl.when(is_distant).then(end_time)
    first_seen = pl.min_horizontal(FIRST_SEEN_COLUMN, limit)
    columns = [first_seen, pl.min_horizontal(LAST_SEEN_COLUMN, limit)]
    if flows.schema.get("start") == UTC_DATETIME and "duration" in flows:
        columns.append(pl.min_horizontal("start", limit.cast(UTC_DATETIME)))
        columns.append(pl.min_horizontal("duration", (limit - first_seen) / 1e6))
    return flows.with_columns(columns)


class _Arrival(NamedTuple):
    monotonic_time: float
    max_end_time: int


class EventTimeBuffer(BufferStage):
    """Holds flows for `wait_seconds` of wall time, and emits them in order of end time.

    A backlog is held until the input is caught up or the buffer is full. When the stream's clock
    is set back, `clock_offset` microseconds are added to every end time from then on. The
    watermark of the output is the stream's current time while the input is caught up.
    """

    def __init__(self, wait_seconds: float, counts: Counts) -> None:
        super().__init__()
        self.clock_offset = 0
        self._wait_seconds = wait_seconds
        self._counts = counts
        self._future_row_filter = FutureRowFilter(counts)
        self._arrivals: deque[_Arrival] = deque()
        self._emitted_end_time = MISSING_TIME
        self._emitted_at = time.monotonic()

    @property
    def current_time(self) -> int:
        """The stream's time, in microseconds since 1970. Between flows, it follows wall time."""
        if self._emitted_end_time == MISSING_TIME:
            return MISSING_TIME
        return self._emitted_end_time + round((time.monotonic() - self._emitted_at) * 1e6)

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        flows = self._future_row_filter.filter_rows(batch)
        if flows.height:
            self._add_flows(_replace_distant_dates(flows))
        flows = self._buffer.release(self._find_release_limit(batch))
        if flows.height:
            flows = self._advance_clock(flows)
        watermark = self.current_time if batch.is_caught_up else MISSING_TIME
        return [replace(batch, rows=flows, watermark=watermark)]

    def get_state(self) -> dict[str, Any]:
        clock = {"emitted_end_time": self._emitted_end_time, "clock_offset": self.clock_offset}
        return super().get_state() | clock | {"future_rows": self._future_row_filter.get_state()}

    def merge_state(self, state: dict[str, Any]) -> None:
        self._future_row_filter.restore_state(state["future_rows"])
        self._emitted_end_time = max(self._emitted_end_time, state["emitted_end_time"])
        self.clock_offset = max(self.clock_offset, state["clock_offset"])
        for flows in state["frames"]:
            self._add_flows(flows)

    def _add_flows(self, flows: pl.DataFrame) -> None:
        self._buffer.add(flows)
        max_end_time = int(flows[END_TIME_COLUMN].to_numpy().max())
        self._arrivals.append(_Arrival(time.monotonic(), max_end_time))

    def _find_release_limit(self, batch: Batch) -> int:
        """Return the end time below which flows have waited long enough."""
        if batch.is_last:
            self._arrivals.clear()
            return END_OF_TIME
        limit = self._find_overflow_limit()
        if batch.is_caught_up:
            deadline = time.monotonic() - self._wait_seconds
            while self._arrivals and self._arrivals[0].monotonic_time <= deadline:
                limit = max(limit, self._arrivals.popleft().max_end_time + 1)
        return limit

    def _advance_clock(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Move the stream's time to the end of `flows`, which are sorted, and clamp late ones."""
        untimed_count = int((flows[END_TIME_COLUMN] == MISSING_TIME).sum())
        timed = flows[untimed_count:]
        watermark = self._emitted_end_time
        if timed.height:
            self._detect_clock_reset(timed[END_TIME_COLUMN].to_numpy())
            timed = timed.with_columns(pl.col(END_TIME_COLUMN) + self.clock_offset)
            if timed[END_TIME_COLUMN][-1] < watermark:  # no flow tells the time
                watermark = self.current_time
            timed = clamp_late_rows(timed, watermark, self._counts)
            watermark = timed[END_TIME_COLUMN][-1]
        self._emitted_end_time = watermark
        self._emitted_at = time.monotonic()
        return pl.concat([flows[:untimed_count], timed]) if untimed_count else timed

    def _detect_clock_reset(self, end_times: np.ndarray) -> None:
        if len(end_times) < _MIN_FLOWS_FOR_CLOCK_RESET:
            return
        median_end_time = np.median(end_times) + self.clock_offset
        if median_end_time < self._emitted_end_time - _HOUR_MICROSECONDS:
            # A few wrong dates may precede the new time.
            first_end_time = end_times[end_times >= np.median(end_times) - DAY_MICROSECONDS][0]
            self.clock_offset = self._emitted_end_time - int(first_end_time)
            self._future_row_filter.set_clock(int(end_times[-1]))
