"""What verdicts do to the flow model's incidents, and the limit on their rate."""

import pytest

from flowvax.incidents import grouping
from flowvax.incidents.correlation import AlertCorrelator
from flowvax.incidents.finding import Finding
from flowvax.incidents.verdict_scope import create_scope
from tests.factories import make_flows
from tests.incidents.verdict_runs import SteppedEngine, make_verdict, select_opened

PROBE = {"src_packets": 1, "dst_packets": 0, "src_bytes": 60, "dst_bytes": 0}
EXCHANGE = {"src_ip": "10.0.0.1", "dst_ip": "203.0.113.9", "dst_port": 443}
PING = EXCHANGE | {"protocol": 1}
SWEEP = [EXCHANGE | PROBE | {"dst_ip": f"198.51.{i}.1", "at": i} for i in range(20)]
CLIENTS = [{"src_ip": f"198.51.{i}.1", "dst_ip": "10.0.0.80", "dst_port": 80} for i in range(20)]
LATER = {"at": 60}


def create_reviewed_engine(model, flows, **options):
    """Return an engine in which the one incident of `flows` has a benign verdict."""
    first_run = SteppedEngine(model)
    first_run.add_flows(make_flows(*flows))
    (alert,) = first_run.engine.close_incidents()
    run = SteppedEngine(model, **options)
    run.set_verdicts(make_verdict(alert))
    return run


@pytest.mark.parametrize(
    ("seen", "later"),
    [
        ([EXCHANGE], EXCHANGE),
        (SWEEP, SWEEP[0] | {"dst_ip": "192.0.2.1"}),
        (CLIENTS, CLIENTS[0] | {"src_ip": "192.0.2.1"}),
        ([EXCHANGE, PING], PING),
    ],
    ids=["conversation", "sweep", "clients", "ping"],
)
def test_benign_verdict_silences_and_counts_the_same_pattern(seen, later, sensitive_model):
    run = create_reviewed_engine(sensitive_model, seen)
    assert run.add_flows(make_flows(later)) == []
    assert run.engine.silenced_flow_count == 1


@pytest.mark.parametrize(
    ("seen", "later"),
    [
        ([EXCHANGE], EXCHANGE | {"dst_ip": "203.0.113.10"}),
        ([EXCHANGE], EXCHANGE | {"dst_port": 22}),
        ([EXCHANGE], EXCHANGE | {"src_ip": "10.0.0.2"}),
        ([EXCHANGE], EXCHANGE | {"src_bytes": 1.8e9}),
        (SWEEP, EXCHANGE),
        (CLIENTS, CLIENTS[0] | {"src_ip": "10.0.0.2"}),
    ],
    ids=["destination", "port", "host", "upload", "exchange", "local client"],
)
def test_benign_verdict_does_not_silence_other_traffic(seen, later, sensitive_model):
    run = create_reviewed_engine(sensitive_model, seen)
    assert len(select_opened(run.add_flows(make_flows(later)))) == 1


def test_flood_exceeds_the_volume_of_a_verdict_across_a_restart(sensitive_model):
    run = create_reviewed_engine(sensitive_model, [EXCHANGE], restarts=True)
    first, second = (
        make_flows(*(EXCHANGE | {"at": start + index} for index in range(70))) for start in (0, 70)
    )
    assert run.add_flows(first) == []
    run.add_flows(second)
    assert [alert.flows for alert in run.engine.close_incidents()] == [40]


def test_flow_does_not_join_an_incident_with_a_benign_verdict(sensitive_model):
    run = SteppedEngine(sensitive_model)
    (alert,) = run.add_flows(make_flows(EXCHANGE))
    (closed,) = run.set_verdicts(make_verdict(alert))
    (opened,) = run.add_flows(make_flows(EXCHANGE | LATER | {"dst_port": 4_444}))
    assert (closed.state, closed.incident) == ("close", alert.incident)
    assert opened.incident != alert.incident


def test_undone_verdict_silences_nothing(sensitive_model):
    run = create_reviewed_engine(sensitive_model, [EXCHANGE])
    run.set_verdicts()
    assert len(run.add_flows(make_flows(EXCHANGE))) == 1


def make_pair_finding(index, score=0.5):
    host = f"{index // 250}.{index % 250}"
    return Finding("flow", score, index, index, index, f"10.1.{host}", (f"10.2.{host}",), (80,))


@pytest.fixture(scope="module")
def pair_alerts():
    """The closes of 60,000 host pairs within an hour. The scores of the last 1,000 rise."""
    findings = [make_pair_finding(i, 0.5 + max(i - 59_000, 0) / 10_000) for i in range(60_000)]
    correlator = AlertCorrelator(grouping.QUIET_SECONDS)
    correlator.add_findings(findings)
    assert correlator.incident_count == grouping.count_groups(findings)
    return correlator.close_incidents()


def test_many_host_pairs_open_a_bounded_number_of_incidents(pair_alerts):
    assert len(pair_alerts) == 2 * grouping.MAX_GROUPS_PER_HOUR + 1
    assert sum(alert.flows for alert in pair_alerts) == 60_000


def test_overflow_lists_the_highest_scores_first(pair_alerts):
    overflow = max(pair_alerts, key=lambda alert: alert.flows)
    assert overflow.sources.top[:2] == ("10.1.239.249", "10.1.239.248")
    assert "summarizes the further flows" in overflow.reasons[0]


def test_verdict_on_the_overflow_covers_only_listed_hosts(pair_alerts):
    scope = create_scope(max(pair_alerts, key=lambda alert: alert.flows))
    assert not (scope.any_source or scope.any_destination)


def test_incident_limit_survives_a_restart(monkeypatch):
    monkeypatch.setattr(grouping, "MAX_GROUPS_PER_HOUR", 2)
    first = AlertCorrelator(grouping.QUIET_SECONDS)
    _, first_ids = first.add_findings([make_pair_finding(index) for index in range(3)])
    second = AlertCorrelator(grouping.QUIET_SECONDS)
    second.restore_state(first.get_state())
    assert second.add_findings([make_pair_finding(3)]) == ([], first_ids[-1:])
