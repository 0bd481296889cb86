import time

import polars as pl
import pytest

import flowvax
from flowvax.pipeline.future_rows import FUTURE_ROWS, HOLD_SECONDS
from flowvax.pipeline.ordering import LATE_ROWS
from tests import factories
from tests.pipeline.live_input import ManualPipe, concatenate_batches
from tests.pipeline.nfdump_factories import HEADER, make_record
from tests.saved_state import copy_through_bytes

NOON_SECONDS = factories.NOON.timestamp()
CENTURY_SECONDS = 100 * 365 * 86_400

pytestmark = pytest.mark.usefixtures("advance_clock")


def make_flows(offsets):
    return factories.make_flows(
        *(
            {"at": offset, "duration": 0.0, "src_port": 1_000 + index}
            for index, offset in enumerate(offsets)
        )
    )


def write_flows(pipe, *offsets):
    """Log a flow at each offset from noon. Return the stream times of the flows then released."""
    if offsets:
        pipe.write_bytes(make_flows(offsets).write_ndjson().encode())
    flows = concatenate_batches(pipe.driver.release_flows())
    return (flows["_end"] / 1e6 - NOON_SECONDS).to_list() if flows.height else []


@pytest.fixture
def pipe():
    pipe = ManualPipe()
    assert write_flows(pipe, 0, 1, 2) == [0, 1, 2]
    return pipe


@pytest.mark.parametrize("offset", [400, 3_000, 3 * 86_400, CENTURY_SECONDS])
@pytest.mark.parametrize("repeat_count", [1, 5])
def test_row_dated_ahead_does_not_move_the_clock(pipe, advance_clock, offset, repeat_count):
    assert write_flows(pipe, 3, *[offset] * repeat_count) == [3]
    advance_clock(HOLD_SECONDS)
    assert write_flows(pipe) == [3] * repeat_count
    assert write_flows(pipe, 4, 5) == [4, 5]
    assert (pipe.driver.counts[FUTURE_ROWS], pipe.driver.counts[LATE_ROWS]) == (repeat_count, 0)


def test_scattered_rows_do_not_confirm_each_other(pipe):
    assert write_flows(pipe, 3_000, 3, 3_001, 4, 3_002, 5) == [3, 4, 5]


def test_consecutive_rows_confirm_a_gap(pipe):
    assert write_flows(pipe, 9_000) == []
    assert write_flows(pipe, 9_001, 9_002) == [9_000, 9_001, 9_002]
    assert pipe.driver.counts[FUTURE_ROWS] == 0


def test_typical_gap_of_a_sparse_log_needs_no_confirmation():
    offsets = list(range(0, 6_000, 600))
    assert write_flows(ManualPipe(), *offsets) == offsets


def test_no_rows_confirm_a_date_that_has_not_come(pipe):
    assert write_flows(pipe, *range(CENTURY_SECONDS, CENTURY_SECONDS + 9)) == []


def test_row_on_a_quiet_link_is_not_held(pipe, advance_clock):
    advance_clock(3_000)
    assert write_flows(pipe, 3_002) == [3_002]


def test_row_from_1970_does_not_move_the_clock(pipe):
    assert write_flows(pipe, -NOON_SECONDS) == [2]
    assert write_flows(pipe, 3) == [3]


def test_held_row_survives_a_restart_without_moving_the_clock(pipe, advance_clock):
    assert write_flows(pipe, 3_000) == []
    saved = pipe.driver
    pipe.driver = pipe.create_driver()
    pipe.driver.restore_state(copy_through_bytes(saved.get_state()))
    pipe.decoder = ManualPipe().decoder
    assert write_flows(pipe, 3) == [3]
    advance_clock(HOLD_SECONDS)
    assert write_flows(pipe) == [3]


def test_time_between_runs_explains_a_gap(pipe, monkeypatch):
    state = pipe.driver.event_time.get_state()
    an_hour_later = time.time() + 3_600
    monkeypatch.setattr(time, "time", lambda: an_hour_later)
    pipe.driver.event_time.merge_state(state)
    assert write_flows(pipe, 3_000) == [3_000]


def test_date_years_ahead_is_replaced_by_the_time_of_the_stream(pipe, advance_clock):
    write_flows(pipe, CENTURY_SECONDS)
    advance_clock(HOLD_SECONDS)
    (flow,) = concatenate_batches(pipe.driver.release_flows()).iter_rows(named=True)
    assert flow["start"].timestamp() == flow["_last_seen"] / 1e6 == NOON_SECONDS + 2


def test_duration_of_years_is_cut_at_the_time_of_the_stream(pipe, advance_clock):
    pipe.write_bytes(make_flows([1]).with_columns(duration=1e9).write_ndjson().encode())
    write_flows(pipe)
    advance_clock(HOLD_SECONDS)
    assert concatenate_batches(pipe.driver.release_flows())["duration"].to_list() == [1]


def test_record_dated_ahead_does_not_split_the_pairs_before_it():
    pipe = ManualPipe()
    pipe.write_bytes(
        (HEADER + make_record(0, 1, "SAF") + make_record(3_000, 0, "S", port=1)).encode()
    )
    assert concatenate_batches(pipe.driver.release_flows()).is_empty()
    pipe.write_bytes(make_record(0.5, 1, "SAF", is_reply=True).encode())
    assert concatenate_batches(pipe.driver.release_flows())["dst_packets"].to_list() == [10]


def test_row_dated_ahead_does_not_move_the_reorder_window_of_a_file():
    flows = flowvax.read(make_flows([0, 1, 3_000, 2, 3, 4]), reorder_window=10)
    assert pl.concat(flows.batches(True))["src_port"].to_list()[-1] == 1_002
    assert flows.counts[LATE_ROWS] == 0
