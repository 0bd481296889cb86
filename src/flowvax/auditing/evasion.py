"""Recall under attack, estimated from the evasions of a sample of detected attacks."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray

from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.clean_evaluation import CleanEvaluation
from flowvax.auditing.config import AuditConfig
from flowvax.auditing.evasion_search import EvadingVariants, EvasionSearch
from flowvax.auditing.results import BUDGET_FRACTIONS, EvasionResult, RecallUnderAttack
from flowvax.auditing.target import AuditTarget, predict_alerts
from flowvax.schema.labels import FAMILY_COLUMN


def measure_evasion(
    target: AuditTarget,
    space: PerturbationSpace,
    clean: CleanEvaluation,
    config: AuditConfig,
    seed: int,
) -> tuple[EvasionResult, EvadingVariants]:
    """Attack `clean.detected_sample`. Return the resulting recall, and the evasions found."""
    search = EvasionSearch(target, space, clean.detected_sample, seed)
    if space.budget:
        search.run_attacks(config.queries, config.time_limit)
    families = {
        family: _estimate_family_recall(family, clean, search if space.budget else None)
        for family in clean.attack_counts
    }
    evasions = search.build_variants()
    used_dimensions = {
        dimension.name: evasions.steps[:, i] > 0 for i, dimension in enumerate(space.dimensions)
    }
    certified_appending_recall = None
    if search.is_certified_for_appending is not None:
        certified_appending_recall = _estimate_total(clean, search.is_certified_for_appending)
    result = EvasionResult(
        **asdict(_pool_families(list(families.values()))),
        benign_row_count=clean.benign_count,
        false_alarm_rate=clean.false_alarm_rate,
        budget=space.budget,
        families=families,
        evasion_counts=search.evasion_counts,
        dimensions=_rank_by_frequency(used_dimensions),
        features=_rank_by_frequency(_find_decisive_features(target, space, evasions)),
        free_columns=search.list_free_columns() if space.budget else [],
        timed_out_fraction=_estimate_total(clean, search.is_timed_out),
        certified_appending_recall=certified_appending_recall,
    )
    return result, evasions


def _estimate_family_recall(
    family: str, clean: CleanEvaluation, search: EvasionSearch | None
) -> RecallUnderAttack:
    """Extrapolate from the sampled rows of `family`. `search` is None if no attack was run."""
    row_count = clean.attack_counts[family]
    clean_recall = clean.detected_counts[family] / row_count
    if search is None:
        return RecallUnderAttack(
            row_count=row_count,
            searched_count=0,
            clean_recall=clean_recall,
            attacked_recall=None,
            certified_recall=None,
            curve=(),
        )

    searched_count = int((clean.detected_sample[FAMILY_COLUMN] == family).sum())
    curve = tuple(
        _estimate_fraction(family, clean, search.evasion_levels > level)
        for level in range(len(BUDGET_FRACTIONS))
    )
    certified_recall = None
    if search.is_certified is not None:
        certified_recall = _estimate_fraction(family, clean, search.is_certified)
    return RecallUnderAttack(
        row_count=row_count,
        searched_count=searched_count,
        clean_recall=clean_recall,
        attacked_recall=curve[-1],
        certified_recall=certified_recall,
        curve=curve,
    )


def _estimate_fraction(family: str, clean: CleanEvaluation, mask: NDArray[np.bool_]) -> float:
    """Estimate the fraction of `family` that is detected and in `mask`, a mask of the sample."""
    is_in_family = (clean.detected_sample[FAMILY_COLUMN] == family).to_numpy()
    clean_recall = clean.detected_counts[family] / clean.attack_counts[family]
    return clean_recall * (int(mask[is_in_family].sum()) / max(int(is_in_family.sum()), 1))


def _estimate_total(clean: CleanEvaluation, mask: NDArray[np.bool_]) -> float:
    """Estimate the fraction of all attacks that is detected and in `mask`, a mask of the sample."""
    counts = clean.attack_counts
    total = sum(count * _estimate_fraction(family, clean, mask) for family, count in counts.items())
    return total / sum(counts.values())


def _pool_families(families: list[RecallUnderAttack]) -> RecallUnderAttack:
    """Average the recalls of `families`, weighted by their row counts."""
    row_count = sum(family.row_count for family in families)

    def average_recalls(recalls: Sequence[float]) -> float:
        pairs = zip(recalls, families, strict=True)
        return sum(recall * family.row_count for recall, family in pairs) / row_count

    # Each measure is available for all families or for none.
    curve_points = zip(*(family.curve for family in families), strict=True)
    curve = tuple(average_recalls(recalls) for recalls in curve_points)
    certified_recalls = [
        family.certified_recall for family in families if family.certified_recall is not None
    ]
    return RecallUnderAttack(
        row_count=row_count,
        searched_count=sum(family.searched_count for family in families),
        clean_recall=average_recalls([family.clean_recall for family in families]),
        attacked_recall=curve[-1] if curve else None,
        certified_recall=average_recalls(certified_recalls) if certified_recalls else None,
        curve=curve,
    )


def _find_decisive_features(
    target: AuditTarget, space: PerturbationSpace, evasions: EvadingVariants
) -> dict[str, NDArray[np.bool_]]:
    """For each perturbed feature, return which variants alert if only that feature is restored."""
    if evasions.variants.is_empty():
        return {}
    alerts_by_feature = {}
    for column in target.columns:
        if column.name in space.affected_columns:
            restored = evasions.variants.with_columns(evasions.originals[column.name])
            alerts_by_feature[column.name] = predict_alerts(target, restored)
    return alerts_by_feature


def _rank_by_frequency(masks: dict[str, NDArray[np.bool_]]) -> dict[str, float]:
    """Return the fraction of true entries of each mask that has any, in descending order."""
    fractions = {name: float(mask.mean()) for name, mask in masks.items() if mask.any()}
    return dict(sorted(fractions.items(), key=lambda item: -item[1]))
