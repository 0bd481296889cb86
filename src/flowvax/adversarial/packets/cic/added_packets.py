"""The columns of a CICFlowMeter row after packets are added at the end of its flow."""

from copy import replace

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.dimensions import ShapeDimension
from flowvax.adversarial.packets.cic.flow import (
    BULK_SUFFIXES,
    IDLE_MICROSECONDS,
    MIN_BULK_PACKETS,
    TIME_ROUNDING_ERROR,
    Flow,
)
from flowvax.adversarial.packets.model import ADDED_POSITION, TCP_HEADER_BYTES, AddedPackets
from flowvax.adversarial.packets.statistics import Statistics
from flowvax.schema.profiles.cic import MAX_TCP_HEADER_BYTES

# The added packets have the flow's shortest header at 0, and otherwise one of these sizes.
_HEADER_SIZES = np.array([np.nan, TCP_HEADER_BYTES, 32, 40, MAX_TCP_HEADER_BYTES])
HEADER_SIZE = ShapeDimension("added_header_size", len(_HEADER_SIZES) - 1)

_MAX_BULK_GAP_MICROSECONDS = 1e6


def append_packets(flow: Flow, added: AddedPackets) -> dict[str, NDArray]:
    """Return the columns that change when `added` is appended to `flow`."""
    added = replace(added, seconds=np.minimum(added.seconds, flow.max_added_microseconds / 1e6))
    return {
        **_add_sizes(flow, added),
        **_add_headers(flow, added),
        **_add_gaps(flow, added),
        **_add_idle_periods(flow, added),
        **_add_bulk_transfer(flow, added),
    }


def _add_sizes(flow: Flow, added: AddedPackets) -> dict[str, NDArray]:
    sizes = added.sizes
    forward = flow.read_forward_sizes().add_split(sizes, added)
    both = flow.read_sizes().add_split(sizes, added)
    data_count = (sizes.first > 0) + added.later_count * (sizes.other > 0)
    return {
        **flow.derive_size_columns(forward, both),
        "fwd_act_data_packets": flow.columns["fwd_act_data_packets"] + data_count,
    }


def _add_headers(flow: Flow, added: AddedPackets) -> dict[str, NDArray]:
    old = flow.columns
    min_size = old["fwd_segment_size_min"]
    size = _HEADER_SIZES[added.shapes[HEADER_SIZE.name].astype(int)]
    size = np.where(flow.is_tcp & ~np.isnan(size), size, min_size)
    # The shortest header is missing in some tables, and has overflowed in some rows.
    size = np.where((size >= 0) & (size <= MAX_TCP_HEADER_BYTES), size, old.transport_header_bytes)
    flagged_count = added.count * (flow.is_tcp & flow.is_corrected)
    return {
        **{name: old[name] + size * added.count for name in flow.header_length_names},
        "fwd_segment_size_min": np.where(flow.fwd_count > 0, np.minimum(min_size, size), size),
        "ack_flag_count": old["ack_flag_count"] + flagged_count * added.has_ack,
        "psh_flag_count": old["psh_flag_count"] + flagged_count * added.has_psh,
        "fwd_psh_flags": old["fwd_psh_flags"] + flagged_count * added.has_psh,
    }


def _add_gaps(flow: Flow, added: AddedPackets) -> dict[str, NDArray]:
    delays = added.delays
    duration = flow.duration + added.microseconds
    gaps = flow.read_gaps().reconcile_values()
    forward = flow.read_direction_gaps("fwd")
    # Without replies the total is the duration, which is never rounded.
    forward = replace(forward, total=np.where(flow.bwd_count == 0, gaps.total, forward.total))
    forward = forward.reconcile_values()
    # A flow starts with a forward packet, so the rest of its duration follows the last one.
    reply_time = (flow.duration - forward.total).clip(0)
    # Elsewhere, packets before the last replies would lengthen an unknown gap between replies.
    is_before_replies = (added.shapes[ADDED_POSITION.name] > 0) & (
        (flow.fwd_count == 1) | (flow.bwd_count == 1)
    )
    first_gap = reply_time * ~is_before_replies + delays.first
    forward = forward.add_values(first_gap, flow.fwd_count > 0)
    forward = forward.add_values(delays.other, added.later_count)
    rates = flow.compute_rates(added.count, added.payload, duration)
    tcp_time = flow.columns["total_tcp_flow_time"]
    return {
        **gaps.add_split(delays, added).to_columns(),
        **forward.to_columns(),
        **{name: np.where(duration > 0, rate, np.nan) for name, rate in rates.items()},
        "flow_duration": duration,
        "fwd_iat_total": forward.total,
        "total_tcp_flow_time": tcp_time + added.microseconds * flow.is_tcp,
    }


def _add_idle_periods(flow: Flow, added: AddedPackets) -> dict[str, NDArray]:
    """A long gap is an idle period, and ends an active one. The last active one is not counted."""
    old = flow.columns
    # The meter does not write the number of periods, so it is estimated from their mean length.
    cycle = old["idle_mean"] + old["active_mean"]
    estimate = np.floor(flow.duration * (1 + TIME_ROUNDING_ERROR) / np.maximum(cycle, 1))
    idle_count = np.where(cycle > 0, np.maximum(estimate, 1 + (old["idle_std"] > 0)), 0)
    active_count = np.where(old["active_max"] > 0, idle_count, 0)
    idle = Statistics.read_columns(old, "idle", idle_count)
    active = Statistics.read_columns(old, "active", active_count)
    last_active = (flow.duration - idle.total - active.total).clip(0).round()

    # The first delay is the longest, so it is an idle period if any is.
    delays = added.delays
    is_idle = delays.first > IDLE_MICROSECONDS
    later_idle_count = added.later_count * (delays.other > IDLE_MICROSECONDS)
    idle = idle.add_values(delays.first, is_idle).add_values(delays.other, later_idle_count)
    active = active.add_values(last_active, is_idle & (last_active >= old["flow_iat_min"].clip(1)))
    columns = idle.to_columns() | active.to_columns()
    return {name: np.where(is_idle, values, np.nan) for name, values in columns.items()}


def _add_bulk_transfer(flow: Flow, added: AddedPackets) -> dict[str, NDArray]:
    """Count the added packets as a bulk transfer if they are the flow's first."""
    sizes = added.sizes
    gap = added.delays.other
    is_first_bulk = (
        flow.is_corrected
        & (flow.columns["fwd_packets_bulk_avg"] == 0)
        & (added.count >= MIN_BULK_PACKETS)
        & (sizes.other > 0)
        & (gap <= _MAX_BULK_GAP_MICROSECONDS)
    )
    rate = np.where(gap > 0, np.floor(added.payload * 1e6 / (gap * added.later_count)), 0)
    return {
        f"fwd_{suffix}": np.where(is_first_bulk, values, np.nan)
        for suffix, values in zip(BULK_SUFFIXES, (added.payload, added.count, rate), strict=True)
    }
