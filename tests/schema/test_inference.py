import polars as pl
import pytest

import flowvax
from flowvax.schema.validity import repair_rows
from tests import factories


@pytest.fixture(scope="module")
def inferred_profile():
    row_index = pl.int_range(pl.len())
    rows = factories.make_table(200).with_columns(
        row_index.alias("Unnamed: 0"),
        (row_index % 7).alias("Source Port"),
        counter=row_index * 3,
        session=pl.format("s{}x", row_index),
        peer=pl.format("10.0.0.{}", row_index % 9),
        seen=pl.format("2024-05-0{} 10:00:00", row_index % 9 + 1),
        timestamp=row_index % 5 + 1_700_000_000,
        is_attack=pl.col("label") != "normal",
        difficulty=row_index % 20,
    )
    return flowvax.read(rows).profile


def test_identities_times_and_label_copies_are_not_features(inferred_profile):
    roles = {column.name: column.role for column in inferred_profile.features}
    assert roles == {"size": "number", "wait": "number", "hops": "number", "service": "category"}


def test_time_column_is_recognized_by_its_values(inferred_profile):
    assert inferred_profile.time_column == "seen"


def test_min_mean_max_limits_are_inferred_from_names():
    rows = pl.DataFrame({"Size Min": [1, 2], "size_avg": [2, 5], "max size": [3, 5]})
    invalid_rows = rows.with_columns(pl.lit(1).alias("max size"))
    assert repair_rows(invalid_rows, flowvax.read(rows).profile).row(0) == (1, 1, 1)


def test_min_max_limit_is_not_inferred_if_the_sample_violates_it():
    rows = pl.DataFrame({"t_min": [5, 1], "t_max": [1, 5]})
    assert repair_rows(rows, flowvax.read(rows).profile).row(0) == (5, 1)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("t", [1_741_000_003, 1_741_000_001, 0]),
        ("dst2src_seen", [1_741_000_003_000, 1_741_000_001_000, 1_741_086_400_000]),
        ("received", [1_741_000_003 * 10**9, 1_741_000_001 * 10**9, 1_741_000_002 * 10**9]),
        ("sequence_num", [7, 7, 3]),
        ("log.offset", [6156, 5420, 1333]),
    ],
)
def test_epoch_times_and_sequence_numbers_are_not_features(name, values):
    profile = flowvax.read(pl.DataFrame({name: values, "size": [3, 1, 2]})).profile
    assert [column.name for column in profile.features] == ["size"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("bytes", [1_741_000_003, 1_741_000_001, 1_741_000_002]),
        ("checksum", [1_741_000_003, 1_000_000_007, 2_400_000_000]),
        ("response_time", [0.5, 0.1, 0.3]),
    ],
)
def test_large_amounts_and_durations_are_features(name, values):
    assert (
        flowvax.read(pl.DataFrame({name: values, "size": [3, 1, 2]})).profile[name].role == "number"
    )


def write_late_values(directory, early_value, late_values):
    values = [early_value] * 2100 + late_values
    return factories.write_file(
        directory, "size,late\n" + "".join(f"1,{value}\n" for value in values)
    )


@pytest.mark.parametrize("early_value", ["-", "0"])
def test_column_whose_text_comes_late_is_a_category(early_value, tmp_path):
    flows = flowvax.read(write_late_values(tmp_path, early_value, ["TLSv12", "TLSv13"]))
    assert flows.profile["late"].role == "category"
    assert flows.frame["late"][-1] == "TLSv13"


def test_late_values_widen_the_bounds_of_a_column(tmp_path):
    column = flowvax.read(write_late_values(tmp_path, "5", ["-0.5"])).profile["late"]
    assert (column.role, column.low, column.integer) == ("number", None, False)


def test_one_late_word_among_numbers_is_an_error(tmp_path):
    with pytest.raises(flowvax.InputError, match="row 2101, column 'late': 'five'"):
        len(flowvax.read(write_late_values(tmp_path, "5", ["five"])))
