"""Checking and repairing rows against the constraints of a Profile and the rules of its meter."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np
import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.schema.formula import get_formula_inputs
from flowvax.schema.profile import Column, Profile
from flowvax.schema.profiles.meters import get_meter_rules
from flowvax.schema.rule_table import Mask, RoundedRuleTable, RuleTable
from flowvax.schema.rules import Rule, Rules, find_inputs, list_column_rules
from flowvax.schema.value_ranges import Values, round_half_away

# Prevents an upper limit such as 2.9999999 on an integer column from being rounded down to 2.
INTEGER_TOLERANCE = 1e-6
# Rows are taken to follow a rule if at least this fraction of them satisfies it.
_MIN_CONFORMING_FRACTION = 0.995


class RuleChecker:
    """Checks `rows`, which have the column names of `profile`, allowing for rounding.

    Rules that refer to a column that `rows` lacks are skipped.
    """

    def __init__(self, rows: pl.DataFrame, profile: Profile) -> None:
        self._rows = rows
        self._profile = profile
        self._meter = get_meter_rules(profile)
        self._table = RuleTable(rows, profile)

    def check_all_rules(self) -> dict[Rule, Mask]:
        """Return each broken rule, with the rows that break it."""
        rules = _list_rules(self._profile, self._rows.schema, self._meter.required)
        violations = self._check_rules(rules)
        for versions in self._meter.variants:
            violations |= self._check_versions(versions)
        return violations

    def select_meter_rules(self) -> Rules:
        """Return the meter's rules for more rows like these: of their version, and typical ones."""
        rules = list(self._meter.required)
        for versions in self._meter.variants:
            rules += max(versions, key=self._compute_conforming_fraction)
        rules += [
            rule
            for rule in self._meter.typical
            if self._compute_conforming_fraction([rule]) >= _MIN_CONFORMING_FRACTION
        ]
        return tuple(_select_applicable_rules(rules, self._rows.columns))

    def _compute_conforming_fraction(self, rules: Iterable[Rule]) -> float:
        return float(np.mean(self._count_violations(self._check_rules(rules)) == 0))

    def _count_violations(self, violations: Mapping[Rule, Mask]) -> np.ndarray:
        return sum(violations.values(), np.zeros(self._rows.height, int))

    def _check_versions(self, versions: tuple[Rules, ...]) -> dict[Rule, Mask]:
        """Report the rows that satisfy no version, by the version that most rows satisfy."""
        results = [self._check_rules(rules) for rules in versions]
        is_broken = np.array([self._count_violations(result) > 0 for result in results])
        closest = results[is_broken.sum(axis=1).argmin()]
        breaks_all = is_broken.all(axis=0)
        masks = {rule: mask & breaks_all for rule, mask in closest.items()}
        return {rule: mask for rule, mask in masks.items() if mask.any()}

    def _check_rules(self, rules: Iterable[Rule]) -> dict[Rule, Mask]:
        masks = {
            rule: self._check_rule(rule)
            for rule in _select_applicable_rules(rules, self._rows.columns)
        }
        return {rule: mask for rule, mask in masks.items() if mask.any()}

    def _check_rule(self, rule: Rule) -> Mask:
        is_broken = self._table.find_violations(rule)
        exemption = self._meter.exemptions.get(rule.column)
        if exemption and not rule.is_bound and find_inputs(exemption) <= set(self._rows.columns):
            is_broken &= ~self._table.evaluate_condition(exemption)
        # Interval arithmetic is slower, so it only reexamines the rows that fail an exact check.
        if is_broken.any():
            suspects = self._rows[sorted(rule.inputs | {rule.column})].filter(is_broken)
            rounded_table = RoundedRuleTable(suspects, self._profile)
            is_broken[is_broken.copy()] = rounded_table.find_violations(rule)
        return is_broken


def is_valid(rows: pl.DataFrame, profile: Profile) -> pl.Series:
    """Return whether each of `rows`, with the column names of `profile`, satisfies every rule."""
    masks = RuleChecker(rows, profile).check_all_rules().values()
    return pl.Series(~np.any([np.zeros(rows.height, bool), *masks], axis=0))


def find_violations(rows: pl.DataFrame, profile: Profile) -> pl.DataFrame:
    """Return a boolean column for each column of `rows`: whether the row breaks a rule of it."""
    masks = {name: np.zeros(rows.height, bool) for name in rows.columns}
    for rule, mask in RuleChecker(rows, profile).check_all_rules().items():
        masks[rule.column] |= mask
    return pl.DataFrame(masks)


def repair_rows(
    rows: pl.DataFrame,
    profile: Profile,
    meter_rules: Rules = (),
    relative_columns: Collection[str] = (),
) -> pl.DataFrame:
    """Recompute derived columns, and replace every other value with the nearest valid one.

    The constraints are those of `profile`, and `meter_rules`. A row whose limits conflict stays
    invalid. Each of `relative_columns` holds a position between its lower limit, at 0, and its
    upper limit, at 1, and is converted to the value at that position.
    """
    table = RuleTable(rows, profile)
    repaired = []
    for name, rules in group_rules_by_column(profile, rows.schema, meter_rules).items():
        column = rows[name]
        if any(rule.relation != "is" for rule in rules):
            values = _repair_numbers(table, name, rules, name in relative_columns)
            column = pl.Series(name, values, nan_to_null=True)
            if rows.schema[name] == pl.String:  # an integer code, such as TCP flags
                column = column.cast(pl.Int64, strict=False).cast(pl.String).fill_null(rows[name])
        for rule in rules:
            if rule.relation == "is":
                constant = pl.Series(name, [rule.formula]).cast(column.dtype, strict=False)
                applies = pl.Series(table.evaluate_condition(rule.condition))
                column = column.zip_with(~applies, constant)
        table.set_column(column)
        repaired.append(column)
    return rows.with_columns(repaired)


def group_rules_by_column(
    profile: Profile, schema: pl.Schema, meter_rules: Rules
) -> dict[str, list[Rule]]:
    """Return the rules of each column of `schema` that has any, in the order of repair."""
    rules_by_column = defaultdict(list)
    for rule in _select_applicable_rules(_list_rules(profile, schema, meter_rules), schema):
        rules_by_column[rule.column].append(rule)
    dependencies = {
        name: {each for rule in rules for each in rule.inputs} - {name}
        for name, rules in rules_by_column.items()
    }
    return {name: rules_by_column[name] for name in _sort_topologically(dependencies)}


def is_derived(column: Column, available_names: Collection[str]) -> bool:
    """Return whether `column` has a formula whose inputs are all in `available_names`."""
    return bool(column.formula) and get_formula_inputs(column.formula) <= set(available_names)


def sort_by_dependency(columns: list[Column]) -> list[Column]:
    """Return `columns` in topological order: each after those that its formulas refer to."""
    column_by_name = {column.name: column for column in columns}
    dependencies = {
        column.name: {name for formula in column.formulas for name in get_formula_inputs(formula)}
        for column in columns
    }
    return [column_by_name[name] for name in _sort_topologically(dependencies)]


def _sort_topologically(dependencies: Mapping[str, set[str]]) -> list[str]:
    graph = {name: sorted(inputs) for name, inputs in dependencies.items()}
    try:
        return [name for name in TopologicalSorter(graph).static_order() if name in graph]
    except CycleError as error:
        cycle = format_name_list(error.args[1])
        raise InputError(f"the profile's formulas have a circular dependency: {cycle}") from None


def _list_rules(profile: Profile, schema: pl.Schema, meter_rules: Rules) -> list[Rule]:
    """Return the constraints of the columns of `schema`, followed by `meter_rules`."""
    applicable_rules = _select_applicable_rules(meter_rules, schema)
    redefined_names = {rule.column for rule in applicable_rules if rule.is_definition}
    rules = []
    for column in profile.columns:
        if column.name in schema:
            is_ignored_number = column.role == "ignored" and schema[column.name].is_numeric()
            is_number = column.role == "number" or is_ignored_number
            rules += list_column_rules(column, profile, is_number)
    kept = [rule for rule in rules if not (rule.is_definition and rule.column in redefined_names)]
    return kept + applicable_rules


def _select_applicable_rules(rules: Iterable[Rule], names: Iterable[str]) -> list[Rule]:
    available = set(names)
    return [rule for rule in rules if rule.column in available and rule.inputs <= available]


def _repair_numbers(table: RuleTable, name: str, rules: list[Rule], is_relative: bool) -> Values:
    """Compute, round and clip a column, then apply the "==" rules that do not define it."""
    low, high = table.compute_limits(rules)
    values = table.get_values(name)
    if is_relative:
        values = low + values * (high - low)
    for rule in rules:
        if rule.is_definition:
            values = table.evaluate(rule.formula).low
    if table.is_integer(name):
        values = round_half_away(values)
        low = np.ceil(low - INTEGER_TOLERANCE) + 0.0
        high = np.floor(high + INTEGER_TOLERANCE)
    values = np.maximum(np.minimum(values, high), low)  # the lower limit takes precedence
    for rule in rules:
        if rule.relation == "==" and not rule.is_definition:
            table.set_column(pl.Series(name, values))
            applies = table.evaluate_condition(rule.condition)
            values = np.where(applies, table.evaluate(rule.formula).low, values)
    return round_half_away(values) if table.is_integer(name) else values
