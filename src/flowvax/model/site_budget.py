"""Every budget of a model, as retraining carries them over to the next one."""

from typing import Self

from msgspec import field

from flowvax.model.incident_budget import IncidentBudget
from flowvax.schema.records import Record
lazy from flowvax.model.model import Model


class SiteBudget(Record, frozen=True):
    """The fraction of benign flows that may be flagged, and the budget in incidents if any.

    Without a site baseline, `calibrate` has converted the latter to that fraction.
    """

    false_alarms: float = field(name="false_alarms")
    incidents: IncidentBudget | None = field(name="incidents", default=None)

    @classmethod
    def from_model(cls, model: Model) -> Self:
        incidents = model.incident_budget
        if incidents is None and model.incidents_per_day:
            incidents = IncidentBudget(model.incidents_per_day)
        return cls(model.budget, incidents)
