import numpy as np
import pytest

from flowvax.behavior.baseline import BaselineSummary, SiteBaseline
from flowvax.behavior.finding import ALERT_SCORE
from flowvax.errors import InputError
from flowvax.schema.enrichment import DST_NAME
from flowvax.schema.records import from_builtins, to_builtins
from tests.behavior.traffic import (
    DAY,
    HOUR,
    SERVER,
    build_baseline,
    create_analyzer,
    find_behavior,
    make_beacon,
    make_browsing,
    make_flows,
    select_kind,
)


@pytest.mark.parametrize(
    ("address", "familiarity"), [(SERVER, "new"), ("151.0.2.99", "related"), ("9.9.9.1", "seen")]
)
def test_familiarity_of_an_address(address, familiarity):
    baseline = build_baseline(
        make_flows([0], dst_ip="9.9.9.1"), make_flows([0], dst_ip="151.0.2.3")
    )
    finding = find_behavior(make_beacon(dst_ip=address), baseline=baseline)[0]
    assert finding.evidence["familiarity"] == familiarity


@pytest.mark.parametrize(("name", "familiarity"), [("a.new.org", "new"), ("b.old.org", "related")])
def test_name_decides_familiarity_on_a_known_address(name, familiarity):
    baseline = build_baseline(make_flows([0, DAY], **{DST_NAME: "a.old.org"}))
    finding = find_behavior(make_beacon(**{DST_NAME: name}), baseline=baseline)[0]
    assert finding.evidence["familiarity"] == familiarity


def test_routine_destination_is_not_reported():
    baseline = build_baseline(make_flows([0, 5 * HOUR]))
    findings = find_behavior(make_beacon(), baseline=baseline)
    assert [each for each in findings if SERVER in each.destinations] == []


def test_training_finding_is_listed_and_not_learned():
    beacon = make_beacon(dst_port=4444)
    baseline = build_baseline(beacon)
    assert baseline.summary.findings[0].destinations == (SERVER,)
    assert baseline.summary.excluded_finding_count == 1
    finding = find_behavior(beacon, baseline=baseline)[0]
    assert finding.evidence["familiarity"] == "suspect"
    assert finding.score >= ALERT_SCORE


def test_weak_training_finding_alerts_once_it_lasts():
    baseline = build_baseline(make_beacon(60, 3 * HOUR, dst_port=4444))
    assert baseline.summary.findings[0].score < ALERT_SCORE
    assert find_behavior(make_beacon(60, dst_port=4444), baseline=baseline)[0].score >= ALERT_SCORE


def test_withheld_destination_stays_new():
    baseline = create_analyzer(make_browsing(1), make_flows([0, 2 * HOUR])).build_baseline([SERVER])
    (finding,) = select_kind(find_behavior(make_beacon(), baseline=baseline), "beacon")
    assert finding.evidence["familiarity"] == "new"


@pytest.mark.parametrize("period", [30, 300, 600])
def test_fast_beacon_in_the_training_traffic_alerts_on_a_web_port(period):
    baseline = build_baseline(make_beacon(period, jitter=0.3))
    findings = find_behavior(make_beacon(period, duration=8 * HOUR, jitter=0.3), baseline=baseline)
    (finding,) = select_kind(findings, "beacon")
    assert (finding.evidence["familiarity"], finding.severity) == ("suspect", "medium")


def test_stored_baseline_gives_the_same_findings():
    baseline = build_baseline(make_beacon(dst_port=4444))
    summary = from_builtins(BaselineSummary, to_builtins(baseline.summary), "baseline")
    loaded = SiteBaseline.from_arrays(summary, baseline.get_arrays())
    beacon = make_beacon()
    assert find_behavior(beacon, baseline=loaded) == find_behavior(beacon, baseline=baseline)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("keys", lambda keys: keys[::-1]),
        ("span_seconds", lambda values: values[1:]),
        ("host_count", lambda values: values * np.float32("nan")),
    ],
)
def test_damaged_array_is_refused(browsing_baseline, name, damage):
    arrays = browsing_baseline.get_arrays()
    arrays[name] = damage(arrays[name])
    with pytest.raises(InputError, match=name):
        SiteBaseline.from_arrays(browsing_baseline.summary, arrays)


def test_port_scan_reports_only_the_busiest_of_the_services_that_it_finds(browsing_baseline):
    ports = np.arange(2_000, 2_060)
    scan = make_flows(range(60), dst_ip="10.1.0.80", dst_port=ports, dst_bytes=ports)
    findings = select_kind(find_behavior(scan, baseline=browsing_baseline), "new_service")
    assert sorted(finding.ports for finding in findings) == [(2_057,), (2_058,), (2_059,)]
