"""A table of records in bounded memory, searched by key and time range.

Records are stored in immutable segments, each sorted by key and time. A search opens only the
segments whose times overlap its own, so the order in which records were added does not matter.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.counters import Counts
from flowvax.sources.names import counters

SEGMENT_ROWS = 250_000
MAX_MEMORY_ROWS = 1_000_000
# Finite input may use more, because each batch of flows would load the spilled segments again.
MAX_UNSPILLED_ROWS = 4_000_000
SEARCH_INDEX = "search_index"

_MIN_TIME = np.iinfo(np.int64).min


@dataclass(frozen=True, eq=False)
class Segment:
    """`load` returns the records, sorted by key and time."""

    min_time: int
    max_time: int
    row_count: int
    load: Callable[[], pl.DataFrame]
    is_in_memory: bool = False


@dataclass(frozen=True)
class Search:
    """For each of `keys`, a time range that includes both ends."""

    keys: NDArray[np.uint64]
    min_times: NDArray[np.int64]
    max_times: NDArray[np.int64]


class NameTable:
    """Records of one `schema`. Expired and evicted records are added to `counts`.

    With `can_spill`, the records past `MAX_UNSPILLED_ROWS` go to temporary files. Without it, the
    oldest past `MAX_MEMORY_ROWS` are evicted.
    """

    def __init__(self, schema: pl.Schema, counts: Counts, can_spill: bool) -> None:
        self._schema = schema
        self._counts = counts
        self._can_spill = can_spill
        self._pending: list[pl.DataFrame] = []
        self._pending_count = 0
        self._segments: list[Segment] = []
        self._cache: OrderedDict[Segment, pl.DataFrame] = OrderedDict()
        self._directory: TemporaryDirectory[str] | None = None

    @property
    def is_empty(self) -> bool:
        return not (self._pending or self._segments)

    def add_records(self, records: pl.DataFrame) -> None:
        for rows in records.iter_slices(SEGMENT_ROWS):
            if self._pending_count + rows.height > SEGMENT_ROWS:
                self._seal_pending()
            self._pending.append(rows)
            self._pending_count += rows.height

    def add_segment(self, segment: Segment) -> None:
        """Add records that are stored elsewhere."""
        self._segments.append(segment)

    def get_segments(self) -> list[Segment]:
        self._seal_pending()
        return self._segments

    def find_all(self, search: Search, max_count: int) -> tuple[pl.DataFrame, int]:
        """Return the records in each range with their SEARCH_INDEX, and the number left out.

        Each range gives at most `max_count` records.
        """
        frames = [self._schema.to_frame().with_columns(_to_index_series(np.empty(0)))]
        allowances = np.full(len(search.keys), max_count)
        excess_count = 0
        for rows, indices, starts, stops in self._search_segments(search, newest_first=False):
            lengths = np.minimum(stops - starts, allowances[indices])
            allowances[indices] -= lengths
            excess_count += int((stops - starts - lengths).sum())
            offsets = np.repeat(starts - lengths.cumsum() + lengths, lengths)
            found = rows[offsets + np.arange(len(offsets))]
            frames.append(found.with_columns(_to_index_series(np.repeat(indices, lengths))))
        return pl.concat(frames), excess_count

    def find_latest(self, search: Search) -> tuple[NDArray[np.int64], pl.Series]:
        """Return the time and name of the last record in each range. No record gives a null name.

        Among records of the same time, the greatest name is the last.
        """
        times = np.full(len(search.keys), _MIN_TIME)
        names = pl.repeat(None, len(times), dtype=pl.String, eager=True)
        # Each record that is found narrows the range for the older segments.
        search = Search(search.keys, search.min_times.copy(), search.max_times)
        for rows, indices, _, stops in self._search_segments(search, newest_first=True):
            found = rows.select("time", "name")[stops - 1]
            found_times = found["time"].to_numpy()
            is_better = found_times > times[indices]
            if not is_better.all():
                is_better |= (found["name"] > names.gather(indices)).fill_null(True).to_numpy()
            indices = indices[is_better]
            times[indices] = found_times[is_better]
            search.min_times[indices] = found_times[is_better]
            names = names.scatter(indices, found["name"].filter(is_better))
        return times, names

    def expire_before(self, time: int) -> None:
        """Drop the segments whose records are all earlier than `time`."""
        for segment in [segment for segment in self._segments if segment.max_time < time]:
            self._segments.remove(segment)
            self._counts[counters.EXPIRED] += segment.row_count

    def close(self) -> None:
        if self._directory:
            self._directory.cleanup()

    def _search_segments(
        self, search: Search, newest_first: bool
    ) -> Iterator[tuple[pl.DataFrame, NDArray, NDArray, NDArray]]:
        """Yield each segment's rows, the searches that match, and their start and stop offsets."""
        segments = sorted(self.get_segments(), key=lambda s: s.max_time, reverse=newest_first)
        # A binary search for keys in order is several times faster, because of the CPU's cache.
        order = np.argsort(search.keys) if segments else np.empty(0, np.intp)
        for segment in segments:
            overlaps = search.min_times <= segment.max_time
            overlaps &= search.max_times >= segment.min_time
            indices = order[overlaps[order]]
            if not len(indices):
                continue
            rows = self._load_segment(segment)
            keys = rows["key"].to_numpy()
            starts = keys.searchsorted(search.keys[indices])
            has_key = keys.take(starts, mode="clip") == search.keys[indices]
            indices = indices[has_key]
            starts = starts[has_key]
            stops = keys.searchsorted(search.keys[indices], "right")
            times = rows["time"].to_numpy()
            stops = _bisect_ranges(times, starts, stops, search.max_times[indices] + 1)
            starts = _bisect_ranges(times, starts, stops, search.min_times[indices])
            has_records = starts < stops
            if has_records.any():
                yield rows, indices[has_records], starts[has_records], stops[has_records]

    def _load_segment(self, segment: Segment) -> pl.DataFrame:
        if segment.is_in_memory:
            return segment.load()
        if segment not in self._cache:
            self._cache[segment] = segment.load().rechunk()
        self._cache.move_to_end(segment)
        rows = self._cache[segment]
        while sum(cached.row_count for cached in self._cache) > MAX_UNSPILLED_ROWS:
            self._cache.popitem(last=False)
        return rows

    def _seal_pending(self) -> None:
        """Make a segment of the pending records, and of any recent segments that are as small."""
        if not self._pending:
            return
        frames = self._pending
        row_count = self._pending_count
        while self._segments and self._can_merge(self._segments[-1], row_count):
            frames.append(self._segments.pop().load())
            row_count += frames[-1].height
        self._pending = []
        self._pending_count = 0
        rows = _sort_records(pl.concat(frames, rechunk=True))
        times = rows["time"].to_numpy()
        self._segments.append(
            Segment(int(times.min()), int(times.max()), rows.height, rows.clone, is_in_memory=True)
        )
        self._release_memory()

    @staticmethod
    def _can_merge(segment: Segment, row_count: int) -> bool:
        """Merging segments of similar sizes keeps their number logarithmic."""
        has_similar_size = segment.row_count <= 2 * row_count
        fits = segment.row_count + row_count <= SEGMENT_ROWS
        return segment.is_in_memory and has_similar_size and fits

    def _release_memory(self) -> None:
        in_memory = [segment for segment in self._segments if segment.is_in_memory]
        max_rows = MAX_UNSPILLED_ROWS if self._can_spill else MAX_MEMORY_ROWS
        while sum(segment.row_count for segment in in_memory) > max_rows:
            oldest = in_memory.pop(0)
            if self._can_spill:
                self._segments[self._segments.index(oldest)] = self._spill_segment(oldest)
            else:
                self._segments.remove(oldest)
                self._counts[counters.EVICTED] += oldest.row_count

    def _spill_segment(self, segment: Segment) -> Segment:
        self._directory = self._directory or TemporaryDirectory(prefix="flowvax-")
        path = Path(self._directory.name, str(self._segments.index(segment)))
        segment.load().write_ipc(path)
        load = partial(_read_segment, path)
        return Segment(segment.min_time, segment.max_time, segment.row_count, load)


def _read_segment(path: Path) -> pl.DataFrame:
    return pl.read_ipc(path.read_bytes())


def _sort_records(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.sort("key", "time", "name")


def _to_index_series(indices: NDArray) -> pl.Series:
    return pl.Series(SEARCH_INDEX, indices.astype(np.uint32))


def _bisect_ranges(values: NDArray, starts: NDArray, stops: NDArray, targets: NDArray) -> NDArray:
    """Return the first offset in each sorted range of `values` that is not below its target."""
    lows = starts.copy()
    highs = stops.copy()
    active = np.flatnonzero(lows < highs)
    while len(active):
        middles = (lows[active] + highs[active]) >> 1
        is_below = values[middles] < targets[active]
        lows[active[is_below]] = middles[is_below] + 1
        highs[active[~is_below]] = middles[~is_below]
        active = active[lows[active] < highs[active]]
    return lows
