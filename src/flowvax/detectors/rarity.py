"""Scores how rare a row's categories are among benign rows, together with its numeric values.

One benign FTP flow makes every similar flow look normal to a nearest-neighbor detector, while the
varied flows of a large service use up the budget. This detector counts benign rows instead, for
each service, protocol or other category.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors import _rarity
from flowvax.detectors.arrays import get_validated_array, require_condition, validate_matrix
from flowvax.detectors.cross_fitting import cross_fit_detector
from flowvax.detectors.training_matrix import BENIGN, TrainingMatrix

_N_BINS = 16
_N_FOLDS = 5
# A benign row counts in full in its own bin, and not at all from this many bins away.
_KERNEL_WIDTH = 8
_ROUNDING_MARGIN = 1e-9


@dataclass(frozen=True, eq=False)
class RarityScorer:
    """The mean, over pairs of a categorical and a numeric column, of minus the log frequency.

    Attributes
    ----------
    category_features
        The one-hot features, of shape (n_categories,).
    category_columns
        For each one-hot feature, the index of its categorical column, from 0.
    value_features
        The numeric features, of shape (n_values,).
    tables
        Each pair's term of the mean, of shape (n_categories, n_values, _N_BINS).
    n_features
        The number of features in a row.
    """

    category_features: NDArray[np.int64]
    category_columns: NDArray[np.int64]
    value_features: NDArray[np.int64]
    tables: NDArray[np.float32]
    n_features: int

    @classmethod
    def fit(
        cls, X: NDArray, counts: NDArray, one_hot_ranges: Sequence[range], value_features: NDArray
    ) -> Self:
        """Fit to the benign rows `X`, of which row i occurs `counts[i]` times."""
        bins = _compute_bins(X, value_features)
        histograms = []
        for features in one_hot_ranges:
            offsets = X[:, features].argmax(axis=1) * _N_BINS
            size = len(features) * _N_BINS
            histogram = np.stack([np.bincount(offsets + column, counts, size) for column in bins.T])
            histograms.append(histogram.reshape(-1, len(features), _N_BINS).swapaxes(0, 1))
        distances = np.abs(np.arange(_N_BINS)[:, None] - np.arange(_N_BINS))
        smoothed_counts = np.concatenate(histograms) @ (1 - distances / _KERNEL_WIDTH).clip(0)
        rarities = -np.log((smoothed_counts + 1) / (counts.sum() + 1))
        column_sizes = [len(features) for features in one_hot_ranges]
        return cls(
            category_features=np.concatenate(one_hot_ranges),
            category_columns=np.repeat(np.arange(len(column_sizes)), column_sizes),
            value_features=value_features,
            tables=(rarities / (len(column_sizes) * len(value_features))).astype(np.float32, "C"),
            n_features=X.shape[1],
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], n_features: int) -> Self:
        """Validate and load the output of `to_arrays`."""
        tables = get_validated_array(arrays, "tables", np.float32, None, None, _N_BINS)
        n_categories, n_values, _ = tables.shape
        lengths = {
            "category_features": n_categories,
            "category_columns": n_categories,
            "value_features": n_values,
        }
        indices = {}
        for name, length in lengths.items():
            indices[name] = get_validated_array(arrays, name, np.int64, length)
            require_condition(
                ((indices[name] >= 0) & (indices[name] < n_features)).all(),
                f"the array {name!r} is out of range: it must be from 0 to {n_features - 1}",
            )
        return cls(**indices, tables=tables, n_features=n_features)

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the arrays under their names in the model file."""
        return {
            "category_features": self.category_features,
            "category_columns": self.category_columns,
            "value_features": self.value_features,
            "tables": self.tables,
        }

    def score_rows(self, X: NDArray) -> NDArray[np.float64]:
        """Return the rarity of each row of `X`."""
        X = np.asfortranarray(validate_matrix(X, self.n_features))
        bins = _compute_bins(X, self.value_features)
        return _rarity.sum_rarities(X, bins, self.category_features, self.tables)

    def compute_score_lower_bound(self, low: NDArray, high: NDArray) -> NDArray[np.float64]:
        """Bound the score from below over each box from `low[i]` to `high[i]`.

        Each categorical column takes the least rare of the categories that the box allows.
        """
        low_bins = _compute_bins(low, self.value_features)
        high_bins = _compute_bins(high, self.value_features)
        minima = np.full((self.category_columns.max() + 1, len(low)), np.inf)
        for feature, column, table in zip(
            self.category_features, self.category_columns, self.tables, strict=True
        ):
            rows = np.flatnonzero(high[:, feature] > 0.5)
            totals = _rarity.sum_min_rarities(low_bins[rows], high_bins[rows], table)
            minima[column, rows] = np.minimum(minima[column, rows], totals)
        return np.nan_to_num(minima, posinf=0).sum(axis=0) - _ROUNDING_MARGIN


def cross_fit_rarity(
    matrix: TrainingMatrix, one_hot_ranges: Sequence[range], seed: int
) -> tuple[RarityScorer, NDArray[np.float64]] | None:
    """Return a scorer fitted on the benign rows, and each observed row's out-of-fold score.

    `one_hot_ranges` has the features of each categorical column. The result is None if no
    other feature varies among benign rows.
    """
    observed = matrix.observed_subset
    is_benign = observed.y == BENIGN
    is_value = np.ptp(observed.X[is_benign], axis=0) > 0
    for features in one_hot_ranges:
        is_value[features] = False
    if not is_value.any():
        return None

    def fit_scorer(is_training: NDArray[np.bool_], _: np.random.Generator) -> RarityScorer:
        rows = is_training & is_benign
        return RarityScorer.fit(
            observed.X[rows], observed.counts[rows], one_hot_ranges, np.flatnonzero(is_value)
        )

    return cross_fit_detector(observed, fit_scorer, RarityScorer.score_rows, _N_FOLDS, seed)


def _compute_bins(X: NDArray, features: NDArray) -> NDArray[np.uint8]:
    """Return the bin of each of `features`, whose training values are from 0 to 1."""
    return (X[:, features] * _N_BINS).clip(0, _N_BINS - 1).astype(np.uint8, "C")
