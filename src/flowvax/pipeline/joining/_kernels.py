"""The sequential loops of pairing and stitching."""

import random

import numpy as np
from numpy.typing import NDArray

from flowvax.kernels import compile_helper, compile_kernel

_EMPTY_SLOT = -2


@compile_helper
def _find_slot(slot_keys: NDArray, slot_records: NDArray, key: np.uint64, salt: int) -> int:
    """Return the slot of `key` in a linearly probed hash table, or the empty slot that it gets.

    `salt` is random, to prevent hash flooding. It does not affect what the table holds.
    """
    high_bits = (key * (np.uint64(salt) | np.uint64(1))) >> np.uint64(32)
    slot = np.int64((high_bits * np.uint64(len(slot_keys))) >> np.uint64(32))
    while slot_records[slot] != _EMPTY_SLOT and slot_keys[slot] != key:
        slot = slot + 1 if slot + 1 < len(slot_keys) else 0
    slot_keys[slot] = key
    return slot


@compile_kernel()
def find_partners(
    order: NDArray, forward_keys: NDArray, reverse_keys: NDArray, end_times: NDArray, window: int
) -> tuple[NDArray, NDArray]:
    """Return the index of each record's reverse record, or -1, and whether it came first.

    In `order` of end time, a record takes the latest unpaired record that is stored under its
    reverse key, if that ended within `window`.
    """
    partners = np.full(len(end_times), -1, np.int64)
    is_first = np.zeros(len(end_times), np.bool_)
    # The unpaired records of one key form a stack: its top is in the table, linked by `previous`.
    previous = np.full(len(end_times), -1, np.int64)
    slot_keys = np.empty(2 * len(end_times), np.uint64)
    unpaired = np.full(len(slot_keys), _EMPTY_SLOT, np.int64)
    salt = random.getrandbits(64)
    for i in order:
        slot = _find_slot(slot_keys, unpaired, reverse_keys[i], salt)
        j = unpaired[slot]
        if j >= 0 and end_times[i] - end_times[j] <= window:
            partners[i] = j
            partners[j] = i
            is_first[j] = True
            unpaired[slot] = previous[j]
        else:
            slot = _find_slot(slot_keys, unpaired, forward_keys[i], salt)
            previous[i] = max(unpaired[slot], -1)
            unpaired[slot] = i
    return partners, is_first


@compile_kernel()
def find_slice_chains(
    keys: NDArray,
    start_times: NDArray,
    last_packet_times: NDArray,
    end_times: NDArray,
    timeouts: NDArray,
    has_syn: NDArray,
    reports_start: NDArray,
    reports_end: NDArray,
    max_gap: int,
    max_duration: int,
) -> tuple[NDArray, NDArray, NDArray]:
    """Link slices, given in order of `end_times`, into flows.

    `timeouts` says how long after a slice's end the next one may take, or is 0 if none follows.
    A slice that `reports_start` begins a new flow only after one that `reports_end`, because both
    ends of a connection may report each event.
    Returns the index of each slice's first slice and, at that index, the time at which the flow
    is known to be complete and whether it may still continue.
    """
    first_slices = np.arange(len(end_times))
    complete_times = end_times.copy()
    may_continue = np.zeros(len(end_times), np.bool_)
    has_ended = np.zeros(len(end_times), np.bool_)
    flow_last_packets = last_packet_times.copy()
    slot_keys = np.empty(2 * len(end_times), np.uint64)
    open_flows = np.full(len(slot_keys), _EMPTY_SLOT, np.int64)
    salt = random.getrandbits(64)
    for i in range(len(end_times)):
        slot = _find_slot(slot_keys, open_flows, keys[i], salt)
        j = open_flows[slot]
        if j >= 0:
            is_new_connection = has_syn[i] and start_times[i] > flow_last_packets[j]
            is_new_connection |= reports_start[i] and has_ended[j]
            is_in_time = end_times[i] <= complete_times[j]
            is_adjacent = start_times[i] <= flow_last_packets[j] + max_gap
            if is_in_time and is_adjacent and not is_new_connection:
                first_slices[i] = j
            else:
                complete_times[j] = min(complete_times[j], end_times[i])
                may_continue[j] = False
        j = first_slices[i]
        has_ended[j] |= reports_end[i]
        flow_last_packets[j] = max(flow_last_packets[j], last_packet_times[i])
        may_continue[j] = timeouts[i] > 0 and flow_last_packets[j] - start_times[j] < max_duration
        complete_times[j] = end_times[i] + timeouts[i] if may_continue[j] else end_times[i]
        open_flows[slot] = j if may_continue[j] else -1
    return first_slices, complete_times, may_continue
