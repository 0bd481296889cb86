"""The driver for finite input in one process: it pulls each table through the chain."""

from collections.abc import Iterator, Sequence

import polars as pl

from flowvax.counters import Counts
from flowvax.pipeline import sorting
from flowvax.pipeline.chain import ChainSpec
from flowvax.pipeline.mapping import SchemaMapping
from flowvax.pipeline.ordering import ReorderWindowStage, SortStage
from flowvax.pipeline.stage import Batch, Chain, Stage
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.sources.progress import ReadProgress


def choose_ordering_stage(spec: ChainSpec, counts: Counts) -> Stage | None:
    if spec.order_key == END_TIME_COLUMN and spec.options.reorder_window is not None:
        return ReorderWindowStage(spec.options.reorder_window, counts)
    if spec.deduplicates or spec.order_key == END_TIME_COLUMN:
        return SortStage(spec.order_key, sorting.MAX_IN_MEMORY_BYTES)
    return None


def run_on_tables(
    stages: Sequence[Stage], mappings: Sequence[SchemaMapping], counts: Counts
) -> Iterator[pl.DataFrame]:
    uses_threads = not is_small_input(mappings)
    return Chain(stages).run_to_end(_read_tables(mappings, counts), uses_threads)


def is_small_input(mappings: Sequence[SchemaMapping]) -> bool:
    """Return whether the input is one batch, for which threads would cost more than they save."""
    table = mappings[0].table
    return len(mappings) == 1 and table.is_sample_whole and table.log_format is None


def _read_tables(mappings: Sequence[SchemaMapping], counts: Counts) -> Iterator[Batch]:
    progress = ReadProgress(file for mapping in mappings for file in mapping.table.files)
    for file_index, mapping in enumerate(mappings):
        mapping.check_unambiguous()
        for rows in mapping.read_batches(counts):
            progress.update(mapping.table.files)
            yield Batch(rows, file_index=file_index)
        progress.update(mapping.table.files, is_finished=True)
