"""The report blocks for Yilmaz et al. 2019."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.papers.curves import PRECISION_RECALL_CURVE, ROC_CURVE
from flowvax.papers.figures.common import (
    build_comparison_chart,
    build_comparison_metrics,
    build_table,
    get_result,
    get_topic_results,
    group_mean_series,
    group_series,
)
from flowvax.papers.results import Reproduction
from flowvax.papers.yilmaz import CONTROL_CONDITIONS, GAN_BALANCED, UNBALANCED
from flowvax.report.blocks import Block, Section, Table
from flowvax.report.charts import Axis, build_histogram, build_line_chart
from flowvax.report.formatting import capitalize_first

_AXIS_TITLES_BY_CURVE = {
    ROC_CURVE: ("False positive rate", "True positive rate"),
    PRECISION_RECALL_CURVE: ("Recall", "Precision"),
}
_RUN_LABEL = pl.format("{}, {}", "protocol", "way").alias("run")


def build_headline_blocks(reproduction: Reproduction) -> list[Block]:
    return [
        build_comparison_metrics(
            get_result(reproduction, attack_type, f"F1, {GAN_BALANCED}"),
            f"F1 on {attack_type}, balanced",
        )
        for attack_type in _get_attack_types(reproduction)
    ]


def build_summary_tables(reproduction: Reproduction) -> list[Table]:
    areas = (
        reproduction.tables["scores"]
        .filter(pl.col("size").is_null())
        .group_by("attack", "protocol", "way", maintain_order=True)
        .agg(pl.col("ROC area", "PR area").mean())
    )
    return [
        build_table(areas, "Areas under the curves"),
        build_table(reproduction.tables["sets"], "Real rows"),
    ]


def build_chart_sections(reproduction: Reproduction) -> list[Section]:
    attack_sections = [
        Section(attack_type, _build_attack_charts(reproduction, attack_type))
        for attack_type in _get_attack_types(reproduction)
    ]
    return [
        *attack_sections,
        Section("More rows", _build_sweep_charts(reproduction)),
        Section("The features, scaled from 0 to 1", _build_feature_histograms(reproduction)),
    ]


def _get_attack_types(reproduction: Reproduction) -> list[str]:
    return reproduction.tables["scores"]["attack"].unique(maintain_order=True).to_list()


def _build_attack_charts(reproduction: Reproduction, attack_type: str) -> list[Block]:
    points = (
        reproduction.tables["curves"]
        .filter(~pl.col("way").is_in(CONTROL_CONDITIONS), attack=attack_type)
        .with_columns(_RUN_LABEL)
    )
    curve_charts = [
        build_line_chart(
            f"{capitalize_first(curve)} curves",
            group_series(points.filter(curve=curve), by="run", x="x", y="y"),
            x=Axis(x_title, percent=True, limits=(0, 1)),
            y=Axis(y_title, percent=True, limits=(0, 1)),
            caption=f"For seed {reproduction.seeds[0]}.",
        )
        for curve, (x_title, y_title) in _AXIS_TITLES_BY_CURVE.items()
    ]
    results = get_topic_results(reproduction, attack_type)
    f1_results = {
        condition: results[f"F1, {condition}"]
        for condition in (UNBALANCED, GAN_BALANCED, *CONTROL_CONDITIONS)
        if f"F1, {condition}" in results
    }
    return [*curve_charts, build_comparison_chart("F1", f1_results, "F1")]


def _build_sweep_charts(reproduction: Reproduction) -> list[Block]:
    scores = reproduction.tables["scores"].drop_nulls("size").with_columns(_RUN_LABEL)
    return [
        build_line_chart(
            f"{capitalize_first(measure)} by size",
            group_mean_series(scores, by="run", x="size", y=measure),
            x=Axis("Rows", log=True),
            y=Axis(measure, percent=True),
        )
        for measure in ("F1", "accuracy")
    ]


def _build_feature_histograms(reproduction: Reproduction) -> list[Block]:
    histograms = reproduction.tables["histograms"]
    return [
        build_histogram(
            str(feature).capitalize(),
            {
                class_name: _expand_bin_counts(counts)
                for class_name, counts in group["rows", "counts"].iter_rows()
            },
            Axis("Scaled value", limits=(0, 1)),
            bins=len(group["counts"][0]),
        )
        for (feature,), group in histograms.group_by("feature", maintain_order=True)
    ]


def _expand_bin_counts(counts: list[int]) -> NDArray:
    """Return values in [0, 1] whose histogram is `counts`, since the chart takes samples."""
    return np.repeat(np.linspace(0, 1, len(counts)), counts)
