"""Small estimators whose behavior the tests know."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin
from sklearn.naive_bayes import GaussianNB


class RecordingClassifier(GaussianNB):
    """Appends the input of each `fit` to `fits`, which all clones share."""

    fits = []  # noqa: RUF012

    def fit(self, X, y):
        self.fits.append((X, y))
        return super().fit(X, y)


class RecordingDetector(OutlierMixin, BaseEstimator):
    """Scores by the distance from the mean, and appends the input of each `fit` to `fits`."""

    fits = []  # noqa: RUF012

    def fit(self, X, y=None):
        self.fits.append((X, y))
        self.mean_ = X.mean(axis=0)
        return self

    def score_samples(self, X):
        return -np.abs(X - self.mean_).sum(axis=1)


class FailingClassifier(ClassifierMixin, BaseEstimator):
    """Fails in `stage`, with each seed in `failing_seeds`."""

    def __init__(self, stage="fit", failing_seeds=range(10), random_state=None):
        self.stage = stage
        self.failing_seeds = failing_seeds
        self.random_state = random_state

    def fit(self, X, y):
        self._fail_in_stage("fit", RuntimeError("no convergence"))
        self._fail_in_stage("exit", SystemExit("gave up"))
        self._fail_in_stage("interrupt", KeyboardInterrupt())
        self.model_ = GaussianNB().fit(X, y)
        return self

    def predict_proba(self, X):
        self._fail_in_stage("predict", ValueError("wrong shape"))
        return self.model_.predict_proba(X) * (np.nan if self.stage == "nan" else 1)

    def _fail_in_stage(self, stage, error):
        if stage == self.stage and self.random_state in self.failing_seeds:
            raise error


class GlobalNoiseClassifier:
    """It has no base class and no `random_state`, and draws from NumPy's global generator."""

    def fit(self, X, y):
        self.model = GaussianNB().fit(X, y)

    def predict_proba(self, X):
        return self.model.predict_proba(X) + np.random.random((len(X), 2))


class LabelOnlyClassifier:
    """It has neither probabilities nor a decision function."""

    def fit(self, X, y):
        self.model = GaussianNB().fit(X, y)

    def predict(self, X):
        return (self.model.predict_proba(X)[:, 1] > 0.9999).astype(int)
