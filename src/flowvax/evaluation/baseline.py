"""The distribution of benign traffic, used to detect drift and to explain alerts."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.detectors.arrays import require_condition
from flowvax.features.encoder import Encoder, NumericScaler, OneHotEncoding
from flowvax.schema.records import Record

type _ColumnEncoding = NumericScaler | OneHotEncoding

_MAX_SAMPLE_ROWS = 50_000
_MAX_EXAMPLE_ROWS = 256
_TAIL_FRACTION = 0.005


class FeatureDistribution(Record, frozen=True):
    """The histogram of one column over benign rows.

    Attributes
    ----------
    fractions
        The fraction of rows in each bin. A categorical column has one bin per encoder category. A
        numeric column has the bins that `edges` delimit, then one for missing values.
    edges
        The ascending bin edges of a numeric column.
    low
        The 0.5th percentile of a numeric column, or None if it has no finite values.
    high
        The 99.5th percentile, likewise.
    """

    fractions: tuple[float, ...] = field(name="shares")
    edges: tuple[float, ...] = field(name="edges", default=())
    low: float | None = field(name="low", default=None)
    high: float | None = field(name="high", default=None)

    @classmethod
    def fit(cls, encoding: _ColumnEncoding, column: pl.Series) -> FeatureDistribution:
        """Compute the histogram of `column`. Numeric values are binned at their deciles."""
        edges: tuple[float, ...] = ()
        low = None
        high = None
        if isinstance(encoding, NumericScaler):
            finite_values = column.filter(column.is_finite()).cast(pl.Float64).to_numpy()
            if len(finite_values):
                probabilities = np.linspace(0, 1, 11).clip(_TAIL_FRACTION, 1 - _TAIL_FRACTION)
                quantiles = np.quantile(finite_values, probabilities, method="nearest")
                low, *deciles, high = quantiles.tolist()
                edges = tuple(sorted({*deciles, high}))
        counts = cls(fractions=(), edges=edges).compute_histogram(encoding, column)
        fractions = tuple((counts / counts.sum()).tolist())
        return cls(fractions=fractions, edges=edges, low=low, high=high)

    def count_bins(self, encoding: _ColumnEncoding) -> int:
        if isinstance(encoding, OneHotEncoding):
            return len(encoding.feature_names)
        return len(self.edges) + 2

    def compute_histogram(
        self, encoding: _ColumnEncoding, column: pl.Series, weights: NDArray | None = None
    ) -> NDArray:
        """Return the count, or the sum of `weights`, of the values of `column` in each bin."""
        bin_count = self.count_bins(encoding)
        if isinstance(encoding, OneHotEncoding):
            bin_indices = encoding.get_category_indices(column)
        else:
            values = column.cast(pl.Float64).to_numpy()
            bin_indices = np.where(
                np.isnan(values), bin_count - 1, np.searchsorted(self.edges, values)
            )
        return np.bincount(bin_indices, weights, bin_count)


@dataclass(frozen=True, eq=False)
class BenignBaseline:
    """A summary of the benign rows that set a model's threshold.

    Attributes
    ----------
    distributions
        The distribution of each encoded column, by column name.
    examples
        At most 256 encoded benign rows, of shape (n_examples, n_features).
    """

    distributions: dict[str, FeatureDistribution]
    examples: NDArray[np.float32]

    @classmethod
    def fit(cls, benign_rows: pl.DataFrame, encoder: Encoder) -> BenignBaseline:
        sample = benign_rows.gather_every(1 + benign_rows.height // _MAX_SAMPLE_ROWS)
        example_rows = sample.gather_every(1 + sample.height // _MAX_EXAMPLE_ROWS)
        distributions = {
            encoding.name: FeatureDistribution.fit(encoding, sample[encoding.name])
            for encoding in encoder.column_encodings
        }
        return cls(distributions, encoder.transform(example_rows))

    def validate(self, encoder: Encoder) -> None:
        """Raise InputError unless this baseline, loaded from a file, matches `encoder`."""
        require_condition(len(self.examples), "it has no benign examples")
        for encoding in encoder.column_encodings:
            distribution = self.distributions.get(encoding.name)
            require_condition(
                distribution and len(distribution.fractions) == distribution.count_bins(encoding),
                f"the benign distribution of {encoding.name!r} is missing or has the wrong "
                "number of bins",
            )
