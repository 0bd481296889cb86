import urllib.request

import polars as pl
from prometheus_client.parser import text_string_to_metric_families

import flowvax
from flowvax.sensor.metrics import serve_metrics
from flowvax.sensor.sinks import Dispatcher, FileSink
from tests.sensor.live_logs import make_probes


def read_samples(url):
    opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener_without_proxy.open(url, timeout=30).read().decode()
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_delivery_status_is_served_for_each_sink(sensitive_model, tmp_path):
    run = flowvax.detect(sensitive_model, make_probes(3))
    sink = FileSink(tmp_path / "alerts")
    with Dispatcher([sink]) as dispatcher:
        run.write_alerts([dispatcher])
    with serve_metrics("0", lambda: run.counters, dispatcher.list_statuses) as url:
        values = read_samples(url)
    assert values["flowvax_sink_alerts_total", "delivered", sink.name] == 2
    assert values["flowvax_sink_pending", sink.name] == 0
    assert values["flowvax_sink_up", sink.name] == 1


def test_prometheus_endpoint_serves_counters_on_loopback(log_model, day):
    run = flowvax.detect(log_model, day.with_columns(pl.col("duration") * 100))
    alerts = list(run)
    with serve_metrics("0", lambda: run.counters) as url:
        assert url.startswith("http://127.0.0.1:")
        values = read_samples(url)
    assert values["flowvax_flows_total",] == day.height
    assert values["flowvax_alerts_total",] == len(alerts)
    assert values["flowvax_evictions_total", "context"] == 0
    assert values["flowvax_drift", "duration"] > 0.3
