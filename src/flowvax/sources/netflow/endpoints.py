"""The addresses and ports of exported records: dual-stack templates, NAT and ICMP."""

import socket
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema import parsing
from flowvax.schema.protocols import ICMP, ICMP6
from flowvax.sources.netflow.fields import REVERSE, Integers, RecordFields

_IPV4_BYTES = 4
_IPV6_BYTES = 16
_POST_NAT_FIELDS = {
    "src": {_IPV4_BYTES: "post_nat_src_addr", _IPV6_BYTES: "ie281"},
    "dst": {_IPV4_BYTES: "post_nat_dst_addr", _IPV6_BYTES: "ie282"},
}
_ICMP_TYPE_CODE_FIELDS = ("icmp_type_code", "icmp_type_code_v6", REVERSE + "32", REVERSE + "139")
_MAX_ICMP_CODE = 16
# The first address and prefix length of the private and shared networks of RFC 1918 and 6598.
_PRIVATE_NETWORKS = ((0x0A000000, 8), (0xAC100000, 12), (0xC0A80000, 16), (0x64400000, 10))

type _Addresses = NDArray[np.uint8]  # (record_count, 4) or (record_count, 16)


class Endpoints(NamedTuple):
    src_ip: pl.Series
    src_port: Integers
    dst_ip: pl.Series
    dst_port: Integers


def read_endpoints(fields: RecordFields, protocol: Integers, is_event_log: bool) -> Endpoints:
    """Return the endpoints. For ICMP, the ports are 0 and `type << 8 | code`.

    The source is the one before NAT and the destination the one after it, so that both directions
    of a connection name the hosts, and not the router's outside address.
    """
    sources = _read_address_families(fields, "src")
    destinations = _read_address_families(fields, "dst")
    is_ipv6 = _find_ipv6_records(fields, sources, destinations)
    src_port = fields.read_integers_or_zeros("src_port") & 0xFFFF
    dst_port = fields.read_integers_or_zeros("dst_port") & 0xFFFF
    icmp_type_and_code = _read_icmp_type_and_code(fields, dst_port)
    for length, addresses in destinations.items():
        translated = fields.read_bytes(_POST_NAT_FIELDS["dst"][length], length)
        if translated is not None:
            is_translated = _find_translated_records(fields, addresses, translated, is_event_log)
            destinations[length] = np.where(is_translated[:, None], translated, addresses)
            post_nat_port = fields.read_integers_or_zeros("post_nat_dst_port") & 0xFFFF
            dst_port = np.where(is_translated & (post_nat_port > 0), post_nat_port, dst_port)
    is_icmp = (protocol == ICMP) | (protocol == ICMP6)
    return Endpoints(
        _format_addresses(sources, is_ipv6),
        np.where(is_icmp, 0, src_port),
        _format_addresses(destinations, is_ipv6),
        np.where(is_icmp, icmp_type_and_code, dst_port),
    )


def _read_address_families(fields: RecordFields, side: str) -> dict[int, _Addresses]:
    """Return the addresses of `side` by their length. Without any, those after NAT are taken."""
    names = _POST_NAT_FIELDS[side]
    if fields.has_any(f"{side}_addr"):
        names = dict.fromkeys(names, f"{side}_addr")
    families = {length: fields.read_bytes(name, length) for length, name in names.items()}
    return {length: addresses for length, addresses in families.items() if addresses is not None}


def _find_ipv6_records(fields: RecordFields, *sides: dict[int, _Addresses]) -> NDArray[np.bool_]:
    """Return which records use the IPv6 fields of a template that has both families.

    Both addresses decide together, because one of them can be unspecified, as in DHCP.
    """
    is_set = {length: np.zeros(fields.record_count, bool) for length in (_IPV4_BYTES, _IPV6_BYTES)}
    for families in sides:
        if len(families) > 1:
            for length, addresses in families.items():
                is_set[length] |= addresses.any(axis=1)
    is_version_6 = fields.read_integers_or_zeros("ip_version") == 6
    return is_set[_IPV6_BYTES] & (is_version_6 | ~is_set[_IPV4_BYTES])


def _find_translated_records(
    fields: RecordFields, destinations: _Addresses, translated: _Addresses, is_event_log: bool
) -> NDArray[np.bool_]:
    """Return the records whose `translated` destination is the host's own address.

    It can be the outside address instead in an ASA's events, and where the translated source is
    unset, as from FortiGate. It is then taken only if it leads from a public to a private address.
    """
    length = destinations.shape[1]
    is_translated = translated.any(axis=1) & destinations.any(axis=1)
    is_reliable = np.full(len(destinations), not is_event_log)
    if (sources := fields.read_bytes(_POST_NAT_FIELDS["src"][length], length)) is not None:
        is_reliable &= sources.any(axis=1)
    if length == _IPV4_BYTES:
        is_reliable |= _is_private(translated) & ~_is_private(destinations)
    return is_translated & is_reliable


def _is_private(addresses: _Addresses) -> NDArray[np.bool_]:
    numbers = addresses.view(">u4")[:, 0]
    matches = [(numbers ^ first) >> (32 - length) == 0 for first, length in _PRIVATE_NETWORKS]
    return np.any(matches, axis=0)


def _format_addresses(families: dict[int, _Addresses], is_ipv6: NDArray[np.bool_]) -> pl.Series:
    texts = []
    if _IPV6_BYTES in families:
        distinct, indices = np.unique(families[_IPV6_BYTES].view("V16")[:, 0], return_inverse=True)
        formatted = pl.Series([socket.inet_ntop(socket.AF_INET6, a) for a in distinct.tolist()])
        texts.append(formatted.str.replace(r"^::ffff:(\d+\.)", "$1").gather(indices))
    if _IPV4_BYTES in families:
        numbers = families[_IPV4_BYTES].view(">u4")[:, 0].astype(np.uint32)
        texts.append(parsing.to_address(pl.Series(numbers)))
    if not texts:
        return pl.repeat(None, len(is_ipv6), dtype=pl.String, eager=True)
    return texts[0] if len(texts) == 1 else texts[0].zip_with(pl.Series(is_ipv6), texts[1])


def _read_icmp_type_and_code(fields: RecordFields, dst_port: Integers) -> Integers:
    """Return `type << 8 | code`. Where other fields have it, `dst_port` can be an identifier."""
    type_and_code = fields.read_integers(*_ICMP_TYPE_CODE_FIELDS)
    icmp_type = fields.read_integers("icmp_type")
    if icmp_type is not None:
        fallback = icmp_type << 8 | fields.read_integers_or_zeros("icmp_code")
    elif type_and_code is not None:  # some exporters leave that field 0, and use the port
        can_be_type_and_code = (dst_port > 0xFF) & (dst_port & 0xFF <= _MAX_ICMP_CODE)
        fallback = np.where(can_be_type_and_code, dst_port, 0)
    else:
        return dst_port
    if type_and_code is None:
        return fallback & 0xFFFF
    return np.where(type_and_code != 0, type_and_code, fallback) & 0xFFFF
