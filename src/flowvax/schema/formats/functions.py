"""The functions that the formulas of a definition can call."""

from collections.abc import Callable

import polars as pl

from flowvax.schema.column_factories import MIN_IP_HEADER_BYTES
from flowvax.schema.distinct import map_distinct_expression
from flowvax.schema.formats.argus_state import infer_argus_state
from flowvax.schema.parsing import compress_ipv6
from flowvax.schema.protocols import ICMP_REPLY_TYPES, parse_flags, to_protocol_number

ETHERNET_HEADER_BYTES = 14

_ANSWERED_ICMP_TYPES = [
    float(icmp_type)
    for reply_types in ICMP_REPLY_TYPES.values()
    for icmp_type in (*reply_types, *reply_types.values())
]


def estimate_ip_bytes(
    frame_bytes: pl.Expr, packets: pl.Expr, link_header_bytes: pl.Expr | int = ETHERNET_HEADER_BYTES
) -> pl.Expr:
    """Estimate IP bytes from `frame_bytes`. The padding of short frames is counted as data."""
    min_ip_bytes = pl.min_horizontal(frame_bytes, MIN_IP_HEADER_BYTES * packets)
    ip_bytes = pl.max_horizontal(frame_bytes - link_header_bytes * packets, min_ip_bytes)
    return pl.when(frame_bytes.is_not_null()).then(ip_bytes)


def convert_protocols(protocols: pl.Expr) -> pl.Expr:
    return map_distinct_expression(protocols, to_protocol_number, pl.Int32())


def convert_flags(flags: pl.Expr) -> pl.Expr:
    return map_distinct_expression(flags, parse_flags, pl.Int64())


def _to_text(values: pl.Expr) -> pl.Expr:
    return values.cast(pl.String)


def _repair_zeek_port(protocol: pl.Expr, src_port: pl.Expr, dst_port: pl.Expr) -> pl.Expr:
    """For an ICMP request or reply, Zeek logs the opposite type in place of the code, 0."""
    is_icmp = _to_text(protocol).is_in(["icmp", "ICMP", "ipv6-icmp", "1", "58"])
    has_counterpart = src_port.cast(pl.Float64).is_in(_ANSWERED_ICMP_TYPES)
    return pl.when(is_icmp & has_counterpart).then(0).otherwise(dst_port)


def _drop_unset_times(times: pl.Expr) -> pl.Expr:
    """Collectors write the epoch, in their own time zone, for a time that they do not know."""
    return pl.when(times.dt.year() > 1970).then(times)


FUNCTIONS: dict[str, Callable[..., pl.Expr]] = {
    "number": lambda text: _to_text(text).str.strip_chars().cast(pl.Float64, strict=False),
    "hex": lambda text: _to_text(text).str.to_integer(base=16, strict=False),
    "lower": lambda text: _to_text(text).str.strip_chars().str.to_lowercase(),
    "concat": lambda first, *others: pl.concat_str(first, *others),
    "matches": lambda text, pattern: _to_text(text).str.contains(pattern),
    "extract": lambda text, pattern: _to_text(text).str.extract(pattern),
    "count_matches": lambda text, pattern: _to_text(text).str.count_matches(pattern),
    "clip": lambda number, low, high: number.clip(low, high),
    "null_if": lambda value, placeholder: pl.when(value != placeholder).then(value),
    "known_time": _drop_unset_times,
    "protocol_number": convert_protocols,
    "tcp_flags": convert_flags,
    "ip_bytes": estimate_ip_bytes,
    "compress_ipv6": lambda text: _to_text(text).map_batches(compress_ipv6, pl.String),
    "zeek_port": _repair_zeek_port,
    "argus_state": infer_argus_state,
}
