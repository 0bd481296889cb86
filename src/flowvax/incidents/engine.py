"""The one decision path from feature rows to alerts. `detect` runs it, and so does `calibrate`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from itertools import compress
from typing import Any

import polars as pl

from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.learning import BaselineLearner, list_destinations
from flowvax.behavior.time_outliers import TIME_OUTLIERS
from flowvax.incidents.alert import Alert
from flowvax.incidents.behavior_correlation import BehaviorCorrelator
from flowvax.incidents.behavior_monitor import BehaviorMonitor, close_saved_incidents
from flowvax.incidents.correlation import AlertCorrelator
from flowvax.incidents.finding import Evidence, Finding
from flowvax.incidents.flow_annotations import annotate_flows
from flowvax.incidents.flow_buffer import FlowBuffer
from flowvax.incidents.flow_detector import IS_FLAGGED_COLUMN, FlowDetector, make_findings
from flowvax.incidents.flow_silencer import FlowSilencer
from flowvax.incidents.time_outliers import TimeOutlierCorrector
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.input_stream import ModelInputStream
from flowvax.model.model import Model
from flowvax.model.verdict import Verdict
from flowvax.pipeline.event_time import add_flow_times
from flowvax.pipeline.sorting import sort_batches
from flowvax.pipeline.stage import Batch
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.threads import map_in_background

_MAX_FINDINGS_PER_STEP = 20_000

type RowExplainer = Callable[[Model, pl.DataFrame], Sequence[Evidence]]
# Takes scored rows, and the ID of each row's incident.
type FlowRecorder = Callable[[pl.DataFrame, list[str]], object]


def _omit_evidence(_model: Model, flagged: pl.DataFrame) -> list[Evidence]:
    return [Evidence()] * flagged.height


class IncidentEngine:
    """Scores flows, and raises the incidents of the flow model and of the behavior detectors.

    Pass feature rows to `select_rows`, and its results to `process_batch` in order of end time.
    `select_batches` does the first step for finite input.

    Parameters
    ----------
    detector
        The model and the settings.
    explain_rows
        Gives the evidence of flagged rows. By default, flow incidents have none.
    record_flows
        Is called with the flows of each incident.
    learns_baseline
        Whether the site baseline goes on learning. `get_state` includes what it has learned.
    """

    def __init__(
        self,
        detector: FlowDetector,
        explain_rows: RowExplainer = _omit_evidence,
        record_flows: FlowRecorder | None = None,
        learns_baseline: bool = False,
    ) -> None:
        self.detector = detector
        self.flow_correlator = AlertCorrelator(detector.config.quiet_seconds)
        self.monitor: BehaviorMonitor | None = None
        self.flow_buffer = FlowBuffer()
        self.flow_count = 0
        self.flagged_count = 0
        self.allowed_count = 0
        self._explain_rows = explain_rows
        self._record_flows = record_flows
        self._learner = BaselineLearner() if learns_baseline else None
        self._stored_verdicts: list[Verdict] | None = None
        self._verdicts = VerdictSet()
        self._flow_silencer = FlowSilencer()
        self._silenced_flow_counts: Counter[str] = Counter()
        self._unreported_alerts: list[Alert] = []
        self.switch_detector(detector)

    @property
    def correlators(self) -> list[AlertCorrelator | BehaviorCorrelator]:
        behavior_correlators = [self.monitor.correlator] if self.monitor else []
        return [self.flow_correlator, *behavior_correlators]

    @property
    def incident_count(self) -> int:
        return sum(correlator.incident_count for correlator in self.correlators)

    @property
    def silenced_flow_count(self) -> int:
        """The flagged flows that a benign verdict has kept out of an incident."""
        return self._silenced_flow_counts.total()

    @property
    def silenced_finding_count(self) -> int:
        """The behavior findings that a benign verdict has silenced."""
        return self.monitor.silenced_counts.total() if self.monitor else 0

    @property
    def silenced_counts(self) -> Counter[str]:
        """Those flows and findings, by the incident of the verdict."""
        finding_counts = self.monitor.silenced_counts if self.monitor else Counter[str]()
        return self._silenced_flow_counts + finding_counts

    def switch_detector(self, detector: FlowDetector) -> None:
        """Continue with another detector.

        Open incidents, behavior state and the learned part of the baseline carry over.
        """
        self.detector = detector
        monitor = _create_monitor(detector, self._learner)
        if monitor:  # otherwise a previous monitor stays until its incidents have closed
            if self.monitor:
                monitor.take_state(self.monitor)
            elif self._record_flows:
                monitor.listeners.append(self._record_behavior_flows)
            self.monitor = monitor
        self._unreported_alerts += self._apply_verdicts()

    def set_verdicts(self, verdicts: Iterable[Verdict]) -> list[Alert]:
        """Replace the verdicts of the state directory, and return the alerts that this causes.

        Call it after `restore_state`, and whenever they change. They apply with those of the model.
        """
        self._stored_verdicts = list(verdicts)
        return self._apply_verdicts()

    def select_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Score feature `rows`, and return those that can raise an incident."""
        selected_rows, allowed_count = self.detector.select_rows(rows)
        self.flow_count += rows.height
        self.allowed_count += allowed_count
        return selected_rows

    def select_batches(self, stream: ModelInputStream) -> Iterator[Batch]:
        """Yield the selected rows of all of `stream`, with flow times and in order of end time."""
        profile = stream.flows.profile
        corrector = TimeOutlierCorrector()
        timed = (corrector.count_flows(add_flow_times(rows, profile)) for rows in stream)
        batches = map_in_background(self.select_rows, timed, self.detector.model.warm_up_scorer)
        if profile.time_column and stream.chain_spec.order_key != END_TIME_COLUMN:
            batches = sort_batches(batches, END_TIME_COLUMN)
        yield from map(Batch, corrector.correct_batches(batches))
        if corrector.outlier_count:
            stream.flows.counts[TIME_OUTLIERS] += corrector.outlier_count

    def process_batch(self, batch: Batch) -> Iterator[list[Alert]]:
        """Yield the alerts of each step. The watermark of `batch` is the stream's time."""
        rows = batch.rows
        if self._unreported_alerts:
            yield self._take_unreported_alerts()
        if rows.height:
            self.flagged_count += int(rows[IS_FLAGGED_COLUMN].sum())
            finding_rows = self.detector.select_finding_rows(rows)
            for flagged in finding_rows.iter_slices(_MAX_FINDINGS_PER_STEP):
                yield self._correlate_rows(flagged)
            if self.monitor and self.detector.uses_behavior:
                yield self._add_behavior_flows(self.monitor, rows)
        alerts = self.flow_correlator.advance_time(batch.watermark)
        if self.monitor:
            alerts += self.monitor.advance_time(batch.watermark)
        yield alerts

    def close_incidents(self) -> list[Alert]:
        """Evaluate the last flows, and close every open incident."""
        alerts = self._take_unreported_alerts() + self.flow_correlator.close_incidents()
        return alerts + self.monitor.close_incidents() if self.monitor else alerts

    def get_state(self) -> dict[str, Any]:
        """Return the incidents and the traffic, as JSON values with data frames among them."""
        return {
            "flow_correlator": self.flow_correlator.get_state(),
            "flow_silencer": self._flow_silencer.get_state(),
            "monitor": self.monitor.get_state() if self.monitor else None,
            "flow_buffer": self.flow_buffer.get_state(),
        }

    def restore_state(self, state: dict[str, Any]) -> list[Alert]:
        """Continue from `state`. Return the closes of incidents that this detector cannot continue.

        The engine must be new. Its counters start from 0.
        """
        self.flow_correlator.restore_state(state["flow_correlator"])
        self._flow_silencer.restore_state(state["flow_silencer"])
        if state["monitor"] is None:
            return []
        if self.monitor is None:
            return close_saved_incidents(state["monitor"])
        self.monitor.restore_state(state["monitor"])
        self.flow_buffer.restore_state(state["flow_buffer"])
        return []

    def _apply_verdicts(self) -> list[Alert]:
        verdicts = list(self.detector.model.verdicts)
        if self._stored_verdicts is not None:
            verdicts = [verdict for verdict in verdicts if not verdict.is_from_state]
            verdicts += self._stored_verdicts
        self._verdicts = VerdictSet(verdicts)
        benign_ids = {verdict.incident for verdict in self._verdicts if verdict.label == "benign"}
        alerts = self.flow_correlator.close_listed_incidents(benign_ids)
        return alerts + self.monitor.set_verdicts(self._verdicts) if self.monitor else alerts

    def _take_unreported_alerts(self) -> list[Alert]:
        alerts = self._unreported_alerts
        self._unreported_alerts = []
        return alerts

    def _correlate_rows(self, flagged: pl.DataFrame) -> list[Alert]:
        findings = make_findings(flagged, self.detector.home_net)
        if self._learner:
            _withhold_destinations(findings, self._learner)
        if self._verdicts:
            is_kept = [not self._silence_flow(finding) for finding in findings]
            findings = list(compress(findings, is_kept))
            flagged = flagged.filter(is_kept)
        alerts, incident_ids = self.flow_correlator.add_findings(
            findings, lambda indices: self._explain_rows(self.detector.model, flagged[indices])
        )
        if self._record_flows and findings:
            self._record_flows(annotate_flows(flagged, self.detector.model), incident_ids)
        return alerts

    def _silence_flow(self, finding: Finding) -> bool:
        verdict = self._flow_silencer.match_flow(finding, self._verdicts)
        if verdict:
            self._silenced_flow_counts[verdict.incident] += finding.flow_count
        return verdict is not None

    def _add_behavior_flows(self, monitor: BehaviorMonitor, rows: pl.DataFrame) -> list[Alert]:
        flagged = rows[IS_FLAGGED_COLUMN].to_numpy() if self.detector.config.flow_evidence else None
        if not self._record_flows:
            return monitor.add_flows(rows, flagged)
        self.flow_buffer.add_rows(rows)
        alerts = monitor.add_flows(rows, flagged)
        self.flow_buffer.evict_rows(monitor.retention_seconds)
        return alerts

    def _record_behavior_flows(self, findings: list[BehaviorFinding], _now: int) -> None:
        assert self.monitor and self._record_flows
        for finding in findings:
            incident_id = self.monitor.correlator.get_incident_id(finding)
            if incident_id:
                rows = self.flow_buffer.take_new_rows(finding, incident_id)
                if rows.height:
                    rows = annotate_flows(rows, self.detector.model, finding)
                    self._record_flows(rows, [incident_id] * rows.height)


def _withhold_destinations(findings: Iterable[Finding], learner: BaselineLearner) -> None:
    """Keep the destinations with which flagged flows exchanged data out of the baseline."""
    for finding in findings:
        if finding.has_payload:
            is_local = finding.direction in ("internal", "inbound")
            values = list_destinations(
                finding.kind, is_local, (), finding.destinations, finding.ports
            )
            learner.withhold_destinations(values, finding.last_seen)


def _create_monitor(
    detector: FlowDetector, learner: BaselineLearner | None
) -> BehaviorMonitor | None:
    if detector.site_baseline is None:
        return None
    config = detector.config
    budget = detector.model.incident_budget or IncidentBudget()
    if config.incidents_per_day is not None:
        budget = replace(budget, incidents_per_day=config.incidents_per_day)
    behavior_config = BehaviorConfig(home_network=config.home_net, indicators=config.indicators)
    return BehaviorMonitor(
        detector.site_baseline,
        budget,
        behavior_config,
        config.allowlist,
        config.evaluation_interval_seconds,
        learner,
    )
