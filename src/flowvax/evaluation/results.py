"""The records that describe a model's performance on labelled flows."""

from typing import Any

from msgspec import field

from flowvax.notebook import NotebookDisplayMixin
from flowvax.schema.records import Record, to_builtins


class GroupRecall(Record, frozen=True):
    """The recall of one attack family or attack type.

    Attributes
    ----------
    rows
        The number of attack rows in the group.
    detected
        The number of them that raised an alert.
    recall
        `detected` divided by `rows`.
    interval
        The 95% confidence interval of `recall`.
    seen
        Whether the group was in the training data.
    predicted_families
        The number of detected rows for each predicted family.
    """

    rows: int = field(name="rows")
    detected: int = field(name="caught")
    recall: float = field(name="recall")
    interval: tuple[float, ...] = field(name="interval")
    seen: bool = field(name="seen")
    predicted_families: dict[str, int] = field(name="named_as")


class ThresholdCurve(Record, frozen=True):
    """The rates if every row with a score of at least `score[i]` raised an alert.

    Scores are in descending order. A rate is None if the input has no rows of its class.
    """

    score: tuple[float, ...] = field(name="score")
    false_alarm_rate: tuple[float | None, ...] = field(name="false_alarm_rate")
    recall: tuple[float | None, ...] = field(name="recall")
    precision: tuple[float, ...] = field(name="precision")


class Evaluation(Record, NotebookDisplayMixin, frozen=True):
    """Detection metrics on labelled flows. Rates are fractions, or None if they are undefined.

    Attributes
    ----------
    rows
        The number of evaluated rows.
    unknown_rows
        The number of rows that were excluded because their label is unknown.
    budget
        The false-alarm rate that the model was calibrated for.
    accuracy, precision, recall, false_alarm_rate, f1, weighted_f1, mcc
        The binary metrics at the model's threshold, with attacks as the positive class.
    roc_auc, pr_auc
        The area under the ROC curve, and the average precision.
    seen_recall
        The recall of attack types that were in the training data.
    unseen_recall
        The recall of the other attack types.
    family_accuracy
        The fraction of detected attacks of seen families whose predicted family is correct.
    confusion
        The counts of true and false positives and negatives.
    intervals
        The 95% confidence interval of each metric, by metric name.
    families
        The recall of each attack family, in descending order of size.
    attacks
        The recall of each attack type, in descending order of size.
    curve
        The rates at other thresholds.
    drift
        The total variation distance of each column whose benign values have drifted.
    notes
        Warnings about the input.
    benign_per_day
        The input's benign flows per day, or None for a sample or under a minute of flows.
    training_rows
        The number of evaluated rows that have the features of a training row. It is None for
        held-out metrics, and for a model that does not record its training rows.
    without_training_rows
        The metrics of the other rows. None if no row, or every row, was in training.
    """

    rows: int = field(name="rows")
    unknown_rows: int = field(name="unknown_rows")
    budget: float = field(name="budget")
    accuracy: float | None = field(name="accuracy")
    precision: float | None = field(name="precision")
    recall: float | None = field(name="recall")
    false_alarm_rate: float | None = field(name="false_alarm_rate")
    f1: float | None = field(name="f1")
    weighted_f1: float | None = field(name="weighted_f1")
    mcc: float | None = field(name="mcc")
    roc_auc: float | None = field(name="roc_auc")
    pr_auc: float | None = field(name="pr_auc")
    seen_recall: float | None = field(name="seen_recall")
    unseen_recall: float | None = field(name="unseen_recall")
    family_accuracy: float | None = field(name="family_accuracy")
    confusion: dict[str, int] = field(name="confusion")
    intervals: dict[str, tuple[float, ...] | None] = field(name="intervals")
    families: dict[str, GroupRecall] = field(name="families")
    attacks: dict[str, GroupRecall] = field(name="attacks")
    curve: ThresholdCurve = field(name="curve")
    drift: dict[str, float] = field(name="drift", default_factory=dict)
    notes: list[str] = field(name="notes", default_factory=list)
    benign_per_day: float | None = field(name="benign_per_day", default=None)
    training_rows: int | None = field(name="training_rows", default=None)
    without_training_rows: Evaluation | None = field(name="without_training_rows", default=None)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON output of `flowvax evaluate`."""
        return to_builtins(self)
