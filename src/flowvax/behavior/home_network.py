"""Inferring which addresses belong to the monitored site.

Private addresses do. A sensor sees only traffic with at least one local end, so public addresses
are added until they explain most conversations that have no private end.
"""

import ipaddress
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from flowvax.behavior.addresses import NON_UNICAST_NETWORKS, PRIVATE_NETWORKS, Endpoints
from flowvax.sources.networks import Network, NetworkSet

_MAX_PUBLIC_NETWORKS = 8
_BLOCK_PREFIX_LENGTHS = (16, 48)  # the largest IPv4 and IPv6 networks that are inferred
_MIN_PUBLIC_FRACTION = 0.05  # of the conversations without a private end
_MIN_PEER_COUNT = 10
_MIN_TOTAL_FRACTION = 0.2  # of all conversations, for a network with fewer peers than that
_COVERED_FRACTION = 0.95  # of a block's conversations; the others are its neighbors'


@dataclass(frozen=True)
class HomeNetwork:
    """The site's addresses, and a sentence that tells the user what they are."""

    networks: NetworkSet
    is_inferred: bool
    description: str

    @classmethod
    def from_networks(cls, networks: NetworkSet) -> Self:
        return cls(networks, False, f"Home network: {networks}.")


def infer_home_network(endpoints: Endpoints) -> HomeNetwork:
    """Infer the home network from the `endpoints` of all conversations."""
    is_private = np.logical_or(*endpoints.match_networks(PRIVATE_NETWORKS))
    is_unicast = ~np.logical_or(*endpoints.match_networks(NON_UNICAST_NETWORKS))
    sources, destinations = endpoints.get_indices()
    is_valid = endpoints.parsed.is_valid
    is_public = is_unicast & ~is_private & is_valid[sources] & is_valid[destinations]
    public_networks = _cover_conversations(
        endpoints, sources[is_public], destinations[is_public], int(is_unicast.sum())
    )
    description = "Inferred home network: the private address ranges"
    if public_networks:
        listed = str(NetworkSet(public_networks)).replace(",", ", ")
        description += f" and {listed}, found at one end of the traffic between public addresses"
    networks = NetworkSet(PRIVATE_NETWORKS.members + public_networks)
    return HomeNetwork(networks, True, f"{description}. Use --home-net to set it.")


def _cover_conversations(
    endpoints: Endpoints, sources: NDArray, destinations: NDArray, total_count: int
) -> tuple[Network, ...]:
    """Greedily choose the networks that are an end of the most conversations."""
    _, blocks = np.unique(
        endpoints.compute_distinct_keys(*_BLOCK_PREFIX_LENGTHS), return_inverse=True
    )
    min_count = max(1, _MIN_PUBLIC_FRACTION * len(sources))
    networks: list[Network] = []
    while len(sources) >= min_count and len(networks) < _MAX_PUBLIC_NETWORKS:
        # Sources weigh slightly more, so that a lone client is local and its server is not.
        weights = 1.01 * np.bincount(sources, minlength=len(blocks))
        weights += np.bincount(destinations, minlength=len(blocks))
        is_in_block = blocks == np.bincount(blocks, weights).argmax()
        first, last = _find_address_range(weights * is_in_block, sources, destinations)
        is_source = (first <= sources) & (sources <= last)
        is_covered = is_source | (first <= destinations) & (destinations <= last)
        peer_count = len(np.unique(np.where(is_source, destinations, sources)[is_covered]))
        covered_count = is_covered.sum()
        if covered_count < min_count or (
            peer_count < _MIN_PEER_COUNT and covered_count < _MIN_TOTAL_FRACTION * total_count
        ):
            break
        networks.append(_get_common_network(endpoints, first, last))
        sources = sources[~is_covered]
        destinations = destinations[~is_covered]
    return tuple(networks)


def _find_address_range(
    weights: NDArray, sources: NDArray, destinations: NDArray
) -> tuple[int, int]:
    """Return the first and last index of the busiest addresses, which cover most of a block."""
    order = np.argsort(-weights, kind="stable")
    ranks = np.argsort(order)
    covering_ranks = np.minimum(ranks[sources], ranks[destinations])
    covering_ranks = covering_ranks[covering_ranks < np.count_nonzero(weights)]
    last_rank = np.quantile(covering_ranks, _COVERED_FRACTION, method="lower")
    busiest = order[: last_rank + 1]
    return int(busiest.min()), int(busiest.max())


def _get_common_network(endpoints: Endpoints, first_index: int, last_index: int) -> Network:
    """Return the smallest network with both addresses. An IPv6 network is at least a /64."""
    halves = endpoints.parsed.halves[[first_index, last_index]].tolist()
    first, last = (high << 64 | low for high, low in halves)
    host_bit_count = (first ^ last).bit_length()
    if endpoints.is_ipv4[first_index]:
        return ipaddress.IPv4Network((first & 0xFFFFFFFF, 32 - host_bit_count), strict=False)
    return ipaddress.IPv6Network((first, min(64, 128 - host_bit_count)), strict=False)
