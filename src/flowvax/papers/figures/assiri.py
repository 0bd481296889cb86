"""The report blocks for Assiri 2021."""

import numpy as np
import polars as pl

from flowvax.papers.assiri import CONFUSION_CELLS, PUBLISHED_FOREST, SEARCHED_FOREST
from flowvax.papers.figures.common import (
    SEED_LABEL,
    build_comparison_metrics,
    build_table,
    build_topic_chart,
    get_result,
    group_mean_series,
)
from flowvax.papers.results import Reproduction
from flowvax.report.blocks import Block, Section, Table
from flowvax.report.charts import Axis, build_heatmap, build_line_chart

_CLASS_NAMES = ("normal", "attack")
_CELL_TITLES = {"tn": "normal, passed", "fp": "false alarms", "fn": "missed", "tp": "caught"}
_PLOTTED_MODELS = [PUBLISHED_FOREST, SEARCHED_FOREST, "default forest"]


def build_headline_blocks(reproduction: Reproduction) -> list[Block]:
    return [
        build_comparison_metrics(
            get_result(reproduction, f"{name}, accuracy", PUBLISHED_FOREST), f"accuracy on {name}"
        )
        for name in _get_data_set_names(reproduction)
    ]


def build_summary_tables(reproduction: Reproduction) -> list[Table]:
    seed = reproduction.seeds[0]
    confusion = (
        reproduction.tables["confusion"]
        .filter(model=PUBLISHED_FOREST, seed=seed)
        .select("data", "test", *CONFUSION_CELLS)
        .rename(_CELL_TITLES)
    )
    return [
        build_table(reproduction.tables["genomes"], "What our search chose"),
        build_table(confusion, f"Confusion matrices of {PUBLISHED_FOREST}, seed {seed}"),
    ]


def build_chart_sections(reproduction: Reproduction) -> list[Section]:
    return [
        Section(name, _build_data_set_charts(reproduction, name))
        for name in _get_data_set_names(reproduction)
    ]


def _get_data_set_names(reproduction: Reproduction) -> list[str]:
    return reproduction.tables["genomes"]["data"].unique(maintain_order=True).to_list()


def _build_data_set_charts(reproduction: Reproduction, data_set_name: str) -> list[Block]:
    search = reproduction.tables["search"].filter(data=data_set_name).with_columns(SEED_LABEL)
    search_chart = build_line_chart(
        "The search",
        group_mean_series(search, by="seed", x="generation", y="best_fitness"),
        x=Axis("Generation", integer_ticks=True),
        y=Axis("Best out-of-fold accuracy", percent=True),
    )
    confusion = reproduction.tables["confusion"].filter(
        pl.col("model").is_in(_PLOTTED_MODELS), data=data_set_name, seed=reproduction.seeds[0]
    )
    confusion_charts = [
        build_heatmap(
            f"{row['model'].capitalize()}, on {row['test']}",
            np.reshape([row[cell] for cell in CONFUSION_CELLS], (2, 2)),
            rows=_CLASS_NAMES,
            columns=_CLASS_NAMES,
            x="Prediction",
            y="Label",
            normalize_rows=True,
        )
        for row in confusion.iter_rows(named=True)
    ]
    accuracy_chart = build_topic_chart(reproduction, f"{data_set_name}, accuracy", "Accuracy")
    return [accuracy_chart, search_chart, *confusion_charts]
