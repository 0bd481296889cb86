"""Serializing the state of stages and accumulators as JSON and Arrow, so loading runs no code."""

import json
from collections.abc import Callable
from typing import Any, Protocol

import msgspec
import polars as pl

from flowvax.counters import CounterKey, Counts

_FRAME_MARKER = "frame at"


class Accumulator(Protocol):
    """A total that a pass updates. Its state is JSON values, with data frames among them."""

    def get_state(self) -> Any: ...

    def merge_state(self, state: Any) -> None:
        """Add the state of a copy that saw other rows."""


def encode_state(state: Any, write_frame: Callable[[pl.DataFrame], Any]) -> bytes:
    """Return `state` as JSON. `write_frame` stores each data frame, and returns its location."""
    return json.dumps(state, default=lambda frame: {_FRAME_MARKER: write_frame(frame)}).encode()


def decode_state(data: bytes, read_frame: Callable[[Any], pl.DataFrame]) -> Any:
    """Invert `encode_state`. `read_frame` takes a location that `write_frame` returned."""

    def decode_object(fields: dict[str, Any]) -> Any:
        return read_frame(fields[_FRAME_MARKER]) if _FRAME_MARKER in fields else fields

    return json.loads(data, object_hook=decode_object)


def dump_counts(counts: Counts) -> Any:
    return msgspec.to_builtins(list(counts.items()))


def load_counts(data: Any) -> Counts:
    return Counts(dict(msgspec.convert(data, list[tuple[CounterKey, int]])))
