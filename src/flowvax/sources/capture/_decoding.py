"""The kernel that decodes frames to packets, with its helpers for IP, transports and tunnels.

`data` is always a view of only the captured bytes, and its length is checked before each read.
`end` is the offset at which the current layer ended on the wire; a snap length may put it beyond
`len(data)`. A `status` is one of the decoding statuses in `records`, where 0 means success.
"""

# ruff: noqa: SIM109 (Numba compiles `in` as a loop)

import numpy as np
from numpy.typing import NDArray

from flowvax.schema.protocols import ICMP, ICMP6, SCTP, TCP, UDP
from flowvax.sources.capture import records
from flowvax.sources.capture._integers import read_u8, read_u16, read_u32, read_u64
from flowvax.sources.capture._jit import helper, kernel
from flowvax.sources.capture._link_layers import (
    ANY_IP,
    ERSPAN2,
    ETHERNET,
    NO_LAYER,
    find_ip_header,
    get_link_layer,
)
from flowvax.sources.capture._reassembly import add_fragment, find_reassembly_slot
from flowvax.sources.community_id import ICMP_COUNTERPARTS, IPV4_MAPPED_PREFIX

# IP protocol numbers
_HOP_BY_HOP_OPTIONS = 0
_IPV4_IN_IP = 4
_IPV6_IN_IP = 41
_ROUTING_HEADER = 43
_FRAGMENT_HEADER = 44
_GRE = 47
_AUTHENTICATION_HEADER = 51
_NO_NEXT_HEADER = 59
_DESTINATION_OPTIONS = 60

_GTP_PORT = 2152
_VXLAN_PORT = 4789
_GENEVE_PORT = 6081


# IP


@helper
def _decode_ip_header(
    data: NDArray, offset: int, end: int, packet: np.void
) -> tuple[int, int, int]:
    """Set the addresses and protocol of `packet`.

    Returns a status, the header's length without IPv6 extensions, and the packet's total length.
    """
    if read_u8(data, offset) >> 4 == 4:
        header_length = 4 * (read_u8(data, offset) & 15)
        ip_length = read_u16(data, offset + 2)
        if ip_length == 0:  # segmentation offload
            ip_length = end - offset
        packet["protocol"] = read_u8(data, offset + 9)
        packet["src_high"] = 0
        packet["dst_high"] = 0
        packet["src_low"] = IPV4_MAPPED_PREFIX << 32 | read_u32(data, offset + 12)
        packet["dst_low"] = IPV4_MAPPED_PREFIX << 32 | read_u32(data, offset + 16)
        status = records.DECODED if 20 <= header_length <= ip_length else records.BAD_IP_LENGTH
        return status, header_length, ip_length

    if offset + 40 > len(data):
        return records.TRUNCATED_IP_HEADER, 0, 0
    ip_length = 40 + read_u16(data, offset + 4)
    if ip_length == 40 and read_u8(data, offset + 6) != _NO_NEXT_HEADER:  # offload or a jumbogram
        ip_length = end - offset
    packet["protocol"] = read_u8(data, offset + 6)
    packet["src_high"] = read_u64(data, offset + 8)
    packet["src_low"] = read_u64(data, offset + 16)
    packet["dst_high"] = read_u64(data, offset + 24)
    packet["dst_low"] = read_u64(data, offset + 32)
    return records.DECODED, 40, ip_length


@helper
def _skip_ipv6_extensions(data: NDArray, offset: int, packet: np.void) -> int:
    """Return the offset of the transport or fragment header, or -1 if an extension is truncated.

    Updates the protocol of `packet`, and its destination if there is a routing header.
    """
    while True:
        protocol = packet["protocol"]
        has_standard_length = (
            protocol == _HOP_BY_HOP_OPTIONS
            or protocol == _ROUTING_HEADER
            or protocol == _DESTINATION_OPTIONS
        )
        if not (
            has_standard_length
            or protocol == _FRAGMENT_HEADER
            or protocol == _AUTHENTICATION_HEADER
        ):
            return offset
        if offset + 8 > len(data):
            return -1
        if protocol == _FRAGMENT_HEADER:
            if read_u16(data, offset + 2) & 0xFFF9:  # a fragment offset, or more fragments
                return offset
            length = 8  # an atomic fragment, which needs no reassembly
        else:
            length = 8 + read_u8(data, offset + 1) * (8 if has_standard_length else 4)
        if (
            protocol == _ROUTING_HEADER
            and read_u8(data, offset + 3)  # segments left
            and length >= 24
            and offset + length <= len(data)
        ):
            # Replies come from the final destination. Segment routing (type 4) lists it first.
            routing_type = read_u8(data, offset + 2)
            if routing_type == 0 or routing_type == 2 or routing_type == 4:
                address_offset = offset + 8 if routing_type == 4 else offset + length - 16
                packet["dst_high"] = read_u64(data, address_offset)
                packet["dst_low"] = read_u64(data, address_offset + 8)
        packet["protocol"] = read_u8(data, offset)
        offset += length


# Transports and tunnels


@helper
def _decode_transport_header(data: NDArray, offset: int, end: int, packet: np.void) -> int:
    """Set the kind, ports, TCP fields and payload length of `packet`. Returns a status."""
    protocol = packet["protocol"]
    header_length = 0
    packet["kind"] = records.KIND_BIDIRECTIONAL
    packet["src_port"] = 0
    packet["dst_port"] = 0
    packet["flags"] = 0
    if protocol == TCP or protocol == UDP or protocol == SCTP:
        required_length = 4  # the bytes that are read, which must have been captured
        if protocol == TCP:
            header_length = 20
            required_length = 14
        elif protocol == UDP:
            header_length = 8
        else:
            header_length = 12
        if offset + header_length > end or offset + required_length > len(data):
            return records.TRUNCATED_TRANSPORT_HEADER
        packet["src_port"] = read_u16(data, offset)
        packet["dst_port"] = read_u16(data, offset + 2)
        if protocol == TCP:
            header_length = 4 * (read_u8(data, offset + 12) >> 4)
            packet["flags"] = read_u8(data, offset + 13)
            packet["seq"] = read_u32(data, offset + 4)
            packet["ack"] = read_u32(data, offset + 8)
            if header_length < 20 or offset + header_length > end:
                return records.BAD_TCP_HEADER_LENGTH
    elif protocol == ICMP or protocol == ICMP6:
        if offset + 2 > len(data):
            return records.TRUNCATED_TRANSPORT_HEADER
        header_length = 8
        icmp_type = read_u8(data, offset)
        counterpart_type = ICMP_COUNTERPARTS[np.int64(protocol == ICMP6), icmp_type]
        packet["src_port"] = icmp_type
        packet["dst_port"] = counterpart_type
        if counterpart_type < 0:
            packet["kind"] = records.KIND_UNIDIRECTIONAL
            packet["dst_port"] = read_u8(data, offset + 1)  # the ICMP code
    packet["payload_length"] = max(0, end - offset - header_length)
    return records.DECODED


@helper
def _find_tunneled_layer(data: NDArray, offset: int, packet: np.void) -> tuple[int, int]:
    """Return the layer that `packet` encapsulates, or NO_LAYER, and that layer's offset."""
    protocol = packet["protocol"]
    dst_port = packet["dst_port"]
    if protocol == _IPV4_IN_IP or protocol == _IPV6_IN_IP:
        return ANY_IP, offset
    if protocol == _GRE and offset + 4 <= len(data):
        flags = read_u16(data, offset)
        layer = read_u16(data, offset + 2)
        # Each optional field takes four bytes. Only version 1 has an acknowledgment number.
        checksum_bit = flags >> 15
        key_bit = flags >> 13 & 1
        sequence_bit = flags >> 12 & 1
        acknowledgment_bit = flags >> 7 & flags & 1
        offset += 4 * (1 + checksum_bit + key_bit + sequence_bit + acknowledgment_bit)
        if layer == ERSPAN2 and not sequence_bit:  # ERSPAN I, which has no header of its own
            layer = ETHERNET
        return layer, offset
    if protocol != UDP or offset + 20 > len(data):
        return NO_LAYER, offset

    offset += 8
    if dst_port == _VXLAN_PORT and read_u8(data, offset) & 8:  # the network identifier is valid
        return ETHERNET, offset + 8
    if dst_port == _GENEVE_PORT and read_u8(data, offset) < 64:  # version 0, and the option length
        return read_u16(data, offset + 2), offset + 8 + 4 * read_u8(data, offset)
    is_gtp_port = dst_port == _GTP_PORT or packet["src_port"] == _GTP_PORT
    if is_gtp_port and read_u16(data, offset) & 0xF0FF == 0x30FF:  # version 1, user data
        has_extensions = read_u8(data, offset) & 4
        offset += 12 if read_u8(data, offset) & 7 else 8
        # An extension's type precedes it, and its first byte is its length.
        while (
            has_extensions
            and offset < len(data)
            and read_u8(data, offset - 1)
            and read_u8(data, offset)
        ):
            offset += 4 * read_u8(data, offset)
        return ANY_IP, offset
    return NO_LAYER, offset


@kernel
def decode_frames(
    buffer: NDArray,
    frames: NDArray,
    packets: NDArray,
    datagram_tags: NDArray,
    datagrams: NDArray,
    datagram_prefixes: NDArray,
    received_units: NDArray,
    counts: NDArray,
) -> int:
    """Write from 1 to MAX_IP_DEPTH `packets` for each of `frames`, and return their number.

    A UDP tunnel gives the outer packet and the inner. Any other tunnel gives only the inner, or
    the outer if the inner cannot be decoded. Fragments give one packet when reassembly completes.
    A frame that gives no packet gives a KIND_CLOCK_ONLY record, and its status goes to `counts`.
    The four arrays from `datagram_tags` to `received_units` have one row per reassembly slot.
    """
    packet_count = 0
    for frame_index in range(len(frames)):
        frame = frames[frame_index]
        first_packet_index = packet_count
        data = buffer[frame["offset"] : frame["offset"] + frame["captured_length"]]
        offset = np.int64(0)
        end = frame["wire_length"]
        layer = get_link_layer(frame["link_type"])
        status = records.DECODED
        replaces_outer_packet = False
        is_reassembled = False
        for depth in range(records.MAX_IP_DEPTH):
            packet = packets[packet_count]
            packet["time"] = frame["time"]
            status, offset = find_ip_header(data, offset, layer)
            if status:
                break
            status, header_length, ip_length = _decode_ip_header(data, offset, end, packet)
            if status:
                break
            if offset + ip_length > end:
                # Tools that strip payloads leave such packets, but inside a tunnel it is an error.
                if depth:
                    break
                counts[records.LONGER_THAN_FRAME] += 1

            ip_offset = offset
            end = offset + ip_length
            is_ipv6 = read_u8(data, offset) >> 4 == 6
            data = data[:end]
            fragment_offset = 0
            has_more_fragments = 0
            fragment_id = 0
            if is_ipv6:
                offset = _skip_ipv6_extensions(data, offset + header_length, packet)
                header_length = offset - ip_offset
                if offset >= 0 and packet["protocol"] == _FRAGMENT_HEADER:
                    fragment_offset = read_u16(data, offset + 2) & 0xFFF8
                    has_more_fragments = read_u8(data, offset + 3) & 1
                    fragment_id = read_u32(data, offset + 4)
                    packet["protocol"] = read_u8(data, offset)
                    offset += 8
            else:
                fragment_offset = read_u16(data, offset + 6) << 3 & 0xFFF8
                has_more_fragments = read_u8(data, offset + 6) >> 5 & 1
                fragment_id = read_u16(data, offset + 4)
                offset += header_length

            if fragment_offset or has_more_fragments:
                fragment_length = end - offset
                if (
                    fragment_offset + fragment_length > 0xFFFF
                    or fragment_length == 0
                    or (has_more_fragments and fragment_length & 7)
                ):
                    status = records.BAD_FRAGMENT
                    break
                tag = 1 << 40 | fragment_id << 8 | packet["protocol"]  # 0 marks a free slot
                slot = find_reassembly_slot(packet, tag, datagram_tags, datagrams, counts)
                datagram = datagrams[slot]
                prefix = datagram_prefixes[slot]
                add_fragment(
                    data[offset:],
                    fragment_offset,
                    fragment_length,
                    datagram,
                    prefix,
                    received_units[slot],
                )
                if not has_more_fragments:
                    datagram["length"] = fragment_offset + fragment_length
                end = datagram["length"]
                if not datagram["received_unit_count"] == datagram["end_unit"] == (end + 7) >> 3:
                    if replaces_outer_packet:
                        packet_count -= 1
                    break
                # Reassembly is complete: free the slot, and continue in the datagram's prefix.
                datagram_tags[slot] = 0
                datagram["fragment_count"] = 0
                is_reassembled = True
                data = prefix[: min(end, datagram["prefix_length"])]
                offset = 0
                ip_length = header_length + end
                if is_ipv6:
                    offset = _skip_ipv6_extensions(data, offset, packet)

            packet["ip_length"] = ip_length
            if not 0 <= offset <= end:
                status = records.TRUNCATED_IP_HEADER
                break
            status = _decode_transport_header(data, offset, end, packet)
            if status:
                break
            if is_reassembled:
                packet["payload_offset"] = -1
                packet["captured_payload_length"] = 0
            else:
                payload_start = end - packet["payload_length"]
                packet["payload_offset"] = frame["offset"] + payload_start
                packet["captured_payload_length"] = max(len(data) - payload_start, 0)

            layer, offset = _find_tunneled_layer(data, offset, packet)
            if replaces_outer_packet:
                packets[packet_count - 1] = packet
            else:
                packet_count += 1
            replaces_outer_packet = packet["protocol"] != UDP
            if layer == NO_LAYER:
                break

        if packet_count == first_packet_index:
            if status:
                counts[status] += 1
            packets[packet_count]["kind"] = records.KIND_CLOCK_ONLY
            packet_count += 1
    return packet_count
