"""Opening the paths and frames that the user gives as tables."""

import os
from collections.abc import Iterator
from typing import Any

import polars as pl

from flowvax.errors import InputError
from flowvax.schema.formats.log_format import LogFormat
from flowvax.sources.capture import Limits, merge_capture_tables
from flowvax.sources.inputs import InputFile
from flowvax.sources.netflow.table import NetflowTable
from flowvax.sources.readers.frames import FrameTable, from_pandas, is_pandas_frame
from flowvax.sources.readers.table import Table
from flowvax.sources.selection import FileSource, open_file_tables
from flowvax.sources.skipped_files import SkippedFiles

_FRAME_NAME = "the frame"


def open_tables(
    source: Any, format: LogFormat | None, limits: Limits | None
) -> tuple[list[Table], SkippedFiles]:
    """Open a path, frame or table, or a nested sequence of them. Also returns the other files.

    All captures become one table, and so do all NetFlow exports, because flows and templates
    continue from one file to the next. `limits` configures the packet meter.
    """
    sources = list(_flatten_sources(source))
    file_sources = [item for item in sources if not isinstance(item, Table)]
    table_groups, skipped_files = open_file_tables(file_sources, format)
    file_tables = iter(table_groups)
    tables: list[Table] = []
    for item in sources:
        tables += [item] if isinstance(item, Table) else next(file_tables)
    return merge_capture_tables(_merge_netflow_tables(tables), limits), skipped_files


def _flatten_sources(source: Any) -> Iterator[Table | FileSource]:
    if isinstance(source, str | os.PathLike | InputFile | Table):
        yield source
    elif isinstance(source, pl.DataFrame | pl.LazyFrame):
        yield FrameTable(_FRAME_NAME, source)
    elif is_pandas_frame(source):
        yield FrameTable(_FRAME_NAME, from_pandas(source))
    elif isinstance(source, list | tuple) and source:
        for item in source:
            yield from _flatten_sources(item)
    else:
        raise InputError(
            f"cannot read {type(source).__name__!r}; give paths, or a pandas or Polars frame"
        )


def _merge_netflow_tables(tables: list[Table]) -> list[Table]:
    """Replace the NetFlow tables by one."""
    export_files = [file for t in tables if isinstance(t, NetflowTable) for file in t.files]
    if not export_files:
        return tables
    other_tables = [table for table in tables if not isinstance(table, NetflowTable)]
    return [NetflowTable(export_files), *other_tables]
