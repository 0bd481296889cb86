import numpy as np
import polars as pl
import pytest

import flowvax
from tests.factories import drop_labels, make_table

CLEAN_ROWS = drop_labels(make_table(6000, families=[]))
ATTACK_ROWS = drop_labels(make_table(400, 2, ["tunnel"]).filter(label="tunnel").head(60))
CONTAMINATED_ROWS = pl.concat([CLEAN_ROWS, ATTACK_ROWS]).sample(fraction=1, shuffle=True, seed=0)
TEST_ROWS = make_table(4000, 1, ["tunnel"])


def train_model(rows, trim="auto"):
    return flowvax.train(rows, 0.001, hold_out=False, trim=trim)


def has_trimmed_rows(model):
    return any("on condition" in note for note in model.notes)


def measure_recall(model):
    return model.evaluate(TEST_ROWS).recall


def make_table_with_outlier_cluster(cluster_offsets_seconds):
    """Return 6,000 normal rows, one per second, and a tight cluster of 60 outliers."""
    rng = np.random.default_rng(0)
    cluster = rng.normal(0, 0.02, (60, 12)) + 2.4
    values = np.vstack([rng.normal(size=(6000, 12)), cluster]) / 10
    offsets = np.append(np.arange(6000), cluster_offsets_seconds)
    rows = pl.DataFrame(values, list("abcdefghijkl"))
    return rows.with_columns(timestamp=1_700_000_000 + offsets)


@pytest.fixture(scope="module")
def clean_model():
    return train_model(CLEAN_ROWS)


def test_unlabelled_input_is_reported_as_anomaly_detection(clean_model):
    assert "no labels, so this is an anomaly detector" in clean_model.notes[0]


def test_budget_is_called_alert_rate_without_labels(clean_model):
    assert clean_model.budget_name == "alert rate"


def test_anomaly_detector_predicts_no_families(clean_model):
    assert set(clean_model.score(TEST_ROWS)["family"]) == {None, "unknown"}


def test_clean_traffic_is_not_trimmed(clean_model):
    assert clean_model.calibration.row_count == CLEAN_ROWS.height
    assert not has_trimmed_rows(clean_model)


def test_anomaly_detector_keeps_budget(clean_model):
    assert clean_model.evaluate(TEST_ROWS).false_alarm_rate < 0.004


def test_train_trims_unlabelled_attacks(clean_model):
    model = train_model(CONTAMINATED_ROWS)
    assert has_trimmed_rows(model)
    assert measure_recall(model) >= 0.9 * measure_recall(clean_model) > 0.8


def test_unlabelled_attacks_lower_recall_in_train_with_trim_off():
    assert measure_recall(train_model(CONTAMINATED_ROWS, trim="off")) < 0.2


def test_calibrate_trims_unlabelled_attacks(clean_model):
    model = flowvax.calibrate(clean_model, CONTAMINATED_ROWS)
    assert has_trimmed_rows(model)
    assert measure_recall(model) >= 0.9 * measure_recall(clean_model)


def test_unlabelled_attacks_lower_recall_in_calibrate_with_trim_off(clean_model):
    assert measure_recall(flowvax.calibrate(clean_model, CONTAMINATED_ROWS, trim="off")) < 0.3


def test_attacks_in_benign_only_table_are_trimmed(clean_model):
    model = train_model(CONTAMINATED_ROWS.with_columns(label=pl.lit("normal")))
    assert measure_recall(model) >= 0.9 * measure_recall(clean_model)


def test_cluster_of_five_percent_is_trimmed(clean_model):
    attacks = drop_labels(make_table(1200, 2, ["tunnel"]).filter(label="tunnel").head(300))
    model = train_model(pl.concat([CLEAN_ROWS, attacks]))
    assert measure_recall(model) >= 0.9 * measure_recall(clean_model)


def test_small_service_is_not_trimmed_if_other_services_differ_as_much():
    rng = np.random.default_rng(0)
    services = rng.choice(4, 3000, p=[0.4, 0.3, 0.29, 0.01])
    values = np.eye(4).repeat(3, axis=1)[services] + rng.normal(0, 0.15, (3000, 12))
    assert not has_trimmed_rows(train_model(pl.DataFrame(values, list("abcdefghijkl"))))


def test_outlier_cluster_in_one_burst_is_trimmed():
    assert has_trimmed_rows(train_model(make_table_with_outlier_cluster(3000 + np.arange(60))))


def test_outlier_cluster_that_recurs_throughout_is_not_trimmed():
    assert not has_trimmed_rows(train_model(make_table_with_outlier_cluster(100 * np.arange(60))))


def make_table_with_services(sweep_row_count, sweep_service_count):
    """Return 3,000 rows of four services, and then a cluster that is no farther from them."""
    rng = np.random.default_rng(0)
    clusters = np.append(rng.choice(4, 3000), np.full(sweep_row_count, 4))
    values = np.eye(5).repeat(3, axis=1)[clusters] + rng.normal(0, 0.1, (len(clusters), 15))
    services = np.where(clusters < 4, clusters, 4 + rng.choice(sweep_service_count, len(clusters)))
    rows = pl.DataFrame(values, list("abcdefghijklmno"))
    return rows.with_columns(service="s" + pl.Series(services).cast(pl.String))


@pytest.mark.parametrize("sweep_row_count", [150, 1000])
def test_sweep_of_services_is_trimmed_at_any_size(sweep_row_count):
    rows = make_table_with_services(sweep_row_count, sweep_service_count=40)
    alerts = train_model(rows).score(rows)["alert"]
    assert alerts[3000:].mean() > 0.95
    assert alerts[:3000].mean() < 0.03


def test_large_cluster_of_one_service_is_not_trimmed():
    assert not has_trimmed_rows(train_model(make_table_with_services(1000, sweep_service_count=1)))


def test_services_that_are_independent_of_the_numbers_are_no_sweep():
    rows = make_table_with_services(0, sweep_service_count=1)
    services = pl.Series(np.random.default_rng(0).choice(40, rows.height)).cast(pl.String)
    assert not has_trimmed_rows(train_model(rows.with_columns(service="s" + services)))
