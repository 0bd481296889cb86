"""The driver for Dask: it runs the chain in three steps, with checkpoints after each.

1. Splits of the input are read into chunks, and its names into segments.
2. If records are merged into flows, each bucket of connections is assembled.
3. Ranges of time, or of the input, get host context and go through the caller's transform.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from functools import partial
from typing import Any

import polars as pl

from flowvax.counters import RECORDS, Counts
from flowvax.errors import InputError
from flowvax.features.context.tracker import MAX_CONTEXT_FLOWS
from flowvax.pipeline.cluster import chunks, splits
from flowvax.pipeline.cluster.checkpoints import CheckpointStore, compute_digest
from flowvax.pipeline.cluster.connection import Cluster
from flowvax.pipeline.cluster.names import StoredSegment, store_name_records
from flowvax.pipeline.cluster.splits import InputSplit
from flowvax.pipeline.cluster.tasks import AssembleTask, PassSpec, ReadTask, TransformTask
from flowvax.pipeline.deduplication import DUPLICATE_RECORDS
from flowvax.pipeline.sorting import CHUNK_ROWS
from flowvax.pipeline.state import load_counts
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.sources.inputs import InputFile
from flowvax.sources.names.counters import discount_inline_records
from flowvax.sources.names.logs import NameSource

_MAX_BUCKETS = 64
_CHUNKS_PER_TASK = 8
_MIN_CHUNK_ROWS = 2_000
# Shorter input is cut into smaller tasks, so that it keeps the workers busy too.
_MIN_TASK_COUNT = 64
_MIN_TASK_ROWS = 200_000


class ClusterDriver:
    """`cache_key` is all that decides the transform's output, beside the input and its options."""

    def __init__(self, cluster: Cluster, pass_spec: PassSpec, cache_key: Any) -> None:
        stream = pass_spec.stream
        self._cluster = cluster
        self._pass_spec = pass_spec
        self._flows = stream.flows
        self._chain_spec = stream.chain_spec
        self._name_sources = self._flows.name_sources
        self._flows.skipped_files.log_warnings(self._flows.options.with_names)
        if self._flows.options.reorder_window is not None:
            raise InputError("a cluster sorts flows exactly, so it takes no reorder window")
        job_key = (
            [splits.compute_fingerprint(table) for table in self._flows.tables],
            [splits.compute_file_fingerprint(_get_file(source)) for source in self._name_sources],
            self._flows.options,
            self._flows.profile,
            stream.context.windows if stream.context else None,
            cache_key,
            cluster.part_rows,
        )
        self._store = CheckpointStore(cluster.work, job_key)
        self._bucket_count = 1
        if self._chain_spec.merges_records:
            row_count = sum(map(splits.estimate_row_count, self._flows.tables))
            self._bucket_count = min(max(math.ceil(row_count / cluster.part_rows), 1), _MAX_BUCKETS)
        # Small enough that little is read twice at a range's edge, and not so small as to cost
        # a request for a few rows.
        max_chunk_rows = math.ceil(cluster.part_rows / _CHUNKS_PER_TASK)
        chunk_rows = max(max_chunk_rows // self._bucket_count, _MIN_CHUNK_ROWS)
        self._chunk_rows = min(chunk_rows, max_chunk_rows, CHUNK_ROWS)

    def run(self) -> Iterator[pl.DataFrame]:
        self._flows.counts = Counts()
        with self._cluster, self._store:
            index = self._read_input()
            if self._chain_spec.merges_records:
                index = self._assemble_buckets(index)
            index = self._transform_ranges(index, self._read_names())
        discount_inline_records(self._flows.counts)
        if self._pass_spec.output_key:
            yield from chunks.read_sorted(self._store, index, self._pass_spec.output_key)
        else:
            for _, rows in chunks.read_chunks(self._store, index):
                yield rows
        self._store.remove()

    def _read_input(self) -> pl.DataFrame:
        input_splits = []
        for file_index, mapping in enumerate(self._flows.mappings):
            mapping.check_unambiguous()
            input_splits += splits.split_table(file_index, mapping.table, self._cluster.part_rows)
        results = self._read_splits(input_splits)
        # Read whole, such a file either works or gets an error with the right line number.
        unsplittable = {split.file_index for split, result in results.items() if result is None}
        results = {s: result for s, result in results.items() if s.file_index not in unsplittable}
        results |= self._read_splits([InputSplit(index) for index in sorted(unsplittable)])
        # Each task numbered its rows from 0.
        offset_columns = ["row_offset"]
        if self._chain_spec.order_key == ROW_INDEX_COLUMN:
            offset_columns += ["min_key", "max_key"]
        indexes = []
        for split in sorted(results, key=lambda split: split.file_index):
            row_offset = self._flows.counts[RECORDS]
            index = self._merge_counts(results[split])
            indexes.append(index.with_columns(pl.col(offset_columns) + row_offset))
        self._flows.check_not_empty()
        return pl.concat(indexes)

    def _read_splits(self, input_splits: list[InputSplit]) -> dict[InputSplit, Any]:
        tables = self._flows.tables
        arguments = {split: (split, tables[split.file_index]) for split in input_splits}
        local = [split for split in input_splits if splits.is_local_only(tables[split.file_index])]
        task = ReadTask(self._chain_spec, self._bucket_count, self._chunk_rows)
        results = self._run_tasks("Reading", task, arguments, local)
        return dict(zip(input_splits, results, strict=True))

    def _assemble_buckets(self, index: pl.DataFrame) -> pl.DataFrame:
        buckets = index.partition_by("bucket", as_dict=True)
        arguments = {bucket: (bucket_index,) for bucket, bucket_index in buckets.items()}
        task = AssembleTask(self._chain_spec, self._store, self._chunk_rows)
        results = self._run_tasks("Assembling flows", task, arguments)
        return pl.concat(self._merge_counts(result) for result in results)

    def _read_names(self) -> list[StoredSegment] | None:
        """Store the name records. Small files share a task, so that segments are few and large."""
        if not self._name_sources:
            return None
        max_task_bytes = self._cluster.part_rows * splits.ESTIMATED_ROW_BYTES
        groups: defaultdict[tuple[int, bool], list[NameSource]] = defaultdict(list)
        byte_count = 0
        for source in self._name_sources:
            file = _get_file(source)
            groups[byte_count // max_task_bytes, splits.is_local_file(file)].append(source)
            byte_count += file.get_stored_size()
        arguments = {key: (sources,) for key, sources in groups.items()}
        local = [(number, is_local) for number, is_local in groups if is_local]
        task = partial(store_name_records, self._flows.options.time_zone)
        segments = []
        for result in self._run_tasks("Reading names", task, arguments, local):
            self._flows.counts.update(load_counts(result["counts"]))
            segments += result["segments"]
        return segments

    def _transform_ranges(
        self, index: pl.DataFrame, name_segments: list[StoredSegment] | None
    ) -> pl.DataFrame:
        stream = self._pass_spec.stream
        replay_length = 0
        if stream.context:
            replay_length = 2 * stream.context.windows.long_seconds * 10**6
        task_rows = max(int(index["row_count"].sum()) // _MIN_TASK_COUNT, _MIN_TASK_ROWS)
        arguments = {}
        for key_range in chunks.partition_keys(index, min(task_rows, self._cluster.part_rows)):
            start, end = key_range
            replay_start = chunks.find_replay_start(index, start, replay_length, MAX_CONTEXT_FLOWS)
            task_index = chunks.select_chunks(index, (replay_start, end))
            arguments[key_range] = (task_index, replay_start, key_range)
        task = TransformTask(
            self._pass_spec,
            self._store,
            first_end_time=index.select(pl.col("min_time").min()).item(),
            has_duplicates=self._flows.counts[DUPLICATE_RECORDS] > 0,
            name_segments=name_segments,
        )
        accumulators = (stream, *self._pass_spec.accumulators)
        indexes = []
        for result in self._run_tasks("Processing flows", task, arguments):
            indexes.append(self._merge_counts(result))
            for accumulator, state in zip(accumulators, result["states"], strict=True):
                accumulator.merge_state(state)
        return pl.concat(indexes)

    def _merge_counts(self, result: dict[str, Any]) -> pl.DataFrame:
        """Add a task's counts to those of the input, and return its chunk index."""
        self._flows.counts.update(load_counts(result["counts"]))
        return result["index"]

    def _run_tasks[Key: Hashable](
        self,
        description: str,
        task: Callable[..., Any],
        arguments: Mapping[Key, tuple],
        local_keys: Collection[Key] = (),
    ) -> Iterator[Any]:
        """Return each task's result. A key says which rows it covers, and names its checkpoint."""
        keys_by_name = {compute_digest(description, key): key for key in arguments}
        run_and_store = partial(_run_and_store, self._store, task)
        remote_arguments = []
        for name in self._store.find_missing(list(keys_by_name)):
            key = keys_by_name[name]
            if key in local_keys:
                run_and_store(name, *arguments[key])
            else:
                remote_arguments.append((name, *arguments[key]))
        list(self._cluster.run_tasks(description, run_and_store, remote_arguments))
        return map(self._store.read, keys_by_name)


def _get_file(source: NameSource) -> InputFile:
    return source if isinstance(source, InputFile) else source.file


def _run_and_store(
    store: CheckpointStore, task: Callable[..., Any], name: str, *arguments: Any
) -> None:
    store.write(name, partial(task, *arguments))
