"""The lock that keeps a second sensor out of a state directory."""

import fcntl
import os
import time
from pathlib import Path
from typing import IO, Self

from flowvax.files import PathLike
from flowvax.storage.database import StateError, create_state_directory

LOCK_FILE_NAME = "sensor.lock"

# `is_sensor_running` holds the lock for an instant, which must not keep a sensor from starting.
_ATTEMPT_COUNT = 10
_RETRY_DELAY_SECONDS = 0.02


class SensorLock:
    """Locks `directory`, which it makes if needed, until `release` or the end of the process."""

    def __init__(self, directory: PathLike) -> None:
        create_state_directory(directory)
        descriptor = os.open(Path(directory, LOCK_FILE_NAME), os.O_RDWR | os.O_CREAT, 0o600)
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        for _ in range(_ATTEMPT_COUNT):
            if _try_lock(self._file, fcntl.LOCK_EX):
                return
            time.sleep(_RETRY_DELAY_SECONDS)
        self._file.close()
        raise StateError(
            f"{directory} is in use by another `flowvax detect` or `flowvax hunt`. "
            "Stop that one, or give this one its own --state directory."
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.release()

    def release(self) -> None:
        self._file.close()


def is_sensor_running(directory: PathLike) -> bool:
    """Return whether a `SensorLock` is held on `directory`."""
    try:
        with Path(directory, LOCK_FILE_NAME).open("rb") as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[bytes], operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
