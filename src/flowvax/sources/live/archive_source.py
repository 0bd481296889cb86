"""Finite files as a source that a later run continues."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flowvax.counters import Counts
from flowvax.files import PathLike
from flowvax.sources.inputs import InputFile, expand_source, find_files
from flowvax.sources.live.archive import ArchiveOptions, ArchiveReader, is_streamable
from flowvax.sources.live.decoding import Chunk
from flowvax.sources.live.positions import ReadHistory, compute_file_signature
from flowvax.sources.live.saved_flows import restore_open_flows, save_open_flows
from flowvax.sources.live.source import LiveSource, MicroBatch
from flowvax.sources.netflow.table import NetflowSeries, NetflowTable
from flowvax.sources.readers.table import Table
from flowvax.sources.selection import get_series_name, open_file_tables

log = logging.getLogger("flowvax")

# Zeek packages write these. A later run could not replace a snapshot by the connection's totals.
_SNAPSHOT_LOGS = ("open_conn", "conn_long")


class ArchiveSource(LiveSource):
    """What is new in the files, directories and globs `sources`, outside `state_directory`."""

    is_real_time = False
    is_replayable = True

    def __init__(
        self, sources: Sequence[PathLike], options: ArchiveOptions, state_directory: Path
    ) -> None:
        super().__init__(", ".join(map(str, sources)), "")
        self.identity = "files"
        state_prefix = f"{state_directory.absolute()}{os.sep}"
        self._file_groups = [
            [file for file in files if not str(file.path.absolute()).startswith(state_prefix)]
            for files in map(find_files, sources)
        ]
        self.paths = [file.path for files in self._file_groups for file in files]
        self._options = options
        self._has_ended = False
        self._is_stopping = False
        self._restored_chunks: list[Chunk] = []
        self.resume(ReadHistory(), {})

    @property
    def counts(self) -> Counts:
        return self._archive.counts

    @property
    def has_ended(self) -> bool:
        return self._has_ended

    @property
    def can_enable_names(self) -> bool:
        return False

    def get_notes(self) -> list[str]:
        return self._archive.get_notes()

    def get_state(self) -> dict[str, Any]:
        netflow_state = {"netflow": self._archive.netflow_series.state}
        return save_open_flows(self._archive.packet_decoder) | netflow_state

    def resume(self, history: ReadHistory, state: dict[str, Any]) -> None:
        self._history = history
        self._archive = ArchiveReader(history, self._options, self)
        self._archive.netflow_series = NetflowSeries(state.get("netflow", {}))
        self._restored_chunks = restore_open_flows(self.name, state)

    def read_micro_batches(self) -> Iterator[tuple[MicroBatch, bool]]:
        yield list(self._restored_chunks), False
        signatures = {
            file.path: compute_file_signature(file.path)
            for files in self._file_groups
            for file in files
        }
        finished = {
            path for path, signature in signatures.items() if signature in self._history.finished
        }
        tables, name_logs = self._open_new_files(signatures, finished)
        files = [table.files[0] for table in tables]
        for chunks in self._archive.read_files(files, name_logs, self._select_whole_tables(tables)):
            yield list(chunks), False
            if self._is_stopping:
                break
        else:
            flow_paths = set(map(_get_stored_path, files))
            for path in signatures.keys() - finished - self._archive.active_paths:
                self._history.mark_finished(signatures[path], has_flows=path in flow_paths)
        self._has_ended = True
        yield [], False

    def stop(self) -> None:
        self._is_stopping = True

    def close(self) -> None:
        self.stop()

    def _open_new_files(
        self, signatures: dict[Any, str], finished: set[Any]
    ) -> tuple[list[Table], list[InputFile]]:
        """Return the tables and the name logs among the files that are not `finished`."""
        if len(finished) == len(signatures):
            return [], []
        groups = []
        for files in self._file_groups:
            # Without one of the earlier flow logs, a new log of another kind would pass for one.
            examples = [file for file in files if self._history.finished.get(signatures[file.path])]
            new_files = [file for file in files if file.path not in finished]
            if selected := examples[-1:] + new_files:
                groups.append([member for file in selected for member in _expand_file(file)])
        table_groups, skipped_files = open_file_tables(
            groups, self._options.format, allow_malformed=True
        )
        skipped_files.log_warnings(self.with_names)
        tables = [
            table
            for tables in table_groups
            for table in tables
            if _get_stored_path(table.files[0]) not in finished
        ]
        new_tables = [table for table in tables if not _is_snapshot_log(table.files[0])]
        if snapshot_count := len(tables) - len(new_tables):
            log.warning(
                "Skipped logs of open connections, which count once they end: %s.", snapshot_count
            )
        return new_tables, skipped_files.name_logs if self.with_names else []

    def _select_whole_tables(self, tables: list[Table]) -> dict[InputFile, Table]:
        """Return the tables that cannot be decoded from the middle of their file."""
        whole_tables: dict[InputFile, Table] = {}
        for table in tables:
            (file,) = table.files
            if isinstance(table, NetflowTable) or not is_streamable(file):
                whole_tables[file] = table
        return whole_tables


def _expand_file(file: InputFile) -> list[InputFile]:
    """A file that cannot be expanded is kept, so that the selection judges its error."""
    return expand_source(file, on_error=lambda *_: None) or [file]


def _is_snapshot_log(file: InputFile) -> bool:
    return file.is_discovered and get_series_name(file.base_name) in _SNAPSHOT_LOGS


def _get_stored_path(file: InputFile) -> Any:
    return file.original_path or file.path
