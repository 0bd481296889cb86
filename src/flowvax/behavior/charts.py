"""The timeline of a finding, and the histograms of its gaps and sizes."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior.finding import FindingCharts, Histogram
from flowvax.behavior.store import BIN_DURATION
from flowvax.behavior.timing import select_connections
from flowvax.behavior.units import SECOND

_MAX_TIMELINE_BINS = 96
_VALUE_BIN_COUNT = 24
_EMPTY_HISTOGRAM = Histogram((), ())


def compute_charts(history: pl.DataFrame) -> FindingCharts:
    """Return the charts of the `history` of a finding's conversations."""
    if history.is_empty():
        return FindingCharts(_EMPTY_HISTOGRAM, _EMPTY_HISTOGRAM, _EMPTY_HISTOGRAM)
    recent = select_connections(history.with_columns(group=0)).filter("is_recent")
    return FindingCharts(
        timeline=_count_by_time(history),
        gaps=_count_values(recent["gap"].drop_nulls().to_numpy() / SECOND),
        sizes=_count_values(recent["src_bytes"].to_numpy()),
    )


def _count_by_time(history: pl.DataFrame) -> Histogram:
    bins = history["first_seen"].to_numpy() // BIN_DURATION
    first_bin = bins.min()
    bins_per_bar = (bins.max() - first_bin) // _MAX_TIMELINE_BINS + 1
    counts = np.bincount((bins - first_bin) // bins_per_bar, history["flow_count"].to_numpy())
    edges = (first_bin + bins_per_bar * np.arange(len(counts) + 1)) * (BIN_DURATION / SECOND)
    return Histogram(tuple(edges.tolist()), tuple(counts.astype(np.int64).tolist()))


def _count_values(values: NDArray) -> Histogram:
    """Use bins of equal width from 0. The last bin also holds the outliers."""
    if not len(values):
        return _EMPTY_HISTOGRAM
    limit = 1.5 * np.quantile(values, 0.9) or values.max() or 1.0
    edges = np.linspace(0, limit, _VALUE_BIN_COUNT + 1)
    edges[-1] = max(limit, np.nextafter(values.max(), np.inf))
    counts, _ = np.histogram(values, edges)
    return Histogram(tuple(edges.tolist()), tuple(counts.tolist()))
