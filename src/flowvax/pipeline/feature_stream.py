"""The path from input to feature rows, for training and for scoring."""

from collections.abc import Iterable, Iterator
from copy import replace
from typing import Any, Literal

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.features.context.windows import CONTEXT_INPUT_COLUMNS, ContextWindows
from flowvax.pipeline.chain import ChainSpec
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.stage import Batch, Stage
lazy from flowvax.features.context.cold_start import ColdStartImputer
lazy from flowvax.features.context.tracker import HostContextTracker

ContextMode = Literal["auto", "on", "off"]

_MAX_DENSITY_RATIO = 10


def choose_windows(flows: Flows, mode: ContextMode) -> ContextWindows | None:
    """Return the windows for host context, or None if `flows` should have none.

    Host context is valid only on a complete log: on a sample, its counts leak the label.
    """
    if mode == "off" or (mode == "auto" and not flows.profile.complete):
        return None
    missing = [name for name in CONTEXT_INPUT_COLUMNS if name not in flows.profile]
    if missing and mode == "on":
        raise InputError(f"{flows.name}: --context on needs {format_name_list(missing)}")
    return None if missing or not flows.profile.canonical else ContextWindows()


class FeatureStream:
    """One pass over `flows` that adds host context if `windows` is not None."""

    def __init__(self, flows: Flows, windows: ContextWindows | None) -> None:
        self.flows = flows
        self.cold_start_imputer: ColdStartImputer | None = None
        self.context = HostContextTracker(windows) if windows else None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return self.flows.batches(self.context is not None, extra_stages=[ContextStage(self)])

    @property
    def chain_spec(self) -> ChainSpec:
        return self.flows.get_chain_spec(by_end_time=self.context is not None)

    @property
    def measured_windows(self) -> ContextWindows | None:
        """The windows with this input's density and history, once the pass has ended."""
        if self.context is None:
            return None
        return replace(
            self.context.windows,
            flows_per_minute=self.context.flows_per_minute,
            history_seconds=self.context.history_seconds,
        )

    def add_context(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Return the feature rows of the next flows."""
        if self.context is None:
            return flows
        rows = self.context.add_context_columns(flows)
        return self.cold_start_imputer(rows) if self.cold_start_imputer else rows

    def get_state(self) -> Any:
        """Return the statistics of the pass, which add up over disjoint ranges of the input."""
        return self.context.get_state() if self.context else None

    def merge_state(self, state: Any) -> None:
        if self.context:
            self.context.merge_state(state)

    def get_notes(self, check_density: bool = True) -> list[str]:
        """Return what the user should know once the pass has ended."""
        notes = self.flows.get_notes()
        context = self.context
        if context is None:
            return notes
        if context.evicted_count:
            notes.append(
                f"Host context was full, so {context.evicted_count:,} flows left its long "
                "window early."
            )
        if context.untimed_count:
            notes.append(f"{context.untimed_count:,} flows have no time, and so no host context.")
        training_density = context.windows.flows_per_minute
        if check_density and training_density:
            ratio = context.flows_per_minute / training_density
            if not 1 / _MAX_DENSITY_RATIO <= ratio <= _MAX_DENSITY_RATIO:
                notes.append(
                    f"The input has {context.flows_per_minute:,.1f} flows a minute, and the "
                    f"training log had {training_density:,.1f}. Host context needs a complete log "
                    "of a similar network; for a sample, train with --context off."
                )
        return notes


class ContextStage(Stage):
    """The last stage of the chain: it turns flows into the feature rows of `stream`."""

    def __init__(self, stream: FeatureStream) -> None:
        self._stream = stream
        self.runs_in_background = stream.context is not None

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.is_empty():
            return [batch]
        return [batch.with_rows(self._stream.add_context(batch.rows))]

    def get_state(self) -> dict[str, Any]:
        context = self._stream.context
        windows = context.export_windows() if context else None
        return {"statistics": self._stream.get_state(), "windows": windows}

    def merge_state(self, state: dict[str, Any]) -> None:
        self._stream.merge_state(state["statistics"])
        if self._stream.context:
            self._stream.context.merge_windows(state["windows"])
