"""A sensor's checkpoint: one JSON document, and the data frames that it refers to."""

from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import polars as pl

from flowvax.pipeline.state import decode_state, encode_state
from flowvax.storage.database import Database

_DOCUMENT_NAME = "sensor"
_FRAME_PREFIX = "frame "
_ROWS_PER_BLOB = 1 << 17

type _StoredFrames = dict[int, tuple[pl.DataFrame, list[str]]]  # by `id`, with the blobs' names


class CheckpointTable:
    """Frames are stored in slices under their hashes, so only those that changed are written.

    A frame must not be modified in place once it has been part of a state.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored_frames: _StoredFrames = {}

    def read_state(self) -> dict[str, Any]:
        """Return the last state that was written, or an empty one."""

        def read_frame(names: list[str]) -> pl.DataFrame:
            return pl.concat((pl.read_ipc(self.read_blob(name)) for name in names), rechunk=True)

        with self._database.read_transaction():
            document = self.read_blob(_DOCUMENT_NAME)
            return decode_state(document, read_frame) if document else {}

    def write_state(self, state: dict[str, Any]) -> None:
        """Replace the state, as part of the caller's transaction if there is one."""
        frames: _StoredFrames = {}
        with self._database.write_transaction() as connection:
            cursor = connection.execute(
                "SELECT name FROM checkpoints WHERE name GLOB ?", (f"{_FRAME_PREFIX}*",)
            )
            old_names = {name for (name,) in cursor}

            def write_frame(frame: pl.DataFrame) -> list[str]:
                stored = self._stored_frames.get(id(frame))
                frames[id(frame)] = stored or (frame, list(self._write_slices(frame, old_names)))
                return frames[id(frame)][1]

            self.write_blob(_DOCUMENT_NAME, encode_state(state, write_frame))
            for name in old_names.difference(*(names for _, names in frames.values())):
                self.delete_blob(name)
            self._database.call_after_commit(lambda: setattr(self, "_stored_frames", frames))

    def read_blob(self, name: str) -> bytes:
        """Return the data under `name`, which is empty if there is none."""
        with self._database.read_transaction() as connection:
            cursor = connection.execute("SELECT data FROM checkpoints WHERE name = ?", (name,))
            row = cursor.fetchone()
        return row[0] if row else b""

    def write_blob(self, name: str, data: bytes | memoryview) -> None:
        with self._database.write_transaction() as connection:
            connection.execute("REPLACE INTO checkpoints VALUES (?, ?)", (name, data))

    def delete_blob(self, name: str) -> None:
        with self._database.write_transaction() as connection:
            connection.execute("DELETE FROM checkpoints WHERE name = ?", (name,))

    def _write_slices(self, frame: pl.DataFrame, existing_names: set[str]) -> Iterator[str]:
        for offset in range(0, max(frame.height, 1), _ROWS_PER_BLOB):
            rows = frame.slice(offset, _ROWS_PER_BLOB).rechunk()
            data = rows.write_ipc(None, compression="lz4").getbuffer()
            name = _FRAME_PREFIX + sha256(data).hexdigest()[:32]
            if name not in existing_names:
                self.write_blob(name, data)
            yield name
