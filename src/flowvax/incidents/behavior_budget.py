"""Counts the incidents that `detect` gives, and fits a behavior threshold to a budget."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.finding import BehaviorFinding, get_severity
from flowvax.incidents.behavior_correlation import SEVERE_LEVELS, BehaviorCorrelator
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.engine import IncidentEngine
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.model import Model
from flowvax.pipeline.flows import Flows

_SCORE_STEP = 0.01


class RecordedDetection:
    """One run of `detect` with default options, which can be replayed with any behavior budget."""

    def __init__(self, model: Model, flows: Flows) -> None:
        self._evaluations: list[tuple[Sequence[BehaviorFinding], int]] = []
        detector = FlowDetector(model, IncidentConfig())
        engine = IncidentEngine(detector)
        if engine.monitor:
            engine.monitor.listeners.append(lambda *values: self._evaluations.append(values))
        stream = detector.open_stream(flows)
        detector.check_columns(stream.flows)
        for batch in engine.select_batches(stream):
            list(engine.process_batch(batch))
        engine.close_incidents()
        self.flow_incident_count = engine.flow_correlator.incident_count

    def count_behavior_incidents(self, budget: IncidentBudget) -> int:
        correlator = BehaviorCorrelator(budget, BehaviorConfig().retention_seconds)
        for findings, now in self._evaluations:
            correlator.add_findings(findings, now)
        return correlator.incident_count

    def fit_budget(self, incidents_per_day: float, max_incidents: int) -> IncidentBudget:
        """Lower `min_score` until the next step would raise more than `max_incidents` incidents.

        Severe findings open an incident at any `min_score`, so they alone can exceed that count.
        """
        scores = np.arange(BehaviorConfig().min_score, 1, _SCORE_STEP).round(2).tolist()
        severe_score = next(score for score in scores if get_severity(score) in SEVERE_LEVELS)
        budget = IncidentBudget(float(incidents_per_day), severe_score)
        for score in reversed(scores[: scores.index(severe_score)]):
            candidate = replace(budget, min_score=score)
            if self.count_behavior_incidents(candidate) > max_incidents:
                break
            budget = candidate
        return budget
