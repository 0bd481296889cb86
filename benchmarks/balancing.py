"""The effect of class balancing on rare attack families. Figures are means of five seeds."""

import warnings
from collections import defaultdict

import numpy as np
import polars as pl
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score
from sklearn.neural_network import MLPClassifier
from sklearn.utils.class_weight import compute_sample_weight
lazy from imblearn.over_sampling import SMOTE

import flowvax
from benchmarks import datasets
from benchmarks.datasets import FAMILY_OR_BENIGN, shuffle_rows
from benchmarks.measurement import average_runs
from benchmarks.reporting import print_result
from flowvax.adversarial.gradient import run_gradient_attack
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.evading_examples import build_native_profile
from flowvax.detectors.baselines import fit_baseline_classifier
from flowvax.detectors.training_matrix import TrainingMatrix
from flowvax.features.encoder import Encoder

DATASETS = {
    "KDDTrain+": datasets.NSL_TRAIN,
    "UGR'16": datasets.UGR_SAMPLE,
    "UNSW-NB15": datasets.UNSW,
}
SEEDS = range(5)
MAX_TRAINING_ROWS_PER_CLASS = 3_000
RARE_FAMILY_SIZES = range(6, 300)
OVERSAMPLED_SIZE = 1_000


def _split_rows(path, seed):
    """Return training rows, test rows, and the training size of each rare family."""
    flows = flowvax.read(path).to_native()
    columns = [column.name for column in flows.profile.features]
    rows = shuffle_rows(flows.frame, seed).select(*columns, label=FAMILY_OR_BENIGN)
    train_size = rows.height * 3 // 5
    # Frequent families are subsampled for speed. Rare families keep every row.
    index_in_class = pl.int_range(pl.len()).over("label")
    train = rows[:train_size].filter(index_in_class < MAX_TRAINING_ROWS_PER_CLASS)
    family_sizes = sorted(train["label"].value_counts().rows())
    rare_sizes = {family: size for family, size in family_sizes if size in RARE_FAMILY_SIZES}
    return train, rows[train_size:], rare_sizes


def _perturb_rare_rows(path, train, added_counts, encoder, seed):
    """Pad rare rows randomly within half the attacker's budget, then along an MLP's gradient."""
    rng = np.random.default_rng(seed)
    half_budget = flowvax.Attacker(seconds=5, packets=5, payload=512)
    space = PerturbationSpace(build_native_profile(flowvax.read(path)), half_budget, train.columns)
    # The empty string sorts first, so benign becomes class 0.
    y = train["label"].replace("benign", "").rank("dense").to_numpy().astype(np.int64) - 1
    training_matrix = TrainingMatrix.from_observed(encoder.transform(train), y)
    mlp = fit_baseline_classifier("mlp", training_matrix, seed)
    samples = []
    for family, count in added_counts.items():
        family_rows = train.filter(label=family)
        samples.append(family_rows[rng.integers(family_rows.height, size=count)])
    rows = pl.concat(samples)
    rows = space.perturb_rows(rows, space.sample_steps((rows.height,), rng, space.max_steps))
    return {
        method: space.perturb_rows(
            rows, run_gradient_attack(rows, space, encoder, mlp, method).steps
        )
        for method in ("gradient", "saliency")
    }


def _build_training_sets(path, train, rare_sizes, encoder, seed):
    """Return (X, y, sample weights) for each balancing method."""
    X = encoder.transform(train)
    y = train["label"].to_numpy()
    smote = SMOTE(sampling_strategy=dict.fromkeys(rare_sizes, OVERSAMPLED_SIZE), random_state=seed)
    training_sets = {
        "none": (X, y, None),
        "weights": (X, y, compute_sample_weight("balanced", y)),
        "smote": (*smote.fit_resample(X, y), None),
    }
    generator = flowvax.Generator.fit(train, seed=seed)
    gan_counts = {family: OVERSAMPLED_SIZE - generator.families[family] for family in rare_sizes}
    added_counts = {family: OVERSAMPLED_SIZE - size for family, size in rare_sizes.items()}
    added_rows = {"gan": generator.sample(gan_counts, seed=seed)}
    added_rows |= _perturb_rare_rows(path, train, added_counts, encoder, seed)
    for method, rows in added_rows.items():
        combined_X = np.vstack([X, encoder.transform(rows)])
        training_sets[method] = (combined_X, np.append(y, rows["label"]), None)
    return training_sets


def _compute_rare_f1(test, predictions, rare_families):
    return f1_score(
        test["label"], predictions, labels=list(rare_families), average="macro", zero_division=0
    )


def _format_mean_scores(runs):
    return {method: f"{score:.3f}" for method, score in average_runs(runs).items()}


def compare_balancing_methods():
    """Mean F1 of the rare families on real test rows, over five seeds."""
    for name, path in DATASETS.items():
        runs_by_classifier = defaultdict(list)
        for seed in SEEDS:
            train, test, rare_sizes = _split_rows(path, seed)
            encoder = Encoder.fit(train, flowvax.read(train).to_native().profile.features)
            training_sets = _build_training_sets(path, train, rare_sizes, encoder, seed)
            X_test = encoder.transform(test)
            classifiers = {
                "MLP": MLPClassifier(
                    (64, 32), max_iter=40, learning_rate_init=0.003, random_state=seed
                ),
                "forest": RandomForestClassifier(50, n_jobs=-1, random_state=seed),
            }
            for classifier_name, classifier in classifiers.items():
                scores = {}
                for method, (X, y, weights) in training_sets.items():
                    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                        classifier.fit(X, y, sample_weight=weights)
                    scores[method] = _compute_rare_f1(test, classifier.predict(X_test), rare_sizes)
                runs_by_classifier[classifier_name].append(scores)
        for classifier_name, runs in runs_by_classifier.items():
            title = f"{name} ({', '.join(rare_sizes)}), {classifier_name}"
            print_result(title, **_format_mean_scores(runs))


def evaluate_auto_balance():
    """The `balancing` tasks through `flowvax train --balance`, at a 1% budget, over five seeds."""
    for name, path in DATASETS.items():
        runs = []
        auto_choices = []
        for seed in SEEDS:
            train, test, rare_sizes = _split_rows(path, seed)
            scores = {}
            for balance in ("none", "auto"):
                model = flowvax.train(
                    train,
                    0.01,
                    method="forest",
                    balance=balance,
                    harden=False,
                    hold_out=False,
                    seed=seed,
                )
                predictions = model.score(test)["family"].fill_null("benign")
                scores[balance] = _compute_rare_f1(test, predictions, rare_sizes)
                if balance == "auto":
                    auto_choices.append(model.training.balancing.choice)
            runs.append(scores)
        print_result(name, **_format_mean_scores(runs), choices=" ".join(auto_choices))
