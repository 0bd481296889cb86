"""Kohavi's naive Bayes tree."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowvax.detectors.arrays import view_rows_as_bytes
from flowvax.detectors.network import compute_softmax
from flowvax.detectors.selection import _kernels
from flowvax.detectors.selection._kernels import N_BINS

_MIN_ROWS_TO_SPLIT = 30
_MIN_ERROR_REDUCTION = 0.05

# A leaf is a histogram of shape (n_features, N_BINS, n_classes).
type Node = _Split | NDArray


@dataclass(frozen=True)
class _Split:
    feature: int
    last_left_bin: int
    left: Node
    right: Node


class NaiveBayesTree(ClassifierMixin, BaseEstimator):
    """A decision tree with a naive Bayes classifier in each leaf.

    A node of 30 rows or more is split if that reduces the naive Bayes error by 5%. Unlike the
    original algorithm, the error is leave-one-out instead of five-fold, and features are binned
    once, into at most 12 quantile bins.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    edges_ : list of arrays
        The bin edges of each feature.
    root_
        The root node of the tree.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on `X` of shape (n_rows, n_features) and class labels `y` of shape (n_rows,)."""
        matrix, labels = validate_data(self, X, y)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        self.edges_ = compute_bin_edges(matrix)
        self.root_ = grow_tree(assign_bins(matrix, self.edges_), class_indices, len(self.classes_))
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return class probabilities of shape (n_rows, n_classes)."""
        check_is_fitted(self)
        bins = assign_bins(validate_data(self, X, reset=False), self.edges_)
        return predict_probabilities(self.root_, bins, len(self.classes_))

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable class label of each row."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]


def compute_bin_edges(matrix: NDArray) -> list[NDArray]:
    """Return the inclusive upper edges of each feature's bins, except its last bin."""
    return [_compute_column_edges(column) for column in matrix.T]


def _compute_column_edges(column: NDArray) -> NDArray:
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= N_BINS:
        return values[:-1]
    # Capping the counts keeps one frequent value from occupying several quantiles.
    cumulative_counts = np.minimum(counts, len(column) / N_BINS).cumsum()
    edge_counts = cumulative_counts[-1] * np.arange(1, N_BINS) / N_BINS
    return values[np.searchsorted(cumulative_counts, edge_counts)]


def assign_bins(matrix: NDArray, edges: list[NDArray]) -> NDArray[np.uint8]:
    """Replace each value of `matrix` with its bin index."""
    columns = [
        np.searchsorted(column_edges, column)
        for column_edges, column in zip(edges, matrix.T, strict=True)
    ]
    return np.column_stack(columns).astype(np.uint8)


def grow_tree(bins: NDArray, y: NDArray, n_classes: int) -> Node:
    """Grow a tree on binned rows with class indices `y`, and return its root."""
    log_table = np.log(np.arange(len(y) + N_BINS + 1).clip(1))
    # Binning makes many rows equal, so the kernels get distinct (row, class) pairs with counts.
    class_bytes = y.astype(np.uint32)[:, None].view(np.uint8)
    row_keys = view_rows_as_bytes(np.hstack([bins, class_bytes]))
    _, first_rows, counts = np.unique(row_keys, return_index=True, return_counts=True)
    distinct_bins = np.ascontiguousarray(bins[first_rows])
    dataset = (distinct_bins, y[first_rows], counts)

    def grow_node(rows: NDArray) -> Node:
        histogram = _kernels.build_histogram(*dataset, rows, n_classes)
        if histogram[0].sum() < _MIN_ROWS_TO_SPLIT:
            return histogram
        leaf_errors = _kernels.count_errors(*dataset, rows, histogram, log_table)
        if leaf_errors == 0:
            return histogram
        feature, last_left_bin, split_errors = _kernels.find_best_split(
            *dataset, rows, histogram, log_table
        )
        if split_errors >= (1 - _MIN_ERROR_REDUCTION) * leaf_errors:
            return histogram
        is_left = distinct_bins[rows, feature] <= last_left_bin
        return _Split(feature, last_left_bin, grow_node(rows[is_left]), grow_node(rows[~is_left]))

    return grow_node(np.arange(len(first_rows), dtype=np.uint32))


def predict_probabilities(node: Node, bins: NDArray, n_classes: int) -> NDArray[np.float64]:
    """Return the class probabilities of binned rows, with shape (n_rows, n_classes)."""
    if isinstance(node, _Split):
        is_left = bins[:, node.feature] <= node.last_left_bin
        probabilities = np.empty((len(bins), n_classes))
        probabilities[is_left] = predict_probabilities(node.left, bins[is_left], n_classes)
        probabilities[~is_left] = predict_probabilities(node.right, bins[~is_left], n_classes)
        return probabilities
    class_sizes = node[0].sum(axis=0)
    log_frequencies = np.log((node + 1) / (class_sizes + N_BINS))
    log_likelihoods = log_frequencies[np.arange(len(node)), bins].sum(axis=1)
    logits = np.where(class_sizes > 0, log_likelihoods + np.log(class_sizes + 1), -np.inf)
    return compute_softmax(logits)
