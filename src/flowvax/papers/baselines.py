"""The baseline classifiers of Aziz et al. and Assiri, mostly in scikit-learn's implementation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import flowvax
from flowvax.papers.preprocessing import subsample_rows

# Each factory takes the random seed.
_CLASSIFIER_FACTORIES: dict[str, Callable[[int], Any]] = {
    "decision tree": lambda seed: DecisionTreeClassifier(
        criterion="entropy", min_samples_leaf=2, random_state=seed
    ),
    "naive Bayes": lambda _: GaussianNB(),
    "naive Bayes tree": lambda _: flowvax.NaiveBayesTree(),
    "default forest": lambda seed: RandomForestClassifier(random_state=seed),
    "random tree": lambda seed: DecisionTreeClassifier(max_features="log2", random_state=seed),
    "logistic regression": lambda _: LogisticRegression(),
    "MLP": lambda seed: MLPClassifier(
        (32,), learning_rate_init=0.005, max_iter=30, random_state=seed
    ),
    "SVM": lambda _: SVC(),
}
_MAX_TRAINING_ROWS = {"MLP": 30_000, "SVM": 5_000}

ROW_LIMIT_NOTE = (
    f"The SVM learns from at most {_MAX_TRAINING_ROWS['SVM']:,} rows, and the MLP from "
    f"{_MAX_TRAINING_ROWS['MLP']:,}."
)


def fit_baseline(name: str, X: NDArray, y: NDArray, seed: int, limit_rows: bool) -> Any:
    """Return the fitted classifier `name`. With `limit_rows`, slow classifiers fit a subsample."""
    max_rows = _MAX_TRAINING_ROWS.get(name) if limit_rows else None
    indices = subsample_rows(np.arange(len(y)), max_rows, seed)
    return _CLASSIFIER_FACTORIES[name](seed).fit(X[indices], y[indices])
