"""The framing of export datagrams: their headers, and the sets of NetFlow v9 and IPFIX."""

import struct
from typing import NamedTuple

NETFLOW_V5 = 5
NETFLOW_V9 = 9
IPFIX = 10
FIRST_DATA_SET_ID = 256  # sets with a lower ID hold templates
V5_RECORD_BYTES = 48

HEADER_STRUCTS = {
    NETFLOW_V5: struct.Struct("!HHIIIIxBH"),
    NETFLOW_V9: struct.Struct("!HHIIII"),
    IPFIX: struct.Struct("!HHIII"),
}
_SET_HEADER = struct.Struct("!HH")
_TEMPLATE_SET_IDS = {NETFLOW_V9: (0, 1), IPFIX: (2, 3)}

type Session = tuple[str, int]  # the exporter's address and source port
type TemplateKey = tuple[Session, int, int]  # with the observation domain and the template ID


class MessageHeader(NamedTuple):
    """The header of a datagram of the transport `session`."""

    session: Session
    version: int
    declared_size: int  # records in NetFlow, and bytes in IPFIX
    domain: int
    sequence: int
    export_time: int  # microseconds since 1970
    uptime_ms: int  # -1 in IPFIX, which has no such field
    sampling_interval: int  # 0 except in NetFlow v5
    raw: bytes


class ExportSet(NamedTuple):
    """A set of templates or records. The `set_id` of a data set is the ID of its template."""

    header: MessageHeader
    set_id: int
    body: bytes

    @property
    def template_key(self) -> TemplateKey:
        return self.header.session, self.header.domain, self.set_id

    def to_datagram(self) -> bytes:
        """Return a datagram with the same header and only this set."""
        set_header = _SET_HEADER.pack(self.set_id, _SET_HEADER.size + len(self.body))
        return self.header.raw + set_header + self.body


def parse_header(datagram: bytes, session: Session) -> MessageHeader | None:
    """Return None if `datagram` does not start with a NetFlow v5, NetFlow v9 or IPFIX header."""
    version = int.from_bytes(datagram[:2])
    header_struct = HEADER_STRUCTS.get(version)
    if header_struct is None or len(datagram) < header_struct.size:
        return None
    fields = header_struct.unpack_from(datagram)
    uptime_ms = -1
    nanoseconds = 0
    sampling = 0
    if version == NETFLOW_V5:
        _, size, uptime_ms, seconds, nanoseconds, sequence, domain, sampling = fields
    elif version == NETFLOW_V9:
        _, size, uptime_ms, seconds, sequence, domain = fields
    else:
        _, size, seconds, sequence, domain = fields
    export_time = seconds * 10**6 + nanoseconds // 1000
    sampling_interval = sampling & 0x3FFF  # the top two bits are the sampling mode
    raw = datagram[: header_struct.size]
    return MessageHeader(
        session, version, size, domain, sequence, export_time, uptime_ms, sampling_interval, raw
    )


def split_sets(header: MessageHeader, datagram: bytes) -> tuple[list[ExportSet], bool]:
    """Return the sets of a v9 or IPFIX `datagram` before any error, and whether it has an error."""
    offset = len(header.raw)
    end = len(datagram)
    is_malformed = False
    if header.version == IPFIX:
        if offset <= header.declared_size <= end:
            end = header.declared_size
        else:
            is_malformed = True
    sets = []
    while offset + _SET_HEADER.size <= end:
        set_id, length = _SET_HEADER.unpack_from(datagram, offset)
        if length < _SET_HEADER.size or offset + length > end:
            is_malformed |= any(datagram[offset:end])  # some exporters pad with zeros
            break
        sets.append(
            ExportSet(header, set_id, datagram[offset + _SET_HEADER.size : offset + length])
        )
        offset += length
    return sets, is_malformed


def is_export_datagram(payload: bytes) -> bool:
    """Return whether a UDP `payload` has a known header, and lengths that fit it exactly."""
    header = parse_header(payload, ("", 0))
    if header is None or not header.declared_size:
        return False
    if header.version == NETFLOW_V5:
        return len(payload) == len(header.raw) + header.declared_size * V5_RECORD_BYTES
    sets, is_malformed = split_sets(header, payload)
    has_valid_ids = all(
        set_id >= FIRST_DATA_SET_ID or set_id in _TEMPLATE_SET_IDS[header.version]
        for _, set_id, _ in sets
    )
    return bool(sets) and has_valid_ids and not is_malformed
