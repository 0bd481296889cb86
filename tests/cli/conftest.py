import pytest

from tests import factories
from tests.cli.runner import run_command


@pytest.fixture
def run(monkeypatch, tmp_path, table_model):
    """`run_command`, in a working directory that contains rows.csv and model.fvx."""
    monkeypatch.chdir(tmp_path)
    factories.make_table(600, 1).write_csv("rows.csv")
    table_model.save("model.fvx")
    return run_command
