"""Cross-fitting of a model's immune detectors, which gives out-of-fold scores for calibration."""

import logging

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.cross_fitting import cross_fit_detector
from flowvax.detectors.immune.detectors import PrototypeDetectors
from flowvax.detectors.immune.evolution import EvolutionConfig, evolve_detectors
from flowvax.detectors.immune.scorer import PrototypeAnomalyScorer
from flowvax.detectors.immune.transform import RankBlendTransform
from flowvax.detectors.training_matrix import TrainingMatrix

logger = logging.getLogger("flowvax")


def cross_fit_prototypes(
    training_matrix: TrainingMatrix, feature_weights: NDArray, config: EvolutionConfig, seed: int
) -> tuple[PrototypeAnomalyScorer, NDArray[np.float64]]:
    """Return a scorer fitted on all benign rows, and each observed row's out-of-fold score."""
    logger.info("Evolving immune detectors")
    rows = training_matrix.benign_indices
    benign = TrainingMatrix.from_observed(
        training_matrix.X[rows],
        training_matrix.y[rows],
        training_matrix.groups[rows],
        training_matrix.counts[rows],
    )
    transform = RankBlendTransform.fit(benign.X, feature_weights)
    transformed = transform.transform_rows(benign.X)

    def fit_scorer(
        is_training: NDArray[np.bool_], rng: np.random.Generator
    ) -> PrototypeAnomalyScorer:
        counts = benign.counts[is_training]
        detectors, _ = evolve_detectors(transformed[is_training], counts, config, rng)
        assert isinstance(detectors, PrototypeDetectors)
        return PrototypeAnomalyScorer(transform, detectors)

    # If two thirds of the rows already exceed `max_self`, more folds give a fit no more rows.
    n_folds = 3 if len(rows) > 1.5 * config.max_self else 5
    scores = np.zeros(training_matrix.n_observed)
    scorer, scores[rows] = cross_fit_detector(
        benign, fit_scorer, PrototypeAnomalyScorer.score_rows, n_folds, seed
    )
    attack_rows = np.flatnonzero(training_matrix.y[: training_matrix.n_observed])
    scores[attack_rows] = scorer.score_rows(training_matrix.X[attack_rows])
    return scorer, scores
