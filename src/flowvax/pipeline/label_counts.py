"""Counting labels, and detecting those that could not be mapped."""

from collections import Counter
from contextlib import suppress

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.flows import Flows, NoFlowsError
from flowvax.pipeline.labelling import RULE_COLUMN
from flowvax.schema.flow import LABEL_COLUMNS
from flowvax.schema.labels import (
    FILE_INDEX_COLUMN,
    GENERIC_ATTACK_LABELS,
    ParsedLabel,
    normalize_label,
)

MAX_LABEL_VALUES = 5_000


class LabelCounts:
    """Row counts for each label class, family and label value, over the batches added."""

    def __init__(self, flows: Flows) -> None:
        self.flows = flows
        self.value_counts: Counter[tuple[str, ParsedLabel]] = Counter()
        self._label_counts: Counter[ParsedLabel] = Counter()
        self._has_rule_labels = False

    def add(self, rows: pl.DataFrame) -> None:
        for *label, row_count in rows.group_by(LABEL_COLUMNS).len().rows():
            self._label_counts[ParsedLabel(*label)] += row_count
        if RULE_COLUMN in rows:
            self._count_rule_values(rows.drop_nulls(RULE_COLUMN))
            rows = rows.filter(pl.col(RULE_COLUMN).is_null())
        self._count_column_values(rows)
        if len(self.value_counts) > MAX_LABEL_VALUES:
            raise InputError(
                f"{self.flows.name}: column {self.flows.profile.labels.column!r} has over "
                f"{MAX_LABEL_VALUES:,} different values, so it cannot be the label; "
                "name the right one with --label"
            )

    def get_state(self) -> dict:
        return {
            "values": list(self.value_counts.items()),
            "labels": list(self._label_counts.items()),
            "has_rule_labels": self._has_rule_labels,
        }

    def merge_state(self, state: dict) -> None:
        for (text, label), row_count in state["values"]:
            self.value_counts[text, ParsedLabel(*label)] += row_count
        for label, row_count in state["labels"]:
            self._label_counts[ParsedLabel(*label)] += row_count
        self._has_rule_labels |= state["has_rule_labels"]

    @property
    def class_counts(self) -> dict[str, int]:
        counts = dict.fromkeys(("benign", "attack", "unknown"), 0)
        for label, row_count in self._label_counts.items():
            counts[label.label_class] += row_count
        return counts

    @property
    def family_counts(self) -> dict[str, int]:
        """Row counts by attack family, largest first."""
        counts: Counter[str] = Counter()
        for label, row_count in self._label_counts.items():
            if label.family:
                counts[label.family] += row_count
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    def get_label_mapping(self) -> dict[str, str]:
        """Map each label value, most common first, to "benign", "unknown" or its family."""
        keys = sorted(self.value_counts, key=lambda key: (-self.value_counts[key], key[0]))
        return {text: label.family or label.label_class for text, label in keys}

    def describe_unmapped_labels(self) -> str:
        """Return an error message if no label is benign and some are unrecognized, or else ""."""
        has_unrecognized = any(
            label.family not in self.flows.profile.labels.families and _is_unrecognized(text, label)
            for text, label in self.value_counts
        )
        if self.class_counts["benign"] or not has_unrecognized:
            return ""
        if self._has_rule_labels:
            return "no rule labels a flow as benign; a last line `benign` covers all other flows"
        return (
            f"no label in column {self.flows.profile.labels.column!r} is known to mean benign: "
            f"{format_name_list(self.get_label_mapping(), 12)}. Name the benign one with --benign"
        )

    def _count_rule_values(self, rows: pl.DataFrame) -> None:
        for text, *label, row_count in rows.group_by(RULE_COLUMN, *LABEL_COLUMNS).len().rows():
            self.value_counts[f"{normalize_label(text)} (rule)", ParsedLabel(*label)] += row_count
            self._has_rule_labels = True

    def _count_column_values(self, rows: pl.DataFrame) -> None:
        names = [name for name in self.flows.profile.labels.columns if name in rows]
        if not names:
            return
        for file_index, *values, row_count in rows.group_by(FILE_INDEX_COLUMN, *names).len().rows():
            label = self.flows.mappings[file_index].labels.parse_label(*values)
            shown_values = values if label.label_class == "attack" else values[:1]
            text = " / ".join(filter(None, map(normalize_label, shown_values))) or "(empty)"
            self.value_counts[text, label] += row_count


def find_label_error(flows: Flows) -> str:
    """Return `describe_unmapped_labels` of `flows`, which are read up to the first benign row."""
    if not flows.labelled or flows.options.rules:
        return ""
    label_counts = LabelCounts(flows)
    with suppress(NoFlowsError):
        for records in flows.read_records():
            label_counts.add(records)
            if label_counts.class_counts["benign"]:
                break
    return label_counts.describe_unmapped_labels()


def _is_unrecognized(text: str, label: ParsedLabel) -> bool:
    """Return whether `text` counts as an attack only because nothing else matched it."""
    if label.label_class != "attack":
        return False
    is_own_family = label.attack_type == label.family != "attack"
    return is_own_family and text.split()[0] not in GENERIC_ATTACK_LABELS
