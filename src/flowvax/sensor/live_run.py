"""Detection on input that may never end."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from flowvax.counters import RECORDS, Counts
from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.incidents.alert import Alert
from flowvax.incidents.flow_detector import FlowDetector
from flowvax.model.input_stream import ModelInputStream
from flowvax.model.model import Model
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.live_driver import LiveDriver
from flowvax.pipeline.ordering import LATE_ROWS
from flowvax.pipeline.stage import Batch
from flowvax.schema.labels import ROW_INDEX_COLUMN
from flowvax.sensor.committer import Committer
from flowvax.sensor.config import SensorConfig
from flowvax.sensor.counters import Counters
from flowvax.sensor.health import get_model_name
from flowvax.sensor.run import BARRIER, Run
from flowvax.sensor.state import SensorState
from flowvax.sensor.warm_up import warm_up_kernels
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.positions import ReadHistory
from flowvax.sources.live.source import LiveSource
from flowvax.sources.live.tailing import StreamEvent
from flowvax.sources.readers.table import Table
from flowvax.storage.records import HealthSample

log = logging.getLogger("flowvax")

# Traffic differs by the hour, so drift is measured over whole days.
_DRIFT_PERIOD_SECONDS = 86_400
_MAX_CHECKPOINT_EVENT_SECONDS = 12 * 3_600
_MIN_FLOWS_FOR_COLUMN_CHECK = 1_000


@dataclass(frozen=True)
class LiveInput:
    """A live source and how to read it. `read` is `flowvax.read` with the user's options."""

    source: LiveSource
    read: Callable[..., Flows]
    wait_seconds: float = 0
    only_new: bool = False

    def open_stream(self, detector: FlowDetector, table: Table | InputFile) -> ModelInputStream:
        return detector.open_stream(self.read(table))


class LiveRun(Run):
    """Ends with its input, or at `stop`. `stop` and `reload` are safe in a signal handler."""

    def __init__(
        self,
        model: Model | PathLike,
        config: SensorConfig,
        state: SensorState | None,
        live: LiveInput,
    ) -> None:
        super().__init__(model, config, state)
        self.source = live.source
        self.paths = live.source.paths
        self._model_source = model
        self._live = live
        if self._detector.uses_names:
            self.source.enable_names()
        open_stream = partial(live.open_stream, self._detector)
        self._driver = LiveDriver(open_stream, live.wait_seconds)
        self._first_new_row: int | None = None if live.only_new else 0
        self._is_reload_requested = False
        self._reload_count = 0
        self._failed_reload_count = 0
        self._drift_period_start = time.monotonic()
        self._previous_drift: dict[str, float] | None = None
        self._history = ReadHistory()
        self._has_unsaved_input = False
        # Flows that raise no alert yet, because the input may still be refused for an empty column.
        self._unchecked_batches: list[Batch] = []
        self._checkpoint_event_time = self._event_time
        if state:
            self._resume_input(state.saved_parts)
        if self.source.is_real_time:
            warm_up_kernels(self._detector.model, self.source.make_sample_chunks(), open_stream)
        self._update_counters()

    def stop(self) -> None:
        """Score the open flows, and end. Without a state directory, the incidents close."""
        self.source.stop()

    def reload(self, model: Model | PathLike | None = None) -> None:
        """Read the run's files again, and switch to `model` if given. Bad ones are refused."""
        self._model_source = model or self._model_source
        self._is_reload_requested = True

    @property
    def counters(self) -> Counters:
        """A snapshot from the latest step, so that any thread can read it."""
        return self._counters

    def batches(self) -> Generator[list[Alert]]:
        with closing(super().batches()) as batches:
            for alerts in batches:
                self._update_counters()
                yield alerts

    def close(self) -> list[Alert]:
        alerts = super().close()
        self._update_counters()
        return alerts

    def notes(self) -> list[str]:
        notes = self.source.get_notes()
        if self._driver.stream:
            counts = self.source.counts + self._driver.run_counts
            del counts[LATE_ROWS]  # reported below, with the advice for live input
            self._driver.stream.flows.counts = counts
        late_count = self._driver.counts[LATE_ROWS]
        if late_count and self._detector.model.windows and self.source.is_real_time:
            notes.append(
                f"{late_count:,} flows came after flows that ended later, and count in host "
                "context from when they came; --wait holds flows back for them."
            )
        offset_hours = self._driver.event_time.clock_offset / 3.6e9
        if offset_hours:
            notes.append(f"The input's clock went back by {offset_hours:,.1f} hours on the way.")
        return list(dict.fromkeys([*notes, *super().notes()]))

    def _read_selected_batches(self) -> Iterator[Batch]:
        driver = self._driver
        for chunks, is_caught_up in self.source.read_micro_batches():
            if self._is_reload_requested:
                yield from self._reload_detector()
            self._has_unsaved_input |= bool(chunks)
            for chunk in chunks:
                if isinstance(chunk, InputFile):  # a format that had to be read to its end first
                    yield from self._select_file_batches(chunk)
                    return
                if isinstance(chunk, StreamEvent):
                    self._handle_event(chunk)
                else:
                    yield from self._select_batches(driver.push_chunk(chunk))
            # At the end of the input, the buffered flows can be sorted with the rest.
            if self.source.has_ended:
                break
            if is_caught_up or (driver.is_current and self.source.is_real_time):
                yield from self._select_batches(driver.release_flows())
            self._rotate_drift_period()
            yield BARRIER  # also so that the counters are updated and the caller regains control
        yield from self._select_batches(driver.flush(will_resume=self._state is not None))
        if self._unchecked_batches:
            self._check_input()
            yield from self._unchecked_batches

    def _resume_input(self, saved_parts: dict[str, Any]) -> None:
        source_state = {}
        if saved := saved_parts.pop("input", None):
            self._history.restore_state(saved["history"])
            self._driver.restore_state(saved["pipeline"])
            if saved["name"] == self.source.identity:
                source_state = saved["source"]
                if saved["first_new_row"] is not None:
                    self._first_new_row = saved["first_new_row"]
        self.source.resume(self._history, source_state)

    def _get_input_parts(self) -> dict[str, Any]:
        self._has_unsaved_input = False
        self._checkpoint_event_time = self._event_time
        saved_input = {
            "name": self.source.identity,
            "source": self.source.get_state(),
            "history": self._history.get_state(),
            "pipeline": self._driver.get_state(),
            "first_new_row": self._first_new_row,
        }
        return {"input": saved_input}

    def _is_commit_due(self, committer: Committer) -> bool:
        if self._unchecked_batches:
            return False
        # A backlog's findings get their charts at a commit, so their history must not expire first.
        if self._event_time - self._checkpoint_event_time >= _MAX_CHECKPOINT_EVENT_SECONDS * 1e6:
            return True
        return committer.is_commit_due(self._has_unsaved_input, self.source.is_replayable)

    def _describe_input(self) -> tuple[str, bool]:
        return self.source.name, self.source.is_real_time

    def _create_health_sample(self) -> HealthSample:
        self._update_counters()
        return super()._create_health_sample()

    def _check_input(self) -> None:
        if self.source.error:
            raise self.source.error
        if self._stream and self._engine.flow_count:
            self._stream.check_empty_columns()

    def _release_resources(self) -> None:
        self.source.close()
        self._driver.close()
        self._update_counters()

    def _handle_event(self, event: StreamEvent) -> None:
        if event is StreamEvent.CAUGHT_UP and self._first_new_row is None:
            self._first_new_row = self._driver.counts[RECORDS]

    def _select_file_batches(self, file: InputFile) -> Iterator[Batch]:
        stream = self._live.open_stream(self._detector, file)
        self._set_stream(stream)
        return self._engine.select_batches(stream)

    def _select_batches(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        stream = self._driver.stream
        if stream is None:
            return
        if stream is not self._stream:
            self._set_stream(stream)
        for batch in batches:
            self._advance_event_time(batch.rows)
            rows = self._select_new_rows(batch.rows)
            if rows.height and self._engine.flow_count + rows.height >= _MIN_FLOWS_FOR_COLUMN_CHECK:
                stream.check_empty_columns()
            selected = batch.with_rows(self._engine.select_rows(rows) if rows.height else rows)
            if not stream.has_empty_columns:
                yield from self._unchecked_batches
                self._unchecked_batches = []
                yield selected
            elif rows.height:
                self._unchecked_batches.append(selected)
            elif not self._unchecked_batches:
                yield selected

    def _select_new_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """With `only_new`, the rows that the file held at the start only warm host context."""
        if rows.is_empty() or self._first_new_row is None:
            return pl.DataFrame()
        return rows.filter(pl.col(ROW_INDEX_COLUMN) >= self._first_new_row)

    def _reload_detector(self) -> Iterator[Batch]:
        """Switch to a new model and allowlist, after the old ones have seen the buffered flows."""
        self._is_reload_requested = False
        header = self._driver.header
        try:
            detector = self._config.create_detector(self._model_source)
            open_stream = partial(self._live.open_stream, detector)
            stream = open_stream(header.table) if header else None
            if stream:
                detector.check_columns(stream.flows)
            warm_up_kernels(detector.model, self.source.make_sample_chunks(), open_stream)
        except (InputError, OSError) as error:
            self._failed_reload_count += 1
            log.warning("Keeping the old model and allowlist: %s", error)
            return
        yield from self._select_batches(self._driver.flush(will_resume=True))
        self._driver.switch_stream(open_stream, stream)
        self._engine.switch_detector(detector)
        self._stream = stream
        self._previous_drift = None
        self._drift_period_start = time.monotonic()
        self._model_name = get_model_name(self._model_source)
        self._reload_count += 1
        log.warning("Reloaded the model; %s.", self._describe_budget())
        if detector.uses_names and not self.source.with_names:
            self._enable_names()

    def _enable_names(self) -> None:
        if self.source.can_enable_names:
            self.source.enable_names()
        else:
            log.warning(
                "The new model or allowlist uses destination names. Restart to read them from %s.",
                self.source.name,
            )

    def _describe_budget(self) -> str:
        if self._detector.uses_behavior and self.incident_budget:
            return f"its budget is {self.incident_budget.incidents_per_day:g} incidents a day"
        return f"its threshold is {self._detector.model.threshold:.4g}"

    def _rotate_drift_period(self) -> None:
        if time.monotonic() - self._drift_period_start < _DRIFT_PERIOD_SECONDS:
            return
        for note in self._detector.get_drift_notes():
            log.warning("%s", note)
        self._previous_drift = self._detector.drift_monitor.find_drifted_columns()
        self._detector.reset_drift_monitor()
        self._drift_period_start = time.monotonic()

    def _update_counters(self) -> None:
        counts: Counts = self.source.counts + self._driver.run_counts
        if self._stream and not self._driver.stream:
            counts += self._stream.flows.counts
        counters = self._build_counters(counts)
        drift = counters.drift if self._previous_drift is None else self._previous_drift
        self._counters = replace(
            counters,
            late_flows=self._driver.counts[LATE_ROWS],
            reloads=self._reload_count,
            failed_reloads=self._failed_reload_count,
            drift=drift,
            drifted_features=len(drift),
            drops=counters.drops | self.source.drops,
        )
