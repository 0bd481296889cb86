"""Labelling flows by a user's rules."""

import os
from collections.abc import Sequence

import polars as pl

from flowvax.counters import RECORDS, CounterCategory, CounterKey, Counts
from flowvax.files import PathLike
from flowvax.schema.flow import LABEL_COLUMNS
from flowvax.schema.labels import LabelVocabulary
from flowvax.sources.rules import Rule, Rules

type RuleSources = PathLike | Rules | Sequence[PathLike | Rules]

RULE_COLUMN = "_rule"  # the label that a rule gave the flow, as the rule spells it
_RULE_MATCHES = CounterKey("rule matches", CounterCategory.TOTAL)  # the subject is a rule's index


def load_rules(sources: RuleSources, time_zone: str | None) -> Rules:
    """Concatenate rule files and `Rules` objects, in the order given."""
    rules: list[Rule] = []
    for source in [sources] if isinstance(sources, str | os.PathLike | Rules) else sources:
        if not isinstance(source, Rules):
            source = Rules.load(source, time_zone=time_zone)
        rules += source.rules
    return Rules(tuple(rules))


def apply_rules(
    rows: pl.DataFrame, flows: pl.DataFrame, rules: Rules, labels: LabelVocabulary, counts: Counts
) -> pl.DataFrame:
    """Label `rows` by the first rule that matches `flows`, which are their canonical form."""
    rule_indices = rules.find_first_match(flows)
    for rule_index, match_count in rule_indices.drop_nulls().value_counts().rows():
        counts[_RULE_MATCHES.with_subject(str(rule_index))] += match_count
    rule_labels = pl.Series(RULE_COLUMN, [rule.label for rule in rules], pl.String)
    parsed_labels = {label: labels.parse_label(label) for label in rule_labels.unique()}
    rule_label = pl.col(RULE_COLUMN)
    changes = {}
    for position, name in enumerate(LABEL_COLUMNS):
        values = {label: parsed[position] for label, parsed in parsed_labels.items()}
        new_value = rule_label.replace_strict(values, return_dtype=pl.String)
        changes[name] = pl.when(rule_label.is_null()).then(name).otherwise(new_value)
    return rows.with_columns(rule_labels.gather(rule_indices)).with_columns(**changes)


def describe_unmatched_rules(rules: Rules, counts: Counts) -> list[str]:
    """Return a note on rules that labelled nothing: their address or time zone is often wrong."""
    unmatched = [
        rule
        for index, rule in enumerate(rules)
        if not counts[_RULE_MATCHES.with_subject(str(index))]
    ]
    if not unmatched or not counts[RECORDS]:
        return []
    first = unmatched[0]
    location = f"at {first.location} " if first.location else ""
    others = f", nor did {len(unmatched) - 1:,} more" if len(unmatched) > 1 else ""
    return [f"The rule {location}({first}) labelled no flow{others}."]
