"""The kernel that locates frames in pcap records and pcapng blocks."""

import numpy as np
from numpy.typing import NDArray

from flowvax.sources.capture import records
from flowvax.sources.capture._integers import read_file_u32, read_u8
from flowvax.sources.capture._jit import helper, kernel

_OBSOLETE_PACKET_BLOCK = 2
_SIMPLE_PACKET_BLOCK = 3
_ENHANCED_PACKET_BLOCK = 6
_MIN_RECORD_BYTES = 12
_MAX_FRAME_BYTES = 1 << 20  # twice the largest frame that segmentation offload produces
_MAX_SECONDS = 1 << 33


@helper
def _is_pcap_header(data: NDArray, offset: int) -> bool:
    """Whether a pcap file header of either byte order is at `offset`, as in concatenated files."""
    if read_u8(data, offset) != 0xA1 and read_u8(data, offset + 3) != 0xA1:
        return False
    is_big_endian = np.int64(read_u8(data, offset) == 0xA1)
    version_2_4 = 0x00020004 if is_big_endian else 0x00040002
    return (
        read_file_u32(data, offset, is_big_endian) in records.PCAP_MAGICS
        and read_file_u32(data, offset + 4, is_big_endian) == version_2_4
    )


@helper
def _to_microseconds(seconds: int, ticks: int, interface: np.void) -> int:
    """Convert a timestamp of `interface`. One that is out of range becomes NO_TIMESTAMP."""
    seconds += interface["offset_seconds"]
    if not 0 <= seconds < _MAX_SECONDS:
        return records.NO_TIMESTAMP
    return seconds * records.SECOND + np.int64(ticks * 1e6 / interface["ticks_per_second"])


@kernel
def find_frames(
    data: NDArray, offset: int, file_state: NDArray, interfaces: NDArray, frames: NDArray
) -> tuple[int, int, int]:
    """Fill `frames` from `data[offset:]`. File, section and interface headers stop the search.

    Returns the number of frames, the offset of the first unread byte, and a STOP_ code.
    """
    file = file_state[0]
    is_big_endian = file["is_big_endian"]
    frame_count = 0
    while frame_count < len(frames):
        remaining = len(data) - offset
        if remaining < _MIN_RECORD_BYTES:
            return frame_count, offset, records.STOP_NEEDS_DATA
        first_word = read_file_u32(data, offset, is_big_endian)
        is_section = first_word == records.SECTION_HEADER_BLOCK
        if file["format"] == records.FORMAT_UNKNOWN or is_section or _is_pcap_header(data, offset):
            # A pcap record from May 1975 starts like a section, but lacks the byte order mark.
            has_mark = read_u8(data, offset + 8) == 0x1A or read_u8(data, offset + 8) == 0x4D
            if file["format"] != records.FORMAT_PCAP or not is_section or has_mark:
                return frame_count, offset, records.STOP_AT_HEADER

        if file["format"] == records.FORMAT_PCAP:
            header_length = file["record_header_length"]
            if remaining < header_length:
                return frame_count, offset, records.STOP_NEEDS_DATA
            captured_length = read_file_u32(data, offset + 8, is_big_endian)
            wire_length = read_file_u32(data, offset + 12, is_big_endian)
            record_length = header_length + captured_length
            interface = interfaces[0]
            if captured_length > _MAX_FRAME_BYTES or (captured_length | wire_length) == 0:
                return frame_count, offset, records.STOP_DAMAGED
            if remaining < record_length:
                return frame_count, offset, records.STOP_NEEDS_DATA
            seconds = first_word
            ticks = read_file_u32(data, offset + 4, is_big_endian)
        else:
            block_type = first_word
            record_length = read_file_u32(data, offset + 4, is_big_endian)
            if (
                record_length < _MIN_RECORD_BYTES
                or record_length > records.MAX_RECORD_BYTES
                or record_length & 3
            ):
                return frame_count, offset, records.STOP_DAMAGED
            if remaining < record_length:
                return frame_count, offset, records.STOP_NEEDS_DATA
            # A block ends with a copy of its length.
            if read_file_u32(data, offset + record_length - 4, is_big_endian) != record_length:
                return frame_count, offset, records.STOP_DAMAGED
            if block_type == records.INTERFACE_DESCRIPTION_BLOCK:
                return frame_count, offset, records.STOP_AT_HEADER
            if (
                block_type != _ENHANCED_PACKET_BLOCK
                and block_type != _SIMPLE_PACKET_BLOCK
                and block_type != _OBSOLETE_PACKET_BLOCK
            ):
                offset += record_length
                continue

            if block_type == _SIMPLE_PACKET_BLOCK:
                header_length = 12
                interface_id = 0
            else:
                header_length = 28
                interface_id = read_file_u32(data, offset + 8, is_big_endian)
            if block_type == _OBSOLETE_PACKET_BLOCK:  # its interface ID has only 16 bits
                interface_id = interface_id >> 16 if is_big_endian else interface_id & 0xFFFF
            if record_length < header_length + 4 or interface_id >= file["interface_count"]:
                return frame_count, offset, records.STOP_DAMAGED
            interface = interfaces[interface_id]
            wire_length = read_file_u32(data, offset + header_length - 4, is_big_endian)
            if block_type == _SIMPLE_PACKET_BLOCK:
                captured_length = min(min(wire_length, interface["snaplen"]), record_length - 16)
                seconds = -2 * _MAX_SECONDS  # no timestamp: out of range with any interface offset
                ticks = 0
            else:
                captured_length = read_file_u32(data, offset + 20, is_big_endian)
                ticks = read_file_u32(data, offset + 12, is_big_endian) << 32
                ticks |= read_file_u32(data, offset + 16, is_big_endian)
                seconds = ticks // interface["ticks_per_second"]
                ticks -= seconds * interface["ticks_per_second"]
                if captured_length > record_length - 32:
                    return frame_count, offset, records.STOP_DAMAGED

        frame = frames[frame_count]
        frame["time"] = _to_microseconds(seconds, ticks, interface)
        frame["link_type"] = interface["link_type"]
        frame["offset"] = offset + header_length
        frame["captured_length"] = captured_length
        frame["wire_length"] = max(captured_length, min(wire_length, _MAX_FRAME_BYTES))
        frame_count += 1
        offset += record_length
    return frame_count, offset, records.STOP_OUTPUT_FULL
