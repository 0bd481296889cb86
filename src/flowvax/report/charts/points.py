"""Line charts and scatter plots."""

from collections.abc import Collection, Iterable, Mapping
from copy import replace

from flowvax.report.blocks import Chart
from flowvax.report.charts.axis import Axis, to_axis
from flowvax.report.charts.encoding import (
    COLORS,
    TOOLTIP_ENCODING,
    Spec,
    build_channel,
    build_color_channel,
    build_spec,
    format_tooltip,
)

# The x values and the y values of one series.
type Points = tuple[Iterable[float | None], Iterable[float | None]]

_MARKER_COLOR = COLORS[1]
_MAX_VISIBLE_POINTS_PER_LINE = 15


def build_line_chart(
    title: str,
    series: Mapping[str, Points],
    x: Axis | str,
    y: Axis | str,
    caption: str = "",
    dashed: Collection[str] = (),
) -> Chart:
    """Build a line chart. Lines with few points also show the points.

    Parameters
    ----------
    title
        The text above the chart.
    series
        Maps each line's name to its x values and y values. Points that contain None, or that an
        axis cannot plot, are dropped.
    x
        The horizontal axis.
    y
        The vertical axis.
    caption
        The text below the chart.
    dashed
        The names of the lines to draw dashed.
    """
    rows, encoding = _encode_points(series, to_axis(x), to_axis(y))
    for row in rows:
        row["dashed"] = row["series"] in dashed
    dash_scale = {"domain": [False, True], "range": [[1, 0], [5, 4]]}
    line_layer = {
        "mark": {"type": "line", "strokeWidth": 2, "strokeJoin": "round"},
        "encoding": {
            "order": build_channel("order", "quantitative"),
            "strokeDash": build_channel("dashed", "nominal", scale=dash_scale, legend=None),
        },
    }
    if len(rows) <= _MAX_VISIBLE_POINTS_PER_LINE * len(series):
        point_mark = {"type": "circle", "size": 36, "opacity": 1}
    else:  # transparent points still trigger tooltips
        point_mark = {"type": "circle", "size": 90, "opacity": 0}
    point_layer = {"mark": point_mark, "encoding": TOOLTIP_ENCODING}
    return Chart(title, build_spec(rows, encoding, [line_layer, point_layer]), caption)


def build_scatter_chart(
    title: str, series: Mapping[str, Points], x: Axis | str, y: Axis | str, caption: str = ""
) -> Chart:
    """Build a scatter plot. The parameters are those of `build_line_chart`."""
    rows, encoding = _encode_points(series, to_axis(x), to_axis(y))
    layer = {"mark": {"type": "circle", "size": 55, "opacity": 0.8}, "encoding": TOOLTIP_ENCODING}
    return Chart(title, build_spec(rows, encoding, [layer]), caption)


def add_slider_marker(chart: Chart) -> Chart:
    """Return `chart` with a layer for the point that a `Slider` moves."""
    layer = {
        "data": {"name": "marker"},
        "mark": {"type": "circle", "size": 150, "opacity": 1, "stroke": "white", "strokeWidth": 2},
        "encoding": {"color": {"value": _MARKER_COLOR}},
    }
    return replace(chart, spec=chart.spec | {"layer": [*chart.spec["layer"], layer]})


def _encode_points(
    series: Mapping[str, Points], x_axis: Axis, y_axis: Axis
) -> tuple[list[Spec], Spec]:
    """Return a data row for each point that the axes can plot, and the encoding of those rows."""
    rows = []
    for name, (x_values, y_values) in series.items():
        for index, (x, y) in enumerate(zip(x_values, y_values, strict=True)):
            if x is None or y is None or not (x_axis.can_plot(x) and y_axis.can_plot(y)):
                continue
            tooltip = format_tooltip(
                name if len(series) > 1 else "",
                f"{x_axis.title} {x_axis.format_value(x)}",
                f"{y_axis.title} {y_axis.format_value(y)}",
            )
            rows.append(
                {"x": float(x), "y": float(y), "order": index, "series": name, "tooltip": tooltip}
            )
    encoding = {
        "x": x_axis.to_channel("x"),
        "y": y_axis.to_channel("y"),
        "color": build_color_channel(series),
    }
    return rows, encoding
