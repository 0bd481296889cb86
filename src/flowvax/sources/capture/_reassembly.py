"""Helpers of the `_decoding` kernel that reassemble IP fragments in a fixed number of slots."""

import numpy as np
from numpy.typing import NDArray

from flowvax.sources.capture import records
from flowvax.sources.capture._jit import helper

_REASSEMBLY_TIMEOUT = 30 * records.SECOND  # Linux's default


@helper
def find_reassembly_slot(
    packet: np.void, tag: int, datagram_tags: NDArray, datagrams: NDArray, counts: NDArray
) -> int:
    """Return the slot of the datagram that the fragment `packet` belongs to.

    The slots are a ring buffer, so a new datagram evicts the oldest.
    """
    started_count = counts[records.STARTED_REASSEMBLIES]
    for age in range(min(started_count, records.REASSEMBLY_SLOTS)):
        slot = (started_count - 1 - age) & (records.REASSEMBLY_SLOTS - 1)
        if datagram_tags[slot] == tag:
            candidate = datagrams[slot]
            difference = candidate["src_low"] ^ packet["src_low"]
            difference |= candidate["dst_low"] ^ packet["dst_low"]
            difference |= candidate["src_high"] ^ packet["src_high"]
            difference |= candidate["dst_high"] ^ packet["dst_high"]
            if not difference and abs(packet["time"] - candidate["time"]) < _REASSEMBLY_TIMEOUT:
                return slot

    slot = started_count & (records.REASSEMBLY_SLOTS - 1)
    datagram = datagrams[slot]
    counts[records.STARTED_REASSEMBLIES] += 1
    counts[records.INCOMPLETE_FRAGMENT] += datagram["fragment_count"]
    datagram_tags[slot] = tag
    datagram["time"] = packet["time"]
    datagram["src_high"] = packet["src_high"]
    datagram["src_low"] = packet["src_low"]
    datagram["dst_high"] = packet["dst_high"]
    datagram["dst_low"] = packet["dst_low"]
    datagram["fragment_count"] = 0
    datagram["received_unit_count"] = 0
    datagram["end_unit"] = 0
    datagram["length"] = 0
    datagram["prefix_length"] = records.DATAGRAM_PREFIX_BYTES
    return slot


@helper
def add_fragment(
    fragment_data: NDArray,
    fragment_offset: int,
    fragment_length: int,
    datagram: np.void,
    prefix: NDArray,
    received_units: NDArray,
) -> None:
    """Copy the fragment's part of `prefix`, and mark its units, so that overlaps count once."""
    end_unit = (fragment_offset + fragment_length + 7) >> 3
    for unit in range(datagram["end_unit"], end_unit):  # left over from the slot's last datagram
        received_units[unit] = 0
    new_unit_count = 0
    for unit in range(fragment_offset >> 3, end_unit):
        new_unit_count += 1 - received_units[unit]
        received_units[unit] = 1
    for i in range(min(len(fragment_data), records.DATAGRAM_PREFIX_BYTES - fragment_offset)):
        prefix[fragment_offset + i] = fragment_data[i]
    if len(fragment_data) < fragment_length:
        captured_end = fragment_offset + len(fragment_data)
        datagram["prefix_length"] = min(datagram["prefix_length"], captured_end)
    datagram["end_unit"] = max(datagram["end_unit"], end_unit)
    datagram["received_unit_count"] += new_unit_count
    datagram["fragment_count"] += 1
