import shutil

import pytest

from flowvax.storage.database import Database
from flowvax.storage.store import StateStore
from flowvax.web.access import AccessPolicy
from flowvax.web.app import create_app
from tests.cli.runner import run_command
from tests.hunting.traffic import write_named_day
from tests.web.console import TOKEN, Client, run_server


@pytest.fixture(scope="module")
def app():
    """One console for a module's tests. The fixture `store` gives it a directory for each."""
    return create_app(None, AccessPolicy(TOKEN, ["triage.example"]))


@pytest.fixture(scope="module")
def base_url(app):
    with run_server(app) as url:
        yield url


@pytest.fixture
def store(app, tmp_path):
    """The console's state directory, which is empty."""
    app.state.directory = tmp_path / "state"
    Database.open(app.state.directory, create=True).close()
    with StateStore(app.state.directory) as store:
        yield store


@pytest.fixture(scope="session")
def hunted_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hunted")
    write_named_day(directory)
    result = run_command(f"hunt {directory} --min-score 0.5 --state {directory}/state")
    assert result.status == 0, result.err
    return directory / "state"


@pytest.fixture
def hunted_store(app, hunted_directory, tmp_path):
    """Instead of `store`, the state that `hunt` leaves of a day with one beacon."""
    app.state.directory = shutil.copytree(hunted_directory, tmp_path / "hunted")
    with StateStore(app.state.directory) as store:
        yield store


@pytest.fixture
def anonymous_client(base_url):
    with Client(base_url) as client:
        yield client


@pytest.fixture
def client(base_url):
    with Client(base_url) as client:
        client.post("/login", {"token": TOKEN}, allow_redirects=False)
        yield client
