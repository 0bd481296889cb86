"""The history of a host or a destination, from the stored traffic."""

import ipaddress
import sqlite3
from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from flowvax.behavior.finding import Histogram
from flowvax.behavior.units import HOUR, SECOND, to_datetime
from flowvax.storage.records import Peer, TrafficHistory
from flowvax.storage.traffic import KEY_COLUMNS, TOTALS, scan_traffic

MAX_LISTED_PEERS = 50
# A peer is new if it first appears in the last NEW_HOUR_COUNT hours that have any traffic, and at
# least MIN_EARLIER_HOUR_COUNT such hours precede them.
NEW_HOUR_COUNT = 24
MIN_EARLIER_HOUR_COUNT = 12

_MAX_LISTED_PORTS = 5
_MAX_TIMELINE_BINS = 96
_DESTINATION = pl.coalesce("name", "dst_ip")


def normalize_endpoint(text: str) -> str:
    """Return an address or a name as flows spell it.

    >>> normalize_endpoint(" 2001:DB8:0::1"), normalize_endpoint("Example.COM.")
    ('2001:db8::1', 'example.com')
    """
    text = text.strip().lower().removesuffix(".")
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return text


def read_host_history(connection: sqlite3.Connection, address: str) -> TrafficHistory | None:
    """Return the connections that `address` opened, or None if none is stored."""
    address = normalize_endpoint(address)
    traffic = scan_traffic(connection)
    if traffic is None or (rows := _select_rows(traffic, pl.col("src_ip") == address)).is_empty():
        return None
    rows = rows.with_columns(endpoint=_DESTINATION)
    host_counts = (
        traffic.select("src_ip", endpoint=_DESTINATION)
        .filter(pl.col("endpoint").is_in(rows["endpoint"].unique().implode()))
        .group_by("endpoint")
        .agg(host_count=pl.col("src_ip").n_unique())
        .collect()
    )
    return _build_history(address, (), rows.join(host_counts, on="endpoint"), traffic)


def read_destination_history(
    connection: sqlite3.Connection, destination: str, excluded_hosts: Collection[str] = ()
) -> TrafficHistory | None:
    """Return the connections to an address, or to a name and its subdomains, or None."""
    destination = normalize_endpoint(destination)
    domain = destination.removeprefix("*.")
    name = pl.col("name")
    is_match = (pl.col("dst_ip") == domain) | (name == domain) | name.str.ends_with(f".{domain}")
    is_match &= ~pl.col("src_ip").is_in(list(excluded_hosts))
    traffic = scan_traffic(connection)
    if traffic is None or (rows := _select_rows(traffic, is_match)).is_empty():
        return None
    aliases = (
        rows.group_by(alias=pl.when(pl.col("dst_ip") == domain).then(name).otherwise("dst_ip"))
        .agg(pl.col("flow_count").sum())
        .drop_nulls()
        .sort("flow_count", "alias", descending=[True, False])
    )
    rows = rows.with_columns(endpoint="src_ip", host_count=pl.col("src_ip").n_unique())
    return _build_history(destination, tuple(aliases["alias"][:MAX_LISTED_PEERS]), rows, traffic)


def _select_rows(traffic: pl.LazyFrame, predicate: pl.Expr) -> pl.DataFrame:
    """`hunt` and `detect` may have read the same flows, so only the larger total counts."""
    return (
        traffic.filter(predicate)
        .group_by(*KEY_COLUMNS, "origin")
        .agg(TOTALS)
        .sort("flow_count")
        .unique(KEY_COLUMNS, keep="last")
        .collect()
    )


def _build_history(
    endpoint: str, aliases: tuple[str, ...], rows: pl.DataFrame, traffic: pl.LazyFrame
) -> TrafficHistory:
    hours = traffic.select(pl.col("hour").unique().sort()).collect()["hour"]
    new_since = None
    if len(hours) >= NEW_HOUR_COUNT + MIN_EARLIER_HOUR_COUNT:
        new_since = hours[-NEW_HOUR_COUNT] * HOUR
    peers = (
        rows.group_by("endpoint", "host_count", "dst_port")
        .agg(TOTALS)
        .sort("flow_count", "dst_port", descending=[True, False])
        .group_by("endpoint", "host_count")
        .agg(*TOTALS, ports=pl.col("dst_port").drop_nulls().head(_MAX_LISTED_PORTS))
        .with_columns(is_new=False if new_since is None else pl.col("first_seen") >= new_since)
        .sort("flow_count", "endpoint", descending=[True, False])
    )
    return TrafficHistory(
        endpoint=endpoint,
        aliases=aliases,
        timeline=_count_by_hour(rows),
        peer_count=peers.height,
        new_peer_count=int(peers["is_new"].sum()),
        new_since=None if new_since is None else to_datetime(new_since),
        usual_peers=_list_peers(peers.filter(~pl.col("is_new"))),
        new_peers=_list_peers(peers.filter("is_new")),
        **_convert_times(rows.select(TOTALS).row(0, named=True)),
    )


def _list_peers(peers: pl.DataFrame) -> tuple[Peer, ...]:
    return tuple(
        Peer(**_convert_times(row | {"ports": tuple(row["ports"])}))
        for row in peers.head(MAX_LISTED_PEERS).iter_rows(named=True)
    )


def _convert_times(totals: dict[str, Any]) -> dict[str, Any]:
    return totals | {name: to_datetime(totals[name]) for name in ("first_seen", "last_seen")}


def _count_by_hour(rows: pl.DataFrame) -> Histogram:
    hours = rows["hour"].to_numpy()
    step = np.ptp(hours) // _MAX_TIMELINE_BINS + 1
    edges = np.arange(hours.min(), hours.max() + step + 1, step)
    counts, _ = np.histogram(hours, edges, weights=rows["flow_count"].to_numpy())
    return Histogram(tuple((edges * (HOUR / SECOND)).tolist()), tuple(counts.tolist()))
