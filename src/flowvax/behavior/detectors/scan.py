"""Unanswered probes of one port on many hosts, or of many ports on one host, at any speed."""

import polars as pl

from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_span,
    get_span_seconds,
)
from flowvax.behavior.detectors.inbound_noise import drop_noise
from flowvax.behavior.frames import collect
from flowvax.behavior.ports import format_service
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.store import IS_ANSWERED
from flowvax.behavior.units import format_count
from flowvax.behavior.view import SiteView, summarize_groups

MIN_TARGET_COUNT = 10
POINTS_PER_DOUBLING = 2.0
OUTBOUND_POINTS = -2.0  # ordinary programs also meet dead servers on the internet

_BASELINE_FRACTION = 0.25  # of the baseline's unanswered targets earns no points
_MIN_SLOW_GAP_SECONDS = 30


def find_scans(view: SiteView) -> pl.DataFrame | None:
    found = [_find_pattern(view, True), _find_pattern(view, False)]
    frames = [frame for frame in found if frame is not None]
    return pl.concat(frames) if frames else None


def _find_pattern(view: SiteView, is_horizontal: bool) -> pl.DataFrame | None:
    target = pl.col("address_key" if is_horizontal else "port_key")
    scope = "service_key" if is_horizontal else "address_pair_key"
    # Probes of the local network are not diluted by the host's use of that port on the internet.
    key = pl.col(scope) ^ pl.col("is_dst_home").cast(pl.UInt64)
    is_probe = pl.col("is_unicast") & ~IS_ANSWERED
    probes = drop_noise(view, view.select_groups(is_probe, key, pl.len() >= MIN_TARGET_COUNT))
    if probes.is_empty():
        return None
    target_counts = (
        view.rows.lazy()
        .filter(key.is_in(probes["group"].implode()))
        .group_by(group=key)
        .agg(target_count=target.n_unique())
        .pipe(collect)
    )
    subject = "host_port" if is_horizontal else "host_address"
    groups = summarize_groups(
        probes.with_columns(
            baseline_count=view.look_up(probes, subject, "failed_conversation_count")
        ),
        failed_target_count=target.n_unique(),
        baseline_count=pl.col("baseline_count").max(),
    ).join(target_counts, on="group")
    failed_count = pl.col("failed_target_count")
    points = (
        POINTS_PER_DOUBLING
        * (failed_count / (_BASELINE_FRACTION * pl.col("baseline_count")).clip(1)).log(2)
        + POINTS_PER_DOUBLING * (failed_count / pl.col("target_count")).log(2)
        + OUTBOUND_POINTS * pl.col("direction").is_in(["outbound", "external"])
    )
    groups = score_groups(view, groups.filter(failed_count >= MIN_TARGET_COUNT), points)
    return groups.with_columns(is_horizontal=is_horizontal, is_aggregate=True)


def describe_scan(candidate: Candidate) -> Description:
    failed_count = candidate["failed_target_count"]
    if candidate["is_horizontal"]:
        subject = format_service(candidate["protocol"], candidate["dst_port"])
        targets = f"{format_count(failed_count, 'host')} on {subject}"
    else:
        subject = candidate["dst_ip"]
        targets = f"{format_count(failed_count, 'port')} of {subject}"
    is_slow = get_span_seconds(candidate) / failed_count >= _MIN_SLOW_GAP_SECONDS
    is_inbound = candidate["direction"] == "inbound"
    return Description(
        f"{candidate['direction']} {subject}",
        f"to {targets}, {'slowly over' if is_slow else 'in'} {format_span(candidate)}, "
        "all refused or unanswered",
        f"Of {candidate['target_count']:,} targets, {failed_count:,} never accepted a connection.",
        {
            "pattern": "horizontal" if candidate["is_horizontal"] else "vertical",
            "target_count": candidate["target_count"],
            "failed_target_count": failed_count,
            "is_slow": is_slow,
        },
        ("T1595", "Active Scanning") if is_inbound else None,
    )


DETECTOR = Detector("scan", ("T1046", "Network Service Discovery"), find_scans, describe_scan)
