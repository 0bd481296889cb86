"""The output of the packet meter: the canonical flow record, and packet statistics."""

from copy import replace

import polars as pl

from flowvax.schema.column_factories import (
    make_amount,
    make_count,
)
from flowvax.schema.flow import FLOW_PROFILE, FLOW_SCHEMA
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.profile import Column

COUNTED_FLAGS = ("fin", "syn", "rst", "psh", "ack", "urg")  # from the least significant bit


def _make_packet_statistics(side: str) -> tuple[Column, ...]:
    return (
        make_count(f"{side}_size_min", "bytes"),
        make_count(f"{side}_size_max", "bytes"),
        make_amount(f"{side}_size_std", "bytes"),
        make_amount(f"{side}_gap_mean", "seconds"),
        make_amount(f"{side}_gap_std", "seconds"),
        make_amount(f"{side}_gap_max", "seconds"),
    )


_STATISTICS = (
    *_make_packet_statistics("src"),
    *_make_packet_statistics("dst"),
    *(make_count(f"{flag}_count", "packets").as_tcp_only() for flag in COUNTED_FLAGS),
)
_COLUMNS = (
    *FLOW_PROFILE.columns,
    # Flow logs lack these, so a model that used them could score only captures.
    *(column.as_ignored() for column in _STATISTICS),
    Column("end_reason", "ignored"),
)

CAPTURE_FORMAT = LogFormat(
    title="packet capture",
    is_operational=True,
    profile=replace(FLOW_PROFILE, name="capture", complete=True, columns=_COLUMNS),
    flow_columns=tuple(FLOW_SCHEMA),
    exported_columns={
        **{column.name: pl.Int64() if column.integer else pl.Float64() for column in _STATISTICS},
        "end_reason": pl.String(),
    },
)
