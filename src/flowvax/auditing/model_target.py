"""The `AuditTarget` for a flowvax model."""

from collections.abc import Iterator
from copy import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.certificates import LowerBoundFunction
from flowvax.adversarial.feature_bounds import compute_feature_bounds
from flowvax.adversarial.intervals import Interval
from flowvax.auditing.labels import IS_BENIGN
from flowvax.auditing.target import ThresholdedScorer
from flowvax.detectors.network import DenseNetwork
from flowvax.evaluation.overlap import find_training_rows
from flowvax.features.encoder import Encoder
from flowvax.model.model import Model
from flowvax.pipeline.flows import Flows
from flowvax.schema.profile import Profile
from flowvax.training.label_errors import is_label_check_enabled
from flowvax.training.trainer import Trainer


class ModelTarget:
    """Adapts `model`, and the flows in `source`, to `AuditTarget`."""

    def __init__(self, model: Model, source: Flows) -> None:
        config = model.training.config
        classifier = model.scorer.classifier
        self._model = model
        self._input_stream = model.create_input_stream(source)

        self.name = f"a flowvax {config.method} model"
        self.flows = self._input_stream.flows
        self.source = source.apply_profile(model.profile)
        self.profile = self.flows.profile
        self.windows = model.windows
        self.columns = [model.columns[name] for name in model.encoder.feature_slices]
        self.attacker = config.attacker
        self.threshold = model.threshold
        self.false_alarm_budget: float | None = model.budget
        self.is_defended = is_label_check_enabled(config)
        self.is_supervised = classifier is not None
        self.hardening = model.training.hardening

        self.network: tuple[Encoder, DenseNetwork] | None = None
        self.lower_bound: LowerBoundFunction | None = None
        if isinstance(classifier, DenseNetwork):
            self.network = (model.encoder, classifier)
        else:
            self.lower_bound = self._compute_lower_bound

    def read_batches(self) -> Iterator[pl.DataFrame]:
        return iter(self._input_stream)

    def get_notes(self) -> list[str]:
        return self._input_stream.get_notes()

    def get_cache_key(self) -> object:
        return self._model.compute_digest()

    def score_rows(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        return self._model.score_rows(rows)

    def count_training_rows(self, rows: pl.DataFrame) -> int:
        """Return how many of `rows` the model was trained on, or 0 if it does not record that."""
        digests = self._model.training_digests
        if digests is None:
            return 0
        return int(find_training_rows(rows, self._model.profile, digests).sum())

    def predict_families(self, rows: pl.DataFrame) -> pl.Series | None:
        if len(self._model.families) < 2:
            return None
        return self._model.predict_rows(rows)["family"].replace("unknown", None)

    def retrain_model(
        self, rows: pl.DataFrame, defended: bool, labelled: bool
    ) -> tuple[ThresholdedScorer, int]:
        """Retrain with the same genome and features, but for speed without any synthetic rows."""
        summary = self._model.training
        config = replace(
            summary.config,
            false_alarms=self._model.budget,
            method=summary.config.method if labelled else "immune",
            balance="weights" if summary.balancing.choice == "weights" else "none",
            harden=defended,
            harden_gan=False,
            trim="auto" if defended else "off",
        )
        trainer = Trainer(
            rows if labelled else rows.filter(IS_BENIGN),
            self._build_training_profile(),
            self.windows,
            replace(summary, config=config, labelled=labelled),
        )
        model = trainer.fit_model(trainer.dataset, hardened=False)
        excluded_count = 0 if model.suspects is None else model.suspects.height
        return model, excluded_count

    def _build_training_profile(self) -> Profile:
        """Return the profile of the flows, with only the model's own features left as features."""
        scored_names = {column.name for column in self.columns}
        columns = tuple(
            column if column.name in scored_names else column.as_ignored()
            for column in self.profile.columns
        )
        return replace(self.profile, columns=columns, complete=self._model.profile.complete)

    def _compute_lower_bound(
        self, rows: pl.DataFrame, intervals: dict[str, Interval]
    ) -> NDArray[np.float64]:
        low, high = compute_feature_bounds(self._model.encoder, rows, intervals)
        return self._model.scorer.compute_lower_bound(low, high)
