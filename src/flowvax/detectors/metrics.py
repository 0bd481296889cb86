"""The conformal threshold, ROC AUC and macro F1, without a dependency on scikit-learn."""

import math
from fractions import Fraction

import numpy as np
import polars as pl
from numpy.typing import NDArray


def compute_threshold_rank(n: int, budget: float) -> int:
    """Return the 1-based rank ⌈(n + 1)(1 - budget)⌉ among `n` benign scores, at most `n`."""
    # Exact arithmetic: 100 * (1 - 0.41) is 59.00000000000001 in floating point.
    return min(n, math.ceil((n + 1) * (1 - Fraction(str(budget)))))


def compute_conformal_threshold(benign_scores: NDArray, budget: float) -> float:
    """Return the score that a new benign row exceeds with a probability of at most `budget`.

    If there are too few `benign_scores` for that guarantee, return the largest.
    """
    index = compute_threshold_rank(len(benign_scores), budget) - 1
    return float(np.partition(benign_scores, index)[index])


def compute_roc_auc(is_positive: NDArray[np.bool_], scores: NDArray) -> float:
    """Return the area under the ROC curve, from the Mann-Whitney U statistic."""
    ranks = pl.Series(scores).rank().to_numpy()
    n_positive = is_positive.sum()
    n_negative = len(scores) - n_positive
    u_statistic = ranks[is_positive].sum() - n_positive * (n_positive + 1) / 2
    return float(u_statistic / (n_positive * n_negative))


def compute_macro_f1(
    y_true: NDArray, y_predicted: NDArray, classes: NDArray, weights: NDArray | None = None
) -> float:
    """Return the mean F1 score of `classes`, each of which must occur in `y_true`."""
    if weights is None:
        weights = np.ones(len(y_true))
    is_predicted = y_predicted == classes[:, None]
    is_actual = y_true == classes[:, None]
    true_positives = (is_predicted & is_actual) @ weights
    return float(np.mean(2 * true_positives / (is_predicted @ weights + is_actual @ weights)))
