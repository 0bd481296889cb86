"""Capturing packets from a network interface with libpcap."""

import logging
import select
import struct
from typing import Any, Self

lazy import pcapy

from flowvax.errors import InputError, make_missing_extra_error
from flowvax.sources.capture.framing import pack_pcap_header
from flowvax.sources.capture.offload import describe_offload

log = logging.getLogger("flowvax")

# Enough for the headers inside several tunnels. Packet sizes come from the IP header.
SNAPLEN = 384
# Enough for a DNS response, and for a post-quantum ClientHello that the interface has coalesced.
NAMES_SNAPLEN = 4_096
_BUFFER_BYTES = 64 << 20
_READ_TIMEOUT_MS = 100
_MAX_BYTES_PER_READ = 4_096 * SNAPLEN
_PERMISSION_DENIED = "permission denied; it needs root or CAP_NET_RAW"
_ACTIVATION_ERRORS = {
    -5: "there is no such interface",  # PCAP_ERROR_NO_SUCH_DEVICE
    -8: _PERMISSION_DENIED,  # PCAP_ERROR_PERM_DENIED
    -9: "the interface is down",  # PCAP_ERROR_IFACE_NOT_UP
    -11: _PERMISSION_DENIED,  # PCAP_ERROR_PROMISC_PERM_DENIED
}
_RECORD_HEADER = struct.Struct("<IIII")


class InterfaceCapture:
    """The interface `name` in promiscuous mode, read as a pcap stream. `bpf` is a tcpdump filter.

    As of the last `read_bytes`, `packet_count` is the number of packets that were returned,
    `dropped_count` the number that the kernel or the interface dropped, and `last_packet_time` the
    capture time of the last packet, in seconds since 1970.
    """

    def __init__(self, name: str, bpf: str | None = None, snaplen: int = SNAPLEN) -> None:
        self.name = name
        self.packet_count = 0
        self.dropped_count = 0
        self.last_packet_time = 0.0
        self._handle = _open_handle(name, bpf, snaplen)
        self._max_packets_per_read = _MAX_BYTES_PER_READ // snaplen
        self._pending_header = pack_pcap_header(snaplen, self._handle.datalink())

    def read_bytes(self) -> bytes:
        """Return the file header on the first call, and complete packet records on later calls.

        The result is empty if no packet arrives within a short timeout.
        """
        if self._pending_header:
            if note := describe_offload(self.name):
                log.warning("%s", note)
            header = self._pending_header
            self._pending_header = b""
            return header
        packet_records: list[bytes] = []

        def append_record(header: Any, data: bytes) -> None:
            record_header = _RECORD_HEADER.pack(*header.getts(), len(data), header.getlen())
            packet_records.append(record_header + data)

        try:
            select.select([self._handle.getfd()], [], [], _READ_TIMEOUT_MS / 1_000)
            self._handle.dispatch(self._max_packets_per_read, append_record)
            _, kernel_drops, interface_drops = self._handle.stats()
        except pcapy.PcapError as error:
            raise InputError(f"{self.name}: capture failed: {error}") from None
        self.dropped_count = kernel_drops + interface_drops
        self.packet_count += len(packet_records)
        if packet_records:
            seconds, microseconds, _, _ = _RECORD_HEADER.unpack_from(packet_records[-1])
            self.last_packet_time = seconds + microseconds / 1e6
        return b"".join(packet_records)

    def close(self) -> None:
        self._handle.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def _open_handle(name: str, bpf: str | None, snaplen: int) -> Any:
    """Return an activated, non-blocking libpcap handle."""
    try:
        handle = pcapy.create(name)
    except ImportError:
        raise make_missing_extra_error("capturing from an interface", "live") from None
    handle.set_snaplen(snaplen)
    handle.set_promisc(True)
    handle.set_timeout(_READ_TIMEOUT_MS)
    handle.set_buffer_size(_BUFFER_BYTES)
    status = handle.activate()
    if status < 0:
        handle.close()
        cause = _ACTIVATION_ERRORS.get(status, f"libpcap error {status}")
        raise InputError(f"{name}: cannot capture: {cause}")
    try:
        handle.setfilter(bpf or "")
    except (pcapy.PcapError, ValueError) as error:
        handle.close()
        raise InputError(f"{name}: cannot use the filter {bpf!r}: {error}") from None
    handle.setnonblock(1)
    return handle
