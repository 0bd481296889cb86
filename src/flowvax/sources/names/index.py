"""Finding the destination name and the DNS queries of each flow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.counters import Counts
from flowvax.schema import enrichment
from flowvax.schema.enrichment import DNS_QUERIES, DST_NAME, ENRICHMENT_SCHEMA, NAME_SOURCE
from flowvax.sources.names import counters
from flowvax.sources.names.records import SCHEMAS, NameRecords, ServerRank
from flowvax.sources.names.table import SEARCH_INDEX, NameTable, Search

NAME_COLUMNS = (DST_NAME, NAME_SOURCE, DNS_QUERIES)
# Clients use an address long after its TTL, so an answer holds until the next one, or this long.
MAX_AGE = 86_400 * 1_000_000  # microseconds
MAX_RECORDS_PER_FLOW = 20_000

_SOURCES_BY_RANK = {
    ServerRank.PROXY: enrichment.PROXY_SOURCE,
    ServerRank.TLS: enrichment.TLS_SOURCE,
    ServerRank.HTTP: enrichment.HTTP_SOURCE,
    ServerRank.PROXY_ADDRESS: enrichment.PROXY_SOURCE,
}


@dataclass(frozen=True)
class FlowKeys:
    """What identifies a batch of flows among name records.

    `connections` has each flow's key, and the times between which its records lie. `answer_keys`
    are alternatives in order of preference. `is_continued` marks the flows whose connection began
    before their time range.
    """

    connections: Search
    answer_keys: Sequence[NDArray[np.uint64]]
    start_times: NDArray[np.int64]
    is_continued: NDArray[np.bool_] | None = None


class NameIndex:
    """A NameTable for each kind of record. An index that `can_spill` never drops a record."""

    def __init__(self, counts: Counts, can_spill: bool = False) -> None:
        self.tables = {
            kind: NameTable(schema, counts, can_spill) for kind, schema in SCHEMAS.items()
        }
        self._counts = counts
        self._can_spill = can_spill

    def add_records(self, records: NameRecords) -> None:
        self._counts.update(records.counts)
        for kind, rows in records.frames.items():
            self.tables[kind].add_records(rows)

    def find_names(self, flows: FlowKeys) -> pl.DataFrame:
        """Return the NAME_COLUMNS of `flows`."""
        names, sources = self._find_server_names(flows)
        for keys in flows.answer_keys:
            indices = np.flatnonzero(names.is_null().to_numpy())
            starts = flows.start_times[indices]
            search = Search(keys[indices], starts - MAX_AGE, starts)
            _, answered_names = self.tables["answers"].find_latest(search)
            names = names.scatter(indices, answered_names)
        dns_source = pl.when(pl.col(DST_NAME).is_not_null()).then(pl.lit(enrichment.DNS_SOURCE))
        columns = {DST_NAME: names, NAME_SOURCE: sources, DNS_QUERIES: self._find_queries(flows)}
        return pl.DataFrame(columns).with_columns(pl.col(NAME_SOURCE).fill_null(dns_source))

    def expire_records(self, end_time: int) -> None:
        """Drop what no flow that ends after `end_time` needs, unless it lasted over `MAX_AGE`."""
        if not self._can_spill:
            for table in self.tables.values():
                table.expire_before(end_time - 2 * MAX_AGE)

    def get_state(self) -> dict[str, list[pl.DataFrame]]:
        return {
            kind: [segment.load() for segment in table.get_segments()]
            for kind, table in self.tables.items()
        }

    def merge_state(self, state: dict[str, list[pl.DataFrame]]) -> None:
        for kind, frames in state.items():
            for rows in frames:
                self.tables[kind].add_records(rows)

    def close(self) -> None:
        for table in self.tables.values():
            table.close()

    def _find_server_names(self, flows: FlowKeys) -> tuple[pl.Series, pl.Series]:
        """Return the name that each flow's own connection gave first, and its source."""
        found, _ = self.tables["servers"].find_all(self._extend_ranges(flows), MAX_RECORDS_PER_FLOW)
        is_first = pl.col(SEARCH_INDEX).ne_missing(pl.col(SEARCH_INDEX).shift())
        best = found.sort(SEARCH_INDEX, "rank", "time", "name").filter(is_first)
        flow_count = len(flows.start_times)
        names = _scatter_values(best["name"], best[SEARCH_INDEX], flow_count)
        ranks = _scatter_values(best["rank"], best[SEARCH_INDEX], flow_count)
        proxied = found.filter(pl.col("rank") == ServerRank.PROXY_ADDRESS)[SEARCH_INDEX]
        ranks = ranks.scatter(proxied.unique(), ServerRank.PROXY.value)
        return names, pl.Series([_SOURCES_BY_RANK[rank] for rank in ServerRank]).gather(ranks)

    def _extend_ranges(self, flows: FlowKeys) -> Search:
        """Make the range of a continued flow include the last name of its connection."""
        search = flows.connections
        if flows.is_continued is None or not flows.is_continued.any():
            return search
        indices = np.flatnonzero(flows.is_continued)
        ends = search.max_times[indices]
        earlier = Search(search.keys[indices], ends - MAX_AGE, ends)
        times, names = self.tables["servers"].find_latest(earlier)
        is_earlier = names.is_not_null().to_numpy() & (times < search.min_times[indices])
        min_times = search.min_times.copy()
        min_times[indices[is_earlier]] = times[is_earlier]
        return Search(search.keys, min_times, search.max_times)

    def _find_queries(self, flows: FlowKeys) -> pl.Series:
        found, excess_count = self.tables["queries"].find_all(
            flows.connections, MAX_RECORDS_PER_FLOW
        )
        self._counts[counters.EXCESS_QUERIES] += excess_count
        queries = _merge_transactions(found).sort(SEARCH_INDEX, "time", "name", "is_failed")
        lists = queries.group_by(SEARCH_INDEX).agg(queries=pl.struct("name", "is_failed"))
        values = lists["queries"].cast(ENRICHMENT_SCHEMA[DNS_QUERIES])
        return _scatter_values(values, lists[SEARCH_INDEX], len(flows.start_times))


def _merge_transactions(records: pl.DataFrame) -> pl.DataFrame:
    """Make one query of a request, its retransmissions and its response."""
    columns = [SEARCH_INDEX, "name", "time", "is_failed"]
    is_whole = pl.col("transaction").is_null()
    merged = (
        records.filter(~is_whole)
        .group_by(SEARCH_INDEX, "transaction", "name")
        .agg(pl.col("time").min(), pl.col("is_failed").any())
    )
    return pl.concat([records.filter(is_whole).select(columns), merged.select(columns)])


def _scatter_values(values: pl.Series, indices: pl.Series, length: int) -> pl.Series:
    """Return a series of `length` that has `values` at `indices`, and is null elsewhere."""
    offsets = pl.repeat(None, length, dtype=pl.UInt32, eager=True)
    return values.gather(offsets.scatter(indices, np.arange(len(indices), dtype=np.uint32)))
