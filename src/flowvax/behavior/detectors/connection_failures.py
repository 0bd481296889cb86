"""A host that keeps trying a server that does not answer, as malware does when its own is down."""

import polars as pl

from flowvax.behavior.annotation import Familiarity
from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_destination,
    format_span,
)
from flowvax.behavior.detectors.beacon import MIN_SPAN, describe_period
from flowvax.behavior.ranking import add_context, score_groups, summarize_with_context
from flowvax.behavior.timing import (
    MIN_GAP_COUNT,
    PERSISTENCE_POINTS,
    REGULARITY_POINTS,
    estimate_periods,
    measure_timing,
    select_connections,
)
from flowvax.behavior.view import (
    IS_CLIENT_TRAFFIC,
    IS_MOSTLY_FAILING,
    TOTAL_FLOW_COUNT,
    TOTAL_SPAN,
    SiteView,
)

FAILURE_POINTS = 2.0
MIN_BURST_COUNT = 50

_BURST_REFERENCE_COUNT = 8  # failed attempts earn no points


def find_failures(view: SiteView) -> pl.DataFrame | None:
    is_lasting = (TOTAL_FLOW_COUNT > MIN_GAP_COUNT) & (TOTAL_SPAN >= MIN_SPAN)
    rows = view.select_groups(
        IS_CLIENT_TRAFFIC & (pl.col("familiarity") != Familiarity.ROUTINE.value),
        "conversation_key",
        IS_MOSTLY_FAILING & (is_lasting | (TOTAL_FLOW_COUNT >= MIN_BURST_COUNT)),
    )
    if rows.is_empty():
        return None
    connections = select_connections(view.get_history(rows))
    groups = summarize_with_context(add_context(view, rows)).join(
        measure_timing(connections), on="group"
    )
    failure_points = FAILURE_POINTS * pl.col("failed_count") / pl.col("flow_count")
    burst_points = (pl.col("failed_count") / _BURST_REFERENCE_COUNT).log(2)
    points = pl.max_horizontal(PERSISTENCE_POINTS + REGULARITY_POINTS, burst_points)
    points += failure_points + pl.col("context_points")
    return estimate_periods(connections, score_groups(view, groups, points))


def describe_failures(candidate: Candidate) -> Description:
    destination = format_destination(candidate)
    period, evidence = describe_period(candidate)
    failures = f"{candidate['failed_count']:,} of {candidate['flow_count']:,} attempts failed"
    return Description(
        destination,
        f"to {destination}, {period} for {format_span(candidate)}, {failures}",
        f"The host kept trying for {format_span(candidate)}, although {failures}.",
        {"failed_count": candidate["failed_count"], **evidence},
    )


DETECTOR = Detector(
    "connection_failures", ("T1008", "Fallback Channels"), find_failures, describe_failures
)
