"""The one chain of stages that turns table rows into flows.

    map -> index records -> | order -> deduplicate -> pair -> stitch | -> finish
       record stages        |           assembly stages              |  final stages

A file and live input run all three segments in one process. A cluster stores the rows between
them. Each driver supplies the ordering stage.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from flowvax.counters import RECORDS, Counts
from flowvax.pipeline.deduplication import (
    DuplicateFilterStage,
    DuplicateIndexStage,
    SortedDuplicateFilterStage,
    can_deduplicate,
)
from flowvax.pipeline.joining.pairing import PairingStage
from flowvax.pipeline.joining.stitching import StitchingStage, needs_stitching
from flowvax.pipeline.labelling import RULE_COLUMN, apply_rules
from flowvax.pipeline.mapping import MappingStage, SchemaMapping
from flowvax.pipeline.options import ReadOptions
from flowvax.pipeline.ordering import SortStage
from flowvax.pipeline.stage import Batch, MapStage, Stage
from flowvax.schema.enrichment import ENRICHMENT_SCHEMA
from flowvax.schema.flow import END_TIME_COLUMN, LABEL_COLUMNS, compute_end_time, get_column_or_null
from flowvax.schema.formats.log_format import ExporterConfig
from flowvax.schema.keys import add_address_keys
from flowvax.schema.labels import FILE_INDEX_COLUMN, ROW_INDEX_COLUMN, LabelVocabulary
from flowvax.schema.profile import Profile

log = logging.getLogger("flowvax")

type BatchCallback = Callable[[pl.DataFrame], object]


@dataclass(frozen=True)
class ChainSpec:
    """All that decides the stages. `by_end_time` asks for flows in order of end time."""

    mappings: Sequence[SchemaMapping]
    profile: Profile
    options: ReadOptions
    by_end_time: bool = False

    @property
    def exporter(self) -> ExporterConfig:
        return self.mappings[0].log_format.exporter

    @property
    def joins_records(self) -> bool:
        """Whether records are paired or stitched."""
        return self.profile.one_way or needs_stitching(self.profile, self.exporter)

    @property
    def deduplicates(self) -> bool:
        may_repeat = any(mapping.log_format.repeats_connections for mapping in self.mappings)
        return may_repeat and self.profile.canonical and can_deduplicate(self.profile.column_names)

    @property
    def merges_records(self) -> bool:
        """Whether a flow may consist of several records."""
        return self.joins_records or self.deduplicates

    @property
    def enrichment_schema(self) -> dict[str, pl.DataType]:
        """The columns of `schema.enrichment` that come with the records of any table."""
        names = {name for mapping in self.mappings for name in mapping.enrichment_columns}
        return {name: dtype for name, dtype in ENRICHMENT_SCHEMA.items() if name in names}

    @property
    def order_key(self) -> str:
        """The column by which the assembly stages take and emit rows."""
        return END_TIME_COLUMN if self.by_end_time or self.joins_records else ROW_INDEX_COLUMN

    @property
    def labels_joined_flows(self) -> bool:
        """A rule's `src` is the side that opened the flow, which a one-way record does not show."""
        return bool(self.options.rules) and self.joins_records


def build_chain(
    spec: ChainSpec, counts: Counts, ordering: Stage | None, on_batch: BatchCallback | None = None
) -> list[Stage]:
    """Return every stage. `on_batch` gets each batch of rows as soon as they have their labels."""
    stages = build_record_stages(spec, counts)
    if on_batch and not spec.labels_joined_flows:
        stages.append(build_callback_stage(on_batch))
    stages += build_assembly_stages(spec, counts, ordering)
    stages += build_final_stages(spec, counts)
    if on_batch and spec.labels_joined_flows:
        stages.append(build_callback_stage(on_batch))
    return stages


def build_record_stages(spec: ChainSpec, counts: Counts) -> list[Stage]:
    """Return the stages that give one typed, labelled row for each input record."""
    return [MappingStage(spec.mappings, counts), _RecordIndexStage(spec, counts)]


def build_assembly_stages(spec: ChainSpec, counts: Counts, ordering: Stage | None) -> list[Stage]:
    """Return the stages that make flows of records. `ordering` is None if they come in order."""
    stages = [ordering] if ordering else []
    if spec.deduplicates:
        index = DuplicateIndexStage(counts)
        if isinstance(ordering, SortStage):
            stages = [index, ordering, SortedDuplicateFilterStage(index, spec.order_key)]
        else:
            stages = [index, *stages, DuplicateFilterStage(index)]
    if spec.order_key == END_TIME_COLUMN:
        stages = [MapStage(add_end_times), *stages]
        if "src_ip" in spec.profile and "dst_ip" in spec.profile:
            stages.append(MapStage(add_address_keys))
    if spec.profile.one_way:
        stages.append(PairingStage(spec.exporter))
    if needs_stitching(spec.profile, spec.exporter):
        stages.append(StitchingStage(spec.exporter))
    return stages


def build_final_stages(spec: ChainSpec, counts: Counts) -> list[Stage]:
    """Return the stages that add what can be known only of whole flows."""
    stages: list[Stage] = []
    if spec.labels_joined_flows:
        stages.append(MapStage(lambda flows: _label_by_rules(flows, flows, spec, counts)))
    return [*stages, MapStage(spec.profile.add_derived_columns)]


def build_callback_stage(on_batch: BatchCallback) -> Stage:
    return MapStage(partial(_run_callback, on_batch))


def add_end_times(records: pl.DataFrame) -> pl.DataFrame:
    return records.with_columns(compute_end_time("duration" in records))


class _RecordIndexStage(Stage):
    """Selects the profile's columns, applies rules, and adds file and row indices."""

    def __init__(self, spec: ChainSpec, counts: Counts) -> None:
        self._spec = spec
        self._enrichment_schema = spec.enrichment_schema
        self._counts = counts

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        records = batch.rows
        if records.is_empty():
            return [batch]
        mapping = self._spec.mappings[batch.file_index]
        names = [name for name in self._spec.profile.column_names if name in records]
        names += LABEL_COLUMNS
        if self._spec.options.rules and not self._spec.joins_records:
            flows = records.select(**mapping.canonical_columns)
            records = _label_by_rules(records, flows, self._spec, self._counts)
            names.append(RULE_COLUMN)
        first_row = self._counts[RECORDS]
        self._counts[RECORDS] += records.height
        row_indices = pl.int_range(first_row, first_row + records.height, dtype=pl.Int64)
        records = records.select(
            *names,
            *(get_column_or_null(records, *column) for column in self._enrichment_schema.items()),
            pl.lit(batch.file_index, pl.Int32).alias(FILE_INDEX_COLUMN),
            row_indices.alias(ROW_INDEX_COLUMN),
        )
        log.info("%s: %s rows read", mapping.table.name, f"{self._counts[RECORDS]:,}")
        return [batch.with_rows(records)]


def _label_by_rules(
    rows: pl.DataFrame, flows: pl.DataFrame, spec: ChainSpec, counts: Counts
) -> pl.DataFrame:
    labels = LabelVocabulary(families=spec.profile.labels.families).with_benign(spec.options.benign)
    return apply_rules(rows, flows, spec.options.rules, labels, counts)


def _run_callback(on_batch: BatchCallback, rows: pl.DataFrame) -> pl.DataFrame:
    on_batch(rows)
    return rows
