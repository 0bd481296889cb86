from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from flowvax.schema.enrichment import DST_NAME
from flowvax.storage import traffic
from tests.behavior_factories import (
    COMMAND_SERVER,
    INFECTED_HOST,
    make_beacon,
    make_site_day,
    merge_flows,
)
from tests.storage.factories import make_alert, record_alerts, record_traffic


def add_name(flows, name, src_ip=INFECTED_HOST):
    return flows.with_columns(pl.lit(name).alias(DST_NAME), src_ip=pl.lit(src_ip))


@pytest.mark.parametrize("max_segment_rows", [60, traffic.MAX_SEGMENT_ROWS])
def test_host_totals_do_not_depend_on_the_commits(store, monkeypatch, max_segment_rows):
    monkeypatch.setattr(traffic, "MAX_SEGMENT_ROWS", max_segment_rows)
    flows = make_site_day(0)
    offsets = np.sort(np.random.default_rng(0).integers(flows.height, size=12)).tolist()
    ranges = pairwise([0, *offsets, flows.height])
    record_traffic(store, *(flows[start:stop] for start, stop in ranges))
    history = store.get_host(INFECTED_HOST)
    own_flows = flows.filter(src_ip=INFECTED_HOST)
    expected = own_flows.group_by("dst_ip").agg(pl.len(), pl.col("dst_bytes").sum())
    peers = {(peer.endpoint, peer.flow_count, peer.dst_bytes) for peer in history.usual_peers}
    assert peers == set(expected.rows())
    assert sum(history.timeline.counts) == history.flow_count == own_flows.height
    assert history.first_seen == own_flows["start"].min()


def test_small_segments_are_merged(store):
    record_traffic(store, *make_site_day(0).iter_slices(10))
    with store.database.read_transaction() as connection:
        assert connection.execute("SELECT count(*) FROM traffic_segments").fetchone()[0] <= 6


def test_destination_is_new_after_enough_history(store):
    record_traffic(
        store, *map(make_site_day, range(6)), merge_flows(make_site_day(6), make_beacon(6))
    )
    history = store.get_host(INFECTED_HOST)
    assert [(peer.endpoint, peer.ports, peer.host_count) for peer in history.new_peers] == [
        (COMMAND_SERVER, (4_444,), 1)
    ]
    assert {peer.host_count for peer in history.usual_peers} == {8}


def test_nothing_is_new_in_a_short_history(store):
    record_traffic(store, make_site_day(0), make_beacon(1))
    history = store.get_host(INFECTED_HOST)
    assert (history.new_since, history.new_peers) == (None, ())


def test_name_includes_its_subdomains_only(store):
    beacon = make_beacon(0)
    record_traffic(store, add_name(beacon, "a.site.example"), add_name(beacon, "website.example"))
    history = store.get_destination("site.example")
    assert (history.flow_count, history.aliases) == (beacon.height, (COMMAND_SERVER,))
    assert store.get_destination(COMMAND_SERVER).aliases == ("a.site.example", "website.example")


def test_incident_lists_the_other_hosts_of_its_destination(store):
    alert = make_alert("a")
    record_alerts(store.database, alert)
    for src_ip in (INFECTED_HOST, "10.0.0.9"):
        record_traffic(store, add_name(make_beacon(0), alert.name, src_ip))
    detail = store.get_incident("a")
    assert [peer.endpoint for peer in detail.other_hosts] == ["10.0.0.9"]
    assert detail.other_host_count == 1
    assert store.get_incident("a", include_other_hosts=False).other_host_count is None


def test_unknown_endpoint_has_no_history(store):
    assert store.get_host(INFECTED_HOST) is None
    record_traffic(store, make_beacon(0))
    assert store.count_traffic_rows() == 6
    assert store.get_destination("192.0.2.1") is None
