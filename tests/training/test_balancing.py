from dataclasses import dataclass, field

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.detectors.forest.pool import TreePool
from flowvax.features.encoder import Encoder
from flowvax.model.threshold import ConformalThreshold
from tests.factories import FAST_TRAINING_OPTIONS, make_table

# The stub GAN puts this value in the column `wait`, so its rows can be recognized after encoding.
SENTINEL = -777.0


def make_table_with_rare_family(rare_count, hops_offset, seed=0):
    """A larger `hops_offset` separates the family "rare" more clearly from benign rows."""
    rare_rows = make_table(rare_count, seed + 50, []).with_columns(
        pl.col("hops") + hops_offset, label=pl.lit("rare")
    )
    return pl.concat([make_table(2500, seed), rare_rows])


OVERLAPPING_ROWS = make_table_with_rare_family(40, hops_offset=3)


@dataclass
class TrainingTrace:
    """What each stage of one training run received. Each list of counts has one entry per call."""

    model: flowvax.Model | None = None
    gan_inputs: list[pl.DataFrame] = field(default_factory=list)
    synthetic_fitted_counts: list[int] = field(default_factory=list)
    synthetic_validated_counts: list[int] = field(default_factory=list)
    synthetic_predicted_counts: list[int] = field(default_factory=list)
    synthetic_encoder_counts: list[int] = field(default_factory=list)
    calibration_row_counts: list[int] = field(default_factory=list)
    held_out_row_indices: list[int] = field(default_factory=list)


def count_synthetic_rows(X):
    """Only SENTINEL is encoded far below the range of the real rows."""
    return int((np.asarray(X) < -0.5).any(axis=1).sum())


def trace_training(rows, balance):
    """Train a forest with a stub GAN, and record the rows that each stage receives."""
    trace = TrainingTrace()

    def generate_sentinel_rows(attack_rows, benign_rows, columns, row_counts, seed):
        trace.gan_inputs.append(attack_rows)
        rare_rows = attack_rows.filter(_family="rare")
        sample = rare_rows.sample(row_counts["rare"], with_replacement=True, seed=0)
        return sample.with_columns(wait=SENTINEL)

    def record_pool(pool, matrix, *args, **kwargs):
        trace.synthetic_fitted_counts.append(count_synthetic_rows(matrix.X))

    def record_validation(pool, indices, *args, **kwargs):
        X = pool.training_matrix.X[indices]
        trace.synthetic_validated_counts.append(count_synthetic_rows(X))

    def record_prediction(forest, X):
        trace.synthetic_predicted_counts.append(count_synthetic_rows(X))

    def record_encoder_fit(rows, columns):
        trace.synthetic_encoder_counts.append((rows["wait"] == SENTINEL).sum())

    def record_calibration(scores, budget):
        trace.calibration_row_counts.append(len(scores))

    def record_held_out_rows(model, rows):
        trace.held_out_row_indices.extend(rows["_row"])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flowvax.training.balancing.oversample_families", generate_sentinel_rows)
        attach_spy(patch, TreePool, "__init__", record_pool)
        attach_spy(patch, TreePool, "find_leaves", record_validation)
        attach_spy(patch, flowvax.CompiledForest, "predict_proba", record_prediction)
        attach_spy(patch, Encoder, "fit", record_encoder_fit)
        attach_spy(patch, ConformalThreshold, "fit", record_calibration)
        attach_spy(patch, flowvax.Model, "predict_rows", record_held_out_rows)
        trace.model = flowvax.train(
            rows, 0.01, method="forest", balance=balance, **FAST_TRAINING_OPTIONS
        )
    return trace


def attach_spy(patch, owner, method_name, callback):
    original = getattr(owner, method_name)

    def wrapper(*args, **kwargs):
        callback(*args, **kwargs)
        return original(*args, **kwargs)

    patch.setattr(owner, method_name, wrapper)


def evaluate_logistic_model(balance):
    rows = make_table_with_rare_family(30, hops_offset=14)
    model = flowvax.train(rows, 0.02, method="logistic", balance=balance, hold_out=False)
    return model.evaluate(make_table_with_rare_family(400, hops_offset=14, seed=1))


def count_correct_rare_predictions(evaluation):
    return evaluation.families["rare"].predicted_families.get("rare", 0)


@pytest.fixture(scope="module")
def traces():
    return {balance: trace_training(OVERLAPPING_ROWS, balance) for balance in ("gan", "auto")}


@pytest.fixture(params=["gan", "auto"])
def trace(request, traces):
    return traces[request.param]


@pytest.fixture(scope="module")
def logistic_evaluations():
    modes = ("none", "weights", "gan", "auto")
    return {balance: evaluate_logistic_model(balance) for balance in modes}


def test_forest_is_fitted_on_synthetic_rows(trace):
    assert max(trace.synthetic_fitted_counts) > 0


def test_synthetic_rows_are_never_validated_or_predicted(trace):
    assert set(trace.synthetic_validated_counts) == {0}
    assert set(trace.synthetic_predicted_counts) == {0}


def test_encoder_is_not_fitted_on_synthetic_rows(trace):
    assert set(trace.synthetic_encoder_counts) == {0}


def test_threshold_is_fitted_on_real_benign_rows_only(trace):
    assert trace.calibration_row_counts[-1] == (OVERLAPPING_ROWS["label"] == "normal").sum()


def test_held_out_metrics_count_real_test_rows_only(trace):
    assert len(trace.held_out_row_indices) == trace.model.held_out.rows


def test_gan_imitates_attack_rows_only(trace):
    assert set(pl.concat(trace.gan_inputs)["_label"]) == {"attack"}


def test_gan_is_not_trained_on_held_out_rows(trace):
    assert not set(pl.concat(trace.gan_inputs)["_row"]) & set(trace.held_out_row_indices)


def test_auto_skips_gan_if_rare_family_is_detected():
    trace = trace_training(make_table_with_rare_family(40, hops_offset=500), "auto")
    assert trace.model.training.balancing.choice == "none"
    assert trace.gan_inputs == []


def test_auto_tries_gan_if_rare_family_is_missed(traces):
    assert list(traces["auto"].model.training.balancing.scores) == ["none", "weights", "gan"]


@pytest.mark.parametrize("balance", ["none", "weights", "gan", "auto"])
def test_balancing_keeps_false_alarm_budget(balance, logistic_evaluations):
    assert logistic_evaluations[balance].false_alarm_rate < 0.035


@pytest.mark.parametrize("balance", ["weights", "gan"])
def test_balancing_improves_prediction_of_rare_family(balance, logistic_evaluations):
    unbalanced_count = count_correct_rare_predictions(logistic_evaluations["none"])
    assert count_correct_rare_predictions(logistic_evaluations[balance]) > unbalanced_count


def test_auto_is_no_worse_than_no_balancing(logistic_evaluations):
    unbalanced_count = count_correct_rare_predictions(logistic_evaluations["none"])
    assert count_correct_rare_predictions(logistic_evaluations["auto"]) >= unbalanced_count
