"""How long a live one-way record waits for its reverse record."""

import time
from collections import deque

import numpy as np
import polars as pl

from flowvax.pipeline.joining.pairing import WINDOW_SECONDS, can_pair

MIN_WAIT_SECONDS = 4.0
MAX_WAIT_SECONDS = 60.0

_WAIT_FACTOR = 1.5
_DELAY_QUANTILE = 0.99
_DELAY_SAMPLE_SIZE = 5_000
_MAX_TRACKED_RECORDS = 100_000


class ReplyWait:
    """Measures how far apart an exporter sends the two directions, and waits longer than that.

    It also sees the reverse records that came too late to be paired, so the wait can grow.
    """

    def __init__(self) -> None:
        self.seconds = MIN_WAIT_SECONDS
        self._delays = np.empty(0)
        self._unanswered = pl.DataFrame()
        self._record_count_history: deque[tuple[float, int]] = deque()

    def add_records(self, records: pl.DataFrame) -> None:
        """Take one-way `records` as they arrive."""
        if records.is_empty() or not can_pair(records.columns):
            return
        now = time.monotonic()
        records = records.select(
            "start",
            forward=_hash_endpoints("src", "dst"),
            reverse=_hash_endpoints("dst", "src"),
            arrival=pl.lit(now),
        )
        if self._unanswered.height:
            recent = self._unanswered.filter(pl.col("arrival") > now - MAX_WAIT_SECONDS)
            records = pl.concat([recent, records], rechunk=True)
        records = records.unique("forward", keep="last", maintain_order=True)
        pairs = records.join(records, left_on="forward", right_on="reverse").filter(
            (pl.col("start") - pl.col("start_right")).abs() <= pl.duration(seconds=WINDOW_SECONDS)
        )
        self._unanswered = records.join(pairs, "forward", "anti", maintain_order="left").tail(
            _MAX_TRACKED_RECORDS
        )
        if pairs.height:
            delays = (pairs["arrival"] - pairs["arrival_right"]).abs().to_numpy()
            self._delays = np.append(self._delays, delays)[-_DELAY_SAMPLE_SIZE:]
            seconds = _WAIT_FACTOR * float(np.quantile(self._delays, _DELAY_QUANTILE))
            self.seconds = min(max(seconds, MIN_WAIT_SECONDS), MAX_WAIT_SECONDS)

    def count_expired_records(self, record_count: int, min_wait_seconds: float) -> int:
        """Return how many of the `record_count` records so far have waited long enough."""
        now = time.monotonic()
        history = self._record_count_history
        history.append((now, record_count))
        expired_count = 0
        while history and history[0][0] + max(self.seconds, min_wait_seconds) <= now:
            _, expired_count = history.popleft()
        return expired_count


def _hash_endpoints(first_side: str, second_side: str) -> pl.Expr:
    return pl.struct(
        "protocol",
        first_ip=f"{first_side}_ip",
        first_port=f"{first_side}_port",
        second_ip=f"{second_side}_ip",
        second_port=f"{second_side}_port",
    ).hash()
