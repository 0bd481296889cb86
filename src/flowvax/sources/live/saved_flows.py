"""The flows that are open in a packet meter, across a restart.

They are saved as they stand and end there, as they do when a sensor is stopped.
"""

from typing import Any

import polars as pl

from flowvax.sources.capture import CaptureTable
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.decoding import Chunk, PacketStreamDecoder, StreamDecoder, StreamHeader


def save_open_flows(*decoders: StreamDecoder | None) -> dict[str, Any]:
    meters = [decoder for decoder in decoders if isinstance(decoder, PacketStreamDecoder)]
    frames = (decoder.copy_open_flows() for decoder in meters)
    return {"open_flows": [flows for flows in frames if flows.height]}


def restore_open_flows(name: str, state: dict[str, Any]) -> list[Chunk]:
    return [make_capture_header(name, flows) for flows in state.get("open_flows", ())]


def make_capture_header(name: str, flows: pl.DataFrame) -> StreamHeader:
    return StreamHeader(CaptureTable([InputFile.from_bytes(name, b"")]), flows)
