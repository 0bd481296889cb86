"""The canonical bidirectional flow record that every operational source maps to.

The source is the endpoint that opened the connection. Fields that a format does not provide are
null. For ICMP, `src_port` holds the type and `dst_port` the code.
"""

from typing import Any

import polars as pl

from flowvax.schema.column_factories import (
    format_max_bytes,
    format_max_duration,
    make_amount,
    make_bounded,
    make_count,
    make_endpoints,
    make_ip_bytes,
)
from flowvax.schema.labels import (
    ATTACK_TYPE_COLUMN,
    FAMILY_COLUMN,
    LABEL_CLASS_COLUMN,
    LabelVocabulary,
)
from flowvax.schema.profile import Column, Profile

# In microseconds since 1970. Flows are ordered by it, because a sensor reports a flow at its end.
END_TIME_COLUMN = "_end"
MISSING_TIME = -(2**62)  # the end time of a flow that has no start time
LABEL_COLUMNS = (LABEL_CLASS_COLUMN, FAMILY_COLUMN, ATTACK_TYPE_COLUMN)  # which every flow has
_MAX_DURATION_SECONDS = 1e9

FLOW_SCHEMA: dict[str, pl.DataType] = {
    "start": pl.Datetime("us", "UTC"),
    "duration": pl.Float64(),
    "src_ip": pl.String(),
    "src_port": pl.Int64(),
    "dst_ip": pl.String(),
    "dst_port": pl.Int64(),
    "protocol": pl.Int64(),
    "src_packets": pl.Int64(),
    "dst_packets": pl.Int64(),
    "src_bytes": pl.Int64(),
    "dst_bytes": pl.Int64(),
    "state": pl.String(),
    "src_payload": pl.Int64(),
    "dst_payload": pl.Int64(),
    "src_flags": pl.Int64(),
    "dst_flags": pl.Int64(),
    "community_id": pl.String(),
    "uid": pl.String(),
    "origin": pl.String(),
}


def _make_payload_column(side: str) -> Column:
    column = make_count(f"{side}_payload", "payload bytes")
    return column.with_upper_limits(f"{side}_bytes", format_max_bytes(f"{side}_packets"))


FLOW_PROFILE = Profile(
    name="flows",
    canonical=True,
    labels=LabelVocabulary(detail="family"),
    columns=(
        Column("start", "time"),
        make_amount("duration", "seconds", attacker_adds=True).with_upper_limits(
            format_max_duration("src_packets + dst_packets")
        ),
        *make_endpoints(),
        Column("protocol", "category", unit="protocol"),
        make_count("src_packets", "packets", attacker_adds=True),
        make_count("dst_packets", "packets"),
        make_ip_bytes("src_bytes", "src_packets", attacker_adds=True),
        make_ip_bytes("dst_bytes", "dst_packets"),
        Column("state", "category"),
        make_amount("src_packet_size", "bytes", formula="src_bytes / src_packets"),
        make_amount("dst_packet_size", "bytes", formula="dst_bytes / dst_packets"),
        Column("src_byte_share", low=0, high=1, formula="src_bytes / (src_bytes + dst_bytes)"),
        # Only some sensors provide these, so a model that used them would not be portable.
        _make_payload_column("src").as_ignored(),
        _make_payload_column("dst").as_ignored(),
        make_bounded("src_flags", 255).as_tcp_only().as_ignored(),
        make_bounded("dst_flags", 255).as_tcp_only().as_ignored(),
        Column("community_id", "identity"),
        Column("uid", "identity"),
        Column("origin", "ignored"),
        Column("label", "label"),
        Column("family", "label"),
    ),
)

# Columns of some formats' records, which say how the records of one flow are joined.
RECORD_EVENT = "record_event"  # the sum of the events that a record reports
START_EVENT = 1
END_EVENT = 2
# For the counts of each side, which of the two ends of the connection logged them: 0 or 1.
SRC_REPORTER = "src_reporter"
DST_REPORTER = "dst_reporter"
JOINING_COLUMNS = tuple(
    make_count(name).as_ignored() for name in (RECORD_EVENT, SRC_REPORTER, DST_REPORTER)
)

# The features that every sensor and every public flow data set provides.
PORTABLE_FEATURES = (
    "duration",
    "dst_port",
    "protocol",
    "src_packets",
    "dst_packets",
    "src_bytes",
    "dst_bytes",
    "src_packet_size",
    "dst_packet_size",
    "src_byte_share",
)


def get_column_or_null(rows: pl.DataFrame, name: str, dtype: Any = pl.Int64) -> pl.Expr:
    """Return the column `name` cast to `dtype`, or a column of nulls if `rows` lacks it."""
    column = pl.col(name) if name in rows else pl.repeat(None, pl.len())
    return column.cast(dtype, strict=False).alias(name)


def compute_end_time(has_duration: bool) -> pl.Expr:
    """Return `END_TIME_COLUMN`: the start plus the duration, which is 0 if it is unknown."""
    duration = pl.col("duration") if has_duration else pl.lit(0.0)
    microseconds = (duration.clip(0, _MAX_DURATION_SECONDS) * 1e6).round()
    microseconds = microseconds.cast(pl.Int64, strict=False).fill_null(0)
    end_time = pl.col("start").dt.epoch("us") + microseconds
    return end_time.fill_null(MISSING_TIME).alias(END_TIME_COLUMN)


def to_seconds(microseconds: pl.Expr) -> pl.Expr:
    """Convert `microseconds` to seconds."""
    # Rounded, because the last bit of a Polars division depends on the batch size.
    return (microseconds / 1e6).round(6)
