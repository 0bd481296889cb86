"""The sink that appends each alert to a file exactly once."""

import glob
import os
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from msgspec import field

from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.incidents.alert import Alert
from flowvax.schema.records import Record
from flowvax.sensor.formats import AlertFormatter, create_json_formatter
from flowvax.sensor.sinks.base import DeliveryError, Sink
from flowvax.sensor.sinks.line_file import get_file_size, open_for_append, write_records
from flowvax.sources.decompression import open_decompressed


class AppendIntent(Record, frozen=True):
    """An append that is about to start: its offset, and the size and CRC-32 of each record."""

    path: str = field(name="path")
    offset: int = field(name="offset")
    records: list[tuple[int, int]] = field(name="records")


class FileSink(Sink):
    """Appends to the file at `path` in whole lines. The default format is EVE."""

    kind = "output"
    max_retry_seconds = 5

    def __init__(self, path: PathLike, format_alerts: AlertFormatter | None = None) -> None:
        self._path = Path(path).absolute()
        self.name = str(self._path)
        self._format_alerts = format_alerts or create_json_formatter("eve")

    def write_alerts(
        self, alerts: Sequence[Alert], save_intent: Callable[[AppendIntent], None] | None = None
    ) -> None:
        """Append `alerts`. With `save_intent`, call it first, and sync the file afterwards."""
        records = ["".join(self._format_alerts([alert])).encode() for alert in alerts]
        with open_for_append(self._path) as file:
            offset = get_file_size(file)
            if save_intent is None or offset is None:
                write_records(file, records)
                return
            checksums = [(len(record), zlib.crc32(record)) for record in records]
            save_intent(AppendIntent(self.name, offset, checksums))
            try:
                write_records(file, records)
            finally:
                _sync_append(file, offset)


def _sync_append(file: FileIO, offset: int) -> None:
    """If the sync fails, remove the bytes from `offset` on, because they will be written again."""
    try:
        os.fsync(file.fileno())
    except OSError:
        file.truncate(min(offset, get_file_size(file) or 0))
        raise


def count_appended_records(intent: AppendIntent) -> int:
    """Return how many records of an interrupted append are in the file, or in a rotated copy."""
    path = Path(intent.path)
    with suppress(DeliveryError), open_for_append(path):
        pass  # ends a last record that lacks only its line end
    candidates = path.parent.glob(f"{glob.escape(path.stem)}*{glob.escape(path.suffix)}*")
    return max((_count_matching_records(file, intent) for file in candidates), default=0)


def _count_matching_records(path: Path, intent: AppendIntent) -> int:
    match_count = 0
    if not path.is_file():
        return 0
    try:
        with path.open("rb") as stored_file, open_decompressed(str(path), stored_file) as file:
            file.seek(intent.offset)
            for size, checksum in intent.records:
                if zlib.crc32(file.read(size)) != checksum:
                    break
                match_count += 1
    except InputError, OSError:
        pass  # a file that cannot be read proves no delivery
    return match_count
