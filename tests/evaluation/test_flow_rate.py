from datetime import timedelta

import polars as pl
import pytest

from flowvax.evaluation.flow_rate import FlowRateEstimator
from tests.factories import NOON


def make_rows(offsets_seconds, label="benign"):
    starts = [NOON + timedelta(seconds=offset) for offset in offsets_seconds]
    return pl.DataFrame({"start": starts, "_label": label})


def estimate_benign_per_day(*batches, time_column="start"):
    estimator = FlowRateEstimator(time_column)
    for rows in batches:
        estimator.add_batch(rows)
    return estimator.benign_per_day


def test_batches_may_come_out_of_order():
    rate = estimate_benign_per_day(
        make_rows(range(5_000, 10_001, 10)), make_rows(range(0, 5_000, 10))
    )
    assert rate == pytest.approx(8_640, rel=0.002)


def test_attack_flows_are_not_counted():
    benign_rows = make_rows(range(0, 10_001, 10))
    rate = estimate_benign_per_day(benign_rows, make_rows(range(100), "attack"))
    assert rate == estimate_benign_per_day(benign_rows)


def test_gap_between_recordings_is_not_counted():
    year = 365 * 86_400
    rate = estimate_benign_per_day(make_rows([*range(600), *range(year, year + 600)]))
    assert rate == pytest.approx(86_400, rel=0.002)


def test_rate_is_none_without_time_column():
    assert estimate_benign_per_day(make_rows(range(600)), time_column=None) is None


def test_rate_is_none_for_under_a_minute():
    assert estimate_benign_per_day(make_rows(range(30))) is None


def test_rate_is_none_if_all_times_are_null():
    rows = make_rows(range(600)).with_columns(pl.col("start").shift(600))
    assert estimate_benign_per_day(rows) is None
