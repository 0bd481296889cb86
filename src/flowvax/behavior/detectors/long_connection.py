"""A connection that stays open for hours, as a remote shell or a tunnel does."""

import polars as pl

from flowvax.behavior.annotation import Familiarity
from flowvax.behavior.baseline import IS_RELOGGED, MAY_BE_LONG, add_rate_keys
from flowvax.behavior.detectors.base import Candidate, Description, Detector, format_destination
from flowvax.behavior.ranking import add_context, score_groups, summarize_with_context
from flowvax.behavior.store import IS_ANSWERED, SPAN
from flowvax.behavior.timing import compute_persistence_points
from flowvax.behavior.units import HOUR, SECOND, format_bytes, format_duration
from flowvax.behavior.view import IS_CLIENT_TRAFFIC, SiteView

MIN_DURATION = HOUR
IDLE_POINTS = -1.0
HABIT_POINTS = -2.5

_MAX_IDLE_BYTES_PER_HOUR = 15_000
_MAX_KEEP_ALIVE_GAP = HOUR  # on average; records further apart may only share a source port


def find_long_connections(view: SiteView) -> pl.DataFrame | None:
    is_routine = pl.col("familiarity") == Familiarity.ROUTINE.value
    rows = view.select_groups(
        IS_CLIENT_TRAFFIC & IS_ANSWERED & MAY_BE_LONG & ~is_routine, "conversation_key"
    )
    if rows.is_empty():
        return None
    baseline_seconds = pl.max_horizontal(
        view.look_up(add_rate_keys(rows, offset), "long_connection", "span_seconds")
        for offset in (-0.5, 0.5)
    )
    rows = add_context(view, rows.with_columns(is_habit=2 * baseline_seconds * SECOND >= SPAN))
    groups = (
        summarize_with_context(rows, is_habit=pl.col("is_habit").all())
        .join(_join_keep_alives(view.get_history(rows.filter(IS_RELOGGED))), on="group", how="left")
        .with_columns(
            duration=pl.max_horizontal("max_duration", "joined_duration"),
            relogged_count=pl.col("relogged_count").fill_null(0),
        )
        .filter(pl.col("duration") >= MIN_DURATION)
    )
    hours = pl.col("duration") / HOUR
    is_idle = pl.col("src_bytes") + pl.col("dst_bytes") < _MAX_IDLE_BYTES_PER_HOUR * hours
    points = (
        compute_persistence_points(hours)
        + IDLE_POINTS * is_idle
        + HABIT_POINTS * pl.col("is_habit")
        + pl.col("context_points")
    )
    groups = score_groups(view, groups, points)
    return groups.with_columns(flow_count=pl.col("flow_count") - pl.col("relogged_count"))


def _join_keep_alives(history: pl.DataFrame) -> pl.DataFrame:
    """Treat the records that continue a connection, by their source port, as that connection."""
    return (
        history.filter("is_open")
        .group_by("group", "key", "src_port")
        .agg(
            pl.col("first_seen").min(),
            pl.col("last_seen").max(),
            relogged_count=pl.min_horizontal(
                pl.col("continuation_count").sum(), pl.col("flow_count").sum() - 1
            ),
        )
        .filter(pl.col("relogged_count").cast(pl.Int64) * _MAX_KEEP_ALIVE_GAP >= SPAN)
        .group_by("group")
        .agg(pl.col("relogged_count").sum(), joined_duration=SPAN.max())
    )


def describe_long_connection(candidate: Candidate) -> Description:
    destination = format_destination(candidate)
    seconds = candidate["duration"] / SECOND
    amounts = (
        f"{format_bytes(candidate['src_bytes'])} sent and "
        f"{format_bytes(candidate['dst_bytes'])} received"
    )
    reason = f"One connection stayed open for {format_duration(seconds)}."
    if candidate["relogged_count"]:
        reason += f" The sensor logged it again at {candidate['relogged_count']:,} keep-alives."
    if candidate["is_habit"]:
        reason += " In the baseline the host has long connections with this port and data rate."
    return Description(
        destination,
        f"to {destination}, open for {format_duration(seconds)}, {amounts}",
        reason,
        {"duration_seconds": round(seconds), "keep_alive_count": candidate["relogged_count"]},
    )


DETECTOR = Detector(
    "long_connection",
    ("T1572", "Protocol Tunneling"),
    find_long_connections,
    describe_long_connection,
)
