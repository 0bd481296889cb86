"""The conventions of third-party estimators: their kind, their scores and their random seeds."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.base import clone
lazy from sklearn.frozen import FrozenEstimator
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils import get_tags

from flowvax.errors import InputError

_OUTLIER_ESTIMATOR_TYPES = ("outlier_detector", "density_estimator")
_SEED_PARAMETERS = ("random_state", "random_seed", "seed")
# Separates the seeds of the parts of one estimator from those of the next run.
_NESTED_SEED_STEP = 1_000_003
_SEED_LIMIT = 2**31
# Scores are rounded to this many bits, so that the order of a parallel sum cannot break a tie.
_SCORE_PRECISION_BITS = 40
_MAX_SCORE = 1e300


def is_outlier_detector(estimator: Any) -> bool:
    """Return whether `estimator` learns from benign rows alone, and not from labels."""
    final_step = _get_final_step(estimator)
    estimator_type = None
    with suppress(AttributeError):  # it does not derive from scikit-learn's BaseEstimator
        estimator_type = get_tags(final_step).estimator_type
    if estimator_type not in (None, *_OUTLIER_ESTIMATOR_TYPES) or not hasattr(final_step, "fit"):
        return False
    # PyOD tags its supervised models as outlier detectors too.
    labels = inspect.signature(final_step.fit).parameters.get("y")
    if labels is not None and labels.default is inspect.Parameter.empty:
        return False
    if estimator_type is not None:
        return True
    if hasattr(final_step, "score_samples") or _follows_pyod(final_step):
        return True
    return not hasattr(final_step, "predict_proba") and _count_required_arguments(final_step) < 2


def compute_outlier_scores(detector: Any, X: Any) -> NDArray[np.float64]:
    """Return the scores of a fitted outlier `detector`, higher for more anomalous rows."""
    if _follows_pyod(_get_final_step(detector)):
        scores = np.asarray(detector.decision_function(X))
    elif hasattr(detector, "decision_function"):
        scores = -np.asarray(detector.decision_function(X))
    elif hasattr(detector, "score_samples"):
        scores = -np.asarray(detector.score_samples(X))
    else:
        raise InputError(
            f"{type(detector).__name__} has neither decision_function nor score_samples"
        )
    return _validate_scores(scores, len(X))


def get_outlier_threshold(detector: Any) -> float | None:
    """Return the outlier score above which `detector.predict` flags a row, if it has one."""
    final_step = _get_final_step(detector)
    if _follows_pyod(final_step):
        return float(final_step.threshold_)
    return 0.0 if hasattr(detector, "decision_function") else None


def compute_binary_scores(classifier: Any, X: Any) -> NDArray[np.float64]:
    """Return the scores of a `classifier` that was fitted on 0 for benign and 1 for attack."""
    if hasattr(classifier, "predict_proba"):
        scores = np.asarray(classifier.predict_proba(X))
    elif hasattr(classifier, "decision_function"):
        scores = np.asarray(classifier.decision_function(X))
    else:
        scores = np.asarray(classifier.predict(X))
    if scores.ndim == 2:
        scores = scores[:, list(getattr(classifier, "classes_", (0, 1))).index(1) - scores.shape[1]]
    return _validate_scores(scores, len(X))


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return an unfitted copy of `estimator` in which every random state derives from `seed`.

    The first one is `seed` itself. A local outlier factor is switched to scoring new rows.
    """
    copied = deepcopy(clone(estimator, safe=False))  # a FrozenEstimator clones to itself
    next_seed = seed
    for part in _iter_estimators(copied):
        parameters = part.get_params(deep=False)
        changes: dict[str, Any] = {
            name: next_seed for name in _SEED_PARAMETERS if name in parameters
        }
        if changes:
            next_seed = (next_seed + _NESTED_SEED_STEP) % _SEED_LIMIT
        if "novelty" in parameters:
            changes["novelty"] = True
        if changes:
            part.set_params(**changes)
    return copied


def _iter_estimators(value: Any) -> Iterator[Any]:
    """Yield `value` if it is an estimator, and then the estimators in its parameters."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _iter_estimators(item)
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value
        yield from _iter_estimators(list(value.get_params(deep=False).values()))


def _get_final_step(estimator: Any) -> Any:
    while isinstance(estimator, Pipeline | FrozenEstimator):
        estimator = estimator[-1] if isinstance(estimator, Pipeline) else estimator.estimator
    return estimator


def _follows_pyod(detector: Any) -> bool:
    """In PyOD a high score is anomalous, and in scikit-learn a low one."""
    packages = {base.__module__.partition(".")[0] for base in type(detector).__mro__}
    return "pyod" in packages or hasattr(detector, "decision_scores_")


def _count_required_arguments(estimator: Any) -> int:
    parameters = inspect.signature(estimator.fit).parameters.values()
    return sum(
        each.default is each.empty and each.kind is not each.VAR_KEYWORD for each in parameters
    )


def _validate_scores(scores: NDArray, row_count: int) -> NDArray[np.float64]:
    """Return `scores` as finite, rounded floats. Raise InputError unless each row has a number."""
    scores = scores.astype(np.float64)
    if scores.shape != (row_count,):
        raise InputError(f"the scores of {row_count:,} rows have shape {scores.shape}")
    if nan_count := int(np.isnan(scores).sum()):
        raise InputError(f"{nan_count:,} of {row_count:,} scores are NaN")
    mantissas, exponents = np.frexp(scores.clip(-_MAX_SCORE, _MAX_SCORE))
    scale = 2.0**_SCORE_PRECISION_BITS
    return np.ldexp(np.round(mantissas * scale) / scale, exponents)
