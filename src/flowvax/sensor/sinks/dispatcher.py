"""Delivering alerts to several sinks, each at its own pace."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

from flowvax.errors import InputError
from flowvax.incidents.alert import Alert
from flowvax.sensor.sinks.base import (
    DEFAULT_TIMEOUT_SECONDS,
    DeliveryError,
    NotificationSink,
    Sink,
)
from flowvax.sensor.sinks.worker import SinkWorker
from flowvax.storage.database import Database
from flowvax.storage.outbox import MAX_PENDING_ALERTS, Outbox, SinkStatus, list_sink_statuses

log = logging.getLogger("flowvax")

_POLL_SECONDS = 0.05


class Dispatcher:
    """Queues alerts in an outbox, from which one thread for each sink delivers them.

    Use it as a context manager, and pass it to `Run.write_alerts`. Delivery starts at once, with
    the alerts that an earlier run left in `database`.

    Parameters
    ----------
    sinks
        The destinations. Their names must differ.
    database
        The database of a state directory. Without one, the outbox is in memory.
    exit_timeout_seconds
        How long `close` waits for a sink that is failing, or that is on the network.
    max_pending
        The bound of each sink's queue. Past it, the least severe alerts are dropped and counted.
    """

    def __init__(
        self,
        sinks: Sequence[Sink],
        database: Database | None = None,
        *,
        exit_timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
        max_pending: int = MAX_PENDING_ALERTS,
    ) -> None:
        for name, count in Counter(sink.name for sink in sinks).items():
            if count > 1:
                raise InputError(f"{name}: is given {count} times; each sink needs its own name")
        if not 0 <= exit_timeout_seconds < math.inf:
            raise InputError(f"the exit timeout must be at least 0, got {exit_timeout_seconds:g}")
        self.outbox = Outbox(database or Database.open_in_memory(), max_pending)
        self._exit_timeout_seconds = exit_timeout_seconds
        self.outbox.register_sinks(sinks)
        self._initial_statuses = {status.name: status for status in self.list_statuses()}
        for status in self._initial_statuses.values():
            if not status.is_active:
                log.warning(
                    "%s: is not in use, so its undelivered alerts (%s) stay in the outbox.",
                    status.name,
                    f"{status.pending_count:,}",
                )
        self._workers = [SinkWorker(sink, self.outbox.get_queue(sink.name)) for sink in sinks]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            self.close(is_interrupted=isinstance(error, KeyboardInterrupt | SystemExit))
        except DeliveryError as delivery_error:
            if error is None or isinstance(error, _ClosedOutputError):
                raise delivery_error from None
            log.warning("%s", delivery_error)

    def write_alerts(self, alerts: Sequence[Alert]) -> None:
        """Queue `alerts`, and start their delivery."""
        self.outbox.add_alerts(alerts)
        self.deliver_alerts()

    def deliver_alerts(self) -> None:
        """Start the delivery of what `outbox.add_alerts` has queued. Call it after the commit.

        It waits only while a working file or stream is a whole queue behind. It raises an OSError
        if a stream has been closed.
        """
        for worker in self._workers:
            worker.wake()
        for worker in self._workers:
            while (
                _is_working_output(worker)
                and worker.queue.count_entries() > self.outbox.max_pending
            ):
                worker.join(_POLL_SECONDS)
            if worker.fatal_error:
                raise _ClosedOutputError(f"{worker.sink.name}: {worker.fatal_error}")

    def list_statuses(self) -> list[SinkStatus]:
        """Return the delivery status of each sink. Any thread may call it."""
        return list_sink_statuses(self.outbox.database)

    def close(self, is_interrupted: bool = False) -> None:
        """Deliver what is queued, and stop the threads.

        A working file or stream gets all the time it needs, unless `is_interrupted`. Raise an
        OSError if an alert was lost, or did not reach the file or stream.
        """
        deadline = time.monotonic() + self._exit_timeout_seconds
        try:
            for worker in self._workers:
                worker.begin_closing()
            for worker in self._workers:
                worker.join(deadline - time.monotonic())
                while not is_interrupted and _is_working_output(worker):
                    if worker.join(_POLL_SECONDS):
                        break
        finally:
            for worker in self._workers:
                worker.stop()
        for worker in self._workers:
            worker.join(_POLL_SECONDS)
        self._report_undelivered_alerts()

    def _report_undelivered_alerts(self) -> None:
        statuses = {status.name: status for status in self.list_statuses()}
        errors = []
        for worker in self._workers:
            status = statuses[worker.sink.name]
            initial_status = self._initial_statuses[status.name]
            if summarised_count := status.summarised_count - initial_status.summarised_count:
                log.warning(
                    "%s: alerts over the rate cap, sent as summaries: %s.",
                    status.name,
                    f"{summarised_count:,}",
                )
            is_durable = worker.queue.is_durable
            kept_count = status.pending_count if is_durable else 0
            counts = {
                "kept in the outbox for the next run": kept_count,
                "lost at exit": status.pending_count - kept_count,
                "rejected": status.rejected_count - initial_status.rejected_count,
                "dropped from the full outbox": status.dropped_count - initial_status.dropped_count,
            }
            if not (any(counts.values()) or worker.fatal_error):
                continue
            has_timed_out = status.pending_count and not status.failing_since
            last_error = None if has_timed_out else status.last_error
            cause = worker.fatal_error or last_error or "did not finish within the exit timeout"
            details = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
            message = f"{status.name}: {cause}."
            if details:
                message += f" Undelivered alerts: {details}."
            if isinstance(worker.sink, NotificationSink) and sum(counts.values()) == kept_count:
                log.warning("%s", message)
            else:
                errors.append(message)
        if errors:
            raise DeliveryError("\n".join(errors))


class _ClosedOutputError(DeliveryError):
    """Ends the run. `Dispatcher.__exit__` replaces it with the full report."""


def _is_working_output(worker: SinkWorker) -> bool:
    is_failing = worker.last_error or worker.fatal_error
    return not (is_failing or isinstance(worker.sink, NotificationSink))
