"""Community ID version 1, the flow hash that Zeek and Suricata share."""

import binascii
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.protocols import ICMP, ICMP6, ICMP_REPLY_TYPES, SCTP, TCP, UDP
from flowvax.sources.networks import ParsedAddresses
from flowvax.sources.sha1 import hash_single_blocks

IPV4_MAPPED_PREFIX = 0xFFFF  # bits 32 to 47 of ::ffff:a.b.c.d
_PROTOCOLS_WITH_PORTS = (ICMP, ICMP6, TCP, UDP, SCTP)
_SHA1_END_MARKER = 1 << 31


def _build_counterpart_table(reply_by_request: dict[int, int]) -> NDArray[np.int64]:
    counterparts = np.full(256, -1, np.int64)
    for request_type, reply_type in reply_by_request.items():
        counterparts[request_type] = reply_type
        counterparts[reply_type] = request_type
    return counterparts


# The reply type of each request type and the reverse, or -1 for one-way messages. Row 0 is for
# ICMP and row 1 for ICMPv6.
ICMP_COUNTERPARTS = np.stack(
    [_build_counterpart_table(ICMP_REPLY_TYPES[protocol]) for protocol in (ICMP, ICMP6)]
)


class Endpoints(NamedTuple):
    """One endpoint of each of n flows, as (n,) integer arrays. IPv4 is ::ffff:a.b.c.d."""

    address_high: NDArray
    address_low: NDArray
    port: NDArray


def swap_endpoints(
    first: Endpoints, second: Endpoints, where: NDArray[np.bool_]
) -> tuple[Endpoints, Endpoints]:
    """Return `first` and `second`, exchanged in the rows in which `where` is true."""
    field_pairs = list(zip(first, second, strict=True))
    return (
        Endpoints(*(np.where(where, right, left) for left, right in field_pairs)),
        Endpoints(*(np.where(where, left, right) for left, right in field_pairs)),
    )


def compute_community_ids(flows: pl.DataFrame) -> pl.Series:
    """Return the ID of each flow with seed 0; null if an address, port or protocol is invalid."""
    addresses = ParsedAddresses(pl.concat([flows["src_ip"], flows["dst_ip"]]))
    src_indices, dst_indices = addresses.indices.reshape(2, -1)
    protocol = _to_integers(flows["protocol"], pl.UInt8)
    src_port = _to_integers(flows["src_port"], pl.UInt16)
    dst_port = _to_integers(flows["dst_port"], pl.UInt16)

    is_valid_address = addresses.is_valid
    is_invalid = ~is_valid_address[src_indices] | ~is_valid_address[dst_indices] | (protocol < 0)
    is_invalid |= np.isin(protocol, _PROTOCOLS_WITH_PORTS) & ((src_port < 0) | (dst_port < 0))

    halves = addresses.halves
    src_high, src_low = halves[src_indices].T
    dst_high, dst_low = halves[dst_indices].T
    src = Endpoints(src_high, src_low, src_port)
    dst = Endpoints(dst_high, dst_low, dst_port)
    return hash_endpoints(src, dst, protocol).scatter(np.flatnonzero(is_invalid), None)


def fill_community_ids(records: pl.DataFrame) -> pl.DataFrame:
    """Compute the null values in the `community_id` column of canonical `records`."""
    if not records["community_id"].has_nulls():
        return records
    return records.with_columns(pl.col("community_id").fill_null(compute_community_ids(records)))


def hash_endpoints(src: Endpoints, dst: Endpoints, protocol: NDArray) -> pl.Series:
    """Return the ID of each flow. For ICMP, `src.port` is the type and `dst.port` the code."""
    first, second = _order_endpoints(src, dst, protocol)
    digests = hash_single_blocks(_build_message_blocks(first, second, protocol))
    # Base64 encodes each three bytes by themselves, so one call serves all digests if they are
    # padded. The first group is overwritten with the version, and the last character with "=".
    groups = np.zeros((len(digests), 24), np.uint8)
    groups[:, 3:23] = digests
    encoded = np.frombuffer(binascii.b2a_base64(groups.data, newline=False), np.uint8)
    characters = encoded.reshape(-1, 32)[:, 2:].copy()
    characters[:, :2] = tuple(b"1:")
    characters[:, -1] = ord("=")
    texts = pl.Series("community_id", characters).cast(pl.List(pl.UInt8)).cast(pl.Binary)
    return texts.cast(pl.String)


def _to_integers(column: pl.Series, dtype: type[pl.DataType]) -> NDArray[np.int64]:
    """Convert `column` to int64, with -1 for values that are null or do not fit `dtype`."""
    return column.cast(dtype, strict=False).cast(pl.Int64).fill_null(-1).to_numpy()


def _order_endpoints(
    src: Endpoints, dst: Endpoints, protocol: NDArray
) -> tuple[Endpoints, Endpoints]:
    """Return unsigned endpoints with the smaller first. One-way ICMP messages keep their order."""
    src = Endpoints(*(field.astype(np.uint64) for field in src))
    dst = Endpoints(*(field.astype(np.uint64) for field in dst))
    is_icmp6 = protocol == ICMP6
    is_icmp = (protocol == ICMP) | is_icmp6
    counterpart = ICMP_COUNTERPARTS[is_icmp6.astype(np.int64), np.minimum(src.port, 255)]
    has_counterpart = counterpart >= 0
    dst_port = np.where(is_icmp & has_counterpart, counterpart.astype(np.uint64), dst.port)
    dst = dst._replace(port=dst_port)

    is_src_greater = np.where(
        src.address_low == dst.address_low, src.port > dst.port, src.address_low > dst.address_low
    )
    is_src_greater = np.where(
        src.address_high == dst.address_high, is_src_greater, src.address_high > dst.address_high
    )
    is_one_way = is_icmp & ~has_counterpart
    return swap_endpoints(src, dst, where=is_src_greater & ~is_one_way)


def _build_message_blocks(first: Endpoints, second: Endpoints, protocol: NDArray) -> NDArray:
    """Return the padded SHA-1 block of each flow, as (16, n) 32-bit words.

    The message is a 16-bit seed, both addresses, the protocol, a zero byte, and any ports. SHA-1
    padding appends a one bit, and puts the message's length in bits in the last word.
    """
    is_ipv4 = (first.address_high | second.address_high) == 0
    is_ipv4 &= first.address_low >> 32 == IPV4_MAPPED_PREFIX
    is_ipv4 &= second.address_low >> 32 == IPV4_MAPPED_PREFIX
    has_ports = np.isin(protocol, _PROTOCOLS_WITH_PORTS)
    protocol_field = protocol.astype(np.uint64) << 8
    trailing_words = (
        np.where(has_ports, first.port << 16 | second.port, _SHA1_END_MARKER),
        np.where(has_ports, _SHA1_END_MARKER, 0),
    )
    blocks = np.zeros((16, len(protocol)), np.uint32)

    def write_messages(
        rows: slice | NDArray, address_parts: list[NDArray], shifts: list[int]
    ) -> None:
        # The seed offsets the addresses by 16 bits, so words are assembled from 16-bit fields.
        fields = [part[rows] >> shift & 0xFFFF for part in address_parts for shift in shifts]
        seed = np.zeros_like(fields[0])
        fields = [seed, *fields, protocol_field[rows]]
        words = [high << 16 | low for high, low in zip(fields[::2], fields[1::2], strict=True)]
        words.extend(word[rows] for word in trailing_words)
        for word_index, word in enumerate(words):
            blocks[word_index, rows] = word

    # Write all rows as IPv4, which needs no indexing, and then overwrite the IPv6 rows.
    write_messages(slice(None), [first.address_low, second.address_low], shifts=[16, 0])
    write_messages(
        np.flatnonzero(~is_ipv4),
        [first.address_high, first.address_low, second.address_high, second.address_low],
        shifts=[48, 32, 16, 0],
    )
    blocks[15] = np.where(is_ipv4, 96, 288) + np.where(has_ports, 32, 0)
    return blocks
