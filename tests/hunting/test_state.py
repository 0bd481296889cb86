"""`flowvax.hunt` with a state directory."""

import polars as pl
import pytest

import flowvax
from flowvax import IncidentFilter, InputError, StateStore
from flowvax.storage.lock import SensorLock
from tests.hunting.traffic import HOSTS, SERVER, VICTIM, make_beacon, make_day, make_flows

BEACON = make_beacon(300)
DAY = make_day(BEACON)
NEXT_DAY = DAY.with_columns(pl.col("start") + pl.duration(days=1))


def list_beacons(directory):
    with StateStore(directory) as store:
        return list(store.iter_incidents(IncidentFilter(statuses=(), host=SERVER), "oldest"))


def add_verdict(directory, verdict):
    with StateStore(directory) as store:
        store.add_verdicts(list_beacons(directory)[0].id, verdict)


def count_host_flows(directory):
    with StateStore(directory) as store:
        return store.get_host(VICTIM).flow_count


def test_queue_has_the_findings_with_their_charts(tmp_path):
    result = flowvax.hunt(DAY, state=tmp_path)
    with StateStore(tmp_path) as store:
        incidents = list(store.iter_incidents())
        detail = store.get_incident(incidents[0].id)
    assert [incident.alert.finding for incident in incidents] == result.findings
    assert detail.charts == result.get_charts(result.findings[0])
    assert len(detail.flows) + detail.omitted_flow_count == BEACON.height


def test_input_above_the_conversation_limit_is_stored_whole(tmp_path):
    expected = flowvax.hunt(DAY)
    flowvax.hunt(DAY, state=tmp_path, max_conversations=200)
    with StateStore(tmp_path) as store:
        detail = store.get_incident(list_beacons(tmp_path)[0].id)
        flow_counts = [store.get_host(host).flow_count for host in HOSTS]
    assert detail.charts == expected.get_charts(expected.findings[0])
    assert flow_counts == [DAY.filter(src_ip=host).height for host in HOSTS]


def test_second_run_changes_nothing(tmp_path):
    flowvax.hunt(DAY, state=tmp_path)
    add_verdict(tmp_path, "benign")
    expected = list_beacons(tmp_path)
    flowvax.hunt(DAY, state=tmp_path)
    assert list_beacons(tmp_path) == expected
    assert expected[0].is_reviewed
    assert count_host_flows(tmp_path) == DAY.filter(src_ip=VICTIM).height


@pytest.mark.parametrize("inputs", [(DAY[:1_000], DAY), (DAY, DAY[:1_000])])
def test_overlapping_inputs_count_once(tmp_path, inputs):
    for flows in inputs:
        flowvax.hunt(flows, state=tmp_path)
    assert [incident.alert.flows for incident in list_beacons(tmp_path)] == [BEACON.height]
    assert count_host_flows(tmp_path) == DAY.filter(src_ip=VICTIM).height


def test_benign_verdict_silences_the_next_day(tmp_path):
    flowvax.hunt(DAY, state=tmp_path)
    add_verdict(tmp_path, "benign")
    result = flowvax.hunt(NEXT_DAY, state=tmp_path)
    assert all(SERVER not in finding.destinations for finding in result.findings)
    assert result.to_dict()["silenced_count"] == 1
    assert [incident.status for incident in list_beacons(tmp_path)] == ["closed", "silenced"]


def test_confirmed_attack_raises_another_host_of_its_destination(tmp_path):
    flowvax.hunt(DAY, state=tmp_path)
    add_verdict(tmp_path, "attack")
    visit = make_flows([40_000.0], src_ip=HOSTS[0])
    finding = flowvax.hunt(make_day(visit), state=tmp_path).findings[0]
    assert (finding.kind, finding.src_ip) == ("confirmed_destination", HOSTS[0])


def test_directory_of_a_running_sensor_is_refused(tmp_path):
    with SensorLock(tmp_path), pytest.raises(InputError, match="in use by another"):
        flowvax.hunt(DAY, state=tmp_path)
