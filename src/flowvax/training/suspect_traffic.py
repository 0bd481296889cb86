"""The traffic around incidents that nobody has called benign, which training leaves out.

A detector flags only some flows of an attack. If the others were learned as normal, the next model
would flag none.
"""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import product

import numpy as np
import polars as pl

from flowvax.incidents.finding import FLOW_KIND
from flowvax.incidents.grouping import QUIET_SECONDS
from flowvax.schema.enrichment import DST_NAME
from flowvax.schema.flow import get_column_or_null
from flowvax.training.past_incidents import PastIncident

# A pattern's `peer` is a flow's name, or its address if it has none. A null matches any value.
_KEY_SCHEMA = {"src_ip": pl.String, "dst_ip": pl.String, "peer": pl.String, "dst_port": pl.Int64}
_TIME_SCHEMA = dict.fromkeys(("start", "end"), pl.Datetime("us", "UTC"))
_ALL_TIME = (datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))


class SuspectTraffic:
    """Patterns of endpoints and times, from `incidents` and the `flows` of the flagged file."""

    def __init__(self, incidents: Iterable[PastIncident], flows: pl.DataFrame) -> None:
        incidents = [each for each in incidents if each.label.label_class != "benign"]
        scope_patterns = pl.DataFrame(
            [pattern for incident in incidents for pattern in _list_patterns(incident)],
            _KEY_SCHEMA | _TIME_SCHEMA,
            orient="row",
        )
        time_ranges = pl.DataFrame(
            [
                (each.id, *_get_time_range(each))
                for each in incidents
                if each.scope.kind == FLOW_KIND
            ],
            {"incident": pl.String, **_TIME_SCHEMA},
            orient="row",
        )
        flow_patterns = (
            _select_keys(flows)
            .drop("peer")
            .with_columns(flows["incident"])
            .drop_nulls(["src_ip", "dst_ip"])
            .unique(maintain_order=True)
            .join(time_ranges, on="incident", maintain_order="left")
            .drop("incident")
        )
        self.patterns = pl.concat([scope_patterns, flow_patterns], how="diagonal")
        self._groups = [
            _index_patterns(
                patterns, [name for name in _KEY_SCHEMA if patterns[name][0] is not None]
            )
            for _, patterns in self.patterns.group_by(
                pl.col(*_KEY_SCHEMA).is_null().name.suffix("?")
            )
        ]

    def match_rows(self, rows: pl.DataFrame) -> pl.Series:
        """Return whether each of the canonical `rows` matches a pattern."""
        flows = _select_keys(rows).with_columns(rows["start"]).with_row_index()
        flows = flows.drop_nulls("start").sort("start")
        is_match = np.zeros(rows.height, np.bool_)
        for columns, patterns in self._groups:
            matches = flows.select("index", "start", key=pl.struct(columns).hash()).join_asof(
                patterns, on="start", by="key", check_sortedness=False
            )
            is_match[matches.filter(pl.col("start") <= pl.col("end"))["index"].to_numpy()] = True
        return pl.Series(is_match)


def _select_keys(flows: pl.DataFrame) -> pl.DataFrame:
    dst_ip = get_column_or_null(flows, "dst_ip", pl.String).cast(pl.String)
    return flows.with_columns(
        src_ip=get_column_or_null(flows, "src_ip", pl.String).cast(pl.String),
        dst_ip=dst_ip,
        peer=pl.coalesce(get_column_or_null(flows, DST_NAME, pl.String), dst_ip),
        dst_port=get_column_or_null(flows, "dst_port").cast(pl.Int64, strict=False),
    ).select(*_KEY_SCHEMA)


def _index_patterns(patterns: pl.DataFrame, columns: list[str]) -> tuple[list[str], pl.DataFrame]:
    """Sort by start. Each `end` becomes the latest of the patterns so far with the same key."""
    indexed = patterns.select("start", "end", key=pl.struct(columns).hash()).sort("start", "end")
    return columns, indexed.with_columns(pl.col("end").cum_max().over("key"))


def _list_patterns(incident: PastIncident) -> Iterator[tuple]:
    """Yield the patterns of a behavior incident, or of the unrecorded flows of a sweep or flood."""
    scope = incident.scope
    is_sweep = scope.any_destination or scope.any_port
    is_unbounded = scope.any_source and scope.any_destination
    if is_unbounded or (scope.kind == FLOW_KIND and not (is_sweep or scope.any_source)):
        return
    destinations: list[tuple[str | None, str | None]]
    if scope.any_destination:
        destinations = [(None, None)]
    elif scope.names and scope.destinations:  # a CDN or a proxy also carries other names
        destinations = [(None, peer) for peer in (*scope.names, *scope.destinations)]
    else:
        destinations = [(address, None) for address in scope.destinations]
    sources = (None,) if scope.any_source else scope.sources
    ports = (None,) if scope.any_port or not scope.ports else scope.ports
    for source, destination, port in product(sources, destinations, ports):
        yield source, *destination, port, *_get_time_range(incident)


def _get_time_range(incident: PastIncident) -> tuple[datetime, datetime]:
    """A behavior or a confirmed host pair is suspect at any time, and other traffic only then."""
    scope = incident.scope
    is_confirmed_pair = incident.label.label_class == "attack" and len(scope.sources) == 1
    is_weak = scope.kind == FLOW_KIND and not is_confirmed_pair
    is_limited = is_weak or scope.any_destination or scope.any_port
    if not (is_limited and incident.start and incident.end):
        return _ALL_TIME
    margin = timedelta(seconds=QUIET_SECONDS)
    return incident.start - margin, incident.end + margin
