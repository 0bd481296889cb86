"""The models of a comparison, and fitting one with a threshold at the budget."""

import math
import pkgutil
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass
from typing import Any, Protocol, get_args

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax._version import __version__
from flowvax.auditing import third_party
from flowvax.auditing.labels import IS_UNKNOWN, get_attack_mask
from flowvax.auditing.target import ThresholdedScorer
from flowvax.comparison.results import ModelDescription
from flowvax.detectors.training_matrix import BENIGN
from flowvax.errors import InputError, format_name_list
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.model.config import TrainingConfig, TrainingMethod
from flowvax.model.model import Model
from flowvax.model.summary import TrainingSummary
from flowvax.model.threshold import ConformalThreshold
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.schema.profile import Profile
from flowvax.schema.records import from_builtins, to_builtins
from flowvax.training.dataset import TrainingDataset
from flowvax.training.splits import RowMask, iter_group_folds
from flowvax.training.trainer import Trainer

_FOLD_COUNT = 5
# The settings of `train` that a comparison fixes for all of its models.
_SHARED_SETTINGS = ("false_alarms", "features", "context", "split", "hold_out", "max_rows", "seed")
_MAX_PARAMETER_LENGTH = 2_000
_NO_ATTACKS_MESSAGE = "the training rows have no attacks, which a classifier needs"


class FittedDetector(ThresholdedScorer, Protocol):
    """A model that is fitted and calibrated."""

    @property
    def calibration(self) -> ConformalThreshold: ...

    def classify_rows(self, rows: pl.DataFrame) -> tuple[NDArray[np.float64], pl.Series | None]:
        """Return the score of each row, and its attack family if the model predicts one."""


@dataclass(frozen=True)
class MethodCandidate:
    """One of flowvax's methods, with `options` for `train`."""

    name: str
    options: dict[str, Any]

    def describe_model(self) -> ModelDescription:
        parameters = {key: repr(value) for key, value in self.options.items()}
        return ModelDescription(self.name, "flowvax", self.options["method"], parameters)

    def fit_detector(
        self,
        rows: pl.DataFrame,
        profile: Profile,
        windows: ContextWindows | None,
        config: TrainingConfig,
    ) -> FittedDetector:
        config = from_builtins(TrainingConfig, to_builtins(config) | self.options, self.name)
        if not get_attack_mask(rows).any():
            if config.method not in ("hybrid", "immune"):
                raise InputError(_NO_ATTACKS_MESSAGE)
            config = replace(config, method="immune")
        is_labelled = not rows.select(IS_UNKNOWN.all()).item()
        if not is_labelled:
            rows = rows.with_columns(pl.lit("benign").alias(LABEL_CLASS_COLUMN))
        summary = TrainingSummary(
            config, profile.name, is_labelled, rows={}, labels={}, notes=(), version=__version__
        )
        return Trainer(rows, profile, windows, summary).train_model()


@dataclass(frozen=True)
class EstimatorCandidate:
    """An unfitted third-party `estimator`, which is never changed."""

    name: str
    estimator: Any

    def describe_model(self) -> ModelDescription:
        estimator = self.estimator
        is_detector = third_party.is_outlier_detector(estimator)
        parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
        return ModelDescription(
            name=self.name,
            kind="outlier detector" if is_detector else "classifier",
            source=f"{type(estimator).__module__}.{type(estimator).__qualname__}",
            parameters={
                key: repr(each)[:_MAX_PARAMETER_LENGTH] for key, each in parameters.items()
            },
        )

    def fit_detector(
        self,
        rows: pl.DataFrame,
        profile: Profile,
        windows: ContextWindows | None,
        config: TrainingConfig,
    ) -> FittedDetector:
        """Fit a clone on all `rows`, and one for each fold, whose scores give the threshold."""
        columns = [*profile.features, *(windows.columns if windows else [])]
        encoder = Encoder.fit(rows, columns)
        names = [column.name for column in columns]
        dataset = TrainingDataset.from_rows(rows, names, profile.time_column)
        is_detector = third_party.is_outlier_detector(self.estimator)
        if not (is_detector or dataset.class_names):
            raise InputError(_NO_ATTACKS_MESSAGE)
        X = np.ascontiguousarray(encoder.transform(rows))
        is_benign = dataset.y == BENIGN

        def fit_clone(is_training: RowMask) -> Any:
            estimator = third_party.clone_with_seed(self.estimator, config.seed)
            if is_detector:
                estimator.fit(X[is_training & is_benign])
            else:
                estimator.fit(X[is_training], (~is_benign[is_training]).astype(np.int64))
            return estimator

        folds = iter_group_folds(dataset.groups, dataset.y, _FOLD_COUNT, config.seed)
        benign_scores = [
            _score_matrix(fit_clone(is_training), is_detector, X[is_test & is_benign])
            for is_training, is_test in folds
            if (is_test & is_benign).any()
        ]
        estimator = fit_clone(np.ones(len(X), bool))
        calibration = ConformalThreshold.fit(np.concatenate(benign_scores), config.false_alarms)
        calibration = replace(calibration, min_threshold=-math.inf)  # scores can be negative
        return _FittedEstimator(estimator, is_detector, encoder, calibration)


type Candidate = MethodCandidate | EstimatorCandidate


@dataclass(frozen=True)
class _FittedEstimator:
    estimator: Any
    is_outlier_detector: bool
    encoder: Encoder
    calibration: ConformalThreshold

    @property
    def threshold(self) -> float:
        return self.calibration.threshold

    def score_rows(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        X = np.ascontiguousarray(self.encoder.transform(rows))
        return _score_matrix(self.estimator, self.is_outlier_detector, X)

    def classify_rows(self, rows: pl.DataFrame) -> tuple[NDArray[np.float64], pl.Series | None]:
        return self.score_rows(rows), None


def is_method(model: Any) -> bool:
    """Return whether `model` specifies one of flowvax's methods, and not an estimator."""
    return isinstance(model, Mapping) or (isinstance(model, str) and ":" not in model)


def create_method_candidate(name: str, model: str | Mapping[str, Any]) -> MethodCandidate:
    """Validate a method's name, or a mapping of keywords of `train`."""
    if isinstance(model, str) and model not in get_args(TrainingMethod):
        raise InputError(
            f"{model!r} is neither module:factory nor one of the methods "
            f"{format_name_list(get_args(TrainingMethod))}"
        )
    options = {"method": model} if isinstance(model, str) else to_builtins(dict(model))
    if shared_keys := [key for key in _SHARED_SETTINGS if key in options]:
        raise InputError(f"{name}: {format_name_list(shared_keys)} must be the same for all models")
    return MethodCandidate(
        name, {"method": from_builtins(TrainingConfig, options, name).method} | options
    )


def create_estimator_candidate(name: str, model: Any) -> EstimatorCandidate:
    """Resolve an estimator, a factory of one, or the "module:name" of either.

    This runs foreign code, which can raise any exception.
    """
    if isinstance(model, str):
        model = pkgutil.resolve_name(model)
    if isinstance(model, Model):
        raise InputError("a trained model cannot be compared; give its method, such as 'hybrid'")
    if isinstance(model, type) or (callable(model) and not hasattr(model, "fit")):
        model = model()
    if not hasattr(model, "fit"):
        raise InputError(f"an object of type {type(model).__name__!r} has no method fit")
    return EstimatorCandidate(name, third_party.clone_with_seed(model, 0))


@contextmanager
def seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the generators that an estimator without a `random_state` uses, and restore them."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    np.random.seed(seed)
    random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _score_matrix(estimator: Any, is_outlier_detector: bool, X: NDArray) -> NDArray[np.float64]:
    if is_outlier_detector:
        return third_party.compute_outlier_scores(estimator, X)
    return third_party.compute_binary_scores(estimator, X)
