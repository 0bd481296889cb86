"""Alerts for tests of the state directory."""

import polars as pl

from flowvax.incidents.alert import create_behavior_alert
from flowvax.pipeline.event_time import FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN
from flowvax.schema.flow import MISSING_TIME
from flowvax.storage.recorder import StateRecorder
from flowvax.storage.records import IncidentFilter
from tests.behavior_factories import make_finding


def make_alert(incident_id, score=0.6, state="open", **changes):
    """Return the alert of a beacon's finding with `score` and `changes`."""
    finding = make_finding(score, **{"id": incident_id} | changes)
    return create_behavior_alert(finding, incident_id, state, finding.last_seen)


def record_alerts(database, *alerts):
    recorder = StateRecorder(database)
    recorder.add_alerts(alerts)
    recorder.write()


def list_ids(store, **conditions):
    return [incident.id for incident in store.iter_incidents(IncidentFilter(**conditions))]


def record_traffic(store, *frames):
    recorder = StateRecorder(store.database)
    for flows in frames:
        recorder.add_traffic(flows)
        recorder.write()


def add_times(flows):
    start = pl.col("start").dt.epoch("us").fill_null(MISSING_TIME)
    return flows.with_columns(start.alias(FIRST_SEEN_COLUMN), start.alias(LAST_SEEN_COLUMN))
