"""Decimal commas and digit grouping, where the numbers in a file determine their meaning."""

from copy import replace
from dataclasses import dataclass

import polars as pl

_MIN_MATCHING_FRACTION = 0.9
_IPV4_ADDRESS = r"^\s*(\d{1,3}\.){3}\d{1,3}\s*$"
_NUMBER_WITH_COMMA = r"^[-\d\s.]+,\d"


@dataclass(frozen=True)
class NumberFormat:
    """The separators with which the numbers in `columns` are written."""

    decimal_separator: str = "."
    group_separator: str = ","
    columns: tuple[str, ...] = ()

    def match_numbers(self, cells: pl.Expr) -> pl.Expr:
        """Return whether each of `cells` is a number in this format. Spaces also group digits."""
        grouped_digits = rf"[1-9]\d{{0,2}}([{self.group_separator}\p{{Zs}}]\d{{3}})+"
        fraction = rf"[{self.decimal_separator}]\d+"
        return cells.str.contains(rf"^\s*-?(\d+|{grouped_digits})({fraction})?([eE][-+]?\d+)?\s*$")

    def normalize_numbers(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rewrite the numbers in `columns` with decimal points and no grouping, still as text."""
        if not self.columns:
            return rows
        cells = pl.col(self.columns)
        ungrouped = cells.str.replace_all(rf"[{self.group_separator}\s]", "")
        normalized = ungrouped.str.replace(self.decimal_separator, ".", literal=True)
        is_number = self.match_numbers(cells)
        return rows.with_columns(pl.when(is_number).then(normalized).otherwise(cells))


_DECIMAL_POINT_FORMAT = NumberFormat(decimal_separator=".", group_separator=",")
_DECIMAL_COMMA_FORMAT = NumberFormat(decimal_separator=",", group_separator=".")


def detect_number_format(sample: pl.DataFrame) -> NumberFormat:
    """Return the number format of the text columns of `sample`.

    A comma is interpreted only if some number is valid in exactly one format, which 1,234 is not.
    """
    sample = sample.select(column for column in sample if column.count())
    if not any(column.str.contains(_NUMBER_WITH_COMMA).any() for column in sample):
        return NumberFormat()
    cells = pl.all()
    has_comma = cells.str.contains(",", literal=True)
    for candidate, alternative in (
        (_DECIMAL_COMMA_FORMAT, _DECIMAL_POINT_FORMAT),
        (_DECIMAL_POINT_FORMAT, _DECIMAL_COMMA_FORMAT),
    ):
        is_match = candidate.match_numbers(cells) & ~cells.str.contains(_IPV4_ADDRESS)
        is_unambiguous = is_match & has_comma & ~alternative.match_numbers(cells)
        fractions = sample.select(is_match.mean()).row(0, named=True)
        has_unambiguous_number = sample.select(is_unambiguous.any()).row(0, named=True)
        columns = tuple(name for name in fractions if fractions[name] >= _MIN_MATCHING_FRACTION)
        if any(has_unambiguous_number[name] for name in columns):
            return replace(candidate, columns=columns)
    return NumberFormat()
