"""Dividing a number of rows among classes."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from flowvax.errors import InputError


def apportion_rows(row_count: int, weights: NDArray) -> NDArray[np.int64]:
    """Divide `row_count` in proportion to integer `weights`, by the largest remainder method.

    >>> apportion_rows(10, np.array([1, 1, 2])).tolist()
    [3, 2, 5]
    """
    if row_count < 0:
        raise InputError(f"rows must be at least 0, got {row_count}")
    counts, remainders = np.divmod(row_count * weights.astype(np.int64), weights.sum())
    by_remainder = np.argsort(-remainders, kind="stable")
    counts[by_remainder[: row_count - counts.sum()]] += 1
    return counts


def apportion_family_rows(
    family_counts: Mapping[str, int], class_families: NDArray, class_sizes: NDArray
) -> NDArray[np.int64]:
    """Divide the rows of each family in `family_counts` among its classes, by their sizes.

    `class_families`, `class_sizes` and the result have the shape (n_classes,).
    """
    counts = np.zeros(len(class_sizes), np.int64)
    for family, row_count in family_counts.items():
        counts += apportion_rows(row_count, np.where(class_families == family, class_sizes, 0))
    return counts


def repeat_class_indices(class_counts: NDArray | list[int]) -> NDArray:
    """Return the class index of each row, given the row count of each class.

    >>> repeat_class_indices([2, 0, 1]).tolist()
    [0, 0, 2]
    """
    return np.repeat(np.arange(len(class_counts)), class_counts)
