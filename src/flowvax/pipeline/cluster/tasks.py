"""What workers do: each task runs one segment of the chain, and stores its rows as chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.pipeline.chain import (
    ChainSpec,
    add_end_times,
    build_assembly_stages,
    build_final_stages,
    build_record_stages,
)
from flowvax.pipeline.cluster import chunks
from flowvax.pipeline.cluster.checkpoints import CheckpointStore, FrameWriter
from flowvax.pipeline.cluster.chunks import KeyRange
from flowvax.pipeline.cluster.names import StoredSegment, open_name_index
from flowvax.pipeline.cluster.splits import InputSplit
from flowvax.pipeline.feature_stream import ContextStage, FeatureStream
from flowvax.pipeline.flows import BatchTransform
from flowvax.pipeline.joining.members import DUPLICATES, DUPLICATES_TYPE
from flowvax.pipeline.names import NameJoinStage
from flowvax.pipeline.ordering import SortStage, make_sorted_batch
from flowvax.pipeline.sorting import CHUNK_ROWS
from flowvax.pipeline.stage import Batch, Chain, MapStage, Stage
from flowvax.pipeline.state import Accumulator, dump_counts
from flowvax.schema import protocols
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.schema.keys import DST_KEY, SRC_KEY, add_address_keys, combine_keys, to_integer_keys
from flowvax.sources.readers.table import Table


@dataclass(frozen=True)
class PassSpec:
    """The arguments of `run_pass`. `output_key` is the column that orders the output, if any."""

    stream: FeatureStream
    transform: BatchTransform
    accumulators: Sequence[Accumulator]
    output_key: str | None


@dataclass(frozen=True)
class ReadTask:
    """Runs the record stages on one split. The records of a connection share a bucket."""

    chain_spec: ChainSpec
    bucket_count: int
    chunk_rows: int

    def __call__(
        self, split: InputSplit, table: Table, write_frame: FrameWriter
    ) -> dict[str, Any] | None:
        """Return None if the split cannot be read apart from the rest of its file."""
        spec = self.chain_spec
        counts = Counts()
        stages = build_record_stages(spec, counts)
        if spec.order_key == END_TIME_COLUMN:
            stages.append(MapStage(add_end_times))
        if spec.merges_records:
            stages.append(MapStage(self._add_buckets))
        numeric_columns = spec.mappings[split.file_index].numeric_columns
        batches = (
            Batch(rows, file_index=split.file_index)
            for rows in split.read_batches(table, numeric_columns, counts)
        )
        records = Chain(stages).run_to_end(batches)
        try:
            index = chunks.write_chunks(records, spec.order_key, self.chunk_rows, write_frame)
        except InputError:
            if split.span is None:
                raise
            return None
        return {"index": index, "counts": dump_counts(counts)}

    def _add_buckets(self, records: pl.DataFrame) -> pl.DataFrame:
        """Both directions get the same bucket, so ICMP's ports, which differ, are left out."""
        has_ports = pl.col("protocol").is_in([protocols.TCP, protocols.UDP])
        port_sums = records.select(pl.when(has_ports).then(pl.col("src_port") + pl.col("dst_port")))
        hosts = add_address_keys(records.select("src_ip", "dst_ip"))
        host_sums = hosts[SRC_KEY].to_numpy() + hosts[DST_KEY].to_numpy()
        keys = combine_keys(host_sums, to_integer_keys(port_sums.to_series()))
        return records.with_columns(pl.Series(chunks.BUCKET_COLUMN, keys % self.bucket_count))


@dataclass(frozen=True)
class AssembleTask:
    """Runs the assembly stages on one bucket."""

    chain_spec: ChainSpec
    store: CheckpointStore
    chunk_rows: int

    def __call__(self, index: pl.DataFrame, write_frame: FrameWriter) -> dict[str, Any]:
        spec = self.chain_spec
        key = spec.order_key
        counts = Counts()
        # The chunks are merged in order, but deduplication must index them all before it filters.
        stages = build_assembly_stages(spec, counts, SortStage(key) if spec.deduplicates else None)
        if spec.deduplicates:
            stages.append(MapStage(_ensure_duplicates_column))
        flows = _run_on_sorted(stages, chunks.read_sorted(self.store, index, key), key)
        flow_index = chunks.write_chunks(flows, key, self.chunk_rows, write_frame)
        return {"index": flow_index, "counts": dump_counts(counts)}


@dataclass(frozen=True)
class TransformTask:
    """Runs the final stages, host context and the caller's transform on one key range."""

    pass_spec: PassSpec
    store: CheckpointStore
    first_end_time: int | None  # of the whole input
    has_duplicates: bool
    name_segments: Sequence[StoredSegment] | None  # None if no names are joined

    def __call__(
        self, index: pl.DataFrame, replay_start: int, key_range: KeyRange, write_frame: FrameWriter
    ) -> dict[str, Any]:
        """Host context first replays the flows from `replay_start` up to `key_range`."""
        stream = self.pass_spec.stream
        if stream.context:
            earlier_flows = self._read_flows(index, (replay_start, key_range[0]), Counts())
            stream.context.replay_flows(earlier_flows, self.first_end_time, replay_start)
        counts = Counts()
        stages: list[Stage] = [ContextStage(stream)]
        if self.name_segments is not None:
            stages.insert(0, NameJoinStage(open_name_index(self.store, self.name_segments, counts)))
        feature_rows = self._read_flows(index, key_range, counts, *stages)
        output = self.pass_spec.transform(feature_rows)
        output_index = chunks.write_chunks(
            output, self.pass_spec.output_key, CHUNK_ROWS, write_frame
        )
        states = [accumulator.get_state() for accumulator in (stream, *self.pass_spec.accumulators)]
        return {"index": output_index, "counts": dump_counts(counts), "states": states}

    def _read_flows(
        self, index: pl.DataFrame, key_range: KeyRange, counts: Counts, *extra_stages: Stage
    ) -> Iterator[pl.DataFrame]:
        spec = self.pass_spec.stream.chain_spec
        stages = [] if spec.merges_records else build_assembly_stages(spec, counts, None)
        if not self.has_duplicates:
            stages.append(MapStage(lambda flows: flows.drop(DUPLICATES, strict=False)))
        stages += [*build_final_stages(spec, counts), *extra_stages]
        batches = chunks.read_sorted(self.store, index, spec.order_key, key_range)
        return _run_on_sorted(stages, batches, spec.order_key)


def _run_on_sorted(
    stages: Sequence[Stage], batches: Iterable[pl.DataFrame], key: str
) -> Iterator[pl.DataFrame]:
    return Chain(stages).run_to_end(make_sorted_batch(rows, key) for rows in batches)


def _ensure_duplicates_column(flows: pl.DataFrame) -> pl.DataFrame:
    """Give all buckets the same columns, whether or not they hold duplicates."""
    duplicates = pl.col(DUPLICATES) if DUPLICATES in flows else pl.lit(None, DUPLICATES_TYPE)
    return flows.select(pl.exclude(DUPLICATES), duplicates.alias(DUPLICATES))
