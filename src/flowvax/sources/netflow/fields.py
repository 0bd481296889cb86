"""Reading the fields of many records that share a template, one column at a time."""

import numpy as np
from numpy.typing import NDArray

from flowvax.schema.keys import Keys, combine_keys

# Each field's name, type and length in bytes. The names are netflume's, which calls an element
# that it does not know "ie231", or "e29305.1" if it has an enterprise number.
type Template = tuple[tuple[str, str, int], ...]
type Integers = NDArray[np.int64]

REVERSE = "e29305."  # the prefix of RFC 5103's elements for the reverse direction
_VARIABLE_LENGTH = 0xFFFF


def extract_fixed_fields(template: Template, body: bytes) -> tuple[bytes, int]:
    """Return a set's complete records without variable-length fields, and their number."""
    lengths = [length for _, _, length in template]
    if _VARIABLE_LENGTH not in lengths:
        record_length = sum(lengths)
        record_count = len(body) // record_length
        return body[: record_count * record_length], record_count

    records: list[bytes] = []
    offset = 0
    while True:
        fixed_fields = []
        for length in lengths:
            if length != _VARIABLE_LENGTH:
                fixed_fields.append(body[offset : offset + length])
                offset += length
            elif offset >= len(body):  # the length prefix is missing
                offset += 1
            elif body[offset] < 255:
                offset += 1 + body[offset]
            else:  # 255 announces a 16-bit length
                offset += 3 + int.from_bytes(body[offset + 1 : offset + 3])
        if offset > len(body):
            return b"".join(records), len(records)
        records.append(b"".join(fixed_fields))


class RecordFields:
    """Access by field name to the `record_count` records in `data`, from `extract_fixed_fields`."""

    def __init__(self, template: Template, data: bytes, record_count: int) -> None:
        self.record_count = record_count
        matrix = np.frombuffer(data, np.uint8).reshape(record_count, len(data) // record_count)
        # A template may repeat a name. Each column has the shape (record_count, field length).
        self._columns: dict[str, list[NDArray[np.uint8]]] = {}
        offset = 0
        for name, _, length in template:
            if length != _VARIABLE_LENGTH:
                self._columns.setdefault(name, []).append(matrix[:, offset : offset + length])
                offset += length

    def has_any(self, *names: str) -> bool:
        return not self._columns.keys().isdisjoint(names)

    def read_integers(self, *names: str) -> Integers | None:
        """Return each record's first non-zero value among `names`; None if none is a field."""
        result = None
        for name in names:
            for column in self._columns.get(name, ()):
                if 0 < column.shape[1] <= 8:
                    values = _to_integers(column)
                    result = values if result is None else np.where(result != 0, result, values)
        return result

    def read_integers_or_zeros(self, *names: str) -> Integers:
        values = self.read_integers(*names)
        return np.zeros(self.record_count, np.int64) if values is None else values

    def read_bytes(self, name: str, length: int) -> NDArray[np.uint8] | None:
        """Return the first field `name` that has `length` bytes, as (record_count, length)."""
        columns = (column for column in self._columns.get(name, ()) if column.shape[1] == length)
        column = next(columns, None)
        return None if column is None else np.ascontiguousarray(column)

    def hash_fields(self, *names: str) -> Keys:
        """Return a key for each record from the values of those of `names` that are fields."""
        words = [np.zeros(self.record_count, np.uint64)]
        for name in names:
            for column in self._columns.get(name, ()):
                for offset in range(0, column.shape[1], 8):
                    words.append(_to_integers(column[:, offset : offset + 8]).view(np.uint64))
        return combine_keys(*words)


def _to_integers(column: NDArray[np.uint8]) -> Integers:
    """Convert big-endian values of 1 to 8 bytes. A counter may be shorter than its type."""
    if column.shape[1] not in (1, 2, 4, 8):
        padded = np.zeros((len(column), 8), np.uint8)
        padded[:, 8 - column.shape[1] :] = column
        column = padded
    return column.view(f">u{column.shape[1]}")[:, 0].astype(np.int64)
