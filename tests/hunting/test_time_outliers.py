"""A wrong date or duration in the input of `hunt` and `train`."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.behavior.analyzer import BehaviorAnalyzer
from tests.hunting.traffic import DAY_SECONDS, SITES, make_beacon, make_day, make_flows

YEAR_SECONDS = 365 * DAY_SECONDS
NOTE = "Flows that end far outside the log, whose duration or date was ignored: 1."


@pytest.mark.parametrize(
    ("start", "duration"),
    [
        (-55 * YEAR_SECONDS, 0.4),
        (40 * YEAR_SECONDS, 0.4),
        (-10 * DAY_SECONDS, 0.4),
        (3_600, 4_294_967.0),
        (3_600, 1e12),
    ],
)
def test_outlier_does_not_change_the_time_range_of_a_beacon(start, duration):
    expected_findings = flowvax.hunt(make_day(make_beacon())).findings
    result = flowvax.hunt(make_day(make_beacon(), make_flows([start], duration=duration)))
    assert [each.id for each in result.findings] == [each.id for each in expected_findings]
    finding = result.findings[0]
    expected = expected_findings[0]
    assert (finding.first_seen, finding.last_seen) == (expected.first_seen, expected.last_seen)
    assert finding.flow_count == expected.flow_count + 1
    assert result.time_range[1] - result.time_range[0] < timedelta(days=1)
    assert NOTE in result.notes


def test_wrong_date_does_not_stretch_a_scan():
    seconds = np.append(3_600 + np.arange(299), -50 * YEAR_SECONDS)
    addresses = [f"10.2.{index // 200}.{index % 200 + 1}" for index in range(300)]
    scan = make_flows(seconds, dst_ip=addresses, dst_port=445, state="S0", dst_packets=0)
    finding = flowvax.hunt(make_day(scan)).findings[0]
    assert (finding.kind, finding.destination_count) == ("scan", 300)
    assert finding.evidence["span_seconds"] < 300


def test_many_unset_times_do_not_stretch_the_time_range():
    unset = make_flows(np.arange(20)).with_columns(start=pl.lit(0, pl.Datetime("us", "UTC")))
    first_seen, last_seen = flowvax.hunt(make_day(unset)).time_range
    assert last_seen - first_seen < timedelta(days=1)


def test_upload_with_a_wrong_date_is_still_found():
    upload = make_flows([-50 * YEAR_SECONDS], src_bytes=3_000_000_000, src_packets=2_000_000)
    assert [finding.kind for finding in flowvax.hunt(make_day(upload)).findings] == ["upload"]


def test_connection_that_began_weeks_before_the_log_is_a_long_connection():
    shell = make_flows([-20 * DAY_SECONDS], duration=20.5 * DAY_SECONDS, src_bytes=9_000_000)
    result = flowvax.hunt(make_day(shell))
    assert result.findings[0].evidence["duration_seconds"] == 20.5 * DAY_SECONDS
    assert NOTE not in result.notes


def test_sparse_log_keeps_its_time_range():
    seconds = np.append(np.arange(6), np.arange(1, 31) * DAY_SECONDS)
    first_seen, last_seen = flowvax.hunt(make_flows(seconds, dst_ip=SITES[0])).time_range
    assert (last_seen - first_seen).days == 30


def test_outlier_does_not_stretch_the_baseline():
    analyzer = BehaviorAnalyzer()
    analyzer.add(make_day(make_flows([-50 * YEAR_SECONDS])))
    assert analyzer.build_baseline().summary.duration_seconds < DAY_SECONDS
