"""The kinds of model that `compare` takes, and what it does when one fails."""

import math
import pickle

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from pyod.models.iforest import IForest
from sklearn.ensemble import IsolationForest, RandomForestClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.mixture import GaussianMixture
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import flowvax
from flowvax.auditing.third_party import clone_with_seed
from flowvax.features.encoder import Encoder
from tests import factories
from tests.comparison import estimators

ROWS = factories.make_table(1_000)
MODELS = {
    "lightgbm": LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1),
    "xgboost": XGBClassifier(n_estimators=5, n_jobs=1),
    "svm": make_pipeline(StandardScaler(), LinearSVC()),
    "isolation": IsolationForest(n_estimators=10),
    "pyod": IForest(n_estimators=10),
    "pyod pipeline": make_pipeline(StandardScaler(), IForest(n_estimators=10)),
    "local outlier factor": LocalOutlierFactor(),
    "density": GaussianMixture(),
    "labels only": estimators.LabelOnlyClassifier(),
    "class": GaussianNB,
    "import path": "sklearn.naive_bayes:GaussianNB",
    "method": "tree",
    "method with options": {"method": "logistic", "harden": False},
}


@pytest.fixture(scope="module")
def comparison():
    return flowvax.compare(MODELS, ROWS, seeds=1, false_alarms=0.05)


@pytest.mark.parametrize("name", MODELS)
def test_model_ranks_attacks_above_benign_rows(comparison, name):
    assert comparison.failures == []
    (run,) = (run for run in comparison.runs if run.model == name)
    assert run.roc_auc > 0.7
    assert run.recall > 0.15
    assert run.false_alarm_rate < 0.12


def test_pyod_and_scikit_learn_agree_on_the_same_forest(comparison):
    areas = {run.model: run.roc_auc for run in comparison.runs}
    assert areas["pyod"] == pytest.approx(areas["isolation"])


@pytest.mark.parametrize("estimator_class", [LogisticRegression, estimators.RecordingDetector])
def test_run_equals_a_hand_written_loop(estimator_class):
    test_rows = factories.make_table(500, 1)
    encoder = Encoder.fit(ROWS, flowvax.read(ROWS).profile.features)
    X = encoder.transform(ROWS)
    y = (ROWS["label"] != "normal").to_numpy()
    is_attack = (test_rows["label"] != "normal").to_numpy()

    def fit_and_score(indices, X_test):
        if estimator_class is LogisticRegression:
            return LogisticRegression().fit(X[indices], y[indices]).predict_proba(X_test)[:, 1]
        return -estimator_class().fit(X[indices][~y[indices]]).score_samples(X_test)

    families = ROWS["label"].replace("normal", "").to_numpy()
    benign_scores = []
    for training, test in flowvax.GroupedKFold(random_state=3).split(X, families):
        benign_scores.extend(fit_and_score(training, X[test][~y[test]]))
    threshold = sorted(benign_scores)[math.ceil((len(benign_scores) + 1) * 0.97) - 1]
    scores = fit_and_score(np.arange(len(X)), encoder.transform(test_rows))

    (run,) = flowvax.compare(
        {"model": estimator_class()}, ROWS, seeds=[3], false_alarms="3%", test=test_rows
    ).runs
    assert run.threshold == pytest.approx(threshold, rel=1e-4)
    assert run.recall == pytest.approx((scores[is_attack] > threshold).mean())
    assert run.false_alarm_rate == pytest.approx((scores[~is_attack] > threshold).mean())
    assert run.roc_auc == pytest.approx(roc_auc_score(is_attack, scores))
    matched_threshold = np.sort(scores[~is_attack])[-1 - int(0.03 * (~is_attack).sum())]
    assert run.matched_recall == pytest.approx((scores[is_attack] > matched_threshold).mean())


def test_method_equals_train():
    test_rows = factories.make_table(500, 1)
    expected = flowvax.train(ROWS, 0.02, method="tree", seed=4, hold_out=False).evaluate(test_rows)
    (run,) = flowvax.compare(["tree"], ROWS, seeds=[4], false_alarms=0.02, test=test_rows).runs
    assert (run.recall, run.false_alarm_rate) == (expected.recall, expected.false_alarm_rate)


def test_outlier_detector_is_fitted_on_benign_rows_without_labels():
    estimators.RecordingDetector.fits.clear()
    flowvax.compare(
        {"detector": estimators.RecordingDetector()},
        ROWS,
        seeds=1,
        test=factories.make_table(99, 1),
    )
    X, y = estimators.RecordingDetector.fits[-1]
    assert len(X) == (ROWS["label"] == "normal").sum()
    assert y is None


def test_estimator_gets_finite_values_for_nan_and_infinity():
    index = pl.int_range(pl.len()) % 20
    rows = ROWS.with_columns(
        size=pl.when(index == 0).then(np.inf).when(index == 1).then(np.nan).otherwise("size")
    )
    (run,) = flowvax.compare({"model": LogisticRegression()}, rows, seeds=1).runs
    assert run.roc_auc > 0.9


def test_users_estimator_is_unchanged():
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(2, random_state=42))
    before = pickle.dumps(pipeline)
    flowvax.compare({"model": pipeline}, ROWS, seeds=1)
    assert pickle.dumps(pipeline) == before


def test_frozen_estimator_is_unchanged_by_seeding():
    forest = RandomForestClassifier(2, random_state=42).fit([[0], [1]], [0, 1])
    clone_with_seed(FrozenEstimator(forest), 1)
    assert forest.random_state == 42


def test_nested_random_states_differ_by_part_and_by_seed():
    ensemble = VotingClassifier([(name, RandomForestClassifier()) for name in "ab"])
    states = [
        forest.random_state
        for seed in (0, 1)
        for _, forest in clone_with_seed(make_pipeline(ensemble), seed)[-1].estimators
    ]
    assert states[::2] == [0, 1]
    assert len(set(states)) == 4


@pytest.mark.parametrize(
    "create_model",
    [lambda: RandomForestClassifier(2), estimators.GlobalNoiseClassifier],
    ids=["random_state", "global generator"],
)
def test_two_copies_of_a_model_do_not_differ(create_model):
    models = {"first": create_model(), "second": create_model()}
    (difference,) = flowvax.compare(models, ROWS, seeds=2, false_alarms=0.05).differences
    assert difference.recall.interval == (0, 0)
    assert not difference.recall.is_significant
    assert "no difference" in difference.conclusion


def test_global_generator_is_restored():
    np.random.seed(5)
    flowvax.compare({"model": estimators.GlobalNoiseClassifier()}, ROWS, seeds=1)
    assert np.random.random() == np.random.RandomState(5).random()


@pytest.mark.parametrize(
    ("model", "expected_error"),
    [
        (estimators.FailingClassifier("fit"), "RuntimeError: no convergence"),
        (estimators.FailingClassifier("predict"), "ValueError: wrong shape"),
        (estimators.FailingClassifier("exit"), "SystemExit: gave up"),
        (estimators.FailingClassifier("nan"), "scores are NaN"),
        ("absent_module:factory", "No module named 'absent_module'"),
        (42, "has no method fit"),
    ],
)
def test_failing_model_is_reported_and_the_others_finish(model, expected_error, caplog):
    comparison = flowvax.compare({"bad": model, "good": GaussianNB()}, ROWS, seeds=1)
    assert [run.model for run in comparison.runs] == ["good"]
    (failure,) = comparison.failures
    assert failure.model == "bad"
    assert expected_error in failure.error
    assert f"bad failed: {failure.error}" in caplog.messages


def test_model_that_fails_with_one_seed_is_paired_on_the_others():
    models = {"unstable": estimators.FailingClassifier("fit", [1]), "good": GaussianNB()}
    comparison = flowvax.compare(models, ROWS, seeds=3, false_alarms=0.05)
    assert [summary.seeds for summary in comparison.summary] == [(0, 2), (0, 1, 2)]
    assert comparison.differences[0].recall.interval == (0, 0)
    assert any("only 2 of 3 seeds" in note for note in comparison.notes)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"models": {}}, "at least one name"),
        ({"models": ["hybird"]}, "neither module:factory nor one of the methods"),
        ({"models": {"a": {"false_alarms": 0.2}}}, "the same for all models"),
        ({"protocol": "random"}, "use one of"),
        ({"seeds": 0}, "seeds must be at least 1"),
        ({"seeds": [1, 1]}, "seeds must be distinct"),
        ({"test_fraction": 1}, "between 0 and 1"),
        ({"families": ["flood"]}, "needs the unseen-family protocol"),
        ({"protocol": "temporal"}, "needs a time on every row"),
        ({"protocol": "cross-dataset"}, "needs a second data set"),
        ({"protocol": "unseen-family", "families": ["worm"]}, "no attack family 'worm'"),
        ({"data": factories.drop_labels(ROWS)}, "has no labels"),
        ({"data": ROWS.filter(label="normal")}, "have no attacks"),
        ({"test": ROWS}, "--keep-duplicates"),
        ({"test": factories.make_table(99, 1).drop("size")}, "lacks columns"),
    ],
)
def test_invalid_call_is_rejected(keywords, message):
    with pytest.raises(flowvax.InputError, match=message):
        flowvax.compare(**{"models": {"model": GaussianNB()}, "data": ROWS} | keywords)
