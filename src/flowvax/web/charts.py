"""The geometry of a bar chart, in percent of its area, so it fits any width without a script."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from flowvax.report.finding_charts import CountPlot, list_time_ticks

_MAX_VALUE_TICKS = 6
_MAX_COUNT_TICKS = 4
_YEAR_SECONDS = 365 * 86_400
_MIN_BAR_WIDTH = 0.4  # these two keep a narrow or low bar visible
_MIN_BAR_HEIGHT = 1.5


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    height: float
    tooltip: str


@dataclass(frozen=True)
class Tick:
    """A narrow screen omits a tick that `is_minor`."""

    position: float
    label: str
    is_minor: bool = False


@dataclass(frozen=True)
class ChartLayout:
    """Vertical positions count from the bottom. `reference` marks a limit, such as a budget."""

    plot: CountPlot
    bars: list[Bar]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    reference: Tick | None


def lay_out_chart(plot: CountPlot, reference: tuple[float, str] | None = None) -> ChartLayout:
    """Scale `plot`. `reference` is the count and the label of a horizontal line."""
    start, end = plot.limits
    max_count = max([1, *(each.count for each in plot.bins), reference[0] if reference else 0])
    count_step = max(1, _round_step(max_count / _MAX_COUNT_TICKS))
    count_tick_count = math.ceil(max_count / count_step)
    y_scale = 100 / (count_step * count_tick_count)
    x_scale = 100 / (end - start)
    bars = []
    for each in plot.bins:
        if not each.count:
            continue
        width = max((each.high - each.low) * x_scale, _MIN_BAR_WIDTH)
        x = min(max((each.low - start) * x_scale, 0), 100 - width)
        bars.append(Bar(x, width, max(each.count * y_scale, _MIN_BAR_HEIGHT), each.tooltip))
    counts = (index * count_step for index in range(count_tick_count + 1))
    return ChartLayout(
        plot,
        bars,
        _list_time_ticks(start, end) if plot.is_timeline else _list_value_ticks(end),
        [Tick(count * y_scale, _abbreviate_number(count)) for count in counts],
        Tick(reference[0] * y_scale, reference[1]) if reference else None,
    )


def _round_step(min_step: float) -> float:
    """Return the smallest step of 1, 2 or 5 times a power of ten that is at least `min_step`."""
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)


def _list_value_ticks(limit: float) -> list[Tick]:
    step = _round_step(limit / _MAX_VALUE_TICKS)
    values = (index * step for index in range(math.floor(limit / step) + 1))
    return [Tick(100 * value / limit, _abbreviate_number(value)) for value in values]


def _list_time_ticks(start: float, end: float) -> list[Tick]:
    """Odd multiples of the step are minor, so that midnight, which has the date, is not."""
    times = list_time_ticks(start, end)
    step = times[1] - times[0] if len(times) > 1 else 0
    return [
        Tick(
            position=100 * (seconds - start) / (end - start),
            label=_format_time_label(datetime.fromtimestamp(seconds, UTC), end - start),
            is_minor=bool(step and seconds // step % 2),
        )
        for seconds in times
    ]


def _format_time_label(time: datetime, span_seconds: float) -> str:
    if span_seconds > _YEAR_SECONDS:
        return f"{time:%b %Y}"
    if time.second:
        return f"{time:%H:%M:%S}"
    return f"{time:%H:%M}" if time.hour or time.minute else f"{time:%b} {time.day}"


def _abbreviate_number(value: float) -> str:
    for suffix, size in (("M", 10**6), ("k", 10**3)):
        if value >= 10 * size:
            return f"{value / size:,g}{suffix}"
    return f"{value:,g}"
