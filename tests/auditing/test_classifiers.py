"""Audits of classifiers from other libraries."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier
lazy import pandas

import flowvax
from tests import factories
from tests.auditing.assertions import assert_recalls_are_ordered

EVASION_ONLY = {"queries": 100, "gan": False, "poisoning": False}
TRAINING_FLOWS = factories.make_evadable_flows(900, overlap=True)
TEST_FLOWS = factories.make_evadable_flows(300, 1, overlap=True)
CLASSIFIERS = {
    "sklearn": RandomForestClassifier(10, random_state=0),
    "lightgbm": LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
    "xgboost": XGBClassifier(n_estimators=10, n_jobs=1),
}
# The benign class is not the first one, so the audit must identify it.
BENIGN_CODE = 1
TRAINING_CODES = (
    TRAINING_FLOWS["family"]
    .replace_strict({"flood": 0, "probe": 2}, default=BENIGN_CODE)
    .to_numpy()
)


class DurationRule:
    """A classifier without `fit` that alerts on a first column of at most 0.1."""

    def predict_proba(self, X):
        return np.column_stack([X[:, 0] > 0.1, X[:, 0] <= 0.1]).astype(float)


def to_pandas(rows):
    return pandas.DataFrame(factories.drop_labels(rows).to_dict(as_series=False))


def to_array(rows):
    return to_pandas(rows).to_numpy()


@pytest.fixture(scope="module", params=list(product(CLASSIFIERS, ["frame", "array"])), ids="-".join)
def audit_case(request):
    library, input_type = request.param
    convert_rows = to_pandas if input_type == "frame" else to_array
    classifier = clone(CLASSIFIERS[library]).fit(convert_rows(TRAINING_FLOWS), TRAINING_CODES)
    audit = flowvax.audit(classifier, TEST_FLOWS, **EVASION_ONLY)
    return SimpleNamespace(classifier=classifier, convert_rows=convert_rows, audit=audit)


def test_recall_does_not_increase_with_the_budget(audit_case):
    assert_recalls_are_ordered(audit_case.audit.evasion)


def test_unhardened_classifier_is_evaded(audit_case):
    assert audit_case.audit.evasion.clean_recall > 0.95
    assert audit_case.audit.evasion.attacked_recall < 0.3


def test_classifier_predicts_examples_as_benign(audit_case):
    examples = audit_case.convert_rows(audit_case.audit.examples)
    assert (audit_case.classifier.predict(examples) == BENIGN_CODE).all()


def test_only_random_forest_is_certified(audit_case):
    is_certified = audit_case.audit.evasion.certified_recall is not None
    assert is_certified == isinstance(audit_case.classifier, RandomForestClassifier)


@pytest.mark.parametrize("library", CLASSIFIERS)
def test_flipped_labels_reduce_undefended_accuracy(library):
    classifier = clone(CLASSIFIERS[library]).fit(to_pandas(TRAINING_FLOWS), TRAINING_CODES)
    audit = flowvax.audit(classifier, TEST_FLOWS, rows=1, queries=1, time_limit=0, gan=False)
    baseline, *_, worst = audit.poisoning.trials["flipped"]
    assert baseline.undefended.test.accuracy > worst.undefended.test.accuracy


def test_pipeline_receives_protocol_names_as_text():
    protocol_name = pl.when(label="attack").then(pl.lit("UDP")).otherwise(pl.lit("TCP"))
    training_flows = TRAINING_FLOWS.with_columns(protocol=protocol_name)
    encoder = make_column_transformer((OneHotEncoder(), ["protocol"]), remainder=StandardScaler())
    pipeline = make_pipeline(encoder, LogisticRegression())
    pipeline.fit(to_pandas(training_flows), training_flows["label"].to_list())
    audit = flowvax.audit(pipeline, TEST_FLOWS.with_columns(protocol=protocol_name), **EVASION_ONLY)
    assert audit.evasion.clean_recall == 1
    assert (pipeline.predict(to_pandas(audit.examples)) == "benign").all()


def test_wrapper_that_delegates_predict_proba_is_accepted():
    forest = clone(CLASSIFIERS["sklearn"]).fit(to_pandas(TRAINING_FLOWS), TRAINING_CODES)
    audit = flowvax.audit(FrozenEstimator(forest), TEST_FLOWS, rows=1, **EVASION_ONLY)
    assert audit.evasion.clean_recall > 0.95


@pytest.fixture(scope="module")
def rule_audit():
    return flowvax.audit(DurationRule(), TEST_FLOWS, columns=["duration"], queries=20, gan=False)


def test_classifier_without_fit_is_attacked(rule_audit):
    assert rule_audit.evasion.attacked_recall == 0
    assert rule_audit.evasion.features == {"duration": 1}


def test_poisoning_is_skipped_with_a_note_for_classifier_without_fit(rule_audit):
    assert rule_audit.poisoning is None
    assert any("cannot be fitted again" in note for note in rule_audit.notes)


@pytest.mark.parametrize("model", [object(), make_pipeline(LinearSVC())], ids=["object", "svm"])
def test_model_without_predict_proba_is_rejected(model):
    with pytest.raises(flowvax.InputError, match="predict_proba"):
        flowvax.audit(model, TEST_FLOWS)


def test_classifier_whose_columns_cannot_be_inferred_is_rejected():
    forest = RandomForestClassifier(2).fit(np.eye(3), [0, 1, 1])
    with pytest.raises(flowvax.InputError, match="list them"):
        flowvax.audit(forest, TEST_FLOWS)


def test_input_that_lacks_a_column_is_rejected():
    with pytest.raises(flowvax.InputError, match=r"lacks columns .* 'jitter'"):
        flowvax.audit(DurationRule(), TEST_FLOWS, columns=["duration", "jitter"])
