"""Serving a sensor's counters to Prometheus."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from importlib.util import find_spec
from typing import Any, get_args

lazy from prometheus_client import CollectorRegistry, start_http_server
lazy from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from flowvax.errors import InputError, make_missing_extra_error
from flowvax.sensor.counters import Counters
from flowvax.sources.listen_address import parse_listen_address
from flowvax.storage.outbox import SinkStatus


class _CountersCollector:
    def __init__(self, get_counters: Callable[[], Counters]) -> None:
        self._get_counters = get_counters

    def collect(self) -> Iterator[Any]:
        counters = self._get_counters()
        for field in fields(counters):
            _, metric = get_args(field.type)
            value = getattr(counters, field.name)
            family_type = GaugeMetricFamily if metric.is_gauge else CounterMetricFamily
            name = f"flowvax_{field.name}"
            if not metric.label:
                yield family_type(name, metric.description, value)
                continue
            family = family_type(name, metric.description, labels=[metric.label])
            for label_value, amount in value.items():
                family.add_metric([label_value], amount)
            yield family


class _DeliveryCollector:
    def __init__(self, list_sink_statuses: Callable[[], Sequence[SinkStatus]]) -> None:
        self._list_sink_statuses = list_sink_statuses

    def collect(self) -> Iterator[Any]:
        alerts = CounterMetricFamily(
            "flowvax_sink_alerts", "Alerts that have left the outbox", labels=["sink", "outcome"]
        )
        failures = CounterMetricFamily("flowvax_sink_failures", "Failed attempts", labels=["sink"])
        pending = GaugeMetricFamily("flowvax_sink_pending", "Alerts in the outbox", labels=["sink"])
        is_up = GaugeMetricFamily("flowvax_sink_up", "0 after a failed attempt", labels=["sink"])
        for status in self._list_sink_statuses():
            alerts.add_metric([status.name, "delivered"], status.delivered_count)
            alerts.add_metric([status.name, "summarised"], status.summarised_count)
            alerts.add_metric([status.name, "rejected"], status.rejected_count)
            alerts.add_metric([status.name, "dropped"], status.dropped_count)
            failures.add_metric([status.name], status.failure_count)
            pending.add_metric([status.name], status.pending_count)
            is_up.add_metric([status.name], status.failing_since is None)
        yield from (alerts, failures, pending, is_up)


@contextmanager
def serve_metrics(
    address: str,
    get_counters: Callable[[], Counters],
    list_sink_statuses: Callable[[], Sequence[SinkStatus]] = list,
) -> Iterator[str]:
    """Serve the counters at "PORT", on loopback, or at "HOST:PORT". Yields the URL."""
    if not find_spec("prometheus_client"):
        raise make_missing_extra_error("--metrics", "metrics")
    host, port = parse_listen_address(address)
    registry = CollectorRegistry()
    registry.register(_CountersCollector(get_counters))
    registry.register(_DeliveryCollector(list_sink_statuses))
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise InputError(f"{address}: cannot serve metrics: {error.strerror or error}") from None
    url_host = f"[{host}]" if ":" in host else host
    try:
        yield f"http://{url_host}:{server.server_port}/metrics"
    finally:
        server.shutdown()
        server.server_close()
