"""Much more data sent to an outside destination than received from it, at once or slowly."""

import polars as pl

from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_destination,
    format_flow_count,
    format_span,
    get_span_seconds,
)
from flowvax.behavior.finding import EvidenceValue
from flowvax.behavior.ranking import add_context, score_groups, summarize_with_context
from flowvax.behavior.units import MEGABYTE, format_bytes
from flowvax.behavior.view import IS_CLIENT_TRAFFIC, SiteView

MIN_UPLOAD_BYTES = 10 * MEGABYTE
POINTS_PER_DOUBLING = 1.5

_REFERENCE_BYTES = MEGABYTE  # earns no points
_BASELINE_FRACTION = 0.1  # of the baseline's largest upload earns no points either
_MIN_CONVERSATION_BYTES = MEGABYTE // 10
_MIN_SENT_RATIO = 2
_MIN_SLOW_SECONDS = 3 * 3600


def find_uploads(view: SiteView) -> pl.DataFrame | None:
    sent = pl.col("src_bytes")
    received = pl.col("dst_bytes")
    is_sending = (sent >= _MIN_CONVERSATION_BYTES) & (sent > _MIN_SENT_RATIO * received)
    rows = view.select_groups(
        IS_CLIENT_TRAFFIC & ~pl.col("is_dst_home") & is_sending,
        "peer_key",
        (sent - received).sum() >= MIN_UPLOAD_BYTES,
    )
    if rows.is_empty():
        return None
    rows = add_context(view, rows).with_columns(
        baseline_bytes=view.look_up(rows, "host", "upload_bytes")
    )
    groups = summarize_with_context(rows, baseline_bytes=pl.col("baseline_bytes").max())
    reference = (_BASELINE_FRACTION * pl.col("baseline_bytes")).clip(_REFERENCE_BYTES)
    points = POINTS_PER_DOUBLING * ((sent - received) / reference).log(2)
    return score_groups(view, groups, points + pl.col("context_points"))


def describe_upload(candidate: Candidate) -> Description:
    sent = format_bytes(candidate["src_bytes"])
    seconds = get_span_seconds(candidate)
    is_slow = seconds >= _MIN_SLOW_SECONDS
    reason = f"The host sent {sent} and received {format_bytes(candidate['dst_bytes'])}."
    evidence: dict[str, EvidenceValue] = {
        "bytes_per_second": round(candidate["src_bytes"] / max(seconds, 1)),
        "is_slow": is_slow,
    }
    if candidate["baseline_bytes"]:
        evidence["baseline_upload_bytes"] = round(candidate["baseline_bytes"])
        reason += (
            f" Its largest upload in the baseline is {format_bytes(candidate['baseline_bytes'])}."
        )
    return Description(
        candidate["name"] or candidate["dst_ip"],
        f"to {format_destination(candidate)}, {sent} sent in {format_span(candidate)}, "
        f"{format_flow_count(candidate)}",
        reason,
        evidence,
        ("T1030", "Data Transfer Size Limits") if is_slow and candidate["flow_count"] > 1 else None,
    )


DETECTOR = Detector(
    "upload", ("T1048", "Exfiltration Over Alternative Protocol"), find_uploads, describe_upload
)
