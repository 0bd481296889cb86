from functools import partial
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from flowvax import Attacker
from flowvax.adversarial.certificates import certify_rows
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import score_perturbations

# Small enough for exhaustive enumeration.
SMALL_ATTACKER = Attacker(seconds=0, packets=5, payload=250)


def compute_exact_min_scores(rows, space, score):
    all_steps = np.array(list(product(*(range(max_step + 1) for max_step in space.max_steps))))
    return score_perturbations(rows, space, np.stack([all_steps] * rows.height), score).min(axis=1)


def choose_median_threshold(min_scores):
    """Return a threshold among `min_scores`, so that there are borderline rows on both sides."""
    distinct_scores = np.unique(min_scores)
    if len(distinct_scores) == 1:
        return distinct_scores[0] - 1e-6
    return distinct_scores[(len(distinct_scores) - 1) // 2]


@pytest.fixture(scope="module", params=["tree", "forest", "hybrid", "immune"])
def proof_case(request, train_target):
    target, rows = train_target(request.param)
    space = PerturbationSpace(target.profile, SMALL_ATTACKER, rows.columns)
    min_scores = compute_exact_min_scores(rows, space, target.score_rows)
    threshold = choose_median_threshold(min_scores)
    is_alert = target.score_rows(rows) > threshold
    rows = rows.filter(is_alert)
    certify = partial(
        certify_rows,
        rows,
        space,
        target.score_rows,
        target.lower_bound,
        threshold,
        scored_names=[column.name for column in target.columns],
    )
    proof = certify(time_limit=60)
    return SimpleNamespace(
        certify=certify,
        threshold=threshold,
        min_scores=min_scores[is_alert],
        is_certified=proof.is_certified,
        perturbed_scores=target.score_rows(space.perturb_rows(rows, proof.search.steps)),
    )


def test_certificates_agree_with_exhaustive_search(proof_case):
    assert len(proof_case.min_scores) > 10
    is_robust = proof_case.min_scores > proof_case.threshold
    assert proof_case.is_certified.tolist() == is_robust.tolist()


def test_uncertified_rows_have_a_counterexample(proof_case):
    assert (proof_case.perturbed_scores[~proof_case.is_certified] <= proof_case.threshold).all()


def test_zero_time_limit_certifies_no_evadable_row(proof_case):
    is_certified = proof_case.certify(time_limit=0).is_certified
    assert not (is_certified & ~proof_case.is_certified).any()
