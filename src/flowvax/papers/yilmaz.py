"""Yilmaz et al. 2019: oversampling rare attacks with a GAN, on UGR'16."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score, precision_recall_fscore_support, roc_auc_score
from sklearn.neural_network import MLPClassifier

from flowvax.papers.curves import compute_curve_points
from flowvax.papers.discovery import get_attack_mask
from flowvax.papers.execution import run_jobs
from flowvax.papers.matrix_gan import MatrixGan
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
from flowvax.papers.ugr16 import FEATURE_TITLES, ROWS_PER_WEEK, AttackSample, Ugr16Data, load_ugr16

# The training conditions. The two controls are not in the paper.
UNBALANCED = "unbalanced"
GAN_BALANCED = "balanced"
REPEAT_BALANCED = "balanced by repeating"
DEFAULT_FOREST = "default forest"
CONTROL_CONDITIONS = (REPEAT_BALANCED, DEFAULT_FOREST)

_MEASURES = ("accuracy", "precision", "recall", "F1")
# The paper's values of `_MEASURES`, in percent.
_PUBLISHED_PERCENTAGES: dict[str, dict[str, tuple[float, ...]]] = {
    "blacklist": {UNBALANCED: (99.63, 0, 0, 0), GAN_BALANCED: (99.69, 99.37, 100, 99.68)},
    "anomaly-spam": {
        UNBALANCED: (99.65, 50, 17.86, 26.32),
        GAN_BALANCED: (99.79, 99.67, 99.91, 99.79),
    },
    "anomaly-sshscan": {UNBALANCED: (99.84, 0, 0, 0), GAN_BALANCED: (99.87, 99.74, 100, 99.87)},
    "dos": {UNBALANCED: (99.97, 0, 0, 0), GAN_BALANCED: (99.97, 99.97, 99.91, 99.94)},
    "nerisbotnet": {UNBALANCED: (99.20, 0, 0, 0), GAN_BALANCED: (99.79, 99.96, 99.60, 99.78)},
    "scan11": {UNBALANCED: (99.76, 66.67, 8, 14.29), GAN_BALANCED: (99.80, 99.75, 99.82, 99.78)},
    "scan44": {UNBALANCED: (99.24, 0, 0, 0), GAN_BALANCED: (99.70, 99.58, 99.80, 99.69)},
}
_IDENTITY_COLUMNS = ("src_ip", "dst_ip", "src_port")
_TEST_FRACTION = 0.4
_HISTOGRAM_BIN_COUNT = 20


@dataclass(frozen=True)
class YilmazConfig:
    """The size of the experiments. The paper gives neither layer widths nor step counts.

    Attributes
    ----------
    sweep_sizes
        The row counts of the size sweep.
    gan_steps
        The GAN's training steps.
    hidden_layer_sizes
        The MLP's layer widths.
    mlp_iterations
        The MLP's maximum number of L-BFGS iterations.
    max_rows_per_class
        The maximum number of rows of each class that the MLP fits.
    max_rows_per_file
        The approximate number of rows after which reading a file stops.
    """

    sweep_sizes: tuple[int, ...] = (10_000, 50_000, 1_000_000)
    gan_steps: int = 3_000
    hidden_layer_sizes: tuple[int, ...] = (16,) * 5
    mlp_iterations: int = 200
    max_rows_per_class: int | None = 20_000
    max_rows_per_file: int | None = 150_000_000


CONFIG_BY_EFFORT = {
    "quick": YilmazConfig(
        sweep_sizes=(10_000, 50_000),
        gan_steps=100,
        mlp_iterations=30,
        max_rows_per_class=2_000,
        max_rows_per_file=1_000_000,
    ),
    "standard": YilmazConfig(),
    "full": YilmazConfig(max_rows_per_class=None, max_rows_per_file=None),
}


@dataclass(frozen=True)
class _Predictions:
    """A classifier's output on the test rows. The arrays have shape (n_test_rows,)."""

    is_attack: NDArray[np.bool_]
    scores: NDArray
    is_real: NDArray[np.bool_]
    has_gan_collapsed: bool


class _Evaluation(TypedDict):
    metrics: TableRow
    curve_points: list[TableRow]


def run_experiments(directory: Path, seeds: list[int], config: YilmazConfig) -> ExperimentOutput:
    """Train with and without oversampling, for each attack type and for the size sweep."""
    data = load_ugr16(directory, config.sweep_sizes, config.max_rows_per_file, seeds[0])
    samples = [*data.attack_samples, *data.sweep_samples]
    jobs = list(product(samples, seeds, (PAPER_PROTOCOL, LEAK_FREE_PROTOCOL)))
    trials = run_jobs("Training", partial(_run_trial, config=config, plot_seed=seeds[0]), jobs)

    accumulator = ResultAccumulator()
    curve_rows = []
    score_rows = []
    for (sample, seed, protocol), evaluations in zip(jobs, trials, strict=True):
        for condition, evaluation in evaluations.items():
            keys = {"attack": sample.attack_type, "protocol": protocol, "way": condition}
            metrics = evaluation["metrics"]
            curve_rows += [keys | point for point in evaluation["curve_points"]]
            score_rows.append(keys | {"size": sample.sweep_size, "seed": seed} | metrics)
            _add_results(accumulator, sample, protocol, condition, metrics)

    tables = {
        "curves": curve_rows,
        "scores": score_rows,
        "sets": [_count_sample_rows(sample) for sample in samples],
        "histograms": _compute_histograms(samples[0]),
    }
    return ExperimentOutput(
        sources=[DataSource("a week of UGR'16", data.files, ROWS_PER_WEEK)],
        results=accumulator.get_results(),
        tables={
            name: pl.DataFrame(rows, infer_schema_length=None) for name, rows in tables.items()
        },
        notes=_build_notes(data, config),
    )


def _run_trial(
    sample: AttackSample, seed: int, protocol: str, *, config: YilmazConfig, plot_seed: int
) -> dict[str, _Evaluation]:
    """Return the evaluation of each training condition. Curves are only for `plot_seed`."""
    predict = _predict_leak_free if protocol == LEAK_FREE_PROTOCOL else _predict_as_published
    needs_curves = sample.sweep_size is None and seed == plot_seed
    return {
        condition: _evaluate_predictions(predictions, needs_curves)
        for condition, predictions in predict(sample, seed, config).items()
    }


def _predict_as_published(
    sample: AttackSample, seed: int, config: YilmazConfig
) -> dict[str, _Predictions]:
    """Scale and oversample all rows, with addresses as features, and split afterwards."""
    (X_real,) = scale_min_max(sample.rows[list(FEATURE_TITLES)])
    y_real = get_attack_mask(sample.rows)
    gan = MatrixGan(X_real[y_real], "yilmaz", seed, config.gan_steps)
    data_by_condition = {
        UNBALANCED: (X_real, y_real),
        GAN_BALANCED: _oversample_attacks(X_real, y_real, partial(gan.sample_rows, seed=seed)),
    }
    predictions = {}
    for condition, (X, y) in data_by_condition.items():
        training_indices, test_indices = split_stratified(y, _TEST_FRACTION, seed)
        model = _fit_mlp(X[training_indices], y[training_indices], seed, config)
        predictions[condition] = _Predictions(
            is_attack=y[test_indices],
            scores=model.predict_proba(X[test_indices])[:, 1],
            is_real=test_indices < len(y_real),
            has_gan_collapsed=condition == GAN_BALANCED and gan.has_collapsed,
        )
    return predictions


def _predict_leak_free(
    sample: AttackSample, seed: int, config: YilmazConfig
) -> dict[str, _Predictions]:
    """Deduplicate and split first, fit on training rows only, and drop the identity columns."""
    rows = sample.rows.unique(maintain_order=True)
    is_attack = get_attack_mask(rows)
    features = [name for name in FEATURE_TITLES if name not in _IDENTITY_COLUMNS]
    training_indices, test_indices = split_stratified(is_attack, _TEST_FRACTION, seed)
    X, X_test = scale_min_max(rows[training_indices, features], rows[test_indices, features])
    y = is_attack[training_indices]

    gan = MatrixGan(X[y], "yilmaz", seed, config.gan_steps)
    X_generated, y_generated = _oversample_attacks(X, y, partial(gan.sample_rows, seed=seed))
    models = {
        UNBALANCED: _fit_mlp(X, y, seed, config),
        GAN_BALANCED: _fit_mlp(X_generated, y_generated, seed, config),
    }
    if sample.sweep_size is None:
        X_repeated, y_repeated = _oversample_attacks(
            X, y, lambda row_count: np.resize(X[y], (row_count, len(features)))
        )
        models[REPEAT_BALANCED] = _fit_mlp(X_repeated, y_repeated, seed, config)
        models[DEFAULT_FOREST] = RandomForestClassifier(random_state=seed).fit(X, y)
    return {
        condition: _Predictions(
            is_attack=is_attack[test_indices],
            scores=model.predict_proba(X_test)[:, 1],
            is_real=np.ones(len(test_indices), bool),
            has_gan_collapsed=condition == GAN_BALANCED and gan.has_collapsed,
        )
        for condition, model in models.items()
    }


def _oversample_attacks(
    X: NDArray, y: NDArray, generate_rows: Callable[[int], NDArray]
) -> tuple[NDArray, NDArray]:
    """Append attack rows from `generate_rows(row_count)` until the classes have equal sizes."""
    missing_count = int((~y).sum() - y.sum())
    if missing_count <= 0:
        return X, y
    X_balanced = np.vstack([X, generate_rows(missing_count)])
    return X_balanced, np.concatenate([y, np.ones(missing_count, bool)])


def _fit_mlp(X: NDArray, y: NDArray, seed: int, config: YilmazConfig) -> MLPClassifier:
    """Fit the MLP. A large class is subsampled, and weighted to keep the class ratio."""
    sampled_indices = []
    class_weights = []
    for class_indices in (np.flatnonzero(~y), np.flatnonzero(y)):
        subsample = subsample_rows(class_indices, config.max_rows_per_class, seed)
        sampled_indices.append(subsample)
        class_weights.append(len(class_indices) / len(subsample))
    indices = np.concatenate(sampled_indices)
    sample_weight = np.array(class_weights)[y[indices].astype(int)]
    model = MLPClassifier(
        config.hidden_layer_sizes, solver="lbfgs", max_iter=config.mlp_iterations, random_state=seed
    )
    return model.fit(X[indices], y[indices], sample_weight=sample_weight)


def _evaluate_predictions(predictions: _Predictions, needs_curves: bool) -> _Evaluation:
    is_attack = predictions.is_attack
    is_real = predictions.is_real
    is_alert = predictions.scores > 0.5
    metrics: TableRow = {
        "accuracy": compute_rate(is_alert == is_attack),
        **_compute_binary_metrics(is_attack, is_alert),
        "F1 on real rows": _compute_binary_metrics(is_attack[is_real], is_alert[is_real])["F1"],
        "generated attacks": compute_rate(~is_real[is_attack]),
        "collapsed": predictions.has_gan_collapsed,
    }
    # Deduplication can leave a single attack row, which goes to training.
    if not is_attack.any():
        return _Evaluation(metrics=dict.fromkeys(metrics), curve_points=[])
    metrics["ROC area"] = roc_auc_score(is_attack, predictions.scores)
    metrics["PR area"] = average_precision_score(is_attack, predictions.scores)
    curve_points = compute_curve_points(is_attack, predictions.scores) if needs_curves else []
    return _Evaluation(metrics=metrics, curve_points=curve_points)


def _compute_binary_metrics(is_attack: NDArray, is_alert: NDArray) -> dict[str, float]:
    precision, recall, f1, _ = precision_recall_fscore_support(
        is_attack, is_alert, average="binary", zero_division=0
    )
    return {"precision": float(precision), "recall": float(recall), "F1": float(f1)}


def _add_results(
    accumulator: ResultAccumulator,
    sample: AttackSample,
    protocol: str,
    condition: str,
    metrics: TableRow,
) -> None:
    if sample.sweep_size is not None:
        topic = f"{sample.attack_type}, F1 by size"
        measure = f"{sample.sweep_size:,} rows, {condition}"
        accumulator.add_protocol_value(protocol, topic, measure, metrics["F1"])
        return
    add_value = partial(accumulator.add_protocol_value, protocol, sample.attack_type)
    if condition in CONTROL_CONDITIONS:
        add_value(f"F1, {condition}", metrics["F1"])
        return
    for measure in _MEASURES:
        published = _get_published_value(sample.attack_type, condition, measure)
        add_value(f"{measure}, {condition}", metrics[measure], paper=published)
    if condition == GAN_BALANCED:
        add_value("F1, balanced, on real test rows only", metrics["F1 on real rows"])
        add_value("test attacks that were generated", metrics["generated attacks"])
        add_value("GANs that collapsed", metrics["collapsed"])


def _get_published_value(attack_type: str, condition: str, measure: str) -> float | None:
    if attack_type not in _PUBLISHED_PERCENTAGES:
        return None
    percentage = _PUBLISHED_PERCENTAGES[attack_type][condition][_MEASURES.index(measure)]
    return round(percentage / 100, 4)


def _count_sample_rows(sample: AttackSample) -> TableRow:
    name = sample.attack_type
    if sample.sweep_size is not None:
        name += f", {sample.sweep_size:,} rows"
    attack_count = int(get_attack_mask(sample.rows).sum())
    benign_count = sample.rows.height - attack_count
    return {"set": name, "attack rows": attack_count, "other rows": benign_count}


def _compute_histograms(sample: AttackSample) -> list[TableRow]:
    """Return a histogram of each scaled feature, for each of the two classes."""
    (X,) = scale_min_max(sample.rows[list(FEATURE_TITLES)])
    is_attack = get_attack_mask(sample.rows)
    histograms = []
    for title, values in zip(FEATURE_TITLES.values(), X.T, strict=True):
        for class_name, mask in (("background", ~is_attack), (sample.attack_type, is_attack)):
            counts, _ = np.histogram(values[mask], _HISTOGRAM_BIN_COUNT, (0, 1))
            histograms.append({"feature": title, "rows": class_name, "counts": counts.tolist()})
    return histograms


def _build_notes(data: Ugr16Data, config: YilmazConfig) -> list[str]:
    notes = [
        "The paper balances before it splits, so nearly all of its test attacks are generated. It "
        "also uses addresses as features, and blacklist is defined by address. Leak-free figures "
        "split first, test on real rows alone, and leave out addresses and the source port.",
        "A set has 22 to 71 real attack rows, as in the paper, so leak-free figures rest on 9 to "
        "28 test attacks at most and vary widely.",
        "The paper gives no widths or steps. The MLP has five layers of "
        f"{config.hidden_layer_sizes[0]} and takes {config.mlp_iterations} steps, and the GAN "
        f"takes {config.gan_steps:,}.",
    ]
    present_types = {sample.attack_type for sample in data.attack_samples}
    absent_types = [name for name in _PUBLISHED_PERCENTAGES if name not in present_types]
    if absent_types:
        notes.append(f"These attacks have too few rows here, or none: {', '.join(absent_types)}.")
    largest_row_count = data.sweep_file.row_count
    if largest_row_count < config.sweep_sizes[-1]:
        notes.append(
            f"The sweep stops short of {config.sweep_sizes[-1]:,} rows: the largest file has "
            f"{largest_row_count:,}."
        )
    if config.max_rows_per_file and largest_row_count >= config.max_rows_per_file:
        notes.append(f"Reading stopped after about {config.max_rows_per_file:,} rows of each file.")
    if config.max_rows_per_class:
        notes.append(
            f"The MLP learns from at most {config.max_rows_per_class:,} rows of a class, weighted "
            "to stand for all of them. It is tested on every test row."
        )
    return notes
