"""Fits the detectors of a training method, and computes their out-of-fold scores."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.forest.genome import Genome, SearchRecord
from flowvax.detectors.forest.search import (
    ForestFitResult,
    ForestSearchConfig,
    evolve_forest,
    fit_small_forest,
)
from flowvax.detectors.immune.cross_fit import cross_fit_prototypes
from flowvax.detectors.immune.evolution import EvolutionConfig
from flowvax.detectors.immune.nonself import append_nonself_rows
from flowvax.detectors.immune.scorer import PrototypeAnomalyScorer
from flowvax.detectors.network import DenseNetwork
from flowvax.detectors.rarity import RarityScorer, cross_fit_rarity
from flowvax.detectors.training_matrix import TrainingMatrix
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.model.normalizer import ScoreNormalizer
from flowvax.model.scorer import (
    BOUNDARY_KEY,
    CLASSIFIER_KEY,
    IMMUNE_KEY,
    RARITY_KEY,
    EnsembleScorer,
    combine_scores,
)
lazy from flowvax.detectors.baselines import cross_fit_baseline, fit_baseline_classifier

# Fitted immune detectors, and their out-of-fold score for each observed row.
type ImmuneFit = tuple[PrototypeAnomalyScorer, NDArray[np.float64]]

_BASELINE_METHODS = ("tree", "logistic", "mlp")
# Fewer trees do as well on known attacks, but their scores are too coarse for unseen ones.
_RECALL_TREE_COUNT_RANGE = (64, 100)
# Larger leaves and shallower trees also do well in the search, but lower recall on unseen attacks.
_HYBRID_MIN_SPLIT_RANGE = (2, 8)
# Two folds cost half as much as three, and lose little accuracy on more rows than this.
_MAX_ROWS_FOR_THREE_FOLDS = 40_000
_BOUNDARY_GENOME = Genome(trees=48, min_split=2)
# Relative to the classifier's weight of 1. Tuned by holding attack families out of training.
_DETECTOR_WEIGHTS = {BOUNDARY_KEY: 1.0, IMMUNE_KEY: 1.5, RARITY_KEY: 4.5}


@dataclass(frozen=True)
class FitResult:
    """The result of `fit_scorer`.

    Attributes
    ----------
    scorer
        The fitted detectors.
    out_of_fold_scores
        The score of each observed row, from detectors not fitted on it.
    search_record
        The record of the forest's genetic search, if one ran.
    immune_fit
        The immune detectors, if any, for reuse by another fit.
    """

    scorer: EnsembleScorer
    out_of_fold_scores: NDArray[np.float64]
    search_record: SearchRecord | None = None
    immune_fit: ImmuneFit | None = None


def fit_scorer(
    matrix: TrainingMatrix,
    encoder: Encoder,
    config: TrainingConfig,
    *,
    genome: Genome | None,
    has_gan_rows: bool,
    immune_fit: ImmuneFit | None,
) -> FitResult:
    """Fit the detectors of `config.method` to `matrix`.

    Parameters
    ----------
    matrix
        The observed rows, followed by any generated and perturbed rows.
    encoder
        The encoder that produced `matrix`.
    config
        The training configuration.
    genome
        The forest's hyperparameters, or None to search for them.
    has_gan_rows
        Whether a GAN generated some rows of `matrix`.
    immune_fit
        Immune detectors to reuse, from a fit on the same observed rows, or None. They do not depend
        on derived rows.
    """
    if config.method in _BASELINE_METHODS:
        baseline, scores = cross_fit_baseline(config.method, matrix, config.seed)
        return FitResult(EnsembleScorer(classifier=baseline), scores)

    search_config = _build_search_config(config, matrix.n_observed, genome)
    detector_scores = {}
    classifier = None
    search_record = None
    if config.method != "immune":
        forest_fit = _fit_classifier_forest(matrix, search_config, has_gan_rows, config.seed)
        classifier = forest_fit.forest
        search_record = forest_fit.search_record
        detector_scores[CLASSIFIER_KEY] = forest_fit.out_of_fold_scores
    if config.method == "forest":
        return FitResult(EnsembleScorer(classifier), detector_scores[CLASSIFIER_KEY], search_record)

    boundary = None
    rarity = None
    if config.method == "hybrid":
        boundary_fit = _fit_boundary_forest(matrix, encoder, search_config, config.seed)
        boundary = boundary_fit.forest
        detector_scores[BOUNDARY_KEY] = boundary_fit.out_of_fold_scores
        rarity_fit = _fit_rarity(matrix, encoder, config.seed)
        if rarity_fit is not None:
            rarity, detector_scores[RARITY_KEY] = rarity_fit
    if immune_fit is None:
        immune_fit = cross_fit_prototypes(
            matrix, encoder.distance_weights, EvolutionConfig(p=config.minkowski_p), config.seed
        )
    immune, immune_scores = immune_fit
    detector_scores[IMMUNE_KEY] = immune_scores

    normalizers = _fit_normalizers(detector_scores, matrix)
    return FitResult(
        scorer=EnsembleScorer(classifier, boundary, immune, normalizers, rarity),
        out_of_fold_scores=combine_scores(detector_scores, normalizers),
        search_record=search_record,
        immune_fit=immune_fit,
    )


def fit_proxy_classifier(
    matrix: TrainingMatrix, config: TrainingConfig
) -> CompiledForest | DenseNetwork:
    """Fit a fast version of the method's classifier, with no search or calibration."""
    if config.method in _BASELINE_METHODS:
        return fit_baseline_classifier(config.method, matrix, config.seed)
    return fit_small_forest(matrix, config.seed).forest


def _build_search_config(
    config: TrainingConfig, row_count: int, genome: Genome | None
) -> ForestSearchConfig:
    search_config = ForestSearchConfig(
        false_alarms=config.false_alarms,
        fitness=config.fitness,
        population=config.population,
        generations=config.generations,
        search_depth=config.method != "hybrid",
        n_folds=2 if row_count > _MAX_ROWS_FOR_THREE_FOLDS else 3,
        fixed_genome=genome,
    )
    if config.fitness == "recall":
        search_config = replace(search_config, tree_count_range=_RECALL_TREE_COUNT_RANGE)
    if config.method == "hybrid":
        search_config = replace(search_config, min_split_range=_HYBRID_MIN_SPLIT_RANGE)
    return search_config


def _fit_classifier_forest(
    matrix: TrainingMatrix, search_config: ForestSearchConfig, has_gan_rows: bool, seed: int
) -> ForestFitResult:
    if search_config.fixed_genome is not None or not has_gan_rows:
        return evolve_forest(matrix, search_config, seed)
    # The GAN was trained on every fold's attacks, so its rows would leak into the search's
    # validation. Search on the observed rows only.
    search_record = evolve_forest(matrix.observed_subset, search_config, seed).search_record
    assert search_record is not None
    search_config = replace(search_config, fixed_genome=search_record.best.genome)
    return replace(evolve_forest(matrix, search_config, seed), search_record=search_record)


def _fit_boundary_forest(
    matrix: TrainingMatrix, encoder: Encoder, search_config: ForestSearchConfig, seed: int
) -> ForestFitResult:
    feature_slices = list(encoder.feature_slices.values())
    matrix = append_nonself_rows(matrix, feature_slices, np.random.default_rng(seed))
    return evolve_forest(matrix, replace(search_config, fixed_genome=_BOUNDARY_GENOME), seed + 1)


def _fit_rarity(
    matrix: TrainingMatrix, encoder: Encoder, seed: int
) -> tuple[RarityScorer, NDArray[np.float64]] | None:
    """Fit rarity tables to the ports and categories. Without a port, they lower unseen recall."""
    if not any(scaler.common_values for scaler in encoder.numeric_scalers):
        return None
    value_counts = {
        **{scaler.name: len(scaler.common_values) for scaler in encoder.numeric_scalers},
        **{encoding.name: len(encoding.values) for encoding in encoder.one_hot_encodings},
    }
    # A column's last features are one for each of its values, and one for all other values.
    one_hot_ranges = [
        range(features.stop - value_counts[name] - 1, features.stop)
        for name, features in encoder.feature_slices.items()
        if value_counts[name]
    ]
    return cross_fit_rarity(matrix, one_hot_ranges, seed)


def _fit_normalizers(
    detector_scores: dict[str, NDArray], matrix: TrainingMatrix
) -> dict[str, ScoreNormalizer]:
    """Fit a normalizer to each detector's benign scores, counting every duplicate."""
    benign_indices = np.repeat(matrix.benign_indices, matrix.counts[matrix.benign_indices])
    benign_scores = {key: scores[benign_indices] for key, scores in detector_scores.items()}
    normalizers = {}
    max_rarity = 0.0
    if RARITY_KEY in benign_scores:
        rarity = ScoreNormalizer.fit_rarities(
            benign_scores.pop(RARITY_KEY), _DETECTOR_WEIGHTS[RARITY_KEY]
        )
        normalizers[RARITY_KEY] = rarity
        max_rarity = rarity.weight * float(rarity.neg_log_p_values[-1])
    for key, scores in benign_scores.items():
        if key == CLASSIFIER_KEY:
            # A known attack on a common port must outscore a benign row on a rare one.
            normalizers[key] = ScoreNormalizer.fit_votes(scores, extra_bonus=max_rarity)
        else:
            normalizers[key] = ScoreNormalizer.fit(scores, _DETECTOR_WEIGHTS[key])
    return normalizers
