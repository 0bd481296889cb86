"""The evasion test of Alshahrani et al. 2022: scoring attack rows that a GAN generated."""

import numpy as np
import polars as pl

from flowvax.auditing.labels import IS_ATTACK, get_attack_mask
from flowvax.auditing.results import GanAttackResult, MisclassificationRates
from flowvax.auditing.target import AuditTarget, get_feature_columns, predict_alerts
from flowvax.schema.labels import FAMILY_COLUMN
lazy from flowvax.synth.oversampling import fit_feature_gan  # loads JAX

_GENERATED_ROW_COUNT = 5_000
_TRAINING_STEP_COUNT = 400
_MAX_FAMILY_COUNT = 100


class GanAttackGenerator:
    """A conditional GAN over the features that `target` scores, fitted on the labelled `rows`."""

    def __init__(self, target: AuditTarget, rows: pl.DataFrame, seed: int) -> None:
        self._rows = _drop_rare_families(rows)
        families = self._rows[FAMILY_COLUMN].fill_null("")  # the empty name is benign
        self._class_indices = families.rank("dense").to_numpy().astype(np.int64) - 1
        class_paths: list[tuple[str, ...]] = [
            ("attack", family) if family else ("benign",) for family in families.unique().sort()
        ]
        self._gan = fit_feature_gan(
            self._rows,
            self._class_indices,
            class_paths,
            get_feature_columns(target),
            seed,
            _TRAINING_STEP_COUNT,
        )

    def generate_rows(
        self, row_count: int, rng: np.random.Generator, only_attacks: bool = False
    ) -> pl.DataFrame:
        """Generate valid rows in the class proportions of the real rows.

        Each takes its labels and its other non-feature columns from a random real row.
        """
        if only_attacks:
            eligible_indices = np.flatnonzero(get_attack_mask(self._rows))
        else:
            eligible_indices = np.arange(self._rows.height)
        template_indices = rng.choice(eligible_indices, row_count)
        features = self._gan.sample(self._class_indices[template_indices], rng)
        return self._rows[template_indices].with_columns(
            column.cast(self._rows.schema[column.name]) for column in features
        )


def evaluate_gan_attacks(
    target: AuditTarget, generator: GanAttackGenerator, real_rows: pl.DataFrame, seed: int
) -> GanAttackResult:
    """Compare the errors of `target` on generated attacks and on the attacks in `real_rows`."""
    rng = np.random.default_rng(seed)
    generated_rows = generator.generate_rows(_GENERATED_ROW_COUNT, rng, only_attacks=True)
    rows_by_family = generated_rows.sort(FAMILY_COLUMN).partition_by(FAMILY_COLUMN, as_dict=True)
    return GanAttackResult(
        generated=_measure_misclassification(target, generated_rows),
        real=_measure_misclassification(target, real_rows.filter(IS_ATTACK)),
        families={
            family: _measure_misclassification(target, rows)
            for (family,), rows in rows_by_family.items()
        },
    )


def _drop_rare_families(rows: pl.DataFrame) -> pl.DataFrame:
    """Keep the benign rows, and the attacks of the `_MAX_FAMILY_COUNT` largest families."""
    family_counts = rows[FAMILY_COLUMN].drop_nulls().value_counts().sort("count", FAMILY_COLUMN)
    largest_families = family_counts[FAMILY_COLUMN].tail(_MAX_FAMILY_COUNT)
    return rows.filter(pl.col(FAMILY_COLUMN).is_in(largest_families.implode()).fill_null(True))


def _measure_misclassification(
    target: AuditTarget, attacks: pl.DataFrame
) -> MisclassificationRates:
    is_alert = predict_alerts(target, attacks)
    predicted_families = target.predict_families(attacks)
    wrong_family_rate = None
    if predicted_families is not None:
        is_wrong_family = (predicted_families != attacks[FAMILY_COLUMN]).fill_null(False).to_numpy()
        wrong_family_rate = float((is_alert & is_wrong_family).mean())
    return MisclassificationRates(
        row_count=attacks.height,
        benign_rate=float(1 - is_alert.mean()),
        wrong_family_rate=wrong_family_rate,
    )
