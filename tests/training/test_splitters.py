"""The public splitters, as cross-validators of scikit-learn."""

import numpy as np
import pandas
import polars as pl
import pytest
import sklearn
from scipy.sparse import csr_matrix
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.naive_bayes import GaussianNB

import flowvax
from tests import factories

ROWS = pl.concat([factories.make_table(300)] * 2).sample(fraction=1, shuffle=True, seed=0)
X = ROWS["size", "wait", "hops"].to_numpy()
FAMILIES = ROWS["label"].to_numpy()
Y = FAMILIES != "normal"
SECONDS = np.random.default_rng(0).permutation(len(X)) * 10.0
CASES = {
    "folds": (flowvax.GroupedKFold(3), None, 3),
    "time blocks": (flowvax.GroupedKFold(3), SECONDS, 3),
    "unseen family": (flowvax.UnseenFamilySplit(), FAMILIES, 2),
    "temporal": (flowvax.TemporalSplit(4), SECONDS, 4),
}
for_each_case = pytest.mark.parametrize(
    ("splitter", "groups", "split_count"), CASES.values(), ids=CASES
)


@for_each_case
def test_splitter_works_in_cross_validate(splitter, groups, split_count):
    scores = cross_validate(GaussianNB(), X, Y, groups=groups, cv=splitter)["test_score"]
    assert len(scores) == splitter.get_n_splits(X, Y, groups) == split_count
    assert scores.min() > 0.3


@for_each_case
def test_no_test_row_equals_a_training_row(splitter, groups, split_count):
    for training, test in splitter.split(X, Y, groups):
        assert not {*map(tuple, X[training])} & {*map(tuple, X[test])}


def test_groups_reach_the_splitter_with_metadata_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(GaussianNB(), {"priors": [None]}, cv=flowvax.UnseenFamilySplit())
        assert search.fit(X, Y, groups=FAMILIES).n_splits_ == 2


def test_folds_test_each_row_once():
    test_indices = np.concatenate([test for _, test in flowvax.GroupedKFold().split(X, Y)])
    assert sorted(test_indices) == list(range(len(X)))


@pytest.mark.parametrize("convert", [pl.DataFrame, pandas.DataFrame, csr_matrix, np.ndarray.tolist])
def test_type_of_input_does_not_change_the_folds(convert):
    _, expected = next(flowvax.GroupedKFold().split(X, Y))
    _, actual = next(flowvax.GroupedKFold().split(convert(X), pandas.Series(Y)))
    np.testing.assert_array_equal(actual, expected)


def test_frame_with_text_and_missing_values_is_grouped():
    frame = pandas.DataFrame({"name": ["a", None, "b", "c"] * 2, "size": [1, 2, np.nan, 4] * 2})
    folds = [test.tolist() for _, test in flowvax.GroupedKFold(4).split(frame)]
    assert sorted(folds) == [[0, 4], [1, 5], [2, 6], [3, 7]]


def test_families_in_y_are_left_out_in_turn():
    splits = flowvax.UnseenFamilySplit().split(X, FAMILIES)
    for family, (training, test) in zip(["flood", "probe"], splits, strict=True):
        assert family not in FAMILIES[training]
        assert set(FAMILIES[test]) == {"normal", family}


@pytest.mark.parametrize(
    "times",
    [
        SECONDS,
        SECONDS.astype("datetime64[s]"),
        pandas.Series(pandas.to_datetime(SECONDS, unit="s", utc=True)),
    ],
    ids=["seconds", "numpy", "pandas"],
)
def test_periods_follow_the_training_rows_in_order(times):
    splits = list(flowvax.TemporalSplit(3).split(X, groups=times))
    parts = [splits[0][0], *(test for _, test in splits)]
    limits = [limit for part in parts for limit in (SECONDS[part].min(), SECONDS[part].max())]
    assert limits == sorted(limits)


@pytest.mark.parametrize(
    ("splitter", "arguments", "message"),
    [
        (flowvax.UnseenFamilySplit(), (X, Y), "at least 2 attack families"),
        (flowvax.UnseenFamilySplit(), (X, Y + 1), "no benign label"),
        (flowvax.GroupedKFold(), (X, Y, FAMILIES), "groups must be times"),
        (flowvax.GroupedKFold(), (X, Y[1:]), "X has 600 rows"),
        (flowvax.GroupedKFold(), (X * 0, Y), "too few distinct rows"),
    ],
)
def test_unsuitable_input_is_rejected(splitter, arguments, message):
    with pytest.raises(flowvax.InputError, match=message):
        list(splitter.split(*arguments))
