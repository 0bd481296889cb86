import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import percentileofscore
from sklearn.metrics import roc_auc_score

from flowvax import ImmuneDetector, minkowski
from flowvax.detectors.immune import _crowding
from flowvax.detectors.immune.detectors import PrototypeDetectors
from flowvax.detectors.immune.distance import compute_spatial_order, pack_tiles
from flowvax.detectors.immune.evolution import EvolutionConfig, evolve_detectors
from flowvax.detectors.immune.transform import RankBlendTransform

ORDERS = [0.3, 0.5, 1, 2, 3, 40, np.inf]
CLUSTER_CENTERS = np.random.default_rng(0).random((60, 6))


def make_benign_rows(n_rows, seed):
    """Draw rows from tight clusters, a few of which are far more frequent than the rest."""
    rng = np.random.default_rng(seed)
    weights = 1 / np.arange(1, len(CLUSTER_CENTERS) + 1) ** 1.5
    clusters = rng.choice(len(CLUSTER_CENTERS), n_rows, p=weights / weights.sum())
    return CLUSTER_CENTERS[clusters] + rng.normal(0, 0.01, (n_rows, 6))


def compute_auc_against_uniform_rows(detector):
    rows = np.vstack([make_benign_rows(2000, seed=1), np.random.default_rng(2).random((500, 6))])
    is_benign = np.arange(len(rows)) < 2000
    return roc_auc_score(is_benign, detector.score_samples(rows))


@pytest.fixture(scope="module", params=range(3))
def evolved_detector(request):
    return ImmuneDetector(80, random_state=request.param).fit(make_benign_rows(4000, seed=0))


@pytest.fixture(scope="module")
def box_detector():
    detector = ImmuneDetector(100, 2, reading="nonself", variability=0.05, random_state=0)
    return detector.fit(make_benign_rows(2000, seed=0))


@pytest.fixture(scope="module")
def paper_detector():
    return ImmuneDetector.paper(generations=20, random_state=0).fit(make_benign_rows(500, seed=0))


@pytest.mark.parametrize("p", ORDERS)
@given(st.integers(1, 9), st.integers(1, 140), st.integers(1, 20))
def test_minkowski_matches_scipy(p, n_rows, n_points, n_features):
    rng = np.random.default_rng(n_points)
    rows = rng.normal(size=(n_rows, n_features)).astype(np.float32)
    points = rng.normal(size=(n_points, n_features)).astype(np.float32)
    points[0] = rows[0]
    expected = cdist(rows, points, "minkowski", p=p)
    np.testing.assert_allclose(minkowski(rows, points, p), expected, rtol=2e-5)


def test_minkowski_measures_distance_to_box():
    assert minkowski([[0.5, 0.5], [4, 5]], [[0, 0]], 2, high=[[1, 1]]).tolist() == [[0], [5]]


def test_minkowski_rejects_nonpositive_order():
    with pytest.raises(ValueError, match="p must be above 0, got 0"):
        minkowski([[0]], [[1]], p=0)


def test_minkowski_rejects_different_column_counts():
    with pytest.raises(ValueError, match=r"got shapes \(1, 2\) and \(1, 1\)"):
        minkowski([[0, 0]], [[1]])


@pytest.mark.parametrize("p", ORDERS)
def test_find_nearest_matches_exhaustive_search(p):
    points = make_benign_rows(700, seed=0).astype(np.float32)
    points = points[compute_spatial_order(points)]
    radii = np.linspace(1, 3, len(points), dtype=np.float32)
    rows = make_benign_rows(300, seed=1).astype(np.float32) * 1.02
    scores, indices = PrototypeDetectors(points, radii, p).find_nearest(rows)
    all_scores = cdist(rows, points, "minkowski", p=p) / radii
    np.testing.assert_allclose(scores, all_scores.min(axis=1), rtol=2e-5)
    np.testing.assert_allclose(scores, all_scores[np.arange(len(rows)), indices], rtol=2e-5)


@given(st.integers(1, 200), st.integers(1, 90), st.sampled_from([0, 1e-6, 1, 1e5]))
def test_manhattan_search_is_exact_for_sparse_tied_and_distant_rows(
    n_points, n_features, noise_scale
):
    rng = np.random.default_rng(n_points)
    shape = (n_points, n_features)
    sparse_values = rng.normal(size=shape) * (rng.random(shape) < 0.3)
    points = np.float32(sparse_values.round(1))
    rows = np.float32(points[rng.integers(n_points, size=20)] + rng.normal(0, noise_scale, (20, 1)))
    radii = np.float32(rng.uniform(0.5, 2, n_points))
    scores, _ = PrototypeDetectors(points, radii, p=1.0).find_nearest(rows)
    assert np.array_equal(scores, (minkowski(rows, points, 1) * (1 / radii)).min(axis=1))


def test_transform_averages_values_with_mid_ranks():
    rng = np.random.default_rng(0)
    benign_rows = np.float32([rng.normal(size=500), rng.integers(3, size=500), np.zeros(500)]).T
    weights = np.float32([1, 0.5, 2])
    transform = RankBlendTransform.fit(benign_rows, weights)
    rows = np.vstack([benign_rows, 3 * benign_rows - 1])
    ranks = [
        percentileofscore(quantiles, column, "mean") / 100
        for quantiles, column in zip(transform.quantiles, rows.T, strict=True)
    ]
    expected = (rows + np.transpose(ranks)) / 2 * weights
    np.testing.assert_allclose(transform.transform_rows(rows), expected, atol=1e-6)


def test_paper_fitness_is_volume_minus_penalty_per_matched_row():
    rows = make_benign_rows(64, seed=0).astype(np.float32)
    box = np.float32([[0.1] * 6, [0.8] * 6])
    match_count = np.count_nonzero(np.linalg.norm(rows - rows.clip(*box), axis=1) <= 0.25)
    fitness = _crowding.compute_paper_fitness(
        box,
        row_tiles=pack_tiles(rows),
        tiled_counts=np.ones((1, 64), np.float32),
        tile_boxes=np.array([[rows.min(axis=0), rows.max(axis=0)]]),
        variability=0.25,
        sensitivity=2.0,
    )
    assert 0 < match_count < len(rows)
    assert fitness == pytest.approx(0.7**6 - 2 * match_count)


def test_crowding_distance_is_fraction_of_parent_outside_child():
    outer = np.float32([[0, 0], [1, 1]])
    inner = np.float32([[0.5, 0], [1, 0.5]])
    assert _crowding.compute_crowding_distance(child=inner, parent=outer) == 0.75
    assert _crowding.compute_crowding_distance(child=outer, parent=inner) == 0


def test_evolved_detectors_outperform_random_benign_rows(evolved_detector):
    unevolved = ImmuneDetector(80, generations=0, random_state=evolved_detector.random_state)
    baseline_auc = compute_auc_against_uniform_rows(unevolved.fit(make_benign_rows(4000, seed=0)))
    assert compute_auc_against_uniform_rows(evolved_detector) > baseline_auc + 0.005


def test_coverage_fitness_never_decreases(evolved_detector):
    assert evolved_detector.history_ == sorted(evolved_detector.history_)


def test_boxes_evolve_away_from_self(box_detector):
    assert box_detector.history_[0] < 0 < box_detector.history_[-1]


def test_boxes_detect_uniform_rows(box_detector):
    assert compute_auc_against_uniform_rows(box_detector) > 0.8


def test_paper_preset_uses_published_parameters(paper_detector):
    assert paper_detector.detectors_.points.shape == (200, 6)
    assert paper_detector.p == 0.5
    assert paper_detector.offset_ == -0.4


def test_paper_preset_keeps_other_defaults():
    defaults = ImmuneDetector().get_params()
    preset = ImmuneDetector.paper().get_params()
    changed = {name for name in defaults if preset[name] != defaults[name]}
    assert changed == {"n_detectors", "p", "fitness", "generations", "threshold"}


def test_history_includes_initial_generation(paper_detector):
    assert len(paper_detector.history_) == 21


def test_paper_fitness_improves(paper_detector):
    assert paper_detector.history_[-1] > paper_detector.history_[0]


@pytest.mark.parametrize("reading", ["self", "nonself"])
def test_score_decreases_with_distance_beyond_training_range(reading):
    detector = ImmuneDetector(50, reading=reading, random_state=0)
    detector.fit(make_benign_rows(500, seed=0))
    rows = np.tile(CLUSTER_CENTERS[0], (4, 1))
    rows[1:, 2] = [2, 20, 1e300]
    assert (np.diff(detector.score_samples(rows)) < 0).all()


def test_threshold_meets_false_alarm_budget():
    detector = ImmuneDetector(100, false_alarms=0.05, random_state=0)
    detector.fit(make_benign_rows(10_000, seed=0))
    is_outlier = detector.predict(make_benign_rows(10_000, seed=1)) == -1
    assert is_outlier.mean() == pytest.approx(0.05, abs=0.015)


def test_isolated_self_row_gets_no_larger_radius_than_sparse_ones():
    rows = np.vstack([np.random.default_rng(0).random((200, 3)), [[9, 9, 9]]])
    detectors, _ = evolve_detectors(rows, np.ones(201), EvolutionConfig(), np.random.default_rng(0))
    assert detectors.radius.max() < 2 * np.median(detectors.radius)
