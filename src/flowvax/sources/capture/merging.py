"""Merging the packets of several captures, consecutive or overlapping, in time order."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from flowvax.sources.capture.records import PACKET

MAX_OPEN_CAPTURES = 32
# NumPy copies opaque items much faster than structured ones.
_OPAQUE_PACKET = np.dtype((np.void, PACKET.itemsize))
_MAX_TIME = np.iinfo(np.int64).max


class _CaptureCursor:
    """The unmerged part of one capture's current batch."""

    def __init__(self, batches: Iterator[NDArray]) -> None:
        self._batches = batches
        self._packets = np.empty(0, _OPAQUE_PACKET)
        self.sort_keys = np.empty(0, np.int64)

    def refill_buffer(self) -> bool:
        """Load the next batch if the current one is consumed. Returns False at the end."""
        if not len(self._packets):
            batch = next(self._batches, None)
            if batch is not None:
                self._packets = batch.view(_OPAQUE_PACKET)
                # The running maximum preserves a capture's order where its timestamps decrease.
                self.sort_keys = np.maximum.accumulate(batch["time"])
        return len(self._packets) > 0

    def take_until(self, time: int) -> tuple[NDArray, NDArray]:
        """Remove and return the packets whose sort key is at most `time`, and their keys."""
        count = np.searchsorted(self.sort_keys, time, "right")
        packets = self._packets[:count]
        sort_keys = self.sort_keys[:count]
        self._packets = self._packets[count:]
        self.sort_keys = self.sort_keys[count:]
        return packets, sort_keys


def merge_by_time(captures: Iterable[tuple[int, Iterator[NDArray]]]) -> Iterator[NDArray]:
    """Merge `captures`, each a pair of its first timestamp and its batches of PACKET records.

    A capture is opened only when the merge reaches its first timestamp, so rotated files are open
    one at a time.
    """
    unopened = deque(sorted(captures, key=lambda capture: capture[0]))
    cursors: list[_CaptureCursor] = []
    while True:
        cursors = [cursor for cursor in cursors if cursor.refill_buffer()]
        if not cursors and not unopened:
            return
        next_open_time = _MAX_TIME
        if unopened and len(cursors) < MAX_OPEN_CAPTURES:
            next_open_time = unopened[0][0]
        # No packet that is still unread can precede this time.
        watermark = min([next_open_time, *(cursor.sort_keys[-1] for cursor in cursors)])
        runs = [cursor.take_until(watermark) for cursor in cursors]
        runs = [(packets, sort_keys) for packets, sort_keys in runs if len(packets)]
        if runs:
            yield _merge_runs(runs).view(PACKET)
        if watermark == next_open_time:
            _, batches = unopened.popleft()
            cursors.append(_CaptureCursor(batches))


def _merge_runs(runs: list[tuple[NDArray, NDArray]]) -> NDArray:
    """Merge pairs of packets and their ascending sort keys."""
    packet_runs, key_runs = zip(*runs, strict=True)
    if len(runs) == 1:
        return packet_runs[0]
    return np.concatenate(packet_runs)[np.argsort(np.concatenate(key_runs), kind="stable")]
