import numpy as np

from flowvax.detectors.label_errors import (
    find_ambiguous_rows,
    find_label_errors,
    find_rows_among_attack_scores,
)

BENIGN_SCORES = np.linspace(0, 0.5, 3000)
ATTACK_SCORES = np.linspace(0.8, 1, 1000)


def find_ambiguous_indices(extra_benign_scores, are_duplicates=False):
    """Put rows labelled benign before well separated classes, and return the flagged indices."""
    scores = np.concatenate([extra_benign_scores, BENIGN_SCORES, ATTACK_SCORES])
    y = (np.arange(len(scores)) >= len(scores) - len(ATTACK_SCORES)).astype(int)
    duplicate_ids = np.arange(len(scores))
    if are_duplicates:
        duplicate_ids[: len(extra_benign_scores)] = 0
    is_ambiguous = find_ambiguous_rows(np.column_stack([1 - scores, scores]), y, duplicate_ids)
    return np.flatnonzero(is_ambiguous).tolist()


def count_masked_rows(top_benign_scores, error_count=0):
    benign_scores = np.append(BENIGN_SCORES, top_benign_scores)
    return find_rows_among_attack_scores(benign_scores, ATTACK_SCORES, 0.001, error_count).sum()


def test_rows_spread_among_attacks_are_ambiguous():
    assert find_ambiguous_indices([0.84, 0.9, 0.95, 0.99]) == [0, 1, 2, 3]


def test_rows_at_edge_of_attacks_are_not_ambiguous():
    assert find_ambiguous_indices([0.8, 0.81, 0.82, 0.85]) == []


def test_recurring_benign_row_is_not_ambiguous():
    assert find_ambiguous_indices([0.99] * 50, are_duplicates=True) == []


def test_no_score_is_masked_if_threshold_is_below_attacks():
    assert count_masked_rows([0.9, 0.95]) == 0


def test_scores_that_put_threshold_among_attacks_are_masked():
    assert count_masked_rows([0.9, 0.92, 0.95, 0.99]) == 2


def test_no_score_is_masked_for_little_recall():
    assert count_masked_rows([0.801, 0.802, 0.803, 0.804]) == 0


def test_masked_scores_are_limited_by_known_errors():
    top_scores = np.linspace(0.85, 0.99, 12)
    assert count_masked_rows(top_scores) <= 3
    assert count_masked_rows(top_scores, error_count=20) == 10


def test_attacks_labelled_benign_are_found_despite_heavy_noise_in_both_classes():
    scores = np.concatenate([np.linspace(0, 0.4, 1000), np.linspace(0.6, 1, 4000)])
    is_attack = scores > 0.5
    is_flipped = np.arange(len(scores)) % 10 < 3
    y = (is_attack ^ is_flipped).astype(int)
    is_error = find_label_errors(np.column_stack([1 - scores, scores]), y, np.arange(len(y)))
    assert (is_error == is_flipped)[is_attack].mean() > 0.99
