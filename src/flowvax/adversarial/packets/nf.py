"""The packet model of the NF-* data sets, which nProbe wrote."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.intervals import (
    NON_NEGATIVE,
    Interval,
    make_interval,
    select_intervals,
    to_interval,
)
from flowvax.adversarial.packets.model import (
    ADDED_FLAGS,
    DELAY_SPREAD,
    DELAYED_FRACTION,
    MAX_TTL,
    PADDED_FRACTION,
    PAYLOAD_SPREAD,
    TTL_DIMENSION,
    WINDOW_DIMENSION,
    AddedPackets,
    AdditionBounds,
    ColumnArrays,
    PacketModel,
)
from flowvax.adversarial.packets.statistics import Statistics
from flowvax.schema.protocols import ACK

# Before version 3, most durations count down from 2**32 microseconds instead of up from zero.
_WRAPAROUND_MS = 2**32 // 1000
_MAX_WRAPPED_DURATION_MS = 600_000
_PSH = 0x08
_ADDABLE_FLAGS = 0xF8  # all but FIN, SYN and RST, which would change the connection state
_FLAG_COLUMNS = ("tcp_flags", "client_tcp_flags")
_LONGEST_COLUMNS = ("longest_flow_pkt", "max_ip_pkt_len")
_SHORTEST_COLUMNS = ("shortest_flow_pkt", "min_ip_pkt_len")
_GAP_SUFFIXES = ("avg", "stddev", "min", "max")
# Each column counts the packets above its first size, up to and including its second.
_SIZE_BINS = {
    f"num_pkts_{low or 'up'}_to_{high}_bytes": (low, high)
    for low, high in pairwise((0, 128, 256, 512, 1024, 1514))
}


class NfPacketModel(PacketModel):
    """Versions 1 to 3. The throughputs and the bytes per second cannot be derived from a row."""

    fixed_columns = (
        "l7_proto",
        "out_bytes",
        "out_pkts",
        "server_tcp_flags",
        "retransmitted_out_bytes",
        "retransmitted_out_pkts",
        "tcp_win_max_out",
        "icmp_type",
        "icmp_ipv4_type",
        "dns_query_type",
        "dns_ttl_answer",
        "ftp_command_ret_code",
    )
    header_columns = (
        (TTL_DIMENSION, ("min_ttl", "max_ttl")),
        (WINDOW_DIMENSION, ("tcp_win_max_in",)),
    )
    shape_dimensions = (
        PAYLOAD_SPREAD,
        DELAY_SPREAD,
        ADDED_FLAGS,
        PADDED_FRACTION,
        DELAYED_FRACTION,
    )
    end_time_column = "flow_end_milliseconds"
    reply_count_column = "out_pkts"
    steps_per_second = 1000

    def add_packets(self, old: ColumnArrays, added: AddedPackets) -> dict[str, NDArray]:
        first_size = added.sizes.first + old.header_bytes
        other_size = added.sizes.other + old.header_bytes
        last_size = np.where(added.later_count > 0, other_size, first_size)
        bins = {
            name: old[name]
            + ((low < first_size) & (first_size <= high))
            + ((low < other_size) & (other_size <= high)) * added.later_count
            for name, (low, high) in _SIZE_BINS.items()
        }
        flags = (ACK * added.has_ack + _PSH * added.has_psh) * old.is_tcp

        old_duration = _get_duration(old)
        duration = old_duration + (added.seconds * 1000).round()
        gaps = _read_gaps(old, "src_to_dst", "in")
        delays = added.delays
        gaps = gaps.add_values(old_duration - gaps.total + delays.first / 1000, added.count > 0)
        gaps = gaps.add_values(delays.other / 1000, added.later_count)
        added_bytes = added.payload + added.count * old.header_bytes
        size = old["in_bytes"] + added_bytes
        return {
            **bins,
            **{name: np.maximum(old[name], first_size) for name in _LONGEST_COLUMNS},
            **{name: np.minimum(old[name], last_size) for name in _SHORTEST_COLUMNS},
            **{name: _set_flags(old[name], flags) for name in _FLAG_COLUMNS},
            **{name: np.floor(values) for name, values in gaps.to_columns().items()},
            "in_pkts": old["in_pkts"] + added.count,
            "in_bytes": size,
            "src_to_dst_second_bytes": old["src_to_dst_second_bytes"] + added_bytes,
            "src_to_dst_avg_throughput": _update_throughput(
                old, "src_to_dst", "in", size, duration
            ),
            "flow_duration_milliseconds": _encode_duration(old, duration),
            "duration_in": duration,
        }

    def pad_packets(
        self, old: ColumnArrays, payload: NDArray, spread: NDArray
    ) -> dict[str, NDArray]:
        """Pad all source packets equally, in the rows that determine the resulting sizes."""
        count = old["in_pkts"]
        size = _get_uniform_size(old, "in")
        reply_size = np.where(old["out_pkts"] > 0, _get_uniform_size(old, "out"), np.inf)
        new_size = size + payload // count
        shortest = old["shortest_flow_pkt"]
        shortest = np.where(shortest < size, shortest, np.minimum(new_size, reply_size))
        new_size = np.where(np.isnan(shortest), np.nan, new_size)
        added_bytes = count * (new_size - size)
        bins = {
            name: old[name]
            + count * ((low < new_size) & (new_size <= high))
            - count * ((low < size) & (size <= high))
            for name, (low, high) in _SIZE_BINS.items()
        }
        columns = {
            **bins,
            **{name: np.maximum(old[name], new_size) for name in _LONGEST_COLUMNS},
            **{name: np.where(old[name] > 0, shortest, np.nan) for name in _SHORTEST_COLUMNS},
            "in_bytes": count * new_size,
            "retransmitted_in_bytes": old["retransmitted_in_pkts"] * new_size,
            "src_to_dst_second_bytes": old["src_to_dst_second_bytes"] + added_bytes,
            "src_to_dst_avg_throughput": _update_throughput(
                old, "src_to_dst", "in", count * new_size, old["duration_in"]
            ),
        }
        return {name: np.where(added_bytes > 0, values, np.nan) for name, values in columns.items()}

    def delay_packets(self, old: ColumnArrays, microseconds: NDArray) -> dict[str, NDArray]:
        """Lengthen all gaps by one factor. A flow of under a millisecond stays the same."""
        old_duration = _get_duration(old)
        duration = np.where(old_duration > 0, old_duration + microseconds / 1000, np.nan)
        columns = {"flow_duration_milliseconds": _encode_duration(old, duration)}
        for direction, side in (("src_to_dst", "in"), ("dst_to_src", "out")):
            gaps = _read_gaps(old, direction, side).scale_values(duration / old_duration)
            columns |= {name: np.floor(values) for name, values in gaps.to_columns().items()}
            columns[f"duration_{side}"] = gaps.total
            columns[f"{direction}_avg_throughput"] = _update_throughput(
                old, direction, side, old[f"{side}_bytes"], gaps.total
            )
        return columns

    def bound_columns(self, old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
        return _bound_sizes(old, added) | _bound_times(old, added)

    def bound_header_effects(
        self, old: ColumnArrays, headers: Mapping[str, Interval]
    ) -> dict[str, Interval]:
        if "max_ttl" not in headers:
            return {}
        # Packets can have different TTLs, so the dimension determines only the largest.
        return {"min_ttl": make_interval(0, headers["max_ttl"])}


def _set_flags(values: NDArray, flags: NDArray | int) -> NDArray:
    return np.where(np.isnan(values), np.nan, np.nan_to_num(values).astype(np.int64) | flags)


def _compute_throughput(size: NDArray, milliseconds: NDArray) -> NDArray:
    return 8000 * size // (milliseconds + 1)


def _update_throughput(
    old: ColumnArrays, direction: str, side: str, size: NDArray, milliseconds: NDArray
) -> NDArray:
    """Return the new throughput, or NaN in a row whose own does not follow from its columns."""
    old_throughput = _compute_throughput(old[f"{side}_bytes"], old[f"duration_{side}"])
    is_regular = old[f"{direction}_avg_throughput"] == old_throughput
    return np.where(is_regular, _compute_throughput(size, milliseconds), np.nan)


def _get_uniform_size(old: ColumnArrays, side: str) -> NDArray:
    """Return the size of every packet of `side`, or NaN if they may have different sizes."""
    count = old[f"{side}_pkts"]
    mean = old[f"{side}_bytes"] / count
    is_extreme = (mean == old["shortest_flow_pkt"]) | (mean == old["longest_flow_pkt"])
    return np.where((count == 1) | is_extreme, mean, np.nan)


def _encode_duration(old: ColumnArrays, duration: NDArray) -> NDArray:
    """Return the real `duration` as the meter of the rows `old` writes it."""
    return np.where(_may_be_wrapped(old) & (duration > 0), _WRAPAROUND_MS - duration, duration)


def _may_be_wrapped(old: ColumnArrays) -> NDArray[np.bool_]:
    """Return whether the duration counts down from `_WRAPAROUND_MS`, or would if it were not 0."""
    duration = old["flow_duration_milliseconds"]
    is_before_version_3 = "src_to_dst_iat_avg" not in old.names
    is_wrapped = (duration >= _WRAPAROUND_MS - _MAX_WRAPPED_DURATION_MS) & (
        duration <= _WRAPAROUND_MS
    )
    return is_wrapped | ((duration == 0) & is_before_version_3)


def _get_duration(old: ColumnArrays) -> NDArray:
    """Return the real duration in milliseconds."""
    written = old["flow_duration_milliseconds"]
    duration = np.where(_may_be_wrapped(old) & (written > 0), _WRAPAROUND_MS - written, written)
    return np.fmax(duration, np.fmax(old["duration_in"], old["duration_out"]))


def _read_gaps(old: ColumnArrays, direction: str, side: str) -> Statistics:
    count = old[f"{side}_pkts"] - 1
    total = old[f"duration_{side}"]
    return Statistics.read_columns(old, f"{direction}_iat", count, total, _GAP_SUFFIXES)


def _bound_sizes(old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
    added_bytes = added.payload + added.count * old.header_bytes
    has_packets = added.count.high > 0
    payload = added.payload.high
    longest = np.maximum(old["longest_flow_pkt"], old.header_bytes) + payload
    # Appended payload moves existing packets to larger bins.
    moved_count = np.minimum(old["in_pkts"], payload)
    bins = {}
    for name, (low, _) in _SIZE_BINS.items():
        gained_count = np.where(low >= longest, 0, added.count.high + moved_count * (low > 0))
        bins[name] = make_interval((old[name] - moved_count).clip(0), old[name] + gained_count)
    shortest = {
        name: make_interval(
            np.where(has_packets, np.minimum(old[name], old.header_bytes), old[name]),
            # A minimum of 0 means that the meter did not set it.
            np.where(old[name] == 0, longest, old[name] + payload),
        )
        for name in _SHORTEST_COLUMNS
    }
    addable_flags = _ADDABLE_FLAGS * (old.is_tcp & has_packets)
    return {
        **bins,
        **shortest,
        **{
            name: make_interval(old[name], np.maximum(old[name], longest))
            for name in _LONGEST_COLUMNS
        },
        **{
            name: make_interval(old[name], _set_flags(old[name], addable_flags))
            for name in _FLAG_COLUMNS
        },
        "in_pkts": old["in_pkts"] + added.count,
        "in_bytes": old["in_bytes"] + added_bytes,
        "retransmitted_in_pkts": old["retransmitted_in_pkts"] + make_interval(0, added.count),
        "retransmitted_in_bytes": old["retransmitted_in_bytes"] + make_interval(0, added_bytes),
        # The meter writes 0 for the TTL of some short flows, so their real TTL is unknown.
        **{
            name: select_intervals(old[name] == 0, make_interval(0, MAX_TTL), old[name])
            for name in ("min_ttl", "max_ttl")
        },
    }


def _bound_times(old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
    # Times are truncated to milliseconds, so each can be off by one.
    delay = (added.seconds * 1000).add_margin(1).clip_below(0)
    written = old["flow_duration_milliseconds"]
    duration = select_intervals(_may_be_wrapped(old), written - delay, written + delay)
    duration = select_intervals(written == 0, make_interval(0, _WRAPAROUND_MS), duration)
    source_increase = make_interval(0, _get_duration(old) - old["duration_in"] + delay.high)
    reply_increase = make_interval(0, delay.high * (old["out_pkts"] > 1))
    gaps = {
        **_read_gaps(old, "src_to_dst", "in").bound_columns(added.count, source_increase, True),
        **_read_gaps(old, "dst_to_src", "out").bound_columns(to_interval(0.0), reply_increase),
    }
    for name, interval in gaps.items():
        # The meter's deviation may divide by the number of gaps, which makes it smaller.
        low = 0 if name.endswith("stddev") else interval
        gaps[name] = make_interval(low, interval).add_margin(2)
    has_replies = old["out_pkts"] != 0
    return {
        **gaps,
        "flow_duration_milliseconds": duration,
        "duration_in": old["duration_in"] + source_increase,
        "duration_out": old["duration_out"] + reply_increase,
        "src_to_dst_second_bytes": NON_NEGATIVE,
        "src_to_dst_avg_throughput": NON_NEGATIVE,
        **{
            name: select_intervals(has_replies, NON_NEGATIVE, old[name])
            for name in ("dst_to_src_second_bytes", "dst_to_src_avg_throughput")
        },
    }
