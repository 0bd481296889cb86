import pytest

import flowvax
from tests.factories import make_flows, write_file


def read_notes(data):
    flows = flowvax.read(data)
    list(flows.batches())
    return flows.get_notes()


@pytest.mark.parametrize(
    ("values", "expected_subject"),
    [
        ({"duration": -5.0}, "duration below 0"),
        ({"src_bytes": -500}, "src_bytes below 0"),
        ({"dst_port": 70_000}, "dst_port above 65535"),
        ({"src_port": 70_000}, "src_port above 65535"),
    ],
)
def test_impossible_values_are_counted_and_named(values, expected_subject, tmp_path):
    path = write_file(tmp_path, make_flows(values, {}, values | {"at": 1}).write_csv(), "flows.csv")
    assert read_notes(path) == [
        f"Records with an impossible value, {expected_subject}: 2. They are used as they are."
    ]


def test_boundary_and_missing_values_are_not_counted():
    assert read_notes(make_flows({"dst_port": 65_535, "src_port": 0}, {"duration": None})) == []
