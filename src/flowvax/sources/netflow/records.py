"""Mapping the fields of exported records to the columns of canonical one-way records."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.flow import FLOW_SCHEMA, to_seconds
from flowvax.schema.formats.netflow import NETFLOW_FIELDS
from flowvax.schema.keys import Keys, combine_keys
from flowvax.schema.protocols import ICMP, ICMP6, SYN, TCP, compute_min_header_bytes
from flowvax.sources.netflow.biflows import find_reversed_records
from flowvax.sources.netflow.connections import COUNT_COLUMNS, MAX_COUNT, REPORT_COLUMNS, ReportKind
from flowvax.sources.netflow.endpoints import read_endpoints
from flowvax.sources.netflow.fields import REVERSE, Integers, RecordFields, Template
from flowvax.sources.netflow.times import ExporterClocks, read_time_range

SCHEMA = pl.Schema(
    {name: FLOW_SCHEMA[name] for name in NETFLOW_FIELDS} | {"netflow_exporter": pl.String()}
)
# The columns of records between `build_record_frame` and `finish_records`.
REPORT_SCHEMA = pl.Schema(
    dict.fromkeys(REPORT_COLUMNS, pl.Int64())
    | {name: SCHEMA[name] for name in SCHEMA if name not in (*REPORT_COLUMNS, "duration")}
    | dict.fromkeys(("is_reversed", "is_denial", "is_creation"), pl.Boolean())
    | {"arrival_index": pl.Int64()}
)
EMPTY_REPORTS = REPORT_SCHEMA.to_frame()

_INITIATOR_PAYLOAD_FIELD = "ie231"
_INITIATOR_PACKETS_FIELD = "ie298"
# The fields that can supply each column. The first that the template has is used.
_COUNTER_FIELDS = {
    "src_packets": ("packets", "packets_total", _INITIATOR_PACKETS_FIELD, "out_packets"),
    "src_bytes": ("octets", "octets_total", "out_octets"),
    "dst_packets": (REVERSE + "2", REVERSE + "86", "ie299"),
    "dst_bytes": (REVERSE + "1", REVERSE + "85"),
}
# Huawei gives 232 another meaning, so these are used only together.
_PAYLOAD_FIELDS = {"src_payload": _INITIATOR_PAYLOAD_FIELD, "dst_payload": "ie232"}
_OUT_FIELDS = {"packets": "out_packets", "bytes": "out_octets"}
# YAF exports the flags of the first packet and of the later packets in two fields of its own.
_FLAG_FIELDS = {
    "src_flags": ("tcp_flags", "e6871.14", "e6871.15"),
    "dst_flags": (REVERSE + "6", "e6871.16398", "e6871.16399"),
}
_EVENT_FIELDS = ("ie233", "ie40005")  # ASA used the second before version 9.1
_CREATED = 1
_DELETED = 2
_DENIED = 3
_FINAL_END_REASONS = (1, 3, 4, 5)  # all but the active timeout
_FLOW_KEY_FIELDS = ("src_addr", "dst_addr", "src_port", "dst_port", "proto", "icmp_type_code")
_START_FIELDS = ("first_switched", *(f"flow_start_{unit}" for unit in ("s", "ms", "us", "ns")))


class RecordContext(NamedTuple):
    """For each record, what its message and its exporter say about it."""

    clocks: ExporterClocks
    sampling_rates: Integers
    stream_keys: Keys  # of the transport session and the observation domain
    counts_packets: NDArray[np.bool_]
    has_reply_in_out_counters: NDArray[np.bool_]


def lacks_packet_counts(template: Template) -> bool:
    """Return whether `template` has no packet count beside its payload, as on older ASAs."""
    names = {name for name, _, _ in template}
    return _INITIATOR_PAYLOAD_FIELD in names and names.isdisjoint(_COUNTER_FIELDS["src_packets"])


def build_record_frame(fields: RecordFields, context: RecordContext) -> pl.DataFrame:
    """Return the records in REPORT_SCHEMA, with counts scaled for sampling."""
    protocol = fields.read_integers_or_zeros("proto") & 0xFF
    events = fields.read_integers_or_zeros(*_EVENT_FIELDS)
    is_event_log = fields.has_any(*_EVENT_FIELDS) and not fields.has_any("octets")
    endpoints = read_endpoints(fields, protocol, is_event_log)
    start, end = read_time_range(fields, context.clocks)
    columns = {"src_port": endpoints.src_port, "dst_port": endpoints.dst_port}
    columns |= _read_counts(fields, context) | _read_tcp_flags(fields, protocol)
    has_src_traffic = _has_traffic(columns, "src", fields.record_count)
    has_dst_traffic = _has_traffic(columns, "dst", fields.record_count)
    is_empty = ~has_src_traffic & ~has_dst_traffic
    is_reply_only = ~has_src_traffic & has_dst_traffic & ("src_payload" not in columns)
    records = pl.DataFrame(
        columns
        | _classify_reports(fields, events, context.stream_keys)
        | {
            "start": start,
            "end": end,
            "src_ip": endpoints.src_ip,
            "dst_ip": endpoints.dst_ip,
            "protocol": protocol,
            "is_reversed": find_reversed_records(fields, columns, is_reply_only),
            "is_denial": is_empty & (events == _DENIED),
            "is_creation": is_empty & (events == _CREATED),
        }
    )
    records = pl.concat([EMPTY_REPORTS, records], how="diagonal")
    return _fill_denials(records, context.counts_packets) if records["is_denial"].any() else records


def is_flow_record() -> pl.Expr:
    """Return whether a record has addresses and traffic, or a teardown of no payload."""
    has_counts = pl.any_horizontal(pl.col(COUNT_COLUMNS) > 0)
    is_teardown = (pl.col("kind") == ReportKind.FINAL_TOTAL) & pl.col("src_payload").is_not_null()
    has_addresses = pl.col("src_ip").is_not_null() & pl.col("dst_ip").is_not_null()
    return has_addresses & (has_counts | is_teardown | pl.col("is_denial")).fill_null(False)


def finish_records(records: pl.DataFrame) -> pl.DataFrame:
    """Convert `records` from REPORT_SCHEMA to SCHEMA, with the opener as their source."""
    if records["src_payload"].count():
        header_bytes = compute_min_header_bytes(pl.col("src_ip"), pl.col("protocol"))
        records = records.with_columns(
            pl.coalesce(
                f"{side}_bytes",
                pl.col(f"{side}_payload") + pl.col(f"{side}_packets") * header_bytes,
            )
            for side in ("src", "dst")
        )
    if records["is_reversed"].any():
        records = _reverse_records(records)
    records = records.with_columns(duration=to_seconds(pl.col("end") - pl.col("start")))
    return records.select(pl.col(name).cast(dtype) for name, dtype in SCHEMA.items())


def _read_counts(fields: RecordFields, context: RecordContext) -> dict[str, Integers]:
    names = {
        column: name
        for column, candidates in _COUNTER_FIELDS.items()
        for name in reversed(candidates)
        if fields.has_any(name)
    }
    if fields.has_any(_INITIATOR_PAYLOAD_FIELD):
        names |= {column: name for column, name in _PAYLOAD_FIELDS.items() if fields.has_any(name)}
    counts = {column: fields.read_integers_or_zeros(name) for column, name in names.items()}
    for unit, name in _OUT_FIELDS.items():
        if fields.has_any("octets") and fields.has_any(name) and f"src_{unit}" in counts:
            out_counts = fields.read_integers_or_zeros(name)
            is_reply = context.has_reply_in_out_counters
            # An exporter that counts on egress can leave the other counters 0.
            is_egress_count = ~is_reply & (counts[f"src_{unit}"] == 0)
            counts[f"src_{unit}"] = np.where(is_egress_count, out_counts, counts[f"src_{unit}"])
            counts.setdefault(f"dst_{unit}", np.where(is_reply, out_counts, 0))
    rates = context.sampling_rates
    max_counts = MAX_COUNT // rates
    return {column: values.clip(0, max_counts) * rates for column, values in counts.items()}


def _read_tcp_flags(fields: RecordFields, protocol: Integers) -> dict[str, Integers]:
    """Return the flags of each side that has any field for them, with 0 for other protocols."""
    columns = {}
    for column, names in _FLAG_FIELDS.items():
        if fields.has_any(*names):
            flags = np.bitwise_or.reduce([fields.read_integers_or_zeros(name) for name in names])
            columns[column] = np.where(protocol == TCP, flags & 0xFF, 0)
    return columns


def _has_traffic(columns: dict[str, Integers], side: str, record_count: int) -> NDArray[np.bool_]:
    has_counts = np.zeros(record_count, bool)
    for name in COUNT_COLUMNS:
        if name.startswith(side) and name in columns:
            has_counts |= columns[name] > 0
    return has_counts


def _classify_reports(
    fields: RecordFields, events: Integers, stream_keys: Keys
) -> dict[str, Integers]:
    """Return each record's `kind`, and the `key` of its connection unless it is a delta."""
    is_final = events == _DELETED
    if fields.has_any("octets"):  # Palo Alto sends events too, but with these delta counters
        return {"kind": np.full(fields.record_count, ReportKind.DELTA)}
    if fields.has_any("octets_total"):
        is_final |= np.isin(fields.read_integers_or_zeros("flow_end_reason"), _FINAL_END_REASONS)
        kinds = np.where(is_final, ReportKind.FINAL_TOTAL, ReportKind.RUNNING_TOTAL)
    else:
        kinds = np.where(events > 0, ReportKind.UPDATE, ReportKind.DELTA)
        kinds[is_final] = ReportKind.FINAL_TOTAL
    kinds[events == _DENIED] = ReportKind.DELTA
    identity_names = ("flow_id",) if fields.has_any("flow_id") else (*_START_FIELDS, "in_if")
    keys = combine_keys(stream_keys, fields.hash_fields(*_FLOW_KEY_FIELDS, *identity_names))
    return {"kind": kinds, "key": keys.view(np.int64)}


def _fill_denials(records: pl.DataFrame, counts_packets: NDArray[np.bool_]) -> pl.DataFrame:
    """A denial is one packet, which for TCP is taken to be a SYN, and no reply.

    Without `counts_packets` it gets no packet count either, which would hide that from a model.
    """
    syn = pl.when(pl.col("protocol") == TCP).then(SYN).otherwise(0)
    values = dict.fromkeys(COUNT_COLUMNS, pl.lit(None)) | {
        "src_packets": pl.when(pl.Series(counts_packets)).then(1),
        "src_payload": pl.lit(0),
        "src_flags": pl.when(pl.col("src_flags") > 0).then("src_flags").otherwise(syn),
    }
    return records.with_columns(
        pl.when("is_denial").then(value).otherwise(name).alias(name)
        for name, value in values.items()
    )


def _reverse_records(records: pl.DataFrame) -> pl.DataFrame:
    """Swap the sides of the reversed records, but not ICMP's type or the flags of both sides."""
    conditions = dict.fromkeys(("ip", "packets", "bytes", "payload"), pl.col("is_reversed"))
    conditions["port"] = pl.col("is_reversed") & ~pl.col("protocol").is_in([ICMP, ICMP6])
    conditions["flags"] = pl.col("is_reversed") & pl.col("dst_flags").is_not_null()
    return records.with_columns(
        pl.when(condition)
        .then(f"{other}_{name}")
        .otherwise(f"{side}_{name}")
        .alias(f"{side}_{name}")
        for name, condition in conditions.items()
        for side, other in (("src", "dst"), ("dst", "src"))
    )
