import polars as pl
import pytest

import flowvax
from flowvax.evaluation.overlap import compute_training_digests, find_training_rows
from flowvax.report.sections.evaluation import describe_evaluation
from tests import factories


@pytest.fixture(scope="module")
def training_rows():
    return factories.make_table(400)


@pytest.fixture(scope="module")
def new_rows():
    return factories.make_table(300, seed=1)


@pytest.fixture(scope="module")
def model(training_rows, tmp_path_factory):
    path = tmp_path_factory.mktemp("overlap") / "model.fvx"
    flowvax.train(training_rows, 0.05, method="tree", harden=False, hold_out=False).save(path)
    return flowvax.load(path)


def test_metrics_without_training_rows_are_those_of_the_new_rows(model, training_rows, new_rows):
    evaluation = model.evaluate(pl.concat([training_rows[:120], new_rows]))
    assert (evaluation.rows, evaluation.training_rows) == (420, 120)
    assert evaluation.without_training_rows.confusion == model.evaluate(new_rows).confusion
    assert "120 flows (28.57%) were also in training" in describe_evaluation(evaluation)


def test_new_rows_have_no_overlap(model, new_rows):
    evaluation = model.evaluate(new_rows)
    assert (evaluation.training_rows, evaluation.without_training_rows) == (0, None)


def test_training_rows_are_recognized_in_a_reordered_file(model, training_rows, tmp_path):
    training_rows.reverse().select(reversed(training_rows.columns)).write_csv(tmp_path / "rows.csv")
    evaluation = model.evaluate(tmp_path / "rows.csv")
    assert (evaluation.training_rows, evaluation.without_training_rows) == (400, None)


def test_calibrating_on_the_training_rows_keeps_the_out_of_fold_threshold(model, training_rows):
    calibrated = flowvax.calibrate(model, training_rows, trim="off")
    assert calibrated.calibration.levels.tolist() == model.calibration.levels.tolist()
    assert calibrated.threshold == model.threshold


def test_same_features_at_another_time_of_a_complete_log_are_new():
    flows = flowvax.read(flowvax.simulate(0, scale=0.01).head(50))
    digests = compute_training_digests(flows.frame, flows.profile)
    next_day = flows.frame.with_columns(pl.col("start").dt.offset_by("1d"))
    assert find_training_rows(flows.frame, flows.profile, digests).all()
    assert not find_training_rows(next_day, flows.profile, digests).any()
