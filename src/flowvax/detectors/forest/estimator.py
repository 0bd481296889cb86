"""The genetically tuned forest as a scikit-learn classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from flowvax.detectors import parameters
from flowvax.detectors.arrays import view_rows_as_bytes
from flowvax.detectors.forest.search import Fitness, ForestSearchConfig, evolve_forest
from flowvax.detectors.metrics import compute_conformal_threshold
from flowvax.detectors.training_matrix import BENIGN, RowGroups, TrainingMatrix
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.records import to_builtins

_CONSTRAINTS = {
    "population": parameters.require_integer(2),
    "generations": parameters.require_integer(0),
    "fitness": parameters.require_choice("recall", "accuracy"),
    "false_alarms": parameters.FALSE_ALARM_RATE,
    "trees": parameters.require_integer_range(1),
    "min_split": parameters.require_integer_range(2),
    "search_depth": parameters.BOOLEAN,
    "cv": parameters.require_integer(2, 100),
    "n_jobs": parameters.JOB_COUNT,
    "random_state": parameters.RANDOM_STATE,
}


class GeneticForestClassifier(ClassifierMixin, BaseEstimator):
    """A random forest whose hyperparameters a genetic algorithm chooses (Assiri 2021).

    The search maximizes `fitness`. Prediction cost is the second objective, and breaks ties. A
    whole search costs about `cv - 1` fits of the largest forest.

    `predict` returns the most probable class. To alert within the budget, test whether one minus
    the benign probability is above `threshold_`.

    Parameters
    ----------
    population : int
        The number of genomes in each generation.
    generations : int
        The number of generations after the initial one.
    fitness : "recall" or "accuracy"
        Out-of-fold recall at `false_alarms`, averaged over the attack classes; or out-of-fold
        accuracy, as in the paper.
    false_alarms : float
        The budget: the fraction of benign rows that may score above `threshold_`.
    benign : class label or None
        The benign class. None uses the class named normal, benign or 0, or else the first class.
    trees : (int, int)
        The inclusive range of the number of trees.
    min_split : (int, int)
        The inclusive range of the minimum number of rows needed to split a node.
    search_depth : bool
        Whether to also search the maximum depth.
    cv : int
        The number of folds. Each tree is fitted on all but one.
    n_jobs : int or None
        The number of threads. None is one, and -1 is every core. It does not affect the result.
    random_state : int, RandomState or None
        Seeds the folds, the trees and the search.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The class labels.
    best_params_ : dict
        The chosen genome: `trees`, `min_split` and `depth`.
    best_score_ : float
        Its fitness.
    history_ : list of dict
        One entry per generation, ready for a data frame or a plot.
    trials_ : list of dict
        One entry per evaluated genome.
    forest_ : CompiledForest
        The fitted forest. Its first class is the benign one.
    out_of_fold_scores_ : array of shape (n_rows,)
        Each training row's attack score from trees that were not fitted on it.
    threshold_ : float
        The attack score that meets `false_alarms`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(300, random_state=0)
    >>> forest = GeneticForestClassifier(generations=3, random_state=0).fit(X[:200], y[:200])
    >>> len(forest.history_), forest.predict_proba(X[200:]).shape
    (4, (100, 2))
    """

    def __init__(
        self,
        population: int = 16,
        generations: int = 8,
        *,
        fitness: Fitness = "recall",
        false_alarms: float = 0.01,
        benign: object = None,
        trees: tuple[int, int] = (1, 100),
        min_split: tuple[int, int] = (2, 50),
        search_depth: bool = False,
        cv: int = 3,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.population = population
        self.generations = generations
        self.fitness = fitness
        self.false_alarms = false_alarms
        self.benign = benign
        self.trees = trees
        self.min_split = min_split
        self.search_depth = search_depth
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit on `X` of shape (n_rows, n_features) and class labels `y` of shape (n_rows,).

        Rows with the same value in `groups` stay in one fold. By default, duplicate rows do.
        """
        parameters.validate_parameters(self, _CONSTRAINTS)
        matrix, labels = validate_data(self, X, y, dtype=np.float32, order="F")
        check_classification_targets(labels)
        check_consistent_length(labels, groups)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        # The search needs the benign class first. A swap is its own inverse, so the same
        # permutation restores the class order in `predict_proba`.
        benign_index = self._find_benign_index()
        self._class_permutation = np.arange(len(self.classes_))
        self._class_permutation[BENIGN] = benign_index
        self._class_permutation[benign_index] = BENIGN

        group_keys = view_rows_as_bytes(matrix) if groups is None else np.asarray(groups)
        _, group_ids = np.unique(group_keys, return_inverse=True)
        training_matrix = TrainingMatrix.from_observed(
            matrix, self._class_permutation[class_indices], RowGroups(group_ids, group_ids)
        )
        seed = parameters.draw_seed(self.random_state)
        result = evolve_forest(training_matrix, self._create_config(), seed, self.n_jobs)

        self.forest_ = result.forest
        self.out_of_fold_scores_ = result.out_of_fold_scores
        benign_scores = result.out_of_fold_scores[training_matrix.benign_indices]
        self.threshold_ = compute_conformal_threshold(benign_scores, self.false_alarms)
        record = to_builtins(result.search_record)
        self.best_params_ = record["best"]["genome"]
        self.best_score_ = record["best"]["fitness"]
        self.history_ = record["history"]
        self.trials_ = []
        for trial in record["trials"]:
            genome = trial.pop("genome")
            self.trials_.append(genome | trial)
        return self

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return probabilities of shape (n_rows, n_classes), in the order of `classes_`."""
        check_is_fitted(self)
        matrix = validate_data(self, X, dtype=np.float32, reset=False)
        return self.forest_.predict_proba(matrix)[:, self._class_permutation]

    def predict(self, X: ArrayLike) -> NDArray:
        """Return the most probable class label of each row."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def _create_config(self) -> ForestSearchConfig:
        return ForestSearchConfig(
            false_alarms=self.false_alarms,
            fitness=self.fitness,
            population=self.population,
            generations=self.generations,
            tree_count_range=self.trees,
            min_split_range=self.min_split,
            search_depth=self.search_depth,
            n_folds=self.cv,
        )

    def _find_benign_index(self) -> int:
        labels = self.classes_.tolist()
        if self.benign is not None:
            if self.benign not in labels:
                raise ValueError(f"benign must be one of the classes {labels}, got {self.benign!r}")
            return labels.index(self.benign)
        vocabulary = LabelVocabulary()
        for index, label in enumerate(labels):
            if vocabulary.parse_label(str(label)).label_class == "benign":
                return index
        return 0
