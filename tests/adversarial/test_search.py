from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from flowvax import Attacker
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.adversarial.search import score_perturbations, search_perturbations

MAX_QUERIES = 300
TARGET_SCORE = 0.01


def compute_distance_to_optimum(rows):
    """A score that is at most `TARGET_SCORE` only in a small region inside the budget."""
    duration_error = (pl.col("duration") - 3).abs() / 10
    size_error = (pl.col("src_bytes") - 900).abs() / 1400
    return rows.select(duration_error + size_error).to_series().to_numpy()


@pytest.fixture(scope="module")
def search_case(train_target):
    target, rows = train_target("tree")
    space = PerturbationSpace(target.profile, Attacker(), rows.columns)
    batch_sizes = []

    def score_variants(variants):
        batch_sizes.append(variants.height)
        return compute_distance_to_optimum(variants)

    rng = np.random.default_rng(0)
    result = search_perturbations(rows, space, score_variants, MAX_QUERIES, rng, TARGET_SCORE)
    return SimpleNamespace(rows=rows, space=space, result=result, query_count=sum(batch_sizes))


def test_search_does_not_exceed_max_queries(search_case):
    assert search_case.query_count <= MAX_QUERIES * search_case.rows.height


def test_search_stays_within_the_budget(search_case):
    assert (search_case.result.steps >= 0).all()
    assert (search_case.result.steps <= search_case.space.max_steps).all()


def test_search_reaches_target_score_more_often_than_uniform_sampling(search_case):
    # Uniform sampling rarely succeeds, so its success rate is estimated from repeated runs.
    repeat_count = 10
    shape = (search_case.rows.height, repeat_count * MAX_QUERIES, 3)
    uniform_steps = np.random.default_rng(1).integers(0, search_case.space.max_steps + 1, shape)
    uniform_scores = score_perturbations(
        search_case.rows, search_case.space, uniform_steps, compute_distance_to_optimum
    )
    uniform_min_scores = uniform_scores.reshape(-1, MAX_QUERIES).min(axis=1)
    uniform_success_rate = (uniform_min_scores <= TARGET_SCORE).mean()
    search_success_rate = (search_case.result.scores <= TARGET_SCORE).mean()
    assert search_success_rate > 2 * uniform_success_rate > 0
