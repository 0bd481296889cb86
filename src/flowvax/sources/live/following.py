"""A log or capture file that grows and is rotated."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.sources.detection import detect_compression, detect_container
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.archive import ArchiveOptions, ArchiveReader, is_streamable
from flowvax.sources.live.byte_stream import ByteStreamSource
from flowvax.sources.live.catch_up import RotationCatchUp
from flowvax.sources.live.decoding import (
    Chunk,
    PacketStreamDecoder,
    StreamHeader,
    TextStreamDecoder,
)
from flowvax.sources.live.file_reading import UnreadFile, set_line_offset
from flowvax.sources.live.lost_header import find_lost_header
from flowvax.sources.live.positions import (
    MISSING_FILES,
    ReadCursor,
    ReadHistory,
    ResumePoint,
)
from flowvax.sources.live.saved_flows import save_open_flows
from flowvax.sources.live.sibling_logs import SiblingData, SiblingLogs
from flowvax.sources.live.source import MicroBatch, coalesce_items
from flowvax.sources.live.tailing import POLL_SECONDS, poll_file

log = logging.getLogger("flowvax")

_MAX_SAVED_HEAD_BYTES = 64 << 10


class FileTailSource(ByteStreamSource):
    """The file at `path`, which need not exist yet.

    After `resume`, it first reads the files to which `path` was rotated in the meantime.
    """

    is_replayable = True

    def __init__(self, path: PathLike, options: ArchiveOptions | None = None) -> None:
        options = options or ArchiveOptions()
        self._path = Path(path).expanduser()
        if not self._path.parent.is_dir():
            raise InputError(f"{path}: the directory {self._path.parent} does not exist")
        activity = f"Following {path}"
        if self._path.exists():
            _check_followable(InputFile(str(path), self._path))
        else:
            activity += ", once it exists"
        super().__init__(str(path), activity)
        self.identity = str(self._path.absolute())
        self.paths = [self._path]
        self._options = options
        self._history = ReadHistory()
        self._archive = ArchiveReader(self._history, options, self, self._create_text_decoder)
        self._sibling_logs = SiblingLogs(self._path)
        self._cursor = ReadCursor(self._history)
        self._start_offset = 0
        self._start_tail = b""
        self._resumed_header = b""
        self._head = b""  # a header and some rows, from which a decoder learns the log's columns
        self._is_resumable = False
        self._catch_up = RotationCatchUp(self._path)
        self._last_digest: str | None = None  # of the start of the file that was being followed

    @property
    def counts(self) -> Counts:
        return super().counts + self._archive.counts

    def get_notes(self) -> list[str]:
        return super().get_notes() + self._archive.get_notes()

    def get_state(self) -> dict[str, Any]:
        return save_open_flows(self._decoder, self._archive.packet_decoder) | {
            "head": self._head.decode(),
            "min_rotation_time": self._catch_up.min_change_time,
            "last_digest": self._last_digest,
        }

    def resume(self, history: ReadHistory, state: dict[str, Any]) -> None:
        super().resume(history, state)
        if self._path.exists() and not is_streamable(InputFile(self.name, self._path)):
            raise InputError(f"{self.name}: --follow with --state needs UTF-8, not UTF-16")
        self._is_resumable = True
        self._history = history
        self._archive = ArchiveReader(history, self._options, self, self._create_text_decoder)
        self._head = state.get("head", "").encode()
        self._catch_up.min_change_time = state.get("min_rotation_time")
        self._last_digest = state.get("last_digest")

    def read_micro_batches(self) -> Iterator[tuple[MicroBatch, bool]]:
        if self._is_resumable:
            yield self._take_restored_chunks(), False
            yield from self._read_rotated_files()
            if self._reader.is_stopping:
                self._reader.has_ended = True
                return
            self._find_start()
        yield from super().read_micro_batches()

    def close(self) -> None:
        super().close()
        self._sibling_logs.close()

    def _create_text_decoder(self, name: str) -> TextStreamDecoder:
        """Return a decoder that knows the log's columns, as a truncated file has no header."""
        decoder = TextStreamDecoder(name)
        decoder.feed(self._head)
        decoder.start_next_file()
        decoder.counts.clear()
        return decoder

    def _read_rotated_files(self) -> Iterator[tuple[MicroBatch, bool]]:
        name_paths = self._sibling_logs.paths if self.with_names else []
        for chunks in self._catch_up.read_files(name_paths, self._history, self._archive):
            yield list(chunks), False
            if self._reader.is_stopping:
                return

    def _find_start(self) -> None:
        """Find the position of the file that is now at the path."""
        self._cursor = ReadCursor(self._history)
        if self._path.exists():
            self._cursor = UnreadFile(InputFile(self.name, self._path), self._history).cursor
        if self._last_digest and self._last_digest not in self._history.found_digests:
            self._notices[MISSING_FILES.with_subject(self.name)] = 1
            log.warning(MISSING_FILES.note.format(subject=self.name))
        if self._head:
            self._decoder = self._create_text_decoder(self.name)
        self._resumed_header = self._cursor.header
        self._start_offset = self._cursor.offset
        self._start_tail = self._cursor.tail
        self._sibling_logs.resume(self._history)  # a reload may enable names later

    def _produce_items(self) -> None:
        items = poll_file(
            self._path, lambda: self._reader.is_stopping, self._start_offset, self._start_tail
        )
        for item in items:
            if self.with_names:  # Zeek logs a connection's names before the connection
                self._put_sibling_data()
            if item is None:
                time.sleep(POLL_SECONDS)
            else:
                self._reader.put(item)

    def _put_sibling_data(self) -> None:
        for item in self._sibling_logs.poll_logs():
            self._reader.put(item)
            if self._reader.is_closed:
                return

    def _decode_items(self, items: list[Any], is_caught_up: bool) -> MicroBatch:
        names = self._sibling_logs.parse_items(i for i in items if isinstance(i, SiblingData))
        own_items = coalesce_items([i for i in items if not isinstance(i, SiblingData)])
        batch = super()._decode_items(list(own_items), is_caught_up)
        for chunk in batch:
            if isinstance(chunk, StreamHeader) and isinstance(chunk.head, bytes):
                self._head = chunk.head[: chunk.head.find(b"\n", _MAX_SAVED_HEAD_BYTES) + 1 or None]
        if is_caught_up and not self._reader.is_stopping:
            self._catch_up.mark_caught_up()
        return [*names, *batch]

    def _decode_bytes(self, data: bytes) -> list[Chunk]:
        # A writer that does not notice a truncation leaves a hole of null bytes.
        content = data.lstrip(b"\0") if self._is_before_first_line() else data
        if content and not (self._decoder or self._start or self._resumed_header):
            content = find_lost_header(self._path, content) + content
        chunks = super()._decode_bytes(self._resumed_header + content)
        self._resumed_header = b""
        self._cursor.advance(data)
        self._save_position()
        return set_line_offset(chunks, self._cursor)

    def _is_before_first_line(self) -> bool:
        if self._resumed_header or isinstance(self._decoder, PacketStreamDecoder):
            return False
        return not self._cursor.tail.lstrip(b"\0")

    def _release_idle_chunks(self) -> list[Chunk]:
        chunks = super()._release_idle_chunks()
        if chunks:
            self._save_position()
        return chunks

    def _start_next_file(self) -> list[Chunk]:
        if self._is_resumable:
            self._cursor.save_position(ResumePoint(self._cursor.header, 0))
        else:  # nothing will look the position up
            self._history = ReadHistory()
        self._cursor = ReadCursor(self._history)
        self._resumed_header = b""
        self._last_digest = None
        return super()._start_next_file()

    def _save_position(self) -> None:
        if self._decoder:
            self._cursor.save_position(self._decoder.find_resume_point(self._cursor.tail))
            if self._cursor.position:
                self._last_digest = self._cursor.position.head_digest

    def _handle_damaged_capture(self) -> None:
        """Keep running, because the file that replaces this one can be read."""


def _check_followable(file: InputFile) -> None:
    if not file.path.is_file():
        raise InputError(f"{file.name}: --follow needs a regular file, such as conn.log")
    start = file.read_stored_start()
    if detect_compression(start) or detect_container(start).requires_whole_input:
        raise InputError(
            f"{file.name}: --follow needs an uncompressed capture, or one record on each line"
        )
