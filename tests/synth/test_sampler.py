from collections import Counter

import numpy as np
import pandas as pd
import pytest
from imblearn.pipeline import make_pipeline
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score

from flowvax import GANSampler
from tests import factories

ROW_COUNT = 3000
# Each sampling strategy, and the ratio of the class sizes that it should give.
STRATEGIES = [("auto", 1), (0.5, 0.5), ({1: 294}, 0.1)]


def make_sampler(strategy="auto"):
    settings = {"generator": (32,), "discriminator": (16,)}
    return GANSampler(strategy, steps=300, settings=settings, random_state=0)


def make_imbalanced_data(seed):
    rng = np.random.default_rng(seed)
    y = (rng.random(ROW_COUNT) < 0.02).astype(int)
    return rng.normal(1.2 * y[:, None], size=(ROW_COUNT, 3)), y


@pytest.fixture(scope="module")
def pipeline():
    return make_pipeline(make_sampler(), LogisticRegression()).fit(*make_imbalanced_data(0))


@pytest.fixture(scope="module", params=STRATEGIES, ids=["auto", "fraction", "mapping"])
def strategy_case(request):
    return request.param


@pytest.fixture(scope="module")
def resampled_arrays(strategy_case):
    strategy, _ = strategy_case
    return make_sampler(strategy).fit_resample(*make_imbalanced_data(0))


@pytest.fixture(scope="module")
def pandas_data():
    columns = factories.make_table(400).to_dict(as_series=False)
    frame = pd.DataFrame(columns).astype({"service": "category"})
    return frame.drop(columns="label").assign(flag=frame["hops"] > 8), frame["label"]


@pytest.fixture(scope="module")
def resampled_pandas_data(pandas_data):
    return make_sampler().fit_resample(*pandas_data)


def test_pipeline_improves_minority_recall(pipeline):
    X_test, y_test = make_imbalanced_data(1)
    baseline = LogisticRegression().fit(*make_imbalanced_data(0))
    baseline_recall = recall_score(y_test, baseline.predict(X_test))
    assert recall_score(y_test, pipeline.predict(X_test)) > baseline_recall + 0.3


def test_pipeline_does_not_resample_when_predicting(pipeline):
    X_test, _ = make_imbalanced_data(1)
    assert len(pipeline.predict(X_test)) == ROW_COUNT


def test_real_rows_come_first_and_are_unchanged(resampled_arrays):
    X, y = make_imbalanced_data(0)
    X_resampled, y_resampled = resampled_arrays
    assert np.array_equal(X_resampled[:ROW_COUNT], X)
    assert np.array_equal(y_resampled[:ROW_COUNT], y)


def test_strategy_sets_the_class_ratio(strategy_case, resampled_arrays):
    _, expected_ratio = strategy_case
    _, y_resampled = resampled_arrays
    class_sizes = Counter(y_resampled)
    assert class_sizes[1] / class_sizes[0] == pytest.approx(expected_ratio, abs=0.001)


def test_pandas_input_keeps_its_names_and_dtypes(pandas_data, resampled_pandas_data):
    X, _ = pandas_data
    X_resampled, y_resampled = resampled_pandas_data
    assert X_resampled.dtypes.equals(X.dtypes)
    assert y_resampled.name == "label"


def test_pandas_input_is_balanced(resampled_pandas_data):
    X_resampled, y_resampled = resampled_pandas_data
    assert y_resampled.value_counts().nunique() == 1
    assert len(y_resampled) == len(X_resampled)


def test_pandas_input_gains_no_missing_values(resampled_pandas_data):
    X_resampled, _ = resampled_pandas_data
    assert not X_resampled.isna().to_numpy().any()


@pytest.mark.parametrize(
    ("strategy", "expected_message"),
    [
        ({0: 5}, r"sampling_strategy\[0\] must be at least the size of the class, \d+, got 5"),
        ({7: 5}, "has the class 7, which is not in y"),
        (1.5, r"a fraction in \(0, 1\].*got 1.5"),
    ],
)
def test_invalid_strategy_is_rejected(strategy, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        make_sampler(strategy).fit_resample(*make_imbalanced_data(0))
