import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowvax.errors import InputError
from flowvax.model.threshold import ConformalThreshold, parse_budget


@pytest.fixture(scope="module")
def undersized_calibration():
    return ConformalThreshold.fit(np.linspace(0, 0.5, 199), budget=0.001)


@pytest.mark.parametrize(
    ("row_count", "budget", "expected_rank"),
    [(99, 0.01, 99), (99, 0.41, 59), (1000, 0.01, 991), (50_000, 0.001, 49_951)],
)
def test_threshold_is_the_score_at_the_conformal_rank(row_count, budget, expected_rank):
    scores = np.random.default_rng(0).permutation(row_count) + 1.0
    assert ConformalThreshold.fit(scores, budget).threshold == expected_rank


def test_threshold_is_the_top_score_with_too_few_rows(undersized_calibration):
    assert undersized_calibration.threshold == 0.5


def test_supported_budget_is_reported_with_too_few_rows(undersized_calibration):
    assert undersized_calibration.supported_budget == 0.005
    assert "promises 0.5%" in undersized_calibration.get_notes()[0]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=60))
def test_p_values_count_ties(scores):
    queries = np.arange(-1, 11)
    expected = [
        (1 + sum(score >= query for score in scores)) / (len(scores) + 1) for query in queries
    ]
    calibration = ConformalThreshold.fit(np.array(scores), 0.1)
    assert calibration.compute_p_values(queries).tolist() == expected


def test_fraction_above_excludes_ties():
    calibration = ConformalThreshold.fit(np.array([1.0, 2.0, 2.0, 3.0]), 0.25)
    assert calibration.compute_fraction_above(2.0) == 0.25


def test_level_count_is_bounded():
    assert len(ConformalThreshold.fit(np.arange(100_000.0), 0.01).levels) < 5000


def test_rounding_to_levels_raises_p_values_by_under_one_percent():
    scores = np.arange(100_000.0)
    exact_p_values = (100_001 - scores) / 100_001
    ratios = ConformalThreshold.fit(scores, 0.01).compute_p_values(scores) / exact_p_values
    assert 1 <= ratios.min() <= ratios.max() < 1.01


@pytest.mark.parametrize("budget", ["0.1%", "0,1 %", "0.001", 0.001, "1e-3"])
def test_parse_budget_accepts_fractions_and_percentages(budget):
    assert parse_budget(budget) == 0.001


@pytest.mark.parametrize("budget", ["1", "0", "-1%", "many", "nan", "1/0"])
def test_parse_budget_rejects_invalid_values(budget):
    with pytest.raises(InputError, match=f"above 0 and below 50%.*got '{budget}'"):
        parse_budget(budget)
