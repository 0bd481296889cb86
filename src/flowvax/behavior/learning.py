"""What a running sensor adds to the site baseline.

It learns destinations and services, and no volumes, which an attacker could raise step by step.
Traffic is learned only as it leaves the analyzer, when the detectors have had a day to judge it.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import polars as pl

from flowvax.behavior.baseline import (
    MIN_SHARED_HOST_COUNT,
    SiteBaseline,
    aggregate_destinations,
)
from flowvax.behavior.finding import ALERT_SCORE, BehaviorFinding
from flowvax.behavior.ports import CLIENT_PORTS
from flowvax.behavior.store import IS_ANSWERED, SPAN
from flowvax.behavior.units import DAY, HOUR, SECOND
from flowvax.behavior.view import DEVICE_COUNT
from flowvax.counters import CounterCategory, CounterKey, Counts

MIN_OBSERVED_DAYS = 3
MAX_IDLE_DAYS = 30
MAX_WITHHELD_IDLE_DAYS = 90
MAX_LEARNED_KEYS = 500_000
MAX_WITHHELD_DESTINATIONS = 50_000
MIN_PERSISTENT_SPAN = 12 * HOUR

EVICTED_LEARNED_KEYS = CounterKey(
    "evicted baseline entries",
    CounterCategory.NOTICE,
    "Learned baseline entries dropped at the limit, those least used first: {count:,}.",
)

_TABLE_SCHEMA = {
    "keys": pl.UInt64,
    "destination": pl.String,
    "host_count": pl.Float32,
    "span_seconds": pl.Float32,
    "day_count": pl.Int64,
    "last_day": pl.Int64,
}
_KINDS_WITHOUT_DESTINATION = ("scan", "inbound_noise", "dns_tunnel", "generated_domains")
_LOCAL_SERVICE = pl.concat_str("dst_ip", "dst_port", separator=" ", ignore_nulls=True)
_IS_DIRECT = ~pl.col("is_dst_home") & ~pl.col("is_proxied")
_OUTSIDE_PORT = pl.when(_IS_DIRECT).then(pl.format("port {}", "dst_port"))
_DESTINATION = pl.when("is_dst_home").then(_LOCAL_SERVICE).otherwise(pl.coalesce("name", "dst_ip"))
_WITHHELD_KEYS = (_DESTINATION, pl.when(_IS_DIRECT).then("dst_ip"), _OUTSIDE_PORT)


def list_destinations(
    kind: str, is_local: bool, names: Sequence[str], addresses: Sequence[str], ports: Sequence[int]
) -> list[str]:
    """Return the local services, or the outside names, addresses and unusual ports, of a finding.

    Malware uses its port with more servers than its findings name, and would make it usual.
    """
    if kind in _KINDS_WITHOUT_DESTINATION:
        return []
    if not is_local:
        return [*names, *addresses, *(f"port {port}" for port in ports if port not in CLIENT_PORTS)]
    return [f"{address} {port}" for address in addresses for port in ports] or [*addresses]


def match_destinations(destinations: Iterable[str]) -> pl.Expr:
    """Return whether a conversation is with one of the values from `list_destinations`."""
    values = pl.Series(list(destinations), dtype=pl.String).implode()
    return pl.any_horizontal(key.is_in(values).fill_null(False) for key in _WITHHELD_KEYS)


class BaselineLearner:
    """The baseline entries that a sensor has learned, and the destinations that it must not learn.

    An entry counts once several hosts have used it, or it was seen on `MIN_OBSERVED_DAYS` days.
    Times are in microseconds since 1970.
    """

    def __init__(self) -> None:
        self._table = pl.DataFrame(schema=_TABLE_SCHEMA)
        self._withheld_days: dict[str, int] = {}  # the least recently seen first
        self._confirmed: frozenset[str] = frozenset()

    def extend_baseline(self, baseline: SiteBaseline) -> SiteBaseline:
        """Return `baseline` with the entries that count."""
        is_established = (pl.col("day_count") >= MIN_OBSERVED_DAYS) | (
            pl.col("host_count") >= MIN_SHARED_HOST_COUNT
        )
        entries = self._table.filter(is_established).select("keys", "host_count", "span_seconds")
        return baseline.merge_entries(entries)

    def withhold_findings(self, findings: Iterable[BehaviorFinding], now: int) -> None:
        """Keep the destinations of `findings` from being learned."""
        for finding in findings:
            # Every ordinary new server is a weak finding, until it is learned.
            if finding.kind != "new_service" or finding.score >= ALERT_SCORE:
                self.withhold_finding(finding, now)

    def withhold_finding(self, finding: BehaviorFinding, now: int) -> None:
        is_local = finding.direction in ("internal", "inbound")
        addresses = finding.destinations if is_local else finding.unnamed_destinations
        values = list_destinations(finding.kind, is_local, finding.names, addresses, finding.ports)
        self.withhold_destinations(values, now)

    def withhold_destinations(self, destinations: Iterable[str], now: int) -> None:
        """Keep `destinations` from being learned, until they have been idle for a long time."""
        for destination in destinations:
            self._withheld_days.pop(destination, None)
            self._withheld_days[destination] = now // DAY
        excess_count = max(len(self._withheld_days) - MAX_WITHHELD_DESTINATIONS, 0)
        for destination in list(islice(self._withheld_days, excess_count)):
            del self._withheld_days[destination]

    def set_confirmed_destinations(self, destinations: Iterable[str]) -> bool:
        """Never learn the `destinations` of confirmed attacks. Return whether any was forgotten."""
        self._confirmed = frozenset(destinations)
        is_confirmed = self._table["destination"].is_in(list(self._confirmed))
        if is_confirmed.any():
            self._table = self._table.filter(~is_confirmed)
        return is_confirmed.any()

    def learn_conversations(
        self, rows: pl.DataFrame, expiring: pl.DataFrame, cutoff_time: int, counts: Counts
    ) -> None:
        """Learn the traffic that ended before `cutoff_time`, and drop the entries that are idle.

        `rows` are all annotated conversations, and `expiring` has the totals of that traffic by
        `key`.
        """
        day = (cutoff_time - 1) // DAY
        self._refresh_withheld(rows, day)
        rows = rows.filter(
            IS_ANSWERED, "is_unicast", ~match_destinations((*self._withheld_days, *self._confirmed))
        )
        rows = rows.with_columns(user_count=DEVICE_COUNT.over("endpoint_key"))
        is_shared = pl.col("user_count") >= MIN_SHARED_HOST_COUNT
        # A rare destination that a host keeps contacting may be a beacon that is too slow to alert.
        is_persistent = (SPAN >= MIN_PERSISTENT_SPAN).any().over("endpoint_key")
        rows = rows.filter(is_shared | ~is_persistent).join(
            expiring.select("key", expiring_span=SPAN), on="key"
        )
        entries = aggregate_destinations(
            rows,
            destination=_DESTINATION.min(),
            host_count=pl.col("user_count").max(),
            # Only a shared destination becomes routine, which exempts it from most detectors.
            span_seconds=(pl.col("expiring_span") * is_shared).max() / SECOND,
        )
        self._merge_entries(entries.with_columns(day_count=1, last_day=day), day, counts)

    def get_state(self) -> dict[str, Any]:
        return {"table": self._table, "withheld_days": list(self._withheld_days.items())}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._table = state["table"]
        self._withheld_days = dict(state["withheld_days"])

    def _refresh_withheld(self, rows: pl.DataFrame, day: int) -> None:
        withheld_rows = rows.filter(match_destinations(self._withheld_days))
        seen = {value for key in _WITHHELD_KEYS for value in withheld_rows.select(key).to_series()}
        self.withhold_destinations(sorted(seen & self._withheld_days.keys()), day * DAY)
        self._withheld_days = {
            destination: last_day
            for destination, last_day in self._withheld_days.items()
            if day - last_day <= MAX_WITHHELD_IDLE_DAYS
        }

    def _merge_entries(self, entries: pl.DataFrame, day: int, counts: Counts) -> None:
        last_day = pl.col("last_day")
        table = (
            pl.concat(
                [self._table.filter(day - last_day <= MAX_IDLE_DAYS), entries],
                how="vertical_relaxed",
            )
            .group_by("keys")
            .agg(
                pl.col("destination").min(),
                pl.col("host_count", "span_seconds").max(),
                day_count=pl.col("day_count").max() + (last_day.max() > last_day.min()),
                last_day=last_day.max(),
            )
            .cast(pl.Schema(_TABLE_SCHEMA))
        )
        if table.height > MAX_LEARNED_KEYS:
            counts[EVICTED_LEARNED_KEYS] += table.height - MAX_LEARNED_KEYS
            observed_days = pl.col("day_count").clip(upper_bound=MIN_OBSERVED_DAYS)
            table = table.top_k(MAX_LEARNED_KEYS, by=[observed_days, last_day, "keys"])
        self._table = table.sort("keys")
