"""What signals do to a command. This module is imported first, so it imports nothing slow."""

import signal
import sys
from collections.abc import Callable
from types import FrameType

# The command for which SIGHUP may mean a reload.
_SENSOR_COMMAND = "detect"


class _DeferredHangup:
    """Records SIGHUP until the command knows what it means."""

    def __init__(self, was_ignored: bool) -> None:
        self.was_ignored = was_ignored
        self.is_pending = False

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        self.is_pending = True


def install_handlers() -> None:
    """Make signals unwind the stack, which removes temporary files. A second call does nothing."""
    if signal.getsignal(signal.SIGTERM) is _exit_on_signal:
        return
    signal.signal(signal.SIGTERM, _exit_on_signal)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _raise_interrupt)
    if sys.platform == "win32":
        return
    is_ignored = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN  # under nohup
    if sys.argv[1:2] == [_SENSOR_COMMAND]:
        signal.signal(signal.SIGHUP, _DeferredHangup(is_ignored))
    elif not is_ignored:
        signal.signal(signal.SIGHUP, _exit_on_signal)


def set_hangup_handler(reload: Callable[[], object] | None) -> None:
    """Make SIGHUP call `reload`, or with None end the command. One that was deferred acts now."""
    if sys.platform == "win32":
        return
    deferred = signal.getsignal(signal.SIGHUP)
    if not isinstance(deferred, _DeferredHangup):
        return
    if reload:
        signal.signal(signal.SIGHUP, lambda *_: reload())
    else:
        signal.signal(signal.SIGHUP, signal.SIG_IGN if deferred.was_ignored else _exit_on_signal)
    if deferred.is_pending:
        signal.raise_signal(signal.SIGHUP)


def _is_unwinding() -> bool:
    """A second exception would interrupt the cleanup. Typer turns an interrupt into its own."""
    error = sys.exception()
    is_interrupt = isinstance(error and error.__context__, KeyboardInterrupt)
    return is_interrupt or isinstance(error, KeyboardInterrupt | GeneratorExit | SystemExit)


def _raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
    if not _is_unwinding():  # Polars raises its own KeyboardInterrupt first
        raise KeyboardInterrupt


def _exit_on_signal(signal_number: int, frame: FrameType | None) -> None:
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + signal_number)
