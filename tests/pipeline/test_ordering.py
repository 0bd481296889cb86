from itertools import groupby

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

import flowvax
from flowvax.counters import Counts
from flowvax.pipeline.event_time import LAST_SEEN_COLUMN, EventTimeBuffer
from flowvax.pipeline.ordering import LATE_ROWS, ReorderWindowStage
from flowvax.pipeline.stage import Batch, Chain
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.schema.labels import ROW_INDEX_COLUMN
from tests import factories
from tests.pipeline.nfdump_factories import HEADER, make_record, make_record_pair


def make_rows(end_times):
    rows = pl.DataFrame({END_TIME_COLUMN: end_times}, {END_TIME_COLUMN: pl.Int64})
    rows = rows.with_columns(pl.col(END_TIME_COLUMN).alias(LAST_SEEN_COLUMN))
    return rows.with_row_index(ROW_INDEX_COLUMN)


def get_confirmed_time(end_times):
    """Return the latest time that three distinct `end_times` in a row have reached, or 0."""
    times = [time for time, _ in groupby(end_times)]
    return max((min(times[i : i + 3]) for i in range(len(times) - 2)), default=0)


@given(st.lists(st.integers(0, 100), min_size=1, max_size=80), st.integers(1, 30))
def test_reorder_window_clamps_and_counts_late_rows(end_times, batch_size):
    counts = Counts()
    chain = Chain([ReorderWindowStage(20e-6, counts)])
    rows = pl.concat(chain.run_to_end(map(Batch, make_rows(end_times).iter_slices(batch_size))))
    expected = [
        max(end, get_confirmed_time(end_times[: i + 1]) - 20) for i, end in enumerate(end_times)
    ]
    assert rows[END_TIME_COLUMN].to_list() == sorted(expected)
    assert counts[LATE_ROWS] == sum(a != b for a, b in zip(expected, end_times, strict=True))


def test_event_time_buffer_clamps_and_counts_late_rows():
    counts = Counts()
    buffer = EventTimeBuffer(0, counts)
    buffer.process_batch(Batch(make_rows([100]), flush_before_row=0))
    (batch,) = buffer.process_batch(Batch(make_rows([120, 30]), flush_before_row=0))
    assert batch.rows[END_TIME_COLUMN].to_list() == [100, 120]
    assert counts[LATE_ROWS] == 1


def test_late_record_keeps_its_duration(tmp_path):
    log = HEADER + make_record(500, 0, "S", port=1) + make_record_pair(0, 2, "SAF")
    flows = flowvax.read(factories.write_file(tmp_path, log), reorder_window=5)
    assert flows.frame["duration"].to_list() == [0, 2]
