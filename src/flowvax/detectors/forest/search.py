"""Forest fitting with a genetic hyperparameter search: NSGA-II over fitness and prediction cost."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
lazy from pymoo.algorithms.moo.nsga2 import NSGA2
lazy from pymoo.core.problem import Problem
lazy from pymoo.operators.crossover.sbx import SBX
lazy from pymoo.operators.mutation.pm import PM
lazy from pymoo.operators.repair.rounding import RoundingRepair

from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.detectors.forest.genome import GenerationSummary, Genome, SearchRecord, Trial
from flowvax.detectors.forest.pool import TreePool
from flowvax.detectors.metrics import compute_conformal_threshold
from flowvax.detectors.training_matrix import BENIGN, TrainingMatrix, compute_attack_score
from flowvax.threads import make_row_slices, map_in_threads

logger = logging.getLogger("flowvax")

type Fitness = Literal["recall", "accuracy"]
type Objective = Callable[[Genome], tuple[float, float]]  # returns the fitness and the cost

_MAX_BENIGN_VALIDATION_ROWS = 30_000
_MAX_VALIDATION_ROWS_PER_FAMILY = 10_000
_ROWS_PER_BLOCK = 200_000
# A family of this size has half the weight of a large one, so single rows cannot drive the search.
_HALF_WEIGHT_FAMILY_SIZE = 30
_MIN_SEARCH_DEPTH = 6
_SMALL_GENOME = Genome(trees=48, min_split=2)
_LARGE_LEAF_GENOME = Genome(trees=24, min_split=16)


@dataclass(frozen=True)
class ForestSearchConfig:
    """See `GeneticForestClassifier`. Ranges are inclusive, and `fixed_genome` skips the search."""

    false_alarms: float = 0.001
    fitness: Fitness = "recall"
    population: int = 16
    generations: int = 8
    tree_count_range: tuple[int, int] = (1, 100)
    min_split_range: tuple[int, int] = (2, 50)
    search_depth: bool = False
    n_folds: int = 3
    fixed_genome: Genome | None = None


@dataclass(frozen=True)
class ForestFitResult:
    """The forest, each observed row's out-of-fold attack score, and the search if there was one."""

    forest: CompiledForest
    out_of_fold_scores: NDArray[np.float64]
    search_record: SearchRecord | None


def evolve_forest(
    training_matrix: TrainingMatrix, config: ForestSearchConfig, seed: int, n_jobs: int | None = -1
) -> ForestFitResult:
    """Fit a forest with the best genome that the search finds, or with `config.fixed_genome`."""
    genome = config.fixed_genome
    max_trees = config.tree_count_range[1] if genome is None else genome.trees
    pool = TreePool(training_matrix, max_trees, config.n_folds, seed, n_jobs)
    search_record = None
    if genome is None:
        search_record = _run_search(pool, config, seed, n_jobs)
        genome = search_record.best.genome
    logger.info("Scoring rows out of fold")
    benign_probabilities = _predict_observed_rows(pool, genome, n_classes=1)[:, BENIGN]
    return ForestFitResult(
        forest=pool.build_forest(genome),
        out_of_fold_scores=compute_attack_score(benign_probabilities),
        search_record=search_record,
    )


def fit_small_forest(training_matrix: TrainingMatrix, seed: int = 0) -> ForestFitResult:
    """Fit a small forest without a search. It is meant for evaluating data, not for detection."""
    return evolve_forest(training_matrix, ForestSearchConfig(fixed_genome=_SMALL_GENOME), seed)


def predict_out_of_fold_probabilities(training_matrix: TrainingMatrix, seed: int) -> NDArray:
    """Return each observed row's class probabilities, from leaves that average out label errors."""
    n_folds = 2
    n_jobs = -1
    pool = TreePool(training_matrix, _LARGE_LEAF_GENOME.trees, n_folds, seed, n_jobs)
    return _predict_observed_rows(pool, _LARGE_LEAF_GENOME, training_matrix.n_classes)


def _predict_observed_rows(pool: TreePool, genome: Genome, n_classes: int) -> NDArray:
    """Return out-of-fold probabilities of the first `n_classes` classes."""
    node_probabilities = pool.get_node_probabilities(n_classes)

    def predict_block(block: slice) -> NDArray:
        leaves = pool.find_leaves(block, genome.trees)
        probabilities, _ = pool.predict_out_of_fold(genome, leaves, node_probabilities)
        return probabilities

    blocks = make_row_slices(pool.training_matrix.n_observed, _ROWS_PER_BLOCK)
    return np.concatenate([predict_block(block) for block in blocks])


def _sample_validation_rows(training_matrix: TrainingMatrix, seed: int) -> tuple[NDArray, NDArray]:
    """Return sorted observed rows, repeated by count and capped per class, and the class sizes."""
    rng = np.random.default_rng(seed)
    n_observed = training_matrix.n_observed
    all_rows = np.repeat(np.arange(n_observed), training_matrix.counts[:n_observed])
    y = training_matrix.y[all_rows]
    class_sizes = np.bincount(y)
    samples = []
    for class_index in np.flatnonzero(class_sizes):
        rows = all_rows[y == class_index]
        is_benign = class_index == BENIGN
        max_rows = _MAX_BENIGN_VALIDATION_ROWS if is_benign else _MAX_VALIDATION_ROWS_PER_FAMILY
        if len(rows) > max_rows:
            rows = rng.choice(rows, max_rows, replace=False)
        samples.append(rows)
    return np.sort(np.concatenate(samples)), class_sizes


def _create_objective(pool: TreePool, config: ForestSearchConfig, seed: int) -> Objective:
    """Return a function that evaluates a genome out of fold on a sample of the observed rows."""
    training_matrix = pool.training_matrix
    rows, class_sizes = _sample_validation_rows(training_matrix, seed)
    y = training_matrix.y[rows]
    leaves = pool.find_leaves(rows, config.tree_count_range[1])
    class_sample_sizes = np.bincount(y)[y]
    # Recall at a budget needs both benign rows and attacks. Without them, fall back to accuracy.
    is_recall = config.fitness == "recall" and 0 < class_sizes[BENIGN] < class_sizes.sum()
    if is_recall:
        node_probabilities = pool.get_node_probabilities(1)
        weights = (y != BENIGN) / (class_sample_sizes + _HALF_WEIGHT_FAMILY_SIZE)
    else:
        node_probabilities = pool.get_node_probabilities(training_matrix.n_classes)
        weights = class_sizes[y] / class_sample_sizes

    def evaluate_genome(genome: Genome) -> tuple[float, float]:
        probabilities, cost = pool.predict_out_of_fold(genome, leaves, node_probabilities)
        if is_recall:
            scores = compute_attack_score(probabilities[:, BENIGN])
            threshold = compute_conformal_threshold(scores[y == BENIGN], config.false_alarms)
            is_correct = scores > threshold
        else:
            is_correct = probabilities.argmax(axis=1) == y
        return float(np.average(is_correct, weights=weights)), cost

    return evaluate_genome


def _create_optimizer(config: ForestSearchConfig, max_depth: int, seed: int) -> NSGA2:
    """Set up NSGA-II over integer vectors whose genes are the fields of `Genome`, in order."""
    gene_ranges = [config.tree_count_range, config.min_split_range]
    if config.search_depth:
        gene_ranges.append((min(_MIN_SEARCH_DEPTH, max_depth), max_depth))
    low, high = np.array(gene_ranges).T
    rng = np.random.default_rng(seed)
    initial_population = rng.integers(low, high + 1, (config.population, len(low)))
    # Include the largest unpruned forest, so that the result is at least as fit as that default.
    initial_population[0] = high
    initial_population[0, 1] = config.min_split_range[0]
    optimizer = NSGA2(
        pop_size=config.population,
        sampling=initial_population,
        crossover=SBX(eta=3, vtype=float, repair=RoundingRepair()),
        mutation=PM(eta=3, vtype=float, repair=RoundingRepair()),
    )
    problem = Problem(n_var=len(low), n_obj=2, xl=low, xu=high, vtype=int)
    optimizer.setup(problem, termination=("n_gen", config.generations + 1), seed=seed)
    return optimizer


def _run_search(
    pool: TreePool, config: ForestSearchConfig, seed: int, n_jobs: int | None
) -> SearchRecord:
    evaluate_genome = _create_objective(pool, config, seed)
    optimizer = _create_optimizer(config, pool.max_depth, seed)
    trials: dict[Genome, Trial] = {}
    history = []
    for generation in range(config.generations + 1):
        logger.info("Searching: generation %d of %d", generation, config.generations)
        offspring = optimizer.ask()
        if offspring is None:  # a small search space can run out of new genomes
            break
        genomes = [Genome(*map(int, genes)) for genes in offspring.get("X")]
        new_genomes = [genome for genome in dict.fromkeys(genomes) if genome not in trials]
        evaluations = map_in_threads(evaluate_genome, new_genomes, n_jobs)
        for genome, (fitness, cost) in zip(new_genomes, evaluations, strict=True):
            trials[genome] = Trial(generation, genome, fitness, cost)
        offspring.set("F", np.array([_get_losses(trials[genome]) for genome in genomes]))
        optimizer.tell(infills=offspring)
        negated_fitnesses, costs = optimizer.pop.get("F").T
        history.append(
            GenerationSummary(
                generation=generation,
                best_fitness=float(-negated_fitnesses.min()),
                mean_fitness=float(-negated_fitnesses.mean()),
                lowest_cost=float(costs.min()),
            )
        )
    best_trial = min(trials.values(), key=_get_losses)
    return SearchRecord(best_trial, tuple(history), tuple(trials.values()))


def _get_losses(trial: Trial) -> tuple[float, float]:
    """Return the two objectives in the form that is minimized."""
    return -trial.fitness, trial.cost
