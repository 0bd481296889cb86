"""The peer's score and the scenarios of `benchmarks.real_networks`."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest

from benchmarks.real_networks import rita, scenarios

DAY = (0, 86_400)


def test_rita_scores_a_perfect_beacon_1():
    timestamps = np.arange(0, 86_400, 60)
    assert rita.compute_beacon_score(timestamps, np.full(len(timestamps), 500), DAY) == 1


def test_rita_scores_a_short_burst_on_regularity_alone():
    timestamps = np.arange(0, 600, 60)
    assert rita.compute_beacon_score(timestamps, np.full(len(timestamps), 500), DAY) == 0.5


def test_rita_regularity_is_the_mean_of_skewness_and_dispersion_scores():
    # The quartiles are 20, 40 and 100, and the median absolute deviation is 20.
    values = np.array([10, 20, 30, 40, 50, 100, 200])
    assert rita.compute_regularity_score(values, 0) == pytest.approx((0.5 + 0.5) / 2)


def test_rita_duration_run_wraps_around_midnight():
    histogram = np.array([1] * 4 + [0] * 15 + [1] * 5)
    assert rita.compute_duration_score(histogram, coverage=0.1) == 9 / 12


def test_rita_ranks_only_outbound_pairs():
    pairs = [("10.0.0.1", "8.8.8.8"), ("8.8.4.4", "10.0.0.1"), ("10.0.0.1", "10.0.0.2")]
    rows = [(time, *pair, 100) for time in range(0, 600, 60) for pair in pairs]
    connections = pd.DataFrame(rows, columns=["timestamp", "src_ip", "dst_ip", "src_bytes"])
    assert rita.rank_beacons(connections, "10.0.0.0/8")["dst_ip"].tolist() == ["8.8.8.8"]


@pytest.fixture
def site_pairs(shared, monkeypatch):
    monkeypatch.setattr(scenarios, "DATA_DIRECTORY", shared / "data")
    return {site_pair.name: site_pair for site_pair in scenarios.load_site_pairs()}


def test_held_out_site_has_no_development_trial(site_pairs):
    assert scenarios.create_trials(site_pairs["merged-office"], scenarios.DEVELOPMENT) == []


def test_development_site_has_only_held_out_families_in_the_held_out_split(site_pairs):
    trials = scenarios.create_trials(site_pairs["sme-workstation forward"], scenarios.HELD_OUT)
    assert {trial.family for trial in trials} == scenarios.HELD_OUT_FAMILIES


def test_merged_office_gains_a_host_on_the_second_day(site_pairs):
    office = site_pairs["merged-office"]
    assert scenarios.NEW_HOST_ADDRESS not in office.training_flows["src_ip"]
    assert scenarios.NEW_HOST_ADDRESS in office.test_flows["src_ip"]
    starts = office.test_flows["start"]
    assert starts.max() - starts.min() < timedelta(hours=24, minutes=5)
