import numpy as np
import pytest

from flowvax.detectors.rarity import RarityScorer, cross_fit_rarity
from flowvax.detectors.training_matrix import TrainingMatrix
from flowvax.errors import InputError

ONE_HOT_RANGES = [range(2, 5), range(5, 7)]


def make_rows(row_count, seed=0):
    """Return two numbers, a service and a protocol. Service 2 is rare, and has a high number."""
    rng = np.random.default_rng(seed)
    services = rng.choice(3, row_count, p=[0.6, 0.39, 0.01])
    numbers = rng.random((row_count, 2)) * 0.3 + 0.7 * (services == 2)[:, None]
    protocols = rng.integers(2, size=row_count)
    return np.hstack([numbers, np.eye(3)[services], np.eye(2)[protocols]]).astype(np.float32)


def cross_fit(X):
    return cross_fit_rarity(
        TrainingMatrix.from_observed(X, np.zeros(len(X), int)), ONE_HOT_RANGES, 0
    )


@pytest.fixture(scope="module")
def scorer():
    return cross_fit(make_rows(2000))[0]


def test_score_is_mean_negative_log_of_smoothed_frequencies(scorer):
    training_rows = make_rows(2000)
    row = make_rows(1, seed=1)[0]
    terms = []
    for features in ONE_HOT_RANGES:
        peers = training_rows[(training_rows[:, features] == row[features]).all(axis=1)]
        bin_distances = np.abs(np.floor(peers[:, :2] * 16) - np.floor(row[:2] * 16))
        counts = (1 - bin_distances / 8).clip(0).sum(axis=0)
        terms += list(-np.log((counts + 1) / 2001))
    assert scorer.score_rows(row[None]) == pytest.approx(np.mean(terms), rel=1e-5)


def test_rare_service_scores_above_common_ones(scorer):
    X = make_rows(1000, seed=1)
    scores = scorer.score_rows(X)
    assert scores[X[:, 4] == 1].min() > scores[X[:, 4] == 0].max()


def test_out_of_fold_score_does_not_count_the_row_itself():
    X = make_rows(500)
    X = X[X[:, 4] == 0]
    X[0, :5] = [1, 1, 0, 0, 1]
    scorer, out_of_fold_scores = cross_fit(X)
    assert out_of_fold_scores[0] > scorer.score_rows(X[:1])[0]


@pytest.mark.parametrize("is_service_free", [False, True])
def test_lower_bound_holds_within_box(scorer, is_service_free):
    rng = np.random.default_rng(0)
    low = make_rows(300, seed=1)
    high = low.copy()
    high[:, :2] += rng.random((300, 2))
    if is_service_free:
        low[:, 2:5] = 0
        high[:, 2:5] = 1
    bounds = scorer.compute_score_lower_bound(low, high)
    for _ in range(30):
        points = low + rng.random(low.shape) * (high - low)
        if is_service_free:
            points[:, 2:5] = np.eye(3)[rng.integers(3, size=300)]
        assert (scorer.score_rows(points) >= bounds).all()


def test_lower_bound_of_point_is_its_score(scorer):
    X = make_rows(100, seed=1)
    assert scorer.compute_score_lower_bound(X, X) == pytest.approx(scorer.score_rows(X))


def test_table_without_varying_numbers_gets_no_scorer():
    X = make_rows(100)
    X[:, :2] = 0.5
    assert cross_fit(X) is None


@pytest.mark.parametrize("name", ["category_features", "category_columns", "value_features"])
def test_stored_index_out_of_range_is_refused(scorer, name):
    arrays = scorer.to_arrays()
    with pytest.raises(InputError, match="out of range"):
        RarityScorer.from_arrays(arrays | {name: arrays[name] + 7}, n_features=7)
