"""ROC and precision-recall curves, downsampled for plotting."""

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import precision_recall_curve, roc_curve

from flowvax.papers.results import TableRow

ROC_CURVE = "ROC"
PRECISION_RECALL_CURVE = "precision-recall"

_SAMPLE_POINT_COUNT = 150


def compute_curve_points(is_attack: NDArray, scores: NDArray) -> list[TableRow]:
    """Return the points of both curves, with the keys "curve", "x" and "y"."""
    false_positive_rate, true_positive_rate, _ = roc_curve(is_attack, scores)
    precision, recall, _ = precision_recall_curve(is_attack, scores, drop_intermediate=True)
    curves = {
        ROC_CURVE: (false_positive_rate, true_positive_rate),
        # A step function: linear interpolation would show precision that no threshold has.
        PRECISION_RECALL_CURVE: (recall.repeat(2)[1:], precision.repeat(2)[:-1]),
    }
    return [
        {"curve": name, "x": float(x[index]), "y": float(y[index])}
        for name, (x, y) in curves.items()
        for index in _select_point_indices(x, y)
    ]


def _select_point_indices(x: NDArray, y: NDArray) -> NDArray:
    """Select points at equal arc lengths, each with its predecessor so that corners remain."""
    arc_lengths = np.cumsum(np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0])))
    indices = np.searchsorted(arc_lengths, np.linspace(0, arc_lengths[-1], _SAMPLE_POINT_COUNT))
    return np.unique(np.concatenate([indices, indices - 1]).clip(0, len(x) - 1))
