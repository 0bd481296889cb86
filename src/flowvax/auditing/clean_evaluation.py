"""The one pass over the audited flows: exact counts without attack, and samples for later tests."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.auditing.labels import IS_ATTACK, IS_BENIGN, IS_UNKNOWN
from flowvax.auditing.target import AuditTarget, predict_alerts
from flowvax.errors import InputError
from flowvax.pipeline.label_counts import LabelCounts
from flowvax.pipeline.sampling import ReservoirSampler
from flowvax.schema.labels import FAMILY_COLUMN, ROW_INDEX_COLUMN
from flowvax.training.dataset import MAX_FAMILIES

_SAMPLE_ROWS_PER_CLASS = 5_000
# A family's weight in the sample of detected attacks is its size to this power.
_FAMILY_WEIGHT_EXPONENT = 0.6
_MIN_SAMPLE_ROWS_PER_FAMILY = 10
# Further families are merged, as labels that are nearly all distinct would exhaust memory.
_MAX_TRACKED_FAMILIES = 5 * MAX_FAMILIES
_OVERFLOW_FAMILY = "other families"
_ALERT_COLUMN = "_alert"


@dataclass(frozen=True, eq=False)
class CleanEvaluation:
    """A model's results on the unperturbed flows.

    Attributes
    ----------
    attack_counts, detected_counts : dict of str to int
        The number of attack flows, and of those that alert, by family, largest family first.
    benign_count, false_alarm_count : int
        The number of benign flows, and of those that alert.
    unknown_count : int
        The number of flows that were skipped because their label is unknown.
    detected_sample : DataFrame
        A sample of the detected attacks, stratified by family, in input order.
    labelled_sample : DataFrame
        A sample of the benign flows and one of the attacks, in input order.
    """

    attack_counts: dict[str, int]
    detected_counts: dict[str, int]
    benign_count: int
    false_alarm_count: int
    unknown_count: int
    detected_sample: pl.DataFrame
    labelled_sample: pl.DataFrame

    @property
    def false_alarm_rate(self) -> float | None:
        return self.false_alarm_count / self.benign_count if self.benign_count else None


class _FamilyAccumulator:
    """Counts rows and alerts by family, with the key None for benign, and samples detections."""

    def __init__(self, sample_size: int, seed: int) -> None:
        self.row_counts: Counter[str | None] = Counter()
        self.alert_counts: Counter[str | None] = Counter()
        self._samplers: dict[str, ReservoirSampler] = {}
        self._sample_size = sample_size
        self._seed = seed

    @property
    def families(self) -> list[str]:
        """The attack families, largest first."""
        return sorted(self._samplers, key=lambda family: (-self.row_counts[family], family))

    def add_rows(self, rows: pl.DataFrame, is_alert: NDArray[np.bool_]) -> None:
        rows = rows.with_columns(pl.Series(_ALERT_COLUMN, is_alert))
        for (family,), family_rows in rows.partition_by(FAMILY_COLUMN, as_dict=True).items():
            is_new_family = bool(family) and family not in self.row_counts
            if is_new_family and len(self.row_counts) > _MAX_TRACKED_FAMILIES:
                family = _OVERFLOW_FAMILY
            alerts = family_rows.filter(_ALERT_COLUMN).drop(_ALERT_COLUMN)
            self.row_counts[family] += family_rows.height
            self.alert_counts[family] += alerts.height
            if not family:
                continue
            if family not in self._samplers:
                self._samplers[family] = ReservoirSampler(self._sample_size, self._seed)
            self._samplers[family].add(alerts.with_columns(pl.lit(family).alias(FAMILY_COLUMN)))

    def sample_detected_attacks(self) -> pl.DataFrame:
        """Return about `sample_size` detected attacks. Small families are oversampled."""
        families = sorted(self.families, key=lambda family: self.alert_counts[family])
        detected_counts = np.array([self.alert_counts[family] for family in families])
        if detected_counts.sum() <= self._sample_size:
            return _concatenate_in_input_order([self._samplers[name].rows for name in families])

        # The constant prevents a division by zero. Small families come first, so that the part of
        # their quota that they cannot fill goes to the larger ones.
        weights = detected_counts**_FAMILY_WEIGHT_EXPONENT + 1e-9
        remaining_count = self._sample_size
        samples = []
        for i, family in enumerate(families):
            quota = round(remaining_count * weights[i] / weights[i:].sum())
            sample = self._samplers[family].rows.head(max(quota, _MIN_SAMPLE_ROWS_PER_FAMILY))
            samples.append(sample)
            remaining_count -= sample.height
        return _concatenate_in_input_order(samples)


def evaluate_clean_flows(target: AuditTarget, sample_size: int, seed: int) -> CleanEvaluation:
    """Score every labelled flow of `target`, and sample about `sample_size` detected attacks."""
    input_name = target.flows.name
    if not target.flows.labelled:
        raise InputError(f"{input_name}: has no labels; name their column with --label")
    label_counts = LabelCounts(target.flows)
    accumulator = _FamilyAccumulator(sample_size, seed)
    benign_sampler = ReservoirSampler(_SAMPLE_ROWS_PER_CLASS, seed)
    attack_sampler = ReservoirSampler(_SAMPLE_ROWS_PER_CLASS, seed)
    unknown_count = 0
    for batch in target.read_batches():
        label_counts.add(batch)
        rows = batch.filter(~IS_UNKNOWN)
        unknown_count += batch.height - rows.height
        if rows.height:
            accumulator.add_rows(rows, predict_alerts(target, rows))
        benign_sampler.add(rows.filter(IS_BENIGN))
        attack_sampler.add(rows.filter(IS_ATTACK))

    if label_error := label_counts.describe_unmapped_labels():
        raise InputError(f"{input_name}: {label_error}")
    families = accumulator.families
    if not families:
        raise InputError(f"{input_name}: has no labelled attacks to audit with")
    return CleanEvaluation(
        attack_counts={family: accumulator.row_counts[family] for family in families},
        detected_counts={family: accumulator.alert_counts[family] for family in families},
        benign_count=accumulator.row_counts[None],
        false_alarm_count=accumulator.alert_counts[None],
        unknown_count=unknown_count,
        detected_sample=accumulator.sample_detected_attacks(),
        labelled_sample=_concatenate_in_input_order([benign_sampler.rows, attack_sampler.rows]),
    )


def _concatenate_in_input_order(samples: list[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(samples).sort(ROW_INDEX_COLUMN)
