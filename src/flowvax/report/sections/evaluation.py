"""The sections of an evaluation: threshold curves, metrics, recall by family, and drift."""

import math
from collections.abc import Callable
from copy import replace

from flowvax.report import charts
from flowvax.report.blocks import (
    Block,
    Chart,
    HtmlOnly,
    Metric,
    Section,
    Slider,
    SliderStep,
    Table,
)
from flowvax.report.charts import Axis
from flowvax.report.formatting import format_budget_percent, format_estimate, format_percent
from flowvax.report.sections.common import MAX_BARS, MAX_TERMINAL_FAMILIES, RECALL_AXIS, take_first
lazy from flowvax.evaluation.results import Evaluation, GroupRecall

_MAX_HEATMAP_FAMILIES = 10
_MAX_TABLE_ROWS = 500


def build_evaluation_sections(
    evaluation: Evaluation, *, title: str = "Measures", summary: str = ""
) -> list[Section]:
    """Build the sections of the result of `Model.evaluate`.

    `title` is the heading of the section of metrics, and `summary` is its first paragraph, by
    default `describe_evaluation(evaluation)`.
    """
    attack_count, benign_count = count_classes(evaluation)
    sections = []
    if attack_count and benign_count:
        sections.append(_build_threshold_section(evaluation))
    summary = summary or describe_evaluation(evaluation)
    if attack_count:
        metric_table = _build_metric_table(evaluation)
        confusion_matrix = _build_confusion_matrix(evaluation)
        sections.append(Section(title, [summary, metric_table, confusion_matrix]))
        sections.append(_build_family_section(evaluation))
    else:
        sections.append(Section(title, [summary]))
    if evaluation.without_training_rows:
        sections.append(_build_overlap_section(evaluation.without_training_rows))
    if evaluation.drift:
        sections.append(_build_drift_section(evaluation.drift))
    return sections


def describe_evaluation(evaluation: Evaluation) -> str:
    """State the recall and the false-alarm rate, where the rows define them."""
    attack_count, benign_count = count_classes(evaluation)
    sentences = []
    if attack_count:
        recall = format_percent(evaluation.recall)
        sentences.append(f"Caught {recall} of {attack_count:,} attack flows.")
    if benign_count:
        sentences.append(
            f"False alarms on {format_percent(evaluation.false_alarm_rate)} of {benign_count:,} "
            f"benign flows; the budget is {format_budget_percent(evaluation.budget)}."
        )
    if evaluation.unknown_rows:
        sentences.append(f"{evaluation.unknown_rows:,} flows with an unknown label are left out.")
    if evaluation.training_rows == evaluation.rows:
        sentences.append("Every flow was also in training, so these figures test nothing new.")
    elif evaluation.training_rows:
        fraction = format_percent(evaluation.training_rows / evaluation.rows)
        sentences.append(f"{evaluation.training_rows:,} flows ({fraction}) were also in training.")
    return " ".join(sentences)


def count_classes(evaluation: Evaluation) -> tuple[int, int]:
    """Return the number of attack flows and the number of benign flows."""
    attack_count = evaluation.confusion["true_positives"] + evaluation.confusion["false_negatives"]
    return attack_count, evaluation.rows - attack_count


def build_alert_volume_metric(name: str, rate: float, flows_per_day: float | None) -> Metric:
    """Convert `rate` to alerts a day, or per million flows if `flows_per_day` is unknown."""
    if flows_per_day is None:
        return Metric(f"{name} per million", format_estimate(rate * 1e6), "ordinary flows")
    detail = f"at {format_estimate(flows_per_day)} flows a day"
    return Metric(f"{name} a day", format_estimate(rate * flows_per_day), detail)


def _build_overlap_section(new_rows: Evaluation) -> Section:
    blocks: list[Block] = [describe_evaluation(new_rows)]
    if count_classes(new_rows)[0]:
        blocks.append(_build_metric_table(new_rows))
    return Section("Without the flows that were in training", blocks)


def _build_threshold_section(evaluation: Evaluation) -> Section:
    introduction = (
        "A lower threshold catches more and raises more false alarms. Drag the slider to see the "
        "trade-off on these flows. To change the model's threshold, give `flowvax train` or "
        "`flowvax calibrate` another false-alarm budget."
    )
    return Section("Threshold", [introduction, _build_slider(evaluation)], html_only=True)


def _build_slider(evaluation: Evaluation) -> Slider:
    attack_count, benign_count = count_classes(evaluation)
    curve = evaluation.curve
    # The first step is a threshold above every score, which raises no alert.
    labels = ["above every score", *(f"at a score of {score:.5g}" for score in curve.score)]
    false_alarm_rates = [0.0, *(rate or 0.0 for rate in curve.false_alarm_rate)]
    recalls = [0.0, *(recall or 0.0 for recall in curve.recall)]
    precisions = [curve.precision[0], *curve.precision]

    steps = []
    alert_counts = []
    for label, rate, recall, precision in zip(
        labels, false_alarm_rates, recalls, precisions, strict=True
    ):
        alert_count = round(recall * attack_count + rate * benign_count)
        missed_count = round(attack_count * (1 - recall))
        false_alarm_count = round(benign_count * rate)
        precision_text = format_percent(precision if alert_count else None)
        metrics = [
            Metric("Recall", format_percent(recall), f"{missed_count:,} missed"),
            Metric("False alarms", format_percent(rate), f"{false_alarm_count:,} benign flows"),
            build_alert_volume_metric("False alarms", rate, evaluation.benign_per_day),
            Metric("Precision", precision_text, f"of {alert_count:,} alerts"),
        ]
        steps.append(SliderStep(label, metrics, points=[(rate, recall), (recall, precision)]))
        alert_counts.append(alert_count)

    confusion = evaluation.confusion
    model_index = alert_counts.index(confusion["true_positives"] + confusion["false_positives"])
    steps[model_index] = replace(steps[model_index], label="as the model has it")
    curve_charts = [
        _build_roc_chart(evaluation, false_alarm_rates, recalls),
        _build_precision_recall_chart(evaluation, recalls, precisions),
    ]
    return Slider(
        title="Threshold",
        end_labels=("Fewer alerts", "More alerts"),
        steps=steps,
        initial_index=model_index,
        charts=[charts.add_slider_marker(chart) for chart in curve_charts],
    )


def _build_roc_chart(
    evaluation: Evaluation, false_alarm_rates: list[float], recalls: list[float]
) -> Chart:
    _, benign_count = count_classes(evaluation)
    # The largest power of 10 that is at most the rate of one false alarm.
    min_rate = 10.0 ** -math.ceil(math.log10(benign_count))
    return charts.build_line_chart(
        "ROC curve",
        {"": (false_alarm_rates, recalls)},
        x=Axis(
            "False-alarm rate", percent=True, log=True, limits=(0, 1), linear_threshold=min_rate
        ),
        y=RECALL_AXIS,
        caption=f"Area {evaluation.roc_auc:.4f}. The scale is logarithmic, since only low rates "
        "are usable.",
    )


def _build_precision_recall_chart(
    evaluation: Evaluation, recalls: list[float], precisions: list[float]
) -> Chart:
    attack_count, _ = count_classes(evaluation)
    prevalence = format_percent(attack_count / evaluation.rows)
    return charts.build_line_chart(
        "Precision-recall curve",
        {"": (recalls, precisions)},
        x=RECALL_AXIS,
        y=Axis("Precision", percent=True, limits=(0, 1)),
        caption=f"Area {evaluation.pr_auc:.4f}. Attacks are {prevalence} of these flows; where "
        "they are rarer, precision is lower.",
    )


def _build_metric_table(evaluation: Evaluation) -> Table:
    rows = []

    def add_row(
        title: str,
        key: str,
        value: float | None,
        format_value: Callable[[float], str] = format_percent,
    ) -> None:
        if value is not None:
            interval = " to ".join(map(format_value, evaluation.intervals[key] or ()))
            rows.append((title, format_value(value), interval))

    format_decimal = "{:.4f}".format
    add_row("Recall", "recall", evaluation.recall)
    add_row("False-alarm rate", "false_alarm_rate", evaluation.false_alarm_rate)
    add_row("Precision", "precision", evaluation.precision)
    add_row("Accuracy", "accuracy", evaluation.accuracy)
    add_row("F1", "f1", evaluation.f1)
    add_row("Weighted F1", "weighted_f1", evaluation.weighted_f1)
    # Alone, either of these two equals the overall recall.
    if evaluation.seen_recall is not None and evaluation.unseen_recall is not None:
        add_row("Recall, attack types seen in training", "seen_recall", evaluation.seen_recall)
        add_row("Recall, attack types not seen", "unseen_recall", evaluation.unseen_recall)
    add_row("Family accuracy", "family_accuracy", evaluation.family_accuracy)
    add_row("MCC", "mcc", evaluation.mcc, format_decimal)
    add_row("ROC area", "roc_auc", evaluation.roc_auc, format_decimal)
    add_row("Precision-recall area", "pr_auc", evaluation.pr_auc, format_decimal)
    return Table(
        ("Measure", "Value", "95% interval"),
        rows,
        caption="At the model's threshold. Intervals allow for bursts: the flows of one source in "
        "five minutes, or without times, duplicate rows.",
        narrow=True,
    )


def _build_confusion_matrix(evaluation: Evaluation) -> Chart:
    confusion = evaluation.confusion
    counts_by_label = {
        "Attack": (confusion["true_positives"], confusion["false_negatives"]),
        "Benign": (confusion["false_positives"], confusion["true_negatives"]),
    }
    predictions = ("Alert", "No alert")
    chart = charts.build_heatmap(
        "Confusion matrix",
        list(counts_by_label.values()),
        rows=list(counts_by_label),
        columns=predictions,
        x="Prediction",
        y="Label",
        caption="Flows, shaded by their fraction of the row.",
        normalize_rows=True,
    )
    rows = [(label, *counts) for label, counts in counts_by_label.items()]
    return replace(chart, text_alternative=Table(("", *predictions), rows))


def _build_family_section(evaluation: Evaluation) -> Section:
    families = evaluation.families
    blocks: list[Block] = [_build_recall_chart(families)]
    heatmap = _build_family_heatmap(families)
    if heatmap:
        blocks.append(heatmap)

    seen_families, unseen_families = _split_by_seen(families)
    # Omit the attack types that would only repeat their family's row.
    seen_types, unseen_types = _split_by_seen(
        {name: group for name, group in evaluation.attacks.items() if group != families.get(name)}
    )
    if seen_families:
        blocks.append(_build_recall_table("Families seen in training", seen_families))
    if unseen_families:
        blocks.append(_build_recall_table("Families not seen", unseen_families))
    if seen_types:
        blocks.append(HtmlOnly(_build_recall_table("Attack types seen in training", seen_types)))
    if unseen_types:
        blocks.append(_build_recall_table("Attack types not seen", unseen_types))
    return Section("Attack families", blocks)


def _split_by_seen(
    groups: dict[str, GroupRecall],
) -> tuple[dict[str, GroupRecall], dict[str, GroupRecall]]:
    """Return the groups that were in the training data, and those that were not."""
    seen = {name: group for name, group in groups.items() if group.seen}
    unseen = {name: group for name, group in groups.items() if not group.seen}
    return seen, unseen


def _build_recall_chart(families: dict[str, GroupRecall]) -> Chart:
    seen, unseen = _split_by_seen(take_first(families, MAX_BARS))
    recalls = {}
    intervals = {}
    for series_name, groups in (("Seen in training", seen), ("Not seen in training", unseen)):
        recalls[series_name] = {name: group.recall for name, group in groups.items()}
        intervals[series_name] = {name: group.interval for name, group in groups.items()}
    caption = "Lines are 95% intervals."
    if len(families) > MAX_BARS:
        caption += f" These are the {MAX_BARS} largest families."
    return charts.bar_chart("Recall by family", recalls, RECALL_AXIS, caption, intervals)


def _build_family_heatmap(families: dict[str, GroupRecall]) -> Chart | None:
    """Build the confusion matrix of families, or None if there is one family or none is named."""
    largest = take_first(families, _MAX_HEATMAP_FAMILIES)
    predicted = {name for group in largest.values() for name in group.predicted_families}
    if len(largest) < 2 or predicted <= {"unknown"}:
        return None
    columns = [name for name in largest if name in predicted] + sorted(predicted - largest.keys())
    columns = columns[: _MAX_HEATMAP_FAMILIES + 1]
    counts = [
        [*(group.predicted_families.get(name, 0) for name in columns), group.rows - group.detected]
        for group in largest.values()
    ]
    caption = "Flows, shaded by their fraction of the row."
    if len(largest) < len(families):
        caption += " Only the largest families are shown."
    return charts.build_heatmap(
        "Confusion matrix of families",
        counts,
        rows=list(largest),
        columns=[*columns, "(missed)"],
        x="Predicted family",
        y="Label",
        caption=caption,
        normalize_rows=True,
    )


def _build_recall_table(title: str, groups: dict[str, GroupRecall]) -> Table:
    rows = []
    for name, group in groups.items():
        interval = " to ".join(f"{bound:.1%}" for bound in group.interval)
        predicted = group.predicted_families
        top_prediction = max(predicted, key=predicted.__getitem__, default="-")
        rows.append((name, group.rows, format_percent(group.recall), interval, top_prediction))
    if len(rows) > _MAX_TABLE_ROWS:
        title += f" (the {_MAX_TABLE_ROWS} largest of {len(rows):,})"
    return Table(
        ("Name", "Flows", "Recall", "95% interval", "Mostly named"),
        rows[:_MAX_TABLE_ROWS],
        left_aligned=(0, 4),
        title=title,
        collapsed=True,
        max_terminal_rows=MAX_TERMINAL_FAMILIES,
    )


def _build_drift_section(drift: dict[str, float]) -> Section:
    chart = charts.bar_chart(
        "Features whose benign values have drifted since training",
        {"Drifted": take_first(drift, MAX_BARS)},
        Axis("Fraction of benign flows", percent=True, limits=(0, 1)),
        caption="The false-alarm budget holds only for traffic like the training traffic.",
    )
    return Section("Drift", [chart])
