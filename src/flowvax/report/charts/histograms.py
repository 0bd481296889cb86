"""Histograms of samples, and of values that are already counted."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from flowvax.report.blocks import Chart
from flowvax.report.charts.axis import Axis, to_axis
from flowvax.report.charts.encoding import (
    COLORS,
    TOOLTIP_ENCODING,
    Spec,
    build_color_channel,
    build_spec,
    format_tooltip,
)
from flowvax.report.formatting import format_percent

_LOW_HEIGHT = 110  # in pixels


@dataclass(frozen=True)
class CountBin:
    """One bar of a histogram: `count` values lie between `low` and `high`."""

    low: float
    high: float
    count: int
    tooltip: str


def build_histogram(
    title: str, samples: Mapping[str, ArrayLike], x: Axis | str, caption: str = "", bins: int = 30
) -> Chart:
    """Build overlaid histograms of the fraction of each sample in common bins.

    Parameters
    ----------
    title
        The text above the chart.
    samples
        Maps each sample's name to its values, of any shape. Values that are not finite, or not
        positive on a logarithmic axis, are dropped.
    x
        The axis of the values. On a logarithmic axis, the bins are logarithmic too.
    caption
        The text below the chart.
    bins
        The number of bins.
    """
    axis = to_axis(x)
    scaled_samples = {name: _scale_sample(values, axis) for name, values in samples.items()}
    scaled_edges = np.histogram_bin_edges(np.concatenate(list(scaled_samples.values())), bins)
    edges = np.exp(scaled_edges) if axis.log else scaled_edges
    rows = []
    for name, values in scaled_samples.items():
        fractions = np.histogram(values, scaled_edges)[0] / max(len(values), 1)
        for (low, high), fraction in zip(pairwise(edges.tolist()), fractions.tolist(), strict=True):
            bin_label = f"{axis.format_value(low)} to {axis.format_value(high)}"
            tooltip = format_tooltip(name, bin_label, format_percent(fraction))
            rows.append({"x": low, "end": high, "y": fraction, "series": name, "tooltip": tooltip})
    encoding = {
        "x": axis.to_channel("x"),
        "x2": {"field": "end"},
        "y": Axis("Fraction of rows", percent=True).to_channel("y", include_zero=True),
        "y2": {"datum": 0},
        "color": build_color_channel(samples),
    }
    layer = {"mark": {"type": "rect", "opacity": 0.55}, "encoding": TOOLTIP_ENCODING}
    return Chart(title, build_spec(rows, encoding, [layer]), caption)


def build_count_histogram(
    title: str, bins: Iterable[CountBin], x_channel: Spec, count_title: str, caption: str = ""
) -> Chart:
    """Build a low histogram of values that are already counted.

    Parameters
    ----------
    title
        The text above the chart.
    bins
        The bins to draw.
    x_channel
        The Vega-Lite encoding channel of their edges, such as that of an `Axis`.
    count_title
        The label of the vertical axis.
    caption
        The text below the chart.
    """
    encoding = {
        "x": x_channel | {"field": "low"},
        "x2": {"field": "high"},
        "y": Axis(count_title, integer_ticks=True).to_channel("count", include_zero=True),
        "y2": {"datum": 0},
    }
    # The outline keeps a narrow or low bar visible.
    mark = {"type": "rect", "color": COLORS[0], "fillOpacity": 0.6, "stroke": COLORS[0]}
    layer = {"mark": mark, "encoding": TOOLTIP_ENCODING}
    spec = build_spec([asdict(each) for each in bins], encoding, [layer], _LOW_HEIGHT)
    return Chart(title, spec, caption)


def _scale_sample(sample: ArrayLike, axis: Axis) -> np.ndarray:
    """Return the plottable values of `sample`, as logarithms if `axis` is logarithmic."""
    values = np.asarray(sample, float).ravel()
    values = values[np.isfinite(values)]
    return np.log(values[values > 0]) if axis.log else values
