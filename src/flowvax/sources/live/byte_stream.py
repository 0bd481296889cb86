"""The base of the live sources whose input is one stream of bytes."""

from collections import Counter
from typing import Any

from flowvax.counters import Counts, format_notes
from flowvax.errors import InputError
from flowvax.sources.decompression import TruncatedInputError
from flowvax.sources.detection import SIGNATURE_BYTES, Container, detect_container
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.decoding import (
    Chunk,
    PacketStreamDecoder,
    StreamDecoder,
    TextStreamDecoder,
)
from flowvax.sources.live.positions import ReadHistory
from flowvax.sources.live.saved_flows import restore_open_flows, save_open_flows
from flowvax.sources.live.source import BackgroundSource, MicroBatch
from flowvax.sources.live.tailing import StreamEvent
from flowvax.sources.netflow.recognition import SAMPLE_BYTES, warn_of_metered_exports


class ByteStreamSource(BackgroundSource):
    """A source of bytes, which are a capture or lines of text."""

    def __init__(self, name: str, activity: str, may_block: bool = False) -> None:
        super().__init__(name, activity, may_block)
        self._decoder: StreamDecoder | None = None
        self._start = b""  # held until it is long enough to choose the decoder
        self._capture_start: bytes | None = b""  # None once it has been searched for exports
        self._is_spooled = False
        self._notices: Counts = Counter()
        self._restored_chunks: list[Chunk] = []

    @property
    def counts(self) -> Counts:
        return self._notices | (self._decoder.counts if self._decoder else Counter())

    @property
    def can_enable_names(self) -> bool:
        return not isinstance(self._decoder, PacketStreamDecoder)

    def get_notes(self) -> list[str]:
        return format_notes(self.counts) if isinstance(self._decoder, PacketStreamDecoder) else []

    def get_state(self) -> dict[str, Any]:
        return save_open_flows(self._decoder)

    def resume(self, history: ReadHistory, state: dict[str, Any]) -> None:
        self._restored_chunks = restore_open_flows(self.name, state)

    def _decode_items(self, items: list[Any], is_caught_up: bool) -> MicroBatch:
        batch = self._take_restored_chunks()
        for item in items:
            if isinstance(item, bytes):
                batch += self._decode_bytes(item)
            elif item is not StreamEvent.NEW_FILE:
                batch.append(item)
                self._is_spooled = self._is_spooled or isinstance(item, InputFile)
            else:
                batch += self._start_next_file()
        if self._decoder and self._decoder.is_damaged:
            self._handle_damaged_capture()
        self._search_for_exports(items)
        if is_caught_up:
            batch += self._release_idle_chunks()
        if self.has_ended and not self._is_spooled:
            batch += self._flush_decoder()
        return batch

    def _decode_bytes(self, data: bytes) -> list[Chunk]:
        if self._decoder:
            return self._decoder.feed(data)
        self._start += data
        if len(self._start) < SIGNATURE_BYTES:
            return []
        if detect_container(self._start) is Container.CAPTURE:
            self._decoder = PacketStreamDecoder(self.name, self.limits, self.with_names)
        else:
            self._decoder = TextStreamDecoder(self.name)
        start = self._start
        self._start = b""
        return self._decoder.feed(start)

    def _search_for_exports(self, items: list[Any]) -> None:
        """Warn once if the start of a capture has NetFlow datagrams."""
        if self._capture_start is None or isinstance(self._decoder, TextStreamDecoder):
            return
        self._capture_start += b"".join(item for item in items if isinstance(item, bytes))
        if len(self._capture_start) >= SAMPLE_BYTES or self.has_ended:
            start = self._capture_start[:SAMPLE_BYTES]
            self._capture_start = None
            if detect_container(start) is Container.CAPTURE:
                warn_of_metered_exports(self.name, start)

    def _take_restored_chunks(self) -> MicroBatch:
        chunks: MicroBatch = list(self._restored_chunks)
        self._restored_chunks = []
        return chunks

    def _start_next_file(self) -> list[Chunk]:
        return self._decoder.start_next_file() if self._decoder else []

    def _release_idle_chunks(self) -> list[Chunk]:
        return self._decoder.handle_idle() if self._decoder else []

    def _flush_decoder(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        if self._decoder is None:
            self._decoder = TextStreamDecoder(self.name)
            chunks += self._decoder.feed(self._start)
        chunks += self._decoder.flush(is_complete=not (self._reader.is_stopping or self.error))
        if isinstance(self.error, TruncatedInputError) and self._decoder.truncation_notice:
            self._notices[self._decoder.truncation_notice] = 1
            self._reader.error = None
        return chunks

    def _handle_damaged_capture(self) -> None:
        self._reader.error = InputError(
            f"{self.name}: the capture is damaged, and the rest of it cannot be read"
        )
        self._reader.has_ended = True
