"""The settings that decide which traffic raises an incident."""

from dataclasses import dataclass, field

from flowvax.behavior.indicators import IndicatorSet
from flowvax.incidents.grouping import QUIET_SECONDS
from flowvax.sources.networks import NetworkSet
from flowvax.sources.rules import Rules


@dataclass(frozen=True)
class IncidentConfig:
    """The options of `flowvax.detect`, which documents them, with their files loaded.

    `evaluation_interval_seconds` is the `interval_seconds` of `BehaviorMonitor`.
    """

    allowlist: Rules = field(default_factory=Rules)
    home_net: NetworkSet | None = None
    indicators: IndicatorSet | None = None
    quiet_seconds: float = QUIET_SECONDS
    incidents_per_day: float | None = None
    per_flow: bool = False
    flow_evidence: bool = True
    evaluation_interval_seconds: float | None = None
