"""Kernels for Minkowski distances. Their callers validate the input.

Points that are compared in bulk are stored as tiles: `tiles[t, feature, lane]` is that feature of
point `t * LANES + lane`. Boxes are two such arrays, of low and high corners.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from flowvax.detectors import _simd
from flowvax.detectors._simd import LANES
from flowvax.kernels import compile_kernel

ROWS_PER_BLOCK = 32  # compared with a tile while it is in the L1 cache


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_add(builder: Any, total: Any, gap: Any) -> Any:
    return builder.fadd(total, gap)


def _emit_add_root(builder: Any, total: Any, gap: Any) -> Any:
    return builder.fadd(total, _simd.call_vector_intrinsic(builder, "sqrt", gap))


def _emit_add_square(builder: Any, total: Any, gap: Any) -> Any:
    return builder.fadd(total, builder.fmul(gap, gap))


def _define_tile_reduction(emit_update: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic `(x, low, high, out)` that reduces each lane's gaps over the features.

    A gap is the distance along one feature from `x` to a point of the tile `low`, or to a box if
    `high` is not None. Numba would keep the 64 running totals in memory; as one vector they stay in
    registers.
    """

    @intrinsic
    def reduce_gaps(typing_context: Any, x: Any, low: Any, high: Any, out: Any) -> Any:
        is_box = high != types.none

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            point = _simd.unpack_array(context, builder, x, arguments[0])
            low_tile = _simd.unpack_array(context, builder, low, arguments[1])
            high_tile = _simd.unpack_array(context, builder, high, arguments[2]) if is_box else None
            result = _simd.unpack_array(context, builder, out, arguments[3])
            zero = _simd.FLOAT_VECTOR(None)

            def add_feature(total: Any, feature: Any) -> Any:
                value = _simd.broadcast_scalar(builder, _simd.load_scalar(builder, point, feature))
                below = builder.fsub(_simd.load_vector(builder, low_tile, feature), value)
                if is_box:
                    above = builder.fsub(value, _simd.load_vector(builder, high_tile, feature))
                    gap = _emit_maximum(builder, _emit_maximum(builder, below, above), zero)
                else:
                    gap = _simd.call_vector_intrinsic(builder, "fabs", below)
                return emit_update(builder, total, gap)

            total = _simd.emit_reduction_loop(builder, point.nitems, zero, add_feature)
            _simd.store_vector(builder, total, result)
            return context.get_dummy_value()

        return types.none(x, low, high, out), generate_code

    return reduce_gaps


_sum_gap_roots = _define_tile_reduction(_emit_add_root)
_sum_gaps = _define_tile_reduction(_emit_add)
_sum_gap_squares = _define_tile_reduction(_emit_add_square)
_find_max_gaps = _define_tile_reduction(_emit_maximum)


@compile_kernel()
def compute_tile_distances(
    x: NDArray, low: NDArray, high: NDArray | None, p: float, out: NDArray
) -> None:
    """Set `out[lane]` to the distance from `x` to each point of a tile, or to each box."""
    if p == 1:
        _sum_gaps(x, low, high, out)
    elif p == 0.5:
        _sum_gap_roots(x, low, high, out)
        for lane in range(LANES):
            out[lane] *= out[lane]
    elif p == 2:
        _sum_gap_squares(x, low, high, out)
        for lane in range(LANES):
            out[lane] = np.sqrt(out[lane])
    else:
        _find_max_gaps(x, low, high, out)
        if p == np.inf:
            return
        for lane in range(LANES):
            max_gap = out[lane]
            if max_gap == 0:
                continue
            total = 0.0
            for feature in range(len(x)):
                high_edge = low[feature, lane] if high is None else high[feature, lane]
                gap = max(low[feature, lane] - x[feature], x[feature] - high_edge, 0.0)
                total += (gap / max_gap) ** p  # the ratio is at most 1, so it cannot overflow
            out[lane] = max_gap * total ** (1 / p)


@compile_kernel()
def compute_all_distances(
    X: NDArray, low: NDArray, high: NDArray | None, p: float, out: NDArray
) -> None:
    """Set `out[row, i]` to the distance from `X[row]` to tiled point or box i."""
    for start in range(0, len(X), ROWS_PER_BLOCK):
        for tile in range(len(low)):
            for row in range(start, min(start + ROWS_PER_BLOCK, len(X))):
                distances = out[row, tile * LANES : (tile + 1) * LANES]
                if high is None:
                    compute_tile_distances(X[row], low[tile], None, p, distances)
                else:
                    compute_tile_distances(X[row], low[tile], high[tile], p, distances)


@compile_kernel(fastmath={"nnan", "nsz", "reassoc"})
def find_nearest(
    X: NDArray,
    tiles: NDArray,
    inverse_radii: NDArray,
    lower_bounds: NDArray,
    p: float,
    out_scores: NDArray,
    out_indices: NDArray,
) -> None:
    """Find each row's minimum of distance times inverse radius, and the point that gives it.

    No point of a tile scores below `lower_bounds[row, tile]`, so most tiles are skipped.
    """
    scores = np.empty(LANES, np.float32)
    for row in range(len(X)):
        first_tile = 0
        min_bound = np.float32(np.inf)
        for tile in range(len(tiles)):
            first_tile = tile if lower_bounds[row, tile] < min_bound else first_tile
            min_bound = min(min_bound, lower_bounds[row, tile])
        min_score = np.float32(np.inf)
        nearest_index = 0
        # Step -1 visits the tile with the lowest bound, whose score then excludes most others.
        for step in range(-1, len(tiles)):
            tile = first_tile if step < 0 else step
            if step == first_tile or lower_bounds[row, tile] >= min_score:
                continue
            compute_tile_distances(X[row], tiles[tile], None, p, scores)
            # The counting loop vectorizes, so it guards the scalar search below.
            n_nearer = 0
            for lane in range(LANES):
                scores[lane] *= inverse_radii[tile, lane]
                n_nearer += scores[lane] < min_score
            if n_nearer == 0:
                continue
            for lane in range(LANES):
                if scores[lane] < min_score:
                    min_score = scores[lane]
                    nearest_index = tile * LANES + lane
        out_scores[row] = min_score
        out_indices[row] = nearest_index


@compile_kernel()
def blend_with_ranks(
    columns: NDArray,
    edges: NDArray,
    edge_counts: NDArray,
    ranks: NDArray,
    weights: NDArray,
    out: NDArray,
) -> None:
    """Set `out[row, j]` to the mean of `columns[j, row]` and its rank, times `weights[j]`.

    Feature j has `edge_counts[j]` sorted edges. That count is a power of two, and the last edge is
    infinite. `ranks[j, 2 * k]` is the rank just below edge k, and `ranks[j, 2 * k + 1]` is the rank
    of a value equal to it.
    """
    one = np.uint32(1)
    edge_indices = np.empty(len(out), np.uint32)
    for j in range(len(columns)):
        values = columns[j]
        feature_edges = edges[j]
        # A branch-free binary search that advances all rows together.
        edge_indices[:] = 0
        step = np.uint32(edge_counts[j] >> 1)
        while step:
            for row in range(len(out)):
                is_above = feature_edges[edge_indices[row] + step - one] < values[row]
                edge_indices[row] += step * np.uint32(is_above)
            step = np.uint32(step >> one)
        for row in range(len(out)):
            index = edge_indices[row]
            rank = ranks[j, index + index + np.uint32(feature_edges[index] == values[row])]
            out[row, j] = (values[row] + rank) * weights[j] / np.float32(2)
