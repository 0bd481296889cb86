"""The settings of an audit."""

from msgspec import field

from flowvax.errors import InputError
from flowvax.schema.records import Record

DEFAULT_ROWS = 1_000
DEFAULT_QUERIES = 1_000
DEFAULT_TIME_LIMIT = 0.05


class AuditConfig(Record, frozen=True):
    """The computational budget of an audit. Each field is the keyword of `audit` with its name."""

    rows: int = field(name="rows", default=DEFAULT_ROWS)
    queries: int = field(name="queries", default=DEFAULT_QUERIES)
    time_limit: float = field(name="time_limit", default=DEFAULT_TIME_LIMIT)
    gan: bool = field(name="gan", default=True)
    poisoning: bool = field(name="poisoning", default=True)

    def __post_init__(self) -> None:
        if self.rows < 1:
            raise InputError(f"rows must be at least 1, got {self.rows}")
        if self.queries < 1:
            raise InputError(f"queries must be at least 1, got {self.queries}")
        if not self.time_limit >= 0:  # also rejects NaN
            raise InputError(f"time_limit must be at least 0 seconds, got {self.time_limit}")
