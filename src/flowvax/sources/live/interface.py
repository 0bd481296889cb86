"""The packets of a network interface as a live source."""

import time

from flowvax.sources.capture import InterfaceCapture, Limits
from flowvax.sources.capture.interface import NAMES_SNAPLEN
from flowvax.sources.live.byte_stream import ByteStreamSource
from flowvax.sources.live.decoding import Chunk, PacketStreamDecoder

_MAX_DELIVERY_DELAY_SECONDS = 0.3  # the kernel delivers packets in blocks
# A pcap file with one UDP datagram on a raw IP link.
_SAMPLE_CAPTURE = bytes.fromhex(
    "d4c3b2a1 02000400 00000000 00000000 ffff0000 65000000 00000060 00000000 1c000000 1c000000"
    "4500001c 00000000 40110000 c0000201 c0000202 c0000035 00080000"
)


class InterfaceSource(ByteStreamSource):
    """The packets on a network `interface` that pass the filter `bpf`."""

    def __init__(self, interface: str, bpf: str | None) -> None:
        super().__init__(interface, f"Capturing on {interface}")
        self._bpf = bpf
        self._capture = InterfaceCapture(interface, bpf)

    @property
    def can_enable_names(self) -> bool:
        return False

    def enable_names(self) -> None:
        """Reopen the interface, because its snap length cannot be changed."""
        if not self.with_names:
            capture = InterfaceCapture(self.name, self._bpf, NAMES_SNAPLEN)
            self._capture.close()
            self._capture = capture
        super().enable_names()

    def make_sample_chunks(self) -> list[Chunk]:
        decoder = PacketStreamDecoder(self.name, Limits(max_flows=16), self.with_names)
        return decoder.feed(_SAMPLE_CAPTURE) + decoder.flush(is_complete=True)

    def close(self) -> None:
        super().close()
        self._capture.close()

    def _produce_items(self) -> None:
        self._reader.put(self._capture.read_bytes())  # the pcap header, which must not be dropped
        while not self._reader.is_stopping:
            self._forward_packets()
        self._drain_capture()

    def _drain_capture(self) -> None:
        """Forward the packets that the kernel captured before now, however many it holds."""
        stop_time = time.time()
        delivery_deadline = time.monotonic() + _MAX_DELIVERY_DELAY_SECONDS
        while self._capture.last_packet_time <= stop_time and not self._reader.is_closed:
            is_all_delivered = time.monotonic() >= delivery_deadline
            if not self._forward_packets() and is_all_delivered:
                return

    def _forward_packets(self) -> bool:
        """Return whether there were any."""
        earlier_packet_count = self._capture.packet_count
        data = self._capture.read_bytes()
        if data and not self._reader.try_put(data):
            self.drops["queue"] += self._capture.packet_count - earlier_packet_count
        self.drops["kernel"] = self._capture.dropped_count
        return bool(data)
