"""Evaluating rules on rows, exactly or within the rounding error of the stored values."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.distinct import map_distinct_values
from flowvax.schema.formula import evaluate_formula
from flowvax.schema.parsing import blank_to_null, to_number
from flowvax.schema.profile import Profile
from flowvax.schema.profiles.meters import get_meter_rules
from flowvax.schema.protocols import to_protocol_number
from flowvax.schema.rules import MeterRules, Rule
from flowvax.schema.value_ranges import OPERATORS, ValueRange, Values

type Mask = NDArray[np.bool_]

# Published files round real numbers, to as few as six decimals or significant digits.
_RELATIVE_ERROR = 5e-5
_ABSOLUTE_ERROR = 5e-7
# Integers are exact, unless a conversion to float32 has rounded them.
_MAX_FLOAT32_INTEGER = 2**24
_FLOAT32_ERROR = 2.0**-23
# The error of evaluating a formula in float64, with cancellation.
_ARITHMETIC_ERROR = 1e-9
_ABBREVIATED_DIGITS = 3
_UNKNOWN_PROTOCOL = -1


class RuleTable:
    """The columns of `rows` as numbers, converted on first use. Values are taken as exact."""

    def __init__(self, rows: pl.DataFrame, profile: Profile) -> None:
        self._columns = rows.to_dict()
        self._row_count = rows.height
        self.profile = profile
        self.meter = get_meter_rules(profile)
        self._integer_names = {column.name for column in profile.columns if column.integer}
        self._values: dict[str, Values] = {}

    def get_values(self, name: str) -> Values:
        """Return a column, with NaN for what is missing or is not a number."""
        if name not in self._values:
            self._values[name] = self._convert_column(self._columns[name])
        return self._values[name]

    def set_column(self, column: pl.Series) -> None:
        """Replace the column of that name for later formulas."""
        self._columns[column.name] = column
        self._values.pop(column.name, None)

    def get_range(self, name: str) -> ValueRange:
        return ValueRange.from_exact(self.get_values(name))

    def evaluate(self, formula: str) -> ValueRange:
        operators = OPERATORS | {"in": self._match_categories}
        with np.errstate(all="ignore"):
            return evaluate_formula(formula, self.get_range, ValueRange.from_exact, operators)

    def evaluate_condition(self, condition: str) -> Mask:
        """Return where `condition` is certainly true. An empty one is true everywhere."""
        is_true = self.evaluate(condition).low == 1 if condition else True
        return np.broadcast_to(is_true, self._row_count)

    def compute_limits(self, rules: Iterable[Rule]) -> tuple[Values, Values]:
        """Return the greatest lower and the least upper limit of `rules`, or an infinity."""
        lower_limits = [np.full(self._row_count, -np.inf)]
        upper_limits = [np.full(self._row_count, np.inf)]
        for rule in rules:
            if rule.relation in ("<=", ">="):
                limit = self.evaluate(rule.formula).low
                if rule.condition:
                    limit = np.where(self.evaluate_condition(rule.condition), limit, np.nan)
                (lower_limits if rule.relation == ">=" else upper_limits).append(limit)
        return reduce(np.fmax, lower_limits), reduce(np.fmin, upper_limits)

    def find_violations(self, rule: Rule) -> Mask:
        """Return the rows that break `rule`. A missing value breaks none."""
        with np.errstate(invalid="ignore"):
            return self._compare_values(rule) & self.evaluate_condition(rule.condition)

    def is_integer(self, name: str) -> bool:
        return name in self._integer_names

    def _compare_values(self, rule: Rule) -> Mask:
        column = self._columns[rule.column]
        if rule.relation == "is":
            if column.dtype.is_float():
                column = column.fill_nan(None)
            constant = pl.Series([rule.formula]).cast(column.dtype, strict=False)
            return (column != constant).fill_null(False).to_numpy()
        values = self.get_values(rule.column)
        if rule.relation == "is an integer":
            return values - np.floor(values) > 0
        if rule.relation == "is a finite number":
            if column.dtype != pl.String:
                return np.isinf(values)
            return ~np.isfinite(values) & blank_to_null(column).is_not_null().to_numpy()
        actual = ValueRange.from_exact(values) if rule.is_bound else self.get_range(rule.column)
        expected = self.evaluate(rule.formula)
        slack = _ARITHMETIC_ERROR * (1 + np.abs(values))
        if rule.relation == "==" and self.is_integer(rule.column):
            slack += 0.5  # an integer column holds the rounded result
        is_below = actual.high + slack < expected.low
        is_above = actual.low - slack > expected.high
        return {"<=": is_above, ">=": is_below, "==": is_below | is_above}[rule.relation]

    def _match_categories(self, name: str, categories: tuple[str, ...]) -> ValueRange:
        is_match = self._columns[name].cast(pl.String).is_in(categories).fill_null(False)
        return ValueRange.from_exact(is_match.to_numpy())

    def _convert_column(self, column: pl.Series) -> Values:
        if column.name == self.profile.protocol_column:
            # An unrecognized protocol such as ARP is not TCP, but a missing one may be.
            number = to_protocol_number(pl.first()).fill_null(_UNKNOWN_PROTOCOL)
            column = column.to_frame().select(pl.when(pl.first().is_not_null()).then(number))[:, 0]
        elif not column.dtype.is_numeric() and column.dtype != pl.Boolean:
            column = map_distinct_values(column, to_number)
        return column.cast(pl.Float64).to_numpy()


class RoundedRuleTable(RuleTable):
    """A `RuleTable` in which each value stands for all those that could have been rounded to it."""

    def get_range(self, name: str) -> ValueRange:
        values = self.get_values(name)
        if name == self.profile.protocol_column:
            return ValueRange.from_exact(values)
        magnitudes = np.nan_to_num(np.abs(values), posinf=0)
        if self.is_integer(name):
            errors = np.where(magnitudes > _MAX_FLOAT32_INTEGER, _FLOAT32_ERROR * magnitudes, 0)
        else:
            errors = _ABSOLUTE_ERROR + _RELATIVE_ERROR * magnitudes
        errors += self.meter.resolutions.get(name, 0) / 2
        errors += compute_abbreviation_errors(magnitudes, self.meter)
        return ValueRange(values - errors, values + errors)


def compute_abbreviation_errors(values: Values, meter: MeterRules) -> Values:
    """Return the maximum error of the values that a spreadsheet may have saved as 1.17E+08."""
    magnitudes = np.abs(values)
    steps = 10 ** (np.floor(np.log10(magnitudes.clip(1))) + 1 - _ABBREVIATED_DIGITS)
    is_abbreviated = (magnitudes >= meter.abbreviation_threshold) & (magnitudes % steps == 0)
    return np.where(is_abbreviated, steps / 2, 0)
