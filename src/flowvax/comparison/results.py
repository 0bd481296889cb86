"""The result of `compare`."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from msgspec import field

from flowvax.comparison.config import ComparisonConfig
from flowvax.comparison.latex import format_latex_table
from flowvax.evaluation.metrics import ConfidenceInterval
from flowvax.notebook import NotebookDisplayMixin
from flowvax.pipeline.writers import format_csv
from flowvax.schema.records import Record, to_builtins

# The keys of a run that hold one number each, and that a summary averages.
METRIC_KEYS = (
    "recall",
    "false_alarm_rate",
    "matched_recall",
    "accuracy",
    "precision",
    "f1",
    "roc_auc",
    "pr_auc",
    "unknown_family_rate",
    "area_under_time",
    "evasion_recall",
    "poisoned_recall",
    "poisoned_false_alarm_rate",
    "recalibrated_recall",
    "recalibrated_false_alarm_rate",
    "fit_seconds",
    "score_seconds",
)


class Period(Record, frozen=True):
    """The results in one time period of the test rows. A rate is None if it has no rows."""

    start: str = field(name="start")
    recall: float | None = field(name="recall")
    false_alarm_rate: float | None = field(name="false_alarm_rate")


class Metrics(Record, frozen=True, kw_only=True):
    """The figures of one run, or their means. docs/compare.md defines each.

    Attributes
    ----------
    family_recalls
        The recall of each attack family in the test rows.
    periods
        For the temporal protocol, the results over time.
    curve
        Pairs of a false-alarm rate, and the recall at the threshold that gives at most that rate on
        the test rows.
    """

    model: str = field(name="model")
    recall: float = field(name="recall")
    false_alarm_rate: float = field(name="false_alarm_rate")
    matched_recall: float = field(name="matched_recall")
    accuracy: float | None = field(name="accuracy")
    precision: float | None = field(name="precision")
    f1: float | None = field(name="f1")
    roc_auc: float | None = field(name="roc_auc")
    pr_auc: float | None = field(name="pr_auc")
    unknown_family_rate: float | None = field(name="unknown_family_rate", default=None)
    area_under_time: float | None = field(name="area_under_time", default=None)
    evasion_recall: float | None = field(name="evasion_recall", default=None)
    poisoned_recall: float | None = field(name="poisoned_recall", default=None)
    poisoned_false_alarm_rate: float | None = field(name="poisoned_false_alarm_rate", default=None)
    recalibrated_recall: float | None = field(name="recalibrated_recall", default=None)
    recalibrated_false_alarm_rate: float | None = field(
        name="recalibrated_false_alarm_rate", default=None
    )
    fit_seconds: float | None = field(name="fit_seconds", default=None)
    score_seconds: float | None = field(name="score_seconds", default=None)
    family_recalls: dict[str, float] = field(name="families")
    periods: tuple[Period, ...] = field(name="periods")
    curve: tuple[tuple[float, float], ...] = field(name="curve")


class Run(Metrics, frozen=True, kw_only=True):
    """One model with one seed on one `split`: a held-out family, a test set, or the protocol."""

    seed: int = field(name="seed")
    split: str = field(name="split")
    threshold: float = field(name="threshold")
    training_row_count: int = field(name="training_rows")
    test_row_count: int = field(name="test_rows")


class ModelSummary(Metrics, frozen=True, kw_only=True):
    """The means of a model over its splits, and over the `seeds` for which every split finished.

    The 95% intervals cover the variation between seeds and the sampling of the test rows.
    """

    seeds: tuple[int, ...] = field(name="seeds")
    recall_interval: ConfidenceInterval = field(name="recall_interval")
    false_alarm_interval: ConfidenceInterval = field(name="false_alarm_interval")
    split_recalls: dict[str, float] = field(name="splits")


class PairedDifference(Record, frozen=True):
    """The difference in one rate between two models, on the same rows and seeds.

    `interval` is its 95% interval. It is None with one seed, whose own noise is unknown.
    """

    value: float = field(name="value")
    interval: ConfidenceInterval | None = field(name="interval")
    is_significant: bool = field(name="significant")


class Difference(Record, frozen=True):
    """The rates of `model` minus those of `other`, which has no higher recall, and a conclusion."""

    model: str = field(name="model")
    other: str = field(name="other")
    recall: PairedDifference = field(name="recall")
    false_alarm_rate: PairedDifference = field(name="false_alarm_rate")
    conclusion: str = field(name="conclusion")


class Failure(Record, frozen=True):
    """An error of one model. `seed` and `split` are None if the model could not be created."""

    model: str = field(name="model")
    seed: int | None = field(name="seed")
    split: str | None = field(name="split")
    error: str = field(name="error")


class ModelDescription(Record, frozen=True):
    """A model's `kind`, the class or method that is its `source`, and its `parameters`."""

    name: str = field(name="name")
    kind: str = field(name="kind")
    source: str = field(name="source")
    parameters: dict[str, str] = field(name="parameters")


class DatasetDescription(Record, frozen=True):
    """One input: the SHA-256 digest of each of its `files`, and a `digest` of the rows in use."""

    name: str = field(name="name")
    format: str = field(name="format")
    files: dict[str, str] = field(name="files")
    row_count: int = field(name="rows")
    digest: str = field(name="digest")
    features: tuple[str, ...] = field(name="features")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(NotebookDisplayMixin):
    """The result of `compare`.

    Attributes
    ----------
    summary : list of ModelSummary
        The mean results of each model, in the order in which the models were given.
    differences : list of Difference
        The paired comparison of each two models.
    runs : list of Run
        The result of each model, seed and split.
    failures : list of Failure
        The errors that models raised.
    notes : list of str
        Remarks on the input and on the results.
    config : ComparisonConfig
        The settings.
    models : list of ModelDescription
        The class and the parameters of each model.
    datasets : list of DatasetDescription
        The training input, followed by any test inputs.
    versions : dict of str to str
        The versions of Python, flowvax and the libraries in use.
    """

    summary: list[ModelSummary]
    differences: list[Difference]
    runs: list[Run]
    failures: list[Failure]
    notes: list[str]
    config: ComparisonConfig
    models: list[ModelDescription]
    datasets: list[DatasetDescription]
    versions: dict[str, str]

    def __repr__(self) -> str:
        recalls = ", ".join(f"{each.model} {each.recall:.1%}" for each in self.summary)
        return f"<Comparison: {self.config.protocol}, recall of {recalls or 'no model'}>"

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `flowvax compare --json`."""
        return to_builtins(
            {
                "protocol": self.config.protocol,
                "budget": self.config.training.false_alarms,
                "summary": self.summary,
                "differences": self.differences,
                "runs": self.runs,
                "failures": self.failures,
                "notes": self.notes,
                "settings": self.config,
                "models": self.models,
                "datasets": self.datasets,
                "versions": self.versions,
            }
        )

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each run, with the figures that were measured."""
        schema = {"model": pl.String, "seed": pl.Int64, "split": pl.String}
        for key in (*METRIC_KEYS, "threshold"):
            if any(getattr(run, key) is not None for run in self.runs):
                schema[key] = pl.Float64
        schema |= {"training_rows": pl.Int64, "test_rows": pl.Int64}
        return pl.DataFrame(to_builtins(self.runs), schema=schema)

    def to_csv(self) -> str:
        """Return `to_frame` as CSV in which no cell is a spreadsheet formula."""
        return format_csv(self.to_frame(), include_header=True)

    def to_latex(self) -> str:
        """Return the summary as a LaTeX table, which needs the package booktabs."""
        header, *rows = self.format_summary_cells()
        conclusions = [difference.conclusion for difference in self.differences]
        return format_latex_table(header, rows, self.describe_protocol(), conclusions)

    def describe_protocol(self) -> str:
        """Return sentences that say how the figures of the summary were measured."""
        config = self.config
        training_name, *test_names = (dataset.name for dataset in self.datasets)
        test_rows = {
            "held-out": f"held-out rows of {training_name}",
            "unseen-family": f"each attack family of {training_name}, left out of training in turn",
            "temporal": f"the latest rows of {training_name}, after training on the earlier ones",
            "cross-dataset": f"{' and '.join(test_names)}, after training on {training_name}",
        }[config.protocol]
        seeds = f"Means of {len(config.seeds)} seeds" if len(config.seeds) > 1 else "One seed"
        training = ""
        if config.unlabelled:
            training = (
                f"Trained without labels, on benign rows and {100 * config.hidden_attacks:.3g}% "
                "as many hidden attacks. "
            )
        return (
            f"{training}Tested on {test_rows}. Each threshold is set on out-of-fold scores for "
            f"{100 * config.training.false_alarms:.3g}% false alarms. {seeds}, with 95% intervals."
        )

    def format_summary_cells(self) -> list[list[str]]:
        """Return a header, and a row of text for each model."""
        config = self.config
        header = ["Model", "Recall", "False alarms"]
        header += ["Under evasion"] if config.evasion else []
        header += ["Poisoned"] if config.poisoning else []
        header += ["Recalibrated"] if config.recalibrate else []
        header += ["Fit (s)", "Score (s)"] if config.timing else []
        rows = [header]
        for model in self.summary:
            row = [
                model.model,
                _format_rate(model.recall, 1, model.recall_interval),
                _format_rate(model.false_alarm_rate, 2, model.false_alarm_interval),
            ]
            if config.evasion:
                row.append(_format_rate(model.evasion_recall, 1))
            if config.poisoning:
                row.append(_format_rates(model.poisoned_recall, model.poisoned_false_alarm_rate))
            if config.recalibrate:
                row.append(
                    _format_rates(model.recalibrated_recall, model.recalibrated_false_alarm_rate)
                )
            if config.timing:
                row += [f"{model.fit_seconds:.2f}", f"{model.score_seconds:.3f}"]
            rows.append(row)
        return rows


def _format_rates(recall: float | None, false_alarm_rate: float | None) -> str:
    return f"{_format_rate(recall, 1)} at {_format_rate(false_alarm_rate, 2)}"


def _format_rate(
    rate: float | None, decimal_count: int, interval: ConfidenceInterval | None = None
) -> str:
    """Format `rate` as a percentage. Only 0 and 1 are shown as 0% and 100%.

    >>> _format_rate(0.99999, 1, (0.00002, 1))
    '99.9% (0.002 to 100.0)'
    """

    def format_number(fraction: float) -> str:
        resolution = 10**-decimal_count
        percent = 100 * fraction
        if 0 < percent < resolution:
            return f"{percent:.1g}"
        return f"{min(percent, 100 - resolution) if fraction < 1 else 100:.{decimal_count}f}"

    if rate is None:
        return "-"
    text = f"{format_number(rate)}%"
    return f"{text} ({' to '.join(map(format_number, interval))})" if interval else text
