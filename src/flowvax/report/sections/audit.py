"""The sections of an audit: findings, and recall under evasion and poisoning."""

from copy import replace

from flowvax.adversarial.attacker import format_budget
from flowvax.auditing.results import (
    POISONING_DESCRIPTIONS,
    EvasionResult,
    GanAttackResult,
    PoisoningResult,
    PoisoningTrial,
    RetrainingResult,
    Severity,
)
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
    Tone,
)
from flowvax.report.charts import Axis
from flowvax.report.formatting import capitalize_first, format_list, format_percent
from flowvax.report.sections.common import (
    MAX_BARS,
    MAX_TERMINAL_FAMILIES,
    RECALL_AXIS,
    build_settings_table,
    take_first,
)
from flowvax.schema.records import to_builtins
lazy from flowvax.auditing.runner import Audit

_SEVERITY_TONES: dict[Severity, Tone] = {"high": "bad", "medium": "warning", "low": "plain"}
_MAX_FAMILY_CURVES = 5
_MAX_PLOTTED_CAUSES = 8
_MAX_LISTED_CAUSES = 6


def build_audit_sections(audit: Audit) -> list[Section]:
    """Build the sections of the result of `flowvax.audit`."""
    sections = [_build_findings_section(audit)]
    if audit.evasion.budget:
        sections.append(_build_evasion_section(audit.evasion))
    if audit.evasion.gan:
        sections.append(_build_gan_section(audit.evasion.gan))
    if audit.poisoning:
        sections.append(_build_poisoning_section(audit.poisoning))
    return sections


def describe_evasion(evasion: EvasionResult) -> str:
    """State the clean recall and the recall under attack."""
    text = f"It catches {format_percent(evasion.clean_recall)} of {evasion.row_count:,} attacks"
    if evasion.false_alarm_rate is not None:
        text += f" at {format_percent(evasion.false_alarm_rate)} false alarms"
    if evasion.attacked_recall is None:
        return f"{text}. Evasion was not measured."
    text += (
        f". Against an attacker with {format_budget(evasion.budget)}, it catches "
        f"{format_percent(evasion.attacked_recall)}"
    )
    if evasion.certified_recall is not None:
        text += f", and {format_percent(evasion.certified_recall)} provably"
    if evasion.certified_appending_recall is not None:
        text += (
            ". If the attacker only appends packets, it provably catches "
            f"{format_percent(evasion.certified_appending_recall)}"
        )
    return f"{text}."


def _build_findings_section(audit: Audit) -> Section:
    findings = [
        Definition(
            finding.severity.capitalize(),
            finding.text,
            details=[f"To do: {finding.advice}"],
            tone=_SEVERITY_TONES[finding.severity],
        )
        for finding in audit.findings
    ]
    blocks: list[Block] = [
        f"Audit of {audit.model}.\n{describe_evasion(audit.evasion)}",
        DefinitionList(findings) if findings else "No findings.",
        Notes(audit.notes),
        build_settings_table("Audit settings", to_builtins(audit.config) | {"seed": audit.seed}),
    ]
    return Section("Findings", blocks)


def _build_evasion_section(evasion: EvasionResult) -> Section:
    summary = f"The attacker tried to hide {evasion.searched_count:,} of the caught attack flows."
    if evasion.evasion_counts:
        counts = (f"{method} {count:,}" for method, count in evasion.evasion_counts.items())
        summary += f" Evasions found: {format_list(counts)}."
    blocks: list[Block] = [summary, _build_budget_chart(evasion), _build_family_chart(evasion)]
    if evasion.dimensions:
        caption = "Evasions that fail without this perturbation."
        blocks.append(_build_cause_chart("Perturbations needed", evasion.dimensions, caption))
    if evasion.features:
        caption = "Evasions that fail if this feature's original value is restored."
        blocks.append(_build_cause_chart("Features exploited", evasion.features, caption))
    blocks.append(_build_budget_table(evasion))
    return Section("Evasion", blocks)


def _build_budget_chart(evasion: EvasionResult) -> Chart:
    fractions = evasion.budget_fractions
    curves = {name: family.curve for name, family in evasion.families.items()}
    series = {"All attacks": (fractions, evasion.curve)}
    if len(curves) > 1:
        names_by_recall_loss = sorted(curves, key=lambda name: curves[name][-1] - curves[name][0])
        for name in names_by_recall_loss[:_MAX_FAMILY_CURVES]:
            series[name] = (fractions, curves[name])
    caption = f"False alarms stay at {format_percent(evasion.false_alarm_rate)}."
    if len(curves) > _MAX_FAMILY_CURVES:
        caption += " Of the families, those that lose the most recall are shown."
    budget_axis = Axis(
        "Fraction of the budget",
        percent=True,
        log=True,
        limits=(0, 1),
        linear_threshold=fractions[1] / 3,
    )
    return charts.build_line_chart(
        "Recall as the attacker's budget grows",
        series,
        x=budget_axis,
        y=RECALL_AXIS,
        caption=caption,
        dashed=list(series)[1:],
    )


def _build_family_chart(evasion: EvasionResult) -> Chart:
    families = take_first(evasion.families, MAX_BARS // 2)
    caption = ""
    if evasion.certified_recall is not None:
        caption = (
            "Under attack is the best that the search found. Certified is what no perturbation "
            "within the budget can hide."
        )
    series: dict[str, dict[str, float | None]] = {
        "Clean": {name: family.clean_recall for name, family in families.items()},
        "Under attack": {name: family.attacked_recall for name, family in families.items()},
        "Certified": {name: family.certified_recall for name, family in families.items()},
    }
    return charts.bar_chart("Recall by family, at the whole budget", series, RECALL_AXIS, caption)


def _build_cause_chart(title: str, fractions: dict[str, float], caption: str) -> Chart:
    """Plot the fraction of evasions that depend on each perturbation dimension or feature."""
    chart = charts.bar_chart(
        title,
        {"": take_first(fractions, _MAX_PLOTTED_CAUSES)},
        Axis("Fraction of evasions", percent=True, limits=(0, 1)),
        caption,
    )
    causes = (f"{name} {fraction:.0%}" for name, fraction in fractions.items())
    return replace(chart, text_alternative=f"{title}: {format_list(causes, _MAX_LISTED_CAUSES)}.")


def _build_budget_table(evasion: EvasionResult) -> Table:
    groups = [("all", evasion), *take_first(evasion.families, MAX_TERMINAL_FAMILIES).items()]
    rows = [
        (name, group.row_count, *map(format_percent, (*group.curve, group.certified_recall)))
        for name, group in groups
    ]
    fraction_labels = [f"{fraction:.0%}" for fraction in evasion.budget_fractions]
    return Table(
        ("Family", "Flows", *fraction_labels, "Certified"),
        rows,
        title="Recall by fraction of the attacker's budget; false alarms stay at "
        + format_percent(evasion.false_alarm_rate),
        collapsed=True,
    )


def _build_gan_section(gan: GanAttackResult) -> Section:
    groups = {"real": gan.real, "generated": gan.generated}
    for family, rates in take_first(gan.families, MAX_TERMINAL_FAMILIES).items():
        groups[f"generated {family}"] = rates
    rows = [
        (
            name,
            rates.row_count,
            format_percent(rates.benign_rate),
            format_percent(rates.wrong_family_rate),
        )
        for name, rates in groups.items()
    ]
    introduction = (
        "A GAN learned these attacks and generated new ones. A generated row is a valid flow, but "
        "nothing shows that it would still work as an attack."
    )
    table = Table(("Attacks", "Rows", "Predicted benign", "Predicted as another family"), rows)
    return Section("Attacks generated by a GAN", [HtmlOnly(introduction), table])


def _build_poisoning_section(poisoning: PoisoningResult) -> Section:
    summary = (
        f"Retrained on {poisoning.training_row_count:,} of these flows, with some poisoned, and "
        f"tested on {poisoning.test_row_count:,} clean ones. The defence excludes suspected label "
        f"errors; this model was trained {'with' if poisoning.defended else 'without'} it."
    )
    blocks: list[Block] = [summary]
    for kind, trials in poisoning.trials.items():
        blocks.append(_build_poisoning_chart(POISONING_DESCRIPTIONS[kind], trials))
    blocks.append(_build_poisoning_table(poisoning))
    return Section("Poisoning", blocks)


def _build_poisoning_chart(description: str, trials: tuple[PoisoningTrial, ...]) -> Chart:
    rates = [trial.rate for trial in trials]
    defended = [trial.defended.test for trial in trials]
    undefended = [trial.undefended.test for trial in trials]
    max_defended_rate = max(test.false_alarm_rate or 0 for test in defended)
    max_undefended_rate = max(test.false_alarm_rate or 0 for test in undefended)
    return charts.build_line_chart(
        capitalize_first(description),
        {
            "With the defence": (rates, [test.recall for test in defended]),
            "Without": (rates, [test.recall for test in undefended]),
        },
        x=Axis("Poisoning rate", percent=True),
        y=RECALL_AXIS,
        caption=f"False alarms reach {format_percent(max_defended_rate)} with the defence, and "
        f"{format_percent(max_undefended_rate)} without.",
        dashed=["Without"],
    )


def _build_poisoning_table(poisoning: PoisoningResult) -> Table:
    rows = []
    for kind, trials in poisoning.trials.items():
        for index, trial in enumerate(trials):
            pairs = zip(
                _format_retraining(trial.undefended),
                _format_retraining(trial.defended),
                strict=True,
            )
            description = POISONING_DESCRIPTIONS[kind] if index == 0 else ""
            rows.append((description, f"{trial.rate:.0%}", *map(" / ".join, pairs)))
    return Table(
        ("Poisoning", "Rate", "Training accuracy", "Test recall", "Test false alarms", "Excluded"),
        rows,
        title="Every run, without / with the defence",
        collapsed=True,
    )


def _format_retraining(result: RetrainingResult) -> list[str]:
    return [
        format_percent(result.training.accuracy),
        format_percent(result.test.recall),
        format_percent(result.test.false_alarm_rate),
        f"{result.excluded_count:,}",
    ]
