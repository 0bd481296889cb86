import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowvax.synth.distributions import compare_distributions

COLUMNS = st.lists(st.floats() | st.none(), min_size=1, max_size=30).map(
    lambda numbers: pl.Series(numbers, dtype=pl.Float64)
)


def test_point_mass_gets_its_own_bin():
    real = pl.Series([0] * 8 + [5, None])
    generated = pl.Series([0] * 5 + [1_200] * 5)
    histograms = compare_distributions(real, generated)
    assert histograms.bins == ("0", "5", "1,200", "(missing)")
    assert histograms.real == (0.8, 0.1, 0, 0.1)
    assert histograms.generated == (0.5, 0, 0.5, 0)


def test_rare_categories_are_merged_into_the_last_bin():
    histograms = compare_distributions(pl.Series(["web"] * 10), pl.Series(list("abcdefghij")))
    assert (histograms.bins[0], histograms.real[0]) == ("web", 1)
    assert (histograms.bins[-1], histograms.generated[-1]) == ("(others)", 0.4)


@given(COLUMNS, COLUMNS)
def test_each_bin_has_a_unique_name(real, generated):
    histograms = compare_distributions(real, generated)
    assert len(set(histograms.bins)) == len(histograms.real) == len(histograms.generated)


@given(COLUMNS, COLUMNS)
def test_fractions_sum_to_one(real, generated):
    histograms = compare_distributions(real, generated)
    assert sum(histograms.real) == pytest.approx(1)
    assert sum(histograms.generated) == pytest.approx(1)
