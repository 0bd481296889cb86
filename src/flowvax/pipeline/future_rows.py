"""Keeping a record with a wrong date from moving a stream's clock forward."""

import time
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.pipeline import sorting
from flowvax.pipeline.stage import END_OF_TIME, Batch
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME
from flowvax.schema.labels import ROW_INDEX_COLUMN

FUTURE_ROWS = CounterKey(
    "future rows",
    CounterCategory.NOTICE,
    "Flows dated far ahead of the others, which count from when they came: {count:,}.",
)
HOLD_SECONDS = 2.0

DAY_MICROSECONDS = 86_400_000_000
# A gap needs confirmation if it is this many times the longest recent one, within these limits.
_JUMP_FACTOR = 3
_JUMP_LIMITS_MICROSECONDS = (300_000_000, 1_800_000_000)
_RECENT_GAP_COUNT = 20


class TimeConfirmer:
    """A time is confirmed when three distinct end times in a row have reached it."""

    def __init__(self) -> None:
        self.recent_times = [MISSING_TIME, MISSING_TIME]

    def confirm_times(self, end_times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return the time that each of `end_times`, in order of arrival, confirms."""
        times = np.append(self.recent_times, end_times)
        is_new = np.append([True, True], times[2:] != times[1:-1])
        times = times[is_new]
        self.recent_times = times[-2:].tolist()
        confirmed_times = np.full(len(end_times), MISSING_TIME)
        confirmed_times[is_new[2:]] = np.minimum.reduce([times[:-2], times[1:-1], times[2:]])
        return confirmed_times


class FutureRowFilter:
    """Holds back the flows that would make the clock of a live stream jump.

    A jump is what neither the other flows nor the passing of wall time explain. Such flows pass
    unchanged once the stream confirms or reaches their time. After `HOLD_SECONDS`, they are
    counted, and treated as ending with the latest other flow.
    """

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._confirmer = TimeConfirmer()
        self._held = pl.DataFrame()
        self._held_since = 0.0
        self._recent_gaps: list[int] = []
        self.set_clock(MISSING_TIME)

    def set_clock(self, end_time: int) -> None:
        self._latest_time = end_time
        self._expected_time = end_time  # also advances with wall time
        self._updated_at = time.monotonic()

    def filter_rows(self, batch: Batch) -> pl.DataFrame:
        """Return the flows that may pass, of `batch` and of those that were held."""
        now = time.monotonic()
        if self._held.is_empty():
            self._held_since = now
        frames = [rows for rows in (self._held, batch.rows) if rows.height]
        if not frames:
            return batch.rows
        rows = pl.concat(frames, how="diagonal_relaxed")
        if self._expected_time != MISSING_TIME:
            self._expected_time += round((now - self._updated_at) * 1e6)
        self._updated_at = now

        end_times = rows[END_TIME_COLUMN].to_numpy()
        is_ahead = end_times >= self._find_jump(end_times, self._confirm_time(batch))
        self._latest_time = int(end_times[~is_ahead].max(initial=self._latest_time))
        self._expected_time = max(self._expected_time, self._latest_time)
        if not is_ahead[: self._held.height].any():
            self._held_since = now
        is_overdue = batch.is_caught_up and now - self._held_since >= HOLD_SECONDS
        if batch.is_last or is_overdue or is_ahead.sum() > sorting.RUN_ROWS:
            self._held = pl.DataFrame()
            self._counts[FUTURE_ROWS] += int(is_ahead.sum())
            return rows.with_columns(pl.col(END_TIME_COLUMN).clip(upper_bound=self._latest_time))
        self._held = rows.filter(is_ahead)
        return rows.filter(~is_ahead)

    def get_state(self) -> dict[str, Any]:
        return {
            "held": self._held,
            "latest_time": self._latest_time,
            "expected_time": self._expected_time,
            "updated_at": time.time() - (time.monotonic() - self._updated_at),
            "recent_gaps": self._recent_gaps,
            "recent_times": self._confirmer.recent_times,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        self._latest_time = state["latest_time"]
        self._expected_time = state["expected_time"]
        # The stream has also advanced while no sensor ran.
        self._updated_at = time.monotonic() - max(time.time() - state["updated_at"], 0)
        self._held = state["held"]
        self._recent_gaps = state["recent_gaps"]
        self._held_since = time.monotonic()
        self._confirmer.recent_times = state["recent_times"]

    def _confirm_time(self, batch: Batch) -> int:
        # If no flow can be late any more, they are taken as in a file.
        if batch.is_last and not batch.will_resume:
            return END_OF_TIME
        if batch.rows.is_empty():
            return MISSING_TIME
        arrival_order = batch.rows[ROW_INDEX_COLUMN].arg_sort()
        end_times = batch.rows[END_TIME_COLUMN].gather(arrival_order).to_numpy()
        return int(self._confirmer.confirm_times(end_times).max())

    def _find_jump(self, end_times: NDArray[np.int64], confirmed_time: int) -> float:
        """Return the earliest of `end_times` that follows an unexplained gap, or infinity."""
        times = np.sort(end_times[end_times > self._expected_time])
        if not len(times):
            return np.inf
        has_clock = self._expected_time != MISSING_TIME
        gaps = np.diff(times, prepend=self._expected_time if has_clock else times[0])
        confirmed_gaps = gaps[times <= confirmed_time][-_RECENT_GAP_COUNT:]
        self._recent_gaps = [*self._recent_gaps, *confirmed_gaps.tolist()][-_RECENT_GAP_COUNT:]
        max_gap = np.clip(
            _JUMP_FACTOR * max(self._recent_gaps, default=0), *_JUMP_LIMITS_MICROSECONDS
        )
        is_jump = (gaps > max_gap) & (times > confirmed_time)
        # No number of flows confirms a jump to a date that has not come yet.
        tomorrow = time.time_ns() // 1000 + DAY_MICROSECONDS
        is_jump |= (gaps > DAY_MICROSECONDS) & (times > tomorrow)
        return times[is_jump.argmax()] if is_jump.any() else np.inf
