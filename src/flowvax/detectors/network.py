"""A fitted logistic regression or MLP, stored as plain arrays."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flowvax.detectors.arrays import get_validated_array, require_condition, validate_matrix


@dataclass(frozen=True, eq=False)
class DenseNetwork:
    """Dense layers with ReLU between them and softmax at the end.

    `weights[i]` has shape (n_inputs, n_outputs), and `biases[i]` has shape (n_outputs,).
    """

    weights: tuple[NDArray[np.float64], ...]
    biases: tuple[NDArray[np.float64], ...]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray], n_features: int) -> Self:
        """Validate and load the output of `to_arrays`."""
        weights = []
        biases = []
        width = n_features
        for layer in range(max(len(arrays) // 2, 1)):
            weights.append(get_validated_array(arrays, f"weights{layer}", np.float64, width, None))
            width = weights[-1].shape[1]
            require_condition(width > 0, f"layer {layer} is empty")
            biases.append(get_validated_array(arrays, f"biases{layer}", np.float64, width))
        return cls(tuple(weights), tuple(biases))

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the layers under their names in the model file."""
        weights = {f"weights{layer}": array for layer, array in enumerate(self.weights)}
        biases = {f"biases{layer}": array for layer, array in enumerate(self.biases)}
        return weights | biases

    @property
    def n_classes(self) -> int:
        return len(self.biases[-1])

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return class probabilities of shape (n_rows, n_classes)."""
        return compute_softmax(self._compute_preactivations(X)[-1])

    def compute_gradient(self, X: ArrayLike, class_index: int) -> NDArray[np.float64]:
        """Return the gradient of the log odds against `class_index`, in the shape of `X`."""
        *hidden_layers, logits = self._compute_preactivations(X)
        logits[:, class_index] = -np.inf
        gradient = compute_softmax(logits)
        gradient[:, class_index] = -1
        for weights, preactivation in zip(self.weights[:0:-1], hidden_layers[::-1], strict=True):
            gradient = (gradient @ weights.T) * (preactivation > 0)
        return gradient @ self.weights[0].T

    def _compute_preactivations(self, X: ArrayLike) -> list[NDArray[np.float64]]:
        """Return each layer's output before its activation function."""
        inputs = validate_matrix(X, len(self.weights[0])).astype(np.float64)
        preactivations = [inputs @ self.weights[0] + self.biases[0]]
        for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
            preactivations.append(np.maximum(preactivations[-1], 0) @ weights + biases)
        return preactivations


def compute_softmax(logits: NDArray) -> NDArray[np.float64]:
    """Convert each row of `logits` to probabilities."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
