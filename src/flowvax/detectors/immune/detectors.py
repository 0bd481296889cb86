"""Evolved detectors that score rows. A higher score is more anomalous."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import validate_matrix
from flowvax.detectors.immune import _distance
from flowvax.detectors.immune.bounds import TileBounds, create_tile_bounds
from flowvax.detectors.immune.distance import compute_spatial_order, minkowski, pack_tiles
from flowvax.threads import make_row_slices, map_in_threads

_ROWS_PER_BLOCK = 2_048


@dataclass(frozen=True, eq=False)
class PrototypeDetectors:
    """Detectors of self: `points` of shape (n_points, n_features), each with a `radius`.

    A row's score is the minimum over points of its order-`p` Minkowski distance over the radius.
    """

    points: NDArray[np.float32]
    radius: NDArray[np.float32]
    p: float

    def find_nearest(
        self, X: NDArray, n_jobs: int | None = -1
    ) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return each row's score, and the index of the point that gives it."""
        matrix = validate_matrix(X, self.points.shape[1])
        scores = np.empty(len(matrix), np.float32)
        indices = np.empty(len(matrix), np.int64)
        tiles, inverse_radii, tile_bounds = self._search_index

        def search_block(block: slice) -> None:
            rows = np.ascontiguousarray(matrix[block])
            _distance.find_nearest(
                X=rows,
                tiles=tiles,
                inverse_radii=inverse_radii,
                lower_bounds=tile_bounds.compute_lower_bounds(rows),
                p=float(self.p),
                out_scores=scores[block],
                out_indices=indices[block],
            )

        map_in_threads(search_block, make_row_slices(len(matrix), _ROWS_PER_BLOCK), n_jobs)
        # The padding of the last tile repeats the last point.
        return scores, indices.clip(max=len(self.points) - 1)

    def score_rows(self, X: NDArray, n_jobs: int | None = -1) -> NDArray[np.float64]:
        """Return the score of each row of `X`."""
        scores, _ = self.find_nearest(X, n_jobs)
        return scores.astype(np.float64)

    @cached_property
    def _search_index(self) -> tuple[NDArray, NDArray, TileBounds]:
        """The tiled points, their tiled inverse radii, and the bounds that prune tiles."""
        tiles = pack_tiles(self.points)
        inverse_radii = pack_tiles(1 / self.radius[:, None])[:, 0].copy()
        return tiles, inverse_radii, create_tile_bounds(tiles, inverse_radii, float(self.p))


def find_nearest_points(X: NDArray, points: NDArray) -> NDArray:
    """Return, for each row of `X`, the index of the nearest of `points` in Manhattan distance."""
    order = compute_spatial_order(points)
    detectors = PrototypeDetectors(points[order], radius=np.ones(len(points), np.float32), p=1.0)
    _, indices = detectors.find_nearest(X)
    return order[indices]


@dataclass(frozen=True, eq=False)
class BoxDetectors:
    """Detectors of non-self: boxes in the unit cube, with corners `low` and `high`.

    A row's score is minus its order-`p` Minkowski distance to the nearest box, so it is 0 inside
    one. No self row lies outside the cube, so there the score is the distance from the cube.
    """

    low: NDArray[np.float32]
    high: NDArray[np.float32]
    p: float

    def score_rows(self, X: NDArray, n_jobs: int | None = -1) -> NDArray[np.float64]:
        """Return the score of each row of `X`."""
        origin = np.zeros((1, X.shape[1]))

        def score_block(block: slice) -> NDArray:
            cube_distances = minkowski(X[block], origin, self.p, high=origin + 1)[:, 0]
            box_distances = minkowski(X[block], self.low, self.p, high=self.high).min(axis=1)
            return np.where(cube_distances > 0, cube_distances, -box_distances)

        scores = map_in_threads(score_block, make_row_slices(len(X), _ROWS_PER_BLOCK), n_jobs)
        return np.concatenate(scores, dtype=float)
