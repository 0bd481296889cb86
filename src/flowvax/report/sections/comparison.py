"""The sections on the result of `compare`."""

from collections.abc import Mapping, Sequence
from copy import replace
from datetime import datetime

import numpy as np
import polars.selectors as cs

from flowvax.behavior.units import format_count
from flowvax.comparison.results import Comparison, ModelSummary, PairedDifference
from flowvax.report import charts
from flowvax.report.blocks import (
    Block,
    Chart,
    Definition,
    DefinitionList,
    HtmlOnly,
    Notes,
    Section,
    Table,
)
from flowvax.report.charts import Axis
from flowvax.report.formatting import format_budget_percent, format_percent
from flowvax.report.sections.common import RECALL_AXIS, build_settings_table
from flowvax.schema.records import to_builtins

_FALSE_ALARM_AXIS = Axis("False-alarm rate", percent=True)
_SECONDS_BY_UNIT = {"Days": 86_400, "Hours": 3_600, "Minutes": 60, "Seconds": 1}
_MAX_TERMINAL_FAMILIES = 20


def build_comparison_sections(comparison: Comparison) -> list[Section]:
    """Return the summary, the differences, the breakdowns, any failures, and the settings."""
    sections = [Section("Comparison", [comparison.describe_protocol(), Notes(comparison.notes)])]
    if comparison.summary:
        sections = [_build_summary_section(comparison)]
        if comparison.differences:
            sections.append(_build_difference_section(comparison))
        sections.append(_build_breakdown_section(comparison))
    if comparison.failures:
        sections.append(_build_failure_section(comparison))
    return [*sections, _build_settings_section(comparison)]


def _build_summary_section(comparison: Comparison) -> Section:
    summary = comparison.summary
    config = comparison.config
    header, *rows = comparison.format_summary_cells()
    captions = []
    if config.evasion:
        captions.append("Under evasion is the recall after a black-box search for variants.")
    if config.poisoning:
        captions.append(
            "Poisoned is the recall and the false alarms after training with "
            f"{100 * config.poisoning_rate:.3g}% of the attacks labelled benign."
        )
    if config.recalibrate:
        captions.append(
            "Recalibrated is the recall and the false alarms with a threshold from half of the "
            "benign test rows."
        )
    optional_table = Table(
        (header[0], *header[3:]), [(row[0], *row[3:]) for row in rows], caption=" ".join(captions)
    )
    recalls: dict[str, dict[str, float | None]] = {
        "Clean": {each.model: each.recall for each in summary}
    }
    if config.evasion:
        recalls["Under evasion"] = {each.model: each.evasion_recall for each in summary}
    if config.poisoning:
        recalls["Poisoned"] = {each.model: each.poisoned_recall for each in summary}
    budget = format_budget_percent(config.training.false_alarms)
    blocks: list[Block] = [
        comparison.describe_protocol(),
        Table(header[:3], [row[:3] for row in rows]),
        *([optional_table] if len(header) > 3 else []),
        _build_metric_table(summary, budget),
        Notes(comparison.notes),
        charts.bar_chart(
            "Recall",
            recalls,
            Axis("Recall", percent=True),
            intervals={"Clean": {each.model: each.recall_interval for each in summary}},
        ),
        charts.bar_chart(
            "False alarms",
            {"Clean": {each.model: each.false_alarm_rate for each in summary}},
            _FALSE_ALARM_AXIS,
            caption=f"The budget is {budget}.",
            intervals={"Clean": {each.model: each.false_alarm_interval for each in summary}},
        ),
        charts.build_line_chart(
            "Recall at each false-alarm rate",
            {each.model: (dict(each.curve), dict(each.curve).values()) for each in summary},
            Axis("False-alarm rate", percent=True, log=True),
            RECALL_AXIS,
            caption="Each threshold is chosen on the test rows, so this compares only the ranking.",
        ),
    ]
    return Section("Comparison", blocks)


def _build_metric_table(summary: Sequence[ModelSummary], budget: str) -> Table:
    keys_by_name = {
        "Matched recall": "matched_recall",
        "Accuracy": "accuracy",
        "F1": "f1",
        "ROC AUC": "roc_auc",
        "PR AUC": "pr_auc",
    }
    if any(each.area_under_time is not None for each in summary):
        keys_by_name["AUT"] = "area_under_time"
    rows = [
        (each.model, *(format_percent(getattr(each, key)) for key in keys_by_name.values()))
        for each in summary
    ]
    caption = (
        f"Matched recall is at the threshold that gives {budget} false alarms on the test rows."
    )
    return Table(("Model", *keys_by_name), rows, caption=caption)


def _build_difference_section(comparison: Comparison) -> Section:
    rows = [
        (
            f"{each.model} - {each.other}",
            _format_difference(each.recall),
            _format_difference(each.false_alarm_rate),
        )
        for each in comparison.differences
    ]
    table = Table(
        ("Points", "Recall", "False alarms"),
        rows,
        caption="Models are paired by seed and by test row. Each 95% interval covers the noise of "
        "both, and is not adjusted for the number of pairs.",
    )
    return Section("Differences", [table, *(each.conclusion for each in comparison.differences)])


def _format_difference(difference: PairedDifference) -> str:
    text = f"{100 * difference.value:+.2f}"
    if difference.interval is None:
        return text
    low, high = difference.interval
    return f"{text} ({100 * low:+.2f} to {100 * high:+.2f})"


def _build_breakdown_section(comparison: Comparison) -> Section:
    summary = comparison.summary
    blocks: list[Block] = []
    if comparison.config.protocol == "temporal":
        blocks += _build_time_charts(summary)
    if comparison.config.protocol == "cross-dataset" and len(summary[0].split_recalls) > 1:
        recalls = {each.model: each.split_recalls for each in summary}
        blocks.append(_build_recall_heatmap("Recall by test set", "Test set", recalls))
    recalls = {each.model: each.family_recalls for each in summary}
    blocks.append(_build_recall_heatmap("Recall by family", "Family", recalls))
    return Section("Breakdown", blocks)


def _build_recall_heatmap(
    title: str, row_title: str, recalls_by_model: Mapping[str, Mapping[str, float]]
) -> Chart:
    keys = list(dict.fromkeys(key for recalls in recalls_by_model.values() for key in recalls))
    values = [[recalls.get(key) for recalls in recalls_by_model.values()] for key in keys]
    table = Table(
        (row_title, *recalls_by_model),
        [(key, *map(format_percent, row)) for key, row in zip(keys, values, strict=True)],
        title=title,
        max_terminal_rows=_MAX_TERMINAL_FAMILIES,
    )
    chart = charts.build_heatmap(
        title, np.array(values, float), keys, list(recalls_by_model), percent=True
    )
    return replace(chart, text_alternative=table)


def _build_time_charts(summary: Sequence[ModelSummary]) -> list[Chart]:
    starts = [period.start for period in summary[0].periods]
    times = [datetime.fromisoformat(start) for start in starts]
    seconds = [(time - times[0]).total_seconds() for time in times]
    unit = next(
        (name for name, size in _SECONDS_BY_UNIT.items() if seconds[-1] >= 3 * size), "Seconds"
    )
    offsets = [value / _SECONDS_BY_UNIT[unit] for value in seconds]
    x_axis = Axis(f"{unit} after {starts[0]}")
    time_charts = []
    for title, key, y_axis in (
        ("Recall over time", "recall", RECALL_AXIS),
        ("False alarms over time", "false_alarm_rate", _FALSE_ALARM_AXIS),
    ):
        rates = {each.model: [getattr(period, key) for period in each.periods] for each in summary}
        rows = [
            (start, *map(format_percent, period_rates))
            for start, *period_rates in zip(starts, *rates.values(), strict=True)
        ]
        series = {name: (offsets, values) for name, values in rates.items()}
        chart = charts.build_line_chart(title, series, x_axis, y_axis)
        table = Table(("From", *rates), rows, title=title)
        time_charts.append(replace(chart, text_alternative=table))
    return time_charts


def _build_failure_section(comparison: Comparison) -> Section:
    failure_counts: dict[tuple[str, str], int] = {}
    for failure in comparison.failures:
        key = (failure.model, failure.error)
        failure_counts[key] = failure_counts.get(key, 0) + (failure.seed is not None)
    definitions = [
        Definition(
            model,
            f"failed in {format_count(count, 'fit')}" if count else "could not be created",
            details=[error],
            tone="bad",
        )
        for (model, error), count in failure_counts.items()
    ]
    return Section("Failures", [DefinitionList(definitions)])


def _build_settings_section(comparison: Comparison) -> Section:
    dataset_rows = [
        (each.name, each.format, each.row_count, len(each.features), each.digest)
        for each in comparison.datasets
    ]
    file_digests = {
        path: digest for each in comparison.datasets for path, digest in each.files.items()
    }
    frame = comparison.to_frame().with_columns(cs.float().round_sig_figs(4))
    blocks: list[Block] = [
        Table(
            ("Data", "Format", "Rows", "Features", "Digest of the rows"),
            dataset_rows,
            left_aligned=(0, 1, 4),
        ),
        build_settings_table("Settings", to_builtins(comparison.config)),
        *(
            build_settings_table(f"{each.name}: {each.source} ({each.kind})", each.parameters)
            for each in comparison.models
        ),
        *([build_settings_table("SHA-256 of each file", file_digests)] if file_digests else []),
        build_settings_table("Versions", comparison.versions),
        HtmlOnly(
            Table(frame.columns, frame.rows(), left_aligned=(0, 2), title="Runs", collapsed=True)
        ),
    ]
    return Section("Models and settings", blocks, html_only=True)
