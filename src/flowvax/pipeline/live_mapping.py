"""Mapping the chunks of one live table to records. No line of the table can stop that."""

import logging
import re

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.pipeline.mapping import MappingStage, SchemaMapping
from flowvax.pipeline.stage import Batch
from flowvax.schema.flow import FLOW_SCHEMA
from flowvax.schema.parsing import is_numeric
from flowvax.schema.profile import Profile
from flowvax.sources.live.decoding import UNREADABLE_LINES
from flowvax.sources.readers.table import TextTable
from flowvax.sources.readers.text import count_lines

log = logging.getLogger("flowvax")

# Each bad line costs a parse of its own. Past this many in one chunk, a group of lines that has one
# is skipped whole, so that a log of garbage cannot stall the sensor.
MAX_ISOLATED_LINES = 2_000
SKIPPED_GROUP_LINES = 256


class ChunkMapper:
    """Gives records with the columns of `profile`, which is that of the input's first table.

    `line_offset` is the number of lines of the file before the first chunk.
    """

    def __init__(
        self, mapping: SchemaMapping, profile: Profile, counts: Counts, line_offset: int
    ) -> None:
        mapping.check_unambiguous()
        self.line_offset = line_offset
        self._counts = counts
        self._stage = MappingStage([mapping], counts)
        self._null_columns = []
        for name in profile.column_names:
            if name in mapping.profile or profile[name].formula:
                continue
            if not (profile.canonical and name in FLOW_SCHEMA):
                raise InputError(f"{mapping.table.name}: no longer has the column {name!r}")
            dtype = pl.Float64 if is_numeric(profile[name]) else FLOW_SCHEMA[name]
            self._null_columns.append(pl.lit(None, dtype).alias(name))
        self._parse_block = None
        if isinstance(mapping.table, TextTable):
            self._parse_block = mapping.table.create_parser(mapping.numeric_columns)

    def map_chunk(self, chunk: bytes | pl.DataFrame) -> list[Batch]:
        if isinstance(chunk, pl.DataFrame):
            return self._map_rows(chunk)
        return self._map_lines(chunk, self._counts[UNREADABLE_LINES] + MAX_ISOLATED_LINES)

    def skip_header(self, head: bytes | pl.DataFrame) -> None:
        """Move the parser past the header in `head`, whose rows another mapper has given."""
        if self._parse_block and isinstance(head, bytes) and head:
            self._parse_block(head, Counts())

    def _map_rows(self, rows: pl.DataFrame) -> list[Batch]:
        batches = self._stage.process_batch(Batch(rows))
        return [
            batch.with_rows(batch.rows.with_columns(self._null_columns))
            for batch in batches
            if batch.rows.height
        ]

    def _map_lines(self, lines: bytes, max_unreadable: int) -> list[Batch]:
        """An unreadable line is found by bisection, and skipped."""
        assert self._parse_block
        line_count = count_lines(lines)
        skipped = Counts()
        try:
            records = self._map_rows(self._parse_block(lines, skipped))
        except InputError as error:
            is_isolating = self._counts[UNREADABLE_LINES] < max_unreadable
            if line_count > (1 if is_isolating else SKIPPED_GROUP_LINES):
                middle = lines.rfind(b"\n", 0, len(lines) // 2) + 1 or lines.find(b"\n") + 1
                records = self._map_lines(lines[:middle], max_unreadable)
                return records + self._map_lines(lines[middle:], max_unreadable)
            if not self._counts[UNREADABLE_LINES]:
                log.warning("%s. Such lines are skipped and counted.", self._renumber(error))
            records = []
            skipped = Counts({UNREADABLE_LINES: line_count})
        self._counts.update(skipped)
        self.line_offset += line_count
        return records

    def _renumber(self, error: InputError) -> str:
        """The parser numbers lines as it reads them, so bisection makes its numbers wrong."""
        pattern = r"(after )?(line|row) [\d,]*\d[:,] "
        return re.sub(pattern, f"line {self.line_offset + 1}: ", str(error), count=1)
