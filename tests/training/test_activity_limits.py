from datetime import timedelta

import polars as pl
import pytest

import flowvax
from flowvax.auditing.model_target import ModelTarget
from flowvax.features.encoder import NumericScaler
from tests.factories import make_flows

UNANSWERED = {"dst_packets": 0, "dst_bytes": 0, "state": "S0"}
WEB_SERVER = "10.0.0.4"
SCANNER = "203.0.113.250"


def simulate_day(seed, scale):
    return flowvax.simulate(seed, scale, attacks=False).drop("label", "family")


def add_flows(day, flows, hour):
    """Return `day` followed by `flows`, which are shifted to begin at `hour` of that day."""
    offset = day["start"].min() + timedelta(hours=hour) - flows["start"].min()
    flows = flows.with_columns(pl.col("start") + offset, origin=pl.lit("simulated"))
    return pl.concat([day, flows], how="diagonal_relaxed").select(day.columns)


def make_port_scan(port_count):
    endpoints = {"src_ip": SCANNER, "dst_ip": WEB_SERVER}
    return make_flows(
        *(UNANSWERED | endpoints | {"at": i / 5, "dst_port": 1000 + i} for i in range(port_count))
    )


def measure_recall(model, day, attack):
    return model.score(add_flows(day, attack, hour=12))["alert"].tail(attack.height).mean()


def train_model(flows, **options):
    return flowvax.train(flows, hold_out=False, **options)


@pytest.fixture(scope="module")
def quiet_day():
    return simulate_day(0, scale=0.2)


@pytest.fixture(scope="module")
def next_day():
    return simulate_day(1, scale=0.2)


@pytest.fixture(scope="module")
def site_model(quiet_day):
    return train_model(quiet_day)


def test_day_five_times_as_busy_stays_near_the_budget(site_model):
    assert site_model.score(simulate_day(1, scale=1))["alert"].mean() < 0.003


def test_clean_log_is_not_trimmed(site_model):
    assert site_model.suspects.is_empty()


def test_port_scan_is_flagged(site_model, next_day):
    assert measure_recall(site_model, next_day, make_port_scan(400)) > 0.85


def test_flood_of_answered_flows_is_flagged(site_model, next_day):
    web_flows = next_day.filter(dst_ip=WEB_SERVER, state="SF").head(400)
    flood = web_flows.with_columns(
        start=pl.col("start").min() + pl.duration(milliseconds=20 * pl.int_range(pl.len())),
        src_ip=pl.format("192.0.2.{}", pl.int_range(pl.len()) % 250),
    )
    assert measure_recall(site_model, next_day, flood) > 0.8


def test_answered_flows_of_a_scanned_server_are_not_flagged(site_model, next_day):
    flows = add_flows(next_day, make_port_scan(100), hour=12)
    alerts = site_model.score(flows)["alert"]
    is_answered = (flows["dst_ip"] == WEB_SERVER) & (flows["state"] == "SF")
    assert alerts.filter(is_answered).mean() < 0.01


def test_scan_in_the_training_log_does_not_mask_later_scans(quiet_day, next_day):
    model = train_model(add_flows(quiet_day, make_port_scan(60), hour=3))
    assert set(model.suspects["src_ip"]) == {SCANNER}
    assert measure_recall(model, next_day, make_port_scan(400)) > 0.85


def test_calibrate_does_not_trim_a_busier_clean_log(site_model):
    calibrated = flowvax.calibrate(site_model, simulate_day(2, scale=0.5))
    assert calibrated.calibration.row_count == simulate_day(2, scale=0.5).height


def test_saved_model_keeps_its_activity_limits(site_model, next_day, tmp_path):
    flows = add_flows(next_day, make_port_scan(100), hour=12)
    site_model.save(tmp_path / "site.fvx")
    assert flowvax.load(tmp_path / "site.fvx").score(flows).equals(site_model.score(flows))


def test_held_out_rows_are_evaluated(quiet_day):
    assert flowvax.train(quiet_day).held_out.false_alarm_rate < 0.01


def test_classifier_keeps_all_host_context(log_model):
    assert "src_regularity_3600s" in log_model.encoder.feature_slices
    assert all(scaler.limit is None for scaler in log_model.encoder.numeric_scalers)


def test_limit_must_be_positive():
    with pytest.raises(flowvax.InputError, match="limit of 'count' must be positive, got 0"):
        NumericScaler(
            "count", 0.0, 0.0, 1.0, 0.0, has_missing_values=False, common_values=(), limit=0.0
        )


def test_audit_retrains_on_benign_rows_with_activity_limits(log_model):
    target = ModelTarget(log_model, flowvax.read(flowvax.simulate(0, 0.05)))
    rows = pl.concat(target.read_batches())
    retrained, _ = target.retrain_model(rows, defended=True, labelled=False)
    assert retrained.windows.uses_activity_limits
    assert (retrained.score_rows(rows) > retrained.threshold).any()
