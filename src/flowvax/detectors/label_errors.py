"""Detection of label errors. Rows are flagged only if a test shows that the labels have errors.

The core of a class is its rows that a model scores highest for that class. Where classes merely
overlap, the core is pure: the rows that look most like attacks include no benign ones. Label
errors are spread evenly instead, so they occur in the core at the same rate as just below it. That
rate estimates the number of errors, and therefore the score cutoff.

A few errors are too few for that test, but enough to use up a small false-alarm budget.
`find_ambiguous_rows` finds those, and `find_rows_among_attack_scores` the last ones that would set
the threshold.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowvax.detectors.metrics import compute_threshold_rank
from flowvax.detectors.training_matrix import BENIGN

type Mask = NDArray[np.bool_]

_MIN_CLASS_SIZE = 100  # a smaller attack family is neither tested nor cleaned
_Z_SCORE = 2.6
_CORE_QUANTILE = 0.75
# The lowest error rate in a core that counts as evidence. True overlap reaches higher in one
# family than in all attacks together, and true attacks often look benign.
_MIN_RATE_ALL_ATTACKS = 0.004
_MIN_RATE_ONE_FAMILY = 0.15
_MIN_RATE_BENIGN = 0.05
# Errors count as evenly spread if their rates differ by at most these factors.
_MAX_RATIO_BETWEEN_BANDS = 1.25
_MAX_RATIO_BETWEEN_FAMILIES = 2.0
_MIN_BAND_ROWS = 1_000  # needed to detect a trend in the rate
_MIN_CONFIDENCE_TO_DROP_ATTACK = 0.85
# Nearly inseparable classes are also evenly mixed, but they are mixed at every score.
_MAX_CORE_RATE = 0.8
_MIN_TAIL_TO_CORE_RATIO = 5
# Ambiguous rows are sought only among attacks whose median attack probability is this high.
_MIN_CLEAR_ATTACK_PROBABILITY = 0.8
_MIN_AMBIGUOUS_ATTACK_PROBABILITY = 0.5
_MIN_AMBIGUOUS_CONFIDENCE = 0.25
# Excluding this many calibration rows is worth all of the recall, so one row must gain 1.7 points.
# Each label error that is already known adds to that number, because some others were missed.
_ROWS_PER_UNIT_RECALL = 60
_ROWS_PER_KNOWN_ERROR = 0.2
_MAX_EXCLUDED_FRACTION_WITHOUT_ERRORS = 0.001


@dataclass(frozen=True, eq=False)
class _ClassScores:
    """Every row's score for one class.

    Members are labelled as this class. Candidates have another label, which may be an error.
    An error rate is the weight of mislabelled candidates divided by the weight of members.
    """

    scores: NDArray
    is_member: Mask
    is_candidate: Mask
    weights: NDArray

    @property
    def member_weight(self) -> float:
        return self.weights[self.is_member].sum()

    @property
    def is_large(self) -> bool:
        return self.member_weight >= _MIN_CLASS_SIZE

    def sum_band_weights(self, low: float, high: float = 1.0) -> tuple[float, float]:
        """Return the weights of candidates and of members between two quantiles of the members."""
        low_score, high_score = np.quantile(
            self.scores[self.is_member],
            [low, high],
            weights=self.weights[self.is_member],
            method="inverted_cdf",
        )
        is_in_band = self.scores >= low_score
        if high < 1:
            is_in_band &= self.scores <= high_score
        candidate_weight = self.weights[is_in_band & self.is_candidate].sum()
        member_weight = self.weights[is_in_band & self.is_member].sum()
        return candidate_weight, member_weight

    def compute_rate_above(self, quantile: float) -> float:
        """Return candidates per member among the rows above a quantile of the members' scores."""
        candidate_weight, member_weight = self.sum_band_weights(quantile)
        return float(candidate_weight / member_weight)

    def estimate_error_rate(self, min_rate: float) -> float:
        """Return the error rate, or 0 unless errors are even and significantly above `min_rate`."""
        if not self.is_large:
            return 0
        # A small class needs a wider band below its core to reveal a trend.
        band_start = np.clip(_CORE_QUANTILE - _MIN_BAND_ROWS / self.member_weight, 0.25, 0.5)
        core_candidates, core_members = self.sum_band_weights(_CORE_QUANTILE)
        band_candidates, band_members = self.sum_band_weights(band_start, _CORE_QUANTILE)
        min_band_rate = _compute_poisson_lower_limit(band_candidates) / band_members
        min_core_rate = _compute_poisson_lower_limit(core_candidates) / core_members
        is_even = min_band_rate <= _MAX_RATIO_BETWEEN_BANDS * core_candidates / core_members
        is_inseparable = core_candidates > _MAX_CORE_RATE * core_members
        if not is_even or min_core_rate < min_rate or is_inseparable:
            return 0
        error_rate = self.compute_rate_above(0.5)
        if self._compute_tail_rate() > _MIN_TAIL_TO_CORE_RATIO * error_rate:
            return error_rate
        return 0

    def flag_candidates(self, error_rate: float, min_confidence: float = 0.5) -> Mask:
        """Mask the candidates above the cutoff where an error has probability `min_confidence`."""
        negated_cutoffs, cutoff_indices = np.unique(-self.scores, return_inverse=True)
        row_gains = self.weights * (
            error_rate * self.is_member - min_confidence * self.is_candidate
        )
        cutoff_gains = np.bincount(cutoff_indices, row_gains).cumsum()
        if cutoff_gains.max() <= 0:
            return np.zeros(len(self.scores), bool)
        return self.is_candidate & (self.scores >= -negated_cutoffs[cutoff_gains.argmax()])

    def flag_rare_candidates(self) -> Mask:
        """Mask the candidates that lie among the members, unless their rate shows an overlap.

        One candidate in the upper half of the members is enough evidence.
        """
        no_rows = np.zeros(len(self.scores), bool)
        if not self.is_large:
            return no_rows
        if np.median(self.scores[self.is_member]) < _MIN_CLEAR_ATTACK_PROBABILITY:
            return no_rows
        core_candidates, core_members = self.sum_band_weights(_CORE_QUANTILE)
        candidates, members = self.sum_band_weights(1 - _CORE_QUANTILE)
        # Without an overlap, the number of these candidates in the core is binomial.
        core_fraction = core_members / members
        deviation = (candidates * core_fraction * (1 - core_fraction)) ** 0.5
        if core_candidates < candidates * core_fraction - _Z_SCORE * deviation:
            return no_rows
        upper_candidates, upper_members = self.sum_band_weights(0.5)
        if not upper_candidates:
            return no_rows
        is_flagged = self.flag_candidates(
            (upper_candidates + 1) / upper_members, _MIN_AMBIGUOUS_CONFIDENCE
        )
        return is_flagged & (self.scores >= _MIN_AMBIGUOUS_ATTACK_PROBABILITY)

    def _compute_tail_rate(self) -> float:
        """Return candidates per member up to the lowest decile of the candidates' scores."""
        candidate_scores = np.sort(self.scores[self.is_candidate])
        is_in_tail = self.scores <= candidate_scores[len(candidate_scores) // 10]
        candidate_weight = self.weights[is_in_tail & self.is_candidate].sum()
        member_weight = self.weights[is_in_tail & self.is_member].sum()
        return candidate_weight / (member_weight + 1)


def find_label_errors(
    probabilities: NDArray, y: NDArray, duplicate_ids: NDArray, class_weights: NDArray | None = None
) -> Mask:
    """Return a mask of the rows whose label `y` is probably wrong.

    `probabilities` has shape (n_rows, n_classes) and must be out of fold. Rows with equal
    `duplicate_ids` together count as one row. `class_weights` undo stratified sampling.
    """
    weights = _compute_row_weights(y, duplicate_ids, class_weights)
    is_benign = y == BENIGN
    is_error = _find_attacks_labelled_benign(probabilities, y, duplicate_ids, weights, ~is_benign)

    class_sizes = np.bincount(y, weights)
    benign_class = _ClassScores(
        scores=probabilities[:, BENIGN],
        is_member=is_benign & ~is_error,
        is_candidate=~is_benign & (class_sizes[y] >= _MIN_CLASS_SIZE),
        weights=weights,
    )
    error_rate = benign_class.estimate_error_rate(_MIN_RATE_BENIGN)
    if not error_rate:
        return is_error
    is_false_attack = benign_class.flag_candidates(error_rate, _MIN_CONFIDENCE_TO_DROP_ATTACK)
    if not is_error.any():
        # False attacks may have outnumbered the true ones and hidden their core, so test again.
        is_error = _find_attacks_labelled_benign(
            probabilities, y, duplicate_ids, weights, ~is_benign & ~is_false_attack
        )
    return is_error | is_false_attack


def find_ambiguous_rows(
    probabilities: NDArray, y: NDArray, duplicate_ids: NDArray, class_weights: NDArray | None = None
) -> Mask:
    """Return a mask of the rows labelled benign that lie where nearly every row is an attack.

    They are wrong labels, or benign rows that no detector can tell from attacks. The parameters
    are those of `find_label_errors`. All attacks are tested together, and each family alone.
    """
    weights = _compute_row_weights(y, duplicate_ids, class_weights)
    is_benign = y == BENIGN
    attack_votes, benign_votes = _count_duplicate_labels(duplicate_ids, ~is_benign, is_benign)
    # A row that recurs, mostly with the label benign, is not a stray error.
    is_candidate = is_benign & (benign_votes <= np.maximum(attack_votes, 1))
    scores = 1 - probabilities[:, BENIGN]
    predicted_families = probabilities[:, BENIGN + 1 :].argmax(axis=1)
    regions = [predicted_families == family for family in np.unique(predicted_families)]
    is_ambiguous = np.zeros(len(y), bool)
    for is_in_region in [np.ones(len(y), bool), *regions]:
        region = _ClassScores(
            scores, is_in_region & ~is_benign, is_in_region & is_candidate, weights
        )
        is_ambiguous |= region.flag_rare_candidates()
    return is_ambiguous


def find_rows_among_attack_scores(
    benign_scores: NDArray, attack_scores: NDArray, budget: float, error_count: int
) -> Mask:
    """Mask the few top `benign_scores` that would put the threshold among `attack_scores`.

    A row is masked only if that gains far more recall than a row does where classes overlap.
    `error_count` is the number of other benign labels that were found to be wrong. With 0, the
    masked fraction is at most 0.1%, and at most `budget`.
    """
    row_count = len(benign_scores)
    recall_value = _ROWS_PER_UNIT_RECALL + _ROWS_PER_KNOWN_ERROR * error_count
    max_count = min(budget, _MAX_EXCLUDED_FRACTION_WITHOUT_ERRORS) * row_count + error_count
    masked_counts = range(int(min(max_count, recall_value, row_count // 2)) + 1)
    order = np.argsort(benign_scores, kind="stable")
    ranks = np.array([compute_threshold_rank(row_count - n, budget) for n in masked_counts])
    missed_counts = np.searchsorted(
        np.sort(attack_scores), benign_scores[order[ranks - 1]], "right"
    )
    costs = recall_value * missed_counts / len(attack_scores) + masked_counts
    is_masked = np.zeros(row_count, bool)
    is_masked[order[row_count - costs.argmin() :]] = True
    return is_masked


def _compute_row_weights(
    y: NDArray, duplicate_ids: NDArray, class_weights: NDArray | None
) -> NDArray:
    weights = 1 / np.bincount(duplicate_ids)[duplicate_ids]
    return weights if class_weights is None else weights * class_weights[y]


def _count_duplicate_labels(duplicate_ids: NDArray, *label_masks: Mask) -> list[NDArray]:
    """For each of `label_masks`, count each row's duplicates in it, including the row itself."""
    return [np.bincount(duplicate_ids, mask)[duplicate_ids] for mask in label_masks]


def _find_attacks_labelled_benign(
    probabilities: NDArray, y: NDArray, duplicate_ids: NDArray, weights: NDArray, is_attack: Mask
) -> Mask:
    """Test all attacks together, and if that finds no errors, each large family alone."""
    is_benign = y == BENIGN
    families = [
        _ClassScores(probabilities[:, family], is_attack & (y == family), is_benign, weights)
        for family in range(1, probabilities.shape[1])
    ]
    large_families = [family for family in families if family.is_large]
    all_attacks = _ClassScores(1 - probabilities[:, BENIGN], is_attack, is_benign, weights)
    error_rate = all_attacks.estimate_error_rate(_MIN_RATE_ALL_ATTACKS)
    if error_rate and all(_is_rate_plausible(family, error_rate) for family in large_families):
        # A frequent row may resemble no other row, but the labels of its duplicates are evidence.
        attack_votes, benign_votes = _count_duplicate_labels(duplicate_ids, is_attack, is_benign)
        is_outvoted = is_benign & (attack_votes > benign_votes)
        return all_attacks.flag_candidates(error_rate) | is_outvoted

    is_error = np.zeros(len(y), bool)
    for family in large_families:
        error_rate = family.estimate_error_rate(_MIN_RATE_ONE_FAMILY)
        if error_rate and family.compute_rate_above(0.1) <= _MAX_RATIO_BETWEEN_BANDS * error_rate:
            is_error |= family.flag_candidates(error_rate)
    return is_error


def _is_rate_plausible(family: _ClassScores, error_rate: float) -> bool:
    """Return whether `family` has enough candidates to be consistent with `error_rate`."""
    candidate_weight, member_weight = family.sum_band_weights(0.5)
    max_candidate_weight = _compute_poisson_upper_limit(candidate_weight)
    return _MAX_RATIO_BETWEEN_FAMILIES * max_candidate_weight / member_weight >= error_rate


def _compute_poisson_lower_limit(count: float) -> float:
    return max(count**0.5 - _Z_SCORE / 2, 0) ** 2


def _compute_poisson_upper_limit(count: float) -> float:
    return ((count + 1) ** 0.5 + _Z_SCORE / 2) ** 2
