"""The option that names a state directory, and the command that opens its console."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

StateDirectory = Annotated[
    Path,
    typer.Option(
        "--state",
        metavar="DIR",
        help="The state directory of `detect` or `hunt`.",
        show_default=False,
    ),
]


def describe_console_command(state_directory: Path) -> str:
    command = shlex.join(["flowvax", "serve", "--state", str(state_directory)])
    return f"To triage the incidents in a browser, run: {command}"
