"""The site audit on a simulated office, with a few attacks in place of the whole grid."""

import json
from copy import replace
from datetime import timedelta

import polars as pl
import pytest

import flowvax
from flowvax.auditing.runner import is_site_audit
from flowvax.auditing.site import runner
from flowvax.datasets.attacks import AttackSimulator, Sweep, Upload
from tests import factories
from tests.behavior_factories import make_site_day
from tests.cli.runner import run_command

SLOW_SWEEP = Sweep(gap_seconds=60)
TINY_UPLOAD = Upload(byte_count=2_000, duration_seconds=1)


@pytest.fixture(scope="module")
def day():
    return make_site_day(1)


def audit_attacks(attacks, model, flows, **options):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(runner, "ATTACKS", attacks)
        return flowvax.audit(model, flows, **options)


@pytest.fixture(scope="module")
def audit(site_model, day):
    return audit_attacks([SLOW_SWEEP, TINY_UPLOAD], site_model, day)


def test_sweep_is_caught_and_tiny_upload_is_missed(audit):
    assert [result.attack for result in audit.missed] == [TINY_UPLOAD]
    assert audit.recall == 0.5
    assert audit.attacks[0].trials[0].alert.startswith("scan: ")


def test_time_to_detect_is_that_of_detect_on_the_same_flows(audit, site_model, day):
    traffic = AttackSimulator(day).simulate_attack(SLOW_SWEEP, audit.hosts[0], [0, 0, 0])
    alerts = flowvax.detect(site_model, pl.concat([day, traffic.flows]))
    alert = next(a for a in alerts if traffic.is_shown_by(a.sources.top, a.destinations.top))
    assert timedelta(seconds=audit.attacks[0].seconds_to_detect) == alert.time - traffic.start


def test_incident_count_is_that_of_detect_without_simulated_attacks(site_model, day):
    sweep = AttackSimulator(day, 3_600).simulate_attack(Sweep(), "10.0.0.3").flows
    flows = pl.concat([day, sweep])
    expected_count = len({alert.incident for alert in flowvax.detect(site_model, flows)})
    assert audit_attacks([], site_model, flows).incident_count == expected_count > 0


def test_each_attack_runs_on_the_requested_number_of_hosts(site_model, day):
    audit = audit_attacks([Sweep()], site_model, day, hosts=2)
    assert [trial.host for trial in audit.attacks[0].trials] == audit.hosts
    assert len(set(audit.hosts)) == 2


def test_allowlisted_attack_is_missed(site_model, day, tmp_path):
    allowlist_path = factories.write_file(tmp_path, "kind=scan\n")
    assert audit_attacks([Sweep()], site_model, day).recall == 1
    assert audit_attacks([Sweep()], site_model, day, allow=allowlist_path).recall == 0


def test_short_input_gets_a_note(audit):
    assert any("slow attacks were cut short" in note for note in audit.notes)


def test_training_traffic_gets_a_note(site_model):
    audit = audit_attacks([], site_model, make_site_day(0))
    assert any("audit another day" in note for note in audit.notes)


def test_other_day_gets_no_note_about_training_traffic(audit):
    assert not any("audit another day" in note for note in audit.notes)


@pytest.mark.parametrize("has_attacks", [False, True])
def test_labelled_input_gets_the_site_audit_only_without_attacks(site_model, has_attacks):
    flows = flowvax.read(flowvax.simulate(1, scale=0.02, attacks=has_attacks))
    assert is_site_audit(site_model, flows) != has_attacks


def test_model_without_site_baseline_is_rejected(site_model, day):
    with pytest.raises(flowvax.InputError, match="needs a flowvax model with a site baseline"):
        flowvax.audit(replace(site_model, site_baseline=None), day, site=True)


def test_input_under_an_hour_is_rejected(site_model, day):
    with pytest.raises(flowvax.InputError, match="at least an hour"):
        flowvax.audit(site_model, day.head(5))


def test_input_from_another_network_is_rejected(site_model, day):
    with pytest.raises(flowvax.InputError, match="no flow has its source in the model's home"):
        flowvax.audit(site_model, day.with_columns(src_ip=pl.lit("8.8.8.8")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hosts": 0}, "hosts must be at least 1"),
        ({"attacker": flowvax.Attacker()}, "'attacker' cannot be given to a site audit"),
        ({"site": False, "hosts": 2}, "'hosts' cannot be given to an audit on labelled attacks"),
    ],
)
def test_invalid_keyword_is_named(site_model, day, options, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.audit(site_model, day, **options)


@pytest.fixture
def run(monkeypatch, tmp_path, site_model, day):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "ATTACKS", [Sweep(), TINY_UPLOAD])
    site_model.save("site.fvx")
    (tmp_path / "conn.log").write_text(
        factories.make_zeek_log(day.with_columns(label=pl.lit("benign"), family=None))
    )
    return run_command


def test_command_prints_json_and_exits_1_below_fail_under(run):
    result = run("audit site.fvx conn.log --json --fail-under 90%")
    document = json.loads(result.out)
    assert document["missed"] == ["an upload of 2 kB in 1 s"]
    assert document["attacks"][0]["parameters"] == {"gap_seconds": 0.05, "port": 445}
    assert result.status == 1
    assert "recall on simulated attacks is 50.00%" in result.err


def test_command_exits_0_at_fail_under(run):
    assert run("audit site.fvx conn.log --json --fail-under 50%").status == 0


def test_command_rejects_examples_option(run):
    result = run("audit site.fvx conn.log --examples evading.csv")
    assert result.status == 2
    assert "need an audit on labelled attacks" in result.err
