import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import kstest

import flowvax
from flowvax.evaluation.weights import WEIGHT_COLUMN
from flowvax.schema.profile import Column
from flowvax.training.sampling import StratifiedReservoirSampler, compute_default_capacity
from tests.factories import make_table

CALIBRATION_ROWS = make_table(3_000, 1)


def make_labelled_rows(**stratum_sizes):
    """Return shuffled rows. Each keyword other than benign and unknown names an attack type."""
    names = np.repeat(list(stratum_sizes), list(stratum_sizes.values()))
    strata = pl.Series(np.random.default_rng(0).permutation(names))
    attack_types = strata.replace({"benign": None, "unknown": None})
    return pl.DataFrame(
        {
            "_label": strata.set(attack_types.is_not_null(), "attack"),
            "_family": attack_types,
            "_attack": attack_types,
            "_row": range(len(strata)),
        }
    )


def fill_sampler(batches, capacity):
    sampler = StratifiedReservoirSampler(capacity)
    for rows in batches:
        sampler.add_batch(rows)
    return sampler


def aggregate_by_stratum(sampler, aggregation):
    return dict(
        sampler.get_sample().group_by(pl.coalesce("_attack", "_label")).agg(aggregation).rows()
    )


@pytest.fixture(scope="module")
def sampler():
    rows = make_labelled_rows(benign=9_000, unknown=500, flood=2_000, scan=700, rare=8)
    return fill_sampler(rows.iter_slices(400), capacity=400)


@pytest.fixture(scope="module")
def flows():
    return flowvax.simulate(0, 0.5)


@pytest.fixture(scope="module")
def full_model(flows):
    return flowvax.train(flows, 0.02, method="tree", harden=False)


@pytest.fixture(scope="module")
def sampled_model(flows):
    return flowvax.train(flows, 0.02, method="tree", harden=False, max_rows=3_000)


@pytest.fixture(scope="module")
def sample_calibrated_model(table_model):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowvax.training.sampling.MAX_DEFAULT_CAPACITY", 400)
        return flowvax.calibrate(table_model, CALIBRATION_ROWS, trim="off")


def test_attack_types_divide_a_quarter_of_capacity_and_rare_type_is_complete(sampler):
    expected = {"benign": 300, "flood": 46, "scan": 46, "rare": 8}
    assert aggregate_by_stratum(sampler, pl.len()) == expected


def test_weights_sum_to_input_counts(sampler):
    expected = {"benign": 9_000, "flood": 2_000, "scan": 700, "rare": 8}
    assert aggregate_by_stratum(sampler, pl.sum(WEIGHT_COLUMN)) == expected


def test_excluded_unknown_rows_are_counted(sampler):
    assert sampler.excluded_unknown_count == 500


def test_description_states_sample_sizes(sampler):
    assert "300 of 9,000 benign rows and 100 of 2,708 attack rows" in sampler.describe_sample()


def test_benign_rows_are_sampled_uniformly():
    batches = make_labelled_rows(benign=20_000).iter_slices(3_000)
    sample = fill_sampler(batches, capacity=2_000).get_sample()
    assert kstest(sample["_row"] / 20_000, "uniform").pvalue > 0.01


@given(st.lists(st.integers(0, 150), min_size=4, max_size=4), st.integers(20, 90))
def test_sample_is_independent_of_order_batching_and_merging(sizes, batch_size):
    benign, unknown, flood, scan = sizes
    rows = make_labelled_rows(benign=benign, unknown=unknown, flood=flood, scan=scan, rare=1)
    merged = StratifiedReservoirSampler(40)
    for partition in rows.sort("_label", "_attack", descending=True).iter_slices(2 * batch_size):
        merged.merge_state(fill_sampler(partition.iter_slices(batch_size), 40).get_state())
    assert_frame_equal(merged.get_sample(), fill_sampler([rows], 40).get_sample())


@pytest.mark.parametrize(("column_count", "expected"), [(90, 500_000), (1_000, 50_000)])
def test_default_capacity_is_smaller_for_wide_tables(column_count, expected):
    columns = [Column(f"c{index}") for index in range(column_count)]
    assert compute_default_capacity(columns) == expected


def test_sampling_is_reported_only_if_it_occurs(full_model, sampled_model):
    assert not any("sample" in note for note in full_model.notes)
    assert any("2,250 of" in note for note in sampled_model.notes)


@pytest.mark.parametrize("attribute", ["rows", "families", "attacks", "labels"])
def test_training_summary_describes_whole_input(attribute, full_model, sampled_model):
    assert getattr(sampled_model.training, attribute) == getattr(full_model.training, attribute)


def test_context_density_is_measured_before_sampling(full_model, sampled_model):
    assert sampled_model.windows == full_model.windows


def test_threshold_is_fitted_on_sampled_benign_rows(sampled_model):
    assert sampled_model.calibration.row_count == 2_250


def test_flow_rate_is_weighted(full_model, sampled_model):
    expected = full_model.held_out.benign_per_day
    assert sampled_model.held_out.benign_per_day == pytest.approx(expected, rel=0.05)


def test_held_out_class_proportions_are_weighted(sampled_model, flows):
    held_out = sampled_model.held_out
    attack_count = held_out.confusion["true_positives"] + held_out.confusion["false_negatives"]
    expected = flows["family"].count() / flows.height
    assert attack_count / held_out.rows == pytest.approx(expected, rel=0.15)


def test_held_out_interval_uses_effective_sample_size(sampled_model):
    # The width must reflect about 450 sampled benign rows, not the 3,300 that they represent.
    low, high = sampled_model.held_out.intervals["false_alarm_rate"]
    assert high - low > 0.008


def test_held_out_precision_interval_contains_estimate(sampled_model):
    low, high = sampled_model.held_out.intervals["precision"]
    assert low <= sampled_model.held_out.precision <= high


def test_scores_reflect_class_proportions_of_input():
    is_flood = pl.int_range(pl.len()) % 50 == 0
    rows = make_table(6_000, families=()).with_columns(
        label=pl.when(is_flood).then(pl.lit("flood")).otherwise("label")
    )
    model = flowvax.train(rows, 0.01, method="logistic", harden=False, hold_out=False, max_rows=400)
    assert model.score(rows)["score"].mean() == pytest.approx(0.02, abs=0.01)


def test_calibrate_samples_large_input(sample_calibrated_model):
    benign_count = (CALIBRATION_ROWS["label"] == "normal").sum()
    assert sample_calibrated_model.calibration.row_count == 300
    assert f"300 of {benign_count:,} benign rows" in sample_calibrated_model.notes[0]


def test_calibrate_reports_attack_count_of_whole_input(sample_calibrated_model):
    attack_count = (CALIBRATION_ROWS["label"] != "normal").sum()
    expected = f"{attack_count:,} rows that are not labelled benign"
    assert sample_calibrated_model.notes[1].startswith(expected)
