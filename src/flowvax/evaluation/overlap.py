"""Recognizing the rows of a test set that were also in the training data."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.features.encoder import normalize_category
from flowvax.schema.distinct import map_distinct_values
from flowvax.schema.keys import Keys, combine_keys, hash_texts, to_float_keys, to_integer_keys
from flowvax.schema.profile import Profile


def compute_training_digests(rows: pl.DataFrame, profile: Profile) -> Keys:
    """Return the sorted, distinct digests of the training `rows`, which `profile` describes."""
    return np.unique(_compute_digests(rows, profile))


def find_training_rows(
    rows: pl.DataFrame, profile: Profile, training_digests: Keys
) -> NDArray[np.bool_]:
    """Return whether each of `rows` has one of the non-empty `training_digests`."""
    if not {*_list_digest_columns(profile)} <= {*rows.columns}:
        return np.zeros(rows.height, bool)
    digests = _compute_digests(rows, profile)
    indices = np.searchsorted(training_digests, digests).clip(max=len(training_digests) - 1)
    return training_digests[indices] == digests


def _list_digest_columns(profile: Profile) -> list[str]:
    names = sorted(column.name for column in profile.features)
    # In a complete log, the same features at another time are another flow.
    return [*names, profile.time_column] if profile.complete and profile.time_column else names


def _compute_digests(rows: pl.DataFrame, profile: Profile) -> Keys:
    """Hash each row as the encoder sees it: numbers as float32, and categories normalized."""
    roles = {column.name: column.role for column in profile.columns}
    keys = []
    for name in _list_digest_columns(profile):
        if roles[name] == "time":
            keys.append(to_integer_keys(rows[name].dt.epoch("ms")))
        elif roles[name] == "number":
            keys.append(to_float_keys(rows[name]))
        else:
            keys.append(map_distinct_values(rows[name], _hash_categories).to_numpy())
    return combine_keys(*keys)


def _hash_categories(values: pl.Series) -> pl.Series:
    texts = [normalize_category(value or "") for value in values.cast(pl.String)]
    return hash_texts(pl.Series(texts, dtype=pl.String))
