"""Generating feature rows for the attack families that are rare in the training data."""

from copy import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN
from flowvax.schema.profile import Column
from flowvax.schema.profiles.meters import build_feature_profile
from flowvax.synth.apportionment import apportion_family_rows, repeat_class_indices
from flowvax.synth.class_filter import ClassFilter
from flowvax.synth.config import GanConfig
from flowvax.synth.fitting import LabeledRows, fit_gan, select_typed_features
from flowvax.synth.gan import MAX_CLASSES, ClassPath, Gan

_MAX_ROWS_PER_CLASS = 2_000
# The class filter is fitted on one in this many benign rows, up to the maximum.
_BENIGN_SUBSAMPLING_FACTOR = 5
_MAX_BENIGN_ROWS = 5_000
_CONFIG = GanConfig(class_power=0.3)


def fit_feature_gan(
    rows: pl.DataFrame,
    class_indices: NDArray,
    class_paths: list[ClassPath],
    columns: list[Column],
    seed: int,
    steps: int | None = None,
) -> Gan:
    """Fit a GAN to the feature `columns` of `rows`, whose classes index `class_paths`."""
    data = LabeledRows(
        rows=select_typed_features(rows, columns),
        class_indices=class_indices,
        class_paths=class_paths,
        profile=build_feature_profile(columns),
    )
    return fit_gan(data, replace(_CONFIG, steps=steps), seed)


def oversample_families(
    attacks: pl.DataFrame,
    benign: pl.DataFrame,
    columns: list[Column],
    family_counts: dict[str, int],
    seed: int,
) -> pl.DataFrame:
    """Generate `family_counts[family]` rows of each family, with `columns` and `FAMILY_COLUMN`.

    The GAN is fitted on all attacks, so that rare families benefit from the others. It is fitted on
    no benign rows, and the class filter on few, so the benign scores that set the threshold are
    nearly unbiased.
    """
    rng = np.random.default_rng(seed)
    attacks, class_indices, class_paths = _subsample_by_class(attacks, rng)
    gan = fit_feature_gan(attacks, class_indices, class_paths, columns, seed)

    class_families = np.array([path[0] for path in class_paths])
    class_targets = np.unique(class_families, return_inverse=True)[1] + 1  # 0 is benign
    benign_count = min(benign.height // _BENIGN_SUBSAMPLING_FACTOR, _MAX_BENIGN_ROWS)
    benign = benign[rng.permutation(benign.height)[:benign_count]]
    y = np.append(np.zeros(benign_count, int), class_targets[class_indices])
    class_filter = ClassFilter.fit(pl.concat([benign, attacks]), y, columns, seed)

    class_counts = apportion_family_rows(family_counts, class_families, np.bincount(class_indices))
    requested_classes = repeat_class_indices(class_counts)
    rows = class_filter.sample_confident_rows(gan, requested_classes, class_targets, rng)
    return rows.with_columns(pl.Series(FAMILY_COLUMN, class_families[requested_classes]))


def _subsample_by_class(
    attacks: pl.DataFrame, rng: np.random.Generator
) -> tuple[pl.DataFrame, NDArray, list[ClassPath]]:
    """Return a sample of `attacks`, the class index of each row, and the path of each class.

    A class is an attack type, or a family if there are more than `MAX_CLASSES` types.
    """
    path_columns = [FAMILY_COLUMN]
    if attacks[ATTACK_TYPE_COLUMN].n_unique() <= MAX_CLASSES:
        path_columns.append(ATTACK_TYPE_COLUMN)
    rows = attacks[rng.permutation(attacks.height)]
    rows = rows.filter(pl.int_range(pl.len()).over(path_columns) < _MAX_ROWS_PER_CLASS)
    row_paths = rows.select(path_columns).to_struct()
    class_paths = [tuple(path.values()) for path in row_paths.unique().sort()]
    class_indices = row_paths.rank("dense").to_numpy().astype(np.int64) - 1
    return rows, class_indices, class_paths
