"""The SQLite database of a state directory."""

import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Self

import msgspec

from flowvax.errors import InputError
from flowvax.files import PathLike, is_url

DATABASE_FILE_NAME = "state.db"
SCHEMA_VERSION = 1
APPLICATION_ID = int.from_bytes(b"flvx")
BUSY_TIMEOUT_SECONDS = 60.0
IN_LIST = "IN (SELECT value FROM json_each(?))"  # takes the result of `encode_list`

_MAX_WAL_BYTES = 64 << 20  # what is kept after a checkpoint
_RETRY_DELAY_SECONDS = 0.01
_DAMAGED = "is damaged. Restore it from a backup, or move the directory away to start again"
_PROBLEMS = {
    sqlite3.SQLITE_FULL: "cannot be written, because the disk is full",
    sqlite3.SQLITE_IOERR: "cannot be read or written; the disk may be full or failing",
    sqlite3.SQLITE_BUSY: "is locked by another process",
    sqlite3.SQLITE_READONLY: "is read-only for this user",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened; this user needs write access to its directory",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
}


class StateError(InputError):
    """The state directory cannot be used. The message names the file and the cause."""


class Database:
    """One connection, which threads take turns to use. Any number of processes may have one.

    Every statement runs in `write_transaction` or `read_transaction`. A nested transaction is part
    of the outer one. Readers do not wait for a writer in another process.
    """

    def __init__(self, path: Path | None, busy_timeout_seconds: float) -> None:
        self.path = path
        self._lock = threading.RLock()
        self._is_closed = False
        self._commit_callbacks: list[Callable[[], object]] = []
        with self._translate_errors():
            self._connection = sqlite3.connect(
                path or ":memory:",
                timeout=busy_timeout_seconds,
                autocommit=True,
                check_same_thread=False,
            )
            try:
                self._prepare_schema()
                self._enable_wal(busy_timeout_seconds)
            except BaseException:
                self._connection.close()
                raise

    @classmethod
    def open(
        cls,
        directory: PathLike,
        *,
        create: bool = False,
        busy_timeout_seconds: float = BUSY_TIMEOUT_SECONDS,
    ) -> Self:
        """Open the database in `directory`. With `create`, make both if they are missing."""
        path = Path(directory, DATABASE_FILE_NAME)
        if create:
            create_state_directory(directory)
            # Closing any descriptor of an open database would release this process's locks on it.
            if not path.exists():
                path.touch(0o600)  # SQLite gives its other files the same mode
        try:
            path.stat()
        except FileNotFoundError, NotADirectoryError:
            raise StateError(
                f"{directory}: not a state directory, as it has no {DATABASE_FILE_NAME}. "
                "`flowvax detect` and `flowvax hunt` make one with --state."
            ) from None
        return cls(path, busy_timeout_seconds)

    @classmethod
    def open_in_memory(cls) -> Self:
        return cls(None, BUSY_TIMEOUT_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._connection.close()

    def write_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Commit durably at the end of the block, or roll back if it raises."""
        return self._run_transaction("BEGIN IMMEDIATE")

    def read_transaction(self) -> AbstractContextManager[sqlite3.Connection]:
        """Read one consistent snapshot."""
        return self._run_transaction("BEGIN")

    def call_after_commit(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the current transaction has committed. A rollback discards it."""
        self._commit_callbacks.append(callback)

    @contextmanager
    def _run_transaction(self, begin_statement: str) -> Iterator[sqlite3.Connection]:
        connection = self._connection
        with self._lock, self._translate_errors():
            if self._is_closed:  # the thread of a hanging sink can outlive its run
                raise StateError(f"{self.path or 'the database'} has been closed")
            if connection.in_transaction:
                yield connection
                return
            callbacks = self._commit_callbacks = []
            try:
                connection.execute(begin_statement)
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:  # SQLite itself rolls back after some errors
                    connection.execute("ROLLBACK")
            for callback in callbacks:
                callback()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise StateError(f"{self.path} {_DAMAGED} ({error})") from error
        except sqlite3.DatabaseError as error:
            primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if primary_code not in _PROBLEMS:
                raise
            raise StateError(f"{self.path} {_PROBLEMS[primary_code]} ({error})") from error

    def _prepare_schema(self) -> None:
        connection = self._connection
        with self.read_transaction():
            has_schema = self._check_schema()
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
        if not has_schema:
            with self.write_transaction():
                if not self._check_schema():  # another process may have been first
                    connection.executescript(files().joinpath("schema.sql").read_text())
                    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                    connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def _enable_wal(self, timeout_seconds: float) -> None:
        """SQLite does not apply the busy timeout when two processes switch the mode at once."""
        deadline = time.monotonic() + timeout_seconds
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                    raise
            time.sleep(_RETRY_DELAY_SECONDS)

    def _check_schema(self) -> bool:
        """Return whether the tables exist. Refuse another program's or release's database."""
        application_id, version, object_count = self._connection.execute(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if not application_id and not object_count:
            return False
        if application_id != APPLICATION_ID:
            raise StateError(f"{self.path} is another program's database. Use another directory.")
        if version != SCHEMA_VERSION:
            raise StateError(
                f"{self.path} has schema version {version}, and this flowvax reads version "
                f"{SCHEMA_VERSION}. Upgrade flowvax, or use another directory."
            )
        return True


def create_state_directory(directory: PathLike) -> None:
    """Make `directory` with mode 0700. One that already holds files keeps its mode."""
    path = Path(directory)
    if is_url(directory):
        raise StateError(f"--state must be a local directory, got {directory}")
    if path.exists() and not path.is_dir():
        raise StateError(f"--state must be a directory, but {directory} is a file")
    path.mkdir(0o700, parents=True, exist_ok=True)
    if path.stat().st_uid == os.geteuid() and not any(path.iterdir()):
        path.chmod(0o700)


def encode_list(values: Iterable[object]) -> str:
    return json.dumps(list(values))


def get_counter(connection: sqlite3.Connection, name: str) -> int:
    row = connection.execute("SELECT value FROM counters WHERE name = ?", (name,)).fetchone()
    return row[0] if row else 0


def increment_counter(connection: sqlite3.Connection, name: str, amount: int = 1) -> int:
    """Add `amount` to the counter `name`, and return its new value."""
    connection.execute(
        "INSERT INTO counters VALUES (?, ?) "
        "ON CONFLICT DO UPDATE SET value = value + excluded.value",
        (name, amount),
    )
    return get_counter(connection, name)
