"""Finding the files to which a followed log has been rotated."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

_DATE_DIRECTORY = re.compile(r"\d{4}-\d\d-\d\d")


def find_rotated_files(paths: Collection[Path], min_time: float) -> dict[Path, list[Path]]:
    """Return the rotated files of each of `paths` that changed at `min_time` or later.

    The `paths` are in one directory. Their rotated files are beside them, as logrotate leaves
    them, or in the dated directories beside that directory, as zeekctl archives them.
    """
    rotated: dict[Path, list[Path]] = {path: [] for path in paths}
    patterns = {path: _compile_name_pattern(path.name) for path in paths}
    for entry in _list_entries(next(iter(paths)).absolute().parent, min_time):
        for path, pattern in patterns.items():
            with suppress(FileNotFoundError):  # it was renamed or compressed just now
                is_match = pattern.fullmatch(entry.name) and entry.is_file()
                if is_match and entry.stat().st_mtime >= min_time:
                    rotated[path].append(Path(entry.path))
    return {path: sorted(files) for path, files in rotated.items()}


def find_latest_copies(path: Path, min_time: float = 0) -> list[Path]:
    """Return the rotated files of `path` that changed at `min_time` or later, latest first."""
    rotated_paths = find_rotated_files([path], min_time)[path]
    with suppress(FileNotFoundError):  # one is being compressed
        rotated_paths = sorted(rotated_paths, key=os.path.getmtime, reverse=True)
    return rotated_paths


def _compile_name_pattern(name: str) -> re.Pattern[str]:
    """Match conn.log.1.gz, conn.log-20250303 and conn.10:00:00-11:00:00.log.gz for conn.log."""
    stem = re.escape(Path(name).stem)
    suffix = re.escape(Path(name).suffix)
    stamp = r"[-._]+\d[-\d.:_+TZ]*"
    compression = r"\.(?:gz|zst|bz2|xz)"
    variants = (rf"{stamp}{suffix}", rf"{suffix}{stamp}", rf"{suffix}(?={compression})")
    return re.compile(rf"{stem}(?:{'|'.join(variants)})(?:{compression})?")


def _list_entries(directory: Path, min_time: float) -> Iterator[os.DirEntry[str]]:
    with suppress(PermissionError):  # a log can be readable in a directory that cannot be listed
        yield from os.scandir(directory)
    # Zeek writes to a spool directory, to which the archive has a link, so this is not resolved.
    with suppress(PermissionError):
        for entry in os.scandir(directory.parent):
            is_dated = _DATE_DIRECTORY.fullmatch(entry.name) and entry.name != directory.name
            if is_dated and entry.is_dir() and entry.stat().st_mtime >= min_time:
                yield from os.scandir(entry)
