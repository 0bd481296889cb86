"""What each protocol trains and tests on, and the optional measurements."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

import flowvax
from flowvax.schema.flow import PORTABLE_FEATURES
from tests import factories
from tests.comparison import estimators

ROWS = factories.make_table(1_000, families=("flood", "probe", "tunnel"))
OTHER_ROWS = factories.make_table(2_000, seed=1)
MODELS = {"logistic": LogisticRegression()}


def make_random_duplicates():
    """Return rows with random labels, each four times, so that only memorizing can detect."""
    rows = factories.make_table(400)
    return pl.concat([rows.with_columns(pl.col("label").shuffle(0))] * 4)


@pytest.mark.parametrize("has_counter", [False, True])
def test_duplicates_do_not_reward_memorizing(has_counter):
    rows = make_random_duplicates()
    if has_counter:
        rows = rows.with_columns(extra=pl.int_range(pl.len()))
    (run,) = flowvax.compare({"nearest": KNeighborsClassifier(3)}, rows, seeds=1).runs
    assert run.roc_auc < 0.7
    assert run.test_row_count == pytest.approx(rows.height / 5, rel=0.05)


def test_copy_of_the_label_is_no_feature_of_any_model():
    rows = make_random_duplicates().with_columns(extra=(pl.col("label") != "normal").cast(int))
    comparison = flowvax.compare({"bayes": GaussianNB(), "tree": "tree"}, rows, seeds=1)
    assert [run.roc_auc < 0.7 for run in comparison.runs] == [True, True]
    assert any("can leak the label" in note and "extra" in note for note in comparison.notes)


def test_all_models_are_fitted_on_the_same_matrix():
    fits = estimators.RecordingClassifier.fits
    fits.clear()
    models = {name: estimators.RecordingClassifier() for name in "ab"}
    flowvax.compare(models, ROWS, seeds=1)
    assert len(fits) == 12
    for (first, _), (second, _) in zip(fits[:6], fits[6:], strict=True):
        np.testing.assert_array_equal(first, second)


def test_rows_with_an_unknown_label_are_counted():
    rows = ROWS.with_columns(label=pl.when(pl.int_range(pl.len()) >= 25).then("label"))
    comparison = flowvax.compare(MODELS, rows, seeds=1)
    assert comparison.runs[0].training_row_count + comparison.runs[0].test_row_count == 975
    assert any(note.startswith("25 rows") for note in comparison.notes)


def test_unseen_family_is_absent_from_training():
    fits = estimators.RecordingClassifier.fits
    fits.clear()
    comparison = flowvax.compare(
        {"model": estimators.RecordingClassifier()}, ROWS, "unseen-family", seeds=1
    )
    assert [run.split for run in comparison.runs] == ["flood", "probe", "tunnel"]
    for run, (_, y) in zip(comparison.runs, fits[5::6], strict=True):
        assert list(run.family_recalls) == [run.split]
        assert y.sum() == (~ROWS["label"].is_in(["normal", run.split])).sum()


def test_unseen_families_count_equally_in_the_mean():
    rows = ROWS.filter((pl.col("label") != "flood") | (pl.int_range(pl.len()) < 200))
    models = {"detector": estimators.RecordingDetector()}
    comparison = flowvax.compare(models, rows, "unseen-family", 1, 0.05)
    assert comparison.summary[0].recall == pytest.approx(
        np.mean([run.recall for run in comparison.runs])
    )


@pytest.fixture(scope="module")
def temporal_run():
    """In the last quarter of the time, floods look like benign rows."""
    index = pl.int_range(pl.len())
    rows = factories.make_table(2_000, families=["flood"]).with_columns(
        timestamp=datetime(2024, 1, 1, tzinfo=UTC) + index * timedelta(minutes=10),
        size=pl.when(index >= 1_500).then(pl.col("size").clip(upper_bound=400)).otherwise("size"),
    )
    shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
    return flowvax.compare(MODELS, shuffled, "temporal", 1, 0.02).runs[0]


def test_temporal_protocol_tests_on_the_later_half(temporal_run):
    assert temporal_run.test_row_count == 1_000
    assert temporal_run.periods[0].start == "2024-01-07T22:40:00Z"


def test_recall_over_time_shows_the_drift(temporal_run):
    recalls = [period.recall for period in temporal_run.periods]
    assert min(recalls[:5]) > 0.9
    assert max(recalls[5:]) < 0.1
    expected_area = sum(recalls[i] + recalls[i + 1] for i in range(9)) / 18
    assert temporal_run.area_under_time == pytest.approx(expected_area)


def test_cross_dataset_tests_on_each_further_input():
    inputs = [ROWS, factories.make_table(200, 1), factories.make_table(300, 2)]
    comparison = flowvax.compare(MODELS, inputs, "cross-dataset", seeds=1)
    assert [run.test_row_count for run in comparison.runs] == [200, 300]
    assert len({run.split for run in comparison.runs}) == 2


@pytest.mark.parametrize(("keep_duplicates", "expected_count"), [(False, 200), (True, 250)])
def test_training_rows_in_the_test_set_are_counted(keep_duplicates, expected_count):
    test_rows = pl.concat([factories.make_table(200, 1), ROWS[:50]])
    comparison = flowvax.compare(
        MODELS, ROWS, seeds=1, test=test_rows, keep_duplicates=keep_duplicates
    )
    assert comparison.runs[0].test_row_count == expected_count
    assert any("50 of 250 test rows" in note for note in comparison.notes)


def test_data_sets_of_different_formats_use_portable_features(shared):
    comparison = flowvax.compare(
        {"bayes": GaussianNB()},
        shared / "data/cicids2017/mlcve79_10labels.csv.gz",
        seeds=1,
        test=factories.make_evadable_flows(300),
        max_rows=1_000,
    )
    assert comparison.runs[0].test_row_count == 300
    assert "src_bytes" in comparison.datasets[0].features
    assert set(comparison.datasets[0].features) <= set(PORTABLE_FEATURES)


def test_sampled_input_is_weighted_to_the_whole():
    rows = pl.concat([factories.make_table(3_000, families=["flood"]), ROWS.filter(label="tunnel")])
    (run,) = flowvax.compare(
        {"detector": estimators.RecordingDetector()},
        rows,
        seeds=1,
        max_rows=800,
        exclude="hops",
        false_alarms=0.05,
    ).runs
    recalls = run.family_recalls
    assert recalls["flood"] - recalls["tunnel"] > 0.2
    assert run.recall == pytest.approx(0.9 * recalls["flood"] + 0.1 * recalls["tunnel"], abs=0.02)


@pytest.fixture(scope="module")
def attacked_run():
    flows = factories.make_evadable_flows(600, overlap=True)
    return flowvax.compare(
        {"bayes": GaussianNB()},
        flows,
        seeds=1,
        false_alarms=0.02,
        evasion=True,
        poisoning=True,
        timing=True,
    ).runs[0]


def test_evasion_lowers_the_recall_of_an_unhardened_model(attacked_run):
    assert attacked_run.evasion_recall < 0.5 < attacked_run.recall


def test_poisoned_labels_raise_the_threshold(attacked_run):
    assert attacked_run.poisoned_recall < attacked_run.recall
    assert attacked_run.poisoned_false_alarm_rate <= attacked_run.false_alarm_rate


def test_times_are_recorded_only_on_request(attacked_run):
    assert None not in (attacked_run.fit_seconds, attacked_run.score_seconds)
    (run,) = flowvax.compare(MODELS, ROWS, seeds=1).runs
    assert (run.fit_seconds, run.score_seconds) == (None, None)


def test_poisoning_rate_of_zero_changes_nothing():
    (run,) = flowvax.compare(MODELS, ROWS, seeds=1, poisoning_rate=0).runs
    assert run.poisoned_recall == run.recall > 0


def test_hidden_attacks_are_a_fraction_of_the_benign_training_rows():
    models = {"isolation": IsolationForest(n_estimators=2)}
    (run,) = flowvax.compare(models, ROWS, seeds=1, test=OTHER_ROWS, hidden_attacks="10%").runs
    assert run.training_row_count == round(1.1 * ROWS.filter(label="normal").height)


def test_unlabelled_training_gives_a_classifier_no_attack():
    (failure,) = flowvax.compare(MODELS, ROWS, seeds=1, hidden_attacks=0.1).failures
    assert "have no attacks" in failure.error


def test_method_trains_without_labels():
    (run,) = flowvax.compare(["hybrid"], ROWS, seeds=1, false_alarms=0.05, unlabelled=True).runs
    assert run.unknown_family_rate == 1


def test_recalibration_restores_the_budget_after_drift():
    drifted = OTHER_ROWS.with_columns(pl.col("size") * 3)
    (run,) = flowvax.compare(
        MODELS, ROWS, seeds=1, false_alarms=0.05, test=drifted, recalibrate=True
    ).runs
    assert run.false_alarm_rate > 0.2
    assert run.recalibrated_false_alarm_rate == pytest.approx(0.05, abs=0.03)
    assert run.test_row_count == drifted.height - drifted.filter(label="normal").height // 2


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"hidden_attacks": "many"}, "hidden_attacks must be a fraction"),
        ({"poisoning_rate": 2}, "poisoning_rate must be at least 0 and below 1"),
        ({"unlabelled": True, "poisoning": True}, "needs hidden_attacks instead"),
    ],
)
def test_invalid_label_options_are_refused(options, expected_message):
    with pytest.raises(flowvax.InputError, match=expected_message):
        flowvax.compare(MODELS, ROWS, **options)


def test_attacks_left_out_of_unlabelled_training_leave_no_host_context():
    def compute_threshold(flows):
        models = {"isolation": IsolationForest(n_estimators=2)}
        test = flowvax.simulate(1, 0.02)
        return flowvax.compare(models, flows, seeds=1, test=test, unlabelled=True).runs[0].threshold

    flows = flowvax.simulate(0, 0.02)
    assert compute_threshold(flows) == compute_threshold(flows.filter(label="benign"))
