"""The site baseline: what is normal on one network.

It is a table from 64-bit keys to a few statistics. A key stands for one value of a subject, such
as a destination, a domain, a network, a service or a host.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.frames import collect
from flowvax.behavior.home_network import HomeNetwork
from flowvax.behavior.store import IS_ANSWERED, SPAN
from flowvax.behavior.units import HOUR, SECOND
from flowvax.errors import InputError
from flowvax.schema.keys import Keys, combine_keys, to_integer_keys
from flowvax.schema.records import Record
from flowvax.sources.networks import NetworkSet

MIN_SHARED_HOST_COUNT = 3
"""A destination with this many hosts is a service of the site, and not one host's peer."""

IS_RELOGGED = (pl.col("continuation_count") > 0) & (SPAN >= HOUR)
MAY_BE_LONG = IS_RELOGGED | (pl.col("max_duration") >= HOUR)
"""Whether a conversation can hold a connection of an hour, in one record or in several."""

_IS_CONTACTED = pl.col("direction") != "inbound"
_IS_NAMED = pl.col("domain").is_not_null()
_IS_MOSTLY_OPEN = (2 * pl.col("max_duration") >= SPAN) | (
    2 * pl.col("continuation_count") >= pl.col("flow_count")
)
_IS_SUSPECT = pl.col("is_suspect")
_IS_NORMAL = _IS_CONTACTED & ~_IS_SUSPECT
_IS_LEARNED = ~pl.col("is_excluded")
_IS_SERVED = pl.col("is_dst_home") & IS_ANSWERED
_IS_OUTBOUND = pl.col("direction") == "outbound"
# The key column of each subject, and the conversations that it is learned from. The index of a
# subject is part of its stored keys, so a new subject goes at the end.
_SUBJECTS = {
    "address": ("address_key", _IS_NORMAL),
    "address_port": ("address_port_key", _IS_NORMAL),
    "suspect_address": ("address_port_key", _IS_CONTACTED & _IS_SUSPECT),
    "network": ("network_key", _IS_CONTACTED),
    "name": ("destination_key", _IS_NAMED & _IS_NORMAL),
    "name_port": ("endpoint_key", _IS_NAMED & _IS_NORMAL),
    "suspect_name": ("endpoint_key", _IS_NAMED & _IS_SUSPECT),
    "domain": ("domain_key", _IS_NAMED),
    "outbound_port": ("port_key", _IS_OUTBOUND & ~_IS_SUSPECT),
    "host": ("host_key", _IS_OUTBOUND & _IS_LEARNED),
    "host_address": ("host_address_key", ~IS_ANSWERED & _IS_LEARNED),
    "host_port": ("host_port_key", _IS_CONTACTED & _IS_LEARNED),
    "long_connection": ("rate_key", _IS_CONTACTED & _IS_LEARNED & MAY_BE_LONG & _IS_MOSTLY_OPEN),
    "server": ("address_key", _IS_SERVED),
    "server_port": ("address_port_key", _IS_SERVED),
    "exposed_port": ("address_port_key", _IS_SERVED & ~_IS_CONTACTED),
    "queried_domain": ("domain_key", _IS_CONTACTED & _IS_LEARNED),
    "querier": ("host_key", _IS_CONTACTED & _IS_LEARNED),
}
_QUERY_SUBJECTS = ("queried_domain", "querier")
_DESTINATION_SUBJECTS = (
    *("address", "address_port", "network", "name", "name_port", "domain"),
    *("outbound_port", "server", "server_port", "exposed_port"),
)
_STATISTICS = {
    "host_count": pl.col("device_key").n_unique(),
    "span_seconds": SPAN.max() / SECOND,
    "upload_bytes": (pl.col("src_bytes") - pl.col("dst_bytes")).max().clip(0),
    "flow_count": pl.col("flow_count").sum(),
    "conversation_count": pl.len(),
    "failed_conversation_count": (~IS_ANSWERED).sum(),
    "failed_domain_count": pl.col("domain_key").filter(~IS_ANSWERED).n_unique(),
}


class BaselineSummary(Record, frozen=True):
    """The part of a baseline that is stored as JSON.

    `findings` are the strongest in the training traffic. What `excluded_finding_count` findings
    point at, those with an alerting score, was not learned.
    """

    home_network: tuple[str, ...] = field(name="home_network")
    home_description: str = field(name="home_description")
    is_home_inferred: bool = field(name="is_home_inferred")
    has_names: bool = field(name="has_names")
    host_count: int = field(name="host_count")
    flow_count: int = field(name="flow_count")
    conversation_count: int = field(name="conversation_count")
    duration_seconds: float = field(name="duration_seconds")
    noise_source_count: int = field(name="noise_source_count")
    noise_flow_count: int = field(name="noise_flow_count")
    findings: tuple[BehaviorFinding, ...] = field(name="findings")
    excluded_finding_count: int = field(name="excluded_finding_count")


@dataclass(frozen=True, eq=False)
class SiteBaseline:
    """What is normal on a site. `BehaviorAnalyzer.build_baseline` creates one.

    To store it, write `summary` and `get_arrays()`; `from_arrays` reads them back.
    """

    summary: BaselineSummary
    arrays: Mapping[str, NDArray]

    @classmethod
    def from_conversations(
        cls, summary: BaselineSummary, conversations: pl.DataFrame, queries: pl.DataFrame
    ) -> Self:
        """Learn annotated `conversations` and DNS `queries` as normal.

        The destination and the port of a row with `is_suspect` are not learned. With `is_excluded`,
        its volumes are not learned either.
        """
        conversations = add_rate_keys(conversations)
        table = pl.concat(
            _aggregate(
                queries if subject in _QUERY_SUBJECTS else conversations, subject, _STATISTICS
            )
            for subject in _SUBJECTS
        )
        return cls(summary, _convert_to_arrays(table))

    @classmethod
    def from_arrays(cls, summary: BaselineSummary, arrays: Mapping[str, NDArray]) -> Self:
        """Validate what `get_arrays` returned.

        Raises
        ------
        InputError
            An array is missing or invalid.
        """
        keys = arrays.get("keys")
        if (
            keys is None
            or keys.dtype != np.uint64
            or keys.ndim != 1
            or (keys[1:] < keys[:-1]).any()
        ):
            raise InputError("the site baseline's keys must be a sorted uint64 vector")
        for name in _STATISTICS:
            values = arrays.get(name)
            if values is None or values.shape != keys.shape or values.dtype != np.float32:
                raise InputError(f"the site baseline's {name} must be {len(keys)} float32 values")
            if not (np.isfinite(values) & (values >= 0)).all():
                raise InputError(f"the site baseline's {name} must be finite and not negative")
        NetworkSet.parse(summary.home_network)
        return cls(summary, {name: arrays[name] for name in ("keys", *_STATISTICS)})

    def get_arrays(self) -> dict[str, NDArray]:
        return dict(self.arrays)

    def merge_entries(self, entries: pl.DataFrame) -> SiteBaseline:
        """Return a copy with `entries`, which have `keys` and some statistics. The larger wins."""
        if entries.is_empty():
            return self
        table = pl.concat([pl.DataFrame(dict(self.arrays)), entries], how="diagonal")
        table = table.group_by("keys").max().fill_null(0)
        return SiteBaseline(self.summary, _convert_to_arrays(table))

    def get_home_network(self) -> HomeNetwork:
        networks = NetworkSet.parse(self.summary.home_network)
        return HomeNetwork(networks, self.summary.is_home_inferred, self.summary.home_description)

    def look_up(self, rows: pl.DataFrame, subject: str, statistic: str = "host_count") -> pl.Series:
        """Return `statistic` of the `subject` of each of `rows`, or null if it was not seen."""
        stored_keys = self.arrays["keys"]
        values = np.full(rows.height, np.nan)
        if len(stored_keys):
            keys = _compute_subject_keys(rows, subject)
            indices = stored_keys.searchsorted(keys).clip(max=len(stored_keys) - 1)
            is_found = stored_keys[indices] == keys
            values[is_found] = self.arrays[statistic][indices[is_found]]
        return pl.Series(values, nan_to_null=True)


def add_rate_keys(conversations: pl.DataFrame, offset: float = 0) -> pl.DataFrame:
    """Add `rate_key`: the host, the port, and the base-2 logarithm of the data rate plus `offset`.

    It recognizes a program that moves between servers, as a push notification client does.
    """
    hours = SPAN.clip(HOUR) / HOUR
    rate = (pl.col("src_bytes") + pl.col("dst_bytes")) / hours
    exponents = conversations.select(((1 + rate).log(2) + offset).floor()).to_series()
    keys = combine_keys(conversations["host_port_key"].to_numpy(), to_integer_keys(exponents))
    return conversations.with_columns(rate_key=pl.Series(keys))


def aggregate_destinations(conversations: pl.DataFrame, **statistics: pl.Expr) -> pl.DataFrame:
    """Return the `keys` of the destinations and services of `conversations`, with `statistics`."""
    conversations = conversations.with_columns(is_suspect=False)
    return pl.concat(
        _aggregate(conversations, subject, statistics) for subject in _DESTINATION_SUBJECTS
    )


def _convert_to_arrays(table: pl.DataFrame) -> dict[str, NDArray]:
    table = table.sort("keys").cast(dict.fromkeys(_STATISTICS, pl.Float32))
    return {column.name: column.to_numpy() for column in table}


def _compute_subject_keys(rows: pl.DataFrame, subject: str) -> Keys:
    column, _ = _SUBJECTS[subject]
    subject_indices = np.full(rows.height, list(_SUBJECTS).index(subject), np.uint64)
    return combine_keys(rows[column].to_numpy(), subject_indices)


def _aggregate(
    conversations: pl.DataFrame, subject: str, statistics: Mapping[str, pl.Expr]
) -> pl.DataFrame:
    column, predicate = _SUBJECTS[subject]
    groups = conversations.lazy().filter(predicate).group_by(column).agg(**statistics).pipe(collect)
    keys = pl.Series("keys", _compute_subject_keys(groups, subject))
    return groups.select(keys, *statistics)
