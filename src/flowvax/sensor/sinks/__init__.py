"""Destinations for alerts, and their delivery through the outbox."""

lazy from flowvax.sensor.sinks.base import AlertSink, DeliveryError, NotificationSink, Sink
lazy from flowvax.sensor.sinks.dispatcher import Dispatcher
lazy from flowvax.sensor.sinks.file import FileSink
lazy from flowvax.sensor.sinks.line_file import LineAppender, append_text
lazy from flowvax.sensor.sinks.stream import SeveritySortedSink, StreamSink
lazy from flowvax.sensor.sinks.syslog import SyslogSink
lazy from flowvax.sensor.sinks.webhook import WebhookSink

__all__ = [
    "AlertSink",
    "DeliveryError",
    "Dispatcher",
    "FileSink",
    "LineAppender",
    "NotificationSink",
    "SeveritySortedSink",
    "Sink",
    "StreamSink",
    "SyslogSink",
    "WebhookSink",
    "append_text",
]
