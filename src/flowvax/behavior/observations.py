"""Converting canonical flows to observations, the rows that a `ConversationStore` takes.

An observation has the identity of a conversation and the measurements of one flow. Its time and
count columns can also describe several flows, so observations merge without changing type.
"""

import polars as pl

from flowvax.behavior.frames import collect
from flowvax.behavior.ports import DNS_PORT, FIRST_USER_PORT, NTP_PORT
from flowvax.behavior.units import SECOND
from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.schema.enrichment import (
    DNS_QUERIES,
    DST_NAME,
    NAME_SOURCE,
    PROXY_SOURCE,
    SENSOR,
    SRC_MAC,
)
from flowvax.schema.protocols import ICMP, ICMP6, SCTP, TCP, UDP

FLAGGED_COLUMN = "_is_flagged"
INPUT_SCHEMA: dict[str, pl.DataType] = {
    "start": pl.Datetime("us", "UTC"),
    "duration": pl.Float64(),
    "src_ip": pl.String(),
    "src_port": pl.Int32(),
    "dst_ip": pl.String(),
    "dst_port": pl.Int32(),
    "protocol": pl.Int32(),
    "src_packets": pl.Int64(),
    "dst_packets": pl.Int64(),
    "src_bytes": pl.Int64(),
    "dst_bytes": pl.Int64(),
    "state": pl.String(),
    "uid": pl.String(),
    DST_NAME: pl.String(),
    NAME_SOURCE: pl.String(),
    SENSOR: pl.String(),
    SRC_MAC: pl.String(),
    FLAGGED_COLUMN: pl.Boolean(),
}

INCOMPLETE_FLOWS = CounterKey(
    "flows without a time or an address",
    CounterCategory.NOTICE,
    "Flows without a valid time or an address, which behavior detection cannot use: {count:,}.",
)

ICMP_CONTROL_FLOWS = CounterKey("ICMP control flows", CounterCategory.TOTAL)

# The types of errors and of neighbor discovery. They respond to traffic and do not open any.
_ICMP_CONTROL_TYPES = [3, 4, 5, 9, 10, 11, 12]
_ICMP6_CONTROL_TYPES = [1, 2, 3, 4, *range(130, 138), 143]
_FAILED_STATES = ["S0", "REJ", "RSTOS0"]
_MAX_DURATION_SECONDS = 1e8
_MAX_AMOUNT = 1 << 44  # of one flow, so that sums cannot overflow
_MAX_TIME = 7_000_000_000 * SECOND


def convert_flows(flows: pl.DataFrame, counts: Counts) -> pl.DataFrame:
    """Return one observation for each of `flows`, except those that `counts` gets instead."""
    start = pl.col("start").dt.epoch("us")
    state = pl.col("state")
    is_tcp = pl.col("protocol") == TCP
    duration = pl.col("duration").fill_nan(0).fill_null(0).clip(0, _MAX_DURATION_SECONDS)
    duration = (duration * SECOND).round().cast(pl.Int64)
    name = pl.when(pl.col(DST_NAME) != "").then(DST_NAME)
    has_ports = pl.col("protocol").is_in([TCP, UDP, SCTP]).fill_null(True)
    # The handshake of a TCP flow in the state OTH is in an earlier record, if it is in any.
    is_continuation = (is_tcp & (state == "OTH")).fill_null(False)
    # A UDP reply without its request looks like an unanswered probe of the client's port.
    is_stray_reply = (
        (pl.col("protocol") == UDP)
        & pl.col("src_port").is_in([DNS_PORT, NTP_PORT, 443])
        & (pl.col("dst_port") >= FIRST_USER_PORT)
    ).fill_null(False)
    is_failed = (
        pl.when(is_tcp & state.is_not_null())
        .then(state.is_in(_FAILED_STATES))
        .otherwise((pl.col("dst_packets") == 0) & ~is_stray_reply)
    )
    is_complete = (
        start.is_between(-_MAX_TIME, _MAX_TIME)
        & pl.col("src_ip").is_not_null()
        & pl.col("dst_ip").is_not_null()
    )
    is_control = (
        (pl.col("protocol") == ICMP) & pl.col("src_port").is_in(_ICMP_CONTROL_TYPES)
        | (pl.col("protocol") == ICMP6) & pl.col("src_port").is_in(_ICMP6_CONTROL_TYPES)
    ).fill_null(False)
    inputs = flows.select(
        (pl.col(column) if column in flows else pl.lit(None))
        .cast(dtype, strict=False)
        .alias(column)
        for column, dtype in INPUT_SCHEMA.items()
    )
    observations = (
        inputs.lazy()
        .filter(is_complete, ~is_control)
        .select(
            "src_ip",
            "dst_ip",
            "protocol",
            "uid",
            sensor=SENSOR,
            src_mac=SRC_MAC,
            name=name,
            is_proxied=((pl.col(NAME_SOURCE) == PROXY_SOURCE) & name.is_not_null()).fill_null(
                False
            ),
            dst_port=pl.when(has_ports).then("dst_port"),
            src_port=pl.when(has_ports).then("src_port"),
            is_open=is_continuation | (state == "S1").fill_null(False),
            first_seen=start,
            last_seen=start + duration,
            max_duration=duration,
            flow_count=_to_count(pl.repeat(True, pl.len())),
            failed_count=_to_count(is_failed),
            flagged_count=_to_count(pl.col(FLAGGED_COLUMN)),
            continuation_count=_to_count(is_continuation),
            packet_count=_to_amount("src_packets") + _to_amount("dst_packets"),
            src_bytes=_to_amount("src_bytes"),
            dst_bytes=_to_amount("dst_bytes"),
        )
        .pipe(collect)
    )
    if observations.height < flows.height:
        incomplete_count, control_count = inputs.select(
            incomplete=(~is_complete.fill_null(False)).sum(),
            control=(is_complete & is_control).sum(),
        ).row(0)
        counts.update(
            +Counts({INCOMPLETE_FLOWS: incomplete_count, ICMP_CONTROL_FLOWS: control_count})
        )
    return observations


def convert_queries(flows: pl.DataFrame) -> pl.DataFrame:
    """Return one observation for each DNS query of `flows`, with the queried name as `name`.

    A query is failed if its response was an error. It gets an equal part of its flow's amounts.
    """
    query = pl.col(DNS_QUERIES)
    amounts = pl.col("^(src|dst)_(bytes|packets)$")
    queries = (
        flows.filter(query.list.len() > 0)
        .with_columns(amounts // query.list.len())
        .explode(DNS_QUERIES)
        .with_columns(
            query.struct.field("name").str.to_lowercase().str.strip_chars_end(".").alias(DST_NAME),
            pl.lit(None, pl.String).alias(NAME_SOURCE),
            # Of a flow without a state, the reply's packets decide whether it failed.
            dst_packets=(~query.struct.field("is_failed").fill_null(False)).cast(pl.Int64),
            state=pl.lit(None, pl.String),
        )
    )
    return convert_flows(queries, Counts()).drop_nulls("name")


def _to_count(condition: pl.Expr) -> pl.Expr:
    return condition.fill_null(False).cast(pl.UInt32)


def _to_amount(column: str) -> pl.Expr:
    return pl.col(column).fill_null(0).clip(0, _MAX_AMOUNT)
