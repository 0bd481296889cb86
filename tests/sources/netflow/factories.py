"""Export datagrams from records that map element numbers to values."""

import ipaddress
import struct

import polars as pl

import flowvax
from tests.sources.capture.packet_factories import UDP, pack_ipv4, pack_pcap, pack_udp
from tests.sources.log_factories import (
    START_SECONDS,
    pack_field_specifiers,
    pack_flow_set,
    pack_ipfix_message,
    pack_options_template,
    pack_template,
    pack_v9_datagram,
)

CLIENT = "10.1.0.5"
SERVER = "192.0.2.80"
START_MS = START_SECONDS * 1000
REVERSE = 29305
REQUEST = {8: CLIENT, 12: SERVER, 7: 50_100, 11: 443, 4: 6, 152: START_MS}
REPLY = REQUEST | {8: SERVER, 12: CLIENT, 7: 443, 11: 50_100}
ONE_PACKET = {2: 1, 1: 100}
CREATED = 1
DELETED = 2
DENIED = 3
UPDATED = 5


def pack_value(value):
    if isinstance(value, str):
        return ipaddress.ip_address(value).packed
    return struct.pack("!d" if isinstance(value, float) else "!Q", value)


def list_fields(record):
    """An element is a number, or an (enterprise number, number) pair."""
    fields = []
    for element, value in record.items():
        length = len(pack_value(value))
        is_enterprise = isinstance(element, tuple)
        fields.append(
            (0x8000 | element[1], length, element[0]) if is_enterprise else (element, length)
        )
    return fields


def pack_data_set(record, template_id=256):
    return pack_flow_set(template_id, b"".join(map(pack_value, record.values())))


def pack_records(*records, domain=1):
    """Return an IPFIX message in which each of `records` follows its own template."""
    sets = (pack_template(list_fields(record)) + pack_data_set(record) for record in records)
    return pack_ipfix_message(*sets, domain=domain)


def pack_options(*records, domain=1):
    sets = (pack_options_template(list_fields(r)) + pack_data_set(r, 300) for r in records)
    return pack_ipfix_message(*sets, domain=domain)


def pack_v9_options(scope_type, scope_value, record):
    fields = list_fields(record)
    header = struct.pack("!HHH", 300, 4, 4 * len(fields))
    template = pack_flow_set(1, header + pack_field_specifiers([(scope_type, 8), *fields]))
    values = b"".join(map(pack_value, (scope_value, *record.values())))
    return pack_v9_datagram(template, pack_flow_set(300, values))


def make_asa_event(event, seconds, src_payload=0, dst_payload=0, connection_id=1):
    """Return an event of the connection `REQUEST`, with a packet for each 100 bytes."""
    record = REQUEST | {148: connection_id, 233: event, 323: START_MS + seconds * 1000}
    if event in (CREATED, DENIED):
        return record
    counts = {231: src_payload, 232: dst_payload, 298: src_payload // 100, 299: dst_payload // 100}
    return record | counts


def drop_elements(record, *elements):
    return {element: value for element, value in record.items() if element not in elements}


def pack_capture(*datagrams):
    """A datagram is its bytes, or a pair of the exporter's source port and the bytes."""
    pairs = (each if isinstance(each, tuple) else (50_000, each) for each in datagrams)
    return pack_pcap([pack_ipv4(UDP, pack_udp(port, 2055, payload)) for port, payload in pairs])


def read_export(directory, *datagrams):
    """Return the canonical flows of a capture of `datagrams`, and the notes as one text."""
    path = directory / "export.pcap"
    path.write_bytes(pack_capture(*datagrams))
    flows = flowvax.read(path, format="netflow")
    return pl.concat(flows.export()), " ".join(flows.get_notes())
