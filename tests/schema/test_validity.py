from copy import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import flowvax
from flowvax import Column, Profile
from flowvax.schema.flow import FLOW_PROFILE
from flowvax.schema.formats import FORMATS_BY_NAME, KNOWN_FORMATS
from flowvax.schema.validity import find_violations, is_valid, repair_rows
from tests import factories

PROFILES = [FLOW_PROFILE, *(each.profile for each in KNOWN_FORMATS if each.profile.protocol_column)]
# Each example has 50 rows, so each of the two properties needs only a few seeds.
SEEDS = st.integers(0, 14)
# No values satisfy a flow without packets, or one with a million packets in a microsecond.
CONFLICTING_ROWS = {
    "unsw-nb15": "spkts + dpkts = 0",
    "cicflowmeter": "flow_iat_mean > 0 and flow_iat_mean < 0.000001",
}


def make_random_rows(profile, seed):
    """Return rows with unconstrained numbers of either sign and of many magnitudes."""
    rng = np.random.default_rng(seed)
    numbers = {
        column.name: rng.normal(size=50) * 10.0 ** rng.integers(0, 7, 50)
        for column in profile.columns
        if column.role == "number"
    }
    return pl.DataFrame(numbers | {profile.protocol_column: rng.choice(["tcp", "17"], 50)})


@pytest.fixture(scope="module")
def repaired_cic_rows():
    profile = FORMATS_BY_NAME["cicflowmeter"].profile
    return repair_rows(make_random_rows(profile, 0), profile)


@pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.name)
@given(SEEDS)
def test_repair_makes_random_rows_valid(profile, seed):
    has_conflict = pl.sql_expr(CONFLICTING_ROWS.get(profile.name, "false"))
    profile = replace(profile, name="table")  # without the rules of its meter
    rows = make_random_rows(profile, seed)
    assert not is_valid(rows, profile).all()
    assert is_valid(repair_rows(rows, profile).filter(~has_conflict), profile).all()


@pytest.mark.parametrize("profile", PROFILES, ids=lambda profile: profile.name)
@given(SEEDS)
def test_repair_is_idempotent(profile, seed):
    repaired = repair_rows(make_random_rows(profile, seed), profile)
    assert_frame_equal(repair_rows(repaired, profile), repaired)


@pytest.mark.parametrize(
    "constraint",
    [
        "fwd_packet_length_min <= fwd_packet_length_mean",
        "fwd_packet_length_mean <= fwd_packet_length_max",
        "idle_min <= idle_mean and idle_mean <= idle_max",
        "abs(bwd_packet_length_mean * total_bwd_packets - total_length_bwd_packets) < 0.001",
        "total_fwd_packets >= 0 and total_fwd_packets = round(total_fwd_packets)",
        "protocol = 'tcp' or syn_flag_count + fwd_psh_flags = 0",
        "fwd_iat_total <= flow_duration",
    ],
)
def test_repaired_cicflowmeter_rows_satisfy_independent_constraint(repaired_cic_rows, constraint):
    assert repaired_cic_rows.select(pl.sql_expr(constraint).all()).item()


@pytest.mark.parametrize(
    ("overrides", "expected_column"),
    [
        ({"src_bytes": 59}, "src_bytes"),
        ({"dst_packets": 0}, "dst_bytes"),
        ({"dst_port": 70_000}, "dst_port"),
        ({"src_packets": 1, "dst_packets": 0, "dst_bytes": 0, "duration": 2.0}, "duration"),
        ({"protocol": 17, "src_flags": 2}, "src_flags"),
        ({"src_packet_size": 99.0}, "src_packet_size"),
    ],
)
def test_violation_is_reported_in_the_constrained_column(overrides, expected_column):
    violations = find_violations(factories.make_flows(overrides), FLOW_PROFILE)
    assert [column.name for column in violations if column.item()] == [expected_column]


def test_circular_formulas_are_rejected():
    profile = Profile("table", (Column("a", formula="b"), Column("b", at_most=("a",))))
    with pytest.raises(flowvax.InputError, match="circular dependency"):
        repair_rows(pl.DataFrame({"a": [1], "b": [1]}), profile)
