import resource
import threading

import pytest

from flowvax.storage.database import Database
from tests.sensor.sinks.factories import WebhookServer


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("flowvax.sensor.sinks.worker.FIRST_RETRY_SECONDS", 0.005)


@pytest.fixture
def webhook_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with WebhookServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.can_answer.set()
        server.shutdown()


@pytest.fixture
def database(tmp_path):
    with Database.open(tmp_path / "state", create=True) as database:
        yield database


class NearlyFullFile:
    """A sparse file that the process's file size limit lets grow only by `set_free_bytes`.

    It is so large that the limit affects no other file.
    """

    _SIZE = 1 << 32

    def __init__(self, path):
        self.path = path
        self._limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        with path.open("wb") as file:
            file.seek(self._SIZE - 1)
            file.write(b"\n")

    def set_free_bytes(self, size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (self._SIZE + size, self._limits[1]))

    def remove_limit(self):
        resource.setrlimit(resource.RLIMIT_FSIZE, self._limits)

    def read_appended_text(self):
        with self.path.open("rb") as file:
            file.seek(self._SIZE)
            return file.read().decode()


@pytest.fixture
def full_file(tmp_path):
    file = NearlyFullFile(tmp_path / "full.json")
    yield file
    file.remove_limit()
    file.path.unlink()
