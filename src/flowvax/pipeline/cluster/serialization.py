"""Serializing tasks for workers."""

import io
import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cloudpickle

from flowvax._version import __version__
from flowvax.errors import InputError
from flowvax.features.context.tracker import HostContextTracker
from flowvax.schema.formats import get_format
from flowvax.schema.formats.log_format import LogFormat
from flowvax.sources.readers.table import Table
from flowvax.sources.skipped_files import SkippedFiles


class _TaskPickler(cloudpickle.Pickler):
    include_tables = True

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, LogFormat):  # formats are compared by identity
            return get_format, (value.name, value.source)
        if isinstance(value, HostContextTracker):  # it is large, and each task starts a new one
            return HostContextTracker, (value.windows,)
        if isinstance(value, Path):  # a worker has another current directory
            return Path, (str(value.absolute()),)
        if isinstance(value, Table) and not self.include_tables:
            return SimpleNamespace, (), {"name": value.name, "files": ()}
        if isinstance(value, SkippedFiles):  # a task gets its name logs as arguments
            return SkippedFiles, ()
        return super().reducer_override(value)


def serialize_task(value: Any, include_tables: bool = True) -> bytes:
    """Pickle `value`. Without `include_tables`, flows keep their profile but cannot be read."""
    file = io.BytesIO()
    pickler = _TaskPickler(file)
    pickler.include_tables = include_tables
    pickle.dump(__version__, file)
    pickler.dump(value)
    return file.getvalue()


def run_task(function: bytes, arguments: bytes) -> Any:
    """Each task deserializes its own copy of `function`, so a retry starts with a clean state."""
    return _deserialize_task(function)(*_deserialize_task(arguments))


def _deserialize_task(data: bytes) -> Any:
    file = io.BytesIO(data)
    client_version = pickle.load(file)
    if client_version != __version__:
        raise InputError(f"a worker has flowvax {__version__}; it needs {client_version}")
    return pickle.load(file)
