"""Encoding of table columns as the float32 feature matrix that every detector takes."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from unicodedata import normalize

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.schema.distinct import factorize_column
from flowvax.schema.parsing import NULL_TOKENS
from flowvax.schema.profile import Column
from flowvax.schema.records import Record

type FeatureMatrix = NDArray[np.float32]

MAX_CATEGORIES = 32
# Training values are scaled to [0, 1]. Values outside that range are clipped to these limits.
SCALED_VALUE_LIMITS = (-4.0, 5.0)

_SCALED_NEGATIVE_INFINITY = -0.25
_SCALED_POSITIVE_INFINITY = 1.25
_MAX_COMMON_PORTS = 16
# A change of category moves two features by 1 each, which unweighted would outweigh any number.
_CATEGORY_DISTANCE_WEIGHT = 0.4
# A count above its limit is encoded as this step, plus 1 for each factor of 10. With this weight,
# the step is about as long as the distance of the most unusual flows from normal ones.
_LIMIT_STEP = 0.3
_LIMIT_DISTANCE_WEIGHT = 6.0
_MAX_MAGNITUDE = 1e30  # keeps intermediate values finite in float32
_LINEAR_THRESHOLD_QUANTILE = 0.05
# Fractions are scaled linearly, but short durations need a log scale although they are below 1.
_MIN_LINEAR_COLUMN_THRESHOLD = 1e-3
_MAX_QUANTILE_SAMPLE_SIZE = 50_000
_OTHER_VALUE_NAME = "another value"


class NumericScaler(Record, frozen=True, omit_defaults=True):
    """The encoding of one numeric column: a symmetric log transform, then min-max scaling.

    The first feature is the scaled value. It is followed by a missing-value indicator if
    `has_missing_values`, and by one-hot features if there are `common_values`.

    Attributes
    ----------
    name
        The column name.
    linear_threshold
        The magnitude below which the log transform is about linear. With 0, there is no log
        transform.
    offset
        The minimum training value, after the log transform.
    value_range
        The range of the training values, after the log transform.
    fill_value
        The scaled value that replaces a missing value.
    has_missing_values
        Whether the training column had missing values.
    common_values
        For a port column, the most frequent ports. Each has a one-hot feature, and one more feature
        covers all other ports.
    limit
        If not None, the scaled value is instead 0 up to this limit, and grows with the logarithm of
        the value above it. Format 1 has no such key, so None is not stored.
    """

    name: str = field(name="name")
    linear_threshold: float = field(name="knee")
    offset: float = field(name="low")
    value_range: float = field(name="span")
    fill_value: float = field(name="fill")
    has_missing_values: bool = field(name="was_missing")
    common_values: tuple[float, ...] = field(name="common")
    limit: float | None = field(name="limit", default=None)

    def __post_init__(self) -> None:
        if self.limit is not None and not self.limit > 0:
            raise InputError(f"the limit of {self.name!r} must be positive, got {self.limit:g}")
        if self.value_range <= 0 or self.linear_threshold < 0:
            raise InputError(
                f"the scale of {self.name!r} is not positive: value_range is "
                f"{self.value_range:g}, and linear_threshold is {self.linear_threshold:g}"
            )

    @property
    def feature_names(self) -> list[str]:
        names = [self.name]
        if self.has_missing_values:
            names.append(f"{self.name} is missing")
        if self.common_values:
            names += [f"{self.name} is {value:g}" for value in self.common_values]
            names.append(f"{self.name} is {_OTHER_VALUE_NAME}")
        return names

    def transform(self, values: NDArray) -> NDArray[np.float32]:
        """Scale `values`, and clip the result to `SCALED_VALUE_LIMITS`."""
        if self.limit is not None:
            excess = np.log10(np.maximum(values / self.limit, 1))
            scaled = excess + _LIMIT_STEP * (values > self.limit)
            return scaled.clip(*SCALED_VALUE_LIMITS).astype(np.float32)
        log_values = _apply_symmetric_log(values, self.linear_threshold)
        return ((log_values - self.offset) / self.value_range).clip(*SCALED_VALUE_LIMITS)

    def inverse_transform(self, scaled: NDArray) -> NDArray[np.float64]:
        """Convert `scaled` values back to the units of the column."""
        if self.limit is not None:
            return self.limit * 10 ** np.maximum(np.asarray(scaled, np.float64) - _LIMIT_STEP, 0)
        log_values = np.asarray(scaled, np.float64) * self.value_range + self.offset
        if not self.linear_threshold:
            return log_values
        return np.sign(log_values) * np.expm1(np.abs(log_values)) * self.linear_threshold

    def write_features(self, column: pl.Series, out: FeatureMatrix) -> None:
        """Encode `column` into `out`, of shape (n_rows, len(feature_names))."""
        values = column.cast(pl.Float64).to_numpy()
        out[:, 0] = self.transform(values)
        if self.has_missing_values:
            out[:, 1] = np.isnan(values)
        if self.common_values:
            matches = (values == np.array(self.common_values)[:, None]).T
            out[:, -1 - len(self.common_values) : -1] = matches
            out[:, -1] = ~matches.any(axis=1)
        is_finite = np.isfinite(values)
        if not is_finite.all():
            non_finite = values[~is_finite]
            infinities = np.where(
                non_finite > 0, _SCALED_POSITIVE_INFINITY, _SCALED_NEGATIVE_INFINITY
            )
            out[~is_finite, 0] = np.where(np.isnan(non_finite), self.fill_value, infinities)


class OneHotEncoding(Record, frozen=True):
    """The encoding of one categorical column.

    Attributes
    ----------
    name
        The column name.
    values
        The most frequent normalized categories; "" is a missing value. Each has one feature, and a
        last feature covers all other categories.
    """

    name: str = field(name="name")
    values: tuple[str, ...] = field(name="values")

    @property
    def has_missing_values(self) -> bool:
        return "" in self.values

    @property
    def feature_names(self) -> list[str]:
        categories = (*self.values, _OTHER_VALUE_NAME)
        return [f"{self.name} is {category or 'missing'}" for category in categories]

    def get_category_indices(self, column: pl.Series) -> NDArray[np.int32]:
        """Return each row's index in `values`, or `len(values)` for any other category."""
        distinct_values, inverse_indices = factorize_column(column)
        index_by_category = {category: index for index, category in enumerate(self.values)}
        other_index = len(index_by_category)
        category_indices = [
            index_by_category.get(normalize_category(value or ""), other_index)
            for value in distinct_values
        ]
        return np.array(category_indices, np.int32)[inverse_indices]

    def write_features(self, column: pl.Series, out: FeatureMatrix) -> None:
        """Encode `column` into `out`, of shape (n_rows, len(feature_names))."""
        feature_indices = np.arange(out.shape[1], dtype=np.int32)
        out.T[:] = self.get_category_indices(column) == feature_indices[:, None]


class Encoder(Record, frozen=True, dict=True):
    """The encodings of all feature columns. Fit it on training rows only.

    Its output is finite for any input. Numeric columns come first, then categorical columns.
    """

    numeric_scalers: tuple[NumericScaler, ...] = field(name="numbers")
    one_hot_encodings: tuple[OneHotEncoding, ...] = field(name="categories")

    @classmethod
    def fit(
        cls, rows: pl.DataFrame, columns: list[Column], limits: Mapping[str, float] | None = None
    ) -> Encoder:
        """Fit an encoding to each of `columns` whose role is "number" or "category".

        A column that is named in `limits` is encoded by how far it exceeds its limit.
        """
        numeric_scalers = []
        one_hot_encodings = []
        # Sorted, so that the column order of the input does not change the model.
        for column in sorted(columns, key=lambda column: column.name.lower()):
            if limits and column.name in limits:
                numeric_scalers.append(_create_limit_scaler(column.name, limits[column.name]))
            elif column.role == "number":
                is_port = column.unit == "port"
                numeric_scalers.append(_fit_numeric_scaler(rows[column.name], is_port))
            elif column.role == "category":
                one_hot_encodings.append(_fit_one_hot_encoding(rows[column.name]))
        return cls(tuple(numeric_scalers), tuple(one_hot_encodings))

    @property
    def column_encodings(self) -> tuple[NumericScaler | OneHotEncoding, ...]:
        return (*self.numeric_scalers, *self.one_hot_encodings)

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for encoding in self.column_encodings for name in encoding.feature_names]

    @cached_property
    def feature_slices(self) -> dict[str, slice]:
        """The feature indices of each input column, by column name."""
        slices = {}
        start = 0
        for encoding in self.column_encodings:
            stop = start + len(encoding.feature_names)
            slices[encoding.name] = slice(start, stop)
            start = stop
        return slices

    @property
    def distance_weights(self) -> NDArray[np.float32]:
        """The weight of each feature in a distance between rows, of shape (n_features,)."""
        weights = np.full(len(self.feature_names), _CATEGORY_DISTANCE_WEIGHT, np.float32)
        for scaler in self.numeric_scalers:
            weight = 1 if scaler.limit is None else _LIMIT_DISTANCE_WEIGHT
            weights[self.feature_slices[scaler.name].start] = weight
        return weights

    def select_columns(self, names: Collection[str]) -> Encoder:
        """Return an encoder of only the columns in `names`."""
        return Encoder(
            tuple(scaler for scaler in self.numeric_scalers if scaler.name in names),
            tuple(encoding for encoding in self.one_hot_encodings if encoding.name in names),
        )

    def transform(self, rows: pl.DataFrame) -> FeatureMatrix:
        """Return a matrix of shape (n_rows, n_features), column-major for the kernels."""
        matrix = np.empty((rows.height, len(self.feature_names)), np.float32, order="F")
        feature_slices = self.feature_slices.values()
        for encoding, features in zip(self.column_encodings, feature_slices, strict=True):
            encoding.write_features(rows[encoding.name], matrix[:, features])
        return matrix


def normalize_category(value: str) -> str:
    """Return the canonical form of a category: "TCP " is "tcp", "6.0" is "6", and null is ""."""
    text = normalize("NFKC", value).strip().lower()
    if text in NULL_TOKENS:
        return ""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def _apply_symmetric_log(values: NDArray, linear_threshold: float) -> NDArray[np.float32]:
    """Return sign(x) * log(1 + |x| / `linear_threshold`), or x if the threshold is 0."""
    with np.errstate(over="ignore"):
        ratios = (values / (linear_threshold or 1.0)).astype(np.float32)
    ratios = ratios.clip(-_MAX_MAGNITUDE, _MAX_MAGNITUDE)
    if not linear_threshold:
        return ratios
    return np.copysign(np.log(1 + np.abs(ratios)), ratios)


def _create_limit_scaler(name: str, limit: float) -> NumericScaler:
    return NumericScaler(
        name=name,
        linear_threshold=0.0,
        offset=0.0,
        value_range=1.0,
        fill_value=0.0,
        has_missing_values=False,
        common_values=(),
        limit=limit,
    )


def _fit_numeric_scaler(column: pl.Series, is_port: bool) -> NumericScaler:
    values = column.cast(pl.Float64).to_numpy()
    finite_values = values[np.isfinite(values)]
    has_missing_values = bool(np.isnan(values).any())
    if not len(finite_values):
        return NumericScaler(
            name=column.name,
            linear_threshold=1.0,
            offset=0.0,
            value_range=1.0,
            fill_value=0.0,
            has_missing_values=has_missing_values,
            common_values=(),
        )
    sample = finite_values[:: 1 + len(finite_values) // _MAX_QUANTILE_SAMPLE_SIZE]
    extremes = np.array([finite_values.min(), finite_values.max()])
    linear_threshold = _choose_linear_threshold(sample, max_magnitude=np.abs(extremes).max())
    statistics = _apply_symmetric_log(np.append(extremes, np.median(sample)), linear_threshold)
    minimum, maximum, median = statistics.tolist()
    value_range = (maximum - minimum) or 1.0
    return NumericScaler(
        name=column.name,
        linear_threshold=linear_threshold,
        offset=minimum,
        value_range=value_range,
        fill_value=(median - minimum) / value_range,
        has_missing_values=has_missing_values,
        common_values=_find_common_ports(sample) if is_port else (),
    )


def _choose_linear_threshold(sample: NDArray, max_magnitude: float) -> float:
    """Return a low quantile of the nonzero magnitudes, or 0 for a column of fractions."""
    magnitudes = np.abs(sample[sample != 0])
    threshold = 1.0
    if len(magnitudes):
        threshold = float(np.quantile(magnitudes, _LINEAR_THRESHOLD_QUANTILE))
    if max_magnitude <= 1 and threshold >= _MIN_LINEAR_COLUMN_THRESHOLD:
        return 0.0
    return threshold


def _find_common_ports(sample: NDArray) -> tuple[float, ...]:
    ports, counts = np.unique(sample, return_counts=True)
    by_frequency = np.argsort(-counts, kind="stable")
    return tuple(ports[by_frequency[:_MAX_COMMON_PORTS]].tolist())


def _fit_one_hot_encoding(column: pl.Series) -> OneHotEncoding:
    value_counts = column.cast(pl.String).fill_null("").alias("value").value_counts()
    counts: Counter[str] = Counter()
    for value, count in value_counts.rows():
        counts[normalize_category(value)] += count
    by_frequency = sorted(counts, key=lambda category: (-counts[category], category))
    return OneHotEncoding(column.name, tuple(by_frequency[:MAX_CATEGORIES]))
