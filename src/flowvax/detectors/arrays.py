"""Validation of arrays before they reach a kernel. Kernels do not check bounds."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from flowvax.errors import InputError


def require_condition(condition: object, message: str) -> None:
    """Raise `InputError(message)` if `condition` is false."""
    if not condition:
        raise InputError(message)


def get_validated_array(
    arrays: Mapping[str, NDArray], name: str, dtype: DTypeLike, *shape: int | None
) -> NDArray:
    """Return `arrays[name]` after checking that it has `dtype` and `shape` and is finite.

    None in `shape` matches any length. A failed check raises `InputError`.
    """
    require_condition(name in arrays, f"the array {name!r} is missing")
    array = arrays[name]
    has_shape = array.ndim == len(shape) and all(
        expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    )
    if not has_shape or array.dtype != dtype:
        raise InputError(
            f"the array {name!r} has the wrong shape or type: "
            f"expected {np.dtype(dtype)} {shape}, got {array.dtype} {array.shape}"
        )
    require_condition(
        np.isfinite(array).all(), f"the array {name!r} has values that are not finite"
    )
    return array


def validate_matrix(X: ArrayLike, n_features: int) -> NDArray[np.float32]:
    """Convert `X` to float32, and raise `ValueError` unless its shape is (n_rows, n_features)."""
    matrix = np.asarray(X, np.float32)
    if matrix.ndim != 2 or matrix.shape[1] != n_features:
        raise ValueError(f"X must have shape (n_rows, {n_features}), got {matrix.shape}")
    return matrix


def view_rows_as_bytes(matrix: NDArray) -> NDArray:
    """View each row as one scalar. `np.unique` is far faster on this than with `axis=0`."""
    row_size = matrix.itemsize * matrix.shape[1]
    return np.ascontiguousarray(matrix).view(f"V{row_size}").ravel()
