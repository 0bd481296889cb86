"""A temporary file for the summaries that exceed the limits of a `ConversationStore`."""

import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import polars as pl

from flowvax.behavior.store import Summaries

BUCKET_COUNT = 256


class _Segment(NamedTuple):
    offset: int
    byte_count: int
    row_count: int


class SpillFile:
    """Summaries in `BUCKET_COUNT` buckets. The file has no name, and is closed with this object."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._identities: defaultdict[int, list[_Segment]] = defaultdict(list)
        self._histories: defaultdict[int, list[_Segment]] = defaultdict(list)

    def __bool__(self) -> bool:
        return self._file is not None

    def write_summaries(self, summaries: Summaries, bucket_keys: pl.Series | None = None) -> None:
        """Append `summaries`. Conversations with equal `bucket_keys` share a bucket.

        The default is a hash of the source address.
        """
        identities = summaries["identities"]
        if identities.is_empty():
            return
        if bucket_keys is None:
            bucket_keys = identities["src_ip"].hash()
        buckets = (bucket_keys % BUCKET_COUNT).cast(pl.UInt16)
        history = summaries["history"]
        history_buckets = history["key"].replace_strict(identities["key"], buckets)
        self._write_buckets(identities.with_columns(bucket=buckets), self._identities)
        self._write_buckets(history.with_columns(bucket=history_buckets), self._histories)

    def count_conversations(self, buckets: Iterable[int]) -> int:
        """Return an upper bound: a conversation counts once for each write that included it."""
        return sum(segment.row_count for bucket in buckets for segment in self._identities[bucket])

    def count_history_rows(self, buckets: Iterable[int]) -> int:
        return sum(segment.row_count for bucket in buckets for segment in self._histories[bucket])

    def read_identities(self, bucket: int) -> Iterator[pl.DataFrame]:
        """Yield the identities of each write to `bucket`."""
        return map(self._read_segment, self._identities[bucket])

    def read_summaries(self, buckets: Iterable[int], max_row_count: int) -> Iterator[Summaries]:
        """Yield the summaries of `buckets`, in batches of about `max_row_count` history rows."""
        pending: list[tuple[_Segment, _Segment]] = []
        row_count = 0
        for bucket in buckets:
            for identities, history in zip(
                self._identities[bucket], self._histories[bucket], strict=True
            ):
                if row_count >= max_row_count:
                    yield self._read_batch(pending)
                    pending = []
                    row_count = 0
                pending.append((identities, history))
                row_count += history.row_count
        if pending:
            yield self._read_batch(pending)

    def _write_buckets(self, rows: pl.DataFrame, segments: dict[int, list[_Segment]]) -> None:
        if self._file is None:
            self._file = tempfile.TemporaryFile(prefix="flowvax-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        buckets = rows.partition_by("bucket", include_key=False, as_dict=True)
        for (bucket,), bucket_rows in buckets.items():
            data = bucket_rows.write_ipc(
                None, compression="lz4", compat_level=pl.CompatLevel.oldest()
            )
            offset = self._file.seek(0, os.SEEK_END)
            byte_count = self._file.write(data.getbuffer())
            segments[bucket].append(_Segment(offset, byte_count, bucket_rows.height))

    def _read_batch(self, segments: list[tuple[_Segment, _Segment]]) -> Summaries:
        identities = pl.concat(self._read_segment(segment) for segment, _ in segments)
        history = pl.concat((self._read_segment(segment) for _, segment in segments), rechunk=True)
        return {"identities": identities.unique("key"), "history": history}

    def _read_segment(self, segment: _Segment) -> pl.DataFrame:
        assert self._file
        self._file.seek(segment.offset)
        return pl.read_ipc(self._file.read(segment.byte_count))
