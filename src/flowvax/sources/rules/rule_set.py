"""An ordered list of rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.sources.inputs import InputFile
from flowvax.sources.readers.text import read_line_blocks
from flowvax.sources.rules.matching import ConditionMatcher
from flowvax.sources.rules.parsing import parse_lines
from flowvax.sources.rules.rule import ALLOWLIST_CONDITIONS, CONDITION_COLUMNS, Rule


@dataclass(frozen=True)
class Rules:
    """Rules in order of precedence. Create them with `load` or `parse`.

    >>> rules = Rules.parse("scan src=10.0.0.0/24 dst_port=1-1023\\nbenign")
    >>> flows = pl.DataFrame({"src_ip": ["10.0.0.9", "10.0.0.9"], "dst_port": [22, 8080]})
    >>> rules.find_first_match(flows).to_list()
    [0, 1]
    """

    rules: tuple[Rule, ...] = ()

    @classmethod
    def load(cls, path: PathLike, labelled: bool = True, time_zone: str | None = None) -> Rules:
        """Read the rules file at `path`. The other parameters are those of `parse`."""
        file = InputFile(str(path), Path(path).expanduser())
        lines = (line for block in read_line_blocks(file) for line in block.decode().splitlines())
        return cls(parse_lines(lines, file.name, labelled, time_zone))

    @classmethod
    def parse(
        cls, text: str, name: str = "rules", labelled: bool = True, time_zone: str | None = None
    ) -> Rules:
        """Parse one rule from each line of `text`.

        Parameters
        ----------
        text
            Lines such as "portscan src=192.0.2.7 dst_port=1-1023". "#" starts a comment.
        name
            What error messages call the text.
        labelled
            Whether each line starts with a label. The lines of an allowlist have none.
        time_zone
            The zone of times that have no offset. The default is UTC.
        """
        return cls(parse_lines(text.splitlines(), name, labelled, time_zone))

    def __len__(self) -> int:
        return len(self.rules)

    def __iter__(self) -> Iterator[Rule]:
        return iter(self.rules)

    def check_columns(self, name: str, columns: Sequence[str]) -> None:
        """Raise InputError if the `columns` of the input `name` lack one that a rule tests."""
        for rule in self.rules:
            for condition in rule.conditions:
                tested_columns = CONDITION_COLUMNS[condition]
                is_missing = set(tested_columns).isdisjoint(columns)
                if is_missing and condition not in ALLOWLIST_CONDITIONS:
                    rule_name = rule.location or f"the rule {str(rule)!r}"
                    missing_columns = format_name_list(tested_columns)
                    raise InputError(f"{name}: has no {missing_columns}, which {rule_name} needs")

    def find_first_match(self, flows: pl.DataFrame) -> pl.Series:
        """Return, for each of the canonical `flows`, the index of its first rule, or null."""
        self.check_columns("the input", flows.columns)
        matcher = ConditionMatcher(flows)
        rule_indices = np.full(flows.height, -1, np.int32)
        for index, rule in enumerate(self.rules):
            is_match = rule_indices < 0
            for condition, value in rule.conditions.items():
                if is_match.any():
                    is_match &= matcher.match_condition(condition, value)
            rule_indices[is_match] = index
        return pl.Series("rule", rule_indices).replace(-1, None)

    def match_flows(self, flows: pl.DataFrame) -> pl.Series:
        """Return, for each of the canonical `flows`, whether any rule matches it."""
        return self.find_first_match(flows).is_not_null()
