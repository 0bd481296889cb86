"""Measuring how persistent and how regular the connections of a group are."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior.frames import collect
from flowvax.behavior.store import BIN_DURATION, SPAN, mark_latest_rows, sort_history
from flowvax.behavior.units import HOUR, SECOND

MIN_GAP_COUNT = 4
MAX_PERIOD_HOURS = 2.0
MAX_COUNTED_HOURS = 12  # ordinary background traffic lasts all day too
MAX_REGULARITY_POINTS = 5.0
PERSISTENCE_POINTS_PER_DOUBLING = 2.5
POLLING_POINTS = -3.5  # an open web page also polls, for an hour or two

_BINS_PER_OCTAVE = 4
_BIN_COUNT = 15 * _BINS_PER_OCTAVE  # from 1 s to 9 h
_BAND_WIDTH = 7  # a factor of 3.4, which holds the gaps of a period with 50% jitter
_BURST_OFFSET = 2 * _BINS_PER_OCTAVE  # gaps under a quarter of the band are within a burst
_BURST_WEIGHT = 0.1
_RANDOM_REGULARITY = 0.45  # the most that the band holds of the gaps of a Poisson process
_FULL_REGULARITY = 0.9
_SIZE_TOLERANCE = 0.1

ACTIVE_HOURS = pl.min_horizontal(
    SPAN / HOUR,
    # A regular beacon is also active in the time bins between its connections.
    pl.col("active_bin_count")
    * pl.max_horizontal(
        BIN_DURATION / HOUR,
        pl.col("regularity") * (pl.col("band_start") * 2 / HOUR).clip(0, MAX_PERIOD_HOURS),
    ),
)
REGULARITY_POINTS = pl.col("regularity") * (1 + pl.col("regular_gap_count")).log(2).clip(
    0, MAX_REGULARITY_POINTS
)


def compute_persistence_points(hours: pl.Expr) -> pl.Expr:
    return PERSISTENCE_POINTS_PER_DOUBLING * (1 + hours.clip(0, MAX_COUNTED_HOURS)).log(2)


PERSISTENCE_POINTS = compute_persistence_points(ACTIVE_HOURS) + POLLING_POINTS


def select_connections(history: pl.DataFrame) -> pl.DataFrame:
    """Return `history` in order, with `is_recent` for each group's latest flows, and their `gap`.

    Records that only continue a connection, as Zeek writes at each keep-alive, are dropped.
    """
    history = sort_history(history, "group")
    history = history.with_columns(is_recent=mark_latest_rows(history["group"]))
    if history["continuation_count"].sum():
        is_open = history["is_open"]
        is_repeat = np.zeros(history.height, np.bool_)
        is_repeat[is_open.to_numpy()] = (
            history.filter(is_open)
            .select(
                ~pl.struct("key", "src_port").is_first_distinct()
                & (pl.col("continuation_count") > 0)
            )
            .to_series()
        )
        history = history.filter(~is_repeat)
    return history.with_columns(gap=_compute_gaps(pl.col("is_recent").shift()))


def measure_timing(connections: pl.DataFrame) -> pl.DataFrame:
    """Return the timing of each `group` of `connections`, which are from `select_connections`.

    The band is the range of gaps, from `band_start`, that best fits a period with jitter.
    `regularity` is 0 if it holds no more gaps than random arrivals would, and 1 if it holds nearly
    all. `size_consistency` is the fraction of flows that sent about as much as the previous one.
    """
    groups = connections["group"]
    is_first = groups.ne_missing(groups.shift()).to_numpy()
    first_rows = np.flatnonzero(is_first)
    group_indices = np.cumsum(is_first) - 1

    def sum_groups(values: NDArray) -> NDArray:
        return np.add.reduceat(values, first_rows, dtype=np.int64)

    time_bins = connections["first_seen"].to_numpy() // BIN_DURATION
    gaps = connections["gap"].fill_null(-1).to_numpy()
    has_gap = gaps >= 0
    sizes = connections["src_bytes"].to_numpy()
    is_same_size = np.abs(np.diff(sizes, prepend=0)) <= _SIZE_TOLERANCE * sizes
    is_long = gaps >= SECOND
    band_bins, regular_counts, other_counts = _fit_bands(
        group_indices[is_long], gaps[is_long], len(first_rows)
    )
    regular_fractions = regular_counts / (regular_counts + other_counts + 1)
    regularity = (regular_fractions - _RANDOM_REGULARITY) / (_FULL_REGULARITY - _RANDOM_REGULARITY)
    return pl.DataFrame(
        {
            "group": groups.gather(first_rows),
            "active_bin_count": sum_groups(is_first | (np.diff(time_bins, prepend=0) != 0)),
            "band_start": SECOND * 2 ** (band_bins / _BINS_PER_OCTAVE),
            "regular_gap_count": regular_counts,
            "regularity": regularity.clip(0, 1),
            "size_consistency": sum_groups(is_same_size & has_gap) / sum_groups(has_gap).clip(1),
        }
    )


def estimate_periods(connections: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """Add `period_seconds`, `jitter` and `regular_fraction` to `groups` from `measure_timing`."""
    gap = pl.col("gap")
    band_start = pl.col("band_start")
    burst_gap = band_start * 2 ** (-_BURST_OFFSET / _BINS_PER_OCTAVE)
    band_end = band_start * 2 ** (_BAND_WIDTH / _BINS_PER_OCTAVE)
    gaps = (
        connections.lazy()
        .join(groups.lazy().select("group", "band_start"), on="group", maintain_order="left")
        .filter("is_recent", gap.is_null() | (gap >= burst_gap))
        .with_columns(gap=_compute_gaps(pl.lit(True)))
        .drop_nulls("gap")
        .with_columns(
            center=gap.filter(gap.is_between(band_start, band_end)).median().over("group")
        )
    )
    # Twice the median is a missed connection, and not jitter.
    is_regular = (gap / pl.col("center")).is_between(0.4, 1.75)
    regular_gaps = gap.filter(is_regular)
    low = pl.col("low")
    high = pl.col("high")
    jitter = (high - low) / (high + low) / 0.9
    # The median is exact for a fixed period, and the midrange is the more precise with jitter.
    period = pl.when(jitter < 0.03).then("median").otherwise((low + high) / 2)
    periods = (
        gaps.group_by("group")
        .agg(
            low=regular_gaps.quantile(0.05),
            median=regular_gaps.median(),
            high=regular_gaps.quantile(0.95),
            regular_fraction=is_regular.mean(),
        )
        .select("group", "regular_fraction", period_seconds=period / SECOND, jitter=jitter)
    )
    return groups.join(periods.pipe(collect), on="group", how="left")


def _compute_gaps(is_previous_usable: pl.Expr) -> pl.Expr:
    is_same_group = pl.col("group") == pl.col("group").shift()
    return pl.when(is_same_group & is_previous_usable).then(pl.col("first_seen").diff())


def _fit_bands(
    group_indices: NDArray, gaps: NDArray, group_count: int
) -> tuple[NDArray, NDArray, NDArray]:
    """Return each group's best band, as its first bin, and the gaps inside and outside of it."""
    bins = (np.log2(gaps / SECOND) * _BINS_PER_OCTAVE).astype(np.int64).clip(max=_BIN_COUNT - 1)
    bin_counts = np.bincount(group_indices * _BIN_COUNT + bins, minlength=group_count * _BIN_COUNT)
    histograms = bin_counts.reshape(-1, _BIN_COUNT).astype(np.float32)
    counts_below = np.pad(histograms.cumsum(axis=1), ((0, 0), (1, 0)))
    bin_seconds = np.exp2(np.arange(_BIN_COUNT, dtype=np.float32) / _BINS_PER_OCTAVE)
    times_below = np.pad((histograms * bin_seconds).cumsum(axis=1), ((0, 0), (1, 0)))
    starts = np.arange(_BIN_COUNT - _BAND_WIDTH)
    inside = counts_below[:, starts + _BAND_WIDTH] - counts_below[:, starts]
    in_burst = counts_below[:, (starts - _BURST_OFFSET).clip(0)]
    outside = counts_below[:, -1:] - inside - (1 - _BURST_WEIGHT) * in_burst
    # The gaps within bursts may be the most frequent, but they cover little of the time.
    time_inside = times_below[:, starts + _BAND_WIDTH] - times_below[:, starts]
    time_fraction = time_inside / times_below[:, -1:].clip(1)
    fit = np.where(inside >= MIN_GAP_COUNT, inside * np.sqrt(time_fraction) - outside, -np.inf)
    best = fit.argmax(axis=1)
    rows = np.arange(group_count)
    return best, inside[rows, best] * np.isfinite(fit[rows, best]), outside[rows, best]
