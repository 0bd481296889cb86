"""White-box attacks on a neural network: projected gradient descent and the saliency map."""

from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.dimensions import Steps, interpolate_log_scale
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import SearchResult
from flowvax.detectors.network import DenseNetwork
from flowvax.detectors.training_matrix import BENIGN, compute_attack_score
from flowvax.features.encoder import Encoder

type GradientMethod = Literal["gradient", "saliency"]

GRADIENT_METHODS: tuple[GradientMethod, ...] = ("gradient", "saliency")

_ITERATION_COUNT = 12
_STEP_SIZE_DECAY = 0.7


def run_gradient_attack(
    rows: pl.DataFrame,
    space: PerturbationSpace,
    encoder: Encoder,
    network: DenseNetwork,
    method: GradientMethod,
) -> SearchResult:
    """Descend the log odds of attack, and return the lowest-scoring iterate of each row.

    The `method` "gradient" updates every dimension by the sign of its gradient (PGD), and
    "saliency" only the dimension that lowers the log odds most (JSMA). Both update the
    perturbation instead of the features, so every iterate is a valid row.
    """
    # A position holds each dimension as a fraction of its budget, from 0 to 1 on a log scale.

    def to_steps(position: NDArray) -> Steps:
        return interpolate_log_scale(position, space.max_steps).round().astype(np.int64)

    def encode_position(position: NDArray) -> NDArray:
        return encoder.transform(space.perturb_rows(rows, to_steps(position)))

    def score_features(X: NDArray) -> NDArray:
        return compute_attack_score(network.predict_proba(X)[:, BENIGN])

    def estimate_changes(position: NDArray, X: NDArray, gradient: NDArray, step: float) -> NDArray:
        """Estimate the change in log odds if one dimension moves by `step`, for each dimension.

        Features are step functions of the position (packets are whole), so their change is a
        finite difference over the whole `step`.
        """
        changes = []
        for unit_vector in np.eye(dimension_count):
            moved_X = encode_position((position + step * unit_vector).clip(0, 1))
            changes.append((gradient * (moved_X - X)).sum(axis=1))
        return np.column_stack(changes)

    dimension_count = len(space.dimensions)
    position = np.zeros((rows.height, dimension_count))
    X = encode_position(position)
    result = SearchResult(to_steps(position), score_features(X))
    for step_size in _STEP_SIZE_DECAY ** np.arange(_ITERATION_COUNT):
        gradient = network.compute_gradient(X, BENIGN)
        forward_changes = estimate_changes(position, X, gradient, step_size)
        backward_changes = estimate_changes(position, X, gradient, -step_size)
        best_changes = np.minimum(forward_changes, backward_changes)
        is_updated = best_changes < 0
        if method == "saliency":
            is_updated &= np.arange(dimension_count) == best_changes.argmin(axis=1, keepdims=True)
        update = np.where(forward_changes <= backward_changes, step_size, -step_size)
        position = np.where(is_updated, position + update, position).clip(0, 1)
        X = encode_position(position)
        iterate = SearchResult(to_steps(position), score_features(X))
        result.merge_improvements(np.arange(rows.height), iterate)
    return result
