"""Finding the header that a log lost when it was copied and truncated."""

from contextlib import suppress
from pathlib import Path

from flowvax.errors import InputError
from flowvax.sources.inputs import InputFile
from flowvax.sources.live.rotation import find_latest_copies
from flowvax.sources.live.table_detection import detect_table


def find_lost_header(path: Path, start: bytes) -> bytes:
    """Return the header of the latest rotated copy of `path` that has one.

    The result is empty if `start`, the first bytes of `path`, shows its columns by itself.
    """
    with suppress(InputError):
        if detect_table(path.name, start).has_column_names:
            return b""
    for rotated_path in find_latest_copies(path):
        with suppress(InputError):
            file = InputFile(str(rotated_path), rotated_path)
            detected = detect_table(file.name, file.read_start())
            if detected.has_column_names:
                return detected.header_lines
    return b""
