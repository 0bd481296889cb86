from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from flowvax import Attacker
from flowvax.adversarial.gradient import GRADIENT_METHODS, run_gradient_attack
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.detectors.network import DenseNetwork


def test_network_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    layer_shapes = [(4, 6), (6, 5), (5, 3)]
    weights = tuple(rng.normal(size=shape) / 2 for shape in layer_shapes)
    biases = tuple(rng.normal(size=shape[1]) for shape in layer_shapes)
    network = DenseNetwork(weights, biases)
    X = rng.random((50, 4)).astype(np.float32)
    step = np.float32(1e-3)

    def compute_log_odds(X):
        benign_probability = network.predict_proba(X)[:, 0]
        return np.log((1 - benign_probability) / benign_probability)

    differences = [
        compute_log_odds(X + offset) - compute_log_odds(X - offset) for offset in step * np.eye(4)
    ]
    expected = np.column_stack(differences) / (2 * step)
    # For a few rows, a ReLU changes sign within the step.
    assert np.isclose(network.compute_gradient(X, 0), expected, atol=1e-3).mean() > 0.97


@pytest.fixture(
    scope="module", params=list(product(["logistic", "mlp"], GRADIENT_METHODS)), ids="-".join
)
def attack_case(request, train_target):
    training_method, attack_method = request.param
    target, rows = train_target(training_method)
    space = PerturbationSpace(target.profile, Attacker(), rows.columns)
    result = run_gradient_attack(rows, space, *target.network, attack_method)
    return SimpleNamespace(
        target=target, result=result, perturbed=space.perturb_rows(rows, result.steps)
    )


def test_gradient_attack_reports_the_scores_of_its_perturbations(attack_case):
    scores = attack_case.target.score_rows(attack_case.perturbed)
    np.testing.assert_allclose(scores, attack_case.result.scores)


def test_gradient_attack_evades_an_unhardened_network(attack_case):
    assert (attack_case.result.scores <= attack_case.target.threshold).mean() > 0.9
