"""The leak-free splits of `train` and `compare`, as cross-validators for scikit-learn."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.model_selection import BaseCrossValidator

from flowvax.detectors.training_matrix import RowGroups
from flowvax.errors import InputError, format_name_list
from flowvax.schema.labels import (
    FAMILY_COLUMN,
    FILE_INDEX_COLUMN,
    ROW_INDEX_COLUMN,
    LabelVocabulary,
)
from flowvax.training.splits import (
    HELD_OUT_FRACTION,
    RowMask,
    find_first_duplicates,
    group_rows,
    hold_out_family,
    iter_group_folds,
    split_by_group,
    split_by_time,
)

type IndexSplits = Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]

_TIME_COLUMN = "time"


class _Splitter(BaseCrossValidator):
    __metadata_request__split: ClassVar = {"groups": True}


class GroupedKFold(_Splitter):
    """Stratified folds that never separate equal rows of `X`.

    If `groups` has the time of each row, the folds consist of time blocks, and the rows next to a
    test block are not trained on.

    Parameters
    ----------
    n_splits
        The number of folds, at least 2.
    random_state
        The seed that assigns rows to folds.
    """

    def __init__(self, n_splits: int = 5, *, random_state: int = 0) -> None:
        if n_splits < 2:
            raise InputError(f"n_splits must be at least 2, got {n_splits}")
        self.n_splits = n_splits
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> IndexSplits:
        """Yield the training and test indices of each fold. `groups` are times, or None."""
        duplicate_ids = _find_duplicate_ids(X)
        rows = _build_rows(len(duplicate_ids), y, groups)
        row_groups = _group_rows(rows, duplicate_ids)
        classes = rows[FAMILY_COLUMN].rank("dense").fill_null(0).to_numpy()
        for masks in iter_group_folds(row_groups, classes, self.n_splits, self.random_state):
            yield _convert_to_indices(*masks)


class UnseenFamilySplit(_Splitter):
    """Leaves each attack family out of training in turn, in the order of their names.

    `groups` has the family of each row, or else `y` has. A row is benign if its `y` is 0, False or
    a label such as "benign" or "normal". Each test set has one family and the same held-out benign
    rows, without any row that equals a training row.

    Parameters
    ----------
    test_fraction
        The fraction of the benign rows to test on.
    random_state
        The seed that chooses them.
    """

    def __init__(self, test_fraction: float = HELD_OUT_FRACTION, *, random_state: int = 0) -> None:
        _check_test_fraction(test_fraction)
        self.test_fraction = test_fraction
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return _parse_families(y, groups).drop_nulls().n_unique()

    def split(self, X: Any, y: Any = None, groups: Any = None) -> IndexSplits:
        """Yield the training and test indices for each family."""
        duplicate_ids = _find_duplicate_ids(X)
        families = _parse_families(y, groups)
        rows = _build_rows(len(duplicate_ids), families, None)
        masks = split_by_group(
            rows, _group_rows(rows, duplicate_ids), self.random_state, self.test_fraction
        )
        for family in families.drop_nulls().unique().sort():
            is_training, is_test = hold_out_family(families, family, *masks)
            is_test &= ~np.isin(duplicate_ids, duplicate_ids[is_training])
            yield _convert_to_indices(is_training, is_test)


class TemporalSplit(_Splitter):
    """Trains on the earliest rows, and tests on each of several later periods, as TESSERACT does.

    `groups` has the time of each row, as datetimes or seconds. Without it, the rows must be in
    order of time. No row that equals a training row is tested on.

    Parameters
    ----------
    n_splits
        The number of periods, which have equally many rows.
    test_fraction
        The fraction of the rows in all periods together.
    """

    def __init__(self, n_splits: int = 5, test_fraction: float = 0.5) -> None:
        if n_splits < 1:
            raise InputError(f"n_splits must be at least 1, got {n_splits}")
        _check_test_fraction(test_fraction)
        self.n_splits = n_splits
        self.test_fraction = test_fraction

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> IndexSplits:
        """Yield the training indices, which are always the same, and each period's indices."""
        duplicate_ids = _find_duplicate_ids(X)
        row_count = len(duplicate_ids)
        rows = _build_rows(row_count, None, np.arange(row_count) if groups is None else groups)
        if rows[_TIME_COLUMN].has_nulls():
            raise InputError("groups must have a time for every row")
        masks = split_by_time(rows, duplicate_ids, _TIME_COLUMN, self.test_fraction)
        training_indices, test_indices = _convert_to_indices(*masks)
        if len(test_indices) < self.n_splits:
            raise InputError(
                f"{len(test_indices)} test rows are too few for {self.n_splits} splits"
            )
        order = np.argsort(rows[_TIME_COLUMN].to_numpy()[test_indices], kind="stable")
        for period_indices in np.array_split(test_indices[order], self.n_splits):
            yield training_indices, period_indices


def _check_test_fraction(test_fraction: float) -> None:
    if not 0 < test_fraction < 1:
        raise InputError(f"test_fraction must be between 0 and 1, got {test_fraction}")


def _convert_to_series(values: Any) -> pl.Series:
    """Convert a sequence, an array or a pandas series, whose missing text is NaN."""
    if isinstance(values, pl.Series):
        return values
    array = np.asarray(values)
    if array.dtype == object:
        return pl.Series([None if each != each else each for each in array.tolist()], strict=False)
    if array.dtype.kind == "M":  # Polars has no unit of seconds
        array = array.astype("datetime64[us]")
    return pl.Series(array, nan_to_null=True)


def _find_duplicate_ids(X: Any) -> NDArray[np.int64]:
    if not isinstance(X, pl.DataFrame):
        matrix = X.toarray() if issparse(X) else np.asarray(X)
        columns = matrix.reshape(len(matrix), -1).T
        X = pl.DataFrame({str(i): _convert_to_series(each) for i, each in enumerate(columns)})
    return find_first_duplicates(X, X.columns)


def _build_rows(row_count: int, classes: Any, times: Any) -> pl.DataFrame:
    """Return the columns that the functions of `splits` read."""
    rows = pl.DataFrame({ROW_INDEX_COLUMN: np.arange(row_count)})
    columns: dict[str, Any] = {FILE_INDEX_COLUMN: 0, FAMILY_COLUMN: 0}
    for name, values in ((FAMILY_COLUMN, classes), (_TIME_COLUMN, times)):
        if values is not None:
            if len(values) != row_count:
                raise InputError(f"X has {row_count:,} rows, but y or groups has {len(values):,}")
            columns[name] = _convert_to_series(values)
    rows = rows.with_columns(**columns)
    if times is None or rows.schema[_TIME_COLUMN] == pl.Datetime:
        return rows
    dtype = rows.schema[_TIME_COLUMN]
    if not (dtype.is_numeric() or dtype == pl.Date):
        raise InputError(f"groups must be times, as datetimes or seconds, got {dtype}")
    time = pl.col(_TIME_COLUMN)
    return rows.with_columns((time if dtype == pl.Date else time * 1e6).cast(pl.Datetime("us")))


def _group_rows(rows: pl.DataFrame, duplicate_ids: NDArray) -> RowGroups:
    time_column = _TIME_COLUMN if _TIME_COLUMN in rows.columns else None
    return group_rows(rows, duplicate_ids, time_column, "auto")


def _parse_families(y: Any, groups: Any) -> pl.Series:
    """Return the family of each attack row, and null for each benign row."""
    if y is None:
        raise InputError("y is required, to tell benign rows from attacks")
    labels = _convert_to_series(y)
    if labels.dtype.is_numeric() or labels.dtype == pl.Boolean:
        is_benign = labels.cast(pl.Float64) == 0
    else:
        labels = labels.cast(pl.String)
        parse_label = LabelVocabulary().parse_label
        benign_labels = [
            each for each in labels.unique() if parse_label(each).label_class == "benign"
        ]
        is_benign = labels.is_in(benign_labels)
    if not is_benign.any():
        raise InputError(
            f"y has no benign label, such as 0; it has {format_name_list(labels.unique())}"
        )
    families = labels if groups is None else _convert_to_series(groups)
    families = pl.select(pl.when(~is_benign).then(families)).to_series()
    if families.drop_nulls().n_unique() < 2:
        raise InputError("at least 2 attack families are required; give each row's as groups")
    return families


def _convert_to_indices(is_training: RowMask, is_test: RowMask) -> tuple[NDArray, NDArray]:
    if not (is_training.any() and is_test.any()):
        raise InputError(
            f"a split has {is_training.sum():,} training rows and {is_test.sum():,} test rows; "
            "X has too few distinct rows"
        )
    return np.flatnonzero(is_training), np.flatnonzero(is_test)
