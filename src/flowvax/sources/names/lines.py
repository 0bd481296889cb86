"""Reading a few fields of log lines. Unlike the readers of flows, these drop a damaged line."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import polars as pl

from flowvax.errors import InputError
from flowvax.schema.column_names import normalize_name
from flowvax.sources.readers.dialects import Dialect
from flowvax.sources.readers.json_scanning import check_depth
from flowvax.sources.readers.text import count_byte


def split_lines(block: bytes) -> pl.Series:
    """Return the lines of `block` that are neither blank nor comments."""
    lines = pl.Series([block.decode()]).str.split("\n").explode().str.strip_chars(" \r")
    return lines.filter((lines != "") & ~lines.str.starts_with("#"))


def parse_tsv_block(
    block: bytes, dialect: Dialect, keys: Sequence[str]
) -> tuple[pl.DataFrame, int]:
    """Return `keys` as text, and the number of lines, including those with a wrong field count.

    A key that the log lacks is null.
    """
    if dialect.alternate_separator:
        block = block.replace(dialect.alternate_separator.encode(), dialect.separator.encode())
    indices_by_name = {normalize_name(name): index for index, name in enumerate(dialect.names)}
    indices = {key: indices_by_name.get(normalize_name(key)) for key in keys}
    used_indices = sorted({index or 0 for index in indices.values()})
    rows = _parse_regular_block(block, dialect, used_indices)
    if rows is not None:
        line_count = rows.height
    else:
        cells = split_lines(block).str.split(dialect.separator)
        line_count = len(cells)
        cells = cells.filter(cells.list.len() == len(dialect.names))
        rows = pl.DataFrame({str(index): cells.list.get(index) for index in used_indices})
        rows = rows.select(pl.when(~pl.all().is_in(dialect.null_values)).then(pl.all()))
    columns = {
        key: pl.lit(None, pl.String) if index is None else pl.col(str(index))
        for key, index in indices.items()
    }
    return rows.with_columns(**columns).select(keys), line_count


def _parse_regular_block(block: bytes, dialect: Dialect, indices: list[int]) -> pl.DataFrame | None:
    """Parse only the columns at `indices`. Returns None if `block` has an irregular line."""
    last_line_offset = block.rfind(b"\n", 0, -1) + 1
    if block.startswith(b"#close", last_line_offset):
        block = block[:last_line_offset]
    try:
        rows = pl.read_csv(
            block,
            has_header=False,
            schema=dict.fromkeys(map(str, range(len(dialect.names))), pl.String),
            columns=indices,
            separator=dialect.separator,
            quote_char=None,
            null_values=list(dialect.null_values),
        )
    except pl.exceptions.PolarsError:
        return None
    is_regular = count_byte(block, dialect.separator) == rows.height * (len(dialect.names) - 1)
    return rows if is_regular else None


def parse_json_lines(lines: pl.Series, schema: dict[str, Any]) -> pl.DataFrame:
    """Return the rows of the valid `lines`. The invalid ones are found by bisection."""
    lines = lines.filter(lines.str.starts_with("{") & lines.str.ends_with("}"))
    if len(lines):
        block = lines.str.join("\n").cast(pl.Binary).item()
        with suppress(pl.exceptions.PolarsError, InputError, UnicodeError):
            check_depth("", block)
            return pl.read_ndjson(block, schema=schema, ignore_errors=True)
    if len(lines) <= 1:
        return pl.DataFrame(schema=schema)
    middle = len(lines) // 2
    return pl.concat(parse_json_lines(half, schema) for half in (lines[:middle], lines[middle:]))
