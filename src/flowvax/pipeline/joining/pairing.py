"""Pairing one-way records into two-way flows."""

from collections.abc import Collection, Iterable
from copy import replace
from functools import cache

import numpy as np
import polars as pl

from flowvax.pipeline.joining.members import (
    ORIGINAL_DST_PORT,
    ORIGINAL_SRC_PORT,
    REPLY_DST_PORT,
    REPLY_ROW,
    REPLY_SRC_PORT,
    swap_endpoints,
)
from flowvax.pipeline.stage import Batch, Stage
from flowvax.schema import protocols
from flowvax.schema.distinct import evaluate_on_distinct_rows
from flowvax.schema.flow import (
    END_TIME_COLUMN,
    LABEL_COLUMNS,
    MISSING_TIME,
    compute_end_time,
    to_seconds,
)
from flowvax.schema.formats.log_format import ExporterConfig
from flowvax.schema.keys import (
    DST_KEY,
    SRC_KEY,
    Keys,
    argsort_by_time,
    combine_keys,
    hash_text_column,
    to_integer_keys,
)
from flowvax.schema.labels import (
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
)
lazy from flowvax.pipeline.joining._kernels import find_partners

# The two directions of a connection end within this many seconds of each other.
WINDOW_SECONDS = 30

# Each column of the reply, and the column of the flow that it fills.
_REPLY_COLUMNS = {
    f"src_{suffix}": f"dst_{suffix}"
    for suffix in ("packets", "bytes", "payload", "flags", "reporter")
}
_IS_ICMP = pl.col("protocol").is_in([protocols.ICMP, protocols.ICMP6])
_ICMP_REQUEST_TYPES = [
    float(request) for types in protocols.ICMP_REPLY_TYPES.values() for request in types
]
_FORWARD_KEY = "_forward"
_REVERSE_KEY = "_reverse"
_TIE_BREAKER = "_tie_breaker"
_FIRST_UNPRIVILEGED_PORT = 1024
_SYN_ACK = protocols.SYN | protocols.ACK


def can_pair(column_names: Collection[str]) -> bool:
    return set(column_names) >= {"start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol"}


def get_added_columns(column_names: Collection[str]) -> set[str]:
    """Return the columns that pairing fills in, given those that the records have."""
    added = {flow_name for name, flow_name in _REPLY_COLUMNS.items() if name in column_names}
    if "src_flags" in column_names:
        added.add("state")
    return added


class PairingStage(Stage):
    """Buffers each record until its reverse record arrives. One with none is an unanswered flow."""

    runs_in_background = True

    def __init__(self, exporter: ExporterConfig) -> None:
        self._exporter = exporter
        self._pending: list[pl.DataFrame] = []

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.height:
            self._pending.append(_add_pairing_keys(batch.rows, self._exporter))
        watermark = batch.watermark - WINDOW_SECONDS * 1_000_000
        flows = self._emit_flows(watermark, batch.flush_before_row)
        return [replace(batch, rows=flows, watermark=watermark)]

    def get_state(self) -> list[pl.DataFrame]:
        return list(self._pending)

    def merge_state(self, state: list[pl.DataFrame]) -> None:
        self._pending += state

    def _emit_flows(self, watermark: int, flush_before_row: int | None) -> pl.DataFrame:
        """Return the flows that ended before `watermark`, in order.

        With `flush_before_row`, also return every pair, and every record with a lower row index.
        """
        if not any(records.height for records in self._pending):
            return pl.DataFrame()
        records = pl.concat(self._pending, rechunk=True)
        end_times = records[END_TIME_COLUMN].to_numpy()
        row_indices = records[ROW_INDEX_COLUMN].to_numpy()
        # Records that end together are taken in an order that depends only on their content.
        order_indices = argsort_by_time(end_times, records[_TIE_BREAKER].to_numpy(), row_indices)
        partners, is_first = find_partners(
            order_indices,
            records[_FORWARD_KEY].to_numpy(),
            records[_REVERSE_KEY].to_numpy(),
            end_times,
            WINDOW_SECONDS * 1_000_000,
        )
        partners[end_times == MISSING_TIME] = -1
        is_unpaired = partners < 0
        # A pair that is not yet due is found again next time: no emitted record can separate it.
        flow_end_times = np.where(
            is_unpaired, end_times, np.maximum(end_times, end_times[partners])
        )
        is_pending = flow_end_times >= watermark
        if flush_before_row is not None:
            is_pending &= is_unpaired & (row_indices >= flush_before_row)
        self._pending = [records.filter(is_pending)]
        if is_pending.all():
            return pl.DataFrame()
        is_request = is_unpaired | _find_requests(records, partners, is_first, self._exporter)
        requests = order_indices[(is_request & ~is_pending)[order_indices]]
        requests = requests[np.argsort(flow_end_times[requests], kind="stable")]
        return _build_flows(records, requests, partners[requests], self._exporter)


def compute_connection_keys(
    records: pl.DataFrame, exporter: ExporterConfig
) -> tuple[Keys, Keys, Keys]:
    """Return keys for the source, for the destination, and for what both directions share."""
    src_ports, dst_ports = _compute_port_keys(records)
    shared_keys = to_integer_keys(records["protocol"])
    if exporter.observer_column in records:
        observers = hash_text_column(records[exporter.observer_column])
        shared_keys = combine_keys(shared_keys, observers.to_numpy())
    return (
        combine_keys(records[SRC_KEY].to_numpy(), src_ports),
        combine_keys(records[DST_KEY].to_numpy(), dst_ports),
        shared_keys,
    )


def _compute_port_keys(records: pl.DataFrame) -> tuple[Keys, Keys]:
    """Both keys of an ICMP request or reply are the request's type. Other messages match none."""
    src_ports = to_integer_keys(records["src_port"]).copy()
    dst_ports = to_integer_keys(records["dst_port"]).copy()
    for protocol, reply_types in protocols.ICMP_REPLY_TYPES.items():
        is_typed = (records["protocol"] == protocol) & (records["src_port"] < 256)
        indices = is_typed.arg_true().to_numpy()
        types = src_ports[indices]
        dst_ports[indices] += 256
        # Type 0, which some exporters give to every message, is taken for an echo reply.
        echo_request = next(iter(reply_types))
        for request, reply in (*reply_types.items(), (echo_request, 0)):
            matches = indices[(types == request) | (types == reply)]
            src_ports[matches] = request
            dst_ports[matches] = request
    return src_ports, dst_ports


def _add_pairing_keys(records: pl.DataFrame, exporter: ExporterConfig) -> pl.DataFrame:
    # NetFlow packs ICMP's type and code into the destination port.
    is_packed = _IS_ICMP & (pl.col("src_port") == 0)
    records = records.with_columns(
        pl.col("src_port").alias(ORIGINAL_SRC_PORT),
        pl.col("dst_port").alias(ORIGINAL_DST_PORT),
        src_port=pl.when(is_packed).then(pl.col("dst_port") // 256).otherwise("src_port"),
        dst_port=pl.when(is_packed).then(pl.col("dst_port") % 256).otherwise("dst_port"),
    )
    src_keys, dst_keys, shared_keys = compute_connection_keys(records, exporter)
    forward_keys = combine_keys(src_keys, dst_keys, shared_keys)
    reverse_keys = combine_keys(dst_keys, src_keys, shared_keys)
    content_names = [name for name in ("start", *_REPLY_COLUMNS) if name in records]
    content_keys = [to_integer_keys(records[name]) for name in content_names]
    tie_breakers = combine_keys(forward_keys, *content_keys)
    is_two_way = records.select(_is_two_way(records)).to_series()
    if is_two_way.any():  # a record that has both directions gets keys that match nothing
        row_keys = to_integer_keys(records[ROW_INDEX_COLUMN])
        forward_keys = np.where(is_two_way, combine_keys(row_keys), forward_keys)
        reverse_keys = np.where(is_two_way, combine_keys(row_keys, row_keys), reverse_keys)
    return records.with_columns(
        pl.Series(_FORWARD_KEY, forward_keys),
        pl.Series(_REVERSE_KEY, reverse_keys),
        pl.Series(_TIE_BREAKER, tie_breakers),
    )


def _is_two_way(records: pl.DataFrame) -> pl.Expr:
    """Return whether a record counts a reply. Some firewalls count bytes, but not packets."""
    names = [name for name in ("dst_packets", "dst_bytes", "dst_payload") if name in records]
    return pl.any_horizontal(False, *(pl.col(name) > 0 for name in names)).fill_null(False)


def _compute_client_scores(records: pl.DataFrame, exporter: ExporterConfig) -> np.ndarray:
    """Return a score from flags and ports that is higher for the side likelier to be the client."""
    port = pl.col("src_port")
    score = pl.when(port >= _FIRST_UNPRIVILEGED_PORT).then(1 << 17).otherwise(0)
    if not exporter.has_exact_start_times:
        score += port
    if "src_flags" in records:
        handshake_flags = pl.col("src_flags").cast(pl.Int64) & _SYN_ACK
        score += pl.when(handshake_flags == protocols.SYN).then(1 << 18).otherwise(0)
    icmp_score = pl.when(port.is_in(_ICMP_REQUEST_TYPES)).then(1).otherwise(0)
    scores = records.select(pl.when(_IS_ICMP).then(icmp_score).otherwise(score).fill_null(0))
    return scores.to_series().to_numpy()


def _find_requests(
    records: pl.DataFrame, partners: np.ndarray, is_first: np.ndarray, exporter: ExporterConfig
) -> np.ndarray:
    """Return whether each record, and not its partner, is from the side that opened the flow."""
    if exporter.is_opener_first:
        row_indices = records[ROW_INDEX_COLUMN].to_numpy()
        return row_indices < row_indices[partners]
    start_times = to_integer_keys(records["start"]).view(np.int64)
    ports = to_integer_keys(records["src_port"]).view(np.int64)
    if exporter.has_exact_start_times and "src_flags" in records:
        # In the middle of a TCP connection, either side may send first.
        has_syn = protocols.has_any_flag(pl.col("src_flags"), protocols.SYN)
        is_opening = ((pl.col("protocol") != protocols.TCP) | has_syn).fill_null(False)
        shows_opening = records.select(is_opening).to_series().to_numpy()
        start_times = np.where(shows_opening | shows_opening[partners], start_times, 0)
    is_request = is_first
    # Each criterion overrides those before it, unless it ties.
    for score in (ports, -start_times, _compute_client_scores(records, exporter)):
        is_request = (score > score[partners]) | ((score == score[partners]) & is_request)
    return is_request


def _build_flows(
    records: pl.DataFrame, requests: np.ndarray, replies: np.ndarray, exporter: ExporterConfig
) -> pl.DataFrame:
    """Merge the records at `requests` with those at `replies`, where -1 means no reply."""
    reply_indices = pl.Series(replies).cast(pl.get_index_type(), strict=False)  # -1 becomes null
    flows = records.drop(_FORWARD_KEY, _REVERSE_KEY, _TIE_BREAKER, *LABEL_COLUMNS)[requests]
    flows = flows.hstack(_choose_labels(records, requests, replies))

    @cache
    def get_reply_column(name: str) -> pl.Expr:
        return pl.lit(records[name].gather(reply_indices))

    is_paired = pl.lit(reply_indices.is_not_null())
    start = pl.min_horizontal("start", get_reply_column("start"))
    changes = {
        "start": start,
        END_TIME_COLUMN: pl.max_horizontal(END_TIME_COLUMN, get_reply_column(END_TIME_COLUMN)),
        REPLY_ROW: get_reply_column(ROW_INDEX_COLUMN),
        REPLY_SRC_PORT: get_reply_column(ORIGINAL_SRC_PORT),
        REPLY_DST_PORT: get_reply_column(ORIGINAL_DST_PORT),
    }
    is_two_way = _is_two_way(records)
    for name, flow_name in _REPLY_COLUMNS.items():
        if name in records:
            own_value = pl.col(flow_name) if flow_name in records else None
            reply_value = pl.when(is_paired).then(get_reply_column(name))
            no_reply_value = pl.when(pl.col(name).is_not_null()).then(0)
            changes[flow_name] = (
                reply_value.when(is_two_way).then(own_value).otherwise(no_reply_value)
            )
    if "duration" in records:
        # END_TIME_COLUMN is later than the true end time for a late record.
        end_times = records.select(compute_end_time(True)).to_series()
        end = pl.max_horizontal(
            pl.lit(end_times[requests]), pl.lit(end_times.gather(reply_indices))
        )
        duration = to_seconds(end - start.dt.epoch("us"))
        changes["duration"] = pl.when(is_paired).then(duration).otherwise("duration")
    flows = flows.with_columns(**changes)
    if "src_flags" not in flows:
        return flows
    return _add_state(flows, pl.col(REPLY_ROW).is_not_null() | is_two_way, exporter)


def _choose_labels(
    records: pl.DataFrame, requests: np.ndarray, replies: np.ndarray
) -> pl.DataFrame:
    """A pair is an attack if either record is, and benign only if both are."""
    is_attack = (records[LABEL_CLASS_COLUMN] == "attack").to_numpy()
    is_benign = (records[LABEL_CLASS_COLUMN] == "benign").to_numpy()
    uses_reply_label = (replies >= 0) & ~is_attack[requests] & ~is_benign[replies]
    return records.select(LABEL_COLUMNS)[np.where(uses_reply_label, replies, requests)]


def _add_state(flows: pl.DataFrame, is_answered: pl.Expr, exporter: ExporterConfig) -> pl.DataFrame:
    if exporter.has_exact_start_times:  # a lone SYN-ACK answers a packet that was not seen
        is_lone_tcp = ~is_answered & (pl.col("protocol") == protocols.TCP)
        is_lone_syn_ack = is_lone_tcp & (pl.col("src_flags") == _SYN_ACK)
        flows = swap_endpoints(flows, is_lone_syn_ack.fill_null(False))
    inputs = flows.select("protocol", "src_flags", "dst_flags", is_answered=is_answered)
    state = protocols.infer_flow_state(pl.col("is_answered"), exporter.has_one_sided_flags)
    return flows.with_columns(state=evaluate_on_distinct_rows(inputs, state))
