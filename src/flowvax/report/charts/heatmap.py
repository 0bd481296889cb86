"""Heatmaps whose cells show their values."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from flowvax.report.blocks import Chart
from flowvax.report.charts.axis import Axis
from flowvax.report.charts.encoding import (
    TEXT_COLOR,
    TOOLTIP_ENCODING,
    Spec,
    build_category_channel,
    build_channel,
    build_spec,
    format_tooltip,
)

_MISSING_CELL_COLOR = "#f5b97f"
# Sizes in pixels.
_MIN_HEATMAP_HEIGHT = 150
_CELL_HEIGHT = 34
# Column labels are rotated if they need more characters than this in total.
_MAX_HORIZONTAL_LABEL_LENGTH = 30


def build_heatmap(
    title: str,
    values: ArrayLike,
    rows: Sequence[object],
    columns: Sequence[object],
    x: str = "",
    y: str = "",
    caption: str = "",
    percent: bool = False,
    normalize_rows: bool = False,
    texts: Sequence[Sequence[str]] | None = None,
) -> Chart:
    """Build a heatmap whose cells show their values.

    Parameters
    ----------
    title
        The text above the chart.
    values
        A matrix of shape (len(rows), len(columns)). Cells that are not finite are empty.
    rows
        The row labels.
    columns
        The column labels.
    x
        The title of the columns.
    y
        The title of the rows.
    caption
        The text below the chart.
    percent
        Whether values are fractions, to be shown as percentages.
    normalize_rows
        Whether a cell is shaded by its fraction of its row's sum, instead of by its position
        between the matrix's minimum and maximum.
    texts
        The text of each cell, in place of its value. Cells that are not finite then show their text
        on a warning color.
    """
    matrix = np.asarray(values, float)
    shades = _compute_shades(matrix, normalize_rows)
    axis = Axis("", percent=percent)
    row_labels = [str(label) for label in rows]
    column_labels = [str(label) for label in columns]
    cells: list[Spec] = []
    for (i, j), value in np.ndenumerate(matrix):
        if texts or axis.can_plot(value):
            text = texts[i][j] if texts else axis.format_value(value)
            cell = {
                "x": column_labels[j],
                "y": row_labels[i],
                "shade": float(shades[i, j]),
                "is_missing": not axis.can_plot(value),
                "text": text,
                "tooltip": format_tooltip(f"{y} {row_labels[i]}", f"{x} {column_labels[j]}", text),
            }
            cells.append(cell)
    total_label_length = len(column_labels) * max(map(len, column_labels))
    label_angle = -40 if total_label_length > _MAX_HORIZONTAL_LABEL_LENGTH else 0
    encoding = {
        "x": build_category_channel("x", column_labels, title=x, label_angle=label_angle),
        "y": build_category_channel("y", row_labels, title=y),
    }
    layers = _build_heatmap_layers(max((len(cell["text"]) for cell in cells), default=1))
    height = max(_CELL_HEIGHT * len(row_labels), _MIN_HEATMAP_HEIGHT)
    return Chart(title, build_spec(cells, encoding, layers, height), caption)


def _compute_shades(matrix: np.ndarray, normalize_rows: bool) -> np.ndarray:
    """Return each cell's shade, from 0 to 1."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if normalize_rows:
            shades = matrix / np.nansum(matrix, axis=1, keepdims=True)
        else:
            # Unlike nanmin and nanmax, these do not warn if every cell is NaN.
            minimum = np.fmin.reduce(matrix, axis=None)
            shades = (matrix - minimum) / (np.fmax.reduce(matrix, axis=None) - minimum)
    return np.nan_to_num(shades)


def _build_heatmap_layers(max_text_length: int) -> list[Spec]:
    fill_scale = {"domain": [0, 1], "range": ["#f2f6fb", "#174e91"], "interpolate": "lab"}
    fill_color = build_channel("shade", "quantitative", scale=fill_scale, legend=None)
    fill_color["condition"] = {"test": "datum.is_missing", "value": _MISSING_CELL_COLOR}
    text_color = {
        "condition": {"test": "datum.shade > 0.55", "value": "white"},
        "value": TEXT_COLOR,
    }
    # Shrink the font until the longest text fits the width of a cell.
    font_size = {"expr": f"min(12, bandwidth('x') * {1.45 / max_text_length:.3f})"}
    return [
        {
            "mark": {"type": "rect", "stroke": "white"},
            "encoding": {"color": fill_color, **TOOLTIP_ENCODING},
        },
        {
            "mark": {"type": "text", "fontSize": font_size},
            "encoding": {"color": text_color, "text": {"field": "text"}, **TOOLTIP_ENCODING},
        },
    ]
