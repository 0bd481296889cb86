"""Splitting a pcap or pcapng byte stream, received in chunks of any size, into frames.

The kernel in `_framing` handles packet records. The rarer file, section and interface headers are
parsed here.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from io import BufferedIOBase
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.sources.capture import counters, records
lazy from flowvax.sources.capture._framing import find_frames

CHUNK_BYTES = 1 << 20
FRAMES_PER_BATCH = 4_096


class _PcapVariant(NamedTuple):
    byte_order: str  # as in `struct`
    ticks_per_second: int
    record_header_length: int


_PCAP_VARIANTS = {
    struct.pack(f"{byte_order}I", magic): _PcapVariant(byte_order, ticks_per_second, header_length)
    for byte_order in "<>"
    for magic, ticks_per_second, header_length in (
        (records.PCAP_MICROSECOND_MAGIC, 10**6, 16),
        (records.PCAP_NANOSECOND_MAGIC, 10**9, 16),
        (records.PCAP_KUZNETZOV_MAGIC, 10**6, 24),
    )
}
_PCAP_HEADER_LENGTH = 24
_SECTION_MAGIC = struct.pack("I", records.SECTION_HEADER_BLOCK)
_SECTION_BYTE_ORDERS = {struct.pack(f"{order}I", 0x1A2B3C4D): order for order in "<>"}
_MIN_SECTION_LENGTH = 28
_MIN_INTERFACE_LENGTH = 20
# Option codes of an interface description block
_END_OF_OPTIONS = 0
_TIMESTAMP_RESOLUTION = 9
_TIMESTAMP_OFFSET = 14


def pack_pcap_header(snaplen: int, link_type: int) -> bytes:
    """Return the file header of a little-endian pcap with microsecond timestamps."""
    return struct.pack("<IHH8xII", records.PCAP_MICROSECOND_MAGIC, 2, 4, snaplen, link_type)


class _InvalidHeaderError(Exception):
    """A header is invalid, so the records after it cannot be located."""


class Framer:
    """Yields batches of FRAME records that point into `buffer`.

    A batch is valid only until the next one is requested. An incomplete record is kept until the
    rest of it arrives. `name` identifies the file in counters and error messages.
    """

    def __init__(self, name: str) -> None:
        self.buffer = np.empty(records.MAX_RECORD_BYTES + CHUNK_BYTES, np.uint8)
        self._frames = np.empty(FRAMES_PER_BATCH, records.FRAME)
        self._interfaces = np.zeros(records.MAX_INTERFACES, records.INTERFACE)
        self.begin_file(name)

    def begin_file(self, name: str) -> None:
        """Discard the state of the current file, and expect a file header next."""
        self.name = name
        self.header = b""  # the file or section header, with its interface descriptions
        self.pending_length = 0  # bytes of an incomplete record at the start of `buffer`
        self._file_offset = 0  # of the start of `buffer`
        self._damage_offset: int | None = None
        self._is_stream_truncated = False
        self._file_state = np.zeros(1, records.FILE_STATE)

    @property
    def is_damaged(self) -> bool:
        """Whether an invalid record or header makes the rest of the file unreadable."""
        return self._damage_offset is not None

    def count_losses(self, *, has_ended: bool) -> Counts:
        """Count unreadable input. An incomplete record counts only if the file `has_ended`."""
        if self._damage_offset is not None:
            skipped_bytes = self._file_offset - self._damage_offset
            return Counter({counters.DAMAGED.with_subject(self.name): skipped_bytes})
        if has_ended and (self.pending_length or self._is_stream_truncated):
            return Counter({counters.CUT_SHORT.with_subject(self.name): 1})
        return Counter()

    def feed(self, data: bytes | bytearray | memoryview) -> Iterator[NDArray]:
        """Yield the frames that the next bytes of the stream complete."""
        array = np.frombuffer(data, np.uint8)
        for start in range(0, len(array), CHUNK_BYTES):
            chunk = array[start : start + CHUNK_BYTES]
            self.buffer[self.pending_length : self.pending_length + len(chunk)] = chunk
            yield from self._scan_buffer(len(chunk))

    def read_stream(
        self, stream: BufferedIOBase, chunk_bytes: int = CHUNK_BYTES
    ) -> Iterator[NDArray]:
        """Yield the frames of `stream`, reading it directly into `buffer`."""
        try:
            while True:
                free_space = self.buffer[self.pending_length : self.pending_length + chunk_bytes]
                chunk_length = stream.readinto1(free_space.data)
                if not chunk_length:
                    return
                yield from self._scan_buffer(chunk_length)
        except EOFError:  # truncated compressed data
            self._is_stream_truncated = True

    def _scan_buffer(self, chunk_length: int) -> Iterator[NDArray]:
        """Yield the frames in `buffer`, to which `chunk_length` bytes have been appended."""
        data = self.buffer[: self.pending_length + chunk_length]
        offset = 0
        stop_code = records.STOP_OUTPUT_FULL
        while stop_code != records.STOP_NEEDS_DATA and self._damage_offset is None:
            frame_count, offset, stop_code = find_frames(
                data, offset, self._file_state, self._interfaces, self._frames
            )
            if frame_count:
                yield self._frames[:frame_count]
            if stop_code == records.STOP_AT_HEADER:
                try:
                    header_length = self._parse_header(data[offset:].data)
                except _InvalidHeaderError:
                    stop_code = records.STOP_DAMAGED
                else:
                    self._record_header(data[offset : offset + header_length].tobytes())
                    offset += header_length
                    if not header_length:
                        stop_code = records.STOP_NEEDS_DATA
            if stop_code == records.STOP_DAMAGED:
                self._damage_offset = self._file_offset + offset

        if self._damage_offset == 0:
            raise InputError(f"{self.name}: does not start with a valid pcap or pcapng header")
        if self._damage_offset is not None:
            offset = len(data)
        self._file_offset += offset
        self.pending_length = len(data) - offset
        if offset:
            data[: self.pending_length] = data[offset:]

    def _record_header(self, block: bytes) -> None:
        is_first_block = block[:4] in (*_PCAP_VARIANTS, _SECTION_MAGIC)
        self.header = block if is_first_block else self.header + block

    def _parse_header(self, data: memoryview) -> int:
        """Parse the header at the start of `data`. Returns its length, or 0 if it is incomplete."""
        magic = bytes(data[:4])
        if magic in _PCAP_VARIANTS:
            return self._parse_pcap_header(data, _PCAP_VARIANTS[magic])
        if magic == _SECTION_MAGIC:
            return self._parse_section_header(data)
        if self._file_state["format"] != records.FORMAT_PCAPNG:
            raise _InvalidHeaderError
        return self._parse_interface_description(data)

    def _parse_pcap_header(self, data: memoryview, variant: _PcapVariant) -> int:
        if len(data) < _PCAP_HEADER_LENGTH:
            return 0
        (link_field,) = struct.unpack_from(f"{variant.byte_order}I", data, 20)
        link_type = link_field & 0xFFFF  # the high bits describe frame checksums
        is_big_endian = variant.byte_order == ">"
        self._file_state[0] = (records.FORMAT_PCAP, is_big_endian, variant.record_header_length, 1)
        self._interfaces[0] = (link_type, 0, variant.ticks_per_second, 0)
        return _PCAP_HEADER_LENGTH

    def _parse_section_header(self, data: memoryview) -> int:
        byte_order = _SECTION_BYTE_ORDERS.get(bytes(data[8:12]))
        if byte_order is None:
            raise _InvalidHeaderError
        (length,) = struct.unpack_from(f"{byte_order}I", data, 4)
        if not _MIN_SECTION_LENGTH <= length <= records.MAX_RECORD_BYTES or length % 4:
            raise _InvalidHeaderError
        if len(data) < length:
            return 0
        self._file_state[0] = (records.FORMAT_PCAPNG, byte_order == ">", 0, 0)
        return length

    def _parse_interface_description(self, data: memoryview) -> int:
        """The kernel has already checked that `data` holds the complete block."""
        byte_order = ">" if self._file_state["is_big_endian"][0] else "<"
        (length,) = struct.unpack_from(f"{byte_order}I", data, 4)
        interface_id = self._file_state["interface_count"][0]
        if length < _MIN_INTERFACE_LENGTH or interface_id == records.MAX_INTERFACES:
            raise _InvalidHeaderError
        link_type, snaplen = struct.unpack_from(f"{byte_order}H2xI", data, 8)
        ticks_per_second, offset_seconds = _parse_timestamp_options(data[:length], byte_order)
        if ticks_per_second >= 2**63 or abs(offset_seconds) >= 2**33:
            raise _InvalidHeaderError
        snaplen = snaplen or records.MAX_RECORD_BYTES  # 0 means unlimited
        self._interfaces[interface_id] = (link_type, snaplen, ticks_per_second, offset_seconds)
        self._file_state["interface_count"] += 1
        return length


def _parse_timestamp_options(block: memoryview, byte_order: str) -> tuple[int, int]:
    """Return the ticks per second and the offset in seconds of an interface description block."""
    ticks_per_second = 10**6
    offset_seconds = 0
    offset = 16
    while offset + 8 <= len(block):
        code, value_length = struct.unpack_from(f"{byte_order}HH", block, offset)
        if code == _END_OF_OPTIONS or offset + value_length + 8 > len(block):
            break
        if code == _TIMESTAMP_RESOLUTION and value_length == 1:
            resolution = block[offset + 4]
            base = 2 if resolution & 0x80 else 10
            ticks_per_second = base ** (resolution & 0x7F)
        elif code == _TIMESTAMP_OFFSET and value_length == 8:
            (offset_seconds,) = struct.unpack_from(f"{byte_order}q", block, offset + 4)
        offset += 4 + (value_length + 3) // 4 * 4  # values are padded to 32 bits
    return ticks_per_second, offset_seconds
