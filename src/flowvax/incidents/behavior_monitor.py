"""Evaluates the behavior detectors as flows arrive, and raises their incidents."""

import time
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.behavior.analyzer import EVICTED_CONVERSATIONS, EVICTED_QUERIES, BehaviorAnalyzer
from flowvax.behavior.baseline import SiteBaseline
from flowvax.behavior.config import BehaviorConfig
from flowvax.behavior.finding import BehaviorFinding
from flowvax.behavior.learning import BaselineLearner
from flowvax.behavior.units import SECOND, to_datetime
from flowvax.incidents.alert import Alert
from flowvax.incidents.allowlist import apply_allowlist
from flowvax.incidents.behavior_correlation import BehaviorCorrelator, FindingList
from flowvax.incidents.verdicts import VerdictSet
from flowvax.model.incident_budget import IncidentBudget
from flowvax.pipeline.event_time import LAST_SEEN_COLUMN
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME, compute_end_time
from flowvax.sources.rules import Rules

# One evaluation takes about as long as reading and scoring this many flows.
_FLOWS_PER_EVALUATION = 20_000
EVALUATION_INTERVAL_SECONDS = 3_600
# After this many evaluations, intervals with few flows are combined, up to the maximum length.
_UNCONDITIONAL_EVALUATION_COUNT = 48
_MAX_EVALUATION_INTERVAL_SECONDS = 6 * 3_600
# On live input, new flows wait this long in wall time, or longer if evaluation is slow.
LIVE_EVALUATION_DELAY_SECONDS = 5.0
_MAX_LIVE_EVALUATION_TIME_FRACTION = 0.05

# Takes the changed findings that are neither allowlisted nor silenced, and the event time.
type EvaluationListener = Callable[[list[BehaviorFinding], int], object]


class BehaviorMonitor:
    """The behavior half of `detect`: flows go in, and alerts come out.

    The detectors are evaluated at the end of each `interval_seconds` of event time that had flows,
    so the alerts do not depend on batch boundaries. By default that is every hour, and less often
    late in a long, sparse input. Live input is also evaluated by `advance_time`, within seconds.
    `copy.deepcopy` forks a monitor.

    `silenced` lists the findings that a benign verdict covers, and `silenced_counts` counts them by
    the incident of that verdict. With a `learner`, the baseline goes on learning.
    """

    def __init__(
        self,
        baseline: SiteBaseline,
        budget: IncidentBudget | None = None,
        config: BehaviorConfig | None = None,
        allowlist: Rules | None = None,
        interval_seconds: float | None = None,
        learner: BaselineLearner | None = None,
    ) -> None:
        config = config or BehaviorConfig()
        self.analyzer = BehaviorAnalyzer(config, baseline, learner)
        self.correlator = BehaviorCorrelator(budget or IncidentBudget(), config.retention_seconds)
        self.retention_seconds = config.retention_seconds
        self.allowed = FindingList()
        self.silenced = FindingList()
        self.silenced_counts: Counter[str] = Counter()
        self.listeners: list[EvaluationListener] = []
        self._allowlist = allowlist or Rules()
        self._counted_findings = FindingList()  # unlike `silenced`, it is not saved
        self._verdicts = VerdictSet()
        self._verdict_digest = self._verdicts.compute_digest()
        self._interval = round((interval_seconds or EVALUATION_INTERVAL_SECONDS) * 1e6)
        self._is_interval_fixed = interval_seconds is not None
        self._evaluation_count = 0
        self._evaluation_time = MISSING_TIME
        self._pending_flow_count = 0
        self._now = MISSING_TIME
        self._expiry_time = MISSING_TIME
        self._pending_since: float | None = None  # the wall time of the first unevaluated flow
        self._evaluation_seconds = 0.0
        self._is_baseline_new = False

    @property
    def evicted_count(self) -> int:
        """The conversations and queried names that the analyzer dropped at its memory limit."""
        return self.analyzer.counts[EVICTED_CONVERSATIONS] + self.analyzer.counts[EVICTED_QUERIES]

    def take_state(self, previous: BehaviorMonitor) -> None:
        """Continue with the traffic and incidents of `previous`, which must not be used again."""
        self.analyzer.merge_state(previous.analyzer.get_state())
        previous.correlator.budget = self.correlator.budget
        self.correlator = previous.correlator
        self.allowed = previous.allowed
        self.silenced = previous.silenced
        self.silenced_counts = previous.silenced_counts
        self._counted_findings = previous._counted_findings
        self.listeners = previous.listeners
        self.analyzer.update_baseline()
        self._now = previous._now
        self._expiry_time = previous._expiry_time
        self.request_full_evaluation()

    def set_verdicts(self, verdicts: VerdictSet) -> list[Alert]:
        """Replace the verdicts. If they have changed, the next evaluation judges all traffic."""
        self._verdicts = verdicts
        self.analyzer.set_confirmed_attacks(verdicts.list_confirmed_attacks())
        learner = self.analyzer.learner
        if learner and learner.set_confirmed_destinations(verdicts.list_confirmed_destinations()):
            self.analyzer.update_baseline()
        digest = verdicts.compute_digest()
        if digest != self._verdict_digest and self._now != MISSING_TIME:
            self.request_full_evaluation()
        self._verdict_digest = digest
        return self.correlator.apply_verdicts(verdicts, self._now)

    def request_full_evaluation(self) -> None:
        """Have the next evaluation judge all traffic, because the settings have changed."""
        self._pending_since = time.monotonic()
        self._is_baseline_new = True

    def get_state(self) -> dict[str, Any]:
        return {
            "analyzer": self.analyzer.get_snapshot(),
            "correlator": self.correlator.get_state(),
            "silenced": self.silenced.get_state(),
            "verdict_digest": self._verdict_digest,
            "now": self._now,
            "expiry_time": self._expiry_time,
            "evaluation_time": self._evaluation_time,
            "evaluation_count": self._evaluation_count,
            "pending_flow_count": self._pending_flow_count,
            "needs_full_evaluation": self._is_baseline_new,
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        """Continue from `state`. The monitor must be new."""
        self.analyzer.restore_snapshot(state["analyzer"])
        self.correlator.restore_state(state["correlator"])
        self.silenced.restore_state(state["silenced"])
        self._verdict_digest = state["verdict_digest"]
        self._now = state["now"]
        self._expiry_time = state["expiry_time"]
        self._evaluation_time = state["evaluation_time"]
        self._evaluation_count = state["evaluation_count"]
        self._pending_flow_count = state["pending_flow_count"]
        if self._pending_flow_count:
            self._pending_since = time.monotonic()
        if state["needs_full_evaluation"]:
            self.request_full_evaluation()

    def add_flows(
        self, flows: pl.DataFrame, flagged: NDArray[np.bool_] | None = None
    ) -> list[Alert]:
        """Add canonical `flows` that end after those so far, with the flow model's flags."""
        if flows.is_empty():
            return []
        if END_TIME_COLUMN not in flows:
            flows = flows.with_columns(compute_end_time("duration" in flows))
            order = flows[END_TIME_COLUMN].to_numpy().argsort(kind="stable")
            flows = flows[order]
            flagged = None if flagged is None else flagged[order]
        end_times = np.maximum.accumulate(flows[END_TIME_COLUMN].to_numpy().clip(self._now))
        interval_indices = end_times // self._interval
        offsets = [0, *(np.flatnonzero(np.diff(interval_indices)) + 1).tolist(), flows.height]
        alerts = []
        for start, stop in pairwise(offsets):
            if self._is_evaluation_due(int(end_times[start])):
                alerts += self.evaluate_pending_flows()
            self._add_interval(flows[start:stop], None if flagged is None else flagged[start:stop])
            self._now = int(end_times[stop - 1])
        return alerts

    def advance_time(self, now: int) -> list[Alert]:
        """Return the alerts that are due on live input, whose stream time has reached `now`."""
        if now == MISSING_TIME:
            return []
        if self._pending_since is None:
            return self.correlator.add_findings([], now)
        delay_seconds = max(
            LIVE_EVALUATION_DELAY_SECONDS,
            self._evaluation_seconds / _MAX_LIVE_EVALUATION_TIME_FRACTION,
        )
        is_due = time.monotonic() - self._pending_since >= delay_seconds
        return self.evaluate_pending_flows() if is_due else []

    def evaluate_pending_flows(self) -> list[Alert]:
        """Run the detectors now, if flows were added since they last ran."""
        if self._pending_since is None or self._now == MISSING_TIME:
            return []
        start_time = time.monotonic()
        self._pending_since = None
        self._pending_flow_count = 0
        self._evaluation_count += 1
        self._evaluation_time = self._now
        self.analyzer.expire(self._expiry_time)
        findings = self.analyzer.get_changed_findings()
        if self._is_baseline_new:  # any score may have changed, with or without new traffic
            self._is_baseline_new = False
            findings = self._get_recent_findings()
        learner = self.analyzer.learner
        if learner:
            learner.withhold_findings(findings, self._expiry_time)
        findings, allowed_findings = apply_allowlist(findings, self._allowlist)
        for finding in allowed_findings:
            self.allowed.add_finding(finding)
        findings = self._apply_verdicts(findings)
        alerts = self.correlator.add_findings(findings, self._now)
        for alert in alerts:
            if learner and alert.finding:  # a low `min_score` lets any finding open an incident
                learner.withhold_finding(alert.finding, self._expiry_time)
        for listener in self.listeners:
            listener(findings, self._now)
        self._evaluation_seconds = time.monotonic() - start_time
        return alerts

    def close_incidents(self) -> list[Alert]:
        """Evaluate the last flows, and close every incident."""
        return self.evaluate_pending_flows() + self.correlator.close_incidents(self._now)

    def refresh_listed_findings(self) -> None:
        """Bring the findings without an incident up to date, since weak ones are evaluated late."""
        finding_lists = (self.correlator.suppressed, self.correlator.standing)
        if any(finding_lists):
            findings = self.analyzer.get_findings()
            for finding_list in finding_lists:
                finding_list.update_findings(findings)

    def _get_recent_findings(self) -> list[BehaviorFinding]:
        """The analyzer also holds older findings, whose incidents have closed."""
        cutoff = to_datetime(max(self._expiry_time - round(self.retention_seconds * SECOND), 0))
        return [finding for finding in self.analyzer.get_findings() if finding.last_seen > cutoff]

    def _apply_verdicts(self, findings: list[BehaviorFinding]) -> list[BehaviorFinding]:
        """Return the `findings` that no benign verdict covers, and list the others."""
        remaining = []
        for finding in findings:
            verdict = self._verdicts.match_behavior(finding, self._now)
            if verdict is None:
                self.silenced.remove_finding(finding)
                remaining.append(finding)
                continue
            if finding not in self._counted_findings:
                self.silenced_counts[verdict.incident] += 1
            self._counted_findings.add_finding(finding)
            self.silenced.add_finding(finding)
            self.correlator.suppressed.remove_finding(finding)
            self.correlator.standing.remove_finding(finding)
            if self.analyzer.learner:  # the verdict may be undone
                self.analyzer.learner.withhold_finding(finding, self._expiry_time)
        return remaining

    def _is_evaluation_due(self, next_end_time: int) -> bool:
        """Return whether to evaluate before adding a flow that ends at `next_end_time`."""
        if next_end_time // self._interval == self._now // self._interval:
            return False
        return (
            self._is_interval_fixed
            or self._evaluation_count < _UNCONDITIONAL_EVALUATION_COUNT
            or self._pending_flow_count >= _FLOWS_PER_EVALUATION
            or next_end_time - self._evaluation_time >= _MAX_EVALUATION_INTERVAL_SECONDS * 1_000_000
        )

    def _add_interval(self, flows: pl.DataFrame, flagged: NDArray[np.bool_] | None) -> None:
        self.analyzer.add(flows, flagged)
        self._pending_flow_count += flows.height
        if self._pending_since is None:
            self._pending_since = time.monotonic()
        # The analyzer has the flows' own times, which trail stream time after a clock reset.
        self._expiry_time = flows[END_TIME_COLUMN][-1]
        if LAST_SEEN_COLUMN in flows:
            self._expiry_time = min(self._expiry_time, flows[LAST_SEEN_COLUMN][-1])


def close_saved_incidents(state: dict[str, Any]) -> list[Alert]:
    """Close the incidents in a monitor's `state`, which no monitor will continue."""
    correlator = BehaviorCorrelator(IncidentBudget(), timeout_seconds=0)
    correlator.restore_state(state["correlator"])
    return correlator.close_incidents(state["now"])


def detect_behavior(
    flows: pl.DataFrame,
    baseline: SiteBaseline,
    budget: IncidentBudget | None = None,
    config: BehaviorConfig | None = None,
    flagged: NDArray[np.bool_] | None = None,
) -> list[Alert]:
    """Return the behavior alerts that `detect` gives for canonical `flows`, in any order."""
    monitor = BehaviorMonitor(baseline, budget, config)
    return monitor.add_flows(flows, flagged) + monitor.close_incidents()
