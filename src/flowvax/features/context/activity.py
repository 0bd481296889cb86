"""The host activity that an anomaly detector compares with limits, and the fitting of those limits.

A busy day multiplies every count of host context, so the counts cannot be compared with those of
the training day one by one. An activity feature is instead constant up to a limit far above the
training log. Counts that indicate a scan apply only to flows that failed themselves, so that the
ordinary flows of a scanned server are not flagged.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.features.context.windows import ContextWindows

# A limit is this multiple of the training log's peak level.
_LIMIT_TO_PEAK_RATIO = 5
# The peak level ignores the top 1% of flows, so that a burst of attacks does not raise it.
_PEAK_QUANTILE = 0.99
_TIME_PERIOD_COUNT = 24
# In every letter case, as that is faster to match than converting each row's state.
_FAILED_STATES = ["".join(letters) for letters in (*product("Ss", "0"), *product("Rr", "Ee", "Jj"))]

# The lower bounds of the limits. Ordinary hosts come near them, however quiet the training log was.
_MIN_FLOW_LIMIT = 250
_MIN_PEER_LIMIT = 50
_MIN_PORT_LIMIT = 10
_MIN_SHORT_FAILURE_LIMIT = 50
_MIN_LONG_FAILURE_LIMIT = 150


class _ActivityFeature(NamedTuple):
    """A count of host context. If `is_for_failed_flows`, the feature is 0 for other flows."""

    name: str
    value: pl.Expr
    min_limit: int
    is_for_failed_flows: bool


def find_failed_flows(flows: pl.DataFrame) -> pl.Series:
    """Return a mask of the flows that were unanswered or rejected."""
    conditions = [pl.repeat(False, pl.len())]
    if "dst_packets" in flows:
        conditions.append(pl.col("dst_packets") == 0)
    if "state" in flows:
        conditions.append(pl.col("state").is_in(_FAILED_STATES))
    return flows.select(pl.any_horizontal(conditions).fill_null(False)).to_series()


def add_failure_columns(rows: pl.DataFrame, windows: ContextWindows) -> pl.DataFrame:
    """Compute `windows.failure_columns` from the other context columns of `rows`."""
    is_failed = find_failed_flows(rows)
    return rows.with_columns(
        (feature.value * is_failed).cast(pl.Float32).alias(feature.name)
        for feature in _list_features(windows)
        if feature.is_for_failed_flows
    )


def fit_activity_limits(rows: pl.DataFrame, windows: ContextWindows) -> dict[str, float]:
    """Return the limit of each activity feature by column name, for presumably benign `rows`.

    A level that is reached in most time periods counts as a peak, however few flows reach it.
    """
    periods = assign_time_periods(rows["start"])
    limits = {}
    for feature in _list_features(windows):
        count = feature.value.fill_nan(0).fill_null(0).alias("count")
        counts = rows.select(count, period=periods)
        period_maxima = counts.group_by("period").max()["count"].to_numpy()
        peak = max(np.quantile(counts["count"], _PEAK_QUANTILE), np.median(period_maxima))
        limits[feature.name] = float(max(feature.min_limit, round(_LIMIT_TO_PEAK_RATIO * peak)))
    return limits


def find_activity_bursts(rows: pl.DataFrame, windows: ContextWindows) -> NDArray[np.bool_]:
    """Return a mask of the `rows` that exceed an activity limit fitted to `rows`."""
    limits = fit_activity_limits(rows, windows)
    return np.any([rows[name].to_numpy() > limit for name, limit in limits.items()], axis=0)


def assign_time_periods(times: pl.Series, period_count: int = _TIME_PERIOD_COUNT) -> NDArray:
    """Return each row's index among `period_count` consecutive periods of equally many rows."""
    ranks = times.rank("min").cast(pl.Int64).fill_null(1).to_numpy() - 1
    return ranks * period_count // len(times)


def _list_features(windows: ContextWindows) -> list[_ActivityFeature]:
    short = f"{windows.short_seconds}s"
    long = f"{windows.long_seconds}s"
    features = [
        _ActivityFeature(name, pl.col(name), min_limit, is_for_failed_flows=False)
        for name, min_limit in (
            (f"dst_flows_{short}", _MIN_FLOW_LIMIT),
            (f"dst_peers_{short}", _MIN_PEER_LIMIT),
        )
    ]
    failure_features = (
        (f"src_failures_{short}", _count_failures("src", short), _MIN_SHORT_FAILURE_LIMIT),
        (f"dst_failures_{short}", _count_failures("dst", short), _MIN_SHORT_FAILURE_LIMIT),
        (f"src_failures_{long}", _count_failures("src", long), _MIN_LONG_FAILURE_LIMIT),
        (f"src_probes_{long}", pl.col(f"src_ports_{long}"), _MIN_PORT_LIMIT),
        (f"dst_probes_{long}", pl.col(f"dst_ports_{long}"), _MIN_PORT_LIMIT),
    )
    return features + [
        _ActivityFeature(*fields, is_for_failed_flows=True) for fields in failure_features
    ]


def _count_failures(side: str, window: str) -> pl.Expr:
    return (pl.col(f"{side}_failed_{window}") * pl.col(f"{side}_flows_{window}")).round()
