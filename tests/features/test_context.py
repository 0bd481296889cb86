import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.features.context.tracker import HostContextTracker
from flowvax.features.context.windows import ContextWindows
from flowvax.pipeline.feature_stream import FeatureStream, choose_windows
from tests.factories import make_flows, make_table

WINDOWS = ContextWindows(short_seconds=20, long_seconds=200)
CONTEXT_COLUMNS = [column.name for column in WINDOWS.columns]


def compute_context(rows, **read_options):
    return pl.concat(FeatureStream(flowvax.read(rows, **read_options), WINDOWS)).sort("_row")


def make_random_flows(flow_count, seed, resolution_seconds=1):
    """Return flows among a few hosts, in random order. A coarse resolution makes end times tie."""
    rng = np.random.default_rng(seed)
    overrides = [
        {
            "at": float(start_seconds // resolution_seconds * resolution_seconds),
            "duration": float(rng.integers(2) * 900 * resolution_seconds),
            "src_ip": f"10.0.0.{rng.integers(3)}",
            "dst_ip": f"10.0.0.{rng.integers(4)}",
            "dst_port": int(rng.integers(3)),
            "dst_packets": int(rng.integers(2)),
            "src_port": index,
        }
        for index, start_seconds in enumerate(rng.permutation(900)[:flow_count])
    ]
    return make_flows(*overrides)


def compute_reference_context(rows):
    """Compute the context columns by brute force, without any incremental state."""
    flows = rows.with_columns(end=pl.col("start").dt.epoch("s") + pl.col("duration")).to_dicts()
    statistics = [
        compute_reference_statistics(flows, flow, host_column, peer_column, seconds)
        for flow in flows
        for host_column, peer_column in (("src_ip", "dst_ip"), ("dst_ip", "src_ip"))
        for seconds in (WINDOWS.short_seconds, WINDOWS.long_seconds)
    ]
    return np.reshape(statistics, (rows.height, -1))


def compute_reference_statistics(flows, flow, host_column, peer_column, seconds):
    window = [
        other
        for other in flows
        if other[host_column] == flow[host_column] and 0 <= flow["end"] - other["end"] < seconds
    ]
    service_ends = [
        other["end"]
        for other in window
        if (other["dst_ip"], other["dst_port"]) == (flow["dst_ip"], flow["dst_port"])
    ]
    gaps = np.diff(sorted(service_ends))
    return (
        len(window),
        len({other[peer_column] for other in window}),
        len({other["dst_port"] for other in window}),
        np.mean([other["dst_packets"] == 0 for other in window]),
        1 / (1 + gaps.std() / gaps.mean()) if len(gaps) >= 3 else 0,
    )


@pytest.mark.parametrize("seed", range(3))
def test_context_matches_the_reference_implementation(seed):
    rows = make_random_flows(500, seed)
    expected = compute_reference_context(rows)
    assert expected[:, CONTEXT_COLUMNS.index("src_regularity_200s")].any()
    actual = compute_context(rows).select(CONTEXT_COLUMNS).to_numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_flow_enters_the_windows_at_its_end_time():
    rows = make_flows({"at": 0, "duration": 100.0}, {"at": 50}, {"at": 110})
    assert compute_context(rows)["src_flows_20s"].to_list() == [1, 1, 2]


def test_context_with_ties_does_not_depend_on_batch_size_or_row_order(small_batches):
    rows = make_random_flows(900, seed=0, resolution_seconds=10)
    expected = compute_context(rows).select("src_port", *CONTEXT_COLUMNS)
    small_batches()
    actual = compute_context(rows.reverse()).select("src_port", *CONTEXT_COLUMNS).reverse()
    assert_frame_equal(actual, expected)


def test_sufficient_reorder_window_gives_the_same_context_as_sorting(small_batches):
    rows = make_random_flows(600, seed=0).sort("start")
    small_batches()
    assert_frame_equal(compute_context(rows, reorder_window=900), compute_context(rows))


def test_rows_later_than_the_reorder_window_are_kept_and_reported(small_batches):
    rows = make_random_flows(600, seed=0).sort("start")
    small_batches()
    stream = FeatureStream(flowvax.read(rows, reorder_window=5), WINDOWS)
    assert pl.concat(stream).height == 600
    assert "came after the reorder window" in stream.get_notes()[0]


def test_full_tracker_evicts_and_counts_the_oldest_flows():
    tracker = HostContextTracker(WINDOWS, capacity=16)
    rows = make_flows(*({"at": index / 10, "dst_port": index} for index in range(100)))
    batches = flowvax.read(rows).batches(by_end_time=True)
    context = pl.concat(tracker.add_context_columns(batch) for batch in batches)
    assert context["src_ports_200s"].to_list() == [min(index + 1, 16) for index in range(100)]
    assert tracker.evicted_count == 84


def test_flow_without_a_time_is_kept_without_context():
    rows = make_flows({}, {"at": 1}, {"at": 2})
    rows[1, "start"] = None
    assert compute_context(rows)["src_flows_20s"].fill_nan(None).to_list() == [1, None, 2]


@pytest.mark.parametrize(
    ("is_complete_log", "mode", "expected"),
    [
        (True, "auto", ContextWindows()),
        (True, "off", None),
        (False, "auto", None),
        (False, "on", ContextWindows()),
    ],
)
def test_context_is_enabled_by_default_only_for_a_complete_log(is_complete_log, mode, expected):
    rows = flowvax.simulate(0, scale=0.02) if is_complete_log else make_random_flows(9, seed=0)
    assert choose_windows(flowvax.read(rows), mode) == expected


def test_context_on_is_rejected_without_the_input_columns():
    with pytest.raises(flowvax.InputError, match="--context on needs 'start'"):
        flowvax.train(make_table(100), context="on")


def test_context_counts_the_unlabelled_rows_that_training_excludes():
    labelled = flowvax.simulate(0, scale=0.05)
    half_labelled = labelled.with_columns(pl.when(pl.int_range(pl.len()) % 2 == 0).then("label"))
    expected = flowvax.train(labelled, method="tree", hold_out=False).windows
    actual = flowvax.train(half_labelled, method="tree", hold_out=False).windows
    assert actual.flows_per_minute == expected.flows_per_minute


@pytest.mark.parametrize(("speedup", "expects_note"), [(1, False), (50, True)])
def test_flow_rate_far_from_the_training_rate_is_reported(log_model, speedup, expects_note):
    first_start = pl.col("start").min()
    flows = flowvax.simulate(1, scale=0.15).with_columns(
        start=first_start + (pl.col("start") - first_start) / speedup
    )
    notes = log_model.evaluate(flows).notes
    assert any("flows a minute" in note for note in notes) == expects_note
