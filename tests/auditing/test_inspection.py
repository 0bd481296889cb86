import numpy as np
import polars as pl
import pytest

import flowvax
from tests import factories


@pytest.fixture(scope="module")
def dirty_rows():
    """1,000 rows with each data quality issue, 10 duplicates and 2 relabelled duplicates."""
    row_index = pl.int_range(1000)
    rows = factories.make_table(1000).with_columns(
        constant=pl.lit(7),
        leak=pl.when(pl.col("label") != "normal").then(60).otherwise(0) + row_index % 3,
        wait=pl.when(row_index >= 997).then(np.inf).when(row_index < 995).then("wait"),
    )
    relabelled = rows.filter(label="normal")[50:52].with_columns(label=pl.lit("flood"))
    return pl.concat([rows, rows[:10], relabelled])


@pytest.fixture(scope="module")
def inspection(dirty_rows):
    return flowvax.inspect(dirty_rows)


def test_inspect_counts_rows(inspection):
    assert inspection.rows == 1012


def test_inspect_counts_families(inspection, dirty_rows):
    attack_labels = dirty_rows.filter(pl.col("label") != "normal")["label"]
    assert inspection.families == dict(attack_labels.value_counts().rows())


def test_inspect_counts_duplicates(inspection):
    assert inspection.duplicates == 12


def test_inspect_counts_both_rows_of_a_label_conflict(inspection):
    assert inspection.conflicting_labels == 4


def test_inspect_counts_infinities(inspection):
    assert inspection.infinities == {"wait": 3}


def test_inspect_counts_missing_values(inspection):
    assert inspection.missing == {"wait": 2}


def test_inspect_finds_constant_columns(inspection):
    assert inspection.constant_columns == ["constant"]


def test_inspect_finds_label_leakage_in_a_feature(inspection):
    assert [leak.column for leak in inspection.label_leaks] == ["leak"]


def test_inspect_finds_label_leakage_in_the_row_id_of_a_sorted_table():
    rows = factories.make_table(3000).sort("label").with_row_index("id")
    leaks = flowvax.inspect(rows).label_leaks
    assert [(leak.column, leak.role) for leak in leaks] == [("id", "identity")]


def test_duplicates_are_estimated_above_max_key_count(monkeypatch):
    monkeypatch.setattr("flowvax.auditing.inspection.duplicates.MAX_KEY_COUNT", 1500)
    inspection = flowvax.inspect(pl.concat([factories.make_table(5000)] * 2))
    assert inspection.duplicates == pytest.approx(5000, rel=0.15)
    assert "estimated" in inspection.notes[0]


def test_paired_input_counts_labels_by_record(tmp_path):
    inspection = flowvax.inspect(factories.write_file(tmp_path, factories.make_ugr_log(100)))
    assert inspection.rows == 180
    assert inspection.flows == 100
    assert inspection.labels == {"benign": 160, "attack": 20, "unknown": 0}
