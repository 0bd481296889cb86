"""An engine that takes flows and verdicts step by step."""

import flowvax
from flowvax.incidents.config import IncidentConfig
from flowvax.incidents.engine import IncidentEngine
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.incidents.verdict_scope import create_scope
from flowvax.model.verdict import Verdict
from tests.behavior_factories import DAY_SECONDS
from tests.saved_state import copy_through_bytes


def make_verdict(alert, label="benign", **changes):
    return Verdict(incident=alert.incident, label=label, scope=create_scope(alert), **changes)


def select_opened(alerts):
    return [alert for alert in alerts if alert.state == "open"]


class SteppedEngine:
    """Evaluates once for each step. With `restarts`, a new engine continues after each."""

    def __init__(self, model, restarts=False, learns_baseline=False, **settings):
        self.model = model
        self._config = IncidentConfig(evaluation_interval_seconds=DAY_SECONDS, **settings)
        self._restarts = restarts
        self._learns_baseline = learns_baseline
        self._verdicts = ()
        self.engine = self._create_engine()

    def add_flows(self, flows):
        alerts = []
        stream = self.engine.detector.open_stream(flowvax.read(flows))
        for batch in self.engine.select_batches(stream):
            for step_alerts in self.engine.process_batch(batch):
                alerts += step_alerts
        return alerts + self._finish_step()

    def set_verdicts(self, *verdicts):
        self._verdicts = verdicts
        return self.engine.set_verdicts(verdicts) + self._finish_step()

    def reload_model(self, model):
        self.model = model
        self.engine.switch_detector(FlowDetector(model, self._config))

    def _create_engine(self):
        detector = FlowDetector(self.model, self._config)
        return IncidentEngine(detector, learns_baseline=self._learns_baseline)

    def _finish_step(self):
        alerts = self.engine.monitor.evaluate_pending_flows() if self.engine.monitor else []
        if self._restarts:
            state = copy_through_bytes(self.engine.get_state())
            self.engine = self._create_engine()
            alerts += self.engine.restore_state(state) + self.engine.set_verdicts(self._verdicts)
        return alerts
