"""An engine that is restored from its saved state continues as if it had never stopped."""

import polars as pl
import pytest

import flowvax
from flowvax.behavior import store
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.engine import IncidentEngine
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.pipeline.stage import Batch
from flowvax.sensor.flow_evidence import explain_rows
from tests.behavior_factories import make_beacon, make_site_day, merge_flows
from tests.saved_state import copy_through_bytes

INFECTED_DAY = merge_flows(make_site_day(1), make_beacon(1))


def run_engine(model, flows, restore=None, step_count=12):
    """Return the alerts, and the incident of each recorded flow. `restore` converts the state."""
    recorded = []

    def create_engine():
        detector = FlowDetector(model, IncidentConfig())
        return IncidentEngine(
            detector,
            explain_rows,
            lambda rows, ids: recorded.extend(zip(rows["_row"], ids, strict=True)),
        )

    engine = create_engine()
    batches = engine.select_batches(engine.detector.open_stream(flowvax.read(flows)))
    rows = pl.concat(batch.rows for batch in batches)
    alerts = []
    for step_rows in rows.iter_slices(rows.height // step_count + 1):
        for step_alerts in engine.process_batch(Batch(step_rows)):
            alerts += step_alerts
        if restore:
            state = restore(engine.get_state())
            engine = create_engine()
            alerts += engine.restore_state(state)
    return alerts + engine.close_incidents(), recorded


def test_flow_incidents_continue_identically(log_model):
    flows = flowvax.simulate(3, 0.03)
    expected = run_engine(log_model, flows, step_count=40)
    assert {alert.state for alert in expected[0]} == {"open", "update", "close"}
    assert run_engine(log_model, flows, copy_through_bytes, step_count=40) == expected


def test_behavior_incidents_continue_identically(site_model):
    expected = run_engine(site_model, INFECTED_DAY)
    assert expected[0] and expected[1]
    assert run_engine(site_model, INFECTED_DAY, copy_through_bytes) == expected


def test_state_is_restored_under_another_hash_function(site_model, monkeypatch):
    hash_identities = store._hash_identities
    masks = iter(range(1, 100))

    def change_hash(state):
        mask = next(masks)
        monkeypatch.setattr(store, "_hash_identities", lambda rows: hash_identities(rows) ^ mask)
        return state

    expected = run_engine(site_model, INFECTED_DAY, step_count=3)
    assert run_engine(site_model, INFECTED_DAY, change_hash, step_count=3) == expected


@pytest.fixture
def state_with_open_beacon(site_model):
    engine = IncidentEngine(FlowDetector(site_model, IncidentConfig()))
    for batch in engine.select_batches(engine.detector.open_stream(flowvax.read(INFECTED_DAY))):
        list(engine.process_batch(batch))
    return copy_through_bytes(engine.get_state())


def test_engine_without_behavior_detection_closes_saved_incidents(
    site_model, state_with_open_beacon
):
    engine = IncidentEngine(FlowDetector(site_model, IncidentConfig(per_flow=True)))
    (alert,) = engine.restore_state(state_with_open_beacon)
    assert (alert.kind, alert.state) == ("beacon", "close")
