"""Counting missing, infinite and constant values in feature columns."""

from collections import Counter

import polars as pl

from flowvax.schema.profile import Profile


class ColumnQualityAccumulator:
    """Accumulates the data quality issues of each feature of `profile` over batches of rows."""

    def __init__(self, profile: Profile) -> None:
        features = profile.features
        self._numeric_names = [column.name for column in features if column.role == "number"]
        self._infinite_counts: Counter[str] = Counter()
        self._missing_counts: Counter[str] = Counter()
        # Collection stops once a column has two values, which proves that it is not constant.
        self._distinct_values: dict[str, set[object]] = {column.name: set() for column in features}

    def add_rows(self, rows: pl.DataFrame) -> None:
        rows = rows.with_columns(pl.col(self._numeric_names).fill_nan(None))
        for name in self._numeric_names:
            self._infinite_counts[name] += int(rows[name].is_infinite().sum())
        for name, values in self._distinct_values.items():
            self._missing_counts[name] += rows[name].null_count()
            if len(values) < 2:
                values.update(rows[name].unique().head(2))

    @property
    def infinite_counts(self) -> dict[str, int]:
        """The number of infinite values in each column that has any."""
        return {name: count for name, count in self._infinite_counts.items() if count}

    @property
    def missing_counts(self) -> dict[str, int]:
        """The number of null or NaN values in each column that has any."""
        return {name: count for name, count in self._missing_counts.items() if count}

    @property
    def constant_columns(self) -> list[str]:
        """The columns with fewer than two distinct values. A missing value counts as one."""
        return [name for name, values in self._distinct_values.items() if len(values) < 2]
