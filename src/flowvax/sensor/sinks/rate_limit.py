"""The rate cap of a sink."""

import math
import time

WINDOW_SECONDS = 60.0


class RateLimiter:
    """Allows `max_count` messages in each window, which starts with its first message."""

    def __init__(self, max_count: int) -> None:
        self._max_count = max_count
        self._sent_count = 0
        self._window_end = -math.inf

    def get_allowance(self) -> int:
        """Return how many more messages may be sent now."""
        if self.get_seconds_to_reset():
            return self._max_count - self._sent_count
        return self._max_count

    def get_seconds_to_reset(self) -> float:
        return max(self._window_end - time.monotonic(), 0)

    def record_messages(self, count: int) -> None:
        if not self.get_seconds_to_reset():
            self._window_end = time.monotonic() + WINDOW_SECONDS
            self._sent_count = 0
        self._sent_count += count
