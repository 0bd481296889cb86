import re

import numpy as np
import pytest

from flowvax import ForwardSelector, GeneticForestClassifier, ImmuneDetector

X = np.random.default_rng(0).random((40, 3))
Y = np.arange(40) % 2


def assert_rejected(estimator_class, name, value):
    expected = f"'{name}' parameter of {estimator_class.__name__} must be .*, got "
    with pytest.raises(ValueError, match=expected + re.escape(repr(value))):
        estimator_class(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    "estimator_class", [GeneticForestClassifier, ImmuneDetector, ForwardSelector]
)
def test_every_parameter_rejects_a_wrong_type(estimator_class, subtests):
    # `benign` may be a label of any type.
    for name in sorted(estimator_class().get_params().keys() - {"benign"}):
        with subtests.test(name):
            assert_rejected(estimator_class, name, "invalid")


@pytest.mark.parametrize(
    ("estimator_class", "name", "value"),
    [
        (GeneticForestClassifier, "population", 1),
        (GeneticForestClassifier, "generations", 2.5),
        (GeneticForestClassifier, "false_alarms", 0),
        (GeneticForestClassifier, "false_alarms", 1),
        (GeneticForestClassifier, "trees", (0, 5)),
        (GeneticForestClassifier, "trees", (5,)),
        (GeneticForestClassifier, "min_split", (9, 3)),
        (GeneticForestClassifier, "cv", 101),
        (GeneticForestClassifier, "random_state", -1),
        (ImmuneDetector, "n_detectors", None),
        (ImmuneDetector, "p", 0),
        (ImmuneDetector, "p", float("nan")),
        (ImmuneDetector, "mutation", 1.5),
        (ImmuneDetector, "variability", float("inf")),
        (ImmuneDetector, "threshold", float("nan")),
        (ForwardSelector, "cv", 1),
        (ForwardSelector, "max_features", 0),
    ],
)
def test_out_of_range_parameter_is_rejected(estimator_class, name, value):
    assert_rejected(estimator_class, name, value)


def test_numpy_parameter_values_are_accepted():
    detector = ImmuneDetector(
        np.int64(8), np.inf, local_radius=np.True_, random_state=np.random.RandomState(0)
    )
    assert len(detector.fit(X).detectors_.points) == 8


def test_unknown_benign_class_is_rejected():
    with pytest.raises(ValueError, match=r"benign must be one of the classes \[0, 1\], got 7"):
        GeneticForestClassifier(benign=7).fit(X, Y)
