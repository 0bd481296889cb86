"""The base classes of all readers: named columns, a sample, and batches of raw rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Self

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts, define_skipped_line
from flowvax.errors import InputError
from flowvax.schema.formats.log_format import LogFormat
from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.detection import is_sensor_log, match_log_format
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import text

SAMPLE_ROWS = 2_000
BATCH_ROWS = 100_000
MAX_COLUMNS = 2_000

TITLE_LINES = define_skipped_line("title lines")
BLANK_ROWS = define_skipped_line("blank rows")
REPEATED_HEADERS = define_skipped_line("repeated headers")
SUMMARY_LINES = define_skipped_line("summary lines")
UNFINISHED_LINES = define_skipped_line("unfinished lines")
TRUNCATED_LOG = CounterKey(
    "truncated log",
    CounterCategory.NOTICE,
    "{subject}: the compressed data ends early, so the log is truncated or still being written; "
    "its complete lines were read.",
)

type BlockParser = Callable[[bytes, Counts], pl.DataFrame]


class NotATableError(InputError):
    """The file is readable, but holds no rows. A directory may have such files beside its data."""


class Table(ABC):
    """Named columns, a sample of their rows, and batches of all rows."""

    name: str
    has_header: bool
    sample: pl.DataFrame  # the first rows; empty for a log that has no records yet
    header_names: dict[str, str]  # maps each column to its exact spelling in the header
    files: Sequence[InputFile] = ()  # empty for a frame in memory
    log_format: LogFormat | None = None  # set by a table that decodes its own typed rows
    limits: object = None  # decoder settings that affect the rows
    header_line_count: int | None = None  # the lines before the first row, if rows are lines
    sample_error: InputError | None = None  # the first defect among the sampled lines
    has_names: bool = False  # the rows have the columns `names.index.NAME_COLUMNS`
    is_sample_whole: bool = True  # False if there may be more rows than those of `sample`
    nested_columns: Collection[str] = ()  # those that are keys of an inner JSON object
    is_other_log: bool = False  # the sampled records declare that they are not flows

    @abstractmethod
    def read_batches(self, numeric: Collection[str], counts: Counts) -> Iterator[pl.DataFrame]:
        """Yield all rows in order, and add the skipped lines to `counts`.

        The columns named in `numeric` may be parsed as numbers, or left as text.
        """

    def skip_columns(self, names: Collection[str]) -> Self:
        """Return the same table, whose batches may lack the columns `names` if that saves time."""
        return self

    def expect_columns(self, expected: Collection[str], unused: Collection[str]) -> Self:
        """Return a table without the columns `unused`, if its records name their own keys.

        It also has the columns `expected`, which the sampled records lack.
        """
        return self

    def with_names(self) -> Table:
        """Return a table whose rows also have the names that only its own reader can find."""
        return self

    def read_stored_head(self) -> bytes:
        """Return the first bytes of the table's first file, as they are stored."""
        return self.files[0].read_stored_start(text.MAX_LINE_BYTES)


class TextTable(Table):
    """A table of one text file, whose lines can also be parsed as they arrive."""

    quote: bytes = b""  # line ends between two of these do not end a row

    @property
    def file(self) -> InputFile:
        return self.files[0]

    @property
    def is_log(self) -> bool:
        """Whether a sensor appends to the file, so that it may end in the middle of a record."""
        return is_sensor_log(match_log_format(self))

    @abstractmethod
    def create_parser(self, numeric: Collection[str]) -> BlockParser:
        """Return a function that must be called on each block of lines, from the file's start."""

    @abstractmethod
    def is_incomplete_record(self, line: bytes) -> bool:
        """Return whether `line`, which has no line end, is only the start of a record."""

    def read_blocks(self) -> Iterator[bytes]:
        """Yield the file's lines in blocks."""
        return text.read_line_blocks(self.file, quote=self.quote)

    def read_batches(self, numeric: Collection[str], counts: Counts) -> Iterator[pl.DataFrame]:
        parse_block = self.create_parser(numeric)
        last_block = b""
        is_truncated = False
        try:
            for block in self.read_blocks():
                if block.endswith(b"\n"):
                    yield parse_block(block, counts)
                else:
                    last_block = block
        except TruncatedInputError:
            if not self.is_log:
                raise
            is_truncated = True
            counts[TRUNCATED_LOG.with_subject(self.name)] = 1
        last_block = self.drop_unfinished_line(last_block, counts, is_truncated)
        if last_block:
            yield parse_block(last_block, counts)

    def drop_unfinished_line(
        self, block: bytes, counts: Counts, is_truncated: bool = False
    ) -> bytes:
        """Return the file's last `block` without a half-written last line, which is counted.

        `is_truncated` means that the input is known to continue after `block`. Otherwise only
        the line of a log is dropped; in any other table, an incomplete record is an error.
        """
        lines, last_line = text.split_last_line(block)
        if not last_line.strip():
            return block
        if is_truncated or (self.is_incomplete_record(last_line) and self.is_log):
            counts[UNFINISHED_LINES] += 1
            return lines
        return block

    def _sample_head(self, head: bytes, set_sample: Callable[[bytes], None]) -> None:
        """Sample the first lines, except for a log's half-written last line.

        `set_sample` sets `sample` to the valid rows, and `sample_error` to the first defect.
        """
        lines, last_line = text.split_last_line(head)
        is_unfinished = bool(last_line.strip()) and self.is_incomplete_record(last_line)
        set_sample(lines if is_unfinished else head)  # which `is_log` examines
        if is_unfinished and not self.is_log:
            set_sample(head)
        # Decoding may have halved the size of a full head.
        self.is_sample_whole = self.sample.height < SAMPLE_ROWS and len(head) < text.HEAD_BYTES // 4


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{name}: has {column_count:,} columns; the limit is {MAX_COLUMNS:,}")


def make_positional_names(column_count: int) -> list[str]:
    """Return the names of the columns of a table that has no header."""
    return [f"column_{number}" for number in range(1, column_count + 1)]


def make_unique_names(names: list[str]) -> list[str]:
    """Strip `names`, and add a numeric suffix to each repeated one."""
    unique_names: dict[str, None] = {}
    for name in names:
        # Polars interprets "*" and "^...$" as patterns, and internal columns start with "_".
        stem = name.strip().lstrip("^*_") or "unnamed"
        candidate = stem
        suffix = 0
        while candidate in unique_names:
            suffix += 1
            candidate = f"{stem}.{suffix}"
        unique_names[candidate] = None
    return list(unique_names)
