"""The interface between an audit and the audited model."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import Attacker
from flowvax.adversarial.certificates import LowerBoundFunction
from flowvax.detectors.network import DenseNetwork
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.pipeline.flows import Flows
from flowvax.schema.profile import FEATURE_ROLES, Column, Profile


class ThresholdedScorer(Protocol):
    """A detector that alerts on a row whose score is strictly above `threshold`."""

    @property
    def threshold(self) -> float: ...

    def score_rows(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        """Return the attack score of each row, as an array of shape (n_rows,)."""


class AuditTarget(ThresholdedScorer, Protocol):
    """A model together with the flows that it is audited on.

    Attributes
    ----------
    name : str
        A noun phrase for the model, such as "a flowvax hybrid model".
    flows : Flows
        The flows as the model reads them.
    source : Flows
        The same flows, including the columns that scoring does not need.
    profile : Profile
        The profile of `flows`.
    windows : ContextWindows or None
        The host context that the model uses.
    columns : list of Column
        The columns that the model scores.
    attacker : Attacker
        The default perturbation budget.
    false_alarm_budget : float or None
        The false-alarm rate that the threshold was calibrated for.
    lower_bound : callable or None
        A sound lower bound on the score, if the model can be certified.
    network : (Encoder, DenseNetwork) or None
        What the gradient attacks need, if the model is differentiable.
    is_defended : bool
        Whether training excluded suspected label errors.
    """

    name: str
    flows: Flows
    source: Flows
    profile: Profile
    windows: ContextWindows | None
    columns: list[Column]
    attacker: Attacker
    false_alarm_budget: float | None
    lower_bound: LowerBoundFunction | None
    network: tuple[Encoder, DenseNetwork] | None
    is_defended: bool

    def read_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the flows as batches that `score_rows` accepts."""

    def get_notes(self) -> list[str]:
        """Return the notes about the input, once `read_batches` is exhausted."""

    def get_cache_key(self) -> object:
        """Return everything except the rows that determines the result of `retrain_model`."""

    def predict_families(self, rows: pl.DataFrame) -> pl.Series | None:
        """Predict the attack family of each row. Return None if the model has only one."""

    def retrain_model(
        self, rows: pl.DataFrame, defended: bool, labelled: bool
    ) -> tuple[ThresholdedScorer, int]:
        """Train the same kind of model on `rows`. Return it and the number of excluded rows.

        With `defended`, suspected label errors are excluded. Without `labelled`, a model that
        supports it is trained only on the rows that are labelled benign.
        """


def predict_alerts(scorer: ThresholdedScorer, rows: pl.DataFrame) -> NDArray[np.bool_]:
    """Return whether `scorer` alerts on each of `rows`."""
    return scorer.score_rows(rows) > scorer.threshold


def get_feature_columns(target: AuditTarget) -> list[Column]:
    """Return the scored columns that have a feature role. A third-party model may use others."""
    return [column for column in target.columns if column.role in FEATURE_ROLES]
