"""Applies benign verdicts to flagged flows, up to the volume that each covers."""

from typing import Any

from flowvax.behavior.units import HOUR
from flowvax.incidents.finding import Finding
from flowvax.incidents.verdict_scope import get_volume_limits
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.verdict import Verdict


class FlowSilencer:
    """Counts the flows and sent bytes that each verdict has silenced in the current hour."""

    def __init__(self) -> None:
        self._hour = 0
        self._volumes: dict[str, tuple[int, int]] = {}  # by the verdict's incident

    def match_flow(self, finding: Finding, verdicts: VerdictSet) -> Verdict | None:
        """Return the verdict that silences `finding`, if any, and add the flow to its volume."""
        if finding.event_time // HOUR != self._hour:
            self._hour = finding.event_time // HOUR
            self._volumes = {}
        for verdict in verdicts.match_flow(finding):
            flow_count, src_bytes = self._volumes.get(verdict.incident, (0, 0))
            flow_count += finding.flow_count
            src_bytes += finding.src_bytes
            max_flows, max_bytes = get_volume_limits(verdict.scope)
            if flow_count <= max_flows and src_bytes <= max_bytes:
                self._volumes[verdict.incident] = (flow_count, src_bytes)
                return verdict
        return None

    def get_state(self) -> dict[str, Any]:
        return {"hour": self._hour, "volumes": dict(self._volumes)}

    def restore_state(self, state: dict[str, Any]) -> None:
        self._hour = state["hour"]
        self._volumes = {key: tuple(volume) for key, volume in state["volumes"].items()}
