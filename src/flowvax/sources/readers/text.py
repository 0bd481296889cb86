"""The incremental line decoder that files, pipes and followed files share.

Its output does not depend on where the input is cut into chunks.
"""

import re
from collections.abc import Iterator

import numpy as np
import webencodings

from flowvax.errors import InputError
from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.detection import find_cr_line_end
from flowvax.sources.inputs import InputFile

BLOCK_BYTES = 8 << 20
HEAD_BYTES = 1 << 20  # the size of the prefix from which a table's columns are inferred
MAX_LINE_BYTES = 1 << 20
MAX_BLANK_BYTES = 4 << 20

_COUNT_SLICE_BYTES = 120 << 10  # the comparison's result stays in the cache
_WHITESPACE = re.compile(rb"\s*+")


class TextDecoder:
    """Converts UTF-8, or UTF-16 with a byte-order mark, to valid UTF-8 whose lines end with LF.

    The parsers accept CRLF, so text is not copied to remove it. From the first CR that ends a
    line by itself, every CR and CRLF becomes LF.
    """

    def __init__(self) -> None:
        self._decoder = webencodings.IncrementalDecoder("utf-8")
        self._is_at_utf8_boundary = False
        self._has_cr_line_ends = False
        self._pending_crs = b""  # trailing CRs whose meaning depends on the next byte
        self._ended_with_cr = False

    def decode(self, data: bytes, is_final: bool = False) -> bytes:
        """Return the text of the next chunk. `is_final` marks the last chunk."""
        text = self._to_utf8(data, is_final)
        if self._has_cr_line_ends:
            return self._replace_crs(text)
        text = self._pending_crs + text
        pending_size = 0 if is_final else len(text[-2:]) - len(text[-2:].rstrip(b"\r"))
        decided_text = text[: len(text) - pending_size]
        offset = find_cr_line_end(decided_text)
        if offset is None:
            self._pending_crs = text[len(decided_text) :]
            return decided_text
        self._has_cr_line_ends = True
        return text[:offset] + self._replace_crs(text[offset:])

    def _to_utf8(self, data: bytes, is_final: bool) -> bytes:
        if self._is_at_utf8_boundary and data.isascii():  # saves two copies
            return data
        text = self._decoder.decode(data, is_final).encode()
        is_utf8 = self._decoder.encoding is webencodings.UTF8
        self._is_at_utf8_boundary = is_utf8 and bool(data) and data[-1:].isascii()
        return text

    def _replace_crs(self, text: bytes) -> bytes:
        """Convert a trailing CR at once, so that a live input's last line is not delayed."""
        if not text:
            return text
        if self._ended_with_cr:
            text = text.removeprefix(b"\n")
        self._ended_with_cr = text.endswith(b"\r")
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


class LineDecoder:
    """Converts chunks of bytes to blocks of complete lines in UTF-8.

    A block does not end between two `quote` characters, so a quoted field may contain line
    ends. `quote` may be set at any time, such as when the header has shown the dialect.

    A line longer than `MAX_LINE_BYTES` raises InputError. With `skip_long_lines`, as a sensor
    needs, it is dropped and counted in `long_line_count` instead.
    """

    def __init__(self, name: str, quote: bytes = b"", skip_long_lines: bool = False) -> None:
        self.quote = quote
        self.long_line_count = 0
        self._name = name
        self._skip_long_lines = skip_long_lines
        self._text_decoder = TextDecoder()
        self._pending = b""
        self._is_inside_long_line = False

    @property
    def has_unclosed_quote(self) -> bool:
        """Whether complete lines are held back until a closing quote arrives."""
        return b"\n" in self._pending

    @property
    def held_line_count(self) -> int:
        """The number of those lines."""
        return self._pending.count(b"\n")

    def feed(self, data: bytes) -> bytes:
        """Return the lines that `data` completes. The result may be empty."""
        return self._add_text(self._text_decoder.decode(data))

    def release_lines(self) -> bytes:
        """Return the complete lines that are held back by an unclosed quote."""
        lines, self._pending = split_last_line(self._pending)
        return lines

    def flush(self) -> bytes:
        """Return all remaining text at the end of the input. It may lack a final line end."""
        block = self._add_text(self._text_decoder.decode(b"", is_final=True)) + self._pending
        self._pending = b""
        return block

    def _add_text(self, text: bytes) -> bytes:
        if self._is_inside_long_line:
            _, line_end, text = text.partition(b"\n")
            self._is_inside_long_line = not line_end
        block = self._pending + text
        if self._skip_long_lines:
            block = self._drop_long_lines(block)
        end = find_last_line_end(block, self.quote)
        self._pending = block[end:]
        if not self._skip_long_lines:
            self._check_limits(block)
        elif len(self._pending) > MAX_LINE_BYTES:  # the quote will not be closed
            return block[:end] + self.release_lines()
        return block[:end]

    def _drop_long_lines(self, block: bytes) -> bytes:
        while (start := _find_long_line(block)) is not None:
            self.long_line_count += 1
            _, line_end, remainder = block[start:].partition(b"\n")
            self._is_inside_long_line = not line_end
            block = block[:start] + remainder
        return block

    def _check_limits(self, block: bytes) -> None:
        if len(self._pending) > MAX_LINE_BYTES or _find_long_line(block) is not None:
            raise InputError(
                f"{self._name}: has an unclosed quote, "
                f"or a line past the limit of {MAX_LINE_BYTES:,} bytes"
            )
        tail_start = len(block) - MAX_BLANK_BYTES
        if tail_start > 0 and _WHITESPACE.fullmatch(block, tail_start):
            raise InputError(
                f"{self._name}: has blank lines past the limit of {MAX_BLANK_BYTES:,} bytes"
            )


def read_text_chunks(file: InputFile, size: int | None = None) -> Iterator[bytes]:
    """Yield the text of `file` as UTF-8, in chunks of about `size` bytes that may end anywhere."""
    decoder = TextDecoder()
    for chunk in file.read_chunks(size or BLOCK_BYTES):
        yield decoder.decode(chunk)
    yield decoder.decode(b"", is_final=True)


def read_line_blocks(
    file: InputFile, size: int | None = None, quote: bytes = b""
) -> Iterator[bytes]:
    """Yield the lines of `file` in non-empty blocks of about `size` bytes.

    Only the last block may lack a final line end. Of a truncated compressed file, all decodable
    text is yielded before TruncatedInputError is raised.
    """
    decoder = LineDecoder(file.name, quote)
    truncation_error = None
    try:
        for chunk in file.read_chunks(size or BLOCK_BYTES):
            if block := decoder.feed(chunk):
                yield block
    except TruncatedInputError as error:
        truncation_error = error
    if block := decoder.flush():
        yield block
    if truncation_error:
        raise truncation_error


def count_lines(block: bytes) -> int:
    """Return the number of LFs in `block`."""
    return count_byte(block, "\n")


def count_byte(block: bytes, character: str) -> int:
    """Count an ASCII `character` in `block`, several times faster than `bytes.count` does."""
    data = np.frombuffer(block, np.uint8)
    slices = (data[i : i + _COUNT_SLICE_BYTES] for i in range(0, len(data), _COUNT_SLICE_BYTES))
    return sum(int(np.count_nonzero(each == ord(character))) for each in slices)


def split_last_line(block: bytes) -> tuple[bytes, bytes]:
    """Return the complete lines of `block`, and the unterminated line that follows them."""
    end = block.rfind(b"\n") + 1
    return block[:end], block[end:]


def find_last_line_end(block: bytes, quote: bytes) -> int:
    """Return the offset after the last LF in `block` that is outside quotes, or 0."""
    end = block.rfind(b"\n") + 1
    quote_count = block.count(quote, 0, end) if quote and quote in block else 0
    while quote_count % 2:
        line_start = block.rfind(b"\n", 0, block.rfind(quote, 0, end)) + 1
        quote_count -= block.count(quote, line_start, end)
        end = line_start
    return end


def _find_long_line(block: bytes) -> int | None:
    """Return the offset of the first line that is longer than `MAX_LINE_BYTES`."""
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        line_end = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if line_end < 0:
            return start
        start = line_end + 1
    return None
