import copy
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from flowvax.behavior import store
from flowvax.behavior.analyzer import EVICTED_CONVERSATIONS, BehaviorAnalyzer
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.finding import ALERT_SCORE
from flowvax.behavior.observations import INCOMPLETE_FLOWS
from flowvax.errors import InputError
from flowvax.pipeline.state import decode_state, encode_state
from flowvax.schema.records import to_builtins
from tests.behavior.traffic import (
    DAY,
    HOST,
    START,
    START_TIME,
    UNANSWERED,
    concat_flows,
    create_analyzer,
    find_behavior,
    make_beacon,
    make_browsing,
    make_flows,
    make_internet_noise,
    make_queries,
)


@pytest.fixture(scope="module")
def mixed_flows():
    keep_alive_states = ["S1"] + ["OTH"] * 719
    return concat_flows(
        make_browsing(),
        make_internet_noise(500),
        make_beacon(60, jitter=0.5),
        make_beacon(200, dst_ip="46.1.1.1", **UNANSWERED),
        make_beacon(
            120, dst_ip="47.1.1.1", dst_port=5228, src_port=50_000, state=keep_alive_states
        ),
        make_queries([f"{index:040}.tunnel.example" for index in range(300)]),
    )


@pytest.fixture(scope="module")
def expected_findings(mixed_flows):
    findings = create_analyzer(mixed_flows).get_findings()
    assert len({finding.kind for finding in findings}) == 5
    return findings


def test_findings_do_not_depend_on_order_batches_or_compaction(
    mixed_flows, expected_findings, monkeypatch
):
    monkeypatch.setattr("flowvax.behavior.analyzer.MAX_BUFFERED_FLOWS", 400)
    monkeypatch.setattr(store, "MIN_COMPACTION_ROWS", 100)
    shuffled = mixed_flows.sample(fraction=1, shuffle=True, seed=0)
    assert create_analyzer(*shuffled.iter_slices(400)).get_findings() == expected_findings


def test_merged_states_give_the_same_findings(mixed_flows, expected_findings):
    merged = BehaviorAnalyzer()
    frames = []

    def store_frame(frame):
        frames.append(frame)
        return len(frames) - 1

    for offset in range(3):
        state = create_analyzer(mixed_flows.gather_every(3, offset)).get_state()
        merged.merge_state(decode_state(encode_state(state, store_frame), frames.__getitem__))
    assert merged.get_findings() == expected_findings


def test_incremental_alerts_equal_those_of_one_call(mixed_flows, expected_findings):
    analyzer = BehaviorAnalyzer()
    latest = {}
    for batch in mixed_flows.sort("start").iter_slices(500):
        analyzer.add(batch)
        latest.update((finding.id, finding) for finding in analyzer.get_changed_findings())
    flow_counts = {
        key: each.flow_count for key, each in latest.items() if each.score >= ALERT_SCORE
    }
    assert flow_counts == {
        each.id: each.flow_count for each in expected_findings if each.score >= ALERT_SCORE
    }


def test_only_findings_with_new_flows_are_changed():
    analyzer = create_analyzer(make_browsing(), make_beacon(), make_beacon(dst_port=4444))
    analyzer.get_changed_findings()
    assert analyzer.get_changed_findings() == []
    analyzer.add(make_flows([DAY]))
    assert [(each.ports, each.flow_count) for each in analyzer.get_changed_findings()] == [
        ((443,), 289)
    ]


def test_copy_is_independent():
    analyzer = create_analyzer(make_beacon())
    analyzer.get_findings()
    fork = copy.deepcopy(analyzer)
    fork.add(make_flows([DAY]))
    assert (fork.get_summary().flow_count, analyzer.get_summary().flow_count) == (289, 288)


def test_history_of_a_conversation_is_bounded():
    history = create_analyzer(make_beacon(5)).get_state()["flows"]["history"]
    assert history.height <= store.RECENT_FLOW_COUNT + 48
    assert history["flow_count"].sum() == DAY // 5


def test_evictions_are_counted_and_spare_a_beacon():
    flood = make_flows(np.full(1_000, DAY), dst_port=1_000 + np.arange(1_000))
    analyzer = create_analyzer(make_beacon(), flood, max_conversations=100)
    conversation_count = analyzer.get_summary().conversation_count
    assert conversation_count <= 100
    assert analyzer.counts[EVICTED_CONVERSATIONS] == 1_001 - conversation_count
    assert analyzer.get_findings()[0].flow_count == 288


def test_expiry_drops_old_history():
    analyzer = create_analyzer(make_flows([0], dst_port=80), make_beacon(duration=3 * DAY))
    analyzer.expire(START_TIME + 3 * DAY * 1_000_000)
    (finding,) = analyzer.get_findings()
    assert (finding.first_seen, finding.flow_count) == (START + timedelta(days=2), 288)
    assert analyzer.get_summary().conversation_count == 1


def test_analyzer_without_flows_has_no_findings():
    analyzer = BehaviorAnalyzer()
    assert analyzer.get_findings() == analyzer.get_changed_findings() == []
    assert analyzer.get_summary().flow_count == 0
    assert find_behavior(make_beacon(), baseline=analyzer.build_baseline())[0].kind == "beacon"


def test_required_columns_alone_find_a_beacon():
    analyzer = create_analyzer(make_beacon().select("start", "src_ip", "dst_ip"))
    assert analyzer.get_findings()[0].evidence["period_seconds"] == 300


def test_pseudonyms_are_distinct_hosts():
    parts = [make_beacon(src_ip=name, dst_ip="server") for name in ("alice", "bob")]
    assert {each.src_ip for each in create_analyzer(*parts).get_findings()} == {"alice", "bob"}


def test_flows_without_a_time_or_an_address_are_counted():
    flows = make_flows([0, 1, 2], src_ip=[HOST, None, HOST])
    analyzer = create_analyzer(flows.with_columns(pl.col("start").shift()))
    assert analyzer.get_summary().flow_count == 1
    assert analyzer.counts[INCOMPLETE_FLOWS] == 2


def test_missing_column_is_refused():
    with pytest.raises(InputError, match="'dst_ip'"):
        create_analyzer(make_beacon().drop("dst_ip"))


@pytest.mark.parametrize("name", ["max_conversations", "retention_seconds", "min_score"])
def test_negative_setting_is_refused(name):
    with pytest.raises(InputError, match=f"{name} must be"):
        BehaviorConfig(**{name: -1})


def test_finding_has_the_documented_json_keys(expected_findings):
    keys = "kind score src_ip destinations name ports first_seen last_seen flow_count evidence"
    assert set(keys.split()) <= to_builtins(expected_findings[0]).keys()
