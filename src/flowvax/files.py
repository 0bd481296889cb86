"""Local paths and object-store URLs, and atomic writes to either."""

import hashlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from flowvax.errors import InputError
from flowvax.object_store import check_object_writable, create_store_path, translate_store_errors

type PathLike = str | os.PathLike[str]

_PRIVATE_FILE_MODE = 0o640  # the group may read, for a log shipper
# One slash is accepted because `Path` collapses the two that follow the scheme.
_OBJECT_STORE_URL = re.compile(r"(?P<scheme>s3|gs|az|abfss?):/+(?P<location>.*)")


def open_private(path: PathLike, flags: int) -> int:
    """An `opener` for `open`. Other users get no access to a file that it creates."""
    return os.open(path, flags, _PRIVATE_FILE_MODE)


def is_url(path: PathLike) -> bool:
    """Return whether `path` is an object-store URL."""
    return bool(_OBJECT_STORE_URL.match(str(path)))


def parse_path(path: PathLike) -> Any:
    """Return a `Path`, or a `UPath` for a URL. It makes no request."""
    match = _OBJECT_STORE_URL.match(str(path))
    if match is None:
        return Path(path)
    return create_store_path(f"{match['scheme']}://{match['location']}")


def is_same_file(first: PathLike, second: PathLike) -> bool:
    """Return whether both paths refer to one file, which need not exist yet."""
    if is_url(first) or is_url(second):
        return Path(str(first)) == Path(str(second))
    first_path = Path(first)
    second_path = Path(second)
    if first_path.resolve() == second_path.resolve():
        return True
    return first_path.exists() and second_path.exists() and first_path.samefile(second_path)


def hash_file(path: PathLike) -> tuple[int, str]:
    """Return the file's size in bytes and its SHA-256 digest."""
    with parse_path(path).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return file.tell(), digest


def check_writable(path: PathLike) -> None:
    """Raise InputError if no file can be created at `path`. Call it before long computations."""
    target = parse_path(path)
    if is_url(path):
        check_object_writable(target)
        return
    if target.is_dir():
        raise InputError(f"{target}: is a directory; name a file to write")
    if not target.parent.is_dir():
        raise InputError(f"{target}: the directory {target.parent} does not exist")
    if not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"{target}: the directory {target.parent} is not writable")
    if target.exists() and not target.is_file():
        raise InputError(f"{target}: is not a regular file, so it cannot be replaced")


@contextmanager
def write_atomically(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only if the `with` block completes."""
    check_writable(path)
    write = _write_object if is_url(path) else _write_local_file
    with write(path) as file:
        yield file


@contextmanager
def _write_object(url: PathLike) -> Iterator[BinaryIO]:
    """Upload a temporary file. An object becomes visible only when its upload is complete."""
    with tempfile.NamedTemporaryFile(prefix="flowvax-") as temp_file:
        yield cast(BinaryIO, temp_file.file)
        temp_file.flush()
        remote_path = parse_path(url)
        with translate_store_errors(remote_path):
            remote_path.fs.put_file(temp_file.name, remote_path.path)


@contextmanager
def _write_local_file(path: PathLike) -> Iterator[BinaryIO]:
    """Write a hidden file in the directory of `path`, and rename it."""
    target = Path(path).resolve()
    temp_path = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.part")
    try:
        with open(temp_path, "xb", opener=open_private) as file:
            if target.exists():
                temp_path.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temp_path.replace(target)
    except OSError as error:
        if error.filename not in (None, str(temp_path)):  # raised for another file in the block
            raise
        cause = error.strerror or error
        raise InputError(f"{path}: was not written, and is unchanged: {cause}") from None
    finally:
        temp_path.unlink(missing_ok=True)
