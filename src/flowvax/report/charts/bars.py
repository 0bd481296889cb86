"""Horizontal bar charts, with error bars."""

from collections.abc import Mapping, Sequence

from flowvax.report.blocks import Chart
from flowvax.report.charts.axis import Axis, to_axis
from flowvax.report.charts.encoding import (
    TEXT_COLOR,
    TOOLTIP_ENCODING,
    Spec,
    build_category_channel,
    build_channel,
    build_color_channel,
    build_spec,
    format_tooltip,
)

# Sizes in pixels.
_SINGLE_BAR_HEIGHT = 28
_GROUPED_BAR_HEIGHT = 15
_BAR_GROUP_GAP = 7


def bar_chart(
    title: str,
    series: Mapping[str, Mapping[str, float | None]],
    value: Axis | str,
    caption: str = "",
    intervals: Mapping[str, Mapping[str, Sequence[float]]] | None = None,
) -> Chart:
    """Build a horizontal bar chart. Bars of the same category in several series are grouped.

    Parameters
    ----------
    title
        The text above the chart.
    series
        Maps each series' name to a mapping from category to value. None has no bar.
    value
        The axis of the values.
    caption
        The text below the chart.
    intervals
        The (low, high) of each error bar, by series and category like `series`.
    """
    axis = to_axis(value)
    rows = _build_bar_rows(series, intervals or {}, axis)
    categories = list(dict.fromkeys(row["y"] for row in rows))
    plotted_series = list(dict.fromkeys(row["series"] for row in rows))
    encoding = {
        "x": axis.to_channel("x", include_zero=True),
        "y": build_category_channel("y", categories),
    }
    if len(categories) < len(rows):
        encoding["yOffset"] = build_channel("series", "nominal", scale={"domain": plotted_series})
        category_height = _GROUPED_BAR_HEIGHT * len(plotted_series) + _BAR_GROUP_GAP
    else:
        category_height = _SINGLE_BAR_HEIGHT
    bar_layer = {
        "mark": {"type": "bar"},
        "encoding": {"color": build_color_channel(series, plotted_series), **TOOLTIP_ENCODING},
    }
    error_bar_layer = {
        "mark": {"type": "rule", "color": TEXT_COLOR},
        "encoding": {"x": axis.to_channel("low", include_zero=True), "x2": {"field": "high"}},
    }
    label_layer = {
        "mark": {"type": "text", "align": "left", "dx": 4, "fontSize": 11},
        "encoding": {"x": axis.to_channel("end", include_zero=True), "text": {"field": "text"}},
    }
    height = max(len(categories), 1) * category_height
    spec = build_spec(rows, encoding, [bar_layer, error_bar_layer, label_layer], height)
    # Vega fits the width in one pass, which can clip the rightmost label without this padding.
    spec["padding"] = {"left": 5, "top": 5, "bottom": 5, "right": 18}
    return Chart(title, spec, caption)


def _build_bar_rows(
    series: Mapping[str, Mapping[str, float | None]],
    intervals: Mapping[str, Mapping[str, Sequence[float]]],
    axis: Axis,
) -> list[Spec]:
    rows = []
    for name, values in series.items():
        for category, value in values.items():
            if value is None or not axis.can_plot(value):
                continue
            low, high = intervals.get(name, {}).get(category) or (value, value)
            description = axis.format_value(value)
            if low < high:
                description += f" ({axis.format_value(low)} to {axis.format_value(high)})"
            row = {
                "x": float(value),
                "low": float(low),
                "high": float(high),
                "end": float(max(value, high)),
                "y": category,
                "series": name,
                "text": axis.format_value(value),
                "tooltip": format_tooltip(category, name if len(series) > 1 else "", description),
            }
            rows.append(row)
    return rows
