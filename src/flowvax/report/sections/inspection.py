"""The section of an inspection: format, data quality issues, labels and columns."""

from flowvax.report.blocks import Block, Notes, Section, Table
from flowvax.report.formatting import format_list, format_percent
from flowvax.report.sections.common import build_label_table
from flowvax.schema.formats import FORMATS_BY_NAME
from flowvax.schema.profile import FEATURE_ROLES
lazy from flowvax.auditing.inspection.runner import Inspection
lazy from flowvax.features.leaks import format_leaks

_MAX_TERMINAL_RULES = 8


def build_inspection_sections(inspection: Inspection) -> list[Section]:
    """Build the sections of the result of `flowvax.inspect`."""
    blocks: list[Block] = [
        _describe_input(inspection),
        _build_issue_block(inspection),
        *_build_rule_blocks(inspection),
        _build_label_block(inspection),
        _build_column_table(inspection),
        Notes(inspection.notes),
    ]
    return [Section("Data", blocks)]


def _describe_input(inspection: Inspection) -> str:
    titles = (
        FORMATS_BY_NAME[name].title if name in FORMATS_BY_NAME else name
        for name in inspection.format.split("+")
    )
    text = f"Format: {' and '.join(titles)}. {inspection.rows:,} rows"
    if inspection.flows != inspection.rows:
        text += f", joined into {inspection.flows:,} flows"
    return f"{text}."


def _build_issue_block(inspection: Inspection) -> Block:
    def format_flow_count(count: int) -> str:
        return f"{count:,} flows ({format_percent(count / inspection.flows)})"

    def format_column_counts(counts: dict[str, int]) -> str:
        return format_list(f"{name} ({count:,})" for name, count in counts.items())

    def format_label_leaks(in_features: bool) -> str:
        return format_list(
            f"{leak.column} (ROC area {leak.auc:.3f})"
            for leak in inspection.label_leaks
            if (leak.role in FEATURE_ROLES) == in_features and leak.column not in excluded_names
        )

    excluded_names = {leak.column for leak in inspection.leaks}
    issues = {}
    if inspection.duplicates:
        issues["Duplicates"] = (
            f"{format_flow_count(inspection.duplicates)} repeat another's features"
        )
    if inspection.conflicting_labels:
        issues["Conflicting labels"] = (
            f"{format_flow_count(inspection.conflicting_labels)} have features that occur as both "
            "benign and attack"
        )
    if inspection.invalid_rows:
        issues["Invalid rows"] = (
            f"{format_flow_count(inspection.invalid_rows)} break a rule of the profile, and are "
            "used as they are"
        )
    issues |= {
        "Infinities": format_column_counts(inspection.infinities),
        "Missing values": format_column_counts(inspection.missing),
        "Constant columns": format_list(inspection.constant_columns),
        "Leaks that train leaves out": format_leaks(inspection.leaks),
        "Label leakage in features": format_label_leaks(in_features=True),
        "Label leakage in unused columns": format_label_leaks(in_features=False),
        "Skipped": format_list(f"{count:,} {cause}" for cause, count in inspection.skipped.items()),
    }
    rows = [(name, text) for name, text in issues.items() if text]
    if not rows:
        return "No data quality issues were found."
    return Table(("", ""), rows, left_aligned=(0, 1), title="Data quality issues")


def _build_rule_blocks(inspection: Inspection) -> list[Block]:
    if not inspection.broken_rules:
        return []
    rows = [(each.rule, each.rows, each.first_row) for each in inspection.broken_rules]
    header = ("Rule", "Flows", "First row, from 0")
    return [Table(header, rows, title="Broken rules", max_terminal_rows=_MAX_TERMINAL_RULES)]


def _build_label_block(inspection: Inspection) -> Block:
    if not inspection.label_values:
        return "No labels. --label names a label column, and --rules labels flows by address."
    row_counts = {
        "benign": inspection.labels["benign"],
        **inspection.families,
        "unknown": inspection.labels["unknown"],
    }
    return build_label_table("Labels", inspection.label_values, row_counts)


def _build_column_table(inspection: Inspection) -> Table:
    names_by_role: dict[str, list[str]] = {}
    for column in inspection.profile.columns:
        names_by_role.setdefault(column.role, []).append(column.name)
    return Table(
        ("Role", "Count", "Names"),
        [(role, len(names), format_list(names)) for role, names in names_by_role.items()],
        left_aligned=(0, 2),
        title="Columns (numbers and categories are the features)",
        collapsed=True,
    )
