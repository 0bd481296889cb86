"""Balances rare attack families, and selects the strategy on real validation rows."""

import logging
from copy import replace
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.metrics import compute_conformal_threshold, compute_macro_f1
from flowvax.detectors.training_matrix import (
    BENIGN,
    RowGroups,
    TrainingMatrix,
    compute_attack_score,
)
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.model.summary import BalancingSummary
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.schema.profile import Column
from flowvax.training.dataset import TrainingDataset
from flowvax.training.fitting import fit_proxy_classifier
lazy from flowvax.synth.oversampling import oversample_families

log = logging.getLogger("flowvax")

# A family below this fraction of the largest class is rare, and is oversampled to that size.
_RARE_FAMILY_FRACTION = 0.1
_MAX_OVERSAMPLED_SIZE = 5_000
_HARDENING_ROWS_PER_FAMILY = 500
# Strategies are compared on a sample with these limits, of which one fold is for validation.
_MAX_COMPARED_BENIGN_ROWS = 20_000
_MAX_COMPARED_ROWS_PER_FAMILY = 5_000
_COMPARISON_FOLD_COUNT = 3
# The GAN is slow, so it is tried only if a rare family with enough validation rows has low recall.
_MIN_VALIDATION_ROWS = 3
_SUFFICIENT_RECALL = 0.9
# A strategy must improve on no balancing by this much macro-F1, and by two bootstrap standard
# errors. A rare family has so few validation rows that noise would otherwise decide.
_MIN_MACRO_F1_GAIN = 0.01
_BOOTSTRAP_RESAMPLE_COUNT = 60


@dataclass(frozen=True)
class BalancingPlan:
    """A balancing strategy, and the feature rows that a GAN generated for it or for hardening."""

    summary: BalancingSummary = field(default_factory=BalancingSummary)
    generated_rows: pl.DataFrame | None = None

    def balance_matrix(
        self, matrix: TrainingMatrix, dataset: TrainingDataset, encoder: Encoder, seed: int
    ) -> TrainingMatrix:
        """Return `matrix`, which encodes `dataset`, with the class weights and generated rows."""
        if self.summary.choice == "weights":
            class_sizes = np.bincount(matrix.y, matrix.counts)
            matrix = replace(matrix, class_weights=class_sizes.max() / class_sizes)
        if self.generated_rows is None:
            return matrix
        # Each generated row joins the group of a random real row of its class, so that generated
        # rows are distributed over all folds.
        rng = np.random.default_rng(seed)
        y = dataset.encode_families(self.generated_rows[FAMILY_COLUMN])
        parents = np.empty(len(y), np.int64)
        for class_index in np.unique(y):
            is_in_class = y == class_index
            candidates = np.flatnonzero(matrix.y == class_index)
            parents[is_in_class] = rng.choice(candidates, is_in_class.sum())
        return matrix.append_derived_rows(encoder.transform(self.generated_rows), y, parents)


def plan_balancing(
    dataset: TrainingDataset, columns: list[Column], config: TrainingConfig
) -> BalancingPlan:
    """Resolve `config.balance` and `config.harden_gan`. `columns` are the feature columns."""
    if config.method == "immune":
        return BalancingPlan()
    if config.balance == "auto":
        summary = _compare_strategies(dataset.select_real_rows(), columns, config)
    else:
        summary = BalancingSummary(choice=config.balance)
    plan = BalancingPlan(summary)
    if summary.choice == "gan":
        plan = _plan_oversampling(summary, dataset, columns, config.seed)
    if config.harden and config.harden_gan and plan.generated_rows is None:
        families = sorted(dataset.family_counts.keys() & set(dataset.class_names))
        row_counts = dict.fromkeys(families, _HARDENING_ROWS_PER_FAMILY)
        return BalancingPlan(
            plan.summary, _generate_rows(row_counts, dataset, columns, config.seed)
        )
    return plan


def _compute_deficits(dataset: TrainingDataset) -> dict[str, int]:
    """Return the number of rows that each rare family lacks."""
    largest_class_size = np.bincount(dataset.y).max()
    target_size = min(round(_RARE_FAMILY_FRACTION * largest_class_size), _MAX_OVERSAMPLED_SIZE)
    return {
        family: target_size - count
        for family, count in dataset.family_counts.items()
        if count < target_size and family in dataset.class_names
    }


def _plan_oversampling(
    summary: BalancingSummary, dataset: TrainingDataset, columns: list[Column], seed: int
) -> BalancingPlan:
    deficits = _compute_deficits(dataset)
    if not deficits:
        return BalancingPlan(replace(summary, choice="none"))
    generated_rows = _generate_rows(deficits, dataset, columns, seed)
    return BalancingPlan(replace(summary, generated=deficits), generated_rows)


def _generate_rows(
    row_counts: dict[str, int], dataset: TrainingDataset, columns: list[Column], seed: int
) -> pl.DataFrame:
    attack_rows = dataset.rows.filter(dataset.y != BENIGN)
    benign_rows = dataset.rows.filter(dataset.y == BENIGN)
    return oversample_families(attack_rows, benign_rows, columns, row_counts, seed)


def _compare_strategies(
    dataset: TrainingDataset, columns: list[Column], config: TrainingConfig
) -> BalancingSummary:
    """Fit a proxy classifier with each strategy, and choose by macro-F1 on validation rows."""
    rng = np.random.default_rng(config.seed)
    training, validation_rows, weights = _split_for_comparison(dataset, rng)
    y_true = training.encode_families(validation_rows[FAMILY_COLUMN])
    has_benign_rows = BENIGN in training.y and BENIGN in y_true
    if not has_benign_rows or not (y_true > BENIGN).any():
        return BalancingSummary()
    encoder = Encoder.fit(training.rows, columns)
    matrix = training.to_matrix(encoder)
    X_validation = encoder.transform(validation_rows)

    def predict_classes(plan: BalancingPlan) -> NDArray[np.int64]:
        log.info("Comparing ways to balance: %s", plan.summary.choice)
        balanced_matrix = plan.balance_matrix(matrix, training, encoder, config.seed)
        probabilities = fit_proxy_classifier(balanced_matrix, config).predict_proba(X_validation)
        scores = compute_attack_score(probabilities[:, BENIGN])
        threshold = compute_conformal_threshold(scores[y_true == BENIGN], config.false_alarms)
        return np.where(scores > threshold, 1 + probabilities[:, 1:].argmax(axis=1), BENIGN)

    predictions = {
        strategy: predict_classes(BalancingPlan(BalancingSummary(choice=strategy)))
        for strategy in ("none", "weights")
    }
    if _has_missed_rare_family(training, y_true, predictions["none"]):
        plan = _plan_oversampling(BalancingSummary(choice="gan"), training, columns, config.seed)
        predictions["gan"] = predict_classes(plan)
    return _select_strategy(predictions, y_true, weights, rng)


def _split_for_comparison(
    dataset: TrainingDataset, rng: np.random.Generator
) -> tuple[TrainingDataset, pl.DataFrame, NDArray[np.float64]]:
    """Subsample each class, and return a training set, validation rows and their weights.

    A validation row's weight is the number of rows of `dataset` that it represents.
    """
    y = dataset.y
    ranks_in_class, _ = RowGroups.create_singletons(len(y)).draw_random_ranks(y, rng)
    class_limits = np.where(y == BENIGN, _MAX_COMPARED_BENIGN_ROWS, _MAX_COMPARED_ROWS_PER_FAMILY)
    sample = dataset[ranks_in_class < class_limits]
    folds = sample.groups.assign_folds(sample.y, _COMPARISON_FOLD_COUNT, rng)
    is_validation_group = folds == _COMPARISON_FOLD_COUNT - 1
    is_validation = is_validation_group[sample.groups.group_ids]
    class_weights = np.bincount(y) / np.bincount(sample.y)
    return (
        sample[sample.groups.get_training_mask(~is_validation_group)],
        sample.rows.filter(is_validation),
        class_weights[sample.y[is_validation]],
    )


def _has_missed_rare_family(
    training: TrainingDataset, y_true: NDArray, y_predicted: NDArray
) -> bool:
    for family in _compute_deficits(training):
        class_index = training.class_names.index(family) + 1
        is_correct = y_predicted[y_true == class_index] == class_index
        if len(is_correct) >= _MIN_VALIDATION_ROWS and is_correct.mean() < _SUFFICIENT_RECALL:
            return True
    return False


def _select_strategy(
    predictions: dict[str, NDArray], y_true: NDArray, weights: NDArray, rng: np.random.Generator
) -> BalancingSummary:
    """Choose the best strategy that significantly improves on "none", or else "none"."""
    attack_classes = np.unique(y_true[y_true > BENIGN])
    # This is the Bayesian bootstrap: each resample reweights the rows.
    bootstrap_weights = rng.exponential(size=(_BOOTSTRAP_RESAMPLE_COUNT, len(y_true))) * weights
    scores = {}
    bootstrap_scores = {}
    for strategy, y_predicted in predictions.items():
        scores[strategy] = compute_macro_f1(y_true, y_predicted, attack_classes, weights)
        bootstrap_scores[strategy] = np.array(
            [
                compute_macro_f1(y_true, y_predicted, attack_classes, resample_weights)
                for resample_weights in bootstrap_weights
            ]
        )
    best_strategy = "none"
    for strategy, score in scores.items():
        standard_error = float(np.std(bootstrap_scores[strategy] - bootstrap_scores["none"]))
        is_significant = score - scores["none"] > max(_MIN_MACRO_F1_GAIN, 2 * standard_error)
        if is_significant and score > scores[best_strategy]:
            best_strategy = strategy
    return BalancingSummary(choice=best_strategy, scores=scores)
