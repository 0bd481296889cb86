"""The charts of a behavior finding: when its flows started, their gaps, and their sizes."""

import math
from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import pairwise

from flowvax.behavior.finding import FindingCharts, Histogram
from flowvax.behavior.units import format_bytes, format_count, format_duration
from flowvax.report.blocks import Chart
from flowvax.report.charts import Axis, CountBin, build_count_histogram

# The units of an axis, smallest first.
_GAP_UNITS = {"Milliseconds": 0.001, "Seconds": 1, "Hours": 3_600}
_SIZE_UNITS = {"Bytes": 1, "Kilobytes": 10**3, "Megabytes": 10**6, "Gigabytes": 10**9}
_MIN_UNITS_PER_AXIS = 3
_MAX_TIME_TICKS = 9
# Longer steps are multiples of the last.
_TIME_TICK_SECONDS = (1, 5, 15, 60, 300, 900, 3_600, 10_800, 21_600, 43_200, 86_400)
_TIME_LABEL = (
    "utcFormat(1000 * datum.value, "
    "datum.value % 60 ? '%H:%M:%S' : datum.value % 86400 ? '%H:%M' : '%b %-d')"
)

type TimeRange = tuple[datetime, datetime]


@dataclass(frozen=True)
class CountPlot:
    """A histogram that is ready to draw. The x values of a timeline are seconds since 1970."""

    title: str
    bins: list[CountBin]
    limits: tuple[float, float]
    x_title: str
    count_title: str
    caption: str = ""
    is_timeline: bool = False


def build_finding_charts(
    charts: FindingCharts, finding_range: TimeRange, input_range: TimeRange
) -> list[Chart]:
    """Return a chart of each histogram that has data. The timeline covers `input_range`."""
    return [_build_chart(plot) for plot in build_count_plots(charts, finding_range, input_range)]


def build_count_plots(
    charts: FindingCharts, finding_range: TimeRange, timeline_range: TimeRange
) -> list[CountPlot]:
    """Return a plot of each histogram that has data. The timeline covers `timeline_range`."""
    plots = []
    if charts.timeline.counts:
        plots.append(build_timeline_plot(charts.timeline, finding_range, timeline_range))
    if charts.gaps.counts:
        bins, limits, unit = _scale_bins(charts.gaps, _GAP_UNITS, format_duration, "gap")
        caption = "A timer gives one narrow peak, and jitter widens it."
        caption += _describe_last_bin(charts.gaps, format_duration)
        x_title = f"{unit} since the previous flow"
        plots.append(CountPlot("Gaps between flows", bins, limits, x_title, "Gaps", caption))
    if charts.sizes.counts:
        bins, limits, unit = _scale_bins(charts.sizes, _SIZE_UNITS, format_bytes, "flow")
        caption = "A repeated message gives one narrow peak."
        caption += _describe_last_bin(charts.sizes, format_bytes)
        connection_count = sum(charts.sizes.counts)
        if connection_count < sum(charts.timeline.counts):
            connections = format_count(connection_count, "connection")
            caption += f" Gaps and sizes are those of the latest {connections}."
        x_title = f"{unit} sent in one flow"
        plots.append(CountPlot("Sizes of flows", bins, limits, x_title, "Flows", caption))
    return plots


def _build_chart(plot: CountPlot) -> Chart:
    # Vega's expression interpreter cannot evaluate the limits of a temporal scale.
    channel = Axis(plot.x_title, limits=plot.limits).to_channel("x")
    if plot.is_timeline:
        channel["axis"] = {
            "values": list_time_ticks(*plot.limits),
            "labelExpr": _TIME_LABEL,
            "labelOverlap": True,
            "grid": False,
        }
    chart = build_count_histogram(plot.title, plot.bins, channel, plot.count_title, plot.caption)
    return replace(chart, is_wide=plot.is_timeline)


def build_timeline_plot(
    histogram: Histogram, finding_range: TimeRange, timeline_range: TimeRange
) -> CountPlot:
    """Plot flows by time. Bars are clipped to `finding_range`, so that a burst looks short."""
    first_seen, last_seen = (time.timestamp() for time in finding_range)
    start = math.floor(timeline_range[0].timestamp())
    end = math.floor(timeline_range[1].timestamp()) + 1
    bins = [
        replace(each, low=max(each.low, first_seen), high=min(each.high, last_seen))
        for each in _list_bins(histogram, _format_timestamp, "flow")
    ]
    count_title = f"Flows per {format_duration(histogram.edges[1] - histogram.edges[0])}"
    x_title = "Start time (UTC)"
    return CountPlot("Timeline", bins, (start, end), x_title, count_title, is_timeline=True)


def list_time_ticks(start: float, end: float) -> list[int]:
    """Return round times between `start` and `end`. All are in seconds since 1970."""
    min_step = (end - start) / _MAX_TIME_TICKS
    day = _TIME_TICK_SECONDS[-1]
    steps = (step for step in _TIME_TICK_SECONDS if step >= min_step)
    step = next(steps, day * math.ceil(min_step / day))
    return list(range(step * math.ceil(start / step), math.floor(end) + 1, step))


def _scale_bins(
    histogram: Histogram, units: Mapping[str, float], format_edge: Callable[[float], str], noun: str
) -> tuple[list[CountBin], tuple[float, float], str]:
    """Return the bins and the axis limits in the most readable of `units`, and that unit's name.

    The last bin also holds the outliers, but is drawn as wide as the others.
    """
    limit = _get_axis_limit(histogram)
    unit_name = next(iter(units))
    for name, size in units.items():
        if limit >= _MIN_UNITS_PER_AXIS * size:
            unit_name = name
    unit = units[unit_name]
    bins = [
        replace(each, low=each.low / unit, high=min(each.high, limit) / unit)
        for each in _list_bins(histogram, format_edge, noun)
    ]
    return bins, (0, limit / unit), unit_name


def _get_axis_limit(histogram: Histogram) -> float:
    return (histogram.edges[1] - histogram.edges[0]) * len(histogram.counts)


def _describe_last_bin(histogram: Histogram, format_edge: Callable[[float], str]) -> str:
    if not histogram.counts[-1]:
        return ""
    low, high = map(format_edge, histogram.edges[-2:])
    return f" The last bar holds everything from {low} to {high}."


def _list_bins(
    histogram: Histogram, format_edge: Callable[[float], str], noun: str
) -> list[CountBin]:
    """Return the non-empty bins."""
    bins = []
    for (low, high), count in zip(pairwise(histogram.edges), histogram.counts, strict=True):
        if count:
            tooltip = f"{format_edge(low)} to {format_edge(high)}: {format_count(count, noun)}"
            bins.append(CountBin(low, high, count, tooltip))
    return bins


def _format_timestamp(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"
