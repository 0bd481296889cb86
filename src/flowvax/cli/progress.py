"""Shows the library's log records on standard error, as progress and as notes."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

lazy from rich.console import Console
lazy from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

from flowvax.cli.console import print_messages, print_notes
from flowvax.report.formatting import escape_control_characters

_PROGRESS_INTERVAL_SECONDS = 5
_PROGRESS_BAR_WIDTH = 20


@contextmanager
def show_progress(allow_progress_bar: bool = True) -> Iterator[None]:
    """Show the library's log records as progress, and print its warnings if the block succeeds.

    Set `allow_progress_bar` to False if the block writes to standard output, to keep that intact.
    """
    logger = logging.getLogger("flowvax")
    with ExitStack() as stack:
        progress_bar = None
        if allow_progress_bar and sys.stderr.isatty():
            progress_bar = stack.enter_context(_create_progress_bar())
            _set_log_level(stack, logging.getLogger("flowvax.progress"), logging.DEBUG)
        stack.enter_context(show_compilation(progress_bar))
        handler = _ProgressHandler(progress_bar)
        _add_handler(stack, logger, handler)
        _set_log_level(stack, logger, logging.INFO)
        yield
    print_notes(handler.warnings)


@contextmanager
def show_compilation(progress_bar: Progress | None = None) -> Iterator[None]:
    """On a terminal, show each kernel that compiles: in `progress_bar`, or else as a line."""
    with ExitStack() as stack:
        if sys.stderr.isatty():
            logger = logging.getLogger("flowvax.compilation")
            _add_handler(stack, logger, _CompilationHandler(progress_bar))
            _set_log_level(stack, logger, logging.DEBUG)
        yield


@contextmanager
def print_warnings_immediately() -> Iterator[None]:
    """Print each warning as it is logged, for a command that may run without end."""
    with ExitStack() as stack:
        _add_handler(stack, logging.getLogger("flowvax"), _NoteHandler(logging.WARNING))
        yield


def _add_handler(stack: ExitStack, logger: logging.Logger, handler: logging.Handler) -> None:
    """Add `handler` to `logger` until `stack` exits."""
    stack.callback(logger.removeHandler, handler)
    logger.addHandler(handler)


def _set_log_level(stack: ExitStack, logger: logging.Logger, level: int) -> None:
    """Set the `level` of `logger` until `stack` exits."""
    stack.callback(logger.setLevel, logger.level)
    logger.setLevel(level)


def _create_progress_bar() -> Progress:
    """Return a bar that pulses as long as its task has no total."""
    progress_bar = Progress(
        BarColumn(_PROGRESS_BAR_WIDTH),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[compilation]}{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    progress_bar.add_task("Starting", total=None, compilation="")
    return progress_bar


class _ProgressHandler(logging.Handler):
    """Collects `warnings`, and shows other records in `progress_bar`, or as rate-limited lines."""

    def __init__(self, progress_bar: Progress | None) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self._progress_bar = progress_bar
        self._last_print_time = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno >= logging.WARNING:
            if message not in self.warnings:
                self.warnings.append(message)
        elif self._progress_bar:
            _update_progress_bar(self._progress_bar, record)
        elif (
            record.levelno >= logging.INFO
            and time.monotonic() - self._last_print_time > _PROGRESS_INTERVAL_SECONDS
        ):
            self._last_print_time = time.monotonic()
            print_messages(message)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notes([record.getMessage()])


class _CompilationHandler(logging.Handler):
    """Shows the records of `flowvax.kernels` in `progress_bar`, or as lines."""

    def __init__(self, progress_bar: Progress | None) -> None:
        super().__init__()
        self._progress_bar = progress_bar

    def emit(self, record: logging.LogRecord) -> None:
        kernel = getattr(record, "kernel", None)
        message = f"Compiling {kernel} (first run only). " if kernel else ""
        if self._progress_bar:
            (task,) = self._progress_bar.tasks
            task.fields["compilation"] = message
        elif message:
            print_messages(message.rstrip())


def _update_progress_bar(progress_bar: Progress, record: logging.LogRecord) -> None:
    """Show the record's message, and its `progress`, a pair of completed and total, if any."""
    (task,) = progress_bar.tasks
    if record.levelno >= logging.INFO:
        task.description = escape_control_characters(record.getMessage())
    if progress := getattr(record, "progress", None):
        completed, total = progress
        task.completed = completed
        # The work that follows a finished step has no known length.
        task.total = total if completed < total else None
