"""Counting the rows that break each rule of a profile."""

from collections import Counter

import numpy as np
import polars as pl
from msgspec import field

from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.schema.profile import Profile
from flowvax.schema.records import Record
from flowvax.schema.rules import Rule
from flowvax.schema.validity import RuleChecker


class BrokenRule(Record, frozen=True):
    """A `rule` of `column`, the number of `rows` that break it, and the index of the first."""

    column: str = field(name="column")
    rule: str = field(name="rule")
    rows: int = field(name="rows")
    first_row: int = field(name="first_row")


class RuleViolationCounter:
    """Accumulates the violations of the rules of `profile` over batches of rows."""

    def __init__(self, profile: Profile) -> None:
        self.invalid_count = 0
        self._profile = profile
        self._row_counts = Counter[Rule]()
        self._first_rows: dict[Rule, int] = {}

    def add_rows(self, rows: pl.DataFrame) -> None:
        violations = RuleChecker(rows, self._profile).check_all_rules()
        if not violations:
            return
        self.invalid_count += int(np.any(list(violations.values()), axis=0).sum())
        row_indices = rows[ROW_INDEX_COLUMN].to_numpy()
        for rule, is_broken in violations.items():
            self._row_counts[rule] += int(is_broken.sum())
            first_row = int(row_indices[is_broken].min())
            self._first_rows[rule] = min(first_row, self._first_rows.get(rule, first_row))

    @property
    def broken_rules(self) -> list[BrokenRule]:
        """The rules that any row breaks, the most frequently broken first."""
        return [
            BrokenRule(rule.column, str(rule), row_count, self._first_rows[rule])
            for rule, row_count in self._row_counts.most_common()
        ]
