"""`flowvax.hunt` on simulated days."""

import json

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax import InputError
from flowvax.sources.capture.simulated import write_capture
from tests import factories
from tests.hunting import traffic
from tests.hunting.traffic import BEACON_NAME, SERVER, VICTIM, make_beacon, make_day, make_flows
from tests.pipeline.zeek_factories import copy_for_worker


@pytest.fixture(scope="module")
def infected_day():
    return make_day(make_beacon(600))


@pytest.fixture(scope="module")
def result(infected_day):
    return flowvax.hunt(infected_day)


def hunt_zeek_log(directory, flows, *extra_names):
    return flowvax.hunt(traffic.write_log(directory, traffic.make_conn_table(flows, *extra_names)))


def test_beacon_is_the_first_finding(result):
    finding = result.findings[0]
    assert (finding.kind, finding.src_ip, finding.destinations) == ("beacon", VICTIM, (SERVER,))
    assert finding.evidence["period_seconds"] == pytest.approx(600, rel=0.02)


def test_clean_day_has_no_alert():
    assert {finding.severity for finding in flowvax.hunt(make_day()).findings} <= {"low"}


def test_findings_are_in_order_of_score():
    scores = [finding.score for finding in flowvax.hunt(flowvax.simulate(1, 0.2)).findings]
    assert len(scores) > 5
    assert scores == sorted(scores, reverse=True)


def test_findings_do_not_depend_on_row_order(infected_day, result):
    shuffled = infected_day.sample(fraction=1, shuffle=True, seed=0)
    assert flowvax.hunt(shuffled).to_dict() == result.to_dict()


def test_to_dict_has_the_documented_keys_of_a_finding(result, infected_day):
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert document["flow_count"] == infected_day.height
    assert document["findings"][0].keys() >= {
        *("kind", "score", "src_ip", "destinations", "name", "ports"),
        *("first_seen", "last_seen", "flow_count", "evidence"),
    }


def test_charts_count_every_flow_of_the_finding(result):
    finding = result.findings[0]
    charts = result.get_charts(finding)
    assert sum(charts.timeline.counts) == sum(charts.sizes.counts) == finding.flow_count
    assert sum(charts.gaps.counts) == finding.flow_count - 1


def test_beacon_is_found_in_a_capture(tmp_path):
    flows = pl.concat([make_beacon(600), traffic.make_browsing().head(200)], how="vertical_relaxed")
    write_capture(flows.sort("start"), tmp_path / "day.pcap")
    assert flowvax.hunt(tmp_path / "day.pcap").findings[0].destinations == (SERVER,)


def test_beacon_is_found_in_one_way_records(tmp_path):
    lines = []
    for index in range(144):
        client = (VICTIM, 40_000 + index)
        lines.append(factories.make_ugr_line(600 * index, *client, SERVER, 443))
        lines.append(factories.make_ugr_line(600 * index, SERVER, 443, *client))
    finding = flowvax.hunt(factories.write_file(tmp_path, "".join(lines))).findings[0]
    assert (finding.kind, finding.src_ip, finding.flow_count) == ("beacon", VICTIM, 144)


class TestMisleadingInput:
    def test_beacon_ranks_above_ntp(self):
        ntp = {"dst_port": 123, "protocol": 17, "src_bytes": 76, "dst_bytes": 76}
        ntp |= {"src_packets": 1, "dst_packets": 1}
        clients = [make_beacon(1_024, src_ip=h, dst_ip="91.189.91.4", **ntp) for h in traffic.HOSTS]
        lone_client = make_beacon(1_024, src_ip="10.1.0.20", dst_ip="91.189.77.4", **ntp)
        day = make_day(*clients, lone_client, make_beacon(64, 0.1))
        assert flowvax.hunt(day).findings[0].destinations == (SERVER,)

    def test_name_on_shared_addresses_is_one_finding(self, tmp_path):
        flow_count = len(traffic.draw_periodic_times(300, 0.5))
        traffic.write_named_day(tmp_path, dst_ip=np.resize(traffic.SITES, flow_count))
        finding = flowvax.hunt(tmp_path).findings[0]
        assert (finding.name, finding.flow_count) == (BEACON_NAME, flow_count)

    def test_beacon_through_a_proxy_has_the_requested_name(self, tmp_path):
        day = make_day(make_beacon(host=BEACON_NAME))
        day = day.with_columns(
            pl.col("host").fill_null(pl.format("www.{}.example", pl.col("dst_ip").hash() % 97)),
            dst_ip=pl.lit("10.1.0.2"),
            dst_port=3_128,
        )
        records = traffic.make_conn_table(day, "host")
        requests = records.select(
            "ts", "uid", r"^id\..*$", "host", method=pl.lit("CONNECT"), uri=pl.col("host") + ":443"
        )
        traffic.write_log(tmp_path, records.drop("host"))
        traffic.write_log(tmp_path, requests, "http")
        finding = flowvax.hunt(tmp_path).findings[0]
        assert (finding.src_ip, finding.name) == (VICTIM, BEACON_NAME)

    def test_copies_from_three_workers_do_not_change_the_period(self, infected_day, tmp_path):
        records = traffic.make_conn_table(infected_day)
        copies = pl.concat(copy_for_worker(records, index) for index in range(3))
        result = flowvax.hunt(traffic.write_log(tmp_path, copies))
        assert result.traffic.flow_count == infected_day.height
        assert result.findings[0].evidence["period_seconds"] == pytest.approx(600, rel=0.02)

    def test_same_address_at_another_sensor_is_another_host(self, tmp_path):
        beacon = make_beacon(600, agent_hostname="north")
        times = np.random.default_rng(0).uniform(30_000, 60_000, 200)
        day = make_day(beacon, make_flows(times, agent_hostname="south"))
        day = day.with_columns(pl.col("agent_hostname").fill_null("north"))
        finding = hunt_zeek_log(tmp_path, day, "agent_hostname").findings[0]
        assert (finding.sensor, finding.flow_count) == ("north", beacon.height)

    def test_device_is_followed_across_addresses(self, tmp_path):
        beacon = make_beacon(1_500, orig_l2_addr="02:00:00:00:00:99")
        beacon = beacon.with_columns(src_ip=pl.format("10.1.0.10{}", pl.int_range(pl.len()) // 10))
        mac_addresses = pl.format("02:00:00:00:00:{}", pl.col("src_ip").str.slice(-2))
        day = make_day(beacon).with_columns(pl.col("orig_l2_addr").fill_null(mac_addresses))
        finding = hunt_zeek_log(tmp_path, day, "orig_l2_addr").findings[0]
        assert (len(finding.sources), finding.flow_count) == (6, beacon.height)

    def test_keep_alives_of_one_connection_are_not_a_beacon(self, tmp_path):
        keep_alives = make_beacon(840, src_port=50_000, dst_port=5_228, state="OTH")
        findings = hunt_zeek_log(tmp_path, make_day(keep_alives)).findings
        assert "beacon" not in {finding.kind for finding in findings if 5_228 in finding.ports}


class TestOptions:
    def test_home_network_is_inferred(self, result):
        assert result.home_network.is_inferred
        assert result.findings[0].direction == "outbound"

    def test_home_net_sets_the_direction(self, infected_day):
        result = flowvax.hunt(infected_day, home_net="10.0.0.0/8,45.61.0.0/16", min_score=0)
        assert not result.home_network.is_inferred
        assert {f.direction for f in result.findings if SERVER in f.destinations} == {"internal"}

    def test_home_net_without_a_source_gets_a_note(self, infected_day):
        notes = flowvax.hunt(infected_day, home_net="172.16.0.0/12").notes
        assert any("No host of the home network" in note for note in notes)

    def test_allowlist_hides_and_counts_a_finding(self, infected_day, result, tmp_path):
        allowlist = factories.write_file(tmp_path, f"kind=beacon dst={SERVER}\n")
        allowed_result = flowvax.hunt(infected_day, allow=allowlist)
        assert allowed_result.findings == result.findings[1:]
        assert allowed_result.allowed_count == 1

    def test_indicator_matches_a_single_flow(self, tmp_path):
        indicators = factories.write_file(tmp_path, "45.61.130.0/24\n")
        finding = flowvax.hunt(make_day(make_flows([40_000])), indicators=indicators).findings[0]
        assert (finding.kind, finding.destinations) == ("indicator", (SERVER,))

    def test_min_score_leaves_out_weaker_findings(self, infected_day, result):
        min_score = (result.findings[0].score + 1) / 2
        assert flowvax.hunt(infected_day, min_score=min_score).findings == []

    def test_conversation_limit_does_not_change_the_result(self, infected_day, result):
        assert result.traffic.conversation_count > 200
        assert flowvax.hunt(infected_day, max_conversations=200).to_dict() == result.to_dict()

    def test_evictions_get_a_note(self):
        flows = make_flows(range(100), dst_port=range(100))
        result = flowvax.hunt(flows, max_conversations=50)
        assert result.traffic.conversation_count <= 50
        assert any("Conversations dropped" in note for note in result.notes)

    @pytest.mark.parametrize(
        ("options", "expected_message"),
        [
            ({"min_score": 2}, "below 1, got 2"),
            ({"max_conversations": 0}, "at least 1, got 0"),
            ({"home_net": "office"}, "office"),
            ({"indicators": "absent.txt"}, "absent.txt"),
        ],
    )
    def test_invalid_option_is_refused(self, infected_day, options, expected_message):
        with pytest.raises(InputError, match=expected_message):
            flowvax.hunt(infected_day, **options)


class TestModel:
    def test_baseline_lowers_what_is_normal_on_the_site(self, tmp_path):
        """Two hosts poll a server for some hours on both days, and only the beacon is new."""
        times = traffic.draw_periodic_times(900)[30:60]
        polling = [make_flows(times, host, "151.101.2.9") for host in traffic.HOSTS[:2]]
        training_path = traffic.write_log(tmp_path, traffic.make_conn_table(make_day(*polling)))
        model = flowvax.train(training_path, **factories.FAST_TRAINING_OPTIONS)
        day = traffic.make_conn_table(make_day(*polling, make_beacon(), seed=1))

        def get_polling_score(result):
            scores = (f.score for f in result.findings if "151.101.2.9" in f.destinations)
            return max(scores, default=0)

        result = flowvax.hunt(day, model, min_score=0)
        assert result.has_baseline
        assert result.findings[0].destinations == (SERVER,)
        assert get_polling_score(result) < get_polling_score(flowvax.hunt(day, min_score=0))

    def test_model_without_baseline_is_refused(self, infected_day, table_model):
        with pytest.raises(InputError, match="has no site baseline"):
            flowvax.hunt(infected_day, table_model)


class TestUnsuitableInput:
    @pytest.mark.parametrize("name", ["start", "src_ip", "dst_ip"])
    def test_missing_column_is_named(self, infected_day, name):
        with pytest.raises(InputError, match=f"lacks .*{name}.*start time and addresses"):
            flowvax.hunt(infected_day.drop(name))

    def test_column_of_nulls_is_refused(self, infected_day):
        with pytest.raises(InputError, match="no flow has both a start time and IP addresses"):
            flowvax.hunt(infected_day.with_columns(src_ip=pl.lit(None, pl.String)))

    def test_skipped_icmp_errors_get_a_note(self):
        errors = make_flows([10, 20], protocol=1, src_port=3, dst_port=3, state="OTH")
        assert "Skipped ICMP errors and neighbor discovery messages: 2." in (
            flowvax.hunt(make_day(errors)).notes
        )

    def test_short_input_gets_a_note(self):
        notes = flowvax.hunt(make_flows([0, 60, 200])).notes
        assert any("less than an hour" in note for note in notes)

    def test_input_that_may_be_a_sample_gets_a_note(self, result):
        assert any("complete log" in note for note in result.notes)

    def test_whole_day_of_a_log_gets_no_note(self, infected_day, tmp_path):
        assert hunt_zeek_log(tmp_path, infected_day).notes == []
