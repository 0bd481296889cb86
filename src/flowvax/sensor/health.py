"""A sensor's counters as a sample for the console's health page."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from flowvax.files import PathLike
from flowvax.incidents.correlation import to_optional_datetime
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.model import Model
from flowvax.model.site_budget import SiteBudget
from flowvax.sensor.counters import Counters
from flowvax.storage.records import HealthSample


def get_model_name(model: Model | PathLike) -> str:
    """Return the name of the model's file, which is empty for a model in memory."""
    return "" if isinstance(model, Model) else Path(model).name


def create_health_sample(
    *,
    input_name: str,
    model: Model,
    model_name: str,
    is_real_time: bool,
    event_time: int,
    budget: IncidentBudget | None,
    counters: Counters,
    notes: Sequence[str],
) -> HealthSample:
    """`event_time` is the end of the latest flow in microseconds since 1970, or MISSING_TIME."""
    now = datetime.now(UTC)
    latest_time = to_optional_datetime(event_time)
    lag_seconds = None
    if is_real_time and latest_time:
        lag_seconds = max((now - latest_time).total_seconds(), 0)
    return HealthSample(
        time=now,
        input_name=input_name,
        model_name=model_name,
        event_time=latest_time,
        input_lag_seconds=lag_seconds,
        incidents_per_day=budget.incidents_per_day if budget else None,
        site_budget=SiteBudget.from_model(model),
        counters={name: n for name, n in asdict(counters).items() if isinstance(n, int)},
        drops=counters.drops,
        evictions=counters.evictions,
        skipped=counters.skipped,
        notes=tuple(notes),
    )
