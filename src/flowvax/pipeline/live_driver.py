"""The driver for live input: it pushes chunks through the chain as they arrive."""

import time
from collections.abc import Callable
from copy import replace
from functools import partial
from typing import Any

from flowvax.counters import RECORDS, Counts
from flowvax.pipeline.chain import build_chain
from flowvax.pipeline.event_time import EventTimeBuffer, add_flow_times
from flowvax.pipeline.feature_stream import ContextStage, FeatureStream
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.live_mapping import ChunkMapper
from flowvax.pipeline.live_state import open_unflushed_table, restore_stages, save_stages
from flowvax.pipeline.names import NameJoinStage, can_join_names
from flowvax.pipeline.ordering import BacklogStage
from flowvax.pipeline.reply_wait import ReplyWait
from flowvax.pipeline.stage import LAST_BATCH, Batch, Chain, MapStage
from flowvax.schema.flow import MISSING_TIME
from flowvax.sources.live.decoding import Chunk, StreamHeader
from flowvax.sources.names.counters import discount_inline_records
from flowvax.sources.names.index import NameIndex
from flowvax.sources.names.parsers import has_inline_names, parse_inline_names
from flowvax.sources.names.records import NameRecords
from flowvax.sources.readers.table import Table

# An exporter sends the last slice of a flow at most this long after its last packet.
_MAX_EXPORT_DELAY_SECONDS = 120
_MAX_CURRENT_AGE_SECONDS = 60


class LiveDriver[Stream: FeatureStream]:
    """Turns chunks of live input into batches of feature rows, in order of end time.

    `open_stream` says how a table is read. `stream` is None until the first header has arrived.
    Flows wait `wait_seconds` of wall time for flows that ended earlier.
    """

    def __init__(self, open_stream: Callable[[Table], Stream], wait_seconds: float = 0) -> None:
        self.stream: Stream | None = None
        self.header: StreamHeader | None = None
        self.counts = Counts()
        self.event_time = EventTimeBuffer(wait_seconds, self.counts)
        self._open_stream = open_stream
        self._wait_seconds = wait_seconds
        self._backlog = BacklogStage()
        self._name_index = NameIndex(self.counts)
        self._parse_names: Callable[[bytes], NameRecords] | None = None
        self._mapper: ChunkMapper | None = None
        self._chain = Chain([])
        self._reply_wait = ReplyWait()
        self._is_flushed = True
        self._restored_record_count = 0
        self._saved_stages: dict[str, Any] | None = None
        self._is_table_restored = False  # so the input may turn out to have another format

    @property
    def _is_one_way(self) -> bool:
        return bool(self.stream and self.stream.flows.profile.one_way)

    @property
    def run_counts(self) -> Counts:
        """`counts` without the records of earlier runs, which only continue the row indices."""
        return self.counts - Counts({RECORDS: self._restored_record_count})

    @property
    def is_current(self) -> bool:
        """Whether flows of the last minute have just arrived: a busy link is not a backlog."""
        return self._backlog.latest_end_time > (time.time() - _MAX_CURRENT_AGE_SECONDS) * 1e6

    def push_chunk(self, chunk: Chunk) -> list[Batch]:
        """Take a header, lines, rows or names. Returns batches only if a buffer is full."""
        if isinstance(chunk, NameRecords):
            self._name_index.add_records(chunk)
            return []
        if isinstance(chunk, StreamHeader):
            self._start_table(chunk)
            chunk = chunk.head
        if not len(chunk):
            return []
        self._is_flushed = False
        if self._parse_names and isinstance(chunk, bytes):
            self._name_index.add_records(self._parse_names(chunk))
        assert self._mapper
        batches = []
        for records in self._mapper.map_chunk(chunk):
            if self._is_one_way:
                self._reply_wait.add_records(records.rows)
            batches += self._chain.process_batch(records)
        discount_inline_records(self.counts)
        return batches

    def release_flows(self) -> list[Batch]:
        """Return the flows that need wait no longer. Call it whenever the input is caught up."""
        if self._start_saved_table():
            return self.flush(will_resume=True)
        watermark = self.event_time.current_time
        if watermark != MISSING_TIME:
            watermark -= self.event_time.clock_offset + _MAX_EXPORT_DELAY_SECONDS * 1_000_000
        flush_before_row = self._count_expired_records()
        return self._chain.process_batch(
            Batch(watermark=watermark, flush_before_row=flush_before_row)
        )

    def flush(self, will_resume: bool = False) -> list[Batch]:
        """Return every buffered flow. With `will_resume`, none may make the clock jump."""
        self._start_saved_table()
        self._is_flushed = True
        return self._chain.process_batch(replace(LAST_BATCH, will_resume=will_resume))

    def switch_stream(self, open_stream: Callable[[Table], Stream], stream: Stream | None) -> None:
        """Read on with `stream`, which `open_stream` gave for the current header.

        Call `flush` first.
        """
        self._open_stream = open_stream
        if not (stream and self.stream and self.header and self._mapper):
            return
        self._build_chain(stream)
        self._set_mapping(stream, self._mapper.line_offset)
        self._mapper.skip_header(self.header.head)

    def get_state(self) -> dict[str, Any]:
        """Return all buffered rows, as JSON values with data frames among them."""
        stages = self._saved_stages
        if self.stream and self.header:
            stages = save_stages(self._chain, self.stream, self.header.table, self._is_flushed)
        return {"record_count": self.counts[RECORDS], "stages": stages}

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from `state`. The driver must be new."""
        self._restored_record_count = state["record_count"]
        self.counts[RECORDS] = state["record_count"]
        self._saved_stages = state["stages"]

    def close(self) -> None:
        self._chain.close()

    def _start_table(self, header: StreamHeader) -> None:
        """Begin the input, or another file of the same kind, such as a log after its rotation."""
        stream = self._open_stream(header.table)
        if self.stream is None or self._is_table_restored:
            self._build_chain(stream)
        if self._saved_stages:
            restore_stages(self._chain, stream, self._saved_stages, self.counts)
            self._is_flushed = False
        self._saved_stages = None
        self._is_table_restored = False
        self._set_mapping(stream, header.line_offset)
        self.header = header

    def _start_saved_table(self) -> bool:
        """Without new input, saved rows can leave the chain only through a table of their kind."""
        table = self._saved_stages and open_unflushed_table(self._saved_stages)
        if not table:
            return False
        self._start_table(StreamHeader(table, b""))
        self._is_table_restored = True
        return True

    def _build_chain(self, stream: Stream) -> None:
        """Host context carries over from an earlier chain if its columns are the same."""
        old_context = self.stream.context if self.stream else None
        new_context = stream.context
        if (
            old_context
            and new_context
            and old_context.windows.columns == new_context.windows.columns
        ):
            old_context.windows = new_context.windows
            stream.context = old_context
        self._chain.close()
        self.stream = stream
        profile = stream.flows.profile
        has_end_times = profile.canonical and "start" in profile
        spec = replace(stream.chain_spec, by_end_time=has_end_times)
        # The mapping stage is run apart, because it changes with the table and may fail on a line.
        _, *stages = build_chain(spec, self.counts, self._backlog if has_end_times else None)
        add_times = MapStage(partial(add_flow_times, profile=profile))
        stages += [add_times, self.event_time]
        # Names are joined last, so that they have had the most time to arrive.
        if _joins_logged_names(stream.flows):
            stages.append(NameJoinStage(self._name_index))
        self._chain = Chain([*stages, ContextStage(stream)])

    def _set_mapping(self, stream: Stream, line_offset: int) -> None:
        assert self.stream
        (mapping,) = stream.flows.mappings
        self._mapper = ChunkMapper(mapping, self.stream.flows.profile, self.counts, line_offset)
        self._parse_names = None
        if _joins_logged_names(stream.flows) and has_inline_names(mapping.table):
            time_zone = stream.flows.options.time_zone
            self._parse_names = partial(parse_inline_names, mapping.table, time_zone=time_zone)

    def _count_expired_records(self) -> int:
        """Return how many of the records read so far have waited long enough for their reverse."""
        if not self._is_one_way:
            return self.counts[RECORDS]
        return self._reply_wait.count_expired_records(self.counts[RECORDS], self._wait_seconds)


def _joins_logged_names(flows: Flows) -> bool:
    has_name_logs = bool(flows.mappings[0].log_format.name_logs)
    return flows.options.with_names and has_name_logs and can_join_names(flows.profile)
