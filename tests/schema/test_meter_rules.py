"""The rules of the flow meters: on real rows, and on one flow that was computed by hand."""

import math

import polars as pl
import pytest

import flowvax
from flowvax.schema.profiles.cic import CIC_PROFILE
from flowvax.schema.profiles.kdd import KDD_PROFILE
from flowvax.schema.profiles.meters import build_feature_profile
from flowvax.schema.profiles.nf import NF_PROFILE
from flowvax.schema.profiles.unsw import UNSW_PROFILE
from flowvax.schema.validity import RuleChecker

CIC_ORIGINAL = "cicids2017/mlcve79_10labels.csv.gz"
CIC_CORRECTED = "cicids2017-corrected/improved_sample_16labels.csv.gz"
REAL_FILES = [
    CIC_ORIGINAL,
    "cicids2017/mlcve79_friday-ddos_first9998_origheader.csv.gz",
    "cicids2017/mlcve79_thursday-webattacks.csv.gz",
    CIC_CORRECTED,
    "unsw-nb15/UNSW_NB15_testing-set.csv.gz",
    "unsw-nb15/raw49_UNSW-NB15_1_head3400.csv.gz",
    "netflow-v2/NF-BoT-IoT-v2_reduced.csv.gz",
    "nsl-kdd/KDDTest+.txt.gz",
    "iot23/capture-34-1.conn.log.labeled.gz",
    "stratosphere/008-zeek-mixed.conn.log.labeled.gz",
    "stratosphere/slips-test5.binetflow.gz",
    "ugr16/april-week3-first10k.csv.gz",
]
# Forward payloads of 10 and 30 bytes at 0 s and 8 s, and a backward one of 110 bytes at 1 s. The
# original meter counts the first payload twice: the mean of 10, 10, 30 and 110 is 40.
ORIGINAL_FLOW = {
    "flow_duration": 8_000_000,
    "total_fwd_packets": 2,
    "total_bwd_packets": 1,
    "total_length_fwd_packets": 40,
    "total_length_bwd_packets": 110,
    "fwd_packet_length_min": 10,
    "fwd_packet_length_max": 30,
    "fwd_packet_length_mean": 20.0,
    "fwd_packet_length_std": math.sqrt(200),
    "bwd_packet_length_min": 110,
    "bwd_packet_length_max": 110,
    "bwd_packet_length_mean": 110.0,
    "bwd_packet_length_std": 0.0,
    "packet_length_min": 10,
    "packet_length_max": 110,
    "packet_length_mean": 40.0,
    "packet_length_std": math.sqrt(6800 / 3),
    "packet_length_variance": 6800 / 3,
    "average_packet_size": 160 / 3,
    "subflow_fwd_packets": 2,
    "subflow_bwd_packets": 1,
    "subflow_fwd_bytes": 40,
    "subflow_bwd_bytes": 110,
    "flow_bytes_s": 18.75,
    "flow_iat_min": 1_000_000,
    "flow_iat_max": 7_000_000,
    "flow_iat_mean": 4e6,
    "flow_iat_std": math.sqrt(18e12),
    "fwd_iat_total": 8_000_000,
    "fwd_iat_max": 8_000_000,
    "fwd_act_data_packets": 1,
    "down_up_ratio": 0.0,
    "idle_min": 7_000_000,
    "idle_max": 7_000_000,
    "idle_mean": 7e6,
    "idle_std": 0.0,
    "active_max": 1_000_000,
}


@pytest.mark.parametrize("name", REAL_FILES)
def test_real_rows_are_valid(shared, name):
    assert flowvax.is_valid(shared / "data" / name).mean() > 0.998


@pytest.mark.parametrize(
    "name",
    [
        "cicids2017/glf85_friday-ddos_first299_origheader.csv.gz",
        "cse-cic-ids2018/validation_180rows.csv.gz",
    ],
)
def test_only_rows_with_negative_times_are_invalid(shared, name):
    flows = flowvax.read(shared / "data" / name)
    assert flowvax.is_valid(flows).to_list() == (flows.frame["flow_iat_min"] >= 0).to_list()


@pytest.mark.parametrize(
    ("name", "expected_formula"),
    [(CIC_ORIGINAL, "total_fwd_packets"), (CIC_CORRECTED, "floor(total_fwd_packets / (total")],
)
def test_real_rows_select_the_version_of_their_meter(shared, name, expected_formula):
    rows = flowvax.read(shared / "data" / name).frame.sample(2_000, seed=0)
    rules = RuleChecker(rows, CIC_PROFILE).select_meter_rules()
    (rule,) = (rule for rule in rules if rule.column == "subflow_fwd_packets")
    assert rule.formula.startswith(expected_formula)


def test_hand_computed_flow_is_valid():
    assert flowvax.list_violations(pl.DataFrame([ORIGINAL_FLOW]), CIC_PROFILE).is_empty()


def test_change_of_any_column_makes_the_flow_invalid():
    rows = pl.DataFrame(
        [ORIGINAL_FLOW | {name: 2 * value + 1} for name, value in ORIGINAL_FLOW.items()]
    )
    is_valid = flowvax.is_valid(rows, CIC_PROFILE)
    assert [name for name, valid in zip(ORIGINAL_FLOW, is_valid, strict=True) if valid] == []


@pytest.mark.parametrize(
    ("total", "expected"), [(98_600_000, True), (98_600_001, False), (98_700_000, False)]
)
def test_only_abbreviated_values_may_be_off_in_the_third_digit(total, expected):
    rows = pl.DataFrame({"flow_duration": [98_598_802], "fwd_iat_total": [total]})
    assert flowvax.is_valid(rows, CIC_PROFILE).item() == expected


@pytest.mark.parametrize(
    ("profile", "valid_row", "change"),
    [
        (CIC_PROFILE, {"flow_duration": 0, "flow_packets_s": math.inf}, {"flow_duration": 1}),
        (CIC_PROFILE, {"flow_duration": 6_000_001, "idle_max": 6_000_001}, {"flow_duration": 9}),
        (CIC_PROFILE, {"total_bwd_packets": 0, "bwd_iat_max": 0}, {"bwd_iat_max": 5}),
        (UNSW_PROFILE, {"spkts": 3, "sbytes": 200, "dur": 2.0, "sload": 536.0}, {"sload": 532.0}),
        (UNSW_PROFILE, {"dpkts": 0, "dttl": 0}, {"dttl": 252}),
        (UNSW_PROFILE, {"ct_src_dport_ltm": 2, "ct_src_ltm": 2}, {"ct_src_ltm": 1}),
        (
            NF_PROFILE,
            {"tcp_flags": "22", "client_tcp_flags": "2", "server_tcp_flags": "20"},
            {"tcp_flags": "23"},
        ),
        (NF_PROFILE, {"in_pkts": 2, "in_bytes": 99, "longest_flow_pkt": 50}, {"in_bytes": 101}),
        (KDD_PROFILE, {"count": 8, "serror_rate": 0.12}, {"serror_rate": 0.2}),
        (KDD_PROFILE, {"flag": "SF", "dst_bytes": 5}, {"flag": "S0"}),
        (KDD_PROFILE, {"protocol_type": "tcp", "logged_in": 1}, {"protocol_type": "udp"}),
    ],
)
def test_rule_separates_a_possible_row_from_an_impossible_one(profile, valid_row, change):
    rows = pl.DataFrame([valid_row, valid_row | change])
    assert flowvax.is_valid(rows, profile).to_list() == [True, False]


def test_features_of_a_meter_keep_its_rules():
    assert build_feature_profile(CIC_PROFILE.features[10:20]).name == CIC_PROFILE.name
    assert build_feature_profile([flowvax.Column("count")]).name == "table"
