"""Findings of any detector become alerts, with or without a scored flow."""

from copy import replace

import pytest

from flowvax.incidents.correlation import AlertCorrelator
from flowvax.incidents.finding import Evidence, Finding
from flowvax.sensor.formats import ecs, eve

HOUR = 3_600_000_000
BEACON = Finding(
    kind="beacon",
    score=0.9,
    event_time=2 * HOUR,
    first_seen=HOUR,
    last_seen=2 * HOUR,
    src_ip="10.0.0.5",
    destinations=("198.51.100.1", "198.51.100.2"),
    ports=(443,),
    flow_count=60,
    evidence=Evidence(reasons=("every 60 s",)),
)


def open_incident(finding):
    (alert,), _ = AlertCorrelator(900).add_findings([finding])
    return alert


def test_finding_without_flow_opens_incident_with_its_totals():
    alert = open_incident(BEACON)
    assert (alert.state, alert.flows, alert.flow, alert.score) == ("open", 60, None, 0.9)
    assert alert.destinations.top == BEACON.destinations
    assert alert.reasons == ("every 60 s",)


def test_alert_without_flow_names_its_hosts_in_both_formats():
    alert = open_incident(BEACON)
    assert (eve(alert)["src_ip"], eve(alert)["dest_ip"]) == ("10.0.0.5", "198.51.100.1")
    assert ecs(alert)["destination"] == {"ip": "198.51.100.1"}


def test_evidence_is_requested_only_for_findings_that_may_be_shown():
    findings = [replace(BEACON, score=score, evidence=None) for score in (0.5, 0.6, 0.9, 0.7)]
    requested = []

    def get_evidence(indices):
        requested.extend(indices)
        return [Evidence(reasons=(str(index),)) for index in indices]

    correlator = AlertCorrelator(900)
    (opened,), _ = correlator.add_findings(findings, get_evidence)
    (closed,) = correlator.close_incidents()
    assert requested == [0, 2]
    assert (opened.reasons, closed.reasons) == (("0",), ("2",))


@pytest.mark.parametrize(
    ("first_family", "delay", "expected"),
    [("scan", 0, 2), ("flood", HOUR // 10, 1), ("unknown", 0, 1), ("unknown", HOUR // 10, 2)],
)
def test_attack_family_does_not_join_an_incident_of_other_traffic(first_family, delay, expected):
    flood = replace(BEACON, family="flood", event_time=BEACON.event_time + delay)
    findings = [replace(BEACON, family=first_family), flood, flood]
    correlator = AlertCorrelator(900)
    correlator.add_findings(findings)
    assert correlator.incident_count == expected
