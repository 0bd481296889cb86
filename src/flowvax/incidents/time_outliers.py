"""Correcting the few flows of finite input that end far outside the time range of the others."""

from collections.abc import Iterable, Iterator

import polars as pl

from flowvax.behavior.time_outliers import (
    MAX_OUTLIER_FRACTION,
    MIN_TOLERANCE,
    extend_time_range,
    find_active_range,
)
from flowvax.behavior.units import DAY
from flowvax.pipeline.event_time import FIRST_SEEN_COLUMN, LAST_SEEN_COLUMN
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME
from flowvax.schema.parsing import UTC_DATETIME

_MAX_HELD_ROWS = 200_000
_END_TIME = pl.col(END_TIME_COLUMN)
_DAY_SCHEMA = dict.fromkeys(("day", "flow_count", "min_end_time", "max_end_time"), pl.Int64)


class TimeOutlierCorrector:
    """Moves outliers to the nearer end of the log, so that they cannot move the stream's clock.

    The rule is that of `behavior.time_outliers`, except that the tolerance before the log is
    `MIN_TOLERANCE`, since the log's length is not known at its start. An outlier gets a duration
    of 0, and keeps its start only if that is plausible.
    """

    def __init__(self) -> None:
        self.outlier_count = 0
        self._days = pl.DataFrame(schema=_DAY_SCHEMA)

    def count_flows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add `rows`, which have flow times, to the daily counts, and return them unchanged."""
        end_times = rows.select(_END_TIME).filter(_END_TIME != MISSING_TIME)
        days = end_times.group_by(day=_END_TIME // DAY).agg(
            flow_count=pl.len().cast(pl.Int64),
            min_end_time=_END_TIME.min(),
            max_end_time=_END_TIME.max(),
        )
        self._days = (
            pl.concat([self._days, days])
            .group_by("day")
            .agg(pl.sum("flow_count"), pl.min("min_end_time"), pl.max("max_end_time"))
        )
        return rows

    def correct_batches(self, batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Yield `batches`, which are in order of end time and hold some of the counted rows."""
        return self._correct_last_rows(self._correct_first_rows(iter(batches)))

    def _correct_first_rows(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Hold batches until enough flows were counted to show which are outliers."""
        held = []
        min_time = None
        for rows in batches:
            held.append(rows)
            min_time = self._find_min_time()
            if min_time is not None or self._days["flow_count"].sum() > _MAX_HELD_ROWS:
                break
        if min_time is not None:
            is_inlier = pl.col("min_end_time") >= min_time
            self.outlier_count += self._count_flows_where(~is_inlier)
            first_time = self._days.filter(is_inlier)["min_end_time"].min()
            is_outlier = _END_TIME.is_between(MISSING_TIME, min_time, "none")
            held = [_move_rows(rows, is_outlier, first_time, min_time) for rows in held]
        yield from held
        yield from batches

    def _correct_last_rows(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Hold the rows after the plausible range, which later flows may still extend."""
        held = pl.DataFrame()
        for batch in batches:
            rows = pl.concat([held, batch], how="diagonal_relaxed") if held.height else batch
            stop = rows.height
            if (time_range := self._find_plausible_range()) and held.height <= _MAX_HELD_ROWS:
                stop = int((rows[END_TIME_COLUMN] < time_range[1]).sum())
            held = rows[stop:]
            yield rows[:stop]
        if time_range := self._find_plausible_range():
            min_time, max_time = time_range
            is_inlier = pl.col("max_end_time") < max_time
            outlier_count = self._count_flows_where(~is_inlier)
            if self._is_small_fraction(outlier_count):
                self.outlier_count += outlier_count
                last_time = self._days.filter(is_inlier)["max_end_time"].max()
                if held.height:
                    held = _move_rows(held, max_time <= _END_TIME, last_time, min_time)
        if held.height:
            yield held

    def _find_min_time(self) -> int | None:
        """Return the earliest plausible end time, or None while too many flows precede it."""
        active_range = find_active_range(self._days)
        if active_range is None:
            return None
        min_time = active_range[0] - MIN_TOLERANCE
        outlier_count = self._count_flows_where(pl.col("min_end_time") < min_time)
        return min_time if self._is_small_fraction(outlier_count) else None

    def _find_plausible_range(self) -> tuple[int, int] | None:
        active_range = find_active_range(self._days)
        return extend_time_range(*active_range) if active_range else None

    def _count_flows_where(self, predicate: pl.Expr) -> int:
        return int(self._days.filter(predicate)["flow_count"].sum())

    def _is_small_fraction(self, outlier_count: int) -> bool:
        return outlier_count <= MAX_OUTLIER_FRACTION * int(self._days["flow_count"].sum())


def _move_rows(
    rows: pl.DataFrame, is_outlier: pl.Expr, end_time: object, min_time: int
) -> pl.DataFrame:
    """Have the outliers end at `end_time`. A start from `min_time` to `end_time` is kept."""
    if not rows.select(is_outlier.any()).item():
        return rows
    first_seen = pl.col(FIRST_SEEN_COLUMN)
    new_end = pl.lit(end_time, pl.Int64)
    start = pl.when(first_seen.is_between(min_time, new_end)).then(first_seen).otherwise(new_end)
    values = {FIRST_SEEN_COLUMN: start, LAST_SEEN_COLUMN: start, END_TIME_COLUMN: new_end}
    if rows.schema.get("start") == UTC_DATETIME and "duration" in rows:
        values |= {"start": start.cast(UTC_DATETIME), "duration": pl.lit(0)}
    return rows.with_columns(
        pl.when(is_outlier).then(value).otherwise(name).alias(name)
        for name, value in values.items()
    )
