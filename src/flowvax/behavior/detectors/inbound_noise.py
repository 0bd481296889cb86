"""The internet's scanning and password guessing of a public address, folded into one entry.

The entry scores below the alert threshold unless its rate is far above the baseline's. An attack
that succeeds is reported by `password_guessing` or `new_service`.
"""

import polars as pl

from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_flow_count,
    format_span,
)
from flowvax.behavior.finding import EvidenceValue
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.store import SPAN
from flowvax.behavior.units import HOUR, format_count
from flowvax.behavior.view import IS_NOISE, SiteView, summarize_groups

MIN_SOURCE_COUNT = 20
STANDING_POINTS = 6.0
POINTS_PER_DOUBLING = 2.0  # so that four times the usual rate alerts

_MIN_BASELINE_RATE = 100  # flows an hour; any public address gets as many
_MIN_RATE_HOURS = 6  # a shorter burst is spread over this time


def drop_noise(view: SiteView, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` without those that the standing entry covers."""
    if rows.is_empty() or not _has_noise(view):
        return rows
    return rows.filter(~IS_NOISE)


def _has_noise(view: SiteView) -> bool:
    baseline_count = view.baseline.summary.noise_source_count if view.baseline else 0
    return baseline_count >= MIN_SOURCE_COUNT or view.noise_source_count >= MIN_SOURCE_COUNT


def find_noise(view: SiteView) -> pl.DataFrame | None:
    if not _has_noise(view):
        return None
    rows = view.select_groups(IS_NOISE, pl.col("is_dst_home").cast(pl.UInt64))
    if rows.is_empty():
        return None
    rate = pl.col("flow_count") / (SPAN / HOUR).clip(_MIN_RATE_HOURS)
    baseline_rate = None
    points = pl.lit(STANDING_POINTS)
    if view.baseline is not None:
        summary = view.baseline.summary
        baseline_hours = max(summary.duration_seconds / 3600, _MIN_RATE_HOURS)
        baseline_rate = summary.noise_flow_count / baseline_hours
        points += POINTS_PER_DOUBLING * (rate / max(baseline_rate, _MIN_BASELINE_RATE)).log(2).clip(
            0, 4
        )
    groups = summarize_groups(rows).with_columns(
        rate=rate, baseline_rate=pl.lit(baseline_rate, pl.Float64), flagged_count=0
    )
    return score_groups(view, groups, points)


def describe_noise(candidate: Candidate) -> Description:
    sources = format_count(candidate["source_count"], "outside address")
    targets = candidate["dst_ip"]
    if candidate["destination_count"] > 1:
        targets = format_count(candidate["destination_count"], "local host")
    reason = f"{sources} probed ports or tried logins, as on any public address."
    evidence: dict[str, EvidenceValue] = {
        "source_count": candidate["source_count"],
        "flows_per_hour": round(candidate["rate"]),
    }
    if candidate["baseline_rate"] is not None:
        evidence["baseline_flows_per_hour"] = round(candidate["baseline_rate"])
        reason += (
            f" They made {candidate['rate']:,.0f} flows an hour, against "
            f"{candidate['baseline_rate']:,.0f} in the baseline."
        )
    summary = (
        f"{sources} probed {targets} for {format_span(candidate)}, {format_flow_count(candidate)}"
    )
    return Description("", summary, reason, evidence)


DETECTOR = Detector(
    "inbound_noise",
    ("T1595", "Active Scanning"),
    find_noise,
    describe_noise,
    multi_source_filter=IS_NOISE,
    is_standing=True,
)
