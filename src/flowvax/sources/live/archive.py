"""Reading what is new in a set of files, in order of time."""

import codecs
import heapq
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts, format_notes
from flowvax.errors import InputError
from flowvax.schema.formats.log_format import LogFormat
from flowvax.sources.capture.meter import read_first_timestamp
from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.detection import Container, detect_container
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.decoding import (
    Chunk,
    PacketStreamDecoder,
    StreamDecoder,
    StreamHeader,
    TextStreamDecoder,
)
from flowvax.sources.live.file_reading import UnreadFile, read_head, set_line_offset
from flowvax.sources.live.positions import ReadHistory, ResumePoint, measure_last_lines
from flowvax.sources.live.saved_flows import make_capture_header
from flowvax.sources.live.source import LiveSource
from flowvax.sources.names.logs import read_name_records
from flowvax.sources.names.parsers import ZeekLogParser
from flowvax.sources.names.records import NameRecords
from flowvax.sources.netflow.table import NetflowSeries, NetflowTable
from flowvax.sources.readers import text
from flowvax.sources.readers.table import TRUNCATED_LOG, UNFINISHED_LINES, Table, TextTable

DAMAGED_FILES = CounterKey(
    "damaged files", CounterCategory.NOTICE, "{subject}. The rest of that file was skipped."
)
# The last line of a log that changed this recently may be half written, however whole it looks.
ACTIVE_LOG_SECONDS = 60

_SAMPLE_BYTES = 32 << 10

# Returns the typical end time of a table's first records in microseconds, or None if unknown.
type TimeEstimator = Callable[[Table], int | None]


@dataclass(frozen=True)
class _Step:
    """The next `chunks` of one file, and the `header` that they need after those of another.

    `estimate_time` gives the time that the file has reached. Without it, the file is read on.
    """

    chunks: Sequence[Chunk]
    header: StreamHeader | None = None
    estimate_time: Callable[[], int | None] | None = None


@dataclass(frozen=True)
class ArchiveOptions:
    """`format` and `time_zone` are the user's options."""

    estimate_time: TimeEstimator = lambda _table: None
    format: LogFormat | None = None
    time_zone: str | None = None


class ArchiveReader:
    """Decodes files from their positions in `history`, and advances those with each step.

    Logs that overlap in time, such as those of several sensors, take turns. `active_paths` are the
    files whose last line was left for a later run. `source` has the packet meter's settings.
    """

    def __init__(
        self,
        history: ReadHistory,
        options: ArchiveOptions,
        source: LiveSource,
        create_text_decoder: Callable[[str], TextStreamDecoder] = TextStreamDecoder,
    ) -> None:
        self.active_paths: set[Path] = set()
        self.packet_decoder: PacketStreamDecoder | None = None
        self.netflow_series = NetflowSeries({})
        self._history = history
        self._options = options
        self._source = source
        self._create_text_decoder = create_text_decoder
        self._counts = Counts()
        self._current_table: Table | None = None
        self._capture_header = make_capture_header(source.name, pl.DataFrame())

    @property
    def counts(self) -> Counts:
        return self._counts + (self.packet_decoder.counts if self.packet_decoder else Counts())

    def get_notes(self) -> list[str]:
        """Return the notes of the counters, which exist even if no table was read."""
        return format_notes(self.counts)

    def read_files(
        self,
        files: Sequence[InputFile],
        name_logs: Sequence[InputFile],
        tables: Mapping[InputFile, Table] = frozendict(),
    ) -> Iterator[list[Chunk]]:
        """Yield the chunks of each step. `tables` has those `files` that cannot be streamed."""
        readers = [*map(self._read_name_log, name_logs)]
        readers += (self._read_file(file, tables.get(file)) for file in files)
        times: list[int | None] = [None] * len(readers)
        if len(readers) > 1:
            times = [*map(self._estimate_name_log_start, name_logs)]
            times += (self._estimate_file_start(file, tables.get(file)) for file in files)
        queue = sorted((_to_sort_key(start), index) for index, start in enumerate(times))
        while queue:
            _, index = heapq.heappop(queue)
            for step in readers[index]:
                yield self._add_missing_header(step)
                if queue and step.estimate_time:
                    entry = (_to_sort_key(step.estimate_time()), index)
                    if entry > queue[0]:
                        heapq.heappush(queue, entry)
                        break
        if self.packet_decoder:
            chunks = self.packet_decoder.flush(is_complete=True)
            yield self._add_missing_header(_Step(chunks, self._capture_header))

    def _add_missing_header(self, step: _Step) -> list[Chunk]:
        chunks = list(step.chunks)
        needs_header = chunks and not isinstance(chunks[0], StreamHeader)
        if needs_header and step.header and step.header.table is not self._current_table:
            chunks.insert(0, step.header)
        for chunk in chunks:
            if isinstance(chunk, StreamHeader):
                self._current_table = chunk.table
        return chunks

    def _read_file(self, file: InputFile, table: Table | None) -> Iterator[_Step]:
        try:
            unread = UnreadFile(file, self._history)
            if table:
                yield from self._read_whole_table(table, unread)
            elif unread.is_earlier_copy:
                return
            elif _is_capture(file):
                yield from self._read_capture(unread)
            else:
                yield from self._read_text(unread)
        except TruncatedInputError:
            self._counts[TRUNCATED_LOG.with_subject(file.name)] = 1
        except InputError as error:
            self._counts[DAMAGED_FILES.with_subject(str(error))] = 1

    def _read_text(self, unread: UnreadFile) -> Iterator[_Step]:
        name = unread.file.name
        cursor = unread.cursor
        decoder = self._create_text_decoder(name)
        table: Table | None = None
        header: StreamHeader | None = None

        def estimate_time() -> int | None:
            _, _, lines = cursor.tail[-_SAMPLE_BYTES:].partition(b"\n")
            return self._estimate_text_time(name, cursor.header + lines)

        try:
            for chunks in _decode_blocks(unread, decoder):
                yield _Step(chunks, header, estimate_time)
                for chunk in chunks:
                    if isinstance(chunk, StreamHeader):
                        table = chunk.table
                if table:
                    line_offset = cursor.line_number - text.count_lines(cursor.header)
                    header = StreamHeader(table, cursor.header, line_offset)
            if self._withhold_last_line(unread, table):
                return
            chunks = decoder.start_next_file()
            if header or chunks:  # otherwise the file has no row yet
                cursor.save_position(ResumePoint(cursor.header, 0))
            yield _Step(chunks, header)
        finally:
            self._counts.update(decoder.counts)

    def _withhold_last_line(self, unread: UnreadFile, table: Table | None) -> bool:
        """Return whether the file ends in a line that its writer may still complete."""
        cursor = unread.cursor
        unread_size = cursor.offset - (cursor.position.offset if cursor.position else 0)
        line_size = min(measure_last_lines(cursor.tail, 0), unread_size)
        last_line = cursor.tail[len(cursor.tail) - line_size :]
        if not last_line.strip() or (isinstance(table, TextTable) and not table.is_log):
            return False
        if time.time() - unread.file.path.stat().st_mtime < ACTIVE_LOG_SECONDS:
            self.active_paths.add(unread.file.path)
        elif isinstance(table, TextTable) and not table.is_incomplete_record(last_line):
            return False
        self._counts[UNFINISHED_LINES] += 1
        return True

    def _read_capture(self, unread: UnreadFile) -> Iterator[_Step]:
        name = unread.file.name
        if self.packet_decoder is None:
            source = self._source
            self.packet_decoder = PacketStreamDecoder(name, source.limits, source.with_names)
        self.packet_decoder.name = name
        self.packet_decoder.start_next_file()
        for chunks in _decode_blocks(unread, self.packet_decoder):
            yield _Step(chunks, self._capture_header)

    def _read_whole_table(self, table: Table, unread: UnreadFile) -> Iterator[_Step]:
        """Decode all of a file that cannot be streamed, and drop the rows that were read before."""
        cursor = unread.cursor
        read_row_count = cursor.position.row_count if cursor.position else 0
        for _ in unread.read_blocks():
            pass
        row_count = 0
        if isinstance(table, NetflowTable):
            batches = self.netflow_series.read_batches(unread.file, self._counts)
        else:
            batches = table.read_batches((), self._counts)
        for rows in batches:
            new_rows = rows[max(read_row_count - row_count, 0) :]
            row_count += rows.height
            if new_rows.height:
                cursor.save_position(ResumePoint(b"", 0), row_count)
                yield _Step([new_rows], StreamHeader(table, pl.DataFrame()))

    def _read_name_log(self, file: InputFile) -> Iterator[_Step]:
        time_zone = self._options.time_zone
        parser = ZeekLogParser(file.name, time_zone)
        try:
            if not is_streamable(file):
                yield from (_Step([records]) for records in read_name_records([file], time_zone))
                return
            unread = UnreadFile(file, self._history)
            if unread.is_earlier_copy:
                return
            parser.feed(unread.cursor.header)
            for block in unread.read_blocks():
                parser.feed(block)
                unread.cursor.save_line_position(parser.header)
                records = parser.take_records()
                yield _Step([records], estimate_time=partial(_estimate_names_time, records))
            self._withhold_last_line(unread, None)
        except InputError as error:
            parser.end_log(str(error))
            yield _Step([parser.take_records()])

    def _estimate_file_start(self, file: InputFile, table: Table | None) -> int | None:
        try:
            if _is_capture(file):
                return read_first_timestamp(file)
            if table:
                return self._options.estimate_time(table)
            return self._estimate_text_time(file.name, read_head(file, _SAMPLE_BYTES))
        except InputError:  # it is reported when the file is read
            return None

    def _estimate_name_log_start(self, file: InputFile) -> int | None:
        parser = ZeekLogParser(file.name, self._options.time_zone)
        try:
            parser.feed(read_head(file, _SAMPLE_BYTES))
        except InputError:
            return None
        return _estimate_names_time(parser.take_records())

    def _estimate_text_time(self, name: str, sample: bytes) -> int | None:
        """Estimate from the lines of `sample` that precede any damaged one."""
        try:
            for chunk in self._create_text_decoder(name).feed(sample):
                if isinstance(chunk, StreamHeader):
                    return self._options.estimate_time(chunk.table)
        except InputError:
            pass
        return None


def is_streamable(file: InputFile) -> bool:
    """Return whether decoding can start at any record of `file`."""
    start = file.read_start()
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not (is_utf16 or detect_container(start).requires_whole_input)


def _is_capture(file: InputFile) -> bool:
    return detect_container(file.read_start()) is Container.CAPTURE


def _decode_blocks(unread: UnreadFile, decoder: StreamDecoder) -> Iterator[list[Chunk]]:
    header = unread.cursor.header
    for block in unread.read_blocks():
        chunks = decoder.feed(header + block)
        header = b""
        unread.cursor.save_position(decoder.find_resume_point(unread.cursor.tail))
        yield set_line_offset(chunks, unread.cursor)


def _estimate_names_time(records: NameRecords) -> int | None:
    times = [rows["time"] for rows in records.frames.values() if rows.height]
    return int(pl.concat(times).to_numpy().max()) if times else None


def _to_sort_key(estimated_time: int | None) -> float:
    return -math.inf if estimated_time is None else estimated_time
