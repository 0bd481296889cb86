"""Readers for the containers in which rows are stored, whatever their columns mean."""

import re
from collections.abc import Iterator
from contextlib import suppress

from flowvax.errors import InputError
from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.detection import (
    Container,
    LineFormat,
    detect_container,
    detect_line_format,
    has_own_flows,
    is_sensor_log,
    match_log_format,
)
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import text
from flowvax.sources.readers.azure import AzureTable
from flowvax.sources.readers.delimited import DelimitedTable
from flowvax.sources.readers.embedded import EmbeddedTable, join_lines, list_line_columns
from flowvax.sources.readers.frames import open_parquet_table
from flowvax.sources.readers.json_lines import JsonLinesTable
from flowvax.sources.readers.json_scanning import read_as_json_lines
from flowvax.sources.readers.table import NotATableError, Table, TextTable

_EVE_FLOW_EVENT = re.compile(rb'"event_type"\s*:\s*"(net)?flow"')


def open_table(file: InputFile, allow_malformed: bool = False) -> Table:
    """Open `file` with the reader for its content. Its name is never considered.

    A defect in the first lines raises InputError. With `allow_malformed`, it is left in the
    table's `sample_error`, so that the caller can first find out what the table holds.
    """
    container = detect_container(file.read_start())
    if container is Container.PARQUET:
        return open_parquet_table(file)
    if container is Container.AZURE_FLOW_LOG:
        return AzureTable(file)
    table = open_text_table(file, container)
    if table.sample_error and not allow_malformed:
        raise table.sample_error
    return table


def open_text_table(file: InputFile, container: Container = Container.LINES) -> TextTable:
    """Open a text file. A defect in its first lines is left in the table's `sample_error`."""
    if container is Container.LINES:
        blocks = text.read_line_blocks(file, text.HEAD_BYTES)
    elif container is Container.MULTILINE_JSON:
        blocks = read_as_json_lines(file, text.HEAD_BYTES)
    elif container is Container.NFCAPD:
        raise NotATableError(
            f"{file.name}: is in nfcapd's binary format; pipe it in: nfdump -r FILE -o csv"
        )
    else:
        raise _make_binary_error(file)
    head, truncation_error = _read_head(blocks)
    try:
        table = _create_text_table(file, head, container)
    except NotATableError as error:
        raise truncation_error or error from None
    if not _EVE_FLOW_EVENT.search(head) and match_log_format(table).has_mixed_events:
        table = _create_text_table(file, head + _find_flow_event(table, blocks), container)
    if truncation_error and not table.is_log:
        table.sample_error = truncation_error
    return _unwrap_lines(table)


def _find_flow_event(table: TextTable, blocks: Iterator[bytes]) -> bytes:
    """Return the first flow or netflow event of an EVE log, which tells those two formats apart.

    Suricata writes none until its first flow times out.
    """
    with suppress(InputError):  # the pass that reads the rows reports it
        for block in blocks:
            if event := _EVE_FLOW_EVENT.search(block):
                start = block.rfind(b"\n", 0, event.start()) + 1
                line = block[start : block.find(b"\n", start) + 1]
                return b"" if table.is_incomplete_record(line) else line
    return b""


def _unwrap_lines(table: TextTable) -> TextTable:
    """Return the known log that a column of `table` holds, unless `table` has flows of its own."""
    for name in list_line_columns(table):
        if has_own_flows(table):
            break
        with suppress(InputError):
            inner = _create_text_table(table.file, join_lines(table.sample[name]), Container.LINES)
            if is_sensor_log(match_log_format(inner)):
                return EmbeddedTable(table, name, inner)
    return table


def _read_head(blocks: Iterator[bytes]) -> tuple[bytes, TruncatedInputError | None]:
    """Return about `HEAD_BYTES` of lines, and the error if the file is truncated within them."""
    head = b""
    try:
        for block in blocks:
            head += block
            if len(head) >= text.HEAD_BYTES // 2:
                break
    except TruncatedInputError as error:
        return text.split_last_line(head)[0], error
    return head, None


def _create_text_table(file: InputFile, head: bytes, container: Container) -> TextTable:
    if container is Container.MULTILINE_JSON:
        return JsonLinesTable(file, head, is_multiline=True)
    match detect_line_format(head):
        case LineFormat.BINARY:
            raise _make_binary_error(file)
        case LineFormat.EMPTY:
            raise NotATableError(f"{file.name}: is empty")
        case LineFormat.JSON:
            return JsonLinesTable(file, head)
        case line_format:
            return DelimitedTable(file, head, line_format)


def _make_binary_error(file: InputFile) -> NotATableError:
    return NotATableError(f"{file.name}: is binary data, not a table of flows")
