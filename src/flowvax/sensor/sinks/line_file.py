"""Appending to a file in whole lines."""

import json
import logging
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import FileIO
from itertools import accumulate
from pathlib import Path

from flowvax.files import open_private
from flowvax.sensor.sinks.base import DeliveryError

log = logging.getLogger("flowvax")

MAX_BACKLOG_BYTES = 64 << 20
_MAX_TORN_LINE_BYTES = 1 << 20


@contextmanager
def open_for_append(path: Path) -> Iterator[FileIO]:
    """Open `path` at the start of a line. An OSError in the block becomes a `DeliveryError`.

    The file is opened for each write, so that it can be rotated without a signal.
    """
    try:
        with FileIO(path, "a", opener=open_private) as file:
            if get_file_size(file):
                _repair_last_line(path, file)
            yield file
    except DeliveryError:
        raise
    except OSError as error:
        raise DeliveryError(error.strerror or str(error)) from None


def get_file_size(file: FileIO) -> int | None:
    """Return the size of a regular file, and None for a pipe or a device."""
    status = os.fstat(file.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def write_records(file: FileIO, records: Sequence[bytes]) -> None:
    """Append `records`. After a failure, the file ends with the last one that it holds whole."""
    data = memoryview(b"".join(records))
    written_size = 0
    try:
        while written_size < len(data):
            written_size += file.write(data[written_size:])
    except OSError as error:
        ends = [end for end in accumulate(map(len, records)) if end <= written_size]
        torn_size = written_size - max(ends, default=0)
        if torn_size and get_file_size(file) is not None:
            file.truncate(file.tell() - torn_size)
        raise DeliveryError(error.strerror or str(error), len(ends)) from None


def append_text(path: Path, text: str) -> None:
    """Append the lines of `text`, or raise an OSError that names `path`."""
    try:
        with open_for_append(path) as file:
            write_records(file, text.encode().splitlines(keepends=True))
    except DeliveryError as error:
        raise DeliveryError(f"{path}: cannot be written: {error}") from None


class LineAppender:
    """Appends to the file at `path`, and keeps the lines in memory while that fails.

    Lines past `MAX_BACKLOG_BYTES` are dropped, and counted in `dropped_count`.
    """

    def __init__(self, path: Path) -> None:
        self.dropped_count = 0
        self._path = path
        self.backlog: list[bytes] = []
        self._backlog_size = 0
        self._last_error: DeliveryError | None = None

    def append_text(self, text: str) -> None:
        """Append the backlog and the lines of `text`. The first failure in a row is logged."""
        was_failing = bool(self.backlog)
        self.flush()
        lines = text.encode().splitlines(keepends=True)
        if self._backlog_size > MAX_BACKLOG_BYTES:
            self.dropped_count += len(lines)
            return
        self.backlog += lines
        self._backlog_size += sum(map(len, lines))
        self.flush()
        if self.backlog and not was_failing:
            log.warning("%s: cannot be written: %s. Retrying.", self._path, self._last_error)

    def flush(self) -> None:
        """Try to write the backlog."""
        while self.backlog:
            lines = self.backlog[:1_000]  # so that a failing attempt is cheap
            try:
                with open_for_append(self._path) as file:
                    write_records(file, lines)
            except DeliveryError as error:
                self._last_error = error
                self._remove_lines(error.delivered_count)
                return
            self._remove_lines(len(lines))

    def close(self) -> None:
        """Write the backlog. Raise an OSError that names the file if it lacks any line."""
        self.flush()
        if lost_count := self.dropped_count + len(self.backlog):
            raise DeliveryError(f"{self._path}: {self._last_error}; lines lost: {lost_count:,}")

    def _remove_lines(self, line_count: int) -> None:
        self._backlog_size -= sum(map(len, self.backlog[:line_count]))
        del self.backlog[:line_count]


def _repair_last_line(path: Path, file: FileIO) -> None:
    """Remove a JSON object that a killed process left incomplete, and end any other last line."""
    if not os.access(path, os.R_OK):
        return
    size = file.seek(0, os.SEEK_END)
    with path.open("rb") as reader:
        reader.seek(size - 1)
        if reader.read(1) in (b"\n", b""):
            return
        reader.seek(max(size - _MAX_TORN_LINE_BYTES, 0))
        last_line = reader.read().rpartition(b"\n")[2]
    if last_line.startswith(b'{"') and not _is_json(last_line):
        file.truncate(size - len(last_line))
    else:
        file.write(b"\n")


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
