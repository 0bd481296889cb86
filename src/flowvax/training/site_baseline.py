"""Builds the site baseline during the training pass."""

from functools import partial
from typing import Any

import polars as pl

from flowvax.behavior.analyzer import REQUIRED_COLUMNS, BehaviorAnalyzer
from flowvax.behavior.baseline import SiteBaseline
from flowvax.behavior.config import BehaviorConfig
from flowvax.errors import InputError, format_name_list
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.config import BaselineMode
from flowvax.pipeline.flows import Flows
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.sources.networks import NetworkSet
from flowvax.training.feedback import Feedback


def should_build_baseline(flows: Flows, mode: BaselineMode) -> bool:
    """Return whether `flows` get a site baseline. A sample lacks most normal traffic."""
    if mode == "off" or (mode == "auto" and not flows.profile.complete):
        return False
    missing_columns = [name for name in REQUIRED_COLUMNS if name not in flows.profile]
    if missing_columns and mode == "on":
        raise InputError(f"{flows.name}: --baseline on needs {format_name_list(missing_columns)}")
    return flows.profile.canonical and not missing_columns


class SiteBaselineCollector:
    """Summarizes every flow that is not labelled as an attack."""

    def __init__(self, home_net: NetworkSet | None) -> None:
        self._home_net = home_net
        self.analyzer = BehaviorAnalyzer(BehaviorConfig(home_network=home_net))

    def add_batch(self, rows: pl.DataFrame) -> None:
        self.analyzer.add(rows.filter(pl.col(LABEL_CLASS_COLUMN) != "attack"))

    def get_cache_key(self) -> str:
        return f"site baseline {self._home_net}"

    def get_state(self) -> Any:
        return self.analyzer.get_state()

    def merge_state(self, state: Any) -> None:
        self.analyzer.merge_state(state)

    def build_baseline(self, feedback: Feedback | None) -> SiteBaseline | None:
        """Return the baseline, or None if no flow had a time and addresses."""
        if not self.analyzer.get_summary().flow_count:
            return None
        if feedback is None:
            return self.analyzer.build_baseline()
        verdicts = VerdictSet(feedback.verdicts)
        return self.analyzer.build_baseline(
            feedback.list_withheld_destinations(), partial(verdicts.match_behavior, now=0)
        )
