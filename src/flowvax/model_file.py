"""The file format of models and generators: safetensors arrays with a versioned JSON manifest."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.files import PathLike, is_url, parse_path, write_atomically
from flowvax.object_store import StoredObject, find_object

# The version that is written for each kind of file. Every earlier one can still be read.
FORMAT_VERSIONS = {"model": 2, "generator": 1}
MAX_FILE_BYTES = 4 << 30
_METADATA_KEY = "flowvax"


def compute_digest(manifest: Any, arrays: Mapping[str, NDArray]) -> str:
    """Return the hexadecimal SHA-256 digest of `manifest` and the names and bytes of `arrays`."""
    digest = hashlib.sha256(json.dumps(manifest).encode())
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(arrays[name]).data)
    return digest.hexdigest()


def write_file(
    path: PathLike, kind: str, manifest: dict[str, Any], arrays: Mapping[str, NDArray]
) -> None:
    """Write `manifest` and `arrays` to `path` atomically. `kind` is "model" or "generator"."""
    header = {
        "format": FORMAT_VERSIONS[kind],
        "kind": kind,
        "sha256": compute_digest(manifest, arrays),
        "manifest": manifest,
    }
    metadata = {_METADATA_KEY: json.dumps(header, allow_nan=False)}
    contiguous_arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    with write_atomically(path) as file:
        file.write(safetensors.numpy.save(contiguous_arrays, metadata))


def read_file(path: PathLike, kind: str) -> tuple[dict[str, Any], dict[str, NDArray]]:
    """Return the manifest and arrays of the file at `path`.

    This verifies the format version, `kind` and the checksum. The caller must validate the content.
    """
    source = find_object(parse_path(path)) if is_url(path) else Path(path)
    if source is None or (isinstance(source, Path) and not source.is_file()):
        raise InputError(f"{path}: no such {kind} file")
    size = source.stat().st_size if isinstance(source, Path) else source.size
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: has {size:,} bytes; the limit for a {kind} file is {MAX_FILE_BYTES >> 30} GiB"
        )
    try:
        header, arrays = _read_safetensors(source)
        format_version = header["format"]
        stored_kind = header["kind"]
        manifest = header["manifest"]
        checksum_matches = header["sha256"] == compute_digest(manifest, arrays)
    except InputError:  # from an object store
        raise
    except safetensors.SafetensorError, KeyError, ValueError, TypeError, RecursionError:
        raise InputError(f"{path}: is not a flowvax {kind}, or is damaged or truncated") from None
    if stored_kind != kind:
        raise InputError(f"{path}: holds a {stored_kind}, not a {kind}")
    latest_version = FORMAT_VERSIONS[kind]
    if format_version not in range(1, latest_version + 1):
        raise InputError(
            f"{path}: has format {format_version!r}; this flowvax reads up to format "
            f"{latest_version}"
        )
    if not checksum_matches:
        raise InputError(f"{path}: is damaged: its checksum does not match")
    return manifest, arrays


def prefix_arrays(**arrays_by_prefix: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """Merge several mappings of arrays into one, under names of the form `prefix.name`."""
    return {
        f"{prefix}.{name}": array
        for prefix, arrays in arrays_by_prefix.items()
        for name, array in arrays.items()
    }


def select_arrays(arrays: Mapping[str, NDArray], prefix: str) -> dict[str, NDArray]:
    """Return the arrays that `prefix_arrays` stored under `prefix`, with their original names."""
    return {
        name.removeprefix(f"{prefix}."): array
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }


def _read_safetensors(source: Any) -> tuple[Any, dict[str, NDArray]]:
    """Return the parsed JSON header and the arrays of `source`."""
    with _ensure_local_file(source) as path, safetensors.safe_open(path, "numpy") as file:
        header = json.loads((file.metadata() or {})[_METADATA_KEY])
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    return header, arrays


@contextmanager
def _ensure_local_file(source: Path | StoredObject) -> Iterator[PathLike]:
    """Yield a local path for `source`. An object-store file is downloaded to a temporary file."""
    if isinstance(source, Path):
        yield source
        return
    with tempfile.NamedTemporaryFile(prefix="flowvax-") as local_copy:
        shutil.copyfileobj(source.open(), local_copy)
        local_copy.flush()
        yield local_copy.name
