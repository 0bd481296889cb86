import polars as pl
import pytest

import flowvax
from tests.factories import FAST_TRAINING_OPTIONS, make_table


def make_drifted_table(seed):
    return make_table(4000, seed).with_columns(pl.col("hops") * 3)


def train_forest(flows):
    return flowvax.train(flows, 0.01, method="forest", **FAST_TRAINING_OPTIONS)


DRIFTED_TEST_ROWS = make_drifted_table(seed=2)


@pytest.fixture(scope="module")
def calibrated_model(table_model):
    return flowvax.calibrate(table_model, make_drifted_table(seed=1))


@pytest.fixture(scope="module")
def evaluation_before(table_model):
    return table_model.evaluate(DRIFTED_TEST_ROWS)


@pytest.fixture(scope="module")
def evaluation_after(calibrated_model):
    return calibrated_model.evaluate(DRIFTED_TEST_ROWS)


@pytest.fixture(scope="module")
def many_host_flows():
    is_dns_or_flood = (pl.col("dst_port") == 53) | (pl.col("family") == "flood")
    return flowvax.simulate(0, 0.1).filter(is_dns_or_flood)


@pytest.fixture(scope="module")
def single_host_flows(many_host_flows):
    return many_host_flows.with_columns(
        src_ip=pl.when(label="benign").then(pl.lit("10.0.1.10")).otherwise("src_ip")
    )


@pytest.fixture(scope="module")
def single_host_model(single_host_flows):
    return train_forest(single_host_flows)


def test_calibrate_restores_budget_after_drift(evaluation_before, evaluation_after):
    assert evaluation_before.false_alarm_rate > 0.05
    assert evaluation_after.false_alarm_rate == pytest.approx(0.01, abs=0.007)


def test_calibrate_preserves_recall(evaluation_after):
    assert evaluation_after.recall > 0.9


def test_calibrate_resets_drift_baseline(evaluation_before, evaluation_after):
    assert list(evaluation_before.drift) == ["hops"]
    assert evaluation_after.drift == {}


def test_calibrate_preserves_scores(table_model, calibrated_model):
    expected = table_model.score(DRIFTED_TEST_ROWS)["score"]
    assert calibrated_model.score(DRIFTED_TEST_ROWS)["score"].equals(expected)


def test_calibrate_discards_held_out_metrics(table_model, calibrated_model):
    assert table_model.held_out is not None
    assert calibrated_model.held_out is None


def test_calibrate_rejects_too_few_benign_rows(table_model):
    with pytest.raises(flowvax.InputError, match="has 9 benign rows"):
        flowvax.calibrate(table_model, make_table(9, families=[]))


def test_calibrate_rejects_invalid_trim_mode(table_model):
    with pytest.raises(flowvax.InputError, match=r"trim.*'maybe'"):
        flowvax.calibrate(table_model, make_table(100), trim="maybe")


def test_log_of_many_hosts_gets_no_threshold_margin(many_host_flows):
    assert train_forest(many_host_flows).calibration.min_threshold == 0


def test_log_of_one_host_gets_threshold_margin(single_host_model):
    assert 0 < single_host_model.calibration.min_threshold == single_host_model.threshold


def test_threshold_margin_is_reported(single_host_model):
    assert any("few hosts" in note for note in single_host_model.notes)


def test_calibrate_removes_threshold_margin(single_host_model, single_host_flows):
    calibrated = flowvax.calibrate(single_host_model, single_host_flows)
    assert calibrated.threshold < single_host_model.threshold
