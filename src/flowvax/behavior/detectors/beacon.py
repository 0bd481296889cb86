"""Connections that recur at a regular interval for a long time, to one server or to several."""

import polars as pl

from flowvax.behavior.annotation import Familiarity
from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_destination,
    format_flow_count,
    format_span,
)
from flowvax.behavior.finding import EvidenceValue
from flowvax.behavior.frames import collect
from flowvax.behavior.ports import format_service
from flowvax.behavior.ranking import (
    FAMILIARITY_POINTS,
    add_context,
    score_groups,
    summarize_with_context,
)
from flowvax.behavior.store import SPAN
from flowvax.behavior.timing import (
    MAX_REGULARITY_POINTS,
    MIN_GAP_COUNT,
    PERSISTENCE_POINTS,
    POLLING_POINTS,
    REGULARITY_POINTS,
    compute_persistence_points,
    estimate_periods,
    measure_timing,
    select_connections,
)
from flowvax.behavior.units import HOUR, MINUTE, format_count, format_duration, format_number
from flowvax.behavior.view import (
    IS_CLIENT_TRAFFIC,
    IS_MOSTLY_FAILING,
    TOTAL_FLOW_COUNT,
    TOTAL_SPAN,
    SiteView,
)

MIN_SPAN = 30 * MINUTE
SIZE_POINTS = 0.5
# Update checks are findings in most training traffic, but few of them poll this often.
MAX_FAST_PERIOD_SECONDS = 660
FAST_SUSPECT_POINTS = 1.5  # in place of the points for a finding in the training traffic

_MIN_ROTATION_SPAN = HOUR
_MIN_REGULARITY = 0.5
_MIN_FAST_REGULARITY = 0.95
_MIN_COUNT_RATIO = 0.25
_MIN_SPAN_RATIO = 0.5
_IS_ELIGIBLE = IS_CLIENT_TRAFFIC & (pl.col("familiarity") != Familiarity.ROUTINE.value)
_POINTS = PERSISTENCE_POINTS + REGULARITY_POINTS + SIZE_POINTS * pl.col("size_consistency")
_SUSPECT_CORRECTION = (FAST_SUSPECT_POINTS - FAMILIARITY_POINTS[Familiarity.SUSPECT]) * pl.col(
    "suspect_fraction"
)
_IS_FAST = (pl.col("period_seconds") <= MAX_FAST_PERIOD_SECONDS) & (
    pl.col("regularity") >= _MIN_FAST_REGULARITY
)


def find_beacons(view: SiteView) -> pl.DataFrame | None:
    found = [_find_single_servers(view), _find_rotations(view)]
    frames = [frame for frame in found if frame is not None]
    return pl.concat(frames) if frames else None


def _find_single_servers(view: SiteView) -> pl.DataFrame | None:
    is_lasting = (TOTAL_FLOW_COUNT > MIN_GAP_COUNT) & (TOTAL_SPAN >= MIN_SPAN)
    rows = view.select_groups(_IS_ELIGIBLE, "conversation_key", is_lasting & ~IS_MOSTLY_FAILING)
    return None if rows.is_empty() else _score_timing(view, add_context(view, rows), False)


def _find_rotations(view: SiteView) -> pl.DataFrame | None:
    """Merge the lasting conversations of a device on one port, and test the merged timing."""
    connection_count = pl.col("flow_count") - pl.col("continuation_count")
    is_candidate = _IS_ELIGIBLE & (connection_count > 2) & (SPAN >= _MIN_ROTATION_SPAN)
    rows = view.select_groups(is_candidate, "service_key", pl.len() > 1)
    if rows.is_empty():
        return None
    # The servers of one program are about equally rare, and are used about as long and as often.
    context_points = pl.col("context_points")
    server_flow_count = connection_count.sum().over("conversation_key")
    rows = (
        add_context(view, rows)
        .lazy()
        .filter(context_points >= context_points.max().over("group") - 1)
        .filter(SPAN.ge(_MIN_SPAN_RATIO * SPAN.max().over("group")))
        .with_columns(connection_count=server_flow_count)
        .filter(
            pl.col("connection_count")
            >= _MIN_COUNT_RATIO * pl.max("connection_count").over("group")
        )
        .filter(pl.col("conversation_key").n_unique().over("group") > 1)
        .pipe(collect)
    )
    return None if rows.is_empty() else _score_timing(view, rows, True)


def _score_timing(view: SiteView, rows: pl.DataFrame, is_rotation: bool) -> pl.DataFrame | None:
    is_suspect = pl.col("familiarity") == Familiarity.SUSPECT.value
    groups = summarize_with_context(
        rows,
        server_count=pl.col("destination_key").n_unique(),
        suspect_fraction=pl.col("flow_count").filter(is_suspect).sum() / TOTAL_FLOW_COUNT,
    )
    max_points = compute_persistence_points(SPAN / HOUR) + POLLING_POINTS
    max_points += MAX_REGULARITY_POINTS + SIZE_POINTS + _SUSPECT_CORRECTION
    groups = score_groups(view, groups, max_points + pl.col("context_points"))
    if groups.is_empty():
        return None
    connections = select_connections(view.get_history(rows.join(groups, on="group", how="semi")))
    groups = groups.join(measure_timing(connections), on="group").filter(
        pl.col("regular_gap_count") >= MIN_GAP_COUNT,
        pl.col("regularity") >= (_MIN_REGULARITY if is_rotation else 0),
    )
    points = _POINTS + pl.col("context_points")
    groups = score_groups(view, groups, points + _SUSPECT_CORRECTION)
    if groups.is_empty():
        return None
    points += _SUSPECT_CORRECTION * _IS_FAST.fill_null(False)
    groups = score_groups(view, estimate_periods(connections, groups), points)
    return groups.with_columns(is_aggregate=is_rotation)


def describe_period(candidate: Candidate) -> tuple[str, dict[str, EvidenceValue]]:
    """Return a phrase such as "every 300 s ± 50%", and its numbers."""
    if not candidate["period_seconds"] or candidate["regularity"] < _MIN_REGULARITY:
        return "at irregular intervals", {}
    period = round(candidate["period_seconds"], 1)
    jitter = round(round(candidate["jitter"] * 20) / 20, 2)
    shown = float(f"{period:.2g}") if jitter else period  # jitter blurs the third digit
    is_hours = period >= 2 * 3600
    phrase = f"every {format_duration(shown)}" if is_hours else f"every {format_number(shown)} s"
    if jitter:
        phrase += f" ± {jitter:.0%}"
    evidence: dict[str, EvidenceValue] = {
        "period_seconds": period,
        "jitter": jitter,
        "regular_gap_fraction": round(candidate["regular_fraction"], 2),
    }
    return phrase, evidence


def describe_beacon(candidate: Candidate) -> Description:
    period, evidence = describe_period(candidate)
    subject = destination = format_destination(candidate)
    reason = (
        f"The conversation was active in {format_count(candidate['active_bin_count'], 'half hour')}"
    )
    if evidence:
        reason += f", and {candidate['regular_fraction']:.0%} of its gaps fit the period"
    reason += f". {candidate['size_consistency']:.0%} of the flows sent as much as the one before"
    if candidate["is_aggregate"]:
        subject = format_service(candidate["protocol"], candidate["dst_port"])
        destination += f" and {format_count(candidate['server_count'] - 1, 'other server')}"
    evidence["server_count"] = candidate["server_count"]
    evidence["same_size_fraction"] = round(candidate["size_consistency"], 2)
    summary = (
        f"to {destination}, {period} for {format_span(candidate)}, {format_flow_count(candidate)}"
    )
    return Description(subject, summary, f"{reason}.", evidence)


DETECTOR = Detector(
    "beacon", ("T1071", "Application Layer Protocol"), find_beacons, describe_beacon
)
