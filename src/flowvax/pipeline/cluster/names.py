"""Name records on a cluster: tasks store them as segments, which other tasks load on demand."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.pipeline.cluster.checkpoints import CheckpointStore, FrameWriter
from flowvax.pipeline.names import build_name_index
from flowvax.pipeline.state import dump_counts
from flowvax.sources.names.index import NameIndex
from flowvax.sources.names.logs import NameSource
from flowvax.sources.names.records import get_hash_signature
from flowvax.sources.names.table import Segment

type StoredSegment = dict[str, Any]


def store_name_records(
    time_zone: str | None, sources: Sequence[NameSource], write_frame: FrameWriter
) -> dict[str, Any]:
    """The task that reads `sources`."""
    counts = Counts()
    index = build_name_index(sources, time_zone, counts)
    segments = [
        {
            "kind": kind,
            "min_time": segment.min_time,
            "max_time": segment.max_time,
            "row_count": segment.row_count,
            "location": write_frame(segment.load()),
            "hash_signature": get_hash_signature(),
        }
        for kind, table in index.tables.items()
        for segment in table.get_segments()
    ]
    index.close()
    return {"segments": segments, "counts": dump_counts(counts)}


def open_name_index(
    store: CheckpointStore, segments: Sequence[StoredSegment], counts: Counts
) -> NameIndex:
    index = NameIndex(counts, can_spill=True)
    hash_signature = get_hash_signature()
    for stored in segments:
        if stored["hash_signature"] != hash_signature:
            raise InputError("names need the same build of Polars on the client and every worker")
        load = partial(store.read_frame, stored["location"])
        segment = Segment(stored["min_time"], stored["max_time"], stored["row_count"], load)
        index.tables[stored["kind"]].add_segment(segment)
    return index
