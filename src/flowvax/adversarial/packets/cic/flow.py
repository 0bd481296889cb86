"""The quantities of a CICFlowMeter row from which its other columns follow."""

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.intervals import Interval
from flowvax.adversarial.packets.model import ColumnArrays
from flowvax.adversarial.packets.statistics import Statistics
from flowvax.schema.column_names import normalize_name

type Mask = NDArray[np.bool_] | np.bool_

IDLE_MICROSECONDS = 5e6
MIN_BULK_PACKETS = 4
BULK_SUFFIXES = ("bytes_bulk_avg", "packets_bulk_avg", "bulk_rate_avg")
# Some published files have three significant digits for times of at least 10 seconds.
MIN_ROUNDED_MICROSECONDS = 1e7
TIME_ROUNDING_ERROR = 0.005
_FLOW_TIMEOUT_MICROSECONDS = 120e6
_CORRECTED_COLUMNS = ("fwd_rst_flags", "bwd_rst_flags", "icmp_type", "total_tcp_flow_time")


def find_tcp_rows(columns: ColumnArrays) -> NDArray[np.bool_]:
    """Return whether each row is TCP. Without a protocol column, a window of -1 means it is not."""
    return columns.is_tcp & (columns["fwd_init_win_bytes"] != -1)


def detect_corrected_meter(columns: ColumnArrays) -> Mask | None:
    """Return whether the corrected meter wrote each row, or None if no column shows that."""
    if any(name in columns.names for name in _CORRECTED_COLUMNS):
        return np.True_
    if "subflow_fwd_packets" in columns.names:
        return columns["subflow_fwd_packets"] < columns["total_fwd_packets"]
    return None


class Flow:
    """The quantities of the original flows that several groups of columns need."""

    def __init__(self, columns: ColumnArrays, is_corrected: Mask) -> None:
        self.columns = columns
        self.duration = columns["flow_duration"]
        self.fwd_count = columns["total_fwd_packets"]
        self.bwd_count = columns["total_bwd_packets"]
        self.count = self.fwd_count + self.bwd_count
        self.fwd_bytes = columns["total_length_fwd_packets"]
        self.bwd_bytes = columns["total_length_bwd_packets"]
        self.bytes = self.fwd_bytes + self.bwd_bytes
        self.is_tcp = find_tcp_rows(columns)
        self.is_corrected = is_corrected
        # CICIDS2017 has this column twice, and a reader gives the second one a suffix.
        self.header_length_names = [
            name for name in columns.names if normalize_name(name).startswith("fwdheaderlength")
        ]

    @property
    def max_added_microseconds(self) -> NDArray:
        """The time until the flow timeout, after which a packet would start another record."""
        remaining = _FLOW_TIMEOUT_MICROSECONDS - self.duration
        return np.where(remaining >= 0, remaining, np.inf)

    def read_forward_sizes(self) -> Statistics:
        return Statistics.read_columns(
            self.columns, "fwd_packet_length", self.fwd_count, self.fwd_bytes
        )

    def read_sizes(self) -> Statistics:
        """Read the statistics of both directions, which may count the first packet twice."""
        # Later versions of the original meter have the subflow values of the corrected one.
        has_larger_average = (
            self.columns["average_packet_size"] > 1.000001 * self.columns["packet_length_mean"]
        )
        is_first_repeated = ~self.is_corrected | has_larger_average
        repeated_total = (self.columns["packet_length_mean"] * (self.count + 1)).round()
        total = np.where(is_first_repeated, repeated_total, self.bytes)
        count = self.count + is_first_repeated
        return Statistics.read_columns(self.columns, "packet_length", count, total)

    def read_gaps(self) -> Statistics:
        return Statistics.read_columns(self.columns, "flow_iat", self.count - 1, self.duration)

    def read_direction_gaps(self, direction: str) -> Statistics:
        count = self.columns[f"total_{direction}_packets"] - 1
        # A rounded total can exceed the duration.
        total = np.minimum(self.columns[f"{direction}_iat_total"], self.duration.clip(0))
        return Statistics.read_columns(self.columns, f"{direction}_iat", count, total)

    def get_subflow_totals[T: (NDArray, Interval)](
        self, count: T, payload: T
    ) -> dict[str, T | NDArray]:
        """Return the total behind each subflow column, with `count` and `payload` added."""
        return {
            "subflow_fwd_packets": self.fwd_count + count,
            "subflow_fwd_bytes": self.fwd_bytes + payload,
            "subflow_bwd_packets": self.bwd_count,
            "subflow_bwd_bytes": self.bwd_bytes,
        }

    def derive_size_columns(self, forward: Statistics, both: Statistics) -> dict[str, NDArray]:
        """Return the columns that follow from the new sizes of the `forward` and `both` packets."""
        count = forward.count + self.bwd_count
        ratio = self.bwd_count / forward.count
        subflow_count = np.where(self.is_corrected, count, 1)
        subflow_totals = self.get_subflow_totals(
            forward.count - self.fwd_count, forward.total - self.fwd_bytes
        )
        return {
            **forward.to_columns(),
            **both.to_columns(),
            **{name: np.floor(total / subflow_count) for name, total in subflow_totals.items()},
            "total_fwd_packets": forward.count,
            "total_length_fwd_packets": forward.total,
            "fwd_segment_size_avg": forward.mean,
            "packet_length_variance": both.std**2,
            "average_packet_size": both.total / count,
            "down_up_ratio": np.where(self.is_corrected, ratio, np.floor(ratio)),
        }

    def compute_rates[T: (NDArray, Interval)](
        self, count: T, payload: T, duration: T
    ) -> dict[str, T]:
        """Return the rates over `duration`, with `count` packets and `payload` bytes added."""
        return {
            "flow_bytes_s": (self.bytes + payload) * 1e6 / duration,
            "flow_packets_s": (self.count + count) * 1e6 / duration,
            "fwd_packets_s": (self.fwd_count + count) * 1e6 / duration,
            "bwd_packets_s": self.bwd_count * 1e6 / duration,
        }
