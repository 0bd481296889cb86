"""The files of an input that hold no flows, some of which may hold names."""

import logging
from collections.abc import Sequence
from functools import cached_property

from flowvax.sources.duplicate_files import find_duplicate_files
from flowvax.sources.inputs import InputFile

logger = logging.getLogger("flowvax")


class SkippedFiles:
    """Logs one of two lists of warnings, once it is known whether `name_logs` will be read."""

    def __init__(
        self,
        name_logs: Sequence[InputFile] = (),
        warnings: Sequence[str] = (),
        warnings_with_names: Sequence[str] = (),
    ) -> None:
        self._name_logs = name_logs
        self._warnings = warnings
        self._warnings_with_names = warnings_with_names
        self._has_logged = False

    @cached_property
    def name_logs(self) -> list[InputFile]:
        """Zeek's dns, ssl, http and quic logs, without those that are copies of another."""
        duplicates = find_duplicate_files(self._name_logs)
        return [file for index, file in enumerate(self._name_logs) if index not in duplicates]

    def log_warnings(self, with_names: bool) -> None:
        """Only the first call logs anything."""
        if not self._has_logged:
            self._has_logged = True
            for warning in self._warnings_with_names if with_names else self._warnings:
                logger.warning("%s", warning)
