"""Following the name logs that Zeek writes beside a conn log."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flowvax.errors import InputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.file_reading import UnreadFile
from flowvax.sources.live.positions import ReadCursor, ReadHistory
from flowvax.sources.live.tailing import StreamEvent, poll_file
from flowvax.sources.names.parsers import ZeekLogParser
from flowvax.sources.names.records import NameRecords
from flowvax.sources.names.zeek import LOG_NAMES


@dataclass(frozen=True)
class SiblingData:
    """The next bytes of the log at `path`. Empty `data` ends the file, perhaps with an `error`."""

    path: Path
    data: bytes = b""
    error: str | None = None


class SiblingLogs:
    """The logs named like `conn_path`, such as dns.log for conn.log. They need not exist yet.

    One thread may call `poll_logs` while another calls `parse_items`.
    """

    def __init__(self, conn_path: Path) -> None:
        prefix, separator, suffix = conn_path.name.rpartition("conn")
        paths = [conn_path.with_name(prefix + name + suffix) for name in LOG_NAMES if separator]
        self.paths = paths
        self._cursors: dict[Path, ReadCursor] = {}
        self._tails = {path: poll_file(path, lambda: False) for path in paths}
        self._parsers = {path: ZeekLogParser(str(path), None) for path in paths}

    def resume(self, history: ReadHistory) -> None:
        """Start each log at its position in `history`, and keep that up to date."""
        for path in self.paths:
            cursor = ReadCursor(history)
            with suppress(InputError):  # it is missing, or `poll_logs` reports the error
                cursor = UnreadFile(InputFile(str(path), path), history).cursor
            self._cursors[path] = cursor
            self._parsers[path].feed(cursor.header)
            self._tails[path] = poll_file(path, lambda: False, cursor.offset, cursor.tail)

    def poll_logs(self) -> Iterator[SiblingData]:
        """Yield all that has been appended since the last call. An unreadable log is given up."""
        for path, tail in list(self._tails.items()):
            try:
                for item in iter(tail.__next__, None):
                    if isinstance(item, bytes):
                        yield SiblingData(path, item)
                    elif item is StreamEvent.NEW_FILE:
                        yield SiblingData(path)
            except OSError as error:
                del self._tails[path]
                yield SiblingData(path, error=f"{path}: {error.strerror}")

    def parse_items(self, items: Iterable[SiblingData]) -> list[NameRecords]:
        parsers: dict[Path, ZeekLogParser] = {}
        for item in items:
            parser = parsers.setdefault(item.path, self._parsers[item.path])
            if item.data:
                # A writer that does not notice a truncation leaves a hole of null bytes.
                parser.feed(item.data.replace(b"\0", b""))
            else:
                parser.end_log(item.error)
            if cursor := self._cursors.get(item.path):
                cursor.advance(item.data)
                cursor.save_line_position(parser.header)
                if not item.data:
                    self._cursors[item.path] = ReadCursor(cursor.history)
        return [parser.take_records() for parser in parsers.values()]

    def close(self) -> None:
        for tail in self._tails.values():
            tail.close()
