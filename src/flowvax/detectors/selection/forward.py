"""Greedy forward feature selection."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowvax.detectors import parameters
from flowvax.detectors.selection import naive_bayes_tree
from flowvax.detectors.training_matrix import RowGroups
from flowvax.threads import map_in_threads

logger = logging.getLogger("flowvax")


@runtime_checkable
class Classifier(Protocol):
    """The methods that `ForwardSelector` calls on its `estimator`."""

    def fit(self, X: Any, y: Any) -> Any: ...

    def predict(self, X: Any) -> Any: ...


def _is_classifier(value: Any) -> bool:
    return isinstance(value, Classifier)


_CONSTRAINTS = {
    "estimator": parameters.Constraint(
        "an object with fit and predict methods", _is_classifier
    ).allow_none(),
    "cv": parameters.require_integer(2),
    "max_features": parameters.require_integer(1).allow_none(),
    "tol": parameters.NUMBER,
    "max_rows": parameters.require_integer(2).allow_none(),
    "n_jobs": parameters.JOB_COUNT,
    "random_state": parameters.RANDOM_STATE,
}


class ForwardSelector(SelectorMixin, BaseEstimator):
    """Repeatedly add the feature that most increases cross-validated accuracy.

    The defaults are those of Aziz et al. (2012).

    Parameters
    ----------
    estimator : classifier or None
        Scores each candidate set of features. None uses `NaiveBayesTree`.
    cv : int
        The number of stratified folds.
    max_features : int or None
        Stop after selecting this many features.
    tol : float
        Stop when no feature increases the accuracy by at least this much.
    max_rows : int or None
        Use a sample of this size, with classes as balanced as possible. None uses every row.
    n_jobs : int or None
        The number of threads. None is one, and -1 is every core.
    random_state : int, RandomState or None
        Seeds the sample and the folds.

    Attributes
    ----------
    selected_ : list of int
        Feature indices in selection order.
    scores_ : list of float
        The accuracy after each addition. It guided the selection, so it is optimistic: test the
        selected features on other rows.
    support_ : array of shape (n_features,)
        The mask of the selected features.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(400, 5))
    >>> ForwardSelector(max_features=1, random_state=0).fit(X, X[:, 3] > 0).selected_
    [3]
    """

    def __init__(
        self,
        estimator: Classifier | None = None,
        *,
        cv: int = 10,
        max_features: int | None = None,
        tol: float = 0.001,
        max_rows: int | None = 2_000,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.max_features = max_features
        self.tol = tol
        self.max_rows = max_rows
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, blocks: Sequence[slice] | None = None) -> Self:
        """Select features of `X`, of shape (n_rows, n_features), for the class labels `y`.

        Each slice in `blocks` is a range of features that is selected as a unit. `selected_` and
        `max_features` then refer to blocks.
        """
        parameters.validate_parameters(self, _CONSTRAINTS)
        matrix, labels = validate_data(self, X, y, ensure_min_samples=2)
        check_classification_targets(labels)
        rng = np.random.default_rng(parameters.draw_seed(self.random_state))
        _, class_indices = np.unique(labels, return_inverse=True)
        rows = sample_balanced_rows(class_indices, self.max_rows, rng)
        compute_accuracy = self._create_cross_validator(matrix[rows], class_indices[rows], rng)

        all_features = np.arange(matrix.shape[1])
        if blocks:
            block_features = [all_features[block] for block in blocks]
        else:
            block_features = list(all_features[:, None])
        n_blocks = len(block_features)

        self.selected_: list[int] = []
        self.scores_: list[float] = []
        selected_features = all_features[:0]
        while len(self.selected_) < min(self.max_features or n_blocks, n_blocks):
            logger.info("Selecting features: %d so far", len(self.selected_))
            candidates = [block for block in range(n_blocks) if block not in self.selected_]
            feature_sets = [
                np.append(selected_features, block_features[block]) for block in candidates
            ]
            accuracies = map_in_threads(compute_accuracy, feature_sets, self.n_jobs)
            best_index = int(np.argmax(accuracies))
            if self.scores_ and accuracies[best_index] < self.scores_[-1] + self.tol:
                break
            self.selected_.append(candidates[best_index])
            self.scores_.append(accuracies[best_index])
            selected_features = feature_sets[best_index]
        self.support_ = np.isin(all_features, selected_features)
        return self

    def _create_cross_validator(
        self, X: NDArray, y: NDArray, rng: np.random.Generator
    ) -> Callable[[NDArray], float]:
        """Return a function from feature indices to their cross-validated accuracy."""
        folds = RowGroups.create_singletons(len(y)).draw_random_ranks(y, rng).overall % self.cv
        test_masks = [folds == fold for fold in np.unique(folds)]
        n_classes = int(y.max()) + 1

        def prepare_matrix(is_test: NDArray) -> NDArray:
            if self.estimator is not None:
                return X
            # The bins depend only on the fold, so all candidate feature sets share them.
            return naive_bayes_tree.assign_bins(X, naive_bayes_tree.compute_bin_edges(X[~is_test]))

        def predict_fold(matrix: NDArray, is_test: NDArray) -> NDArray:
            if self.estimator is not None:
                classifier = clone(self.estimator).fit(matrix[~is_test], y[~is_test])
                return classifier.predict(matrix[is_test])
            root = naive_bayes_tree.grow_tree(matrix[~is_test], y[~is_test], n_classes)
            probabilities = naive_bayes_tree.predict_probabilities(root, matrix[is_test], n_classes)
            return probabilities.argmax(axis=1)

        fold_matrices = [prepare_matrix(is_test) for is_test in test_masks]

        def compute_accuracy(features: NDArray) -> float:
            correct_count = 0
            for matrix, is_test in zip(fold_matrices, test_masks, strict=True):
                predictions = predict_fold(matrix[:, features], is_test)
                correct_count += int(np.count_nonzero(predictions == y[is_test]))
            return correct_count / len(y)

        return compute_accuracy

    def _get_support_mask(self) -> NDArray[np.bool_]:
        """Implement the abstract method of `SelectorMixin`."""
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def sample_balanced_rows(
    y: NDArray, max_rows: int | None, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Return at most `max_rows` sorted row indices, with classes as balanced as possible."""
    ranks = RowGroups.create_singletons(len(y)).draw_random_ranks(y, rng).within_class
    return np.sort(np.argsort(ranks, kind="stable")[:max_rows])
