"""Input files, and the expansion of directories, globs, pipes and archives into them."""

import glob
import io
import shutil
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from copy import replace
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast

from flowvax.errors import InputError
from flowvax.files import PathLike, is_url, parse_path
from flowvax.object_store import StoredObject, find_object, list_objects, match_objects
from flowvax.sources import workbooks
from flowvax.sources.decompression import (
    ExpansionLimiter,
    TruncatedInputError,
    open_decompressed,
    translate_read_errors,
)
from flowvax.sources.detection import START_BYTES, Container, detect_container, is_zipped_workbook

_ZIP_ENCRYPTED_FLAG = 1

type ErrorHandler = Callable[[InputFile, InputError], None]


class ReadPosition:
    """The offset in a file's stored bytes that the latest read has reached."""

    def __init__(self) -> None:
        self._stream: IO[bytes] | None = None
        self._final_offset = 0

    def get_offset(self) -> int:
        return self._final_offset if self._stream is None else self._stream.tell()

    @contextmanager
    def track_stream(self, stream: IO[bytes]) -> Iterator[None]:
        self._stream = stream
        try:
            yield
        finally:
            self._stream = None
            if not stream.closed and stream.seekable():
                self._final_offset = stream.tell()


@dataclass(frozen=True)
class InputFile:
    """A file, or a member of an archive, that can be read any number of times."""

    name: str  # for messages
    path: Path
    is_discovered: bool = False  # found in a directory or an archive, not named by the user
    member_name: str | None = None  # the name in its archive or workbook
    zip_member: str | None = None  # set if `path` is a zip archive: the member to read
    is_first_tar_member: bool = False  # set if `path` is a tar archive
    content: bytes | None = None  # if set, it is read instead of `path`
    temp_directory: object = None  # keeps `path` from being deleted if it is a temporary copy
    original_path: Path | None = None  # the file from which a temporary copy was extracted
    stored_object: StoredObject | None = field(default=None, compare=False)  # if `path` is a URL
    position: ReadPosition = field(default_factory=ReadPosition, compare=False, repr=False)

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> InputFile:
        return cls(name, Path(name), content=content)

    @property
    def base_name(self) -> str:
        """The name without its directory or archive."""
        return Path(self.member_name or self.name).name

    def get_stored_size(self) -> int:
        if self.content is not None:
            return len(self.content)
        return self.stored_object.size if self.stored_object else self.path.stat().st_size

    def open_raw(self) -> io.BufferedReader:
        """Open the bytes as they are stored."""
        if self.content is not None:
            return io.BufferedReader(io.BytesIO(self.content))
        return self.stored_object.open() if self.stored_object else self.path.open("rb")

    @contextmanager
    def open(self, allow_truncated: bool = False) -> Iterator[io.BufferedReader]:
        """Open the decompressed content. See `open_decompressed` for errors and the parameter."""
        with translate_read_errors(self.name), ExitStack() as stack:
            raw_stream = stack.enter_context(self.open_raw())
            stack.enter_context(self.position.track_stream(raw_stream))
            stream: Any = raw_stream
            if self.zip_member is not None:
                archive = stack.enter_context(zipfile.ZipFile(stream))
                if archive.getinfo(self.zip_member).flag_bits & _ZIP_ENCRYPTED_FLAG:
                    raise InputError(f"{self.name}: is encrypted; unzip it first")
                stream = stack.enter_context(archive.open(self.zip_member))
            stream = stack.enter_context(open_decompressed(self.name, stream, allow_truncated))
            if self.is_first_tar_member:
                tar = stack.enter_context(_open_tar(stream))
                stream = tar.extractfile(next(_iterate_tar_files(tar)))
                stream = stack.enter_context(open_decompressed(self.name, stream, allow_truncated))
            if stream is not raw_stream:
                size = self.get_stored_size()
                stream = io.BufferedReader(ExpansionLimiter(self.name, stream, size))
            yield stream

    def read_chunks(self, chunk_size: int) -> Generator[bytes]:
        """Yield the decompressed content in chunks of `chunk_size` bytes; the last may be shorter.

        Of a truncated file, every decodable byte is yielded before TruncatedInputError is raised.
        """
        offset = 0
        try:
            with self.open() as stream:
                while chunk := stream.read(chunk_size):
                    offset += len(chunk)
                    yield chunk
        except TruncatedInputError:
            yield from self._recover_chunks(offset, chunk_size)
            raise

    def read_start(self) -> bytes:
        """Return the first `START_BYTES` of the decompressed content, even if it is truncated."""
        with closing(self.read_chunks(START_BYTES)) as chunks:
            return next(chunks, b"")

    def read_stored_start(self, size: int = START_BYTES) -> bytes:
        """Return the first `size` bytes as they are stored."""
        with translate_read_errors(self.name), self.open_raw() as stream:
            return stream.read(size)

    def _recover_chunks(self, offset: int, chunk_size: int) -> Iterator[bytes]:
        """Yield the content from `offset` on, which the failed read of a truncated file lost."""
        buffer = bytearray()
        try:
            with self.open(allow_truncated=True) as stream:
                while data := stream.read1(chunk_size):
                    buffer += data[offset:]
                    offset = max(offset - len(data), 0)
                    if len(buffer) >= chunk_size:
                        yield bytes(buffer[:chunk_size])
                        del buffer[:chunk_size]
        except TruncatedInputError:
            pass
        if buffer:
            yield bytes(buffer)


def spool_to_temp_file(
    name: str, stream: IO[bytes], original_path: Path | None = None
) -> InputFile:
    """Copy a `stream` that can be read only once to a private temporary file."""
    directory = tempfile.TemporaryDirectory(prefix="flowvax-")
    path = Path(directory.name, "input")
    with (
        translate_read_errors(f"{name}, while copying it to {directory.name}"),
        path.open("wb") as file,
    ):
        shutil.copyfileobj(stream, file)
    return InputFile(name, path, temp_directory=directory, original_path=original_path)


def expand_source(
    source: PathLike | InputFile, on_error: ErrorHandler | None = None
) -> list[InputFile]:
    """Return the files that `source` stands for, sorted by name, with archives expanded.

    If `on_error` is given, it is called for each file that exists but cannot be expanded, and
    that file is left out. Otherwise the InputError is raised.
    """
    files = []
    for file in [source] if isinstance(source, InputFile) else find_files(source):
        try:
            files += _expand_archive(file)
        except InputError as error:
            if on_error is None:
                raise
            on_error(file, error)
    return files


def find_files(source: PathLike) -> list[InputFile]:
    """Return the files that `source` stands for, without opening them."""
    name = str(source)
    if name == "-":
        return [spool_to_temp_file("standard input", sys.stdin.buffer)]
    if is_url(source):
        return _find_objects(parse_path(source))
    path = Path(source).expanduser()
    with translate_read_errors(name):
        if path.is_dir():
            return _list_directory(path)
        if path.is_file():
            return [InputFile(name, path)]
        if path.exists():
            with path.open("rb") as pipe:
                return [spool_to_temp_file(name, pipe)]
    matches = _match_glob(path)
    if not matches:
        raise InputError(f"{name}: no such file or directory")
    return [file for match in matches for file in find_files(match)]


def _find_objects(url: Any) -> list[InputFile]:
    """Like `find_files`. A listing gives the sizes, so that no listed object needs a request."""
    objects, directories = match_objects(url)
    if not (objects or directories):
        stored_object = find_object(url)
        objects = [stored_object] if stored_object else []
        directories = [url]
    if objects:
        return [InputFile(str(item.path), item.path, stored_object=item) for item in objects]
    files = [
        InputFile(str(item.path), item.path, is_discovered=True, stored_object=item)
        for directory in directories
        for item in list_objects(directory)
        if _is_visible(Path(item.path.path).relative_to(directory.path))
    ]
    if not files:
        raise InputError(f"{url}: no such file or directory")
    return files


def _match_glob(pattern: Path) -> list[str]:
    """Return the files that match `pattern`, or the directories if no file does."""
    matches = glob.glob(str(pattern), recursive=True)  # noqa: PTH207 (it may be absolute)
    matching_files = [match for match in matches if Path(match).is_file()]
    # A broken symbolic link matches too.
    return sorted(matching_files or (match for match in matches if Path(match).exists()))


def _is_visible(relative_path: Path) -> bool:
    return not any(part.startswith((".", "__MACOSX")) for part in relative_path.parts)


def _list_directory(directory: Path) -> list[InputFile]:
    files = [
        InputFile(str(path), path, is_discovered=True)
        for path in sorted(directory.rglob("*"))
        if _is_visible(path.relative_to(directory)) and path.is_file()
    ]
    if not files:
        raise InputError(f"{directory}: the directory has no files")
    return files


def _expand_archive(file: InputFile) -> list[InputFile]:
    """Return the members of an archive, the sheets of a workbook, or else `file` itself."""
    stored_container = detect_container(file.read_stored_start())
    if stored_container is Container.LEGACY_WORKBOOK:
        return _extract_sheets(file)
    if stored_container is Container.ZIP:
        members = _list_zip_members(file)
    elif detect_container(file.read_start()) is Container.TAR:
        members = _extract_tar_members(file)
    else:
        return [file]
    if not members:
        raise InputError(f"{file.name}: the archive has no files")
    return members


def _list_zip_members(archive: InputFile) -> list[InputFile]:
    with translate_read_errors(archive.name), archive.open_raw() as stream:
        names = zipfile.ZipFile(stream).namelist()
    if is_zipped_workbook(names):
        return _extract_sheets(archive)
    return [
        _mark_as_member(replace(archive, zip_member=name), archive, name)
        for name in sorted(names)
        if not name.endswith("/") and _is_visible(Path(name))
    ]


def _mark_as_member(file: InputFile, archive: InputFile, member_name: str) -> InputFile:
    name = f"{archive.name}:{member_name}"
    return replace(file, name=name, member_name=member_name, is_discovered=True)


def _open_tar(stream: IO[bytes]) -> tarfile.TarFile:
    return tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16)


def _iterate_tar_files(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in tar:
        if member.isreg() and not member.issparse() and _is_visible(Path(member.name)):
            yield member


def _extract_tar_members(archive: InputFile) -> list[InputFile]:
    """Copy all members but the first to temporary files, as a tar stream has no random access."""
    files: dict[str, InputFile] = {}
    with archive.open() as stream, _open_tar(stream) as tar:
        for member in _iterate_tar_files(tar):
            if files:
                content = cast(IO[bytes], tar.extractfile(member))
                file = spool_to_temp_file(f"{archive.name}:{member.name}", content, archive.path)
            else:
                file = replace(archive, is_first_tar_member=True)
            files[member.name] = _mark_as_member(file, archive, member.name)
    return [files[name] for name in sorted(files)]


def _extract_sheets(workbook: InputFile) -> list[InputFile]:
    """Convert each visible sheet to a temporary CSV file."""
    local_file = workbook
    if is_url(workbook.path):
        with workbook.open_raw() as stream:
            local_file = spool_to_temp_file(workbook.name, stream)
    directory = tempfile.TemporaryDirectory(prefix="flowvax-")
    try:
        sheet_paths = workbooks.to_csv(local_file.path, Path(directory.name))
    except ValueError as error:
        directory.cleanup()
        if workbook.is_discovered:  # a directory may hold office documents of other kinds
            return [workbook]
        raise InputError(f"{workbook.name}: {error}") from None
    sheets = []
    for sheet_name, path in sheet_paths.items():
        file = InputFile(sheet_name, path, temp_directory=directory, original_path=workbook.path)
        sheets.append(_mark_as_member(file, workbook, sheet_name))
    return sheets or [workbook]
