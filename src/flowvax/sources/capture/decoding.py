"""Decoding batches of frames to batches of packets."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from flowvax.counters import Counts
from flowvax.sources.capture import counters, records
from flowvax.sources.capture.framing import FRAMES_PER_BATCH
lazy from flowvax.sources.capture._decoding import decode_frames

PACKETS_PER_BATCH = 32_768


class PacketDecoder:
    """Holds the state of the decoding kernel: datagrams in reassembly, and error counts.

    `scan_payloads` gets the buffer and the new packets, while their payloads are still in it.
    """

    def __init__(self, scan_payloads: Callable[[NDArray, NDArray], None] | None = None) -> None:
        self._scan_payloads = scan_payloads
        self.frame_count = 0
        slot_count = records.REASSEMBLY_SLOTS
        self._datagram_tags = np.zeros(slot_count, np.int64)
        self._datagrams = np.zeros(slot_count, records.DATAGRAM)
        self._datagram_prefixes = np.zeros((slot_count, records.DATAGRAM_PREFIX_BYTES), np.uint8)
        self._received_units = np.empty((slot_count, records.MAX_FRAGMENT_UNITS), np.int8)
        self._status_counts = np.zeros(records.DECODER_COUNTS_LENGTH, np.int64)

    @property
    def counts(self) -> Counts:
        """The non-zero counts of skipped and irregular frames."""
        counts: Counts = Counter()
        for status, key in counters.BY_DECODING_STATUS.items():
            if count := int(self._status_counts[status]):
                counts[key] = count
        return counts

    def decode_batches(
        self, buffer: NDArray, frame_batches: Iterable[NDArray]
    ) -> Iterator[NDArray]:
        """Yield batches of PACKET records for batches of FRAME records that point into `buffer`."""
        # The kernel does not check bounds, so leave space for the largest output of one call.
        capacity = PACKETS_PER_BATCH + FRAMES_PER_BATCH * records.MAX_IP_DEPTH
        packets = None
        packet_count = 0
        for frames in frame_batches:
            if packets is None:
                packets = np.empty(capacity, records.PACKET)
            first_index = packet_count
            packet_count += decode_frames(
                buffer,
                frames,
                packets[packet_count:],
                self._datagram_tags,
                self._datagrams,
                self._datagram_prefixes,
                self._received_units,
                self._status_counts,
            )
            self.frame_count += len(frames)
            if self._scan_payloads:
                self._scan_payloads(buffer, packets[first_index:packet_count])
            if packet_count >= PACKETS_PER_BATCH:
                yield packets[:packet_count]
                packets = None
                packet_count = 0
        if packets is not None:
            yield packets[:packet_count]

    def discard_incomplete_fragments(self) -> None:
        """Count all fragments that are in reassembly as incomplete, and free their slots."""
        self._status_counts[records.INCOMPLETE_FRAGMENT] += self._datagrams["fragment_count"].sum()
        self._datagrams["fragment_count"] = 0
        self._datagram_tags[:] = 0
