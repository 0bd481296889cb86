"""Incremental computation of host context over flows in order of end time."""

import secrets
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.features.context import _kernels
from flowvax.features.context.activity import add_failure_columns, find_failed_flows
from flowvax.features.context.windows import HISTORY_COLUMN, ContextWindows
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME
from flowvax.schema.keys import DST_KEY, SRC_KEY, argsort_by_time, combine_keys, to_integer_keys
from flowvax.schema.labels import ROW_INDEX_COLUMN

MAX_CONTEXT_FLOWS = 1 << 20
_TIE_BREAK_COLUMNS = ("start", "src_port", "protocol", "src_packets", "src_bytes", "dst_bytes")


class HostContextTracker:
    """Sliding-window statistics of each host, in bounded memory.

    A flow's context covers the flow itself and the flows that ended before it. Batches must
    arrive in order of end time, and flows with equal end times must be in the same batch.

    Parameters
    ----------
    windows
        The window lengths.
    capacity
        The maximum number of flows in the long window, a power of two. Beyond it, the oldest flows
        are evicted and counted in `evicted_count`.

    Attributes
    ----------
    untimed_count
        The number of flows without a time, which get no context.
    """

    def __init__(self, windows: ContextWindows, capacity: int = MAX_CONTEXT_FLOWS) -> None:
        self.windows = windows
        self.untimed_count = 0
        self._window_lengths_ms = np.array(windows.lengths) * 1000
        # Zero-filled pages take no physical memory until they are written.
        self._entries = np.zeros(_kernels.KEY_TYPE_COUNT * capacity + 1, _kernels.ENTRY_DTYPE)
        self._buckets = np.zeros(capacity, np.int32)
        self._ring = np.zeros(capacity, _kernels.FLOW_DTYPE)
        self._kernel_state = np.zeros(_kernels.STATE_SIZE, np.int64)
        self._salt = np.uint64(secrets.randbits(64) | 1)  # random, to prevent hash flooding
        self._active_minute_count = 0
        self._last_minute: int | None = None
        self._first_time_ms: int | None = None  # since the latest gap that emptied the windows
        self._last_time_ms: int | None = None
        # The number of flows for each whole second of preceding history.
        self._history_histogram = np.zeros(windows.long_seconds + 1, np.int64)

    @property
    def evicted_count(self) -> int:
        """The number of flows that left the long window early because of the capacity."""
        return int(self._kernel_state[_kernels.EVICTED_COUNT])

    @property
    def flows_per_minute(self) -> float:
        """The mean number of flows in the minutes that had at least one flow."""
        return int(self._history_histogram.sum()) / max(self._active_minute_count, 1)

    @property
    def history_seconds(self) -> float:
        """The median over flows of their seconds of history, up to the long window."""
        cumulative_counts = self._history_histogram.cumsum()
        return float(np.searchsorted(cumulative_counts, cumulative_counts[-1] / 2))

    def add_context_columns(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Add `flows` to the windows, and return them with context columns and `HISTORY_COLUMN`.

        The row order is unchanged. The new columns are NaN for a flow without a time.
        """
        keys = _compute_entry_keys(flows)
        order = _sort_timed_flows(flows, keys[_kernels.PAIR_AND_PORT])
        self.untimed_count += flows.height - len(order)
        times_ms = flows[END_TIME_COLUMN].to_numpy()[order] // 1000
        statistics = self._advance_windows(
            times_ms, keys.take(order, axis=1), find_failed_flows(flows).to_numpy()[order]
        )
        self._count_active_minutes(times_ms // 60_000)
        history_seconds = self._record_history(times_ms)

        names = [*(column.name for column in self.windows.kernel_columns), HISTORY_COLUMN]
        columns = np.full((len(names), flows.height), np.nan, np.float32)
        for column, sorted_values in zip(columns, (*statistics, history_seconds), strict=True):
            column[order] = sorted_values
        rows = flows.with_columns(
            pl.Series(name, column) for name, column in zip(names, columns, strict=True)
        )
        if self.windows.uses_activity_limits:
            return add_failure_columns(rows, self.windows)
        return rows

    def replay_flows(
        self, batches: Iterable[pl.DataFrame], first_end_us: int | None, replay_start_us: int
    ) -> None:
        """Fill the windows from preceding `batches`, to resume in the middle of a stream.

        `first_end_us` is the end time of the stream's first flow, in microseconds. `batches` has
        the flows from `replay_start_us`, which must be two long windows earlier for a gap to show.
        They are not counted in `get_state`.
        """
        self._first_time_ms = None if first_end_us is None else first_end_us // 1000
        self._last_time_ms = replay_start_us // 1000
        for flows in batches:
            self.add_context_columns(flows)
        self._kernel_state[_kernels.EVICTED_COUNT] = 0
        self.untimed_count = 0
        self._active_minute_count = 0
        self._history_histogram[:] = 0

    def get_state(self) -> list[int]:
        """Return the counters, which are additive over the partitions of a stream."""
        return [
            self.evicted_count,
            self.untimed_count,
            self._active_minute_count,
            *self._history_histogram.tolist(),
        ]

    def merge_state(self, state: list[int]) -> None:
        """Add the counters that another tracker's `get_state` returned."""
        evicted_count, untimed_count, active_minute_count, *history_histogram = state
        self._kernel_state[_kernels.EVICTED_COUNT] += evicted_count
        self.untimed_count += untimed_count
        self._active_minute_count += active_minute_count
        self._history_histogram += history_histogram

    def export_windows(self) -> dict[str, Any]:
        """Return the flows of the long window, as JSON values with a data frame among them."""
        first_sequence = self._kernel_state[_kernels.LONG_WINDOW]
        sequences = np.arange(first_sequence, self._kernel_state[_kernels.NEXT_SEQUENCE])
        flows = self._ring[sequences % len(self._ring)]
        keys = self._entries["key"][flows["entry_index"]]
        columns = {"time_ms": flows["time_ms"], "is_failed": flows["is_failed"] > 0, "keys": keys}
        return {
            "flows": pl.DataFrame(columns),
            "first_time_ms": self._first_time_ms,
            "last_time_ms": self._last_time_ms,
            "last_minute": self._last_minute,
        }

    def merge_windows(self, state: dict[str, Any]) -> None:
        """Add the flows that another tracker's `export_windows` returned."""
        states = (self.export_windows(), state)
        flows = pl.concat(each["flows"] for each in states).sort("time_ms", maintain_order=True)
        evicted_count = self.evicted_count
        if self._kernel_state[_kernels.NEXT_SEQUENCE]:
            for array in (self._entries, self._buckets, self._kernel_state):
                array.fill(0)
        self._kernel_state[_kernels.EVICTED_COUNT] = evicted_count
        self._advance_windows(
            flows["time_ms"].to_numpy(writable=True),
            flows["keys"].to_numpy().T.copy(),
            flows["is_failed"].to_numpy(writable=True),
        )
        started = [each for each in states if each["last_minute"] is not None]
        self._first_time_ms = min((each["first_time_ms"] for each in started), default=None)
        self._last_time_ms = max((each["last_time_ms"] for each in started), default=None)
        self._last_minute = max((each["last_minute"] for each in started), default=None)

    def _advance_windows(self, times_ms: NDArray, keys: NDArray, is_failed: NDArray) -> NDArray:
        """Return the statistics of the sorted flows, of shape (n_context_columns, n_flows)."""
        shape = (_kernels.SIDE_COUNT, _kernels.WINDOW_COUNT, _kernels.STATISTIC_COUNT)
        statistics = np.empty((*shape, len(times_ms)), np.float32)
        _kernels.advance_windows(
            entries=self._entries,
            buckets=self._buckets,
            ring=self._ring,
            state=self._kernel_state,
            salt=self._salt,
            window_lengths_ms=self._window_lengths_ms,
            times_ms=times_ms,
            keys=keys,
            is_failed=is_failed,
            out=statistics,
        )
        return statistics.reshape(len(self.windows.kernel_columns), -1)

    def _record_history(self, times_ms: NDArray) -> NDArray:
        """Return each flow's seconds of history, and add them to the histogram.

        History starts at the first flow, and again after a gap as long as the long window.
        """
        if not len(times_ms):
            return times_ms
        if self._first_time_ms is None or self._last_time_ms is None:
            self._first_time_ms = int(times_ms[0])
            self._last_time_ms = int(times_ms[0])
        follows_gap = np.diff(times_ms, prepend=self._last_time_ms) >= self._window_lengths_ms[-1]
        start_times_ms = np.maximum.accumulate(np.where(follows_gap, times_ms, self._first_time_ms))
        self._first_time_ms = int(start_times_ms[-1])
        self._last_time_ms = int(times_ms[-1])
        elapsed_ms = times_ms - start_times_ms
        seconds = (elapsed_ms / 1000).clip(0, self.windows.long_seconds)
        self._history_histogram += np.bincount(
            seconds.astype(np.intp), minlength=len(self._history_histogram)
        )
        return seconds

    def _count_active_minutes(self, minutes: NDArray) -> None:
        if not len(minutes):
            return
        self._active_minute_count += int(np.count_nonzero(np.diff(minutes)))
        if minutes[0] != self._last_minute:
            self._active_minute_count += 1
        self._last_minute = int(minutes[-1])


def _compute_entry_keys(flows: pl.DataFrame) -> NDArray[np.uint64]:
    """Return the hash table keys, of shape (KEY_TYPE_COUNT, n_flows), in key type order."""
    src = flows[SRC_KEY].to_numpy()
    dst = flows[DST_KEY].to_numpy()
    port = to_integer_keys(flows["dst_port"])
    key_fields = [(src,), (dst,), (src, dst), (src, port), (dst, port), (src, dst, port)]
    return np.stack(
        [combine_keys(*fields) + np.uint64(key_type) for key_type, fields in enumerate(key_fields)]
    )


def _sort_timed_flows(flows: pl.DataFrame, conversation_keys: NDArray) -> NDArray[np.intp]:
    """Return the indices of the flows that have a time, in order of end time.

    Ties are broken by a hash of the flow, so that the input order does not change the context.
    """
    tie_break_keys = [to_integer_keys(flows[name]) for name in _TIE_BREAK_COLUMNS if name in flows]
    flow_hashes = combine_keys(conversation_keys, *tie_break_keys)
    end_times = flows[END_TIME_COLUMN].to_numpy()
    order = argsort_by_time(end_times, flow_hashes, flows[ROW_INDEX_COLUMN].to_numpy())
    # MISSING_TIME sorts before every time.
    return order[np.count_nonzero(end_times == MISSING_TIME) :]
