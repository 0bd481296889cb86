import numpy as np
import pytest
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import CategoricalNB

import flowvax
from flowvax.detectors.selection.forward import sample_balanced_rows
from flowvax.detectors.selection.naive_bayes_tree import N_BINS
from tests import factories

X = np.random.default_rng(0).normal(size=(1200, 6))


@pytest.fixture(scope="module")
def selector():
    return flowvax.ForwardSelector(tol=0.02, random_state=0).fit(X, 2 * X[:, 4] + X[:, 1] > 0)


@pytest.fixture(scope="module")
def model_with_selection():
    return flowvax.train(
        factories.make_table(1500),
        0.02,
        method="forest",
        select=True,
        **factories.FAST_TRAINING_OPTIONS,
    )


def test_unsplit_tree_matches_sklearn_naive_bayes():
    n_rows = 29  # one too few to split
    bins = np.random.default_rng(0).integers(3, size=(n_rows, 4))
    y = np.arange(n_rows) % 2
    smoothed_prior = (np.bincount(y) + 1) / (n_rows + 2)
    reference = CategoricalNB(min_categories=N_BINS, class_prior=smoothed_prior).fit(bins, y)
    tree = flowvax.NaiveBayesTree().fit(bins, y)
    np.testing.assert_allclose(tree.predict_proba(bins), reference.predict_proba(bins))


def test_tree_learns_xor_unlike_naive_bayes():
    bits = np.random.default_rng(0).integers(2, size=(800, 3))
    y = bits[:, 0] ^ bits[:, 1]
    assert CategoricalNB().fit(bits, y).score(bits, y) < 0.8
    assert flowvax.NaiveBayesTree().fit(bits[:400], y[:400]).score(bits[400:], y[400:]) == 1


def test_most_informative_feature_is_selected_first(selector):
    assert selector.selected_ == [4, 1]


def test_transform_keeps_selected_features_in_input_order(selector):
    assert np.array_equal(selector.transform(X), X[:, [1, 4]])


def test_selection_with_custom_estimator_matches_sklearn():
    y = X[:, :3] @ [3, -2, 1] > 0
    selector = flowvax.ForwardSelector(LogisticRegression(), cv=3, max_features=2, random_state=0)
    reference = SequentialFeatureSelector(LogisticRegression(), n_features_to_select=2, cv=3)
    assert np.array_equal(selector.fit(X, y).get_support(), reference.fit(X, y).get_support())


def test_balanced_sample_keeps_every_row_of_a_small_class():
    y = np.repeat([0, 1, 2], [900, 500, 10])
    rows = sample_balanced_rows(y, max_rows=210, rng=np.random.default_rng(0))
    assert np.bincount(y[rows]).tolist() == [100, 100, 10]


def test_train_selects_informative_columns_first(model_with_selection):
    assert set(list(model_with_selection.training.selected)[:2]) == {"size", "wait"}


def test_model_requires_only_selected_columns(model_with_selection):
    rows = factories.make_table(500, 1).select(*model_with_selection.training.selected, "label")
    assert model_with_selection.evaluate(rows).recall > 0.95
