"""The sensor's status and the health page."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.site_budget import SiteBudget
from flowvax.storage.lock import SensorLock
from flowvax.storage.outbox import Outbox
from flowvax.storage.recorder import StateRecorder
from flowvax.storage.records import HealthSample
from flowvax.web.sensor_status import describe_sensor
from tests.factories import NOON
from tests.storage.factories import record_alerts
from tests.web.console import make_ranked_alerts


def make_sample(age_hours=0, **fields):
    return HealthSample(time=datetime.now(UTC) - timedelta(hours=age_hours), **fields)


def record_health(store, **fields):
    recorder = StateRecorder(store.database)
    recorder.set_health(make_sample(**fields))
    recorder.write()


@pytest.mark.parametrize(
    ("is_running", "fields", "expected"),
    [
        (True, {"input_lag_seconds": 2.0}, ("Sensor running", "good")),
        (True, {"input_lag_seconds": 7_200.0}, ("Sensor behind", "warning")),
        (True, {"age_hours": 1}, ("Sensor stalled", "bad")),
        (False, {"input_lag_seconds": 2.0}, ("Sensor not running", "bad")),
        (False, {}, ("Sensor not running", "plain")),
        (False, {"origin": "hunt"}, ("Hunt results", "plain")),
    ],
)
def test_status_follows_the_lock_the_heartbeat_and_the_lag(is_running, fields, expected):
    status = describe_sensor(is_running, make_sample(**fields))
    assert (status.label, status.tone) == expected


def test_polled_status_shows_that_the_sensor_stopped(client, store):
    record_health(store, input_lag_seconds=2.0)
    with SensorLock(store.database.path.parent):
        assert client.get("/status.json").json()["sensor"] == "Sensor running"
    assert client.get("/status.json").json()["sensor"] == "Sensor not running"


def test_page_shows_lag_drops_and_evictions(client, store):
    drops = {"kernel": 1_200, "queue": 34}
    record_health(store, input_lag_seconds=45.0, drops=drops, evictions={"conversations": 5})
    with SensorLock(store.database.path.parent):
        text = client.get_text("/health")
    for expected_text in ("Input lag 45 s", "Drops 1,234", "kernel 1,200", "Evictions 5"):
        assert expected_text in text


@pytest.mark.parametrize(
    "fields", [{"incidents_per_day": 2.0}, {"site_budget": SiteBudget(0.001, IncidentBudget(2.0))}]
)
def test_page_compares_incidents_with_the_budget(client, store, fields):
    record_alerts(store.database, *make_ranked_alerts(3))
    record_health(store, **fields)
    assert f"Incidents on {NOON.date()} 3 against a budget of 2" in client.get_text("/health")


def test_page_shows_a_failing_sink(client, store):
    outbox = Outbox(store.database)
    outbox.register_sinks([SimpleNamespace(name="the webhook", kind="webhook", min_severity="low")])
    outbox.add_alerts(make_ranked_alerts(2))
    outbox.get_queue("the webhook").record_failure("connection refused")
    record_health(store)
    text = client.get_text("/health")
    assert "Alerts waiting 2 1 sink failing" in text
    assert "connection refused" in text


def test_page_without_a_sensor_says_how_to_start_one(client, store):
    assert "No counters yet" in client.get_text("/health")
