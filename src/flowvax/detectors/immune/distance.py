"""Minkowski distances of any order, vectorized for the orders 0.5, 1, 2 and infinity."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowvax.detectors._simd import LANES
from flowvax.detectors.immune import _distance
from flowvax.threads import make_row_slices

_ROWS_PER_BLOCK = 512


def minkowski(
    X: ArrayLike, Y: ArrayLike, p: float = 2.0, high: ArrayLike | None = None
) -> NDArray[np.float32]:
    """Compute the Minkowski distance from each row of `X` to each row of `Y`, in float32.

    Parameters
    ----------
    X : array of shape (n_rows, n_features)
    Y : array of shape (n_points, n_features)
    p : float
        The order, above 0. 1 is Manhattan, 2 is Euclidean and infinity is Chebyshev distance.
    high : array that broadcasts to the shape of `Y`, or None
        If given, measure to the boxes whose low corners are `Y` and whose high corners are `high`.

    Returns
    -------
    array of shape (n_rows, n_points)

    Examples
    --------
    >>> minkowski([[0, 0]], [[3, 4], [0, 1]]).tolist()
    [[5.0, 1.0]]
    """
    rows = np.ascontiguousarray(X, np.float32)
    points = np.asarray(Y, np.float32)
    if not p > 0:
        raise ValueError(f"p must be above 0, got {p}")
    if rows.ndim != 2 or points.ndim != 2 or rows.shape[1] != points.shape[1] or not points.size:
        raise ValueError(
            "X and Y must be matrices with the same number of columns, and Y must not be empty, "
            f"got shapes {rows.shape} and {points.shape}"
        )
    low_tiles = pack_tiles(points)
    high_tiles = None if high is None else pack_tiles(np.broadcast_to(high, points.shape))
    distances = np.empty((len(rows), len(low_tiles) * LANES), np.float32)
    _distance.compute_all_distances(rows, low_tiles, high_tiles, float(p), distances)
    return distances[:, : len(points)]


def compute_kth_distances(X: NDArray, points: NDArray, k: int, p: float) -> NDArray[np.float32]:
    """Return each row's distance to its `k`-th nearest point, where the nearest has `k = 0`."""
    kth_distances = np.empty(len(X), np.float32)
    for block in make_row_slices(len(X), _ROWS_PER_BLOCK):
        kth_distances[block] = np.partition(minkowski(X[block], points, p), k, axis=1)[:, k]
    return kth_distances


def pack_tiles(points: NDArray) -> NDArray[np.float32]:
    """Return `points` with shape (n_tiles, n_features, LANES), padded with the last point."""
    padded = np.pad(points, ((0, -len(points) % LANES), (0, 0)), mode="edge")
    tiles = padded.reshape(-1, LANES, points.shape[1]).transpose(0, 2, 1)
    return np.ascontiguousarray(tiles, np.float32)


def unpack_tiles(tiles: NDArray, n_points: int) -> NDArray[np.float32]:
    """Invert `pack_tiles`."""
    return tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[:n_points]


def compute_bounding_boxes(tiles: NDArray) -> tuple[NDArray, NDArray]:
    """Return the low and high corners of each tile's bounding box, themselves packed as tiles."""
    return pack_tiles(tiles.min(axis=2)), pack_tiles(tiles.max(axis=2))


def compute_spatial_order(points: NDArray) -> NDArray[np.intp]:
    """Return an order in which each tile holds nearby points, as in the leaves of a k-d tree."""

    def split_into_tiles(indices: NDArray) -> list[NDArray]:
        if len(indices) <= LANES:
            return [indices]
        values = points[indices]
        widest_feature = values.var(axis=0).argmax()
        indices = indices[np.argsort(values[:, widest_feature], kind="stable")]
        middle = math.ceil(len(indices) / (2 * LANES)) * LANES
        return split_into_tiles(indices[:middle]) + split_into_tiles(indices[middle:])

    return np.concatenate(split_into_tiles(np.arange(len(points))))
