"""Reading the part of a file that follows its saved position."""

from collections.abc import Generator
from contextlib import closing, suppress
from copy import replace

from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.decoding import Chunk, StreamHeader
from flowvax.sources.live.positions import MAX_HEAD_BYTES, TAIL_BYTES, ReadCursor, ReadHistory
from flowvax.sources.readers.text import count_lines

BLOCK_BYTES = 4 << 20


def read_blocks(file: InputFile, offset: int, block_bytes: int | None = None) -> Generator[bytes]:
    """Yield the decompressed content of `file` from `offset` on. The default is BLOCK_BYTES."""
    block_bytes = block_bytes or BLOCK_BYTES
    with file.open() as stream:
        if stream.seekable():
            stream.seek(offset)
            yield from iter(lambda: stream.read(block_bytes), b"")
            return
    for block in file.read_chunks(block_bytes):
        if len(block) > offset:
            yield block[offset:]
        offset = max(offset - len(block), 0)


def read_head(file: InputFile, size: int) -> bytes:
    """Return the first `size` bytes of the decompressed content, or fewer if `file` is shorter."""
    with closing(file.read_chunks(size)) as chunks:
        return next(chunks, b"")


def read_tail(file: InputFile, offset: int) -> bytes:
    """Return the last `TAIL_BYTES` before `offset`, or fewer if `file` is shorter."""
    size = min(offset, TAIL_BYTES)
    tail = b""
    with suppress(TruncatedInputError), closing(read_blocks(file, offset - size)) as blocks:
        while len(tail) < size and (block := next(blocks, b"")):
            tail += block[: size - len(tail)]
    return tail


def set_line_offset(chunks: list[Chunk], cursor: ReadCursor) -> list[Chunk]:
    """Give the last header of `chunks` its `line_offset`. They end at the position of `cursor`."""
    indices = [index for index, chunk in enumerate(chunks) if isinstance(chunk, StreamHeader)]
    if not (indices and cursor.position):
        return chunks
    header, *blocks = chunks[indices[-1] :]
    assert isinstance(header, StreamHeader)
    texts = (block for block in (header.head, *blocks) if isinstance(block, bytes))
    line_offset = cursor.line_number - sum(map(count_lines, texts))
    return [*chunks[: indices[-1]], replace(header, line_offset=line_offset), *blocks]


class UnreadFile:
    """The part of `file` that `history` does not cover, which starts at `cursor`.

    `is_earlier_copy` means that a longer file with the same start has been read.
    """

    def __init__(self, file: InputFile, history: ReadHistory) -> None:
        self.file = file
        self.cursor = ReadCursor(history)
        self.is_earlier_copy = False
        head = read_head(file, MAX_HEAD_BYTES)
        position = history.find_position(head)
        if position is None:
            return
        tail = read_tail(file, position.offset)
        if position.matches_tail(tail):
            self.cursor = ReadCursor(history, position, head[: position.offset], tail)
        else:
            self.is_earlier_copy = len(tail) < min(position.offset, TAIL_BYTES)

    def read_blocks(self) -> Generator[bytes]:
        """Yield the blocks after the cursor, and advance it past each."""
        for block in read_blocks(self.file, self.cursor.offset):
            self.cursor.advance(block)
            yield block
