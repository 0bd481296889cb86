"""Reading the name records of files: Zeek's name logs, and flow logs that hold other events."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from flowvax.errors import InputError
from flowvax.sources.detection import Container, detect_container
from flowvax.sources.inputs import InputFile
from flowvax.sources.names.parsers import ZeekLogParser, parse_inline_names
from flowvax.sources.names.records import NameRecords
from flowvax.sources.readers import text
from flowvax.sources.readers.json_scanning import read_as_json_lines
from flowvax.sources.readers.table import BATCH_ROWS, TextTable

type NameSource = InputFile | TextTable


def read_name_records(
    sources: Iterable[NameSource], time_zone: str | None
) -> Iterator[NameRecords]:
    """Yield the records of name logs, and of tables that `has_inline_names`."""
    parser = ZeekLogParser("", time_zone)
    for source in sources:
        if isinstance(source, InputFile):
            yield from _read_name_log(source, parser)
            continue
        with suppress(InputError):  # the reader of the flows reports it
            for block in source.read_blocks():
                yield parse_inline_names(source, block, time_zone)
    yield parser.take_records()


def _read_name_log(file: InputFile, parser: ZeekLogParser) -> Iterator[NameRecords]:
    parser.begin_log(file.name)
    try:
        is_multiline = detect_container(file.read_start()) is Container.MULTILINE_JSON
        chunks = read_as_json_lines(file) if is_multiline else file.read_chunks(text.BLOCK_BYTES)
        for chunk in chunks:
            parser.feed(chunk)
            if parser.row_count >= BATCH_ROWS:
                yield parser.take_records()
    except InputError as error:
        parser.end_log(str(error))
    else:
        parser.end_log()
