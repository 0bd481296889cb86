"""Numba kernels for sliding-window counts. `HostContextTracker` owns and sizes their arrays.

A ring buffer holds the flows of the long window. A chained hash table holds one entry of counters
for each host, host pair and so on. An entry is freed when its last flow leaves the long window.
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.kernels import compile_helper, compile_kernel

# Each flow updates one entry of each key type. SRC and DST are also the two values of `side`.
# A side's port entry has the type SRC_AND_PORT + side. Its inter-arrival gaps are measured on the
# entry of type PAIR_AND_PORT - side: the conversation for SRC, and the service for DST.
KEY_TYPE_COUNT = 6
SRC, DST, PAIR, SRC_AND_PORT, DST_AND_PORT, PAIR_AND_PORT = range(KEY_TYPE_COUNT)
SIDE_COUNT = 2

WINDOW_COUNT = 2
LONG_WINDOW = WINDOW_COUNT - 1

STATISTIC_COUNT = 5
FLOWS, PEERS, PORTS, FAILED_FRACTION, REGULARITY = range(STATISTIC_COUNT)
MIN_FLOWS_FOR_REGULARITY = 4

# Indices into `state`. state[window] is the sequence number of the oldest flow in that window.
STATE_SIZE = WINDOW_COUNT + 4
NEXT_SEQUENCE, FREE_LIST_HEAD, ALLOCATED_COUNT, EVICTED_COUNT = range(WINDOW_COUNT, STATE_SIZE)

# Entry 0 is the null index. The failed, peer and port counts apply to host entries only.
ENTRY_DTYPE = np.dtype(
    [
        ("key", "u8"),
        ("next_entry", "i4"),
        ("last_flow_index", "i4"),
        ("flow_count", "i4", WINDOW_COUNT),
        ("failed_count", "i4", WINDOW_COUNT),
        ("peer_count", "i4", WINDOW_COUNT),
        ("port_count", "i4", WINDOW_COUNT),
        ("gap_square_sum", "i8", WINDOW_COUNT),
        ("gap_sum", "i4", WINDOW_COUNT),
    ]
)
FLOW_DTYPE = np.dtype(
    [
        ("time_ms", "i8"),
        ("entry_index", "i4", KEY_TYPE_COUNT),
        ("gap_to_next", "i4", SIDE_COUNT),
        ("is_failed", "i8"),
    ]
)


@compile_helper
def _get_bucket_index(buckets: NDArray, key: np.uint64, salt: np.uint64) -> np.uint64:
    return ((key * salt) >> np.uint64(32)) & np.uint64(len(buckets) - 1)


@compile_helper
def _find_or_insert_entry(
    entries: NDArray, buckets: NDArray, state: NDArray, key: np.uint64, salt: np.uint64
) -> int:
    bucket = _get_bucket_index(buckets, key, salt)
    index = buckets[bucket]
    while index and entries[index].key != key:
        index = entries[index].next_entry
    if not index:
        index = state[FREE_LIST_HEAD]
        if index:
            state[FREE_LIST_HEAD] = entries[index].next_entry
        else:
            state[ALLOCATED_COUNT] += 1
            index = state[ALLOCATED_COUNT]
        entries[index].key = key
        entries[index].next_entry = buckets[bucket]
        buckets[bucket] = index
    return index


@compile_helper
def _remove_entry(
    entries: NDArray, buckets: NDArray, state: NDArray, index: int, salt: np.uint64
) -> None:
    """Unlink the entry at `index` from its bucket, and push it on the free list."""
    bucket = _get_bucket_index(buckets, entries[index].key, salt)
    previous = buckets[bucket]
    if previous == index:
        buckets[bucket] = entries[index].next_entry
    else:
        while entries[previous].next_entry != index:
            previous = entries[previous].next_entry
        entries[previous].next_entry = entries[index].next_entry
    entries[index].next_entry = state[FREE_LIST_HEAD]
    state[FREE_LIST_HEAD] = index


@compile_helper
def _update_counts(entries: NDArray, flow: np.void, window: int, delta: int) -> None:
    """Add `flow` to `window` if `delta` is 1, or remove it if `delta` is -1."""
    for key_type in range(KEY_TYPE_COUNT):
        entries[flow["entry_index"][key_type]].flow_count[window] += delta
    # A distinct count changes when a flow count rises to 1 or falls to 0.
    boundary = max(delta, 0)
    peer_delta = delta * (entries[flow["entry_index"][PAIR]].flow_count[window] == boundary)
    for side in (SRC, DST):
        host = entries[flow["entry_index"][side]]
        host_port = entries[flow["entry_index"][SRC_AND_PORT + side]]
        host.failed_count[window] += delta * flow["is_failed"]
        host.peer_count[window] += peer_delta
        host.port_count[window] += delta * (host_port.flow_count[window] == boundary)


@compile_helper
def _compute_regularity(entry: np.void, window: int) -> float:
    """Return mean / (mean + standard deviation) of the inter-arrival gaps; 1 is periodic."""
    flow_count = entry["flow_count"][window]
    if flow_count < MIN_FLOWS_FOR_REGULARITY or not entry["gap_sum"][window]:
        return 0.0
    gap_count = flow_count - 1
    mean = entry["gap_sum"][window] / gap_count
    variance = max(entry["gap_square_sum"][window] / gap_count - mean * mean, 0.0)
    return mean / (mean + np.sqrt(variance))


@compile_kernel(error_model="numpy")
def advance_windows(
    entries: NDArray,
    buckets: NDArray,
    ring: NDArray,
    state: NDArray,
    salt: np.uint64,
    window_lengths_ms: NDArray,
    times_ms: NDArray,
    keys: NDArray,
    is_failed: NDArray,
    out: NDArray,
) -> None:
    """Add flows to the windows, and write each flow's statistics to `out`.

    `times_ms` and `is_failed` have shape (n_flows,), with times ascending. `keys` has shape
    (KEY_TYPE_COUNT, n_flows), and `out` (SIDE_COUNT, WINDOW_COUNT, STATISTIC_COUNT, n_flows).
    The lengths of `buckets` and `ring` are powers of two.
    """
    ring_mask = len(ring) - 1
    for i in range(len(times_ms)):
        now = times_ms[i]

        # Remove the flows that have expired, and the oldest flow if the ring is full.
        is_full = state[NEXT_SEQUENCE] - state[LONG_WINDOW] == len(ring)
        min_sequence = state[LONG_WINDOW] + is_full
        state[EVICTED_COUNT] += (
            is_full
            and ring[state[LONG_WINDOW] & ring_mask].time_ms > now - window_lengths_ms[LONG_WINDOW]
        )
        for window in range(WINDOW_COUNT):
            while state[window] < state[NEXT_SEQUENCE]:
                oldest = ring[state[window] & ring_mask]
                window_start = now - window_lengths_ms[window]
                if oldest.time_ms > window_start and state[window] >= min_sequence:
                    break
                state[window] += 1
                _update_counts(entries, oldest, window, -1)
                for side in (SRC, DST):
                    gap_entry = entries[oldest.entry_index[PAIR_AND_PORT - side]]
                    if gap_entry.flow_count[window]:
                        gap = np.int64(oldest.gap_to_next[side])
                        gap_entry.gap_sum[window] -= gap
                        gap_entry.gap_square_sum[window] -= gap * gap
                if window == LONG_WINDOW:
                    for key_type in range(KEY_TYPE_COUNT):
                        if not entries[oldest.entry_index[key_type]].flow_count[LONG_WINDOW]:
                            _remove_entry(
                                entries, buckets, state, oldest.entry_index[key_type], salt
                            )

        # Append the new flow.
        ring_index = state[NEXT_SEQUENCE] & ring_mask
        state[NEXT_SEQUENCE] += 1
        flow = ring[ring_index]
        flow.time_ms = now
        flow.is_failed = is_failed[i]
        for key_type in range(KEY_TYPE_COUNT):
            flow.entry_index[key_type] = _find_or_insert_entry(
                entries, buckets, state, keys[key_type, i], salt
            )
        for window in range(WINDOW_COUNT):
            _update_counts(entries, flow, window, 1)

        # Add its inter-arrival gaps, and write its statistics.
        for side in (SRC, DST):
            host = entries[flow.entry_index[side]]
            gap_entry = entries[flow.entry_index[PAIR_AND_PORT - side]]
            for window in range(WINDOW_COUNT):
                if gap_entry.flow_count[window] > 1:
                    previous_flow = ring[gap_entry.last_flow_index]
                    gap = now - previous_flow.time_ms
                    previous_flow.gap_to_next[side] = gap
                    gap_entry.gap_sum[window] += gap
                    gap_entry.gap_square_sum[window] += gap * gap
                flow_count = host.flow_count[window]
                out[side, window, FLOWS, i] = flow_count
                out[side, window, PEERS, i] = host.peer_count[window]
                out[side, window, PORTS, i] = host.port_count[window]
                out[side, window, FAILED_FRACTION, i] = host.failed_count[window] / flow_count
                out[side, window, REGULARITY, i] = _compute_regularity(gap_entry, window)
            gap_entry.last_flow_index = ring_index
