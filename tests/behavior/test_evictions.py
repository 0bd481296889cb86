"""An analyzer with more traffic than its summaries hold."""

import numpy as np
import polars as pl
import pytest

from flowvax.behavior import analyzer, store
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.observations import convert_flows
from flowvax.counters import Counts
from tests.hunting.traffic import SERVER, make_beacon, make_day, make_flows


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(analyzer, "MAX_BUFFERED_FLOWS", 500)
    monkeypatch.setattr(store, "MIN_COMPACTION_ROWS", 500)


def test_early_upload_is_found_after_evictions():
    upload = make_flows([60], src_bytes=3_000_000_000, src_packets=2_000_000)
    summaries = analyzer.BehaviorAnalyzer(
        BehaviorConfig(max_conversations=20), evaluates_before_eviction=True
    )
    summaries.add(make_day(upload))
    finding = summaries.get_findings()[0]
    assert summaries.counts[analyzer.EVICTED_CONVERSATIONS] > 0
    assert (finding.kind, finding.destinations) == ("upload", (SERVER,))


def test_rare_destination_outlasts_busier_conversations_with_a_common_one():
    hosts = [f"10.2.0.{index % 200 + 1}" for index in range(800)]
    common = make_flows(1_000 + np.arange(800), hosts, "93.184.0.10")
    summaries = analyzer.BehaviorAnalyzer(BehaviorConfig(max_conversations=50))
    summaries.add(pl.concat([make_flows([0]), common]))
    assert SERVER in summaries.get_state()["flows"]["identities"]["dst_ip"]


def test_evictions_do_not_depend_on_batching():
    flows = make_day(make_beacon())

    def count_kept_flows(batch_size):
        summaries = analyzer.BehaviorAnalyzer(BehaviorConfig(max_conversations=50))
        for rows in flows.iter_slices(batch_size):
            summaries.add(rows)
        return summaries.get_summary(), summaries.counts

    assert count_kept_flows(130) == count_kept_flows(flows.height)


def test_history_stays_bounded_while_the_conversations_fit():
    summaries = store.ConversationStore(
        100, Counts(), analyzer.EVICTED_CONVERSATIONS, lambda: pl.Series(dtype=pl.UInt64)
    )
    flows = make_flows(np.arange(8_000), dst_port=np.arange(8_000) % 90)
    for rows in flows.iter_slices(200):
        summaries.add(convert_flows(rows, Counts()))
        assert summaries.history.height <= 2 * store.MIN_COMPACTION_ROWS
