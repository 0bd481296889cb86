"""Sinks for an open text stream."""

from collections.abc import Sequence
from typing import TextIO

from flowvax.incidents.alert import SEVERITY_NAMES, Alert
from flowvax.sensor.formats import AlertFormatter
from flowvax.sensor.sinks.base import Sink, SinkClosedError


class StreamSink(Sink):
    """Writes to an open text stream, such as standard output. A failed write ends the run."""

    kind = "output"

    def __init__(
        self, stream: TextIO, format_alerts: AlertFormatter, name: str = "standard output"
    ) -> None:
        self.name = name
        self._stream = stream
        self._format_alerts = format_alerts

    def write_alerts(self, alerts: Sequence[Alert]) -> None:
        for index, alert in enumerate(alerts):
            try:
                self._stream.write("".join(self._format_alerts([alert])))
                self._stream.flush()
            except BrokenPipeError:
                raise SinkClosedError("its reader has exited", index) from None
            except OSError as error:
                raise SinkClosedError(error.strerror or str(error), index) from None


class SeveritySortedSink(Sink):
    """Holds back the closing alerts, and gives them to `sink` on `close`, most severe first."""

    kind = "output"

    def __init__(self, sink: Sink) -> None:
        self.name = sink.name
        self._sink = sink
        self._alerts: list[Alert] = []

    def write_alerts(self, alerts: Sequence[Alert]) -> None:
        self._alerts += [alert for alert in alerts if alert.state == "close"]

    def close(self) -> None:
        alerts = sorted(
            self._alerts,
            key=lambda alert: (-SEVERITY_NAMES.index(alert.severity_name), -alert.score),
        )
        self._alerts = []
        if alerts:
            self._sink.write_alerts(alerts)
