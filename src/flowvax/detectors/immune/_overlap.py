"""The kernel for a fast lower bound on Manhattan distances. `bounds.py` validates its input.

Take the minimum of each feature over all points as the origin. The distance between a row a and a
point b is then sum |a| + sum b - 2 sum min(a, b). The last sum, the overlap, needs only the
features with a > 0. Quantized to 16 bits, it costs a tenth of the distance itself.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from flowvax.detectors import _simd
from flowvax.kernels import compile_kernel

MAX_QUANTIZED = 65_535
_UINT16_VECTOR = ir.VectorType(ir.IntType(16), _simd.LANES)


@intrinsic
def _compute_tile_bound(
    typing_context: Any,
    quantized_tile: Any,
    point_half_sums: Any,
    score_factors: Any,
    row_features: Any,
    row_values: Any,
    row_half_sum: Any,
) -> Any:
    """Return the minimum bound over a tile, for a row that has `row_values` in `row_features`."""
    array_types = (quantized_tile, point_half_sums, score_factors, row_features, row_values)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *array_arguments, half_sum = arguments
        tile, half_sums, factors, features, values = (
            _simd.unpack_array(context, builder, array_type, argument)
            for array_type, argument in zip(array_types, array_arguments, strict=True)
        )

        def add_feature(overlap: Any, index: Any) -> Any:
            feature = _simd.load_scalar(builder, features, index)
            row_value = _simd.broadcast_scalar(builder, _simd.load_scalar(builder, values, index))
            point_values = _simd.load_vector(builder, tile, feature, _UINT16_VECTOR, alignment=2)
            is_row_smaller = builder.icmp_unsigned("<", row_value, point_values)
            return builder.add(overlap, builder.select(is_row_smaller, row_value, point_values))

        overlap = _simd.emit_reduction_loop(
            builder, values.nitems, _UINT16_VECTOR(None), add_feature
        )
        half_totals = builder.fadd(
            _simd.broadcast_scalar(builder, half_sum), _simd.load_vector(builder, half_sums)
        )
        half_distances = builder.fsub(half_totals, builder.uitofp(overlap, _simd.FLOAT_VECTOR))
        bounds = builder.fmul(half_distances, _simd.load_vector(builder, factors))
        return _simd.call_vector_intrinsic(
            builder, "vector.reduce.fmin", bounds, ir.FloatType(), fastmath=("nnan", "nsz")
        )

    return types.float32(*array_types, types.float32), generate_code


@compile_kernel()
def compute_tile_bounds(
    X: NDArray,
    origin: NDArray,
    scale: float,
    rounding_margin: float,
    quantized_tiles: NDArray,
    point_half_sums: NDArray,
    score_factors: NDArray,
    out: NDArray,
) -> None:
    """Set `out[row, tile]` to a lower bound on the row's score from any point of the tile.

    `scale` converts values to quantized units. `point_half_sums` is half of each point's sum in
    those units, and `score_factors` converts half a distance in those units to a score.
    """
    # Each row is stored sparsely: its features above the origin, and their quantized values.
    row_features = np.empty(X.shape, np.uint32)
    row_values = np.empty(X.shape, np.uint16)
    row_lengths = np.empty(len(X), np.int64)
    row_half_sums = np.empty(len(X), np.float32)
    for row in range(len(X)):
        length = np.uint64(0)
        total = 0.0
        for j in range(X.shape[1]):
            value = (np.float64(X[row, j]) - origin[j]) * scale
            row_features[row, length] = j
            row_values[row, length] = np.uint16(max(0.0, min(value, MAX_QUANTIZED)))
            length += np.uint64(value > 0)
            total += abs(value)
        row_lengths[row] = length
        # Quantization rounds down, so it can lose one unit of overlap per feature.
        row_half_sums[row] = total * rounding_margin / 2 - length
    for tile in range(len(quantized_tiles)):
        for row in range(len(X)):
            out[row, tile] = _compute_tile_bound(
                quantized_tiles[tile],
                point_half_sums[tile],
                score_factors[tile],
                row_features[row],
                row_values[row, : row_lengths[row]],
                row_half_sums[row],
            )
