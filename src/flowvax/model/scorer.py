"""The fitted detectors of a model, and the combination of their scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.arrays import require_condition
from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.immune.scorer import PrototypeAnomalyScorer
from flowvax.detectors.network import DenseNetwork
from flowvax.detectors.rarity import RarityScorer
from flowvax.detectors.training_matrix import BENIGN, compute_attack_score
from flowvax.model.normalizer import ScoreNormalizer
from flowvax.model_file import prefix_arrays, select_arrays

# The detectors' keys. They are part of the array names in the model file.
CLASSIFIER_KEY = "known"
BOUNDARY_KEY = "boundary"
IMMUNE_KEY = "immune"
RARITY_KEY = "rarity"

UNKNOWN_FAMILY = -1
_MIDPOINT_TOTAL = 15.0  # the sum of normalized scores that gives a combined score of 0.5
# With an anomaly detector in the ensemble, a less probable family is reported as unknown.
_MIN_FAMILY_PROBABILITY = 0.5
_MAX_VOTE_WITH_RARITY = 8.0  # about the highest normalized vote without a bonus


def combine_scores(
    detector_scores: Mapping[str, NDArray], normalizers: Mapping[str, ScoreNormalizer]
) -> NDArray[np.float64]:
    """Sum the normalized `detector_scores`, and map the sum to the range from 0 to 1.

    The result never decreases as a score increases, so lower bounds give a lower bound.

    A classifier that is the only detector has no normalizer, and its scores are returned unchanged.
    """
    if not normalizers:
        return detector_scores[CLASSIFIER_KEY]
    normalized = {
        key: normalizers[key].transform(scores) for key, scores in detector_scores.items()
    }
    if RARITY_KEY in normalized:
        # Rarity is evidence of unseen attacks. It does not add to the bonus of a large majority.
        vote = normalized[CLASSIFIER_KEY]
        with_rarity = np.minimum(vote, _MAX_VOTE_WITH_RARITY) + normalized.pop(RARITY_KEY)
        normalized[CLASSIFIER_KEY] = np.maximum(vote, with_rarity)
    total = np.sum(list(normalized.values()), axis=0)
    return np.round(total / (total + _MIDPOINT_TOTAL), 12)


@dataclass(frozen=True, eq=False)
class EnsembleScorer:
    """Up to four complementary detectors. Every `X` has shape (n_rows, n_features).

    Attributes
    ----------
    classifier
        Separates benign rows from each known attack family.
    boundary
        A forest that was also fitted on synthetic non-self rows.
    immune
        An anomaly detector that measures the distance from benign rows.
    normalizers
        Each detector's normalizer by key, or empty for a classifier alone.
    rarity
        An anomaly detector that counts the benign rows of each service or other category.
    """

    classifier: CompiledForest | DenseNetwork | None = None
    boundary: CompiledForest | None = None
    immune: PrototypeAnomalyScorer | None = None
    normalizers: dict[str, ScoreNormalizer] = field(default_factory=dict)
    rarity: RarityScorer | None = None

    def __call__(self, X: NDArray) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
        """Return each row's score, and the index of its most probable family or UNKNOWN_FAMILY."""
        detector_scores = {}
        family_indices = np.full(len(X), UNKNOWN_FAMILY)
        if self.classifier is not None:
            probabilities = self.classifier.predict_proba(X)
            detector_scores[CLASSIFIER_KEY] = compute_attack_score(probabilities[:, BENIGN])
            family_indices = self._predict_families(probabilities[:, BENIGN + 1 :])
        if self.boundary is not None:
            probabilities = self.boundary.predict_proba(X)
            detector_scores[BOUNDARY_KEY] = compute_attack_score(probabilities[:, BENIGN])
        for key, detector in self._anomaly_detectors.items():
            detector_scores[key] = detector.score_rows(X)
        return combine_scores(detector_scores, self.normalizers), family_indices

    def is_known_attack(self, X: NDArray) -> NDArray[np.bool_]:
        """Return whether the classifier gives each row a benign probability below 0.5."""
        if self.classifier is None:
            return np.zeros(len(X), bool)
        return self.classifier.predict_proba(X)[:, BENIGN] < 0.5

    def compute_lower_bound(self, low: NDArray, high: NDArray) -> NDArray[np.float64]:
        """Return a lower bound on the score within each box from `low[i]` to `high[i]`.

        Both have shape (n_rows, n_features). The classifier must not be a neural network.
        """
        assert not isinstance(self.classifier, DenseNetwork)
        lower_bounds = {}
        for key, forest in ((CLASSIFIER_KEY, self.classifier), (BOUNDARY_KEY, self.boundary)):
            if forest is not None:
                max_benign_probability = forest.compute_probability_upper_bound(low, high, BENIGN)
                lower_bounds[key] = compute_attack_score(max_benign_probability)
        for key, detector in self._anomaly_detectors.items():
            lower_bounds[key] = detector.compute_score_lower_bound(low, high)
        return combine_scores(lower_bounds, self.normalizers)

    def compute_midpoint(self, low: float, high: float) -> float:
        """Return the score midway between `low` and `high`, on the normalized scale if any."""
        if not self.normalizers:
            return (low + high) / 2
        # The odds of a combined score are proportional to the sum of the normalized scores.
        mean_odds = (low / (1 - low) + high / max(1 - high, 1e-12)) / 2
        return mean_odds / (1 + mean_odds)

    def to_arrays(self) -> dict[str, NDArray]:
        classifier_prefix = "forest" if isinstance(self.classifier, CompiledForest) else "network"
        detectors = {
            classifier_prefix: self.classifier,
            BOUNDARY_KEY: self.boundary,
            **self._anomaly_detectors,
        }
        arrays_by_prefix = {
            prefix: detector.to_arrays()
            for prefix, detector in detectors.items()
            if detector is not None
        }
        for key, normalizer in self.normalizers.items():
            arrays_by_prefix[f"{key}_scale"] = normalizer.to_arrays()
        return prefix_arrays(**arrays_by_prefix)

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, NDArray], n_features: int, n_families: int
    ) -> EnsembleScorer:
        """Validate and load the output of `to_arrays`."""
        classifier = _load_detector(CompiledForest, arrays, "forest", n_features) or _load_detector(
            DenseNetwork, arrays, "network", n_features
        )
        boundary = _load_detector(CompiledForest, arrays, BOUNDARY_KEY, n_features)
        immune = _load_detector(PrototypeAnomalyScorer, arrays, IMMUNE_KEY, n_features)
        rarity = _load_detector(RarityScorer, arrays, RARITY_KEY, n_features)
        require_condition(classifier or immune, "it has no detectors")
        require_condition(classifier or not rarity, "it has rarity tables but no classifier")
        if classifier is not None:
            require_condition(
                n_families > 0 and classifier.n_classes == n_families + 1,
                f"its classes and families do not match: {classifier.n_classes} classes for "
                f"{n_families} families",
            )
        normalizers = {}
        if boundary or immune or rarity:
            detectors = {
                CLASSIFIER_KEY: classifier,
                BOUNDARY_KEY: boundary,
                IMMUNE_KEY: immune,
                RARITY_KEY: rarity,
            }
            normalizers = {
                key: ScoreNormalizer.from_arrays(select_arrays(arrays, f"{key}_scale"))
                for key, detector in detectors.items()
                if detector is not None
            }
        return cls(classifier, boundary, immune, normalizers, rarity)

    @property
    def _anomaly_detectors(self) -> dict[str, PrototypeAnomalyScorer | RarityScorer]:
        detectors = {IMMUNE_KEY: self.immune, RARITY_KEY: self.rarity}
        return {key: detector for key, detector in detectors.items() if detector is not None}

    def _predict_families(self, family_probabilities: NDArray) -> NDArray[np.int64]:
        family_indices = family_probabilities.argmax(axis=1)
        max_probabilities = family_probabilities[np.arange(len(family_indices)), family_indices]
        min_probability = 0 if self.immune is None else _MIN_FAMILY_PROBABILITY
        return np.where(max_probabilities >= min_probability, family_indices, UNKNOWN_FAMILY)


def _load_detector[Detector: (CompiledForest, DenseNetwork, PrototypeAnomalyScorer, RarityScorer)](
    detector_type: type[Detector], arrays: Mapping[str, NDArray], prefix: str, n_features: int
) -> Detector | None:
    """Load the detector that is stored under `prefix`, or return None if there is none."""
    detector_arrays = select_arrays(arrays, prefix)
    return detector_type.from_arrays(detector_arrays, n_features) if detector_arrays else None
