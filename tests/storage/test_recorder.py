import json
from datetime import timedelta

import communityid
import polars as pl
import pytest

from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.incidents.behavior_monitor import BehaviorMonitor
from flowvax.model.incident_budget import IncidentBudget
from flowvax.storage import health, recorder
from flowvax.storage.flows import MAX_FLOWS_PER_INCIDENT, read_training_rows
from flowvax.storage.incidents import MAX_ALERTS_PER_INCIDENT
from flowvax.storage.recorder import StateRecorder
from flowvax.storage.records import HealthSample, IncidentFilter
from tests.behavior_factories import COMMAND_SERVER, make_beacon, make_site_day, merge_flows
from tests.factories import NOON
from tests.storage.factories import add_times, list_ids, make_alert, record_alerts


@pytest.fixture(scope="module")
def baseline():
    analyzer = BehaviorAnalyzer()
    analyzer.add(make_site_day(0))
    return analyzer.build_baseline()


def format_ports(rows, incident_ids):
    return rows.select("src_port", "uid", incident=pl.Series(incident_ids)).write_ndjson()


def record_monitor(state_recorder, monitor, flows):
    state_recorder.add_alerts(monitor.add_flows(flows) + monitor.evaluate_pending_flows())
    state_recorder.write(monitor)


def test_alert_is_read_back_unchanged(store):
    alert = make_alert("a")
    record_alerts(store.database, alert)
    assert store.get_incident("a").incident.alert == alert


def test_later_alerts_update_one_incident(store):
    alerts = [make_alert("a"), make_alert("a", 0.9, "update"), make_alert("a", 0.9, "close")]
    record_alerts(store.database, *alerts, alerts[-1])
    detail = store.get_incident("a")
    assert (detail.incident.status, detail.incident.version) == ("closed", 3)
    assert list(detail.alerts) == alerts


def test_alert_history_keeps_the_first_and_the_latest(store):
    record_alerts(store.database, *(make_alert("a", flow_count=count) for count in range(50)))
    flow_counts = [alert.flows for alert in store.get_incident("a").alerts]
    assert flow_counts == [0, *range(50 - MAX_ALERTS_PER_INCIDENT, 50)]


def test_failed_commit_is_repeated_without_loss_or_duplicates(store):
    state_recorder = StateRecorder(store.database)
    flows = make_beacon(0)
    state_recorder.add_alerts([make_alert("a")])
    state_recorder.add_traffic(flows)
    state_recorder.add_incident_flows(add_times(flows), ["a"] * flows.height)
    with pytest.raises(OSError, match="checkpoint"), store.database.write_transaction():
        state_recorder.write()
        raise OSError("checkpoint")
    assert list_ids(store) == []
    state_recorder.write()
    state_recorder.write()
    assert len(store.get_incident("a").flows) == flows.height
    assert store.get_destination(COMMAND_SERVER).flow_count == flows.height


def test_flows_past_the_limit_are_counted(store):
    state_recorder = StateRecorder(store.database)
    flows = add_times(make_beacon(0))
    for _ in range(4):
        state_recorder.add_alerts([make_alert("a", flow_count=4 * flows.height)])
        state_recorder.add_incident_flows(flows, ["a"] * flows.height)
        state_recorder.write()
    detail = store.get_incident("a")
    assert len(detail.flows) == MAX_FLOWS_PER_INCIDENT
    assert detail.omitted_flow_count == 4 * flows.height - MAX_FLOWS_PER_INCIDENT


def test_flows_without_times_are_stored_with_their_training_rows(store):
    flows = (
        make_beacon(0).head(2).with_columns(start=pl.lit(None, pl.Datetime), uid=pl.lit("C\u2028"))
    )
    state_recorder = StateRecorder(store.database, format_ports)
    state_recorder.add_alerts([make_alert("a")])
    state_recorder.add_incident_flows(add_times(flows), ["a", "a"])
    state_recorder.write()
    assert [(flow.start, flow.uid) for flow in store.get_incident("a").flows] == [
        (None, "C\u2028")
    ] * 2
    assert [json.loads(line) for line in read_training_rows(store.database)] == [
        {"src_port": port, "uid": "C\u2028", "incident": "a"} for port in (50_000, 50_001)
    ]


@pytest.mark.parametrize(("min_score", "status"), [(0.3, "open"), (0.69, "suppressed")])
def test_finding_has_charts_and_flows(store, baseline, min_score, status):
    beacon = make_beacon(1).head(180 if status == "open" else 35)
    monitor = BehaviorMonitor(baseline, IncidentBudget(min_score=min_score))
    record_monitor(StateRecorder(store.database), monitor, merge_flows(make_site_day(1), beacon))
    (incident,) = store.iter_incidents(IncidentFilter(statuses=(), host=COMMAND_SERVER))
    detail = store.get_incident(incident.id)
    assert incident.status == status
    assert sum(detail.charts.timeline.counts) == beacon.height
    assert [flow.start for flow in detail.flows] == beacon["start"].to_list()
    flow = detail.flows[0]
    flow_tuple = communityid.FlowTuple.make_tcp(flow.src_ip, flow.dst_ip, 50_000, 4_444)
    assert flow.community_id == communityid.CommunityID().calc(flow_tuple)


def test_suppressed_finding_is_replaced_by_its_incident(store, baseline):
    monitor = BehaviorMonitor(baseline, IncidentBudget(min_score=0.69))
    state_recorder = StateRecorder(store.database)
    beacon = make_beacon(1)
    statuses = []
    for flows in (beacon[:35], beacon[35:]):
        record_monitor(state_recorder, monitor, flows)
        statuses.append([each.status for each in store.iter_incidents(IncidentFilter(statuses=()))])
    assert statuses == [["suppressed"], ["open"]]


def test_open_incident_stays_current_between_alerts(store, baseline):
    monitor = BehaviorMonitor(baseline, IncidentBudget(min_score=0.3))
    state_recorder = StateRecorder(store.database)
    beacon = make_beacon(1)
    record_monitor(state_recorder, monitor, beacon[:170])
    record_monitor(state_recorder, monitor, beacon[170:])
    state_recorder.write(monitor, is_final=True)
    detail = store.get_incident(*list_ids(store))
    assert detail.alerts[-1].flows < detail.incident.alert.flows == beacon.height
    assert len(detail.alerts) == monitor.correlator.alert_count


def test_postponed_details_are_written_at_the_end(store, baseline, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_DETAILS_PER_WRITE", 0)
    monitor = BehaviorMonitor(baseline)
    state_recorder = StateRecorder(store.database)
    record_monitor(state_recorder, monitor, make_beacon(1))
    (incident_id,) = list_ids(store)
    assert len(store.get_incident(incident_id).flows) == 1
    state_recorder.write(monitor, is_final=True)
    assert len(store.get_incident(incident_id).flows) == 180


def test_health_history_keeps_the_last_sample_of_the_latest_minutes(store, monkeypatch):
    monkeypatch.setattr(health, "MAX_HEALTH_SAMPLES", 2)
    state_recorder = StateRecorder(store.database)
    for seconds in range(0, 240, 30):
        time = NOON + timedelta(seconds=seconds)
        state_recorder.set_health(HealthSample(time=time, counters={"flows": seconds}))
        state_recorder.write()
    result = store.get_health()
    assert [sample.counters["flows"] for sample in result.history] == [150, 210]
    assert result.latest == result.history[-1]
    assert not result.is_running


def test_health_counts_incidents_on_the_day_that_they_opened(store):
    next_day = NOON + timedelta(days=1)
    alerts = [make_alert("a"), make_alert("b"), make_alert("c", last_seen=next_day)]
    record_alerts(store.database, *alerts, make_alert("a", state="close", last_seen=next_day))
    days = [(count.day, count.incident_count) for count in store.get_health().days]
    assert days == [(NOON.date(), 2), (next_day.date(), 1)]
