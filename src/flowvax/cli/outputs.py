"""The optional output files of commands.

Commands call the `check_` functions before the work starts, so that a bad path fails early.
"""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

lazy import polars as pl

import flowvax
from flowvax.cli.console import print_messages
from flowvax.errors import InputError
from flowvax.files import check_writable, is_same_file, write_atomically
lazy from flowvax.pipeline.writers import check_output_path, write_table

# The other files of a command. None stands for an option that was not given.
type OtherPaths = Iterable[str | Path | None]


def check_distinct_path(
    path: str | Path,
    other_paths: OtherPaths,
    message: str = "is also an input; write to another file",
) -> None:
    """Raise `InputError` with `message` if `path` is the same file as one of `other_paths`."""
    if any(other_path and is_same_file(other_path, path) for other_path in other_paths):
        raise InputError(f"{path}: {message}")


def check_file_path(path: Path | None, other_paths: OtherPaths, option: str) -> None:
    """Raise `InputError` if `path`, the value of `option`, is unwritable or in `other_paths`."""
    if path is not None:
        check_writable(path)
        _check_unused_path(path, other_paths, option)


def check_table_path(path: Path | None, other_paths: OtherPaths, option: str) -> None:
    """Like `check_file_path`, and also require the suffix of a table format."""
    if path is not None:
        check_output_path(path)
        _check_unused_path(path, other_paths, option)


def _check_unused_path(path: Path, other_paths: OtherPaths, option: str) -> None:
    check_distinct_path(
        path, other_paths, f"is also an input or output; give {option} another file"
    )


def write_report(
    path: Path | None, *results: object, inputs: Iterable[Path] = (), title: str = ""
) -> None:
    """Write the report of `results` unless `path` is None. `inputs` are the files read."""
    if path is not None:
        command = shlex.join(["flowvax", *sys.argv[1:]])
        flowvax.write_report(path, *results, title=title, command=command, inputs=inputs)
        print_messages(f"Wrote {path}.")


def write_rows(path: Path | None, rows: pl.DataFrame | None) -> None:
    """Write `rows` as a table, unless either argument is None."""
    if path is not None and rows is not None:
        row_count = write_table([rows], path)
        print_messages(f"Wrote {row_count:,} rows to {path}.")


def write_text(path: Path, text: str) -> None:
    """Replace the file at `path` atomically with `text`, encoded as UTF-8."""
    with write_atomically(path) as file:
        file.write(text.encode())
