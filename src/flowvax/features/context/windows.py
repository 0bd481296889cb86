"""The window lengths of a model's host context, and the feature columns that they define."""

from functools import cached_property

from msgspec import field

from flowvax.errors import InputError
from flowvax.schema.profile import Column
from flowvax.schema.records import Record

CONTEXT_INPUT_COLUMNS = ("start", "src_ip", "dst_ip", "dst_port")
HISTORY_COLUMN = "_history"  # seconds from the first flow of the stream to this flow

_MAX_WINDOW_SECONDS = 86_400
_SIDE_TITLES = {"src": "source", "dst": "destination"}
_STATISTIC_UNITS = {
    "flows": "flows",
    "peers": "distinct peers",
    "ports": "distinct ports",
    "failed": "of flows failed",
    "regularity": "regularity",
    "failures": "unanswered or refused flows",
    "probes": "distinct ports tried",
}
_KERNEL_STATISTICS = ("flows", "peers", "ports", "failed", "regularity")
_FRACTION_STATISTICS = ("failed", "regularity")  # the others are counts


class ContextWindows(Record, frozen=True, dict=True):
    """The two sliding windows of host context, and what was measured on the training log.

    Attributes
    ----------
    short_seconds
        The length of the short window.
    long_seconds
        The length of the long window.
    flows_per_minute
        The flow rate of the training log, for comparison with other input.
    history_seconds
        The seconds of the training log that preceded its median flow, up to `long_seconds`.
    uses_activity_limits
        Whether the model has only the features of the `activity` module, instead of all
        `kernel_columns`.
    """

    short_seconds: int = field(name="short", default=60)
    long_seconds: int = field(name="long", default=3600)
    flows_per_minute: float | None = field(name="density", default=None)
    history_seconds: float = field(name="history", default=0.0)
    uses_activity_limits: bool = field(name="activity_limits", default=False)

    def __post_init__(self) -> None:
        if not 0 < self.short_seconds < self.long_seconds <= _MAX_WINDOW_SECONDS:
            raise InputError(
                f"context windows need 0 < short < long <= {_MAX_WINDOW_SECONDS} seconds, "
                f"got short={self.short_seconds} and long={self.long_seconds}"
            )

    @property
    def lengths(self) -> tuple[int, int]:
        """The lengths of the short and the long window, in seconds."""
        return self.short_seconds, self.long_seconds

    @cached_property
    def columns(self) -> list[Column]:
        """All context columns of a feature row."""
        return [*self.kernel_columns, *self.failure_columns]

    @cached_property
    def kernel_columns(self) -> list[Column]:
        """The columns in the kernel's output order: by side, window, then statistic."""
        return [
            _make_column(side, statistic, seconds)
            for side in _SIDE_TITLES
            for seconds in self.lengths
            for statistic in _KERNEL_STATISTICS
        ]

    @cached_property
    def failure_columns(self) -> list[Column]:
        """The counts that are 0 unless the flow failed. Only activity limits need them."""
        if not self.uses_activity_limits:
            return []
        return [
            _make_column("src", "failures", self.short_seconds),
            _make_column("dst", "failures", self.short_seconds),
            _make_column("src", "failures", self.long_seconds),
            _make_column("src", "probes", self.long_seconds),
            _make_column("dst", "probes", self.long_seconds),
        ]

    def get_window_columns(self, seconds: int) -> list[Column]:
        """Return the columns of the window whose length is `seconds`."""
        return [column for column in self.columns if column.name.endswith(f"_{seconds}s")]

    def get_trained_history(self, seconds: int) -> float:
        """Return the history at which the window of length `seconds` counts as full.

        A model that was trained on a short log never saw full windows, and expects none.
        """
        return min(seconds, self.history_seconds)


def _make_column(side: str, statistic: str, seconds: int) -> Column:
    return Column(
        f"{side}_{statistic}_{seconds}s",
        unit=f"{_STATISTIC_UNITS[statistic]} in {seconds} s",
        title=_SIDE_TITLES[side],
        low=0,
        high=1 if statistic in _FRACTION_STATISTICS else None,
        integer=statistic not in _FRACTION_STATISTICS,
    )
