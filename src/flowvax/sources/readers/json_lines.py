"""JSON objects: one on each line, spread over several lines, or in an array."""

import json
import re
from collections.abc import Collection, Iterator
from copy import copy

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import json_paths, text, zeek_json
from flowvax.sources.readers.json_paths import JsonColumn, JsonObject
from flowvax.sources.readers.json_scanning import check_depth, read_as_json_lines
from flowvax.sources.readers.table import (
    BLANK_ROWS,
    SAMPLE_ROWS,
    BlockParser,
    NotATableError,
    TextTable,
    check_column_count,
    make_unique_names,
)
from flowvax.sources.readers.zeek_json import OTHER_LOG_RECORDS

# A block may always become this many cells, however few of the keys its records have.
_MIN_CELL_LIMIT = 4_000_000
_RESAMPLED_LINES = 20
_NON_FINITE_NUMBER = re.compile(rb"NaN|Infinity")


class JsonLinesTable(TextTable):
    """A JSON file whose first objects, one on each line, are `head`.

    The columns are the keys in `head`, with dotted names for nested ones. `is_multiline` means
    that the file itself does not have one object on each line.
    """

    has_header = True
    _columns: dict[str, JsonColumn]
    has_log_names: bool  # whether this is Zeek JSON whose records have `_path`
    other_log_names: set[str]  # the values of `_path` if none of the sampled records is conn

    def __init__(self, file: InputFile, head: bytes, is_multiline: bool = False) -> None:
        self.name = file.name
        self.files = [file]
        self.is_multiline = is_multiline
        self.header_line_count = None if is_multiline else 0
        self._location_unit = "record" if is_multiline else "line"
        check_depth(self.name, head)
        self._sample_head(head, self._set_sample)
        if not self._columns:
            raise NotATableError(str(self.sample_error or f"{self.name}: has no rows"))

    def read_blocks(self) -> Iterator[bytes]:
        return read_as_json_lines(self.file) if self.is_multiline else super().read_blocks()

    def create_parser(self, numeric: Collection[str]) -> BlockParser:
        next_line_offset = 0

        def parse_block(block: bytes, counts: Counts) -> pl.DataFrame:
            nonlocal next_line_offset
            line_offset = next_line_offset
            line_count = _count_lines(block)
            next_line_offset += line_count
            if not self.is_multiline:  # the conversion to lines has checked it
                check_depth(self.name, block)
            other_record_count = 0
            if self.has_log_names:
                block, other_record_count = zeek_json.remove_other_logs(block, line_count)
            rows = self._parse_rows(block, line_offset, numeric)
            counts[OTHER_LOG_RECORDS] += other_record_count
            counts[BLANK_ROWS] += line_count - other_record_count - rows.height
            return rows

        return parse_block

    def is_incomplete_record(self, line: bytes) -> bool:
        check_depth(self.name, line)
        try:
            json.loads(line)
        except ValueError:
            return True
        return False

    def expect_columns(self, expected: Collection[str], unused: Collection[str]) -> JsonLinesTable:
        if not (expected or unused):
            return self
        table = copy(self)
        table._columns = {name: self._columns[name] for name in self._columns if name not in unused}
        for name in expected:
            column = json_paths.guess_column(name, table._columns.values())
            if column.paths:
                table._columns[name] = column
        table.sample = self.sample.select(
            self.sample[name]
            if name in self._columns
            else pl.repeat(None, pl.len(), dtype=pl.String).alias(name)
            for name in table._columns
        )
        return table

    def skip_columns(self, names: Collection[str]) -> JsonLinesTable:
        """One column is kept, so that the rows can be counted."""
        return self.expect_columns((), set(names) - {next(iter(self._columns))})

    def _set_sample(self, head: bytes) -> None:
        errors: list[InputError] = []
        records = list(self._iterate_objects(head, 0, errors))
        self.sample_error = errors[0] if errors else None
        if errors:
            head = _serialize_objects(records)
        log_names = zeek_json.find_log_names(records)
        self.has_log_names = bool(log_names)
        column_records = records
        if log_names:
            head, other_record_count = zeek_json.remove_other_logs(head, _count_lines(head))
            if other_record_count:
                column_records = list(self._iterate_objects(head, 0))
        self.other_log_names = set() if column_records else log_names
        self.is_other_log = len(log_names) == 1 and not column_records
        columns = json_paths.find_columns(column_records)
        if log_names and not columns:
            columns = zeek_json.infer_conn_columns(records)
        self._set_columns(columns)
        if columns:
            self.sample = self._parse_rows(head).head(SAMPLE_ROWS).rechunk()
        else:
            self.sample = pl.DataFrame()

    def _set_columns(self, columns: list[JsonColumn]) -> None:
        check_column_count(self.name, len(columns))
        keys = [".".join(column.paths[0]) for column in columns]
        # A key may contain an unpaired surrogate, which Polars cannot take as a name.
        names = make_unique_names([key.encode(errors="replace").decode() for key in keys])
        self.header_names = dict(zip(names, keys, strict=True))
        self._columns = dict(zip(names, columns, strict=True))
        self.nested_columns = {name for name, each in self._columns.items() if each.is_nested}

    def _parse_rows(
        self, block: bytes, line_offset: int = 0, numeric: Collection[str] = ()
    ) -> pl.DataFrame:
        """Parse `block`, which follows the first `line_offset` lines of the file."""
        location = f"{self.name}: after {self._location_unit} {line_offset}"
        cell_count = text.count_lines(block) * len(self._columns)
        if cell_count > max(_MIN_CELL_LIMIT, 2 * len(block)):
            raise InputError(
                f"{location}: the records have too few of the file's "
                f"{len(self._columns):,} keys to be one table"
            )
        try:
            return json_paths.read_columns(block, self._columns, numeric)
        except (pl.exceptions.PolarsError, UnicodeError) as error:
            if numeric:  # the numbers may be quoted
                return self._parse_rows(block, line_offset)
            cause = str(error)
        # If a line is malformed, this raises an error that names it.
        records = list(self._iterate_objects(block, line_offset))
        if _NON_FINITE_NUMBER.search(block):  # Python writes them, and Polars rejects them
            try:
                return json_paths.read_columns(_serialize_objects(records), self._columns, ())
            except (pl.exceptions.PolarsError, UnicodeError) as error:
                cause = str(error)
        raise InputError(f"{location}: {cause.partition('\n')[0][:200]}")

    def _iterate_objects(
        self, block: bytes, line_offset: int, errors: list[InputError] | None = None
    ) -> Iterator[JsonObject]:
        """Yield the object on each non-blank line, with non-finite numbers as strings.

        A malformed line raises InputError, or is appended to `errors` if that is given.
        """
        for line_number, line in enumerate(block.split(b"\n"), line_offset + 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line, parse_constant=str)
            except json.JSONDecodeError as error:
                cause = f"is truncated or not one JSON object ({error.msg})"
            except ValueError:
                cause = "has a number that cannot be read"
            else:
                if isinstance(value, dict):
                    yield value
                    continue
                cause = "is not a JSON object"
            line_error = InputError(f"{self.name}: {self._location_unit} {line_number}: {cause}")
            if errors is None:
                raise line_error
            errors.append(line_error)


def _count_lines(block: bytes) -> int:
    """Count an unterminated last line too."""
    line_count = text.count_lines(block)
    return line_count if block.endswith(b"\n") else line_count + 1


def _serialize_objects(records: list[JsonObject]) -> bytes:
    return "\n".join(map(json.dumps, records)).encode()
