import pytest

from flowvax.storage.database import Database
from flowvax.storage.store import StateStore


@pytest.fixture
def store(tmp_path):
    Database.open(tmp_path, create=True).close()
    with StateStore(tmp_path) as store:
        yield store
