"""Groups related rows so that no split separates them, and selects the held-out rows."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.training_matrix import RowGroups
from flowvax.errors import InputError
from flowvax.model.config import SplitMode
from flowvax.schema.labels import FAMILY_COLUMN, FILE_INDEX_COLUMN, ROW_INDEX_COLUMN

type RowMask = NDArray[np.bool_]

HELD_OUT_FRACTION = 0.2
_TIME_BLOCK_COUNT = 40
# The gap on each side of a block's boundary lasts this long, up to this fraction of its rows.
_GAP_SECONDS = 60
_MAX_GAP_FRACTION = 0.05


def find_first_duplicates(rows: pl.DataFrame, feature_columns: list[str]) -> NDArray[np.int64]:
    """Return, for each row, the index of the first row with the same `feature_columns`."""
    return (
        rows.select(feature_columns)
        .with_columns(_index=pl.int_range(pl.len()))
        .select(pl.col("_index").min().over(feature_columns))
        .to_series()
        .to_numpy()
    )


def group_rows(
    rows: pl.DataFrame, duplicate_ids: NDArray, time_column: str | None, split: SplitMode
) -> RowGroups:
    """Group duplicates, and the rows of each time block of one family in one file.

    `duplicate_ids` is the output of `find_first_duplicates`. With `split="random"`, each row is
    its own group.
    """
    if split == "random":
        return RowGroups.create_singletons(rows.height)
    if time_column is None or rows[time_column].null_count() == rows.height:
        return RowGroups(duplicate_ids, duplicate_ids)
    block_ids, neighbor_ids = _assign_time_blocks(rows, time_column)
    return RowGroups(block_ids[duplicate_ids], neighbor_ids[duplicate_ids])


def split_by_group(
    rows: pl.DataFrame, groups: RowGroups, seed: int, test_fraction: float = HELD_OUT_FRACTION
) -> tuple[RowMask, RowMask]:
    """Hold out a random `test_fraction` of each family's groups. Return both masks, training first.

    Rows in the gap around a held-out time block are in neither mask.
    """
    classes = rows[FAMILY_COLUMN].rank("dense").fill_null(0).to_numpy()
    rng = np.random.default_rng([seed, round(1 / test_fraction)])
    ranks = groups.draw_random_ranks(classes, rng).within_class
    is_test_group = np.floor((ranks + 1) * test_fraction) > np.floor(ranks * test_fraction)
    return groups.get_training_mask(~is_test_group), is_test_group[groups.group_ids]


def hold_out_family(
    families: pl.Series, family: object, is_training: RowMask, is_test: RowMask
) -> tuple[RowMask, RowMask]:
    """Keep this split of the benign rows, test on all of `family`, and train on all other attacks.

    `families` is null for benign rows.
    """
    is_benign = families.is_null().to_numpy()
    is_family = families.eq_missing(family).to_numpy()
    return np.where(is_benign, is_training, ~is_family), np.where(is_benign, is_test, is_family)


def iter_group_folds(
    groups: RowGroups, classes: NDArray, fold_count: int, seed: int
) -> Iterator[tuple[RowMask, RowMask]]:
    """Yield the training and test masks of each fold of whole groups, stratified by `classes`."""
    folds = groups.draw_random_ranks(classes, np.random.default_rng(seed)).overall % fold_count
    for fold in range(fold_count):
        yield groups.get_training_mask(folds != fold), folds[groups.group_ids] == fold


def split_by_time(
    rows: pl.DataFrame,
    duplicate_ids: NDArray,
    time_column: str | None,
    test_fraction: float = HELD_OUT_FRACTION,
) -> tuple[RowMask, RowMask]:
    """Hold out the latest `test_fraction` of the rows. Return the training and test masks.

    Rows in the gap before the cutoff, and late duplicates of training rows, are in neither mask.
    """
    if time_column is None or rows[time_column].has_nulls():
        raise InputError("--split time needs a time on every row")
    microseconds = rows[time_column].dt.epoch("us").to_numpy()
    cutoff = np.quantile(microseconds, 1 - test_fraction, method="lower")
    earliest_gap_start = np.quantile(microseconds, max(1 - test_fraction - _MAX_GAP_FRACTION, 0))
    gap_start = max(cutoff - _GAP_SECONDS * 1e6, earliest_gap_start)
    is_training = microseconds <= gap_start
    has_training_duplicate = np.isin(duplicate_ids, duplicate_ids[is_training])
    return is_training, (microseconds > cutoff) & ~has_training_duplicate


def _assign_time_blocks(rows: pl.DataFrame, time_column: str) -> tuple[NDArray, NDArray]:
    """Return each row's block ID and neighbor ID.

    The neighbor is the adjacent block for a row in the gap at a boundary, otherwise its own block.
    """
    stratum = [FILE_INDEX_COLUMN, FAMILY_COLUMN]
    index = pl.int_range(pl.len())
    seconds = pl.col(time_column).dt.epoch("s")
    block = pl.col("_block")
    max_gap_rows = (_MAX_GAP_FRACTION * pl.len().over(block)).floor()
    is_near_start = (index.over(block) < max_gap_rows) & (
        seconds - seconds.min().over(block) < _GAP_SECONDS
    )
    is_near_end = (index.reverse().over(block) < max_gap_rows) & (
        seconds.max().over(block) - seconds < _GAP_SECONDS
    )
    neighbor = block - is_near_start.fill_null(False) + is_near_end.fill_null(False)
    blocks = (
        rows.select(*stratum, time_column, ROW_INDEX_COLUMN)
        .with_row_index("_index")
        .sort(*stratum, time_column, ROW_INDEX_COLUMN)
        .with_columns(_block_in_stratum=(index * _TIME_BLOCK_COUNT // pl.len()).over(stratum))
        .with_columns(_block=pl.struct(*stratum, "_block_in_stratum").rle_id().cast(pl.Int64))
        .with_columns(_neighbor=neighbor.clip(block.min().over(stratum), block.max().over(stratum)))
        .sort("_index")
    )
    return blocks["_block"].to_numpy(), blocks["_neighbor"].to_numpy()
