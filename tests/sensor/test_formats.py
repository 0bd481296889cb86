import ipaddress
import json
from datetime import datetime

import communityid
import jsonschema
import polars as pl
import pytest

import flowvax
from flowvax.report.alerts import create_alert_formatter
from flowvax.sensor.formats import ecs, eve
from tests import factories


@pytest.fixture(scope="module")
def alerts(sensitive_model, log_model, table_model, day):
    unusual_flows = factories.make_flows(
        {"protocol": 1, "src_port": 8, "dst_port": 0},
        {"protocol": 58, "src_ip": "2001:db8::1", "dst_ip": "2001:db8::2"},
        {"protocol": 253, "src_ip": "desk\x1b[2J\nx", "dst_ip": "10.3.3.3", "src_port": None},
    )
    return [
        *flowvax.detect(sensitive_model, unusual_flows),
        *flowvax.detect(log_model, day, home_net="10.0.0.0/8"),
        *flowvax.detect(table_model, factories.make_table(100)),
    ]


def test_eve_matches_suricata_schema(alerts, shared):
    schema = json.loads((shared / "formats/schemas/suricata-eve-schema.json").read_text())
    validator = jsonschema.Draft202012Validator(schema)
    for line in create_alert_formatter("eve", "site.fvx", live=False)(alerts):
        validator.validate(json.loads(line))


def test_eve_metadata_has_incident_as_string_arrays(alerts):
    for alert in alerts:
        event = eve(alert)["alert"]
        metadata = event["metadata"]
        assert [metadata[key] for key in ("incident", "state", "flows")] == [
            [alert.incident],
            [alert.state],
            [str(alert.flows)],
        ]
        assert all(type(item) is str for items in metadata.values() for item in items)
        assert 1_000_000 <= event["signature_id"] <= 1_999_999


def test_eve_gives_icmp_type_and_code_instead_of_ports(alerts):
    ping = eve(alerts[0])
    assert (ping["proto"], ping["icmp_type"], ping["icmp_code"]) == ("ICMP", 8, 0)
    assert "src_port" not in ping


def test_community_id_matches_reference_implementation(sensitive_model):
    flow = communityid.FlowTuple.make_tcp("10.0.0.1", "10.0.0.2", 40000, 80)
    alert = next(iter(flowvax.detect(sensitive_model, factories.make_flows({}))))
    assert eve(alert)["community_id"] == communityid.CommunityID().calc(flow)


def test_ecs_event_ids_are_unique(alerts):
    assert pl.Series([ecs(alert)["event"]["id"] for alert in alerts]).is_unique().all()


def test_ecs_fields_have_elasticsearch_types(alerts):
    for document in map(ecs, alerts):
        event = document["event"]
        assert (event["kind"], type(event["severity"])) == ("alert", int)
        assert 0 <= event["risk_score_norm"] <= 100
        assert datetime.fromisoformat(document["@timestamp"]).tzinfo
        for address in document.get("related", {}).get("ip", []):
            ipaddress.ip_address(address)
        if "start" in event:
            start = datetime.fromisoformat(event["start"])
            end = datetime.fromisoformat(event["end"])
            assert event["duration"] == pytest.approx((end - start).total_seconds() * 1e9)


def test_ecs_network_describes_icmp_over_ipv6(alerts):
    assert ecs(alerts[1])["network"] | {"community_id": ""} == {
        "transport": "ipv6-icmp",
        "iana_number": "58",
        "type": "ipv6",
        "community_id": "",
    }


def test_table_escapes_control_characters_in_addresses(alerts):
    lines = list(create_alert_formatter("table", "", live=True)(alerts[:3]))
    assert r"desk\x1b[2J\nx -> 10.3.3.3".lower() in "".join(lines).lower()
    assert all(line.count("\n") == 1 and "\x1b" not in line for line in lines)
