"""The thread that serves one sink, with retries."""

import logging
import threading
import time
from contextlib import suppress

from flowvax.sensor.sinks.base import DeliveryError, Sink, SinkClosedError
from flowvax.sensor.sinks.senders import create_sender
from flowvax.storage.database import StateError
from flowvax.storage.outbox import SinkQueue

log = logging.getLogger("flowvax")

FIRST_RETRY_SECONDS = 0.5
_MAX_RETRY_AFTER_SECONDS = 3_600


class SinkWorker:
    """`last_error` is None unless the latest attempt failed. A `fatal_error` ends the thread."""

    def __init__(self, sink: Sink, queue: SinkQueue) -> None:
        self.sink = sink
        self.queue = queue
        self.last_error: str | None = None
        self.fatal_error: str | None = None
        self._sender = create_sender(sink, queue)
        self._wake_event = threading.Event()
        self._is_closing = False
        self._is_stopped = False
        self._backoff_seconds = 0.0
        self._backoff_end = 0.0
        self._retry_after_end = 0.0  # what the receiver asked for, which also holds at exit
        # A daemon, so that a sink that hangs cannot keep the process from exiting.
        self._thread = threading.Thread(target=self._run, name=f"flowvax-{sink.kind}", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._wake_event.set()

    def begin_closing(self) -> None:
        """Retry at once, and end the thread when the queue is empty."""
        self._backoff_seconds = 0
        self._backoff_end = 0
        self._is_closing = True
        self.wake()

    def stop(self) -> None:
        """Start no further attempt."""
        self._is_stopped = True
        self.wake()

    def join(self, timeout_seconds: float) -> bool:
        """Return whether the thread has ended."""
        self._thread.join(max(timeout_seconds, 0))
        return not self._thread.is_alive()

    def _run(self) -> None:
        while True:
            self._wake_event.clear()
            if self._is_stopped or self.fatal_error:
                break
            is_closing = self._is_closing
            delay: float | None = max(self._backoff_end, self._retry_after_end) - time.monotonic()
            if delay is not None and delay <= 0:
                delay = self._try_sending(is_closing)
            if delay is None and is_closing:
                break
            self._wake_event.wait(delay)
        try:
            self.sink.close()
        except DeliveryError as error:
            self.fatal_error = str(error)

    def _try_sending(self, is_closing: bool) -> float | None:
        try:
            delay = self._sender.send_next(is_closing)
        except Exception as error:  # noqa: BLE001 (a sink may be the user's own code)
            if not self._is_stopped:
                self._handle_failure(error)
            return 0
        if self.last_error:
            log.warning("%s: delivery has resumed.", self.sink.name)
        self.last_error = None
        self._backoff_seconds = 0
        return delay

    def _handle_failure(self, error: Exception) -> None:
        message = str(error) if isinstance(error, DeliveryError | StateError) else repr(error)
        with suppress(StateError):  # the database may be on the same full disk
            self.queue.record_failure(message)
        if isinstance(error, SinkClosedError):
            self.fatal_error = message
            return
        if self.last_error is None:
            log.warning("%s: %s. Its alerts are kept, and retried.", self.sink.name, message)
        self.last_error = message
        backoff_seconds = max(2 * self._backoff_seconds, FIRST_RETRY_SECONDS)
        self._backoff_seconds = min(backoff_seconds, self.sink.max_retry_seconds)
        self._backoff_end = time.monotonic() + self._backoff_seconds
        if isinstance(error, DeliveryError):
            retry_seconds = min(error.retry_seconds, _MAX_RETRY_AFTER_SECONDS)
            self._retry_after_end = time.monotonic() + retry_seconds
