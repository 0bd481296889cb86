"""A running sensor's state directory."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from flowvax.sensor.flow_evidence import format_flagged_rows
from flowvax.storage.checkpoints import CheckpointTable
from flowvax.storage.database import Database
from flowvax.storage.health import write_health
from flowvax.storage.lock import SensorLock
from flowvax.storage.outbox import Outbox
from flowvax.storage.recorder import StateRecorder
from flowvax.storage.records import HealthSample

HEALTH_INTERVAL_SECONDS = 5.0


class SensorState:
    """Locks `directory`, and opens its database. `outboxes` get the alerts of each commit."""

    def __init__(self, directory: Path) -> None:
        with ExitStack() as stack:
            self.lock = stack.enter_context(SensorLock(directory))
            self.database = stack.enter_context(Database.open(directory, create=True))
            self.checkpoints = CheckpointTable(self.database)
            self.saved_parts = self.checkpoints.read_state()
            self._resources = stack.pop_all()
        self.recorder = StateRecorder(self.database, format_flagged_rows)
        self.outboxes: list[Outbox] = []
        self._health_time = -HEALTH_INTERVAL_SECONDS

    def report_health(self, get_sample: Callable[[], HealthSample], is_final: bool) -> None:
        """Store a sample, if the last one is old or the run has ended."""
        if is_final or time.monotonic() - self._health_time >= HEALTH_INTERVAL_SECONDS:
            self._health_time = time.monotonic()
            with self.database.write_transaction() as connection:
                write_health(connection, get_sample())

    def close(self) -> None:
        self._resources.close()
