"""The number of benign flows per day, which converts a false-alarm rate to false alarms per day."""

import polars as pl

from flowvax.evaluation.weights import get_weight_expression
from flowvax.schema.labels import LABEL_CLASS_COLUMN

SECONDS_PER_DAY = 86_400
# A longer interval without flows is treated as a gap between recordings, and is not counted.
_MAX_IDLE_SECONDS = 3_600
_MIN_RECORDED_SECONDS = 60


class FlowRateEstimator:
    """Accumulates the recorded duration and the benign flow count of batches, in any order.

    `time_column` names the column of flow times, or is None if the input has none.
    """

    def __init__(self, time_column: str | None) -> None:
        self._time_column = time_column
        # One row per time bucket: its first and last flow time in seconds, and its benign count.
        self._buckets = pl.DataFrame()

    def add_batch(self, rows: pl.DataFrame) -> None:
        time_column = self._time_column
        if time_column not in rows.columns or not rows.schema[time_column].is_temporal():
            return
        seconds = pl.col(time_column).dt.epoch("ms") / 1000
        is_benign = pl.col(LABEL_CLASS_COLUMN) == "benign"
        buckets = rows.select(
            first=seconds, last=seconds, benign=get_weight_expression(rows) * is_benign
        )
        self.merge_state(buckets.drop_nulls())

    def get_state(self) -> pl.DataFrame | None:
        return self._buckets if self._buckets.height else None

    def merge_state(self, state: pl.DataFrame | None) -> None:
        if state is None:
            return
        self._buckets = (
            pl.concat([self._buckets, state])
            .group_by(bucket=pl.col("first") // _MAX_IDLE_SECONDS)
            .agg(pl.min("first"), pl.max("last"), pl.sum("benign"))
            .drop("bucket")
        )

    @property
    def recorded_seconds(self) -> float:
        """The total duration of the recordings, without the gaps between them."""
        if self._buckets.is_empty():
            return 0.0
        seconds_within_buckets = (pl.col("last") - pl.col("first")).sum()
        idle_seconds = pl.col("first") - pl.col("last").shift()
        seconds_between_buckets = idle_seconds.filter(idle_seconds <= _MAX_IDLE_SECONDS).sum()
        total_seconds = seconds_within_buckets + seconds_between_buckets
        return self._buckets.sort("first").select(total_seconds).item()

    @property
    def benign_per_day(self) -> float | None:
        """Benign flows per day, or None if the flow times cover less than a minute."""
        seconds = self.recorded_seconds
        if seconds < _MIN_RECORDED_SECONDS:
            return None
        return SECONDS_PER_DAY * int(self._buckets["benign"].sum()) / seconds
