"""The plots of a stored incident."""

from copy import replace
from datetime import UTC, datetime

import numpy as np

from flowvax.behavior.finding import Histogram
from flowvax.report.finding_charts import CountPlot, build_count_plots
from flowvax.storage.records import IncidentDetail

_MAX_BURST_BINS = 60
_BURST_BIN_SECONDS = (1, 5, 15, 60, 300)


def build_incident_plots(detail: IncidentDetail) -> list[CountPlot]:
    """Return the timeline and the histograms, or nothing for fewer than two flows."""
    alert = detail.incident.alert
    timeline = detail.charts.timeline
    flow_count = sum(timeline.counts)
    if flow_count < 2:
        return []
    start_times = [flow.start.timestamp() for flow in detail.flows if flow.start]
    if len(start_times) == flow_count:
        timeline = _count_burst(start_times) or timeline
    # The stored charts can be older or newer than the latest alert.
    times = [*start_times, *(time.timestamp() for time in (alert.start, alert.end) if time)]
    edges = timeline.edges
    start = np.clip(min(times, default=-np.inf), edges[0], edges[1])
    end = np.clip(max(times, default=np.inf), edges[-2], edges[-1])
    time_range = (datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC))
    plots = build_count_plots(replace(detail.charts, timeline=timeline), time_range, time_range)
    if flow_count < alert.flows:
        caption = f"It shows {flow_count:,} of the incident's {alert.flows:,} flows."
        plots[0] = replace(plots[0], caption=caption)
    return plots


def _count_burst(start_times: list[float]) -> Histogram | None:
    """Count in bins shorter than the stored ones, or return None if the span is too long."""
    span_seconds = max(start_times) - min(start_times)
    for bin_seconds in _BURST_BIN_SECONDS:
        if span_seconds <= _MAX_BURST_BINS * bin_seconds:
            bins = (np.array(start_times) // bin_seconds).astype(np.int64)
            counts = np.bincount(bins - bins.min())
            edges = bin_seconds * (bins.min() + np.arange(len(counts) + 1.0))
            return Histogram(tuple(edges.tolist()), tuple(counts.tolist()))
    return None
