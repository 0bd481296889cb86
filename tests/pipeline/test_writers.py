"""Writes that fail leave the old file intact, and output cannot control a terminal."""

import signal
import subprocess
import sys

import polars as pl
import pytest

from flowvax.pipeline.writers import write_table
from tests.factories import write_file

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux resource limits")

OUTPUT_NAMES = ("out.csv", "out.fvx", "out.jsonl", "out.parquet")
SCRIPT_PREFIX = """
import os, resource, signal, sys, numpy as np, polars as pl, flowvax
from flowvax.pipeline.writers import write_table
rows = pl.DataFrame({"x": np.random.default_rng(0).random(50_000)})
"""
FULL_DISK_SCRIPT = """
model = flowvax.load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for path in sys.argv[2:]:
    try:
        model.save(path) if path.endswith("fvx") else write_table([rows, rows], path)
    except flowvax.InputError as error:
        print(error)
"""
KILLED_WRITE_SCRIPT = """
def generate_batches():
    yield rows
    os.kill(os.getpid(), signal.SIGKILL)
write_table(generate_batches(), sys.argv[1])
"""


@pytest.fixture(scope="module")
def full_disk_run(tmp_path_factory, table_model):
    """The output directory and the messages after overwriting each output on a full disk."""
    model_path = tmp_path_factory.mktemp("model") / "model.fvx"
    table_model.save(model_path)
    directory = tmp_path_factory.mktemp("outputs")
    paths = [write_file(directory, "old", name) for name in OUTPUT_NAMES]
    command = [sys.executable, "-c", SCRIPT_PREFIX + FULL_DISK_SCRIPT, model_path, *paths]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert process.returncode == 0, process.stderr
    return directory, dict(zip(OUTPUT_NAMES, process.stdout.splitlines(), strict=True))


@requires_linux
@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_full_disk_error_names_the_output(name, full_disk_run):
    directory, messages = full_disk_run
    assert messages[name].startswith(f"{directory / name}: was not written")


@requires_linux
def test_full_disk_leaves_the_directory_unchanged(full_disk_run):
    directory, _ = full_disk_run
    contents = {path.name: path.read_bytes() for path in directory.iterdir()}
    assert contents == dict.fromkeys(OUTPUT_NAMES, b"old")


@requires_linux
def test_killed_write_leaves_the_old_file_unchanged(tmp_path):
    path = write_file(tmp_path, "old", "out.csv")
    command = [sys.executable, "-c", SCRIPT_PREFIX + KILLED_WRITE_SCRIPT, path]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert path.read_text() == "old"


def test_standard_output_escapes_control_characters(capfd):
    write_table([pl.DataFrame({"a\x1b[2J": ["\x1b]0;x\x07", "\u202eb"]})], "-")
    assert capfd.readouterr().out.split() == ["a\\x1b[2J", "\\x1b]0;x\\x07", "\\u202eb"]


def test_csv_escapes_formulas(capfd):
    write_table([pl.DataFrame({"@a": ["=1+1", "-2.5"]})], "-")
    assert capfd.readouterr().out.split() == ["'@a", "'=1+1", "-2.5"]
