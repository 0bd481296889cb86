"""Azure's flow logs: JSON in which each row is a comma-separated string in a list `flowTuples`.

A file is one line of any length, so the lists are found in its text and the JSON is not parsed.
"""

import re
from collections.abc import Collection, Iterator

import polars as pl

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers import text
from flowvax.sources.readers.table import SAMPLE_ROWS, Table

# As in the logs of virtual networks. Version 5 appends more fields.
_FIELDS = (
    *("tuple_time", "src_ip", "dst_ip", "src_port", "dst_port", "protocol"),
    *("flow_direction", "flow_state", "flow_encryption"),
    *("packets_sent", "bytes_sent", "packets_received", "bytes_received"),
)
_LIST = re.compile(rb'"flowTuples"\s*:\s*\[([^\]]*)(\]|\Z)')
_LIST_START = b'"flowTuples":['
_MAX_LIST_START_BYTES = 256  # with any indentation
# The logs of network security groups have T or U, a decision, and from version 2 a state.
_NSG_ALLOWED_FIELDS = r",([TU],[IO]),A,([BCE]),"
_NSG_DENIED_FIELDS = r",([TU],[IO]),D(,.*)?$"
_NSG_STATELESS_FIELDS = r",([TU],[IO]),A$"


class AzureTable(Table):
    """The flow tuples of a virtual network or a network security group, as text columns."""

    has_header = True

    def __init__(self, file: InputFile) -> None:
        self.name = file.name
        self.files = [file]
        self.header_names = {name: name for name in _FIELDS}
        self.is_sample_whole = False
        batches = map(self._parse_tuples, self._read_lists(text.HEAD_BYTES))
        self.sample = next(batches, self._parse_tuples(b"")).head(SAMPLE_ROWS)

    def read_batches(self, numeric: Collection[str], counts: Counts) -> Iterator[pl.DataFrame]:
        return map(self._parse_tuples, self._read_lists(text.BLOCK_BYTES))

    def _read_lists(self, size: int) -> Iterator[bytes]:
        """Yield the complete tuples of about `size` bytes of the file, each in its quotes."""
        pending = b""
        open_count = 0
        for chunk in text.read_text_chunks(self.files[0], size):
            open_count += chunk.count(b"{") - chunk.count(b"}")
            tuples, pending = _split_lists(pending + chunk)
            if len(pending) > text.MAX_LINE_BYTES:
                raise InputError(
                    f"{self.name}: has a flow tuple past the limit of {text.MAX_LINE_BYTES:,} bytes"
                )
            if tuples:
                yield tuples
        if open_count:
            raise InputError(f"{self.name}: is truncated: the JSON ends early")

    def _parse_tuples(self, quoted_tuples: bytes) -> pl.DataFrame:
        tuples = pl.Series(quoted_tuples.decode().split('"')[1::2], dtype=pl.String)
        converted = (
            tuples.str.replace(_NSG_ALLOWED_FIELDS, ",$1,$2,,")
            .str.replace(_NSG_DENIED_FIELDS, ",$1,D,,,,,")
            .str.replace(_NSG_STATELESS_FIELDS, ",$1,B,,,,,")
        )
        is_short = converted.str.count_matches(",", literal=True) < len(_FIELDS) - 1
        if is_short.any():
            raise InputError(
                f"{self.name}: the flow tuple {tuples.filter(is_short)[0][:100]!r} has fewer than "
                f"{len(_FIELDS)} fields"
            )
        fields = converted.str.split_exact(",", len(_FIELDS) - 1).struct.rename_fields(_FIELDS)
        return fields.struct.unnest().select(pl.all().replace("", None))


def _split_lists(block: bytes) -> tuple[bytes, bytes]:
    """Return the complete tuples in `block`, and the text that the next block must start with."""
    lists: list[bytes] = []
    end = 0
    for match in _LIST.finditer(block):
        items = match[1]
        end = match.end()
        if not match[2]:
            size = items.rfind(b'"') if items.count(b'"') % 2 else len(items)
            return b"".join([*lists, items[:size]]), _LIST_START + items[size:]
        lists.append(items)
    return b"".join(lists), block[max(end, len(block) - _MAX_LIST_START_BYTES) :]
