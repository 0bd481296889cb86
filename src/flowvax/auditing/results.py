"""The records that an audit returns. Rates are fractions, or None if they were not measured."""

from typing import Literal

from msgspec import field

from flowvax.schema.records import Record

type Severity = Literal["high", "medium", "low"]
type PoisoningKind = Literal["gan", "flipped", "relabelled", "slipped"]

# The points of a recall curve, as fractions of the attacker's budget in every amount.
# Header fields cost nothing, so the attacker sets them at every fraction above 0.
BUDGET_FRACTIONS = (0.0, 0.01, 0.03, 0.1, 0.3, 1.0)
POISONING_DESCRIPTIONS: dict[PoisoningKind, str] = {
    "gan": "GAN rows with flipped labels",
    "flipped": "labels flipped at random",
    "relabelled": "attacks relabelled benign",
    "slipped": "attack-like rows slipped in as benign",
}


class AuditFinding(Record, frozen=True):
    """One weakness of the audited model, described by `text`, with `advice` on how to fix it.

    `loss` is the affected fraction of the attacks, or of the benign flows for false alarms.
    """

    severity: Severity = field(name="severity")
    kind: str = field(name="kind")
    text: str = field(name="text")
    advice: str = field(name="advice")
    loss: float = field(name="loss")


class RecallUnderAttack(Record, frozen=True):
    """Recall on a set of attack rows, without and with perturbations.

    Attributes
    ----------
    row_count : int
        The number of attack rows.
    searched_count : int
        The number of detected rows that were perturbed. `attacked_recall`, `certified_recall` and
        `curve` are estimated from them.
    clean_recall : float
        Recall on the unperturbed rows.
    attacked_recall : float or None
        Recall under the best perturbations found. None if the attacker controls no column.
    certified_recall : float or None
        The fraction that is provably detected under every perturbation. None if no proof was run.
    curve : tuple of float
        Recall under attack at each of `BUDGET_FRACTIONS`. Empty if the attacker controls no column.
    """

    row_count: int = field(name="rows")
    searched_count: int = field(name="searched")
    clean_recall: float = field(name="clean_recall")
    attacked_recall: float | None = field(name="attacked_recall")
    certified_recall: float | None = field(name="certified_recall")
    curve: tuple[float, ...] = field(name="curve")


class MisclassificationRates(Record, frozen=True):
    """The fractions of `row_count` attack rows that were predicted as benign, or as another family.

    `wrong_family_rate` is None for a model that does not distinguish families.
    """

    row_count: int = field(name="rows")
    benign_rate: float = field(name="benign")
    wrong_family_rate: float | None = field(name="another_attack")


class GanAttackResult(Record, frozen=True):
    """Errors on GAN-generated and on real attack rows. `families` divides the generated ones."""

    generated: MisclassificationRates = field(name="generated")
    real: MisclassificationRates = field(name="real")
    families: dict[str, MisclassificationRates] = field(name="families")


class EvasionResult(RecallUnderAttack, frozen=True):
    """`RecallUnderAttack` over all attack families, with the details of the evasions.

    Attributes
    ----------
    benign_row_count : int
        The number of benign rows.
    false_alarm_rate : float or None
        The fraction of them that alert.
    budget : dict of str to float
        The maximum amount of each perturbation dimension. Empty if the attacker controls no column.
    families : dict of str to RecallUnderAttack
        The results by attack family, largest family first.
    budget_fractions : tuple of float
        The fraction of `budget` at each point of `curve`.
    evasion_counts : dict of str to int
        The number of rows for which each attack method found an evasion.
    dimensions : dict of str to float
        The fraction of the evasions that need each perturbation dimension.
    features : dict of str to float
        The fraction of the evasions that alert again if only that feature is restored.
    free_columns : list of str
        The scored columns whose change cannot be derived. A certificate holds for any value of
        them, whereas the search changes them at most by an estimate.
    timed_out_fraction : float
        The fraction of the attacks whose proof reached the time limit.
    certified_appending_recall : float or None
        Certified recall against the same attacker if it only appends packets. None unless the
        format's bounds are tighter for that attacker, as CICFlowMeter's are.
    gan : GanAttackResult or None
        The result of the GAN test, if it was run.
    """

    benign_row_count: int = field(name="benign_rows")
    false_alarm_rate: float | None = field(name="false_alarm_rate")
    budget: dict[str, float] = field(name="budget")
    families: dict[str, RecallUnderAttack] = field(name="families")
    budget_fractions: tuple[float, ...] = field(name="budget_shares", default=BUDGET_FRACTIONS)
    evasion_counts: dict[str, int] = field(name="evaded_by", default_factory=dict)
    dimensions: dict[str, float] = field(name="levers", default_factory=dict)
    features: dict[str, float] = field(name="features", default_factory=dict)
    free_columns: list[str] = field(name="free_columns", default_factory=list)
    timed_out_fraction: float = field(name="timed_out", default=0.0)
    certified_appending_recall: float | None = field(
        name="certified_appending_recall", default=None
    )
    gan: GanAttackResult | None = field(name="gan", default=None)


class DetectionRates(Record, frozen=True):
    """`recall` is None without attack rows, and `false_alarm_rate` without benign rows."""

    accuracy: float = field(name="accuracy")
    recall: float | None = field(name="recall")
    false_alarm_rate: float | None = field(name="false_alarm_rate")


class RetrainingResult(Record, frozen=True):
    """One retrained model, measured on its poisoned `training` labels and on clean `test` labels.

    `excluded_count` is the number of training rows that the defence removed.
    """

    training: DetectionRates = field(name="training")
    test: DetectionRates = field(name="test")
    excluded_count: int = field(name="set_aside")


class PoisoningTrial(Record, frozen=True):
    """Retraining at one poisoning `rate`, without and with the defence. Rate 0 is the baseline."""

    rate: float = field(name="share")
    poisoned_row_count: int = field(name="rows")
    undefended: RetrainingResult = field(name="undefended")
    defended: RetrainingResult = field(name="defended")


class PoisoningResult(Record, frozen=True):
    """The `trials` of each kind of poisoning, in order of increasing rate.

    `defended` is whether the audited model itself was trained with the defence.
    """

    training_row_count: int = field(name="training_rows")
    test_row_count: int = field(name="test_rows")
    defended: bool = field(name="defended")
    trials: dict[PoisoningKind, tuple[PoisoningTrial, ...]] = field(name="kinds")
