from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax import Attacker, Column, Profile
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.features.context.windows import ContextWindows
from flowvax.schema import formats, validity
from flowvax.schema.flow import FLOW_PROFILE
from tests import factories

TCP_FLOW = {"protocol": 6}
UDP_FLOW = {"protocol": 17}
ONE_PACKET_FLOW = {"src_packets": 1, "dst_packets": 0, "dst_bytes": 0}
TABLE_PROFILE = Profile(
    "table", (Column("Hop Count", integer=True), Column("x", attacker_adds=True))
)


def make_flows(*overrides):
    return flowvax.read(factories.make_flows(*overrides)).frame


def make_space(rows, windows=None):
    return PerturbationSpace(FLOW_PROFILE, Attacker(), rows.columns, windows)


def perturb_flows(rows, **amounts):
    """Apply the same `amounts`, by dimension name, to each of `rows`."""
    space = make_space(rows)
    arrays = {name: np.full(rows.height, amount) for name, amount in amounts.items()}
    return space.perturb_rows(rows, space.to_steps(arrays))


def make_valid_rows(profile, row_count, rng):
    names = [column.name for column in profile.features if column.role == "number"]
    shape = (len(names), row_count)
    magnitudes = np.exp(rng.uniform(-1, 7, shape))
    values = np.where(rng.random(shape) < 0.85, magnitudes, 0.0)
    return validity.repair_rows(pl.DataFrame(dict(zip(names, values, strict=True))), profile)


def test_default_budget_of_flows_has_seconds_packets_and_payload():
    space = make_space(make_flows({}))
    assert space.budget == {"seconds": 10, "packets": 10, "payload": 1024}


def test_one_step_of_time_is_a_microsecond():
    rows = make_flows(TCP_FLOW, UDP_FLOW)
    perturbed = make_space(rows).perturb_rows(rows, np.array([[2_500_000, 2, 100]] * 2))
    assert perturbed["duration"].to_list() == [2.5, 2.5]


def test_added_packets_include_the_headers_of_their_protocol():
    perturbed = perturb_flows(make_flows(TCP_FLOW, UDP_FLOW), packets=2, payload=100)
    assert perturbed["src_bytes"].to_list() == [300 + 100 + 2 * 40, 300 + 100 + 2 * 28]


def test_derived_columns_are_recomputed():
    perturbed = perturb_flows(make_flows(TCP_FLOW, UDP_FLOW), packets=2, payload=100)
    assert perturbed["src_packet_size"].to_list() == [480 / 5, 456 / 5]


def test_only_affected_columns_change():
    rows = make_flows(TCP_FLOW, UDP_FLOW)
    affected_columns = make_space(rows).affected_columns
    perturbed = perturb_flows(rows, seconds=2.5, packets=2, payload=100)
    assert perturbed.drop(affected_columns).equals(rows.drop(affected_columns))


@pytest.mark.parametrize(("added_packets", "expected_duration"), [(0, 0), (1, 1)])
def test_duration_increases_only_with_more_than_one_packet(added_packets, expected_duration):
    rows = make_flows(ONE_PACKET_FLOW | {"src_bytes": 44})
    perturbed = perturb_flows(rows, seconds=1, packets=added_packets)
    assert perturbed["duration"].item() == expected_duration


def test_limit_does_not_decrease_a_column_that_already_exceeds_it():
    rows = make_flows(ONE_PACKET_FLOW | {"duration": 5.0})
    perturbed = perturb_flows(rows, payload=10)
    assert perturbed.select("duration", "src_bytes").row(0) == (5, 310)


def test_slowdown_divides_context_counts_but_not_fractions():
    windows = ContextWindows()
    rows = make_flows({}).with_columns(
        pl.lit(95.0 if column.integer else 0.5).alias(column.name) for column in windows.columns
    )
    space = make_space(rows, windows)
    perturbed = space.perturb_rows(rows, space.max_steps[None] * [0, 0, 0, 1])
    assert space.budget["slowdown"] == 10
    assert perturbed["src_flows_60s"].item() == 10
    assert perturbed["src_failed_60s"].item() == 0.5


def test_column_budget_is_matched_by_normalized_name():
    attacker = Attacker(adds={"hop_count": 3})
    space = PerturbationSpace(TABLE_PROFILE, attacker, TABLE_PROFILE.column_names)
    assert space.budget == {"Hop Count": 3}


def test_controlled_column_without_unit_is_unbudgeted():
    attacker = Attacker(adds={"hop_count": 3})
    space = PerturbationSpace(TABLE_PROFILE, attacker, TABLE_PROFILE.column_names)
    assert space.columns.unbudgeted_columns == ["x"]


def test_budget_for_unknown_column_is_rejected():
    with pytest.raises(flowvax.InputError, match="cannot add to 'y'"):
        PerturbationSpace(TABLE_PROFILE, Attacker(adds={"y": 1}), TABLE_PROFILE.column_names)


def test_column_of_unknown_dependence_is_unbounded():
    rows = pl.DataFrame({"Hop Count": [4.0], "x": [1.0]})
    space = PerturbationSpace(TABLE_PROFILE, Attacker(adds={"hop_count": 3}), rows.columns)
    intervals = space.compute_intervals(rows, np.array([[0]]), np.array([[3]]))
    assert np.isnan(intervals["x"].low).all()


def test_budget_of_zero_declares_a_column_fixed():
    attacker = Attacker(adds={"hop_count": 3, "x": 0})
    space = PerturbationSpace(TABLE_PROFILE, attacker, TABLE_PROFILE.column_names)
    assert space.unknown_columns == []


def test_range_sets_a_column_up_or_down():
    rows = pl.DataFrame({"Hop Count": [4.0] * 3, "x": [1.0] * 3})
    space = PerturbationSpace(TABLE_PROFILE, Attacker(sets={"hop_count": (2, 9)}), rows.columns)
    perturbed = space.perturb_rows(rows, np.array([[0], [1], space.max_steps]))
    assert perturbed["Hop Count"].to_list() == [4, 2, 9]


def test_budget_for_a_column_of_a_packet_model_frees_the_others():
    profile = formats.get_format("unsw-nb15").profile
    space = PerturbationSpace(profile, Attacker(adds={"dpkts": 3}), profile.column_names)
    assert "dinpkt" in space.unknown_columns


def test_source_port_is_free_and_destination_port_is_fixed():
    unknown_columns = make_space(make_flows({})).unknown_columns
    assert {"src_port", "dst_port"} & set(unknown_columns) == {"src_port"}


def test_own_columns_of_a_log_are_fixed_only_if_they_describe_the_replies():
    profile = formats.get_format("zeek").profile
    unknown_columns = PerturbationSpace(profile, Attacker(), profile.column_names).unknown_columns
    assert "history" in unknown_columns
    assert "resp_pkts" not in unknown_columns


@pytest.mark.parametrize(("seconds_steps", "expected_high"), [(0, 95), (1, np.inf)])
def test_host_context_is_unbounded_only_if_the_flow_ends_later(seconds_steps, expected_high):
    windows = ContextWindows()
    rows = make_flows({}).with_columns(pl.lit(95.0).alias(each.name) for each in windows.columns)
    steps = np.array([[seconds_steps, 2, 100, 0]])
    intervals = make_space(rows, windows).compute_intervals(rows, steps, steps)
    assert intervals["src_flows_60s"].high == expected_high


@pytest.fixture(scope="module")
def random_case():
    """Valid canonical flows, each perturbed by `steps` from a random box `low` to `high`."""
    rng = np.random.default_rng(0)
    rows = make_valid_rows(FLOW_PROFILE, 1500, rng)
    space = make_space(rows)
    low, steps, high = np.sort(space.sample_steps((3, rows.height), rng, space.max_steps), axis=0)
    return SimpleNamespace(
        rows=rows,
        space=space,
        low=low,
        steps=steps,
        high=high,
        perturbed=space.perturb_rows(rows, steps),
    )


def test_perturbed_rows_are_valid(random_case):
    was_valid = validity.is_valid(random_case.rows, FLOW_PROFILE)
    assert validity.is_valid(random_case.perturbed, FLOW_PROFILE).filter(was_valid).all()


def test_intervals_contain_perturbed_values(random_case):
    case = random_case
    intervals = case.space.compute_intervals(case.rows, case.low, case.high)
    assert set(intervals) == set(case.space.affected_columns)
    for name, interval in intervals.items():
        values = case.perturbed[name].to_numpy()
        interval = interval.add_margin(1e-12 * np.abs(values))
        assert ((interval.low <= values) & (values <= interval.high)).all(), name


def test_intervals_of_a_single_perturbation_are_exact(random_case):
    case = random_case
    for name, interval in case.space.compute_intervals(case.rows, case.steps, case.steps).items():
        np.testing.assert_array_equal(interval.low, case.perturbed[name], err_msg=name)
        np.testing.assert_array_equal(interval.high, case.perturbed[name], err_msg=name)
