"""The records of how a model was trained and calibrated, which its file stores."""

from msgspec import field

from flowvax.detectors.forest.genome import SearchRecord
from flowvax.model.config import TrainingConfig
from flowvax.schema.records import Record


class BalancingSummary(Record, frozen=True):
    """How rare attack families were balanced.

    Attributes
    ----------
    choice
        "none", "weights" or "gan".
    scores
        The macro-F1 of each strategy on real validation rows, if strategies were compared.
    generated
        The number of GAN rows added to each family.
    """

    choice: str = field(name="choice", default="none")
    scores: dict[str, float] = field(name="scores", default_factory=dict)
    generated: dict[str, int] = field(name="generated", default_factory=dict)


class RobustnessMetrics(Record, frozen=True):
    """Rates on held-out rows. `padded_recall` is the recall after a short evasion search."""

    recall: float = field(name="recall")
    padded_recall: float = field(name="padded_recall")
    false_alarm_rate: float | None = field(name="false_alarm_rate")


class HardeningSummary(Record, frozen=True):
    """The adversarial training that a model received.

    Attributes
    ----------
    budget
        The maximum amount of each perturbation.
    rows
        The number of perturbed attack rows that were added, by source.
    before
        The held-out metrics without those rows, or None if no attacks were held out.
    after
        The held-out metrics with those rows, likewise.
    """

    budget: dict[str, float] = field(name="budget")
    rows: dict[str, int] = field(name="rows")
    before: RobustnessMetrics | None = field(name="before", default=None)
    after: RobustnessMetrics | None = field(name="after", default=None)


class TrainingSummary(Record, frozen=True):
    """The data and the choices that produced a model.

    Attributes
    ----------
    config
        The training configuration.
    format
        The name of the input format.
    labelled
        Whether any training row had a known label.
    rows
        The number of benign, attack and unknown flows in the input.
    labels
        The class or family that each label value was mapped to.
    notes
        Warnings about the training data.
    version
        The version of flowvax that trained the model.
    attacks
        The number of flows of each attack type that the classifier was fitted on.
    families
        The same for each attack family.
    selected
        The columns that forward selection kept, each with the accuracy after adding it.
    balancing
        How rare families were balanced.
    search
        The record of the forest's genetic search, if there was one.
    hardening
        The adversarial training, if there was any.
    """

    config: TrainingConfig = field(name="settings")
    format: str = field(name="format")
    labelled: bool = field(name="labelled")
    rows: dict[str, int] = field(name="rows")
    labels: dict[str, str] = field(name="labels")
    notes: tuple[str, ...] = field(name="notes")
    version: str = field(name="version")
    attacks: dict[str, int] = field(name="attacks", default_factory=dict)
    families: dict[str, int] = field(name="families", default_factory=dict)
    selected: dict[str, float] = field(name="selected", default_factory=dict)
    balancing: BalancingSummary = field(name="balancing", default_factory=BalancingSummary)
    search: SearchRecord | None = field(name="search", default=None)
    hardening: HardeningSummary | None = field(name="hardening", default=None)


class CalibrationSummary(Record, frozen=True):
    """The traffic that a model was calibrated on after training.

    Attributes
    ----------
    labelled
        Whether any of its rows had a known label.
    notes
        Warnings about the traffic.
    incidents_per_day
        The budget in incidents per day, or None for a budget in flows.
    incidents
        With that budget, the number of incidents that `detect` raises on the traffic.
    days
        With that budget, the duration of the traffic in days.
    """

    labelled: bool = field(name="labelled")
    notes: tuple[str, ...] = field(name="notes")
    incidents_per_day: float | None = field(name="incidents_per_day", default=None)
    incidents: int = field(name="incidents", default=0)
    days: float = field(name="days", default=0.0)
