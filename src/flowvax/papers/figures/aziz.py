"""The report blocks for Aziz et al. 2012."""

import polars as pl

from flowvax.papers.aziz import (
    BASELINE_ACCURACY_TOPIC,
    GRID_ACCURACY_TOPIC,
    MINKOWSKI_P_BY_DISTANCE,
    PUBLISHED_FEATURES,
)
from flowvax.papers.figures.common import (
    SEED_LABEL,
    build_table,
    build_topic_chart,
    get_topic_results,
    group_mean_series,
)
from flowvax.papers.results import Reproduction
from flowvax.report.blocks import Block, Metric, MetricGroup, Section, SvgImage, Table
from flowvax.report.charts import Axis, build_line_chart
from flowvax.report.formatting import format_percent

_GRID_PARAMETERS = ("population", "generations", "variability", "threshold")
_RATE_COLUMNS = ("true positives", "false negatives", "true negatives", "false positives")
_ACCURACY_AXIS = Axis("Accuracy", percent=True)


def build_headline_blocks(reproduction: Reproduction) -> list[Block]:
    results = get_topic_results(reproduction, GRID_ACCURACY_TOPIC)
    control = results["Minkowski, no evolution"]
    prototypes = results["Minkowski, self prototypes"]
    boxes = results["Minkowski, non-self boxes"]
    metrics = [
        Metric("The paper", format_percent(control.paper), "mean accuracy, Minkowski"),
        Metric("No evolution", format_percent(control.ours), "random normal rows as detectors"),
        Metric("Evolved as self", format_percent(prototypes.ours), "the paper's fitness"),
        Metric("Evolved as non-self", format_percent(boxes.ours), "the paper's fitness"),
    ]
    return [MetricGroup(metrics)]


def build_summary_tables(reproduction: Reproduction) -> list[Table]:
    mean_rates = (
        reproduction.tables["grid"]
        .group_by("reading", "distance", maintain_order=True)
        .agg(pl.col(_RATE_COLUMNS).mean())
    )
    features_by_seed = (
        reproduction.tables["selection"]
        .with_columns(SEED_LABEL)
        .group_by("seed", maintain_order=True)
        .agg(pl.col("feature").str.join(", "))
    )
    return [
        build_table(mean_rates, "Mean rates over the grid"),
        Table(
            columns=("Chosen by", "Features, in order"),
            rows=[("the paper", ", ".join(PUBLISHED_FEATURES)), *features_by_seed.iter_rows()],
            left_aligned=(0, 1),
            title="Selected features",
        ),
        build_table(reproduction.tables["rules"], "The lattice's rules for an attack"),
    ]


def build_chart_sections(reproduction: Reproduction) -> list[Section]:
    grid = reproduction.tables["grid"]
    overview_charts = [
        build_topic_chart(reproduction, GRID_ACCURACY_TOPIC, "Accuracy"),
        build_topic_chart(reproduction, BASELINE_ACCURACY_TOPIC, "Accuracy"),
    ]
    accuracy_charts = [
        _build_accuracy_chart(grid, distance, parameter)
        for parameter in _GRID_PARAMETERS
        for distance in MINKOWSKI_P_BY_DISTANCE
    ]
    return [
        Section("Against the baselines", overview_charts),
        Section("Accuracy over the grid", accuracy_charts),
        Section("Maximum accuracy", _build_maximum_blocks(grid)),
        Section("True and false positives", _build_rate_blocks(grid)),
        Section("Selected features", _build_selection_blocks(reproduction)),
    ]


def _build_accuracy_chart(
    grid: pl.DataFrame, distance: str, parameter: str, relation: str = "by"
) -> Block:
    return build_line_chart(
        f"{distance}, {relation} {parameter}",
        group_mean_series(grid.filter(distance=distance), by="reading", x=parameter, y="accuracy"),
        x=parameter.capitalize(),
        y=_ACCURACY_AXIS,
        caption="Two of the readings do not use it." if parameter == "variability" else "",
    )


def _build_maximum_blocks(grid: pl.DataFrame) -> list[Block]:
    """Return the charts of the paper's Figures 4 to 7."""
    charts = []
    for parameter in ("threshold", "variability"):
        maxima = grid.group_by("reading", "distance", "seed", parameter, maintain_order=True).agg(
            pl.col("accuracy").max()
        )
        charts += [
            _build_accuracy_chart(maxima, distance, parameter, "maximum by")
            for distance in MINKOWSKI_P_BY_DISTANCE
        ]
    return [
        "As in the paper's Figures 4 to 7, each point is the highest accuracy over the other "
        "settings, here averaged over the seeds. The test file chooses it, so it is optimistic.",
        *charts,
    ]


def _build_rate_blocks(grid: pl.DataFrame) -> list[Block]:
    minkowski_rows = grid.filter(distance="Minkowski")
    charts = [
        build_line_chart(
            f"{rate.capitalize()}, by {parameter}",
            group_mean_series(minkowski_rows, by="reading", x=parameter, y=rate),
            x=parameter.capitalize(),
            y=Axis("Rate", percent=True),
        )
        for parameter in ("population", "variability", "threshold")
        for rate in ("true positives", "false positives")
    ]
    return [
        "These are for the Minkowski distance, averaged over the other settings. False negatives "
        "are what true positives leave, and true negatives what false positives leave.",
        *charts,
    ]


def _build_selection_blocks(reproduction: Reproduction) -> list[Block]:
    steps = reproduction.tables["selection"].with_columns(SEED_LABEL)
    return [
        build_line_chart(
            "Forward selection",
            group_mean_series(steps, by="seed", x="step", y="accuracy"),
            x=Axis("Features", integer_ticks=True),
            y=_ACCURACY_AXIS,
            caption="Ten-fold accuracy of a naive Bayes tree on balanced rows.",
        ),
        SvgImage(
            "The concept lattice of the paper's six features",
            reproduction.drawings["lattice"],
            "Each feature is cut at the threshold that best parts attacks from normal rows.",
        ),
    ]
