"""Imputation of host context at the start of a stream, before the windows have filled."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.features.context.windows import HISTORY_COLUMN, ContextWindows
from flowvax.features.encoder import Encoder, FeatureMatrix
from flowvax.schema.profile import Column
from flowvax.threads import make_row_slices

# A row's HISTORY_COLUMN value if its context was imputed, and NaN otherwise.
IMPUTED_HISTORY_COLUMN = "_estimated"

_BLOCK_ROW_COUNT = 8_192
_MIN_OBSERVED_FRACTION = 1e-6


@dataclass(frozen=True, eq=False)
class ColdStartImputer:
    """Corrects the context of flows whose windows have not filled yet.

    The counts of a partly filled window are too low, which makes a busy host an outlier. The
    unobserved part of the window is imputed from the nearest benign example. A count is never
    lowered, and is raised at most to the host's observed rate extrapolated to the full window.

    Attributes
    ----------
    windows
        The model's context windows.
    encoder
        The model's encoder.
    benign_examples
        Encoded benign training rows, of shape (n_examples, n_features).
    is_known_attack
        Returns a mask of the encoded rows that the model classifies as a known attack without
        imputation. Those rows are left unchanged.
    """

    windows: ContextWindows
    encoder: Encoder
    benign_examples: FeatureMatrix
    is_known_attack: Callable[[FeatureMatrix], NDArray[np.bool_]]

    def __call__(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` with imputed context columns, and with `IMPUTED_HISTORY_COLUMN`."""
        windows = self.windows
        history = rows[HISTORY_COLUMN].to_numpy()
        row_indices = np.flatnonzero(history < windows.get_trained_history(windows.long_seconds))
        # A count that is too low cannot exceed an activity limit.
        if windows.uses_activity_limits or not len(row_indices):
            return rows.with_columns(pl.lit(np.nan, pl.Float32).alias(IMPUTED_HISTORY_COLUMN))

        X = self.encoder.transform(rows[row_indices])
        should_impute = ~self.is_known_attack(X)
        X = X[should_impute]
        row_indices = row_indices[should_impute]
        history = history[row_indices]

        is_short_partial = history < windows.get_trained_history(windows.short_seconds)
        example_indices = np.empty(len(row_indices), np.intp)
        example_indices[is_short_partial] = self._find_nearest_examples(
            X[is_short_partial], ignored_columns=windows.columns
        )
        example_indices[~is_short_partial] = self._find_nearest_examples(
            X[~is_short_partial], ignored_columns=windows.get_window_columns(windows.long_seconds)
        )

        imputed_columns = []
        for seconds in windows.lengths:
            # While even the short window is partial, the example's values get all the weight:
            # a blend of a few seconds with another flow's full window would resemble neither.
            observed_fraction = np.where(
                is_short_partial,
                _MIN_OBSERVED_FRACTION,
                history / windows.get_trained_history(seconds),
            ).clip(_MIN_OBSERVED_FRACTION, 1)
            for column, example_values in self._iter_example_columns(seconds):
                values = rows[column.name].to_numpy().copy()
                values[row_indices] = _interpolate_values(
                    observed=values[row_indices],
                    expected=example_values[example_indices],
                    observed_fraction=observed_fraction,
                    is_count=column.integer,
                )
                imputed_columns.append(pl.Series(column.name, values))

        imputed_history = np.full(rows.height, np.nan, np.float32)
        imputed_history[row_indices] = history
        return rows.with_columns(
            *imputed_columns, pl.Series(IMPUTED_HISTORY_COLUMN, imputed_history)
        )

    def _iter_example_columns(self, seconds: int) -> Iterator[tuple[Column, NDArray]]:
        """Yield each column of a window that the model uses, with its unscaled example values."""
        scalers = {scaler.name: scaler for scaler in self.encoder.numeric_scalers}
        for column in self.windows.get_window_columns(seconds):
            if column.name in scalers:
                scaled = self.benign_examples[:, self.encoder.feature_slices[column.name].start]
                yield column, scalers[column.name].inverse_transform(scaled)

    def _find_nearest_examples(
        self, X: FeatureMatrix, ignored_columns: list[Column]
    ) -> NDArray[np.intp]:
        """Return the index of the nearest example to each row, by weighted Euclidean distance."""
        weights = self.encoder.distance_weights.astype(np.float64)
        for column in ignored_columns:
            if column.name in self.encoder.feature_slices:
                weights[self.encoder.feature_slices[column.name]] = 0
        examples = self.benign_examples * weights
        squared_norms = (examples**2).sum(axis=1)
        nearest = np.empty(len(X), np.intp)
        for block in make_row_slices(len(X), _BLOCK_ROW_COUNT):
            # The row's own squared norm is the same for all examples, so it is omitted.
            distances = squared_norms - 2 * (X[block] * weights) @ examples.T
            # Rounded to float32, so that the batch size cannot change how a tie is broken.
            nearest[block] = distances.astype(np.float32).argmin(axis=1)
        return nearest


def get_imputed_columns(windows: ContextWindows | None, row: dict) -> set[str]:
    """Return the names of the context columns that were imputed in the feature row `row`."""
    history = row.get(IMPUTED_HISTORY_COLUMN, np.nan)
    if windows is None or np.isnan(history):
        return set()
    return {
        column.name
        for seconds in windows.lengths
        if history < windows.get_trained_history(seconds)
        for column in windows.get_window_columns(seconds)
    }


def _interpolate_values(
    observed: NDArray, expected: NDArray, observed_fraction: NDArray, is_count: bool
) -> NDArray:
    """Move `observed` towards `expected` by the unobserved fraction of the window."""
    interpolated = observed + (1 - observed_fraction) * (expected - observed)
    if is_count:
        return interpolated.clip(observed, observed / observed_fraction).round()
    return interpolated
