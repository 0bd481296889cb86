import inspect

import msgspec
import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.model.config import TrainingConfig
from tests.factories import FAST_TRAINING_OPTIONS, drop_labels, make_table

METHODS = ["hybrid", "forest", "immune", "tree", "logistic", "mlp"]
UNSEEN_FAMILY_ROWS = make_table(1000, 1, ["tunnel"])
PARTLY_LABELLED_ROWS = make_table(600).with_columns(pl.when(pl.int_range(600) >= 50).then("label"))


@pytest.fixture(scope="module")
def unseen_family_evaluation(table_model):
    return table_model.evaluate(UNSEEN_FAMILY_ROWS)


@pytest.fixture(scope="module")
def partly_labelled_model():
    return flowvax.train(PARTLY_LABELLED_ROWS, method="tree")


def test_keyword_defaults_match_training_config():
    parameters = inspect.signature(flowvax.train).parameters
    expected = msgspec.structs.asdict(TrainingConfig()) | {"attacker": None, "false_alarms": None}
    assert {name: parameters[name].default for name in expected} == expected


@pytest.mark.parametrize("function_name", ["train", "calibrate"])
def test_every_parameter_is_documented(function_name):
    function = getattr(flowvax, function_name)
    parameters = inspect.signature(function).parameters
    assert set(parameters) <= set(function.__doc__.splitlines())


def test_forest_misses_unseen_family():
    model = flowvax.train(make_table(2000), 0.01, method="forest", **FAST_TRAINING_OPTIONS)
    assert model.evaluate(UNSEEN_FAMILY_ROWS).recall < 0.3


def test_hybrid_detects_unseen_family(unseen_family_evaluation):
    assert not unseen_family_evaluation.families["tunnel"].seen
    assert unseen_family_evaluation.recall > 0.9


def test_hybrid_predicts_unknown_for_unseen_family(unseen_family_evaluation):
    tunnel = unseen_family_evaluation.families["tunnel"]
    assert tunnel.predicted_families["unknown"] > 0.95 * tunnel.detected


@pytest.mark.parametrize("method", METHODS)
def test_budget_holds_on_new_rows_with_high_recall(method):
    model = flowvax.train(
        make_table(3000), 0.05, method=method, hold_out=False, **FAST_TRAINING_OPTIONS
    )
    evaluation = model.evaluate(make_table(20_000, 1))
    assert evaluation.false_alarm_rate < 0.05 + 0.015  # three standard errors of the quantile
    assert evaluation.recall > 0.9


def test_threshold_counts_every_duplicate_benign_row():
    rows = make_table(600)
    rows = pl.concat([rows, *[rows.filter(label="normal").head(1)] * 250])
    model = flowvax.train(rows, 0.01, method="forest", **FAST_TRAINING_OPTIONS)
    assert model.calibration.row_count == (rows["label"] == "normal").sum()
    assert np.diff(model.calibration.cumulative_counts, prepend=0).max() > 250


def test_same_seed_gives_same_model_on_one_thread(table_model, monkeypatch):
    monkeypatch.setattr("flowvax.threads.get_thread_count", lambda _: 1)
    model = flowvax.train(make_table(2000), 0.01, seed=0, **FAST_TRAINING_OPTIONS)
    rows = make_table(300, 1)
    assert model.score(rows).equals(table_model.score(rows))


def test_different_seed_gives_different_model(table_model):
    model = flowvax.train(make_table(2000), 0.01, seed=1, **FAST_TRAINING_OPTIONS)
    rows = make_table(300, 1)
    assert not model.score(rows).equals(table_model.score(rows))


def test_unknown_labels_are_counted_in_training(partly_labelled_model):
    assert partly_labelled_model.training.rows["unknown"] == 50


def test_unknown_labels_are_counted_in_evaluation(partly_labelled_model):
    assert partly_labelled_model.evaluate(PARTLY_LABELLED_ROWS).unknown_rows == 50


def test_unknown_labels_are_excluded_from_calibration(partly_labelled_model):
    benign_count = partly_labelled_model.training.rows["benign"]
    assert partly_labelled_model.calibration.row_count == benign_count


def test_label_mapping_is_recorded(partly_labelled_model):
    assert partly_labelled_model.training.labels == {
        "normal": "benign",
        "flood": "flood",
        "probe": "probe",
        "(empty)": "unknown",
    }


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (
            make_table(200).filter(label="flood").with_columns(label=pl.lit(1)),
            {},
            "only one class, attack",
        ),
        (make_table(200, families=[]), {"method": "forest"}, "only one class, benign"),
        (make_table(200, families=[]), {"select": True}, "which --select needs"),
        (drop_labels(make_table(200)), {"method": "mlp"}, "no labels"),
        (make_table(6), {}, "at least 10"),
        (
            make_table(200).select("label", id=pl.int_range(200)),
            {},
            "no column that can be a feature",
        ),
        (make_table(200), {"features": "portable"}, "portable needs"),
        (make_table(200), {"split": "time"}, "needs a time"),
    ],
)
def test_unsuitable_data_is_rejected(rows, options, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.train(rows, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "magic"}, "'magic'; use one of"),
        ({"population": 0}, "population must be at least 2, got 0"),
        ({"generations": -1}, "generations must be at least 0, got -1"),
        ({"seed": -1}, "seed must be at least 0, got -1"),
        ({"max_rows": 99}, "--max-rows must be at least 100, got 99"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.train(make_table(200), **options)


@pytest.mark.parametrize("method", METHODS)
def test_tiny_degenerate_table_gives_valid_scores(method):
    rows = pl.DataFrame(
        {"x": [1.0] * 12 + [5.0], "empty": [None] * 13, "label": ["normal"] * 12 + ["dos"]}
    )
    scores = flowvax.train(rows, method=method, **FAST_TRAINING_OPTIONS).score(rows)["score"]
    assert scores.is_between(0, 1).all()
