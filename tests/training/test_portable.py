import numpy as np
import polars as pl
import pytest

import flowvax

FAST_OPTIONS = {"features": "portable", "method": "tree", "harden": False, "hold_out": False}
BUDGET = 0.05


def make_rows(row_count, seed):
    """Return simulated flows in which the port separates the classes, and the sizes overlap."""
    rng = np.random.default_rng(seed)
    is_attack = rng.random(row_count) < 0.3
    return pl.DataFrame(
        {
            "duration": rng.exponential(2, row_count),
            "dst_port": np.where(is_attack, 22, rng.choice([80, 443], row_count)),
            "protocol": rng.choice([6, 17], row_count),
            "src_packets": rng.integers(2, 9, row_count),
            "dst_packets": rng.integers(2, 9, row_count),
            "src_bytes": 400 + rng.lognormal(5 + 2 * is_attack, 1).astype(int),
            "dst_bytes": rng.integers(400, 900, row_count),
            "label": np.where(is_attack, "guessing", "benign"),
        }
    )


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("portable") / "model.fvx"
    flowvax.train(make_rows(2_000, 0), BUDGET, **FAST_OPTIONS).save(path)
    return flowvax.load(path)


@pytest.fixture(scope="module")
def test_rows():
    return make_rows(2_000, 1)


@pytest.mark.parametrize("missing", [["dst_port"], ["protocol"], ["dst_port", "protocol"]])
def test_model_keeps_its_budget_without_optional_columns(model, test_rows, missing):
    evaluation = model.evaluate(test_rows.drop(missing))
    assert evaluation.false_alarm_rate < 1.5 * BUDGET
    assert evaluation.recall > 0.25
    assert all(repr(name) in evaluation.notes[0] for name in missing)


def test_port_is_used_where_both_sides_have_it(model, test_rows):
    assert model.evaluate(test_rows.drop("protocol")).recall == 1


def test_public_data_sets_run_in_every_direction(shared):
    names = [
        "cicids2017/mlcve79_10labels.csv.gz",
        "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
        "netflow-v2/NF-BoT-IoT-v2_reduced.csv.gz",
    ]
    tables = [pl.read_csv(shared / "data" / name, infer_schema=False) for name in names]
    samples = [table.sample(4_000, seed=0) for table in tables]
    omitted = [
        [model.select_for_input(flowvax.read(rows)).omitted_columns for rows in samples]
        for model in (flowvax.train(rows, BUDGET, **FAST_OPTIONS) for rows in samples)
    ]
    assert omitted == [
        [(), ("dst_port",), ()],
        [("protocol",), (), ()],
        [("protocol",), ("dst_port",), ()],
    ]


def test_empty_column_counts_as_missing(model, test_rows):
    exported = test_rows.with_columns(dst_port=pl.lit(None, pl.Int64))
    assert model.score(exported)["score"].equals(model.score(test_rows.drop("dst_port"))["score"])


def test_column_that_is_empty_in_training_is_no_feature():
    rows = make_rows(300, 0).with_columns(dst_port=pl.lit(None, pl.Int64))
    assert "dst_port" not in flowvax.train(rows, **FAST_OPTIONS).encoder.feature_slices


def test_calibrate_adapts_the_version_that_the_site_needs(model, test_rows):
    site_rows = test_rows.drop("dst_port")
    calibrated = flowvax.calibrate(model, site_rows, false_alarms=0.2)
    assert calibrated.omitted_columns == ("dst_port",)
    assert 0.1 < calibrated.evaluate(site_rows).false_alarm_rate <= 0.2


def test_error_names_essential_columns_and_does_not_advise_portable(model, test_rows):
    with pytest.raises(flowvax.InputError, match="needs: 'duration'") as error:
        model.score(test_rows.drop("duration", "dst_port"))
    assert "--features portable" not in str(error.value)
