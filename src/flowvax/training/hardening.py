"""Adversarial training, which adds perturbed copies of the attacks, and its measurement."""

import logging
from collections import Counter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.dimensions import Steps
from flowvax.adversarial.gradient import run_gradient_attack
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import SearchResult, search_perturbations
from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.network import DenseNetwork
from flowvax.detectors.training_matrix import BENIGN, TrainingMatrix, compute_attack_score
from flowvax.evaluation.weights import get_weight_expression
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.model.model import Model
from flowvax.model.summary import HardeningSummary, RobustnessMetrics
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.training.fitting import fit_proxy_classifier

log = logging.getLogger("flowvax")

_RANDOM_VARIANT_COUNT = 30_000
_MAX_RANDOM_VARIANTS_PER_ROW = 8
_SEARCHED_ROW_COUNT = 10_000
_SEARCH_QUERIES_PER_ROW = 40
# A variant with at least this score is detected with confidence, so it is not added. The proxy was
# fitted on its parent, so a single vote against it predicts more on other rows.
_CONFIDENT_SCORE = 0.999
_MAX_MEASURED_ROWS = 300
_MEASUREMENT_QUERIES_PER_ROW = 100


def add_adversarial_rows(
    matrix: TrainingMatrix,
    attack_rows: pl.DataFrame,
    space: PerturbationSpace,
    encoder: Encoder,
    config: TrainingConfig,
) -> tuple[TrainingMatrix, HardeningSummary]:
    """Append random perturbations of the attacks, and then those that evade a proxy classifier.

    `attack_rows` has the feature row of each attack in `matrix`, observed or generated, in order.
    A perturbed row stays in its parent's fold, and is used only for fitting.
    """
    rng = np.random.default_rng(config.seed)
    space = space.build_hardening_space()
    matrix_indices = np.flatnonzero(matrix.y != BENIGN)
    attack_classes = matrix.y[matrix_indices]
    added_counts = Counter[str]()

    def append_variants(
        matrix: TrainingMatrix, source: str, attack_indices: NDArray, steps: Steps
    ) -> TrainingMatrix:
        originals = attack_rows[attack_indices]
        variants = space.perturb_rows(originals, steps)
        X = encoder.transform(variants)
        parents = matrix_indices[attack_indices]
        is_added = (matrix.X[parents] != X).any(axis=1)
        is_added &= ~space.find_invalid_variants(originals, variants)
        parents = parents[is_added]
        gan_parent_count = int((parents >= matrix.n_observed).sum())
        added_counts[source] += len(parents) - gan_parent_count
        added_counts["gan"] += gan_parent_count
        return matrix.append_derived_rows(X[is_added], matrix.y[parents], parents)

    budgets = space.list_search_budgets()
    # In a space with several budgets, evasions lie in small regions that random variants miss.
    round_count = len(budgets)
    max_variants_per_row = _MAX_RANDOM_VARIANTS_PER_ROW // round_count
    for budget_number, max_steps in enumerate(budgets, start=1):
        sample_size = _RANDOM_VARIANT_COUNT // budget_number
        indices = _sample_attacks(attack_classes, sample_size, max_variants_per_row, rng)
        random_steps = space.sample_steps((len(indices),), rng, max_steps)
        matrix = append_variants(matrix, "random", indices, random_steps)

    log.info("Hardening: searching for evasions")
    for _ in range(round_count):
        classifier = fit_proxy_classifier(matrix, config)
        for max_steps in budgets:
            indices = _sample_attacks(attack_classes, _SEARCHED_ROW_COUNT // len(budgets), 1, rng)
            results = _attack_proxy(
                attack_rows[indices], space, max_steps, encoder, classifier, rng
            )
            for source, result in results.items():
                is_hard = result.scores < _CONFIDENT_SCORE
                matrix = append_variants(matrix, source, indices[is_hard], result.steps[is_hard])
    nonzero_counts = {source: count for source, count in added_counts.items() if count}
    return matrix, HardeningSummary(budget=space.budget, rows=nonzero_counts)


def _attack_proxy(
    rows: pl.DataFrame,
    space: PerturbationSpace,
    max_steps: Steps,
    encoder: Encoder,
    classifier: CompiledForest | DenseNetwork,
    rng: np.random.Generator,
) -> dict[str, SearchResult]:
    """Return the weakest variants of `rows` that each attack on `classifier` finds."""

    def score_variants(variants: pl.DataFrame) -> NDArray:
        probabilities = classifier.predict_proba(encoder.transform(variants))
        return compute_attack_score(probabilities[:, BENIGN])

    results = {
        "search": search_perturbations(
            rows, space, score_variants, _SEARCH_QUERIES_PER_ROW, rng, max_steps=max_steps
        )
    }
    if isinstance(classifier, DenseNetwork) and (max_steps == space.max_steps).all():
        results["gradient"] = run_gradient_attack(rows, space, encoder, classifier, "gradient")
    return results


def measure_robustness(
    model: Model, test_rows: pl.DataFrame, alerts: pl.Series, space: PerturbationSpace, seed: int
) -> RobustnessMetrics:
    """Measure recall on `test_rows`, without and with a short evasion search.

    `alerts` is true for each row on which `model` alerts. At least one row must be an attack.
    """
    rng = np.random.default_rng(seed)
    is_attack = test_rows[LABEL_CLASS_COLUMN] == "attack"
    detected_rows = test_rows.filter(alerts & is_attack)
    attack_weight = _get_weights(test_rows.filter(is_attack)).sum()
    recall = float(_get_weights(detected_rows).sum() / attack_weight)

    sample = detected_rows[rng.permutation(detected_rows.height)[:_MAX_MEASURED_ROWS]]
    weights = _get_weights(sample)
    is_robust = np.ones(sample.height, bool)
    for max_steps in space.list_search_budgets():
        result = search_perturbations(
            sample.filter(is_robust),
            space,
            model.score_rows,
            _MEASUREMENT_QUERIES_PER_ROW,
            rng,
            model.threshold,
            max_steps,
        )
        is_robust[np.flatnonzero(is_robust)] = result.scores > model.threshold
    robust_fraction = weights[is_robust].sum() / max(int(weights.sum()), 1)

    benign_alerts = alerts.filter(~is_attack).to_numpy()
    return RobustnessMetrics(
        recall=recall,
        padded_recall=float(recall * robust_fraction),
        false_alarm_rate=float(benign_alerts.mean()) if len(benign_alerts) else None,
    )


def _sample_attacks(
    classes: NDArray, sample_size: int, max_draws_per_row: int, rng: np.random.Generator
) -> NDArray:
    """Return about `sample_size` indices into `classes`, with repetition.

    Each class gets draws in proportion to the square root of its size, which favors small classes.
    """
    class_sizes = np.bincount(classes)
    draws_per_class = sample_size * np.sqrt(class_sizes) / np.sqrt(class_sizes).sum()
    draws_per_row = np.minimum(draws_per_class / class_sizes.clip(1), max_draws_per_row)
    draw_counts = (draws_per_row[classes] + rng.random(len(classes))).astype(int)  # random rounding
    return np.repeat(np.arange(len(classes)), draw_counts)


def _get_weights(rows: pl.DataFrame) -> NDArray[np.int64]:
    return rows.select(get_weight_expression(rows)).to_series().to_numpy()
