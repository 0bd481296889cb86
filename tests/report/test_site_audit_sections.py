"""The output of a site audit whose outcomes are given."""

import re
from pathlib import Path

import pytest

import flowvax
from flowvax.auditing.site.grid import ATTACKS
from flowvax.auditing.site.results import AttackResult, AttackTrial, SiteAudit
from flowvax.datasets.attacks import Beacon
from flowvax.report.sections.site_audit import build_site_audit_sections
from tests import factories
from tests.cli.runner import run_command

HOSTS = ["10.0.0.1", "10.0.0.2"]


def make_audit(get_seconds_to_detect):
    def make_trial(attack, host):
        seconds = get_seconds_to_detect(attack, host)
        return AttackTrial(host, 10, seconds, None if seconds is None else "beacon: <b>")

    results = [
        AttackResult(attack, tuple(make_trial(attack, host) for host in HOSTS))
        for attack in ATTACKS
    ]
    return SiteAudit(results, HOSTS, 5_000, 43_200, 43_200, incident_count=1, seed=0, notes=[])


def get_mixed_outcome(attack, host):
    if attack == Beacon(3_600, 0.5) or (attack == Beacon(900, 0.5) and host == HOSTS[1]):
        return None
    return 1_800


@pytest.fixture
def run(monkeypatch, tmp_path, table_model):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(flowvax, "audit", lambda *_, **__: make_audit(get_mixed_outcome))
    table_model.save("site.fvx")
    factories.make_table(10).write_csv("day.csv")
    return lambda options="": run_command(f"audit site.fvx day.csv --site {options}")


def test_terminal_names_each_missed_attack(run):
    output = run().unwrapped_out
    assert "Missed: a beacon every 60 min ± 50%." in output
    assert "Missed: a beacon every 15 min ± 50%, on 10.0.0.2." in output


def test_terminal_shows_recall_beside_incidents_a_day(run):
    output = run().unwrapped_out
    assert "Attacks caught 57 of 60 95%" in output
    assert "Incidents a day 2 1 in 12 h" in output


def test_terminal_shows_time_to_detect_by_jitter_and_period(run):
    assert "± 50% 30 min 30 min 30 min (1 of 2) missed" in run().unwrapped_out


def test_report_has_each_section_and_escapes_alerts(run):
    run("--report audit.html")
    page = Path("audit.html").read_text("utf-8")
    assert {"Site audit", "Beacons", "Uploads"} <= set(re.findall("<h2>(.*?)</h2>", page))
    assert "beacon: &lt;b&gt;" in page


def test_heatmap_marks_every_cell_if_every_attack_is_missed():
    sections = build_site_audit_sections(make_audit(lambda *_: None))
    cells = sections[1].blocks[0].spec["data"]["values"]
    assert [(cell["text"], cell["is_missing"]) for cell in cells] == [("missed", True)] * 12
