"""How far each input file has been read.

A file is recognized by its decompressed content, so its position survives renaming, copying and
compression.
"""

from collections import Counter
from hashlib import blake2b
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from flowvax.counters import CounterCategory, CounterKey
from flowvax.files import is_url
from flowvax.sources.readers.text import MAX_LINE_BYTES, count_lines

MIN_HEAD_BYTES = 4_096
MAX_HEAD_BYTES = 256 << 10
TAIL_BYTES = 256
MAX_FILES = 500_000

MISSING_FILES = CounterKey(
    "missing rotated files",
    CounterCategory.NOTICE,
    "{subject}: the file that was being read is gone, and no rotated copy of it was found, so "
    "what it logged while the sensor was stopped was not read.",
)

# A decoder holds back one incomplete record, or one quoted field and the rest of its line.
_MAX_HELD_BYTES = 2 * MAX_LINE_BYTES
_POSITION_SCHEMA = pl.Schema(
    {
        "head_digest": pl.String(),
        "tail_digest": pl.String(),
        "offset": pl.Int64(),
        "header": pl.Binary(),
        "row_count": pl.Int64(),
    }
)
_FINISHED_SCHEMA = pl.Schema({"signature": pl.String(), "has_flows": pl.Boolean()})


class ResumePoint(NamedTuple):
    """A new decoder continues if it gets `header`, and the last `held_byte_count` bytes again."""

    header: bytes
    held_byte_count: int


class FilePosition(NamedTuple):
    """The records before `offset` have been read, and the rest can be decoded after `header`.

    The digests are those of the first `head_length` and the last `TAIL_BYTES` before `offset`. In a
    format that cannot be streamed, `offset` is the file's size, and `row_count` rows were read.
    Otherwise `row_count` is the number of lines before `offset`.
    """

    head_digest: str
    tail_digest: str
    offset: int
    header: bytes
    row_count: int

    @property
    def head_length(self) -> int:
        return _compute_head_length(self.offset, self.header)

    def matches_tail(self, content: bytes) -> bool:
        """Return whether `content`, which ends at `offset`, ends like the file that was read."""
        return _compute_digest(content[-TAIL_BYTES:]) == self.tail_digest


class ReadHistory:
    """The positions of the latest `MAX_FILES` files, and the files that need not be opened again.

    `finished` maps the signature of such a file to whether it holds flows. `found_digests` are the
    head digests of the positions that files have matched in this run.
    """

    def __init__(self) -> None:
        self.finished: dict[str, bool] = {}
        self.found_digests: set[str] = set()
        self._by_head_digest: dict[str, FilePosition] = {}  # least recently changed first
        self._head_length_counts: Counter[int] = Counter()

    def find_position(self, head: bytes) -> FilePosition | None:
        """Return the furthest position of a file that starts with `head`."""
        for length in sorted(+self._head_length_counts, reverse=True):
            if position := self._by_head_digest.get(_compute_digest(head[:length])):
                self.found_digests.add(position.head_digest)
                return position
        return None

    def add_position(self, position: FilePosition) -> None:
        self.remove_position(position)
        self._by_head_digest[position.head_digest] = position
        self._head_length_counts[position.head_length] += 1
        if len(self._by_head_digest) > MAX_FILES:
            self.remove_position(next(iter(self._by_head_digest.values())))

    def remove_position(self, position: FilePosition) -> None:
        if removed := self._by_head_digest.pop(position.head_digest, None):
            self._head_length_counts[removed.head_length] -= 1

    def mark_finished(self, signature: str, has_flows: bool) -> None:
        self.finished[signature] = has_flows
        if len(self.finished) > MAX_FILES:
            del self.finished[next(iter(self.finished))]

    def get_state(self) -> dict[str, Any]:
        """Return data frames, in which the many equal headers take little space."""
        positions = list(map(tuple, self._by_head_digest.values()))
        return {
            "positions": pl.DataFrame(positions, _POSITION_SCHEMA, orient="row"),
            "finished": pl.DataFrame(list(self.finished.items()), _FINISHED_SCHEMA, orient="row"),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        for values in state["positions"].select(*_POSITION_SCHEMA).iter_rows():
            self.add_position(FilePosition(*values))
        self.finished = dict(state["finished"].iter_rows())


class ReadCursor:
    """Follows the bytes of one file as they are decoded, and keeps its position in `history`.

    A cursor that starts at `position` needs the `head` and the `tail` of the bytes before it.
    """

    def __init__(
        self,
        history: ReadHistory,
        position: FilePosition | None = None,
        head: bytes = b"",
        tail: bytes = b"",
    ) -> None:
        self.history = history
        self.position = position
        self.offset = position.offset if position else 0
        self.tail = tail
        self._line_count = position.row_count if position else 0
        self._head = head
        self._initial_position = position

    @property
    def header(self) -> bytes:
        """What a new decoder needs before the bytes that follow `position`."""
        return self.position.header if self.position else b""

    @property
    def line_number(self) -> int:
        """The number of the last line before `position`."""
        return self.position.row_count if self.position else 0

    def advance(self, data: bytes) -> None:
        self.offset += len(data)
        self._line_count += count_lines(data)
        self._head += data[: MAX_HEAD_BYTES - len(self._head)]
        max_size = _MAX_HELD_BYTES + TAIL_BYTES
        self.tail = (self.tail + data[-max_size:])[-max_size:]

    def save_position(self, resume_point: ResumePoint, row_count: int | None = None) -> None:
        """Move `position` to `resume_point`, unless that is no further."""
        offset = self.offset - resume_point.held_byte_count
        tail_end = max(len(self.tail) - resume_point.held_byte_count, 0)
        if row_count is None:
            row_count = self._line_count - self.tail.count(b"\n", tail_end)
        previous = self.position
        if (offset, row_count) <= ((previous.offset, previous.row_count) if previous else (0, 0)):
            return
        # The initial position stays, because a copy of the file as it was then may still exist.
        if previous and previous is not self._initial_position:
            self.history.remove_position(previous)
        head_length = _compute_head_length(offset, resume_point.header)
        self.position = FilePosition(
            head_digest=_compute_digest(self._head[:head_length]),
            tail_digest=_compute_digest(self.tail[max(tail_end - TAIL_BYTES, 0) : tail_end]),
            offset=offset,
            header=resume_point.header,
            row_count=row_count,
        )
        self.history.add_position(self.position)

    def save_line_position(self, header: bytes) -> None:
        """Move `position` to the end of the last complete line."""
        self.save_position(ResumePoint(header, measure_last_lines(self.tail, 0)))


def compute_file_signature(path: Path) -> str:
    """Return a value that changes with the file's content, but not with a local file's name."""
    status = path.stat()
    if is_url(path):
        return f"{path} {status.st_size} {status.st_mtime}"
    return f"{status.st_ino or path} {status.st_size} {status.st_mtime_ns}"


def measure_last_lines(data: bytes, line_count: int) -> int:
    """Return the size of the unterminated end of `data` and of the `line_count` lines before it."""
    line_end = b"\n" if b"\n" in data else b"\r"
    offset = len(data)
    for _ in range(line_count + 1):
        offset = data.rfind(line_end, 0, max(offset, 0))
    return len(data) - offset - 1


def _compute_head_length(offset: int, header: bytes) -> int:
    """The head must reach well past `header`, which all files of one format share."""
    return min(offset, max(MIN_HEAD_BYTES, 2 * len(header)), MAX_HEAD_BYTES)


def _compute_digest(data: bytes) -> str:
    return blake2b(data, digest_size=12).hexdigest()
