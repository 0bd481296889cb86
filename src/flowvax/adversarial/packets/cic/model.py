"""The `PacketModel` of CICFlowMeter, which chooses the version of the meter for each row."""

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.dimensions import FieldDimension
from flowvax.adversarial.intervals import Interval, compute_hull
from flowvax.adversarial.packets.cic import existing_packets
from flowvax.adversarial.packets.cic.added_packets import HEADER_SIZE, append_packets
from flowvax.adversarial.packets.cic.bounds import bound_flow
from flowvax.adversarial.packets.cic.flow import Flow, detect_corrected_meter, find_tcp_rows
from flowvax.adversarial.packets.model import (
    ADDED_FLAGS,
    ADDED_POSITION,
    DELAY_SPREAD,
    DELAYED_FRACTION,
    PADDED_FRACTION,
    PAYLOAD_SPREAD,
    WINDOW_DIMENSION,
    AddedPackets,
    AdditionBounds,
    ColumnArrays,
    PacketModel,
)


class CicPacketModel(PacketModel):
    """The original and the corrected layouts of CICFlowMeter."""

    fixed_columns = (
        "total_bwd_packets",
        "total_length_bwd_packets",
        *(f"bwd_packet_length_{statistic}" for statistic in ("min", "max", "mean", "std")),
        *(f"bwd_{flag}_flags" for flag in ("psh", "urg", "rst")),
        *(f"{flag}_flag_count" for flag in ("fin", "syn", "rst")),
        "fwd_rst_flags",
        "bwd_header_length",
        "bwd_segment_size_avg",
        "bwd_init_win_bytes",
        "icmp_code",
        "icmp_type",
    )
    header_columns = ((WINDOW_DIMENSION, ("fwd_init_win_bytes",)),)
    shape_dimensions = (
        PAYLOAD_SPREAD,
        DELAY_SPREAD,
        ADDED_FLAGS,
        ADDED_POSITION,
        HEADER_SIZE,
        PADDED_FRACTION,
        DELAYED_FRACTION,
    )
    reply_count_column = "total_bwd_packets"
    bounds_appended_packets = True

    def add_packets(self, old: ColumnArrays, added: AddedPackets) -> dict[str, NDArray]:
        return append_packets(_read_flow(old), added)

    def pad_packets(
        self, old: ColumnArrays, payload: NDArray, spread: NDArray
    ) -> dict[str, NDArray]:
        return existing_packets.pad_packets(_read_flow(old), payload, spread)

    def delay_packets(self, old: ColumnArrays, microseconds: NDArray) -> dict[str, NDArray]:
        return existing_packets.delay_packets(_read_flow(old), microseconds)

    def bound_columns(self, old: ColumnArrays, added: AdditionBounds) -> dict[str, Interval]:
        is_corrected = detect_corrected_meter(old)
        if is_corrected is not None:
            return bound_flow(Flow(old, is_corrected), added)
        original = bound_flow(Flow(old, np.False_), added)
        corrected = bound_flow(Flow(old, np.True_), added)
        return {name: compute_hull(original[name], corrected[name]) for name in original}

    def has_header(self, old: ColumnArrays, dimension: FieldDimension) -> NDArray[np.bool_]:
        return find_tcp_rows(old)


def _read_flow(columns: ColumnArrays) -> Flow:
    """Read the rows as those of the original meter, unless a column shows the corrected one."""
    is_corrected = detect_corrected_meter(columns)
    return Flow(columns, np.False_ if is_corrected is None else is_corrected)
