"""`train`, `calibrate` and `detect` with a site baseline."""

import json
import re
from pathlib import Path

import pytest

from tests.behavior_factories import COMMAND_SERVER, make_beacon, make_site_day, merge_flows
from tests.factories import make_zeek_log

WEAK_SERVER = "192.0.2.1"


@pytest.fixture(autouse=True)
def site_files(run, site_model):
    """The model, and a log with a beacon, and a short one that is under the budget."""
    site_model.save("site.fvx")
    flows = merge_flows(make_site_day(1), make_beacon(1), make_beacon(1, WEAK_SERVER)[:20])
    Path("conn.log").write_text(make_zeek_log(flows))


def test_train_prints_home_network_budget_and_findings(run):
    out = run("train conn.log -o new.fvx --no-hold-out --incidents-per-day 2").unwrapped_out
    assert "Inferred home network: the private address ranges" in out
    assert "Budget: 2 incidents a day" in out
    assert f"beacon: 10.0.0.5 to {COMMAND_SERVER}:4444" in out


def test_train_lists_findings_as_json(run):
    result = json.loads(run("train conn.log -o new.fvx --no-hold-out --json").out)
    assert result["findings"][0]["destinations"] == [COMMAND_SERVER]
    assert result["incident_budget"]["incidents_per_day"] == 3


def test_detect_states_the_inferred_home_network(run):
    assert "Inferred home network" in run("detect site.fvx conn.log").err


def test_table_is_sorted_by_severity_and_shows_summaries(run):
    Path("indicators.txt").write_text("198.51.100.1\n")
    table = run("detect site.fvx conn.log --alerts table --indicators indicators.txt").out
    scores = [float(score) for score in re.findall(r" close .* (0\.\d{3})  ", table)]
    assert len(set(scores)) > 1
    assert scores == sorted(scores, reverse=True)
    assert f"beacon: 10.0.0.5 to {COMMAND_SERVER}:4444, every 120 s" in table
    assert "ATT&CK T1071" in table


def test_findings_under_the_budget_are_counted_and_listed(run):
    result = run("detect site.fvx conn.log --incidents-per-day 1 --suppressed under.jsonl")
    findings = [json.loads(line) for line in Path("under.jsonl").read_text().splitlines()]
    assert [WEAK_SERVER] in [finding["destinations"] for finding in findings]
    assert f"Findings under the budget of 1 incident a day: {len(findings)}." in result.err


def test_calibrate_prints_the_count_of_detect(run):
    out = run("calibrate site.fvx conn.log -o new.fvx --incidents-per-day 40").unwrapped_out
    incident_count = re.search(r"Incidents: (\d+)", run("detect new.fvx conn.log").err)[1]
    assert f"`detect` raises {incident_count} incident" in out


def test_budget_in_incidents_is_not_shown_as_a_percentage(run, log_model):
    log_model.save("flows.fvx")
    out = run("calibrate flows.fvx conn.log -o new.fvx --incidents-per-day 40").unwrapped_out
    assert re.search(r"Threshold: [\d.]+, for a budget of 40 incidents a day", out)


def test_suppressed_file_cannot_replace_an_input(run):
    result = run("detect site.fvx conn.log --suppressed conn.log")
    assert (result.status, "also an input" in result.err) == (2, True)
