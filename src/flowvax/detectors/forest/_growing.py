"""Kernels that grow, traverse and prune trees. `TreePool` validates their input.

Feature values are given as ranks, and rows are numbered in class order. Partitioning is stable, so
a large node can be evaluated on a systematic sample of each class that keeps all of the rare ones.
"""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from flowvax.kernels import compile_helper, compile_kernel, count_values_below

# Columns of the node table. A split sends ranks up to LOW left, and ranks from HIGH up right.
N_NODE_COLUMNS = 8
LEFT, RIGHT, PARENT, FEATURE, LOW, HIGH, SIZE, DEPTH = range(N_NODE_COLUMNS)
MAX_RANK = 65_535
_SAMPLE_ROWS_PER_CLASS = 192
_N_BINS = 32


@compile_helper
def _sample_node_rows(
    rows: NDArray,
    class_ends: NDArray,
    weights: NDArray,
    max_per_class: int,
    phase: float,
    sample_rows: NDArray,
    histogram_offsets: NDArray,
    sample_weights: NDArray,
) -> tuple[int, int]:
    """Sample up to `max_per_class` evenly spaced rows per class; return the row and class counts.

    `phase`, from 0 to 1, shifts the sample. The last three arrays receive each sampled row, the
    start of its class's bins in the histogram, and its weight scaled by the sampling stride.
    """
    n_sampled = 0
    n_node_classes = 0
    start = 0
    for class_end in class_ends:
        stop = count_values_below(rows, class_end)
        class_sample_size = min(stop - start, max_per_class)
        for i in range(class_sample_size):
            stride = (stop - start) / class_sample_size
            row = rows[start + int((i + phase) * stride)]
            sample_rows[n_sampled] = row
            sample_weights[n_sampled] = weights[row] * stride
            histogram_offsets[n_sampled] = n_node_classes * _N_BINS
            n_sampled += 1
        n_node_classes += class_sample_size > 0
        start = stop
    return n_sampled, n_node_classes


@compile_helper
def _find_best_threshold(
    sample_ranks: NDArray,
    min_rank: int,
    max_rank: int,
    histogram_offsets: NDArray,
    sample_weights: NDArray,
    phase: float,
    histogram: NDArray,
    class_sums: NDArray,
) -> tuple[float, int]:
    """Return the best Gini gain (up to a constant) of evenly spaced thresholds, and its rank.

    `phase`, from 0 to 1, shifts the thresholds. `class_sums[1]` holds each class's total weight.
    `class_sums[0]` and `histogram` are scratch space.
    """
    n_classes = class_sums.shape[1]
    max_thresholds = min(_N_BINS - 1, 2 * len(sample_ranks))
    bin_width = (max_rank - min_rank) // max_thresholds + 1
    origin = min_rank - int(phase * bin_width)
    inverse_width = 1.0 / bin_width
    n_bins = (max_rank - origin) // bin_width + 1
    for k in range(n_classes):
        for bin_index in range(n_bins):
            histogram[k * _N_BINS + bin_index] = 0.0
    for i in range(len(sample_ranks)):
        sample_bin = np.uint32((sample_ranks[i] - origin + 0.5) * inverse_width)
        histogram[histogram_offsets[i] + sample_bin] += sample_weights[i]

    for k in range(n_classes):
        class_sums[0, k] = 0.0
    best_gain = -1.0
    best_rank = 0
    for bin_index in range(n_bins - 1):
        left_total = 0.0
        right_total = 0.0
        left_squares = 0.0
        right_squares = 0.0
        for k in range(n_classes):
            class_sums[0, k] += histogram[k * _N_BINS + bin_index]
            left_weight = class_sums[0, k]
            right_weight = class_sums[1, k] - left_weight
            left_total += left_weight
            left_squares += left_weight * left_weight
            right_total += right_weight
            right_squares += right_weight * right_weight
        gain = left_squares / left_total + right_squares / right_total
        if gain > best_gain:
            best_gain = gain
            best_rank = origin + (bin_index + 1) * bin_width - 1
    return best_gain, best_rank


@compile_helper
def _partition_rows(rows: NDArray, column: NDArray, threshold: float, scratch: NDArray) -> int:
    """Stably move the rows with `column[row] <= threshold` to the front, and return their count."""
    n_left = np.uint64(0)
    n_right = np.uint64(0)
    for row in rows:
        # Branch-free: write the row to both sides, and advance one of them.
        goes_left = np.uint64(column[row] <= threshold)
        rows[n_left] = row
        scratch[n_right] = row
        n_left += goes_left
        n_right += np.uint64(1) - goes_left
    for i in range(n_right):
        rows[n_left + np.uint64(i)] = scratch[i]
    return np.int64(n_left)


@compile_helper
def _sum_class_weights(
    nodes: NDArray,
    row_ranges: NDArray,
    rows: NDArray,
    class_ends: NDArray,
    weights: NDArray,
    class_weights: NDArray,
) -> None:
    """Add each class's weight in each node to `class_weights`, of shape (n_nodes, n_classes)."""
    for node in range(len(nodes) - 1, -1, -1):  # children before parents
        if nodes[node, LEFT] < 0:
            class_index = 0
            for row in rows[row_ranges[node, 0] : row_ranges[node, 1]]:
                while row >= class_ends[class_index]:
                    class_index += 1
                class_weights[node, class_index] += weights[row]
        if node > 0:
            for k in range(len(class_ends)):
                class_weights[nodes[node, PARENT], k] += class_weights[node, k]


@compile_kernel(error_model="numpy")
def grow_tree(
    ranks: NDArray,
    class_ends: NDArray,
    weights: NDArray,
    rows: NDArray,
    max_features: int,
    rng: Generator,
) -> tuple[NDArray, NDArray]:
    """Grow an unpruned tree; return its depth-first node table and each node's class weights.

    `ranks` has shape (n_features, n_rows), and class k ends before row `class_ends[k]`. `rows` must
    be ascending, and is reordered. Each split is the best among `max_features` random features that
    are not constant in the node.
    """
    n_rows = len(rows)
    n_features = len(ranks)
    n_classes = len(class_ends)
    nodes = np.empty((2 * n_rows, N_NODE_COLUMNS), np.int32)
    row_ranges = np.empty((2 * n_rows, 2), np.int32)
    sample_rows = np.empty_like(rows)
    histogram_offsets = np.empty_like(rows)
    scratch = np.empty_like(rows)
    sample_weights = np.empty(n_rows)
    sample_ranks = np.empty(n_rows, np.uint16)
    histogram = np.empty(n_classes * _N_BINS)
    class_sum_buffer = np.empty(2 * n_classes)
    # The first `n_constant` features are known to be constant in a node, so its children skip them.
    features = np.arange(n_features)
    n_nodes = 0
    stack = [(0, n_rows, 0, LEFT, 0)]
    while stack:
        start, stop, parent, side, n_constant = stack.pop()
        node_rows = rows[start:stop]
        node = n_nodes
        n_nodes += 1
        # The root is its own parent, so its reset to -1 clears this link and gives it depth 0.
        nodes[parent, side] = node
        nodes[node, :] = -1
        nodes[node, PARENT] = parent
        nodes[node, SIZE] = stop - start
        nodes[node, DEPTH] = nodes[parent, DEPTH] + 1
        row_ranges[node, 0] = start
        row_ranges[node, 1] = stop
        first_class = count_values_below(class_ends, node_rows[0] + 1)
        last_class = count_values_below(class_ends, node_rows[-1] + 1)
        if first_class == last_class:
            continue

        best_gain = -1.0
        best_feature = -1
        best_rank = 0
        # If every feature is constant in the sample, search again on all of the node's rows.
        for max_per_class in (_SAMPLE_ROWS_PER_CLASS, n_rows):
            n_sampled, n_node_classes = _sample_node_rows(
                node_rows,
                class_ends,
                weights,
                max_per_class,
                rng.random(),
                sample_rows,
                histogram_offsets,
                sample_weights,
            )
            class_sums = class_sum_buffer[: 2 * n_node_classes].reshape((2, n_node_classes))
            class_sums[:] = 0.0
            for i in range(n_sampled):
                class_sums[1, histogram_offsets[i] // _N_BINS] += sample_weights[i]
            n_evaluated = 0
            for position in range(n_constant, n_features):
                # One step of a Fisher-Yates shuffle draws the next feature.
                drawn_position = position + int(rng.random() * (n_features - position))
                feature = features[drawn_position]
                features[drawn_position] = features[position]
                features[position] = feature
                column = ranks[feature]
                min_rank = np.uint16(MAX_RANK)
                max_rank = np.uint16(0)
                for i in range(n_sampled):
                    rank = column[sample_rows[i]]
                    sample_ranks[i] = rank
                    min_rank = min(min_rank, rank)
                    max_rank = max(max_rank, rank)
                if min_rank < max_rank:
                    gain, threshold_rank = _find_best_threshold(
                        sample_ranks[:n_sampled],
                        np.int64(min_rank),
                        np.int64(max_rank),
                        histogram_offsets,
                        sample_weights,
                        rng.random(),
                        histogram,
                        class_sums,
                    )
                    if gain > best_gain:
                        best_gain = gain
                        best_feature = feature
                        best_rank = threshold_rank
                    n_evaluated += 1
                    if n_evaluated == max_features:
                        break
                elif n_sampled == len(node_rows):
                    features[position] = features[n_constant]
                    features[n_constant] = feature
                    n_constant += 1
            if best_feature >= 0 or n_sampled == len(node_rows):
                break
        if best_feature < 0:
            continue

        column = ranks[best_feature]
        n_left = _partition_rows(node_rows, column, best_rank, scratch)
        max_left_rank = np.uint16(0)
        for row in node_rows[:n_left]:
            max_left_rank = max(max_left_rank, column[row])
        min_right_rank = np.uint16(MAX_RANK)
        for row in node_rows[n_left:]:
            min_right_rank = min(min_right_rank, column[row])
        nodes[node, FEATURE] = best_feature
        nodes[node, LOW] = max_left_rank
        nodes[node, HIGH] = min_right_rank
        stack.append((start + n_left, stop, node, RIGHT, n_constant))
        stack.append((start, start + n_left, node, LEFT, n_constant))

    used_nodes = nodes[:n_nodes].copy()
    class_weights = np.zeros((n_nodes, n_classes))
    _sum_class_weights(used_nodes, row_ranges, rows, class_ends, weights, class_weights)
    return used_nodes, class_weights


@compile_kernel()
def find_leaves(
    nodes: NDArray,
    thresholds: NDArray,
    columns: NDArray,
    rows: NDArray,
    node_offset: int,
    out: NDArray,
) -> None:
    """For each row in `rows`, set `out[row]` to `node_offset` plus its leaf. Reorders `rows`."""
    scratch = np.empty_like(rows)
    stack = [(0, 0, len(rows))]
    while stack:
        node, start, stop = stack.pop()
        if nodes[node, LEFT] < 0:
            for row in rows[start:stop]:
                out[row] = node_offset + node
        elif start < stop:
            middle = start + _partition_rows(
                rows[start:stop], columns[nodes[node, FEATURE]], thresholds[node], scratch
            )
            stack.append((np.int64(nodes[node, RIGHT]), middle, stop))
            stack.append((np.int64(nodes[node, LEFT]), start, middle))


@compile_kernel()
def add_pruned_votes(
    parents: NDArray,
    is_terminal: NDArray,
    depths: NDArray,
    values: NDArray,
    leaves: NDArray,
    out: NDArray,
) -> int:
    """Add to `out[row]` the `values` of the row's leaves, with trees pruned at `is_terminal`.

    `leaves[tree, row]` is the row's leaf in the unpruned tree, and a root is its own parent.
    Returns the total number of splits that the rows pass.
    """
    pruned_leaves = np.empty(len(is_terminal), np.uint32)
    for node in range(len(is_terminal)):
        parent = parents[node]
        if parent != node and is_terminal[parent]:
            pruned_leaves[node] = pruned_leaves[parent]
        else:
            pruned_leaves[node] = node
    split_count = 0
    for tree in range(leaves.shape[0]):
        for row in range(leaves.shape[1]):
            node = pruned_leaves[leaves[tree, row]]
            split_count += depths[node]
            for k in range(out.shape[1]):
                out[row, k] += values[node, k]
    return split_count
