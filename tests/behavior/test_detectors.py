import numpy as np
import pytest

from flowvax.behavior.detectors.registry import DETECTORS
from flowvax.behavior.finding import ALERT_SCORE, KINDS
from tests.behavior.traffic import (
    DAY,
    HOST,
    HOUR,
    PUBLIC_HOST,
    SERVER,
    UNANSWERED,
    build_baseline,
    create_analyzer,
    find_behavior,
    make_beacon,
    make_flows,
    make_internet_noise,
    make_queries,
    select_kind,
)

LOGIN = {"dst_port": 22, "src_bytes": 2_200, "dst_bytes": 2_900}


def list_alerts(findings):
    return [finding for finding in findings if finding.score >= ALERT_SCORE]


def make_sweep(gap_seconds, **columns):
    targets = [f"10.1.0.{index}" for index in range(30, 230)]
    columns = {"dst_ip": targets, "dst_port": 445, **UNANSWERED, **columns}
    return make_flows(np.arange(200) * gap_seconds, **columns)


def make_labels(count, length):
    letters = np.random.default_rng(0).choice(list("abcdefghijklmnopqrstuvwxyz"), (count, length))
    return ["".join(row) for row in letters]


def test_every_kind_has_a_detector():
    assert {detector.kind for detector in DETECTORS} == set(KINDS)


def test_lasting_connection_failures_alert():
    (finding,) = list_alerts(find_behavior(make_beacon(120, **UNANSWERED)))
    assert (finding.kind, finding.evidence["failed_count"]) == ("connection_failures", 720)


def test_burst_of_failures_on_the_smtp_port_alerts():
    (finding,) = list_alerts(find_behavior(make_beacon(1, 300, dst_port=25, **UNANSWERED)))
    assert finding.kind == "connection_failures"


def test_peer_to_peer_ports_are_not_unusual(browsing_baseline):
    peers = [
        make_beacon(60, HOUR, dst_ip=f"88.{index}.1.1", dst_port=50_000 + index, **UNANSWERED)
        for index in range(12)
    ]
    assert list_alerts(find_behavior(*peers, baseline=browsing_baseline)) == []


def make_long_connection(dst_ip=SERVER):
    return make_flows(
        [0], duration=10.0 * HOUR, dst_ip=dst_ip, src_bytes=400_000, dst_bytes=100_000
    )


def test_new_long_connection_alerts(browsing_baseline):
    (finding,) = list_alerts(find_behavior(make_long_connection(), baseline=browsing_baseline))
    assert (finding.kind, finding.evidence["duration_seconds"]) == ("long_connection", 36_000)


def test_baseline_long_connection_to_another_server_does_not_alert():
    baseline = build_baseline(make_long_connection("52.1.1.1"))
    findings = find_behavior(make_long_connection(), baseline=baseline)
    assert findings[0].kind == "long_connection"
    assert findings[0].score < ALERT_SCORE


@pytest.mark.parametrize(("flow_count", "is_slow"), [(1, False), (200, True)])
def test_upload_alerts(browsing_baseline, flow_count, is_slow):
    offsets = np.random.default_rng(0).uniform(0, DAY, flow_count)
    upload = make_flows(offsets, src_bytes=200_000_000 // flow_count)
    (finding,) = list_alerts(find_behavior(upload, baseline=browsing_baseline))
    assert (finding.kind, finding.src_bytes) == ("upload", 200_000_000)
    assert finding.evidence["is_slow"] == is_slow


@pytest.mark.parametrize("columns", [{"dst_bytes": 10**9}, {"dst_ip": "10.1.0.3"}])
def test_two_way_or_internal_transfer_is_not_an_upload(columns):
    assert select_kind(find_behavior(make_flows([0], src_bytes=10**9, **columns)), "upload") == []


def test_baseline_upload_volume_lowers_the_score(browsing_baseline):
    baseline = build_baseline(make_flows([0], src_bytes=60_000_000, dst_ip="52.1.1.1"))
    upload = make_flows([0], src_bytes=70_000_000)
    assert len(list_alerts(find_behavior(upload, baseline=browsing_baseline))) == 1
    assert list_alerts(find_behavior(upload, baseline=baseline)) == []


@pytest.mark.parametrize(("gap_seconds", "is_slow"), [(0.05, False), (300, True)])
def test_horizontal_scan_alerts(gap_seconds, is_slow):
    (finding,) = list_alerts(find_behavior(make_sweep(gap_seconds)))
    assert (finding.kind, finding.direction, finding.destination_count) == ("scan", "internal", 200)
    assert (finding.evidence["pattern"], finding.evidence["is_slow"]) == ("horizontal", is_slow)


def test_vertical_scan_alerts():
    probes = make_flows(np.arange(500), dst_ip="10.1.0.3", dst_port=np.arange(500), **UNANSWERED)
    (finding,) = list_alerts(find_behavior(probes))
    assert (finding.evidence["pattern"], finding.evidence["target_count"]) == ("vertical", 500)


def test_repeated_sweep_is_one_finding():
    sweep = make_sweep(1)
    repeats = [
        make_beacon(HOUR, dst_ip=address, dst_port=445, **UNANSWERED)
        for address in sweep["dst_ip"][:5]
    ]
    assert [finding.kind for finding in find_behavior(sweep, *repeats)] == ["scan"]


@pytest.mark.parametrize(("icmp_type", "scan_count"), [(8, 1), (3, 0)])
def test_icmp_requests_are_probes_and_errors_are_not(icmp_type, scan_count):
    findings = find_behavior(make_sweep(1, protocol=1, src_port=icmp_type, state="OTH"))
    assert len(select_kind(findings, "scan")) == scan_count


def test_unpaired_dns_replies_are_not_a_scan():
    ports = 40_000 + np.arange(500)
    replies = make_flows(np.arange(500), protocol=17, src_port=53, dst_port=ports, **UNANSWERED)
    assert select_kind(find_behavior(replies), "scan") == []


def test_password_guessing_alerts():
    (finding,) = list_alerts(find_behavior(make_beacon(4, 1_200, dst_ip="10.1.0.3", **LOGIN)))
    assert (finding.kind, finding.evidence["attempt_count"]) == ("password_guessing", 300)
    assert finding.evidence["session_bytes"] is None


def test_mail_polling_is_not_password_guessing():
    polling = make_beacon(60, dst_ip="10.1.0.3", **LOGIN | {"dst_port": 993})
    assert list_alerts(find_behavior(polling)) == []


def test_new_listener_on_a_known_host_alerts(browsing_baseline):
    session = make_flows([0], src_ip="10.1.0.10", dst_ip=HOST, dst_port=4444, duration=1800.0)
    (finding,) = list_alerts(find_behavior(session, baseline=browsing_baseline))
    assert (finding.kind, finding.destinations, finding.ports) == ("new_service", (HOST,), (4444,))


def test_service_of_the_baseline_is_not_new():
    session = make_flows([0], dst_ip="10.1.0.10", dst_port=4444)
    assert (
        select_kind(find_behavior(session, baseline=build_baseline(session)), "new_service") == []
    )


def test_internal_service_that_becomes_reachable_from_outside_alerts():
    service = {"dst_ip": "10.1.0.10", "dst_port": 3389}
    baseline = build_baseline(make_flows([0], **service))
    findings = find_behavior(make_flows([0], src_ip=SERVER, **service), baseline=baseline)
    (finding,) = list_alerts(findings)
    assert (finding.kind, finding.technique) == ("new_service", "T1133")


def test_dns_tunnel_alerts():
    names = [f"{label}.t.tunnel.co.uk" for label in make_labels(500, 50)]
    (finding,) = list_alerts(find_behavior(make_queries(names)))
    assert (finding.kind, finding.name) == ("dns_tunnel", "tunnel.co.uk")
    assert finding.evidence["name_count"] == 500


def test_many_short_names_are_not_a_tunnel():
    names = [f"{label}.cdn.example" for label in make_labels(500, 8)]
    assert select_kind(find_behavior(make_queries(names)), "dns_tunnel") == []


def test_generated_domains_alert():
    names = [f"{label}.com" for label in make_labels(100, 12)]
    (finding,) = list_alerts(find_behavior(make_queries(names, is_failed=True)))
    assert (finding.kind, finding.evidence["domain_count"]) == ("generated_domains", 100)


@pytest.mark.parametrize(("suffix", "is_failed"), [(".com", False), ("", True), (".lan", True)])
def test_resolved_or_local_names_are_not_generated_domains(suffix, is_failed):
    queries = make_queries([label + suffix for label in make_labels(100, 12)], is_failed)
    assert select_kind(find_behavior(queries), "generated_domains") == []


@pytest.fixture(scope="module")
def server_baseline():
    login = make_flows([0], src_ip="81.0.0.1", dst_ip=PUBLIC_HOST, **LOGIN)
    return create_analyzer(make_internet_noise(seed=1), login).build_baseline()


def make_outside_guessing():
    return make_beacon(4, 1_200, src_ip=SERVER, dst_ip=PUBLIC_HOST, **LOGIN)


def test_internet_noise_is_one_standing_finding(server_baseline):
    analyzer = create_analyzer(
        make_internet_noise(), make_outside_guessing(), baseline=server_baseline
    )
    (finding,) = analyzer.get_findings()
    assert (finding.kind, finding.is_standing, finding.severity) == ("inbound_noise", True, "low")
    assert (finding.flow_count, finding.evidence["source_count"]) == (3_300, 201)


def test_noise_far_above_the_baseline_alerts(server_baseline):
    analyzer = create_analyzer(make_internet_noise(20_000), baseline=server_baseline)
    assert [each.kind for each in list_alerts(analyzer.get_findings())] == ["inbound_noise"]


def test_guessing_that_succeeds_is_not_folded(server_baseline):
    session = make_flows([1_300], src_ip=SERVER, dst_ip=PUBLIC_HOST, dst_port=22, dst_bytes=900_000)
    parts = (make_internet_noise(), make_outside_guessing(), session)
    (finding,) = list_alerts(create_analyzer(*parts, baseline=server_baseline).get_findings())
    assert (finding.kind, finding.src_ip, finding.severity) == (
        "password_guessing",
        SERVER,
        "critical",
    )
    assert finding.evidence["session_bytes"] == 901_500


def test_lone_outside_scanner_is_not_folded():
    (finding,) = list_alerts(find_behavior(make_sweep(1, src_ip=SERVER)))
    assert (finding.kind, finding.direction, finding.technique) == ("scan", "inbound", "T1595")
