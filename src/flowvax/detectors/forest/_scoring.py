"""The forest prediction kernels. `CompiledForest` validates their input.

Rows are processed in tiles of 64, and a subset of a tile is a 64-bit mask. A node splits its mask
with one vector comparison, and only nodes that some row reaches are visited. The caller first sorts
rows by their leaves in a few trees, so the rows of a tile mostly follow the same paths.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from flowvax.detectors._simd import LANES, broadcast_scalar, load_vector, unpack_array
from flowvax.kernels import compile_kernel

# `left` and `right` are node indices, or leaf indices with LEAF_BIT set. `feature` is twice the
# feature's row in the tile, plus one if missing values go left.
NODE_DTYPE = np.dtype([("threshold", "f4"), ("feature", "u4"), ("left", "u4"), ("right", "u4")])
LEAF_BIT = 31
_ONE = np.uint64(1)  # a plain 1 would make Numba's unsigned arithmetic signed
_FLOATS_PER_CACHE_LINE = 16


@intrinsic
def _compare_lanes(typing_context: Any, tile: Any, slot: Any, threshold: Any) -> Any:
    """Return `tile[slot] <= threshold` as a bit mask. Numba does not vectorize the bit packing."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tile, slot, threshold = arguments
        values = load_vector(builder, unpack_array(context, builder, signature.args[0], tile), slot)
        is_at_most = builder.fcmp_ordered("<=", values, broadcast_scalar(builder, threshold))
        return builder.bitcast(is_at_most, ir.IntType(LANES))

    return types.uint64(tile, types.uint64, types.float32), generate_code


@intrinsic
def _count_trailing_zeros(typing_context: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of `mask`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_zero_undefined = ir.IntType(1)(0)
        return builder.cttz(arguments[0], is_zero_undefined)

    return types.uint64(types.uint64), generate_code


@njit(inline="always")
def _load_tile(
    X: NDArray, rows: NDArray, used_features: NDArray, tile: NDArray, missing_masks: NDArray
) -> None:
    """Copy `X[rows]` into `tile[slot, lane]`, and record the NaN lanes of each slot."""
    for slot in range(len(used_features)):
        column = X[:, used_features[slot]]
        for lane in range(len(rows)):
            tile[slot, lane] = column[rows[lane]]
        # Nodes that send missing values left read the odd entries. The even entries stay zero.
        missing_masks[2 * slot + 1] = ~_compare_lanes(tile, slot, np.inf)


@njit(inline="always")
def _traverse_trees(
    nodes: NDArray,
    roots: NDArray,
    tile: NDArray,
    missing_masks: NDArray,
    n_rows: int,
    queue: NDArray,
    leaves: NDArray,
) -> int:
    """Fill `leaves` with the (link, mask) pairs that a tile reaches, and return their count.

    `queue` is a ring buffer whose length is a power of two. Each child is written to both buffers,
    and then at most one of their ends advances, so there is no branch to mispredict.
    """
    index_mask = np.uint64(len(queue) - 1)
    head = np.uint64(0)
    tail = np.uint64(0)
    leaf_count = np.uint64(0)
    all_rows = ~np.uint64(0) >> np.uint64(LANES - n_rows)
    for root in roots:
        queue[tail, 0] = root
        queue[tail, 1] = all_rows
        tail += _ONE
    while head < tail:
        node = nodes[queue[head & index_mask, 0]]
        mask = queue[head & index_mask, 1]
        head += _ONE
        feature = np.uint64(node.feature)
        goes_left = _compare_lanes(tile, feature >> _ONE, node.threshold) | missing_masks[feature]
        left_mask = mask & goes_left
        children = ((np.uint64(node.left), left_mask), (np.uint64(node.right), mask ^ left_mask))
        for link, child_mask in children:
            queue[tail & index_mask, 0] = link
            queue[tail & index_mask, 1] = child_mask
            leaves[leaf_count, 0] = link
            leaves[leaf_count, 1] = child_mask
            is_reached = np.uint64(child_mask != 0)
            is_leaf = link >> np.uint64(LEAF_BIT)
            leaf_count += is_reached & is_leaf
            tail += is_reached & ~is_leaf
    return leaf_count


@njit(inline="always")
def _add_vote(sums: NDArray, class_index: int, mask: np.uint64, vote: float) -> None:
    """Add `vote` to `sums[class_index, lane]` for each lane in `mask`."""
    while mask:
        sums[class_index, _count_trailing_zeros(mask)] += vote
        mask &= mask - _ONE


@compile_kernel()
def sum_leaf_votes(
    nodes: NDArray,
    roots: NDArray,
    used_features: NDArray,
    vote_offsets: NDArray,
    vote_classes: NDArray,
    votes: NDArray,
    X: NDArray,
    rows: NDArray,
    out: NDArray,
    row_offset: int,
) -> None:
    """For each row in `rows`, set `out[row - row_offset]` to the sum of its leaves' votes.

    `used_features` lists the columns of `X` that the nodes read. Leaf i adds `votes[j]` to class
    `vote_classes[j]`, for j in `range(vote_offsets[i], vote_offsets[i + 1])`.
    """
    n_slots = len(used_features)
    tile_buffer = np.zeros((n_slots + 1) * LANES, np.float32)
    aligned_start = (-np.int64(tile_buffer.ctypes.data) // 4) % _FLOATS_PER_CACHE_LINE
    tile = tile_buffer[aligned_start : aligned_start + n_slots * LANES].reshape((n_slots, LANES))
    missing_masks = np.zeros(2 * n_slots, np.uint64)
    capacity = 2
    while capacity <= LANES * len(roots):
        capacity *= 2
    queue = np.empty((capacity, 2), np.uint64)
    leaves = np.empty((capacity, 2), np.uint64)
    sums = np.empty((out.shape[1], LANES))
    for start in range(0, len(rows), LANES):
        tile_rows = rows[start : start + LANES]
        _load_tile(X, tile_rows, used_features, tile, missing_masks)
        sums[:] = 0.0
        n_leaves = _traverse_trees(nodes, roots, tile, missing_masks, len(tile_rows), queue, leaves)
        for i in range(n_leaves):
            leaf = leaves[i, 0] ^ (_ONE << np.uint64(LEAF_BIT))
            for j in range(vote_offsets[leaf], vote_offsets[leaf + _ONE]):
                _add_vote(sums, vote_classes[j], leaves[i, 1], votes[j])
        for lane in range(len(tile_rows)):
            for class_index in range(out.shape[1]):
                out[tile_rows[lane] - row_offset, class_index] = sums[class_index, lane]


@compile_kernel()
def compute_row_probabilities(
    nodes: NDArray,
    roots: NDArray,
    used_features: NDArray,
    vote_offsets: NDArray,
    vote_classes: NDArray,
    votes: NDArray,
    X: NDArray,
    out: NDArray,
) -> None:
    """Set `out[0]` to the mean vote for `X[0]`. For one row, a tile would take twice as long.

    All trees descend together, which adds the votes in the order of `sum_leaf_votes`.
    """
    links = roots.copy()
    leaves = np.empty_like(roots)
    leaf_count = np.uint64(0)
    link_count = np.uint64(len(links))
    while link_count:
        split_count = np.uint64(0)
        for i in range(link_count):
            node = nodes[links[i]]
            feature = np.uint64(node.feature)
            value = X[0, used_features[feature >> _ONE]]
            goes_left = np.uint64(value <= node.threshold) | (np.uint64(np.isnan(value)) & feature)
            link = np.uint64(node.left) * goes_left + np.uint64(node.right) * (_ONE - goes_left)
            links[split_count] = link
            leaves[leaf_count] = link ^ (_ONE << np.uint64(LEAF_BIT))
            is_leaf = link >> np.uint64(LEAF_BIT)
            leaf_count += is_leaf
            split_count += _ONE - is_leaf
        link_count = split_count
    out[:] = 0.0
    for leaf in leaves:
        for j in range(vote_offsets[leaf], vote_offsets[leaf + _ONE]):
            out[0, vote_classes[j]] += votes[j]
    for class_index in range(out.shape[1]):
        out[0, class_index] /= len(roots)
