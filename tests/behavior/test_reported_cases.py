"""The beacon hunting cases in `cases/reports` of the shared directory."""

import pytest

import flowvax
from tests.behavior.traffic import HOST, SERVER, create_analyzer


@pytest.mark.parametrize(
    ("file_name", "src_ip", "destination", "flow_count", "period"),
    [
        ("hunt-ntp.log.gz", HOST, SERVER, 675, 64),
        ("hunt-proxy", HOST, "sync.beacon.example", 290, 300),
        ("hunt-cdn-name", HOST, "sync.beacon.example", 279, 300),
        ("hunt-three-workers.log.gz", HOST, SERVER, 290, 300),
        ("hunt-two-sites.log.gz", HOST, SERVER, 144, 600),
        ("hunt-dhcp.log.gz", "10.1.0.163", SERVER, 58, 1_500),
        ("hunt-keepalive.log.gz", HOST, SERVER, 144, 600),
    ],
)
def test_beacon_is_the_first_finding(shared, file_name, src_ip, destination, flow_count, period):
    flows = flowvax.read(shared / "cases/reports" / file_name).with_names()
    finding = create_analyzer(*flows.batches()).get_findings()[0]
    assert (finding.kind, finding.src_ip, finding.flow_count) == ("beacon", src_ip, flow_count)
    assert (finding.name or finding.destinations[0]) == destination
    assert finding.evidence["period_seconds"] == pytest.approx(period, rel=0.03)
