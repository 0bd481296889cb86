import json

import pytest

import flowvax
from flowvax.sensor.formats import eve
from flowvax.sensor.sinks import Dispatcher, FileSink
from tests.sensor.live_logs import make_probes


class ListSink:
    def __init__(self, error=None):
        self.alerts = []
        self._error = error

    def write_alerts(self, alerts):
        self.alerts += alerts
        if self._error and alerts[-1].state == "open":
            raise self._error


def test_every_sink_gets_every_alert(sensitive_model):
    sinks = [ListSink(), ListSink()]
    flowvax.detect(sensitive_model, make_probes(3)).write_alerts(sinks)
    expected = list(flowvax.detect(sensitive_model, make_probes(3)))
    assert len(expected) == 2
    assert sinks[0].alerts == sinks[1].alerts == expected


def test_interruption_closes_open_incidents(sensitive_model):
    sink = ListSink(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        flowvax.detect(sensitive_model, make_probes(3)).write_alerts([sink])
    assert [alert.state for alert in sink.alerts] == ["open", "close"]


def test_dispatcher_writes_the_alerts_of_a_run_unchanged(log_model, day, tmp_path):
    with Dispatcher([FileSink(tmp_path / "alerts.json")]) as dispatcher:
        flowvax.detect(log_model, day).write_alerts([dispatcher])
    expected = [eve(alert) for alert in flowvax.detect(log_model, day)]
    assert expected
    assert list(map(json.loads, (tmp_path / "alerts.json").read_text().splitlines())) == expected
