"""Lower bounds on a row's score from each tile of points, which avoid most distances."""

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors._simd import LANES
from flowvax.detectors.immune import _distance, _overlap
from flowvax.detectors.immune.distance import compute_bounding_boxes

type TileBounds = BoxBounds | OverlapBounds


def create_tile_bounds(tiles: NDArray, inverse_radii: NDArray, p: float) -> TileBounds:
    """Return the tightest available bounds on order-`p` distance times `inverse_radii`."""
    n_features = tiles.shape[1]
    rounding_margin = 1 - 1e-4 - 1e-7 * n_features  # covers float32 rounding errors
    if p == 1:
        return OverlapBounds(tiles, inverse_radii, rounding_margin)
    return BoxBounds(tiles, inverse_radii * rounding_margin, p)


class BoxBounds:
    """No point is nearer than its tile's bounding box. This holds for every `p`, even below 1."""

    def __init__(self, tiles: NDArray, inverse_radii: NDArray, p: float) -> None:
        self._low, self._high = compute_bounding_boxes(tiles)
        self._min_inverse_radii = inverse_radii.min(axis=1)
        self._p = p

    def compute_lower_bounds(self, rows: NDArray) -> NDArray[np.float32]:
        """Return bounds of shape (n_rows, n_tiles)."""
        distances = np.empty((len(rows), len(self._low) * LANES), np.float32)
        _distance.compute_all_distances(rows, self._low, self._high, self._p, distances)
        n_tiles = len(self._min_inverse_radii)
        return distances[:, :n_tiles] * self._min_inverse_radii


class OverlapBounds:
    """Bounds for Manhattan distance. With many features they are far tighter than boxes."""

    def __init__(self, tiles: NDArray, inverse_radii: NDArray, rounding_margin: float) -> None:
        self._origin = tiles.min(axis=(0, 2)).astype(np.float64)
        shifted_tiles = tiles - self._origin[:, None]
        point_sums = shifted_tiles.sum(axis=1)
        # The largest sum fills 16 bits, so no overlap can overflow.
        scale = _overlap.MAX_QUANTIZED / (float(point_sums.max()) or 1.0)
        self._scale = scale
        self._rounding_margin = rounding_margin
        self._quantized_tiles = (shifted_tiles * scale).astype(np.uint16)
        self._point_half_sums = (point_sums * (scale * rounding_margin / 2)).astype(np.float32)
        self._score_factors = (inverse_radii * (2 / scale)).astype(np.float32)

    def compute_lower_bounds(self, rows: NDArray) -> NDArray[np.float32]:
        """Return bounds of shape (n_rows, n_tiles)."""
        bounds = np.empty((len(rows), len(self._quantized_tiles)), np.float32)
        _overlap.compute_tile_bounds(
            X=rows,
            origin=self._origin,
            scale=self._scale,
            rounding_margin=self._rounding_margin,
            quantized_tiles=self._quantized_tiles,
            point_half_sums=self._point_half_sums,
            score_factors=self._score_factors,
            out=bounds,
        )
        return bounds
