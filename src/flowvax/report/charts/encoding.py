"""The parts of a Vega-Lite specification that all types of chart share."""

from collections.abc import Collection
from itertools import cycle
from typing import Any

type Spec = dict[str, Any]

# Distinguishable with each common color vision deficiency.
COLORS = ("#1f63b5", "#e07b1a", "#1d9470", "#b4467f", "#6b7686", "#62b0de", "#c3a400", "#1c2430")
TEXT_COLOR = COLORS[-1]
TOOLTIP_ENCODING: Spec = {"tooltip": {"field": "tooltip"}}

_DEFAULT_HEIGHT = 240  # in pixels


def build_spec(
    rows: list[Spec], encoding: Spec, layers: list[Any], height: int = _DEFAULT_HEIGHT
) -> Spec:
    return {"data": {"values": rows}, "height": height, "encoding": encoding, "layer": layers}


def build_channel(field: str, field_type: str, **properties: Any) -> Spec:
    return {"field": field, "type": field_type, **properties}


def build_category_channel(
    field: str, categories: list[str], title: str = "", label_angle: int = 0
) -> Spec:
    axis = {"labelAngle": label_angle, "ticks": False, "domain": False, "labelPadding": 6}
    scale = {"domain": categories}
    return build_channel(field, "nominal", title=title or None, scale=scale, axis=axis)


def build_color_channel(names: Collection[str], plotted_names: Collection[str] = ()) -> Spec:
    """Assign colors by position in `names`, so that they do not depend on `plotted_names`."""
    colors = dict(zip(names, cycle(COLORS)))
    domain = list(plotted_names or names)
    scale = {"domain": domain, "range": [colors[name] for name in domain]}
    legend = {"title": None} if len(names) > 1 else None
    return build_channel("series", "nominal", scale=scale, legend=legend)


def format_tooltip(*parts: str) -> str:
    return " · ".join(part.strip() for part in parts if part)
