"""A thread that reads input into a bounded queue, so that scoring never blocks reading."""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Full, Queue
from threading import Thread
from typing import Any

from flowvax.sources.live.sibling_logs import SiblingData

QUEUE_CAPACITY = 128
MICRO_BATCH_SECONDS = 0.4
MICRO_BATCH_BYTES = 8 << 20

_END_OF_INPUT = object()


class BackgroundReader:
    """Runs `produce` in a thread.

    `produce` calls `put` or `try_put` until its input ends or `is_stopping` is set. `may_block`
    means that it can be blocked in a read indefinitely, so that it must not be waited for.
    """

    def __init__(self, produce: Callable[[], None], may_block: bool = False) -> None:
        self.is_stopping = False
        self.has_ended = False
        self.error: Exception | None = None  # what `produce` raised
        self._produce = produce
        self._may_block = may_block
        self.is_closed = False
        self._queue: Queue[Any] = Queue(QUEUE_CAPACITY)
        self._thread = Thread(target=self._run_producer, daemon=True, name="flowvax-input")

    def start(self) -> None:
        self._thread.start()

    def put(self, item: Any) -> None:
        """Add `item`, and block while the queue is full. Use it for input that can wait."""
        while not self.is_closed:
            with suppress(Full):
                self._queue.put(item, timeout=MICRO_BATCH_SECONDS)
                return

    def try_put(self, item: Any) -> bool:
        """Add `item`, or return False if the queue is full. Use it for input from the network."""
        try:
            self._queue.put_nowait(item)
        except Full:
            return False
        return True

    def read_micro_batch(self) -> tuple[list[Any], bool]:
        """Return the next items, and whether the consumer has caught up with the input.

        Only the time spent waiting counts towards `MICRO_BATCH_SECONDS`, so that a backlog is
        never mistaken for idle input.
        """
        items: list[Any] = []
        timeout = MICRO_BATCH_SECONDS
        byte_count = 0
        was_stopping = self.is_stopping
        while timeout > 0:
            if byte_count >= MICRO_BATCH_BYTES:
                return items, False
            wait_start = time.monotonic()
            try:
                item = self._queue.get(timeout=timeout)
            except Empty:
                self.has_ended = was_stopping and self._may_block and not items
                break
            timeout -= time.monotonic() - wait_start
            if item is _END_OF_INPUT:
                self.has_ended = True
                break
            items.append(item)
            if isinstance(item, bytes):
                byte_count += len(item)
            elif isinstance(item, SiblingData):
                byte_count += len(item.data)
        return items, True

    def close(self) -> None:
        self.is_stopping = True
        self.is_closed = True
        if self._thread.is_alive() and not self._may_block:
            self._thread.join()

    def _run_producer(self) -> None:
        try:
            self._produce()
        except Exception as error:  # noqa: BLE001 (the consumer raises it after the queued items)
            self.error = error
        self.put(_END_OF_INPUT)
