"""Committing the state of an engine, and its alerts, to a state directory.

Alerts are held until the next checkpoint, and are committed in the same transaction. So whatever
ends the process, a restart neither repeats an alert nor loses one.
"""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from flowvax.incidents.alert import Alert
from flowvax.incidents.engine import IncidentEngine
from flowvax.pipeline.stage import Batch
from flowvax.sensor.config import compute_settings_digest
from flowvax.sensor.flagged_file import FlaggedFile
from flowvax.sensor.state import SensorState
from flowvax.storage.verdicts import get_verdict_revision, read_active_verdicts

# Without alerts, new input waits this long for a checkpoint. After a crash, a file is read again
# from there, and other input since then is lost.
REPLAYABLE_CHECKPOINT_SECONDS = 60.0
CHECKPOINT_SECONDS = 10.0
MAX_CHECKPOINT_TIME_FRACTION = 0.1

_MAX_PENDING_ALERTS = 20_000


class Committer:
    """Restores a new `engine` from `state`, runs it, and holds its alerts until `commit`."""

    def __init__(
        self, state: SensorState, engine: IncidentEngine, flagged_file: FlaggedFile | None
    ) -> None:
        self._state = state
        self._engine = engine
        self._flagged_file = flagged_file
        self._pending_alerts: list[Alert] = []
        self._commit_time = time.monotonic()
        self._commit_seconds = 0.0
        self._verdict_revision: int | None = None
        self._next_verdict_expiry: datetime | None = None
        if saved := state.saved_parts.pop("engine", None):
            self._add_alerts(engine.restore_state(saved["state"]))
            if engine.monitor and saved["settings"] != compute_settings_digest(engine.detector):
                engine.monitor.request_full_evaluation()
        self.apply_changed_verdicts()

    def process_batch(self, batch: Batch) -> None:
        if self._engine.detector.uses_behavior:
            self._state.recorder.add_traffic(batch.rows)
        for alerts in self._engine.process_batch(batch):
            self._add_alerts(alerts)

    def finish_input(self, close_incidents: bool) -> None:
        """Evaluate the last flows. Without `close_incidents`, the next run continues those."""
        if close_incidents:
            self._add_alerts(self._engine.close_incidents())
        elif self._engine.monitor:
            self._add_alerts(self._engine.monitor.evaluate_pending_flows())

    def apply_changed_verdicts(self) -> None:
        """Give the engine the active verdicts, if one was added, removed or has expired."""
        revision = get_verdict_revision(self._state.database)
        has_expired = self._next_verdict_expiry and self._next_verdict_expiry <= datetime.now(UTC)
        if revision == self._verdict_revision and not has_expired:
            return
        verdicts = read_active_verdicts(self._state.database)
        self._verdict_revision = revision
        expiries = (verdict.expires_at for verdict in verdicts if verdict.expires_at)
        self._next_verdict_expiry = min(expiries, default=None)
        self._add_alerts(self._engine.set_verdicts(verdicts))

    def is_commit_due(self, has_new_input: bool, is_replayable: bool) -> bool:
        elapsed_seconds = time.monotonic() - self._commit_time
        if len(self._pending_alerts) >= _MAX_PENDING_ALERTS:
            return True
        if elapsed_seconds * MAX_CHECKPOINT_TIME_FRACTION < self._commit_seconds:
            return False
        interval = REPLAYABLE_CHECKPOINT_SECONDS if is_replayable else CHECKPOINT_SECONDS
        return bool(self._pending_alerts) or (has_new_input and elapsed_seconds >= interval)

    def commit(self, get_input_parts: Callable[[], dict[str, Any]], is_final: bool) -> list[Alert]:
        """Store a checkpoint with all that happened since the last, and return its alerts.

        Of the saved parts, those that `get_input_parts` does not replace are stored again.
        """
        start_time = time.monotonic()
        state = self._state
        engine_part = {
            "state": self._engine.get_state(),
            "settings": compute_settings_digest(self._engine.detector),
        }
        parts = state.saved_parts | {"engine": engine_part} | get_input_parts()
        alerts = self._pending_alerts
        with state.database.write_transaction():
            state.checkpoints.write_state(parts)
            state.recorder.write(self._engine.monitor, is_final=is_final)
            for outbox in state.outboxes:
                outbox.add_alerts(alerts)
            if self._flagged_file:
                self._flagged_file.save_journal()
        self._pending_alerts = []
        if self._flagged_file:
            self._flagged_file.flush()
        self._commit_time = time.monotonic()
        self._commit_seconds = self._commit_time - start_time
        return alerts

    def _add_alerts(self, alerts: Sequence[Alert]) -> None:
        self._pending_alerts += alerts
        self._state.recorder.add_alerts(alerts)
