"""The packet models against meters that compute each format's columns from lists of packets."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax import Attacker
from flowvax.adversarial.certificates import certify_rows
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.model_target import ModelTarget
from flowvax.schema import formats, validity
from tests import factories
from tests.adversarial import packet_oracle as oracle

FLOW_COUNT = 300
HEADER_SIZES = (None, 20, 32, 40, 60)
ADDED_FLAGS = (0, oracle.ACK, oracle.ACK | oracle.PSH)


class Layout(NamedTuple):
    """`estimated` matches the start of the names of columns that a row does not determine."""

    format_name: str
    measure: Callable
    estimated: str = "no column"


LAYOUTS = {
    "cic-original": Layout(
        "cicflowmeter", partial(oracle.measure_cic, is_corrected=False), "(idle|active)_"
    ),
    "cic-corrected": Layout(
        "cicflowmeter", partial(oracle.measure_cic, is_corrected=True), "(idle|active)_|fwd.*bulk"
    ),
    "unsw": Layout("unsw-nb15", oracle.measure_unsw),
    "nf-2": Layout("nf-netflow", partial(oracle.measure_nf, version=2)),
    "nf-3": Layout("nf-netflow", partial(oracle.measure_nf, version=3), "src_to_dst_iat"),
    "kdd": Layout("kdd", oracle.measure_kdd),
    "canonical": Layout("flows", oracle.measure_canonical),
}


@pytest.fixture(scope="module", params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


def measure_flows(layout, flows):
    return pl.DataFrame(map(layout.measure, flows), infer_schema_length=None)


def make_case(layout, seed, **attacker_options):
    """Return a generator, random flows, their rows, and an attacker's space."""
    rng = np.random.default_rng(seed)
    flows = [oracle.make_flow(rng) for _ in range(FLOW_COUNT)]
    rows = measure_flows(layout, flows)
    profile = formats.get_format(layout.format_name).profile
    return rng, flows, rows, PerturbationSpace(profile, Attacker(**attacker_options), rows.columns)


def list_amounts(space, steps):
    return pl.DataFrame(space.to_amounts(steps)).fill_nan(None).to_dicts()


def set_headers(packets, amounts):
    return oracle.set_forward_headers(packets, amounts.get("ip_ttl"), amounts.get("tcp_window"))


def split_total(total, count, spread):
    other = int(total * spread / count)
    return [total - other * (count - 1)] + [other] * (count - 1)


def append_amounts(packets, amounts, has_options):
    """Build the list of packets that the documentation of `AddedPackets` describes."""
    count = int(amounts.get("packets", 1))
    directions = oracle.split_directions(packets)
    is_before_replies = amounts.get("added_position") and min(map(len, directions)) == 1
    packets = oracle.append_packets(
        packets,
        split_total(int(amounts["payload"]), count, amounts.get("payload_spread", 0)),
        split_total(round(amounts["seconds"] * 1e6), count, amounts.get("delay_spread", 0)),
        HEADER_SIZES[int(amounts["added_header_size"])] if has_options else 20,
        ADDED_FLAGS[int(amounts.get("added_flags", 0))],
        index=packets.index(directions[0][-1]) + 1 if is_before_replies else len(packets),
    )
    return set_headers(packets, amounts)


def spend_amounts(rng, packets, amounts, has_options):
    count = int(amounts.get("packets", 2))
    microseconds = round(amounts["seconds"] * 1e6)
    packets = oracle.spend_budget(
        rng, packets, count, int(amounts["payload"]), microseconds, has_options
    )
    return set_headers(packets, amounts)


def append_random_packets(layout, seed):
    """Return rows, their perturbed copies, and the oracle's rows for the same added packets."""
    rng, flows, rows, space = make_case(layout, seed)
    steps = space.sample_steps((rows.height,), rng, space.max_steps)
    for index, dimension in enumerate(space.dimensions):
        if dimension.name == "packets":
            steps[:, index] = steps[:, index].clip(1)
        elif dimension.name in ("padded_fraction", "delayed_fraction"):
            steps[:, index] = 0
    has_options = layout.format_name == "cicflowmeter"
    extended_flows = [
        append_amounts(packets, amounts, has_options)
        for packets, amounts in zip(flows, list_amounts(space, steps), strict=True)
    ]
    return rows, space.perturb_rows(rows, steps), measure_flows(layout, extended_flows)


def assert_derived_values_equal(layout, perturbed, expected, tolerance=1e-6):
    for column in expected.drop(f"^({layout.estimated}).*$").select(pl.exclude(pl.String)):
        np.testing.assert_allclose(
            perturbed[column.name], column, rtol=1e-7, atol=tolerance, err_msg=column.name
        )


def test_derived_values_equal_those_of_the_appended_packets(layout):
    _, perturbed, expected = append_random_packets(layout, seed=0)
    assert_derived_values_equal(layout, perturbed, expected)


@pytest.mark.parametrize("name", ["cic-original", "cic-corrected"])
def test_derived_cic_values_equal_those_of_the_padded_packets(name):
    layout = LAYOUTS[name]._replace(estimated=".*bulk")
    rng, flows, rows, space = make_case(layout, seed=8, packets=0, seconds=0, headers=False)
    steps = space.sample_steps((rows.height,), rng, space.max_steps)
    padded_flows = []
    for packets, amounts in zip(flows, list_amounts(space, steps), strict=True):
        count = len(oracle.split_directions(packets)[0])
        payloads = split_total(int(amounts["payload"]), count, amounts["payload_spread"])
        padded_flows.append(oracle.pad_packets(packets, payloads))
    expected = measure_flows(layout, padded_flows)
    assert_derived_values_equal(layout, space.perturb_rows(rows, steps), expected, 1e-4)


@pytest.mark.parametrize("name", ["nf-2", "nf-3"])
def test_derived_nf_values_equal_those_of_the_padded_packets(name):
    layout = LAYOUTS[name]
    rng, flows, rows, space = make_case(layout, seed=8, packets=0, seconds=0, headers=False)
    perturbed = space.perturb_rows(rows, space.sample_steps((rows.height,), rng, space.max_steps))
    increases = (perturbed["in_bytes"] - rows["in_bytes"]) // rows["in_pkts"]
    assert (increases > 0).sum() > 30
    padded_flows = [
        oracle.pad_packets(packets, [int(increase)] * count)
        for packets, increase, count in zip(flows, increases, rows["in_pkts"], strict=True)
    ]
    assert_derived_values_equal(layout, perturbed, measure_flows(layout, padded_flows))


@pytest.mark.parametrize("name", ["cic-original", "cic-corrected"])
def test_derived_cic_values_equal_those_of_the_delayed_packets(name):
    layout = LAYOUTS[name]._replace(estimated="(idle|active)_|.*bulk")
    rng, flows, rows, space = make_case(layout, seed=9, packets=0, payload=0, headers=False)
    perturbed = space.perturb_rows(rows, space.sample_steps((rows.height,), rng, space.max_steps))
    factors = perturbed["flow_duration"] / rows["flow_duration"]
    assert (factors > 1).mean() > 0.8
    expected = measure_flows(layout, list(map(oracle.scale_times, flows, factors, strict=True)))
    # Each time is rounded to a microsecond.
    assert_derived_values_equal(layout, perturbed, expected, tolerance=2)
    assert ((perturbed["idle_max"] - expected["idle_max"]).abs() <= 1).all()


def test_hardening_space_delays_only_flows_with_a_reply():
    _, _, rows, space = make_case(LAYOUTS["cic-original"], seed=11, packets=0)
    has_reply = np.arange(rows.height) % 2 == 0
    rows = rows.with_columns(pl.col("total_bwd_packets") * has_reply)
    steps = space.to_steps({"seconds": np.full(rows.height, 0.001)})
    perturbed = space.build_hardening_space().perturb_rows(rows, steps)
    is_delayed = (perturbed["flow_duration"] > rows["flow_duration"]).to_numpy()
    np.testing.assert_array_equal(is_delayed, has_reply)


def test_delayed_nf_durations_equal_those_of_the_delayed_packets():
    layout = LAYOUTS["nf-3"]
    rng, flows, _, space = make_case(layout, seed=9, packets=0, payload=0, headers=False)
    # In whole milliseconds, the meter's truncation loses nothing.
    flows = [oracle.scale_times(oracle.scale_times(packets, 0.001), 1000) for packets in flows]
    flows = [packets for packets in flows if packets[-1].time]
    rows = measure_flows(layout, flows)
    perturbed = space.perturb_rows(rows, space.sample_steps((rows.height,), rng, space.max_steps))
    factors = perturbed["flow_duration_milliseconds"] / rows["flow_duration_milliseconds"]
    assert (factors > 1).mean() > 0.7
    expected = measure_flows(layout, list(map(oracle.scale_times, flows, factors, strict=True)))
    for name in ("duration_in", "duration_out", "src_to_dst_iat_max", "dst_to_src_iat_avg"):
        np.testing.assert_allclose(perturbed[name], expected[name], atol=2, err_msg=name)


@pytest.mark.parametrize("name", ["cic-original", "nf-2"])
def test_attacker_that_only_appends_changes_nothing_without_a_packet(name):
    options = {"packets": 0, "headers": False, "inserts": False}
    rng, _, rows, space = make_case(LAYOUTS[name], seed=10, **options)
    perturbed = space.perturb_rows(rows, space.sample_steps((rows.height,), rng, space.max_steps))
    assert perturbed.equals(rows.cast(perturbed.schema))


@pytest.mark.parametrize("name", ["idle_mean", "idle_std", "active_mean"])
def test_estimated_cic_values_are_usually_exact(name):
    rows, perturbed, expected = append_random_packets(LAYOUTS["cic-corrected"], seed=1)
    is_changed = (expected[name] != rows[name]).to_numpy()
    assert np.isclose(perturbed[name], expected[name])[is_changed].mean() > 0.6


def test_appended_packets_violate_no_further_rule(layout):
    rows, perturbed, _ = append_random_packets(layout, seed=2)
    profile = formats.get_format(layout.format_name).profile
    assert validity.is_valid(perturbed, profile).filter(validity.is_valid(rows, profile)).all()


@pytest.mark.parametrize(
    "path",
    [
        "cicids2017/mlcve79_10labels.csv.gz",
        "cse-cic-ids2018/validation_180rows.csv.gz",
        "unsw-nb15/raw49_UNSW-NB15_1_head3400.csv.gz",
        "nsl-kdd/KDDTest-21.txt.gz",
    ],
)
def test_perturbed_real_rows_keep_the_rules_of_their_meter(shared, path):
    flows = flowvax.read(shared / "data" / path)
    rows = flows.frame.sample(1000, with_replacement=True, seed=0)
    rows = rows.filter(validity.is_valid(rows, flows.profile))
    space = PerturbationSpace(flows.profile, Attacker(), rows.columns)
    steps = space.sample_steps((rows.height,), np.random.default_rng(0), space.max_steps)
    assert space.find_invalid_variants(rows, space.perturb_rows(rows, steps)).mean() < 0.01


def assert_within_intervals(changed_rows, intervals, rows):
    """Assert that each column is within its interval, or equals that of `rows` if it has none."""
    for column in changed_rows:
        if column.name not in intervals:
            assert column.equals(rows[column.name]), column.name
            continue
        values = column.to_numpy()
        interval = intervals[column.name].add_margin(1e-12 * np.abs(values))
        assert not ((values < interval.low) | (values > interval.high)).any(), column.name


@pytest.mark.parametrize("is_point", [False, True], ids=["box", "point"])
def test_intervals_contain_every_way_of_spending_the_budget(layout, is_point):
    rng, flows, rows, space = make_case(layout, seed=3)
    low, steps, high = np.sort(space.sample_steps((3, rows.height), rng, space.max_steps), axis=0)
    if is_point:
        steps = low = high = space.sample_steps((rows.height,), rng, space.max_steps)
    has_options = layout.format_name == "cicflowmeter"
    changed_flows = [
        spend_amounts(rng, packets, amounts, has_options)
        for packets, amounts in zip(flows, list_amounts(space, steps), strict=True)
    ]
    intervals = space.compute_intervals(rows, low, high)
    assert_within_intervals(measure_flows(layout, changed_flows), intervals, rows)


@pytest.mark.parametrize("name", ["cic-original", "cic-corrected"])
@pytest.mark.parametrize("max_count", [1, 10])
def test_intervals_without_insertion_contain_any_appended_packets(name, max_count):
    layout = LAYOUTS[name]
    rng, flows, rows, space = make_case(layout, seed=6, packets=max_count, inserts=False)
    low, steps, high = np.sort(space.sample_steps((3, rows.height), rng, space.max_steps), axis=0)
    low[::2] = high[::2] = steps[::2]
    changed_flows = []
    for packets, amounts in zip(flows, list_amounts(space, steps), strict=True):
        if count := int(amounts["packets"]):
            payloads = oracle.split_randomly(rng, int(amounts["payload"]), count)
            delays = oracle.split_randomly(rng, round(amounts["seconds"] * 1e6), count)
            packets = oracle.append_packets(packets, payloads, delays, 40, oracle.ACK, len(packets))
        changed_flows.append(set_headers(packets, amounts))
    intervals = space.compute_intervals(rows, low, high)
    assert_within_intervals(measure_flows(layout, changed_flows), intervals, rows)


@pytest.mark.parametrize("name", ["packet_length_std", "fwd_iat_std", "flow_iat_min"])
def test_interval_of_one_appended_packet_is_tight(name):
    _, _, rows, space = make_case(LAYOUTS["cic-corrected"], seed=7, inserts=False)
    amounts = {"packets": 1, "payload": 500, "seconds": 0.25}
    steps = space.to_steps({key: np.full(rows.height, value) for key, value in amounts.items()})
    interval = space.compute_intervals(rows, steps, steps)[name]
    np.testing.assert_allclose(interval.low, interval.high, rtol=1e-4, atol=1)


def test_every_column_of_a_known_format_has_a_known_dependence(layout):
    profile = formats.get_format(layout.format_name).profile
    space = PerturbationSpace(profile, Attacker(), profile.column_names)
    assert not {column.name for column in profile.features} & set(space.unknown_columns)


def test_zero_steps_change_nothing(layout):
    _, _, rows, space = make_case(layout, seed=4)
    steps = np.zeros((rows.height, len(space.dimensions)), np.int64)
    assert space.perturb_rows(rows, steps).equals(rows.cast(space.perturb_rows(rows, steps).schema))


def test_no_list_of_packets_evades_a_certified_row(layout):
    rng = np.random.default_rng(5)
    is_attack = np.arange(400) % 2 == 0
    flows = [oracle.make_flow(rng, label) for label in is_attack]
    rows = measure_flows(layout, flows).with_columns(label=np.where(is_attack, "attack", "benign"))
    options = {"method": "forest", "harden": False, "hold_out": False}
    data = flowvax.read(rows, format=layout.format_name)
    model = flowvax.train(data, 0.05, **options, **factories.FAST_TRAINING_OPTIONS)
    target = ModelTarget(model, data)
    attacks = pl.concat(target.read_batches()).filter(is_attack).head(40)
    attacker = Attacker(seconds=1, packets=2, payload=100, headers=False)
    space = PerturbationSpace(target.profile, attacker, attacks.columns)
    proof = certify_rows(
        attacks,
        space,
        target.score_rows,
        target.lower_bound,
        model.threshold,
        0.01,
        attacks.columns,
    )
    assert proof.is_certified.sum() >= 5

    has_options = layout.format_name == "cicflowmeter"
    variants = [
        spend_amounts(rng, flows[2 * index], amounts, has_options)
        for index in np.flatnonzero(proof.is_certified)
        for amounts in list_amounts(space, space.sample_steps((12,), rng, space.max_steps))
    ]
    variant_data = flowvax.read(measure_flows(layout, variants), format=layout.format_name)
    assert model.score(variant_data)["alert"].all()
