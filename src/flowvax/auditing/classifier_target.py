"""The `AuditTarget` for a fitted classifier with `predict_proba`, or an outlier detector."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from sklearn.base import clone

from flowvax.adversarial.attacker import Attacker
from flowvax.adversarial.certificates import LowerBoundFunction
from flowvax.adversarial.intervals import Interval
from flowvax.auditing.classifier_inputs import ClassifierInputs, PrepareFunction
from flowvax.auditing.labels import IS_BENIGN
from flowvax.auditing.target import ThresholdedScorer, get_feature_columns
from flowvax.auditing.third_party import (
    compute_outlier_scores,
    get_outlier_threshold,
    is_outlier_detector,
)
from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.network import DenseNetwork
from flowvax.detectors.training_matrix import compute_attack_score
from flowvax.errors import InputError, format_name_list
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.pipeline.passes import serialize_for_cache_key
from flowvax.schema.labels import FAMILY_COLUMN
from flowvax.training.label_errors import find_suspected_label_errors

_PROBE_ROW_COUNT = 2_000
_DEFAULT_THRESHOLD = 0.5
_TIE_MARGIN = 1e-10
# Intervals are widened by this relative margin, so that rounding errors cannot make them unsound.
_ROUNDING_MARGIN = 1e-12
_MAX_CAUSE_LENGTH = 300


class RetrainingError(InputError):
    """The classifier cannot be refitted, so poisoning cannot be measured."""


class ClassifierTarget:
    """Adapts `classifier`, and the flows in `data`, to `AuditTarget`.

    The score is the total probability of all classes except the benign one, or for an outlier
    detector its anomaly score. `columns`, `threshold` and `prepare` are the keywords of `audit`.
    """

    windows: ContextWindows | None = None
    network: tuple[Encoder, DenseNetwork] | None = None
    false_alarm_budget: float | None = None
    is_defended = False

    def __init__(
        self,
        classifier: Any,
        data: Any,
        columns: Sequence[str] | None,
        threshold: float | None,
        prepare: PrepareFunction | None,
    ) -> None:
        self._is_outlier_detector = is_outlier_detector(classifier)
        predict: Callable[[Any], Any]
        if self._is_outlier_detector:
            predict = partial(compute_outlier_scores, classifier)
        else:
            predict = _get_predict_proba(classifier)  # raises before any input is read
            if threshold is not None and not 0 <= threshold <= 1:
                raise InputError(f"threshold must be a probability from 0 to 1, got {threshold}")
        self._classifier = classifier
        self._prepare = prepare
        self._inputs = ClassifierInputs(classifier, data, columns, prepare)
        # `prepare` is an arbitrary function, through which intervals cannot be propagated.
        self._forest = None if prepare else _compile_forest(classifier)

        class_name = type(classifier).__name__
        self.name = f"{'an' if class_name[0] in 'AEIO' else 'a'} {class_name}"
        self.flows = self._inputs.flows
        self.source = self._inputs.flows
        self.profile = self._inputs.profile
        self.columns = self._inputs.columns
        self.attacker = Attacker()
        self.lower_bound: LowerBoundFunction | None = None
        if self._forest:
            self.lower_bound = self._compute_lower_bound

        output = self._probe_model(predict)
        self._has_given_threshold = threshold is not None
        if self._is_outlier_detector:
            self.threshold = _require_threshold(classifier) if threshold is None else threshold
            return
        self._classes = np.asarray(getattr(classifier, "classes_", range(output.shape[1])))
        self._has_numeric_classes = self._classes.dtype.kind in "iuf"
        self._class_labels = [self.profile.labels.parse_label(str(name)) for name in self._classes]
        self._benign_index = self._find_benign_index()
        self.threshold = self._get_default_threshold() if threshold is None else threshold

    def read_batches(self) -> Iterator[pl.DataFrame]:
        return self.flows.batches()

    def get_notes(self) -> list[str]:
        # A compiled forest takes any value, and needs replacements only to be retrained.
        return self.flows.get_notes() + ([] if self._forest else self._inputs.notes)

    def get_cache_key(self) -> object:
        serialized = serialize_for_cache_key((self._classifier, self._prepare))
        return serialized, self.columns, self.threshold

    def score_rows(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        if self._is_outlier_detector:
            return compute_outlier_scores(self._classifier, self._inputs.convert_rows(rows))
        return compute_attack_score(self._predict_probabilities(rows)[:, self._benign_index])

    def predict_families(self, rows: pl.DataFrame) -> pl.Series | None:
        if self._is_outlier_detector or self._has_numeric_classes or len(self._classes) < 3:
            return None
        families = pl.Series([label.family for label in self._class_labels], dtype=pl.String)
        return families.gather(self._predict_attack_probabilities(rows).argmax(axis=1))

    def retrain_model(
        self, rows: pl.DataFrame, defended: bool, labelled: bool
    ) -> tuple[ThresholdedScorer, int]:
        """Fit a clone. The defence is flowvax's test for label errors.

        An outlier detector is fitted on the benign rows, and sets its default threshold anew.
        """
        training_rows = rows
        if defended:
            encoder = Encoder.fit(rows, get_feature_columns(self))
            training_rows = rows.filter(find_suspected_label_errors(rows, encoder, 0).is_null())
        retrained = copy(self)
        retrained._forest = None
        if self._is_outlier_detector:
            retrained._classifier = self._fit_clone(training_rows.filter(IS_BENIGN))
            if not self._has_given_threshold:
                retrained.threshold = _require_threshold(retrained._classifier)
        else:
            y = self._encode_labels(training_rows)
            retrained._classifier = self._fit_clone(training_rows, y)
            benign_class = y[training_rows.select(IS_BENIGN.arg_max()).item()]
            retrained._benign_index = list(retrained._classifier.classes_).index(benign_class)
        return retrained, rows.height - training_rows.height

    def _fit_clone(self, rows: pl.DataFrame, *labels: NDArray) -> Any:
        try:
            return clone(self._classifier).fit(self._inputs.convert_rows(rows), *labels)
        except (ValueError, TypeError) as error:
            raise RetrainingError(f"the classifier cannot be fitted again: {error}") from error

    def _probe_model(self, predict: Callable[[Any], Any]) -> NDArray:
        """Check that the model can score the first rows, and return its output for them."""
        self._inputs.replace_rejected_values(predict)
        rows = next(self.read_batches(), pl.DataFrame()).head(_PROBE_ROW_COUNT)
        try:
            if self._is_outlier_detector:
                return self.score_rows(rows)
            return self._predict_probabilities(rows)
        except (ValueError, TypeError) as error:
            cause = str(error)[:_MAX_CAUSE_LENGTH]
            raise InputError(
                f"the classifier cannot score {self.flows.name}: {cause}. Name its columns with "
                "`columns`, or convert the rows for it with `prepare`"
            ) from error

    def _find_benign_index(self) -> int:
        """Identify the benign class by its name, or else as the one predicted for benign rows."""
        named_indices = [
            index for index, label in enumerate(self._class_labels) if label.label_class == "benign"
        ]
        # Numeric classes may be arbitrary codes, so there 0 means benign only as a last resort.
        if len(named_indices) == 1 and not self._has_numeric_classes:
            return named_indices[0]
        for batch in self.read_batches():
            benign_rows = batch.filter(IS_BENIGN).head(_PROBE_ROW_COUNT)
            if benign_rows.height:
                return int(self._predict_probabilities(benign_rows).mean(axis=0).argmax())
        if len(named_indices) == 1 and len(self._classes) == 2:
            return named_indices[0]
        raise InputError(
            f"cannot tell which of the classifier's classes ({format_name_list(self._classes)}) is "
            f"benign; add rows that are labelled benign to {self.flows.name}"
        )

    def _get_default_threshold(self) -> float:
        """Return the threshold that agrees with `predict`, which gives a tie to the first class."""
        if self._benign_index == 0:
            return _DEFAULT_THRESHOLD
        return _DEFAULT_THRESHOLD - _TIE_MARGIN

    def _encode_labels(self, rows: pl.DataFrame) -> NDArray:
        """Return training targets: for each family, the class that is most probable for it."""
        family_ids = rows[FAMILY_COLUMN].rank("dense").fill_null(0).to_numpy()  # 0 is benign
        probabilities = self._predict_attack_probabilities(rows)
        class_indices = [self._benign_index]
        for family_id in range(1, family_ids.max() + 1):
            class_indices.append(probabilities[family_ids == family_id].sum(axis=0).argmax())
        y = self._classes[class_indices][family_ids]
        if y.dtype.kind in "iu" and y.min() >= 0:
            # XGBoost requires consecutive class numbers.
            _, y = np.unique(y, return_inverse=True)
        return y

    def _predict_probabilities(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        """Return a writable array of shape (n_rows, n_classes)."""
        if self._forest:
            return self._forest.predict_proba(self._inputs.select_frame(rows).to_numpy())
        predict_proba = _get_predict_proba(self._classifier)
        return np.array(predict_proba(self._inputs.convert_rows(rows)), np.float64)

    def _predict_attack_probabilities(self, rows: pl.DataFrame) -> NDArray[np.float64]:
        """Return the probabilities with -1 for the benign class, so `argmax` gives an attack."""
        probabilities = self._predict_probabilities(rows)
        probabilities[:, self._benign_index] = -1
        return probabilities

    def _compute_lower_bound(
        self, rows: pl.DataFrame, intervals: dict[str, Interval]
    ) -> NDArray[np.float64]:
        assert self._forest
        low = self._inputs.select_frame(rows).to_numpy(writable=True)
        high = low.copy()
        for i, column in enumerate(self.columns):
            if column.name in intervals:
                interval = intervals[column.name]
                low[:, i] = interval.low * (1 - _ROUNDING_MARGIN * np.sign(interval.low))
                high[:, i] = interval.high * (1 + _ROUNDING_MARGIN * np.sign(interval.high))
        with np.errstate(over="ignore"):
            max_benign = self._forest.compute_probability_upper_bound(low, high, self._benign_index)
        return compute_attack_score(max_benign)


def _get_predict_proba(classifier: Any) -> Callable[[Any], Any]:
    """Return the bound `predict_proba` method of `classifier`, or raise `InputError`.

    A runtime-checkable Protocol cannot do this: it looks attributes up statically, whereas
    scikit-learn's meta-estimators decide dynamically whether they have the method.
    """
    try:
        return classifier.predict_proba
    except AttributeError:
        raise InputError(
            "model must be a flowvax model, a classifier with predict_proba or an outlier "
            f"detector, got an object of type {type(classifier).__name__!r}"
        ) from None


def _require_threshold(detector: Any) -> float:
    threshold = get_outlier_threshold(detector)
    if threshold is None:
        raise InputError(
            f"{type(detector).__name__} has no threshold of its own; give `threshold`, above "
            "which the negated score_samples alerts"
        )
    return threshold


def _compile_forest(classifier: Any) -> CompiledForest | None:
    """Compile a forest or tree, so that its score can be bounded. Return None for other models."""
    if isinstance(classifier, CompiledForest):
        return classifier
    try:
        return CompiledForest.from_sklearn(classifier)
    except TypeError:
        return None
