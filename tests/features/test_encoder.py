import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowvax import Column
from flowvax.features.encoder import MAX_CATEGORIES, Encoder

NULLABLE_FLOATS = st.lists(st.none() | st.floats(), min_size=1, max_size=30)
FINITE_FLOATS = st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=30)


def make_numeric_rows(values):
    return pl.DataFrame({"x": values}, {"x": pl.Float64})


def fit_numeric_encoder(values, **column_options):
    return Encoder.fit(make_numeric_rows(values), [Column("x", **column_options)])


def fit_category_encoder(values):
    return Encoder.fit(pl.DataFrame({"c": values}), [Column("c", "category")])


@pytest.fixture(scope="module")
def numeric_encoder():
    return fit_numeric_encoder([1, 50, 9000, None])


@given(NULLABLE_FLOATS, NULLABLE_FLOATS)
def test_any_numbers_give_finite_features(training_values, values):
    X = fit_numeric_encoder(training_values).transform(make_numeric_rows(values))
    assert np.isfinite(X).all()


@given(NULLABLE_FLOATS, FINITE_FLOATS)
def test_scaling_is_monotonic(training_values, values):
    X = fit_numeric_encoder(training_values).transform(make_numeric_rows(sorted(values)))
    assert (np.diff(X[:, 0]) >= 0).all()


def test_training_range_is_scaled_to_the_unit_interval(numeric_encoder):
    X = numeric_encoder.transform(make_numeric_rows([1, 9000]))
    np.testing.assert_allclose(X[:, 0], [0, 1], atol=1e-6)


def test_values_above_the_training_range_are_scaled_above_1(numeric_encoder):
    assert (numeric_encoder.transform(make_numeric_rows([1e6, np.inf]))[:, 0] > 1).all()


def test_indicator_feature_marks_only_missing_values(numeric_encoder):
    X = numeric_encoder.transform(make_numeric_rows([1, 9000, 1e6, np.inf, None]))
    assert X[:, 1].tolist() == [0, 0, 0, 0, 1]


def test_inverse_transform_restores_the_values(numeric_encoder):
    values = [1, 9000, 1e6]
    scaled = numeric_encoder.transform(make_numeric_rows(values))[:, 0]
    (scaler,) = numeric_encoder.numeric_scalers
    np.testing.assert_allclose(scaler.inverse_transform(scaled), values, rtol=1e-4)


def test_common_ports_are_also_one_hot_encoded():
    encoder = fit_numeric_encoder([443, 443, 53], unit="port")
    X = encoder.transform(make_numeric_rows([53, 443, 444]))
    assert X[:, 1:].tolist() == [[0, 1, 0], [1, 0, 0], [0, 0, 1]]


def test_categories_ignore_case_whitespace_and_zero_decimals():
    X = fit_category_encoder(["tcp", "TCP", "6"]).transform(pl.DataFrame({"c": [" Tcp", "6.0"]}))
    assert X.tolist() == [[1, 0, 0], [0, 1, 0]]


def test_unseen_categories_map_to_the_last_feature():
    X = fit_category_encoder(["tcp", "6"]).transform(pl.DataFrame({"c": ["sctp", None]}))
    assert X.tolist() == [[0, 0, 1], [0, 0, 1]]


def test_category_count_is_limited():
    encoder = fit_category_encoder([f"v{index}" for index in range(100_000)])
    assert len(encoder.feature_names) == MAX_CATEGORIES + 1
