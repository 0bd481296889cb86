"""Correcting the few flows whose date or duration puts them far outside their log."""

import polars as pl

from flowvax.behavior.store import ConversationStore
from flowvax.behavior.units import DAY
from flowvax.counters import CounterCategory, CounterKey, Counts

TIME_OUTLIERS = CounterKey(
    "time outliers",
    CounterCategory.NOTICE,
    "Flows that end far outside the log, whose duration or date was ignored: {count:,}.",
)

MIN_TOLERANCE = 2 * DAY
MAX_OUTLIER_FRACTION = 0.05  # with more outliers, the log is only sparse

_MIN_DAILY_FLOW_COUNT = 5  # a day on which fewer flows end does not extend the log's time range
# A wrong start is replaced by that of a flow with the same values in the first of these.
_SIMILARITY_COLUMNS = (["key"], ["src_ip", "dst_ip"], ["src_ip", "dst_port"])


def correct_time_outliers(store: ConversationStore, counts: Counts) -> None:
    """Set the duration of each outlier in `store` to 0, and replace its start if that is wrong too.

    Outliers still count in every other total. A connection that began long before the log, and
    ended within it, is no outlier.
    """
    history = store.history
    days = history.select("flow_count", day=pl.col("last_seen") // DAY).group_by("day").sum()
    active_range = find_active_range(days)
    if active_range is None:
        return
    time_range = extend_time_range(*active_range)
    is_outlier = ~history["last_seen"].is_between(*time_range)
    outlier_count = int(history["flow_count"].filter(is_outlier).sum())
    if not 0 < outlier_count <= MAX_OUTLIER_FRACTION * int(history["flow_count"].sum()):
        return
    counts[TIME_OUTLIERS] += outlier_count
    inliers = history.filter(~is_outlier)
    identities = store.identities.select("key", "src_ip", "dst_ip", "dst_port")
    latest_starts = inliers.group_by("key").agg(start=pl.max("first_seen")).join(identities, "key")
    first_seen = pl.col("first_seen")
    outliers = history.filter(is_outlier).join(identities, "key")
    outliers = outliers.with_columns(pl.when(first_seen.is_between(*time_range)).then(first_seen))
    for columns in _SIMILARITY_COLUMNS:
        starts = latest_starts.group_by(columns).agg(pl.max("start"))
        outliers = outliers.join(starts, columns, "left", nulls_equal=True)
        outliers = outliers.with_columns(first_seen.fill_null(pl.col("start"))).drop("start")
    start = first_seen.fill_null(inliers["first_seen"].max())
    outliers = outliers.with_columns(start, last_seen=start, max_duration=pl.lit(0, pl.Int64))
    store.replace_history(pl.concat([inliers, outliers.select(history.columns)]))


def find_active_range(days: pl.DataFrame) -> tuple[int, int] | None:
    """Return the log's time range in whole days, from the `flow_count` of each `day` since 1970."""
    # Any number of records can have an unset time, which is in day 0.
    is_active = (pl.col("flow_count") >= _MIN_DAILY_FLOW_COUNT) & (pl.col("day") != 0)
    active_days = days.filter(is_active)["day"].sort()
    if active_days.is_empty():
        return None
    return active_days[0] * DAY, (active_days[-1] + 1) * DAY


def extend_time_range(start: int, end: int) -> tuple[int, int]:
    """Return the plausible times: the range, extended by its length or by `MIN_TOLERANCE`."""
    tolerance = max(end - start, MIN_TOLERANCE)
    return start - tolerance, end + tolerance
