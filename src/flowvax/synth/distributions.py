"""Histograms of the real and generated values of a column, over the same few bins."""

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.schema.records import Record

_MAX_BINS = 8
_MIN_SIGNIFICANT_DIGITS = 3
_MAX_SIGNIFICANT_DIGITS = 17  # enough to distinguish any two float64 values


class HistogramPair(Record, frozen=True):
    """The name of each bin, and the fractions of the real and of the generated rows in it."""

    bins: tuple[str, ...] = field(name="bins")
    real: tuple[float, ...] = field(name="real")
    generated: tuple[float, ...] = field(name="generated")


def compare_distributions(real: pl.Series, generated: pl.Series) -> HistogramPair:
    """Return the histograms of `real` and `generated`, without the bins that are empty in both."""
    values = pl.concat([real, generated])
    if values.dtype.is_numeric():
        bin_names, bin_indices = _bin_numbers(values)
    else:
        bin_names, bin_indices = _bin_categories(values)
    occupied_bins = np.unique(bin_indices)

    def compute_fractions(indices: NDArray) -> tuple[float, ...]:
        fractions = np.bincount(indices, minlength=len(bin_names)) / len(indices)
        return tuple(fractions[occupied_bins].tolist())

    return HistogramPair(
        bins=tuple(bin_names[index] for index in occupied_bins),
        real=compute_fractions(bin_indices[: len(real)]),
        generated=compute_fractions(bin_indices[len(real) :]),
    )


def _bin_categories(values: pl.Series) -> tuple[list[str], NDArray]:
    """Return the bin names and each row's bin index. Rare categories go into one last bin."""
    text = values.cast(pl.String).fill_null("(missing)").alias("text")
    counts = text.value_counts().sort("count", "text", descending=[True, False])
    names = counts["text"].head(_MAX_BINS - 1).to_list()
    bin_indices = text.replace_strict(names, list(range(len(names))), default=len(names))
    return [*names, "(others)"], bin_indices.to_numpy()


def _bin_numbers(values: pl.Series) -> tuple[list[str], NDArray]:
    """Return the bin names and each row's bin index. Non-finite values go into one last bin."""
    numbers = values.cast(pl.Float64).to_numpy()
    is_finite = np.isfinite(numbers)
    remaining = np.sort(numbers[is_finite])
    ranges: list[tuple[float, float]] = []
    # Each bin takes an equal part of the remaining rows, so a point mass occupies only one bin.
    while len(remaining):
        high = remaining[(len(remaining) - 1) // (_MAX_BINS - len(ranges))]
        ranges.append((remaining[0], high))
        remaining = remaining[np.searchsorted(remaining, high, "right") :]
    upper_edges = [high for _, high in ranges]
    bin_indices = np.where(is_finite, np.searchsorted(upper_edges, numbers), len(ranges))
    return [*_format_ranges(ranges), "(missing)"], bin_indices


def _format_ranges(ranges: list[tuple[float, float]]) -> list[str]:
    """Format `ranges` with the minimum number of significant digits that makes them distinct."""
    for digits in range(_MIN_SIGNIFICANT_DIGITS, _MAX_SIGNIFICANT_DIGITS + 1):
        names = [_format_range(low, high, digits) for low, high in ranges]
        if len(set(names)) == len(names):
            break
    return names


def _format_range(low: float, high: float, digits: int) -> str:
    low_text = _format_number(low, digits)
    high_text = _format_number(high, digits)
    return low_text if low_text == high_text else f"{low_text} to {high_text}"


def _format_number(number: float, digits: int) -> str:
    if 10**digits <= abs(number) < 1e12:  # avoids scientific notation
        return f"{number:,.0f}"
    return f"{number:,.{digits}g}"
