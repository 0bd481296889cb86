"""Packets and capture files, built field by field from their specifications."""

import socket
import struct

CLIENT_IP = "10.0.0.1"
SERVER_IP = "192.0.2.7"
CLIENT_IP6 = "2001:db8::1"
SERVER_IP6 = "2001:db8:0:1::7"
TUNNEL_IPS = ("172.16.0.1", "172.16.0.2")
START_SECONDS = 1_700_000_000

LINK_ETHERNET = 1
LINK_RAW_IP = 101
ETHER_IPV4 = 0x0800
ETHER_IPV6 = 0x86DD
ICMP = 1
IP_IN_IP = 4
TCP = 6
UDP = 17
GRE = 47
ESP = 50
ICMP6 = 58
MICROSECOND_MAGIC = 0xA1B2C3D4
NANOSECOND_MAGIC = 0xA1B23C4D
KUZNETZOV_MAGIC = 0xA1B2CD34


def pack_tcp(src_port, dst_port, flags, payload_length=0, seq=1_000, ack=5_001):
    flag_bits = sum(1 << "FSRPAU".index(letter) for letter in flags)
    header = struct.pack("!HHIIBBH4x", src_port, dst_port, seq, ack, 0x50, flag_bits, 512)
    return header + bytes(payload_length)


def pack_udp(src_port, dst_port, payload=b"0123456789"):
    return struct.pack("!HHH2x", src_port, dst_port, 8 + len(payload)) + payload


def pack_ipv4(
    protocol,
    body,
    src=CLIENT_IP,
    dst=SERVER_IP,
    *,
    fragment_id=0,
    fragment_offset=0,
    more_fragments=False,
    length=None,
):
    if length is None:
        length = 20 + len(body)
    fragment_field = more_fragments << 13 | fragment_offset // 8
    header = struct.pack("!BxHHHBB2x", 0x45, length, fragment_id, fragment_field, 64, protocol)
    return header + socket.inet_aton(src) + socket.inet_aton(dst) + body


def pack_ipv6(protocol, body, src=CLIENT_IP6, dst=SERVER_IP6):
    addresses = b"".join(socket.inet_pton(socket.AF_INET6, address) for address in (src, dst))
    return struct.pack("!IHBB", 6 << 28, len(body), protocol, 64) + addresses + body


def pack_ethernet(ether_type, body):
    return bytes.fromhex("020000000002 020000000001") + struct.pack("!H", ether_type) + body


def make_fragments(protocol, body, fragment_length, ip_version=4):
    fragments = []
    for offset in range(0, len(body), fragment_length):
        data = body[offset : offset + fragment_length]
        has_more = offset + fragment_length < len(body)
        if ip_version == 4:
            fragment = pack_ipv4(
                protocol, data, fragment_id=7, fragment_offset=offset, more_fragments=has_more
            )
        else:
            fragment = pack_ipv6(44, struct.pack("!BxHI", protocol, offset | has_more, 7) + data)
        fragments.append(fragment)
    return fragments


def make_dns_queries(src_ports):
    return [pack_ipv4(UDP, pack_udp(port, 53)) for port in src_ports]


def make_tcp_exchange(script, server_port=80, client_port=40_000):
    """Return the (seconds, packet) pairs of a `script` such as "0:S 0.1:sa 0.2:A+10".

    Each step is an optional time, the TCP flags, and an optional payload length. The client's
    flags are upper case and the server's lower case.
    """
    initial_seqs = {"client": 1_000, "server": 5_000}
    next_seqs = {side: seq + 1 for side, seq in initial_seqs.items()}
    ports = {"client": client_port, "server": server_port}
    ips = {"client": CLIENT_IP, "server": SERVER_IP}
    frames = []
    for index, step in enumerate(script.split()):
        seconds, _, description = step.rpartition(":")
        letters, _, length_text = description.partition("+")
        sender, receiver = ("client", "server") if letters.isupper() else ("server", "client")
        flags = letters.upper()
        payload_length = int(length_text or 0)
        seq = initial_seqs[sender] if "S" in flags else next_seqs[sender]
        segment = pack_tcp(
            ports[sender], ports[receiver], flags, payload_length, seq, next_seqs[receiver]
        )
        packet = pack_ipv4(TCP, segment, ips[sender], ips[receiver])
        frames.append((float(seconds or index / 1_000), packet))
        next_seqs[sender] += payload_length
    return frames


def pack_vector(data, length_size=2):
    return len(data).to_bytes(length_size) + data


def pack_client_hello(server_name, key_share_size=32):
    extensions = b"\0\x33" + pack_vector(bytes(key_share_size))
    if server_name:
        extensions += b"\0\0" + pack_vector(pack_vector(b"\0" + pack_vector(server_name)))
    body = b"\3\3" + bytes(32) + b"\0" + pack_vector(b"\x13\1") + b"\1\0" + pack_vector(extensions)
    return b"\x16\3\1" + pack_vector(b"\1" + pack_vector(body, 3))


def make_connection(*payloads, port=443, client_port=40_000):
    """Return the client's packets of a TCP connection."""
    segments = [pack_tcp(client_port, port, "S")]
    seq = 1_001
    for payload in payloads:
        segments.append(pack_tcp(client_port, port, "PA", seq=seq) + payload)
        seq += len(payload)
    return [pack_ipv4(TCP, segment) for segment in segments]


def _add_timestamps(frames):
    """Yield (microseconds since 1970, bytes) for each of `frames`.

    A frame is a pair of seconds after START_SECONDS and bytes, or only bytes, in which case its
    index is its time in milliseconds.
    """
    for index, frame in enumerate(frames):
        seconds, data = frame if isinstance(frame, tuple) else (index / 1_000, frame)
        yield START_SECONDS * 10**6 + round(seconds * 1e6), data


def pack_pcap(
    frames, link_type=LINK_RAW_IP, byte_order="<", magic=MICROSECOND_MAGIC, snaplen=262_144
):
    parts = [struct.pack(f"{byte_order}IHH8xII", magic, 2, 4, snaplen, link_type)]
    for time, frame in _add_timestamps(frames):
        seconds, ticks = divmod(time, 10**6)
        if magic == NANOSECOND_MAGIC:
            ticks *= 1_000
        captured = frame[:snaplen]
        parts.append(struct.pack(f"{byte_order}4I", seconds, ticks, len(captured), len(frame)))
        if magic == KUZNETZOV_MAGIC:
            parts.append(bytes(8))
        parts.append(captured)
    return b"".join(parts)


def pack_block(block_type, body, byte_order="<"):
    body += bytes(-len(body) % 4)
    length = struct.pack(f"{byte_order}I", len(body) + 12)
    return struct.pack(f"{byte_order}I", block_type) + length + body + length


def pack_section_block(byte_order="<"):
    body = struct.pack(f"{byte_order}IHHq", 0x1A2B3C4D, 1, 0, -1)
    return pack_block(0x0A0D0D0A, body, byte_order)


def pack_interface_block(link_type=LINK_RAW_IP, byte_order="<", resolution=6, offset_seconds=0):
    fields = struct.pack(f"{byte_order}H2xI", link_type, 0)
    resolution_option = struct.pack(f"{byte_order}HHB3x", 9, 1, resolution)
    offset_option = struct.pack(f"{byte_order}HHq", 14, 8, offset_seconds)
    return pack_block(1, fields + resolution_option + offset_option, byte_order)


def pack_enhanced_block(ticks, frame, interface_id=0, byte_order="<"):
    high, low = divmod(ticks, 2**32)
    fields = struct.pack(f"{byte_order}5I", interface_id, high, low, len(frame), len(frame))
    return pack_block(6, fields + frame, byte_order)


def pack_pcapng(frames, link_type=LINK_RAW_IP, byte_order="<"):
    blocks = [pack_section_block(byte_order), pack_interface_block(link_type, byte_order)]
    for time, frame in _add_timestamps(frames):
        blocks.append(pack_enhanced_block(time, frame, byte_order=byte_order))
    return b"".join(blocks)


def _pack_gre(header_hex, body):
    return pack_ipv4(GRE, bytes.fromhex(header_hex) + body, *TUNNEL_IPS)


def _pack_udp_tunnel(port, header_hex, body):
    return pack_ipv4(UDP, pack_udp(50_000, port, bytes.fromhex(header_hex) + body), *TUNNEL_IPS)


DNS_QUERY = pack_ipv4(UDP, pack_udp(40_000, 53))
DNS_QUERY6 = pack_ipv6(UDP, pack_udp(40_000, 53))
_QUERY_FRAME = pack_ethernet(ETHER_IPV4, DNS_QUERY)

# A link type and a frame whose only flow is DNS_QUERY.
ENCAPSULATED_QUERIES = {
    "ethernet": (1, _QUERY_FRAME),
    "padded": (1, _QUERY_FRAME + bytes(8)),
    "vlan": (1, pack_ethernet(0x8100, bytes.fromhex("0005 0800") + DNS_QUERY)),
    "qinq": (1, pack_ethernet(0x88A8, bytes.fromhex("0005 9100 0006 8100 0007 0800") + DNS_QUERY)),
    "snap": (1, pack_ethernet(46, bytes.fromhex("aaaa03 000000 0800") + DNS_QUERY)),
    "mpls": (1, pack_ethernet(0x8847, bytes.fromhex("00010040 00020140") + DNS_QUERY)),
    "pseudowire": (1, pack_ethernet(0x8847, bytes.fromhex("00020140 00000000") + _QUERY_FRAME)),
    "pppoe": (1, pack_ethernet(0x8864, bytes.fromhex("1100 0001 0028 0021") + DNS_QUERY)),
    "ppp": (9, bytes.fromhex("ff03 0021") + DNS_QUERY),
    "compressed ppp": (9, bytes.fromhex("21") + DNS_QUERY),
    "hdlc": (104, bytes.fromhex("0f00 0800") + DNS_QUERY),
    "null": (0, bytes.fromhex("02000000") + DNS_QUERY),
    "loop": (108, bytes.fromhex("00000002") + DNS_QUERY),
    "raw": (101, DNS_QUERY),
    "ipv4": (228, DNS_QUERY),
    "cooked": (113, bytes(14) + bytes.fromhex("0800") + DNS_QUERY),
    "cooked 2": (276, bytes.fromhex("0800") + bytes(18) + DNS_QUERY),
    "ip in ip": (101, pack_ipv4(IP_IN_IP, DNS_QUERY, *TUNNEL_IPS)),
    "ip in ipv6": (229, pack_ipv6(IP_IN_IP, DNS_QUERY)),
    "gre": (101, _pack_gre("0000 0800", DNS_QUERY)),
    "gre with options": (101, _pack_gre("b000 6558", bytes(12) + _QUERY_FRAME)),
    "pptp": (101, _pack_gre("3081 880b", bytes(12) + bytes.fromhex("ff03 0021") + DNS_QUERY)),
    "erspan 1": (101, _pack_gre("0000 88be", _QUERY_FRAME)),
    "erspan 2": (101, _pack_gre("1000 88be 00000001 10000000 00000000", _QUERY_FRAME)),
    "erspan 3": (101, _pack_gre("0000 22eb", bytes(11) + b"\1" + bytes(8) + _QUERY_FRAME)),
}
UDP_TUNNELED_QUERIES = {
    "vxlan": _pack_udp_tunnel(4789, "08000000 00000100", _QUERY_FRAME),
    "geneve": _pack_udp_tunnel(6081, "0200 6558 00000100", bytes(8) + _QUERY_FRAME),
    "gtp": _pack_udp_tunnel(2152, "30ff 0026 00000001", DNS_QUERY),
    "gtp with extension": _pack_udp_tunnel(2152, "34ff002e 00000001 00000085 01000900", DNS_QUERY),
}
_IPV6_EXTENSIONS = [
    bytes.fromhex("2b00") + bytes(6),  # hop-by-hop options
    bytes.fromhex("3c02 0001 00000000") + socket.inet_pton(socket.AF_INET6, SERVER_IP6),  # routing
    bytes.fromhex("3300") + bytes(6),  # destination options
    bytes.fromhex("1101") + bytes(10),  # authentication
]
DNS_QUERY6_WITH_EXTENSIONS = pack_ipv6(
    0, b"".join(_IPV6_EXTENSIONS) + pack_udp(40_000, 53), dst="2001:db8::ffff"
)
