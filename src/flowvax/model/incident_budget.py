"""A site's budget in behavior incidents per day, which its model file stores."""

import math

from msgspec import field

from flowvax.behavior.finding import ALERT_SCORE
from flowvax.errors import InputError
from flowvax.schema.records import Record

DEFAULT_INCIDENTS_PER_DAY = 3.0


class IncidentBudget(Record, frozen=True):
    """Decides which behavior findings open an incident.

    A finding of high or critical severity always does. Another needs a score of at least
    `min_score`. Once `incidents_per_day` incidents have opened within a day, it also needs medium
    severity, and must rank among that many strongest of them.
    """

    incidents_per_day: float = field(name="incidents_per_day", default=DEFAULT_INCIDENTS_PER_DAY)
    min_score: float = field(name="min_score", default=ALERT_SCORE)

    def __post_init__(self) -> None:
        check_incidents_per_day(self.incidents_per_day)
        if not 0 <= self.min_score <= 1:
            raise InputError(f"min_score must be from 0 to 1, got {self.min_score:g}")


def check_incidents_per_day(incidents_per_day: float) -> None:
    """Raise InputError unless `incidents_per_day` is positive and finite."""
    if not 0 < incidents_per_day < math.inf:
        raise InputError(f"incidents_per_day must be above 0 and finite, got {incidents_per_day:g}")
