"""Conceptual scaling: converting a column of values to binary attributes."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.explain.flow_terms import format_number

# One threshold, or several, by column name.
type Thresholds = Mapping[str, float | Sequence[float]]
# For each attribute name, whether each row has the attribute.
type Attributes = dict[str, NDArray[np.bool_]]

_ATTRIBUTES_PER_CATEGORICAL_COLUMN = 2
_MAX_CANDIDATE_CATEGORIES = 50
_MAX_SIGNIFICANT_DIGITS = 17  # identifies any float64


def scale_column(
    column: pl.Series, is_attack: NDArray | None, thresholds: Thresholds, both_sides: bool
) -> Attributes:
    """Return the attributes of `column`. A row whose value is missing has none of them.

    `is_attack` holds the labels, if there are any. See `ConceptLattice` for the other parameters.
    """
    if column.dtype == pl.Boolean:
        return {column.name: column.fill_null(False).to_numpy()}
    if not column.dtype.is_numeric():
        return _scale_categorical_column(column.cast(pl.String), is_attack)

    values = column.cast(pl.Float64).to_numpy()
    if column.name in thresholds:
        column_thresholds = list(np.atleast_1d(thresholds[column.name]))
    else:
        best_threshold = _find_best_threshold(values, is_attack)
        column_thresholds = [] if best_threshold is None else [best_threshold]
    attributes = {}
    for threshold in column_thresholds:
        threshold_text = _format_threshold(threshold)
        attributes[f"{column.name} > {threshold_text}"] = values > threshold
        if both_sides:
            attributes[f"{column.name} <= {threshold_text}"] = values <= threshold
    return attributes


def _scale_categorical_column(column: pl.Series, is_attack: NDArray | None) -> Attributes:
    """Select the categories most associated with the label, or else the most frequent ones."""
    counts = column.drop_nulls().alias("category").value_counts()
    counts = counts.sort("count", "category", descending=True)
    categories = counts["category"].head(_MAX_CANDIDATE_CATEGORIES).to_list()
    masks = {category: (column == category).fill_null(False).to_numpy() for category in categories}
    if is_attack is not None:
        residuals = is_attack - is_attack.mean()
        categories.sort(key=lambda category: -abs(residuals[masks[category]].sum()))
    return {
        f"{column.name} is {category}": masks[category]
        for category in categories[:_ATTRIBUTES_PER_CATEGORICAL_COLUMN]
    }


def _find_best_threshold(values: NDArray, is_attack: NDArray | None) -> float | None:
    """Return the split with the highest Gini gain, or without labels the most balanced one.

    Returns None if `values` has fewer than two distinct finite values.
    """
    is_finite = np.isfinite(values)
    distinct_values, value_indices, counts = np.unique(
        values[is_finite], return_inverse=True, return_counts=True
    )
    if len(distinct_values) < 2:
        return None
    left_counts = counts.cumsum()[:-1]
    balance = left_counts * (counts.sum() - left_counts)
    if is_attack is None:
        split_index = balance.argmax()
    else:
        residuals = is_attack[is_finite] - is_attack[is_finite].mean()
        left_residuals = np.bincount(value_indices, residuals).cumsum()[:-1]
        gini_gains = left_residuals**2 / balance  # up to a constant factor
        split_index = gini_gains.argmax()
    return _round_threshold(distinct_values[split_index], distinct_values[split_index + 1])


def _round_threshold(low: float, high: float) -> float:
    """Return a number with few significant digits that is at least `low` and below `high`."""
    for digit_count in range(1, _MAX_SIGNIFICANT_DIGITS):
        for value in (low, (low + high) / 2):
            rounded = float(f"{value:.{digit_count}g}")
            if low <= rounded < high:
                return rounded
    return float(low)


def _format_threshold(threshold: float) -> str:
    """Format `threshold` briefly if that is exact, and otherwise with all of its digits."""
    text = format_number(threshold)
    is_exact = float(text.replace(",", "")) == threshold
    return text if is_exact else repr(float(threshold))
