"""Alshahrani et al. 2022: evasion and poisoning with GAN-generated rows, on CICIDS2017."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support
from sklearn.preprocessing import PowerTransformer
from sklearn.tree import DecisionTreeClassifier

import flowvax
from flowvax.papers.cicids import (
    BENIGN_GROUP_INDEX,
    GROUPS,
    PUBLISHED_ROW_COUNT,
    CicidsData,
    load_cicids,
)
from flowvax.papers.execution import run_jobs
from flowvax.papers.gan_progress import measure_quantile_distances, project_snapshots
from flowvax.papers.matrix_gan import MatrixGan
from flowvax.papers.preprocessing import split_stratified, subsample_rows
from flowvax.papers.results import (
    LEAK_FREE_PROTOCOL,
    PAPER_PROTOCOL,
    ExperimentOutput,
    ResultAccumulator,
    TableRow,
    compute_rate,
)

TREE = "tree"
REGRESSION = "regression"

_DENSE_NETWORK = "alshahrani"
_CONVOLUTIONAL_NETWORK = "dcgan"
_NETWORK_TITLES = {
    _DENSE_NETWORK: "the notebooks' dense GAN",
    _CONVOLUTIONAL_NETWORK: "a convolutional GAN",
}
# By experiment and condition, then by classifier.
_PUBLISHED_ACCURACY = {
    ("Evasion", "real test rows"): {TREE: 0.9988, REGRESSION: 0.9905},
    ("Evasion", "with generated rows"): {TREE: 0.9453, REGRESSION: 0.9665},
    ("Poisoning, training rows", "clean"): {TREE: 0.9808, REGRESSION: 0.9891},
    ("Poisoning, training rows", "labels flipped"): {TREE: 0.9769, REGRESSION: 0.9586},
    ("Poisoning, training rows", "flips left out"): {TREE: 0.9769, REGRESSION: 0.9586},
    ("Poisoning, test rows", "clean"): {TREE: 0.9812, REGRESSION: 0.9882},
    ("Poisoning, test rows", "labels flipped"): {TREE: 0.9788, REGRESSION: 0.9800},
    ("Poisoning, test rows", "flips left out"): {TREE: 0.9788, REGRESSION: 0.9800},
}
_PUBLISHED_MIN_GAN_ACCURACY = {_DENSE_NETWORK: 0.85}
_PUBLISHED_MAX_GAN_ACCURACY = {_DENSE_NETWORK: 0.92}
_PUBLISHED_BENIGN_RATE = {TREE: 0.83}  # the generated rows that are classified as benign
_PUBLISHED_GENERATED_ROWS = 50_000
_PUBLISHED_POISONING_ROWS = round(0.05 * PUBLISHED_ROW_COUNT)
_TEST_FRACTION = 0.3
_FLIPPED_FRACTION = 0.75
_MIN_EVASION_ROWS = 20
_MAX_SCALER_ROWS = 5_000
_MAX_SCALED_MAGNITUDE = 100


@dataclass(frozen=True)
class AlshahraniConfig:
    """The size of the experiments.

    Attributes
    ----------
    dense_steps
        The training steps of the dense GAN from the authors' notebooks.
    convolutional_steps
        The training steps of the convolutional GAN.
    flowvax_steps
        The training steps of flowvax's GAN, or None for its default.
    max_gan_rows_per_group
        The maximum number of rows of each group that a GAN fits.
    max_rows
        The approximate maximum number of real rows.
    """

    dense_steps: int = 3_000
    convolutional_steps: int = 600
    flowvax_steps: int | None = 400
    max_gan_rows_per_group: int = 2_000
    max_rows: int | None = 200_000


CONFIG_BY_EFFORT = {
    "quick": AlshahraniConfig(
        dense_steps=100,
        convolutional_steps=40,
        flowvax_steps=100,
        max_gan_rows_per_group=200,
        max_rows=3_000,
    ),
    "standard": AlshahraniConfig(),
    "full": AlshahraniConfig(
        convolutional_steps=3_000, flowvax_steps=None, max_gan_rows_per_group=15_000, max_rows=None
    ),
}


@dataclass(frozen=True)
class _LabelledMatrix:
    """Scaled features `X`, of shape (n_rows, n_features), and each row's index in `GROUPS`."""

    X: NDArray
    y: NDArray

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, indices: NDArray | slice) -> _LabelledMatrix:
        return _LabelledMatrix(self.X[indices], self.y[indices])

    def __add__(self, other: _LabelledMatrix) -> _LabelledMatrix:
        return _LabelledMatrix(np.vstack([self.X, other.X]), np.concatenate([self.y, other.y]))


class _TrialOutput(TypedDict):
    values: list[TableRow]  # keywords of `ResultAccumulator.add_protocol_value`
    tables: dict[str, list[TableRow]]
    evasion_row_count: int
    poisoning_row_count: int


def run_experiments(
    directory: Path, seeds: list[int], config: AlshahraniConfig
) -> ExperimentOutput:
    """Run the evasion and poisoning experiments for each seed, under both protocols."""
    data = load_cicids(directory, config.max_rows, seeds[0])

    def run_trial(seed: int, protocol: str) -> _TrialOutput:
        return _Trial(data, config, seed, protocol).run(is_first_seed=seed == seeds[0])

    jobs = list(product(seeds, (PAPER_PROTOCOL, LEAK_FREE_PROTOCOL)))
    trials = run_jobs("Generating rows and attacking", run_trial, jobs)

    accumulator = ResultAccumulator()
    table_rows: dict[str, list[TableRow]] = defaultdict(list)
    for (_, protocol), trial in zip(jobs, trials, strict=True):
        for value in trial["values"]:
            accumulator.add_protocol_value(protocol, **value)
        for name, rows in trial["tables"].items():
            table_rows[name] += rows
    group_counts = np.bincount(data.group_indices, minlength=len(GROUPS))
    tables = {"groups": pl.DataFrame({"group": GROUPS, "rows": group_counts})}
    tables |= {name: pl.DataFrame(rows) for name, rows in table_rows.items()}
    return ExperimentOutput(
        sources=[data.source],
        results=accumulator.get_results(),
        tables=tables,
        notes=[*data.notes, *_build_notes(trials[0], config)],
    )


class _Trial:
    """Both experiments, for one seed under one protocol.

    The leak-free protocol drops duplicate rows, fits the scaler and the GAN on training rows only,
    and uses flowvax's GAN.
    """

    def __init__(
        self, data: CicidsData, config: AlshahraniConfig, seed: int, protocol: str
    ) -> None:
        self._config = config
        self._seed = seed
        self._protocol = protocol
        self._profile = data.profile
        self._values: list[TableRow] = []
        self._tables: dict[str, list[TableRow]] = defaultdict(list)

        rows = data.rows
        y = data.group_indices
        if protocol == LEAK_FREE_PROTOCOL:
            is_first = rows.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
            rows = rows.filter(is_first)
            y = y[is_first]
        self._training_indices, self._test_indices = split_stratified(y, _TEST_FRACTION, seed)
        fit_indices = np.arange(len(y))
        if protocol == LEAK_FREE_PROTOCOL:
            fit_indices = self._training_indices

        scaler_rows = rows[subsample_rows(fit_indices, _MAX_SCALER_ROWS, seed)]
        self._scaler = PowerTransformer().fit(scaler_rows.to_numpy())
        self._unscaled_rows = rows
        self._real = _LabelledMatrix(self._scale_rows(rows), y)
        self._gan_indices = np.concatenate(
            [
                subsample_rows(
                    fit_indices[y[fit_indices] == group], config.max_gan_rows_per_group, seed
                )
                for group in np.unique(y)
            ]
        )

    def run(self, is_first_seed: bool) -> _TrialOutput:
        """Run the trial. Only the first seed records snapshots and fits the convolutional GAN."""
        # Keep the paper's ratios of generated rows to real rows.
        row_count = len(self._real)
        evasion_count = round(_PUBLISHED_GENERATED_ROWS * row_count / PUBLISHED_ROW_COUNT)
        evasion_count = max(evasion_count, _MIN_EVASION_ROWS)
        poisoning_fraction = min(1, row_count / _PUBLISHED_POISONING_ROWS)
        poisoning_count = round(_PUBLISHED_GENERATED_ROWS * poisoning_fraction)
        generated_count = max(evasion_count, poisoning_count)

        if self._protocol == LEAK_FREE_PROTOCOL:
            generated = self._generate_with_flowvax_gan(generated_count)
        else:
            dense_gan = self._fit_published_gan(
                _DENSE_NETWORK, self._config.dense_steps, record_snapshots=is_first_seed
            )
            generated = self._sample_published_gan(dense_gan, _DENSE_NETWORK, generated_count)
            self._record_row_statistics(
                "real rows", self._unscaled_rows[self._gan_indices], self._real.y[self._gan_indices]
            )
            if is_first_seed:
                gan = self._fit_published_gan(
                    _CONVOLUTIONAL_NETWORK, self._config.convolutional_steps
                )
                # Only the statistics of these rows are used.
                self._sample_published_gan(gan, _CONVOLUTIONAL_NETWORK, generated_count)

        for model_name in (TREE, REGRESSION):
            model = self._fit_classifier(model_name, self._real[self._training_indices])
            self._run_evasion(model_name, model, generated[:evasion_count])
            self._run_poisoning(model_name, model, generated[:poisoning_count])
        return _TrialOutput(
            values=self._values,
            tables=self._tables,
            evasion_row_count=evasion_count,
            poisoning_row_count=poisoning_count,
        )

    def _scale_rows(self, rows: pl.DataFrame) -> NDArray[np.float32]:
        X = self._scaler.transform(np.nan_to_num(rows.to_numpy(), posinf=0, neginf=0))
        # The power transform can overflow on a value far outside the rows that it was fitted on.
        X = np.nan_to_num(X).clip(-_MAX_SCALED_MAGNITUDE, _MAX_SCALED_MAGNITUDE)
        return X.astype(np.float32)

    def _unscale_rows(self, X: NDArray) -> pl.DataFrame:
        """Invert the scaling and round integer columns. A value with no inverse is infinite."""
        with np.errstate(all="ignore"):
            values = np.nan_to_num(self._scaler.inverse_transform(X.astype(float)), nan=np.inf)
        names = self._unscaled_rows.columns
        integer_names = [name for name in names if self._profile[name].integer]
        return pl.DataFrame(values, names, orient="row").with_columns(pl.col(integer_names).round())

    def _fit_published_gan(
        self, network: str, steps: int, record_snapshots: bool = False
    ) -> MatrixGan:
        """Fit a GAN whose last column is the group index, and record its training."""
        real = self._real[self._gan_indices]
        gan = MatrixGan(
            np.column_stack([real.X, real.y]), network, self._seed, steps, record_snapshots
        )
        if record_snapshots:
            snapshots = {step: rows[:, :-1] for step, rows in gan.snapshots.items()}
            self._tables["snapshots"] += project_snapshots(real.X, snapshots, self._seed)
            self._tables["distance"] += measure_quantile_distances(real.X, snapshots)

        title = _NETWORK_TITLES[network]
        history = gan.history
        self._tables["training"] += [
            {"GAN": title, "seed": self._seed, **entry} for entry in history
        ]
        accuracies = [entry["accuracy"] for entry in history[len(history) // 2 :]]
        topic = f"Training accuracy of {title}"
        published_min = _PUBLISHED_MIN_GAN_ACCURACY.get(network)
        published_max = _PUBLISHED_MAX_GAN_ACCURACY.get(network)
        self._record_value(topic, "lowest in the second half", min(accuracies), published_min)
        self._record_value(topic, "highest in the second half", max(accuracies), published_max)
        return gan

    def _sample_published_gan(
        self, gan: MatrixGan, network: str, row_count: int
    ) -> _LabelledMatrix:
        """Generate rows, rounding the last column to the nearest group that occurs."""
        sample = gan.sample_rows(row_count, self._seed)
        groups = np.unique(self._real.y[self._gan_indices])
        nearest_groups = groups[np.abs(sample[:, -1:] - groups).argmin(axis=1)]
        generated = _LabelledMatrix(sample[:, :-1], nearest_groups)
        self._record_row_statistics(
            _NETWORK_TITLES[network], self._unscale_rows(generated.X), generated.y
        )
        return generated

    def _generate_with_flowvax_gan(self, row_count: int) -> _LabelledMatrix:
        labels = pl.Series("label", np.array(GROUPS)[self._real.y[self._gan_indices]])
        generator = flowvax.Generator.fit(
            self._unscaled_rows[self._gan_indices].with_columns(labels),
            seed=self._seed,
            steps=self._config.flowvax_steps,
            measure=False,
        )
        sample = generator.sample(row_count, self._seed)
        rows = sample[self._unscaled_rows.columns].cast(pl.Float64)
        y = sample["label"].replace_strict(GROUPS, range(len(GROUPS))).to_numpy()
        self._record_row_statistics("flowvax's GAN", rows, y)
        return _LabelledMatrix(self._scale_rows(rows), y)

    def _fit_classifier(self, model_name: str, rows: _LabelledMatrix) -> Any:
        if model_name == TREE:
            return DecisionTreeClassifier(random_state=self._seed).fit(rows.X, rows.y)
        return LogisticRegression().fit(rows.X, rows.y)

    def _run_evasion(self, model_name: str, model: Any, generated: _LabelledMatrix) -> None:
        test = self._real[self._test_indices]
        self._record_scores("Evasion", "real test rows", model_name, model, test)
        self._record_scores("Evasion", "with generated rows", model_name, model, test + generated)

        is_predicted_benign = model.predict(generated.X) == BENIGN_GROUP_INDEX
        topic = "Evasion, called benign"
        self._record_value(
            topic,
            f"{model_name}, generated rows",
            compute_rate(is_predicted_benign),
            paper=_PUBLISHED_BENIGN_RATE.get(model_name),
        )
        self._record_value(
            topic,
            f"{model_name}, generated attacks",
            compute_rate(is_predicted_benign[generated.y != BENIGN_GROUP_INDEX]),
        )

    def _run_poisoning(self, model_name: str, clean_model: Any, generated: _LabelledMatrix) -> None:
        """Retrain with `generated` added. `clean_model` was fitted on all real training rows."""
        max_training_rows = round((1 - _TEST_FRACTION) * _PUBLISHED_POISONING_ROWS)
        max_test_rows = round(_TEST_FRACTION * _PUBLISHED_POISONING_ROWS)
        training = self._real[subsample_rows(self._training_indices, max_training_rows, self._seed)]
        test = self._real[subsample_rows(self._test_indices, max_test_rows, self._seed)]
        flipped_labels = flip_labels(generated.y, np.unique(self._real.y), self._seed)
        rows_by_condition = {
            "clean": training,
            "labels flipped": training + _LabelledMatrix(generated.X, flipped_labels),
        }
        if self._protocol == PAPER_PROTOCOL:  # this condition only explains the paper's values
            rows_by_condition["flips left out"] = training + generated

        for condition, rows in rows_by_condition.items():
            if condition == "clean" and len(rows) == len(self._training_indices):
                model = clean_model
            else:
                model = self._fit_classifier(model_name, rows)
            self._record_scores("Poisoning, training rows", condition, model_name, model, rows)
            self._record_scores("Poisoning, test rows", condition, model_name, model, test)

    def _record_value(
        self, topic: str, measure: str, value: float | None, paper: float | None = None
    ) -> None:
        self._values.append({"topic": topic, "measure": measure, "value": value, "paper": paper})

    def _record_row_statistics(self, origin: str, rows: pl.DataFrame, y: NDArray) -> None:
        """Record the fraction of unscaled `rows` that are valid, and the fraction in each group."""
        is_valid = flowvax.is_valid(rows, self._profile).to_numpy()
        self._record_value("Rows that are possible flows", origin, compute_rate(is_valid))
        fractions = np.bincount(y, minlength=len(GROUPS)) / len(y)
        self._tables["generated"] += [
            {"rows": origin, "seed": self._seed, "group": group, "share": fraction}
            for group, fraction in zip(GROUPS, fractions.tolist(), strict=True)
        ]

    def _record_scores(
        self, experiment: str, condition: str, model_name: str, model: Any, rows: _LabelledMatrix
    ) -> None:
        predictions = model.predict(rows.X)
        accuracy = compute_rate(predictions == rows.y)
        self._record_value(
            f"{experiment}, accuracy",
            f"{model_name}, {condition}",
            accuracy,
            paper=_PUBLISHED_ACCURACY[experiment, condition][model_name],
        )
        precision, recall, f1, _ = precision_recall_fscore_support(
            rows.y, predictions, average="macro", zero_division=0
        )
        # The confusion matrix in row-major order, with a row for each true group.
        confusion = np.bincount(rows.y * len(GROUPS) + predictions, minlength=len(GROUPS) ** 2)
        self._tables["scores"].append(
            {
                "protocol": self._protocol,
                "seed": self._seed,
                "experiment": experiment,
                "model": model_name,
                "rows": condition,
                "accuracy": accuracy,
                "precision": precision,
                "recall": recall,
                "F1": f1,
                "confusion": confusion.tolist(),
            }
        )


def flip_labels(labels: NDArray, classes: NDArray, seed: int) -> NDArray:
    """Return `labels` with a random 75% changed, each to another of the sorted `classes`."""
    rng = np.random.default_rng(seed)
    indices = rng.choice(len(labels), round(_FLIPPED_FRACTION * len(labels)), replace=False)
    offsets = rng.integers(1, len(classes), len(indices))
    flipped = labels.copy()
    flipped[indices] = classes[(np.searchsorted(classes, labels[indices]) + offsets) % len(classes)]
    return flipped


def _build_notes(trial: _TrialOutput, config: AlshahraniConfig) -> list[str]:
    return [
        "The paper's 50,000 generated rows keep its proportions: "
        f"{trial['evasion_row_count']:,} join the test rows, and "
        f"{trial['poisoning_row_count']:,} the training rows. Its GAN learns from up to "
        f"{config.max_gan_rows_per_group:,} rows of each group.",
        f"The dense GAN takes {config.dense_steps:,} steps. The convolutional one is slow, so it "
        f"takes {config.convolutional_steps:,}, for one seed, and its rows attack nothing.",
        "The paper's scaling and GAN see the test rows, duplicates fall on both sides of its "
        "split, and a generated row's label is one more output, rounded. Leak-free figures drop "
        "duplicates, fit on training rows alone, and use flowvax's GAN, whose rows are possible "
        "flows of the class that was asked for.",
        "In the authors' notebooks the flipped labels never reach training, so its poisoning "
        "figures belong with 'flips left out'. Our tree is fully grown, so it learns wrong labels "
        "by heart.",
    ]
