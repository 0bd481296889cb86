"""The `--flagged` file."""

import zlib
from pathlib import Path

import msgspec
import polars as pl
from msgspec import field

from flowvax.schema.records import Record
from flowvax.sensor.flow_evidence import format_flagged_rows
from flowvax.sensor.sinks import LineAppender
from flowvax.sensor.sinks.file import AppendIntent, count_appended_records
from flowvax.storage.checkpoints import CheckpointTable

_JOURNAL_NAME = "flagged journal"


class _Journal(Record, frozen=True):
    intent: AppendIntent = field(name="intent")
    lines: list[str] = field(name="lines")


class FlaggedFile:
    """Appends the flows of incidents to `path`.

    With `checkpoints`, lines are held until they are in a committed journal, so that each is
    written once even if the process is killed.
    """

    def __init__(self, path: Path, checkpoints: CheckpointTable | None) -> None:
        self._path = path.absolute()
        self._appender = LineAppender(path)
        self._checkpoints = checkpoints
        self._held_lines: list[str] = []
        self._has_journal = False
        if checkpoints and (data := checkpoints.read_blob(_JOURNAL_NAME)):
            journal = msgspec.json.decode(data, type=_Journal)
            self._held_lines = journal.lines[count_appended_records(journal.intent) :]
            self._has_journal = True

    def add_rows(self, rows: pl.DataFrame, incident_ids: list[str]) -> None:
        text = format_flagged_rows(rows, incident_ids)
        if self._checkpoints:
            self._held_lines += (f"{line}\n" for line in text.split("\n")[:-1])
        else:
            self._appender.append_text(text)

    def save_journal(self) -> None:
        """Store the unwritten lines in the caller's transaction. Call `flush` after its commit."""
        lines = [*map(bytes.decode, self._appender.backlog), *self._held_lines]
        if self._checkpoints and lines:
            self._has_journal = True
            offset = self._path.stat().st_size if self._path.is_file() else 0
            records = [(len(data), zlib.crc32(data)) for data in map(str.encode, lines)]
            journal = _Journal(AppendIntent(str(self._path), offset, records), lines)
            self._checkpoints.write_blob(_JOURNAL_NAME, msgspec.json.encode(journal))

    def flush(self) -> None:
        """Write the held lines, and those that an earlier write could not."""
        self._appender.append_text("".join(self._held_lines))
        if self._checkpoints and self._has_journal and not self._appender.backlog:
            self._checkpoints.delete_blob(_JOURNAL_NAME)
            self._has_journal = False
        self._held_lines = []

    def close(self) -> None:
        """Raise an OSError if the file lacks a line that was flushed."""
        self._appender.close()
