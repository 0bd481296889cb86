"""Retraining with verdicts learns nothing that was not reviewed, and keeps the site's budget."""

from copy import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import flowvax
from tests.behavior_factories import (
    COMMAND_SERVER,
    make_beacon,
    make_site_day,
    merge_flows,
    select_closed,
)
from tests.factories import drop_labels
from tests.incidents.verdict_runs import SteppedEngine, select_opened

OPTIONS = {"hold_out": False, "harden": False}
INFECTED_DAY = merge_flows(make_site_day(1), make_beacon(1))
BEACON_FLOW_COUNT = make_beacon(1).height


@pytest.fixture(scope="module")
def calibrated_model(site_model):
    return flowvax.calibrate(site_model, make_site_day(2), "3%", incidents_per_day=40)


@pytest.fixture(scope="module")
def triage(calibrated_model, tmp_path_factory):
    """The ID of the beacon's incident, and the file of its flows."""
    path = tmp_path_factory.mktemp("triage") / "flagged.jsonl"
    (alert,) = select_closed(flowvax.detect(calibrated_model, INFECTED_DAY, flagged=path))
    return alert.incident, path


def retrain_model(triage, verdict, flows=INFECTED_DAY, **options):
    incident_id, path = triage
    feedback = flowvax.Feedback(path, {incident_id: verdict})
    return flowvax.train(flows, feedback=feedback, **OPTIONS, **options)


@pytest.fixture(scope="module")
def unreviewed_model(triage):
    return retrain_model(triage, "TBD", merge_flows(make_beacon(0), INFECTED_DAY))


@pytest.fixture(scope="module")
def benign_model(triage, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "site.fvx"
    retrain_model(triage, "FalsePositive").save(path)
    return flowvax.load(path)


def test_unreviewed_conversation_is_left_out_at_any_time(unreviewed_model):
    assert unreviewed_model.training.rows["unknown"] == 2 * BEACON_FLOW_COUNT + 400
    assert unreviewed_model.site_baseline.summary.flow_count == make_site_day(1).height


def test_unreviewed_beacon_is_still_new_after_retraining(unreviewed_model):
    (alert,) = SteppedEngine(unreviewed_model).add_flows(make_beacon(3))
    assert alert.finding.evidence["familiarity"] == "new"


def test_port_of_an_unreviewed_incident_does_not_become_usual(triage):
    model = retrain_model(triage, "TBD", merge_flows(INFECTED_DAY, make_beacon(1, "192.0.2.9")[:2]))
    (alert,) = SteppedEngine(model).add_flows(make_beacon(3))
    assert "TCP port 4444 is unusual for outbound traffic." in alert.reasons


def test_retraining_keeps_the_calibrated_budget(unreviewed_model, calibrated_model):
    assert unreviewed_model.budget == 0.03
    assert unreviewed_model.incident_budget == calibrated_model.incident_budget


def test_given_budget_replaces_the_sites(triage):
    model = retrain_model(triage, "benign", false_alarms="2%", incidents_per_day=1)
    assert (model.budget, model.incidents_per_day) == (0.02, 1)


def test_saved_model_silences_a_benign_incident(benign_model):
    assert list(flowvax.detect(benign_model, make_beacon(3))) == []


def test_finding_with_a_benign_verdict_is_not_listed_as_an_infection(benign_model):
    summary = benign_model.site_baseline.summary
    assert (summary.findings, summary.excluded_finding_count) == ((), 0)


def test_benign_verdict_in_a_model_does_not_cover_another_host(benign_model):
    flows = make_beacon(3).with_columns(src_ip=pl.lit("10.0.0.2"))
    (alert,) = SteppedEngine(benign_model).add_flows(flows)
    assert alert.destinations.top == (COMMAND_SERVER,)


def test_unclear_verdict_is_refused_with_its_incident(triage):
    with pytest.raises(flowvax.InputError, match=f"incident '{triage[0]}': .*'maybe' is unclear"):
        retrain_model(triage, "maybe")


def test_unreviewed_flow_incidents_do_not_lower_recall(tmp_path):
    options = {"baseline": "off", **OPTIONS}
    model = flowvax.train(drop_labels(flowvax.simulate(0, 0.4, attacks=False)), **options)
    day = drop_labels(flowvax.simulate(1, 0.4))
    alerts = list(flowvax.detect(model, day, flagged=tmp_path / "flagged.jsonl"))
    feedback = flowvax.Feedback(tmp_path / "flagged.jsonl", {alerts[0].incident: "unknown"})
    test_day = flowvax.simulate(2, 0.4)
    before, after, without_feedback = (
        each.evaluate(test_day).recall
        for each in (
            model,
            flowvax.train(day, feedback=feedback, **options),
            flowvax.train(day, **options),
        )
    )
    assert after > 0.75 * before
    assert after > without_feedback


@pytest.fixture
def store(calibrated_model, tmp_path):
    """A state directory with the beacon's incident."""
    INFECTED_DAY.write_parquet(tmp_path / "day.parquet")
    list(flowvax.detect(calibrated_model, tmp_path / "day.parquet", state=tmp_path / "state"))
    with flowvax.StateStore(tmp_path / "state") as store:
        yield store


def add_verdict(store, verdict, **options):
    store.add_verdicts([each.id for each in store.iter_incidents()], verdict, **options)


def test_state_directory_gives_labels_and_the_budget(store, tmp_path):
    add_verdict(store, "trojan")
    model = flowvax.train(make_site_day(1), state=tmp_path / "state", method="tree", **OPTIONS)
    assert model.training.families == {"trojan": BEACON_FLOW_COUNT}
    assert (model.budget, model.incidents_per_day) == (0.03, 40)


@pytest.mark.parametrize("is_expiring", [False, True], ids=["no verdict", "expiring verdict"])
def test_incident_without_a_permanent_verdict_is_left_out(is_expiring, store, tmp_path):
    if is_expiring:
        add_verdict(store, "benign", expires_at=datetime.now(UTC) + timedelta(days=30))
    model = flowvax.train(INFECTED_DAY, state=tmp_path / "state", **OPTIONS)
    assert model.site_baseline.summary.flow_count == make_site_day(1).height


def test_verdict_that_was_trained_on_can_be_undone(store, tmp_path):
    add_verdict(store, "benign")
    run = SteppedEngine(flowvax.train(INFECTED_DAY, state=tmp_path / "state", **OPTIONS))
    assert run.add_flows(make_beacon(3)) == []
    assert len(select_opened(run.set_verdicts())) == 1


@pytest.fixture(scope="module")
def public_server(shared):
    """A model without a baseline of a real server's first hours, and its next hours of flows."""
    logs = sorted((shared / "data/sites/rita-server/2024-04-19").glob("conn.*"))
    flows = pl.concat(flowvax.export(flowvax.read(*logs))).sort("start")
    return flowvax.train(flows[:4_000], "2%", baseline="off", **OPTIONS), flows[4_000:12_000]


def test_no_benign_incident_of_a_public_server_returns(public_server, tmp_path):
    model, day = public_server
    path = tmp_path / "flagged.jsonl"
    verdicts = {alert.incident: "benign" for alert in flowvax.detect(model, day, flagged=path)}
    assert len(verdicts) > 5
    model = replace(model, verdicts=flowvax.Feedback(path, verdicts).verdicts)
    assert list(flowvax.detect(model, day)) == []


def test_calibrate_counts_the_incidents_that_detect_gives_on_a_public_server(public_server):
    model, day = public_server
    model = flowvax.calibrate(model, day, incidents_per_day=50)
    incident_count = len(select_closed(flowvax.detect(model, day)))
    summary = model.calibration_summary
    assert 0 < summary.incidents == incident_count <= 50 * summary.days
