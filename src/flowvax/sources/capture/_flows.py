"""The flow table kernel: a chained hash table finds flows, and a timer wheel expires them.

Whether a packet belongs to a flow depends only on their own timestamps. The wheel runs on the
monotonic `elapsed` clock, one tick per second, and decides only when a flow leaves the table.

`flows`, `sides` and `links` are indexed by row. `links` holds the previous and next row of one
circular list per wheel slot. Rows below WHEEL_SLOTS are the heads of those lists, so flows start
at row WHEEL_SLOTS. Row 0 also means "no flow", and stays zeroed in `flows` and `sides`.
"""

import numpy as np
from numpy.typing import NDArray

from flowvax.schema.protocols import ACK, FIN, RST, SYN, TCP, UDP
from flowvax.sources.capture import records
from flowvax.sources.capture._jit import helper, kernel
from flowvax.sources.capture.limits import MAX_IDLE_SECONDS
from flowvax.sources.capture.ports import INTERACTIVE_SESSION, PORT_ROLES, TCP_SERVER, UDP_SERVER
from flowvax.sources.capture.records import (
    SECOND,
    SENT_BARE_ACK,
    SENT_DATA,
    SENT_FIN,
    SENT_PACKET,
    SENT_RST,
    SENT_SYN,
    WHEEL_SLOTS,
)
from flowvax.sources.community_id import IPV4_MAPPED_PREFIX

_NEVER = 1 << 62
_CLOCK_RESET_THRESHOLD = 10 * SECOND
_SENT_FIN_OR_RST = SENT_FIN | SENT_RST
# The columns of `links`.
_PREVIOUS = 0
_NEXT = 1


# The clock and the timer wheel


@helper
def _update_clock(table: np.void, now: int) -> None:
    """Follow the latest packet time.

    The clock is set back only after all packets have been at least _CLOCK_RESET_THRESHOLD behind
    it for longer than that threshold.
    """
    step = now - table["clock"]
    if step > 0:
        table["elapsed"] += min(step, WHEEL_SLOTS * SECOND)
        table["clock"] = now
    if step > -_CLOCK_RESET_THRESHOLD:
        table["behind_since"] = _NEVER
    elif now < table["behind_since"]:
        table["behind_since"] = now
    elif now - table["behind_since"] > _CLOCK_RESET_THRESHOLD:
        table["clock"] = now
        table["behind_since"] = _NEVER


@helper
def _unlink_row(links: NDArray, row: int) -> None:
    previous_row = links[row, _PREVIOUS]
    next_row = links[row, _NEXT]
    links[previous_row, _NEXT] = next_row
    links[next_row, _PREVIOUS] = previous_row


@helper
def _schedule_expiry(table: np.void, links: NDArray, flow: np.void, row: int) -> None:
    """Move `flow` to the tail of the wheel slot for its expiry."""
    _unlink_row(links, row)
    tick = flow["expiry"] // SECOND
    head = tick & (WHEEL_SLOTS - 1)
    tail = links[head, _PREVIOUS]
    links[row, _PREVIOUS] = tail
    links[row, _NEXT] = head
    links[tail, _NEXT] = row
    links[head, _PREVIOUS] = row
    flow["scheduled_tick"] = tick
    table["next_tick"] = min(table["next_tick"], tick)


@helper
def _find_next_expiring_flow(table: np.void, links: NDArray, flows: NDArray, end_tick: int) -> int:
    """Return the row of the flow that expires first, or 0 if none expires before `end_tick`."""
    while table["open_count"] and table["next_tick"] < end_tick:
        row = np.int64(links[table["next_tick"] & (WHEEL_SLOTS - 1), _NEXT])
        if row < WHEEL_SLOTS:  # the slot is empty
            table["next_tick"] += 1
        elif flows[row]["expiry"] // SECOND > table["next_tick"]:  # later packets postponed it
            _schedule_expiry(table, links, flows[row], row)
        else:
            return row
    return 0


# The hash table


@helper
def _hash_word(word: int, seed: NDArray, seed_index: int) -> int:
    """Compute one term of pair-multiply-shift, a universal hash that resists crafted collisions."""
    low = word & 0xFFFFFFFF
    high = word >> 32 & 0xFFFFFFFF
    return (seed[seed_index] + low) * (seed[seed_index + 1] + high)


@helper
def _make_flow_key(packet: np.void) -> tuple[tuple[int, int, int, int, int], int]:
    """Return the key of the packet's flow, and which endpoint, 0 or 1, sent `packet`.

    The key is the first five fields of FLOW. It is equal for both directions of a flow.
    """
    src_high = packet["src_high"]
    src_low = packet["src_low"]
    src_port = np.int64(packet["src_port"])
    dst_high = packet["dst_high"]
    dst_low = packet["dst_low"]
    dst_port = np.int64(packet["dst_port"])
    is_src_greater = src_low > dst_low or (src_low == dst_low and src_port > dst_port)
    is_src_greater = src_high > dst_high or (src_high == dst_high and is_src_greater)
    protocol_bits = packet["kind"] << 40 | packet["protocol"] << 32
    if is_src_greater and packet["kind"] == records.KIND_BIDIRECTIONAL:
        return (dst_high, dst_low, src_high, src_low, protocol_bits | dst_port << 16 | src_port), 1
    return (src_high, src_low, dst_high, dst_low, protocol_bits | src_port << 16 | dst_port), 0


@helper
def _find_flow(
    flows: NDArray, buckets: NDArray, seed: NDArray, key: tuple[int, int, int, int, int]
) -> tuple[int, int]:
    """Return the row of the flow with `key`, or 0 if there is none, and the key's bucket."""
    address0_high, address0_low, address1_high, address1_low, transport_key = key
    total = _hash_word(address0_high, seed, 0) + _hash_word(address0_low, seed, 2)
    total += _hash_word(transport_key, seed, 4)
    total += _hash_word(address1_high, seed, 6) + _hash_word(address1_low, seed, 8)
    bucket = (total ^ total >> 32) * (seed[10] | 1) >> 32 & (len(buckets) - 1)
    row = np.int64(buckets[bucket])
    while row:
        flow = flows[row]
        difference = flow["transport_key"] ^ transport_key
        difference |= flow["address0_low"] ^ address0_low
        difference |= flow["address1_low"] ^ address1_low
        difference |= flow["address0_high"] ^ address0_high
        difference |= flow["address1_high"] ^ address1_high
        if not difference:
            break
        row = np.int64(flow["next_row"])
    return row, bucket


@helper
def _insert_flow(
    table: np.void,
    flows: NDArray,
    sides: NDArray,
    links: NDArray,
    buckets: NDArray,
    bucket: int,
    key: tuple[int, int, int, int, int],
) -> int:
    """Insert an empty, unscheduled flow with `key`, and return its row.

    Freed rows are reused first, so that memory pages are touched only when they are needed.
    """
    row = table["free_list"]
    if row:
        table["free_list"] = flows[row]["next_row"]
    else:
        row = table["first_unused_row"]
        table["first_unused_row"] += 1
    if table["open_count"] == 0:
        table["next_tick"] = _NEVER
    table["open_count"] += 1
    flows[row] = flows[0]
    sides[row, 0] = sides[row, 1] = sides[0, 0]
    links[row, _PREVIOUS] = links[row, _NEXT] = row

    flow = flows[row]
    flow["address0_high"] = key[0]
    flow["address0_low"] = key[1]
    flow["address1_high"] = key[2]
    flow["address1_low"] = key[3]
    flow["transport_key"] = key[4]
    flow["scheduled_tick"] = _NEVER
    flow["bucket"] = bucket
    flow["next_row"] = buckets[bucket]
    buckets[bucket] = row
    return row


@helper
def _remove_flow(
    table: np.void, flows: NDArray, links: NDArray, buckets: NDArray, row: int
) -> None:
    """Remove a flow from the wheel and from its hash chain, and put its row on the free list."""
    flow = flows[row]
    _unlink_row(links, row)
    previous_row = buckets[flow["bucket"]]
    if previous_row == row:
        buckets[flow["bucket"]] = flow["next_row"]
    else:
        while flows[previous_row]["next_row"] != row:
            previous_row = flows[previous_row]["next_row"]
        flows[previous_row]["next_row"] = flow["next_row"]
    flow["next_row"] = table["free_list"]
    table["free_list"] = row
    table["open_count"] -= 1


# Flow state. `sender` and `receiver` are the SIDE records of the current packet's endpoints.


@helper
def _is_sent_by_originator(packet: np.void) -> bool:
    """Whether the sender of a flow's earliest packet appears to have opened the flow."""
    protocol = packet["protocol"]
    src_port = packet["src_port"]
    dst_port = packet["dst_port"]
    if packet["flags"] & SYN:
        return not packet["flags"] & ACK
    server_role = 0
    if protocol == TCP:
        server_role = TCP_SERVER
    elif protocol == UDP:
        server_role = UDP_SERVER
    # ff00::/8, or 224.0.0.0/3, which includes the broadcast address
    is_multicast = (
        packet["dst_high"] >> 56 == -1 or packet["dst_low"] >> 29 == IPV4_MAPPED_PREFIX << 3 | 7
    )
    if is_multicast or not PORT_ROLES[src_port] & server_role:
        return True
    return (PORT_ROLES[dst_port] & server_role) != 0 and (protocol == UDP or src_port >= dst_port)


@helper
def _is_new_connection(packet: np.void, sender: np.void, receiver: np.void) -> bool:
    """Whether `packet` is a SYN that starts another connection between the same endpoints."""
    if not packet["flags"] & SYN or (packet["flags"] & ACK and receiver["history"]):
        return False
    has_ended = ((sender["history"] | receiver["history"]) & _SENT_FIN_OR_RST) != 0
    return has_ended or np.int32(packet["seq"]) != sender["initial_seq"]


@helper
def _update_statistics(sender: np.void, packet: np.void, now: int) -> None:
    size = packet["ip_length"]
    if sender["packet_count"] == 0:
        sender["first_time"] = sender["last_time"] = now
        sender["size_min"] = size
    first_time = sender["first_time"]
    last_time = sender["last_time"]
    gap = max(0, max(now - last_time, first_time - now))  # packets may be out of order
    sender["first_time"] = min(first_time, now)
    sender["last_time"] = max(last_time, now)
    sender["gap_max"] = max(sender["gap_max"], gap)
    sender["gap_square_sum"] += np.float64(gap) * gap
    sender["size_min"] = min(sender["size_min"], size)
    sender["size_max"] = max(sender["size_max"], size)
    sender["size_square_sum"] += np.float64(size) * size
    sender["packet_count"] += 1
    sender["ip_bytes"] += size
    sender["payload_bytes"] += packet["payload_length"]


@helper
def _update_tcp_state(flow: np.void, sender: np.void, receiver: np.void, packet: np.void) -> None:
    flags = packet["flags"]
    payload_length = packet["payload_length"]
    history = sender["history"]
    payload_seq = packet["seq"] + (flags >> 1 & 1)  # a SYN takes one sequence number
    if not history:
        sender["initial_seq"] = payload_seq - 1
        sender["next_seq"] = payload_seq
    if not receiver["history"] and flags & ACK:
        receiver["initial_seq"] = packet["ack"] - 1
    if payload_length and not flags & RST:
        history |= SENT_DATA
        # The difference is taken in 32 bits, because sequence numbers wrap around.
        advance = np.int32(payload_seq + payload_length - sender["next_seq"])
        if advance > 0:
            sender["sequence_bytes"] += advance
            sender["next_seq"] = payload_seq + payload_length
    if flags & SYN:
        history |= SENT_SYN
    if flags & RST:
        history |= SENT_RST
    if not history & SENT_RST:
        if flags & FIN:
            history |= SENT_FIN
        elif flags & (SYN | ACK) == ACK and not payload_length:
            history |= SENT_BARE_ACK
    sender["history"] = history | SENT_PACKET
    sender["flags"] |= flags
    flow["fin_count"] += flags & 1
    flow["syn_count"] += flags >> 1 & 1
    flow["rst_count"] += flags >> 2 & 1
    flow["psh_count"] += flags >> 3 & 1
    flow["ack_count"] += flags >> 4 & 1
    flow["urg_count"] += flags >> 5 & 1


@helper
def _update_tcp_deadline(
    table: np.void, flow: np.void, originator: np.void, responder: np.void, now: int
) -> None:
    if flow["is_closing"]:
        return
    src_history = originator["history"]
    dst_history = responder["history"]
    combined_history = src_history | dst_history
    if (
        combined_history & SENT_RST
        or src_history & dst_history & SENT_FIN
        or (combined_history & SENT_FIN and not (src_history and dst_history))  # one side is silent
    ):
        flow["is_closing"] = 1
        flow["deadline"] = now + table["linger_timeout"]
    elif src_history & SENT_SYN and not dst_history & (SENT_SYN | SENT_DATA | SENT_FIN):
        flow["deadline"] = flow["start_time"] + table["linger_timeout"]  # an unanswered SYN
    else:
        server_port = flow["transport_key"] >> (16 if flow["originator"] else 0) & 0xFFFF
        is_session = dst_history & SENT_SYN and PORT_ROLES[server_port] & INTERACTIVE_SESSION
        timeout = table["session_idle_timeout"] if is_session else table["tcp_idle_timeout"]
        flow["deadline"] = flow["last_time"] + timeout


@helper
def _reset_statistics(flow: np.void, sides: NDArray, row: int, now: int) -> None:
    """Start a flow's next record after an active timeout, keeping its connection state."""
    flow["start_time"] = flow["last_time"] = now
    flow["fin_count"] = flow["syn_count"] = flow["rst_count"] = 0
    flow["psh_count"] = flow["ack_count"] = flow["urg_count"] = 0
    for endpoint in range(2):
        side = sides[row, endpoint]
        history = side["history"]
        initial_seq = side["initial_seq"]
        next_seq = side["next_seq"]
        sides[row, endpoint] = sides[0, 0]
        side["history"] = history
        side["initial_seq"] = initial_seq
        side["next_seq"] = next_seq


@helper
def _update_flow(
    table: np.void, flow: np.void, flow_sides: NDArray, endpoint: int, packet: np.void, now: int
) -> None:
    """Add `packet`, which `endpoint` sent, to `flow` and its two `flow_sides`."""
    sender = flow_sides[endpoint]
    receiver = flow_sides[1 - endpoint]
    combined_history = sender["history"] | receiver["history"]
    # The first SYN determines the originator. Until there is one, the earliest packet does.
    if not combined_history & SENT_SYN and (
        not combined_history or now < flow["start_time"] or packet["flags"] & SYN
    ):
        flow["originator"] = endpoint if _is_sent_by_originator(packet) else 1 - endpoint
    flow["start_time"] = min(flow["start_time"], now)
    # The duration stops once both sides have closed, so it excludes the final ACK.
    if not (sender["history"] & _SENT_FIN_OR_RST and receiver["history"] & _SENT_FIN_OR_RST):
        flow["last_time"] = max(flow["last_time"], now)
    _update_statistics(sender, packet, now)
    if packet["protocol"] == TCP:
        _update_tcp_state(flow, sender, receiver, packet)
        originator = flow_sides[flow["originator"]]
        responder = flow_sides[1 - flow["originator"]]
        _update_tcp_deadline(table, flow, originator, responder, now)
    else:
        sender["history"] = SENT_PACKET
        sender["sequence_bytes"] = sender["payload_bytes"]
        flow["deadline"] = flow["last_time"] + table["idle_timeout"]
    time_to_live = min(max(0, flow["deadline"] - now), MAX_IDLE_SECONDS * SECOND)
    flow["expiry"] = table["elapsed"] + time_to_live


@kernel
def add_packets(
    packets: NDArray,
    packet_index: int,
    table_state: NDArray,
    flows: NDArray,
    sides: NDArray,
    links: NDArray,
    buckets: NDArray,
    hash_seed: NDArray,
    finished_flows: NDArray,
    finished_sides: NDArray,
) -> int:
    """Add `packets[packet_index:]` to the flow table until `finished_flows` is full.

    Each iteration either adds the current packet, or finishes one flow and retries the packet.
    `finished_sides` gets the originator's side first. Returns the index of the first packet that
    was not added.
    """
    table = table_state[0]
    while packet_index < len(packets) and table["finished_count"] < len(finished_flows):
        packet = packets[packet_index]
        now = table["clock"] if packet["time"] == records.NO_TIMESTAMP else packet["time"]
        _update_clock(table, now)
        end_tick = table["elapsed"] // SECOND
        end_reason = records.END_IDLE
        if packet["kind"] == records.KIND_END_OF_INPUT:
            end_tick = _NEVER
            end_reason = records.END_OF_INPUT

        row = _find_next_expiring_flow(table, links, flows, end_tick)
        if not row:
            if packet["kind"] >= records.KIND_CLOCK_ONLY:
                packet_index += 1
                continue
            key, endpoint = _make_flow_key(packet)
            row, bucket = _find_flow(flows, buckets, hash_seed, key)
            if not row and table["open_count"] < table["max_flows"]:
                row = _insert_flow(table, flows, sides, links, buckets, bucket, key)
                flow = flows[row]
                flow["start_time"] = flow["last_time"] = flow["deadline"] = now
                flow["has_timestamps"] = packet["time"] != records.NO_TIMESTAMP
            flow = flows[row]
            if not row:  # the table is full
                row = _find_next_expiring_flow(table, links, flows, _NEVER)
                end_reason = records.END_EVICTED
            elif not flow["start_time"] - table["idle_timeout"] <= now <= flow["deadline"]:
                end_reason = records.END_IDLE
            elif (
                now >= flow["start_time"]
                and sides[row, 0]["history"] | sides[row, 1]["history"]
                and _is_new_connection(packet, sides[row, endpoint], sides[row, 1 - endpoint])
            ):
                end_reason = records.END_REOPENED
            elif now - flow["start_time"] >= table["active_timeout"] and not flow["is_closing"]:
                end_reason = records.END_ACTIVE
            else:
                _update_flow(table, flow, sides[row], endpoint, packet, now)
                # A later expiry is rescheduled only when the wheel reaches the current slot.
                if flow["expiry"] // SECOND < flow["scheduled_tick"]:
                    _schedule_expiry(table, links, flow, row)
                packet_index += 1
                continue

        flow = flows[row]
        is_closed = flow["is_closing"] and end_reason != records.END_EVICTED
        flow["end_reason"] = records.END_CLOSED if is_closed else end_reason
        output_index = table["finished_count"]
        originator_side = sides[row, flow["originator"]]
        responder_side = sides[row, 1 - flow["originator"]]
        finished_flows[output_index] = flow
        finished_sides[output_index, 0] = originator_side
        finished_sides[output_index, 1] = responder_side
        table["finished_count"] += 1
        if end_reason == records.END_ACTIVE:
            _reset_statistics(flow, sides, row, now)
        else:
            _remove_flow(table, flows, links, buckets, row)
    return packet_index
