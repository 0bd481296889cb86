"""Rules: the identities and inequalities among the columns of a row."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from functools import lru_cache
from typing import Literal, cast

from msgspec import field

from flowvax.schema.formula import evaluate_formula
from flowvax.schema.profile import Column, Profile
from flowvax.schema.protocols import TCP
from flowvax.schema.records import Record
from flowvax.schema.value_ranges import OPERATORS

# "is" compares text. The last two relations have no formula.
type Relation = Literal["==", "<=", ">=", "is", "is an integer", "is a finite number"]

_RULE_PATTERN = re.compile(r"(\w+) (==|<=|>=) (.+?)(?: when (.+))?")


class Rule(Record, frozen=True, omit_defaults=True):
    """The statement "`column` `relation` `formula`", for the rows that satisfy `condition`.

    Formulas and conditions can use `value_ranges.OPERATORS`. In them, the protocol column holds
    IANA numbers. A row is repaired by changing `column`, after the other columns that the rule
    refers to. Only an "==" rule may refer to its own column; it then applies after the limits.

    `description` replaces a formula that is too long to show.
    """

    column: str = field(name="column")
    relation: Relation = field(name="relation")
    formula: str = field(name="formula", default="")
    condition: str = field(name="condition", default="")
    description: str = field(name="description", default="")

    def __post_init__(self) -> None:
        _ = self.inputs  # raises InputError for an invalid formula

    @property
    def inputs(self) -> frozenset[str]:
        """The names of the columns that the formula and the condition refer to."""
        formula = "" if self.relation == "is" else self.formula
        return find_inputs(formula) | find_inputs(self.condition)

    @property
    def is_bound(self) -> bool:
        """Whether this is an unconditional, constant limit."""
        return self.relation in ("<=", ">=") and not self.inputs

    @property
    def is_definition(self) -> bool:
        """Whether other columns determine the column in every row."""
        return self.relation == "==" and not self.condition and self.column not in self.inputs

    def __str__(self) -> str:
        if self.description:
            return f"{self.column} {self.description}"
        statement = f"{self.column} {self.relation} {self.formula}".rstrip()
        return f"{statement} when {self.condition}" if self.condition else statement


type Rules = tuple[Rule, ...]


@dataclass(frozen=True)
class MeterRules:
    """What follows from how a flow meter computes its columns, beyond the profile's constraints.

    They are not stored in a profile, so a stored profile is checked with the current rules.

    Attributes
    ----------
    required
        The rules of every version of the meter. An unconditional "==" rule replaces the `formula`
        of its column.
    variants
        For each aspect in which versions of the meter differ, the rules of each version. A valid
        row satisfies all the rules of one version of each aspect.
    typical
        Rules that a valid row may break. A generator keeps those that its real rows keep.
    exemptions
        By column, the condition under which the meter does not keep that column's rules, other than
        its bounds.
    resolutions
        By column, the step to which the meter rounds values, where that is coarse.
    abbreviation_threshold
        The magnitude from which published values may have only three significant digits.
    """

    required: Rules = ()
    variants: tuple[tuple[Rules, ...], ...] = ()
    typical: Rules = ()
    exemptions: Mapping[str, str] = dataclass_field(default_factory=dict)
    resolutions: Mapping[str, float] = dataclass_field(default_factory=dict)
    abbreviation_threshold: float = float("inf")


def parse_rule(text: str, description: str = "") -> Rule:
    """Parse `text` of the form "COLUMN <= FORMULA", with an optional " when CONDITION"."""
    match = _RULE_PATTERN.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r} is not a rule")
    column, relation, formula, condition = match.groups(default="")
    return Rule(column, cast("Relation", relation), formula, condition, description)


def parse_rules(*texts: str | Rule) -> Rules:
    """Apply `parse_rule` to each of `texts` that is not yet a rule."""
    return tuple(parse_rule(text) if isinstance(text, str) else text for text in texts)


def list_column_rules(column: Column, profile: Profile, is_number: bool) -> list[Rule]:
    """Return the constraints of `column` as rules. Only `without_tcp` applies to text."""
    name = column.name
    rules = []
    if is_number:
        rules.append(Rule(name, "is a finite number"))
        if column.integer:
            rules.append(Rule(name, "is an integer"))
        if column.formula:
            rules.append(Rule(name, "==", column.formula))
        rules += [Rule(name, ">=", formula) for formula in column.at_least]
        for formula in column.at_most:
            # `low` takes precedence over a limit that is below it.
            limit = formula if column.low is None else f"max({formula}, {column.low})"
            rules.append(Rule(name, "<=", limit, description=f"<= {formula}"))
        if column.low is not None:
            rules.append(Rule(name, ">=", f"{column.low:.15g}"))
        if column.high is not None:
            rules.append(Rule(name, "<=", f"{column.high:.15g}"))
    if column.without_tcp is not None and profile.protocol_column:
        rules.append(
            Rule(
                name,
                "is",
                column.without_tcp,
                condition=f"{profile.protocol_column!r} != {TCP}",
                description=f"is {column.without_tcp} when the protocol is not TCP",
            )
        )
    return rules


@lru_cache(maxsize=4096)
def find_inputs(formula: str) -> frozenset[str]:
    """Return the names of the columns that the formula or condition of a rule refers to."""
    if not formula:
        return frozenset()
    operators = dict.fromkeys(OPERATORS, frozenset.union)
    return evaluate_formula(
        formula,
        lambda name: frozenset([name]),
        lambda _: frozenset(),
        operators | {"in": lambda name, _: frozenset([name])},
    )
