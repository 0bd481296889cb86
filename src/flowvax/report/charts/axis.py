"""The scale, ticks and number format of a quantitative axis."""

import math
from dataclasses import dataclass

import numpy as np

from flowvax.report.charts.encoding import (
    Spec,
    build_channel,
)
from flowvax.report.formatting import format_percent


@dataclass(frozen=True)
class Axis:
    """A quantitative axis.

    Attributes
    ----------
    title
        The axis label.
    percent
        Whether values are fractions, to be shown as percentages.
    log
        Whether the scale is logarithmic. It then drops values of 0 or less, unless
        `linear_threshold` is set.
    limits
        The lower and upper limit. By default, they fit the data.
    integer_ticks
        Whether only integer ticks are labelled.
    linear_threshold
        If positive, the value below which the scale is linear (a symlog scale).
    """

    title: str
    percent: bool = False
    log: bool = False
    limits: tuple[float, float] | None = None
    integer_ticks: bool = False
    linear_threshold: float = 0.0

    def can_plot(self, value: float) -> bool:
        """Return whether `value` has a position on this axis."""
        if not math.isfinite(value):
            return False
        return value > 0 or not self.log or self.linear_threshold > 0

    def format_value(self, value: float) -> str:
        """Format `value` for a label or a tooltip."""
        if self.percent:
            return format_percent(value)
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"

    def to_channel(self, field: str, include_zero: bool = False) -> Spec:
        """Return the Vega-Lite encoding channel that plots `field` on this axis."""
        scale: Spec = {"type": "log"} if self.log else {"zero": include_zero}
        axis: Spec = {"format": ".6~p" if self.percent else ",.8~r", "tickCount": 5}
        if self.limits:
            scale |= {"domain": self.limits, "clamp": True}
        if self.integer_ticks:
            axis["labelExpr"] = "datum.value % 1 ? '' : datum.label"
        if self.log:
            axis |= self._build_log_ticks()
        if self.linear_threshold:
            scale |= {"type": "symlog", "constant": self.linear_threshold}
        return build_channel(field, "quantitative", title=self.title, scale=scale, axis=axis)

    def _build_log_ticks(self) -> Spec:
        decades = np.logspace(-12, 15, 28)
        upper_limit = self.limits[1] if self.limits else math.inf
        ticks = decades[(decades > 2 * self.linear_threshold) & (decades <= upper_limit)].tolist()
        if self.linear_threshold:
            ticks.insert(0, 0)
        return {"values": ticks, "tickCount": len(decades)}


def to_axis(axis: Axis | str) -> Axis:
    return Axis(axis) if isinstance(axis, str) else axis
