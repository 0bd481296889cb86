"""Builds charts as Vega-Lite specifications, with one module for each type of chart.

User-supplied text goes only into data values and titles, never into a field name or an expression.
Wherever a function takes an `Axis`, a string stands for a linear axis with that title.
"""

from flowvax.report.charts.axis import Axis
from flowvax.report.charts.bars import bar_chart
from flowvax.report.charts.heatmap import build_heatmap
from flowvax.report.charts.histograms import CountBin, build_count_histogram, build_histogram
from flowvax.report.charts.points import add_slider_marker, build_line_chart, build_scatter_chart

__all__ = [
    "Axis",
    "CountBin",
    "add_slider_marker",
    "bar_chart",
    "build_count_histogram",
    "build_heatmap",
    "build_histogram",
    "build_line_chart",
    "build_scatter_chart",
]
