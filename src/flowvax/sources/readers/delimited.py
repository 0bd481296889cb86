"""Delimited text: CSV, TSV, Zeek logs, AWS flow logs and ARFF.

Polars parses blocks of regular rows. A block with an irregular line is bisected, and only the
part around that line goes through the `csv` module, which can classify and locate it.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from copy import copy
from itertools import islice

import polars as pl

from flowvax.counters import CounterKey, Counts
from flowvax.errors import InputError
from flowvax.sources.detection import LineFormat, is_sensor_log, match_log_format
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import text
from flowvax.sources.readers.dialects import detect_dialect
from flowvax.sources.readers.number_formats import detect_number_format
from flowvax.sources.readers.table import (
    BLANK_ROWS,
    REPEATED_HEADERS,
    SAMPLE_ROWS,
    SUMMARY_LINES,
    TITLE_LINES,
    BlockParser,
    NotATableError,
    TextTable,
    check_column_count,
    make_unique_names,
)

_MIN_BISECTED_BYTES = 64 << 10

# The default limit would reject a field that Polars accepts.
csv.field_size_limit(max(csv.field_size_limit(), text.MAX_LINE_BYTES))

type Schema = dict[str, type[pl.DataType]]


class DelimitedTable(TextTable):
    """A delimited file whose first lines, decoded to UTF-8, are `head`."""

    def __init__(self, file: InputFile, head: bytes, line_format: LineFormat) -> None:
        self.name = file.name
        self.files = [file]
        self._is_zeek_log = line_format is LineFormat.ZEEK
        lines = _split_lines(head)
        try:
            self.dialect = detect_dialect(self.name, lines, line_format)
        except csv.Error as error:
            raise NotATableError(f"{self.name}: is not a table: {error}") from None
        check_column_count(self.name, len(self.dialect.names))
        self.has_header = self.dialect.has_header
        self.header_line_count = self.dialect.header_line_count
        self.quote = self.dialect.quote.encode()
        self._names = make_unique_names(self.dialect.names)
        self._skipped_names: frozenset[str] = frozenset()
        self.header_names = dict(zip(self._names, self.dialect.names, strict=True))
        self._header_cells = _normalize_cells(self.dialect.names)
        self._blank_values = {"", *self.dialect.null_values}
        self._sample_head("".join(lines[self.header_line_count :]).encode(), self._set_sample)
        if self.sample.is_empty() and not (self.sample_error or self._is_conn_log):
            raise NotATableError(f"{self.name}: has a header but no rows")

    @property
    def is_log(self) -> bool:
        return self._is_zeek_log or super().is_log

    @property
    def _is_conn_log(self) -> bool:
        """Zeek opens a log before it has a record, so such a table may have no rows."""
        return self._is_zeek_log and is_sensor_log(match_log_format(self))

    def skip_columns(self, names: Collection[str]) -> DelimitedTable:
        table = copy(self)
        # The last column shows short rows and repeated headers.
        required_names = {self._names[-1], *self._number_format.columns}
        table._skipped_names = frozenset(names) - required_names
        return table

    def create_parser(self, numeric: Collection[str]) -> BlockParser:
        schema = self._choose_schema(numeric)
        line_count = 0

        def parse_block(block: bytes, counts: Counts) -> pl.DataFrame:
            nonlocal line_count
            if line_count == 0:
                counts[TITLE_LINES] += self.dialect.title_line_count
            remaining_header_lines = max(self.dialect.header_line_count - line_count, 0)
            *header_lines, block = block.split(b"\n", remaining_header_lines)
            line_offset = line_count + len(header_lines)
            line_count = line_offset + text.count_lines(block)
            block = self._unify_separators(block)
            rows = self._parse_rows(block, schema, range(line_offset, line_count), counts)
            return self._number_format.normalize_numbers(rows)

        return parse_block

    def is_incomplete_record(self, line: bytes) -> bool:
        if self._has_open_quote(line):
            return True
        try:
            _, cells = next(self.dialect.split_rows([self._unify_separators(line).decode()]))
        except csv.Error:
            return False
        if self._is_comment(cells) or self._classify_non_record(cells):
            return False
        if self._is_zeek_log and len(cells) == len(self._names):
            # Zeek ends every line, and of its last field only a null marker is provably whole.
            return cells[-1] not in self.dialect.null_values
        return len(cells) < len(self._names)

    def _set_sample(self, head: bytes) -> None:
        errors: list[InputError] = []
        lines = _split_lines(self._unify_separators(head))
        rows = self._iterate_records(lines, self.dialect.header_line_count, Counter(), errors)
        sample = self._to_frame(islice(rows, SAMPLE_ROWS))
        self._number_format = detect_number_format(sample)
        self.sample = self._number_format.normalize_numbers(sample)
        # A head that ends inside a quoted field has a short last row, though the file is valid.
        if errors and sample.height and head.endswith(b"\n") and self._has_open_quote(head):
            errors.pop()
        self.sample_error = errors[0] if errors else None

    def _choose_schema(self, numeric: Collection[str]) -> Schema:
        """Parse as floats the `numeric` columns whose sampled values are all plain numbers."""
        schema: Schema = dict.fromkeys(self._names, pl.String)
        for name in set(numeric) - set(self._number_format.columns):
            schema[name] = type(_try_cast(self.sample[name], pl.Float64).dtype)
        return schema

    def _unify_separators(self, block: bytes) -> bytes:
        if not self.dialect.alternate_separator:
            return block
        return block.replace(
            self.dialect.alternate_separator.encode(), self.dialect.separator.encode()
        )

    def _parse_rows(
        self, block: bytes, schema: Schema, line_indices: range, counts: Counts
    ) -> pl.DataFrame:
        """Parse `block`, whose terminated lines have `line_indices` in the file."""
        # Rows that are far too short would take much memory if Polars padded them.
        has_short_rows = len(line_indices) * len(schema) > 2 * len(block)
        rows = None if has_short_rows else self._parse_regular_rows(block, schema)
        if rows is not None:
            return rows
        middle = text.find_last_line_end(block[: len(block) // 2], self.quote)
        if middle < _MIN_BISECTED_BYTES:
            records = self._iterate_records(_split_lines(block), line_indices.start, counts)
            columns = self._to_frame(records).drop(self._skipped_names)
            return pl.DataFrame([_try_cast(column, schema[column.name]) for column in columns])
        first_line_count = block.count(b"\n", 0, middle)
        halves = [
            self._parse_rows(block[:middle], schema, line_indices[:first_line_count], counts),
            self._parse_rows(block[middle:], schema, line_indices[first_line_count:], counts),
        ]
        return pl.concat(halves, how="vertical_relaxed")

    def _parse_regular_rows(self, block: bytes, schema: Schema) -> pl.DataFrame | None:
        """Parse `block` with Polars. Return None if it has an irregular line."""
        # Polars is faster without quotes and null markers, so it gets only those that may occur.
        has_quote = bool(self.quote) and self.quote in block
        null_values = [value for value in self.dialect.null_values if value.encode()[:1] in block]
        # A quoted separator would fail the count that validates a partial parse.
        is_partial = bool(self._skipped_names) and not has_quote
        indices = [index for index, name in enumerate(schema) if name not in self._skipped_names]
        try:
            rows = pl.read_csv(
                block,
                has_header=False,
                schema=schema,
                columns=indices if is_partial else None,
                separator=self.dialect.separator,
                quote_char=self.dialect.quote if has_quote else None,
                comment_prefix=self._choose_comment_prefix(block),
                null_values=null_values or None,
            )
        except pl.exceptions.PolarsError:
            return None
        last_column = rows[:, -1]
        if pl.Float64 not in rows.dtypes:  # otherwise a repeated header fails the parse
            last_cells = last_column.str.strip_chars().str.to_lowercase().fill_null("")
            if (last_cells == self._header_cells[-1]).any():
                return None
        # Polars silently pads short and blank rows with nulls, and a partial parse cuts long rows.
        if last_column.has_nulls() or is_partial:
            separator_count = text.count_byte(block, self.dialect.separator)
            has_blank_row = rows.select(pl.all_horizontal(pl.all().is_null()).any()).item()
            if has_blank_row or separator_count != rows.height * (len(schema) - 1):
                return None
        return rows.drop(self._skipped_names, strict=False)

    def _choose_comment_prefix(self, block: bytes) -> str | None:
        """Return None if `block` has no comment, because Polars parses much faster without."""
        prefix = self.dialect.comment_prefix
        return prefix if prefix and prefix.encode() in block else None

    def _iterate_records(
        self,
        lines: list[str],
        line_offset: int,
        counts: Counts,
        errors: list[InputError] | None = None,
    ) -> Iterator[list[str]]:
        """Yield the cells of each record in `lines`, and count the other rows.

        A malformed row raises InputError, or is appended to `errors` if that is given.
        """
        column_count = len(self._names)
        try:
            for line_number, cells in self.dialect.split_rows(lines):
                if self._is_comment(cells):
                    if cells[0].strip() != "#fields" or cells[1:] == self.dialect.names:
                        continue
                    cause = "the columns change here"
                elif counter_key := self._classify_non_record(cells):
                    counts[counter_key] += 1
                    continue
                elif len(cells) >= column_count and not any(cells[column_count:]):
                    yield cells[:column_count]
                    continue
                else:
                    cause = f"has {len(cells)} fields where {column_count} are expected"
                    if len(cells) < column_count and not lines[line_number - 1].endswith("\n"):
                        cause += "; the file looks truncated"
                error = InputError(f"{self.name}: line {line_offset + line_number}: {cause}")
                if errors is None:
                    raise error
                errors.append(error)
        except csv.Error as error:
            raise InputError(f"{self.name}: after line {line_offset}: {error}") from None

    def _has_open_quote(self, block: bytes) -> bool:
        return bool(self.quote) and block.count(self.quote) % 2 == 1

    def _is_comment(self, cells: list[str]) -> bool:
        prefix = self.dialect.comment_prefix
        if not prefix or not cells:
            return False
        # An indentation of tabs is split off as empty cells.
        return (cells[0] or "".join(cells)).lstrip().startswith(prefix)

    def _classify_non_record(self, cells: list[str]) -> CounterKey | None:
        """Return the counter for a row that is not a record, or None for any other row."""
        if self._blank_values.issuperset(map(str.strip, cells)):
            return BLANK_ROWS
        # The first cell of a repeated header may start with a byte-order mark.
        has_last_header_cell = cells[-1].strip().lower() == self._header_cells[-1]
        if has_last_header_cell and _normalize_cells(cells[1:]) == self._header_cells[1:]:
            return REPEATED_HEADERS
        if self.dialect.trailer_pattern:
            values = ",".join(filter(None, map(str.strip, cells)))
            if re.fullmatch(self.dialect.trailer_pattern, values):
                return SUMMARY_LINES
        return None

    def _to_frame(self, records: Iterable[list[str]]) -> pl.DataFrame:
        """Return `records` as text columns."""
        columns = list(zip(*records, strict=True)) or [()] * len(self._names)
        frame = pl.DataFrame(
            dict(zip(self._names, columns, strict=True)),
            schema=dict.fromkeys(self._names, pl.String),
        )
        return frame.select(pl.all().replace(["", *self.dialect.null_values], None))


def _split_lines(block: bytes) -> list[str]:
    return io.StringIO(block.decode(), newline="\n").readlines()


def _normalize_cells(cells: list[str]) -> list[str]:
    return [cell.strip().lower() for cell in cells]


def _try_cast(cells: pl.Series, dtype: type[pl.DataType]) -> pl.Series:
    """Return `cells` as `dtype`, or unchanged if any of them cannot be converted."""
    converted = cells.cast(dtype, strict=False)
    return converted if converted.null_count() == cells.null_count() else cells
