"""Selecting the generated rows that a classifier assigns confidently to their class.

A GAN models a rare class imprecisely, so some of its rows overlap other classes. When thousands are
added to the training data, those rows lose more precision than they gain recall.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.forest.search import fit_small_forest
from flowvax.detectors.training_matrix import TrainingMatrix
from flowvax.features.encoder import Encoder
from flowvax.schema.profile import Column
from flowvax.synth.gan import Gan

_CANDIDATES_PER_ROW = 3
# Candidates at or above this probability rank equally, which preserves their diversity.
_CONFIDENT_PROBABILITY = 0.75


@dataclass(frozen=True, eq=False)
class ClassFilter:
    """A forest that is fitted on real rows, and ranks generated ones."""

    encoder: Encoder
    forest: CompiledForest

    @classmethod
    def fit(
        cls, real_rows: pl.DataFrame, y: NDArray, columns: list[Column], seed: int
    ) -> ClassFilter:
        """Fit the forest to predict the integer targets `y` from `columns` of `real_rows`."""
        encoder = Encoder.fit(real_rows, columns)
        matrix = TrainingMatrix.from_observed(encoder.transform(real_rows), y)
        return cls(encoder, fit_small_forest(matrix, seed).forest)

    def sample_confident_rows(
        self, gan: Gan, class_indices: NDArray, class_targets: NDArray, rng: np.random.Generator
    ) -> pl.DataFrame:
        """Return one row of each class in `class_indices`, preferring confidently classified ones.

        `class_targets`, of shape (n_classes,), maps each class of `gan` to a target of the forest.
        """
        candidate_classes = np.tile(class_indices, _CANDIDATES_PER_ROW)
        candidates = gan.sample(candidate_classes, rng)
        probabilities = self.forest.predict_proba(self.encoder.transform(candidates))
        confidences = probabilities[np.arange(candidates.height), class_targets[candidate_classes]]
        ranking = np.argsort(-confidences.clip(max=_CONFIDENT_PROBABILITY), kind="stable")
        selected_indices = np.empty(len(class_indices), int)
        for class_index in np.unique(class_indices):
            is_of_class = class_indices == class_index
            class_ranking = ranking[candidate_classes[ranking] == class_index]
            selected_indices[is_of_class] = class_ranking[: is_of_class.sum()]
        return candidates[selected_indices]
