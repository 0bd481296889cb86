"""Intervals for the columns of a CICFlowMeter row, over every way of spending some amounts."""

from copy import replace

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.intervals import (
    Interval,
    compute_hull,
    make_interval,
    select_intervals,
    to_interval,
)
from flowvax.adversarial.packets.cic.flow import (
    BULK_SUFFIXES,
    IDLE_MICROSECONDS,
    MIN_BULK_PACKETS,
    MIN_ROUNDED_MICROSECONDS,
    TIME_ROUNDING_ERROR,
    Flow,
)
from flowvax.adversarial.packets.model import TCP_HEADER_BYTES, AdditionBounds
from flowvax.schema.profiles.cic import MAX_TCP_HEADER_BYTES

# The original meter counts the padding of a short Ethernet frame as payload.
_MAX_TCP_PADDING_BYTES = 6
_MAX_NON_TCP_PADDING_BYTES = 18
_ADDED_FLAG_COLUMNS = (
    "fwd_psh_flags",
    "fwd_urg_flags",
    *(f"{flag}_flag_count" for flag in ("psh", "ack", "urg", "cwr", "ece")),
)


def bound_flow(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    """Bound every column that can change when `flow` gains amounts within `added`."""
    # Only a packet that is shorter than the padding gains any.
    max_padding = np.where(flow.is_tcp, _MAX_TCP_PADDING_BYTES, _MAX_NON_TCP_PADDING_BYTES)
    has_long_packet = added.is_appended & (added.payload.low >= max_padding * added.count.high)
    padding = max_padding * (added.count.high - has_long_packet) * ~flow.is_corrected
    added = replace(added, payload=added.payload + make_interval(0, padding))
    return {
        **_bound_sizes(flow, added),
        **_bound_headers(flow, added),
        **_bound_times(flow, added),
        **_bound_idle_periods(flow, added),
        **_bound_bulk_transfers(flow, added),
    }


def _bound_sizes(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    old = flow.columns
    sizes = flow.read_sizes()
    fwd_count = flow.fwd_count + added.count
    count = flow.count + added.count
    increase = added.payload
    if added.is_appended:
        forward = flow.read_forward_sizes().bound_appended_values(added.count, increase)
        both = sizes.bound_appended_values(added.count, increase)
    else:
        forward = flow.read_forward_sizes().bound_columns(added.count, increase)
        # Payload that is appended to a repeated first packet counts twice.
        increase = make_interval(increase, increase * (1 + sizes.count - flow.count))
        both = sizes.bound_columns(added.count, increase)

    ratio = flow.bwd_count / fwd_count.clip_below(1)
    ratio = select_intervals(flow.is_corrected, ratio, ratio.map_ends(np.floor))
    subflows = {
        name: select_intervals(flow.is_corrected, (total / count).map_ends(np.floor), total)
        for name, total in flow.get_subflow_totals(added.count, added.payload).items()
    }
    data_count = old["fwd_act_data_packets"]
    max_data_count = data_count + added.count.high if added.is_appended else fwd_count.high
    return {
        **forward,
        **both,
        **subflows,
        "total_fwd_packets": fwd_count,
        "total_length_fwd_packets": flow.fwd_bytes + added.payload,
        "fwd_segment_size_avg": forward["fwd_packet_length_mean"],
        "packet_length_variance": both["packet_length_std"].map_ends(np.square),
        "down_up_ratio": make_interval(ratio.low * (fwd_count.low > 0), ratio),
        "average_packet_size": (sizes.total + increase) / count,
        "fwd_act_data_packets": make_interval(
            data_count, np.minimum(data_count + added.payload.high, max_data_count)
        ),
    }


def _bound_headers(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    old = flow.columns
    min_size = old["fwd_segment_size_min"]
    # For other protocols, the original meter repeats the header size of an earlier TCP packet.
    size = make_interval(
        np.minimum(min_size, TCP_HEADER_BYTES * flow.is_tcp).clip(0), MAX_TCP_HEADER_BYTES
    )
    new_min_size = compute_hull(min_size, np.where(flow.fwd_count > 0, size.low, np.nan))
    flagged_count = make_interval(0, added.count.high * (flow.is_tcp & flow.is_corrected))
    return {
        **{name: old[name] + size * added.count for name in flow.header_length_names},
        **{name: old[name] + flagged_count for name in _ADDED_FLAG_COLUMNS},
        "fwd_segment_size_min": select_intervals(added.count.high > 0, new_min_size, min_size),
    }


def _get_rounding_margin(duration: NDArray) -> NDArray:
    """Return the largest error that rounding causes in a time, before and after the addition."""
    return 2 * TIME_ROUNDING_ERROR * duration * (duration >= MIN_ROUNDED_MICROSECONDS)


def _bound_times(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    duration = flow.duration + added.microseconds
    bound_gaps = _bound_appended_gaps if added.is_appended else _bound_inserted_gaps
    gaps = bound_gaps(flow, added)
    margin = _get_rounding_margin(duration.high) * ~flow.is_corrected
    for name, interval in gaps.items():
        # Only the forward gaps are computed from a difference of rounded times.
        max_margin = interval.high.clip(0) * (
            1 if name.startswith("fwd") else 4 * TIME_ROUNDING_ERROR
        )
        gaps[name] = interval.add_margin(np.minimum(margin, max_margin))
    tcp_delay = make_interval(0, added.microseconds.high * flow.is_tcp)
    return {
        **gaps,
        **flow.compute_rates(added.count, added.payload, duration),
        "flow_duration": duration,
        "total_tcp_flow_time": flow.columns["total_tcp_flow_time"] + tcp_delay,
    }


def _bound_appended_gaps(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    forward = flow.read_direction_gaps("fwd")
    backward = flow.read_direction_gaps("bwd")
    reply_time = (flow.duration - forward.total).clip(0)
    # If the replies span the whole flow, it may start with one, and part of that time is earlier.
    may_start_with_reply = backward.total >= flow.duration
    increase = make_interval(reply_time * ~may_start_with_reply, reply_time) + added.microseconds
    forward_gaps = forward.bound_appended_values(added.count, increase)
    return {
        **flow.read_gaps().bound_appended_values(added.count, added.microseconds),
        **{
            name: select_intervals(flow.fwd_count > 0, interval, np.nan)
            for name, interval in forward_gaps.items()
        },
        "fwd_iat_total": forward.total + increase,
        **{
            name: to_interval(flow.columns[name])
            for name in (*backward.to_columns(), "bwd_iat_total")
        },
    }


def _bound_inserted_gaps(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    delay = added.microseconds
    forward = flow.read_direction_gaps("fwd")
    backward = flow.read_direction_gaps("bwd")
    # Added packets can extend the forward direction to the end of the flow.
    extension = (flow.duration - forward.total).clip(0) * (added.count.high > 0)
    forward_increase = make_interval(0, extension + delay.high)
    forward_count = (flow.fwd_count + added.count - 1).clip_below(0) - forward.count
    backward_increase = make_interval(0, delay.high * (flow.bwd_count > 1))
    return {
        **flow.read_gaps().bound_columns(added.count, delay, can_split=True),
        **forward.bound_columns(forward_count, forward_increase, can_split=True),
        **backward.bound_columns(to_interval(0.0), backward_increase),
        "fwd_iat_total": forward.total + forward_increase,
        "bwd_iat_total": backward.total + backward_increase,
    }


def _bound_idle_periods(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    old = flow.columns
    delay = added.microseconds.high
    longest_gap = old["flow_iat_max"] + delay
    can_change = (delay if added.is_appended else longest_gap) > IDLE_MICROSECONDS
    margin = _get_rounding_margin(flow.duration + delay)
    intervals = {}
    for prefix, longest in (("idle", longest_gap), ("active", flow.duration + delay)):
        for statistic in ("mean", "std", "min", "max"):
            name = f"{prefix}_{statistic}"
            changed = compute_hull(old[name], make_interval(0, longest + margin))
            is_known = ~can_change & ~np.isnan(longest)
            intervals[name] = select_intervals(is_known, old[name], changed)
    return intervals


def _bound_bulk_transfers(flow: Flow, added: AdditionBounds) -> dict[str, Interval]:
    """Any transfer can be split or removed. A new one needs enough forward packets."""
    old = flow.columns
    fwd_count = flow.fwd_count + added.count.high
    limits = {
        "fwd": (
            flow.is_corrected & ~(fwd_count < MIN_BULK_PACKETS),
            flow.fwd_bytes + added.payload.high,
            fwd_count,
        ),
        "bwd": (
            (old["bwd_packets_bulk_avg"] != 0) & (not added.is_appended),
            flow.bwd_bytes,
            flow.bwd_count,
        ),
    }
    intervals = {}
    for direction, (can_change, max_bytes, max_count) in limits.items():
        # A transfer takes at least a microsecond, or has the rate 0.
        ranges = [make_interval(0, high) for high in (max_bytes, max_count, max_bytes * 1e6)]
        for suffix, interval in zip(BULK_SUFFIXES, ranges, strict=True):
            name = f"{direction}_{suffix}"
            intervals[name] = select_intervals(can_change, interval, old[name])
    return intervals
