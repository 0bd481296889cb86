"""Decoding a live byte stream into chunks: blocks of complete lines, frames of flows, or names."""

import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass

import polars as pl

from flowvax.counters import CounterKey, Counts, define_skipped_line
from flowvax.errors import InputError
from flowvax.sources.capture import CaptureTable, Limits, Meter
from flowvax.sources.capture.counters import CUT_SHORT
from flowvax.sources.detection import split_at_zeek_headers
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.positions import ResumePoint, measure_last_lines
from flowvax.sources.live.table_detection import NON_COMMENT_LINE, DetectedTable, detect_table
from flowvax.sources.names.records import NameRecords
from flowvax.sources.readers import text
from flowvax.sources.readers.table import TRUNCATED_LOG, UNFINISHED_LINES, Table, TextTable

LONG_LINES = define_skipped_line("lines past the length limit")
UNREADABLE_LINES = define_skipped_line("unreadable lines")
# After this long, a quote is assumed to belong to a damaged line, and no longer delays the input.
UNCLOSED_QUOTE_TIMEOUT_SECONDS = 5.0

_MAX_LINES_BEFORE_FIRST_ROW = 100
_FIELDS_LINE_START = re.compile(rb"^(?=#fields\s)", re.MULTILINE)
# libpcap delivers packets in blocks, so the meter's clock must lag behind those still buffered.
_PACKET_DELAY_SECONDS = 0.5


@dataclass(frozen=True)
class StreamHeader:
    """The start of a file: its `table`, and the `head` from which that was detected.

    `line_offset` is the number of the file's lines that come before the first row, but are not in
    `head`.
    """

    table: Table
    head: bytes | pl.DataFrame
    line_offset: int = 0


type Chunk = StreamHeader | bytes | pl.DataFrame | NameRecords


class StreamDecoder(ABC):
    """Converts bytes to chunks. The first chunk of each table is a `StreamHeader`."""

    @property
    @abstractmethod
    def counts(self) -> Counts:
        """What was skipped or noticed so far."""

    @property
    @abstractmethod
    def truncation_notice(self) -> CounterKey | None:
        """What to count if the compressed input ends early, or None if that is an error."""

    @property
    def is_damaged(self) -> bool:
        """Whether the rest of the current file cannot be decoded."""
        return False

    @abstractmethod
    def find_resume_point(self, tail: bytes) -> ResumePoint:
        """Return where a new decoder could continue. `tail` has the last bytes that were fed."""

    @abstractmethod
    def feed(self, data: bytes) -> list[Chunk]:
        """Return the chunks that `data` completes."""

    @abstractmethod
    def handle_idle(self) -> list[Chunk]:
        """Return the chunks that are due because time has passed."""

    @abstractmethod
    def start_next_file(self) -> list[Chunk]:
        """End the current file, and return its last chunks."""

    @abstractmethod
    def flush(self, is_complete: bool) -> list[Chunk]:
        """Return the last chunks. `is_complete` is False if the input was stopped or failed."""


class TextStreamDecoder(StreamDecoder):
    """Detects the table of a text stream from its first lines, and passes on blocks of lines."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._counts: Counts = Counter()
        self._line_decoder = text.LineDecoder(name, skip_long_lines=True)
        self._table: TextTable | None = None
        self._header_lines = b""  # of `_table`
        self._is_expecting_header = True
        self._has_input_ended = False
        self._undetected_lines = b""  # held until a table is detected in them
        self._detection_error = InputError(f"{name}: is empty, or has no rows")
        self._stall_start: float | None = None  # since when complete lines are held back

    @property
    def counts(self) -> Counts:
        return self._counts

    @property
    def truncation_notice(self) -> CounterKey | None:
        if self._table and self._table.is_log:
            return TRUNCATED_LOG.with_subject(self.name)
        return None

    def find_resume_point(self, tail: bytes) -> ResumePoint:
        held_line_count = self._line_decoder.held_line_count + self._undetected_lines.count(b"\n")
        header = b"" if self._is_expecting_header else self._header_lines
        return ResumePoint(header, measure_last_lines(tail, held_line_count))

    def feed(self, data: bytes) -> list[Chunk]:
        earlier_count = self._line_decoder.long_line_count
        block = self._line_decoder.feed(data)
        long_line_count = self._line_decoder.long_line_count - earlier_count
        self._counts[LONG_LINES] += long_line_count
        chunks = self._decode_block(block, can_wait=True)
        if long_line_count and self._table is None:
            raise InputError(
                f"{self.name}: has a line past the limit of {text.MAX_LINE_BYTES:,} bytes"
            )
        if chunks:
            self._stall_start = None
        return chunks

    def handle_idle(self) -> list[Chunk]:
        """Release the lines that an unclosed quote has held back for too long."""
        if not (self._undetected_lines or self._line_decoder.has_unclosed_quote):
            return []
        if self._stall_start is None:
            self._stall_start = time.monotonic()
        if time.monotonic() - self._stall_start < UNCLOSED_QUOTE_TIMEOUT_SECONDS:
            return []
        self._stall_start = None
        return self._decode_block(self._line_decoder.release_lines(), can_wait=False)

    def start_next_file(self) -> list[Chunk]:
        chunks = self._finish_file(is_complete=True) + self._expect_header()
        self._line_decoder = text.LineDecoder(self.name, skip_long_lines=True)
        return chunks

    def flush(self, is_complete: bool) -> list[Chunk]:
        self._has_input_ended = is_complete
        chunks = self._finish_file(is_complete)
        if is_complete and self._table is None:
            raise self._detection_error
        return chunks + self._release_undetected_lines()

    def _finish_file(self, is_complete: bool) -> list[Chunk]:
        """Decode the remaining text. An unterminated last line is treated as it is in a file."""
        lines, last_line = text.split_last_line(self._line_decoder.flush())
        chunks = self._decode_block(lines, can_wait=False)
        if not last_line.strip():
            return chunks
        if not is_complete:
            self._counts[UNFINISHED_LINES] += 1
            return chunks
        if self._table:
            last_line = self._table.drop_unfinished_line(last_line, self._counts)
        if last_line:
            chunks += self._decode_block(last_line + b"\n", can_wait=False)
        return chunks

    def _expect_header(self) -> list[Chunk]:
        """Start to detect another table. Return the lines in which none was found."""
        chunks = self._release_undetected_lines()
        self._is_expecting_header = True
        self._line_decoder.quote = b""
        return chunks

    def _release_undetected_lines(self) -> list[Chunk]:
        """Leave the lines to the current table, whose parser counts those that it cannot read."""
        lines = self._undetected_lines
        self._undetected_lines = b""
        row_count = len(NON_COMMENT_LINE.findall(lines))
        if self._table and row_count:
            return [lines]
        self._counts[UNREADABLE_LINES] += row_count
        return []

    def _decode_block(self, block: bytes, can_wait: bool) -> list[Chunk]:
        """Decode complete lines. With `can_wait`, a quoted field may continue in later ones."""
        if b"\0" in block:
            if self._table is None:
                raise InputError(f"{self.name}: is binary data, not a table of flows")
            # A writer that does not notice a truncation leaves a hole of null bytes.
            block = block.replace(b"\0", b"")
        continuation, *next_logs = split_at_zeek_headers(block)
        chunks = self._decode_log(continuation, can_wait)
        for lines in next_logs:
            chunks += self._expect_header()
            chunks += self._decode_log(lines, can_wait)
        return chunks

    def _decode_log(self, lines: bytes, can_wait: bool) -> list[Chunk]:
        """Decode complete lines of one log, in which a `#fields` line may change the columns."""
        continuation, *sections = _split_at_fields_lines(lines)
        chunks = self._decode_lines(continuation, can_wait)
        for section in sections:
            header = self._undetected_lines if self._is_expecting_header else self._header_lines
            chunks += self._expect_header()
            # The directives before the earlier `#fields` line, such as the separator, still hold.
            directives = NON_COMMENT_LINE.sub(b"", _split_at_fields_lines(header)[0])
            chunks += self._decode_lines(directives + section, can_wait)
        return chunks

    def _decode_lines(self, lines: bytes, can_wait: bool) -> list[Chunk]:
        """Decode complete lines that belong to one table."""
        if not self._is_expecting_header:
            return [lines] if lines else []
        if not lines and can_wait:
            return []
        self._undetected_lines += lines
        line_count = self._undetected_lines.count(b"\n")
        try:
            detected = detect_table(self.name, self._undetected_lines)
        except InputError as error:
            if line_count:
                self._detection_error = error
            if line_count <= _MAX_LINES_BEFORE_FIRST_ROW:
                return []
            if self._table is None:
                raise
            return self._continue_table(self._table)
        if self._table and not detected.table.has_header:
            return self._continue_table(self._table)  # a truncated file gets no new header
        # One torn line alone looks like a table without a header.
        if not (detected.has_column_names or line_count > 1 or self._has_input_ended):
            return []
        quoted_size = len(detected.lines) - text.find_last_line_end(
            detected.lines, detected.table.quote
        )
        if can_wait and 0 < quoted_size <= text.MAX_LINE_BYTES:
            return []
        return self._start_table(detected)

    def _continue_table(self, table: TextTable) -> list[Chunk]:
        self._is_expecting_header = False
        self._line_decoder.quote = table.quote
        return self._release_undetected_lines()

    def _start_table(self, detected: DetectedTable) -> list[Chunk]:
        table, lines, head, torn_line_count = detected
        self._counts[UNREADABLE_LINES] += torn_line_count
        self._table = table
        self._header_lines = detected.header_lines
        head = head[: text.find_last_line_end(head, table.quote)] or head
        self._undetected_lines = lines[len(head) :]
        return [StreamHeader(table, head), *self._continue_table(table)]


def _split_at_fields_lines(lines: bytes) -> list[bytes]:
    if b"#fields" not in lines:  # much faster than the pattern
        return [lines]
    return _FIELDS_LINE_START.split(lines)


class PacketStreamDecoder(StreamDecoder):
    """Meters a pcap or pcapng stream, and passes on frames of finished flows."""

    def __init__(self, name: str, limits: Limits | None = None, with_names: bool = False) -> None:
        self.name = name
        self._meter = Meter(name, limits, with_names)
        self._has_sent_header = False
        self._last_packet_microseconds = 0  # by the capture's clock
        self._last_feed_time = 0.0  # by the monotonic clock

    @property
    def counts(self) -> Counts:
        return self._meter.counts

    @property
    def truncation_notice(self) -> CounterKey:
        return CUT_SHORT.with_subject(self.name)

    @property
    def is_damaged(self) -> bool:
        return self._meter.is_damaged

    def find_resume_point(self, tail: bytes) -> ResumePoint:
        return ResumePoint(self._meter.framer.header, self._meter.framer.pending_length)

    def copy_open_flows(self) -> pl.DataFrame:
        return self._meter.copy_open_flows()

    def feed(self, data: bytes) -> list[Chunk]:
        flows = self._meter.feed(data)
        self._last_packet_microseconds = self._meter.clock
        self._last_feed_time = time.monotonic()
        return self._to_chunks(flows)

    def handle_idle(self) -> list[Chunk]:
        """Advance the meter's clock, so that flows also time out on an idle link."""
        if not self._last_packet_microseconds:
            return []
        idle_seconds = time.monotonic() - self._last_feed_time - _PACKET_DELAY_SECONDS
        now = self._last_packet_microseconds + round(idle_seconds * 1e6)
        return self._to_chunks(self._meter.advance(now))

    def start_next_file(self) -> list[Chunk]:
        self._meter.next_file(self.name)
        return []

    def flush(self, is_complete: bool) -> list[Chunk]:
        return [chunk for flows in self._meter.flush_batches() for chunk in self._to_chunks(flows)]

    def _to_chunks(self, flows: pl.DataFrame) -> list[Chunk]:
        if flows.is_empty():
            return []
        if self._has_sent_header:
            return [flows]
        self._has_sent_header = True
        return [StreamHeader(CaptureTable([InputFile.from_bytes(self.name, b"")]), flows)]
