"""Writing simulated flows as a capture file of the packet headers that would produce them."""

import socket

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.files import PathLike, write_atomically
from flowvax.schema.protocols import ACK, FIN, RST, SYN, TCP, UDP
from flowvax.sources.capture.framing import pack_pcap_header
from flowvax.sources.capture.records import SECOND
from flowvax.threads import make_row_slices

_LINK_TYPE_RAW_IP = 101
_RECORD_HEADER_BYTES = 16
_IP_HEADER_BYTES = 20
_TCP_IP_HEADER_BYTES = 52
_UDP_IP_HEADER_BYTES = 28
_PACKETS_PER_BLOCK = 50_000
_MAX_HANDSHAKE_MICROSECONDS = 1_000
# The flags of the last packet of the source, and of the destination.
_FINAL_FLAGS_BY_STATE = {
    "S0": (SYN, 0),
    "REJ": (SYN, RST | ACK),
    "SF": (FIN | ACK, FIN | ACK),
    "RSTO": (RST | ACK, ACK),
}
# A pcap record with IPv4 and TCP headers. UDP's length field overlays the high half of `seq`.
_PCAP_RECORD = np.dtype(
    [
        ("seconds", "<u4"),
        ("microseconds", "<u4"),
        ("captured_length", "<u4"),
        ("wire_length", "<u4"),
        ("ip_words", ">u2", 10),
        ("src_port", ">u2"),
        ("dst_port", ">u2"),
        ("seq", ">u4"),
        ("ack", ">u4"),
        ("offset_and_flags", ">u2"),
        ("window", ">u2"),
        ("padding", "V16"),
    ]
)

type _Sides = dict[str, NDArray]  # columns with one row for each direction of each flow


def write_capture(flows: pl.DataFrame, path: PathLike) -> int:
    """Write `flows` from `simulate` as a pcap of up to 68 bytes per packet.

    Returns the number of packets.
    """
    has_known_state = pl.col("state").is_in(list(_FINAL_FLAGS_BY_STATE))
    is_supported = has_known_state & pl.col("protocol").is_in([TCP, UDP])
    if not flows.select(is_supported.fill_null(False).all()).item():
        raise InputError(
            "flows must be TCP or UDP with a state of "
            f"{', '.join(_FINAL_FLAGS_BY_STATE)} to be written as a capture"
        )
    # Packets are numbered side by side, and then written in time order.
    sides = _split_sides(flows)
    side_of_packet = np.repeat(np.arange(2 * flows.height, dtype=np.int32), sides["packets"])
    first_packet_of_side = np.cumsum(sides["packets"]) - sides["packets"]
    packet_count = len(side_of_packet)
    blocks = make_row_slices(packet_count, _PACKETS_PER_BLOCK)

    times = np.empty(packet_count, np.int64)
    for block in blocks:
        rows = side_of_packet[block]
        index_in_side = np.arange(block.start, block.stop) - first_packet_of_side[rows]
        times[block] = _compute_packet_times(sides, rows, index_in_side)
    time_order = np.argsort(times, kind="stable")

    with write_atomically(path) as file:
        file.write(pack_pcap_header(_TCP_IP_HEADER_BYTES, _LINK_TYPE_RAW_IP))
        for block in blocks:
            packet_numbers = time_order[block]
            rows = side_of_packet[packet_numbers]
            senders = {name: values[rows] for name, values in sides.items()}
            index_in_side = packet_numbers - first_packet_of_side[rows]
            file.write(_pack_records(senders, index_in_side, times[packet_numbers]))
    return packet_count


def _split_sides(flows: pl.DataFrame) -> _Sides:
    """Return a row for each flow's source, followed by a row for each flow's destination."""
    hosts = pl.concat([flows["src_ip"], flows["dst_ip"]]).unique()
    host_numbers = [int.from_bytes(socket.inet_aton(host)) for host in hosts]
    frames = []
    for is_responder, (sender, receiver) in enumerate([("src", "dst"), ("dst", "src")]):
        final_flags = {state: flags[is_responder] for state, flags in _FINAL_FLAGS_BY_STATE.items()}
        frame = flows.select(
            "protocol",
            start=pl.col("start").dt.epoch("us"),
            duration=(pl.col("duration") * SECOND).round(),
            is_responder=pl.lit(is_responder),
            ip=pl.col(f"{sender}_ip").replace_strict(hosts, host_numbers),
            peer_ip=pl.col(f"{receiver}_ip").replace_strict(hosts, host_numbers),
            port=f"{sender}_port",
            peer_port=f"{receiver}_port",
            packets=f"{sender}_packets",
            bytes=f"{sender}_bytes",
            final_flags=pl.col("state").replace_strict(final_flags),
        )
        frames.append(frame.cast(pl.Int64))
    return {column.name: column.to_numpy() for column in pl.concat(frames)}


def _compute_packet_times(sides: _Sides, rows: NDArray, index_in_side: NDArray) -> NDArray:
    """Space a side's packets evenly over its flow, with the responder's half a step later."""
    lag = sides["is_responder"][rows] / 2
    last_index = sides["packets"][rows] - 1
    fraction = (index_in_side + lag) / np.maximum(last_index + lag, 0.5)
    delay = np.rint(fraction * sides["duration"][rows]).astype(np.int64)
    is_handshake = (index_in_side == 0) & (last_index > 0)
    delay = np.where(is_handshake, delay.clip(0, _MAX_HANDSHAKE_MICROSECONDS), delay)
    return sides["start"][rows] + delay


def _pack_records(senders: _Sides, index_in_side: NDArray, times: NDArray) -> bytes:
    """Return the pcap records of packets. Each argument has one row per packet."""
    is_tcp = senders["protocol"] == TCP
    packet_count = senders["packets"]
    header_length = np.where(is_tcp, _TCP_IP_HEADER_BYTES, _UDP_IP_HEADER_BYTES)

    # The payload is divided evenly among the packets, except for the first and last of TCP.
    total_payload = senders["bytes"] - header_length * packet_count
    first_data_index = is_tcp.astype(np.int64)
    data_packet_count = np.maximum(packet_count - 2 * first_data_index, 1)
    data_index = index_in_side - first_data_index
    payload_start = total_payload * data_index.clip(0, data_packet_count) // data_packet_count
    payload_end = total_payload * (data_index + 1).clip(0, data_packet_count) // data_packet_count
    ip_length = header_length + payload_end - payload_start

    is_syn = (index_in_side == 0) | (senders["final_flags"] == SYN)
    syn_flags = np.where(senders["is_responder"], SYN | ACK, SYN)
    flags = np.where(is_syn, syn_flags, ACK)
    flags = np.where(index_in_side == packet_count - 1, senders["final_flags"], flags)
    initial_seq = senders["start"]  # any value that differs between connections will do
    seq = np.where(is_syn, initial_seq, initial_seq + 1) + payload_start

    records = np.zeros(len(times), _PCAP_RECORD)
    records["seconds"], records["microseconds"] = divmod(times, SECOND)
    records["captured_length"] = np.minimum(ip_length, _TCP_IP_HEADER_BYTES)
    records["wire_length"] = ip_length
    _fill_ip_headers(records["ip_words"], senders, ip_length)
    records["src_port"] = senders["port"]
    records["dst_port"] = senders["peer_port"]
    records["seq"] = np.where(is_tcp, seq, (ip_length - _IP_HEADER_BYTES) << 16)
    records["ack"] = np.where(is_tcp & (flags & ACK > 0), initial_seq + 1, 0)
    records["offset_and_flags"] = np.where(is_tcp, 0x8000 | flags, 0)  # a header of 8 words
    records["window"] = np.where(is_tcp, 0xFFFF, 0)

    record_length = _RECORD_HEADER_BYTES + records["captured_length"]
    is_written = np.arange(_PCAP_RECORD.itemsize, dtype=np.uint32) < record_length[:, None]
    return records.view(np.uint8).reshape(is_written.shape)[is_written].tobytes()


def _fill_ip_headers(ip_words: NDArray, senders: _Sides, ip_length: NDArray) -> None:
    """Write IPv4 headers to `ip_words`, a zeroed (n, 10) array of 16-bit words."""
    words = {
        0: 0x4500,  # version 4, and a header of 5 words
        1: ip_length,
        4: 64 << 8 | senders["protocol"],  # time to live
        6: senders["ip"] >> 16,
        7: senders["ip"] & 0xFFFF,
        8: senders["peer_ip"] >> 16,
        9: senders["peer_ip"] & 0xFFFF,
    }
    words[5] = -sum(words.values()) % 0xFFFF  # the checksum
    for index, word in words.items():
        ip_words[:, index] = word
