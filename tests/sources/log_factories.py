"""One synthetic connection as each sensor would log it, and builders for NetFlow messages."""

import json
import socket
import struct

START_SECONDS = 1741003200  # factories.NOON
CLIENT_IP = "10.0.0.1"
SERVER_IP = "10.0.0.2"


def make_eve_line(**overrides):
    """Return a Suricata flow event. An override of None removes its key."""
    event = {
        "timestamp": "2031-01-01T00:00:00.000000-0500",
        "flow_id": 2**50 + 1,
        "event_type": "flow",
        "src_ip": CLIENT_IP,
        "src_port": 40000,
        "dest_ip": SERVER_IP,
        "dest_port": 80,
        "proto": "TCP",
        "flow": {
            "pkts_toserver": 6,
            "pkts_toclient": 4,
            "bytes_toserver": 1575,
            "bytes_toclient": 1005,
            "start": "2025-03-03T07:00:00.000000-0500",
            "end": "2025-03-03T07:00:02.000000-0500",
        },
        "tcp": {"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"},
    } | overrides
    return json.dumps({key: value for key, value in event.items() if value is not None}) + "\n"


def _make_nfdump_record(source, destination, packet_count, byte_count):
    return {
        "first": "2025-03-03T12:00:00.000",
        "last": "2025-03-03T12:00:02.000",
        "proto": 6,
        "in_packets": packet_count,
        "in_bytes": byte_count,
        "tcp_flags": "...AP.SF",
        "src_port": source[1],
        "dst_port": destination[1],
        "src4_addr": source[0],
        "dst4_addr": destination[0],
        "label": "<none>",
    }


_CLIENT = (CLIENT_IP, 40000)
_SERVER = (SERVER_IP, 80)
_NFDUMP_TIMES = "2025-03-03 12:00:00,2025-03-03 12:00:02,2.000"
_AWS_TIMES = f"{START_SECONDS} {START_SECONDS + 2}"
_AWS_PREFIX = "2 123456789010 eni-0a1b"

EVE_STATS_LINE = '{"timestamp": "x", "event_type": "stats", "stats": {"uptime": 8}}\n'
NFDUMP_HEADER = "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,opkt,obyt,cl\n"
NFDUMP_TRAILER = "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n2,2440,10,9760,5,244\n"
NFDUMP_NEW_HEADER = "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
NFDUMP_RECORDS = [
    _make_nfdump_record(_SERVER, _CLIENT, packet_count=4, byte_count=949),
    _make_nfdump_record(_CLIENT, _SERVER, packet_count=6, byte_count=1491),
]
ARGUS_HEADER = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,"
CTU_HEADER = ARGUS_HEADER + "sTos,dTos,TotPkts,TotBytes,SrcBytes,Label\n"
AWS_LOG = (
    f"{_AWS_PREFIX} {SERVER_IP} {CLIENT_IP} 80 40000 6 4 949 {_AWS_TIMES} ACCEPT OK\n"
    f"{_AWS_PREFIX} - - - - - - - {_AWS_TIMES} - NODATA\n"
    f"{_AWS_PREFIX} {CLIENT_IP} {SERVER_IP} 40000 80 6 6 1491 {_AWS_TIMES} ACCEPT OK\n"
)
# The first word of each key is the name of the format.
SAMPLE_LOGS = {
    "suricata": (
        EVE_STATS_LINE + make_eve_line(event_type="alert", alert={"severity": 1}) + make_eve_line()
    ),
    "nfdump csv": (
        f"{NFDUMP_HEADER}"
        f"{_NFDUMP_TIMES},{SERVER_IP},{CLIENT_IP},80,40000,TCP,...AP.SF,4,949,0,0,    0.000\n"
        f"{_NFDUMP_TIMES},{CLIENT_IP},{SERVER_IP},40000,80,TCP,...AP.SF,6,1491,0,0,    0.000\n"
        f"{NFDUMP_TRAILER}"
    ),
    "nfdump both ways": (
        f"{NFDUMP_HEADER}"
        f"{_NFDUMP_TIMES},{CLIENT_IP},{SERVER_IP},40000,80,TCP,...AP.SF,6,1491,4,949,    0.000\n"
    ),
    "nfdump new csv": (
        f"{NFDUMP_NEW_HEADER}"
        f"2025-03-03 12:00:00.000,2.000,6,{CLIENT_IP},40000,{SERVER_IP},80,6,1491,1\n"
        f"2025-03-03 12:00:00.000,2.000,6,{SERVER_IP},80,{CLIENT_IP},40000,4,949,1\n"
    ),
    "nfdump json": json.dumps(NFDUMP_RECORDS, indent="\t"),
    "nfdump ndjson": "\n".join(map(json.dumps, NFDUMP_RECORDS)),
    "argus": (
        f"{ARGUS_HEADER}SrcPkts,DstPkts,SrcBytes,DstBytes\n"
        f"{START_SECONDS}.0,0.0,arp,{CLIENT_IP},,  who,{SERVER_IP},,INT,1,0,60,0\n"
        f"{START_SECONDS}.0,2.0,tcp,{CLIENT_IP},40000,   ->,{SERVER_IP},80,FSPA_FSPA,"
        "6,4,1575,1005\n"
    ),
    "aws-vpc default": AWS_LOG,
    "aws-vpc from cloudwatch": "".join(
        f"2025-03-03T12:00:00.000Z {line}\n" for line in AWS_LOG.splitlines()
    ),
    "aws-vpc custom": (
        "start end bytes packets srcaddr dstaddr pkt-srcaddr pkt-dstaddr srcport dstport protocol "
        "tcp-flags\n"
        f"{_AWS_TIMES} 1491 6 10.9.9.9 {SERVER_IP} {CLIENT_IP} {SERVER_IP} 40000 80 6 3\n"
        f"{_AWS_TIMES}  949 4 {SERVER_IP} 10.9.9.9 {SERVER_IP} {CLIENT_IP} 80 40000 6 19\n"
    ),
}

# Addresses, ports, protocol, flags, packets and bytes, as (element number, length).
FLOW_FIELDS = [(8, 4), (12, 4), (7, 2), (11, 2), (4, 1), (6, 1), (2, 3), (1, 8)]
MILLISECOND_TIME_FIELDS = [(152, 8), (153, 8)]
_EXPORT_SECONDS = START_SECONDS + 10


def pack_record(forward=True, packets=6, size=1491):
    """Return the values of `FLOW_FIELDS` for one direction of the connection."""
    src_ip, src_port = _CLIENT if forward else _SERVER
    dst_ip, dst_port = _SERVER if forward else _CLIENT
    addresses = socket.inet_aton(src_ip) + socket.inet_aton(dst_ip)
    transport = struct.pack("!HHBB", src_port, dst_port, 6, 27)
    return addresses + transport + packets.to_bytes(3) + size.to_bytes(8)


def pack_flow_set(number, body):
    """Return the set with the ID `number`, padded to a multiple of 4 bytes."""
    body += bytes(-len(body) % 4)
    return struct.pack("!HH", number, 4 + len(body)) + body


def pack_field_specifiers(fields):
    """Pack (element number, length) pairs. A third value is an enterprise number."""
    return b"".join(struct.pack("!HH" + "I" * (len(field) - 2), *field) for field in fields)


def pack_template(fields, number=256, version=10):
    body = struct.pack("!HH", number, len(fields)) + pack_field_specifiers(fields)
    return pack_flow_set(2 if version == 10 else 0, body)


def pack_options_template(fields, number=300):
    """Return an IPFIX options template whose first field is the scope."""
    body = struct.pack("!HHH", number, len(fields), 1) + pack_field_specifiers(fields)
    return pack_flow_set(3, body)


def pack_ipfix_message(*sets, sequence=0, domain=1, sent=_EXPORT_SECONDS):
    body = b"".join(sets)
    return struct.pack("!HHIII", 10, 16 + len(body), sent, sequence, domain) + body


def pack_v9_datagram(*sets, uptime=0, sequence=0):
    header = struct.pack("!HHIIII", 9, len(sets), uptime, _EXPORT_SECONDS, sequence, 1)
    return header + b"".join(sets)


def pack_v5_datagram(count=1, sequence=0, sampling=0):
    """Return a datagram with `count` copies of the forward record."""
    header = struct.pack("!HHIIIIHH", 5, count, 60_000, _EXPORT_SECONDS, 0, sequence, 0, sampling)
    addresses = socket.inet_aton(CLIENT_IP) + socket.inet_aton(SERVER_IP)
    values = struct.pack("!8xIIIIHHxBB9x", 6, 1491, 50_000, 52_000, 40000, 80, 27, 6)
    return header + (addresses + values) * count


PACKED_TIMES = struct.pack("!QQ", START_SECONDS * 1000, START_SECONDS * 1000 + 2000)
TEMPLATE_SET = pack_template(FLOW_FIELDS + MILLISECOND_TIME_FIELDS)
_REVERSE_RECORD = pack_record(forward=False, packets=4, size=949)
DATA_SET = pack_flow_set(256, pack_record() + PACKED_TIMES + _REVERSE_RECORD + PACKED_TIMES)
SAMPLE_LOGS["netflow file"] = pack_ipfix_message(TEMPLATE_SET) + pack_ipfix_message(DATA_SET)
