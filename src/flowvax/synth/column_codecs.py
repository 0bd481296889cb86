"""Encoding a column for the GAN as a bin index, and decoding it with a position in the bin.

Flow columns mix point masses (0 bytes, port 443) with long tails, which one continuous output
models badly. So each frequent value gets its own bin, and the other values are binned by quantile.
"""

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.detectors.arrays import require_condition
from flowvax.schema.records import Record

_MAX_CATEGORIES = 2_000
_QUANTILES_PER_BIN = 9
# A value that is rare overall is still a point mass if it is this frequent within one class.
_MIN_FRACTION_IN_CLASS = 0.3
_MIN_COUNT_IN_CLASS = 5

# The quantiles of a bin: one for a point mass, and none for missing values.
type Bin = tuple[float, ...]


class ColumnCodec(Record, frozen=True):
    """The bins of one column.

    For a categorical column, the numbers in `bins` are indices into `categories`. If
    `divisor_column` is set, they are ratios to that column, which keeps byte counts consistent with
    packet counts. If `is_relative`, they are positions, from 0 to 1, between the limits that the
    rules and the row's other columns set.
    """

    name: str = field(name="name")
    bins: tuple[Bin, ...] = field(name="bins")
    categories: tuple[str, ...] | None = field(name="values", default=None)
    divisor_column: str = field(name="per", default="")
    is_relative: bool = field(name="relative", default=False)

    def __post_init__(self) -> None:
        require_condition(self.bins, f"column {self.name!r} has no bins")
        if self.categories is not None:
            indices = (index for quantiles in self.bins for index in quantiles)
            require_condition(
                all(0 <= index < len(self.categories) for index in indices),
                f"column {self.name!r} has a bin outside its {len(self.categories)} categories",
            )

    def decode(self, bin_indices: NDArray, positions: NDArray) -> pl.Series:
        """Return the value at each of `positions`, from 0 to 1, in the corresponding bin."""
        numbers = np.full(len(bin_indices), np.nan)
        for bin_index, quantiles in enumerate(self.bins):
            if quantiles:
                is_in_bin = bin_indices == bin_index
                levels = np.linspace(0, 1, len(quantiles))
                numbers[is_in_bin] = np.interp(positions[is_in_bin], levels, quantiles)
        column = pl.Series(self.name, numbers, nan_to_null=True)
        if self.categories is None:
            return column
        categories = pl.Series(self.name, self.categories, pl.String)
        return categories.gather(column.round().cast(pl.Int64))


def fit_codec(
    column: pl.Series,
    class_indices: NDArray,
    row_weights: NDArray,
    max_bins: int,
    divisor: pl.Series | None = None,
) -> tuple[ColumnCodec, NDArray]:
    """Return the codec of `column`, and the encoded value of each row.

    The encoded value is a bin index. If `max_bins` is 0, there is a single bin, and the encoded
    value is the position in it, from 0 to 1.
    """
    categories = None
    if column.dtype == pl.String:
        categories, column = _encode_categories(column)
    numbers = column.cast(pl.Float64).to_numpy()
    if divisor is not None:
        numbers = numbers / np.maximum(divisor.fill_null(1).to_numpy(), 1)

    is_finite = np.isfinite(numbers)
    bins: list[Bin]
    if not is_finite.any():
        bins = [()]
        encoded = np.zeros(len(numbers))
    elif max_bins:
        bins, bin_indices = _fit_bins(
            numbers[is_finite], class_indices[is_finite], row_weights[is_finite], max_bins
        )
        encoded = np.full(len(numbers), len(bins))  # the index of the bin for missing values
        encoded[is_finite] = bin_indices
        if not is_finite.all():
            bins.append(())
    else:
        low = numbers[is_finite].min().item()
        high = numbers[is_finite].max().item()
        bins = [(low, high)]
        encoded = np.where(is_finite, numbers - low, 0) / (high - low or 1)

    divisor_column = "" if divisor is None else divisor.name
    return ColumnCodec(column.name, tuple(bins), categories, divisor_column), encoded


def _encode_categories(column: pl.Series) -> tuple[tuple[str, ...], pl.Series]:
    """Return the most frequent categories, and the index of each row's category among them."""
    counts = column.drop_nulls().alias("value").value_counts()
    values = counts.sort("count", "value", descending=True)["value"]
    # Categories beyond the limit are mapped onto the less frequent half of those that are kept.
    indices = np.arange(len(values))
    half = _MAX_CATEGORIES // 2
    indices[_MAX_CATEGORIES:] = half + indices[_MAX_CATEGORIES:] % half
    encoded = column.replace_strict(values, indices, default=None, return_dtype=pl.Float64)
    return tuple(values[:_MAX_CATEGORIES]), encoded


def _fit_bins(
    numbers: NDArray, class_indices: NDArray, row_weights: NDArray, max_bins: int
) -> tuple[list[Bin], NDArray]:
    """Return the bins of the finite `numbers`, and the bin index of each."""
    value_indices = np.unique(numbers, return_inverse=True)[1]
    frequencies = np.bincount(value_indices, row_weights) / row_weights.sum()
    is_point_mass = _select_point_masses(value_indices, class_indices, frequencies, max_bins)

    # The remaining bins divide a mass that is half rows and half distinct values, so that a sparse
    # tail does not become one wide bin.
    row_mass = np.where(is_point_mass, 0, frequencies)
    point_mass_count = int(is_point_mass.sum())
    value_mass = ~is_point_mass / max(len(frequencies) - point_mass_count, 1)
    mass = row_mass / (row_mass.sum() or 1) + value_mass
    midpoints = (mass.cumsum() - mass / 2) / 2
    range_ids = (midpoints * (max_bins - point_mass_count)).astype(int)

    point_mass_ids = max_bins + np.arange(len(frequencies))
    bin_ids = np.where(is_point_mass, point_mass_ids, range_ids)
    bin_indices = np.unique(bin_ids, return_inverse=True)[1][value_indices]
    bins = [_compute_quantiles(numbers[bin_indices == i]) for i in range(bin_indices.max() + 1)]
    return bins, bin_indices


def _select_point_masses(
    value_indices: NDArray, class_indices: NDArray, frequencies: NDArray, max_bins: int
) -> NDArray[np.bool_]:
    """Return whether each distinct value gets its own bin."""
    if len(frequencies) <= max_bins:
        return np.ones(len(frequencies), bool)
    class_count = class_indices.max() + 1
    pairs, pair_counts = np.unique(value_indices * class_count + class_indices, return_counts=True)
    pair_values, pair_classes = np.divmod(pairs, class_count)
    class_sizes = np.bincount(class_indices)
    min_counts = np.maximum(_MIN_FRACTION_IN_CLASS * class_sizes[pair_classes], _MIN_COUNT_IN_CLASS)
    priorities = frequencies.copy()
    priorities[pair_values[pair_counts >= min_counts]] += 1

    # Point masses use at most two thirds of the bins, and each needs a quarter of a bin's mass.
    candidates = np.argsort(-priorities, kind="stable")[: max_bins * 2 // 3]
    is_point_mass = np.zeros(len(frequencies), bool)
    is_point_mass[candidates] = priorities[candidates] > 0.25 / max_bins
    return is_point_mass


def _compute_quantiles(numbers: NDArray) -> Bin:
    quantile_count = _QUANTILES_PER_BIN if np.ptp(numbers) else 1
    return tuple(np.quantile(numbers, np.linspace(0, 1, quantile_count)).tolist())
