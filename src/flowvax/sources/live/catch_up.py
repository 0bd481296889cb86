"""Reading the files to which a followed log was rotated while its sensor was stopped."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from flowvax.sources.inputs import InputFile
from flowvax.sources.live.archive import ArchiveReader
from flowvax.sources.live.decoding import Chunk
from flowvax.sources.live.positions import ReadHistory, compute_file_signature
from flowvax.sources.live.rotation import find_rotated_files

# A log may be rotated between the last read of its lines and the check of its time.
_ROTATION_MARGIN_SECONDS = 600


class RotationCatchUp:
    """Finds the unread rotated files of the log at `path`.

    No unread file was last changed before `min_change_time`, which is None until the first start.
    """

    def __init__(self, path: Path) -> None:
        self.min_change_time: float | None = None
        self._path = path

    def read_files(
        self, name_paths: Sequence[Path], history: ReadHistory, archive: ArchiveReader
    ) -> Iterator[list[Chunk]]:
        """Yield the chunks of the rotated files of the log, and of the name logs `name_paths`.

        On the first start, the files are only marked as finished, so that no restart reads them.
        """
        is_first_start = self.min_change_time is None
        if self.min_change_time is None:
            self.min_change_time = _get_change_time(self._path)
        visited: set[str] = set()
        while True:  # the log may be rotated again meanwhile
            rotated = find_rotated_files([self._path, *name_paths], self.min_change_time)
            signatures = {
                path: signature
                for path, signature in _compute_signatures(rotated)
                if signature not in history.finished and signature not in visited
            }
            if not signatures:
                return
            visited.update(signatures.values())
            if not is_first_start:
                flow_paths = rotated[self._path]
                yield from archive.read_files(
                    [InputFile(str(path), path) for path in signatures if path in flow_paths],
                    [InputFile(str(path), path) for path in signatures if path not in flow_paths],
                )
            for path in signatures.keys() - archive.active_paths:
                history.mark_finished(signatures[path], has_flows=False)

    def mark_caught_up(self) -> None:
        """Record that the log has been read to its end, and so have all its earlier files."""
        read_time = _get_change_time(self._path) - _ROTATION_MARGIN_SECONDS
        self.min_change_time = max(self.min_change_time or 0, read_time)


def _compute_signatures(rotated: dict[Path, list[Path]]) -> Iterator[tuple[Path, str]]:
    for paths in rotated.values():
        for path in paths:
            with suppress(FileNotFoundError):  # it was renamed or compressed just now
                yield path, compute_file_signature(path)


def _get_change_time(path: Path) -> float:
    """Return when `path` last changed, in whole seconds, which compressed copies also keep."""
    now = time.time()
    try:
        return math.floor(min(path.stat().st_mtime, now))
    except FileNotFoundError:
        return math.floor(now)
