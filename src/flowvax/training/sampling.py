"""A single-pass stratified sample that keeps rare attack types, in bounded memory."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import polars as pl

from flowvax.evaluation.weights import WEIGHT_COLUMN
from flowvax.features.encoder import MAX_CATEGORIES
from flowvax.pipeline.sampling import RANDOM_KEY, compute_random_keys, copy_rows
from flowvax.schema.labels import (
    ATTACK_TYPE_COLUMN,
    FAMILY_COLUMN,
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
    ParsedLabel,
)
from flowvax.schema.profile import Column

MAX_DEFAULT_CAPACITY = 500_000
# The limit on rows times columns. A categorical column counts as several, as it is one-hot encoded.
_MAX_CELLS = 50_000_000
_CELLS_PER_CATEGORICAL_COLUMN = MAX_CATEGORIES // 4
_ATTACK_CAPACITY_FRACTION = 0.25
_COMPACTION_FACTOR = 1.5  # compact the buffer when it holds this multiple of the capacity
_STRATUM_COLUMNS = [LABEL_CLASS_COLUMN, FAMILY_COLUMN, ATTACK_TYPE_COLUMN]
_RANK_IN_STRATUM = pl.col(RANDOM_KEY).rank("ordinal").over(_STRATUM_COLUMNS)
_LABEL_CLASS_DESCRIPTIONS = {"benign": "benign", "unknown": "unlabelled", "attack": "attack"}


def compute_default_capacity(columns: Sequence[Column]) -> int:
    """Return the default number of sampled rows for a table with these `columns`."""
    cells_per_row = sum(
        _CELLS_PER_CATEGORICAL_COLUMN if column.role == "category" else 1 for column in columns
    )
    return min(MAX_DEFAULT_CAPACITY, _MAX_CELLS // cells_per_row)


class StratifiedReservoirSampler:
    """Samples about `capacity` rows, uniformly within the benign rows and within each attack type.

    Attacks get a quarter of the capacity, plus any that benign rows leave unused. Attack types
    divide it equally, so every row of a rare type is kept. Rows with an unknown label are kept only
    while no row has a known label.

    Each stratum keeps the rows with the lowest random keys, and its quota never increases. The
    result therefore does not depend on the order of batches, or on merging partial samples.

    Attributes
    ----------
    stratum_counts
        The number of rows added so far, by label.
    """

    def __init__(self, capacity: int, seed: int = 0) -> None:
        self.capacity = capacity
        self.seed = seed
        self.stratum_counts: Counter[ParsedLabel] = Counter()
        self._buffer: list[pl.DataFrame] = []
        # For each stratum that has filled its quota, the highest random key that was kept.
        self._max_keys: pl.DataFrame | None = None

    def add_batch(self, rows: pl.DataFrame) -> None:
        for *stratum, count in rows.group_by(_STRATUM_COLUMNS).len().rows():
            self.stratum_counts[ParsedLabel(*stratum)] += count
        self._buffer_rows(rows.with_columns(compute_random_keys(rows, self.seed)))

    def get_state(self) -> dict[str, Any]:
        self._compact_buffer()
        return {"stratum_counts": list(self.stratum_counts.items()), "buffer": self._buffer}

    def merge_state(self, state: dict[str, Any]) -> None:
        for stratum, count in state["stratum_counts"]:
            self.stratum_counts[ParsedLabel(*stratum)] += count
        for rows in state["buffer"]:
            self._buffer_rows(rows)

    @property
    def is_complete(self) -> bool:
        """Whether every row is kept, apart from those counted by `excluded_unknown_count`."""
        quotas = self._compute_quotas()
        return all(
            count <= quotas[stratum]
            for stratum, count in self.stratum_counts.items()
            if quotas[stratum]
        )

    @property
    def excluded_unknown_count(self) -> int:
        """The number of rows with an unknown label that were dropped because others have labels."""
        quotas = self._compute_quotas()
        return sum(count for stratum, count in self.stratum_counts.items() if not quotas[stratum])

    def get_sample(self) -> pl.DataFrame:
        """Return the sampled rows in input order.

        Unless `is_complete`, they have a WEIGHT_COLUMN of integers that sum to each stratum's
        count.
        """
        self._compact_buffer()
        rows = self._buffer[0]
        if not self.is_complete:
            input_count = pl.lit(_lookup_by_stratum(rows, _to_stratum_table(self.stratum_counts)))
            sample_count = pl.len().over(_STRATUM_COLUMNS)
            gets_remainder = _RANK_IN_STRATUM.le(input_count % sample_count)
            weight = input_count // sample_count + gets_remainder
            rows = rows.with_columns(weight.alias(WEIGHT_COLUMN))
        return rows.drop(RANDOM_KEY).sort(ROW_INDEX_COLUMN)

    def describe_sample(self) -> str:
        """Return a note that states the sample's size, for use unless `is_complete`."""
        quotas = self._compute_quotas()
        sample_counts = Counter[str]()
        input_counts = Counter[str]()
        for stratum, count in self.stratum_counts.items():
            if quotas[stratum]:
                sample_counts[stratum.label_class] += min(count, quotas[stratum])
                input_counts[stratum.label_class] += count
        sizes = " and ".join(
            f"{sample_counts[label_class]:,} of {input_counts[label_class]:,} {description} rows"
            for label_class, description in _LABEL_CLASS_DESCRIPTIONS.items()
            if input_counts[label_class]
        )
        note = f"The input is large, so a random sample was used: {sizes}"
        for stratum, count in self.stratum_counts.items():
            quota = quotas[stratum]
            if stratum.label_class == "attack" and count > quota:
                return f"{note}, with every row of any attack type that has at most {quota:,}."
        return f"{note}."

    def _buffer_rows(self, rows: pl.DataFrame) -> None:
        if self._max_keys is not None:
            is_candidate = rows[RANDOM_KEY] <= _lookup_by_stratum(rows, self._max_keys)
            rows = copy_rows(rows.filter(is_candidate.fill_null(True)))
        self._buffer.append(rows)
        if sum(part.height for part in self._buffer) > _COMPACTION_FACTOR * self.capacity:
            self._compact_buffer()

    def _compact_buffer(self) -> None:
        """Reduce the buffer to one frame, without the rows that exceed their stratum's quota."""
        if not self._buffer:
            return
        rows = pl.concat(self._buffer)
        quotas = _lookup_by_stratum(rows, _to_stratum_table(self._compute_quotas()))
        ranked = rows.select(*_STRATUM_COLUMNS, RANDOM_KEY, rank=_RANK_IN_STRATUM, quota=quotas)
        self._buffer = [copy_rows(rows.filter(ranked["rank"] <= ranked["quota"]))]
        last_kept_rows = ranked.filter(pl.col("rank") == pl.col("quota").clip(1))
        self._max_keys = last_kept_rows.select(*_STRATUM_COLUMNS, RANDOM_KEY)

    def _compute_quotas(self) -> dict[ParsedLabel, int]:
        """Return the maximum number of sampled rows for each stratum."""
        counts = self.stratum_counts
        is_labelled = any(stratum.label_class != "unknown" for stratum in counts)
        normal_class = "benign" if is_labelled else "unknown"
        normal_count = sum(
            count for stratum, count in counts.items() if stratum.label_class == normal_class
        )
        attack_counts = [
            count for stratum, count in counts.items() if stratum.label_class == "attack"
        ]
        reserved_capacity = round(_ATTACK_CAPACITY_FRACTION * self.capacity)
        attack_capacity = max(reserved_capacity, self.capacity - normal_count)
        quotas_by_class = {
            normal_class: self.capacity - min(sum(attack_counts), reserved_capacity),
            "attack": _compute_max_min_quota(attack_counts, attack_capacity),
        }
        return {stratum: quotas_by_class.get(stratum.label_class, 0) for stratum in counts}


def _compute_max_min_quota(sizes: Collection[int], capacity: int) -> int:
    """Return the per-stratum limit, at least 1, that divides `capacity` with max-min fairness."""
    remaining_capacity = capacity
    for index, size in enumerate(sorted(sizes)):
        quota = remaining_capacity // (len(sizes) - index)
        if size > quota:
            return max(quota, 1)
        remaining_capacity -= size
    return max(sizes, default=0) + remaining_capacity


def _to_stratum_table(values: Mapping[ParsedLabel, int]) -> pl.DataFrame:
    schema = dict.fromkeys(_STRATUM_COLUMNS, pl.String) | {"value": pl.Int64}
    records = [(*stratum, value) for stratum, value in values.items()]
    return pl.DataFrame(records, schema, orient="row")


def _lookup_by_stratum(rows: pl.DataFrame, table: pl.DataFrame) -> pl.Series:
    """Return, for each of `rows`, the last column of its stratum's row in `table`, or null."""
    joined = rows.select(_STRATUM_COLUMNS).join(
        table, on=_STRATUM_COLUMNS, how="left", nulls_equal=True, maintain_order="left"
    )
    return joined.to_series(-1)
