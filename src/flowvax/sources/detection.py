"""Format detection. Every decision about what an input is follows from its content, here.

From the outside in, an input has a `Compression`, a `Container`, a `LineFormat` if the container
is text, and a `LogFormat` that says what its columns mean. This module opens no files, so the
readers of files, pipes and followed files all depend on it.
"""

import codecs
import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import Protocol

import numpy as np
import polars as pl
import webencodings

from flowvax.errors import InputError, format_name_list
from flowvax.schema import formats
from flowvax.schema.column_names import match_wrapped_columns, normalize_name
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.formats.matching import get_positional_names, has_signature, match_data_columns
from flowvax.schema.profile import Column

START_BYTES = 4096  # the length of the prefix that `detect_container` examines
SIGNATURE_BYTES = 18  # enough for every signature at offset 0; IPFIX has the longest
HEADER_LINES = 60  # the number of lines in which a header is looked for


class Compression(Enum):
    """The value of a member is the pattern of its signature."""

    GZIP = rb"\x1f\x8b"
    ZSTD = rb"\x28\xb5\x2f\xfd"
    BZIP2 = rb"BZh[1-9]1AY"
    XZ = rb"\xfd7zXZ"


class Container(Enum):
    """How decompressed bytes store their files, packets or records."""

    TAR = auto()
    ZIP = auto()  # may be an Office Open XML or OpenDocument workbook; see `is_zipped_workbook`
    LEGACY_WORKBOOK = auto()
    PARQUET = auto()
    CAPTURE = auto()
    IPFIX = auto()
    NFCAPD = auto()
    UNKNOWN_BINARY = auto()
    AZURE_FLOW_LOG = auto()  # JSON whose rows are strings in deeply nested lists
    MULTILINE_JSON = auto()  # an array of objects, or objects that span several lines
    LINES = auto()

    @property
    def requires_whole_input(self) -> bool:
        """Whether reading can start only when the input has ended, so it cannot be streamed."""
        return self in {
            Container.TAR,
            Container.ZIP,
            Container.LEGACY_WORKBOOK,
            Container.PARQUET,
            Container.IPFIX,
            Container.NFCAPD,
            Container.AZURE_FLOW_LOG,
            Container.MULTILINE_JSON,
        }


class LineFormat(Enum):
    """The syntax of a `Container.LINES` input."""

    BINARY = auto()  # not text after all
    EMPTY = auto()
    JSON = auto()
    ZEEK = auto()
    ARFF = auto()
    AWS = auto()
    DELIMITED = auto()


class DetectableTable(Protocol):
    """The part of `readers.table.Table` that this module uses. That module imports this one."""

    name: str
    has_header: bool
    sample: pl.DataFrame
    log_format: LogFormat | None
    header_line_count: int | None

    def read_stored_head(self) -> bytes: ...


_TAR_HEADER_BYTES = 512
_CONTAINER_SIGNATURES = {
    Container.TAR: rb".{257}ustar(\x00|  \x00)",
    Container.ZIP: rb"PK\x03\x04",
    Container.LEGACY_WORKBOOK: rb"\xd0\xcf\x11\xe0",
    Container.PARQUET: rb"PAR1",
    Container.CAPTURE: (
        # pcap in either byte order: microseconds, nanoseconds, and the modified format.
        rb"\xa1\xb2(\xc3\xd4|\x3c\x4d|\xcd\x34)|(\xd4\xc3|\x4d\x3c|\x34\xcd)\xb2\xa1"
        # pcapng. Its block type is also two blank lines, so the byte-order magic must follow.
        rb"|\n\r\r\n(.{4}(\x1a\x2b\x3c\x4d|\x4d\x3c\x2b\x1a)|.{0,7}\Z)"
    ),
    # A message of version 10 whose first set holds templates, as RFC 5655 requires of a file.
    Container.IPFIX: rb"\x00\x0a.{14}\x00[\x02\x03]",
    Container.NFCAPD: rb"\x0c\xa5|\xa5\x0c",
}
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "content.xml"}
_MULTILINE_JSON = re.compile(r"\s*(\[\s*([{\[\]]|\Z)|\{\s*[\r\n])")
_SEARCH_RESPONSE = re.compile(r'\s*\{[^\[]*?"(timed_out|init_offset)"\s*:')
_AZURE_FLOW_LOG = re.compile(
    r'\s*[\[{].*(?<!\\)"(flowTuples|flowLogVersion|flowRecords|NetworkSecurityGroupFlowEvent)"',
    re.DOTALL,
)
_COMPLETE_LINE = re.compile(r"\S[^\S\r\n]*[\r\n]")

_REPLACEMENT_CHARACTER = "\ufffd".encode()
_JSON_ON_SECOND_LINE = re.compile(rb'\s*.*\n\s*[\[{][\s{]*".*":')
_ZEEK_FIELDS_LINE = re.compile(rb"^[ \t]*#fields\s", re.MULTILINE)
_ZEEK_HEADER_START = re.compile(rb"^(?=[ \t]*#separator )", re.MULTILINE)
_ARFF_RELATION_LINE = re.compile(rb"^@relation\s", re.MULTILINE | re.IGNORECASE)
_AWS_FIRST_LINE = re.compile(
    rb"(?=([\w.:-]+ +){3})([\w.:-]+ +)*(srcaddr|eni-[0-9a-f]+)\s", re.IGNORECASE
)
_ZEEK_UID = r"^C[0-9A-Za-z]{10,20}$"
_ZEEK_CONN_STATE = r"^(S[0-3FH]|SHR|REJ|RST(O|R|OS0|RH)|OTH)$"
_CR, _LF = b"\r\n"


def detect_compression(start: bytes) -> Compression | None:
    """Return the compression of a stream that begins with `start`."""
    for compression in Compression:
        if re.match(compression.value, start):
            return compression
    return None


def detect_container(start: bytes) -> Container:
    """Return the container of a decompressed stream that begins with `start`."""
    start = start[:START_BYTES]
    container = _match_container_signature(start)
    if container:
        return container
    start_text = _decode_start(start)
    if _AZURE_FLOW_LOG.match(start_text):
        return Container.AZURE_FLOW_LOG
    if _MULTILINE_JSON.match(start_text) or is_search_response(start):
        return Container.MULTILINE_JSON
    if b"\0\0" in start:  # UTF-16 text has single null bytes
        return Container.UNKNOWN_BINARY
    return Container.LINES


def needs_more_bytes(start: bytes) -> bool:
    """Return whether more bytes after `start` could change its compression or container.

    One line of text is enough, so that a slow pipe is not kept waiting for `START_BYTES`.
    """
    if len(start) < SIGNATURE_BYTES:
        return True
    if len(start) >= _TAR_HEADER_BYTES:
        return False
    if detect_compression(start) or _match_container_signature(start):
        return False
    return not _COMPLETE_LINE.search(_decode_start(start))


def is_zipped_workbook(member_names: Iterable[str]) -> bool:
    """Return whether a zip archive with `member_names` is an office document."""
    return not _WORKBOOK_MEMBERS.isdisjoint(member_names)


def detect_line_format(head: bytes) -> LineFormat:
    """Return the syntax of a text whose first lines, in UTF-8, are `head`."""
    if b"\0" in head or 20 * head.count(_REPLACEMENT_CHARACTER) > len(head):
        return LineFormat.BINARY
    stripped_head = head.lstrip()
    if not stripped_head:
        return LineFormat.EMPTY
    if stripped_head.startswith(b"{") or _JSON_ON_SECOND_LINE.match(head[:START_BYTES]):
        return LineFormat.JSON
    first_lines = head[: _find_line_offset(head, HEADER_LINES)]
    if _ZEEK_FIELDS_LINE.search(first_lines):
        return LineFormat.ZEEK
    if _ARFF_RELATION_LINE.search(first_lines):
        return LineFormat.ARFF
    if _AWS_FIRST_LINE.match(first_lines.lstrip()):
        return LineFormat.AWS
    return LineFormat.DELIMITED


def split_at_zeek_headers(block: bytes) -> list[bytes]:
    """Split concatenated logs. Every part of the result except the first starts with a header."""
    if b"#separator " not in block:  # much faster than the pattern
        return [block]
    return _ZEEK_HEADER_START.split(block)


def find_cr_line_end(text: bytes) -> int | None:
    """Return the offset of the first CR in `text` that is not part of CRLF or CRCRLF.

    CRCRLF is what a program writes on Windows when it sends CRLF to a file in text mode.
    """
    if b"\r" not in text:
        return None
    codes = np.frombuffer(text, np.uint8)
    offsets = np.flatnonzero(codes == _CR)
    offsets = offsets[codes.take(offsets + 1, mode="clip") != _LF]
    precedes_cr = codes.take(offsets + 1, mode="clip") == _CR
    precedes_crlf = precedes_cr & (codes.take(offsets + 2, mode="clip") == _LF)
    offsets = offsets[~precedes_crlf]
    return int(offsets[0]) if offsets.size else None


def match_log_format(table: DetectableTable) -> LogFormat:
    """Return the format that fits `table` best, which may be the generic one."""
    return table.log_format or formats.match_format(table.sample, table.has_header)


def detect_log_format(
    table: DetectableTable, named: LogFormat | None = None, preferred: LogFormat | None = None
) -> LogFormat:
    """Return the format of `table`: `named`, or `preferred` if it fits, or else the best fit.

    Raises InputError if `table` does not fit the named format, or is a Zeek log with no header.
    """
    if (named is None or named.name == "zeek") and _is_headerless_conn_log(table):
        raise InputError(
            f"{table.name}: holds rows of a Zeek conn log, but not the #fields line that names "
            "their columns; restore the header, or keep it with zeek-cut -c"
        )
    if named is None:
        return preferred if preferred and fits_format(table, preferred) else match_log_format(table)
    if table.log_format and table.log_format is not named:
        raise InputError(f"{table.name}: is {table.log_format.title} data, not {named.title}")
    if missing_names := _find_missing_columns(table, named):
        raise InputError(
            f"{table.name}: lacks {format_name_list(missing_names)}, which the format "
            f"{named.name!r} maps; it has {format_name_list(table.sample.columns, 20)}"
        )
    if not has_columns_of(table, named):
        raise InputError(f"{table.name}: has none of the columns of {named.title}")
    return named


def has_columns_of(table: DetectableTable, log_format: LogFormat) -> bool:
    """Return whether any column of `table` can be read as a column of `log_format`."""
    return log_format is formats.GENERIC_FORMAT or bool(match_table_columns(table, log_format))


def match_table_columns(
    table: DetectableTable, log_format: LogFormat, columns: Sequence[Column] | None = None
) -> dict[str, str]:
    """Map the names in `table` to those of `columns`, which by default are the format's own."""
    columns = log_format.profile.columns if columns is None else columns
    if table.has_header or log_format.positional_header is None:
        return match_wrapped_columns(table.sample.columns, columns)
    names = get_positional_names(log_format, table.sample)
    matches = match_wrapped_columns(list(names.values()), columns)
    return {raw_name: matches.get(name, name) for raw_name, name in names.items()}


def is_sensor_log(log_format: LogFormat) -> bool:
    """Return whether a sensor writes `log_format`, in contrast to a data set or an export."""
    return log_format.is_operational and log_format.is_known


def has_own_flows(table: DetectableTable) -> bool:
    """Return whether the columns of `table` give labels, or the addresses and bytes of flows."""
    log_format = match_log_format(table)
    flow_names = log_format.select_flow_expressions(match_table_columns(table, log_format).values())
    return flow_names.keys() >= {"src_ip", "src_bytes"} or "label" in map(
        normalize_name, table.sample.columns
    )


def is_search_response(start: bytes) -> bool:
    """Return whether JSON that begins with `start` is a response of Elasticsearch or Splunk."""
    return bool(_SEARCH_RESPONSE.match(_decode_start(start[:START_BYTES])))


def has_zeek_columns(table: DetectableTable) -> bool:
    """Return whether `table` has the columns with which Zeek's logs identify a connection."""
    names = set(map(normalize_name, table.sample.columns))
    return "ts" in names and not names.isdisjoint({"idorigh", "fuid", "uids"})


def find_header_size(table: DetectableTable) -> int | None:
    """Return the number of bytes that precede the first row in the file of `table`.

    Returns None unless the file can be split at byte offsets, which requires uncompressed UTF-8
    whose lines end with LF.
    """
    if table.header_line_count is None:
        return None
    head = table.read_stored_head()
    if detect_compression(head) or detect_container(head) is not Container.LINES:
        return None
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    if find_cr_line_end(head.rstrip(b"\r")) is not None:
        return None
    if head.count(b"\n") <= table.header_line_count:
        return None
    return _find_line_offset(head, table.header_line_count)


def _find_missing_columns(table: DetectableTable, log_format: LogFormat) -> list[str]:
    return log_format.find_missing_columns(match_table_columns(table, log_format).values())


def fits_format(table: DetectableTable, log_format: LogFormat) -> bool:
    """Return whether `table` is in a user's format, which needs no signature."""
    if table.log_format or _find_missing_columns(table, log_format):
        return False
    if table.has_header and log_format.signature:
        return has_signature(log_format, table.sample)
    names = tuple(table.sample.columns)
    rival_match_count = len(match_data_columns(match_log_format(table), names))
    return len(match_table_columns(table, log_format)) >= max(rival_match_count, 1)


def _match_container_signature(start: bytes) -> Container | None:
    for container, signature in _CONTAINER_SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return container
    return None


def _decode_start(start: bytes) -> str:
    return webencodings.IncrementalDecoder("utf-8").decode(start)


def _find_line_offset(text: bytes, line_index: int) -> int:
    """Return the offset at which line `line_index` starts, or the length of a shorter `text`."""
    offset = 0
    for _ in range(line_index):
        offset = text.find(b"\n", offset) + 1
        if offset == 0:
            return len(text)
    return offset


def _is_headerless_conn_log(table: DetectableTable) -> bool:
    """Return whether `table` has no header, a column of Zeek's `uid` and one of `conn_state`."""
    if table.has_header or table.sample.is_empty():
        return False
    text_columns = [column for column in table.sample if column.dtype == pl.String]
    return all(
        any(column.str.contains(pattern).sum() == len(column) for column in text_columns)
        for pattern in (_ZEEK_UID, _ZEEK_CONN_STATE)
    )
