"""Conversion of the flow table's finished records to a frame of canonical flows."""

import socket
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.flow import FLOW_SCHEMA
from flowvax.schema.formats.capture import CAPTURE_FORMAT, COUNTED_FLAGS
from flowvax.schema.keys import Keys, combine_keys
from flowvax.schema.protocols import ICMP, ICMP6
from flowvax.sources.capture.connection_state import derive_connection_state
from flowvax.sources.capture.records import END_REASONS, SECOND
from flowvax.sources.community_id import (
    ICMP_COUNTERPARTS,
    IPV4_MAPPED_PREFIX,
    Endpoints,
    hash_endpoints,
    swap_endpoints,
)

SCHEMA = pl.Schema(
    {name: dtype for name, dtype in FLOW_SCHEMA.items() if name != "uid"}
    | dict(CAPTURE_FORMAT.exported_columns)
)
# The keys by which a flow finds its names.
HOSTS_KEY = "_hosts_key"
CONNECTION_KEY = "_connection_key"
_BLOCK_ROWS = 2_048

type _Fields = dict[str, NDArray]
type _Columns = dict[str, NDArray | pl.Series]


def build_flow_frame(flows: NDArray, sides: NDArray, with_names: bool = False) -> pl.DataFrame:
    """Convert (n,) FLOW records and their (n, 2) SIDE records, originator first, to SCHEMA.

    `with_names` adds HOSTS_KEY and CONNECTION_KEY.
    """
    flow = _split_fields(flows)
    src_side = _split_fields(sides[:, 0])
    dst_side = _split_fields(sides[:, 1])
    transport_key = flow["transport_key"]
    protocol = transport_key >> 32 & 0xFF
    src, dst = swap_endpoints(
        Endpoints(flow["address0_high"], flow["address0_low"], transport_key >> 16 & 0xFFFF),
        Endpoints(flow["address1_high"], flow["address1_low"], transport_key & 0xFFFF),
        where=flow["originator"] == 1,
    )
    is_untimed = flow["has_timestamps"] == 0
    columns: _Columns = {
        "start": _mask_values(flow["start_time"], is_untimed),
        "duration": _mask_values((flow["last_time"] - flow["start_time"]) / SECOND, is_untimed),
        "protocol": protocol,
        "state": _derive_states(protocol, src_side["history"], dst_side["history"]),
        "community_id": hash_endpoints(src, dst, protocol),
        "origin": pl.repeat(CAPTURE_FORMAT.name, len(flows), eager=True),
        "end_reason": pl.Series(END_REASONS).gather(flow["end_reason"]),
        **{f"{flag}_count": flow[f"{flag}_count"] for flag in COUNTED_FLAGS},
        **_build_side_columns("src", src_side, src, is_untimed),
        **_build_side_columns("dst", dst_side, dst, is_untimed),
        "dst_port": _clear_icmp_counterparts(protocol, src.port, dst.port),
    }
    series = [pl.Series(name, columns[name]).cast(SCHEMA[name]) for name in SCHEMA]
    if with_names:
        addresses = (src.address_high, src.address_low, dst.address_high, dst.address_low)
        keys = compute_name_keys(
            *addresses, transport_key=protocol << 32 | src.port << 16 | dst.port
        )
        series += map(pl.Series, (HOSTS_KEY, CONNECTION_KEY), keys, strict=True)
    return pl.DataFrame(series)


def compute_name_keys(*address_halves: NDArray, transport_key: NDArray) -> tuple[Keys, Keys]:
    """Return HOSTS_KEY and CONNECTION_KEY. The client's halves precede the server's."""
    hosts_keys = combine_keys(*(half.view(np.uint64) for half in address_halves))
    return hosts_keys, combine_keys(hosts_keys, transport_key.view(np.uint64))


def _clear_icmp_counterparts(protocol: NDArray, src_port: NDArray, dst_port: NDArray) -> NDArray:
    """The key of an ICMP request or reply has the opposite type in place of the code, 0."""
    indices = np.flatnonzero((protocol == ICMP) | (protocol == ICMP6))
    counterparts = ICMP_COUNTERPARTS[(protocol[indices] == ICMP6).astype(int), src_port[indices]]
    codes = dst_port.copy()
    codes[indices[counterparts >= 0]] = 0
    return codes


def _split_fields(structured: NDArray) -> _Fields:
    """Copy each field to a contiguous array, in blocks, so that each record is loaded only once."""
    names = structured.dtype.names or ()
    fields = {name: np.empty(len(structured), structured.dtype[name]) for name in names}
    for start in range(0, len(structured), _BLOCK_ROWS):
        block = structured[start : start + _BLOCK_ROWS]
        for name, values in fields.items():
            values[start : start + _BLOCK_ROWS] = block[name]
    return fields


def _build_side_columns(
    prefix: str, side: _Fields, endpoints: Endpoints, is_untimed: NDArray
) -> _Columns:
    packet_count = side["packet_count"]
    has_no_packets = packet_count == 0
    has_no_gaps = (packet_count < 2) | is_untimed
    size_count = np.maximum(packet_count, 1)
    gap_count = np.maximum(packet_count - 1, 1)
    size_std = _compute_std(side["size_square_sum"] / size_count, side["ip_bytes"] / size_count)
    gap_mean = (side["last_time"] - side["first_time"]) / gap_count
    gap_std = _compute_std(side["gap_square_sum"] / gap_count, gap_mean)
    return {
        f"{prefix}_ip": format_addresses(endpoints.address_high, endpoints.address_low),
        f"{prefix}_port": endpoints.port,
        f"{prefix}_packets": packet_count,
        f"{prefix}_bytes": side["ip_bytes"],
        # `sequence_bytes` excludes retransmissions, and `payload_bytes` excludes missed segments.
        f"{prefix}_payload": np.minimum(side["payload_bytes"], side["sequence_bytes"]),
        f"{prefix}_flags": side["flags"],
        f"{prefix}_size_min": _mask_values(side["size_min"], has_no_packets),
        f"{prefix}_size_max": _mask_values(side["size_max"], has_no_packets),
        f"{prefix}_size_std": _mask_values(size_std, has_no_packets),
        f"{prefix}_gap_mean": _mask_values(gap_mean / SECOND, has_no_gaps),
        f"{prefix}_gap_std": _mask_values(gap_std / SECOND, has_no_gaps),
        f"{prefix}_gap_max": _mask_values(side["gap_max"] / SECOND, has_no_gaps),
    }


def _compute_std(mean_square: NDArray, mean: NDArray) -> NDArray:
    return np.sqrt(np.maximum(mean_square - mean * mean, 0))


def _mask_values(values: NDArray, is_null: NDArray) -> pl.Series:
    series = pl.Series(values)
    return series.set(pl.Series(is_null), None) if is_null.any() else series


def _derive_states(protocol: NDArray, src_history: NDArray, dst_history: NDArray) -> pl.Series:
    """Derive the connection state once for each distinct combination of the three bytes."""
    codes = pl.Series(protocol << 16 | src_history << 8 | dst_history)
    distinct_codes = codes.unique()
    states = [derive_connection_state(*code.to_bytes(3)) for code in distinct_codes]
    return codes.replace_strict(distinct_codes, states, return_dtype=pl.String)


@cache
def _build_octet_pair_table() -> pl.Series:
    """Return the strings "0.0" to "255.255", indexed by their 16-bit value."""
    value = pl.int_range(65_536)
    return pl.select(pl.concat_str(value // 256, value % 256, separator=".")).to_series()


def format_addresses(high: NDArray, low: NDArray) -> pl.Series:
    """Format IP addresses that are given as their `high` and `low` 64 bits."""
    octet_pairs = _build_octet_pair_table()
    texts = octet_pairs.gather(low >> 16 & 0xFFFF) + "." + octet_pairs.gather(low & 0xFFFF)
    ipv6_rows = np.flatnonzero((high != 0) | (low >> 32 != IPV4_MAPPED_PREFIX))
    if len(ipv6_rows):
        halves = np.stack([high[ipv6_rows], low[ipv6_rows]], axis=1)
        packed = halves.astype(">i8").view("V16").ravel().tolist()
        formatted = {address: socket.inet_ntop(socket.AF_INET6, address) for address in set(packed)}
        texts = texts.scatter(ipv6_rows, [formatted[address] for address in packed])
    return texts
