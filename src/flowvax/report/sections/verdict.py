"""The first section of an HTML report: recall, false alarms and robustness, across results."""

from collections.abc import Sequence

from flowvax.adversarial.attacker import format_budget
from flowvax.behavior.units import format_count
from flowvax.report.blocks import (
    Block,
    Definition,
    DefinitionList,
    Metric,
    MetricGroup,
    Notes,
    Section,
    Tone,
)
from flowvax.report.formatting import (
    format_budget_percent,
    format_estimate,
    format_list,
    format_percent,
)
from flowvax.report.sections.evaluation import build_alert_volume_metric, count_classes
from flowvax.report.sections.model import describe_held_out_rows
lazy from flowvax.auditing.inspection.runner import Inspection
lazy from flowvax.auditing.results import EvasionResult
lazy from flowvax.auditing.runner import Audit
lazy from flowvax.evaluation.results import Evaluation
lazy from flowvax.model.model import Model

_HIGH_RECALL = 0.95
_LOW_RECALL = 0.5
_MAX_LISTED_NAMES = 5


def build_verdict_section(
    *,
    model: Model | None,
    evaluation: Evaluation | None,
    audit: Audit | None,
    inspection: Inspection | None,
) -> Section:
    """Summarize the results that are not None.

    Recall and false alarms come from `evaluation`, or else from `audit`, or else from the held-out
    results of `model`.
    """
    profile_source = inspection or model
    may_be_sample = profile_source is not None and not profile_source.profile.complete
    metrics: list[Metric] = []
    definitions: list[Definition] = []
    test_data = ""
    notes: Sequence[str] = ()
    if evaluation:
        metrics, definitions = _summarize_evaluation(
            evaluation, is_labelled=True, may_be_sample=may_be_sample
        )
        test_data = _describe_test_data(evaluation)
        notes = evaluation.notes
    elif audit:
        metrics = _build_clean_metrics(audit.evasion)
    elif model and model.held_out:
        metrics, definitions = _summarize_evaluation(
            model.held_out, is_labelled=model.training.labelled, may_be_sample=may_be_sample
        )
        test_data = f"{describe_held_out_rows(model)}."
        notes = model.notes
    elif model:
        advice = "It has no held-out results. `flowvax evaluate` tests it."
        definitions = [Definition("Not measured", advice)]
        notes = model.notes

    if audit:
        metrics += _build_evasion_metrics(audit.evasion)
        definitions.append(Definition("Evasion", _describe_robustness(audit.evasion)))
        definitions.append(Definition("Poisoning", _describe_poisoning(audit)))
    else:
        advice = "Not measured. `flowvax audit` finds how this model can be evaded."
        definitions.append(Definition("Evasion", advice))
    if inspection:
        definitions += _describe_label_leakage(inspection, model)
    if test_data:
        definitions.append(Definition("Tested on", test_data))

    blocks: list[Block] = [MetricGroup(metrics)] if metrics else []
    blocks += [DefinitionList(definitions), Notes(notes)]
    return Section("Verdict", blocks, html_only=True)


def _summarize_evaluation(
    evaluation: Evaluation, *, is_labelled: bool, may_be_sample: bool
) -> tuple[list[Metric], list[Definition]]:
    metrics = []
    definitions = []
    if evaluation.recall is None:
        text = "Not measured: none of these flows is labelled as an attack."
        definitions.append(Definition("Catches", text))
    else:
        attack_count, _ = count_classes(evaluation)
        metrics.append(_build_recall_metric(evaluation.recall, attack_count))
        definitions.append(Definition("Catches", _describe_recall(evaluation)))
        definitions.append(Definition("Misses", _describe_misses(evaluation)))

    # Without labels, an alert is not known to be false.
    alert_name = "False alarms" if is_labelled else "Alerts"
    flow_name = "benign flows" if is_labelled else "flows"
    rate = evaluation.false_alarm_rate
    if rate is None:
        text = "Not measured: none of these flows is labelled as benign."
    else:
        tone, comparison = _compare_with_budget(evaluation, rate)
        budget = format_budget_percent(evaluation.budget)
        metrics.append(Metric(alert_name, format_percent(rate), f"the budget is {budget}", tone))
        metrics.append(build_alert_volume_metric(alert_name, rate, evaluation.benign_per_day))
        _, benign_count = count_classes(evaluation)
        alert_count = evaluation.confusion["false_positives"]
        count_text = f"{alert_count:,}" if alert_count else "None"
        daily_volume = _describe_daily_volume(evaluation, flow_name, may_be_sample)
        text = (
            f"{count_text} of {benign_count:,} {flow_name} raised an alert, which is {comparison} "
            f"the budget of {budget}. {daily_volume}"
        )
    definitions.append(Definition(alert_name, text))
    return metrics, definitions


def _compare_with_budget(evaluation: Evaluation, false_alarm_rate: float) -> tuple[Tone, str]:
    """Return a tone, and the phrase that relates `false_alarm_rate` to the budget."""
    interval = evaluation.intervals["false_alarm_rate"]
    if interval is not None and interval[0] > evaluation.budget:
        return "bad", f"{false_alarm_rate / evaluation.budget:,.1f} times"
    if false_alarm_rate > evaluation.budget:
        return "plain", "within sampling error of"
    return "good", "within"


def _describe_daily_volume(evaluation: Evaluation, flow_name: str, may_be_sample: bool) -> str:
    flows_per_day = evaluation.benign_per_day
    if flows_per_day is None:
        return "The data gives no flow rate, so there is no figure for a day."
    rate_interval = evaluation.intervals["false_alarm_rate"] or ()
    daily_interval = " to ".join(format_estimate(rate * flows_per_day) for rate in rate_interval)
    text = (
        f"At this data's {format_estimate(flows_per_day)} {flow_name} a day, expect "
        f"{daily_interval} a day."
    )
    if may_be_sample:
        text += " If the data is a sample, the whole network gives more."
    return text


def _describe_recall(evaluation: Evaluation) -> str:
    families = evaluation.families
    text = f"{format_percent(evaluation.recall)} of attack flows"
    high_recall_names = [name for name, group in families.items() if group.recall >= _HIGH_RECALL]
    if high_recall_names and len(families) > 1:
        text += f", and at least {_HIGH_RECALL:.0%} of {_join_names(high_recall_names)}"
    if evaluation.unseen_recall is None:
        return f"{text}."
    if evaluation.seen_recall is None:
        return f"{text}. It was trained on none of these attack types."
    unseen_count = sum(group.rows for group in evaluation.attacks.values() if not group.seen)
    return (
        f"{text}. Of attack types that it was never trained on "
        f"({format_count(unseen_count, 'flow')}), it catches "
        f"{format_percent(evaluation.unseen_recall)}."
    )


def _describe_misses(evaluation: Evaluation) -> str:
    missed_count = evaluation.confusion["false_negatives"]
    if not missed_count:
        return "None of these attack flows."
    text = f"{format_count(missed_count, 'flow')}."
    if len(evaluation.families) > 1:
        misses = [
            f"{name} ({group.rows - group.detected:,} of {group.rows:,})"
            for name, group in sorted(evaluation.families.items(), key=lambda item: item[1].recall)
            if group.detected < group.rows
        ]
        text += f" Worst first: {_join_names(misses)}."
    return text


def _describe_test_data(evaluation: Evaluation) -> str:
    text = f"{evaluation.rows:,} labelled flows."
    if evaluation.unknown_rows:
        text += f" {evaluation.unknown_rows:,} more have an unknown label and are left out."
    return text


def _get_recall_tone(recall: float) -> Tone:
    if recall >= _HIGH_RECALL:
        return "good"
    return "bad" if recall < _LOW_RECALL else "plain"


def _build_recall_metric(recall: float, attack_count: int) -> Metric:
    detail = f"of {attack_count:,} attack flows"
    return Metric("Attacks caught", format_percent(recall), detail, _get_recall_tone(recall))


def _build_clean_metrics(evasion: EvasionResult) -> list[Metric]:
    """Build the metrics of the audited rows before they were perturbed."""
    detail = f"of {evasion.benign_row_count:,} benign flows"
    return [
        _build_recall_metric(evasion.clean_recall, evasion.row_count),
        Metric("False alarms", format_percent(evasion.false_alarm_rate), detail),
    ]


def _build_evasion_metrics(evasion: EvasionResult) -> list[Metric]:
    recall = evasion.attacked_recall
    if recall is None:
        return []
    if evasion.certified_recall is None:
        detail = "of the same attacks"
    else:
        detail = f"{format_percent(evasion.certified_recall)} provably"
    return [
        Metric("Caught under evasion", format_percent(recall), detail, _get_recall_tone(recall))
    ]


def _describe_robustness(evasion: EvasionResult) -> str:
    if evasion.attacked_recall is None:
        return "Not measured, as nothing is known that an attacker controls. See the findings."
    attacker = f"an attacker with {format_budget(evasion.budget)}"
    limit = ""
    if evasion.free_columns:
        limit = f" The search does not cover changes to {_join_names(evasion.free_columns)}."
    if not any(evasion.evasion_counts.values()):
        return f"None was found for {attacker}.{limit}"
    text = (
        f"Against {attacker}, recall falls from {format_percent(evasion.clean_recall)} to "
        f"{format_percent(evasion.attacked_recall)}."
    )
    families = evasion.families
    if len(families) > 1:
        losses = {name: family.clean_recall - family.curve[-1] for name, family in families.items()}
        worst_name = max(losses, key=losses.__getitem__)
        text += (
            f" Easiest to hide is {worst_name}, of which "
            f"{format_percent(families[worst_name].attacked_recall)} is still caught."
        )
    if evasion.features:
        text += f" The evasions exploit {_join_names(list(evasion.features)[:3])}."
    return text + limit


def _describe_poisoning(audit: Audit) -> str:
    if not audit.poisoning:
        return "Not measured in this audit."
    for finding in audit.findings:
        if finding.kind == "poisoning":
            return finding.text
    return "Retraining on poisoned rows did it little harm."


def _describe_label_leakage(inspection: Inspection, model: Model | None) -> list[Definition]:
    feature_names = {column.name for column in (model or inspection).profile.features}
    columns = [leak.column for leak in inspection.label_leaks if leak.column in feature_names]
    if not columns:
        return []
    text = (
        f"A single feature leaks the label ({format_list(columns, _MAX_LISTED_NAMES)}), so other "
        "traffic is likely to be harder than this."
    )
    return [Definition("Data", text)]


def _join_names(names: list[str]) -> str:
    """Join `names` for use in a sentence.

    >>> _join_names(["a", "b", "c"])
    'a, b and c'
    """
    if 1 < len(names) <= _MAX_LISTED_NAMES:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return format_list(names, _MAX_LISTED_NAMES)
