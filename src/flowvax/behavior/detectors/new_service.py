"""A local TCP service that the baseline lacks, or that is newly reachable from outside."""

import polars as pl

from flowvax.behavior.detectors.base import Candidate, Description, Detector, format_flow_count
from flowvax.behavior.frames import collect
from flowvax.behavior.ports import (
    FIRST_USER_PORT,
    OFFICE_PORTS,
    REMOTE_ACCESS_PORTS,
    format_endpoint,
)
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.units import HOUR, format_bytes, format_count
from flowvax.behavior.view import HAS_SESSION, SiteView, summarize_groups

BASE_POINTS = 6.0
SUSPICIOUS_PORT_POINTS = 2.0
INBOUND_POINTS = 4.0
KNOWN_HOST_POINTS = 1.0
DYNAMIC_PORT_POINTS = -6.0  # passive FTP and RPC open such ports for one connection
MAX_USE_POINTS = 1.5
MAX_SERVICES_PER_CLIENT = 3  # on one server

_FIRST_DYNAMIC_PORT = 32_768
_IS_NEW_SESSION = pl.col("is_new_service") & HAS_SESSION


def find_new_services(view: SiteView) -> pl.DataFrame | None:
    if view.baseline is None:
        return None
    rows = view.select_groups(_IS_NEW_SESSION, "address_port_key")
    if rows.is_empty():
        return None
    rows = _limit_services(view, rows)
    as_client = rows.with_columns(host_key="address_key")
    is_known_host = view.look_up(rows, "server") + view.look_up(as_client, "host") > 0
    groups = summarize_groups(
        rows.with_columns(is_known_host=is_known_host),
        is_known_host=pl.col("is_known_host").any(),
        is_exposed=(pl.col("direction") == "inbound").any(),
    )
    port = pl.col("dst_port")
    is_unknown_port = (port >= FIRST_USER_PORT) & ~port.is_in(OFFICE_PORTS)
    is_suspicious_port = port.is_in(REMOTE_ACCESS_PORTS) | is_unknown_port
    use = (pl.col("flow_count") + 8 * pl.col("max_duration") / HOUR).log(2) / 2
    points = (
        BASE_POINTS
        + SUSPICIOUS_PORT_POINTS * is_suspicious_port
        + INBOUND_POINTS * pl.col("is_exposed")
        + KNOWN_HOST_POINTS * pl.col("is_known_host")
        + DYNAMIC_PORT_POINTS * (port >= _FIRST_DYNAMIC_PORT)
        + use.clip(0, MAX_USE_POINTS)
    )
    return score_groups(view, groups, points.fill_null(0))


def _limit_services(view: SiteView, rows: pl.DataFrame) -> pl.DataFrame:
    """Keep each client's busiest services on a server, since a port scan reaches every open one."""
    pair_key = pl.col("address_pair_key")
    kept = (
        view.rows.lazy()
        .filter(_IS_NEW_SESSION, pair_key.is_in(rows["address_pair_key"].implode()))
        .sort("flow_count", "dst_bytes", "dst_port", descending=True)
        .filter(pl.int_range(pl.len()).over(pair_key) < MAX_SERVICES_PER_CLIENT)
        .select("address_port_key")
        .pipe(collect)
    )
    return rows.filter(pl.col("address_port_key").is_in(kept.to_series().implode()))


def describe_new_service(candidate: Candidate) -> Description:
    server = format_endpoint(candidate["dst_ip"], candidate["protocol"], candidate["dst_port"])
    clients = format_count(candidate["source_count"], "client")
    origin = " from outside" if candidate["is_exposed"] else ""
    return Description(
        server,
        f"to {server}, which accepted no connection{origin} in the baseline, {clients}, "
        f"{format_flow_count(candidate)}",
        f"{server} accepted connections{origin} and sent {format_bytes(candidate['dst_bytes'])} "
        f"to {clients}. In the baseline it accepted none.",
        {"client_count": candidate["source_count"], "is_exposed": candidate["is_exposed"]},
        ("T1133", "External Remote Services") if candidate["is_exposed"] else None,
    )


DETECTOR = Detector(
    "new_service",
    ("T1021", "Remote Services"),
    find_new_services,
    describe_new_service,
    multi_source_filter=_IS_NEW_SESSION,
)
