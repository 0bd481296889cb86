import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sklearn_metrics

from flowvax.evaluation.accumulator import MetricsAccumulator
from flowvax.evaluation.metrics import compute_wilson_interval

THRESHOLD = 0.6


def evaluate_scores(is_attack, scores, threshold=THRESHOLD):
    labels = pl.Series(np.where(is_attack, "attack", "benign"))
    families = labels.replace("benign", None)
    rows = pl.DataFrame({"_label": labels, "_family": families, "_attack": families})
    predictions = pl.DataFrame({"score": scores, "alert": scores > threshold}).with_columns(
        family=pl.when("alert").then(pl.lit("attack"))
    )
    accumulator = MetricsAccumulator()
    for batch in zip(rows.iter_slices(300), predictions.iter_slices(300), strict=True):
        accumulator.add_batch(*batch)
    return accumulator.compute_evaluation(0.01, ["attack"], ["attack"])


def make_noisy_scores(row_count, seed, decimals=9):
    rng = np.random.default_rng(seed)
    is_attack = rng.random(row_count) < 0.3
    return is_attack, (rng.normal(is_attack * 1.5) / 8 + 0.5).round(decimals)


@pytest.fixture(scope="module", params=[1, 9], ids=["tied", "distinct"])
def evaluated_scores(request):
    is_attack, scores = make_noisy_scores(2000, seed=0, decimals=request.param)
    return is_attack, scores, evaluate_scores(is_attack, scores)


@pytest.fixture(scope="module")
def repeated_evaluations():
    return [evaluate_scores(*make_noisy_scores(600, seed)) for seed in range(40)]


@pytest.fixture(scope="module")
def benign_only_evaluation():
    return evaluate_scores(np.zeros(50, bool), np.linspace(0, 1, 50), threshold=0.9)


def test_metrics_match_scikit_learn(evaluated_scores):
    is_attack, scores, evaluation = evaluated_scores
    is_alert = scores > THRESHOLD
    expected = {
        "accuracy": sklearn_metrics.accuracy_score(is_attack, is_alert),
        "precision": sklearn_metrics.precision_score(is_attack, is_alert),
        "recall": sklearn_metrics.recall_score(is_attack, is_alert),
        "false_alarm_rate": is_alert[~is_attack].mean(),
        "f1": sklearn_metrics.f1_score(is_attack, is_alert),
        "weighted_f1": sklearn_metrics.f1_score(is_attack, is_alert, average="weighted"),
        "mcc": sklearn_metrics.matthews_corrcoef(is_attack, is_alert),
        "roc_auc": sklearn_metrics.roc_auc_score(is_attack, scores),
        "pr_auc": sklearn_metrics.average_precision_score(is_attack, scores),
    }
    assert {name: getattr(evaluation, name) for name in expected} == pytest.approx(expected)


def test_confusion_matrix_matches_scikit_learn(evaluated_scores):
    is_attack, scores, evaluation = evaluated_scores
    tn, fp, fn, tp = sklearn_metrics.confusion_matrix(is_attack, scores > THRESHOLD).ravel()
    assert list(evaluation.confusion.items()) == [
        ("true_positives", tp),
        ("false_positives", fp),
        ("false_negatives", fn),
        ("true_negatives", tn),
    ]


def test_curve_gives_recall_at_each_score(evaluated_scores):
    is_attack, scores, evaluation = evaluated_scores
    expected = [(scores[is_attack] >= score).mean() for score in evaluation.curve.score]
    assert len(expected) > 5
    assert evaluation.curve.recall == pytest.approx(expected)


@pytest.mark.parametrize(("success_count", "trial_count"), [(0, 10), (3, 10), (990, 1000), (5, 5)])
def test_wilson_interval_matches_scipy(success_count, trial_count):
    expected = binomtest(success_count, trial_count).proportion_ci(method="wilson")
    assert compute_wilson_interval(success_count, trial_count) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("metric", ["f1", "mcc", "roc_auc", "pr_auc"])
def test_bootstrap_interval_width_matches_sampling_noise(metric, repeated_evaluations):
    widths = [np.diff(evaluation.intervals[metric]) for evaluation in repeated_evaluations]
    standard_error = np.std([getattr(evaluation, metric) for evaluation in repeated_evaluations])
    assert np.mean(widths) == pytest.approx(2 * 1.96 * standard_error, rel=0.3)


def test_false_alarm_rate_is_defined_without_attacks(benign_only_evaluation):
    assert benign_only_evaluation.false_alarm_rate == 0.1


@pytest.mark.parametrize("metric", ["recall", "roc_auc", "mcc"])
def test_metric_that_needs_attacks_is_none_without_them(metric, benign_only_evaluation):
    assert getattr(benign_only_evaluation, metric) is None
    assert benign_only_evaluation.intervals[metric] is None
