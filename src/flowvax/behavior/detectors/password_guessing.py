"""Many short connections to a login service, and whether a real session followed them."""

import polars as pl

from flowvax.behavior.detectors.base import (
    Candidate,
    Description,
    Detector,
    format_destination,
    format_span,
)
from flowvax.behavior.detectors.inbound_noise import drop_noise
from flowvax.behavior.ports import LOGIN_SERVICES, MAILBOX_PORTS
from flowvax.behavior.ranking import score_groups
from flowvax.behavior.store import BIN_DURATION, IS_ANSWERED
from flowvax.behavior.timing import select_connections
from flowvax.behavior.units import MINUTE, format_bytes, format_count
from flowvax.behavior.view import SiteView, summarize_groups
from flowvax.schema.protocols import TCP

MIN_ATTEMPT_COUNT = 20
POINTS_PER_DOUBLING = 1.5
SLOW_POINTS_PER_HALVING = -3.0
VARIED_SIZE_POINTS = -5.0
SUCCESS_POINTS = 6.0

_MAX_ATTEMPT_BYTES = 20_000
_MIN_SESSION_BYTES = 50_000
_MIN_SESSION_DURATION = 15 * MINUTE
_MIN_SESSION_RATIO = 3  # of a long session's bytes to a typical attempt's
_FULL_RATE = 60  # connections in a time bin; twice a mail client that checks every minute
_SIZE_TOLERANCE = 0.25
_BASELINE_FRACTION = 0.25  # of the baseline's connections earns no points


def find_password_guessing(view: SiteView) -> pl.DataFrame | None:
    answered_count = pl.col("flow_count") - pl.col("failed_count") - pl.col("continuation_count")
    rows = view.select_groups(
        (pl.col("protocol") == TCP) & pl.col("dst_port").is_in(list(LOGIN_SERVICES)) & IS_ANSWERED,
        "service_key",
        answered_count.sum() >= MIN_ATTEMPT_COUNT,
    )
    if rows.is_empty():
        return None
    groups = summarize_groups(
        rows.with_columns(
            baseline_count=view.look_up(rows, "host_port", "flow_count"),
            is_noise=~pl.col("key").is_in(drop_noise(view, rows)["key"].implode()),
        ),
        attempt_count=answered_count.sum(),
        baseline_count=pl.col("baseline_count").max(),
        is_noise=pl.col("is_noise").all(),
    ).join(_measure_attempts(select_connections(view.get_history(rows))), on="group")
    has_session = pl.col("session_bytes").is_not_null()
    is_polling = pl.col("dst_port").is_in(MAILBOX_PORTS) & (pl.col("peak_count") < 2 * _FULL_RATE)
    groups = groups.filter(
        ~is_polling,
        pl.col("attempt_bytes") <= _MAX_ATTEMPT_BYTES,
        has_session | ~pl.col("is_noise"),
    )
    reference = (_BASELINE_FRACTION * pl.col("baseline_count")).clip(1)
    points = (
        POINTS_PER_DOUBLING * (pl.col("attempt_count") / reference).log(2)
        + SLOW_POINTS_PER_HALVING * (_FULL_RATE / pl.col("peak_count")).log(2).clip(0)
        + VARIED_SIZE_POINTS * (1 - pl.col("same_size_fraction"))
        + SUCCESS_POINTS * has_session
    )
    return score_groups(view, groups, points).with_columns(is_aggregate=True)


def _measure_attempts(connections: pl.DataFrame) -> pl.DataFrame:
    """Return the peak rate, the typical size, and the size of a session that ended the attempts."""
    peak_counts = (
        connections.group_by("group", pl.col("first_seen") // BIN_DURATION)
        .agg(peak_count=(pl.col("flow_count") - pl.col("failed_count")).sum())
        .group_by("group")
        .agg(pl.col("peak_count").max())
    )
    size = pl.col("src_bytes") + pl.col("dst_bytes")
    is_session = (size >= _MIN_SESSION_BYTES) | (
        (pl.col("max_duration") >= _MIN_SESSION_DURATION)
        & (size >= _MIN_SESSION_RATIO * size.median())
    )
    # A client that has had sessions all along knows its password.
    follows_attempts = is_session.arg_max() >= MIN_ATTEMPT_COUNT
    sizes = (
        connections.filter("is_recent", pl.col("failed_count") == 0)
        .group_by("group")
        .agg(
            attempt_bytes=size.median(),
            same_size_fraction=((size - size.median()).abs() <= _SIZE_TOLERANCE * size).mean(),
            session_bytes=pl.when(follows_attempts).then(size.filter(is_session).max()),
        )
    )
    return peak_counts.join(sizes, on="group")


def describe_password_guessing(candidate: Candidate) -> Description:
    service = LOGIN_SERVICES[candidate["dst_port"]]
    destination = format_destination(candidate)
    if candidate["destination_count"] > 1:
        destination += f" and {format_count(candidate['destination_count'] - 1, 'other host')}"
    attempts = (
        f"{candidate['attempt_count']:,} short {service} connections in {format_span(candidate)}"
    )
    reason = (
        f"The source made {attempts}, of about {format_bytes(candidate['attempt_bytes'])} each."
    )
    subject = str(candidate["dst_port"])
    if candidate["session_bytes"]:
        session = f"a session of {format_bytes(candidate['session_bytes'])}"
        attempts += f", then {session}"
        reason += f" They were followed by {session}, so a login may have succeeded."
        subject += " succeeded"
    return Description(
        subject,
        f"to {destination}, {attempts}",
        reason,
        {
            "attempt_count": candidate["attempt_count"],
            "peak_attempts_per_hour": 2 * candidate["peak_count"],
            "attempt_bytes": round(candidate["attempt_bytes"]),
            "session_bytes": candidate["session_bytes"],
        },
    )


DETECTOR = Detector(
    "password_guessing",
    ("T1110.001", "Brute Force: Password Guessing"),
    find_password_guessing,
    describe_password_guessing,
)
