import io
from copy import replace

import pandas as pd
import polars as pl
import pytest

import flowvax
from flowvax.schema.profiles.cic import CIC_PROFILE
from flowvax.schema.profiles.kdd import KDD_PROFILE
from tests import factories

# The second row has a wrong overall maximum, and the third a wrong copy of the header length.
CIC_TEXT = """\
 Total Fwd Packets, Fwd Packet Length Max,Bwd Packet Length Max, Max Packet Length,\
 Fwd Header Length,Flow Bytes/s, Fwd Header Length, Label
2,30,110,110,40,7.5,40,BENIGN
2,30,110,120,40,NaN,40,BENIGN
2,30,110,110,40,7.5,64,DDoS
"""
READERS = {
    "polars": lambda: pl.read_csv(io.StringIO(CIC_TEXT)),
    "text": lambda: pl.read_csv(io.StringIO(CIC_TEXT), infer_schema=False),
    "pandas": lambda: pd.read_csv(io.StringIO(CIC_TEXT)),
}


@pytest.fixture
def cic_path(tmp_path):
    return factories.write_file(tmp_path, CIC_TEXT, "flows.csv")


@pytest.mark.parametrize("reader", READERS)
def test_frame_with_the_header_of_the_file_is_checked(cic_path, reader):
    profile = flowvax.read(cic_path).profile
    assert flowvax.is_valid(READERS[reader](), profile).to_list() == [True, False, False]


def test_profile_defaults_to_that_of_the_format(cic_path):
    assert flowvax.is_valid(cic_path).to_list() == [True, False, False]
    assert flowvax.is_valid(READERS["pandas"]()).to_list() == [True, False, False]


def test_negative_values_under_the_header_of_the_file_are_invalid():
    rows = pl.DataFrame({name: [-5] for name in READERS["polars"]().columns})
    assert not flowvax.is_valid(rows, CIC_PROFILE).item()


def test_text_in_a_numeric_column_is_invalid():
    rows = pl.DataFrame({"flow_duration": ["5", "long", ""]})
    assert flowvax.is_valid(rows, CIC_PROFILE).to_list() == [True, False, True]


def test_headerless_frame_is_checked_by_position():
    text = "\n".join(factories.make_kdd_line(size=size).strip() for size in (181, -1))
    rows = pd.read_csv(io.StringIO(text), header=None)
    assert flowvax.is_valid(rows, KDD_PROFILE).to_list() == [True, False]


def test_log_in_its_own_columns_is_checked_with_a_canonical_profile():
    flows = factories.make_flows({}, {"src_packets": -1}).with_columns(state=pl.lit("SF"))
    rows = factories.make_zeek_table(flows)
    assert flowvax.is_valid(rows, flowvax.read(rows).profile).to_list() == [True, False]


@pytest.mark.parametrize(
    "rows", [pl.DataFrame({"a": [-5]}), pl.DataFrame({"dst_port": [80], "a": [-5], "b": [-5]})]
)
def test_frame_of_other_columns_is_refused(rows):
    with pytest.raises(flowvax.InputError, match="cannot be checked"):
        flowvax.is_valid(rows, CIC_PROFILE)


def test_unknown_format_requires_a_profile():
    with pytest.raises(flowvax.InputError, match="a profile is required"):
        flowvax.is_valid(pl.DataFrame({"a": [-5]}))


def test_violations_name_the_row_column_rule_and_value():
    assert flowvax.list_violations(READERS["polars"]()).rows() == [
        (
            1,
            "packet_length_max",
            "packet_length_max == max(fwd_packet_length_max, bwd_packet_length_max)",
            "120",
        ),
        (2, "Fwd Header Length.1", "Fwd Header Length.1 == fwd_header_length", "64"),
    ]


def test_renamed_profile_has_only_the_constraints_of_its_columns():
    assert flowvax.is_valid(READERS["polars"](), replace(CIC_PROFILE, name="my meter")).all()


def test_inspect_counts_the_rows_that_break_each_rule(cic_path):
    inspection = flowvax.inspect(cic_path)
    assert inspection.invalid_rows == 2
    assert {(each.column, each.rows, each.first_row) for each in inspection.broken_rules} == {
        ("packet_length_max", 1, 1),
        ("Fwd Header Length.1", 1, 2),
    }
    assert "packet_length_max == max(" in inspection._repr_html_()
