"""Counting the traffic of a connection once, although its exporter reports it several times."""

import operator
from collections import OrderedDict
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import polars as pl

from flowvax.counters import Counts
from flowvax.sources.netflow import counters

MAX_COUNT = 2**56  # so that adding headers or a reply cannot overflow
MAX_CONNECTIONS = 200_000
MAX_HOLD_MICROSECONDS = 3_600 * 10**6  # so that a connection that never ends is still scored
_MAX_CLOSED_KEYS = 100_000
_MAX_MERGED_REPORTS = 64  # the sum of this many MAX_COUNTs fits in 64 bits

COUNT_COLUMNS = tuple(
    f"{side}_{unit}" for unit in ("packets", "bytes", "payload") for side in ("src", "dst")
)
# The first columns of the records that `ConnectionTable` takes. Times are in microseconds.
REPORT_COLUMNS = ("key", "kind", "start", "end", *COUNT_COLUMNS)
_END_INDEX = REPORT_COLUMNS.index("end")
_COUNTS_SLICE = slice(_END_INDEX + 1, len(REPORT_COLUMNS))
_NO_COUNTS = (0,) * len(COUNT_COLUMNS)
_STATE_SCHEMA = dict.fromkeys(("key", "start", *COUNT_COLUMNS), pl.Int64)

type _Row = tuple[Any, ...]


class ReportKind(IntEnum):
    """What the counters of a record mean."""

    DELTA = 0  # traffic that no other record counts
    UPDATE = 1  # traffic since the last update, which the final total counts again
    RUNNING_TOTAL = 2
    FINAL_TOTAL = 3


@dataclass(slots=True)
class _Connection:
    start: int  # of the traffic that has not been emitted
    totals: tuple[int, ...] = _NO_COUNTS
    emitted_totals: tuple[int, ...] = _NO_COUNTS


class ConnectionTable:
    """Turns updates and totals into records that count each packet once.

    Updates are held until their connection's final total, for at most MAX_HOLD_MICROSECONDS. A
    total gives a record of the traffic since the connection's last record.
    """

    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._connections: OrderedDict[int, _Connection] = OrderedDict()  # least recent first
        self._held_updates: OrderedDict[int, _Row] = OrderedDict()  # the latest of each connection
        self._closed_keys: set[int] = set()
        self._earlier_closed_keys: set[int] = set()
        self._emitted_rows: list[_Row] = []

    def process_records(self, records: pl.DataFrame, is_last: bool) -> pl.DataFrame:
        """Return the records to emit, in any order. With `is_last`, no update stays held."""
        reports = records.filter(pl.col("kind") != ReportKind.DELTA)
        if reports.is_empty() and not self._held_updates:
            return records
        merged = self._merge_complete_connections(reports)
        for row in reports.join(merged, "key", "anti", maintain_order="left").iter_rows():
            self._add_report(row)
        if len(self._closed_keys) > _MAX_CLOSED_KEYS:
            self._earlier_closed_keys = self._closed_keys
            self._closed_keys = set()
        self._release_updates(records["end"].median(), is_last)
        emitted = pl.DataFrame(self._emitted_rows, records.schema, orient="row")
        self._emitted_rows = []
        deltas = records.filter(pl.col("kind") == ReportKind.DELTA)
        return pl.concat([deltas, merged, emitted])

    def get_state(self) -> pl.DataFrame:
        """Return what has been emitted of each connection. Its final total has all the rest."""
        rows = [
            (key, connection.start, *(min(total, MAX_COUNT) for total in connection.emitted_totals))
            for key, connection in self._connections.items()
            if any(connection.emitted_totals)
        ]
        return pl.DataFrame(rows, _STATE_SCHEMA, orient="row")

    def restore_state(self, state: pl.DataFrame) -> None:
        for key, start, *totals in state.iter_rows():
            self._connections[key] = _Connection(start, tuple(totals), tuple(totals))

    def _merge_complete_connections(self, reports: pl.DataFrame) -> pl.DataFrame:
        """Return one record for each connection whose updates and final total are all in `reports`.

        Most connections are short. For them this gives the result of `_add_report` much faster.
        """
        connections = (
            reports.with_row_index("last_index")
            .group_by("key")
            .agg(
                pl.col("last_index", "kind").last(),
                pl.col("start").first(),
                pl.col(COUNT_COLUMNS).sum(),
                update_count=(pl.col("kind") == ReportKind.UPDATE).sum(),
                report_count=pl.len(),
                latest_end=pl.col("end").max(),
            )
            .filter(
                pl.col("kind") == ReportKind.FINAL_TOTAL,
                pl.col("update_count") == pl.col("report_count") - 1,
                pl.col("report_count") <= _MAX_MERGED_REPORTS,
                pl.col("latest_end") - pl.col("start") < MAX_HOLD_MICROSECONDS,
            )
            .sort("last_index")
        )
        keys = set(connections["key"].to_list())
        seen_keys = keys & self._closed_keys | keys & self._earlier_closed_keys
        seen_keys.update(filter(self._connections.__contains__, keys))
        connections = connections.filter(~pl.col("key").is_in(list(seen_keys)))
        self._closed_keys |= keys - seen_keys
        self._counts[counters.MERGED_REPORTS] += int(connections["update_count"].sum())
        finals = reports[connections["last_index"]]
        return finals.with_columns(
            connections["start"],
            pl.max_horizontal("end", connections["start"]),
            *(_select_total(connections[name] - finals[name]) for name in COUNT_COLUMNS),
        )

    def _add_report(self, row: _Row) -> None:
        key, kind, start, end = row[: _END_INDEX + 1]
        is_closed = key in self._closed_keys or key in self._earlier_closed_keys
        if kind == ReportKind.UPDATE and is_closed:  # it was overtaken by the final total
            self._counts[counters.MERGED_REPORTS] += 1
            return
        counts = [count or 0 for count in row[_COUNTS_SLICE]]
        connection = self._connections.pop(key, None) or _Connection(start)
        if self._held_updates.pop(key, None):
            self._counts[counters.MERGED_REPORTS] += 1
        if kind == ReportKind.UPDATE:
            connection.totals = tuple(map(operator.add, connection.totals, counts, strict=True))
        elif kind == ReportKind.RUNNING_TOTAL and _has_restarted(connection, start, counts):
            connection = _Connection(start, tuple(counts))
        else:  # a total is below the sum of the updates if its 32 bits have wrapped around
            connection.totals = tuple(map(max, connection.totals, counts, strict=True))
        if kind == ReportKind.UPDATE and end - connection.start < MAX_HOLD_MICROSECONDS:
            self._held_updates[key] = row
        else:
            self._emit_record(connection, row)
        if kind == ReportKind.FINAL_TOTAL:
            self._closed_keys.add(key)
        else:
            self._store_connection(key, connection)

    def _store_connection(self, key: int, connection: _Connection) -> None:
        self._connections[key] = connection
        if len(self._connections) > MAX_CONNECTIONS:
            evicted_key, evicted = self._connections.popitem(last=False)
            self._counts[counters.EVICTED_CONNECTIONS] += 1
            if row := self._held_updates.pop(evicted_key, None):
                self._emit_record(evicted, row)

    def _release_updates(self, now: Any, releases_all: bool) -> None:
        """Emit the held updates of the connections that have long been silent at `now`."""
        while self._held_updates:
            key, row = next(iter(self._held_updates.items()))
            has_expired = now is not None and now - row[_END_INDEX] > MAX_HOLD_MICROSECONDS
            if not (has_expired or releases_all):
                return
            del self._held_updates[key]
            self._emit_record(self._connections[key], row)

    def _emit_record(self, connection: _Connection, row: _Row) -> None:
        """Emit `row` with the traffic of `connection` that no earlier record has counted."""
        if connection.totals == connection.emitted_totals and any(connection.totals):
            self._counts[counters.MERGED_REPORTS] += 1
            return
        key, kind, _, end = row[: _END_INDEX + 1]
        end = max(end, connection.start)
        counts = (
            None if count is None else min(total - emitted_total, MAX_COUNT)
            for count, total, emitted_total in zip(
                row[_COUNTS_SLICE], connection.totals, connection.emitted_totals, strict=True
            )
        )
        other_values = row[len(REPORT_COLUMNS) :]
        self._emitted_rows.append((key, kind, connection.start, end, *counts, *other_values))
        connection.emitted_totals = connection.totals
        connection.start = end


def _select_total(update_sums: pl.Series) -> pl.Expr:
    """Return the larger of the final total of that name and `update_sums`. A null stays null."""
    total = pl.col(update_sums.name)
    return pl.when(total < update_sums).then(update_sums.clip(0, MAX_COUNT)).otherwise(total)


def _has_restarted(connection: _Connection, start: int, counts: list[int]) -> bool:
    """Return whether a running total is of a new flow with the key of `connection`."""
    return start > connection.start and sum(counts) < sum(connection.totals)
