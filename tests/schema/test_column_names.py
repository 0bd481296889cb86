import pytest

from flowvax.schema.column_names import match_columns
from flowvax.schema.formats import FORMATS_BY_NAME


@pytest.mark.parametrize(
    ("format_name", "spelling", "expected_name"),
    [
        ("cicflowmeter", " Total Length of Fwd Packets", "total_length_fwd_packets"),
        ("cicflowmeter", "TotLen Fwd Pkts", "total_length_fwd_packets"),
        ("cicflowmeter", "Fwd Packets Length Total", "total_length_fwd_packets"),
        ("cicflowmeter", "Init_Win_bytes_forward", "fwd_init_win_bytes"),
        ("cicflowmeter", "FWD Init Win Bytes", "fwd_init_win_bytes"),
        ("cicflowmeter", "init_fwd_win_byts", "fwd_init_win_bytes"),
        ("nf-netflow", "DST_TO_SRC_SECOND_BYTES", "dst_to_src_second_bytes"),
        ("nf-netflow", "DstToSrcSecondBytes", "dst_to_src_second_bytes"),
        ("zeek", "id.orig_h", "src_ip"),
        ("zeek", "id_orig_h", "src_ip"),
        ("zeek", "ID.ORIG_H", "src_ip"),
        ("zeek", "Source Address", "src_ip"),
    ],
)
def test_alternative_spelling_matches_its_column(format_name, spelling, expected_name):
    columns = FORMATS_BY_NAME[format_name].profile.columns
    assert match_columns([spelling], columns) == {spelling: expected_name}


def test_column_is_matched_only_by_its_closest_spelling():
    columns = FORMATS_BY_NAME["zeek"].profile.columns
    assert match_columns(["Source Address", "id.orig_h"], columns) == {"id.orig_h": "src_ip"}
