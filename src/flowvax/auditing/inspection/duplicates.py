"""Counting duplicate rows and conflicting labels in bounded memory."""

from typing import NamedTuple

import polars as pl

from flowvax.auditing.labels import IS_ATTACK, IS_BENIGN, IS_UNKNOWN

MAX_KEY_COUNT = 1_000_000


class DuplicateCounts(NamedTuple):
    """The rows whose features repeat an earlier row's, and those that occur under both labels."""

    duplicate_count: int
    conflict_count: int


class DuplicateCounter:
    """Counts the labels of each distinct combination of the columns `feature_names`, by its hash.

    The counts are exact for up to `MAX_KEY_COUNT` distinct rows. Above that, only the hashes that
    are divisible by `sampling_interval` are tracked, and the counts are extrapolated.
    """

    def __init__(self, feature_names: list[str]) -> None:
        self.sampling_interval = 1
        self._feature_names = feature_names
        self._count_tables: list[pl.DataFrame] = []

    def add_rows(self, rows: pl.DataFrame) -> None:
        if not self._feature_names:
            return
        counts = rows.select(
            key=rows.select(self._feature_names).hash_rows(),
            benign=IS_BENIGN.cast(pl.Int64),
            attack=IS_ATTACK.cast(pl.Int64),
            unknown=IS_UNKNOWN.cast(pl.Int64),
        )
        self._count_tables.append(self._select_sampled_keys(counts))
        # Compacting only at twice the limit amortizes its cost.
        if sum(table.height for table in self._count_tables) > 2 * MAX_KEY_COUNT:
            self._compact_tables()

    def compute_counts(self) -> DuplicateCounts:
        if not self._count_tables:
            return DuplicateCounts(duplicate_count=0, conflict_count=0)
        labelled_count = pl.col("benign") + pl.col("attack")
        has_conflict = (pl.col("benign") > 0) & (pl.col("attack") > 0)
        totals = self._merge_tables().select(
            duplicates=(labelled_count + pl.col("unknown") - 1).sum(),
            conflicts=labelled_count.filter(has_conflict).sum(),
        )
        return DuplicateCounts(
            duplicate_count=totals["duplicates"].item() * self.sampling_interval,
            conflict_count=totals["conflicts"].item() * self.sampling_interval,
        )

    def _compact_tables(self) -> None:
        counts = self._merge_tables()
        while counts.height > MAX_KEY_COUNT:
            self.sampling_interval *= 2
            counts = self._select_sampled_keys(counts)
        self._count_tables = [counts]

    def _merge_tables(self) -> pl.DataFrame:
        return pl.concat(self._count_tables).group_by("key").sum()

    def _select_sampled_keys(self, counts: pl.DataFrame) -> pl.DataFrame:
        return counts.filter(pl.col("key") % self.sampling_interval == 0)
