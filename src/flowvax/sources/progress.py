"""How many of the input's stored bytes have been read, for a progress bar.

Progress is logged at level DEBUG to the logger `flowvax.progress`. Each record has the attribute
`progress`, a pair of the completed and the total amount.
"""

import logging
from collections.abc import Iterable

from flowvax.sources.inputs import InputFile

log = logging.getLogger("flowvax.progress")


class ReadProgress:
    """Logs the progress of one pass over `files`. The members of an archive share its size."""

    def __init__(self, files: Iterable[InputFile]) -> None:
        self._sizes = {}
        if log.isEnabledFor(logging.DEBUG):
            self._sizes = {f.path: f.get_stored_size() for f in files if f.content is None}
        self._offsets = dict.fromkeys(self._sizes, 0)

    def update(self, files: Iterable[InputFile], is_finished: bool = False) -> None:
        """Log the progress, given the `files` that are being read or that are finished."""
        if not self._sizes:
            return
        for file in files:
            if file.path in self._sizes:
                is_whole_file_read = is_finished and file.zip_member is None
                offset = (
                    self._sizes[file.path] if is_whole_file_read else file.position.get_offset()
                )
                self._offsets[file.path] = max(self._offsets[file.path], offset)
        progress = (sum(self._offsets.values()), sum(self._sizes.values()))
        log.debug("%d of %d bytes read", *progress, extra={"progress": progress})
