"""Stitching the slices that an exporter cuts a long flow into."""

from collections.abc import Iterable
from copy import replace

import numpy as np
import polars as pl

from flowvax.pipeline.joining.members import MEMBER_COLUMNS, REVERSED, SLICES, swap_endpoints
from flowvax.pipeline.joining.pairing import can_pair, compute_connection_keys
from flowvax.pipeline.sorting import ReorderBuffer
from flowvax.pipeline.stage import Batch, Stage
from flowvax.schema import protocols
from flowvax.schema.flow import (
    END_EVENT,
    END_TIME_COLUMN,
    LABEL_COLUMNS,
    MISSING_TIME,
    RECORD_EVENT,
    START_EVENT,
    compute_end_time,
    get_column_or_null,
    to_seconds,
)
from flowvax.schema.formats.log_format import ExporterConfig
from flowvax.schema.keys import combine_keys
from flowvax.schema.labels import (
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
)
from flowvax.schema.profile import Profile
lazy from flowvax.pipeline.joining._kernels import find_slice_chains

MAX_FLOW_SECONDS = 3600  # so that a flow that never ends is still scored

_SUMMED_COLUMNS = [
    f"{side}_{unit}" for side in ("src", "dst") for unit in ("packets", "bytes", "payload")
]
_CLOSED_STATES = ("SF", "REJ", "RSTO", "RSTR", "RSTOS0", "SH")
_CONNECTION_KEY = "_connection"
_SENDER_KEY = "_sender"
_TIMEOUT = "_timeout"
_FIRST_SLICE = "_first_slice"
_COMPLETE_TIME = "_complete_time"


def needs_stitching(profile: Profile, exporter: ExporterConfig) -> bool:
    has_columns = can_pair(profile.column_names) and "duration" in profile
    return exporter.splits_flows and profile.canonical and has_columns


class StitchingStage(Stage):
    """Buffers each flow that may be a slice until its next slice arrives or times out.

    The output stays in order of end time, at most `lag` microseconds behind the input. To keep
    that bound, a flow that waited longer in vain gets the time of its timeout, minus `lag`, as
    its end time.
    """

    runs_in_background = True

    def __init__(self, exporter: ExporterConfig) -> None:
        self._lag = 0
        if exporter.export_interval:
            self._lag = round((exporter.export_interval + exporter.max_gap) * 1e6)
        self._exporter = exporter
        self._pending: list[pl.DataFrame] = []
        self._complete = ReorderBuffer(END_TIME_COLUMN)

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.height:
            self._pending.append(self._add_stitching_keys(batch.rows))
        if any(flows.height for flows in self._pending):
            self._complete.add(self._take_complete_flows(batch.watermark))
        watermark = batch.watermark - self._lag
        flows = self._complete.release(None if batch.is_caught_up else watermark)
        return [replace(batch, rows=flows, watermark=watermark)]

    def get_state(self) -> dict[str, list[pl.DataFrame]]:
        return {"pending": list(self._pending), "complete": list(self._complete.frames)}

    def merge_state(self, state: dict[str, list[pl.DataFrame]]) -> None:
        self._pending += state["pending"]
        self._complete.add(*state["complete"])

    def _take_complete_flows(self, watermark: int) -> pl.DataFrame:
        """Remove and return the flows that no slice ending at or after `watermark` can extend."""
        flows = pl.concat(self._pending)
        self._pending = []
        sliced_keys = flows.filter(pl.col(_TIMEOUT) > 0)[_CONNECTION_KEY]
        is_sliced = pl.col(_CONNECTION_KEY).is_in(sliced_keys.implode())
        complete = flows.filter(~is_sliced)
        slices = flows.filter(is_sliced)
        if slices.height:
            slices, may_continue = _link_slices(slices, self._exporter)
            is_pending = pl.lit(may_continue) & (pl.col(_COMPLETE_TIME) >= watermark)
            self._pending = [slices.filter(is_pending).drop(_FIRST_SLICE, _COMPLETE_TIME)]
            merged = self._merge_slices(slices.filter(~is_pending), complete.columns)
            complete = pl.concat([complete, *merged])
        return complete.drop(_CONNECTION_KEY, _SENDER_KEY, _TIMEOUT)

    def _add_stitching_keys(self, flows: pl.DataFrame) -> pl.DataFrame:
        src_keys, dst_keys, shared_keys = compute_connection_keys(flows, self._exporter)
        connection_keys = combine_keys(
            np.minimum(src_keys, dst_keys), np.maximum(src_keys, dst_keys), shared_keys
        )
        if REVERSED not in flows:
            flows = flows.with_columns(pl.lit(False).alias(REVERSED))
        slice_type = pl.Struct(
            {name: flows.schema[name] for name in MEMBER_COLUMNS if name in flows}
        )
        return flows.with_columns(
            pl.Series(_CONNECTION_KEY, connection_keys),
            pl.Series(_SENDER_KEY, src_keys),
            pl.lit(None, pl.List(slice_type)).alias(SLICES),
            _compute_timeout(flows, self._exporter).alias(_TIMEOUT),
        )

    def _merge_slices(self, slices: pl.DataFrame, column_names: list[str]) -> list[pl.DataFrame]:
        end_time = pl.max_horizontal(END_TIME_COLUMN, pl.col(_COMPLETE_TIME) - self._lag)
        slices = slices.with_columns(end_time.alias(END_TIME_COLUMN))
        is_only_slice = pl.col(_FIRST_SLICE).is_unique()
        unsliced = slices.filter(is_only_slice).select(column_names)
        slices = slices.filter(~is_only_slice)
        if slices.is_empty():
            return [unsliced]
        slices = slices.sort("start", maintain_order=True)
        first_sender = pl.col(_SENDER_KEY).first().over(_FIRST_SLICE)
        slices = swap_endpoints(slices, pl.col(_SENDER_KEY) != first_sender)
        aggregations = {name: pl.col(name).first() for name in column_names}
        aggregations |= _build_aggregations(slices, self._exporter)
        flows = slices.group_by(_FIRST_SLICE, maintain_order=True).agg(**aggregations)
        flows = _update_state(flows.select(column_names), self._exporter)
        return [unsliced, flows.cast(unsliced.schema)]


def _compute_timeout(flows: pl.DataFrame, exporter: ExporterConfig) -> pl.Expr:
    """Return the microseconds that each flow's next slice may take, or 0 if it has none.

    The duration of a slice that a timer cut shows the length of that timer.
    """
    duration = pl.col("duration")
    is_tcp = pl.col("protocol") == protocols.TCP
    min_duration = (
        pl.when(is_tcp).then(exporter.min_tcp_slice_duration).otherwise(exporter.min_slice_duration)
    )
    closed_conditions = [pl.col(END_TIME_COLUMN) == MISSING_TIME, duration < min_duration]
    if "state" in flows:
        closed_conditions.append(is_tcp & pl.col("state").is_in(_CLOSED_STATES))
    if "src_flags" in flows and "dst_flags" in flows:
        sides = (pl.col("src_flags"), pl.coalesce("dst_flags", "src_flags"))
        closed_conditions += [protocols.has_any_flag(flags, protocols.RST) for flags in sides]
        has_fin = [protocols.has_any_flag(flags, protocols.FIN) for flags in sides]
        closed_conditions.append(pl.all_horizontal(has_fin))
    is_closed = pl.any_horizontal(closed_conditions).fill_null(False)
    timeout_seconds = duration.clip(exporter.export_interval, MAX_FLOW_SECONDS) + exporter.max_gap
    timeout = pl.when(is_closed).then(0).otherwise(timeout_seconds * 1e6)
    return timeout.fill_nan(None).fill_null(0).cast(pl.Int64)


def _link_slices(slices: pl.DataFrame, exporter: ExporterConfig) -> tuple[pl.DataFrame, pl.Series]:
    """Add each slice's first slice and completion time, and return whether its flow may go on."""
    slices = slices.sort(END_TIME_COLUMN, "start", _SENDER_KEY, ROW_INDEX_COLUMN)
    flags = pl.col("src_flags") if "src_flags" in slices else pl.repeat(0, pl.len())
    events = get_column_or_null(slices, RECORD_EVENT)
    kernel_inputs = slices.select(
        _CONNECTION_KEY,
        compute_end_time(False).alias("start"),
        compute_end_time(True).alias("last_packet"),
        END_TIME_COLUMN,
        _TIMEOUT,
        protocols.has_any_flag(flags, protocols.SYN).alias("has_syn"),
        protocols.has_any_flag(events, START_EVENT).alias("reports_start"),
        protocols.has_any_flag(events, END_EVENT).alias("reports_end"),
    )
    first_slices, complete_times, may_continue = find_slice_chains(
        *(column.to_numpy(writable=True) for column in kernel_inputs),
        round(exporter.max_gap * 1e6),
        MAX_FLOW_SECONDS * 1_000_000,
    )
    slices = slices.with_columns(
        pl.Series(_FIRST_SLICE, first_slices),
        pl.Series(_COMPLETE_TIME, complete_times[first_slices]),
    )
    return slices, pl.Series(may_continue[first_slices])


def _build_aggregations(slices: pl.DataFrame, exporter: ExporterConfig) -> dict[str, pl.Expr]:
    """Return the expression for each column that is not simply the first slice's."""
    aggregations = {
        "duration": to_seconds(compute_end_time(True).max() - compute_end_time(False).min()),
        END_TIME_COLUMN: pl.col(END_TIME_COLUMN).max(),
        SLICES: pl.struct(name for name in MEMBER_COLUMNS if name in slices),
    }
    # A flow is an attack if any slice is, and benign only if all are.
    label_rank = pl.col(LABEL_CLASS_COLUMN).replace_strict({"benign": 0, "unknown": 1, "attack": 2})
    for name in LABEL_COLUMNS:
        aggregations[name] = pl.col(name).get(label_rank.arg_max())
    for name in (*_SUMMED_COLUMNS, *exporter.total_columns):
        aggregations[name] = pl.when(pl.col(name).count() > 0).then(_sum_counts(slices, name))
    for name in ("src_flags", "dst_flags"):
        aggregations[name] = pl.col(name).cast(pl.Int64, strict=False).bitwise_or()
    informative_states = pl.col("state").filter(~pl.col("state").is_in(["OTH", "S0"]))
    aggregations["state"] = pl.coalesce(informative_states.last(), pl.col("state").first())
    return {name: expression for name, expression in aggregations.items() if name in slices}


def _sum_counts(slices: pl.DataFrame, name: str) -> pl.Expr:
    """Where both ends of a connection logged it, return the larger of their sums."""
    reporter_name = f"{name.partition('_')[0]}_reporter"
    if reporter_name not in slices:
        return pl.col(name).sum()
    return pl.max_horizontal(
        pl.col(name).filter(pl.col(reporter_name) == reporter).sum() for reporter in (0, 1)
    )


def _update_state(flows: pl.DataFrame, exporter: ExporterConfig) -> pl.DataFrame:
    """Derive `state` again from the merged flags, where there are any."""
    if "src_flags" not in flows or "state" not in flows:
        return flows
    reply_name = "dst_packets" if "dst_packets" in flows else "dst_bytes"
    is_answered = pl.col(reply_name) > 0 if reply_name in flows else pl.lit(True)
    has_flags = pl.col("src_flags").is_not_null()
    state = protocols.infer_flow_state(is_answered, exporter.has_one_sided_flags)
    return flows.with_columns(state=pl.when(has_flags).then(state).otherwise("state"))
