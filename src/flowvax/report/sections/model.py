"""The sections of a model: how it was trained, its held-out results, and its calibration."""

from copy import replace

from flowvax.adversarial.attacker import format_budget
from flowvax.behavior.units import format_count
from flowvax.report import charts
from flowvax.report.blocks import Block, Chart, HtmlOnly, Notes, Section, Table
from flowvax.report.charts import Axis
from flowvax.report.finding_text import format_score
from flowvax.report.formatting import (
    format_budget_percent,
    format_incident_rate,
    format_list,
    format_percent,
)
from flowvax.report.sections.common import build_label_table, build_settings_table
from flowvax.report.sections.evaluation import build_evaluation_sections, describe_evaluation
from flowvax.schema.records import to_builtins
lazy from flowvax.detectors.forest.genome import SearchRecord
lazy from flowvax.model.model import Model
lazy from flowvax.model.summary import BalancingSummary, HardeningSummary, TrainingSummary

_MAX_SELECTED_FEATURES = 20


def build_model_sections(model: Model) -> list[Section]:
    """Build the sections that describe how `model` was trained."""
    training = model.training
    blocks: list[Block] = [_describe_training(model), Notes(model.notes)]
    if training.search:
        blocks += _build_search_charts(training.search, training.config.fitness)
    if training.labelled:
        blocks.append(_build_training_row_table(training))
    feature_names = ", ".join(encoding.name for encoding in model.encoder.column_encodings)
    blocks.append(HtmlOnly(Table(("",), [(feature_names,)], title="Features", collapsed=True)))
    settings = to_builtins(training.config) | {"trained by": f"flowvax {training.version}"}
    blocks.append(build_settings_table("Settings", settings))
    return [Section("Model", blocks), *_build_site_sections(model)]


def build_held_out_sections(model: Model) -> list[Section]:
    """Build the sections of the held-out results of `model`, if it has any."""
    held_out = model.held_out
    if held_out is None:
        return []
    if model.training.labelled:
        summary = f"Tested on {describe_held_out_rows(model)}.\n{describe_evaluation(held_out)}"
    else:
        alert_rate = format_percent(held_out.false_alarm_rate)
        summary = f"Alert rate on {held_out.rows:,} held-out flows: {alert_rate}."
    return build_evaluation_sections(held_out, title="Held-out results", summary=summary)


def build_calibration_sections(model: Model, old_threshold: float) -> list[Section]:
    """Compare the threshold of the calibrated `model` with `old_threshold`."""
    old_alert_rate = model.calibration.compute_fraction_above(old_threshold)
    lines = [
        f"The old threshold, {old_threshold:.4g}, alerted on {old_alert_rate:.2%} of this traffic.",
        _describe_threshold(model),
    ]
    summary = model.calibration_summary
    if summary and summary.incidents_per_day:
        if model.incident_budget:
            min_score = model.incident_budget.min_score
            lines.append(
                f"A behavior finding needs a score of {min_score:.3f} to open an incident."
            )
        lines.append(
            f"`detect` raises {format_count(summary.incidents, 'incident')} in these "
            f"{24 * summary.days:,.1f} hours, for a budget of {summary.incidents_per_day:g} a day."
        )
    return [Section("", ["\n".join(lines)])]


def describe_held_out_rows(model: Model) -> str:
    """State the number of held-out flows of `model`, and how they were split off."""
    row_count = model.held_out.rows if model.held_out else 0
    if model.training.config.split == "random":
        return f"{row_count:,} flows split at random, so duplicates leak"
    return f"{row_count:,} flows held out from a first run of the whole training pipeline"


def _build_site_sections(model: Model) -> list[Section]:
    """Describe the site baseline of `model`, and list the findings in its training traffic."""
    if model.site_baseline is None or model.incident_budget is None:
        return []
    summary = model.site_baseline.summary
    lines = [
        f"Learned {format_count(summary.conversation_count, 'conversation')} of "
        f"{format_count(summary.host_count, 'host')}, from "
        f"{format_count(summary.flow_count, 'flow')} in {summary.duration_seconds / 3_600:,.1f} "
        "hours.",
        summary.home_description,
        f"Budget: {format_incident_rate(model.incident_budget.incidents_per_day)}.",
    ]
    if not summary.findings:
        lines.append("The training traffic has no behavior findings.")
    elif summary.excluded_finding_count:
        lines.append(
            f"The traffic of {format_count(summary.excluded_finding_count, 'finding')} of medium "
            "severity or above was not learned as normal. Check it: the network may already be "
            "infected. Allowlist what is benign."
        )
    blocks: list[Block] = ["\n".join(lines)]
    if summary.findings:
        rows = [
            (item.severity, format_score(item.score), item.summary) for item in summary.findings
        ]
        title = "Strongest findings in the training traffic"
        blocks.append(Table(("Severity", "Score", "Finding"), rows, (0, 2), title))
    return [Section("Site baseline", blocks)]


def _describe_training(model: Model) -> str:
    """Describe each step of training on a line of its own."""
    training = model.training
    feature_count = len(model.encoder.column_encodings)
    context = " with host context" if model.windows else ""
    lines = [
        f"Method: {training.config.method}, on {feature_count} features of {training.format} "
        f"data{context}."
    ]
    if training.search:
        lines.append(_describe_forest(training.search, training.config.fitness))
    if training.selected:
        lines.append(
            f"Selected features: {format_list(training.selected, _MAX_SELECTED_FEATURES)}."
        )
    if training.config.balance != "none":
        lines.append(_describe_balancing(training.balancing))
    if training.hardening:
        lines.append(_describe_hardening(training.hardening))
    lines.append(_describe_threshold(model))
    return "\n".join(lines)


def _describe_forest(search: SearchRecord, fitness_name: str) -> str:
    genome = search.best.genome
    depth = f", depth {genome.depth}" if genome.depth else ""
    return (
        f"Forest: {genome.trees} trees, minimum split {genome.min_split}{depth}; "
        f"the best of {len(search.trials)} genomes by {fitness_name}."
    )


def _describe_balancing(balancing: BalancingSummary) -> str:
    sentences = [f"Balancing: {balancing.choice}."]
    if balancing.generated:
        counts = format_list(f"{name} {count:,}" for name, count in balancing.generated.items())
        sentences.append(f"Generated rows: {counts}.")
    if balancing.scores:
        scores = format_list(f"{name} {score:.3f}" for name, score in balancing.scores.items())
        sentences.append(f"Macro-F1 on real validation rows: {scores}.")
        if "gan" not in balancing.scores:
            sentences.append("No rare family was being missed, so no GAN was trained.")
    return " ".join(sentences)


def _describe_hardening(hardening: HardeningSummary) -> str:
    text = (
        f"Hardened with {sum(hardening.rows.values()):,} padded attacks, against an attacker with "
        f"{format_budget(hardening.budget)}."
    )
    before = hardening.before
    after = hardening.after
    if not (before and after):
        return text
    rates = (
        ("recall on padded attacks", before.padded_recall, after.padded_recall),
        ("clean recall", before.recall, after.recall),
        ("false alarms", before.false_alarm_rate, after.false_alarm_rate),
    )
    changes = ", ".join(
        f"{name} from {format_percent(old_rate)} to {format_percent(new_rate)}"
        for name, old_rate, new_rate in rates
    )
    return f"{text} On held-out flows that moved {changes}."


def _describe_threshold(model: Model) -> str:
    if model.incidents_per_day and model.site_baseline is None:
        return (
            f"Threshold: {model.threshold:.4g}, for a budget of "
            f"{format_incident_rate(model.incidents_per_day)}, from "
            f"{model.calibration.row_count:,} flows."
        )
    return (
        f"Threshold: {model.threshold:.4g}, for a budget of {format_budget_percent(model.budget)} "
        f"({model.budget_name}), from {model.calibration.row_count:,} flows."
    )


def _build_training_row_table(training: TrainingSummary) -> Table:
    attack_counts = training.families or {"attack, not fitted on": training.rows["attack"]}
    row_counts = {
        "benign": training.rows["benign"],
        **attack_counts,
        "unknown": training.rows["unknown"],
    }
    return replace(build_label_table("Training rows", training.labels, row_counts), collapsed=True)


def _build_search_charts(search: SearchRecord, fitness_name: str) -> list[Chart]:
    fitness_axis = Axis(f"Fitness ({fitness_name})", percent=True)
    generations = [step.generation for step in search.history]
    history_chart = charts.build_line_chart(
        "Search history",
        {
            "Best": (generations, [step.best_fitness for step in search.history]),
            "Mean": (generations, [step.mean_fitness for step in search.history]),
        },
        x=Axis("Generation", integer_ticks=True),
        y=fitness_axis,
        caption="The genetic search for the forest's size, scored out of fold on training rows.",
    )
    rejected = [trial for trial in search.trials if trial != search.best]
    trial_chart = charts.build_scatter_chart(
        "Every forest that was tried",
        {
            "Tried": ([trial.cost for trial in rejected], [trial.fitness for trial in rejected]),
            "Chosen": ([search.best.cost], [search.best.fitness]),
        },
        x="Splits that a flow passes",
        y=fitness_axis,
        caption="Fewer splits score faster.",
    )
    return [history_chart, trial_chart]
