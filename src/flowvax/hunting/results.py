"""The result of `hunt`."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from flowvax.behavior.finding import BehaviorFinding, FindingCharts, TrafficSummary
from flowvax.behavior.home_network import HomeNetwork
from flowvax.notebook import NotebookDisplayMixin
from flowvax.schema.records import to_builtins


@dataclass(frozen=True, eq=False, repr=False)
class Hunt(NotebookDisplayMixin):
    """The result of `hunt`.

    Attributes
    ----------
    findings : list of BehaviorFinding
        Every finding with a score of at least `min_score` that the allowlist does not cover, the
        highest score first.
    allowed_count : int
        The number of further findings that the allowlist covers.
    silenced_findings : list of BehaviorFinding
        The further findings that benign verdicts in the state directory cover.
    min_score : float
        The lowest score that was reported.
    traffic : TrafficSummary
        The number of flows, conversations and hosts, and the time range.
    home_network : HomeNetwork
        The networks that were treated as the site's own, and whether they were inferred.
    has_baseline : bool
        Whether the traffic was compared with a model's site baseline.
    notes : list of str
        Remarks on the input, such as records that were skipped.
    get_charts : callable
        Takes one of `findings`, and returns the histograms of its flows' start times, gaps and
        sizes, as `timeline`, `gaps` and `sizes`. Each has `edges` and `counts`.
    """

    findings: list[BehaviorFinding]
    allowed_count: int
    silenced_findings: list[BehaviorFinding]
    min_score: float
    traffic: TrafficSummary
    home_network: HomeNetwork
    has_baseline: bool
    notes: list[str]
    get_charts: Callable[[BehaviorFinding], FindingCharts]

    def __repr__(self) -> str:
        return f"<Hunt: {len(self.findings):,} findings in {self.traffic.flow_count:,} flows>"

    @property
    def time_range(self) -> tuple[datetime, datetime]:
        """The start of the first flow and the end of the last, in UTC."""
        assert self.traffic.first_seen and self.traffic.last_seen  # `hunt` refuses empty input
        return self.traffic.first_seen, self.traffic.last_seen

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `flowvax hunt --json`."""
        return to_builtins(
            {
                "findings": self.findings,
                "allowed_count": self.allowed_count,
                "silenced_count": len(self.silenced_findings),
                "min_score": self.min_score,
                "flow_count": self.traffic.flow_count,
                "conversation_count": self.traffic.conversation_count,
                "host_count": self.traffic.host_count,
                "first_seen": self.traffic.first_seen,
                "last_seen": self.traffic.last_seen,
                "home_network": [str(network) for network in self.home_network.networks.members],
                "is_home_network_inferred": self.home_network.is_inferred,
                "has_baseline": self.has_baseline,
                "notes": self.notes,
            }
        )
