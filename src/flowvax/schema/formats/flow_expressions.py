"""The canonical columns that follow from the table [flow] of a definition."""

from collections.abc import Mapping, Sequence

import polars as pl

from flowvax.schema import protocols
from flowvax.schema.flow import (
    DST_REPORTER,
    END_EVENT,
    FLOW_SCHEMA,
    RECORD_EVENT,
    SRC_REPORTER,
    START_EVENT,
    to_seconds,
)
from flowvax.schema.formats import functions
from flowvax.schema.formats.column_types import FRAME_BYTES, PAYLOAD_BYTES, UNITS_PER_SECOND
from flowvax.schema.formats.definition import Term, Terms, list_terms
from flowvax.schema.formats.expressions import FormulaCompiler
from flowvax.schema.profile import Column

_SIDES = ("src", "dst")


class FlowExpressionBuilder:
    """Compiles `flow` for the input of `compiler`. `columns` are those of the definition."""

    def __init__(
        self, flow: Mapping[str, Terms], columns: Mapping[str, Column], compiler: FormulaCompiler
    ) -> None:
        self._flow = flow
        self._columns = columns
        self._compiler = compiler
        self._fields: dict[str, pl.Expr] = {}

    def build_expressions(self, is_one_way: bool) -> dict[str, pl.Expr]:
        """Return the canonical columns. Pairing derives the state of one-way records later."""
        for key in self._flow:
            if (expression := self.compile_key(key)) is not None:
                self._fields[key] = expression
        self._complete_times()
        self._apply_icmp_fields()
        for side in _SIDES:
            self._convert_bytes(side)
        self._scale_counts()
        if not is_one_way:
            self._infer_state()
        expressions = {name: self._fields[name] for name in FLOW_SCHEMA if name in self._fields}
        return expressions | self._build_joining_columns(is_one_way)

    def compile_key(self, key: str) -> pl.Expr | None:
        """Return the value of `key`, with durations, protocols and flags in canonical form."""

        def convert_term(term: Term, value: pl.Expr) -> pl.Expr:
            column = self._columns.get(str(term))
            if key == "protocol" and not (column and column.unit == "protocol"):
                return functions.convert_protocols(value)
            if key.endswith("_flags") and column and column.role != "number":
                return functions.convert_flags(value)
            if key == "duration" and column and UNITS_PER_SECOND.get(column.unit, 1) != 1:
                return to_seconds(value * (1e6 / UNITS_PER_SECOND[column.unit]))
            if key == "duration" and str(term).startswith("="):
                return value.cast(pl.Float64).round(6)  # see `to_seconds`
            return value

        return self._compiler.compile_terms(self._flow[key], convert_term)

    def _complete_times(self) -> None:
        fields = self._fields
        if "end" not in fields:
            return
        if "start" in fields:
            span = to_seconds((fields["end"] - fields["start"]).dt.total_microseconds())
            fields["duration"] = pl.coalesce(fields.get("duration", span), span)
        elif "duration" in fields:
            microseconds = (fields["duration"] * 1e6).round().cast(pl.Int64, strict=False)
            fields["start"] = fields["end"] - pl.duration(microseconds=microseconds.fill_null(0))
        else:
            fields["start"] = fields["end"]

    def _apply_icmp_fields(self) -> None:
        fields = self._fields
        if "protocol" not in fields:
            return
        is_icmp = fields["protocol"].is_in([protocols.ICMP, protocols.ICMP6])
        if fields.keys() >= {"icmp_type", "src_port", "dst_port"}:
            has_type = is_icmp & (fields["icmp_type"] < 256)
            icmp_values = (fields["icmp_type"], fields.get("icmp_code", pl.lit(0)).fill_null(0))
            for name, value in zip(("src_port", "dst_port"), icmp_values, strict=True):
                fields[name] = pl.when(has_type).then(value).otherwise(fields[name])
        if "src_ip" in fields and fields["protocol"].meta.root_names():
            inputs = [fields["protocol"].alias("protocol"), fields["src_ip"].alias("src_ip")]
            fields["protocol"] = pl.map_batches(inputs, _distinguish_icmp6, pl.Int32)

    def _convert_bytes(self, side: str) -> None:
        """Turn the frame bytes or payload bytes of one side into IP bytes."""
        fields = self._fields
        key = f"{side}_bytes"
        if key not in fields:
            return
        columns = (self._columns.get(str(term)) for term in list_terms(self._flow[key]))
        units = {column.unit for column in columns if column}
        packets = fields.get(f"{side}_packets")
        if PAYLOAD_BYTES in units:
            payload = fields.setdefault(f"{side}_payload", fields.pop(key))
            if packets is not None:
                fields[key] = payload + packets * protocols.compute_min_header_bytes(
                    fields.get("src_ip", pl.lit("")), fields.get("protocol", pl.lit(0))
                )
        elif packets is not None and (FRAME_BYTES in units or "link_header_bytes" in fields):
            header_bytes = fields.get("link_header_bytes", functions.ETHERNET_HEADER_BYTES)
            fields[key] = functions.estimate_ip_bytes(fields[key], packets, header_bytes)

    def _scale_counts(self) -> None:
        """A sampling rate of 0 means that the collector knows none."""
        if "sampling_rate" not in self._fields:
            return
        factor = pl.max_horizontal(self._fields["sampling_rate"], 1)
        for name in self._fields:
            if name.endswith(("_packets", "_bytes", "_payload")):
                self._fields[name] *= factor

    def _build_joining_columns(self, is_one_way: bool) -> dict[str, pl.Expr]:
        def count_condition(key: str) -> pl.Expr:
            return self._fields[key].cast(pl.Boolean).cast(pl.Int64).fill_null(0)

        columns = {}
        if self._fields.keys() >= {"reports_start", "reports_end"}:
            start_events = START_EVENT * count_condition("reports_start")
            columns[RECORD_EVENT] = start_events + END_EVENT * count_condition("reports_end")
        if "reported_by_dst" in self._fields:
            for name in (SRC_REPORTER,) if is_one_way else (SRC_REPORTER, DST_REPORTER):
                columns[name] = count_condition("reported_by_dst")
        return columns

    def _infer_state(self) -> None:
        fields = self._fields
        if "state" in fields or not fields.keys() >= {"src_flags", "protocol", "dst_packets"}:
            return
        fields["state"] = protocols.infer_state_from_flags(
            fields["src_flags"],
            fields.get("dst_flags", fields["src_flags"]),
            fields["protocol"],
            has_response=fields["dst_packets"] > 0,
        )


def _distinguish_icmp6(columns: Sequence[pl.Series]) -> pl.Series:
    """Zeek writes "icmp" for ICMPv6 too. Only those rows' addresses are searched, for speed."""
    numbers, addresses = columns
    icmp_indices = (numbers == protocols.ICMP).arg_true()
    is_ipv6 = addresses.gather(icmp_indices).str.contains(":", literal=True)
    return numbers.clone().scatter(icmp_indices.filter(is_ipv6), protocols.ICMP6)
