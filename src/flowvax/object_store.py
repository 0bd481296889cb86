"""Reading and writing objects with few requests, and only under the prefix that the user names."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import has_magic
from pathlib import Path
from typing import Any

lazy from upath import UPath

from flowvax.errors import InputError, make_missing_extra_error

_FIRST_REQUEST_BYTES = 4 << 20
_MAX_REQUEST_BYTES = 64 << 20


def create_store_path(url: str) -> Any:
    """Return the `UPath` of `url`. It makes no request."""
    try:
        path_class = UPath  # the first use runs the lazy import
    except ImportError:
        raise make_missing_extra_error(url, "cloud") from None
    with translate_store_errors(url):
        path = path_class(url, use_listings_cache=False)
        _ = path.fs  # fails if the store's own library is missing
    return path


@contextmanager
def translate_store_errors(url: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{url}: access is denied: {error}") from None
    except Exception as error:  # the clients of the stores share no exception class
        raise InputError(f"{url}: cannot be reached: {error}") from error


class StoredObject:
    """An object of known `size`, whose start is fetched once and kept in a temporary file."""

    def __init__(self, path: Any, size: int) -> None:
        self.path = path
        self.size = size
        self._start_directory: tempfile.TemporaryDirectory | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine fetches the start again."""
        return StoredObject, (self.path, self.size)

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(_ObjectReader(self))

    def read_range(self, offset: int, max_size: int) -> bytes:
        """Return up to `max_size` bytes from `offset`, with at most one request."""
        if offset >= self.size:
            return b""
        if offset >= _FIRST_REQUEST_BYTES:
            return self._fetch_range(offset, max_size)
        if self._start_directory is None:
            directory = tempfile.TemporaryDirectory(prefix="flowvax-")
            Path(directory.name, "start").write_bytes(self._fetch_range(0, _FIRST_REQUEST_BYTES))
            self._start_directory = directory
        with Path(self._start_directory.name, "start").open("rb") as file:
            file.seek(offset)
            return file.read(max_size)

    def _fetch_range(self, offset: int, max_size: int) -> bytes:
        end = min(offset + max_size, self.size)
        with translate_store_errors(self.path):
            data = self.path.fs.cat_file(self.path.path, start=offset, end=end)
        if len(data) != end - offset:
            raise InputError(f"{self.path}: was replaced while it was being read")
        return data


class _ObjectReader(io.RawIOBase):
    """The requests grow for as long as the reads are sequential."""

    def __init__(self, stored_object: StoredObject) -> None:
        self._object = stored_object
        self._offset = 0
        self._block = b""
        self._block_offset = 0
        self._request_size = _FIRST_REQUEST_BYTES

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._offset, io.SEEK_END: self._object.size}
        self._offset = max(origins[whence] + offset, 0)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        block_end = self._block_offset + len(self._block)
        if not self._block_offset <= self._offset < block_end:
            is_sequential = self._block and self._offset == block_end
            next_size = min(4 * self._request_size, _MAX_REQUEST_BYTES)
            self._request_size = next_size if is_sequential else _FIRST_REQUEST_BYTES
            self._block = self._object.read_range(self._offset, self._request_size)
            self._block_offset = self._offset
        data = memoryview(self._block)[self._offset - self._block_offset :][: len(buffer)]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def find_object(path: Any) -> StoredObject | None:
    """Return the object at `path`, or None if there is none."""
    with translate_store_errors(path), suppress(FileNotFoundError):
        info = path.fs.info(path.path)
        if info["type"] == "file":
            return StoredObject(path, info["size"])
    return None


def list_objects(prefix: Any) -> list[StoredObject]:
    """Return the objects under the directory `prefix`, sorted by name."""
    with translate_store_errors(prefix), suppress(FileNotFoundError):
        return _to_objects(prefix, prefix.fs.find(prefix.path, detail=True))
    return []


def match_objects(pattern: Any) -> tuple[list[StoredObject], list[Any]]:
    """Return the objects and the directories that match the glob `pattern`."""
    if not has_magic(pattern.path):
        return [], []
    with translate_store_errors(pattern):
        entries = pattern.fs.glob(pattern.path, detail=True)
    names = [name for name in sorted(entries) if entries[name]["type"] == "directory"]
    return _to_objects(pattern, entries), [_with_name(pattern, name) for name in names]


def check_object_writable(path: Any) -> None:
    """Raise InputError if `path` cannot be written. No object is created or changed."""
    with translate_store_errors(path):
        with suppress(PermissionError):  # a policy may allow writing without listing
            if path.fs.isdir(path.path):
                raise InputError(f"{path}: is a directory; name a file to write")
        if path.protocol != "s3":
            return
        bucket, key, _ = path.fs.split_path(path.path)
        try:
            upload = path.fs.call_s3("create_multipart_upload", Bucket=bucket, Key=key)
        except FileNotFoundError:
            raise InputError(f"{path}: the bucket does not exist") from None
        with suppress(PermissionError):  # an upload without parts holds no data
            path.fs.call_s3(
                "abort_multipart_upload", Bucket=bucket, Key=key, UploadId=upload["UploadId"]
            )


def _to_objects(origin: Any, entries: dict[str, dict[str, Any]]) -> list[StoredObject]:
    return [
        StoredObject(_with_name(origin, name), entries[name]["size"])
        for name in sorted(entries)
        if entries[name]["type"] == "file" and not name.endswith("/")
    ]


def _with_name(origin: Any, name: str) -> Any:
    return create_store_path(f"{origin.protocol}://{name}")
