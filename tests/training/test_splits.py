from typing import NamedTuple

import numpy as np
import polars as pl
import pytest

import flowvax
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.training.dataset import TrainingDataset
from flowvax.training.splits import split_by_group, split_by_time
from tests.factories import FAST_TRAINING_OPTIONS, make_table

START_TIME = 1_700_000_000
ROWS_WITH_DUPLICATES = pl.concat([make_table(700), make_table(700), make_table(700, 1)])
TIMED_ROWS_WITH_DUPLICATES = ROWS_WITH_DUPLICATES.with_columns(
    timestamp=START_TIME + pl.int_range(pl.len())
)


class Split(NamedTuple):
    training: TrainingDataset
    test: TrainingDataset


def split_table(table, mode="auto"):
    flows = flowvax.read(table)
    time_column = flows.profile.time_column
    feature_columns = [column.name for column in flows.profile.features]
    dataset = TrainingDataset.from_rows(flows.frame, feature_columns, time_column, mode)
    if mode == "time":
        is_training, is_test = split_by_time(dataset.rows, dataset.duplicate_ids, time_column)
    else:
        is_training, is_test = split_by_group(dataset.rows, dataset.groups, seed=0)
    return Split(dataset[is_training], dataset[is_test])


def make_table_with_late_family(row_count):
    """The family "late" occurs only in the last 100 rows, as some families do in CICIDS2017."""
    index = pl.int_range(row_count)
    return make_table(row_count).with_columns(
        timestamp=START_TIME + 10 * index,
        label=pl.when(index >= row_count - 100).then(pl.lit("late")).otherwise("label"),
    )


def get_benign_seconds(rows):
    return rows.filter(pl.col("_family").is_null())["timestamp"].dt.epoch("s").to_numpy()


@pytest.fixture(scope="module")
def timed_table():
    return make_table_with_late_family(20_000)


@pytest.fixture(scope="module")
def block_split(timed_table):
    return split_table(timed_table)


@pytest.fixture(scope="module")
def chronological_model():
    return flowvax.train(make_table_with_late_family(2000), 0.01, method="tree", split="time")


@pytest.mark.parametrize(
    ("table", "mode"),
    [
        pytest.param(TIMED_ROWS_WITH_DUPLICATES, "auto", id="auto"),
        pytest.param(ROWS_WITH_DUPLICATES, "auto", id="auto-without-times"),
        pytest.param(TIMED_ROWS_WITH_DUPLICATES, "time", id="time"),
        pytest.param(TIMED_ROWS_WITH_DUPLICATES.reverse(), "time", id="time-reversed"),
    ],
)
def test_duplicates_stay_on_one_side(table, mode):
    training, test = split_table(table, mode)
    assert test.rows.height > 0
    assert not set(training.duplicate_ids) & set(test.duplicate_ids)


def test_time_split_drops_late_duplicates_of_training_rows():
    rows = make_table(1000)
    table = pl.concat([rows, rows.head(100)]).with_columns(
        timestamp=START_TIME + pl.int_range(pl.len())
    )
    assert split_table(table, "time").test.rows["_row"].max() == 999


def test_random_split_separates_duplicates():
    training, test = split_table(ROWS_WITH_DUPLICATES, "random")
    assert set(training.duplicate_ids) & set(test.duplicate_ids)


def test_default_split_is_not_random():
    assert TrainingConfig().split == "auto"


@pytest.mark.parametrize("family", ["flood", "probe", "late"])
def test_a_fifth_of_each_family_is_held_out(family, timed_table, block_split):
    fraction = block_split.test.family_counts[family] / (timed_table["label"] == family).sum()
    assert fraction == pytest.approx(0.2, abs=0.04)


def test_held_out_rows_form_contiguous_time_blocks(timed_table, block_split):
    benign_seconds = timed_table.filter(label="normal")["timestamp"].to_numpy()
    is_test = np.isin(benign_seconds, get_benign_seconds(block_split.test.rows))
    assert 0 < np.count_nonzero(np.diff(is_test)) <= 16


def test_held_out_time_blocks_have_a_gap_of_one_minute(block_split):
    differences = np.subtract.outer(
        get_benign_seconds(block_split.test.rows), get_benign_seconds(block_split.training.rows)
    )
    assert np.abs(differences).min() >= 60


def test_time_split_tests_on_later_rows_after_a_gap():
    training, test = split_table(make_table_with_late_family(2000), "time")
    gap = test.rows["timestamp"].min() - training.rows["timestamp"].max()
    assert gap.total_seconds() >= 60


def test_time_split_evaluates_late_family_as_unseen(chronological_model):
    assert not chronological_model.held_out.families["late"].seen


def test_final_fit_includes_late_family(chronological_model):
    assert "late" in chronological_model.families


def test_final_fit_includes_family_of_one_row():
    rare_row = make_table(1).with_columns(size=1e9, label=pl.lit("rare"))
    rows = pl.concat([make_table(500), rare_row])
    assert "rare" in flowvax.train(rows, method="forest", **FAST_TRAINING_OPTIONS).families


def measure_auc_on_duplicated_noise(split):
    noise = make_table(400).with_columns(pl.col("label").shuffle(0))
    model = flowvax.train(
        pl.concat([noise] * 5), 0.05, method="forest", split=split, **FAST_TRAINING_OPTIONS
    )
    return model.held_out.roc_auc


def test_held_out_auc_is_near_chance_on_duplicated_noise():
    assert measure_auc_on_duplicated_noise("auto") < 0.65


def test_random_split_inflates_held_out_auc_on_duplicated_noise():
    assert measure_auc_on_duplicated_noise("random") > 0.9


def test_encoder_is_not_fitted_on_held_out_rows(monkeypatch):
    fitted_row_counts = []
    original_fit = Encoder.fit

    def record_fit(rows, columns):
        fitted_row_counts.append(rows.height)
        return original_fit(rows, columns)

    monkeypatch.setattr(Encoder, "fit", record_fit)
    model = flowvax.train(make_table(1000), method="tree")
    assert fitted_row_counts == [1000 - model.held_out.rows, 1000]
