"""The interface through which evaluation and scoring passes use a model."""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

import polars as pl

from flowvax.evaluation.drift import DriftMonitor
from flowvax.schema.keys import Keys
from flowvax.schema.profile import Profile


class BatchPredictor(Protocol):
    """Predicts on batches of feature rows. `flowvax.Model` implements it."""

    @property
    def profile(self) -> Profile:
        """The profile of the training data."""

    @property
    def budget(self) -> float:
        """The false-alarm rate that the threshold was calibrated for."""

    @property
    def seen_families(self) -> Collection[str]:
        """The attack families in the training data."""

    @property
    def seen_attack_types(self) -> Collection[str]:
        """The attack types in the training data."""

    @property
    def training_digests(self) -> Keys | None:
        """The sorted digests of the training rows, if they are known."""

    def create_drift_monitor(self) -> DriftMonitor:
        """Return an empty monitor that compares input with the benign baseline."""

    def predict_batches(
        self, batches: Iterable[pl.DataFrame], drift_monitor: DriftMonitor
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield each batch with its predictions, and add it to `drift_monitor`."""

    def compute_digest(self) -> str:
        """Return a digest of everything that determines the predictions."""
