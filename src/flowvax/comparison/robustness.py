"""Recall under evasion, and training rows with wrong or missing labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.certificates import LowerBoundFunction
from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.clean_evaluation import CleanEvaluation
from flowvax.auditing.config import AuditConfig
from flowvax.auditing.evasion import measure_evasion
from flowvax.auditing.labels import IS_ATTACK
from flowvax.auditing.poisoner import Poisoner
from flowvax.auditing.target import AuditTarget, ThresholdedScorer
from flowvax.detectors.network import DenseNetwork
from flowvax.errors import InputError
from flowvax.evaluation.weights import WEIGHT_COLUMN, get_weight_expression
from flowvax.features.context.tracker import HostContextTracker
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN, LABEL_CLASS_COLUMN
from flowvax.schema.profile import Column

EVASION_CONFIG = AuditConfig(rows=300, queries=300)
_MIN_SEARCHED_ROWS_PER_FAMILY = 10


@dataclass(frozen=True)
class _BlackBoxTarget:
    """The part of `AuditTarget` that the search uses. No model gets gradient attacks or proofs."""

    score_rows: Callable[[pl.DataFrame], NDArray[np.float64]]
    threshold: float
    columns: list[Column]
    lower_bound: LowerBoundFunction | None = None
    network: tuple[Encoder, DenseNetwork] | None = None


def measure_evasion_recall(
    detector: ThresholdedScorer,
    columns: list[Column],
    space: PerturbationSpace,
    rows: pl.DataFrame,
    is_alert: NDArray[np.bool_],
    seed: int,
) -> float | None:
    """Return the recall on `rows` after a search for evasions, or None if nothing can change."""
    if not space.budget:
        return None
    attacks = rows.filter(IS_ATTACK)
    detected = rows.filter(IS_ATTACK & pl.Series(is_alert))
    if detected.is_empty():
        return 0.0
    attack_counts = _count_families(attacks)
    family_size = pl.len().over(FAMILY_COLUMN).cast(pl.Int64)
    quota = (EVASION_CONFIG.rows * family_size // pl.len()).clip(_MIN_SEARCHED_ROWS_PER_FAMILY)
    sample = detected.filter(pl.int_range(pl.len()).shuffle(seed).over(FAMILY_COLUMN) < quota)
    clean = CleanEvaluation(
        attack_counts=attack_counts,
        detected_counts=dict.fromkeys(attack_counts, 0) | _count_families(detected),
        benign_count=0,
        false_alarm_count=0,
        unknown_count=0,
        detected_sample=sample,
        labelled_sample=sample,
    )
    target = _BlackBoxTarget(detector.score_rows, detector.threshold, columns)
    result, _ = measure_evasion(cast(AuditTarget, target), space, clean, EVASION_CONFIG, seed)
    return result.attacked_recall


def poison_labels(
    rows: pl.DataFrame, space: PerturbationSpace, rate: float, seed: int
) -> pl.DataFrame:
    """Return `rows` with a random fraction `rate` of their attacks labelled benign."""
    if not rate or rows.filter(IS_ATTACK).is_empty():
        return rows
    poisoned_rows, _ = Poisoner(rows, space, None, seed).poison_rows("relabelled", rate)
    return poisoned_rows


def remove_labels(rows: pl.DataFrame, windows: ContextWindows | None) -> pl.DataFrame:
    """Return `rows` with unknown labels, and without weights, which depend on the labels.

    Their host context is computed again, so that it has no trace of the attacks that they lack.
    """
    if windows is not None:
        if WEIGHT_COLUMN in rows.columns:
            raise InputError("unlabelled needs every flow for host context; raise --max-rows")
        rows = HostContextTracker(windows).add_context_columns(rows)
    return rows.drop(WEIGHT_COLUMN, strict=False).with_columns(
        pl.lit("unknown").alias(LABEL_CLASS_COLUMN),
        pl.lit(None, pl.String).alias(FAMILY_COLUMN),
        pl.lit(None, pl.String).alias(ATTACK_TYPE_COLUMN),
    )


def _count_families(attacks: pl.DataFrame) -> dict[str, int]:
    counts = attacks.group_by(FAMILY_COLUMN).agg(get_weight_expression(attacks).sum())
    return dict(counts.sort(FAMILY_COLUMN).rows())
