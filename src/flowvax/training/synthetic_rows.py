"""Collects the synthetic attacks that accompany real training rows.

Their generator may have learned from any real row, so a fit that has seen them cannot be tested on
real rows of the same input. Synthetic benign rows are never fitted on beside real ones: they would
lower the out-of-fold scores that set the threshold.
"""

from collections.abc import Iterable
from typing import Any

import polars as pl

from flowvax.evaluation.weights import WEIGHT_COLUMN
from flowvax.model.config import TrainingConfig
from flowvax.pipeline.feature_stream import FeatureStream
from flowvax.pipeline.passes import aggregate_batches
from flowvax.pipeline.synthetic import MARKER_COLUMN
from flowvax.schema.labels import LABEL_CLASS_COLUMN, ROW_INDEX_COLUMN
from flowvax.training.sampling import StratifiedReservoirSampler, compute_default_capacity


def append_synthetic_attacks(
    rows: pl.DataFrame, stream: FeatureStream, config: TrainingConfig, cluster: Any
) -> tuple[pl.DataFrame, list[str]]:
    """Return `rows`, the real rows of `stream`, with the synthetic attacks that it skipped.

    Those have a `MARKER_COLUMN`. The second result is notes.
    """
    flows = stream.flows
    if flows.options.row_origin != "real":
        return rows, []
    if stream.context is not None:
        return rows, ["Synthetic rows have no host context, so only --context off fits on them."]
    if config.method == "immune" or not (rows[LABEL_CLASS_COLUMN] == "attack").any():
        return rows, ["Synthetic attacks are fitted on only by a classifier, beside real attacks."]
    capacity = config.max_rows or compute_default_capacity(flows.profile.columns)
    sampler = StratifiedReservoirSampler(max(capacity - rows.height, capacity // 4), config.seed)

    def add_batches(batches: Iterable[pl.DataFrame]) -> None:
        for batch in batches:
            sampler.add_batch(batch.filter(pl.col(LABEL_CLASS_COLUMN) == "attack"))

    def get_cache_key() -> tuple:
        return "synthetic attacks", sampler.capacity, sampler.seed

    synthetic_stream = FeatureStream(flows.select_origin("synthetic"), None)
    aggregate_batches(synthetic_stream, add_batches, [sampler], cluster, get_cache_key)
    if not sampler.stratum_counts:
        return rows, ["No synthetic row is an attack, so none was fitted on."]
    attacks = sampler.get_sample().with_columns(
        pl.col(ROW_INDEX_COLUMN) + rows.select(pl.max(ROW_INDEX_COLUMN)).item() + 1,
        pl.lit(1, pl.Int64).alias(WEIGHT_COLUMN),
    )
    attacks = attacks.select(pl.selectors.by_name(rows.columns, require_all=False))
    note = (
        f"The saved model was also fitted on {attacks.height:,} synthetic attacks, and on no "
        "synthetic benign row. The held-out figures are from a fit without them, because their "
        "generator may have seen the held-out rows."
    )
    attacks = attacks.with_columns(pl.lit(1).alias(MARKER_COLUMN))
    return pl.concat([rows, attacks], how="diagonal_relaxed"), [note]
