"""One scale for all detectors.

Evidence is counted in points, which add up like the base-2 logarithms of odds. A detector gives
points for a behavior. The destination's novelty and prevalence, its port and the flow model add or
subtract points. `ALERT_POINTS` maps to the score 0.5.
"""

import math
from copy import replace
from typing import Any

import polars as pl

from flowvax.behavior.annotation import Familiarity
from flowvax.behavior.finding import EvidenceValue
from flowvax.behavior.ports import (
    CLIENT_PORTS,
    DHCP_PORTS,
    DNS_PORT,
    NTP_PORT,
    RISKY_PORTS,
    format_service,
)
from flowvax.behavior.units import DAY, HOUR
from flowvax.behavior.view import DEVICE_COUNT, SiteView, summarize_groups
from flowvax.schema.protocols import TCP, UDP

ALERT_POINTS = 10.0
POINTS_PER_DOUBLING = 3.0  # of the odds score / (1 - score)

FAMILIARITY_POINTS = {
    Familiarity.UNKNOWN: -1.0,
    Familiarity.NEW: 2.5,
    Familiarity.RELATED: 0.0,
    Familiarity.SEEN: -1.0,
    Familiarity.SUSPECT: -2.0,
    Familiarity.ROUTINE: -6.0,
}
# Without a baseline, these two stand for novelty.
MAX_RARITY_POINTS = 1.0
ONSET_POINTS = 2.5
UNUSUAL_PORT_POINTS = 2.0
RISKY_PORT_POINTS = 2.0
INTERNAL_POINTS = -4.0
INFRASTRUCTURE_POINTS = -4.0
FLAGGED_POINTS = 1.0

_MIN_ONSET_DELAY = 4 * HOUR
_MAX_UNUSUAL_PORT_COUNT = 10  # a host with more runs peer-to-peer software
_MAX_UNUSUAL_PORT_USERS = 4
_MIN_COMPARED_HOSTS = 3
_MAX_EMPTY_PACKET_BYTES = 60
_MAX_NTP_PACKET_BYTES = 128
_MAX_DNS_PACKET_BYTES = 512
_FIRST_SEEN = pl.col("first_seen")
# One flow from 1970 would make every other contact of its host a late onset.
_IS_DATE_PLAUSIBLE = _FIRST_SEEN.median() - _FIRST_SEEN <= 365 * DAY
_PORT = pl.col("dst_port")
_IS_RISKY_PORT = _PORT.is_in(RISKY_PORTS).fill_null(False)
_FAMILIARITY_REASONS = {
    Familiarity.NEW: "The baseline has neither this destination nor its domain or network.",
    Familiarity.RELATED: "The destination is new, but the baseline has its domain or network.",
    Familiarity.SEEN: "The baseline has this destination, but no lasting use of this service.",
    Familiarity.SUSPECT: "It was already a finding in the training traffic, and was not learned.",
    Familiarity.ROUTINE: "The baseline has lasting traffic to this destination.",
}


def to_score(points: float) -> float:
    return round(1 / (1 + 2 ** ((ALERT_POINTS - points) / POINTS_PER_DOUBLING)), 6)


def to_points(score: float) -> float:
    if score <= 0:
        return -math.inf
    return ALERT_POINTS + POINTS_PER_DOUBLING * math.log2(score / (1 - score))


def add_context(view: SiteView, rows: pl.DataFrame) -> pl.DataFrame:
    """Add `context_points` to `rows`, for how suspicious each destination is, and its parts.

    The rows that a proxy relays for its clients are dropped.
    """
    rows = view.join_related(
        _drop_relayed(view, rows),
        "domain_key",
        user_count=DEVICE_COUNT,
        first_contact=pl.col("first_seen").min(),
    )
    rows = view.join_related(rows, "network_key", network_user_count=DEVICE_COUNT)
    is_nonstandard = ~pl.col("is_dst_home") & ~pl.col("is_proxied") & ~_PORT.is_in(CLIENT_PORTS)
    is_unusual_port = (is_nonstandard & (view.look_up(rows, "outbound_port") == 0)).fill_null(False)
    rows = rows.with_columns(is_unusual_port=is_unusual_port, has_onset=False)
    if view.baseline is None or rows["is_unusual_port"].any():
        port_user_count = pl.col("device_key").filter(is_nonstandard).n_unique()
        rows = view.join_related(rows, "port_key", port_user_count=port_user_count)
        # A partition has all traffic of its devices, so this needs no scan of the site.
        rows = (
            replace(view, site=None)
            .join_related(
                rows,
                "device_key",
                first_activity=_FIRST_SEEN.filter(_IS_DATE_PLAUSIBLE).min(),
                unusual_port_count=_PORT.filter(is_nonstandard).n_unique(),
            )
            .with_columns(
                is_unusual_port=pl.col("is_unusual_port")
                & (pl.col("port_user_count") <= _MAX_UNUSUAL_PORT_USERS)
                & ((pl.col("unusual_port_count") <= _MAX_UNUSUAL_PORT_COUNT) | _IS_RISKY_PORT)
            )
        )
    points = _compute_destination_points() + _compute_service_points()
    if view.baseline is None:
        delay = pl.col("first_contact") - pl.col("first_activity")
        rows = rows.with_columns(has_onset=delay >= _MIN_ONSET_DELAY)
        points += ONSET_POINTS * pl.col("has_onset")
        points += min(MAX_RARITY_POINTS, math.log2(max(view.host_count, 1)) / 3)
    return rows.with_columns(context_points=points)


def _drop_relayed(view: SiteView, rows: pl.DataFrame) -> pl.DataFrame:
    """Drop a proxy's own connections to the names that clients requested from it."""
    if rows["name"].null_count() == rows.height:
        return rows
    requests = view.aggregate_site(pl.col("is_proxied"), ["name", "dst_ip"], rows["name"])
    return rows.join(requests.rename({"dst_ip": "src_ip"}), on=["src_ip", "name"], how="anti")


def _compute_destination_points() -> pl.Expr:
    novelty_points = pl.col("familiarity").replace_strict(
        {level.value: points for level, points in FAMILIARITY_POINTS.items()}
    )
    # Without a name, the users of the address and of its network stand for those of the domain.
    user_count = pl.col("user_count")
    prevalence = (
        pl.when(pl.col("name").is_null())
        .then((user_count * pl.col("network_user_count")).sqrt())
        .otherwise(user_count)
    )
    return novelty_points - prevalence.log(2) + INTERNAL_POINTS * pl.col("is_dst_home")


def _compute_service_points() -> pl.Expr:
    packet_bytes = (pl.col("src_bytes") + pl.col("dst_bytes")) / pl.col("packet_count").clip(1)
    is_infrastructure = (pl.col("protocol") == UDP) & (
        (_PORT == NTP_PORT) & (packet_bytes <= _MAX_NTP_PACKET_BYTES)
        | (_PORT == DNS_PORT) & (packet_bytes <= _MAX_DNS_PACKET_BYTES)
        | _PORT.is_in(DHCP_PORTS)
    )
    # One bare packet each way is a reset of a stray reply, which a sensor logs as a connection.
    is_backscatter = (
        (pl.col("protocol") == TCP)
        & (pl.col("failed_count") == 0)
        & pl.col("packet_count").is_between(1, 2 * pl.col("flow_count"))
        & (packet_bytes <= _MAX_EMPTY_PACKET_BYTES)
    )
    port_points = UNUSUAL_PORT_POINTS + RISKY_PORT_POINTS * _IS_RISKY_PORT
    return port_points * pl.col("is_unusual_port") + INFRASTRUCTURE_POINTS * (
        is_infrastructure | is_backscatter
    ).fill_null(False)


def summarize_with_context(rows: pl.DataFrame, **aggregations: pl.Expr) -> pl.DataFrame:
    """Like `summarize_groups`, for rows from `add_context`. Points are averaged over flows."""
    flow_count = pl.col("flow_count")
    groups = summarize_groups(
        rows,
        context_points=(pl.col("context_points") * flow_count).sum(),
        familiarity=pl.col("familiarity").max(),
        user_count=pl.col("user_count").max(),
        is_unusual_port=pl.col("is_unusual_port").all(),
        has_onset=pl.col("has_onset").all(),
        **aggregations,
    )
    return groups.with_columns(pl.col("context_points") / flow_count)


def score_groups(view: SiteView, groups: pl.DataFrame, points: pl.Expr) -> pl.DataFrame:
    """Add `points`, with the flow model's evidence, and drop the groups below `min_score`."""
    points += FLAGGED_POINTS * pl.col("flagged_count") / pl.col("flow_count")
    if view.config.flag_conversations is not None and not groups.is_empty():
        points += FLAGGED_POINTS * pl.lit(pl.Series(view.config.flag_conversations(groups)))
    # Rounding hides the order in which floats were summed.
    scored = groups.with_columns(points=points.cast(pl.Float64).round(6))
    return scored.filter(pl.col("points") >= to_points(view.config.min_score))


def describe_context(
    candidate: dict[str, Any], host_count: int
) -> tuple[dict[str, EvidenceValue], list[str]]:
    """Return the evidence and the reasons that the ranking added to `candidate`."""
    evidence: dict[str, EvidenceValue] = {}
    reasons = []
    if "user_count" in candidate:
        familiarity = Familiarity(candidate["familiarity"])
        evidence["user_count"] = candidate["user_count"]
        evidence["host_count"] = max(host_count, candidate["user_count"])
        if candidate["user_count"] == 1 and host_count >= _MIN_COMPARED_HOSTS:
            reasons.append("No other host contacted this destination.")
        if familiarity != Familiarity.UNKNOWN:
            evidence["familiarity"] = familiarity.name.lower()
            reasons.append(_FAMILIARITY_REASONS[familiarity])
        if candidate["has_onset"]:
            reasons.append("It began hours after the host's other traffic did.")
        if candidate["is_unusual_port"]:
            service = format_service(candidate["protocol"], candidate["dst_port"])
            reasons.append(f"{service} is unusual for outbound traffic.")
    if candidate["flagged_count"]:
        evidence["flagged_flow_count"] = candidate["flagged_count"]
        reasons.append(f"The flow model flagged {candidate['flagged_count']:,} of these flows.")
    return evidence, reasons


def format_prevalence(candidate: dict[str, Any], host_count: int) -> str:
    """Return the end of a summary, which is empty if there are too few hosts to compare."""
    if "user_count" not in candidate or host_count < _MIN_COMPARED_HOSTS:
        return ""
    user_count = candidate["user_count"]
    return f", used by {user_count:,} of {max(host_count, user_count):,} hosts"
