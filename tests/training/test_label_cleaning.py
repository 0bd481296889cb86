import numpy as np
import polars as pl
import pytest

import flowvax
from tests.factories import FAST_TRAINING_OPTIONS, make_table, mislabel_attacks

POISONED_ROWS, IS_POISONED = mislabel_attacks(make_table(4000), 0.25)
# These errors are too few for the statistical test, so they are only ambiguous.
NOISY_ROWS, IS_NOISY = mislabel_attacks(make_table(3000), 0.008)
TEST_ROWS = make_table(3000, 1)
UNFLIPPED_ROWS = make_table(4000)


def train_hybrid(rows, trim="auto"):
    return flowvax.train(rows, 0.01, trim=trim, hold_out=False, **FAST_TRAINING_OPTIONS)


def find_suspects(rows):
    return flowvax.train(rows, 0.01, method="tree", hold_out=False).suspects


def get_row_indices(suspects):
    return suspects["row"].to_numpy() - 1


@pytest.fixture(scope="module")
def poisoned_model():
    return train_hybrid(POISONED_ROWS)


@pytest.fixture(scope="module")
def noisy_model():
    return train_hybrid(NOISY_ROWS)


@pytest.fixture(scope="module")
def flipped_label_suspects():
    """A fifth of the benign labels are flipped, and 30 benign rows form the family "stealth"."""
    rng = np.random.default_rng(9)
    true_labels = UNFLIPPED_ROWS["label"].to_numpy()
    is_flipped = (true_labels == "normal") & (rng.random(4000) < 0.2)
    labels = np.where(is_flipped, rng.choice(["flood", "probe"], 4000), true_labels)
    labels[np.flatnonzero(labels == "normal")[:30]] = "stealth"
    return find_suspects(UNFLIPPED_ROWS.with_columns(label=pl.Series(labels.tolist())))


def test_model_tolerates_attacks_labelled_benign(poisoned_model):
    evaluation = poisoned_model.evaluate(TEST_ROWS)
    assert evaluation.recall > 0.95
    assert evaluation.false_alarm_rate < 0.025


def test_attacks_labelled_benign_lower_recall_with_trim_off():
    assert train_hybrid(POISONED_ROWS, trim="off").evaluate(TEST_ROWS).recall < 0.5


def test_suspects_are_mostly_mislabelled_rows(poisoned_model):
    assert IS_POISONED[get_row_indices(poisoned_model.suspects)].mean() > 0.95


def test_suspects_include_most_mislabelled_rows(poisoned_model):
    assert IS_POISONED[get_row_indices(poisoned_model.suspects)].sum() > 0.95 * IS_POISONED.sum()


def test_suspects_have_suggested_families(poisoned_model):
    assert set(poisoned_model.suspects["looks_like"]) == {"flood", "probe"}


def test_budget_is_reported_as_conditional_after_exclusions(poisoned_model):
    assert any("on condition" in note for note in poisoned_model.notes)


def test_ambiguous_rows_are_not_suspects(noisy_model):
    assert noisy_model.suspects.is_empty()


def test_ambiguous_rows_count_against_budget(noisy_model):
    assert noisy_model.calibration.row_count == (NOISY_ROWS["label"] == "normal").sum()
    assert noisy_model.evaluate(TEST_ROWS).false_alarm_rate < 0.015


def test_ambiguous_rows_are_not_learned_as_benign(noisy_model):
    mislabelled_rows = NOISY_ROWS.filter(IS_NOISY)
    untrimmed_model = train_hybrid(NOISY_ROWS, trim="off")
    untrimmed_alert_rate = untrimmed_model.score(mislabelled_rows)["alert"].mean()
    assert noisy_model.score(mislabelled_rows)["alert"].mean() > untrimmed_alert_rate


@pytest.mark.parametrize("method", ["hybrid", "forest"])
def test_eight_wrong_labels_do_not_set_the_threshold(method):
    is_selected = (pl.col("label") != "normal") & ((pl.col("label") != "normal").cum_sum() <= 8)
    rows = UNFLIPPED_ROWS.with_columns(
        label=pl.when(is_selected).then(pl.lit("normal")).otherwise("label")
    )
    model = flowvax.train(rows, method=method, hold_out=False, **FAST_TRAINING_OPTIONS)
    evaluation = model.evaluate(TEST_ROWS)
    assert evaluation.recall > 0.9
    assert evaluation.false_alarm_rate <= 0.003
    assert any("on condition" in note for note in model.notes)


def test_errors_confined_to_one_family_are_found():
    rows = make_table(6000)
    is_selected = pl.Series(np.random.default_rng(9).random(rows.height) < 0.3)
    is_mislabelled = (rows["label"] == "flood") & is_selected
    suspects = find_suspects(rows.with_columns(rows["label"].set(is_mislabelled, "normal")))
    assert is_mislabelled.gather(get_row_indices(suspects)).sum() > 0.9 * is_mislabelled.sum()


@pytest.mark.parametrize("mean_distance", [0, 0.5, 1, 1.5, 3])
def test_overlapping_classes_give_fewer_suspects_than_the_budget(mean_distance):
    rng = np.random.default_rng(0)
    is_attack = rng.random(6000) < 0.4
    a, b = rng.normal(mean_distance * is_attack / 2**0.5, size=(2, 6000))
    rows = pl.DataFrame({"a": a, "b": b, "label": np.where(is_attack, "attack", "normal")})
    assert find_suspects(rows).height <= 0.001 * (~is_attack).sum()


def test_benign_rows_labelled_attack_are_found(flipped_label_suspects):
    true_labels = UNFLIPPED_ROWS["label"].gather(get_row_indices(flipped_label_suspects))
    assert (true_labels == "normal").mean() > 0.97
    assert flipped_label_suspects.height > 400


def test_rare_family_that_resembles_benign_rows_is_kept(flipped_label_suspects):
    assert "stealth" not in flipped_label_suspects["labelled"]
