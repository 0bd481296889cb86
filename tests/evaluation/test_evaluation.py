import polars as pl
import pytest

import flowvax
from tests.factories import drop_labels, make_table

# The model was trained on floods, but not on tunnels.
ROWS = make_table(900, 1, ["flood", "tunnel"])


@pytest.fixture(scope="module")
def evaluation(table_model):
    return table_model.evaluate(ROWS)


@pytest.fixture(scope="module")
def predictions(table_model):
    return table_model.score(ROWS).with_columns(ROWS["label"])


def test_only_families_in_training_data_are_marked_seen(evaluation):
    seen_by_family = {name: family.seen for name, family in evaluation.families.items()}
    assert seen_by_family == {"flood": True, "tunnel": False}


def test_seen_recall_covers_attack_types_in_training_data(evaluation, predictions):
    assert evaluation.seen_recall == predictions.filter(label="flood")["alert"].mean()


def test_unseen_recall_covers_other_attack_types(evaluation, predictions):
    assert evaluation.unseen_recall == predictions.filter(label="tunnel")["alert"].mean()


def test_family_accuracy_covers_detected_attacks_of_seen_families(evaluation, predictions):
    detected_floods = predictions.filter(label="flood", alert=True)
    assert evaluation.family_accuracy == (detected_floods["family"] == "flood").mean()


def test_rounding_scores_to_save_memory_preserves_confusion_matrix(
    table_model, evaluation, small_batches, monkeypatch
):
    small_batches()
    monkeypatch.setattr("flowvax.evaluation.accumulator._MAX_DISTINCT_SCORES", 50)
    assert table_model.evaluate(ROWS).confusion == evaluation.confusion


def test_input_without_labels_is_rejected(table_model):
    with pytest.raises(flowvax.InputError, match="has no labels"):
        table_model.evaluate(drop_labels(ROWS))


def test_input_with_only_unknown_labels_is_rejected(table_model):
    with pytest.raises(flowvax.InputError, match="every label is unknown"):
        table_model.evaluate(ROWS.with_columns(label=pl.lit("unknown")))
