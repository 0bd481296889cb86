"""Keeps recent flows, so that a behavior incident can be traced back to its own."""

from collections import deque
from typing import Any

import polars as pl

from flowvax.behavior.finding import MAX_LISTED_VALUES, BehaviorFinding
from flowvax.schema.enrichment import DNS_QUERIES, DST_NAME
from flowvax.schema.flow import END_TIME_COLUMN, get_column_or_null
from flowvax.schema.protocols import ICMP, ICMP6

MAX_BUFFERED_FLOWS = 500_000

_SEQUENCE_COLUMN = "_sequence"
_MIN_CHUNK_ROWS = 10_000
_DNS_KINDS = ("dns_tunnel", "generated_domains")


class FlowBuffer:
    """The latest scored rows, by end time. `evicted_count` counts those that left early."""

    def __init__(self) -> None:
        self.evicted_count = 0
        self._chunks: deque[pl.DataFrame] = deque()
        self._added_count = 0
        self._taken_sequences: dict[str, pl.Series] = {}  # by incident ID

    def add_rows(self, rows: pl.DataFrame) -> None:
        stop = self._added_count + rows.height
        rows = rows.with_columns(pl.int_range(self._added_count, stop).alias(_SEQUENCE_COLUMN))
        self._added_count = stop
        if self._chunks and self._chunks[-1].height < _MIN_CHUNK_ROWS:
            rows = pl.concat([self._chunks.pop(), rows], how="diagonal_relaxed").rechunk()
        self._chunks.append(rows)

    def evict_rows(self, retention_seconds: float) -> None:
        """Drop the rows that are older than `retention_seconds` or over MAX_BUFFERED_FLOWS."""
        min_end_time = self._chunks[-1][END_TIME_COLUMN][-1] - retention_seconds * 1e6
        row_count = sum(rows.height for rows in self._chunks)
        while len(self._chunks) > 1:
            oldest = self._chunks[0]
            if oldest[END_TIME_COLUMN][-1] >= min_end_time:
                if row_count <= MAX_BUFFERED_FLOWS:
                    break
                self.evicted_count += oldest.height
            row_count -= self._chunks.popleft().height
        first_sequence = self._chunks[0][_SEQUENCE_COLUMN][0]
        self._taken_sequences = {
            incident_id: sequences.filter(sequences >= first_sequence)
            for incident_id, sequences in self._taken_sequences.items()
            if sequences.max() >= first_sequence
        }

    def take_new_rows(self, finding: BehaviorFinding, incident_id: str) -> pl.DataFrame:
        """Return the flows of `finding` that no earlier call returned for `incident_id`."""
        taken = self._taken_sequences.get(incident_id, pl.Series(dtype=pl.Int64))
        rows = pl.concat(
            (select_finding_flows(finding, chunk) for chunk in self._chunks), how="diagonal_relaxed"
        ).filter(~pl.col(_SEQUENCE_COLUMN).is_in(taken.implode()))
        if rows.height:
            self._taken_sequences[incident_id] = pl.concat([taken, rows[_SEQUENCE_COLUMN]])
        return rows

    def get_state(self) -> dict[str, Any]:
        return {
            "chunks": list(self._chunks),
            "added_count": self._added_count,
            "taken": {key: values.to_frame() for key, values in self._taken_sequences.items()},
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        self._chunks = deque(state["chunks"])
        self._added_count = state["added_count"]
        self._taken_sequences = {key: frame.to_series() for key, frame in state["taken"].items()}


def select_finding_flows(finding: BehaviorFinding, flows: pl.DataFrame) -> pl.DataFrame:
    """Return the `flows` that have the endpoints, name and time range of `finding`."""
    flows = flows.filter(
        pl.col("src_ip").is_in([finding.src_ip, *finding.sources]),
        pl.col("start").is_between(finding.first_seen, finding.last_seen),
    )
    # Of the destinations and ports that a scan's finding does not list, most gave no answer.
    is_unanswered = (get_column_or_null(flows, "dst_packets") <= 1).fill_null(True)
    is_destination = pl.col("dst_ip").is_in(finding.destinations)
    if finding.destination_count > len(finding.destinations):
        is_destination |= is_unanswered
    conditions = [is_destination]
    if finding.protocol is not None and "protocol" in flows:
        conditions.append(pl.col("protocol") == finding.protocol)
    is_port = pl.lit(True)
    if finding.ports and finding.protocol not in (ICMP, ICMP6) and "dst_port" in flows:
        dst_port = pl.col("dst_port").cast(pl.Int64, strict=False)
        is_port = dst_port.is_in([*finding.ports, finding.example.dst_port])
        if len(finding.ports) == MAX_LISTED_VALUES:
            is_port |= is_unanswered
    return flows.filter(*conditions, is_port, _match_name(finding, flows))


def _match_name(finding: BehaviorFinding, flows: pl.DataFrame) -> pl.Expr:
    """A resolver, a proxy or a shared address also carries the host's other traffic."""

    def is_within_name(name: pl.Expr) -> pl.Expr:
        return ("." + name).str.ends_with(f".{(finding.name or '').removeprefix('*.')}")

    if finding.kind in _DNS_KINDS and DNS_QUERIES in flows:
        query = pl.element().struct
        is_query = is_within_name(query.field("name")) if finding.name else query.field("is_failed")
        return pl.col(DNS_QUERIES).list.eval(is_query).list.any()
    if finding.name and DST_NAME in flows:
        return is_within_name(pl.col(DST_NAME)).fill_null(True)
    return pl.lit(True)
