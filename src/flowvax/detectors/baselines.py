"""The papers' baselines: a decision tree, logistic regression and an MLP."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.forest.trees import ForestArrays, TreeArrays
from flowvax.detectors.network import DenseNetwork
from flowvax.detectors.training_matrix import BENIGN, TrainingMatrix, compute_attack_score
from flowvax.threads import map_in_threads

logger = logging.getLogger("flowvax")

type Classifier = CompiledForest | DenseNetwork

_N_FOLDS = 3
_MLP_GRADIENT_STEPS = 2_000


def fit_baseline_classifier(method: str, training_matrix: TrainingMatrix, seed: int) -> Classifier:
    """Fit the baseline `method` ("tree", "logistic" or "mlp") on every row."""
    fit_classifier = _FIT_FUNCTIONS[method]
    with _configure_solvers():
        return fit_classifier(training_matrix.X, training_matrix.y, training_matrix.weights, seed)


def cross_fit_baseline(
    method: str, training_matrix: TrainingMatrix, seed: int
) -> tuple[Classifier, NDArray]:
    """Return the baseline fitted on every row, and each observed row's out-of-fold attack score."""
    fit_classifier = _FIT_FUNCTIONS[method]
    X = training_matrix.X
    y = training_matrix.y
    weights = training_matrix.weights
    groups = training_matrix.groups
    group_folds = groups.draw_random_ranks(y, np.random.default_rng(seed)).overall % _N_FOLDS
    observed_folds = group_folds[groups.group_ids[: training_matrix.n_observed]]
    out_of_fold_scores = np.zeros(training_matrix.n_observed)

    def fit_fold(held_out_fold: int) -> Classifier | None:
        logger.info("Fitting the %s: %d of %d", method, held_out_fold + 1, _N_FOLDS + 1)
        is_training = groups.get_training_mask(group_folds != held_out_fold)
        held_out_rows = np.flatnonzero(observed_folds == held_out_fold)
        classes = np.unique(y[is_training])
        if len(classes) < 2 or classes[0] != BENIGN:
            out_of_fold_scores[held_out_rows] = 0.0 if BENIGN in classes else 1.0
            return None
        classifier = fit_classifier(X[is_training], y[is_training], weights[is_training], seed)
        probabilities = classifier.predict_proba(X[held_out_rows])
        out_of_fold_scores[held_out_rows] = compute_attack_score(probabilities[:, BENIGN])
        return classifier

    # No group is in fold `_N_FOLDS`, so the last fit uses every row.
    with _configure_solvers():
        final_classifier = map_in_threads(fit_fold, range(_N_FOLDS + 1))[-1]
    assert final_classifier is not None
    return final_classifier, out_of_fold_scores


@contextmanager
def _configure_solvers() -> Iterator[None]:
    # One BLAS thread per fit keeps the summation order independent of the core count.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", ConvergenceWarning)  # the iteration limits are deliberate
        yield


def _fit_tree(X: NDArray, y: NDArray, weights: NDArray, seed: int) -> Classifier:
    tree = DecisionTreeClassifier(min_samples_leaf=2, random_state=seed).fit(X, y, weights).tree_
    arrays = ForestArrays.from_trees([TreeArrays.from_sklearn(tree)])
    # All pure leaves would tie. Smoothing ranks them by size, so a threshold can separate them.
    leaf_sizes = tree.n_node_samples[tree.children_left < 0, None]
    n_classes = arrays.value.shape[1]
    smoothed_value = (arrays.value * leaf_sizes + 1 / n_classes) / (leaf_sizes + 1)
    return CompiledForest(replace(arrays, value=smoothed_value), X.shape[1])


def _fit_logistic_regression(X: NDArray, y: NDArray, weights: NDArray, seed: int) -> Classifier:
    # Scaling the weights divides the penalty by 10. Its keyword differs by scikit-learn version.
    regression = LogisticRegression(max_iter=300).fit(X, y, 10 * weights)
    return _build_network([regression.coef_.T], [regression.intercept_])


def _fit_mlp(X: NDArray, y: NDArray, weights: NDArray, seed: int) -> Classifier:
    batch_size = min(256, len(y))
    epoch_count = min(max(_MLP_GRADIENT_STEPS * batch_size // len(y), 3), 300)
    mlp = MLPClassifier(
        (64, 32),
        batch_size=batch_size,
        learning_rate_init=0.003,
        max_iter=epoch_count,
        random_state=seed,
    )
    # Without the square root, one row that occurs a million times would dominate its batch.
    mlp.fit(np.ascontiguousarray(X), y, np.sqrt(weights))
    return _build_network(mlp.coefs_, mlp.intercepts_)


def _build_network(weights: list[NDArray], biases: list[NDArray]) -> DenseNetwork:
    if len(biases[-1]) == 1:  # a sigmoid equals a softmax whose first logit is 0
        weights = [*weights[:-1], np.pad(weights[-1], ((0, 0), (1, 0)))]
        biases = [*biases[:-1], np.pad(biases[-1], (1, 0))]
    return DenseNetwork(
        weights=tuple(layer.astype(np.float64) for layer in weights),
        biases=tuple(layer.astype(np.float64) for layer in biases),
    )


_FIT_FUNCTIONS: dict[str, Callable[[NDArray, NDArray, NDArray, int], Classifier]] = {
    "tree": _fit_tree,
    "logistic": _fit_logistic_regression,
    "mlp": _fit_mlp,
}
