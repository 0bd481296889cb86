"""Runs the engine of `detect` on one day many times, each time with another attack added."""

from collections.abc import Iterator
from copy import deepcopy
from datetime import datetime

import polars as pl

from flowvax.datasets.attacks import AttackTraffic
from flowvax.incidents.alert import Alert
from flowvax.incidents.behavior_monitor import EVALUATION_INTERVAL_SECONDS
from flowvax.incidents.engine import IncidentEngine
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.pipeline.stage import Batch
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.schema.flow import END_TIME_COLUMN
from flowvax.schema.labels import ROW_INDEX_COLUMN


class DayReplay:
    """The state of detection on canonical `flows` at `fork_time`, before which no attack starts.

    A flow's score and the incidents depend only on the flows that ended earlier, so the hours
    before `fork_time` are evaluated once.
    """

    def __init__(self, detector: FlowDetector, flows: pl.DataFrame, fork_time: datetime) -> None:
        self._detector = detector
        self._flows = flows
        self._is_before_fork = pl.col(END_TIME_COLUMN) < int(fork_time.timestamp() * 1e6)
        self._engine = IncidentEngine(detector)
        self._clean_rows = self._score_flows(flows)
        early_alerts = _process_rows(self._engine, self._clean_rows.filter(self._is_before_fork))
        self._early_incidents = {alert.incident for alert in early_alerts}

    def count_incidents(self) -> int:
        """Return the number of incidents on the whole day without an attack."""
        late_incidents = {alert.incident for alert in self._replay_from_fork(self._clean_rows)}
        return len(self._early_incidents | late_incidents)

    def find_first_alert(self, traffic: AttackTraffic) -> Alert | None:
        """Return the first alert that shows the attack, and evaluate nothing after it."""
        rows = self._score_flows(pl.concat([self._flows, traffic.flows]))
        for alert in self._replay_from_fork(rows):
            if traffic.is_shown_by(alert.sources.top, alert.destinations.top):
                return alert
        return None

    def _score_flows(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Return the engine's scored rows in order of end time, with the names of `flows`."""
        names = [name for name in ENRICHMENT_COLUMNS if name in flows]
        stream = self._detector.model.create_input_stream(flows.drop(names))
        batches = IncidentEngine(self._detector).select_batches(stream)
        rows = pl.concat(batch.rows for batch in batches)
        return rows.with_columns(flows[name].gather(rows[ROW_INDEX_COLUMN]) for name in names)

    def _replay_from_fork(self, rows: pl.DataFrame) -> Iterator[Alert]:
        shared_objects = (self._detector, self._detector.site_baseline)
        engine = deepcopy(self._engine, {id(each): each for each in shared_objects})
        yield from _process_rows(engine, rows.filter(~self._is_before_fork))
        yield from engine.close_incidents()


def _process_rows(engine: IncidentEngine, rows: pl.DataFrame) -> Iterator[Alert]:
    """Yield the alerts of one evaluation interval at a time, so that a caller can stop early."""
    interval_index = pl.col(END_TIME_COLUMN) // (EVALUATION_INTERVAL_SECONDS * 1_000_000)
    for _, interval_rows in rows.group_by(interval_index, maintain_order=True):
        for alerts in engine.process_batch(Batch(interval_rows)):
            yield from alerts
