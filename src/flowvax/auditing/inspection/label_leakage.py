"""Finding single columns that predict the label almost perfectly."""

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.detectors.metrics import compute_roc_auc
from flowvax.schema.parsing import to_number
from flowvax.schema.profile import Profile
from flowvax.schema.records import Record

MIN_LEAK_AUC = 0.99
_MIN_ROWS_PER_CLASS = 20
_MIN_ROWS_PER_BIN = 20
_MAX_BIN_COUNT = 200
# The weight, in rows, of the overall attack rate in each bin. It gives an empty bin a score.
_PRIOR_WEIGHT = 0.01


class LabelLeak(Record, frozen=True):
    """A `column`, with its `role` in the profile, and the cross-validated ROC AUC of it alone."""

    column: str = field(name="column")
    role: str = field(name="role")
    auc: float = field(name="auc")


def find_label_leaks(
    benign_rows: pl.DataFrame, attack_rows: pl.DataFrame, profile: Profile
) -> list[LabelLeak]:
    """Return the columns with an AUC of at least `MIN_LEAK_AUC`, the highest first.

    `benign_rows` and `attack_rows` must each be in random order.
    """
    if min(benign_rows.height, attack_rows.height) < _MIN_ROWS_PER_CLASS:
        return []
    rows = pl.concat([benign_rows, attack_rows])
    is_attack = np.arange(rows.height) >= benign_rows.height
    leaks = []
    for column in profile.columns:
        if column.role == "label":
            continue
        auc = _cross_validate_auc(_assign_bins(rows[column.name]), is_attack)
        if auc >= MIN_LEAK_AUC:
            leaks.append(LabelLeak(column=column.name, role=column.role, auc=auc))
    return sorted(leaks, key=lambda leak: -leak.auc)


def _assign_bins(column: pl.Series) -> NDArray[np.int64]:
    """Return a bin index for each value: its quantile or its category, and 0 if it is missing."""
    if column.dtype == pl.String:
        numbers = to_number(column)
        if numbers.null_count() == column.null_count():
            column = numbers
    bin_count = min(_MAX_BIN_COUNT, len(column) // _MIN_ROWS_PER_BIN)
    if column.dtype != pl.String and column.n_unique() > bin_count:
        column = column.rank("average") * bin_count // len(column)
    return column.rank("dense").fill_null(0).cast(pl.Int64).to_numpy()


def _cross_validate_auc(bins: NDArray[np.int64], is_attack: NDArray[np.bool_]) -> float:
    """Score each of two folds by the attack rate of its bins in the other, and return the AUC."""
    bin_count = bins.max() + 1
    is_even = np.arange(len(bins)) % 2 == 0
    scores = np.empty(len(bins))
    for is_training in (is_even, ~is_even):
        training_bins = bins[is_training]
        attack_counts = np.bincount(training_bins, is_attack[is_training], minlength=bin_count)
        row_counts = np.bincount(training_bins, minlength=bin_count)
        prior_attacks = _PRIOR_WEIGHT * is_attack.mean()
        attack_rates = (attack_counts + prior_attacks) / (row_counts + _PRIOR_WEIGHT)
        scores[~is_training] = attack_rates[bins[~is_training]]
    return compute_roc_auc(is_attack, scores)
