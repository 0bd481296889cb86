"""Standard input and named pipes, whose reads may return any number of bytes."""

import io
import os
import stat
import sys
from typing import Any

from flowvax.files import PathLike
from flowvax.sources.decompression import open_decompressed
from flowvax.sources.detection import START_BYTES, detect_container, needs_more_bytes
from flowvax.sources.inputs import spool_to_temp_file
from flowvax.sources.live.byte_stream import ByteStreamSource
from flowvax.sources.live.tailing import READ_BYTES


class PipeSource(ByteStreamSource):
    """Standard input if `source` is "-", or else a named pipe.

    With `read_to_end`, or in a format that cannot be streamed, it is spooled to a temporary file.
    """

    def __init__(self, source: PathLike, read_to_end: bool = False) -> None:
        name = "standard input" if source == "-" else str(source)
        is_terminal = source == "-" and sys.stdin.isatty()
        super().__init__(name, f"Reading {name}" if is_terminal else "", may_block=True)
        self._source = source
        self._read_to_end = read_to_end

    def _produce_items(self) -> None:
        # Python could not exit while this thread held the lock of sys.stdin.
        source = os.dup(sys.stdin.fileno()) if self._source == "-" else self._source
        with open(source, "rb") as pipe:  # noqa: PTH123 (it may be a file descriptor)
            _, raw_stream = peek_start(pipe)
            with open_decompressed(self.name, raw_stream, allow_truncated=True) as decompressed:
                start, stream = peek_start(decompressed)
                if self._read_to_end or detect_container(start).requires_whole_input:
                    self._reader.put(spool_to_temp_file(self.name, stream))
                    return
                while not self._reader.is_stopping and (data := stream.read1(READ_BYTES)):
                    self._reader.put(data)


def is_pipe(source: PathLike) -> bool:
    """Return whether `source` is neither a file nor a directory, so that it has no known end."""
    try:
        mode = os.stat(sys.stdin.fileno() if source == "-" else source).st_mode  # noqa: PTH116
    except OSError, ValueError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode))


class _PrefixedStream(io.RawIOBase):
    """Reads `prefix`, and then `stream`."""

    def __init__(self, prefix: bytes, stream: io.BufferedIOBase) -> None:
        self._prefix = io.BytesIO(prefix)
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._prefix.readinto(buffer)
        if size:
            return size
        # `readinto1` can block although it has copied buffered bytes, and `read1` cannot.
        data = self._stream.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def peek_start(stream: io.BufferedIOBase) -> tuple[bytes, io.BufferedReader]:
    """Read enough of `stream` to detect its format.

    Returns those bytes, and a stream that replaces `stream` and starts with them again.
    """
    start = b""
    while needs_more_bytes(start) and (data := stream.read1(START_BYTES)):
        start += data
    return start, io.BufferedReader(_PrefixedStream(start, stream))
