import ipaddress
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowvax
from flowvax.datasets.attacks import (
    AttackSimulator,
    Beacon,
    PasswordGuessing,
    Shell,
    Sweep,
    Upload,
    select_web_flows,
)
from flowvax.schema.enrichment import DST_NAME, NAME_SOURCE, SENSOR, SRC_MAC

HOST = "10.0.1.12"
ATTACKS = [Beacon(), Upload(), Upload(flow_count=20), Shell(), Sweep(), PasswordGuessing()]


@pytest.fixture(scope="module")
def day():
    return flowvax.simulate(seed=0, scale=0.2, attacks=False).drop("label", "family")


@pytest.fixture(scope="module")
def simulator(day):
    return AttackSimulator(day)


def compute_gaps(flows):
    return np.diff(flows["start"].dt.epoch("us")) / 1e6


@pytest.mark.parametrize("attack", ATTACKS, ids=repr)
def test_attack_is_traffic_of_the_host_in_the_last_12_hours(day, simulator, attack):
    flows = simulator.simulate_attack(attack, HOST).flows
    assert flows.schema == day.schema
    assert set(flows["src_ip"]) == {HOST}
    assert flows["start"].min() == day["start"].max() - timedelta(hours=12)
    assert flows["start"].max() <= day["start"].max()


@pytest.mark.parametrize("attack", ATTACKS, ids=repr)
def test_attack_flows_are_valid(simulator, attack):
    flows = flowvax.read(simulator.simulate_attack(attack, HOST).flows)
    assert flowvax.is_valid(flows.frame, flows.profile).all()


@pytest.mark.parametrize("attack", ATTACKS, ids=repr)
def test_seed_determines_the_flows(simulator, attack):
    first, repeated, other = (simulator.simulate_attack(attack, HOST, seed) for seed in (1, 1, 2))
    assert_frame_equal(first.flows, repeated.flows)
    assert not first.flows.equals(other.flows)


def test_beacon_gaps_span_the_jitter(simulator):
    gaps = compute_gaps(simulator.simulate_attack(Beacon(60, jitter=0.5), HOST).flows)
    assert 30 <= gaps.min() < 32
    assert 88 < gaps.max() <= 90
    assert gaps.sum() > 12 * 3_600 - 90


def test_beacon_rotates_among_public_servers_in_different_networks(simulator):
    traffic = simulator.simulate_attack(Beacon(server_count=4), HOST)
    addresses = traffic.flows["dst_ip"].to_list()
    assert addresses[:4] == addresses[4:8]
    assert len({address.rpartition(".")[0] for address in traffic.destinations}) == 4
    assert all(ipaddress.ip_address(address).is_global for address in traffic.destinations)


def test_beacon_flows_are_copies_of_web_flows_of_the_host(day, simulator):
    columns = ["duration", "dst_port", "src_bytes", "dst_bytes"]
    templates = select_web_flows(day.filter(src_ip=HOST)).select(columns)
    copies = simulator.simulate_attack(Beacon(), HOST).flows.select(columns)
    assert copies.n_unique() > 1
    assert set(copies.rows()) <= set(templates.rows())


def test_beacon_of_a_host_without_web_flows_uses_https(day):
    simulator = AttackSimulator(day.filter(pl.col("dst_port") == 53))
    assert set(simulator.simulate_attack(Beacon(), HOST).flows["dst_port"]) == {443}


def test_upload_sends_byte_count_in_flow_count_flows(simulator):
    flows = simulator.simulate_attack(Upload(1e7, 3_600, flow_count=10), HOST).flows
    assert flows.height == 10
    assert 1e7 < flows["src_bytes"].sum() < 1.05e7  # with headers


def test_sweep_probes_each_unused_neighbor_once(day, simulator):
    flows = simulator.simulate_attack(Sweep(), HOST).flows
    used = {HOST, *day.filter(src_ip=HOST)["dst_ip"]}
    expected = {f"10.0.1.{index}" for index in range(1, 255)} - used
    assert sorted(flows["dst_ip"]) == sorted(expected)


def test_attack_inherits_the_sensor_and_mac_of_the_host(day):
    identity = {SENSOR: "branch", SRC_MAC: "02:00:00:00:00:01"}
    enriched = day.with_columns(pl.lit(value).alias(name) for name, value in identity.items())
    flows = AttackSimulator(enriched).simulate_attack(Sweep(), HOST).flows
    assert flows.select(*identity).unique().to_dicts() == [identity]


def test_servers_have_names_if_the_log_has_names(day):
    named = day.with_columns(pl.lit("a.example").alias(DST_NAME), pl.lit("tls").alias(NAME_SOURCE))
    flows = AttackSimulator(named).simulate_attack(Beacon(server_count=3), HOST).flows
    assert flows[DST_NAME].drop_nulls().n_unique() == 3


def test_splice_keeps_gaps_and_omits_destinations_that_the_host_uses(day, simulator):
    known_address = day.filter(src_ip=HOST)["dst_ip"][0]
    recorded = day.head(3).with_columns(dst_ip=pl.Series([known_address, *["192.0.2.9"] * 2]))
    traffic = simulator.splice_flows(recorded, HOST)
    assert compute_gaps(traffic.flows) == pytest.approx(compute_gaps(recorded), abs=1e-5)
    assert traffic.destinations == {"192.0.2.9"}


def test_window_is_limited_to_a_short_input(day):
    assert AttackSimulator(day.head(50)).window_start == day["start"].min()


@pytest.mark.parametrize("parameters", [{"period_seconds": 0}, {"jitter": 1}, {"server_count": 0}])
def test_invalid_parameter_is_named(parameters):
    with pytest.raises(flowvax.InputError, match=f"^{next(iter(parameters))} must be"):
        Beacon(**parameters)


def test_unknown_host_is_rejected(simulator):
    with pytest.raises(flowvax.InputError, match="not the source of any flow"):
        simulator.simulate_attack(Beacon(), "10.9.9.9")
