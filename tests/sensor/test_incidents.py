from collections import Counter

import numpy as np
import polars as pl
import pytest

import flowvax
from tests import factories
from tests.behavior_factories import select_closed


def detect_flows(model, *changes, **options):
    return list(flowvax.detect(model, factories.make_flows(*changes), **options))


def count_flows_by_incident(model, offsets, **options):
    alerts = detect_flows(model, *({"at": offset} for offset in offsets), **options)
    return [alert.flows for alert in select_closed(alerts)]


@pytest.fixture(scope="module")
def scan_alerts(sensitive_model):
    changes = ({"dst_port": 10 + i, "at": i / 20} for i in range(10_000))
    return detect_flows(sensitive_model, *changes)


def test_port_scan_is_one_incident_with_one_update(scan_alerts):
    assert [alert.state for alert in scan_alerts] == ["open", "update", "close"]
    assert len({alert.incident for alert in scan_alerts}) == 1


def test_closing_alert_has_totals(scan_alerts):
    alert = scan_alerts[-1]
    assert (alert.flows, alert.ports.count, alert.shape) == (10_000, 10_000, "one-to-one")
    assert (alert.packets, alert.bytes) == (50_000, 5_000_000)
    assert (alert.start, (alert.end - alert.start).total_seconds()) == (factories.NOON, 499.95)


def test_alert_has_reasons_of_its_top_flow(scan_alerts):
    assert any(reason.startswith("sent ") for reason in scan_alerts[-1].reasons)


def test_concurrent_flood_and_sweep_are_one_incident_each(sensitive_model):
    flood = [{"src_ip": f"172.16.{i // 750}.{i // 3 % 250}", "at": i / 50} for i in range(4_500)]
    sweep = [{"src_ip": "10.7.7.7", "dst_ip": f"10.1.0.{i}", "at": i / 3} for i in range(250)]
    incidents = [
        (alert.shape, alert.flows, alert.sources.count, alert.destinations.count)
        for alert in select_closed(detect_flows(sensitive_model, *flood, *sweep))
    ]
    assert sorted(incidents) == [("many-to-one", 4_500, 1_500, 1), ("one-to-many", 250, 1, 250)]


@pytest.mark.parametrize(("quiet", "expected"), [(900, [2, 1]), (1_000, [3])])
def test_incident_closes_after_quiet_seconds(quiet, expected, sensitive_model):
    assert count_flows_by_incident(sensitive_model, (0, 899, 1_800), quiet=quiet) == expected


def test_continuous_incident_closes_after_one_day_with_few_updates(sensitive_model):
    alerts = detect_flows(sensitive_model, *({"at": 600 * i} for i in range(200)))
    assert [alert.flows for alert in select_closed(alerts)] == [145, 55]
    assert len(alerts) < 200 / 5


def test_unsorted_file_is_grouped_by_time(sensitive_model):
    assert count_flows_by_incident(sensitive_model, (5_000, 0, 5_001, 1)) == [2, 2]


def list_destinations(model, *changes):
    return [alert.destinations.top for alert in select_closed(detect_flows(model, *changes))]


@pytest.mark.parametrize("dst_ip", ["203.0.113.9", "10.2.0.1"])
def test_upload_does_not_join_the_incident_of_a_scan(dst_ip, sensitive_model):
    sweep = [{"dst_ip": f"10.1.0.{i}", "at": i / 10} for i in range(200)]
    upload = {"dst_ip": dst_ip, "src_bytes": 1.8e9, "src_packets": 1_200_000, "at": 140}
    assert (dst_ip,) in list_destinations(sensitive_model, *sweep, upload)


def test_new_outside_destination_opens_its_own_incident(sensitive_model):
    changes = [{"dst_ip": f"203.0.113.{i % 2}", "at": i} for i in range(6)]
    assert list_destinations(sensitive_model, *changes) == [("203.0.113.0",), ("203.0.113.1",)]


def test_unanswered_outside_destination_updates_the_incident(sensitive_model):
    changes = [{"dst_ip": f"203.0.113.{i // 2}", "dst_packets": 0, "at": 70 * i} for i in range(4)]
    _, update, _ = detect_flows(sensitive_model, *changes)
    assert (update.state, update.destinations.count) == ("update", 2)


def test_worm_opens_few_incidents(sensitive_model):
    changes = [{"dst_ip": f"203.0.113.{i}", "at": i} for i in range(200)]
    assert len(list_destinations(sensitive_model, *changes)) == 6


def test_icmp_incident_has_no_ports(sensitive_model):
    alert, _ = detect_flows(sensitive_model, {"protocol": 58, "src_port": 133, "dst_port": 134})
    assert "port" not in alert.summary


@pytest.fixture(scope="module")
def log_path(day, tmp_path_factory):
    return factories.write_file(tmp_path_factory.mktemp("log"), factories.make_zeek_log(day))


@pytest.fixture(scope="module")
def finished_run(log_model, log_path):
    """The run over `log_path`, its alerts, and its flagged flows."""
    flagged_path = log_path.with_name("flagged")
    run = flowvax.detect(log_model, log_path, flagged=flagged_path)
    alerts = list(run)
    return run, alerts, pl.read_ndjson(flagged_path)


def test_alerts_do_not_depend_on_batch_size(finished_run, log_model, log_path, small_batches):
    _, expected, _ = finished_run
    small_batches()
    assert list(flowvax.detect(log_model, log_path)) == expected


def test_flagged_flows_are_those_that_score_flags(finished_run, log_model, log_path):
    _, _, flagged = finished_run
    assert sorted(flagged["uid"]) == sorted(log_model.score(log_path).filter("alert")["uid"])


def test_every_flagged_flow_is_in_exactly_one_incident(finished_run):
    _, alerts, flagged = finished_run
    flow_counts = {alert.incident: alert.flows for alert in select_closed(alerts)}
    assert flow_counts == Counter(flagged["incident"])


def test_incident_score_is_maximum_of_its_flows(finished_run):
    _, alerts, flagged = finished_run
    expected = dict(flagged.group_by("incident").agg(pl.col("score").max()).rows())
    assert {alert.incident: alert.score for alert in select_closed(alerts)} == expected


def test_each_incident_opens_and_closes_once(finished_run):
    _, alerts, flagged = finished_run
    for incident in flagged["incident"].unique():
        first, *middle, last = [alert.state for alert in alerts if alert.incident == incident]
        assert (first, last) == ("open", "close")
        assert set(middle) <= {"update"}


def test_counters_match_output(finished_run, day):
    run, alerts, flagged = finished_run
    assert (run.counters.flows, run.counters.flagged_flows) == (day.height, flagged.height)
    assert run.counters.incidents == flagged["incident"].n_unique()
    assert run.counters.alerts == len(alerts)


@pytest.mark.parametrize("seed", range(3))
def test_evictions_lose_no_flow(seed, sensitive_model, monkeypatch):
    monkeypatch.setattr("flowvax.incidents.grouping.MAX_OPEN_GROUPS", 3)
    monkeypatch.setattr("flowvax.incidents.correlation.MAX_DISTINCT_VALUES", 10)
    host_pairs = np.random.default_rng(seed).integers(30, size=(300, 2))
    changes = [
        {"src_ip": f"10.0.0.{src}", "dst_ip": f"10.0.0.{dst}", "at": 20 * index}
        for index, (src, dst) in enumerate(host_pairs)
    ]
    run = flowvax.detect(sensitive_model, factories.make_flows(*changes))
    incidents = select_closed(run)
    assert sum(alert.flows for alert in incidents) == 300
    assert all(min(alert.sources.count, alert.destinations.count) == 1 for alert in incidents)
    assert run.counters.evictions["incidents"] > 0
    assert "closed early" in " ".join(run.notes())


@pytest.mark.parametrize(
    ("home_net", "expected"),
    [
        ("[10.0.0.0/8, 2001:db8::/32]", ["inbound", "internal", "outbound", "external"]),
        ((), [None, None, None]),
    ],
)
def test_home_net_separates_incidents_by_direction(home_net, expected, sensitive_model):
    host_pairs = [
        ("198.51.100.1", "10.0.0.2"),
        ("10.0.0.1", "10.0.0.2"),
        ("2001:db8::1", "2001:db9::1"),
        ("198.51.100.2", "198.51.100.3"),
    ]
    changes = [{"src_ip": src, "dst_ip": dst, "at": i} for i, (src, dst) in enumerate(host_pairs)]
    incidents = select_closed(detect_flows(sensitive_model, *changes, home_net=home_net))
    assert [alert.direction for alert in incidents] == expected


def test_allowed_flows_are_counted_and_raise_no_alert(sensitive_model):
    allowlist = flowvax.Rules.parse("10.5.0.0/16\nsrc=10.0.0.1 dst_port=123", labelled=False)
    flows = factories.make_flows({"dst_ip": "10.5.1.1"}, {"dst_port": 123}, {"dst_port": 124})
    run = flowvax.detect(sensitive_model, flows, allow=allowlist)
    assert [alert.ports.top for alert in select_closed(run)] == [("124",)]
    assert (run.counters.allowed_flows, run.counters.flagged_flows) == (2, 1)


def test_blank_allowlist_row_allows_nothing(sensitive_model, tmp_path):
    allowlist_path = factories.write_file(tmp_path, '10.5.0.1,,\n,,\n;\n""\n')
    assert len(select_closed(detect_flows(sensitive_model, {}, allow=allowlist_path))) == 1


def test_rows_without_addresses_or_times_are_grouped_by_family(table_model):
    rows = factories.make_table(500, 3)
    expected = Counter(table_model.score(rows).filter("alert")["family"])
    incidents = select_closed(flowvax.detect(table_model, rows))
    assert {alert.family: alert.flows for alert in incidents} == expected


def test_real_log_gives_far_fewer_alerts_than_flagged_flows(shared):
    training_path, test_path = sorted(shared.glob("data/stratosphere/*.labeled.gz"))
    options = factories.FAST_TRAINING_OPTIONS | {"harden": False, "hold_out": False}
    model = flowvax.train(training_path, 0.01, **options)
    run = flowvax.detect(model, test_path, per_flow=True)
    assert 0 < 10 * len(list(run)) <= run.counters.flagged_flows
    assert run.counters.flagged_flows == model.score(test_path)["alert"].sum()
