import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

from flowvax import GeneticForestClassifier
from flowvax.detectors.forest.genome import Genome
from flowvax.detectors.forest.pool import TreePool
from flowvax.detectors.forest.search import ForestSearchConfig, evolve_forest
from flowvax.detectors.training_matrix import RowGroups, TrainingMatrix

X, Y = make_classification(5000, 15, n_informative=6, n_classes=3, random_state=0)
X_TRAIN, X_TEST = np.split(np.asfortranarray(X, np.float32), 2)
Y_TRAIN, Y_TEST = np.split(Y, 2)
NAMED_LABELS = np.array(["normal", "dos", "probe"])[Y_TRAIN]
# On random labels, an out-of-fold score beats chance only if a copy of the row was in training.
RANDOM_LABELS = np.random.default_rng(0).integers(2, size=600)
ROWS = np.arange(len(RANDOM_LABELS))
DUPLICATED_ROWS = np.tile(ROWS, 2)


@pytest.fixture(scope="module")
def classifier():
    return GeneticForestClassifier(8, 4, false_alarms=0.05, random_state=0).fit(X_TRAIN, Y_TRAIN)


@pytest.fixture(scope="module")
def alerts(classifier):
    return 1 - classifier.predict_proba(X_TEST)[:, 0] > classifier.threshold_


@pytest.fixture(scope="module")
def named_label_classifier():
    return GeneticForestClassifier(4, 1, random_state=0).fit(X_TRAIN, NAMED_LABELS)


@pytest.fixture(scope="module")
def pool():
    training_matrix = TrainingMatrix.from_observed(X_TRAIN, Y_TRAIN)
    return TreePool(training_matrix, n_trees=30, n_folds=3, seed=0, n_jobs=-1)


@pytest.fixture(scope="module", params=[Genome(30, 2), Genome(12, 40), Genome(20, 2, 4)], ids=repr)
def genome(request):
    return request.param


@pytest.fixture(scope="module")
def sklearn_accuracy(genome):
    forest = RandomForestClassifier(
        genome.trees, min_samples_split=genome.min_split, max_depth=genome.depth, random_state=0
    )
    return forest.fit(X_TRAIN, Y_TRAIN).score(X_TEST, Y_TEST)


def compute_accuracy_on_random_labels(training_matrix):
    config = ForestSearchConfig(fixed_genome=Genome(30, 2))
    scores = evolve_forest(training_matrix, config, seed=0).out_of_fold_scores[ROWS]
    return np.mean((scores > 0.5) == RANDOM_LABELS)


def test_accuracy_matches_sklearn_forest(classifier):
    reference = RandomForestClassifier(random_state=0).fit(X_TRAIN, Y_TRAIN)
    two_standard_errors = 0.015
    assert classifier.score(X_TEST, Y_TEST) > reference.score(X_TEST, Y_TEST) - two_standard_errors


def test_threshold_meets_false_alarm_budget(alerts):
    assert alerts[Y_TEST == 0].mean() == pytest.approx(0.05, abs=0.025)


def test_default_fitness_estimates_recall_at_budget(classifier, alerts):
    assert alerts[Y_TEST > 0].mean() == pytest.approx(classifier.best_score_, abs=0.05)


def test_accuracy_fitness_estimates_test_accuracy():
    classifier = GeneticForestClassifier(6, 2, fitness="accuracy", random_state=0)
    classifier.fit(X_TRAIN, Y_TRAIN)
    assert classifier.score(X_TEST, Y_TEST) == pytest.approx(classifier.best_score_, abs=0.03)


def test_history_includes_initial_generation(classifier):
    assert [entry["generation"] for entry in classifier.history_] == [0, 1, 2, 3, 4]


def test_best_fitness_never_decreases(classifier):
    best_fitnesses = [entry["best_fitness"] for entry in classifier.history_]
    assert best_fitnesses == sorted(best_fitnesses)


def test_best_score_is_the_maximum_over_trials(classifier):
    assert classifier.best_score_ == max(trial["fitness"] for trial in classifier.trials_)
    assert classifier.best_score_ == classifier.history_[-1]["best_fitness"]


def test_forest_has_tree_count_of_best_genome(classifier):
    assert len(classifier.forest_.trees.roots) == classifier.best_params_["trees"]


def test_cost_breaks_fitness_ties():
    separable = X_TRAIN + 50 * Y_TRAIN[:, None]
    classifier = GeneticForestClassifier(random_state=0).fit(separable, Y_TRAIN)
    assert classifier.best_params_["trees"] < 10


def test_result_does_not_depend_on_thread_count(classifier):
    parallel = clone(classifier).set_params(n_jobs=2).fit(X_TRAIN, Y_TRAIN)
    assert parallel.trials_ == classifier.trials_
    assert np.array_equal(parallel.predict_proba(X_TEST), classifier.predict_proba(X_TEST))


def test_benign_class_is_identified_by_name(named_label_classifier):
    scores = named_label_classifier.out_of_fold_scores_
    assert scores[NAMED_LABELS == "normal"].mean() < 0.5 < scores[NAMED_LABELS == "dos"].mean()


def test_predict_returns_original_labels_when_benign_is_not_first(named_label_classifier):
    assert np.mean(named_label_classifier.predict(X_TRAIN) == NAMED_LABELS) > 0.85


def test_out_of_fold_accuracy_matches_sklearn_refit(pool, genome, sklearn_accuracy):
    leaves = pool.find_leaves(slice(None), n_trees=30)
    probabilities, _ = pool.predict_out_of_fold(genome, leaves, pool.get_node_probabilities(3))
    accuracy = np.mean(probabilities.argmax(axis=1) == Y_TRAIN)
    assert accuracy == pytest.approx(sklearn_accuracy, abs=0.035)


def test_pruned_forest_accuracy_matches_sklearn_refit(pool, genome, sklearn_accuracy):
    accuracy = np.mean(pool.build_forest(genome).predict(X_TEST) == Y_TEST)
    assert accuracy == pytest.approx(sklearn_accuracy, abs=0.035)


def test_ungrouped_duplicates_leak_across_folds():
    training_matrix = TrainingMatrix.from_observed(
        X_TRAIN[DUPLICATED_ROWS], RANDOM_LABELS[DUPLICATED_ROWS]
    )
    assert compute_accuracy_on_random_labels(training_matrix) > 0.9


def test_grouped_duplicates_stay_in_one_fold():
    groups = RowGroups(DUPLICATED_ROWS, DUPLICATED_ROWS)
    training_matrix = TrainingMatrix.from_observed(
        X_TRAIN[DUPLICATED_ROWS], RANDOM_LABELS[DUPLICATED_ROWS], groups
    )
    assert compute_accuracy_on_random_labels(training_matrix) < 0.6


def test_derived_rows_stay_in_fold_of_parent():
    observed = TrainingMatrix.from_observed(X_TRAIN[ROWS], RANDOM_LABELS)
    training_matrix = observed.append_derived_rows(X_TRAIN[ROWS], RANDOM_LABELS, parents=ROWS)
    assert compute_accuracy_on_random_labels(training_matrix) < 0.6


def test_split_is_precise_when_distinct_values_exceed_16_bit_ranks():
    column = np.random.default_rng(0).random((80_000, 1), np.float32)
    training_matrix = TrainingMatrix.from_observed(column, (column[:, 0] > 0.3).astype(int))
    pool = TreePool(training_matrix, n_trees=3, n_folds=2, seed=0, n_jobs=-1)
    forest = pool.build_forest(Genome(3, 2))
    assert forest.predict([[0.0], [0.299], [0.301], [1.0]]).tolist() == [0, 0, 1, 1]
