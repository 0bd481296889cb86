"""Writing batches of rows atomically as Parquet, CSV, TSV or JSON Lines."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from flowvax.errors import CONTROL_CHARACTER_ESCAPES, InputError
from flowvax.files import PathLike, check_writable, write_atomically
from flowvax.schema.parsing import ISO_TIME_FORMAT

type Writer = Callable[[Iterator[pl.DataFrame], BinaryIO], None]

# A spreadsheet evaluates a cell that starts like this, unless an apostrophe precedes it.
_FORMULA_PATTERN = r"^([=+@\t\r]|-.*[^\d.])"
_ZSTD_LEVEL = 1  # flows take 40% less time than at the default of 3, and 9% more space


def write_table(
    batches: Iterable[pl.DataFrame],
    path: PathLike,
    on_batch: Callable[[pl.DataFrame], object] | None = None,
) -> int:
    """Write `batches` in the format that the suffix of `path` selects, and return the row count.

    The path "-" is CSV on standard output. `on_batch` is called with each batch.
    """
    write_batches = check_output_path(path)
    row_count = 0

    def count_batches() -> Iterator[pl.DataFrame]:
        nonlocal row_count
        for rows in batches:
            row_count += rows.height
            if on_batch:
                on_batch(rows)
            yield rows

    if str(path) == "-":  # it often reaches a terminal, even through a pipe
        write_batches(map(_escape_control_characters, count_batches()), sys.stdout.buffer)
    else:
        with write_atomically(path) as file:
            write_batches(count_batches(), file)
    return row_count


def format_csv(rows: pl.DataFrame, include_header: bool) -> str:
    """Return `rows` as CSV in which no cell is a spreadsheet formula."""
    rows = _escape_formula_cells(rows)
    return rows.write_csv(include_header=include_header, datetime_format=ISO_TIME_FORMAT)


def check_output_path(path: PathLike) -> Writer:
    """Return the writer for `path`. Raise InputError if no table can be written there."""
    if str(path) == "-":
        return _WRITERS[".csv"]
    check_writable(path)
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise InputError(f"{path}: end the name with .parquet, .csv, .tsv or .jsonl")
    return _WRITERS[suffix]


def _escape_control_characters(rows: pl.DataFrame) -> pl.DataFrame:
    characters = list(CONTROL_CHARACTER_ESCAPES)
    rows = rows.with_columns(
        column.str.replace_many(CONTROL_CHARACTER_ESCAPES)
        for column in rows
        if column.dtype == pl.String and column.str.contains_any(characters).any()
    )
    translation = str.maketrans(CONTROL_CHARACTER_ESCAPES)
    return rows.rename(lambda name: name.translate(translation))


def _escape_formulas(cells: pl.Series) -> pl.Series:
    return cells.str.replace(_FORMULA_PATTERN, "'$1")


def _can_contain_formulas(cells: pl.Series) -> bool:
    """Compare first characters, which is much faster than matching `_FORMULA_PATTERN`."""
    return ((cells < "0") | cells.is_between(pl.lit("="), pl.lit("A"), "left")).any()


def _escape_formula_cells(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        _escape_formulas(column)
        for column in rows
        if column.dtype == pl.String and _can_contain_formulas(column)
    )


def _write_delimited(batches: Iterator[pl.DataFrame], file: BinaryIO, separator: str) -> None:
    for index, rows in enumerate(map(_escape_formula_cells, batches)):
        if index == 0:
            rows.columns = _escape_formulas(pl.Series(rows.columns)).to_list()
        rows.write_csv(
            file, include_header=index == 0, separator=separator, datetime_format=ISO_TIME_FORMAT
        )


def _write_json_lines(batches: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    for rows in batches:
        rows.with_columns(pl.col(pl.Datetime).dt.strftime(ISO_TIME_FORMAT)).write_ndjson(file)


def _write_parquet(batches: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    first_batch = next(batches)
    source_errors: list[BaseException] = []

    def generate_batches(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            yield from chain([first_batch], batches)
        except BaseException as error:  # noqa: BLE001 (raised below, as Polars would wrap it)
            source_errors.append(error)

    try:
        source = register_io_source(generate_batches, schema=first_batch.schema)
        source.sink_parquet(file, compression_level=_ZSTD_LEVEL)
    except pl.exceptions.ComputeError as error:  # Polars raises it for a full disk
        raise OSError(str(error).partition("\n")[0]) from None
    if source_errors:
        raise source_errors[0]


_WRITERS: dict[str, Writer] = {
    ".parquet": _write_parquet,
    ".csv": partial(_write_delimited, separator=","),
    ".tsv": partial(_write_delimited, separator="\t"),
    ".jsonl": _write_json_lines,
    ".ndjson": _write_json_lines,
}
