"""Labelled feature rows, and their conversion to the matrix that detectors are fitted on."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.training_matrix import BENIGN, RowGroups, TrainingMatrix
from flowvax.evaluation.weights import WEIGHT_COLUMN, get_weight_expression
from flowvax.features.context.activity import assign_time_periods
from flowvax.features.encoder import Encoder
from flowvax.model.config import SplitMode
from flowvax.pipeline.synthetic import MARKER_COLUMN
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.training.splits import RowMask, find_first_duplicates, group_rows

# Each class costs memory in every leaf, so rarer families than these are merged into one class.
MAX_FAMILIES = 40
_MERGED_FAMILY = "attack"
_UNSEEN_CLASS = -1


class DistinctRows(NamedTuple):
    """The mapping between a dataset's rows and the rows of its training matrix.

    Attributes
    ----------
    dataset_indices
        For each matrix row, the index of its first occurrence in the dataset.
    matrix_indices
        For each dataset row, the index of its matrix row.
    counts
        For each matrix row, its number of occurrences.
    """

    dataset_indices: NDArray[np.int64]
    matrix_indices: NDArray[np.int64]
    counts: NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class TrainingDataset:
    """Feature rows that are labelled benign or attack. Index it with a mask to get a subset.

    Attributes
    ----------
    rows
        The feature rows.
    duplicate_ids
        An ID for each row, equal for rows with equal features.
    groups
        The groups of rows that a split must not separate.
    """

    rows: pl.DataFrame
    duplicate_ids: NDArray[np.int64]
    groups: RowGroups

    @classmethod
    def from_rows(
        cls,
        rows: pl.DataFrame,
        feature_columns: list[str],
        time_column: str | None,
        split: SplitMode = "auto",
    ) -> TrainingDataset:
        duplicate_ids = find_first_duplicates(rows, feature_columns)
        return cls(rows, duplicate_ids, group_rows(rows, duplicate_ids, time_column, split))

    def __getitem__(self, mask: RowMask) -> TrainingDataset:
        return TrainingDataset(self.rows.filter(mask), self.duplicate_ids[mask], self.groups[mask])

    @cached_property
    def is_real(self) -> RowMask:
        """Which rows are not synthetic attacks that were added to real rows."""
        if MARKER_COLUMN not in self.rows.columns:
            return np.ones(self.rows.height, bool)
        return self.rows[MARKER_COLUMN].is_null().to_numpy()

    def select_real_rows(self) -> TrainingDataset:
        """Return the only rows that may be tested on, or fitted on before such a test."""
        return self if self.is_real.all() else self[self.is_real]

    def group_by_half(self, encoder: Encoder) -> TrainingDataset:
        """Return these flows in two groups, the earlier and the later half.

        Each half is then scored by detectors that saw only other hours, as another day will be.
        Rows that `encoder` cannot tell apart are duplicates. They may be in both groups, because
        such traffic recurs on another day too.
        """
        features = self.rows.select(list(encoder.feature_slices)).with_columns(
            pl.col(scaler.name).clip(lower_bound=scaler.limit)
            for scaler in encoder.numeric_scalers
            if scaler.limit is not None
        )
        duplicate_ids = find_first_duplicates(features, features.columns)
        halves = assign_time_periods(self.rows["start"], period_count=2)
        return TrainingDataset(self.rows, duplicate_ids, RowGroups(halves, halves))

    @cached_property
    def family_counts(self) -> dict[str, int]:
        """The number of rows of each attack family, in descending order."""
        return _count_by_column(self.rows, FAMILY_COLUMN, pl.len())

    @cached_property
    def class_names(self) -> list[str]:
        """The family names of classes 1 and up. Class 0 is benign."""
        families = list(self.family_counts)
        names = set(families[:MAX_FAMILIES])
        if len(families) > MAX_FAMILIES:
            names.add(_MERGED_FAMILY)
        return sorted(names)

    @cached_property
    def y(self) -> NDArray[np.int64]:
        """The class index of each row."""
        return self.encode_families(self.rows[FAMILY_COLUMN])

    @cached_property
    def class_weights(self) -> NDArray[np.float64] | None:
        """The weights, relative to benign, that restore the input's class proportions.

        None if the rows are not a weighted sample.
        """
        if WEIGHT_COLUMN not in self.rows.columns:
            return None
        input_counts = np.bincount(self.y, self.rows[WEIGHT_COLUMN].to_numpy())
        mean_weights = input_counts / np.bincount(self.y).clip(1)
        return mean_weights / max(mean_weights[BENIGN], 1)

    @cached_property
    def distinct_rows(self) -> DistinctRows:
        """Duplicates with the same class and group become one row of the training matrix."""
        keys = pl.DataFrame(
            {"duplicate_id": self.duplicate_ids, "group_id": self.groups.group_ids, "y": self.y}
        )
        first_indices = keys.with_row_index().select(pl.col("index").min().over(keys.columns))
        return DistinctRows(
            *np.unique(first_indices["index"].to_numpy(), return_inverse=True, return_counts=True)
        )

    def count_input_rows(self, column: str) -> dict[str, int]:
        """Return the number of input rows represented by each non-null value of `column`."""
        return _count_by_column(self.rows, column, get_weight_expression(self.rows).sum())

    def encode_families(self, families: pl.Series) -> NDArray[np.int64]:
        """Return the class index of each family: 0 for null, and -1 if this dataset lacks it."""
        class_indices = {name: index for index, name in enumerate(self.class_names, 1)}
        merged_index = class_indices.get(_MERGED_FAMILY, _UNSEEN_CLASS)
        mapping = {"": BENIGN} | {
            name: class_indices.get(name, merged_index) for name in self.family_counts
        }
        return (
            families.fill_null("")
            .replace_strict(mapping, default=_UNSEEN_CLASS, return_dtype=pl.Int64)
            .to_numpy()
        )

    def to_matrix(self, encoder: Encoder) -> TrainingMatrix:
        """Encode the distinct rows, each with its number of occurrences."""
        indices = self.distinct_rows.dataset_indices
        matrix = TrainingMatrix.from_observed(
            encoder.transform(self.rows[indices]),
            self.y[indices],
            self.groups[indices],
            self.distinct_rows.counts,
        )
        return replace(matrix, class_weights=self.class_weights)


def _count_by_column(rows: pl.DataFrame, column: str, count: pl.Expr) -> dict[str, int]:
    """Return `count` for each non-null value of `column`, in descending order and then by name."""
    counts = rows.group_by(column).agg(count).drop_nulls().rows()
    return dict(sorted(counts, key=lambda item: (-item[1], item[0])))
