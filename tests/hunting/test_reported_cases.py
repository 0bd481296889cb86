"""The inputs that mislead a beacon hunt, in the shapes that users of other tools reported."""

from functools import cache

import pytest

import flowvax
from tests.hunting.traffic import BEACON_NAME, SERVER, VICTIM


@pytest.fixture(scope="module")
def hunt_case(shared):
    return cache(lambda name: flowvax.hunt(shared / "cases/reports" / name))


@pytest.mark.parametrize(
    ("case_name", "expected_name", "expected_flow_count", "expected_period"),
    [
        ("hunt-ntp.log.gz", None, 675, 64),
        ("hunt-proxy", BEACON_NAME, 290, 300),
        ("hunt-cdn-name", BEACON_NAME, 279, 300),
        ("hunt-three-workers.log.gz", None, 290, 300),
        ("hunt-two-sites.log.gz", None, 144, 600),
        ("hunt-dhcp.log.gz", None, 58, 1_500),
        ("hunt-keepalive.log.gz", None, 144, 600),
    ],
)
def test_beacon_is_the_first_finding(
    hunt_case, case_name, expected_name, expected_flow_count, expected_period
):
    finding = hunt_case(case_name).findings[0]
    assert (finding.kind, finding.name) == ("beacon", expected_name)
    assert finding.flow_count == expected_flow_count
    assert finding.evidence["period_seconds"] == pytest.approx(expected_period, rel=0.07)
    if expected_name is None:
        assert finding.destinations == (SERVER,)
    if case_name != "hunt-dhcp.log.gz":
        assert finding.src_ip == VICTIM


def test_real_ntp_is_not_an_alert(hunt_case):
    findings = hunt_case("hunt-ntp.log.gz").findings
    assert findings[0].ports == (443,)
    assert {finding.severity for finding in findings if 123 in finding.ports} <= {"low"}


def test_proxy_is_named_but_is_not_the_suspect(hunt_case):
    findings = hunt_case("hunt-proxy").findings
    assert "10.1.0.2:3128" in findings[0].summary
    assert all("10.1.0.2" not in finding.sources for finding in findings)


def test_name_on_shared_addresses_is_one_finding(hunt_case):
    findings = hunt_case("hunt-cdn-name").findings
    (finding,) = [finding for finding in findings if finding.name == BEACON_NAME]
    assert finding.destination_count == 30
    assert finding.evidence["jitter"] == pytest.approx(0.5, abs=0.1)


def test_connections_that_three_workers_logged_count_once(hunt_case):
    result = hunt_case("hunt-three-workers.log.gz")
    assert result.traffic.flow_count == 1_964
    assert any("logged 3 times" in note for note in result.notes)


def test_private_address_belongs_to_its_sensor(hunt_case):
    assert hunt_case("hunt-two-sites.log.gz").findings[0].sensor == "branch-a"


def test_device_with_six_addresses_is_one_finding(hunt_case):
    findings = hunt_case("hunt-dhcp.log.gz").findings
    (finding,) = [finding for finding in findings if SERVER in finding.destinations]
    assert finding.src_mac == "02:00:00:00:00:99"
    assert len(finding.sources) == 6


def test_keep_alives_of_one_connection_are_not_a_beacon(hunt_case):
    findings = hunt_case("hunt-keepalive.log.gz").findings
    kinds = {finding.kind for finding in findings if "74.125.7.188" in finding.destinations}
    assert kinds <= {"long_connection"}


def test_real_beacon_through_a_proxy_is_found_by_name(shared):
    finding = flowvax.hunt(shared / "data/infections/proxy-beacon").findings[0]
    assert finding.kind == "beacon"
    assert finding.name
