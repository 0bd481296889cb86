"""The meter's capacity and timeouts. The default idle timeouts are Zeek's."""

import math
from dataclasses import dataclass

from flowvax.errors import InputError
from flowvax.sources.capture.records import SECOND

MAX_IDLE_SECONDS = 3_600
MAX_OPEN_FLOWS = 20_000_000

_DEFAULT_IDLE_SECONDS: dict[str, float] = {
    "idle_timeout": 60,
    "tcp_idle_timeout": 300,
    "session_idle_timeout": MAX_IDLE_SECONDS,
}
_LINGER_SECONDS = 5  # after a close, a reset, or the first of unanswered SYNs
_MAX_ACTIVE_SECONDS = 1e10  # fits in 64 bits as microseconds


@dataclass(frozen=True)
class Limits:
    """The capacity and timeouts of a Meter.

    Parameters
    ----------
    max_flows
        The maximum number of open flows. When the table is full, the flow that is closest to its
        timeout is evicted.
    active
        The active timeout in seconds. A longer flow is split into several records.
    idle
        One idle timeout in seconds for all protocols. The default is 300 for TCP, 3,600 for
        interactive sessions such as SSH, and 60 for other protocols.
    """

    max_flows: int = 1_000_000
    active: float = 3_600.0
    idle: float | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.max_flows <= MAX_OPEN_FLOWS:
            raise InputError(
                f"max_flows must be from 1 to {MAX_OPEN_FLOWS:,}, got {self.max_flows:,}"
            )
        if not self.active > 0:
            raise InputError(f"the active timeout must be above 0 seconds, got {self.active:g}")
        if self.idle is not None and not 0 < self.idle <= MAX_IDLE_SECONDS:
            raise InputError(
                f"the idle timeout must be above 0 and at most {MAX_IDLE_SECONDS:,} seconds, "
                f"got {self.idle:g}"
            )

    def compute_timeouts(self) -> dict[str, int]:
        """Return each timeout in microseconds, keyed by its field of `records.TABLE_STATE`."""
        seconds = {name: self.idle or default for name, default in _DEFAULT_IDLE_SECONDS.items()}
        seconds["linger_timeout"] = min(_LINGER_SECONDS, seconds["idle_timeout"])
        seconds["active_timeout"] = min(self.active, _MAX_ACTIVE_SECONDS)
        return {name: math.ceil(value * SECOND) for name, value in seconds.items()}
