"""`Model`, which predicts on flows, and `load`, which reads one from a file."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax import model_file
from flowvax.errors import InputError
from flowvax.evaluation.drift import DriftMonitor
from flowvax.evaluation.results import Evaluation
from flowvax.evaluation.run import evaluate_stream
from flowvax.features.context.activity import add_failure_columns
from flowvax.features.context.cold_start import ColdStartImputer
from flowvax.files import PathLike
from flowvax.model.input_stream import ModelInputStream, find_missing_columns
from flowvax.model.manifest import ModelManifest
from flowvax.model.scoring import Annotator, score_stream
from flowvax.model.stored_model import StoredModel
from flowvax.model.summary import CalibrationSummary, TrainingSummary
from flowvax.notebook import NotebookDisplayMixin
from flowvax.pipeline.file_driver import is_small_input
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema.profile import Column
from flowvax.schema.records import from_builtins, to_builtins
from flowvax.threads import map_in_background


@dataclass(frozen=True, eq=False, repr=False)
class Model(StoredModel, NotebookDisplayMixin):
    """A trained, calibrated intrusion detector, as returned by `train`, `load` and `calibrate`.

    Attributes
    ----------
    profile
        The meaning of the training data's columns.
    windows
        The host context windows, or None if the model uses no host context.
    encoder
        Converts feature rows to a numeric matrix.
    families
        The attack families that the model can predict.
    training
        The configuration and the data of the training run.
    scorer
        The fitted detectors.
    calibration
        The benign calibration scores, which give the threshold and p-values.
    baseline
        The distribution of benign traffic, for drift detection and explanations.
    held_out
        The metrics on held-out rows. It is None if no rows were held out, and after `calibrate`.
    calibration_summary
        The traffic that `calibrate` used, or None if it was not called.
    suspects
        The rows that were excluded as suspected label errors or likely attacks. They are not saved
        with the model.
    site_baseline
        What is normal on the site, for the behavior detectors. It is None unless the model was
        trained on complete logs.
    incident_budget
        The budget for behavior incidents, or None without `site_baseline`.
    verdicts
        The verdicts that the model was retrained with, which `detect` applies.
    training_digests
        A 64-bit hash of each distinct training row, with which `evaluate` recognizes them. It is
        None for a model from a file of format 1.
    fallbacks
        For a portable model, the models for input that lacks the port or the protocol.
    omitted_columns
        For such a fallback, the columns that it does without.
    """

    def __repr__(self) -> str:
        return (
            f"<Model: {self.training.config.method} on {self.training.format}, "
            f"{len(self.families)} families, budget {self.budget:.3%}>"
        )

    @property
    def budget(self) -> float:
        """The maximum fraction of benign flows that may raise an alert."""
        return self.calibration.budget

    @property
    def incidents_per_day(self) -> float | None:
        """The budget of `detect` in incidents a day, or None if it is only a fraction of flows."""
        source = self.incident_budget or self.calibration_summary
        return source.incidents_per_day if source else None

    @property
    def budget_name(self) -> str:
        """The term for `budget`. Without labels, false alarms cannot be told from true ones."""
        return "false-alarm rate" if self._threshold_source.labelled else "alert rate"

    @property
    def threshold(self) -> float:
        """A score strictly above this value raises an alert."""
        return self.calibration.threshold

    @property
    def notes(self) -> list[str]:
        """Warnings about the threshold and the data that it was computed from."""
        return [*self._threshold_source.notes, *self.calibration.get_notes()]

    @property
    def seen_families(self) -> Collection[str]:
        """The attack families that the classifier was fitted on."""
        return self.training.families.keys()

    @property
    def seen_attack_types(self) -> Collection[str]:
        """The attack types that the classifier was fitted on."""
        return self.training.attacks.keys()

    @cached_property
    def columns(self) -> dict[str, Column]:
        """The profile's columns and the host context columns, by name."""
        context_columns = self.windows.columns if self.windows else []
        return {column.name: column for column in (*self.profile.columns, *context_columns)}

    @property
    def _threshold_source(self) -> CalibrationSummary | TrainingSummary:
        """The summary of the data that set the current threshold."""
        return self.calibration_summary or self.training

    def score(self, data: Any, cluster: Any = None) -> pl.DataFrame:
        """Score every record of `data`. Warnings, such as on drift, are logged at the end.

        Parameters
        ----------
        data
            Anything that `flowvax.read` accepts.
        cluster
            A `Cluster` or its scheduler's address, to run on. The result is the same.

        Returns
        -------
        One row per input record, in input order. The columns are `score`, `alert`, `family` and
        `p_value`, followed by the input's identifiers, addresses and ports.
        """
        return pl.concat(self.score_batches(data, cluster=cluster))

    def score_batches(
        self, data: Any, annotator: Annotator[Model] | None = None, cluster: Any = None
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of `score` in batches, in bounded memory.

        Parameters
        ----------
        data
            Anything that `flowvax.read` accepts.
        annotator
            Called with the model, a batch of feature rows and their predictions. The series that it
            returns becomes an additional output column.
        cluster
            A `Cluster` or its scheduler's address, to run on. The result is the same.
        """
        flows = read(data)
        model = self.select_for_input(flows)
        yield from score_stream(model, model.create_input_stream(flows), annotator, cluster)

    def evaluate(self, data: Any, cluster: Any = None) -> Evaluation:
        """Compute detection metrics. Rows with an unknown label are counted but not evaluated.

        The result also counts the rows that were in training, and has the metrics without them.

        Parameters
        ----------
        data
            Labelled flows, as anything that `flowvax.read` accepts.
        cluster
            A `Cluster` or its scheduler's address, to run on. The result is the same.
        """
        flows = read(data).split_by_origin()[0]
        model = self.select_for_input(flows)
        stream = model.create_input_stream(flows)
        evaluation = evaluate_stream(model, stream, flows.profile.complete, cluster)
        stream.check_empty_columns()  # on a cluster, only the merged state covers every row
        return evaluation

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `flowvax train`: the training summary and held-out metrics."""
        site_baseline = to_builtins(self.site_baseline.summary) if self.site_baseline else None
        findings = site_baseline.pop("findings") if site_baseline else []
        return to_builtins(
            {
                "budget": self.budget,
                "budget_name": self.budget_name,
                "threshold": self.threshold,
                "families": self.families,
                "training": self.training,
                "held_out": self.held_out,
                "incident_budget": self.incident_budget,
                "site_baseline": site_baseline,
                "findings": findings,
                "notes": self.notes,
            }
        )

    def select_for_input(self, flows: Flows) -> Model:
        """Return the first of `fallbacks` that `flows` require, or else this model."""
        if not self.fallbacks:
            return self
        missing_names = find_missing_columns(flows.apply_profile(self.profile), self.encoder)
        if not missing_names:
            return self
        # If no fallback suffices, the error of the last one names only the essential columns.
        return next(
            (each for each in self.fallbacks if missing_names <= {*each.omitted_columns}),
            self.fallbacks[-1],
        )

    def create_input_stream(self, data: Any) -> ModelInputStream:
        """Return a single-pass iterable of the feature rows of `data`, in batches."""
        is_portable = self.training.config.features == "portable"
        stream = ModelInputStream(
            data, self.profile, self.windows, self.encoder, is_portable, self.omitted_columns
        )
        if self.windows:
            stream.cold_start_imputer = ColdStartImputer(
                self.windows, self.encoder, self.baseline.examples, self.scorer.is_known_attack
            )
        return stream

    def create_drift_monitor(self) -> DriftMonitor:
        """Return an empty monitor that compares input with this model's benign baseline."""
        return DriftMonitor(self.baseline, self.encoder)

    def score_rows(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        """Return the scores of feature `rows`, of shape (n_rows,)."""
        scores, _ = self.scorer(self._encode_rows(rows))
        return scores

    def classify_rows(self, rows: pl.DataFrame) -> tuple[NDArray[np.float64], pl.Series]:
        """Return the scores of feature `rows`, and the family that each has if it is flagged."""
        scores, family_indices = self.scorer(self._encode_rows(rows))
        # UNKNOWN_FAMILY is -1, so it selects the last name.
        return scores, pl.Series([*self.families, "unknown"]).gather(family_indices)

    def _encode_rows(self, rows: pl.DataFrame) -> NDArray[np.float32]:
        """Encode feature `rows`. Those that were read for a classifier lack the failure counts."""
        windows = self.windows
        if windows and any(column.name not in rows for column in windows.failure_columns):
            rows = add_failure_columns(rows, windows)
        return self.encoder.transform(rows)

    def predict_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return the columns `score`, `alert`, `family` and `p_value` for feature `rows`."""
        scores, families = self.classify_rows(rows)
        is_alert = pl.Series(scores > self.threshold)
        return pl.DataFrame(
            {
                "score": scores,
                "alert": is_alert,
                "family": families.set(~is_alert, None),
                "p_value": self.calibration.compute_p_values(scores),
            }
        )

    def predict_batches(
        self, batches: Iterable[pl.DataFrame], drift_monitor: DriftMonitor
    ) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Yield each batch of feature rows with its predictions, and add it to `drift_monitor`.

        Prediction runs in a background thread while this thread reads the next batch.
        """

        def predict_batch(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
            predictions = self.predict_rows(rows)
            drift_monitor.add_batch(rows, predictions["alert"])
            return rows, predictions

        if isinstance(batches, ModelInputStream) and is_small_input(batches.flows.mappings):
            return map(predict_batch, batches)
        return map_in_background(predict_batch, batches, self.warm_up_scorer)

    def warm_up_scorer(self) -> None:
        """Load the scoring kernels. Numba is slow to do so, and input can be read meanwhile."""
        self.scorer(np.asfortranarray(self.baseline.examples[:2]))


def load(path: PathLike) -> Model:
    """Load a saved model. This runs no code from the file, and validates every array.

    Parameters
    ----------
    path
        The local path or object-store URL of a file that `Model.save` wrote.

    Raises
    ------
    InputError
        If the file is missing, is damaged, or has an unsupported format version.
    """
    manifest, arrays = model_file.read_file(path, "model")
    try:
        return Model.from_manifest(from_builtins(ModelManifest, manifest, "manifest"), arrays)
    except InputError as error:
        raise InputError(f"{path}: is damaged: {error}") from None
