"""What verdicts do to behavior incidents in a running engine."""

from datetime import timedelta

import polars as pl
import pytest

from tests.behavior_factories import COMMAND_SERVER, DAY_SECONDS, INFECTED_HOST, make_beacon
from tests.factories import NOON, make_flows
from tests.incidents.verdict_runs import SteppedEngine, make_verdict, select_opened

OTHER_SERVER = "192.0.2.66"
EVENING = DAY_SECONDS + 7 * 3_600


def make_site_flows(*overrides):
    return make_flows(*({"origin": "zeek", "state": "SF"} | each for each in overrides))


def make_upload(offset, dst_ip=COMMAND_SERVER):
    upload = {"src_ip": INFECTED_HOST, "dst_ip": dst_ip, "dst_port": 4_444, "at": offset}
    return make_site_flows(upload | {"src_bytes": 1_800_000_000, "src_packets": 1_200_000})


def make_contact(offset, src_ip):
    return make_site_flows(
        {"src_ip": src_ip, "dst_ip": COMMAND_SERVER, "dst_port": 443, "at": offset}
    )


def open_beacon(model, **options):
    run = SteppedEngine(model, **options)
    (alert,) = run.add_flows(make_beacon(1))
    return run, alert


@pytest.fixture
def benign_beacon(site_model):
    """An engine whose open incident has a benign verdict, and that incident's alert."""
    run, alert = open_beacon(site_model)
    assert run.set_verdicts(make_verdict(alert)) == []
    return run, alert


def test_benign_beacon_stays_silent_and_is_counted(benign_beacon):
    run, alert = benign_beacon
    alerts = run.add_flows(make_beacon(1.25)) + run.add_flows(make_beacon(4))
    assert [each.state for each in alerts] == ["close"]
    assert run.engine.silenced_counts == {alert.incident: 1}


def test_beacon_that_starts_beside_a_benign_one_gets_its_own_incident(benign_beacon):
    run, alert = benign_beacon
    flows = pl.concat([make_beacon(1.25), make_beacon(1.2507, OTHER_SERVER)])
    opened = select_opened(run.add_flows(flows))
    assert alert.incident not in {each.incident for each in opened}
    assert any(OTHER_SERVER in each.destinations.top for each in opened)


def test_second_beacon_does_not_join_an_unreviewed_incident(site_model):
    run, alert = open_beacon(site_model)
    flows = pl.concat([make_beacon(1.25), make_beacon(1.2507, OTHER_SERVER)])
    alerts = [each for each in run.add_flows(flows) if OTHER_SERVER in each.destinations.top]
    assert alerts and alert.incident not in {each.incident for each in alerts}


def test_upload_to_a_benign_destination_alerts(benign_beacon):
    run, _ = benign_beacon
    assert "upload" in {each.kind for each in select_opened(run.add_flows(make_upload(EVENING)))}


def test_upload_after_a_scan_is_its_own_incident(site_model):
    probe = {"src_ip": INFECTED_HOST, "dst_port": 445, "state": "S0", "dst_packets": 0}
    sweep = make_site_flows(*(probe | {"dst_ip": f"10.0.1.{i}", "at": i / 10} for i in range(250)))
    run = SteppedEngine(site_model)
    (scan,) = run.add_flows(sweep)
    (upload,) = run.add_flows(make_upload(145))
    assert (scan.kind, upload.state, upload.destinations.top) == ("scan", "open", (COMMAND_SERVER,))


def test_undone_verdict_alerts_again_on_the_same_incident(benign_beacon):
    run, alert = benign_beacon
    (update,) = run.set_verdicts()
    assert (update.incident, update.state) == (alert.incident, "update")
    assert run.engine.monitor.silenced.get_findings() == []


def test_expired_verdict_gives_a_new_incident(site_model):
    run, alert = open_beacon(site_model)
    run.set_verdicts(make_verdict(alert, expires_at=NOON + timedelta(seconds=EVENING)))
    closed, opened = run.add_flows(make_beacon(1.25)[:60])
    assert (closed.state, closed.incident) == ("close", alert.incident)
    assert opened.state == "open" and opened.incident != alert.incident


def test_change_of_verdicts_does_not_reopen_a_closed_incident(site_model):
    run, alert = open_beacon(site_model)
    (closed,) = run.add_flows(make_site_flows({"at": 2 * DAY_SECONDS + 6 * 3_600}))
    assert closed.state == "close"
    assert run.set_verdicts(make_verdict(alert, "attack")) == []


def test_confirmed_attack_raises_past_and_future_contacts_of_other_hosts(site_model):
    run, alert = open_beacon(site_model)
    assert run.add_flows(make_contact(EVENING, "10.0.0.2")) == []
    (past,) = run.set_verdicts(make_verdict(alert, "attack"))
    (future,) = run.add_flows(make_contact(EVENING + 60, "10.0.0.3"))
    assert [(each.kind, each.sources.top) for each in (past, future)] == [
        ("confirmed_destination", ("10.0.0.2",)),
        ("confirmed_destination", ("10.0.0.3",)),
    ]
    assert f"incident {alert.incident} on {INFECTED_HOST}" in past.reasons[0]


def test_restarts_do_not_change_what_verdicts_do(site_model):
    def run_steps(restarts):
        run, alert = open_beacon(site_model, restarts=restarts)
        alerts = run.set_verdicts(make_verdict(alert))
        alerts += run.add_flows(make_upload(EVENING))
        alerts += run.add_flows(make_contact(EVENING + 60, "10.0.0.2"))
        return alerts + run.set_verdicts(make_verdict(alert, "attack"))

    expected = run_steps(restarts=False)
    assert {"upload", "confirmed_destination"} <= {alert.kind for alert in expected}
    assert run_steps(restarts=True) == expected


def test_undo_after_days_of_learning_alerts_again(site_model):
    run, alert = open_beacon(site_model, learns_baseline=True)
    run.set_verdicts(make_verdict(alert))
    alerts = [each for day in (3, 5, 7, 9) for each in run.add_flows(make_beacon(day))]
    assert select_opened(alerts) == []
    (opened,) = run.set_verdicts()
    assert (opened.state, opened.finding.evidence["familiarity"]) == ("open", "new")


def test_reload_keeps_what_the_baseline_has_learned(site_model):
    run = SteppedEngine(site_model, learns_baseline=True)
    service = {"dst_ip": COMMAND_SERVER, "dst_port": 4_444}
    run.add_flows(
        make_site_flows(
            *(service | {"src_ip": f"10.0.0.{i % 3}", "at": 2_000 * i} for i in range(6))
        )
    )
    run.add_flows(make_site_flows({"at": 2 * DAY_SECONDS}))
    run.reload_model(site_model)
    assert run.add_flows(make_beacon(3)) == []
