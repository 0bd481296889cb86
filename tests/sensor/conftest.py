import threading
import time

import polars as pl
import pytest

import flowvax
from tests import factories

TIMEOUT_SECONDS = 120  # only a broken test waits this long


@pytest.fixture(scope="session")
def day():
    """Simulated flows in the order in which a sensor would log them."""
    flows = flowvax.simulate(1, 0.05)
    return flows.sort(pl.col("start") + pl.duration(microseconds=pl.col("duration") * 1e6))


@pytest.fixture(scope="session")
def sensitive_model():
    """Flags every flow that is unlike the one kind of flow that it was trained on."""
    changes = ({"at": i, "dst_port": 9, "src_bytes": 1e6 + i % 7} for i in range(300))
    flows = factories.make_flows(*changes)
    return flowvax.train(
        flows, 0.01, features="portable", context="off", hold_out=False, baseline="off"
    )


class BackgroundRun:
    """Collects the alerts of a live run in a thread."""

    def __init__(self, run):
        self.run = run
        self.alerts = []
        self._error = None
        self._thread = threading.Thread(target=self._collect_alerts, daemon=True)
        self._thread.start()

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            assert self._thread.is_alive() and time.monotonic() < deadline, self.run.counters
            time.sleep(0.02)

    def wait_for_counter(self, name, expected):
        self.wait_until(lambda: getattr(self.run.counters, name) == expected)

    def wait_for_end(self):
        self._thread.join(TIMEOUT_SECONDS)
        assert not self._thread.is_alive()
        if self._error:
            raise self._error
        return self.alerts

    def stop_run(self):
        self.run.stop()
        return self.wait_for_end()

    def _collect_alerts(self):
        try:
            for alert in self.run:
                self.alerts.append(alert)
        except flowvax.InputError as error:
            self._error = error


@pytest.fixture
def start_detection():
    """Takes the arguments of `flowvax.detect`, and returns a BackgroundRun."""
    runs = []

    def start_run(*arguments, **options):
        runs.append(flowvax.detect(*arguments, **options))
        return BackgroundRun(runs[-1])

    yield start_run
    for run in runs:
        run.stop()
