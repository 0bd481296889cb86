"""Aziz et al. 2012: immune detectors evolved by a genetic algorithm, on NSL-KDD."""

from collections.abc import Iterator
from copy import copy, replace
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score

import flowvax
from flowvax.papers.baselines import ROW_LIMIT_NOTE, fit_baseline
from flowvax.papers.discovery import get_attack_mask, get_common_features
from flowvax.papers.execution import run_jobs
from flowvax.papers.kdd import find_kdd_sources
from flowvax.papers.preprocessing import encode_ordinal, scale_min_max, subsample_rows
from flowvax.papers.results import (
    DataSource,
    ExperimentOutput,
    ResultAccumulator,
    TableRow,
    compute_rate,
)

MINKOWSKI_P_BY_DISTANCE = {"Minkowski": 0.5, "Euclidean": 2.0}
PUBLISHED_FEATURES = (
    "dst_host_same_srv_rate",
    "dst_host_same_src_port_rate",
    "srv_serror_rate",
    "srv_diff_host_rate",
    "dst_host_srv_rerror_rate",
    "dst_host_srv_diff_host_rate",
)
GRID_ACCURACY_TOPIC = "Mean accuracy over the grid"
BASELINE_ACCURACY_TOPIC = "Baselines' accuracy"

_PUBLISHED_GRID_ACCURACY = {"Minkowski": 0.8174, "Euclidean": 0.7744}
_PUBLISHED_SELECTION_ACCURACY = 0.913
# The paper's fitness function contradicts its detection rule, so each interpretation is run.
# The values are keywords of `ImmuneDetector.paper`.
_INTERPRETATIONS: dict[str, dict[str, Any]] = {
    "no evolution": {"generations": 0},
    "self prototypes": {},
    "non-self boxes": {"reading": "nonself"},
    "coverage fitness": {"fitness": "coverage", "generations": 8},
}
_BASELINE_NAMES = (
    "decision tree",
    "naive Bayes",
    "naive Bayes tree",
    "default forest",
    "random tree",
    "MLP",
    "SVM",
)
_FOLD_COUNT = 10
_MIN_ROWS_PER_CLASS = 2 * _FOLD_COUNT
_MAX_VALIDATION_ROWS = 3_000


@dataclass(frozen=True)
class AzizConfig:
    """The size of the experiments. The first four attributes are the axes of the grid.

    Attributes
    ----------
    population_sizes
        The numbers of detectors.
    generation_counts
        The numbers of generations.
    variabilities
        The values of `ImmuneDetector`'s `variability`.
    thresholds
        The distance thresholds.
    selection_row_count
        The number of class-balanced rows for feature selection.
    max_selected_features
        The number of steps of forward selection.
    limit_baseline_rows
        Whether slow baselines fit a subsample.
    """

    population_sizes: tuple[int, ...] = (200, 400, 600)
    generation_counts: tuple[int, ...] = (200, 500, 1000, 2000)
    variabilities: tuple[float, ...] = (0.05, 0.1, 0.15, 0.2)
    thresholds: tuple[float, ...] = (0.2, 0.4, 0.6, 0.8)
    selection_row_count: int = 2_000
    max_selected_features: int = 6
    limit_baseline_rows: bool = True


CONFIG_BY_EFFORT = {
    "quick": AzizConfig(
        population_sizes=(100, 200),
        generation_counts=(10, 50),
        variabilities=(0.05, 0.2),
        selection_row_count=400,
        max_selected_features=2,
    ),
    "standard": AzizConfig(),
    "full": AzizConfig(limit_baseline_rows=False),
}


@dataclass(frozen=True)
class _Split:
    """The training or test rows.

    Attributes
    ----------
    table
        All feature columns.
    rate_names
        The names of the 15 rate features that the paper uses.
    rates
        Those features, of shape (n_rows, 15).
    is_attack
        The labels, of shape (n_rows,).
    """

    table: pl.DataFrame
    rate_names: list[str]
    rates: NDArray
    is_attack: NDArray[np.bool_]

    @classmethod
    def from_rows(cls, rows: pl.DataFrame, features: list[str]) -> _Split:
        rate_names = [name for name in features if name.endswith("_rate")]
        rates = encode_ordinal(rows[rate_names], reference=rows)
        return cls(rows[features], rate_names, rates, get_attack_mask(rows))


def run_experiments(directory: Path, seeds: list[int], config: AzizConfig) -> ExperimentOutput:
    """Run the detector grid, the baselines, forward selection and the concept lattice."""
    training_source, test_source = find_kdd_sources(directory, "nsl-kdd")
    training, test = _load_splits(directory, training_source, test_source)

    accumulator = ResultAccumulator()
    grid = _run_grid(training, test, seeds, config)
    _add_grid_results(accumulator, grid)
    _run_baselines(accumulator, training, test, seeds, config)
    selection_steps = []
    for seed in seeds:
        selection_steps += _run_selection(accumulator, training, test, seed, config)

    indices = _sample_balanced_indices(training.is_attack, config.selection_row_count, seeds[0])
    lattice = flowvax.ConceptLattice().fit(
        training.table[indices, PUBLISHED_FEATURES], training.is_attack[indices]
    )
    rules = pl.DataFrame(
        [(str(rule), rule.support, rule.confidence) for rule in lattice.rules()],
        schema={"rule": pl.String, "support": pl.Float64, "confidence": pl.Float64},
        orient="row",
    )
    return ExperimentOutput(
        sources=[training_source, test_source],
        results=accumulator.get_results(),
        tables={"grid": grid, "selection": pl.DataFrame(selection_steps), "rules": rules},
        notes=_build_notes(config),
        drawings={"lattice": lattice.to_svg()},
    )


def _load_splits(
    directory: Path, training_source: DataSource, test_source: DataSource
) -> tuple[_Split, _Split]:
    (training_file,) = training_source.files
    (test_file,) = test_source.files
    features = get_common_features(training_file, test_file)
    for name in PUBLISHED_FEATURES:
        if name not in features:
            raise flowvax.InputError(f"{directory}: the NSL-KDD files have no column {name!r}")
    # The 20% file that the paper uses is a prefix of KDDTrain+, so either file gives its rows.
    training_rows = training_file.read_rows().head(training_source.published_row_count)
    training = _Split.from_rows(training_rows, features)
    attack_count = int(training.is_attack.sum())
    benign_count = len(training.is_attack) - attack_count
    if min(attack_count, benign_count) < _MIN_ROWS_PER_CLASS:
        raise flowvax.InputError(
            f"{training_file.name}: needs at least {_MIN_ROWS_PER_CLASS} rows of each class, "
            f"got {benign_count} benign rows and {attack_count} attacks"
        )
    return training, _Split.from_rows(test_file.read_rows(), features)


class _GridEvaluator:
    """Fits detectors on the benign training rows, and measures them at every threshold.

    The validation rows are a sample of the training file. They serve to choose the best grid
    point without looking at the test file.
    """

    def __init__(
        self, training: _Split, test: _Split, thresholds: tuple[float, ...], seed: int
    ) -> None:
        all_indices = np.arange(len(training.is_attack))
        validation_indices = subsample_rows(all_indices, _MAX_VALIDATION_ROWS, seed)
        self._thresholds = thresholds
        self._X_benign = training.rates[~training.is_attack]
        self._y_test = test.is_attack
        self._y_validation = training.is_attack[validation_indices]
        # Many rows have equal rates, so each distinct row is scored once.
        self._X_distinct, self._inverse_indices = np.unique(
            np.vstack([test.rates, training.rates[validation_indices]]), axis=0, return_inverse=True
        )

    def evaluate_point(
        self, interpretation: str, seed: int, options: dict[str, Any]
    ) -> list[TableRow]:
        """Return a row for each distance and threshold, for the detector with these `options`."""
        rows = []
        for distance, detector in self._fit_detectors(seed, options):
            keys = {
                "reading": interpretation,
                "distance": distance,
                "seed": seed,
                "population": detector.n_detectors,
                "generations": detector.generations,
                "variability": options.get("variability"),
            }
            rows += [keys | metrics for metrics in self._measure_thresholds(detector)]
        return rows

    def _fit_detectors(
        self, seed: int, options: dict[str, Any]
    ) -> Iterator[tuple[str, flowvax.ImmuneDetector]]:
        detector = None
        for distance, p in MINKOWSKI_P_BY_DISTANCE.items():
            if detector is None or detector.fitness == "coverage":
                detector = flowvax.ImmuneDetector.paper(p=p, random_state=seed, **options)
                detector.fit(self._X_benign)
            else:  # the paper's fitness does not use the distance, so one fit serves both
                detector = copy(detector)
                population: Any = detector.detectors_
                detector.detectors_ = replace(population, p=p)
            yield distance, detector

    def _measure_thresholds(self, detector: flowvax.ImmuneDetector) -> Iterator[TableRow]:
        is_attack = self._y_test
        scores = -detector.score_samples(self._X_distinct)[self._inverse_indices]
        test_scores, validation_scores = np.split(scores, [len(is_attack)])
        roc_auc = roc_auc_score(is_attack, test_scores)
        for threshold in self._thresholds:
            # A self prototype alerts on distant rows, and a non-self box on close rows.
            score_threshold = threshold if detector.reading == "self" else -threshold
            is_alert = test_scores > score_threshold
            is_validation_alert = validation_scores > score_threshold
            yield {
                "threshold": threshold,
                "accuracy": compute_rate(is_alert == is_attack),
                "true positives": compute_rate(is_alert[is_attack]),
                "false negatives": compute_rate(~is_alert[is_attack]),
                "true negatives": compute_rate(~is_alert[~is_attack]),
                "false positives": compute_rate(is_alert[~is_attack]),
                "ROC area": roc_auc,
                "training accuracy": compute_rate(is_validation_alert == self._y_validation),
            }


def _run_grid(training: _Split, test: _Split, seeds: list[int], config: AzizConfig) -> pl.DataFrame:
    evaluator = _GridEvaluator(training, test, config.thresholds, seeds[0])
    jobs = list(_iter_grid_points(seeds, config))
    outputs = run_jobs("Evolving detectors", evaluator.evaluate_point, jobs)
    return pl.DataFrame([row for rows in outputs for row in rows], infer_schema_length=None)


def _iter_grid_points(
    seeds: list[int], config: AzizConfig
) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Yield the arguments of `_GridEvaluator.evaluate_point`."""
    for interpretation, seed, population_size in product(
        _INTERPRETATIONS, seeds, config.population_sizes
    ):
        options = {"n_detectors": population_size, **_INTERPRETATIONS[interpretation]}
        # The interpretations with a fixed number of generations do not use the variability.
        if "generations" in options:
            yield interpretation, seed, options
            continue
        for generations, variability in product(config.generation_counts, config.variabilities):
            evolution_options = {"generations": generations, "variability": variability}
            yield interpretation, seed, options | evolution_options


def _add_grid_results(accumulator: ResultAccumulator, grid: pl.DataFrame) -> None:
    for (interpretation, distance, _), rows in grid.group_by(
        "reading", "distance", "seed", maintain_order=True
    ):
        measure = f"{distance}, {interpretation}"
        means = rows.mean().row(0, named=True)
        accumulator.add_values(
            GRID_ACCURACY_TOPIC,
            measure,
            ours=means["accuracy"],
            paper=_PUBLISHED_GRID_ACCURACY[distance],
        )
        accumulator.add_values("Mean ROC area", measure, ours=means["ROC area"])
        # Choosing the best grid point by its test accuracy is this paper's only leak.
        test_accuracy = rows["accuracy"].to_numpy()
        accumulator.add_values(
            "Accuracy of the best setting",
            measure,
            ours=test_accuracy.max(),
            leak_free=test_accuracy[rows["training accuracy"].to_numpy().argmax()],
        )


def _run_baselines(
    accumulator: ResultAccumulator,
    training: _Split,
    test: _Split,
    seeds: list[int],
    config: AzizConfig,
) -> None:
    X, X_test = scale_min_max(training.table, test.table)

    def measure_accuracy(name: str, seed: int) -> float:
        model = fit_baseline(name, X, training.is_attack, seed, config.limit_baseline_rows)
        return model.score(X_test, test.is_attack)

    jobs = list(product(_BASELINE_NAMES, seeds))
    accuracies = run_jobs("Fitting baselines", measure_accuracy, jobs)
    for (name, _), accuracy in zip(jobs, accuracies, strict=True):
        accumulator.add_values(BASELINE_ACCURACY_TOPIC, name, ours=accuracy)


def _run_selection(
    accumulator: ResultAccumulator, training: _Split, test: _Split, seed: int, config: AzizConfig
) -> list[TableRow]:
    """Run forward selection, add its results to `accumulator`, and return its steps."""
    indices = _sample_balanced_indices(training.is_attack, config.selection_row_count, seed)
    X = training.rates[indices]
    y = training.is_attack[indices]
    selector = flowvax.ForwardSelector(max_features=config.max_selected_features, random_state=seed)
    selector.fit(X, y)
    selected_names = [training.rate_names[index] for index in selector.selected_]
    tree = flowvax.NaiveBayesTree().fit(selector.transform(X), y)
    add_values = partial(accumulator.add_values, "Forward selection")

    # The leak-free accuracy is measured on training rows that selection did not see.
    is_correct = tree.predict(selector.transform(training.rates)) == training.is_attack
    held_out = np.delete(np.arange(len(is_correct)), indices)
    held_out = held_out[_sample_balanced_indices(training.is_attack[held_out], len(held_out), seed)]
    add_values(
        "accuracy with our features",
        ours=selector.scores_[-1],
        leak_free=compute_rate(is_correct[held_out]),
        paper=_PUBLISHED_SELECTION_ACCURACY,
    )

    X_published = X[:, [training.rate_names.index(name) for name in PUBLISHED_FEATURES]]
    folds = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=seed)
    add_values(
        "accuracy with the paper's six",
        ours=cross_val_score(flowvax.NaiveBayesTree(), X_published, y, cv=folds).mean(),
        paper=_PUBLISHED_SELECTION_ACCURACY,
    )
    add_values(
        "share of its six that we chose",
        ours=compute_rate(np.isin(PUBLISHED_FEATURES, selected_names)),
    )
    add_values(
        "accuracy on the test file", ours=tree.score(selector.transform(test.rates), test.is_attack)
    )
    return [
        {"seed": seed, "step": step, "feature": name, "accuracy": score}
        for step, (name, score) in enumerate(zip(selected_names, selector.scores_, strict=True), 1)
    ]


def _sample_balanced_indices(is_attack: NDArray, max_count: int, seed: int) -> NDArray:
    """Return at most `max_count` indices, of equally many attacks and benign rows."""
    attack_indices = np.flatnonzero(is_attack)
    benign_indices = np.flatnonzero(~is_attack)
    class_size = min(max_count // 2, len(attack_indices), len(benign_indices))
    return np.concatenate(
        [subsample_rows(indices, class_size, seed) for indices in (attack_indices, benign_indices)]
    )


def _build_notes(config: AzizConfig) -> list[str]:
    notes = [
        "The paper's fitness pushes detectors away from normal rows, yet it detects by taking them "
        "as examples of normal. So each reading is shown. Its text charges the penalty for "
        "anomalies, of which training has none; then no child is fitter than its parent, which is "
        "the control with no evolution.",
        "The grid's values, the fitness equation and the 15 rate features are our reading of the "
        "paper, whose tables and equations we did not have.",
        "The paper quotes its baselines from Tavallaee et al., who used Weka. Ours are "
        "scikit-learn's nearest, on all features; the decision tree stands for J48.",
    ]
    if config.limit_baseline_rows:
        notes.append(ROW_LIMIT_NOTE)
    return notes
