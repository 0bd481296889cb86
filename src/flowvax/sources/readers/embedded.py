"""Logs whose lines a SIEM or a log shipper has put in one column of its own table."""

import re
from collections.abc import Collection, Iterator
from copy import copy

import polars as pl

from flowvax.counters import Counts
from flowvax.sources.readers.table import BlockParser, Table, TextTable

# Splunk, Filebeat and CloudWatch, ECS, Cloud Logging, and Fluentd.
_LINE_COLUMN = re.compile(r"(?i)(^|[.@])(_?raw|message|event\.original|textPayload|log)$")


class EmbeddedTable(TextTable):
    """The table `inner`, whose lines are the values of the column `column_name` of `outer`."""

    def __init__(self, outer: TextTable, column_name: str, inner: TextTable) -> None:
        self.name = outer.name
        self.files = outer.files
        self.has_header = outer.has_header
        self.header_line_count = outer.header_line_count
        self.quote = outer.quote
        self.sample = inner.sample
        self.sample_error = outer.sample_error or inner.sample_error
        self.is_sample_whole = outer.is_sample_whole
        self.header_names = inner.header_names
        self.nested_columns = inner.nested_columns
        self._outer = outer.skip_columns(set(outer.sample.columns) - {column_name})
        self._column_name = column_name
        self._inner = inner

    def expect_columns(self, expected: Collection[str], unused: Collection[str]) -> EmbeddedTable:
        table = copy(self)
        table._inner = self._inner.expect_columns(expected, unused)
        table.sample = table._inner.sample
        return table

    def read_blocks(self) -> Iterator[bytes]:
        outer = copy(self._outer)
        outer.files = self.files  # which may be a part of the file
        return outer.read_blocks()

    def create_parser(self, numeric: Collection[str]) -> BlockParser:
        parse_outer = self._outer.create_parser(())
        parse_inner = self._inner.create_parser(numeric)

        def parse_block(block: bytes, counts: Counts) -> pl.DataFrame:
            return parse_inner(join_lines(parse_outer(block, counts)[self._column_name]), counts)

        return parse_block

    def is_incomplete_record(self, line: bytes) -> bool:
        return self._outer.is_incomplete_record(line)


def list_line_columns(table: Table) -> list[str]:
    """Return the columns of `table` that may hold the lines of another log."""
    return [name for name in table.sample.columns if _LINE_COLUMN.search(name)]


def join_lines(values: pl.Series) -> bytes:
    """Return a line for each of `values`. A missing value gives a blank one."""
    lines = values.fill_null("").str.replace_all("[\r\n]", " ").str.strip_chars() + "\n"
    return lines.str.join("").item().encode()
