"""`TimeOutlierCorrector` on end times alone."""

import numpy as np
import polars as pl
import pytest

from flowvax.behavior.units import DAY
from flowvax.incidents.time_outliers import TimeOutlierCorrector
from flowvax.pipeline.event_time import FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME

LOG_TIMES = (20_000 * DAY + np.arange(100) * (DAY // 100)).tolist()


def correct_times(times, batch_size):
    rows = pl.DataFrame(
        dict.fromkeys((FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN, END_TIME_COLUMN), times)
    )
    corrector = TimeOutlierCorrector()
    batches = corrector.correct_batches(map(corrector.count_flows, rows.iter_slices(batch_size)))
    return pl.concat(batches)[END_TIME_COLUMN].to_list(), corrector.outlier_count


@pytest.mark.parametrize("batch_size", [7, 1_000])
def test_outliers_move_to_the_nearer_end_and_untimed_rows_stay(batch_size):
    times = [MISSING_TIME, 0, 19_990 * DAY, *LOG_TIMES, 20_010 * DAY, 44_000 * DAY]
    expected = [MISSING_TIME, *[LOG_TIMES[0]] * 2, *LOG_TIMES, *[LOG_TIMES[-1]] * 2]
    assert correct_times(times, batch_size) == (expected, 4)


@pytest.mark.parametrize(
    "times",
    [
        [*LOG_TIMES, 20_050 * DAY, *(time + 100 * DAY for time in LOG_TIMES)],
        [*LOG_TIMES[:6], *(day * DAY for day in range(20_001, 20_030))],
        [*(day * DAY for day in range(19_970, 20_000)), *LOG_TIMES[:6]],
        list(range(100)),
    ],
    ids=["gap", "sparse end", "sparse start", "capture from 1970"],
)
def test_log_without_outliers_is_unchanged(times):
    assert correct_times(times, 7) == (times, 0)
