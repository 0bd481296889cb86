import numpy as np
import polars as pl
import pytest

from flowvax.sources.networks import NetworkSet
from tests.behavior.traffic import (
    PUBLIC_HOST,
    SERVER,
    UNANSWERED,
    create_analyzer,
    make_beacon,
    make_browsing,
    make_flows,
    make_internet_noise,
)


def list_public_networks(*parts):
    members = create_analyzer(*parts).get_home_network().networks.members
    return [str(network) for network in members if str(network).startswith(("2", "4", "6", "8"))]


def test_office_has_only_private_ranges():
    stray_flow = make_flows([0], src_ip="80.1.1.1", dst_ip="81.1.1.1")
    assert list_public_networks(make_browsing(), stray_flow) == []


def test_public_server_is_inferred_and_named():
    neighbor = make_flows([0], src_ip="64.20.200.1", dst_ip=PUBLIC_HOST)
    home_network = create_analyzer(make_internet_noise(), neighbor).get_home_network()
    assert str(home_network.networks.members[-1]) == f"{PUBLIC_HOST}/32"
    assert home_network.is_inferred
    assert PUBLIC_HOST in home_network.description


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [("42.219.7.", "42.219.7.0/27"), ("2a01:4f8:1:2::", "2a01:4f8:1:2::/64")],
)
def test_clients_with_public_addresses_are_inferred(prefix, expected):
    flows = make_browsing().with_columns(pl.col("src_ip").str.replace("10.1.0.", prefix))
    assert list_public_networks(flows) == [expected]


def test_lone_public_client_is_local_and_its_server_is_not():
    assert list_public_networks(make_beacon(src_ip=PUBLIC_HOST)) == [f"{PUBLIC_HOST}/32"]


def test_configured_home_network_decides_direction():
    probes = make_flows(np.arange(100), dst_port=np.arange(100), **UNANSWERED)
    analyzer = create_analyzer(probes, home_network=NetworkSet.parse([SERVER]))
    assert analyzer.get_findings()[0].direction == "inbound"
    assert not analyzer.get_home_network().is_inferred


def test_baseline_supplies_the_home_network():
    baseline = create_analyzer(make_internet_noise()).build_baseline()
    assert PUBLIC_HOST in create_analyzer(baseline=baseline).get_home_network().description
