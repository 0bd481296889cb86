"""The interface of an incremental pipeline stage, and a chain of stages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from flowvax.schema.flow import MISSING_TIME
from flowvax.threads import map_in_background

END_OF_TIME = 2**62


@dataclass(frozen=True)
class Batch:
    """Rows on their way through the stages, and what is known about the rows still to come.

    No later batch is expected to hold a row that ended before `watermark`, in microseconds since
    1970. A live driver that has no more input for now sets `flush_before_row`: records with a
    lower row index must not wait any longer for reordering or for their reverse record.
    After a last batch with `will_resume`, the stream's clock goes on in another chain.
    `file_index` identifies the table of rows that are not yet mapped to the schema.
    """

    rows: pl.DataFrame = field(default_factory=pl.DataFrame)
    watermark: int = MISSING_TIME
    flush_before_row: int | None = None
    is_last: bool = False
    will_resume: bool = False
    file_index: int = 0

    @property
    def is_caught_up(self) -> bool:
        return self.flush_before_row is not None

    def with_rows(self, rows: pl.DataFrame) -> Batch:
        return replace(self, rows=rows)


LAST_BATCH = Batch(watermark=END_OF_TIME, is_last=True)


class Stage(ABC):
    """One step of the pipeline. Its output must not depend on how its input is batched.

    A stage that sets `runs_in_background` may run in its own thread, while the stages before it
    prepare the next batch.
    """

    runs_in_background = False

    @abstractmethod
    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        """Take the next batch, and return those that are ready. The last one empties the stage."""

    def get_state(self) -> Any:
        """Return what the stage has buffered, as JSON values with data frames among them."""
        return None

    def merge_state(self, state: Any) -> None:  # noqa: B027 (stateless by default)
        """Add the state of another instance. On a new stage, this restores a saved one."""

    def close(self) -> None:  # noqa: B027 (no resources by default)
        """Release temporary files and threads."""


class MapStage(Stage):
    """A stateless stage that applies `transform` to the rows of each non-empty batch."""

    def __init__(self, transform: Callable[[pl.DataFrame], pl.DataFrame]) -> None:
        self._transform = transform

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.is_empty():
            return [batch]
        return [batch.with_rows(self._transform(batch.rows))]


class Chain(Stage):
    """Stages in sequence."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages

    def process_batch(self, batch: Batch) -> list[Batch]:
        """Push one batch through every stage, in the calling thread."""
        batches: Iterable[Batch] = [batch]
        for stage in self.stages:
            batches = _run_stage(stage, batches)
        return list(batches)

    def run_to_end(
        self, batches: Iterable[Batch], uses_threads: bool = True
    ) -> Iterator[pl.DataFrame]:
        """Pull all of a finite input through the stages, and yield the non-empty output."""
        batches = _append_last_batch(batches)
        for stage in self.stages:
            if uses_threads and stage.runs_in_background:
                batches = _run_stage_in_background(stage, batches)
            else:
                batches = _run_stage(stage, batches)
        try:
            for batch in batches:
                if batch.rows.height:
                    yield batch.rows
        finally:
            self.close()

    def get_state(self) -> list[Any]:
        return [stage.get_state() for stage in self.stages]

    def merge_state(self, state: list[Any]) -> None:
        for stage, stage_state in zip(self.stages, state, strict=True):
            stage.merge_state(stage_state)

    def close(self) -> None:
        for stage in self.stages:
            stage.close()


def _append_last_batch(batches: Iterable[Batch]) -> Iterator[Batch]:
    yield from batches
    yield LAST_BATCH


def _run_stage(stage: Stage, batches: Iterable[Batch]) -> Iterator[Batch]:
    for batch in batches:
        yield from stage.process_batch(batch)


def _run_stage_in_background(stage: Stage, batches: Iterable[Batch]) -> Iterator[Batch]:
    for outputs in map_in_background(lambda batch: list(stage.process_batch(batch)), batches):
        yield from outputs
