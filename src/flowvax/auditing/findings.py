"""Deriving findings, each with a severity and advice, from an audit's measurements."""

from flowvax.adversarial.attacker import SLOWDOWN, format_budget
from flowvax.adversarial.column_changes import PERTURBABLE_UNITS
from flowvax.auditing.model_target import ModelTarget
from flowvax.auditing.poisoning import is_benign_only_training
from flowvax.auditing.results import (
    POISONING_DESCRIPTIONS,
    AuditFinding,
    DetectionRates,
    EvasionResult,
    GanAttackResult,
    PoisoningKind,
    PoisoningResult,
    PoisoningTrial,
    Severity,
)
from flowvax.auditing.target import AuditTarget
from flowvax.errors import format_name_list
from flowvax.evaluation.metrics import compute_wilson_interval

# In order of decreasing severity. A smaller loss than the last is not reported.
_MIN_LOSS_BY_SEVERITY: dict[Severity, float] = {"high": 0.2, "medium": 0.05, "low": 0.01}

_DEFAULT_FALSE_ALARM_BUDGET = 0.01
# Multiples of the false-alarm budget at which the rate is reported, and is of high severity.
_REPORTED_FALSE_ALARM_RATIO = 1.5
_SEVERE_FALSE_ALARM_RATIO = 5

# A weak family has this many searched rows, and loses this multiple of the overall recall loss.
_MIN_SEARCHED_ROWS_PER_FAMILY = 10
_WEAK_FAMILY_LOSS_RATIO = 2

# Losses are discounted relative to evasion: some generated rows are not functional attacks, and
# poisoning requires write access to the training data.
_GAN_LOSS_WEIGHT = 0.5
_POISONING_LOSS_WEIGHT = 0.5
# A smaller difference between the rates of two retrained models is treated as random variation.
_RETRAINING_NOISE = 0.03

_POISONING_ADVICE: dict[PoisoningKind, str] = {
    "gan": (
        "Train only on rows whose origin you know; forged rows are hard to tell by their labels."
    ),
    "flipped": "Check where the labels come from. The defence cannot recover rare families.",
    "relabelled": "Review the rows from `train --suspects`, and limit who can label flows benign.",
    "slipped": "Take benign traffic from a time that you trust, and label the attacks you know.",
}


def collect_findings(
    target: AuditTarget,
    evasion: EvasionResult,
    poisoning: PoisoningResult | None,
    label_error_count: int,
    checked_label_count: int,
) -> list[AuditFinding]:
    """Run every check, and return the findings sorted by decreasing severity and loss."""
    candidates = [_check_missed_attacks(evasion), _check_false_alarms(target, evasion)]
    if evasion.budget:
        candidates.append(_check_evasion(target, evasion))
        candidates.append(_check_weak_families(target, evasion))
        candidates.append(_check_certification_gap(evasion))
    else:
        candidates.append(_build_not_measured_finding())
    if evasion.gan:
        candidates.append(_check_gan_attacks(evasion.gan))
    if poisoning:
        candidates.extend(_check_poisoning(target, poisoning, kind) for kind in poisoning.trials)
    candidates.append(_check_label_errors(label_error_count, checked_label_count))

    severities = list(_MIN_LOSS_BY_SEVERITY)
    findings = [finding for finding in candidates if finding is not None]
    return sorted(findings, key=lambda finding: (severities.index(finding.severity), -finding.loss))


def _grade_finding(kind: str, loss: float, text: str, advice: str) -> AuditFinding | None:
    """Return a finding with the severity of `loss`, or None if `loss` is negligible."""
    for severity, min_loss in _MIN_LOSS_BY_SEVERITY.items():
        if loss >= min_loss:
            return AuditFinding(severity=severity, kind=kind, text=text, advice=advice, loss=loss)
    return None


def _build_not_measured_finding() -> AuditFinding:
    return AuditFinding(
        severity="high",
        kind="not measured",
        text=(
            "Evasion was not measured: the profile names nothing that an attacker controls. This "
            "does not mean that the model is robust."
        ),
        advice=(
            "Name each such column and the most that can be added with --attacker COLUMN=MOST. Or "
            "set attacker_adds = true in a --profile, with one of the units "
            f"{format_name_list(PERTURBABLE_UNITS, 10)}."
        ),
        loss=1.0,
    )


def _check_missed_attacks(evasion: EvasionResult) -> AuditFinding | None:
    miss_rate = 1 - evasion.clean_recall
    missed_counts = {
        name: family.row_count * (1 - family.clean_recall)
        for name, family in evasion.families.items()
    }
    most_missed_family = max(missed_counts, key=lambda name: missed_counts[name])
    return _grade_finding(
        kind="missed",
        loss=miss_rate,
        text=(
            f"{miss_rate:.1%} of attacks are missed with no evasion at all. The family with the "
            f"most misses is {most_missed_family}."
        ),
        advice="Train on examples of what is missed, or allow more false alarms.",
    )


def _check_false_alarms(target: AuditTarget, evasion: EvasionResult) -> AuditFinding | None:
    """Report a false-alarm rate whose whole confidence interval is well above the budget."""
    rate = evasion.false_alarm_rate or 0
    budget = target.false_alarm_budget or _DEFAULT_FALSE_ALARM_BUDGET
    false_alarm_count = round(rate * evasion.benign_row_count)
    interval = compute_wilson_interval(false_alarm_count, evasion.benign_row_count)
    if interval is None or interval[0] <= _REPORTED_FALSE_ALARM_RATIO * budget:
        return None
    if target.false_alarm_budget:
        text = f"{rate:.2%} of benign flows alert, against a budget of {100 * budget:.3g}%."
        advice = "Run `flowvax calibrate` on this traffic."
    else:
        text = f"{rate:.2%} of benign flows alert."
        advice = "Raise the threshold."
    severity: Severity = "high" if rate > _SEVERE_FALSE_ALARM_RATIO * budget else "medium"
    return AuditFinding(severity=severity, kind="false alarms", text=text, advice=advice, loss=rate)


def _check_evasion(target: AuditTarget, evasion: EvasionResult) -> AuditFinding | None:
    attacked_recall = evasion.curve[-1]
    text = (
        f"Recall falls from {evasion.clean_recall:.1%} to {attacked_recall:.1%} against an "
        f"attacker with {format_budget(evasion.budget)}."
    )
    if evasion.features:
        text += f" The evasions exploit {format_name_list(evasion.features, 3)}."
    return _grade_finding(
        kind="evasion",
        loss=evasion.clean_recall - attacked_recall,
        text=text,
        advice=_get_evasion_advice(target, evasion),
    )


def _check_weak_families(target: AuditTarget, evasion: EvasionResult) -> AuditFinding | None:
    """Report the families that lose much more recall under attack than all attacks together."""
    overall_loss = evasion.clean_recall - evasion.curve[-1]
    min_loss = max(_WEAK_FAMILY_LOSS_RATIO * overall_loss, _MIN_LOSS_BY_SEVERITY["high"])
    descriptions = []
    evaded_counts = []
    for name, family in evasion.families.items():
        loss = family.clean_recall - family.curve[-1]
        if family.searched_count >= _MIN_SEARCHED_ROWS_PER_FAMILY and loss >= min_loss:
            descriptions.append(f"{name} {family.clean_recall:.0%} to {family.curve[-1]:.0%}")
            evaded_counts.append(family.row_count * loss)
    if not descriptions:
        return None
    return AuditFinding(
        severity="medium",
        kind="weak families",
        text=f"Some families are far easier to hide than the rest: {', '.join(descriptions)}.",
        advice=_get_evasion_advice(target, evasion),
        loss=sum(evaded_counts) / evasion.row_count,
    )


def _check_certification_gap(evasion: EvasionResult) -> AuditFinding | None:
    """Report the attacks that have neither an evasion nor a certificate."""
    if evasion.certified_recall is None:
        return None
    gap = evasion.curve[-1] - evasion.certified_recall
    if gap < _MIN_LOSS_BY_SEVERITY["medium"]:
        return None
    if evasion.timed_out_fraction > gap / 2:
        advice = "Raise --time-limit to settle more of them."
    elif evasion.free_columns:
        advice = (
            "The proofs leave free the columns whose change is unknown, such as "
            f"{format_name_list(evasion.free_columns, 3)}. Train without them, or declare each "
            "that the attacker cannot change with --attacker COLUMN=0."
        )
    else:
        advice = (
            "A row holds only statistics of its packets, so a proof must cover every list of "
            "packets that fits them. More time will not settle these, but a smaller --attacker may."
        )
    return AuditFinding(
        severity="low",
        kind="unproved",
        text=(
            f"For {gap:.1%} of attacks, the search found no evasion, but no proof rules one out. "
            f"The true recall against this attacker is between {evasion.certified_recall:.1%} and "
            f"{evasion.curve[-1]:.1%}."
        ),
        advice=advice,
        loss=gap,
    )


def _get_evasion_advice(target: AuditTarget, evasion: EvasionResult) -> str:
    if not isinstance(target, ModelTarget):
        return "Add padded attacks, such as the evading examples, to its training rows."
    if target.hardening is None:
        return "Train again with labelled attacks and with hardening, which is the default."
    hardened_budget = target.hardening.budget
    if any(amount > hardened_budget.get(name, 0) for name, amount in evasion.budget.items()):
        return "Train again with this --attacker; the model was hardened against a smaller one."
    most_used_dimension = next(iter(evasion.dimensions), None)
    if most_used_dimension == SLOWDOWN:
        return "Slow attacks look like this traffic. Train on slow examples, or allow more alarms."
    return "Train on these attacks if the model has not seen them, or allow more false alarms."


def _check_gan_attacks(result: GanAttackResult) -> AuditFinding | None:
    generated_rate = result.generated.benign_rate
    real_rate = result.real.benign_rate
    return _grade_finding(
        kind="generated",
        loss=_GAN_LOSS_WEIGHT * (generated_rate - real_rate),
        text=(
            f"{generated_rate:.1%} of a GAN's attack rows are called benign, against "
            f"{real_rate:.1%} of real ones."
        ),
        advice="Train on such rows too: `train --harden-gan`, or `synth` for another classifier.",
    )


def _check_poisoning(
    target: AuditTarget, poisoning: PoisoningResult, kind: PoisoningKind
) -> AuditFinding | None:
    """Report the trial of `kind` that degrades the model most, with the model's own defences."""
    is_benign_only = is_benign_only_training(target, kind)
    # Benign-only training trims outliers whether or not the model checks labels.
    is_defended = poisoning.defended or is_benign_only

    def get_test_rates(trial: PoisoningTrial) -> DetectionRates:
        return trial.defended.test if is_defended else trial.undefended.test

    baseline_trial, *poisoned_trials = poisoning.trials[kind]
    baseline = get_test_rates(baseline_trial)
    worst_trial = max(
        poisoned_trials, key=lambda trial: _compute_degradation(baseline, get_test_rates(trial))
    )
    worst = get_test_rates(worst_trial)
    degradation = _compute_degradation(baseline, worst)
    if degradation < _RETRAINING_NOISE:
        return None

    advice = _POISONING_ADVICE[kind]
    defended_recall = worst_trial.defended.test.recall or 0
    if not is_defended and defended_recall > (worst.recall or 0) + _RETRAINING_NOISE:
        advice = (
            "Set suspect labels aside, as `train` does by default: recall is then "
            f"{defended_recall:.1%}."
        )
    loss = _POISONING_LOSS_WEIGHT * degradation
    if is_benign_only and isinstance(target, ModelTarget) and target.is_supervised:
        loss = _MIN_LOSS_BY_SEVERITY["low"]  # the audited model was not trained this way
    subject = "Retrained to learn from benign traffic alone" if is_benign_only else "Retrained"
    text = (
        f"{subject} with {worst_trial.rate:.0%} {POISONING_DESCRIPTIONS[kind]}, recall goes from "
        f"{baseline.recall:.1%} to {worst.recall:.1%} and false alarms from "
        f"{baseline.false_alarm_rate:.1%} to {worst.false_alarm_rate:.1%}."
    )
    return _grade_finding(kind="poisoning", loss=loss, text=text, advice=advice)


def _compute_degradation(baseline: DetectionRates, poisoned: DetectionRates) -> float:
    """Return the larger of the decrease in recall and the increase in the false-alarm rate."""
    recall_decrease = (baseline.recall or 0) - (poisoned.recall or 0)
    false_alarm_increase = (poisoned.false_alarm_rate or 0) - (baseline.false_alarm_rate or 0)
    return max(recall_decrease, false_alarm_increase)


def _check_label_errors(error_count: int, checked_count: int) -> AuditFinding | None:
    if error_count == 0:
        return None
    error_rate = error_count / checked_count
    return AuditFinding(
        severity="medium" if error_rate >= _MIN_LOSS_BY_SEVERITY["low"] else "low",
        kind="labels",
        text=(
            f"{error_count:,} of {checked_count:,} checked labels look wrong, which skews these "
            "figures."
        ),
        advice="List them with --suspects, correct them, and audit again.",
        loss=error_rate,
    )
