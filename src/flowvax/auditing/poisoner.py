"""Poisoned copies of a training set."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.perturbations import PerturbationSpace
from flowvax.auditing.gan_attacks import GanAttackGenerator
from flowvax.auditing.labels import IS_ATTACK, get_attack_mask
from flowvax.auditing.results import POISONING_DESCRIPTIONS, PoisoningKind
from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN, LABEL_CLASS_COLUMN

_GAN_LABEL_FLIP_RATE = 0.75  # as in Alshahrani et al. 2022
_BENIGN_LABELS = {LABEL_CLASS_COLUMN: "benign", FAMILY_COLUMN: None, ATTACK_TYPE_COLUMN: None}


class Poisoner:
    """Applies each of `kinds` to the training `rows`. The kind "gan" needs a `gan_generator`."""

    def __init__(
        self,
        rows: pl.DataFrame,
        space: PerturbationSpace,
        gan_generator: GanAttackGenerator | None,
        seed: int,
    ) -> None:
        self._rows = rows
        self._attacks = rows.filter(IS_ATTACK)
        self._space = space
        self._gan_generator = gan_generator
        self._seed = seed
        self.kinds = list(POISONING_DESCRIPTIONS)
        if gan_generator is None:
            self.kinds.remove("gan")

    def poison_rows(self, kind: PoisoningKind, rate: float) -> tuple[pl.DataFrame, int]:
        """Return the training rows poisoned at `rate`, and the number of poisoned rows in them.

        `rate` is a fraction of all rows for "gan" and "flipped", of the attacks for "relabelled",
        and of the benign rows for "slipped". Injected rows count towards that total.
        """
        rng = np.random.default_rng(self._seed)
        match kind:
            case "flipped":
                is_eligible = np.ones(self._rows.height, bool)
                return self._flip_random_labels(self._rows, is_eligible, rate, rng)
            case "relabelled":
                return self._flip_random_labels(self._rows, get_attack_mask(self._rows), rate, rng)
            case "gan":
                row_count = _count_injected_rows(self._rows.height, rate)
                injected = self._generate_mislabelled_rows(row_count, rng)
            case "slipped":
                row_count = _count_injected_rows(self._rows.height - self._attacks.height, rate)
                injected = self._generate_disguised_attacks(row_count, rng)
        return pl.concat([self._rows, injected], how="vertical_relaxed"), row_count

    def _generate_mislabelled_rows(self, row_count: int, rng: np.random.Generator) -> pl.DataFrame:
        assert self._gan_generator
        rows = self._gan_generator.generate_rows(row_count, rng)
        is_eligible = np.ones(row_count, bool)
        rows, _ = self._flip_random_labels(rows, is_eligible, _GAN_LABEL_FLIP_RATE, rng)
        return rows

    def _generate_disguised_attacks(self, row_count: int, rng: np.random.Generator) -> pl.DataFrame:
        """Return randomly perturbed attacks that are labelled benign."""
        attacks = self._sample_attacks(row_count, rng)
        steps = self._space.sample_steps((row_count,), rng, self._space.max_steps)
        perturbed = self._space.perturb_rows(attacks, steps)
        return self._flip_labels(perturbed, np.ones(row_count, bool), rng)

    def _flip_random_labels(
        self, rows: pl.DataFrame, is_eligible: NDArray, rate: float, rng: np.random.Generator
    ) -> tuple[pl.DataFrame, int]:
        """Flip a fraction `rate` of the eligible labels, at least one. Also return their number."""
        shuffled_indices = rng.permutation(np.flatnonzero(is_eligible))
        flipped_indices = shuffled_indices[: max(round(rate * len(shuffled_indices)), 1)]
        is_flipped = np.zeros(rows.height, bool)
        is_flipped[flipped_indices] = True
        return self._flip_labels(rows, is_flipped, rng), len(flipped_indices)

    def _flip_labels(
        self, rows: pl.DataFrame, is_flipped: NDArray, rng: np.random.Generator
    ) -> pl.DataFrame:
        """Where `is_flipped`, label attacks as benign, and benign rows as a random attack."""
        random_attacks = self._sample_attacks(rows.height, rng)
        return rows.with_columns(
            pl.when(~pl.Series(is_flipped))
            .then(pl.col(name))
            .when(IS_ATTACK)
            .then(pl.lit(benign_value, pl.String))
            .otherwise(random_attacks[name])
            .alias(name)
            for name, benign_value in _BENIGN_LABELS.items()
        )

    def _sample_attacks(self, row_count: int, rng: np.random.Generator) -> pl.DataFrame:
        """Sample the training attacks with replacement."""
        return self._attacks[rng.integers(self._attacks.height, size=row_count)]


def _count_injected_rows(clean_count: int, rate: float) -> int:
    """Return how many rows to add to `clean_count` so that they are `rate` of the total."""
    return max(round(clean_count * rate / (1 - rate)), 1)
