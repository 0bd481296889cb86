"""Encoding a column by its position between the limits that the row's other columns set.

A value such as the longest gap of a flow is often at, or very near, such a limit. Binned on its
own, it would fall on either side of the limit; as a position it is valid and keeps that relation.
"""

from copy import replace
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.rule_table import RuleTable, compute_abbreviation_errors
from flowvax.schema.rules import Rule
from flowvax.synth.column_codecs import ColumnCodec, fit_codec

# Positions are rounded, so that those at a limit form one point mass despite rounding errors.
_POSITION_DECIMALS = 9

# A codec, and the bin index of each real row.
type FittedCodec = tuple[ColumnCodec, NDArray]


@dataclass(frozen=True)
class RelativeEncoder:
    """Fits relative codecs to the real rows in `table`, which have these classes and weights."""

    table: RuleTable
    class_indices: NDArray
    row_weights: NDArray

    def select_encoding(self, fitted: FittedCodec, rules: list[Rule], max_bins: int) -> FittedCodec:
        """Return `fitted`, or a relative codec if that reproduces the real values more closely."""
        codec = fitted[0]
        if codec.categories is not None or not any(rule.inputs for rule in rules):
            return fitted
        values = self.table.get_values(codec.name)
        low, high = self.table.compute_limits(rules)
        widths = np.maximum(high - low, 0)
        if not np.isfinite(widths + values).all():
            return fitted
        # An abbreviated value can equal its limit by rounding alone, so a true value is sampled.
        errors = compute_abbreviation_errors(values, self.table.meter)
        smallest, largest = np.clip([values - errors, values + errors], low, low + widths)
        values = np.random.default_rng(0).uniform(smallest, largest)
        positions = np.divide(values - low, widths, out=np.zeros(len(values)), where=widths > 0)
        column = pl.Series(codec.name, positions.clip(0, 1).round(_POSITION_DECIMALS))
        relative = fit_codec(column, self.class_indices, self.row_weights, max_bins)

        absolute_values = _decode_randomly(fitted)
        if codec.divisor_column:
            absolute_values = absolute_values * self.table.get_values(codec.divisor_column).clip(1)
        absolute_error = self._compute_error(absolute_values.clip(low, low + widths), values)
        relative_error = self._compute_error(low + _decode_randomly(relative) * widths, values)
        if relative_error >= absolute_error:
            return fitted
        return replace(relative[0], is_relative=True), relative[1]

    def _compute_error(self, decoded: NDArray, values: NDArray) -> float:
        """Return the mean absolute error on a logarithmic scale."""
        errors = np.abs(np.arcsinh(decoded) - np.arcsinh(values))
        return float(np.average(errors, weights=self.row_weights))


def _decode_randomly(fitted: FittedCodec) -> NDArray:
    codec, bin_indices = fitted
    return codec.decode(bin_indices, np.random.default_rng(0).random(len(bin_indices))).to_numpy()
