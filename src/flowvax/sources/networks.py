"""Sets of IP networks, and vectorized membership tests for columns of addresses."""

import ipaddress
import re
import socket
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.schema.distinct import factorize_column

type Network = ipaddress.IPv4Network | ipaddress.IPv6Network

# A packed address is the IP version and then 16 bytes, so that both versions sort in one array.
_PACKED_LENGTH = 17
_PACKED_DTYPE = f"S{_PACKED_LENGTH}"
_IPV4_MAPPED_PREFIX = bytes(10) + b"\xff\xff"


def _pack_address(address: str) -> bytes:
    """Return the packed form of `address`, or no bytes if it is invalid."""
    try:
        if ":" not in address:
            return b"\4" + _IPV4_MAPPED_PREFIX + socket.inet_pton(socket.AF_INET, address)
        packed = socket.inet_pton(socket.AF_INET6, address.partition("%")[0])  # without the zone
    except OSError, ValueError:
        return b""
    return (b"\4" if packed.startswith(_IPV4_MAPPED_PREFIX) else b"\6") + packed


class ParsedAddresses:
    """A column of addresses, parsed once for any number of lookups.

    `distinct` holds the distinct packed addresses in ascending order, and `indices` holds each
    row's index into it.
    """

    def __init__(self, texts: pl.Series) -> None:
        distinct_texts, text_indices = factorize_column(texts)
        packed = np.array([_pack_address(text or "") for text in distinct_texts], _PACKED_DTYPE)
        self.distinct, index_of_text = np.unique(packed, return_inverse=True)
        self.indices = index_of_text[text_indices]

    @property
    def is_valid(self) -> NDArray[np.bool_]:
        """Whether each of `distinct` is an IP address."""
        return self.distinct != b""

    @property
    def halves(self) -> NDArray[np.uint64]:
        """The high and low 64 bits of each of `distinct`, (n, 2). IPv4 is ::ffff:a.b.c.d."""
        address_bytes = self.distinct.view(np.uint8).reshape(-1, _PACKED_LENGTH)[:, 1:]
        return address_bytes.copy().view(">u8").astype(np.uint64)


@dataclass(frozen=True)
class NetworkSet:
    """A set of IPv4 and IPv6 networks. Text that is not an address is in none of them.

    >>> home = NetworkSet.parse(["10.0.0.0/8", "2001:db8::/32"])
    >>> home.contains(pl.Series(["10.1.2.3", "11.0.0.1", "2001:DB8::1", None])).to_list()
    [True, False, True, False]
    """

    members: tuple[Network, ...]

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        """Parse addresses, networks such as 10.0.0.0/8, and ranges such as 10.0.0.5-10.0.0.9."""
        members: list[Network] = []
        for text in map(str.strip, texts):
            try:
                if "-" in text:
                    first, last = map(ipaddress.ip_address, text.split("-"))
                    members.extend(ipaddress.summarize_address_range(first, last))
                else:
                    members.append(ipaddress.ip_network(text, strict=False))
            except ValueError, TypeError:
                raise InputError(f"{text[:60]!r} is not an address or a network") from None
        return cls(tuple(members))

    def __str__(self) -> str:
        return ",".join(
            str(network.network_address if network.num_addresses == 1 else network)
            for network in self.members
        )

    def contains(self, addresses: pl.Series) -> pl.Series:
        """Return whether each of `addresses` is in any of the networks."""
        return pl.Series(addresses.name, self.contains_parsed(ParsedAddresses(addresses)))

    def contains_parsed(self, addresses: ParsedAddresses) -> NDArray[np.bool_]:
        """Like `contains`, for addresses that are already parsed."""
        # Each network covers a range of the sorted addresses. The cumulative sum of +1 at each
        # range's start and -1 at its end is the number of networks that contain an address.
        first_addresses, last_addresses = self._packed_bounds
        steps = np.zeros(len(addresses.distinct) + 1, np.int32)
        np.add.at(steps, addresses.distinct.searchsorted(first_addresses, "left"), 1)
        np.add.at(steps, addresses.distinct.searchsorted(last_addresses, "right"), -1)
        return (steps.cumsum() > 0)[addresses.indices]

    @cached_property
    def _packed_bounds(self) -> tuple[NDArray, NDArray]:
        first_addresses = [_pack_address(str(network[0])) for network in self.members]
        last_addresses = [_pack_address(str(network[-1])) for network in self.members]
        return np.array(first_addresses, _PACKED_DTYPE), np.array(last_addresses, _PACKED_DTYPE)


def parse_home_net(home_net: str | Sequence[str]) -> NetworkSet | None:
    """Parse networks separated by commas or spaces, as Suricata's HOME_NET lists them."""
    text = home_net if isinstance(home_net, str) else ",".join(home_net)
    networks = re.findall(r"[^\s,\[\]]+", text)
    return NetworkSet.parse(networks) if networks else None
