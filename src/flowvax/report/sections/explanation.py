"""The sections of an explanation: reasons for alerts, selected features, rules and the lattice."""

from copy import replace

from flowvax.behavior.units import format_count
from flowvax.report import charts
from flowvax.report.blocks import (
    Block,
    Chart,
    Definition,
    DefinitionList,
    Notes,
    Section,
    SvgImage,
    Table,
)
from flowvax.report.charts import Axis
from flowvax.report.formatting import format_percent
lazy from flowvax.explain.explanation import AlertExplanation, Explanation

_MAX_RULES = 8
# A diagram with more concepts is not legible at the width of the page.
_MAX_DIAGRAM_CONCEPTS = 20


def build_explanation_sections(explanation: Explanation) -> list[Section]:
    """Build the sections of the result of `flowvax.explain_model`."""
    sections = [_build_reasons_section(explanation)]
    lattice = explanation.lattice
    if lattice is not None:
        target = "attacks" if explanation.explains == "labels" else "flagged flows"
        blocks: list[Block] = [
            f"A few features that separate {target} from other flows, on a sample that is half "
            f"{target}. They describe these flows; the model uses more.",
            _build_feature_chart(explanation.features),
            _build_rule_block(explanation, target),
            SvgImage("Concept lattice", lattice.to_svg(_MAX_DIAGRAM_CONCEPTS)),
            _build_implication_block(explanation, concept_count=len(lattice.concepts_)),
        ]
        sections.append(Section("Rules and lattice", blocks))
    return sections


def _build_reasons_section(explanation: Explanation) -> Section:
    summary = f"{format_count(explanation.alert_count, 'flagged flow')}."
    if explanation.alerts:
        summary += " The strongest of each family:"
    alerts = DefinitionList([_describe_alert(alert) for alert in explanation.alerts])
    return Section("Reasons", [summary, alerts, Notes(explanation.notes)])


def _describe_alert(alert: AlertExplanation) -> Definition:
    parts = [f"Row {alert.row:,}", f"score {alert.score:.2f}"]
    endpoints = alert.endpoints
    if "src_ip" in endpoints and "dst_ip" in endpoints:
        parts.append(f"{endpoints['src_ip']} to {endpoints['dst_ip']}")
    if endpoints.get("dst_port") is not None:
        parts.append(f"port {endpoints['dst_port']}")
    if "icmp" in endpoints:
        parts.append(endpoints["icmp"])
    reasons = [reason.text for reason in alert.reasons]
    return Definition(alert.family, ", ".join(parts), details=reasons)


def _build_feature_chart(accuracy_by_feature: dict[str, float]) -> Chart:
    title = "Features, in the order selected"
    axis = Axis("Cumulative accuracy", percent=True, limits=(0, 1))
    chart = charts.bar_chart(title, {"": accuracy_by_feature}, axis)
    rows = [(name, format_percent(accuracy)) for name, accuracy in accuracy_by_feature.items()]
    return replace(chart, text_alternative=Table((title, axis.title), rows))


def _build_rule_block(explanation: Explanation, target: str) -> Block:
    if not explanation.rules:
        return f"No rule for {target} reaches 90% confidence."
    rows = [
        (" and ".join(rule.premise), format_percent(rule.support), format_percent(rule.confidence))
        for rule in explanation.rules[:_MAX_RULES]
    ]
    return Table(
        ("If", "Support", "Confidence"),
        rows,
        title=f"Rules for {target}",
        caption="Support is the fraction of the sample that matches a rule. Confidence is the "
        f"fraction of those flows that are {target}.",
    )


def _build_implication_block(explanation: Explanation, concept_count: int) -> Block:
    lattice_size = format_count(concept_count, "concept")
    if not explanation.implications:
        return f"The lattice of {lattice_size} has no implications."
    rows = [
        (str(implication), format_percent(implication.support))
        for implication in explanation.implications[:_MAX_RULES]
    ]
    return Table(
        ("Always holds", "Support"),
        rows,
        title=f"Implications, from a lattice of {lattice_size}",
        collapsed=True,
    )
