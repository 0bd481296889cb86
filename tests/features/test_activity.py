from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from flowvax.features.context.activity import add_failure_columns, fit_activity_limits
from flowvax.features.context.windows import ContextWindows

WINDOWS = ContextWindows(uses_activity_limits=True)
ROW_COUNT = 4_800
START = datetime(2025, 1, 1, tzinfo=UTC)


def make_context_rows(**columns):
    """Return one row per second. Context columns that are not in `columns` are 1."""
    ones = {column.name: np.ones(ROW_COUNT) for column in WINDOWS.kernel_columns}
    starts = [START + timedelta(seconds=index) for index in range(ROW_COUNT)]
    return pl.DataFrame(ones | columns | {"start": starts})


def fit_flow_limit(flow_counts):
    rows = make_context_rows(dst_flows_60s=flow_counts)
    return fit_activity_limits(rows, WINDOWS)["dst_flows_60s"]


def test_limit_is_five_times_the_peak():
    assert fit_flow_limit(np.full(ROW_COUNT, 400.0)) == 2_000


def test_limit_of_a_quiet_log_is_the_minimum():
    assert fit_flow_limit(np.ones(ROW_COUNT)) == 250


def test_one_burst_does_not_raise_the_limit():
    assert fit_flow_limit(np.where(np.arange(ROW_COUNT) < 24, 900.0, 1.0)) == 250


def test_bursts_that_recur_all_day_raise_the_limit():
    assert fit_flow_limit(np.where(np.arange(ROW_COUNT) % 200 == 0, 900.0, 1.0)) == 4_500


def test_failure_count_is_zero_for_an_answered_flow():
    rows = make_context_rows(
        src_flows_60s=np.full(ROW_COUNT, 40.0),
        src_failed_60s=np.full(ROW_COUNT, 0.25),
        dst_packets=np.arange(ROW_COUNT) % 2,
    )
    assert add_failure_columns(rows, WINDOWS)["src_failures_60s"].head(2).to_list() == [10, 0]
