"""Recognizing a capture of export datagrams, whose flows are in the payloads."""

import logging
from contextlib import closing

import numpy as np

from flowvax.schema.protocols import ICMP, ICMP6, UDP
from flowvax.sources.capture.decoding import PacketDecoder
from flowvax.sources.capture.framing import Framer
from flowvax.sources.inputs import InputFile
from flowvax.sources.netflow.messages import is_export_datagram

log = logging.getLogger("flowvax")

SAMPLE_BYTES = 256 << 10
_MIN_EXPORT_FRACTION = 0.9
_READ_AS_EXPORTS = (
    "%s: is a capture of NetFlow or IPFIX datagrams, so their records are read, as with --format "
    "netflow. To meter the packets themselves, use --format capture."
)
_METERED_EXPORTS = (
    "%s: has NetFlow or IPFIX datagrams, which are metered like any other packets. To read their "
    "records instead, use --format netflow."
)


class ExportCaptureDetector:
    """Gives each warning only for the first file, because an archive can have thousands."""

    def __init__(self) -> None:
        self._logged_warnings: set[str] = set()

    def is_export_capture(self, file: InputFile) -> bool:
        """Return whether nearly all of the first packets of `file` are exports. Warn if any is."""
        with closing(file.read_chunks(SAMPLE_BYTES)) as chunks:
            export_fraction = _measure_export_fraction(file.name, next(chunks, b""))
        is_export = export_fraction >= _MIN_EXPORT_FRACTION
        warning = _READ_AS_EXPORTS if is_export else _METERED_EXPORTS
        if export_fraction and warning not in self._logged_warnings:
            self._logged_warnings.add(warning)
            log.warning(warning, file.name)
        return is_export


def warn_of_metered_exports(name: str, start: bytes) -> None:
    """Warn if the capture that begins with `start`, and is being metered, has export datagrams."""
    if _measure_export_fraction(name, start):
        log.warning(_METERED_EXPORTS, name)


def _measure_export_fraction(name: str, start: bytes) -> float:
    """ICMP is left out, because a host on which no collector listens answers with it."""
    framer = Framer(name)
    decoder = PacketDecoder()
    export_count = 0
    packet_count = 0
    for frames in framer.feed(start):
        (packets,) = decoder.decode_batches(framer.buffer, [frames])
        packet_count += int(np.isin(packets["protocol"], (ICMP, ICMP6), invert=True).sum())
        udp = packets[packets["protocol"] == UDP]
        for offset, length in udp[["payload_offset", "captured_payload_length"]].tolist():
            export_count += is_export_datagram(framer.buffer[offset : offset + length].tobytes())
    return export_count / max(packet_count, 1)
