"""The state of a live driver's chain, in the form that a later run restores."""

from typing import Any

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts
from flowvax.pipeline.feature_stream import ContextStage, FeatureStream
from flowvax.pipeline.stage import Chain
from flowvax.sources.capture import CaptureTable
from flowvax.sources.inputs import InputFile
from flowvax.sources.netflow.table import NetflowTable
from flowvax.sources.readers import open_text_table
from flowvax.sources.readers.frames import FrameTable
from flowvax.sources.readers.table import Table, TextTable

DISCARDED_BUFFERS = CounterKey(
    "discarded buffers",
    CounterCategory.NOTICE,
    "The last run ended abruptly, and read other columns than this one, so the flows that it had "
    "read but not yet scored were discarded.",
)


def save_stages(
    chain: Chain, stream: FeatureStream, table: Table, is_flushed: bool
) -> dict[str, Any]:
    """Return the state of each stage, under the name of its class."""
    return {
        "columns": list(stream.flows.profile.column_names),
        "context_columns": _list_context_columns(stream),
        "unflushed_table": None if is_flushed else _describe_table(table),
        "states": {type(stage).__name__: stage.get_state() for stage in chain.stages},
    }


def restore_stages(
    chain: Chain, stream: FeatureStream, saved: dict[str, Any], counts: Counts
) -> None:
    """Give the stages their `saved` state, as far as it fits the input and the model."""
    if saved["unflushed_table"] and saved["columns"] != list(stream.flows.profile.column_names):
        counts[DISCARDED_BUFFERS] = 1
        return
    has_same_context = saved["context_columns"] == _list_context_columns(stream)
    for stage in chain.stages:
        state = saved["states"].get(type(stage).__name__)
        if state is not None and (has_same_context or not isinstance(stage, ContextStage)):
            stage.merge_state(state)


def open_unflushed_table(saved: dict[str, Any]) -> Table | None:
    """Return a table in the format of the rows that the `saved` stages may hold."""
    match saved["unflushed_table"]:
        case {"kind": "text", "name": name, "content": content}:
            return open_text_table(InputFile.from_bytes(name, content.item()))
        case {"kind": "capture", "name": name}:
            return CaptureTable([InputFile.from_bytes(name, b"")])
        case {"kind": "netflow", "name": name}:
            return NetflowTable([InputFile.from_bytes(name, b"")])
        case {"kind": "frame", "name": name, "content": content}:
            return FrameTable(name, content)
    return None


def _describe_table(table: Table) -> dict[str, Any]:
    if isinstance(table, TextTable) and table.file.content:
        content = pl.DataFrame({"head": [table.file.content]})
        return {"kind": "text", "name": table.name, "content": content}
    if isinstance(table, CaptureTable):
        return {"kind": "capture", "name": table.name}
    if isinstance(table, NetflowTable):
        return {"kind": "netflow", "name": table.name}
    return {"kind": "frame", "name": table.name, "content": table.sample}


def _list_context_columns(stream: FeatureStream) -> list[str]:
    return [column.name for column in stream.context.windows.columns] if stream.context else []
