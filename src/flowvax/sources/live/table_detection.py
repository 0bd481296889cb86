"""Detecting the table in the first lines of a live stream, some of which may be torn."""

import re
from itertools import islice
from typing import NamedTuple

from flowvax.errors import InputError
from flowvax.schema.formats import GENERIC_FORMAT
from flowvax.sources.detection import match_log_format
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import open_text_table, text
from flowvax.sources.readers.table import TextTable

NON_COMMENT_LINE = re.compile(rb"^[ \t]*[^#\s].*\n", re.MULTILINE)

_MAX_TORN_LINES = 8


class DetectedTable(NamedTuple):
    """`lines` lacks the `torn_line_count` lines, and `head` is its start up to any damaged line."""

    table: TextTable
    lines: bytes
    head: bytes
    torn_line_count: int = 0

    @property
    def header_lines(self) -> bytes:
        return b"".join(self.head.splitlines(True)[: self.table.header_line_count])

    @property
    def is_known_format(self) -> bool:
        return match_log_format(self.table) is not GENERIC_FORMAT

    @property
    def has_column_names(self) -> bool:
        return self.table.has_header or self.is_known_format


def detect_table(name: str, lines: bytes) -> DetectedTable:
    """Return the table of complete `lines`, or raise InputError if they show none yet."""
    try:
        detected = _detect_in_prefix(name, lines)
    except InputError:
        if repaired := _detect_past_torn_lines(name, lines):
            return repaired
        raise
    if detected.is_known_format:
        return detected
    repaired = _detect_past_torn_lines(name, lines)
    return repaired if repaired and repaired.is_known_format else detected


def _detect_in_prefix(name: str, lines: bytes) -> DetectedTable:
    """Detect the table in the longest prefix of `lines` that has no damaged line."""
    first_error = None
    head, _ = text.split_last_line(lines[: text.HEAD_BYTES])
    while NON_COMMENT_LINE.search(head):  # part of a Zeek header resembles a table
        try:
            table = open_text_table(InputFile.from_bytes(name, head))
            if table.sample_error:
                raise table.sample_error
            return DetectedTable(table, lines, head)
        except InputError as error:
            first_error = first_error or error
        head, _ = text.split_last_line(head[: len(head) * 3 // 4])
    raise first_error or InputError(f"{name}: is empty, or has no rows")


def _detect_past_torn_lines(name: str, lines: bytes) -> DetectedTable | None:
    """Leave out the fewest lines, after a header line or at the start, that reveal the columns."""
    rows = list(islice(NON_COMMENT_LINE.finditer(lines), _MAX_TORN_LINES + 2))
    for torn_line_count in range(1, _MAX_TORN_LINES + 1):
        for first_index in (1, 0):
            if first_index + torn_line_count >= len(rows):
                continue
            start = lines[: rows[first_index].start()]
            next_row = rows[first_index + torn_line_count]
            try:
                if _detect_in_prefix(name, start + next_row[0]).has_column_names:
                    detected = _detect_in_prefix(name, start + lines[next_row.start() :])
                    return detected._replace(torn_line_count=torn_line_count)
            except InputError:
                continue
    return None
