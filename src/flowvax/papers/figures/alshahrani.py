"""The report blocks for Alshahrani et al. 2022."""

import numpy as np
import polars as pl

from flowvax.papers.alshahrani import TREE
from flowvax.papers.cicids import GROUPS
from flowvax.papers.figures.common import (
    build_comparison_metrics,
    build_table,
    build_topic_chart,
    get_result,
    group_mean_series,
    group_series,
)
from flowvax.papers.gan_progress import REAL_ROWS_STEP
from flowvax.papers.results import PAPER_PROTOCOL, Reproduction
from flowvax.report.blocks import Block, Section, Table
from flowvax.report.charts import (
    Axis,
    bar_chart,
    build_heatmap,
    build_line_chart,
    build_scatter_chart,
)

_MEASURES = ("accuracy", "precision", "recall", "F1")


def build_headline_blocks(reproduction: Reproduction) -> list[Block]:
    evasion = get_result(reproduction, "Evasion, accuracy", f"{TREE}, with generated rows")
    poisoning = get_result(
        reproduction, "Poisoning, test rows, accuracy", f"{TREE}, labels flipped"
    )
    return [
        build_comparison_metrics(evasion, "the tree's accuracy under evasion"),
        build_comparison_metrics(poisoning, "the tree's test accuracy when poisoned"),
    ]


def build_summary_tables(reproduction: Reproduction) -> list[Table]:
    return [build_table(reproduction.tables["groups"], "The seven groups")]


def build_chart_sections(reproduction: Reproduction) -> list[Section]:
    return [
        Section("The GAN", _build_gan_blocks(reproduction)),
        Section("Real and generated rows over training", _build_snapshot_blocks(reproduction)),
        Section("Evasion", _build_evasion_blocks(reproduction)),
        Section("Poisoning", _build_poisoning_blocks(reproduction)),
    ]


def _build_gan_blocks(reproduction: Reproduction) -> list[Block]:
    tables = reproduction.tables
    history = tables["training"].with_columns(run=pl.format("{}, seed {}", "GAN", "seed"))
    group_fractions = group_mean_series(tables["generated"], by="rows", x="group", y="share")
    distances = tables["distance"]
    return [
        build_line_chart(
            "Training accuracy",
            group_mean_series(history, by="run", x="step", y="accuracy"),
            x="Step",
            y=Axis("The discriminator's accuracy", percent=True),
            caption="The paper reads this as the GAN's success. It is how often generated rows "
            "are found out, so 50% is best.",
        ),
        build_line_chart(
            "Distance from the real rows",
            {"generated": (distances["step"], distances["distance"])},
            x="Step",
            y="Mean gap between quantiles",
            caption="For the dense GAN, over the scaled columns, in standard deviations.",
        ),
        bar_chart(
            "The groups that each GAN makes",
            {
                origin: dict(zip(groups, fractions, strict=True))
                for origin, (groups, fractions) in group_fractions.items()
            },
            Axis("Fraction of rows", percent=True),
        ),
        build_topic_chart(reproduction, "Rows that are possible flows", "Fraction of rows"),
    ]


def _build_snapshot_blocks(reproduction: Reproduction) -> list[Block]:
    points_by_step = group_series(reproduction.tables["snapshots"], by="step", x="x", y="y")
    real_points = points_by_step.pop(str(REAL_ROWS_STEP))
    charts = [
        build_scatter_chart(
            f"After {int(step):,} steps",
            {"real": real_points, "generated": generated_points},
            x="First component",
            y="Second component",
        )
        for step, generated_points in points_by_step.items()
    ]
    return [
        "The dense GAN's rows, on the two principal components of the real rows that it "
        "learns from.",
        *charts,
    ]


def _build_evasion_blocks(reproduction: Reproduction) -> list[Block]:
    scores = reproduction.tables["scores"].filter(experiment="Evasion")
    return [
        build_topic_chart(reproduction, "Evasion, accuracy", "Accuracy"),
        build_topic_chart(reproduction, "Evasion, called benign", "Fraction of rows"),
        *_build_confusion_charts(scores.filter(rows="with generated rows"), reproduction.seeds[0]),
        _build_measure_table(scores.drop("experiment")),
    ]


def _build_poisoning_blocks(reproduction: Reproduction) -> list[Block]:
    scores = reproduction.tables["scores"].filter(pl.col("experiment").str.starts_with("Poisoning"))
    poisoned_test_scores = scores.filter(experiment="Poisoning, test rows", rows="labels flipped")
    return [
        build_topic_chart(reproduction, "Poisoning, training rows, accuracy", "Accuracy"),
        build_topic_chart(reproduction, "Poisoning, test rows, accuracy", "Accuracy"),
        *_build_confusion_charts(poisoned_test_scores, reproduction.seeds[0]),
        _build_measure_table(scores),
    ]


def _build_confusion_charts(scores: pl.DataFrame, seed: int) -> list[Block]:
    return [
        build_heatmap(
            f"{row['model'].capitalize()}, {row['rows']}",
            np.reshape(row["confusion"], (len(GROUPS), len(GROUPS))),
            rows=GROUPS,
            columns=GROUPS,
            x="Prediction",
            y="Label",
            caption="Under the paper's protocol.",
            normalize_rows=True,
        )
        for row in scores.filter(protocol=PAPER_PROTOCOL, seed=seed).iter_rows(named=True)
    ]


def _build_measure_table(scores: pl.DataFrame) -> Table:
    keys = [name for name in ("protocol", "experiment", "model", "rows") if name in scores]
    means = scores.group_by(keys, maintain_order=True).agg(pl.col(_MEASURES).mean())
    caption = "Precision, recall and F1 are means over the groups."
    return build_table(means, "Every measure", caption, collapsed=True)
