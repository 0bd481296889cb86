import pytest
from sklearn.utils.estimator_checks import check_estimator

import flowvax


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        flowvax.GeneticForestClassifier(4, 1, trees=(5, 10), min_split=(2, 4)),
        flowvax.ImmuneDetector(32),
        flowvax.ImmuneDetector(32, 0.5, local_radius=True),
        flowvax.NaiveBayesTree(),
        flowvax.GANSampler(),
        flowvax.ForwardSelector(cv=2, max_features=2),
        flowvax.ConceptLattice(0.2),
    ],
    ids=repr,
)
def test_estimator_passes_sklearn_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    failures = {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }
    assert results
    assert failures == {}
