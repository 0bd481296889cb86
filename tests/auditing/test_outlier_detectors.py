"""Audits of outlier detectors from other libraries, and of values that a model rejects."""

import json

import joblib
import numpy as np
import polars as pl
import pytest
from pyod.models.iforest import IForest
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LogisticRegression
from sklearn.mixture import GaussianMixture
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import flowvax
from tests import factories
from tests.cli.runner import run_command

EVASION_ONLY = {"rows": 20, "queries": 30, "gan": False, "poisoning": False}
TRAINING_FLOWS = factories.make_evadable_flows(400, overlap=True)
TEST_FLOWS = factories.make_evadable_flows(300, 1, overlap=True)
X_BENIGN = factories.drop_labels(TRAINING_FLOWS.filter(label="benign")).to_numpy()
X_TEST = factories.drop_labels(TEST_FLOWS).to_numpy()
IS_ATTACK = (TEST_FLOWS["label"] != "benign").to_numpy()


@pytest.mark.parametrize(
    ("detector", "outlier_label"),
    [
        (IsolationForest(n_estimators=5, random_state=0), -1),
        (make_pipeline(StandardScaler(), IsolationForest(n_estimators=5, random_state=0)), -1),
        (IForest(n_estimators=5, random_state=0), 1),
    ],
    ids=["sklearn", "pipeline", "pyod"],
)
def test_alerts_agree_with_predict(detector, outlier_label):
    is_alert = detector.fit(X_BENIGN).predict(X_TEST) == outlier_label
    evasion = flowvax.audit(detector, TEST_FLOWS, **EVASION_ONLY).evasion
    assert evasion.clean_recall == pytest.approx(is_alert[IS_ATTACK].mean())
    assert evasion.false_alarm_rate == pytest.approx(is_alert[~IS_ATTACK].mean())
    assert evasion.attacked_recall < evasion.clean_recall


def test_density_estimator_needs_a_threshold():
    with pytest.raises(flowvax.InputError, match="give `threshold`"):
        flowvax.audit(GaussianMixture().fit(X_BENIGN), TEST_FLOWS, **EVASION_ONLY)


def test_poisoning_retrains_a_detector_at_the_given_threshold():
    detector = GaussianMixture().fit(X_BENIGN)
    threshold = float(np.quantile(-detector.score_samples(X_BENIGN), 0.7))
    audit = flowvax.audit(
        detector, TEST_FLOWS, threshold=threshold, **EVASION_ONLY | {"poisoning": True}
    )
    is_alert = -detector.score_samples(X_TEST) > threshold
    assert audit.evasion.clean_recall == pytest.approx(is_alert[IS_ATTACK].mean())
    recalls = [trial.undefended.test.recall for trial in audit.poisoning.trials["relabelled"]]
    assert recalls[-1] < recalls[0]


@pytest.mark.parametrize(
    ("classifier", "option"),
    [
        (make_pipeline(StandardScaler(), LogisticRegression()), "--no-poisoning"),
        (DecisionTreeClassifier(random_state=0), "--poisoning"),
    ],
    ids=["linear", "tree"],
)
def test_pickled_classifier_is_audited_on_infinities(classifier, option, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = ["size", "wait"]
    training_rows = factories.make_table(300)
    classifier.fit(training_rows[columns].to_numpy(), training_rows["label"].to_numpy())
    joblib.dump(classifier, "model.joblib")
    rows = factories.make_table(300, 1)[*columns, "label"]
    X = rows[columns].to_numpy(writable=True)
    X[250:260, 0] = np.inf
    rows.with_columns(size=X[:, 0]).write_csv("rows.csv")

    result = run_command(f"audit model.joblib rows.csv --trust-pickle --no-gan --json {option}")
    document = json.loads(result.out)
    X[250:260, 0] = X[np.isfinite(X[:, 0]), 0].max()
    is_alert = classifier.predict_proba(X)[:, list(classifier.classes_).index("normal")] < 0.5
    expected_rate = is_alert[rows["label"] == "normal"].mean()
    assert document["evasion"]["false_alarm_rate"] == pytest.approx(expected_rate)
    assert (document["poisoning"] is not None) == (option == "--poisoning")


def test_replaced_values_are_counted():
    X = factories.drop_labels(TRAINING_FLOWS).to_numpy()
    classifier = make_pipeline(StandardScaler(), LogisticRegression())
    classifier.fit(X, TRAINING_FLOWS["label"].to_numpy())
    flows = TEST_FLOWS.with_columns(duration=pl.when(pl.int_range(pl.len()) >= 7).then("duration"))
    notes = flowvax.audit(classifier, flows, **EVASION_ONLY).notes
    assert any("no missing values, so each of the 7 in 'duration'" in note for note in notes)
