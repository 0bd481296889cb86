"""Stable keys of addresses and of the networks around them."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.keys import Keys, combine_keys, hash_text_column
from flowvax.sources.networks import NetworkSet, ParsedAddresses

type Masks = tuple[NDArray[np.bool_], NDArray[np.bool_]]

PRIVATE_NETWORKS = NetworkSet.parse(
    [
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "100.64.0.0/10",
        "169.254.0.0/16",
        "127.0.0.0/8",
        "fc00::/7",
        "fe80::/10",
        "::1",
    ]
)
NON_UNICAST_NETWORKS = NetworkSet.parse(["0.0.0.0/8", "224.0.0.0/3", "ff00::/8", "::"])

_IPV4_TAG = 0xFFFF  # the 32 bits before an IPv4-mapped address


class Endpoints:
    """The `src_ip` and `dst_ip` of some conversations. Methods return one result for each side."""

    def __init__(self, conversations: pl.DataFrame) -> None:
        self._texts = pl.concat([conversations["src_ip"], conversations["dst_ip"]])
        self.parsed = ParsedAddresses(self._texts)

    @cached_property
    def is_ipv4(self) -> NDArray[np.bool_]:
        """Whether each of `parsed.distinct` is an IPv4 address."""
        high, low = self.parsed.halves.T
        return (high == 0) & (low >> np.uint64(32) == _IPV4_TAG)

    def get_indices(self) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        """Return the indices into `parsed.distinct`."""
        return _split_sides(self.parsed.indices)

    def match_networks(self, networks: NetworkSet) -> Masks:
        return _split_sides(networks.contains_parsed(self.parsed))

    def compute_distinct_keys(self, ipv4_prefix_length: int, ipv6_prefix_length: int) -> Keys:
        """Return the key of the network around each of `parsed.distinct`."""
        high, low = self.parsed.halves.T
        ipv4_keys = low >> np.uint64(32 - ipv4_prefix_length)
        if ipv6_prefix_length > 64:
            ipv6_keys = combine_keys(high, low)
        else:
            ipv6_keys = combine_keys(high >> np.uint64(64 - ipv6_prefix_length))
        return combine_keys(np.where(self.is_ipv4, ipv4_keys, ipv6_keys))

    def compute_keys(
        self, ipv4_prefix_length: int = 32, ipv6_prefix_length: int = 128
    ) -> tuple[Keys, Keys]:
        """Return the keys of the addresses, or with prefix lengths those of their networks."""
        indices = self.parsed.indices
        keys = self.compute_distinct_keys(ipv4_prefix_length, ipv6_prefix_length)[indices]
        is_invalid = ~self.parsed.is_valid[indices]
        if is_invalid.any():  # such as pseudonyms
            keys[is_invalid] = hash_text_column(self._texts.filter(is_invalid)).to_numpy()
        return _split_sides(keys)


def _split_sides(values: NDArray) -> tuple[NDArray, NDArray]:
    row_count = len(values) // 2
    return values[:row_count], values[row_count:]
