"""What `train` learns as a site's normal behavior, and how `calibrate` sets its budget."""

import polars as pl
import pytest

import flowvax
from tests.behavior_factories import (
    COMMAND_SERVER,
    SITE_HOURS,
    make_beacon,
    make_site_day,
    merge_flows,
    select_closed,
)
from tests.factories import make_table

FIRST_DAY = merge_flows(make_site_day(0), make_beacon(0))
SECOND_DAY = merge_flows(make_site_day(1), make_beacon(1))
THIRD_DAY = merge_flows(make_site_day(2), make_beacon(2))


def train_site(flows, **options):
    return flowvax.train(flows, 0.01, hold_out=False, harden=False, **options)


def list_beacons(model, flows):
    return [a for a in select_closed(flowvax.detect(model, flows)) if a.kind == "beacon"]


@pytest.fixture(scope="module")
def infected_model():
    """A model of a site with a beacon that goes on for three times as long as its other traffic."""
    beacons = [make_beacon(index * SITE_HOURS / 24) for index in range(3)]
    return train_site(merge_flows(make_site_day(0), *beacons))


@pytest.fixture(scope="module")
def beacon_incident(site_model, tmp_path_factory):
    """The ID of the beacon's incident on the second day, and the file of its flows."""
    path = tmp_path_factory.mktemp("flagged") / "flagged.jsonl"
    (alert,) = select_closed(flowvax.detect(site_model, SECOND_DAY, flagged=path))
    return alert.incident, path


def test_complete_log_gives_baseline_and_default_budget(site_model):
    assert site_model.site_baseline.summary.host_count == 8
    assert site_model.incidents_per_day == 3


def test_table_gives_no_baseline(table_model):
    assert (table_model.site_baseline, table_model.incidents_per_day) == (None, None)


def test_options_are_stored():
    model = train_site(make_site_day(0), incidents_per_day=7, home_net="10.0.0.0/24")
    assert model.incidents_per_day == 7
    assert model.site_baseline.summary.home_network == ("10.0.0.0/24",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"incidents_per_day": 2}, "--incidents-per-day needs a site baseline"),
        ({"home_net": "10.0.0.0/8"}, "--home-net needs a site baseline"),
        ({"incidents_per_day": -1}, "must be above 0"),
        ({"baseline": "yes"}, "baseline must be one of"),
    ],
)
def test_invalid_baseline_option_is_rejected(options, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.train(make_table(100), **options)


def test_existing_infection_is_listed(infected_model):
    finding = infected_model.to_dict()["findings"][0]
    assert (finding["kind"], finding["destinations"]) == ("beacon", [COMMAND_SERVER])


def test_existing_infection_is_not_learned_as_normal(infected_model):
    assert infected_model.site_baseline.summary.excluded_finding_count == 1


def test_labelled_attacks_stay_out_of_the_baseline():
    is_attack = pl.col("dst_ip") == COMMAND_SERVER
    label = pl.when(is_attack).then(pl.lit("attack")).otherwise(pl.lit("benign"))
    model = train_site(FIRST_DAY.with_columns(label=label), method="tree")
    assert model.site_baseline.summary.flow_count == make_site_day(0).height


@pytest.mark.parametrize("flows", [SECOND_DAY, make_site_day(1)], ids=["logged", "absent"])
def test_incident_with_benign_verdict_does_not_return(flows, beacon_incident):
    incident_id, path = beacon_incident
    model = train_site(flows, feedback=flowvax.Feedback(path, {incident_id: "benign"}))
    assert list_beacons(model, THIRD_DAY) == []


def test_attack_verdict_labels_the_flows_and_keeps_the_hosts_out_of_the_baseline(beacon_incident):
    incident_id, path = beacon_incident
    feedback = flowvax.Feedback(path, {incident_id: "trojan"})
    model = train_site(merge_flows(FIRST_DAY, SECOND_DAY), feedback=feedback, method="tree")
    assert model.training.families == {"trojan": make_beacon(1).height}
    assert model.site_baseline.summary.flow_count == 2 * make_site_day(0).height


@pytest.mark.parametrize("incidents_per_day", [1, 100])
def test_calibrate_reports_the_count_that_detect_gives(incidents_per_day, site_model):
    flows = merge_flows(
        SECOND_DAY, make_beacon(1, "192.0.2.1")[:40], make_beacon(1, "192.0.3.1")[:20]
    )
    model = flowvax.calibrate(site_model, flows, incidents_per_day=incidents_per_day)
    assert model.incidents_per_day == incidents_per_day
    assert model.calibration_summary.incidents == len(select_closed(flowvax.detect(model, flows)))


def test_larger_budget_gives_lower_min_score(site_model):
    strict, lenient = (
        flowvax.calibrate(site_model, SECOND_DAY, incidents_per_day=budget) for budget in (1, 100)
    )
    assert lenient.incident_budget.min_score < strict.incident_budget.min_score


def test_calibrating_flows_keeps_baseline_and_budget(site_model):
    model = flowvax.calibrate(site_model, make_site_day(1), "2%")
    assert model.site_baseline is site_model.site_baseline
    assert model.incident_budget == site_model.incident_budget
