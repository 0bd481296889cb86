"""Kernels for the naive Bayes tree.

`bins[row, feature]` is a bin index, `y[row]` a class index, and `counts[row]` the number of times
that the row occurs. `rows` selects the rows of one node. `log_table[n]` is log(n).
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.kernels import compile_kernel

N_BINS = 12


@compile_kernel()
def build_histogram(
    bins: NDArray, y: NDArray, counts: NDArray, rows: NDArray, n_classes: int
) -> NDArray:
    """Return the counts of `rows`, with shape (n_features, N_BINS, n_classes)."""
    histogram = np.zeros((bins.shape[1], N_BINS, n_classes), np.int64)
    for row in rows:
        for feature in range(bins.shape[1]):
            histogram[feature, bins[row, feature], y[row]] += counts[row]
    return histogram


@compile_kernel()
def count_errors(
    bins: NDArray,
    y: NDArray,
    counts: NDArray,
    rows: NDArray,
    histogram: NDArray,
    log_table: NDArray,
) -> int:
    """Count the leave-one-out errors of naive Bayes with add-one smoothing."""
    n_features = bins.shape[1]
    class_sizes = histogram[0].sum(axis=0)
    error_count = 0
    for row in rows:
        best_score = -np.inf
        predicted_class = 0
        for class_index in range(len(class_sizes)):
            left_out = np.int64(class_index == y[row])
            class_size = class_sizes[class_index] - left_out
            score = log_table[class_size + 1] - n_features * log_table[class_size + N_BINS]
            for feature in range(n_features):
                bin_count = histogram[feature, bins[row, feature], class_index] - left_out
                score += log_table[np.uint64(bin_count + 1)]
            if score > best_score and class_size > 0:
                best_score = score
                predicted_class = class_index
        error_count += counts[row] * (predicted_class != y[row])
    return error_count


@compile_kernel()
def find_min_entropy_bin(feature_histogram: NDArray, log_table: NDArray) -> int:
    """Return the last bin of the left side in the split of lowest entropy, or -1 if none exists."""
    right_counts = feature_histogram.sum(axis=0)
    left_counts = np.zeros_like(right_counts)
    n_rows = right_counts.sum()
    min_entropy = np.inf
    best_bin = -1
    for bin_index in range(N_BINS - 1):
        entropy = 0.0
        for class_index in range(len(left_counts)):
            left_counts[class_index] += feature_histogram[bin_index, class_index]
            right_counts[class_index] -= feature_histogram[bin_index, class_index]
            left_count = left_counts[class_index]
            right_count = right_counts[class_index]
            entropy -= left_count * log_table[left_count] + right_count * log_table[right_count]
        n_left = left_counts.sum()
        n_right = n_rows - n_left
        entropy += n_left * log_table[n_left] + n_right * log_table[n_right]
        if 0 < n_left < n_rows and entropy < min_entropy:
            min_entropy = entropy
            best_bin = bin_index
    return best_bin


@compile_kernel()
def find_best_split(
    bins: NDArray,
    y: NDArray,
    counts: NDArray,
    rows: NDArray,
    histogram: NDArray,
    log_table: NDArray,
) -> tuple[int, int, int]:
    """Return the feature, last left bin and error count of the split with the fewest errors.

    As in Kohavi's algorithm, each feature is tried only at its split of lowest entropy.
    """
    best_feature = -1
    best_bin = 0
    min_errors = histogram[0].sum() + 1
    partitioned = np.empty_like(rows)
    for feature in range(bins.shape[1]):
        split_bin = find_min_entropy_bin(histogram[feature], log_table)
        if split_bin < 0:
            continue
        # Branch-free partition: write each row to both ends, and advance one of them.
        n_left = 0
        for i, row in enumerate(rows):
            partitioned[n_left] = row
            partitioned[len(rows) - 1 - i + n_left] = row
            n_left += bins[row, feature] <= split_bin
        left_rows = partitioned[:n_left]
        right_rows = partitioned[n_left:]
        left_histogram = build_histogram(bins, y, counts, left_rows, histogram.shape[2])
        error_count = count_errors(bins, y, counts, left_rows, left_histogram, log_table)
        if error_count >= min_errors:
            continue
        right_histogram = histogram - left_histogram
        error_count += count_errors(bins, y, counts, right_rows, right_histogram, log_table)
        if error_count < min_errors:
            best_feature = feature
            best_bin = split_bin
            min_errors = error_count
    return best_feature, best_bin, min_errors
