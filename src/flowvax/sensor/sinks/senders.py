"""Moving alerts from a sink's queue to the sink, one step at a time."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import partial

import msgspec

from flowvax.sensor.sinks.base import DeliveryError, MessageRejectedError, NotificationSink, Sink
from flowvax.sensor.sinks.file import AppendIntent, FileSink, count_appended_records
from flowvax.sensor.sinks.overflow import MAX_LISTED_ALERTS, OverflowSummary
from flowvax.sensor.sinks.rate_limit import RateLimiter
from flowvax.storage.outbox import Outcome, SinkQueue

log = logging.getLogger("flowvax")

_BATCH_SIZE = 500


class Sender(ABC):
    def __init__(self, queue: SinkQueue) -> None:
        self.queue = queue
        self._unsaved_result: tuple[Sequence[int], Outcome] | None = None

    def send_next(self, is_closing: bool) -> float | None:
        """Take one step. Return the seconds until the next is due, or None for an empty queue."""
        self._save_result()
        return self._send_entries(is_closing)

    @abstractmethod
    def _send_entries(self, is_closing: bool) -> float | None: ...

    def _remove_entries(self, entry_ids: Sequence[int], outcome: Outcome) -> None:
        """If the database fails, the next step retries this, and does not send them again."""
        self._unsaved_result = (entry_ids, outcome)
        self._save_result()

    def _save_result(self) -> None:
        if self._unsaved_result:
            self.queue.remove_entries(*self._unsaved_result)
            self._unsaved_result = None


class BatchSender(Sender):
    """Writes every alert in order. An append to a file is journaled, to happen exactly once."""

    def __init__(self, sink: Sink, queue: SinkQueue) -> None:
        super().__init__(queue)
        self._sink = sink
        if journal := queue.read_journal():
            entry_ids, intent = msgspec.json.decode(journal, type=tuple[list[int], AppendIntent])
            queue.remove_entries(entry_ids[: count_appended_records(intent)], "delivered")

    def _send_entries(self, is_closing: bool) -> float | None:
        entries = self.queue.read_entries(_BATCH_SIZE)
        if not entries:
            return None
        entry_ids = [entry.id for entry in entries]
        alerts = [entry.alert for entry in entries]
        try:
            if isinstance(self._sink, FileSink) and self.queue.is_durable:
                self._sink.write_alerts(alerts, partial(self._save_intent, entry_ids))
            else:
                self._sink.write_alerts(alerts)
        except DeliveryError as error:
            self._remove_entries(entry_ids[: error.delivered_count], "delivered")
            raise
        self._remove_entries(entry_ids, "delivered")
        return 0

    def _save_intent(self, entry_ids: list[int], intent: AppendIntent) -> None:
        self.queue.save_journal(msgspec.json.encode((entry_ids, intent)))


class NotificationSender(Sender):
    """Sends alerts in order while the queue fits the rate cap.

    When it does not, the most severe alerts use up the cap, and one summary replaces the rest.
    """

    def __init__(self, sink: NotificationSink, queue: SinkQueue) -> None:
        super().__init__(queue)
        self._sink = sink
        self._limiter = RateLimiter(sink.max_per_minute) if sink.max_per_minute else None
        self._is_overflowing = False
        self._logged_rejections: set[str] = set()

    def _send_entries(self, is_closing: bool) -> float | None:
        if self._limiter is None:
            return self._send_alerts(self._sink.batch_size)
        pending_count = self.queue.count_entries()
        if not pending_count:
            return None
        if allowance := self._limiter.get_allowance():
            self._is_overflowing = pending_count > allowance
            return self._send_alerts(min(allowance, self._sink.batch_size))
        if not (self._is_overflowing or is_closing):
            return self._limiter.get_seconds_to_reset()
        self._send_summary()
        return 0

    def _send_alerts(self, max_count: int) -> float | None:
        entries = self.queue.read_entries(max_count, by_severity=self._is_overflowing)
        if not entries:
            return None
        entry_ids = [entry.id for entry in entries]
        try:
            self._sink.write_alerts([entry.alert for entry in entries])
        except DeliveryError as error:
            self._record_messages(entry_ids[: error.delivered_count], "delivered")
            if not isinstance(error, MessageRejectedError):
                raise
            self._record_rejection(error)
            self._record_messages([entry_ids[error.delivered_count]], "rejected")
        else:
            self._record_messages(entry_ids, "delivered")
        return 0

    def _record_messages(self, entry_ids: list[int], outcome: Outcome) -> None:
        if not entry_ids:
            return
        if self._limiter:
            self._limiter.record_messages(len(entry_ids))
        self._remove_entries(entry_ids, outcome)

    def _send_summary(self) -> None:
        severities, top_entries = self.queue.read_backlog(MAX_LISTED_ALERTS)
        top_alerts = [entry.alert for entry in top_entries]
        outcome: Outcome = "summarised"
        try:
            self._sink.send_summary(OverflowSummary(dict(Counter(severities.values())), top_alerts))
        except MessageRejectedError as error:
            outcome = "rejected"
            self._record_rejection(error)
        self._is_overflowing = False
        self._remove_entries(list(severities), outcome)

    def _record_rejection(self, error: MessageRejectedError) -> None:
        self.queue.record_failure(str(error))
        if str(error) not in self._logged_rejections:
            self._logged_rejections.add(str(error))
            log.warning("%s: %s. Rejected alerts are counted, not retried.", self._sink.name, error)


def create_sender(sink: Sink, queue: SinkQueue) -> Sender:
    if isinstance(sink, NotificationSink):
        return NotificationSender(sink, queue)
    return BatchSender(sink, queue)
