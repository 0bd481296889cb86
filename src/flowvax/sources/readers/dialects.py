"""Inferring the separator, header and other syntax of delimited text from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from copy import replace
from dataclasses import dataclass

lazy from clevercsv import Sniffer

from flowvax.errors import InputError
from flowvax.schema.formats import get_format
from flowvax.schema.formats.matching import has_signature_names
from flowvax.sources.detection import HEADER_LINES, LineFormat
from flowvax.sources.readers.table import NotATableError, make_positional_names

_SEPARATORS = ("\t", ";", "|", ",")
_SNIFFER_SAMPLE_CHARACTERS = 32_768
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_ZEEK_DIRECTIVE = re.compile(r"[ \t]*#(?P<key>\w+)\s(?P<value>.*?)\r*$")
_ZEEK_ESCAPED_CHARACTER = re.compile(r"\\x([0-7][0-9a-fA-F])")
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)
# IoT-23 appends its two label fields with three spaces instead of the separator.
_IOT23_SEPARATOR = "   "
_NFDUMP_TEXT_HEADER = re.compile(r"Date (first seen|flow start) +\w")
# The summary lines that follow the rows of nfdump's CSV, with their empty cells removed.
_NFDUMP_TRAILER_PATTERN = (
    r"(?i)Summary|No matching flows|flows,bytes,packets,avg_bps,.*|(\d+,){5}\d+"
)

type NumberedRow = tuple[int, list[str]]  # the 1-based number of its last line, and its cells


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """The syntax of one delimited file."""

    names: list[str]
    separator: str
    header_line_count: int  # all lines before the first row
    has_header: bool = True
    title_line_count: int = 0  # non-blank lines before the header
    quote: str = '"'
    comment_prefix: str = ""
    alternate_separator: str = ""
    trailer_pattern: str = ""  # matches the summary lines that a tool prints after its rows
    null_values: tuple[str, ...] = ("-", "(empty)")

    def split_rows(self, lines: list[str]) -> Iterator[NumberedRow]:
        """Split `lines` into rows of cells. A row with a quoted line end spans several lines."""
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
        )
        return ((reader.line_num, cells) for cells in reader)


def detect_dialect(name: str, lines: list[str], line_format: LineFormat) -> Dialect:
    """Return the dialect of the file `name`, which starts with `lines`."""
    match line_format:
        case LineFormat.ZEEK:
            return _parse_zeek_header(name, lines)
        case LineFormat.ARFF:
            return _parse_arff_header(name, lines)
        case LineFormat.AWS:
            return _parse_aws_header(name, lines)
    if any(map(_NFDUMP_TEXT_HEADER.match, lines[:HEADER_LINES])):
        raise NotATableError(
            f"{name}: is nfdump's output for reading, not a table; export it with nfdump -o csv"
        )
    dialect = _infer_csv_dialect(name, lines[:HEADER_LINES])
    if has_signature_names(get_format("nfdump"), dialect.names):
        return replace(dialect, trailer_pattern=_NFDUMP_TRAILER_PATTERN)
    return dialect


def _parse_zeek_header(name: str, lines: list[str]) -> Dialect:
    directives: dict[str, str] = {}
    for line in lines[:HEADER_LINES]:
        if directive := _ZEEK_DIRECTIVE.match(line):
            directives.setdefault(directive["key"], directive["value"])
    if "fields" not in directives:
        raise NotATableError(f"{name}: has a Zeek header that names no fields")
    escaped_separator = _ZEEK_ESCAPED_CHARACTER.fullmatch(directives.get("separator", ""))
    separator = chr(int(escaped_separator[1], 16)) if escaped_separator else "\t"
    fields = directives["fields"]
    row_indices = (i for i, line in enumerate(lines) if not line.lstrip().startswith("#"))
    return Dialect(
        names=fields.replace(_IOT23_SEPARATOR, separator).split(separator),
        separator=separator,
        header_line_count=next(row_indices, len(lines)),
        quote="",
        comment_prefix="#",
        alternate_separator=_IOT23_SEPARATOR if _IOT23_SEPARATOR in fields else "",
        null_values=(directives.get("unset_field", "-"), directives.get("empty_field", "(empty)")),
    )


def _parse_arff_header(name: str, lines: list[str]) -> Dialect:
    names = []
    for line_number, line in enumerate(lines, 1):
        if attribute := _ARFF_ATTRIBUTE.match(line):
            names.append(attribute[1].strip("'\""))
        elif line.lower().startswith("@data") and names:
            return Dialect(
                names=names,
                separator=",",
                header_line_count=line_number,
                quote="'",
                comment_prefix="%",
                null_values=("?",),
            )
    raise NotATableError(f"{name}: is an ARFF file with no @data section")


def _parse_aws_header(name: str, lines: list[str]) -> Dialect:
    first_index = next(index for index, line in enumerate(lines) if line.strip())
    cells = lines[first_index].split()
    dialect = Dialect(
        names=cells,
        separator=" ",
        header_line_count=first_index + 1,
        quote="",
        alternate_separator="  ",
    )
    if "srcaddr" in map(str.lower, cells):
        return dialect
    default_header = get_format("aws-vpc").positional_header
    assert default_header
    names = list(default_header.names)
    if ":" in cells[0]:  # CloudWatch prefixes each line with a timestamp
        names.insert(0, "exported")
    if len(cells) != len(names) or not cells[names.index("interface-id")].startswith("eni-"):
        raise InputError(
            f"{name}: is an AWS flow log in a custom format with no header; "
            "put the names of its fields in a first line"
        )
    return replace(dialect, names=names, header_line_count=first_index)


def _infer_csv_dialect(name: str, lines: list[str]) -> Dialect:
    dialect = Dialect(names=[], separator=_infer_separator(lines), header_line_count=0)
    rows = list(dialect.split_rows(lines))
    column_count = _infer_column_count(name, rows)
    preamble_line_count = 0
    title_line_count = 0
    for line_number, cells in rows:
        values = [cell for cell in cells if cell.strip()]
        has_numbers = any(_NUMBER.fullmatch(value) for value in values)
        # A title has few values, even when a spreadsheet pads it to the width of the table.
        is_mostly_filled = 2 * len(values) > column_count
        is_sparse_row = len(cells) == column_count and has_numbers and len(values) > 2
        if is_mostly_filled or is_sparse_row:
            break
        preamble_line_count = line_number
        if values:
            title_line_count += 1
    else:
        raise NotATableError(f"{name}: has no rows")

    dialect = replace(dialect, header_line_count=line_number, title_line_count=title_line_count)
    if values == [str(index) for index in range(len(values))]:  # pandas numbers unnamed columns
        return replace(dialect, names=make_positional_names(len(cells)), has_header=False)
    if has_numbers:
        return replace(
            dialect,
            names=make_positional_names(column_count),
            has_header=False,
            header_line_count=preamble_line_count,
        )
    if cells[-1].startswith("tunnel_parents" + _IOT23_SEPARATOR):
        names = cells[:-1] + cells[-1].split(_IOT23_SEPARATOR)
        return replace(dialect, names=names, alternate_separator=_IOT23_SEPARATOR)
    return replace(dialect, names=cells)


def _infer_separator(lines: list[str]) -> str:
    sample = "".join(lines)[:_SNIFFER_SAMPLE_CHARACTERS]
    candidates = [separator for separator in _SEPARATORS if separator in sample] or [","]
    if len(candidates) == 1:  # CleverCSV is slow to import
        return candidates[0]
    sniffed_dialect = Sniffer().sniff(sample, candidates)
    if sniffed_dialect and sniffed_dialect.delimiter:
        return sniffed_dialect.delimiter
    return candidates[0]


def _infer_column_count(name: str, rows: list[NumberedRow]) -> int:
    """Return the most common cell count above 1, which a quarter of the rows must have."""
    frequencies = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    column_count = max(frequencies, key=lambda count: (frequencies[count], count), default=0)
    row_count = sum(1 for _, cells in rows if cells)
    if column_count == 0 or 4 * frequencies[column_count] < row_count:
        raise NotATableError(
            f"{name}: is not a table: no comma, tab, semicolon or | separates columns"
        )
    return column_count
