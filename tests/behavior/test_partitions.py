"""Analysis of more conversations than the limit, with an analyzer without limits as the oracle."""

import weakref

import numpy as np
import polars as pl
import pytest

from flowvax.behavior import analyzer, spill
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.partitions import PartitionedAnalyzer
from flowvax.schema.enrichment import DST_NAME, NAME_SOURCE, PROXY_SOURCE, SRC_MAC
from tests.behavior.traffic import (
    DAY,
    HOST,
    HOUR,
    UNANSWERED,
    concat_flows,
    create_analyzer,
    make_beacon,
    make_browsing,
    make_flows,
    make_internet_noise,
    make_queries,
)

MAX_CONVERSATIONS = 120


@pytest.fixture(autouse=True)
def small_buffer(monkeypatch):
    monkeypatch.setattr(analyzer, "MAX_BUFFERED_FLOWS", 700)


def analyze_partitions(flows, baseline=None):
    partitioned = PartitionedAnalyzer(BehaviorConfig(max_conversations=MAX_CONVERSATIONS), baseline)
    partitioned.add_flows(flows)
    return partitioned, partitioned.analyze_traffic()


def check_against_unlimited_analyzer(*parts, baseline=None):
    """Assert that `parts` in a day of browsing give the same result, and return the findings."""
    flows = concat_flows(make_browsing(), *parts).sort("start")
    unlimited = create_analyzer(flows, baseline=baseline)
    partitioned, analysis = analyze_partitions(flows, baseline)
    assert len(list(partitioned.load_partitions())) > 1
    assert analysis.findings == unlimited.get_findings()
    assert analysis.traffic == unlimited.get_summary()
    assert analysis.home_network.description == unlimited.get_home_network().description
    assert partitioned.counts == unlimited.counts
    for finding in (analysis.findings[0], analysis.findings[-1]):
        assert partitioned.get_charts(finding) == unlimited.get_charts(finding)
    return analysis.findings


def test_slow_beacon_keeps_every_flow_and_its_prevalence():
    visits = make_flows(np.arange(3) * HOUR, src_ip=[f"10.1.0.{host}" for host in (10, 11, 12)])
    findings = check_against_unlimited_analyzer(make_beacon(HOUR), visits)
    assert (findings[0].flow_count, findings[0].evidence["user_count"]) == (24, 4)


def test_findings_with_many_sources_span_partitions(browsing_baseline):
    clients = [f"10.1.0.{host}" for host in range(10, 22)]
    sessions = make_flows(np.arange(12), src_ip=clients, dst_ip="10.1.0.5", dst_port=4444)
    findings = check_against_unlimited_analyzer(sessions, baseline=browsing_baseline)
    assert (findings[0].kind, findings[0].evidence["client_count"]) == ("new_service", 12)


def test_public_home_network_is_inferred_from_all_partitions():
    findings = check_against_unlimited_analyzer(make_internet_noise(110))
    assert [finding.kind for finding in findings] == ["inbound_noise"]


def test_addresses_of_a_moved_device_share_a_partition():
    addresses = [f"10.1.0.{100 + index // 24}" for index in range(DAY // 600)]
    beacon = make_beacon(600, src_ip=addresses, **{SRC_MAC: "02:00:00:00:00:01"})
    assert check_against_unlimited_analyzer(beacon)[0].flow_count == beacon.height


def test_queries_and_relayed_requests_are_matched_across_partitions():
    names = [f"xkqzv{index}wtrp.example" for index in range(40)]
    request = {DST_NAME: "c2.example", NAME_SOURCE: PROXY_SOURCE, "dst_ip": "10.1.0.2"}
    findings = check_against_unlimited_analyzer(
        make_queries(names, is_failed=True),
        make_queries(names[:10], src_ip="10.1.0.20"),
        make_beacon(**request),
        make_beacon(src_ip="10.1.0.2", **{DST_NAME: "c2.example"}),
    )
    assert {(each.kind, each.src_ip) for each in findings} == {
        ("beacon", HOST),
        ("generated_domains", HOST),
    }


def test_source_above_the_limit_loses_no_flow_uncounted_and_hides_no_beacon():
    scan = make_flows(np.arange(400), src_ip="10.1.0.99", dst_port=np.arange(400), **UNANSWERED)
    flows = concat_flows(make_beacon(HOUR, dst_ip="45.9.9.9"), scan).sort("start")
    partitioned, analysis = analyze_partitions(flows)
    assert partitioned.counts[analyzer.EVICTED_CONVERSATIONS] > 0
    assert analysis.traffic.flow_count == flows.height
    assert {finding.kind for finding in analysis.findings} == {"beacon", "scan"}


def test_earlier_partitions_are_freed():
    partitioned, _ = analyze_partitions(concat_flows(make_browsing(0), make_browsing(1)))
    references = []
    for partition in partitioned.load_partitions():
        assert not any(reference() for reference in references[:-1])
        references.append(weakref.ref(partition))
    assert len(references) > 2


def test_spill_file_returns_each_row_once_in_bounded_batches():
    summaries = create_analyzer(make_browsing()).get_state()["flows"]
    spill_file = spill.SpillFile()
    spill_file.write_summaries(summaries)
    batches = list(spill_file.read_summaries(range(spill.BUCKET_COUNT), max_row_count=300))
    assert len(batches) > 2
    for name, expected in summaries.items():
        rows = pl.concat(batch[name] for batch in batches)
        assert rows.sort(pl.all()).equals(expected.sort(pl.all()))
