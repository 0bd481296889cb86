"""The sections of a generator: the quality of its rows, and its training history."""

from statistics import fmean

from flowvax.report import charts
from flowvax.report.blocks import (
    Block,
    Chart,
    Definition,
    DefinitionList,
    HtmlOnly,
    Metric,
    MetricGroup,
    Notes,
    Section,
    Table,
    Tone,
)
from flowvax.report.charts import Axis
from flowvax.report.formatting import format_list, format_percent
from flowvax.report.sections.common import build_settings_table
from flowvax.schema.records import to_builtins
lazy from flowvax.synth.generator import Generator
lazy from flowvax.synth.quality import QualityMetrics

_MAX_DISTRIBUTION_CHARTS = 6
_MAX_TERMINAL_COLUMNS = 8
_NEAR_COPY_THRESHOLD = 0.6
# ROC areas of a classifier of real against generated rows.
_WEAK_DETECTION_AUC = 0.7
_STRONG_DETECTION_AUC = 0.9


def build_generator_sections(generator: Generator) -> list[Section]:
    """Build the sections of a fitted `flowvax.Generator`."""
    sections = [_build_verdict_section(generator)]
    if generator.quality:
        sections.append(Section("Quality", [_build_quality_table(generator.quality)]))
        sections.append(_build_distribution_section(generator.quality))
    sections.append(_build_training_section(generator))
    return sections


def _build_verdict_section(generator: Generator) -> Section:
    blocks: list[Block] = []
    definitions = []
    if generator.quality:
        blocks.append(_build_headline_metrics(generator.quality))
        definitions.append(_describe_similarity(generator.quality))
        definitions.append(_describe_copying(generator.quality))
    row_counts = generator.families
    families = format_list(f"{name} ({count:,})" for name, count in row_counts.items())
    training_data = f"{sum(row_counts.values()):,} real rows: {families}."
    definitions.append(Definition("Learned from", training_data))
    blocks += [DefinitionList(definitions), Notes(generator.notes)]
    return Section("Verdict", blocks, html_only=True)


def _build_headline_metrics(quality: QualityMetrics) -> MetricGroup:
    validity_tone: Tone = "good" if quality.valid == 1 else "bad"
    metrics = [
        Metric("Valid rows", format_percent(quality.valid), "satisfy the profile", validity_tone),
        Metric("Copies", format_percent(quality.copies), "equal a real row"),
        Metric("Detectability", f"{quality.detection_auc:.2f}", "ROC area; 0.5 is best"),
    ]
    if quality.train_on_synthetic_f1 is not None:
        detail = f"macro-F1; real: {quality.train_on_real_f1:.2f}"
        metrics.append(Metric("As training data", f"{quality.train_on_synthetic_f1:.2f}", detail))
    return MetricGroup(metrics)


def _describe_similarity(quality: QualityMetrics) -> Definition:
    if quality.detection_auc < _WEAK_DETECTION_AUC:
        adverb = "hardly"
    elif quality.detection_auc < _STRONG_DETECTION_AUC:
        adverb = "often"
    else:
        adverb = "easily"
    worst_columns = ", ".join(list(quality.column_distances)[:3])
    return Definition(
        "Similarity",
        f"A forest can {adverb} distinguish generated rows from real ones. The columns that differ "
        f"most are {worst_columns}.",
    )


def _describe_copying(quality: QualityMetrics) -> Definition:
    is_copying = quality.near_copies > _NEAR_COPY_THRESHOLD
    conclusion = "near copying" if is_copying else "no sign of near copying"
    return Definition(
        "Copying",
        f"{format_percent(quality.near_copies)} of rows lie nearer to a training row than to a "
        f"real row that the GAN never saw, which is {conclusion}; chance gives 50%. This is no "
        "privacy guarantee.",
    )


def _build_quality_table(quality: QualityMetrics) -> Table:
    rows = [
        ("Valid rows", format_percent(quality.valid), "100%"),
        ("Copies of a real row", format_percent(quality.copies), "0%"),
        (
            "Nearer to a training row than to an unseen one",
            format_percent(quality.near_copies),
            f"50%; above {_NEAR_COPY_THRESHOLD:.0%} is near copying",
        ),
        ("Mean column distance", f"{fmean(quality.column_distances.values()):.3f}", "0"),
        ("Classifying real against generated, ROC area", f"{quality.detection_auc:.3f}", "0.5"),
    ]
    if quality.correlation_error is not None:
        rows.append(("Correlation error", f"{quality.correlation_error:.3f}", "0"))
    if quality.train_on_synthetic_f1 is not None:
        f1 = f"{quality.train_on_synthetic_f1:.3f}"
        ideal_f1 = f"{quality.train_on_real_f1:.3f}, as on real rows"
        rows.append(("Macro-F1 when trained on generated rows", f1, ideal_f1))
    return Table(("Measure", "Value", "Ideal"), rows, left_aligned=(0, 2))


def _build_distribution_section(quality: QualityMetrics) -> Section:
    introduction = (
        "The columns that are least like the real ones come first. A distance of 0 is the same "
        "distribution, and 1 has nothing in common with it."
    )
    names = [name for name in quality.column_distances if name in quality.distributions]
    column_charts = [
        _build_distribution_chart(quality, name) for name in names[:_MAX_DISTRIBUTION_CHARTS]
    ]
    distance_table = Table(
        ("Column", "Distance"),
        [(name, f"{distance:.3f}") for name, distance in quality.column_distances.items()],
        title="Columns, least like the real ones first",
        collapsed=True,
        max_terminal_rows=_MAX_TERMINAL_COLUMNS,
    )
    return Section(
        "Real against generated", [HtmlOnly(introduction), *column_charts, distance_table]
    )


def _build_distribution_chart(quality: QualityMetrics, column_name: str) -> Chart:
    distribution = quality.distributions[column_name]
    return charts.bar_chart(
        column_name,
        {
            "Real": dict(zip(distribution.bins, distribution.real, strict=False)),
            "Generated": dict(zip(distribution.bins, distribution.generated, strict=False)),
        },
        Axis("Fraction of rows", percent=True),
        caption=f"Distance {quality.column_distances[column_name]:.3f}.",
    )


def _build_training_section(generator: Generator) -> Section:
    history = generator.gan.spec.history
    steps = [entry.step for entry in history]
    step_axis = Axis("Step", integer_ticks=True)
    loss_chart = charts.build_line_chart(
        "Losses",
        {
            "Generator": (steps, [entry.generator_loss for entry in history]),
            "Discriminator": (steps, [entry.discriminator_loss for entry in history]),
        },
        x=step_axis,
        y="Loss",
    )
    accuracy_chart = charts.build_line_chart(
        "The discriminator's accuracy",
        {"": (steps, [entry.accuracy for entry in history])},
        x=step_axis,
        y=Axis("Accuracy", percent=True, limits=(0, 1)),
        caption="Near 50%, it cannot distinguish generated rows from real ones.",
    )
    settings = build_settings_table("Settings", to_builtins(generator.gan.spec.config))
    return Section("GAN training", [loss_chart, accuracy_chart, settings])
