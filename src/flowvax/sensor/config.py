"""A site's settings for detection."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from flowvax.behavior.indicators import IndicatorSet
from flowvax.files import PathLike
from flowvax.incidents.allowlist import load_allowlist
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.model.model import Model, load
from flowvax.sources.rules import Rules


@dataclass(frozen=True)
class SensorConfig:
    """The settings of a run. Its input files are read again by each `create_detector`.

    Attributes
    ----------
    incidents
        The settings other than the allowlist and the indicators.
    allowlist
        The allowlist, or its path. `time_zone` is the zone of its times.
    indicator_paths
        The files of indicators.
    flagged_path
        A file that gets the flows of every incident.
    suppressed_path
        A file that lists the findings that the budget suppressed.
    close_incidents
        Whether a run with a state directory closes its incidents when the input ends.
    """

    incidents: IncidentConfig
    allowlist: Rules | PathLike | None = None
    indicator_paths: Sequence[PathLike] = ()
    flagged_path: Path | None = None
    suppressed_path: Path | None = None
    time_zone: str | None = None
    close_incidents: bool = False

    def create_detector(self, model: Model | PathLike) -> FlowDetector:
        """Load `model`, the allowlist and the indicators."""
        model = model if isinstance(model, Model) else load(model)
        config = replace(
            self.incidents,
            allowlist=load_allowlist(self.allowlist, self.time_zone),
            indicators=IndicatorSet.read(self.indicator_paths) if self.indicator_paths else None,
        )
        return FlowDetector(model, config)


@lru_cache(maxsize=1)
def compute_settings_digest(detector: FlowDetector) -> str:
    """Return a digest of what decides the behavior findings, beside the traffic."""
    config = detector.config
    settings = (
        detector.site_baseline and detector.site_baseline.summary,
        detector.model.incident_budget,
        config.incidents_per_day,
        list(config.allowlist),
        config.home_net and config.home_net.members,
        config.indicators,
    )
    return sha256(repr(settings).encode()).hexdigest()
