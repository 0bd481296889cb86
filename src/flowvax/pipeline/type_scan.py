"""Checking the types that a table's first rows suggest against its later rows."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.schema.inference import MIN_TYPE_FRACTION, infer_column
from flowvax.schema.parsing import blank_to_null, to_number
from flowvax.schema.profile import Column
from flowvax.sources.readers.table import Table

MAX_SCANNED_ROWS = 5_000_000
_MAX_EXAMPLES = 100


@dataclass
class _ColumnSummary:
    """What the scanned values of a column have in common. Zeros often stand for no value."""

    nonzero_count: int = 0
    word_count: int = 0
    words: list[str] = field(default_factory=list)
    has_negative: bool = False
    has_fraction: bool = False

    def add_values(self, values: pl.Series) -> None:
        if values.dtype == pl.String:
            text = blank_to_null(values).drop_nulls()
            values = to_number(text)
            # A number with an ambiguous comma is reported when the column is read.
            words = text.filter(values.is_null() & ~text.str.contains(r"^-?[\d.]+,[\d,.]+$"))
            self.word_count += len(words)
            self.words += words.head(_MAX_EXAMPLES - len(self.words)).to_list()
        numbers = values.cast(pl.Float64, strict=False)
        numbers = numbers.filter(numbers.is_finite())
        self.nonzero_count += int((numbers != 0).sum())
        self.has_negative |= bool((numbers < 0).any())
        self.has_fraction |= bool((numbers != numbers.round()).any())

    def revise_column(self, column: Column) -> Column:
        if self.nonzero_count < MIN_TYPE_FRACTION * (self.nonzero_count + self.word_count):
            return infer_column(pl.Series(column.name, self.words))
        return replace(
            column,
            low=None if self.has_negative else column.low,
            integer=column.integer and not self.has_fraction,
        )


# A table is reopened several times with other options, and is scanned only once.
_SUMMARIES: WeakKeyDictionary[Table, dict[str, _ColumnSummary]] = WeakKeyDictionary()


def revise_numeric_columns(table: Table, columns: dict[str, Column]) -> dict[str, Column]:
    """Return `columns`, which the sample suggests are numbers, with the types of the whole table.

    The keys are the names in `table`. An empty column counts as numbers until it has a value.
    """
    if not columns or table.is_sample_whole:
        return columns
    summaries = _SUMMARIES.setdefault(table, {})
    if names := [name for name in columns if name not in summaries]:
        summaries |= {name: _ColumnSummary() for name in names}
        for rows in _read_rows(table, names):
            for name in names:
                summaries[name].add_values(rows[name])
    return {name: summaries[name].revise_column(column) for name, column in columns.items()}


def _read_rows(table: Table, names: Collection[str]) -> Iterator[pl.DataFrame]:
    row_count = 0
    narrow_table = table.skip_columns(set(table.sample.columns) - set(names))
    with suppress(InputError):  # the pass that reads the rows reports it
        for rows in narrow_table.read_batches(names, Counts()):
            yield rows
            row_count += rows.height
            if row_count >= MAX_SCANNED_ROWS:
                break
