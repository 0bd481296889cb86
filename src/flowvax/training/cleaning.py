"""Removes suspected label errors and likely attacks from a training dataset."""

from copy import replace
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.detectors.training_matrix import BENIGN
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig
from flowvax.schema.profile import Profile
from flowvax.training.dataset import TrainingDataset
from flowvax.training.label_errors import (
    LabelCheckResult,
    build_label_error_table,
    check_labels,
    describe_label_errors,
    is_label_check_enabled,
)
from flowvax.training.splits import RowMask
from flowvax.training.trimming import describe_trimmed_rows, find_rows_to_trim, should_trim


@dataclass(frozen=True, eq=False)
class CleanedDataset:
    """The result of `clean_dataset`. The masks and labels have one element per row of `source`.

    Attributes
    ----------
    source
        The rows before cleaning.
    dataset
        The rows to fit detectors on.
    is_fitted
        Whether the row is in `dataset`.
    is_calibration_only
        Whether the row is ambiguous. No detector is fitted on it, but it counts against the budget.
    suggested_labels
        For a suspected label error, the predicted family or "benign". Otherwise null.
    is_trimmed
        Whether the row was excluded as a likely attack.
    """

    source: TrainingDataset
    dataset: TrainingDataset
    is_fitted: RowMask
    is_calibration_only: RowMask
    suggested_labels: pl.Series
    is_trimmed: RowMask

    @property
    def is_label_error(self) -> RowMask:
        return self.suggested_labels.is_not_null().to_numpy()

    def add_label_errors(self, indices: NDArray, labels: pl.Series) -> CleanedDataset:
        """Return a copy in which the rows at `indices` are suspected to have `labels`."""
        suggested_labels = self.suggested_labels.clone().scatter(indices, labels)
        return replace(self, suggested_labels=suggested_labels)

    def get_notes(self) -> list[str]:
        """Describe the excluded rows."""
        is_benign = self.source.y == BENIGN
        return [
            *describe_label_errors(self.is_label_error, is_benign),
            *describe_trimmed_rows(self.is_trimmed[is_benign & ~self.is_label_error]),
        ]

    def build_suspect_table(self, profile: Profile) -> pl.DataFrame:
        """Return the table of excluded rows, for manual review."""
        labels = self.suggested_labels.set(pl.Series(self.is_trimmed), "attack")
        return build_label_error_table(self.source.rows, labels, profile)


def clean_dataset(
    dataset: TrainingDataset,
    encoder: Encoder,
    profile: Profile,
    config: TrainingConfig,
    has_trusted_labels: bool,
    windows: ContextWindows | None = None,
) -> CleanedDataset:
    """Run the label check and the trimming that `config` enables.

    `has_trusted_labels` is false if rows count as benign only because they have no label.
    """
    rows = dataset.rows
    if is_label_check_enabled(config):
        label_check = check_labels(rows, encoder, config.seed, config.false_alarms)
    else:
        label_check = LabelCheckResult.create_empty(rows.height)
    suggested_labels, is_calibration_only = label_check
    is_label_error = suggested_labels.is_not_null().to_numpy()

    is_trimmed = np.zeros(rows.height, bool)
    # Without labelled attacks, no label check can find those in a table of benign rows.
    is_benign_table = not dataset.class_names and not (windows and windows.uses_activity_limits)
    if should_trim(config.trim, has_trusted_labels and not is_benign_table):
        indices = np.flatnonzero((dataset.y == BENIGN) & ~is_label_error)
        contamination = find_rows_to_trim(
            rows[indices], encoder, profile.time_column, config.seed, windows
        )
        is_trimmed[indices] = contamination.is_attack
        is_calibration_only[indices] |= contamination.is_ambiguous

    is_fitted = ~(is_label_error | is_trimmed | is_calibration_only)
    return CleanedDataset(
        source=dataset,
        dataset=dataset if is_fitted.all() else dataset[is_fitted],
        is_fitted=is_fitted,
        is_calibration_only=is_calibration_only & ~is_trimmed,
        suggested_labels=suggested_labels,
        is_trimmed=is_trimmed,
    )
