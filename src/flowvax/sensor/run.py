"""The detection loop, for any input."""

import json
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, Self

import polars as pl

from flowvax.behavior.finding import BehaviorFinding
from flowvax.counters import Counts, format_notes
from flowvax.errors import InputError
from flowvax.files import PathLike, write_atomically
from flowvax.incidents.alert import Alert
from flowvax.incidents.engine import IncidentEngine
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.input_stream import ModelInputStream
from flowvax.model.model import Model
from flowvax.pipeline.event_time import LAST_SEEN_COLUMN
from flowvax.pipeline.stage import Batch
from flowvax.schema.flow import END_TIME_COLUMN, MISSING_TIME
from flowvax.schema.records import to_builtins
from flowvax.sensor.committer import Committer
from flowvax.sensor.config import SensorConfig
from flowvax.sensor.counters import Counters, collect_counters
from flowvax.sensor.flagged_file import FlaggedFile
from flowvax.sensor.flow_evidence import explain_rows
from flowvax.sensor.health import create_health_sample, get_model_name
from flowvax.sensor.sinks import AlertSink, Dispatcher
from flowvax.sensor.state import SensorState
from flowvax.storage.database import Database
from flowvax.storage.records import HealthSample

log = logging.getLogger("flowvax")

SUPPRESSED_WRITE_INTERVAL_SECONDS = 60

# Among the selected batches, this one marks a point at which all input so far has been processed.
BARRIER = Batch()


class Run(ABC):
    """One pass over input, as an iterable of alerts. `counters` and `notes` work at any time.

    A state directory stays locked until the pass ends, or in a `with` block until that ends.
    """

    paths: Sequence[Path]

    def __init__(
        self, model: Model | PathLike, config: SensorConfig, state: SensorState | None
    ) -> None:
        self._config = config
        self._state = state
        self._model_name = get_model_name(model)
        self._flagged_file = None
        if config.flagged_path:
            checkpoints = state.checkpoints if state else None
            self._flagged_file = FlaggedFile(config.flagged_path, checkpoints)
        record_flows = self._record_flows if state or self._flagged_file else None
        self._engine = IncidentEngine(
            config.create_detector(model), explain_rows, record_flows, learns_baseline=bool(state)
        )
        self._stream: ModelInputStream | None = None
        self._suppressed_write_time = time.monotonic()
        self._event_time = MISSING_TIME
        self._is_in_with_block = False
        self._committer = Committer(state, self._engine, self._flagged_file) if state else None

    def __enter__(self) -> Self:
        self._is_in_with_block = True
        return self

    def __exit__(self, *_exception: object) -> None:
        self._release_resources()
        if self._state:
            self._state.close()

    def __iter__(self) -> Iterator[Alert]:
        for alerts in self.batches():
            yield from alerts

    @property
    def database(self) -> Database | None:
        """The state directory's database, for a `Dispatcher` whose outbox outlasts the run."""
        return self._state.database if self._state else None

    def batches(self) -> Generator[list[Alert]]:
        """Yield the alerts of each step, which may be none."""
        try:
            for batch in self._read_selected_batches():
                yield from self._process_batch(batch)
            yield self._finish_input()
            self._check_input()
            if self._flagged_file:
                self._flagged_file.close()
        finally:
            self._release_resources()
            if self._state and not self._is_in_with_block:
                self._state.lock.release()
                if not self._state.outboxes:  # a dispatcher still needs the database
                    self._state.close()

    def write_alerts(self, sinks: Sequence[AlertSink]) -> None:
        """Run to the end, giving every alert to each sink. An interruption calls `close`."""
        durable_sinks = [
            sink
            for sink in sinks
            if isinstance(sink, Dispatcher) and sink.outbox.database is self.database
        ]
        if self._state:
            self._state.outboxes = [sink.outbox for sink in durable_sinks]

        def deliver_alerts(alerts: Sequence[Alert]) -> None:
            for sink in sinks:
                if isinstance(sink, Dispatcher):  # at every step, so that it reports a failure
                    sink.write_alerts([] if sink in durable_sinks else alerts)
                elif alerts:
                    sink.write_alerts(alerts)

        try:
            with closing(self.batches()) as batches:
                for alerts in batches:
                    deliver_alerts(alerts)
        except InputError, KeyboardInterrupt, SystemExit:
            deliver_alerts(self.close())
            raise

    def close(self) -> list[Alert]:
        """Close the open incidents. Only a pass that was left early needs this.

        With a state directory they stay open, and the next run continues from the last checkpoint.
        """
        if self._state:
            return []
        alerts = self._engine.close_incidents()
        if self._engine.monitor:
            self._engine.monitor.refresh_listed_findings()
        self._write_suppressed_findings()
        return alerts

    @property
    def counters(self) -> Counters:
        return self._build_counters(Counts(self._stream.flows.counts if self._stream else ()))

    @property
    def incident_budget(self) -> IncidentBudget | None:
        """The budget for behavior incidents, or None if the run raises flow incidents only."""
        monitor = self._engine.monitor
        return monitor.correlator.budget if monitor else None

    @property
    def suppressed_findings(self) -> list[BehaviorFinding]:
        """The behavior findings that the budget kept from opening an incident, strongest first."""
        monitor = self._engine.monitor
        return monitor.correlator.suppressed.get_findings() if monitor else []

    @property
    def standing_findings(self) -> list[BehaviorFinding]:
        """The recurring noise, which opens an incident only when it changes."""
        monitor = self._engine.monitor
        return monitor.correlator.standing.get_findings() if monitor else []

    def describe_home_network(self) -> str | None:
        """Return a sentence on the home network, if it comes from the model's site baseline."""
        baseline = self._detector.site_baseline
        if baseline is None or self._detector.config.home_net:
            return None
        return baseline.summary.home_description

    def notes(self) -> list[str]:
        """Return what the user should know about the input so far."""
        notes = self._stream.get_notes() if self._stream else []
        notes += self._detector.get_drift_notes()
        if self._detector.config.indicators:
            notes += self._detector.config.indicators.get_notes()
        if self._engine.monitor:
            notes += format_notes(self._engine.monitor.analyzer.counts)
        evicted_count = sum(correlator.evicted_count for correlator in self._engine.correlators)
        if evicted_count:
            notes.append(f"Too many incidents were open, so {evicted_count:,} closed early.")
        if self._flagged_file and (unbuffered_count := self._engine.flow_buffer.evicted_count):
            notes.append(
                f"{unbuffered_count:,} flows left the --flagged buffer early, "
                "so the file may lack the first flows of a behavior incident."
            )
        return notes

    @property
    def _detector(self) -> FlowDetector:
        return self._engine.detector

    @abstractmethod
    def _read_selected_batches(self) -> Iterator[Batch]:
        """Yield the engine's selected rows, with flow times and in order of end time.

        A batch's watermark is the stream's time, which closes quiet incidents. Checkpoints are
        taken at a `BARRIER`, and at the end.
        """

    def _check_input(self) -> None:  # noqa: B027 (nothing by default)
        """Raise the error that ended the input, if any."""

    def _release_resources(self) -> None:  # noqa: B027 (none by default)
        """Close the input."""

    def _get_input_parts(self) -> dict[str, Any]:
        """Return the parts of a checkpoint from which the input can be resumed."""
        return {}

    def _is_commit_due(self, committer: Committer) -> bool:
        return False

    def _process_batch(self, batch: Batch) -> Iterator[list[Alert]]:
        committer = self._committer
        if committer is None:
            yield from self._engine.process_batch(batch)
        else:
            committer.process_batch(batch)
            if batch is BARRIER:
                committer.apply_changed_verdicts()
                is_due = self._is_commit_due(committer)
                alerts = committer.commit(self._get_input_parts, is_final=False) if is_due else []
                self._report_health(is_final=False)
                yield alerts
        if time.monotonic() - self._suppressed_write_time >= SUPPRESSED_WRITE_INTERVAL_SECONDS:
            self._write_suppressed_findings()

    def _finish_input(self) -> list[Alert]:
        if self._committer is None:
            return self.close()
        self._committer.finish_input(self._config.close_incidents)
        alerts = self._committer.commit(self._get_input_parts, is_final=True)
        self._report_health(is_final=True)
        self._write_suppressed_findings()
        return alerts

    def _report_health(self, is_final: bool) -> None:
        if self._state:
            self._state.report_health(self._create_health_sample, is_final)

    def _advance_event_time(self, rows: pl.DataFrame) -> None:
        """The end time is safe from a date in the future, and the other from a clock reset."""
        if rows.height:
            self._event_time = min(rows[END_TIME_COLUMN][-1], rows[LAST_SEEN_COLUMN][-1])

    def _describe_input(self) -> tuple[str, bool]:
        """Return the input's name, and whether it arrives in real time."""
        return self._stream.flows.name if self._stream else "", False

    def _create_health_sample(self) -> HealthSample:
        input_name, is_real_time = self._describe_input()
        return create_health_sample(
            input_name=input_name,
            model=self._detector.model,
            model_name=self._model_name,
            is_real_time=is_real_time,
            event_time=self._event_time,
            budget=self.incident_budget,
            counters=self.counters,
            notes=self.notes(),
        )

    def _set_stream(self, stream: ModelInputStream) -> None:
        self._detector.check_columns(stream.flows)
        self._stream = stream

    def _record_flows(self, rows: pl.DataFrame, incident_ids: list[str]) -> None:
        if self._flagged_file:
            self._flagged_file.add_rows(rows, incident_ids)
        if self._state:
            self._state.recorder.add_incident_flows(rows, incident_ids)

    def _write_suppressed_findings(self) -> None:
        self._suppressed_write_time = time.monotonic()
        if self._config.suppressed_path is None:
            return
        try:
            with write_atomically(self._config.suppressed_path) as file:
                for finding in (*self.suppressed_findings, *self.standing_findings):
                    file.write(json.dumps(to_builtins(finding)).encode() + b"\n")
        except (InputError, OSError) as error:  # alerts matter more than this list
            log.warning("%s: cannot be written: %s", self._config.suppressed_path, error)

    def _build_counters(self, counts: Counts) -> Counters:
        return collect_counters(self._engine, self._stream, counts, bool(self._flagged_file))
