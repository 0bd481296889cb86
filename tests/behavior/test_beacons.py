import numpy as np
import polars as pl
import pytest

from flowvax.behavior.finding import ALERT_SCORE
from flowvax.schema.enrichment import DST_NAME, NAME_SOURCE, SENSOR, SRC_MAC
from tests.behavior.traffic import (
    DAY,
    HOST,
    HOUR,
    SERVER,
    START,
    create_analyzer,
    find_behavior,
    make_beacon,
    make_browsing,
    make_flows,
    make_offsets,
)

NAME = "sync.beacon.example"


def test_browsing_has_no_alerting_finding(browsing_baseline):
    findings = find_behavior() + find_behavior(baseline=browsing_baseline)
    assert [finding for finding in findings if finding.score >= ALERT_SCORE] == []


@pytest.mark.parametrize(("period", "jitter"), [(30, 0), (300, 0.5), (3_600, 0.1), (3_600, 0.5)])
def test_new_beacon_alerts_with_its_period(browsing_baseline, period, jitter):
    beacon = make_beacon(period, 12 * HOUR, jitter)
    finding = find_behavior(beacon, baseline=browsing_baseline)[0]
    assert (finding.kind, finding.src_ip, finding.destinations) == ("beacon", HOST, (SERVER,))
    assert finding.score >= ALERT_SCORE
    assert finding.flow_count == beacon.height
    assert finding.evidence["period_seconds"] == pytest.approx(period, rel=0.15)


def test_summary_names_destination_period_and_prevalence():
    beacon = make_beacon(300, 23 * HOUR, 0.5, **{DST_NAME: NAME})
    assert find_behavior(beacon)[0].summary == (
        f"beacon: {HOST} to {NAME}:443, every 300 s ± 50% for 23 h, {beacon.height} flows, "
        "used by 1 of 12 hosts"
    )


def test_finding_has_technique_direction_and_example_flow():
    beacon = make_beacon()
    finding = find_behavior(beacon)[0]
    assert (finding.technique, finding.direction, finding.ports) == ("T1071", "outbound", (443,))
    assert (finding.example.uid, finding.example.src_port) == beacon.select("uid", "src_port").row(
        -1
    )


def test_random_arrivals_score_below_a_beacon(browsing_baseline):
    offsets = np.random.default_rng(0).uniform(0, DAY, 288)
    findings = find_behavior(make_flows(offsets), baseline=browsing_baseline)
    assert all(finding.score < ALERT_SCORE for finding in findings)


def test_an_hour_of_polling_does_not_alert(browsing_baseline):
    findings = find_behavior(make_beacon(30, HOUR), baseline=browsing_baseline)
    assert findings[0].score < ALERT_SCORE


def test_bursts_of_connections_have_the_period_of_the_bursts():
    offsets = (make_offsets(600)[:, None] + [0, 2, 5]).ravel()
    assert find_behavior(make_flows(offsets))[0].evidence["period_seconds"] == 600


@pytest.mark.parametrize("is_random", [False, True])
def test_rotating_servers_are_one_finding(is_random):
    offsets = make_offsets(300, jitter=0.3)
    indices = np.arange(len(offsets)) % 5
    if is_random:
        indices = np.random.default_rng(0).permutation(indices)
    servers = [f"45.{index}.1.1" for index in indices]
    findings = find_behavior(make_flows(offsets, dst_ip=servers))
    (finding,) = [each for each in findings if set(each.destinations) & set(servers)]
    assert set(finding.destinations) == set(servers)
    assert finding.evidence["period_seconds"] == pytest.approx(300, rel=0.05)


def test_rotation_leaves_out_a_rarely_used_server():
    rare_flows = make_flows([100, 30_000, 50_000, 80_000], dst_ip="99.1.1.1")
    assert find_behavior(make_beacon(), rare_flows)[0].destinations == (SERVER,)


def test_name_on_shared_addresses_is_one_finding():
    offsets = make_offsets(300, jitter=0.5)
    addresses = [f"151.{index % 30}.2.3" for index in range(len(offsets))]
    finding = find_behavior(make_flows(offsets, dst_ip=addresses, **{DST_NAME: NAME}))[0]
    assert (finding.name, finding.destination_count) == (NAME, 30)
    assert finding.evidence["user_count"] == 1


@pytest.mark.parametrize("name", [NAME, "203.0.113.9"])
def test_beacon_through_a_proxy_is_outbound(name):
    columns = {"dst_ip": "10.1.0.2", "dst_port": 3128, DST_NAME: name, NAME_SOURCE: "proxy"}
    finding = find_behavior(make_beacon(**columns))[0]
    assert (finding.src_ip, finding.name, finding.direction) == (HOST, name, "outbound")
    assert f"{name} through 10.1.0.2:3128" in finding.summary
    assert finding.score >= ALERT_SCORE


def test_proxy_that_relays_a_beacon_is_not_a_suspect():
    columns = {"dst_ip": "10.1.0.2", "dst_port": 3128, DST_NAME: NAME, NAME_SOURCE: "proxy"}
    relayed = make_beacon(src_ip="10.1.0.2", **{DST_NAME: NAME, NAME_SOURCE: "tls"})
    findings = find_behavior(make_beacon(**columns), relayed)
    assert [each.src_ip for each in findings if each.name == NAME] == [HOST]


def test_ntp_ranks_below_a_beacon_with_a_period_of_ntp():
    sizes = {"src_packets": 1, "dst_packets": 1, "src_bytes": 76, "dst_bytes": 76}
    ntp = make_beacon(1_024, dst_ip="91.189.77.4", dst_port=123, protocol=17, **sizes)
    beacon_finding, ntp_finding = find_behavior(ntp, make_beacon(64, 12 * HOUR))[:2]
    assert beacon_finding.destinations == (SERVER,)
    assert ntp_finding.ports == (123,)
    assert ntp_finding.score < ALERT_SCORE <= beacon_finding.score


def test_destination_of_many_hosts_scores_lower():
    others = [make_beacon(src_ip=f"10.1.0.{index}") for index in (10, 11, 12)]
    assert find_behavior(make_beacon(), *others)[0].score < find_behavior(make_beacon())[0].score


def test_unusual_port_scores_higher():
    finding = find_behavior(make_beacon(dst_port=4444))[0]
    assert finding.score > find_behavior(make_beacon())[0].score
    assert "TCP port 4444 is unusual for outbound traffic." in finding.reasons


def test_port_of_many_hosts_is_not_unusual():
    others = make_flows(
        np.arange(5),
        src_ip=[f"10.1.0.{index}" for index in range(15, 20)],
        dst_ip="46.1.1.1",
        dst_port=4444,
    )
    assert (
        find_behavior(make_beacon(dst_port=4444), others)[0].score
        == find_behavior(make_beacon())[0].score
    )


def test_late_onset_scores_higher_without_a_baseline():
    early = find_behavior(make_beacon(duration=12 * HOUR))[0]
    late = find_behavior(make_beacon(duration=12 * HOUR, first=12 * HOUR))[0]
    assert late.score > early.score


def test_flow_from_1970_does_not_make_a_late_onset():
    beacon = make_beacon(duration=12 * HOUR)
    old_flow = beacon[:1].with_columns(
        pl.col("start").dt.replace(year=1970), dst_ip=pl.lit("192.0.2.200")
    )
    assert find_behavior(pl.concat([old_flow, beacon]))[0].score == find_behavior(beacon)[0].score


def test_flow_model_flags_add_evidence():
    beacon = make_beacon()
    analyzer = create_analyzer(make_browsing())
    analyzer.add(beacon, flagged=np.ones(beacon.height, bool))
    finding = analyzer.get_findings()[0]
    assert finding.score > find_behavior(beacon)[0].score
    assert finding.evidence["flagged_flow_count"] == beacon.height


def test_conversation_flags_add_evidence():
    findings = find_behavior(
        make_beacon(), flag_conversations=lambda groups: np.ones(groups.height, bool)
    )
    assert findings[0].score > find_behavior(make_beacon())[0].score


def test_private_address_belongs_to_its_sensor():
    offsets = np.random.default_rng(0).uniform(0, DAY, 200)
    beacon = make_beacon(600, **{SENSOR: "branch-a"})
    finding = find_behavior(beacon, make_flows(offsets, **{SENSOR: "branch-b"}))[0]
    assert (finding.sensor, finding.flow_count) == ("branch-a", 144)


def make_moving_beacon():
    offsets = make_offsets(1_500)
    addresses = [f"10.1.0.{100 + int(offset // (4 * HOUR))}" for offset in offsets]
    return make_flows(offsets, src_ip=addresses, **{SRC_MAC: "02:00:00:00:00:99"})


def test_device_is_followed_across_addresses_by_mac():
    findings = find_behavior(make_moving_beacon())
    (finding,) = [each for each in findings if SERVER in each.destinations]
    assert (finding.flow_count, len(finding.sources)) == (58, 6)
    assert (finding.src_ip, finding.src_mac) == ("10.1.0.105", "02:00:00:00:00:99")


def test_hosts_behind_a_router_are_not_joined_by_mac():
    browsing = make_browsing().with_columns(pl.lit("02:00:00:00:00:99").alias(SRC_MAC))
    findings = create_analyzer(browsing, make_moving_beacon(), min_score=0).get_findings()
    assert [len(each.sources) for each in findings if SERVER in each.destinations] == [1] * 6


def test_keep_alive_records_are_one_long_connection():
    offsets = make_offsets(840)
    states = ["S1"] + ["OTH"] * (len(offsets) - 1)
    findings = find_behavior(make_flows(offsets, src_port=61_969, state=states))
    (finding,) = [each for each in findings if SERVER in each.destinations]
    assert (finding.kind, finding.flow_count) == ("long_connection", 1)
    assert finding.evidence["duration_seconds"] == pytest.approx(offsets[-1], abs=1)


def test_records_without_a_handshake_on_new_ports_are_a_beacon():
    assert find_behavior(make_beacon(state="OTH"))[0].kind == "beacon"


def test_control_characters_in_a_name_are_escaped():
    finding = find_behavior(make_beacon(**{DST_NAME: "a\x1b[2J\n.example"}))[0]
    assert "a\\x1b[2J\\n.example" in finding.summary


def test_charts_count_times_gaps_and_sizes():
    analyzer = create_analyzer(make_beacon(600))
    charts = analyzer.get_charts(analyzer.get_findings()[0])
    assert charts.timeline.counts == (3,) * 48
    assert charts.timeline.edges[0] == START.timestamp()
    for histogram, value, count in ((charts.gaps, 600, 143), (charts.sizes, 1_500, 144)):
        index = histogram.counts.index(count)
        assert histogram.edges[index] <= value < histogram.edges[index + 1]
