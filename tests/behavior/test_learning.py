"""What a running sensor learns as normal, and what it never does."""

import polars as pl
import pytest

from flowvax.behavior import learning
from flowvax.behavior.analyzer import BehaviorAnalyzer
from flowvax.behavior.learning import BaselineLearner
from tests.behavior.traffic import (
    DAY,
    HOUR,
    SERVER,
    START_TIME,
    make_beacon,
    make_flows,
    select_kind,
)
from tests.saved_state import copy_through_bytes

HOSTS = ["10.1.0.11", "10.1.0.12", "10.1.0.13"]


def make_shared_use(day=0, **columns):
    offsets = [day * DAY + hours * HOUR for hours in (0, 2) for _ in HOSTS]
    return make_flows(offsets, src_ip=2 * HOSTS, **columns)


@pytest.fixture
def analyzer(browsing_baseline):
    return BehaviorAnalyzer(baseline=browsing_baseline, learner=BaselineLearner())


def run_days(analyzer, flows, days):
    """Add `flows` one day at a time, with an evaluation and an expiry at the end of each."""
    day_indices = (flows["start"].dt.epoch("us") - START_TIME) // (DAY * 1_000_000)
    for day in days:
        now = START_TIME + (day + 1) * DAY * 1_000_000
        analyzer.add(flows.filter(day_indices == day))
        analyzer.learner.withhold_findings(analyzer.get_changed_findings(), now)
        analyzer.expire(now)


def get_familiarity(analyzer):
    """Return how the baseline of `analyzer` rates SERVER, or "routine" if it is not reported."""
    probe = BehaviorAnalyzer(baseline=analyzer.baseline)
    probe.add(make_beacon())
    findings = select_kind(probe.get_findings(), "beacon")
    return findings[0].evidence["familiarity"] if findings else "routine"


def test_shared_destination_becomes_routine_after_a_day(analyzer):
    run_days(analyzer, make_shared_use(), [0])
    assert get_familiarity(analyzer) == "new"
    run_days(analyzer, make_shared_use(), [1])
    assert get_familiarity(analyzer) == "routine"


def test_new_local_service_stops_being_a_finding(analyzer):
    flows = pl.concat(make_shared_use(day, dst_ip="10.1.0.80") for day in range(3))
    run_days(analyzer, flows, [0])
    assert select_kind(analyzer.get_findings(), "new_service")
    run_days(analyzer, flows, [1, 2])
    assert not select_kind(analyzer.get_findings(), "new_service")


@pytest.mark.parametrize(("visit_days", "expected"), [((0, 2), "new"), ((0, 2, 4), "seen")])
def test_rare_destination_needs_three_days_and_never_becomes_routine(
    analyzer, visit_days, expected
):
    flows = make_flows([day * DAY + hours * HOUR for day in visit_days for hours in (0, 2)])
    run_days(analyzer, flows, range(6))
    assert get_familiarity(analyzer) == expected


@pytest.mark.parametrize("period", [300, 8 * HOUR], ids=["alerting", "too slow for a finding"])
def test_beacon_does_not_become_normal_by_persisting(analyzer, period):
    run_days(analyzer, make_beacon(period, duration=5 * DAY), range(5))
    assert get_familiarity(analyzer) == "new"


def test_destination_of_a_finding_is_not_learned_from_later_or_other_traffic(analyzer):
    run_days(analyzer, pl.concat([make_beacon(), make_shared_use(3)]), range(5))
    assert get_familiarity(analyzer) == "new"


def test_confirmed_destination_is_forgotten_and_not_learned_again(analyzer):
    flows = pl.concat([make_shared_use(), make_shared_use(2)])
    run_days(analyzer, flows, range(2))
    assert analyzer.learner.set_confirmed_destinations([SERVER])
    run_days(analyzer, flows, range(2, 4))
    assert get_familiarity(analyzer) == "new"


def test_idle_entry_is_dropped(analyzer):
    last_day = learning.MAX_IDLE_DAYS + 1
    flows = pl.concat([make_shared_use(), make_shared_use(last_day, dst_ip="45.9.9.9")])
    run_days(analyzer, flows, [0, 1, last_day, last_day + 1])
    assert get_familiarity(analyzer) == "new"


def test_limit_counts_what_it_evicts(analyzer, monkeypatch):
    monkeypatch.setattr(learning, "MAX_LEARNED_KEYS", 1)
    run_days(analyzer, make_shared_use(), range(2))
    assert analyzer.learner.get_state()["table"].height == 1
    assert analyzer.counts[learning.EVICTED_LEARNED_KEYS] == 3


def test_learned_and_withheld_destinations_survive_a_restart(analyzer, browsing_baseline):
    other_use = make_shared_use(dst_ip="45.9.9.9")
    flows = pl.concat([make_beacon(), other_use, make_shared_use(3)])
    run_days(analyzer, flows, range(3))
    restored = BehaviorAnalyzer(baseline=browsing_baseline, learner=BaselineLearner())
    restored.restore_snapshot(copy_through_bytes(analyzer.get_snapshot()))
    for each in (analyzer, restored):
        run_days(each, flows, range(3, 5))
    keys = restored.baseline.arrays["keys"].tolist()
    assert keys == analyzer.baseline.arrays["keys"].tolist()
    assert len(keys) > len(browsing_baseline.arrays["keys"])
