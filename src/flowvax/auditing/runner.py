"""`audit`, which runs the evasion, GAN, poisoning and label tests, and its result."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from flowvax.adversarial.attacker import Attacker
from flowvax.adversarial.column_changes import PERTURBABLE_UNITS
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.classifier_inputs import PrepareFunction
from flowvax.auditing.classifier_target import ClassifierTarget, RetrainingError
from flowvax.auditing.clean_evaluation import CleanEvaluation, evaluate_clean_flows
from flowvax.auditing.config import DEFAULT_QUERIES, DEFAULT_ROWS, DEFAULT_TIME_LIMIT, AuditConfig
from flowvax.auditing.evading_examples import build_evading_examples
from flowvax.auditing.evasion import measure_evasion
from flowvax.auditing.findings import collect_findings
from flowvax.auditing.gan_attacks import GanAttackGenerator, evaluate_gan_attacks
from flowvax.auditing.labels import get_attack_mask
from flowvax.auditing.model_target import ModelTarget
from flowvax.auditing.poisoner import Poisoner
from flowvax.auditing.poisoning import (
    MIN_ROWS_PER_CLASS,
    has_enough_rows_per_class,
    measure_poisoning,
    split_train_test,
)
from flowvax.auditing.results import AuditFinding, EvasionResult, PoisoningResult
from flowvax.auditing.site.results import SiteAudit
from flowvax.auditing.site.runner import audit_site
from flowvax.auditing.target import AuditTarget, get_feature_columns
from flowvax.errors import InputError, format_name_list
from flowvax.features.encoder import Encoder
from flowvax.files import PathLike
from flowvax.incidents.allowlist import load_allowlist
from flowvax.model.model import Model
from flowvax.notebook import NotebookDisplayMixin
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema.labels import LABEL_CLASS_COLUMN
from flowvax.schema.records import to_builtins
from flowvax.sources.rules import Rules
from flowvax.training.label_errors import build_label_error_table, find_suspected_label_errors

_MAX_LISTED_FREE_COLUMNS = 8


@dataclass(frozen=True, eq=False)
class Audit(NotebookDisplayMixin):
    """The result of `audit`.

    Attributes
    ----------
    model : str
        A description of the audited model.
    findings : list of AuditFinding
        The weaknesses found, the most severe first.
    evasion : EvasionResult
        Recall without and under attack, overall and by family.
    poisoning : PoisoningResult or None
        The results of retraining on poisoned rows, if that was run.
    config : AuditConfig
        The computational budget of the audit.
    seed : int
        The random seed.
    notes : list of str
        Remarks on the input, and on what the results do not cover.
    examples : DataFrame
        One evading variant of each evaded row, in the input's columns.
    suspects : DataFrame
        The sampled input rows whose labels are suspected to be wrong.
    """

    model: str
    findings: list[AuditFinding]
    evasion: EvasionResult
    poisoning: PoisoningResult | None
    config: AuditConfig
    seed: int
    notes: list[str]
    examples: pl.DataFrame = field(repr=False)
    suspects: pl.DataFrame = field(repr=False)

    def has_min_recall(self, min_recall: float) -> bool:
        """Return whether recall under attack was measured, and is at least `min_recall`."""
        recall = self.evasion.attacked_recall
        return recall is not None and recall >= min_recall

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object of `flowvax audit --json`, which has row counts for the tables."""
        return to_builtins(
            {
                "model": self.model,
                "findings": self.findings,
                "evasion": self.evasion,
                "poisoning": self.poisoning,
                "effort": self.config,
                "seed": self.seed,
                "notes": self.notes,
                "examples": self.examples.height,
                "suspects": self.suspects.height,
            }
        )


def audit(
    model: Any,
    data: Any,
    attacker: Attacker | None = None,
    *,
    rows: int = DEFAULT_ROWS,
    queries: int = DEFAULT_QUERIES,
    time_limit: float = DEFAULT_TIME_LIMIT,
    gan: bool = True,
    poisoning: bool = True,
    seed: int = 0,
    columns: Sequence[str] | None = None,
    threshold: float | None = None,
    prepare: PrepareFunction | None = None,
    cluster: Any = None,
    site: bool | None = None,
    hosts: int | None = None,
    allow: Rules | PathLike | None = None,
) -> Audit | SiteAudit:
    """Measure what a model misses, on flows that it was not trained on.

    With labelled attacks, the audit measures how the model can be evaded and poisoned. Without
    them, a model with a site baseline gets a site audit: simulated attacks are added to `data` in
    memory, one at a time, and go through the decision logic of `detect`. Its keywords are `hosts`,
    `allow` and `seed`.

    Parameters
    ----------
    model : Model or classifier
        A flowvax model, a fitted classifier with `predict_proba`, or a fitted outlier detector of
        scikit-learn or PyOD.
    data : anything that `read` accepts
        Labelled flows that include attacks, or for a site audit, a day of the site's logs.
    attacker : Attacker, optional
        The perturbation budget. The default is the one that a flowvax model was trained with, and
        `Attacker()` for another classifier.
    rows : int, default 1000
        The approximate number of detected attacks to perturb. Clean recall and the false-alarm rate
        are always measured on all rows.
    queries : int, default 1000
        The maximum number of variants of each row that the black-box search scores.
    time_limit : float, default 0.05
        Seconds for the proof of each row. It is counted as 10,000 bound computations per second, so
        that results are reproducible.
    gan : bool, default True
        Whether to train a GAN, and to score the attack rows that it generates.
    poisoning : bool, default True
        Whether to retrain the model on poisoned rows.
    seed : int, default 0
        The random seed.
    columns : sequence of str, optional
        For another classifier: its input columns, in order. Needed only if it has no
        `feature_names_in_`, and its number of features does not identify them.
    threshold : float, optional
        For another classifier: the probability of attack above which it alerts. The default is 0.5.
        For an outlier detector: that anomaly score. The default agrees with its `predict`.
    prepare : callable, optional
        For another classifier: converts a Polars frame of its columns to its input, if that is
        neither a frame nor an array. With `prepare`, recall cannot be certified.
    cluster : Cluster or str, optional
        Distributes the retraining on poisoned rows.
    site : bool, optional
        Whether to run the site audit. By default, it runs if `model` has a site baseline and `data`
        has no labelled attack.
    hosts : int, optional
        For a site audit: each attack is added to this many of the busiest hosts. The default is 1.
    allow : Rules or path, optional
        For a site audit: the allowlist that `detect` runs with.

    Returns
    -------
    Audit or SiteAudit

    Raises
    ------
    InputError
        If a keyword is invalid, if `data` has no labelled attacks and `model` no site baseline, or
        if `model` cannot score `data`.
    """
    if isinstance(model, Model):
        _reject_classifier_keywords(columns=columns or None, threshold=threshold, prepare=prepare)
        data = read(data)
    if site is None:
        site = is_site_audit(model, data)
    if site:
        if not _has_site_baseline(model):
            raise InputError(
                "a site audit needs a flowvax model with a site baseline, which `train` stores "
                "for complete logs with addresses and times"
            )
        _reject_keywords("to a site audit", attacker=attacker, cluster=cluster)
        allowlist = load_allowlist(allow, data.options.time_zone)
        return audit_site(model, data, allowlist, 1 if hosts is None else hosts, seed)
    _reject_keywords("to an audit on labelled attacks", hosts=hosts, allow=allow)
    config = AuditConfig(
        rows=rows, queries=queries, time_limit=time_limit, gan=gan, poisoning=poisoning
    )
    target: AuditTarget
    if isinstance(model, Model):
        target = ModelTarget(model.select_for_input(data), data)
    else:
        target = ClassifierTarget(model, data, columns, threshold, prepare)
    return _audit_target(target, attacker or target.attacker, config, seed, cluster)


def is_site_audit(model: Any, flows: Flows) -> bool:
    """Return whether `model` has a site baseline and `flows` have no labelled attack."""
    if not _has_site_baseline(model):
        return False
    # A pass without names would warn that the DNS, TLS and HTTP logs are skipped.
    flows = flows.with_names().apply_profile(model.profile)
    batches = flows.batches() if flows.labelled else ()
    return not any((rows[LABEL_CLASS_COLUMN] == "attack").any() for rows in batches)


def _has_site_baseline(model: Any) -> bool:
    return isinstance(model, Model) and model.site_baseline is not None


def _reject_keywords(scope: str, **keywords: object) -> None:
    given_names = [name for name, value in keywords.items() if value is not None]
    if given_names:
        raise InputError(f"{format_name_list(given_names)} cannot be given {scope}")


def _reject_classifier_keywords(**keywords: object) -> None:
    """Raise if any of `keywords`, which apply only to a third-party classifier, is not None."""
    given_names = [name for name, value in keywords.items() if value is not None]
    if given_names:
        raise InputError(
            f"{format_name_list(given_names)} cannot be used with a flowvax model, which has its "
            "own columns and threshold; `calibrate` changes the threshold"
        )


def _audit_target(
    target: AuditTarget, attacker: Attacker, config: AuditConfig, seed: int, cluster: Any
) -> Audit:
    clean = evaluate_clean_flows(target, config.rows, seed)
    notes = list(target.get_notes())
    sample = clean.labelled_sample

    space = PerturbationSpace(target.profile, attacker, sample.columns, target.windows)
    evasion, evasions = measure_evasion(target, space, clean, config, seed)
    examples, example_notes = build_evading_examples(target.source, attacker, space, evasions)
    notes.extend(_describe_coverage(target, clean, space, evasion))
    if not attacker.inserts:
        notes.append("These results do not cover an attacker who inserts packets within a flow.")
    notes.extend(example_notes)

    training_rows, test_rows = split_train_test(target, sample, seed)
    gan_generator = None
    if config.gan:
        if get_attack_mask(training_rows).sum() >= MIN_ROWS_PER_CLASS:
            gan_generator = GanAttackGenerator(target, training_rows, seed)
            gan_result = evaluate_gan_attacks(target, gan_generator, sample, seed)
            evasion = replace(evasion, gan=gan_result)
        else:
            notes.append("There are too few attacks to train a GAN on.")

    poisoning = None
    if config.poisoning:
        if has_enough_rows_per_class(training_rows) and has_enough_rows_per_class(test_rows):
            poisoner = Poisoner(training_rows, space, gan_generator, seed)
            try:
                poisoning = measure_poisoning(target, poisoner, training_rows, test_rows, cluster)
            except RetrainingError as error:
                notes.append(f"Poisoning was not measured, as {error}")
        else:
            notes.append("There are too few benign rows or attacks to retrain on for poisoning.")

    suspects = _list_label_errors(target, sample, seed)
    return Audit(
        model=target.name,
        findings=collect_findings(target, evasion, poisoning, suspects.height, sample.height),
        evasion=evasion,
        poisoning=poisoning,
        config=config,
        seed=seed,
        notes=notes,
        examples=examples,
        suspects=suspects,
    )


def _list_label_errors(target: AuditTarget, rows: pl.DataFrame, seed: int) -> pl.DataFrame:
    encoder = Encoder.fit(rows, get_feature_columns(target))
    suggested_labels = find_suspected_label_errors(rows, encoder, seed)
    return build_label_error_table(rows, suggested_labels, target.profile)


def _describe_coverage(
    target: AuditTarget, clean: CleanEvaluation, space: PerturbationSpace, evasion: EvasionResult
) -> list[str]:
    """Return notes on the rows, columns and tests that the evasion results do not cover."""
    notes = []
    if clean.unknown_count:
        notes.append(f"{clean.unknown_count:,} flows with an unknown label were left out.")
    detected_count = sum(clean.detected_counts.values())
    if 0 < evasion.searched_count < detected_count:
        notes.append(
            f"{evasion.searched_count:,} of the {detected_count:,} caught attacks were attacked, "
            "spread over the families. Recall under attack and certified recall are estimated from "
            "them; --rows raises the number."
        )
    if isinstance(target, ModelTarget) and evasion.searched_count:
        training_count = target.count_training_rows(clean.detected_sample)
        if training_count:
            notes.append(
                f"{training_count:,} of the {evasion.searched_count:,} attacked flows were also in "
                "training, so they may be harder to hide than new attacks."
            )
    if space.columns.unbudgeted_columns:
        names = format_name_list(space.columns.unbudgeted_columns)
        notes.append(
            f"The attacker could not use {names}: give each a budget with --attacker COLUMN=MOST, "
            f"or one of the units {format_name_list(PERTURBABLE_UNITS, 10)}."
        )
    if evasion.free_columns:
        names = format_name_list(evasion.free_columns, _MAX_LISTED_FREE_COLUMNS)
        text = (
            f"It is unknown how the attacker changes {names}. The search cannot make full use of "
            "them, so real recall under attack may be lower."
        )
        if evasion.certified_recall is not None:
            text += " Certified recall holds for any value of them."
        notes.append(text)
    if evasion.budget and target.lower_bound is None:
        notes.append("Nothing is certified: proofs need a forest, a tree or immune detectors.")
    return notes
