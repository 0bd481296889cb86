"""The interface of input that a sensor reads step by step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from flowvax.counters import Counts
from flowvax.sources.capture import Limits
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.background_reader import BackgroundReader
from flowvax.sources.live.decoding import Chunk
from flowvax.sources.live.positions import ReadHistory
from flowvax.sources.live.tailing import StreamEvent

# An InputFile is the whole input, in a format that cannot be streamed.
type MicroBatch = list[Chunk | StreamEvent | InputFile]


class LiveSource(ABC):
    """`activity` is shown to the user, such as "Following conn.log"."""

    is_real_time = True  # whether the input arrives as the traffic happens
    is_replayable = False  # whether input that a checkpoint lacks can be read again

    def __init__(self, name: str, activity: str) -> None:
        self.name = name
        self.identity = name  # says whether saved state is of this input
        self.activity = activity
        self.limits: Limits | None = None  # for the packet meter
        self.with_names = False
        self.paths: list[Path] = []
        self.drops = {"kernel": 0, "queue": 0}  # lost packets, or lost records of an exporter

    @property
    @abstractmethod
    def counts(self) -> Counts:
        """What the source has skipped or noticed so far."""

    @property
    @abstractmethod
    def has_ended(self) -> bool:
        """Whether the latest micro-batch was the last."""

    @property
    def error(self) -> Exception | None:
        """The error that ended the input, if any."""
        return None

    @abstractmethod
    def get_notes(self) -> list[str]:
        """Return the notes about packets or datagrams."""

    @property
    def can_enable_names(self) -> bool:
        """Whether `enable_names` still takes effect after reading has started."""
        return True

    def enable_names(self) -> None:
        """Also read the names that `Flows.with_names` joins."""
        self.with_names = True

    def make_sample_chunks(self) -> list[Chunk]:
        """Return synthetic chunks in the input's format, if that is known before it arrives."""
        return []

    def get_state(self) -> dict[str, Any]:
        """Return what `resume` needs to continue after the latest micro-batch."""
        return {}

    def resume(self, history: ReadHistory, state: dict[str, Any]) -> None:  # noqa: B027
        """Keep file positions in `history`, and continue from `state`, which is empty at first."""

    @abstractmethod
    def read_micro_batches(self) -> Iterator[tuple[MicroBatch, bool]]:
        """Yield each micro-batch, and whether the consumer has caught up with the input.

        Idle input gives empty micro-batches.
        """

    @abstractmethod
    def stop(self) -> None:
        """End after the input that has arrived. Safe in a signal handler or another thread."""

    @abstractmethod
    def close(self) -> None:
        """Release the input."""


class BackgroundSource(LiveSource):
    """Input that a background thread reads. For `may_block`, see `BackgroundReader`."""

    def __init__(self, name: str, activity: str, may_block: bool = False) -> None:
        super().__init__(name, activity)
        self._reader = BackgroundReader(self._produce_items, may_block)

    @property
    def has_ended(self) -> bool:
        return self._reader.has_ended

    @property
    def error(self) -> Exception | None:
        return self._reader.error

    def read_micro_batches(self) -> Iterator[tuple[MicroBatch, bool]]:
        self._reader.start()
        while not self.has_ended:
            items, is_caught_up = self._reader.read_micro_batch()
            yield self._decode_items(list(coalesce_items(items)), is_caught_up), is_caught_up

    def stop(self) -> None:
        self._reader.is_stopping = True

    def close(self) -> None:
        self._reader.close()

    @abstractmethod
    def _produce_items(self) -> None:
        """Put the input into the reader's queue. This runs in the background thread."""

    @abstractmethod
    def _decode_items(self, items: list[Any], is_caught_up: bool) -> MicroBatch:
        """Convert the items of one micro-batch. If `has_ended`, they are the last."""


def coalesce_items(items: list[Any]) -> Iterator[Any]:
    """Concatenate consecutive byte strings, and consecutive frames."""
    for item_type, run in groupby(items, type):
        if item_type is bytes:
            yield b"".join(run)
        elif item_type is pl.DataFrame:
            yield pl.concat(run)
        else:
            yield from run
