import polars as pl
import pytest

import flowvax
from flowvax.detectors.immune.contamination import Contamination
from flowvax.errors import InputError
from tests.factories import drop_labels, make_table


def count_incidents(model, flows):
    return sum(alert.state == "open" for alert in flowvax.detect(model, flows))


def calibrate_on_sample(model, flows, monkeypatch):
    """Calibrate with memory limits that `flows` exceeds."""
    monkeypatch.setattr("flowvax.training.sampling.MAX_DEFAULT_CAPACITY", 3_000)
    monkeypatch.setattr("flowvax.incidents.flow_budget.MAX_RETAINED_ROWS", 600)
    monkeypatch.setattr("flowvax.pipeline.sorting.RUN_ROWS", 3_000)
    monkeypatch.setattr("flowvax.pipeline.sorting.CHUNK_ROWS", 1_000)
    calibrated = flowvax.calibrate(model, flows, incidents_per_day=8)
    assert "random sample" in " ".join(calibrated.notes)
    return calibrated


@pytest.fixture(scope="module")
def benign_days():
    """Four consecutive days without attacks."""
    return [
        flowvax.simulate(day + 1, 0.15, attacks=False).with_columns(
            pl.col("start") + pl.duration(days=day)
        )
        for day in range(4)
    ]


@pytest.fixture(scope="module")
def calibration_flows(benign_days):
    return pl.concat(benign_days[:2])


@pytest.fixture(scope="module")
def calibrated_model(log_model, calibration_flows, tmp_path_factory):
    """A model with a budget of 8 incidents per day, after saving and loading."""
    path = tmp_path_factory.mktemp("models") / "site.fvx"
    flowvax.calibrate(log_model, calibration_flows, incidents_per_day=8).save(path)
    return flowvax.load(path)


@pytest.fixture(scope="module")
def large_budget_model(log_model, benign_days):
    return flowvax.calibrate(log_model, benign_days[0], incidents_per_day=1e6)


@pytest.fixture(scope="module")
def one_hour_flows(benign_days):
    return benign_days[0].filter(pl.col("start").dt.hour() == 12)


@pytest.fixture(scope="module")
def one_hour_model(log_model, one_hour_flows):
    return flowvax.calibrate(log_model, one_hour_flows, incidents_per_day=2)


def test_calibration_flows_use_nearly_the_whole_budget(calibrated_model):
    assert 12 <= calibrated_model.calibration_summary.incidents <= 16


def test_recorded_incident_count_matches_detect(calibrated_model, calibration_flows):
    expected = count_incidents(calibrated_model, calibration_flows)
    assert calibrated_model.calibration_summary.incidents == expected


def test_budget_holds_on_later_days(calibrated_model, benign_days):
    assert 4 <= count_incidents(calibrated_model, pl.concat(benign_days[2:])) <= 30


def test_smaller_budget_gives_higher_threshold(log_model, calibrated_model, calibration_flows):
    strict_model = flowvax.calibrate(log_model, calibration_flows, incidents_per_day=2)
    assert strict_model.threshold > calibrated_model.threshold


def test_sampled_input_gives_same_threshold(
    log_model, calibrated_model, calibration_flows, monkeypatch
):
    sampled_model = calibrate_on_sample(log_model, calibration_flows, monkeypatch)
    assert sampled_model.threshold == calibrated_model.threshold
    assert sampled_model.budget == pytest.approx(calibrated_model.budget, rel=0.03)


def test_trimmed_rows_count_against_the_budget(log_model, benign_days, monkeypatch):
    def trim_top_scores(rows, *_):
        is_attack = (rows["_score"].rank(descending=True) <= 100).to_numpy()
        return Contamination(is_attack, is_ambiguous=is_attack & False)

    monkeypatch.setattr("flowvax.training.calibration.find_rows_to_trim", trim_top_scores)
    flows = drop_labels(benign_days[0])
    model = flowvax.calibrate(log_model, flows, incidents_per_day=8)
    assert 0 < model.calibration_summary.incidents == count_incidents(model, flows) <= 8


def test_recorded_count_includes_labelled_attacks(log_model):
    flows = flowvax.simulate(1, 0.05)
    model = flowvax.calibrate(log_model, flows, incidents_per_day=2)
    assert model.calibration_summary.incidents == count_incidents(model, flows) > 2
    assert "over the budget" in " ".join(model.notes)


def test_large_budget_flags_at_most_one_percent(large_budget_model, benign_days):
    assert large_budget_model.score(benign_days[0])["alert"].mean() <= 0.01


def test_large_budget_is_reported_as_unspent(large_budget_model):
    assert "unspent" in " ".join(large_budget_model.notes)


def test_short_log_raises_no_incidents(one_hour_model, one_hour_flows):
    assert count_incidents(one_hour_model, one_hour_flows) == 0


def test_short_log_is_reported_as_insufficient(one_hour_model):
    assert "cannot promise 2 incidents a day" in " ".join(one_hour_model.notes)


def test_input_without_times_and_addresses_is_rejected(table_model):
    with pytest.raises(InputError, match="needs 'start', 'src_ip', 'dst_ip'"):
        flowvax.calibrate(table_model, make_table(100), incidents_per_day=5)


def test_zero_budget_is_rejected(log_model, benign_days):
    with pytest.raises(InputError, match="incidents_per_day must be above 0 and finite, got 0"):
        flowvax.calibrate(log_model, benign_days[0], incidents_per_day=0)
