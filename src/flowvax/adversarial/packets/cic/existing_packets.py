"""The columns of a CICFlowMeter row after the packets of its flow are padded or delayed."""

from copy import replace

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.packets.cic.flow import IDLE_MICROSECONDS, MIN_ROUNDED_MICROSECONDS, Flow
from flowvax.adversarial.packets.model import ColumnArrays, split_total


def pad_packets(flow: Flow, payload: NDArray, spread: NDArray) -> dict[str, NDArray]:
    """Return the columns that change when the forward packets gain `payload` bytes.

    All gain equal parts of the fraction `spread`, and the first of the largest gains the rest.
    """
    old = flow.columns
    forward = flow.read_forward_sizes()
    both = flow.read_sizes()
    largest_increase, increase = split_total(payload, forward.count, spread)
    other_count = forward.count - 1
    # The original meter counts the first packet twice, which reveals its size.
    repeat_count = both.count - flow.count
    first_size = both.total - flow.bytes
    first_increase = np.where(first_size >= forward.maximum, largest_increase, increase)

    others = (other_count, forward.total - forward.maximum, increase)
    largest = (1, forward.maximum, largest_increase)
    forward = replace(
        forward.increase_values(*others).increase_values(*largest),
        minimum=forward.minimum + np.where(other_count > 0, increase, largest_increase),
        maximum=forward.maximum + largest_increase,
    )
    both = both.increase_values(*others).increase_values(*largest)
    min_reply_size = np.where(flow.bwd_count > 0, old["bwd_packet_length_min"], np.inf)
    both = replace(
        both.increase_values(repeat_count, first_size, first_increase),
        minimum=np.minimum(forward.minimum, min_reply_size),
        maximum=np.maximum(forward.maximum, both.maximum),
    )
    byte_rate = (flow.bytes + payload) * 1e6 / flow.duration
    return {
        **flow.derive_size_columns(forward.reconcile_values(), both.reconcile_values()),
        # The first packet is never counted as a data packet.
        "fwd_act_data_packets": np.where(increase > 0, other_count, np.nan),
        "flow_bytes_s": np.where(flow.duration > 0, byte_rate, np.nan),
    }


def delay_packets(flow: Flow, microseconds: NDArray) -> dict[str, NDArray]:
    """Return the columns that change when all gaps grow by one factor, by up to `microseconds`."""
    old = flow.columns
    duration = flow.duration + np.minimum(microseconds, flow.max_added_microseconds)
    # A row with several gaps does not determine the active period before a new idle one.
    has_single_gap = flow.count == 2
    longest_gap = old["flow_iat_max"]
    must_stay_active = ~has_single_gap & (longest_gap <= IDLE_MICROSECONDS)
    max_active_duration = np.floor(flow.duration * IDLE_MICROSECONDS / longest_gap)
    duration = np.where(must_stay_active, np.minimum(duration, max_active_duration), duration)
    duration = np.where(flow.duration > 0, duration, np.nan)
    factor = duration / flow.duration

    columns = flow.read_gaps().scale_values(factor).to_columns()
    for direction in ("fwd", "bwd"):
        gaps = flow.read_direction_gaps(direction).scale_values(factor)
        rate_name = f"{direction}_bulk_rate_avg"
        columns |= gaps.to_columns()
        columns[f"{direction}_iat_total"] = gaps.total
        columns[rate_name] = np.floor(old[rate_name] / factor)
    columns |= _scale_periods(old, "active", factor, columns["flow_iat_min"], duration)
    columns |= _scale_periods(old, "idle", factor, 0, columns["flow_iat_max"])
    is_single_idle_gap = has_single_gap & (duration > IDLE_MICROSECONDS)
    for name in ("idle_mean", "idle_min", "idle_max"):
        columns[name] = np.where(is_single_idle_gap, duration, columns[name])
    columns = {name: _match_rounding(old[name], values) for name, values in columns.items()}
    no_amount = np.zeros(len(duration))
    return {
        **columns,
        **flow.compute_rates(no_amount, no_amount, duration),
        "flow_duration": duration,
        "total_tcp_flow_time": old["total_tcp_flow_time"]
        + (duration - flow.duration) * flow.is_tcp,
    }


def _match_rounding(originals: NDArray, values: NDArray) -> NDArray:
    """Round `values` to three significant digits where a file rounded their `originals` so."""
    is_rounded = (originals >= MIN_ROUNDED_MICROSECONDS) & (originals == _round_digits(originals))
    return np.where(is_rounded, _round_digits(values), values)


def _round_digits(values: NDArray) -> NDArray:
    unit = 10 ** (np.floor(np.log10(values)) - 2)
    return (values / unit).round() * unit


def _scale_periods(
    old: ColumnArrays, prefix: str, factor: NDArray, shortest: NDArray | int, longest: NDArray
) -> dict[str, NDArray]:
    """Scale the active or idle periods by `factor`, to whole lengths within the two limits."""
    old_min = old[f"{prefix}_min"]
    old_max = old[f"{prefix}_max"]
    minimum = np.clip((old_min * factor).round(), shortest, longest)
    maximum = np.clip((old_max * factor).round(), shortest, longest)
    # The mean and the deviation follow the rounded extremes, so that all four stay consistent.
    slope = (maximum - minimum) / np.maximum(old_max - old_min, 1)
    columns = {
        f"{prefix}_min": minimum,
        f"{prefix}_max": maximum,
        f"{prefix}_mean": minimum + (old[f"{prefix}_mean"] - old_min) * slope,
        f"{prefix}_std": old[f"{prefix}_std"] * slope,
    }
    return {name: np.where(old_max > 0, values, np.nan) for name, values in columns.items()}
