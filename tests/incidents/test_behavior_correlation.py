"""How behavior findings open, update and close incidents, and how the budget ranks them."""

from datetime import timedelta

import pytest

from flowvax.incidents.behavior_correlation import BehaviorCorrelator
from flowvax.model.incident_budget import IncidentBudget
from tests.behavior_factories import COMMAND_SERVER, DAY_SECONDS, make_finding
from tests.factories import NOON

HOUR = 3_600_000_000
LATER = NOON + timedelta(hours=2)


def create_correlator(**budget):
    return BehaviorCorrelator(IncidentBudget(**budget), DAY_SECONDS)


def list_states(alerts):
    return [alert.state for alert in alerts]


def admit_scores(correlator, scores, now=0):
    """Offer an unrelated finding for each of `scores` in turn, and return those that opened."""
    opened = []
    for index, score in enumerate(scores):
        src_ip = f"10.{now // HOUR}.0.{index}"
        finding = make_finding(score, id=src_ip, src_ip=src_ip)
        alerts = correlator.add_findings([finding], now)
        opened += [alert.score for alert in alerts if alert.state == "open"]
    return opened


@pytest.fixture
def correlator():
    """A correlator with one open incident."""
    correlator = create_correlator()
    correlator.add_findings([make_finding()], 0)
    return correlator


def test_small_change_gives_no_update(correlator):
    assert correlator.add_findings([make_finding(0.65, flow_count=99, last_seen=LATER)], HOUR) == []


@pytest.mark.parametrize(
    "changes", [{"score": 0.75}, {"flow_count": 600}, {"src_bytes": 2_000_000}]
)
def test_significant_change_gives_one_update(correlator, changes):
    assert list_states(correlator.add_findings([make_finding(**changes)], HOUR)) == ["update"]
    assert correlator.add_findings([make_finding(**changes)], 2 * HOUR) == []


def test_continuing_incident_gives_reminder(correlator):
    alerts = correlator.add_findings([make_finding(last_seen=LATER)], 6 * HOUR)
    assert list_states(alerts) == ["update"]


def test_regrouped_finding_updates_its_incident_and_names_the_new_destination(correlator):
    destinations = (COMMAND_SERVER, "192.0.2.9")
    finding = make_finding(id="rotating", destinations=destinations, destination_count=2)
    (alert,) = correlator.add_findings([finding], HOUR)
    assert (alert.state, alert.new_destinations) == ("update", ("192.0.2.9",))


def test_new_target_of_a_scan_gives_no_update():
    correlator = create_correlator()
    correlator.add_findings([make_finding(kind="scan")], 0)
    finding = make_finding(kind="scan", destinations=("192.0.2.9",))
    assert correlator.add_findings([finding], HOUR) == []


@pytest.mark.parametrize(
    "changes", [{"kind": "upload"}, {"destinations": ("192.0.2.9",)}, {"name": "other.example"}]
)
def test_other_kind_or_destination_opens_another_incident(correlator, changes):
    alerts = correlator.add_findings([make_finding(id="other", **changes)], HOUR)
    assert (list_states(alerts), correlator.open_count) == (["open"], 2)


def test_incident_closes_once_after_a_day_without_traffic(correlator):
    assert correlator.add_findings([], 23 * HOUR) == []
    assert list_states(correlator.add_findings([], 24 * HOUR)) == ["close"]
    assert correlator.close_incidents(25 * HOUR) == []


def test_closing_alert_has_latest_totals_and_highest_severity(correlator):
    correlator.add_findings([make_finding(0.9)], HOUR)
    correlator.add_findings([make_finding(0.3, flow_count=70)], 2 * HOUR)
    (alert,) = correlator.close_incidents(3 * HOUR)
    assert (alert.flows, alert.score, alert.severity_name) == (70, 0.9, "critical")


def test_icmp_types_are_not_ports():
    (alert,) = create_correlator().add_findings([make_finding(protocol=1, ports=(134,))], 0)
    assert alert.ports.count == 0


def test_spent_budget_admits_only_a_finding_that_ranks_within_it():
    correlator = create_correlator(incidents_per_day=2)
    assert admit_scores(correlator, [0.6, 0.55, 0.52, 0.58, 0.56]) == [0.6, 0.55, 0.58]
    assert [finding.score for finding in correlator.suppressed.get_findings()] == [0.56, 0.52]


def test_spent_budget_never_hides_a_severe_finding():
    scores = [0.99, 0.98, 0.71]
    assert admit_scores(create_correlator(incidents_per_day=1), scores) == scores


def test_low_severity_needs_unspent_budget():
    correlator = create_correlator(incidents_per_day=1, min_score=0.3)
    assert admit_scores(correlator, [0.29, 0.35, 0.45]) == [0.35]


@pytest.mark.parametrize(("incidents_per_day", "expected"), [(1, [0.55]), (0.5, [])])
def test_budget_renews_after_its_window(incidents_per_day, expected):
    correlator = create_correlator(incidents_per_day=incidents_per_day)
    admit_scores(correlator, [0.6])
    assert admit_scores(correlator, [0.55], 25 * HOUR) == expected


def test_suppressed_finding_that_grows_opens_and_leaves_the_list():
    correlator = create_correlator()
    correlator.add_findings([make_finding(0.4)], 0)
    assert len(correlator.suppressed) == 1
    assert list_states(correlator.add_findings([make_finding(0.6)], HOUR)) == ["open"]
    assert len(correlator.suppressed) == 0


def test_recurring_noise_is_a_standing_entry_until_it_changes():
    correlator = create_correlator(min_score=0.25)
    for hour in range(3):
        assert correlator.add_findings([make_finding(0.3, is_standing=True)], hour * HOUR) == []
    assert (len(correlator.standing), len(correlator.suppressed)) == (1, 0)
    alerts = correlator.add_findings([make_finding(0.6, is_standing=True)], 3 * HOUR)
    assert list_states(alerts) == ["open"]


def test_limits_count_what_they_evict(monkeypatch):
    monkeypatch.setattr("flowvax.incidents.behavior_correlation.MAX_OPEN_INCIDENTS", 2)
    monkeypatch.setattr("flowvax.incidents.behavior_correlation.MAX_LISTED_FINDINGS", 2)
    correlator = create_correlator()
    admit_scores(correlator, [0.9] * 5 + [0.3] * 5)
    assert (correlator.open_count, correlator.evicted_count) == (2, 3)
    assert (len(correlator.suppressed), len(correlator.suppressed.get_findings())) == (5, 2)


def test_severe_findings_over_the_hourly_limit_are_listed_strongest_first():
    findings = [make_finding(0.9 + i / 10_000, id=str(i), src_ip=str(i)) for i in range(300)]
    correlator = create_correlator()
    alerts = correlator.add_findings(findings, 0)
    assert [alert.finding for alert in alerts] == findings[:99:-1]
    assert correlator.suppressed.get_findings() == findings[99::-1]
