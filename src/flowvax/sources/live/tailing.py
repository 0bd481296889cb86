"""Reading a file as it grows, and the files that replace it when it is rotated."""

import logging
import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from enum import Enum, auto
from io import FileIO
from pathlib import Path

from flowvax.errors import InputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.file_reading import read_blocks, read_tail
from flowvax.sources.live.positions import TAIL_BYTES
from flowvax.sources.live.rotation import find_latest_copies

log = logging.getLogger("flowvax")

POLL_SECONDS = 0.1
READ_BYTES = 256 << 10
MAX_WAITING_FILES = 64


class StreamEvent(Enum):
    NEW_FILE = auto()  # the following bytes are the start of another file
    CAUGHT_UP = auto()  # the preceding bytes were in the file when reading started


def poll_file(
    path: Path, should_stop: Callable[[], bool], offset: int = 0, tail: bytes = b""
) -> Generator[bytes | StreamEvent | None]:
    """Yield the bytes of `path` until `should_stop` returns True, and None when there are no more.

    Both methods of rotating a log are handled: renaming it, and copying and truncating it.
    Reading starts at `offset`, if the file still has the bytes `tail` before it.
    """
    backlog_size = 0
    with suppress(FileNotFoundError):
        backlog_size = path.stat().st_size
    if backlog_size == 0:
        yield StreamEvent.CAUGHT_UP
    with closing(_FileQueue(path)) as queue:
        while not should_stop():
            file = queue.take_next_file()
            if file is None:
                yield None
                continue
            with file:
                reader = _LogReader(file, queue, should_stop)
                if offset and not reader.seek_past(tail, offset):
                    yield StreamEvent.NEW_FILE
                offset = 0
                if backlog_size:
                    yield from reader.read_backlog(backlog_size)
                    yield StreamEvent.CAUGHT_UP
                    backlog_size = 0
                yield from reader.read_appended_data()
            if not should_stop():
                yield StreamEvent.NEW_FILE


class _FileQueue:
    """The files that have replaced the one that is being read at `path`, oldest first.

    Each is opened as soon as it is seen, so a reader that is several rotations behind skips none.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._files: deque[FileIO] = deque()

    def take_next_file(self) -> FileIO | None:
        """Return the oldest waiting file, or else the one at the path. The caller closes it."""
        if self._files:
            return self._files.popleft()
        with suppress(FileNotFoundError):
            return FileIO(self.path)
        return None

    def poll_replacement(self, current_file: FileIO) -> bool:
        """Queue the file at the path if it is new, and return whether any file is waiting.

        An empty file does not count, because its writer may still be appending to the old one.
        """
        latest_file = self._files[-1] if self._files else current_file
        with suppress(FileNotFoundError):
            status = self.path.stat()
            if status.st_size and not os.path.samestat(status, os.fstat(latest_file.fileno())):
                self._files.append(FileIO(self.path))
        if len(self._files) > MAX_WAITING_FILES:
            with self._files.popleft() as file:
                message = "%s: the sensor is %d rotations behind, so it skips a file of %s bytes."
                size = os.fstat(file.fileno()).st_size
                log.warning(message, self.path, MAX_WAITING_FILES, f"{size:,}")
        return bool(self._files)

    def close(self) -> None:
        while self._files:
            self._files.pop().close()


class _LogReader:
    """Reads `file`, which is from `queue`, until it is rotated or `should_stop` returns True."""

    def __init__(self, file: FileIO, queue: _FileQueue, should_stop: Callable[[], bool]) -> None:
        self._file = file
        self._queue = queue
        self._should_stop = should_stop
        self._tail = b""  # the last bytes that were read
        self._min_copy_time = math.floor(os.fstat(file.fileno()).st_mtime)

    def seek_past(self, tail: bytes, offset: int) -> bool:
        """Continue at `offset` if the file has `tail` before it, and return whether it has."""
        if os.pread(self._file.fileno(), len(tail), offset - len(tail)) != tail:
            return False
        self._file.seek(offset)
        self._tail = tail[-TAIL_BYTES:]
        return True

    def read_backlog(self, size: int) -> Iterator[bytes]:
        """Yield the bytes up to the offset `size`, unless the file is truncated first."""
        while self._file.tell() < size and not self._should_stop() and not self._is_truncated():
            self._queue.poll_replacement(self._file)
            data = self._read_bytes(min(size - self._file.tell(), READ_BYTES))
            if not data:
                return
            yield data

    def read_appended_data(self) -> Iterator[bytes | None]:
        """Yield what is appended until the file is truncated or replaced."""
        while True:
            # Both are checked before the read, so that the old file's last lines are not missed.
            is_stopping = self._should_stop()
            is_replaced = self._queue.poll_replacement(self._file)
            if self._is_truncated():
                yield from self._read_rest_of_copy()
                return
            data = self._read_bytes(READ_BYTES)
            if data:
                yield data
            if is_stopping or (is_replaced and not data):
                return
            if len(data) < READ_BYTES and not is_replaced:
                yield None

    def _read_bytes(self, max_size: int) -> bytes:
        data = self._file.read(max_size)
        self._extend_tail(data)
        return data

    def _extend_tail(self, data: bytes) -> None:
        self._tail = (self._tail + data[-TAIL_BYTES:])[-TAIL_BYTES:]

    def _is_truncated(self) -> bool:
        """The size alone would not reveal a truncated file that has already grown back."""
        size = len(self._tail)
        return os.pread(self._file.fileno(), size, self._file.tell() - size) != self._tail

    def _read_rest_of_copy(self) -> Iterator[bytes]:
        """Yield the bytes that were unread at the truncation, if a rotated copy has them."""
        offset = self._file.tell()
        for path in find_latest_copies(self._queue.path, self._min_copy_time):
            copy = InputFile(str(path), path)
            with suppress(InputError):  # it is being compressed, so another copy may exist
                if read_tail(copy, offset) != self._tail:
                    continue
                for data in read_blocks(copy, offset, READ_BYTES):
                    offset += len(data)
                    self._extend_tail(data)
                    yield data
                    if self._should_stop():
                        break
                return
