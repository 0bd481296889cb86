"""Passing state through its stored form."""

import polars as pl

from flowvax.pipeline.state import decode_state, encode_state


def copy_through_bytes(state):
    frames = []

    def write_frame(frame):
        frames.append(frame.write_ipc(None).getvalue())
        return len(frames) - 1

    return decode_state(encode_state(state, write_frame), lambda index: pl.read_ipc(frames[index]))
