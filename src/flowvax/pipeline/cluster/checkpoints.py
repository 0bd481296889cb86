"""A job's directory of checkpoints: the stored results of its finished tasks."""

import hashlib
import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import polars as pl
lazy from fsspec.core import url_to_fs

from flowvax._version import __version__
from flowvax.errors import InputError
from flowvax.files import PathLike, check_writable, is_url, parse_path, write_atomically
from flowvax.pipeline.flows import NoFlowsError
from flowvax.pipeline.state import decode_state, encode_state

log = logging.getLogger("flowvax")

type FrameLocation = tuple[str, int, int]  # a file name, and the frame's start and end offsets
type FrameWriter = Callable[[pl.DataFrame], FrameLocation]

DEFAULT_WORK_DIRECTORY = ".flowvax-work"


def compute_digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:32]


class CheckpointStore:
    """A checkpoint is complete once its JSON file exists, which is written last and atomically.

    `cache_key` must hold all that decides the checkpoints, so that no other job uses them.
    """

    def __init__(self, work_directory: PathLike, cache_key: Any) -> None:
        job_name = compute_digest(__version__, pl.__version__, cache_key)
        self.directory = parse_path(work_directory).absolute() / job_name
        self._filesystem, self._root = url_to_fs(str(self.directory), use_listings_cache=False)

    def __enter__(self) -> None:
        if is_url(self.directory):
            check_writable(self.directory / "job")
        try:
            if not is_url(self.directory):  # an object store has no directories
                self.directory.parent.mkdir(0o700, parents=True, exist_ok=True)  # it holds flows
                self.directory.mkdir(0o770, exist_ok=True)
            self._filesystem.pipe_file(f"{self._root}/job", b"Safe to delete when no job runs.\n")
        except OSError as error:
            raise InputError(
                f"{self.directory.parent}: {error}; name another directory with --work"
            ) from None

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        """Keep the checkpoints after an error, unless there is nothing to resume."""
        if isinstance(error, NoFlowsError) or (
            isinstance(error, InputError) and not self._list_checkpoints()
        ):
            self.remove()

    def remove(self) -> None:
        """Delete the checkpoints. A failure to do so does not fail the job, which is complete."""
        try:
            self._filesystem.rm(self._root, recursive=True)
        except OSError as error:  # a worker that was presumed dead may still be writing
            log.warning("%s was not removed, and is safe to delete: %s", self.directory, error)
        if self.directory.parent.name == DEFAULT_WORK_DIRECTORY and not is_url(self.directory):
            with suppress(OSError):  # it holds other jobs
                self.directory.parent.rmdir()

    def find_missing(self, names: Sequence[str]) -> list[str]:
        """Return those of `names` that have no checkpoint yet."""
        existing = self._list_checkpoints()
        if existing.intersection(names):
            log.warning("Resumed from the finished parts in %s.", self.directory)
        return [name for name in names if name not in existing]

    def write(self, name: str, compute_result: Callable[[FrameWriter], Any]) -> None:
        """Store what `compute_result` returns: JSON values, with data frames among them."""
        if not self._filesystem.exists(f"{self._root}/job"):
            raise InputError(
                f"{self.directory.parent}: a worker cannot see this directory; name a shared "
                "directory or an object-store URL with --work"
            )
        if self._filesystem.exists(f"{self._root}/{name}.json"):
            return  # Dask repeats the finished tasks of a worker that dies
        # A worker that was presumed dead may still finish, so two attempts share no file.
        frames_name = f"{name}.{secrets.token_hex(8)}.arrows"
        with write_atomically(self.directory / frames_name) as frames_file:

            def write_frame(rows: pl.DataFrame) -> FrameLocation:
                start = frames_file.tell()
                frames_file.write(rows.write_ipc(None, compression="lz4").getbuffer())
                return frames_name, start, frames_file.tell()

            data = encode_state(compute_result(write_frame), write_frame)
        with write_atomically(self.directory / f"{name}.json") as file:
            file.write(data)

    def read(self, name: str) -> Any:
        return decode_state(self._read_bytes(f"{name}.json"), self.read_frame)

    def read_frame(self, location: FrameLocation) -> pl.DataFrame:
        try:
            return pl.read_ipc(self._read_bytes(*location))
        except pl.exceptions.PolarsError, OSError:
            raise InputError(
                f"{self.directory}: {location[0]} is damaged; delete this directory"
            ) from None

    def _list_checkpoints(self) -> set[str]:
        names = (path.rpartition("/")[2] for path in self._filesystem.ls(self._root, False))
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def _read_bytes(self, name: str, start: int | None = None, end: int | None = None) -> bytes:
        try:
            return self._filesystem.cat_file(f"{self._root}/{name}", start=start, end=end)
        except FileNotFoundError:
            raise InputError(
                f"{self.directory}: {name} is missing; delete this directory"
            ) from None
