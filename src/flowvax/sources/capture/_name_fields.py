"""The kernel that finds the fields that hold names in packets, and copies them.

It follows only the lengths in a message, so that a parsing library need not see every packet.
Every read is checked against the captured length first.
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.schema.protocols import TCP, UDP
from flowvax.sources.capture import records
from flowvax.sources.capture._integers import read_u8, read_u16, read_u32, read_u64
from flowvax.sources.capture._jit import helper, kernel
from flowvax.sources.community_id import IPV4_MAPPED_PREFIX

_DNS_PORT = 53
_DNS_HEADER_BYTES = 12
_DNS_POINTER = 0xC0
_TYPE_A = 1
_TYPE_AAAA = 28
_TLS_HANDSHAKE = 0x16
_SESSION_ID_OFFSET = 43
_SERVER_NAME_EXTENSION = 0
_MAX_METHOD_BYTES = 7
_HASH_MULTIPLIER = 0x2545F4914F6CDD1D
_CONNECT = int.from_bytes(b"CONNECT ")
_HTTP_SCHEME = int.from_bytes(b" http://")
_SPACE, _SLASH, _QUESTION_MARK, _UPPER_A, _UPPER_Z = b" /?AZ"

# What `_find_server_name` returns in place of an offset.
_NO_NAME = -1
_NEEDS_DATA = -2


@helper
def _add_field(
    packet: np.void, kind: int, is_response: bool, state: np.void, fields: NDArray
) -> np.void:
    """Append a field that refers to the text that was copied last."""
    field = fields[state["field_count"]]
    state["field_count"] += 1
    field["time"] = packet["time"]
    field["kind"] = kind
    field["text_offset"] = state["last_text_offset"]
    field["text_length"] = state["text_size"] - state["last_text_offset"]
    if is_response:
        field["client_high"] = packet["dst_high"]
        field["client_low"] = packet["dst_low"]
        field["server_high"] = packet["src_high"]
        field["server_low"] = packet["src_low"]
        ports = np.int64(packet["dst_port"]) << 16 | packet["src_port"]
    else:
        field["client_high"] = packet["src_high"]
        field["client_low"] = packet["src_low"]
        field["server_high"] = packet["dst_high"]
        field["server_low"] = packet["dst_low"]
        ports = np.int64(packet["src_port"]) << 16 | packet["dst_port"]
    field["transport_key"] = np.int64(packet["protocol"]) << 32 | ports
    return field


@helper
def _copy_bytes(data: NDArray, target: NDArray, target_offset: int) -> int:
    """Copy as much of `data` as fits, and return the offset after it in `target`."""
    length = min(len(data), len(target) - target_offset)
    for index in range(length):
        target[np.uint64(target_offset + index)] = data[np.uint64(index)]
    return target_offset + length


@helper
def _copy_text(data: NDArray, state: np.void, text: NDArray) -> None:
    state["last_text_offset"] = state["text_size"]
    state["text_size"] = _copy_bytes(data[: records.MAX_FIELD_BYTES], text, state["text_size"])


@helper
def _skip_dns_name(message: NDArray, offset: int) -> int:
    """Return the offset after the name at `offset`, which exceeds `message` if it is cut off."""
    while offset < len(message):
        length = read_u8(message, offset)
        if length >= _DNS_POINTER:
            return offset + 2
        offset += 1 + length
        if length == 0:
            return offset
    return len(message) + 1


@helper
def _scan_dns_message(
    message: NDArray, packet: np.void, state: np.void, fields: NDArray, text: NDArray
) -> bool:
    """Add the question, and a field for each address. Returns whether all could be read."""
    if len(message) < _DNS_HEADER_BYTES:
        return False
    flags = read_u16(message, 2)
    if flags >> 11 & 0xF or read_u16(message, 4) == 0:  # not a query, but a zone update or similar
        return True
    offset = _skip_dns_name(message, _DNS_HEADER_BYTES)
    if offset > len(message) or read_u16(message, 4) > 1:
        return False
    is_response = flags >> 15 == 1
    kind = records.FIELD_FAILED_QUERY if is_response and flags & 0xF else records.FIELD_QUERY
    _copy_text(message[_DNS_HEADER_BYTES:offset], state, text)
    _add_field(packet, kind, is_response, state, fields)["transaction"] = read_u16(message, 0)
    offset += 4  # the question's type and class
    answer_count = read_u16(message, 6) if is_response else 0
    for _ in range(min(answer_count, records.MAX_FIELDS_PER_PACKET - 1)):
        offset = _skip_dns_name(message, offset) + 10  # the type, class, TTL and data length
        if offset > len(message):
            return False
        record_type = read_u16(message, offset - 10)
        length = read_u16(message, offset - 2)
        if offset + length > len(message):
            return False
        if record_type == _TYPE_A and length == 4:
            field = _add_field(packet, records.FIELD_ANSWER, is_response, state, fields)
            field["server_high"] = 0
            field["server_low"] = IPV4_MAPPED_PREFIX << 32 | read_u32(message, offset)
        elif record_type == _TYPE_AAAA and length == 16:
            field = _add_field(packet, records.FIELD_ANSWER, is_response, state, fields)
            field["server_high"] = read_u64(message, offset)
            field["server_low"] = read_u64(message, offset + 8)
        offset += length
    return answer_count < records.MAX_FIELDS_PER_PACKET


@helper
def _is_client_hello(payload: NDArray) -> bool:
    """Check the record's type and version, and the message's type, length and version."""
    return (
        len(payload) > 9
        and read_u16(payload, 0) == _TLS_HANDSHAKE << 8 | 3
        and read_u16(payload, 5) == 0x0100
        and read_u8(payload, 9) == 3
    )


@helper
def _find_server_name(hello: NDArray) -> tuple[int, int]:
    """Return the start and end offsets of the server name extension in a ClientHello record."""
    message_end = 9 + read_u16(hello, 7)
    hello = hello[: 5 + read_u16(hello, 3)]
    offset = _SESSION_ID_OFFSET
    for length_size in (1, 2, 1):  # the session ID, cipher suites and compression methods
        if offset + length_size > len(hello):
            return _NEEDS_DATA, 0
        length = read_u8(hello, offset) if length_size == 1 else read_u16(hello, offset)
        offset += length_size + length
    offset += 2  # the length of all extensions
    while offset + 4 <= message_end:
        if offset + 4 > len(hello):
            return _NEEDS_DATA, 0
        end = offset + 4 + read_u16(hello, offset + 2)
        if read_u16(hello, offset) == _SERVER_NAME_EXTENSION:
            return (offset, end) if end <= len(hello) else (_NEEDS_DATA, 0)
        offset = end
    return _NO_NAME, 0


@helper
def _scan_client_hello(
    hello: NDArray, packet: np.void, state: np.void, fields: NDArray, text: NDArray
) -> bool:
    """Add the server name extension, if any. Returns False if `hello` ends too early to tell."""
    start, end = _find_server_name(hello)
    if start >= 0:
        _copy_text(hello[start:end], state, text)
        _add_field(packet, records.FIELD_SERVER_NAME, False, state, fields)
    return start != _NEEDS_DATA


@helper
def _find_proxy_target(payload: NDArray) -> int:
    """Return the offset of the authority in a CONNECT request or an absolute URL, or 0."""
    if len(payload) < _MAX_METHOD_BYTES + 8:
        return 0
    for offset in range(_MAX_METHOD_BYTES + 1):
        if not _UPPER_A <= read_u8(payload, offset) <= _UPPER_Z:
            if offset and read_u64(payload, 0) == _CONNECT:
                return 8
            return offset + 8 if offset and read_u64(payload, offset) == _HTTP_SCHEME else 0
    return 0


@helper
def _scan_proxy_request(
    payload: NDArray, packet: np.void, state: np.void, fields: NDArray, text: NDArray
) -> None:
    start = _find_proxy_target(payload)
    if not start:
        return
    for end in range(start, min(len(payload), start + records.MAX_FIELD_BYTES)):
        character = read_u8(payload, end)
        if character <= _SPACE or character in (_SLASH, _QUESTION_MARK):
            _copy_text(payload[start:end], state, text)
            _add_field(packet, records.FIELD_PROXY_TARGET, False, state, fields)
            return


@helper
def _compute_stream_tag(packet: np.void, seq: int) -> int:
    """Identify the byte at `seq` of the packet's connection."""
    ports = np.int64(packet["src_port"]) << 16 | packet["dst_port"]
    return (ports << 32 | seq & 0xFFFFFFFF) ^ (packet["src_low"] + packet["dst_low"]) << 32


@helper
def _find_slot(tag: int, slots: NDArray) -> int:
    return ((tag ^ tag >> 32) * _HASH_MULTIPLIER) >> 40 & (len(slots) - 1)


@kernel
def copy_name_fields(
    buffer: NDArray,
    packets: NDArray,
    packet_index: int,
    scan_state: NDArray,
    fields: NDArray,
    text: NDArray,
    hellos: NDArray,
    hello_buffers: NDArray,
    hello_slots: NDArray,
) -> int:
    """Append to `fields` and `text` from `packet_index` on. Returns where they became too full.

    A ClientHello that spans several segments waits in a row of `hellos` and `hello_buffers`.
    `hello_slots` maps a hash of the tag of its next byte to that row.
    """
    state = scan_state[0]
    for index in range(packet_index, len(packets)):
        packet = packets[index]
        if packet["kind"] != records.KIND_BIDIRECTIONAL or packet["payload_length"] == 0:
            continue
        is_tcp = packet["protocol"] == TCP
        is_dns = packet["src_port"] == _DNS_PORT or packet["dst_port"] == _DNS_PORT
        if not (is_tcp or (is_dns and packet["protocol"] == UDP)):
            continue
        if state["field_count"] + records.MAX_FIELDS_PER_PACKET > len(fields) or state[
            "text_size"
        ] + records.MAX_FIELD_BYTES > len(text):
            return index
        start = max(packet["payload_offset"], 0)
        payload = buffer[start : start + packet["captured_payload_length"]]
        if is_dns:
            message = payload[2:] if is_tcp else payload  # TCP prefixes the message's length
            if not _scan_dns_message(message, packet, state, fields, text):
                state["unreadable_count"] += 1
            continue

        tag = _compute_stream_tag(packet, packet["seq"])
        row = np.int64(hello_slots[_find_slot(tag, hello_slots)])
        if hellos[row]["size"] and hellos[row]["tag"] == tag:
            size = _copy_bytes(payload, hello_buffers[row], hellos[row]["size"])
            hellos[row]["size"] = 0
            if _scan_client_hello(hello_buffers[row][:size], packet, state, fields, text):
                continue
        elif _is_client_hello(payload):
            if _scan_client_hello(payload, packet, state, fields, text):
                continue
            row = state["started_hello_count"] % len(hellos)
            state["started_hello_count"] += 1
            if hellos[row]["size"]:
                state["unreadable_count"] += 1
            size = _copy_bytes(payload, hello_buffers[row], 0)
            hellos[row]["size"] = 0
        else:
            _scan_proxy_request(payload, packet, state, fields, text)
            continue

        if len(payload) < packet["payload_length"] or size == hello_buffers.shape[1]:
            state["unreadable_count"] += 1
        else:
            tag = _compute_stream_tag(packet, packet["seq"] + len(payload))
            hellos[row]["size"] = size
            hellos[row]["tag"] = tag
            hello_slots[_find_slot(tag, hello_slots)] = row
    return len(packets)
