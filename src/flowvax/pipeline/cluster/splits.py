"""Splitting tables into ranges that workers can read independently."""

import secrets
from collections.abc import Collection, Iterator
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.sources.detection import find_header_size
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers.delimited import DelimitedTable
from flowvax.sources.readers.frames import FrameTable
from flowvax.sources.readers.table import TITLE_LINES, Table
from flowvax.sources.readers.text import MAX_LINE_BYTES

ESTIMATED_ROW_BYTES = 64


@dataclass(frozen=True)
class InputSplit:
    """The table at `file_index`: all of it, or a `span` of a frame's rows or a text file's bytes.

    A span of text has the lines that start in it, after a copy of the first `header_size` bytes.
    """

    file_index: int
    span: tuple[int, int] | None = None
    header_size: int = 0

    def read_batches(
        self, table: Table, numeric_columns: Collection[str], counts: Counts
    ) -> Iterator[pl.DataFrame]:
        if self.span and isinstance(table, FrameTable):
            table = table.slice_rows(*self.span)
        elif self.span:
            table = self._slice_text(table, *self.span)
        yield from table.read_batches(numeric_columns, counts)
        if self.span and self.span[0] > self.header_size:
            del counts[TITLE_LINES]  # the first split counts them

    def _slice_text(self, table: Table, start: int, end: int) -> Table:
        with table.files[0].open_raw() as file:
            header = file.read(self.header_size)
            if start:
                file.seek(start - 1)
                file.readline(MAX_LINE_BYTES + 1)  # the previous split reports a longer line
            text = file.read(max(end - file.tell(), 0))
            line_end = b""
            if text and not text.endswith(b"\n"):
                line_end = file.readline(MAX_LINE_BYTES + 1)
        quote = table.dialect.quote.encode() if isinstance(table, DelimitedTable) else b""
        ends_inside_quotes = quote and (text.count(quote) + line_end.count(quote)) % 2
        if len(line_end) > MAX_LINE_BYTES or ends_inside_quotes:
            raise InputError(f"{table.name}: cannot be split at line ends")
        table = copy(table)
        table.files = [InputFile.from_bytes(table.name, b"".join((header, text, line_end)))]
        return table


def split_table(file_index: int, table: Table, row_count: int) -> list[InputSplit]:
    """Return splits of about `row_count` rows, or one for a table that cannot be read midway."""
    if is_local_only(table):
        return [InputSplit(file_index)]
    if isinstance(table, FrameTable):
        header_size: int | None = 0
        end = table.count_rows()
        step = row_count
    else:
        header_size = find_header_size(table)
        end = table.files[0].get_stored_size()
        step = row_count * ESTIMATED_ROW_BYTES
    if header_size is None or end - header_size <= step:
        return [InputSplit(file_index)]
    boundaries = [*range(header_size, end, step), end]
    return [InputSplit(file_index, span, header_size) for span in pairwise(boundaries)]


def is_local_only(table: Table) -> bool:
    """Return whether no worker can open `table`: a frame, or a copy of a pipe or a sheet."""
    return not table.files or any(map(is_local_file, table.files))


def is_local_file(file: InputFile) -> bool:
    return bool(file.temp_directory) or file.content is not None


def estimate_row_count(table: Table) -> float:
    if isinstance(table, FrameTable):
        return table.count_rows()
    size = sum(file.get_stored_size() for file in table.files)
    return 2 * size / ESTIMATED_ROW_BYTES  # files are often compressed


def compute_fingerprint(table: Table) -> Any:
    """Return a value that changes whenever the content of `table` may have changed."""
    if is_local_only(table):
        return secrets.token_hex()
    return list(map(compute_file_fingerprint, table.files)), table.limits


def compute_file_fingerprint(file: InputFile) -> Any:
    if is_local_file(file):
        return secrets.token_hex()
    return str(file.path.absolute()), file.zip_member, _get_file_version(file.path)


def _get_file_version(path: Any) -> Any:
    if isinstance(path, Path):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    path.fs.invalidate_cache()
    metadata = {name.lower(): value for name, value in path.fs.info(path.path).items()}
    return metadata["size"], metadata.get("etag") or secrets.token_hex()
