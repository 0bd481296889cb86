"""`detect` with a model that has a site baseline."""

import json

import jsonschema
import polars as pl
import pytest

import flowvax
from flowvax.incidents.behavior_monitor import BehaviorMonitor, detect_behavior
from flowvax.sensor.formats import ecs, eve
from tests import factories
from tests.behavior_factories import (
    COMMAND_SERVER,
    INFECTED_HOST,
    make_beacon,
    make_site_day,
    merge_flows,
    select_closed,
)
from tests.sensor.live_logs import append_bytes, get_totals, split_zeek_log

CLEAN_DAY = make_site_day(1)
BEACON = make_beacon(1)
INFECTED_DAY = merge_flows(CLEAN_DAY, BEACON)
ODD_FLOW = factories.make_flows(
    {"origin": "zeek", "at": 90_000, "dst_port": 5_555, "protocol": 17, "duration": 99.0}
)


def list_kinds(alerts):
    return sorted(alert.kind for alert in select_closed(alerts))


@pytest.fixture(scope="module")
def alerts(site_model):
    return list(flowvax.detect(site_model, INFECTED_DAY))


@pytest.fixture
def immediate_evaluation(monkeypatch):
    monkeypatch.setattr("flowvax.incidents.behavior_monitor.LIVE_EVALUATION_DELAY_SECONDS", 0)
    monkeypatch.setattr("flowvax.incidents.behavior_monitor._MAX_LIVE_EVALUATION_TIME_FRACTION", 9)


def test_odd_flow_is_flagged_but_raises_no_incident(site_model):
    run = flowvax.detect(site_model, merge_flows(CLEAN_DAY, ODD_FLOW))
    assert list(run) == []
    assert run.counters.flagged_flows > 0


def test_per_flow_raises_an_incident_for_an_odd_flow(site_model):
    run = flowvax.detect(site_model, merge_flows(CLEAN_DAY, ODD_FLOW), per_flow=True)
    assert any("5555" in alert.ports.top and alert.kind == "flow" for alert in run)


def test_suppressed_finding_has_its_final_flow_count(site_model):
    beacon = BEACON.gather_every(5).head(14).with_columns(dst_port=443)  # 2 in its last hour
    run = flowvax.detect(site_model, merge_flows(CLEAN_DAY, beacon), incidents_per_day=1)
    assert list(run) == []
    assert [finding.flow_count for finding in run.suppressed_findings] == [beacon.height]


def test_beacon_is_one_incident_that_opens_and_closes_once(alerts):
    first, *middle, last = [alert.state for alert in alerts]
    assert (first, last) == ("open", "close")
    assert set(middle) <= {"update"}
    assert len({alert.incident for alert in alerts}) == 1


def test_closing_alert_describes_the_beacon(alerts):
    alert = alerts[-1]
    assert (alert.kind, alert.flows, alert.direction) == ("beacon", BEACON.height, "outbound")
    assert (alert.sources.top, alert.destinations.top) == ((INFECTED_HOST,), (COMMAND_SERVER,))
    assert "every 120 s" in alert.summary


def test_incident_opens_before_the_input_ends(alerts):
    assert alerts[0].flows < BEACON.height
    assert alerts[0].time < alerts[-1].time


def test_alerts_do_not_depend_on_order_or_batch_size(alerts, site_model, small_batches):
    small_batches()
    assert list(flowvax.detect(site_model, INFECTED_DAY.reverse())) == alerts


def test_model_without_host_context_gives_the_incident_on_unsorted_input():
    model = flowvax.train(make_site_day(0), 0.01, context="off", hold_out=False)
    alerts = list(flowvax.detect(model, INFECTED_DAY.reverse()))
    assert list_kinds(alerts) == ["beacon"]
    assert alerts[0].flows < BEACON.height


def test_in_memory_decisions_equal_those_of_detect(site_model):
    expected = flowvax.detect(site_model, INFECTED_DAY, flow_evidence=False)
    alerts = detect_behavior(INFECTED_DAY.reverse(), site_model.site_baseline)
    assert get_totals(alerts) == get_totals(expected)


def test_long_sparse_input_is_evaluated_less_often(site_model, monkeypatch):
    monkeypatch.setattr("flowvax.incidents.behavior_monitor._UNCONDITIONAL_EVALUATION_COUNT", 2)
    monitor = BehaviorMonitor(site_model.site_baseline)
    times = []
    monitor.listeners.append(lambda _, now: times.append(now))
    monitor.add_flows(factories.make_flows(*({"at": 3_600 * hour} for hour in range(14))))
    assert [(time - times[0]) // 3_600_000_000 for time in times] == [0, 1, 6, 11]


def test_domain_rule_matches_names_from_zeek_logs(site_model, tmp_path):
    factories.write_file(tmp_path, factories.make_zeek_log(INFECTED_DAY), "conn.log")
    connections = factories.make_zeek_table(INFECTED_DAY)
    connections.filter(pl.col("id.resp_h") == COMMAND_SERVER).select(
        "ts",
        "uid",
        "^id\\..*$",
        version=pl.lit("TLSv13"),
        server_name=pl.lit("sync.beacon.example"),
    ).write_ndjson(tmp_path / "ssl.log")
    (alert,) = select_closed(flowvax.detect(site_model, tmp_path))
    assert ecs(alert)["destination"]["domain"] == "sync.beacon.example"
    allowlist = flowvax.Rules.parse("beacon.example", labelled=False)
    assert list(flowvax.detect(site_model, tmp_path, allow=allowlist)) == []


def test_known_family_still_raises_flow_incidents():
    options = {"hold_out": False, "harden": False, "method": "tree"}
    model = flowvax.train(flowvax.simulate(0, 0.05), 0.01, **options)
    flows = flowvax.simulate(1, 0.05).filter(pl.col("start").dt.hour().is_between(13, 15))
    incidents = [a for a in select_closed(flowvax.detect(model, flows)) if a.kind == "flow"]
    expected = model.score(flows).filter(pl.col("family") != "unknown").height
    assert sum(alert.flows for alert in incidents) == expected > 0


def test_eve_has_the_finding(alerts):
    event = eve(alerts[-1])
    metadata = event["alert"]["metadata"]
    assert (event["src_ip"], event["dest_ip"]) == (INFECTED_HOST, COMMAND_SERVER)
    assert (metadata["kind"], metadata["technique"]) == (["beacon"], ["T1071"])
    assert event["community_id"].startswith("1:")
    assert metadata["top_destinations"] == [COMMAND_SERVER]
    assert any(item.startswith("period_seconds: 120") for item in metadata["evidence"])


def test_eve_matches_suricata_schema(alerts, shared):
    schema = json.loads((shared / "formats/schemas/suricata-eve-schema.json").read_text())
    for alert in alerts:
        jsonschema.Draft202012Validator(schema).validate(eve(alert, "site.fvx"))


def test_ecs_has_the_finding(alerts):
    document = ecs(alerts[-1])
    assert document["threat"]["technique"]["id"] == ["T1071"]
    assert document["flowvax"]["evidence"]["period_seconds"] == pytest.approx(120, rel=0.05)
    assert document["flowvax"]["top_sources"] == [INFECTED_HOST]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (COMMAND_SERVER, []),
        ("direction=outbound", []),
        ("kind=beacon src=10.0.0.0/24", []),
        ("kind=upload", ["beacon"]),
        ("direction=inbound", ["beacon"]),
    ],
)
def test_allowlist_applies_to_behavior(line, expected, site_model):
    run = flowvax.detect(site_model, INFECTED_DAY, allow=flowvax.Rules.parse(line, labelled=False))
    assert list_kinds(run) == expected
    assert bool(run.counters.allowed_flows + run.counters.allowed_findings) != bool(expected)


def test_contact_with_an_indicator_raises_an_incident(site_model, tmp_path):
    path = factories.write_file(tmp_path, "203.0.113.0/24\n")
    run = flowvax.detect(site_model, merge_flows(CLEAN_DAY, BEACON[:1]), indicators=path)
    assert list_kinds(run) == ["indicator"]


def test_home_net_overrides_the_inferred_one(site_model):
    run = flowvax.detect(site_model, INFECTED_DAY, home_net="203.0.113.0/24")
    assert all(alert.direction != "outbound" for alert in run)
    assert run.describe_home_network() is None


def test_flagged_file_has_each_flow_of_the_incident_once(site_model, tmp_path):
    (alert,) = select_closed(flowvax.detect(site_model, INFECTED_DAY, flagged=tmp_path / "flagged"))
    flagged = pl.read_ndjson(tmp_path / "flagged")
    assert flagged["src_port"].sort().to_list() == BEACON["src_port"].to_list()
    assert set(flagged.select("incident", "family").rows()) == {(alert.incident, "unknown")}


def test_full_flow_buffer_is_reported(site_model, tmp_path, monkeypatch, small_batches):
    small_batches()
    monkeypatch.setattr("flowvax.incidents.flow_buffer.MAX_BUFFERED_FLOWS", 50)
    monkeypatch.setattr("flowvax.incidents.flow_buffer._MIN_CHUNK_ROWS", 10)
    run = flowvax.detect(site_model, INFECTED_DAY, flagged=tmp_path / "flagged")
    list(run)
    assert run.counters.evictions["flagged buffer"] > 0
    assert "--flagged buffer" in " ".join(run.notes())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"incidents_per_day": 2}, "needs a model with a site baseline"),
        ({"incidents_per_day": 2, "per_flow": True}, "which --per-flow disables"),
        ({"incidents_per_day": 0}, "must be above 0"),
        ({"allow": flowvax.Rules.parse("direction=inbound", labelled=False)}, "needs --home-net"),
    ],
)
def test_option_that_cannot_apply_is_rejected(options, message, sensitive_model):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.detect(sensitive_model, CLEAN_DAY, **options)


@pytest.mark.usefixtures("immediate_evaluation")
def test_live_incident_opens_without_further_input(site_model, start_detection, tmp_path):
    header, lines = split_zeek_log(INFECTED_DAY)
    path = append_bytes(tmp_path / "conn.log", header)
    sensor = start_detection(site_model, path, follow=True)
    append_bytes(path, *lines)
    sensor.wait_until(lambda: sensor.alerts)
    assert (sensor.alerts[0].state, sensor.alerts[0].kind) == ("open", "beacon")
    assert [alert.flows for alert in select_closed(sensor.stop_run())] == [BEACON.height]


@pytest.mark.usefixtures("immediate_evaluation")
def test_followed_log_names_its_incident_from_the_ssl_log(site_model, start_detection, tmp_path):
    connections = factories.make_zeek_table(INFECTED_DAY)
    handshakes = connections.filter(pl.col("id.resp_h") == COMMAND_SERVER).select(
        "ts", "uid", server_name=pl.lit("beacon.example")
    )
    factories.write_file(tmp_path, handshakes.write_ndjson(), "ssl.log")
    path = factories.write_file(tmp_path, connections.write_ndjson(), "conn.log")
    background = start_detection(site_model, path, follow=True)
    background.wait_until(lambda: background.alerts)
    assert background.stop_run()[-1].finding.name == "beacon.example"


@pytest.mark.usefixtures("immediate_evaluation")
def test_reload_keeps_behavior_state_and_open_incidents(site_model, start_detection, tmp_path):
    header, lines = split_zeek_log(INFECTED_DAY)
    path = append_bytes(tmp_path / "conn.log", header, *lines[:500])
    sensor = start_detection(site_model, path, follow=True)
    sensor.wait_for_counter("incidents", 1)
    sensor.run.reload()
    sensor.wait_for_counter("reloads", 1)
    append_bytes(path, *lines[500:])
    sensor.wait_for_counter("flows", len(lines))
    assert [alert.flows for alert in select_closed(sensor.stop_run())] == [BEACON.height]


def test_public_server_raises_few_incidents_on_a_new_day(shared):
    site = shared / "data/sites/rita-server"
    model = flowvax.train(site / "2024-04-19", hold_out=False)
    run = flowvax.detect(model, site / "2024-04-20")
    assert len(select_closed(run)) <= 3
    assert [finding.kind for finding in run.standing_findings] == ["inbound_noise"]
