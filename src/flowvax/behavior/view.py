"""What detectors see of a site: its conversations, and which of them have changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from flowvax.behavior.baseline import SiteBaseline
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.finding import TrafficSummary
from flowvax.behavior.frames import collect
from flowvax.behavior.ports import LOGIN_SERVICES
from flowvax.behavior.store import IS_ANSWERED, TOTALS, ConversationStore
from flowvax.behavior.units import to_datetime
from flowvax.schema.protocols import TCP

IS_CLIENT_TRAFFIC = (pl.col("direction") != "inbound") & pl.col("is_unicast")
TOTAL_SPAN = pl.col("last_seen").max() - pl.col("first_seen").min()
DEVICE_COUNT = pl.col("device_key").n_unique()
TOTAL_FLOW_COUNT = pl.col("flow_count").sum()
# Many UDP protocols never reply, so only TCP can be said to fail.
IS_MOSTLY_FAILING = (2 * pl.col("failed_count").sum() > TOTAL_FLOW_COUNT) & (
    pl.col("protocol").first().eq_missing(TCP)
)
# The server sent more than the headers of a handshake or of resets.
HAS_SESSION = (
    (pl.col("protocol") == TCP)
    & (pl.col("flow_count") > pl.col("failed_count") + pl.col("continuation_count"))
    & (pl.col("dst_bytes") > 60 * pl.col("packet_count"))
).fill_null(False)
IS_NOISE = (pl.col("direction") == "inbound") & (
    ~IS_ANSWERED | pl.col("dst_port").is_in(list(LOGIN_SERVICES)).fill_null(False)
)

# Columns that have one value in a group, or of which any value will do for scoring.
_SHARED_COLUMNS = ("protocol", "dst_port", "direction")


class StoredSite:
    """The annotated conversations of all partitions of a site, as a scan of files."""

    def __init__(self, rows: pl.LazyFrame) -> None:
        self.rows = rows
        self._results: dict[str, pl.DataFrame] = {}

    def aggregate_rows(
        self, predicate: pl.Expr, columns: Sequence[str], aggregations: dict[str, pl.Expr]
    ) -> pl.DataFrame:
        """Like `SiteView.aggregate_site`. Results are cached, since each partition repeats it."""
        cache_key = " ".join(map(str, (predicate, *columns, *aggregations, *aggregations.values())))
        if cache_key not in self._results:
            groups = self.rows.filter(predicate).group_by(columns).agg(**aggregations)
            self._results[cache_key] = groups.collect(engine="streaming")
        return self._results[cache_key]


@dataclass(frozen=True)
class SiteView:
    """The annotated `rows` of `store`. Detectors judge the groups that have any `changed_rows`.

    `changed_rows` is None to judge every group. With a `site`, `rows` have all traffic of only some
    devices, so whatever depends on other devices must come from `aggregate_site`.
    """

    rows: pl.DataFrame
    changed_rows: pl.DataFrame | None
    store: ConversationStore
    baseline: SiteBaseline | None
    config: BehaviorConfig
    site: StoredSite | None = None

    @cached_property
    def host_count(self) -> int:
        """The number of local devices that got a reply, so that forged sources do not count."""
        is_host = pl.col("is_src_home") & pl.col("is_unicast") & IS_ANSWERED
        return self.aggregate_site(is_host, ["device_key"]).height

    @cached_property
    def noise_source_count(self) -> int:
        """The number of outside addresses that probed a port or used a login service."""
        return self.aggregate_site(IS_NOISE, ["host_key"]).height

    def summarize_traffic(self) -> TrafficSummary:
        first_seen, last_seen = self.rows.select(pl.min("first_seen"), pl.max("last_seen")).row(0)
        return TrafficSummary(
            flow_count=int(self.rows["flow_count"].sum()),
            conversation_count=self.rows["conversation_key"].n_unique(),
            host_count=self.host_count,
            first_seen=None if first_seen is None else to_datetime(first_seen),
            last_seen=None if last_seen is None else to_datetime(last_seen),
        )

    def aggregate_site(
        self,
        predicate: pl.Expr,
        columns: Sequence[str],
        required_keys: pl.Series | None = None,
        **aggregations: pl.Expr,
    ) -> pl.DataFrame:
        """Group all conversations of the site that match `predicate` by `columns`.

        With `required_keys`, the result only has the groups whose first column is among them.
        """
        filters = (
            [] if required_keys is None else [pl.col(columns[0]).is_in(required_keys.implode())]
        )
        if self.site:
            return self.site.aggregate_rows(predicate, columns, aggregations).filter(True, *filters)
        groups = self.rows.lazy().filter(*filters, predicate).group_by(columns)
        return groups.agg(**aggregations).pipe(collect)

    def select_groups(
        self, predicate: pl.Expr, key: str | pl.Expr, having: pl.Expr | None = None
    ) -> pl.DataFrame:
        """Return the rows that match `predicate`, with their `key` in the column `group`.

        Only groups that have changed are returned, and for which the aggregate `having` is true.
        """
        key = pl.col(key) if isinstance(key, str) else key
        if self.changed_rows is not None:
            changed = (
                self.changed_rows.lazy().filter(predicate).select(key).pipe(collect).to_series()
            )
            if changed.is_empty():
                return self.rows.clear()
            predicate &= key.is_in(changed.implode())
        if having is not None:
            groups = self.rows.lazy().filter(predicate).group_by(group=key).agg(is_kept=having)
            kept = groups.filter("is_kept").pipe(collect)["group"]
            if kept.is_empty():
                return self.rows.clear()
            predicate &= key.is_in(kept.implode())
        # Gathering a few rows is much cheaper than filtering every column.
        indices = self.rows.select(predicate.fill_null(False).arg_true()).to_series()
        return self.rows[indices].with_columns(group=key)

    def look_up(self, rows: pl.DataFrame, subject: str, statistic: str = "host_count") -> pl.Expr:
        """Like `SiteBaseline.look_up`, but 0 for what was not seen or without a baseline."""
        if self.baseline is None:
            return pl.lit(0.0)
        return pl.lit(self.baseline.look_up(rows, subject, statistic).fill_null(0))

    def get_history(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the history of `rows`, with their `group`."""
        return self.store.get_history(rows["key"]).join(rows.select("key", "group"), on="key")

    def join_related(
        self, rows: pl.DataFrame, column: str, **aggregations: pl.Expr
    ) -> pl.DataFrame:
        """Add `aggregations` of all client traffic that has the same `column` as each of `rows`."""
        related = self.aggregate_site(IS_CLIENT_TRAFFIC, [column], rows[column], **aggregations)
        joined = rows.lazy().join(related.lazy(), on=column, how="left", maintain_order="left")
        return joined.pipe(collect)


def summarize_groups(rows: pl.DataFrame, **aggregations: pl.Expr) -> pl.DataFrame:
    """Return one row for each `group` of `rows`, with its totals and the keys of its `members`."""
    return rows.group_by("group").agg(
        *TOTALS,
        pl.col(*_SHARED_COLUMNS).min(),
        members=pl.col("key"),
        **aggregations,
    )
