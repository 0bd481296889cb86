"""The JSON part of a model file."""

from msgspec import field

from flowvax.behavior.baseline import BaselineSummary
from flowvax.evaluation.baseline import FeatureDistribution
from flowvax.evaluation.results import Evaluation
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.model.incident_budget import IncidentBudget
from flowvax.model.summary import CalibrationSummary, TrainingSummary
from flowvax.model.verdict import Verdict
from flowvax.schema.profile import Profile
from flowvax.schema.records import Record


class ModelManifest(Record, frozen=True):
    """Everything that a model file stores except arrays. `Model` documents the fields."""

    profile: Profile = field(name="profile")
    windows: ContextWindows | None = field(name="windows")
    encoder: Encoder = field(name="encoder")
    families: tuple[str, ...] = field(name="families")
    training: TrainingSummary = field(name="training")
    held_out: Evaluation | None = field(name="held_out")
    calibration_summary: CalibrationSummary | None = field(name="site")
    budget: float = field(name="budget")
    benign_distributions: dict[str, FeatureDistribution] = field(name="usual")
    # Format 1 has none of these.
    site_baseline: BaselineSummary | None = field(name="site_baseline", default=None)
    incident_budget: IncidentBudget | None = field(name="incident_budget", default=None)
    verdicts: tuple[Verdict, ...] = field(name="verdicts", default=())
    fallbacks: tuple[ModelManifest, ...] = field(name="fallbacks", default=())
    omitted_columns: tuple[str, ...] = field(name="omitted_columns", default=())
