"""A wrong date or duration in a file that `detect` reads."""

from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

import flowvax
from tests.behavior_factories import make_beacon, make_site_day, merge_flows, select_closed

BEACON = make_beacon(1)
INFECTED_DAY = merge_flows(make_site_day(1), BEACON)
NOTE = "Flows that end far outside the log, whose duration or date was ignored: {}."


def set_year(flows, year):
    return flows.with_columns(
        start=pl.lit(datetime(year, 1, 1, tzinfo=UTC)) + pl.duration(seconds=pl.int_range(pl.len()))
    )


@pytest.fixture(scope="module")
def expected(site_model):
    return select_closed(list(flowvax.detect(site_model, INFECTED_DAY)))


@pytest.mark.parametrize(
    "outliers",
    [
        set_year(BEACON.head(8), 1970),
        set_year(BEACON.head(3), 2090),
        BEACON.tail(1).with_columns(duration=4_294_967.0),
    ],
    ids=["1970", "2090", "duration"],
)
def test_outliers_are_counted_and_do_not_move_the_incident(outliers, site_model, expected):
    run = flowvax.detect(site_model, merge_flows(INFECTED_DAY, outliers))
    (alert,) = select_closed(list(run))
    assert (alert.incident, alert.time) == (expected[0].incident, expected[0].time)
    assert alert.finding.last_seen - alert.finding.first_seen < timedelta(days=1)
    assert alert.flows == expected[0].flows + outliers.height
    assert NOTE.format(outliers.height) in run.notes()


def test_upload_with_a_wrong_date_is_reported_within_the_log(site_model):
    upload = set_year(BEACON.head(1), 2090).with_columns(src_bytes=3 * 10**9, src_packets=2 * 10**6)
    day = make_site_day(1)
    (alert,) = select_closed(list(flowvax.detect(site_model, merge_flows(day, upload))))
    assert alert.kind == "upload"
    assert alert.time - day["start"].max() < timedelta(hours=1)
