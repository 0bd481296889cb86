"""Immune detectors as a scikit-learn outlier detector."""

import math
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from flowvax.detectors import parameters
from flowvax.detectors.immune.evolution import (
    EvolutionConfig,
    ImmuneFitness,
    Representation,
    evolve_detectors,
)
from flowvax.detectors.metrics import compute_conformal_threshold
from flowvax.threads import make_row_slices

_CALIBRATION_FRACTION = 0.2
_ROWS_PER_BLOCK = 65_536
_MAX_SCALED_VALUE = 1e6  # keeps distances finite in float32
_CONSTRAINTS = {
    "n_detectors": parameters.require_integer(1),
    "p": parameters.require_number("a number above 0", lambda p: p > 0),
    "reading": parameters.require_choice("self", "nonself"),
    "fitness": parameters.require_choice("coverage", "paper"),
    "generations": parameters.require_integer(0).allow_none(),
    "crossover": parameters.PROBABILITY,
    "mutation": parameters.PROBABILITY.allow_none(),
    "variability": parameters.require_number(
        "a finite number of at least 0", lambda variability: 0 <= variability < math.inf
    ),
    "sensitivity": parameters.NUMBER,
    "local_radius": parameters.BOOLEAN,
    "threshold": parameters.NUMBER.allow_none(),
    "false_alarms": parameters.FALSE_ALARM_RATE,
    "max_self": parameters.require_integer(1),
    "n_jobs": parameters.JOB_COUNT,
    "random_state": parameters.RANDOM_STATE,
}


class ImmuneDetector(OutlierMixin, BaseEstimator):
    """An outlier detector that is evolved from benign ("self") rows (Aziz et al. 2012).

    Detectors evolve by deterministic crowding. `score_samples` is higher for normal rows, and
    `predict` is -1 for an outlier. `ImmuneDetector.paper()` has the paper's parameters.

    Features are scaled to the training range, and a value outside it is more anomalous. Take the
    logarithm of heavy-tailed features first, or their few large values will compress the rest.

    Parameters
    ----------
    n_detectors : int
        The number of detectors.
    p : float
        The order of the Minkowski distance, above 0.
    reading : "self" or "nonself"
        With "self", detectors are prototypes of normal rows, and a row is scored by its distance to
        the nearest. With "nonself", they are boxes that avoid normal rows.
    fitness : "coverage" or "paper"
        "coverage" minimizes the distance from self rows to their nearest detectors. "paper", which
        boxes always use, is a detector's volume minus `sensitivity` for each self row within
        `variability` of it.
    generations : int or None
        None is 8 for "coverage" and 200 for "paper".
    crossover : float
        The probability that a child mixes the genes of both parents.
    mutation : float or None
        The mutation probability per gene. None is 0.95 for "coverage" and 2 / n_features for
        "paper".
    variability : float
        The radius of a self row in scaled units, for the "paper" fitness.
    sensitivity : float
        The penalty per matched self row, for the "paper" fitness.
    local_radius : bool
        Whether to divide each distance by the spacing of self rows around the prototype.
    threshold : float or None
        A fixed distance above which a row is an outlier; with `reading="nonself"`, the negated
        distance. None holds out a fifth of the rows to calibrate one.
    false_alarms : float
        The fraction of the held-out rows that the calibrated threshold may flag.
    max_self : int
        The maximum number of rows to evolve detectors from.
    n_jobs : int or None
        The number of threads for scoring. None is one, and -1 is every core.
    random_state : int, RandomState or None
        Seeds the sampling and the evolution.

    Attributes
    ----------
    detectors_ : PrototypeDetectors or BoxDetectors
        The evolved detectors, in scaled units.
    history_ : list of float
        The mean fitness at the start and after each generation.
    offset_ : float
        The negated threshold: `decision_function` is `score_samples` minus this.
    low_, span_ : arrays of shape (n_features,)
        The minimum and the range of each feature, which define the scaling.

    Examples
    --------
    >>> import numpy as np
    >>> normal = np.random.default_rng(0).normal(size=(2000, 3))
    >>> ImmuneDetector(100, random_state=0).fit(normal).predict([[0, 0, 0], [9, 0, 0]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        n_detectors: int = 1024,
        p: float = 1.0,
        *,
        reading: Representation = "self",
        fitness: ImmuneFitness = "coverage",
        generations: int | None = None,
        crossover: float = 1.0,
        mutation: float | None = None,
        variability: float = 0.1,
        sensitivity: float = 1.0,
        local_radius: bool = False,
        threshold: float | None = None,
        false_alarms: float = 0.05,
        max_self: int = 16_384,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_detectors = n_detectors
        self.p = p
        self.reading = reading
        self.fitness = fitness
        self.generations = generations
        self.crossover = crossover
        self.mutation = mutation
        self.variability = variability
        self.sensitivity = sensitivity
        self.local_radius = local_radius
        self.threshold = threshold
        self.false_alarms = false_alarms
        self.max_self = max_self
        self.n_jobs = n_jobs
        self.random_state = random_state

    @classmethod
    def paper(
        cls,
        *,
        n_detectors: int = 200,
        p: float = 0.5,
        reading: Representation = "self",
        fitness: ImmuneFitness = "paper",
        generations: int | None = 200,
        crossover: float = 1.0,
        mutation: float | None = None,
        variability: float = 0.1,
        sensitivity: float = 1.0,
        local_radius: bool = False,
        threshold: float | None = 0.4,
        false_alarms: float = 0.05,
        max_self: int = 16_384,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> Self:
        """Return a detector whose defaults are one point of the paper's parameter grid.

        The parameters are those of `ImmuneDetector`.
        """
        return cls(
            n_detectors=n_detectors,
            p=p,
            reading=reading,
            fitness=fitness,
            generations=generations,
            crossover=crossover,
            mutation=mutation,
            variability=variability,
            sensitivity=sensitivity,
            local_radius=local_radius,
            threshold=threshold,
            false_alarms=false_alarms,
            max_self=max_self,
            n_jobs=n_jobs,
            random_state=random_state,
        )

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit on benign rows `X` of shape (n_rows, n_features). `y` is ignored."""
        parameters.validate_parameters(self, _CONSTRAINTS)
        matrix = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        rng = np.random.default_rng(parameters.draw_seed(self.random_state))
        calibration_fraction = _CALIBRATION_FRACTION if self.threshold is None else 0.0
        sample_size = min(len(matrix), round(self.max_self / (1 - calibration_fraction)))
        sample = matrix[rng.choice(len(matrix), sample_size, replace=False)]
        n_calibration_rows = math.ceil(calibration_fraction * sample_size)
        calibration_rows, self_rows = np.split(sample, [n_calibration_rows])

        self.low_ = self_rows.min(axis=0)
        span = np.ptp(self_rows, axis=0)
        self.span_ = np.where(span > 0, span, 1)
        self.detectors_, self.history_ = evolve_detectors(
            self._scale_rows(self_rows), np.ones(len(self_rows)), self._create_config(), rng
        )
        if self.threshold is None:
            calibration_scores = self._compute_anomaly_scores(calibration_rows)
            self.offset_ = -compute_conformal_threshold(calibration_scores, self.false_alarms)
        else:
            self.offset_ = -float(self.threshold)
        return self

    def score_samples(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return one score per row of `X`. A higher score is more normal."""
        check_is_fitted(self)
        matrix = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        return -self._compute_anomaly_scores(matrix)

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return `score_samples` shifted so that outliers are negative."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> NDArray[np.int64]:
        """Return -1 for each outlier in `X`, and 1 for each normal row."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def _scale_rows(self, matrix: NDArray) -> NDArray[np.float32]:
        scaled = (matrix - self.low_) / self.span_
        return scaled.clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE).astype(np.float32)

    def _compute_anomaly_scores(self, matrix: NDArray) -> NDArray[np.float64]:
        scores = [
            self.detectors_.score_rows(self._scale_rows(matrix[block]), self.n_jobs)
            for block in make_row_slices(len(matrix), _ROWS_PER_BLOCK)
        ]
        return np.concatenate(scores)

    def _create_config(self) -> EvolutionConfig:
        if self.fitness == "paper" or self.reading == "nonself":
            default_generations = 200
            default_mutation = min(1.0, 2 / self.n_features_in_)
        else:
            default_generations = 8
            default_mutation = 0.95
        return EvolutionConfig(
            n_detectors=self.n_detectors,
            p=self.p,
            representation=self.reading,
            fitness=self.fitness,
            generations=default_generations if self.generations is None else self.generations,
            crossover=self.crossover,
            mutation=default_mutation if self.mutation is None else self.mutation,
            variability=self.variability,
            sensitivity=self.sensitivity,
            local_radius=self.local_radius,
            max_self=self.max_self,
        )
