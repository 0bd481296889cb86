"""Runs the `flowvax` command in the test process."""

import io
import shlex
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest

from flowvax.cli.app import main


@dataclass(frozen=True)
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def unwrapped_out(self):
        """Standard output with each run of whitespace, line breaks included, as one space."""
        return " ".join(self.out.split())


def run_command(command_line):
    """Run `flowvax` with the arguments in `command_line`, in the current directory."""
    # Tables are written to `sys.stdout.buffer`, which a StringIO lacks.
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    stderr = io.StringIO()
    with (
        mock.patch("sys.argv", ["flowvax", *shlex.split(command_line)]),
        mock.patch("signal.signal"),
        redirect_stdout(stdout),
        redirect_stderr(stderr),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    return CommandResult(exit_info.value.code, stdout.buffer.getvalue().decode(), stderr.getvalue())


def read_directory():
    """Return the content of each file in the current directory, by path."""
    return {path: path.read_bytes() for path in Path().iterdir()}
