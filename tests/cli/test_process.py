"""Tests that need a separate process: imports, pipes and signals."""

import gzip
import io
import json
import logging
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

from flowvax.cli import progress
from tests import factories

pytestmark = pytest.mark.usefixtures("run")
FLOWVAX = [sys.executable, "-m", "flowvax"]


@pytest.fixture(scope="module")
def large_input(tmp_path_factory):
    """A table that takes far longer than a second to score."""
    path = tmp_path_factory.mktemp("input") / "large.parquet"
    pl.concat([factories.make_table(100_000)] * 100).write_parquet(path)
    return path


def list_imported_modules(command_line):
    """Run `flowvax` with `command_line`, and return the names in its `sys.modules` at exit."""
    script = (
        "import atexit, sys, flowvax.cli.app as app;"
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr));"
        "app.main()"
    )
    command = [sys.executable, "-c", script, *command_line.split()]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(process.stderr.splitlines()[-1].split())


def list_partial_files():
    return list(Path().glob(".*.part"))


def test_help_imports_no_heavy_library():
    modules = list_imported_modules("--help")
    assert "typer" in modules
    assert modules & {"numpy", "polars", "numba", "jinja2"} == set()


@pytest.mark.parametrize(
    "command_line",
    ["score model.fvx rows.csv -o out.csv", "evaluate model.fvx rows.csv --report page.html"],
)
def test_prediction_imports_no_training_library(command_line):
    modules = list_imported_modules(command_line)
    assert "numba" in modules
    assert modules & {"sklearn", "jax", "pymoo", "pandas"} == set()


def test_explanation_report_does_not_import_jax():
    command_line = "explain model.fvx rows.csv --features 1 --report page.html"
    assert "jax" not in list_imported_modules(command_line)


def test_standard_input_may_be_compressed():
    compressed = gzip.compress(Path("rows.csv").read_bytes())
    process = subprocess.run(
        [*FLOWVAX, "inspect", "-", "--json"], input=compressed, capture_output=True, check=True
    )
    assert json.loads(process.stdout)["rows"] == 600


def test_closed_pipe_exits_0_without_a_message():
    factories.make_table(20_000).write_csv("large.csv")
    command = [*FLOWVAX, "score", "model.fvx", "large.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""
        assert process.wait(60) == 0


@pytest.mark.parametrize(
    ("signal_number", "output_name"),
    [
        (signal.SIGINT, "old.csv"),
        (signal.SIGINT, "old.parquet"),
        (signal.SIGTERM, "old.csv"),
        (signal.SIGHUP, "old.csv"),
    ],
)
def test_signal_leaves_the_existing_output_unchanged(signal_number, output_name, large_input):
    Path(output_name).write_text("old")
    # A shell ignores SIGINT in background jobs, and child processes inherit that.
    script = (
        "import signal, flowvax.cli.app as app;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "signal.signal(signal.SIGHUP, signal.SIG_DFL);"
        "app.main()"
    )
    command = [sys.executable, "-c", script, "score", "model.fvx", large_input, "-o", output_name]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not list_partial_files() and process.poll() is None:
            time.sleep(0.02)
        time.sleep(1)  # so that the signal arrives in the middle of the rows
        process.send_signal(signal_number)
        _, stderr = process.communicate(timeout=120)
    assert "Traceback" not in stderr
    assert process.returncode == 128 + signal_number
    assert Path(output_name).read_text() == "old"
    assert list_partial_files() == []


def run_with_signal_during_imports(signal_number, *arguments, setup=""):
    """Run `flowvax`, which gets the signal when it begins to import its command line library."""
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
{setup}
def send_signal(event, arguments):
    if event == "import" and arguments[0] == "typer":
        signal.raise_signal({int(signal_number)})
sys.addaudithook(send_signal)
runpy.run_module("flowvax", run_name="__main__")
"""
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)


@pytest.mark.parametrize("signal_number", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_signal_during_imports_exits_without_a_traceback(signal_number):
    process = run_with_signal_during_imports(signal_number, "--version")
    assert (process.returncode, process.stderr) == (128 + signal_number, "")


def test_sighup_during_imports_does_not_end_a_sensor():
    assert run_with_signal_during_imports(signal.SIGHUP, "detect", "--help").returncode == 0


def test_sighup_stays_ignored_under_nohup():
    setup = "signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    assert run_with_signal_during_imports(signal.SIGHUP, "--version", setup=setup).returncode == 0


def test_terminal_shows_the_percentage_of_the_input_that_is_read(monkeypatch):
    stderr = io.StringIO()
    monkeypatch.setattr(stderr, "isatty", lambda: True)
    monkeypatch.setattr("sys.stderr", stderr)
    monkeypatch.setenv("TERM", "xterm")
    with progress.show_progress():
        logging.getLogger("flowvax.progress").debug("", extra={"progress": (42, 100)})
    assert "42%" in stderr.getvalue()
