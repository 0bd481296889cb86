import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.tree import DecisionTreeClassifier

from flowvax import CompiledForest

X, Y = make_classification(1500, 12, n_informative=6, n_classes=3, random_state=0)
FRAME = pd.DataFrame(X).add_prefix("c")
N_TRAINING_ROWS = 500
ESTIMATORS = {
    "random_forest": RandomForestClassifier(20, random_state=0),
    "shallow_weighted_forest": RandomForestClassifier(
        9, max_depth=3, class_weight="balanced", random_state=0
    ),
    "extra_trees": ExtraTreesClassifier(70, min_samples_leaf=3, random_state=0),
    "decision_tree": DecisionTreeClassifier(random_state=0),
}


@pytest.fixture(scope="module", params=ESTIMATORS)
def forest(request):
    return clone(ESTIMATORS[request.param]).fit(X[:N_TRAINING_ROWS], Y[:N_TRAINING_ROWS])


@pytest.fixture(scope="module")
def extra_trees():
    return clone(ESTIMATORS["extra_trees"]).fit(X, Y)


@pytest.fixture(scope="module")
def forest_with_column_names():
    return CompiledForest.from_sklearn(RandomForestClassifier(2, random_state=0).fit(FRAME, Y))


def assert_matches_sklearn(forest, rows):
    # The tolerance covers a different summation order of float64 values.
    np.testing.assert_allclose(
        CompiledForest.from_sklearn(forest).predict_proba(rows),
        forest.predict_proba(rows),
        atol=1e-12,
    )


def insert_missing_values(rows, seed):
    is_missing = np.random.default_rng(seed).random(rows.shape) < 0.15
    return np.where(is_missing, np.nan, rows)


@pytest.mark.parametrize("n_rows", [1, 63, 64, 65, 1000])
def test_probabilities_match_sklearn(forest, n_rows):
    assert_matches_sklearn(forest, X[N_TRAINING_ROWS : N_TRAINING_ROWS + n_rows])


def test_missing_values_match_sklearn_when_training_had_none(forest):
    assert_matches_sklearn(forest, insert_missing_values(X, seed=1))


def test_missing_values_match_sklearn_when_training_had_some(forest):
    refitted = clone(forest).fit(insert_missing_values(X, seed=0), Y)
    assert_matches_sklearn(refitted, insert_missing_values(X, seed=1))


def test_single_rows_get_the_probabilities_of_a_batch(forest):
    compiled = CompiledForest.from_sklearn(clone(forest).fit(insert_missing_values(X, seed=0), Y))
    rows = insert_missing_values(X[:50], seed=1)
    probabilities = np.vstack([compiled.predict_proba(row[None]) for row in rows])
    np.testing.assert_array_equal(probabilities, compiled.predict_proba(rows))


@pytest.mark.parametrize("direction", [-np.inf, None, np.inf], ids=["below", "equal", "above"])
def test_values_adjacent_to_a_threshold_match_sklearn(forest, direction):
    tree = forest.tree_ if isinstance(forest, DecisionTreeClassifier) else forest[0].tree_
    splits = np.flatnonzero(tree.feature >= 0)
    first_row_by_node = tree.decision_path(X.astype(np.float32)).toarray().argmax(axis=0)
    values = tree.threshold[splits].astype(np.float32)
    if direction is not None:
        values = np.nextafter(values, direction)
    rows = X[first_row_by_node[splits]]
    rows[np.arange(len(rows)), tree.feature[splits]] = values
    assert_matches_sklearn(forest, rows)


def test_forest_with_some_single_leaf_trees_matches_sklearn():
    forest = RandomForestClassifier(30, random_state=0).fit(X[:3], [0, 0, 1])
    assert {tree.get_n_leaves() for tree in forest} == {1, 2}
    assert_matches_sklearn(forest, X)


def test_single_class_forest_matches_sklearn():
    assert_matches_sklearn(RandomForestClassifier(8).fit(X, np.zeros(len(X))), X)


def test_probabilities_do_not_depend_on_thread_count_or_memory_order(extra_trees):
    rows = np.tile(X, (30, 1))
    serial = CompiledForest.from_sklearn(extra_trees, n_jobs=1)
    parallel = CompiledForest.from_sklearn(extra_trees, n_jobs=2)
    assert np.array_equal(
        serial.predict_proba(rows), parallel.predict_proba(np.asfortranarray(rows))
    )


def test_probabilities_do_not_depend_on_batch_size(extra_trees):
    compiled = CompiledForest.from_sklearn(extra_trees)
    assert np.array_equal(compiled.predict_proba(X[7:8]), compiled.predict_proba(X)[7:8])


def test_predict_proba_rejects_wrong_feature_count(forest_with_column_names):
    with pytest.raises(ValueError, match=r"X must have shape \(n_rows, 12\), got \(1500, 5\)"):
        forest_with_column_names.predict_proba(X[:, :5])


def test_predict_proba_rejects_reordered_columns(forest_with_column_names):
    with pytest.raises(ValueError, match=r"X must have the columns \['c0', .* got \['c11', "):
        forest_with_column_names.predict_proba(FRAME.iloc[:, ::-1])


@pytest.mark.parametrize(
    ("estimator", "y", "description"),
    [
        (RandomForestClassifier(), None, "an unfitted RandomForestClassifier"),
        (RandomForestClassifier(2), np.c_[Y, Y], "RandomForestClassifier with 2 outputs"),
        (RandomForestRegressor(2), Y, "RandomForestRegressor"),
        (GradientBoostingClassifier(n_estimators=2), Y, "GradientBoostingClassifier"),
    ],
)
def test_from_sklearn_rejects_unsupported_estimator(estimator, y, description):
    if y is not None:
        estimator.fit(X, y)
    with pytest.raises(TypeError, match=f"must be a fitted forest .* got {description}$"):
        CompiledForest.from_sklearn(estimator)
