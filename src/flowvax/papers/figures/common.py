"""Conversion of a reproduction's results and tables to report blocks."""

from typing import Any

import polars as pl

from flowvax.papers.results import Reproduction, Result
from flowvax.report.blocks import Chart, Metric, MetricGroup, Table
from flowvax.report.charts import Axis, bar_chart
from flowvax.report.formatting import capitalize_first, format_percent

type SeriesByName = dict[str, tuple[pl.Series, pl.Series]]

SEED_LABEL = pl.format("seed {}", "seed").alias("seed")


def format_with_spread(mean: float | None, spread: tuple[float, float] | None) -> str:
    """Format `mean` as a percentage, followed by `spread` unless its ends round to equal values."""
    text = format_percent(mean)
    if spread is None:
        return text
    low, high = (format_percent(bound).removesuffix("%") for bound in spread)
    return text if low == high else f"{text} ({low} to {high})"


def get_result(reproduction: Reproduction, topic: str, measure: str) -> Result:
    return get_topic_results(reproduction, topic)[measure]


def get_topic_results(reproduction: Reproduction, topic: str) -> dict[str, Result]:
    """Return the results of `topic`, by measure."""
    return {result.measure: result for result in reproduction.results if result.topic == topic}


def build_comparison_metrics(result: Result, description: str) -> MetricGroup:
    """Show the paper's value, ours and the leak-free one as headline numbers."""
    values = {
        "The paper": result.paper,
        "Ours, its protocol": result.ours,
        "Ours, leak-free": result.leak_free,
    }
    return MetricGroup(
        [
            Metric(name, format_percent(value), description)
            for name, value in values.items()
            if value is not None
        ]
    )


def build_comparison_chart(title: str, results: dict[str, Result], axis_title: str) -> Chart:
    """Draw the paper's value and ours for each label in `results`, with the range over seeds."""
    values: dict[str, dict[str, Any]] = {
        "paper": {label: result.paper for label, result in results.items()},
        "ours": {label: result.ours for label, result in results.items()},
        "leak-free": {label: result.leak_free for label, result in results.items()},
    }
    intervals: dict[str, dict[str, Any]] = {
        "ours": {label: result.spread for label, result in results.items()},
        "leak-free": {label: result.leak_free_spread for label, result in results.items()},
    }
    axis = Axis(axis_title, percent=True, limits=(0, 1))
    return bar_chart(title, values, axis, intervals=intervals)


def build_topic_chart(reproduction: Reproduction, topic: str, axis_title: str) -> Chart:
    return build_comparison_chart(topic, get_topic_results(reproduction, topic), axis_title)


def group_series(rows: pl.DataFrame, by: str, x: str, y: str) -> SeriesByName:
    """Return the columns `x` and `y` for each value of the column `by`."""
    return {
        str(name): (group[x], group[y]) for (name,), group in rows.group_by(by, maintain_order=True)
    }


def group_mean_series(rows: pl.DataFrame, by: str, x: str, y: str) -> SeriesByName:
    """Like `group_series`, with the mean of `y` for each distinct `x`."""
    means = rows.group_by(by, x, maintain_order=True).agg(pl.col(y).mean())
    return group_series(means, by, x, y)


def build_table(
    rows: pl.DataFrame, title: str, caption: str = "", collapsed: bool = False
) -> Table:
    """Convert `rows` to a table, with floats as percentages and text aligned left."""
    return Table(
        columns=[capitalize_first(name) for name in rows.columns],
        rows=[
            [format_percent(cell) if isinstance(cell, float) else cell for cell in row]
            for row in rows.iter_rows()
        ],
        left_aligned=[index for index, dtype in enumerate(rows.dtypes) if dtype == pl.String],
        title=title,
        caption=caption,
        collapsed=collapsed,
    )
