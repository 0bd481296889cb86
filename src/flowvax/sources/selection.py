"""Opening the files of several paths, and selecting those that hold flows.

A directory, an archive, or a shell glob over a sensor's directory also holds other files. Those
are skipped and named. A file that seems to be a damaged member of the selected set is an error.
"""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from pathlib import Path

import polars as pl

from flowvax.errors import InputError, quote_name
from flowvax.files import PathLike
from flowvax.schema import formats
from flowvax.schema.column_names import normalize_name
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.formats.netflow import NETFLOW_FORMAT
from flowvax.sources import detection
from flowvax.sources.capture import CaptureTable
from flowvax.sources.detection import Container
from flowvax.sources.duplicate_files import find_duplicate_files, get_file_identity
from flowvax.sources.inputs import InputFile, expand_source
from flowvax.sources.names import zeek
from flowvax.sources.netflow.recognition import ExportCaptureDetector
from flowvax.sources.netflow.table import NetflowTable
from flowvax.sources.readers import open_table
from flowvax.sources.readers.delimited import DelimitedTable
from flowvax.sources.readers.json_lines import JsonLinesTable
from flowvax.sources.readers.table import NotATableError, Table
from flowvax.sources.skipped_files import SkippedFiles

logger = logging.getLogger("flowvax")

# A month of rotated logs is thousands of files, and each table keeps its sample in memory.
_MAX_FULL_SAMPLES = 64
_REDUCED_SAMPLE_ROWS = 20
_MAX_LISTED_NAMES = 10

type FileSource = PathLike | InputFile | list[InputFile]  # a list is an expanded directory


class _Content(Enum):
    SENSOR_LOG = auto()
    DATA_SET = auto()  # any other known format
    FLOW_TABLE = auto()  # canonical flows, or a table that fits the format given by the user
    OTHER = auto()  # any other table, or no table


@dataclass(eq=False)
class _Candidate:
    file: InputFile
    content: _Content = _Content.OTHER
    table: Table | None = None
    error: InputError | None = None  # why the file could not be opened
    has_name_columns: bool = False

    @property
    def has_known_format(self) -> bool:
        return self.content in (_Content.SENSOR_LOG, _Content.DATA_SET)

    @property
    def is_unreadable(self) -> bool:
        """Whether an error prevented finding out what the file holds."""
        return self.error is not None and not isinstance(self.error, NotATableError)

    @property
    def is_name_log(self) -> bool:
        """Of an unreadable file, only the name can tell."""
        return self.has_name_columns or (self.is_unreadable and self.series_name in zeek.LOG_NAMES)

    @property
    def series_name(self) -> str:
        """The part of the name that rotated files share: conn for conn.09:00-10:00.log.gz."""
        return get_series_name(self.file.base_name)


def open_file_tables(
    sources: Sequence[FileSource], format: LogFormat | None, allow_malformed: bool = False
) -> tuple[list[list[Table]], SkippedFiles]:
    """Return the tables to read for each of `sources`, and the other files.

    `format` is the user's `--format`. With `allow_malformed`, the caller deals with bad lines.
    """
    groups: list[list[_Candidate]] = []
    has_sensor_log = False
    export_detector = ExportCaptureDetector()
    for source in sources:
        groups.append(_open_candidates(source, format, has_sensor_log, export_detector))
        has_sensor_log = has_sensor_log or _has_sensor_log(groups[-1])
    selected_groups = [_select_candidates(group, has_sensor_log) for group in groups]
    selected = list(chain.from_iterable(selected_groups))
    for candidate in selected:
        if candidate.table and candidate.table.sample_error and not allow_malformed:
            raise candidate.table.sample_error
    skipped = _find_skipped(chain.from_iterable(groups), selected)
    _check_unreadable(skipped, selected)
    skipped_files = _collect_skipped_files(skipped, selected)
    duplicates = _find_duplicates(selected)
    tables = [
        [candidate.table for candidate in group if candidate.table and candidate not in duplicates]
        for group in selected_groups
    ]
    return tables, skipped_files


def _open_candidates(
    source: FileSource,
    format: LogFormat | None,
    has_sensor_log: bool,
    export_detector: ExportCaptureDetector,
) -> list[_Candidate]:
    failed: list[_Candidate] = []
    if isinstance(source, list):
        files = source
    else:
        files = expand_source(source, lambda f, error: failed.append(_Candidate(f, error=error)))
    candidates = []
    known_format_count = 0
    for file in files:
        candidate = _open_candidate(file, format, export_detector)
        candidates.append(candidate)
        has_sensor_log = has_sensor_log or candidate.content is _Content.SENSOR_LOG
        if has_sensor_log and candidate.content is _Content.OTHER:
            candidate.table = None  # it will not be selected, so free its sample
        elif candidate.table and candidate.has_known_format:
            known_format_count += 1
            if known_format_count > _MAX_FULL_SAMPLES:
                _reduce_sample(candidate.table)
    return candidates + failed


def _open_candidate(
    file: InputFile, format: LogFormat | None, export_detector: ExportCaptureDetector
) -> _Candidate:
    try:
        match detection.detect_container(file.read_start()):
            case Container.CAPTURE if format is NETFLOW_FORMAT or (
                format is None and export_detector.is_export_capture(file)
            ):
                table: Table = NetflowTable([file])
            case Container.CAPTURE:
                table = CaptureTable([file])
            case Container.IPFIX:
                table = NetflowTable([file])
            case _:
                table = open_table(file, allow_malformed=True)
        if format is None:
            log_format = detection.detect_log_format(table)
        else:
            log_format = detection.match_log_format(table)
    except InputError as error:
        return _Candidate(file, error=error)

    if table.is_other_log:
        content = _Content.OTHER
    elif (
        format and format.source and detection.fits_format(table, format)
    ) or detection.is_sensor_log(log_format):
        content = _Content.SENSOR_LOG
    elif log_format.is_known:
        content = _Content.DATA_SET
    elif detection.has_zeek_columns(table):  # dns.log shares some columns with both kinds below
        content = _Content.OTHER
    elif log_format is formats.CANONICAL_FORMAT or (
        format and detection.has_columns_of(table, format)
    ):
        content = _Content.FLOW_TABLE
    else:
        content = _Content.OTHER
    has_name_columns = content is _Content.OTHER and _has_name_columns(table)
    return _Candidate(file, content, table, has_name_columns=has_name_columns)


def _has_name_columns(table: Table) -> bool:
    if isinstance(table, JsonLinesTable):
        return zeek.is_name_log(table.sample.columns, table.other_log_names)
    is_zeek_log = isinstance(table, DelimitedTable) and table.is_log
    return is_zeek_log and zeek.is_name_log(table.sample.columns)


def _reduce_sample(table: Table) -> None:
    """Copy the first rows of the sample; a slice would keep all of its memory."""
    rows = table.sample.head(_REDUCED_SAMPLE_ROWS)
    table.sample = pl.DataFrame(rows.to_dict(as_series=False), rows.schema)


def _has_sensor_log(candidates: list[_Candidate]) -> bool:
    return any(candidate.content is _Content.SENSOR_LOG for candidate in candidates)


def _select_candidates(candidates: list[_Candidate], has_sensor_log: bool) -> list[_Candidate]:
    """Select among the files of one source. `has_sensor_log` refers to all sources."""
    opened = [candidate for candidate in candidates if candidate.table]
    if has_sensor_log:
        opened = [candidate for candidate in opened if candidate.content is not _Content.OTHER]
    else:
        # Every file that the user named must be a table, and so must one file of a directory.
        for candidate in sorted(candidates, key=lambda candidate: not candidate.is_unreadable):
            if candidate.error and not (candidate.file.is_discovered and opened):
                raise candidate.error
    if not opened or not candidates[0].file.is_discovered:
        return opened
    known = [candidate for candidate in opened if candidate.has_known_format]
    return known or _select_similar_to_largest(opened)


def _select_similar_to_largest(candidates: list[_Candidate]) -> list[_Candidate]:
    """Keep the tables that have most columns of the largest one, unlike a sheet of notes."""
    samples = {candidate: candidate.table.sample for candidate in candidates if candidate.table}
    largest_sample = max(samples.values(), key=lambda sample: sample.height * sample.width)
    names = set(map(normalize_name, largest_sample.columns))
    return [
        candidate
        for candidate, sample in samples.items()
        if 2 * len(names.intersection(map(normalize_name, sample.columns))) > len(names)
    ]


def _find_skipped(candidates: Iterable[_Candidate], selected: list[_Candidate]) -> list[_Candidate]:
    """Return one candidate for each file that is not selected under any of its names."""
    seen_identities = {get_file_identity(candidate.file) for candidate in selected}
    skipped = []
    for candidate in candidates:
        identity = get_file_identity(candidate.file)
        if identity not in seen_identities:
            seen_identities.add(identity)
            skipped.append(candidate)
    return skipped


def _check_unreadable(skipped: list[_Candidate], selected: list[_Candidate]) -> None:
    """Raise the error of an unreadable file that probably holds flows. Only its name can tell."""
    selected_names = [
        name
        for candidate in selected
        for name in (
            candidate.file.base_name,
            (candidate.file.original_path or candidate.file.path).name,  # its archive, if any
        )
    ]
    selected_series = set(map(get_series_name, selected_names))
    selected_suffixes = {Path(name).suffix for name in selected_names}
    other_series = {candidate.series_name for candidate in skipped if not candidate.is_unreadable}
    # All of Zeek's logs have the same suffix, so there it does not indicate flows.
    is_zeek_archive = any(
        candidate.table and detection.has_zeek_columns(candidate.table) for candidate in selected
    )
    for candidate in skipped:
        if not (candidate.error and candidate.is_unreadable):
            continue
        if candidate.series_name in selected_series:
            raise candidate.error
        if candidate.series_name in other_series or candidate.is_name_log:
            continue
        has_selected_suffix = Path(candidate.file.base_name).suffix in selected_suffixes
        if not candidate.file.is_discovered or (has_selected_suffix and not is_zeek_archive):
            raise candidate.error


def _collect_skipped_files(skipped: list[_Candidate], selected: list[_Candidate]) -> SkippedFiles:
    """The warnings are logged at once, unless they depend on whether names will be read."""
    name_logs = [candidate.file for candidate in skipped if candidate.is_name_log]
    others = [candidate for candidate in skipped if not candidate.is_name_log]
    skipped_files = SkippedFiles(
        name_logs, _describe_skipped(skipped, selected), _describe_skipped(others, selected)
    )
    if not name_logs:
        skipped_files.log_warnings(with_names=False)
    return skipped_files


def _describe_skipped(skipped: list[_Candidate], selected: list[_Candidate]) -> list[str]:
    """Return the cause for each file that might have held flows, and one line for all others."""
    selected_series = {candidate.series_name for candidate in selected}
    causes = []
    unrelated = []
    for candidate in skipped:
        if candidate.is_unreadable or candidate.series_name in selected_series:
            causes.append(candidate.error or f"{candidate.file.name}: has other columns")
        else:
            unrelated.append(candidate)
    warnings = []
    if unrelated:
        warnings.append(f"Skipped files that are not flow logs: {_summarize_names(unrelated)}.")
    warnings += [f"Skipped {cause}." for cause in causes[:_MAX_LISTED_NAMES]]
    if len(causes) > _MAX_LISTED_NAMES:
        warnings.append(f"Skipped {len(causes) - _MAX_LISTED_NAMES:,} more such files.")
    return warnings


def _find_duplicates(selected: list[_Candidate]) -> set[_Candidate]:
    """Return the candidates that repeat another one, and log them."""
    indices = sorted(find_duplicate_files([candidate.file for candidate in selected]))
    duplicates = [selected[index] for index in indices]
    if duplicates:
        logger.warning(
            "Read only once, as they are given twice or are copies of other inputs: %s.",
            _summarize_names(duplicates),
        )
    return set(duplicates)


def get_series_name(file_name: str) -> str:
    """Return `file_name` without its suffixes and its trailing date or sequence number."""
    return re.sub(r"[\d\W_]*\d$", "", file_name.partition(".")[0]).lower()


def _summarize_names(candidates: list[_Candidate]) -> str:
    """List the names of files, with each series of rotated files as one entry."""
    series_sizes = Counter(candidate.series_name for candidate in candidates)
    entries: dict[str, None] = {}
    for candidate in candidates:
        file_count = series_sizes[candidate.series_name]
        if file_count > 1 and candidate.series_name:
            entries[f"{quote_name(candidate.series_name + '*')} ({file_count:,} files)"] = None
        else:
            entries[quote_name(candidate.file.base_name)] = None
    summary = ", ".join(list(entries)[:_MAX_LISTED_NAMES])
    if len(entries) > _MAX_LISTED_NAMES:
        summary += f" and {len(entries) - _MAX_LISTED_NAMES:,} more"
    return summary
