"""What a sensor has read, raised and lost."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from flowvax.counters import RECORDS, CounterCategory, Counts, select_counts
lazy from flowvax.incidents.engine import IncidentEngine
lazy from flowvax.pipeline.feature_stream import FeatureStream
lazy from flowvax.sources.capture import counters as capture_counters
lazy from flowvax.sources.netflow import counters as netflow_counters

_SKIPPED_CATEGORIES = (
    CounterCategory.SKIPPED_LINE,
    CounterCategory.SKIPPED_RECORD,
    CounterCategory.SKIPPED_PACKET,
)


class Metric(NamedTuple):
    """How a counter is exported. A gauge can fall. A dict's keys become the values of `label`."""

    description: str
    label: str = ""
    is_gauge: bool = False


@dataclass(frozen=True)
class Counters:
    """Each field is exported to Prometheus under its name, so the names must not change."""

    packets: Annotated[int, Metric("Packets metered")]
    records: Annotated[int, Metric("Flow records read")]
    flows: Annotated[int, Metric("Flows scored")]
    flagged_flows: Annotated[int, Metric("Flows over the flow model's threshold")]
    allowed_flows: Annotated[int, Metric("Flows that the allowlist kept from raising an alert")]
    incidents: Annotated[int, Metric("Incidents opened")]
    open_incidents: Annotated[int, Metric("Incidents that are open", is_gauge=True)]
    alerts: Annotated[int, Metric("Opens, updates and closes")]
    drifted_features: Annotated[int, Metric("Features that have drifted", is_gauge=True)]
    drift: Annotated[dict[str, float], Metric("Total variation distance", "feature", is_gauge=True)]
    drops: Annotated[dict[str, int], Metric("Input lost before it was read", "cause")]
    evictions: Annotated[dict[str, int], Metric("Entries evicted from a full table", "table")]
    skipped: Annotated[dict[str, int], Metric("Input that was read but gave no flow", "cause")]
    suppressed_findings: Annotated[int, Metric("Findings under the budget", is_gauge=True)] = 0
    allowed_findings: Annotated[int, Metric("Behavior findings that match the allowlist")] = 0
    silenced_flows: Annotated[int, Metric("Flagged flows that a benign verdict covers")] = 0
    silenced_findings: Annotated[int, Metric("Findings that a verdict covers", is_gauge=True)] = 0
    late_flows: Annotated[int, Metric("Flows that came after one that ended later")] = 0
    reloads: Annotated[int, Metric("Models loaded while running")] = 0
    failed_reloads: Annotated[int, Metric("New models that were refused")] = 0


def collect_counters(
    engine: IncidentEngine, stream: FeatureStream | None, counts: Counts, has_flagged_file: bool
) -> Counters:
    """Return the counters of `engine`, and those that `counts` has of its input."""
    monitor = engine.monitor
    drift = engine.detector.drift_monitor.find_drifted_columns()
    context = stream.context if stream else None
    evictions = {
        "flows": counts[capture_counters.EVICTED],
        "context": context.evicted_count if context else 0,
        "incidents": sum(correlator.evicted_count for correlator in engine.correlators),
    }
    if monitor:
        evictions["conversations"] = monitor.evicted_count
    if monitor and has_flagged_file:
        evictions["flagged buffer"] = engine.flow_buffer.evicted_count
    return Counters(
        packets=counts[capture_counters.PACKETS],
        records=counts[RECORDS],
        flows=engine.flow_count,
        flagged_flows=engine.flagged_count,
        allowed_flows=engine.allowed_count,
        incidents=engine.incident_count,
        alerts=sum(correlator.alert_count for correlator in engine.correlators),
        open_incidents=sum(correlator.open_count for correlator in engine.correlators),
        suppressed_findings=len(monitor.correlator.suppressed) if monitor else 0,
        allowed_findings=len(monitor.allowed) if monitor else 0,
        silenced_flows=engine.silenced_flow_count,
        silenced_findings=engine.silenced_finding_count,
        drifted_features=len(drift),
        drift=drift,
        drops={
            "exported records": counts[netflow_counters.LOST_RECORDS],
            "exported datagrams": counts[netflow_counters.LOST_DATAGRAMS],
        },
        evictions=evictions,
        skipped=select_counts(counts, *_SKIPPED_CATEGORIES),
    )
