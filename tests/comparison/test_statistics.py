"""The intervals of `compare`, on simulated outcomes whose true rates are known."""

import numpy as np
import polars as pl
import pytest

from flowvax.comparison.statistics import estimate_difference, estimate_interval

TRIAL_COUNT = 100


def make_outcomes(first_alerts, second_alerts, weight=1):
    """The alerts have shape (n_seeds, n_bursts), and every seed tests the same bursts."""
    seeds, bursts = np.indices(np.shape(first_alerts))
    weights = np.broadcast_to(weight, seeds.shape).ravel()
    return pl.DataFrame(
        {
            "seed": seeds.ravel(),
            "split": "test",
            "burst": bursts.ravel(),
            "weight": weights,
            "row_count": weights,
            "first": np.ravel(first_alerts) * weights,
            "second": np.ravel(second_alerts) * weights,
        }
    )


def simulate_test_noise(rng):
    """Deterministic models with a true recall of 0.7, on a small test set."""
    return np.tile(rng.random(100) < 0.7, (5, 1))


def simulate_seed_noise(rng):
    """Models with a true recall of 0.7 that varies by seed, on a large test set."""
    return np.linspace(0, 1, 500) < rng.normal(0.7, 0.1, (5, 1))


@pytest.mark.parametrize("simulate_alerts", [simulate_test_noise, simulate_seed_noise])
def test_equally_good_models_are_rarely_called_different(simulate_alerts):
    rng = np.random.default_rng(0)
    trials = (make_outcomes(simulate_alerts(rng), simulate_alerts(rng)) for _ in range(TRIAL_COUNT))
    differences = [estimate_difference(outcomes, "first", "second") for outcomes in trials]
    assert np.mean([each.is_significant for each in differences]) <= 0.08


@pytest.mark.parametrize("simulate_alerts", [simulate_test_noise, simulate_seed_noise])
def test_interval_covers_the_true_recall(simulate_alerts):
    rng = np.random.default_rng(1)
    trials = (make_outcomes(simulate_alerts(rng), simulate_alerts(rng)) for _ in range(TRIAL_COUNT))
    intervals = [estimate_interval(outcomes, "first") for outcomes in trials]
    assert np.mean([low < 0.7 < high for low, high in intervals]) >= 0.9


def test_pairing_detects_a_small_consistent_difference():
    positions = np.tile(np.arange(1_000), (3, 1))
    difference = estimate_difference(
        make_outcomes(positions < 520, positions < 500), "first", "second"
    )
    assert difference.value == pytest.approx(0.02)
    assert difference.is_significant
    # McNemar's standard error for 20 discordant rows, and Student's t with 19 degrees of freedom.
    assert difference.interval[1] - 0.02 == pytest.approx(2.093 * 20**0.5 / 1_000, rel=1e-3)


def test_one_large_burst_is_not_a_difference():
    first_alerts = np.ones((3, 50), bool)
    second_alerts = first_alerts & (np.arange(50) > 0)
    outcomes = make_outcomes(first_alerts, second_alerts, weight=[1_000] + [1] * 49)
    difference = estimate_difference(outcomes, "first", "second")
    assert difference.value > 0.9
    assert not difference.is_significant


def test_one_seed_gives_no_interval():
    outcomes = make_outcomes(np.ones((1, 500), bool), np.zeros((1, 500), bool))
    difference = estimate_difference(outcomes, "first", "second")
    assert (difference.interval, difference.is_significant) == (None, False)
