from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest

import flowvax
from flowvax.evaluation.accumulator import MetricsAccumulator
from flowvax.evaluation.refit import extend_intervals
from tests.factories import FAST_TRAINING_OPTIONS, NOON, make_table


def evaluate_alerts(is_alert, is_attack=True, **columns):
    """Evaluate rows whose further `columns` are a feature `x`, or a time `start`."""
    rows = pl.DataFrame({"alert": is_alert, **columns}).with_columns(
        _label=pl.when(is_attack).then(pl.lit("attack")).otherwise(pl.lit("benign")),
        _family=pl.when(is_attack).then(pl.lit("scan")),
        _attack=pl.when(is_attack).then(pl.lit("scan")),
        score=pl.col("alert").cast(pl.Float64),
        family=pl.when("alert").then(pl.lit("scan")),
    )
    accumulator = MetricsAccumulator("start", ["x"])
    accumulator.add_batch(rows, rows.select("score", "alert", "family"))
    return accumulator.compute_evaluation(0.01, ["scan"], ["scan"])


def make_burst_times(burst_indices):
    return [NOON + timedelta(minutes=10 * int(index)) for index in burst_indices]


def evaluate_recall(recall):
    return evaluate_alerts(np.arange(200) < 200 * recall)


def test_independent_rows_get_wilson_interval():
    expected = binomtest(180, 200).proportion_ci(method="wilson")
    assert evaluate_recall(0.9).intervals["recall"] == pytest.approx(tuple(expected))


def test_duplicates_do_not_narrow_interval():
    x = np.arange(50).repeat(100)
    expected = binomtest(45, 50).proportion_ci(method="wilson")
    assert evaluate_alerts(x < 45, x=x).families["scan"].interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("metric", "is_attack", "true_rate"), [("recall", True, 0.9), ("false_alarm_rate", False, 0.02)]
)
def test_interval_covers_rate_of_bursts(metric, is_attack, true_rate):
    covered_count = 0
    for seed in range(30):
        rng = np.random.default_rng(seed)
        bursts = np.arange(25).repeat(rng.geometric(1 / 40, 25))
        burst_rates = rng.beta(true_rate / 2, (1 - true_rate) / 2, 25)
        is_alert = rng.random(len(bursts)) < burst_rates[bursts]
        evaluation = evaluate_alerts(is_alert, is_attack, start=make_burst_times(bursts))
        low, high = evaluation.intervals[metric]
        covered_count += low <= true_rate <= high
    assert covered_count >= 27


def test_bursts_hardly_widen_interval_of_independent_outcomes():
    is_alert = np.random.default_rng(0).random(4000) < 0.9
    in_bursts = evaluate_alerts(is_alert, start=make_burst_times(np.arange(4000) // 20))
    independent_width = np.ptp(evaluate_alerts(is_alert).intervals["recall"])
    assert np.ptp(in_bursts.intervals["recall"]) < 1.2 * independent_width


@pytest.mark.parametrize("error_rate", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("row_count", [7, 300])
def test_every_interval_holds_its_estimate(error_rate, row_count):
    is_attack = np.arange(row_count) % 3 == 0
    is_error = np.random.default_rng(0).random(row_count) < error_rate
    evaluation = evaluate_alerts(is_attack ^ is_error, pl.Series(is_attack))
    for name, interval in evaluation.intervals.items():
        estimate = getattr(evaluation, name)
        assert (interval is None) == (estimate is None)
        if interval is not None:
            assert interval[0] <= estimate <= interval[1]


def test_result_without_errors_has_intervals_of_positive_width():
    is_attack = np.arange(100) < 30
    evaluation = evaluate_alerts(is_attack, pl.Series(is_attack))
    assert all(low < high for low, high in filter(None, evaluation.intervals.values()))


@pytest.mark.parametrize(("final_recall", "changes"), [(0.3, [-0.3, 0]), (0.8, [0, 0.2])])
def test_interval_extends_by_change_of_refit(final_recall, changes):
    held_out = evaluate_recall(0.55)
    extended = extend_intervals(held_out, evaluate_recall(0.6), evaluate_recall(final_recall))
    expected = np.add(held_out.intervals["recall"], changes)
    assert extended.intervals["recall"] == pytest.approx(expected)
    assert extended.families["scan"].interval == pytest.approx(expected)


def test_held_out_interval_covers_saved_model_with_unstable_threshold():
    def make_overlapping_rows(row_count, seed):
        rows = make_table(row_count, seed)
        noise = np.random.default_rng([seed, 1]).lognormal(0, 0.7, (2, row_count))
        return rows.with_columns(pl.col("size") * noise[0], pl.col("wait") * noise[1])

    test_rows = make_overlapping_rows(10_000, 99)
    covered_count = 0
    for seed in range(8):
        rows = make_overlapping_rows(2500, seed)
        model = flowvax.train(rows, method="forest", harden=False, **FAST_TRAINING_OPTIONS)
        low, high = model.held_out.intervals["recall"]
        covered_count += low <= model.evaluate(test_rows).recall <= high
    assert covered_count >= 7
