"""Converts intervals of column values to bounds on encoded features, for bounding a score."""

import numpy as np
import polars as pl

from flowvax.adversarial.intervals import Interval
from flowvax.features.encoder import (
    SCALED_VALUE_LIMITS,
    Encoder,
    FeatureMatrix,
    NumericScaler,
    OneHotEncoding,
)

_ROUNDING_MARGIN = np.float32(1e-6)


def compute_feature_bounds(
    encoder: Encoder, rows: pl.DataFrame, intervals: dict[str, Interval]
) -> tuple[FeatureMatrix, FeatureMatrix]:
    """Return the lower and upper bounds of the encoded `rows`, each (n_rows, n_features).

    `intervals` has the per-row range of each column that can vary. The other columns keep their
    values in `rows`.
    """
    low = encoder.transform(rows)
    high = low.copy(order="F")
    for encoding in encoder.column_encodings:
        interval = intervals.get(encoding.name)
        if interval is None:
            continue
        features = encoder.feature_slices[encoding.name]
        if isinstance(encoding, NumericScaler):
            _bound_number(encoding, interval, low[:, features], high[:, features])
        else:
            _bound_category(encoding, interval, low[:, features], high[:, features])
    return low, high


def _bound_number(
    scaler: NumericScaler, interval: Interval, low: FeatureMatrix, high: FeatureMatrix
) -> None:
    """Write the bounds of a scaled value, and of the 0/1 indicators that follow it."""
    min_value, max_value = SCALED_VALUE_LIMITS
    # Missing and infinite values have special encodings, so they get the full range.
    is_numeric = (interval.low < np.inf) & (interval.high > -np.inf)
    low[:, 0] = np.where(is_numeric, scaler.transform(interval.low) - _ROUNDING_MARGIN, min_value)
    high[:, 0] = np.where(is_numeric, scaler.transform(interval.high) + _ROUNDING_MARGIN, max_value)
    low[:, 1:] = 0
    high[:, 1:] = 1 if scaler.common_values else ~is_numeric[:, None]


def _bound_category(
    encoding: OneHotEncoding, interval: Interval, low: FeatureMatrix, high: FeatureMatrix
) -> None:
    """Write the bounds of one-hot features. An interval holds numeric codes, or is NaN for any."""
    codes = pl.Series([*encoding.values, ""]).cast(pl.Float64, strict=False).to_numpy()
    is_excluded = (codes < interval.low[:, None]) | (codes > interval.high[:, None])
    # The range of a code starts at the row's own value, so a range of one value is unchanged.
    can_change = interval.low != interval.high
    low[can_change] = 0
    high[can_change] = ~is_excluded[can_change]
