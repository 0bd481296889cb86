"""Measuring how closely generated rows resemble real ones, and whether they copy them."""

import logging

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.detectors.forest.search import fit_small_forest
from flowvax.detectors.immune.distance import minkowski
from flowvax.detectors.metrics import compute_macro_f1, compute_roc_auc
from flowvax.detectors.training_matrix import RowGroups, TrainingMatrix
from flowvax.features.encoder import Encoder
from flowvax.schema.records import Record
from flowvax.schema.validity import is_valid
from flowvax.synth.distributions import HistogramPair, compare_distributions
from flowvax.synth.gan import Gan
from flowvax.synth.training_table import TrainingTable
from flowvax.threads import make_row_slices

logger = logging.getLogger("flowvax")

_FOLD_COUNT = 10  # one fold is held out
_MIN_HELD_OUT_ROWS = 30
_MAX_COMPARED_ROWS = 10_000
# The nearest neighbor search queries as many rows as this number of distances allows.
_MAX_NEIGHBOR_DISTANCES = 300_000_000
_MIN_NEIGHBOR_QUERIES = 1_000
_NEIGHBOR_BLOCK_ROWS = 2_048


class QualityMetrics(Record, frozen=True):
    """The quality of generated rows that have the class proportions of the real rows.

    Attributes
    ----------
    valid
        The fraction of rows that satisfy the profile.
    copies
        The fraction of rows whose features and ports equal those of a training row.
    near_copies
        The fraction of rows that are nearer to a training row than to a held-out row, rescaled to
        sets of equal size. 0.5 means no memorization, and above 0.6 means near copying.
    column_distances
        For each feature, largest first: the Kolmogorov-Smirnov distance for a number, and the total
        variation distance for a category.
    correlation_error
        The mean absolute difference of the Spearman correlations between numeric features, or None
        if fewer than two vary.
    detection_auc
        The out-of-fold ROC AUC of a forest that separates real from generated rows. 0.5 is best.
    train_on_synthetic_f1, train_on_real_f1
        The macro F1 over families on the held-out rows, of a forest that is trained on generated
        or on real rows. None if the held-out rows have only one family.
    distributions
        The real and generated histograms of each feature.
    """

    valid: float = field(name="valid")
    copies: float = field(name="copies")
    near_copies: float = field(name="near_copies")
    column_distances: dict[str, float] = field(name="column_distances")
    correlation_error: float | None = field(name="correlation_error")
    detection_auc: float = field(name="detection_auc")
    train_on_synthetic_f1: float | None = field(name="train_on_synthetic_f1")
    train_on_real_f1: float | None = field(name="train_on_real_f1")
    distributions: dict[str, HistogramPair] = field(name="distributions", default_factory=dict)


def select_held_out_rows(class_indices: NDArray, rng: np.random.Generator) -> NDArray[np.bool_]:
    """Return a mask of a tenth of each class, or of no rows if that is too few to measure with."""
    groups = RowGroups.create_singletons(len(class_indices))
    is_held_out = groups.assign_folds(class_indices, _FOLD_COUNT, rng) == _FOLD_COUNT - 1
    if is_held_out.sum() < _MIN_HELD_OUT_ROWS:
        return np.zeros_like(is_held_out)
    return is_held_out


def measure_quality(
    gan: Gan, table: TrainingTable, is_held_out: NDArray[np.bool_], seed: int
) -> QualityMetrics:
    """Measure `gan`, which was fitted on the rows of `table` that are not `is_held_out`."""
    logger.info("Measuring the generated rows")
    rng = np.random.default_rng(seed)
    training_indices = rng.permutation(np.flatnonzero(~is_held_out))
    test_indices = rng.permutation(np.flatnonzero(is_held_out))[:_MAX_COMPARED_ROWS]
    compared_indices = training_indices[:_MAX_COMPARED_ROWS]
    real = table.rows[compared_indices]
    generated = gan.sample(table.class_indices[compared_indices], rng)

    encoder = Encoder.fit(real, table.features)
    X_real = encoder.transform(real)
    X_generated = encoder.transform(generated)
    X_test = encoder.transform(table.rows[test_indices])
    y = table.family_indices[compared_indices]
    y_test = table.family_indices[test_indices]

    names = [column.name for column in table.features]
    distances = {name: _compute_column_distance(real[name], generated[name]) for name in names}
    numeric_indices = [
        encoder.feature_slices[scaler.name].start for scaler in encoder.numeric_scalers
    ]
    return QualityMetrics(
        valid=float(is_valid(generated, table.profile).to_numpy().mean()),
        copies=float(gan.rejection_filter.is_copy(generated).mean()),
        near_copies=_compute_near_copy_fraction(
            X_generated, encoder, table.rows, training_indices, test_indices
        ),
        column_distances=dict(sorted(distances.items(), key=lambda item: -item[1])),
        correlation_error=_compute_correlation_error(
            X_real[:, numeric_indices], X_generated[:, numeric_indices]
        ),
        detection_auc=_compute_detection_auc(X_real, X_generated, seed),
        train_on_synthetic_f1=_compute_test_f1(X_generated, y, X_test, y_test),
        train_on_real_f1=_compute_test_f1(X_real, y, X_test, y_test),
        distributions={name: compare_distributions(real[name], generated[name]) for name in names},
    )


def _compute_column_distance(real: pl.Series, generated: pl.Series) -> float:
    """Return the Kolmogorov-Smirnov distance of numbers, or the total variation of categories."""
    signed_masses = np.repeat([1 / len(real), -1 / len(generated)], [len(real), len(generated)])
    values = pl.concat([real, generated])
    if values.dtype.is_float():  # so that a recomputed value equals its rounded form in a file
        values = values.cast(pl.Float32)
    ranks = values.rank("dense").fill_null(0).to_numpy()
    mass_differences = np.bincount(ranks, signed_masses)
    if real.dtype.is_numeric():
        return float(np.abs(mass_differences.cumsum()).max())
    return float(np.abs(mass_differences).sum() / 2)


def _compute_correlation_error(X_real: NDArray, X_generated: NDArray) -> float | None:
    is_varying = np.ptp(X_real, axis=0) > 0
    if is_varying.sum() < 2:
        return None
    real_correlations = _compute_rank_correlations(X_real[:, is_varying])
    generated_correlations = _compute_rank_correlations(X_generated[:, is_varying])
    errors = np.abs(real_correlations - generated_correlations)
    return float(errors[np.triu_indices(len(errors), 1)].mean())


def _compute_rank_correlations(X: NDArray) -> NDArray:
    """Return the Spearman correlation matrix of the columns of `X`, with 0 for constant ones."""
    ranks = pl.DataFrame(X, orient="row").select(pl.all().rank()).to_numpy()
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.corrcoef(ranks.T))


def _compute_detection_auc(X_real: NDArray, X_generated: NDArray, seed: int) -> float:
    X = np.asfortranarray(np.vstack([X_real, X_generated]))
    is_generated = np.arange(len(X)) >= len(X_real)
    # Equal rows go into one fold. Otherwise a duplicate in another fold would reveal a real row.
    group_ids = np.unique(X, axis=0, return_inverse=True)[1]
    groups = RowGroups(group_ids, group_ids)
    matrix = TrainingMatrix.from_observed(X, is_generated.astype(int), groups)
    return compute_roc_auc(is_generated, fit_small_forest(matrix, seed).out_of_fold_scores)


def _compute_test_f1(X: NDArray, y: NDArray, X_test: NDArray, y_test: NDArray) -> float | None:
    test_classes = np.unique(y_test)
    if len(test_classes) < 2:
        return None
    forest = fit_small_forest(TrainingMatrix.from_observed(X, y)).forest
    return compute_macro_f1(y_test, forest.predict(X_test), test_classes)


def _compute_near_copy_fraction(
    X_generated: NDArray,
    encoder: Encoder,
    real_rows: pl.DataFrame,
    training_indices: NDArray,
    test_indices: NDArray,
) -> float:
    # Only the queries are subsampled: copies of an omitted training row would go undetected.
    query_count = max(_MIN_NEIGHBOR_QUERIES, _MAX_NEIGHBOR_DISTANCES // len(training_indices))
    X = X_generated[:query_count]
    training_distances = _compute_nearest_distances(X, encoder, real_rows, training_indices)
    test_distances = _compute_nearest_distances(X, encoder, real_rows, test_indices)

    chance_fraction = len(training_indices) / (len(training_indices) + len(test_indices))
    untied_count = (training_distances != test_distances).sum()
    nearer_count = (training_distances < test_distances).sum()
    excess_fraction = (nearer_count - chance_fraction * untied_count) / len(X)
    return float(np.clip(0.5 + 0.5 * excess_fraction / (1 - chance_fraction), 0, 1))


def _compute_nearest_distances(
    X: NDArray, encoder: Encoder, real_rows: pl.DataFrame, row_indices: NDArray
) -> NDArray:
    """Return the L1 distance from each row of `X` to the nearest of `real_rows[row_indices]`."""
    block_distances = []
    for block in make_row_slices(len(row_indices), _NEIGHBOR_BLOCK_ROWS):
        X_block = encoder.transform(real_rows[row_indices[block]])
        block_distances.append(minkowski(X, X_block, 1).min(axis=1))
    return np.min(block_distances, axis=0)
