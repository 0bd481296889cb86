"""Attributing an alert to the few columns that contribute most to its score."""

from typing import Any

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.detectors.immune.distance import minkowski
from flowvax.explain.reason_text import ColumnDescriber
from flowvax.features.context.cold_start import get_imputed_columns
from flowvax.model.model import Model
from flowvax.schema.records import Record
from flowvax.threads import make_row_slices

MAX_REASONS = 3
# A reason is omitted unless its priority exceeds this fraction of the highest one.
_MIN_RELATIVE_PRIORITY = 0.1
# A value that is unusual by itself is more actionable than one that is unusual only jointly.
_UNUSUAL_VALUE_WEIGHT = 3.0
_BLOCK_ROW_COUNT = 256


class Reason(Record, frozen=True):
    """The contribution of one `column` to an alert, described by `text`.

    `effect` is the change in score due to this column alone, from a similar benign row's value to
    the alert's.
    """

    column: str = field(name="column")
    effect: float = field(name="effect")
    text: str = field(name="text")


def compute_reasons(model: Model, rows: pl.DataFrame) -> list[list[Reason]]:
    """Return up to `MAX_REASONS` reasons for each of `rows`, the strongest first.

    The method is model-agnostic. Each row is compared with its nearest benign example. A column's
    effect is the mean of the decrease in the row's score when it takes the example's value, and
    the increase in the example's score when it takes the row's value. Either one alone would miss
    a column that is redundant with others.
    """
    examples = _get_non_alerting_examples(model)
    weights = model.encoder.distance_weights
    describers = [ColumnDescriber(model, encoding) for encoding in model.encoder.column_encodings]
    reasons = []
    for block in make_row_slices(rows.height, _BLOCK_ROW_COUNT):
        block_rows = rows[block]
        X = model.encoder.transform(block_rows)
        neighbors = examples[minkowski(X * weights, examples * weights, 1).argmin(axis=1)]
        neighbor_changes = _compute_substitution_changes(model, neighbors, X)
        row_changes = _compute_substitution_changes(model, X, neighbors)
        effects = (neighbor_changes - row_changes) / 2
        for i, row in enumerate(block_rows.iter_rows(named=True)):
            reasons.append(_select_reasons(model, describers, row, neighbors[i], effects[i]))
    return reasons


def build_reasons_column(model: Model, rows: pl.DataFrame, predictions: pl.DataFrame) -> pl.Series:
    """Return the joined reason texts of each row that alerts in `predictions`, and else null."""
    is_alert = predictions["alert"]
    texts = [
        " | ".join(reason.text for reason in reasons)
        for reasons in compute_reasons(model, rows.filter(is_alert))
    ]
    column = pl.repeat(None, rows.height, dtype=pl.String, eager=True).alias("reasons")
    return column.scatter(is_alert.arg_true(), pl.Series(texts, dtype=pl.String))


def _score_features(model: Model, X: NDArray) -> NDArray:
    return model.scorer(X)[0]


def _get_non_alerting_examples(model: Model) -> NDArray:
    """Return the model's benign examples that do not alert, or else the lowest-scoring ones."""
    examples = model.baseline.examples
    scores = _score_features(model, examples)
    return examples[scores <= max(model.threshold, scores.min())]


def _compute_substitution_changes(model: Model, X: NDArray, replacements: NDArray) -> NDArray:
    """Return the change in the score of `X` when one column at a time is from `replacements`.

    Both inputs have shape (n_rows, n_features), and the result has shape (n_rows, n_columns).
    """
    row_count, feature_count = X.shape
    feature_slices = list(model.encoder.feature_slices.values())
    # Variant 0 of each row is unchanged, and variant i + 1 has column i replaced.
    variants = np.repeat(X[:, None], len(feature_slices) + 1, axis=1)
    for i, feature_slice in enumerate(feature_slices):
        variants[:, i + 1, feature_slice] = replacements[:, feature_slice]
    scores = _score_features(model, variants.reshape(-1, feature_count)).reshape(row_count, -1)
    return scores[:, 1:] - scores[:, :1]


def _select_reasons(
    model: Model,
    describers: list[ColumnDescriber],
    row: dict[str, Any],
    neighbor: NDArray,
    effects: NDArray,
) -> list[Reason]:
    """Rank the columns of `row` by their `effects`, and describe the top ones."""
    has_unusual_value = np.array([describer.is_unusual(row) for describer in describers])
    priorities = effects * np.where(has_unusual_value, _UNUSUAL_VALUE_WEIGHT, 1.0)
    if priorities.max() <= 0:  # with a saturated score, no single column has an effect
        priorities = has_unusual_value.astype(float)
    min_priority = _MIN_RELATIVE_PRIORITY * priorities.max()
    indices = [i for i in np.argsort(-priorities, kind="stable") if priorities[i] > min_priority]
    # A common value helps no decision, so it is given only if there is no other reason.
    informative_indices = [
        i
        for i in indices
        if has_unusual_value[i] or describers[i].differs_from_neighbor(row, neighbor)
    ]

    imputed_names = get_imputed_columns(model.windows, row)
    reasons = []
    for index in informative_indices[:MAX_REASONS] or indices[:1]:
        describer = describers[index]
        text = describer.describe_value(row, neighbor)
        if describer.name in imputed_names:
            text += " (estimated while warming up)"
        reasons.append(Reason(column=describer.name, effect=float(effects[index]), text=text))
    return reasons
