"""The interface of a destination for alerts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

from flowvax.errors import InputError, format_name_list
from flowvax.incidents.alert import SEVERITY_NAMES, Alert
from flowvax.sensor.sinks.overflow import OverflowSummary

DEFAULT_TIMEOUT_SECONDS = 10.0


class AlertSink(Protocol):
    """What `Run.write_alerts` takes: a `Dispatcher`, or any object with this method."""

    def write_alerts(self, alerts: Sequence[Alert]) -> None:
        """Take `alerts`, which is never empty."""


class DeliveryError(OSError):
    """A sink failed after it had delivered the first `delivered_count` alerts of a call.

    `retry_seconds` is the minimum delay that the receiver asked for. The message has no secrets.
    """

    def __init__(self, message: str, delivered_count: int = 0, retry_seconds: float = 0) -> None:
        super().__init__(message)
        self.delivered_count = delivered_count
        self.retry_seconds = retry_seconds


class MessageRejectedError(DeliveryError):
    """The receiver refused the content of one message, so a retry cannot succeed."""


class SinkClosedError(DeliveryError):
    """The sink can never be written again, which ends the run."""


class Sink(ABC):
    """A destination that a `Dispatcher` serves from a thread of its own.

    `name` identifies its queue in the outbox across restarts. A new sink takes over the queue of
    one of the same `kind` that is no longer configured.
    """

    kind: ClassVar[str]
    max_retry_seconds: ClassVar[float] = 300
    name: str
    min_severity = SEVERITY_NAMES[0]

    @abstractmethod
    def write_alerts(self, alerts: Sequence[Alert]) -> None:
        """Deliver `alerts` in order before returning, or raise `DeliveryError`."""

    def close(self) -> None:  # noqa: B027 (no resources by default)
        """Release connections, and write what is held back."""


class NotificationSink(Sink):
    """Sends one message for each alert of at least `min_severity`, at most `max_per_minute`.

    A `max_per_minute` of 0 means no limit. Delivery is recorded after each `batch_size` messages.
    """

    kind = "notification"
    batch_size: ClassVar[int] = 1

    def __init__(self, name: str, min_severity: str, max_per_minute: int) -> None:
        if min_severity not in SEVERITY_NAMES:
            choices = format_name_list(SEVERITY_NAMES)
            raise InputError(f"min_severity must be one of {choices}, got {min_severity!r}")
        if max_per_minute < 0:
            raise InputError(f"max_per_minute must be at least 0, got {max_per_minute}")
        self.name = name
        self.min_severity = min_severity
        self.max_per_minute = max_per_minute

    def write_alerts(self, alerts: Sequence[Alert]) -> None:
        for index, alert in enumerate(alerts):
            try:
                self.send_alert(alert)
            except DeliveryError as error:
                error.delivered_count = index
                raise

    @abstractmethod
    def send_alert(self, alert: Alert) -> None:
        """Send one message, or raise `DeliveryError`."""

    @abstractmethod
    def send_summary(self, summary: OverflowSummary) -> None:
        """Send one message in place of the alerts past the rate cap, or raise `DeliveryError`."""
