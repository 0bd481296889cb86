"""The column that marks the rows of `synth`, and the selection of real or synthetic rows by it."""

from collections.abc import Iterable
from typing import Literal

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.schema.column_names import normalize_name

type RowOrigin = Literal["real", "synthetic"]

MARKER_COLUMN = "flowvax_synthetic"
# After a concatenation with real rows, libraries write the value 1 in any of these ways.
_MARKER_PATTERN = r"(?i)^\s*(1([.,]0*)?|true)\s*$"

_SKIPPED_SYNTHETIC_ROWS = CounterKey(
    "synthetic rows",
    CounterCategory.SKIPPED_LINE,
    "{count:,} rows are synthetic, so they were kept out of every test and calibration set.",
)
_SELECTED_SYNTHETIC_ROWS = CounterKey(
    "selected synthetic rows",
    CounterCategory.NOTICE,
    "The figures and thresholds from these {count:,} synthetic rows do not hold for real traffic. "
    "Calibrate and evaluate on real rows that the generator never saw.",
)


def find_marker_column(names: Iterable[str]) -> str | None:
    """Return the one of `names` that spells `MARKER_COLUMN`, if there is one."""
    expected = normalize_name(MARKER_COLUMN)
    return next((name for name in names if normalize_name(name) == expected), None)


def match_origin(
    rows: pl.DataFrame, marker_column: str | None, origin: RowOrigin, counts: Counts
) -> pl.Series:
    """Return whether each of `rows` has this `origin`, and add the synthetic ones to `counts`."""
    is_synthetic = pl.repeat(False, rows.height, eager=True)
    if marker_column is not None:
        is_synthetic = rows[marker_column].cast(pl.String).str.contains(_MARKER_PATTERN)
        is_synthetic = is_synthetic.fill_null(False)
    key = _SKIPPED_SYNTHETIC_ROWS if origin == "real" else _SELECTED_SYNTHETIC_ROWS
    counts[key] += int(is_synthetic.sum())
    return ~is_synthetic if origin == "real" else is_synthetic


def merge_origin_counts(part_counts: Iterable[Counts]) -> Counts:
    """Add up the counts of passes that together read the rows of every origin."""
    counts = sum(part_counts, Counts())
    del counts[_SKIPPED_SYNTHETIC_ROWS]
    del counts[_SELECTED_SYNTHETIC_ROWS]
    return counts
