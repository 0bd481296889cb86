"""Testing the conditions of rules on flows."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.enrichment import DST_NAME
from flowvax.schema.flow import MISSING_TIME, compute_end_time
from flowvax.sources.networks import NetworkSet, ParsedAddresses
from flowvax.sources.rules.rule import (
    ALLOWLIST_CONDITIONS,
    CONDITION_COLUMNS,
    DIRECTION_COLUMN,
    KIND_COLUMN,
)


class ConditionMatcher:
    """Tests conditions on one batch of flows, and converts each column at most once."""

    def __init__(self, flows: pl.DataFrame) -> None:
        self._flows = flows
        self._columns: dict[str, Any] = {}

    def match_condition(self, condition: str, value: Any) -> NDArray[np.bool_]:
        if condition == "start":
            return self._get_column("end") >= _to_microseconds(value)
        if condition == "end":
            start_times = self._get_column("start")
            return (start_times != MISSING_TIME) & (start_times <= _to_microseconds(value))
        if condition == "protocol":
            return np.isin(self._get_column("protocol"), value)
        is_match = np.zeros(self._flows.height, bool)
        for name in CONDITION_COLUMNS[condition]:
            if name not in self._flows.columns:
                continue
            column = self._get_column(name)
            if condition == "domain":
                is_match |= _match_domains(column, value)
            elif condition in ALLOWLIST_CONDITIONS:
                is_match |= column.is_in(value).fill_null(False).to_numpy()
            elif isinstance(value, NetworkSet):
                is_match |= value.contains_parsed(column)
            else:
                for low, high in value:
                    is_match |= (column >= low) & (column <= high)
        return is_match

    def _get_column(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self._convert_column(name)
        return self._columns[name]

    def _convert_column(self, name: str) -> Any:
        if name.endswith("_ip"):
            return ParsedAddresses(self._flows[name])
        if name in (DST_NAME, DIRECTION_COLUMN, KIND_COLUMN):
            return self._flows[name].cast(pl.String)
        if name in ("start", "end"):
            adds_duration = name == "end" and "duration" in self._flows.columns
            return self._flows.select(compute_end_time(adds_duration)).to_series().to_numpy()
        return self._flows[name].cast(pl.Int64, strict=False).fill_null(-1).to_numpy()


def _match_domains(names: pl.Series, domains: Sequence[str]) -> NDArray[np.bool_]:
    """Return whether each of `names` is one of `domains` or a subdomain of one."""
    # A name has no line break, so the one appended here anchors a pattern to the name's end.
    patterns = [f".{domain}\n" for domain in domains]
    return ("." + names + "\n").str.contains_any(patterns).fill_null(False).to_numpy()


def _to_microseconds(time: datetime) -> int:
    return round(time.timestamp() * 1e6)
