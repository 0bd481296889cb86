"""Assiri 2021: a random forest tuned by a genetic algorithm, on KDD99 and UNSW-NB15."""

from collections.abc import Iterable
from copy import replace
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import confusion_matrix, precision_score

import flowvax
from flowvax.papers import unsw
from flowvax.papers.baselines import ROW_LIMIT_NOTE, fit_baseline
from flowvax.papers.discovery import (
    CLASS_NAME,
    IS_ATTACK,
    MissingDataError,
    format_missing_data,
    get_attack_mask,
    get_common_features,
)
from flowvax.papers.execution import run_jobs
from flowvax.papers.kdd import find_kdd_sources
from flowvax.papers.preprocessing import scale_min_max, split_stratified, subsample_rows
from flowvax.papers.results import (
    LEAK_FREE_PROTOCOL,
    PAPER_PROTOCOL,
    DataSource,
    ExperimentOutput,
    ResultAccumulator,
    TableRow,
    compute_rate,
)

PUBLISHED_FOREST = "the paper's forest"
SEARCHED_FOREST = "our search's forest"
CONFUSION_CELLS = ("tn", "fp", "fn", "tp")

_BASELINE_NAMES = ("default forest", "decision tree", "naive Bayes", "logistic regression", "SVM")


@dataclass(frozen=True)
class AssiriConfig:
    """The size of the experiments. The paper gives no settings for its genetic search.

    Attributes
    ----------
    population_size
        The number of genomes in each generation.
    generation_count
        The number of generations.
    max_trees
        The upper bound of the search over the number of trees.
    max_training_rows
        The maximum number of training rows of each data set.
    """

    population_size: int = 16
    generation_count: int = 8
    max_trees: int = 50
    max_training_rows: int | None = 200_000


CONFIG_BY_EFFORT = {
    "quick": AssiriConfig(
        population_size=4, generation_count=1, max_trees=8, max_training_rows=5_000
    ),
    "standard": AssiriConfig(),
    "full": AssiriConfig(max_training_rows=None),
}


@dataclass(frozen=True)
class _PublishedForest:
    """The hyperparameters that the paper's search chose, and the scores that it reports."""

    tree_count: int
    min_samples_split: int
    accuracy: float | None
    precision: float | None


_KDD99_FOREST = _PublishedForest(tree_count=2, min_samples_split=17, accuracy=0.972, precision=0.97)
_UNSW_FOREST = _PublishedForest(tree_count=2, min_samples_split=4, accuracy=0.867, precision=0.87)


@dataclass(frozen=True)
class _Task:
    """One data set, split for training and testing.

    Attributes
    ----------
    training_rows
        The feature columns and "is_attack".
    test_rows
        The output of `_count_distinct_rows`.
    paper_weight
        How often each test row counts under the paper's protocol.
    """

    name: str
    published: _PublishedForest
    features: list[str]
    training_rows: pl.DataFrame
    test_rows: pl.DataFrame
    paper_weight: pl.Expr
    sources: list[DataSource]
    notes: list[str]


@dataclass(frozen=True)
class _TestSet:
    """The labels of the distinct test rows, and their weights. All have shape (n_test_rows,).

    Attributes
    ----------
    file_weights
        The number of occurrences in the test file.
    paper_weights
        The weights under the paper's protocol.
    is_unseen
        Whether a row is absent from training; the weights of the leak-free protocol.
    """

    is_attack: NDArray[np.bool_]
    file_weights: NDArray
    paper_weights: NDArray
    is_unseen: NDArray[np.bool_]

    @property
    def differs_from_file(self) -> bool:
        return not np.array_equal(self.paper_weights, self.file_weights)


class _FitOutput(TypedDict):
    predictions: pl.DataFrame  # the column "is_alert"
    search: dict[str, Any] | None  # the best genome, its score and the history of a search


def run_experiments(directory: Path, seeds: list[int], config: AssiriConfig) -> ExperimentOutput:
    """Compare the paper's forest, our search and the baselines on each available data set."""
    tasks = []
    notes = []
    for load_task in (_load_kdd99_task, partial(_load_unsw_task, seed=seeds[0])):
        try:
            task = load_task(directory)
        except MissingDataError as error:  # either data set alone is enough
            notes.append(str(error))
        else:
            tasks.append(task)
            notes += task.notes
    if not tasks:
        raise MissingDataError("\n".join(notes))

    accumulator = ResultAccumulator()
    task_tables = [_run_task(accumulator, task, seeds, config) for task in tasks]
    return ExperimentOutput(
        sources=[source for task in tasks for source in task.sources],
        results=accumulator.get_results(),
        tables={
            name: pl.concat([tables[name] for tables in task_tables]) for name in task_tables[0]
        },
        notes=[*notes, *_build_notes(tasks, config)],
    )


def _load_kdd99_task(directory: Path) -> _Task:
    training_source, test_source = find_kdd_sources(directory, "kdd99")
    (training_file,) = training_source.files
    (test_file,) = test_source.files
    features = get_common_features(training_file, test_file)
    training_rows = _count_distinct_rows(training_file.read_batches(), features)
    test_rows = _count_distinct_rows(test_file.read_batches(), features)
    is_trained_class = pl.col("class_name").is_in(list(training_file.class_counts))
    kept_count = test_rows.filter(is_trained_class).height
    note = (
        "The paper's KDD99 split, of 145,586 and 73,269 rows, is what remains without duplicates "
        "and without the test rows of attack types that training lacks. It does not say so. Here "
        f"that leaves {training_rows.height:,} and {kept_count:,} rows, and removes "
        f"{test_rows.height - kept_count:,} rows of new attacks."
    )
    return _Task(
        name="KDD99",
        published=_KDD99_FOREST,
        features=features,
        training_rows=training_rows,
        test_rows=test_rows,
        paper_weight=is_trained_class,
        sources=[training_source, test_source],
        notes=[note],
    )


def _load_unsw_task(directory: Path, seed: int) -> _Task:
    files = unsw.find_unsw_files(directory)
    features = get_common_features(*files.values())
    notes = []
    if files.keys() == unsw.PUBLISHED_ROW_COUNTS.keys():
        name = "UNSW-NB15"
        published = _UNSW_FOREST
        sources = [
            DataSource(f"UNSW-NB15's {split} file", [files[split]], row_count)
            for split, row_count in unsw.PUBLISHED_ROW_COUNTS.items()
        ]
        training_rows = files["training"].read_rows()
        test_rows = files["test"].read_rows()
    else:
        name = "UNSW-NB15, one file split"
        published = replace(_UNSW_FOREST, accuracy=None, precision=None)
        (file,) = files.values()
        published_row_count = sum(unsw.PUBLISHED_ROW_COUNTS.values())
        sources = [DataSource("UNSW-NB15's two files", [file], published_row_count)]
        rows = file.read_rows()
        test_fraction = unsw.PUBLISHED_ROW_COUNTS["test"] / published_row_count
        is_benign = ~get_attack_mask(rows)
        training_indices, test_indices = split_stratified(is_benign, test_fraction, seed)
        training_rows = rows[training_indices]
        test_rows = rows[test_indices]
        notes.append(
            "UNSW-NB15's official split needs both of its files, so the one that is here was split "
            "at random. That is easier, and cannot be compared with the paper's 86.7%. "
            + format_missing_data(directory, "second file", "unsw-nb15")
        )
    return _Task(
        name=name,
        published=published,
        features=features,
        training_rows=training_rows.with_columns(is_attack=IS_ATTACK),
        test_rows=_count_distinct_rows([test_rows], features),
        paper_weight=pl.col("occurrences"),
        sources=sources,
        notes=notes,
    )


def _count_distinct_rows(batches: Iterable[pl.DataFrame], features: list[str]) -> pl.DataFrame:
    """Return the distinct rows of `features`, "class_name" and "is_attack", with "occurrences"."""
    keys = [*features, "class_name", "is_attack"]
    batch_counts = pl.concat(
        batch.with_columns(CLASS_NAME, is_attack=IS_ATTACK)
        .group_by(keys, maintain_order=True)
        .len("occurrences")
        for batch in batches
    )
    return batch_counts.group_by(keys, maintain_order=True).sum()


def _run_task(
    accumulator: ResultAccumulator, task: _Task, seeds: list[int], config: AssiriConfig
) -> dict[str, pl.DataFrame]:
    """Fit every model with every seed, add the results to `accumulator`, and return the tables."""
    all_indices = np.arange(task.training_rows.height)
    training_rows = task.training_rows[
        subsample_rows(all_indices, config.max_training_rows, seeds[0])
    ]
    X, X_test = scale_min_max(training_rows[task.features], task.test_rows[task.features])
    y = training_rows["is_attack"].to_numpy()
    test_set = _build_test_set(task, training_rows)
    published = task.published

    def fit_model(model_name: str, seed: int) -> _FitOutput:
        search = None
        if model_name == PUBLISHED_FOREST:
            model = RandomForestClassifier(
                published.tree_count,
                min_samples_split=published.min_samples_split,
                random_state=seed,
            ).fit(X, y)
        elif model_name == SEARCHED_FOREST:
            model = flowvax.GeneticForestClassifier(
                config.population_size,
                config.generation_count,
                fitness="accuracy",
                trees=(1, config.max_trees),
                random_state=seed,
            ).fit(X, y)
            search = model.best_params_ | {"score": model.best_score_, "history": model.history_}
        else:
            limit_rows = config.max_training_rows is not None
            model = fit_baseline(model_name, X, y, seed, limit_rows)
        predictions = pl.DataFrame({"is_alert": model.predict(X_test)})
        return _FitOutput(predictions=predictions, search=search)

    jobs = list(product((PUBLISHED_FOREST, SEARCHED_FOREST, *_BASELINE_NAMES), seeds))
    outputs = run_jobs(f"Fitting on {task.name}", fit_model, jobs)
    tables: dict[str, list[TableRow]] = {"confusion": [], "genomes": [], "search": []}
    for (model_name, seed), output in zip(jobs, outputs, strict=True):
        is_alert = output["predictions"]["is_alert"].to_numpy()
        _add_results(accumulator, task, test_set, model_name, is_alert)
        keys = {"data": task.name, "seed": seed}
        for cells in _compute_confusion_matrices(test_set, is_alert):
            tables["confusion"].append(keys | {"model": model_name} | cells)
        search = output["search"]
        if search is not None:
            genome = {
                "trees": search["trees"],
                "minimum split": search["min_split"],
                "out-of-fold accuracy": search["score"],
                "paper's trees": published.tree_count,
                "paper's split": published.min_samples_split,
            }
            tables["genomes"].append(keys | genome)
            tables["search"] += [keys | generation for generation in search["history"]]
    return {name: pl.DataFrame(rows) for name, rows in tables.items()}


def _build_test_set(task: _Task, training_rows: pl.DataFrame) -> _TestSet:
    test_hashes = task.test_rows[task.features].hash_rows().to_numpy()
    training_hashes = training_rows[task.features].hash_rows().to_numpy()
    paper_weights = task.test_rows.select(task.paper_weight.cast(pl.Int64)).to_series()
    return _TestSet(
        is_attack=task.test_rows["is_attack"].to_numpy(),
        file_weights=task.test_rows["occurrences"].to_numpy(),
        paper_weights=paper_weights.to_numpy(),
        is_unseen=~np.isin(test_hashes, training_hashes),
    )


def _add_results(
    accumulator: ResultAccumulator,
    task: _Task,
    test_set: _TestSet,
    model_name: str,
    is_alert: NDArray,
) -> None:
    is_correct = is_alert == test_set.is_attack
    accumulator.add_values(
        f"{task.name}, accuracy",
        model_name,
        ours=compute_rate(is_correct, test_set.paper_weights),
        leak_free=compute_rate(is_correct[test_set.is_unseen]),
        paper=None if model_name in _BASELINE_NAMES else task.published.accuracy,
    )
    if model_name == PUBLISHED_FOREST:
        _add_published_forest_results(accumulator, task, test_set, is_alert)
    if test_set.differs_from_file:
        accumulator.add_values(
            f"{task.name}, accuracy on the whole test file",
            model_name,
            ours=compute_rate(is_correct, test_set.file_weights),
        )


def _add_published_forest_results(
    accumulator: ResultAccumulator, task: _Task, test_set: _TestSet, is_alert: NDArray
) -> None:
    topic = f"{task.name}, {PUBLISHED_FOREST}"
    is_attack = test_set.is_attack
    for protocol, weights in (
        (PAPER_PROTOCOL, test_set.paper_weights),
        (LEAK_FREE_PROTOCOL, test_set.is_unseen),
    ):
        add_value = partial(accumulator.add_protocol_value, protocol, topic)
        if weights.any():
            precision = precision_score(
                is_attack, is_alert, average="weighted", sample_weight=weights, zero_division=0
            )
            add_value("weighted precision", precision, paper=task.published.precision)
        add_value("recall", compute_rate(is_alert[is_attack], weights[is_attack]))
        add_value("false alarms", compute_rate(is_alert[~is_attack], weights[~is_attack]))
    removed_recall = compute_rate(is_alert[test_set.paper_weights == 0])
    accumulator.add_values(topic, "recall on the removed attacks", ours=removed_recall)


def _compute_confusion_matrices(test_set: _TestSet, is_alert: NDArray) -> list[TableRow]:
    weights_by_test = {"the split": test_set.paper_weights}
    if test_set.differs_from_file:
        weights_by_test["the whole test file"] = test_set.file_weights
    matrices = []
    for test_name, weights in weights_by_test.items():
        counts = confusion_matrix(test_set.is_attack, is_alert, sample_weight=weights)
        cells = dict(zip(CONFUSION_CELLS, counts.ravel().tolist(), strict=True))
        matrices.append({"test": test_name} | cells)
    return matrices


def _build_notes(tasks: list[_Task], config: AssiriConfig) -> list[str]:
    max_rows = config.max_training_rows
    notes = [
        f"{task.name}: trained on {max_rows:,} of {task.training_rows.height:,} rows."
        for task in tasks
        if max_rows is not None and task.training_rows.height > max_rows
    ]
    notes += [
        f"The paper gives no settings for its search. Ours has {config.population_size} genomes "
        f"for {config.generation_count} generations, over 1 to {config.max_trees} trees and "
        "splits of 2 to 50 rows, judged by out-of-fold accuracy on the training rows.",
        "Leak-free figures count each distinct test row once, keep every attack type, and leave "
        "out rows that are also in training.",
    ]
    if max_rows is not None:
        notes.append(ROW_LIMIT_NOTE)
    return notes
