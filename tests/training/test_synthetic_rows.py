"""The synthetic rows here are slightly changed real rows, as from a generator that memorizes."""

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

import flowvax
from flowvax.pipeline.writers import write_table
from tests import factories

MARKER = "flowvax_synthetic"
OPTIONS = {"false_alarms": 0.05, "method": "tree", "harden": False}


def make_random_rows(seed, row_count=600):
    """The labels are independent of the features, so the true recall equals the budget."""
    rng = np.random.default_rng(seed)
    rows = pl.DataFrame(rng.random((row_count, 3)), ["a", "b", "c"])
    return rows.with_columns(label=pl.Series(rng.choice(["normal", "flood"], row_count)))


REAL = make_random_rows(0)
SYNTHETIC = REAL.with_columns(pl.col("a") + 1e-5, **{MARKER: 1})
MIXED = pl.concat([REAL, SYNTHETIC], how="diagonal").sample(fraction=1, shuffle=True, seed=0)
ATTACK_COUNT = REAL.filter(label="flood").height


@pytest.fixture(scope="module")
def real_model():
    return flowvax.train(REAL, **OPTIONS)


@pytest.fixture(scope="module")
def mixed_model():
    return flowvax.train([REAL, SYNTHETIC], **OPTIONS)


def test_held_out_results_are_those_of_the_real_rows_alone(real_model, mixed_model):
    assert mixed_model.held_out.confusion == real_model.held_out.confusion


def test_threshold_is_from_real_benign_rows_alone(mixed_model):
    assert mixed_model.calibration.row_count == REAL.height - ATTACK_COUNT


def test_saved_model_is_fitted_on_synthetic_attacks(mixed_model):
    assert mixed_model.training.families == {"flood": 2 * ATTACK_COUNT}
    assert f"also fitted on {ATTACK_COUNT} synthetic attacks" in " ".join(mixed_model.notes)


def test_marker_is_never_a_feature():
    assert [column.name for column in flowvax.read(MIXED).profile.features] == ["a", "b", "c"]


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".jsonl", ".parquet"])
def test_evaluate_skips_synthetic_rows_in_each_output_format(real_model, suffix, tmp_path):
    path = tmp_path / f"rows{suffix}"
    write_table([MIXED], path)
    evaluation = real_model.evaluate(path)
    assert evaluation.rows == REAL.height
    assert "600 rows are synthetic" in evaluation.notes[0]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Boolean, pl.String])
def test_marker_is_recognized_in_other_types(real_model, dtype):
    rows = MIXED.with_columns(pl.col(MARKER).fill_null(0).cast(dtype))
    assert real_model.evaluate(rows).rows == REAL.height


def test_calibrate_skips_synthetic_rows(real_model):
    site = make_random_rows(1)
    calibrated = flowvax.calibrate(real_model, [SYNTHETIC, site])
    assert calibrated.calibration.row_count == site.filter(label="normal").height


def test_compare_skips_synthetic_rows():
    def compare_rows(rows):
        return flowvax.compare({"tree": DecisionTreeClassifier()}, rows, seeds=1).runs

    assert compare_rows([REAL, SYNTHETIC]) == compare_rows(REAL)


def test_training_on_synthetic_rows_alone_says_what_its_figures_mean():
    model = flowvax.train(SYNTHETIC, **OPTIONS)
    assert model.held_out.rows > 0
    assert "600 synthetic rows do not hold for real traffic" in model.notes[0]


def test_synthetic_benign_rows_are_not_fitted_on(real_model):
    model = flowvax.train([REAL, SYNTHETIC.filter(label="normal")], **OPTIONS)
    assert model.score(REAL)["score"].equals(real_model.score(REAL)["score"])


def test_score_keeps_every_row(real_model):
    assert real_model.score(MIXED).height == MIXED.height


def test_exported_flows_keep_the_marker():
    flows = factories.make_flows({"src_port": 1}, {"src_port": 2}, {"src_port": 3})
    flows = flows.with_columns(pl.Series(MARKER, [None, 1, None]))
    exported = pl.concat(flowvax.export(flows))
    assert sorted(exported.select("src_port", MARKER).rows()) == [(1, 0), (2, 1), (3, 0)]
