"""`explain_model` and its result."""

from copy import replace
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from flowvax.detectors.selection.columns import select_columns
from flowvax.errors import InputError
from flowvax.evaluation.drift import DriftMonitor
from flowvax.explain.lattice import ConceptLattice, Rule
from flowvax.explain.top_alerts import AlertExplanation, TopAlertCollector
from flowvax.model.model import Model
from flowvax.notebook import NotebookDisplayMixin
from flowvax.pipeline.reading import read
from flowvax.pipeline.sampling import ReservoirSampler
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.schema.records import to_builtins

_MAX_ROWS_PER_CLASS = 5_000
_MIN_ROWS_PER_CLASS = 10


@dataclass(frozen=True)
class ExplanationConfig:
    """The keywords of `explain_model`, validated."""

    max_alerts: int
    max_features: int
    min_support: float
    seed: int

    def __post_init__(self) -> None:
        if self.max_alerts < 0:
            raise InputError(f"alerts must be at least 0, got {self.max_alerts}")
        if self.max_features < 1:
            raise InputError(f"features must be at least 1, got {self.max_features}")
        if not 0 <= self.min_support <= 1:
            raise InputError(f"min_support must be between 0 and 1, got {self.min_support}")


@dataclass(frozen=True)
class Explanation(NotebookDisplayMixin):
    """The result of `explain_model`.

    `features`, `rules`, `implications` and `lattice` describe a sample with equally many positive
    and negative rows. They are empty if the input has too few of either.

    Attributes
    ----------
    alert_count : int
        The number of flows that alert.
    alerts : list of AlertExplanation
        A selection of them, with reasons.
    explains : {"labels", "alerts"}
        What the positive rows are: labelled attacks if the input has enough of both classes, and
        otherwise the model's alerts.
    features : dict of str to float
        The columns in the order of forward selection, each with the accuracy after it was added.
    rules : list of Rule
        The rules that conclude that a row is positive.
    implications : list of Rule
        The exact rules between the attributes of the lattice.
    lattice : ConceptLattice or None
        The concept lattice of the selected columns.
    notes : list of str
        Remarks on the input, such as drift.
    """

    alert_count: int
    alerts: list[AlertExplanation]
    explains: Literal["labels", "alerts"]
    features: dict[str, float]
    rules: list[Rule]
    implications: list[Rule]
    lattice: ConceptLattice | None
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `flowvax explain --json`."""
        return to_builtins(
            {
                "n_alerts": self.alert_count,
                "alerts": self.alerts,
                "explains": self.explains,
                "features": self.features,
                "rules": self.rules,
                "implications": self.implications,
                "lattice": _serialize_lattice(self.lattice),
                "notes": self.notes,
            }
        )


class _BalancedSampler:
    """Samples equally many negative and positive rows from a stream."""

    def __init__(self, seed: int) -> None:
        self._negatives = ReservoirSampler(_MAX_ROWS_PER_CLASS, seed)
        self._positives = ReservoirSampler(_MAX_ROWS_PER_CLASS, seed)

    @property
    def rows_per_class(self) -> int:
        return min(self._negatives.rows.height, self._positives.rows.height)

    def add_rows(self, rows: pl.DataFrame, is_negative: pl.Series, is_positive: pl.Series) -> None:
        self._negatives.add(rows.filter(is_negative))
        self._positives.add(rows.filter(is_positive))

    def get_sample(self) -> tuple[pl.DataFrame, np.ndarray]:
        """Return the sampled rows, and whether each is positive."""
        count = self.rows_per_class
        rows = pl.concat([self._negatives.rows.head(count), self._positives.rows.head(count)])
        return rows, np.repeat([False, True], count)


def explain_model(
    model: Model,
    data: Any,
    alerts: int = 10,
    features: int = 6,
    min_support: float = 0.02,
    seed: int = 0,
) -> Explanation:
    """Give reasons for a model's top alerts, and find features and rules that identify attacks.

    Parameters
    ----------
    model : Model
        A flowvax model.
    data : anything that `read` accepts
        The flows to score. If they are not labelled, the model's alerts are used as labels.
    alerts : int, default 10
        The maximum number of alerts to give reasons for. They are taken from each predicted family
        in turn, by decreasing score, and distinct hosts and ports come first.
    features : int, default 6
        The maximum number of columns that forward selection chooses for the rules and the lattice.
    min_support : float, default 0.02
        The minimum fraction of the sampled rows that a concept or a rule must cover.
    seed : int, default 0
        The random seed of the sampling and the feature selection.

    Returns
    -------
    Explanation

    Raises
    ------
    InputError
        If a keyword is out of range, or if `model` cannot score `data`.
    """
    config = ExplanationConfig(
        max_alerts=alerts, max_features=features, min_support=min_support, seed=seed
    )
    flows = read(data)
    model = model.select_for_input(flows)
    input_stream = model.create_input_stream(flows)
    drift_monitor = DriftMonitor(model.baseline, model.encoder)
    top_alerts = TopAlertCollector(config.max_alerts)
    label_sampler = _BalancedSampler(config.seed)
    alert_sampler = _BalancedSampler(config.seed)
    for rows, predictions in model.predict_batches(input_stream, drift_monitor):
        label_classes = rows[LABEL_CLASS_COLUMN]
        label_sampler.add_rows(rows, label_classes == "benign", label_classes == "attack")
        alert_sampler.add_rows(rows, ~predictions["alert"], predictions["alert"])
        top_alerts.add_batch(rows, predictions)

    has_labels = label_sampler.rows_per_class >= _MIN_ROWS_PER_CLASS
    explanation = Explanation(
        alert_count=top_alerts.alert_count,
        alerts=top_alerts.explain_alerts(model),
        explains="labels" if has_labels else "alerts",
        features={},
        rules=[],
        implications=[],
        lattice=None,
        notes=[*input_stream.get_notes(), *drift_monitor.get_notes()],
    )
    sampler = label_sampler if has_labels else alert_sampler
    if sampler.rows_per_class < _MIN_ROWS_PER_CLASS:
        note = (
            f"Features and rules need {_MIN_ROWS_PER_CLASS} attacks or alerts, and as many other "
            "rows."
        )
        return replace(explanation, notes=[*explanation.notes, note])
    accuracies, lattice = _fit_lattice(model, sampler, config)
    return replace(
        explanation,
        features=accuracies,
        rules=lattice.rules(),
        implications=lattice.implications(),
        lattice=lattice,
    )


def _fit_lattice(
    model: Model, sampler: _BalancedSampler, config: ExplanationConfig
) -> tuple[dict[str, float], ConceptLattice]:
    """Select the most discriminative columns. Return them with their accuracies, and a lattice."""
    rows, is_positive = sampler.get_sample()
    X = model.encoder.transform(rows)
    accuracies = select_columns(model.encoder, X, is_positive, config.seed, config.max_features)
    table = rows.select(
        pl.col(name).cast(pl.String if model.columns[name].role == "category" else pl.Float64)
        for name in accuracies
    )
    return accuracies, ConceptLattice(config.min_support, both_sides=True).fit(table, is_positive)


def _serialize_lattice(lattice: ConceptLattice | None) -> dict[str, Any]:
    if lattice is None:
        return {"concepts": [], "edges": []}
    concepts = [
        {
            "intent": concept.intent,
            "support": concept.support,
            "attack_share": concept.attack_fraction,
        }
        for concept in lattice.concepts_
    ]
    return {"concepts": concepts, "edges": lattice.edges_}
