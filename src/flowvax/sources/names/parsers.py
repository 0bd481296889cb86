"""Parsing blocks of log lines to name records. A damaged line is counted, and never an error."""

import re
from contextlib import suppress

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.schema import parsing
from flowvax.sources.detection import LineFormat, match_log_format, split_at_zeek_headers
from flowvax.sources.names import counters, suricata, zeek
from flowvax.sources.names.events import convert_events
from flowvax.sources.names.lines import parse_json_lines, parse_tsv_block, split_lines
from flowvax.sources.names.records import NameRecords
from flowvax.sources.readers.dialects import Dialect, detect_dialect
from flowvax.sources.readers.json_lines import JsonLinesTable
from flowvax.sources.readers.table import Table
from flowvax.sources.readers.text import LineDecoder
from flowvax.sources.readers.zeek_json import OTHER_LOG_RECORDS

_HEADER_LINES = re.compile(rb"(?:[ \t]*#.*\n)*")
_OTHER_EVENTS = "events other than flows"  # as Suricata's definition calls the lines that it skips
_MAX_HEADER_BYTES = 1 << 16


class ZeekLogParser:
    """Parses the bytes of Zeek's name logs, in TSV or JSON, and collects their rows.

    Rows are converted together by `take_records`, as each conversion has a fixed cost.
    """

    def __init__(self, name: str, time_zone: str | None) -> None:
        self.row_count = 0
        self._time_zone = time_zone
        self._frames: list[pl.DataFrame] = []
        self._counts = Counts()
        self.begin_log(name)

    def begin_log(self, name: str) -> None:
        """Expect the start of a log, which counters call `name`."""
        self._name = name
        self._damaged_key = counters.DAMAGED_LINES.with_subject(name)
        self._line_decoder = LineDecoder(name, skip_long_lines=True)
        self.header = b""
        self._dialect: Dialect | None = None

    def feed(self, data: bytes) -> None:
        self._parse_block(self._line_decoder.feed(data))
        self._counts[self._damaged_key] += self._line_decoder.long_line_count
        self._line_decoder.long_line_count = 0

    def end_log(self, error: str | None = None) -> None:
        """After an `error`, an unterminated last line is dropped: it may hold half a name."""
        block = self._line_decoder.flush()
        if error is None:
            self._parse_block(block)
        else:
            self._counts[counters.DAMAGED_LOG.with_subject(error)] += 1
        self.begin_log(self._name)

    def take_records(self) -> NameRecords:
        """Return the records and the counts since the last call."""
        frames = {}
        if self.row_count:
            frames = convert_events(zeek.select_events(pl.concat(self._frames, rechunk=True)))
        records = NameRecords(
            frames, self._counts + Counts({counters.NAME_RECORDS: self.row_count})
        )
        self.row_count = 0
        self._frames = []
        self._counts = Counts()
        return records

    def _parse_block(self, block: bytes) -> None:
        for part in split_at_zeek_headers(block):
            body = self._read_header(part)
            if not body:
                continue
            if self._dialect:
                rows, line_count = parse_tsv_block(body, self._dialect, zeek.KEYS)
            else:
                lines = split_lines(body)
                rows = zeek.flatten_json_rows(parse_json_lines(lines, zeek.JSON_SCHEMA))
                line_count = len(lines)
            rows = _parse_times(rows, "ts", self._time_zone)
            self._frames.append(rows)
            self.row_count += rows.height
            self._counts[self._damaged_key] += line_count - rows.height

    def _read_header(self, block: bytes) -> bytes:
        """Take the dialect from the comment lines that start `block`, and return the others."""
        match = _HEADER_LINES.match(block)
        if not (match and match.end()):
            return block
        if block.lstrip().startswith(b"#separator"):
            self.header = b""
        self.header = (self.header + match[0])[:_MAX_HEADER_BYTES]
        with suppress(InputError):  # its #fields line has not arrived yet
            lines = self.header.decode(errors="replace").splitlines()
            self._dialect = detect_dialect(self._name, lines, LineFormat.ZEEK)
        return block[match.end() :]


def has_inline_names(table: Table) -> bool:
    """Return whether the flow log `table` may have name records among its lines."""
    if not isinstance(table, JsonLinesTable):
        return False
    return table.has_log_names or match_log_format(table).name_logs == "suricata"


def parse_inline_names(table: Table, block: bytes, time_zone: str | None) -> NameRecords:
    """Return the name records in a `block` of a table that `has_inline_names`.

    The reader of the flows sees the same lines, and deals with the damaged ones.
    """
    is_zeek = isinstance(table, JsonLinesTable) and table.has_log_names
    lines = split_lines(block)
    lines = lines.filter(lines.str.contains((zeek if is_zeek else suricata).NAME_LINE_PATTERN))
    if lines.is_empty():
        return NameRecords()
    if is_zeek:
        rows = zeek.flatten_json_rows(parse_json_lines(lines, zeek.JSON_SCHEMA))
        events = zeek.select_events(rows)
    else:
        events = suricata.select_events(parse_json_lines(lines, suricata.JSON_SCHEMA))
    events = _parse_times(events, "time", time_zone)
    key = counters.INLINE_RECORDS.with_subject(OTHER_LOG_RECORDS.name if is_zeek else _OTHER_EVENTS)
    counts = Counts({counters.NAME_RECORDS: events.height, key: events.height})
    return NameRecords(convert_events(events), counts)


def _parse_times(rows: pl.DataFrame, time_column: str, time_zone: str | None) -> pl.DataFrame:
    """Convert `time_column` to microseconds, and keep the rows that have a time and a `uid`."""
    times = parsing.parse_iso_times(rows[time_column], time_zone)
    if times is None:
        times = parsing.to_time(rows[time_column], zone=time_zone)
    rows = rows.with_columns(times.dt.epoch("us").alias(time_column))
    return rows.drop_nulls([time_column, "uid"])
