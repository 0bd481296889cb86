"""Finds suspected label errors, which training and calibration exclude."""

import logging
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.label_errors import find_ambiguous_rows, find_label_errors
from flowvax.detectors.training_matrix import BENIGN
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.schema.labels import FAMILY_COLUMN, LABEL_CLASS_COLUMN, ROW_INDEX_COLUMN
from flowvax.schema.profile import Profile
from flowvax.training.dataset import TrainingDataset
lazy from flowvax.detectors.forest.search import predict_out_of_fold_probabilities

log = logging.getLogger("flowvax")

# Ambiguous rows count against at most this fraction of the budget. If they used it all, the
# threshold would lie among the attacks.
_MAX_AMBIGUOUS_BUDGET_FRACTION = 0.6


class LabelCheckResult(NamedTuple):
    """The result of `check_labels`, with one element per row.

    Attributes
    ----------
    suggested_labels
        For a suspected label error, the predicted family or "benign". Otherwise null.
    is_calibration_only
        Whether the row is labelled benign and lies among the attacks, but still counts against the
        budget. No detector may be fitted on it.
    """

    suggested_labels: pl.Series
    is_calibration_only: NDArray[np.bool_]

    @classmethod
    def create_empty(cls, row_count: int) -> LabelCheckResult:
        """Return a result for `row_count` rows in which every label is accepted."""
        suggested_labels = pl.repeat(None, row_count, dtype=pl.String, eager=True)
        return cls(suggested_labels, np.zeros(row_count, bool))


def is_label_check_enabled(config: TrainingConfig) -> bool:
    return config.trim == "on" or (config.trim == "auto" and config.harden)


def check_labels(
    rows: pl.DataFrame, encoder: Encoder, seed: int, budget: float
) -> LabelCheckResult:
    """Compare the labels of feature `rows` with a forest's out-of-fold predictions.

    Ambiguous rows are too few to prove that labels are wrong. They count against the false-alarm
    `budget` as far as it allows, and only the rest are suspected label errors.
    """
    if rows[LABEL_CLASS_COLUMN].n_unique() < 2:
        return LabelCheckResult.create_empty(rows.height)
    log.info("Checking the labels")
    # Time blocks are cut within each label, so they would separate mislabelled rows from their
    # neighbors more often than other rows.
    dataset = TrainingDataset.from_rows(rows, list(encoder.feature_slices), time_column=None)
    matrix_probabilities = predict_out_of_fold_probabilities(dataset.to_matrix(encoder), seed)
    probabilities = matrix_probabilities[dataset.distinct_rows.matrix_indices]
    arguments = (probabilities, dataset.y, dataset.duplicate_ids, dataset.class_weights)
    is_error = find_label_errors(*arguments)
    is_benign = dataset.y == BENIGN

    ambiguous_rows = np.flatnonzero(find_ambiguous_rows(*arguments) & ~is_error)
    most_benign_first = np.argsort(-probabilities[ambiguous_rows, BENIGN], kind="stable")
    max_count = int(_MAX_AMBIGUOUS_BUDGET_FRACTION * budget * (is_benign & ~is_error).sum())
    counted_rows, excess_rows = np.split(ambiguous_rows[most_benign_first], [max_count])
    is_error[excess_rows] = True
    is_calibration_only = np.zeros(rows.height, bool)
    is_calibration_only[counted_rows] = True

    suggested_classes = np.where(is_benign, 1 + probabilities[:, 1:].argmax(axis=1), BENIGN)
    suggested_labels = pl.Series(["benign", *dataset.class_names]).gather(suggested_classes)
    return LabelCheckResult(suggested_labels.set(pl.Series(~is_error), None), is_calibration_only)


def find_suspected_label_errors(
    rows: pl.DataFrame, encoder: Encoder, seed: int, budget: float = TrainingConfig().false_alarms
) -> pl.Series:
    """Return the suggested label of each suspected label error in `rows`, and null elsewhere."""
    return check_labels(rows, encoder, seed, budget).suggested_labels


def describe_label_errors(is_error: NDArray[np.bool_], is_benign: NDArray[np.bool_]) -> list[str]:
    """Return a note on the errors among benign labels and one on attack labels, if any."""
    notes = []
    benign_error_count = int((is_error & is_benign).sum())
    if benign_error_count:
        fraction = benign_error_count / is_benign.sum()
        notes.append(
            f"Set aside {benign_error_count:,} of the rows labelled benign ({fraction:.2%}) for "
            "lying among the attacks. The budget holds on condition that such rows are "
            "mislabelled, and a test on these labels counts them as false alarms. If they are "
            "benign, use --trim off."
        )
    attack_error_count = int((is_error & ~is_benign).sum())
    if attack_error_count:
        fraction = attack_error_count / (~is_benign).sum()
        notes.append(
            f"{attack_error_count:,} rows labelled attack ({fraction:.1%}) lie among the benign "
            "rows and were set aside as mislabelled. If they are attacks, use --trim off."
        )
    return notes


def build_label_error_table(
    rows: pl.DataFrame, suggested_labels: pl.Series, profile: Profile
) -> pl.DataFrame:
    """Return the `rows` that have a suggested label, for manual review.

    The columns are `row` (the input record's number, from 1), `labelled` and `looks_like`,
    followed by those of `profile`.
    """
    review_columns = {
        "row": pl.col(ROW_INDEX_COLUMN) + 1,
        "labelled": pl.coalesce(FAMILY_COLUMN, LABEL_CLASS_COLUMN),
        "looks_like": pl.lit(suggested_labels),
    }
    input_columns = [
        name for name in profile.column_names if name in rows.columns and name not in review_columns
    ]
    table = rows.select(
        *(expression.alias(name) for name, expression in review_columns.items()), *input_columns
    )
    return table.drop_nulls("looks_like").sort("row")
