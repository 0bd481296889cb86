"""Portable models, and their fallbacks for input that lacks the port or the protocol."""

from copy import replace
from itertools import combinations

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.features.leaks import ignore_columns
from flowvax.model.model import Model
from flowvax.pipeline.flows import Flows
from flowvax.schema.flow import PORTABLE_FEATURES
from flowvax.schema.profile import Profile
from flowvax.training.trainer import Trainer

# The published versions of public data sets often omit these columns.
_OPTIONAL_FEATURES = ("dst_port", "protocol")


def select_portable_features(flows: Flows) -> Flows:
    """Return the canonical `flows` with only the portable features."""
    missing_names = [
        name
        for name in PORTABLE_FEATURES
        if name not in flows.profile and name not in _OPTIONAL_FEATURES
    ]
    if missing_names:
        raise InputError(
            f"{flows.name}: --features portable needs {format_name_list(missing_names)}"
        )
    return flows.select_features(PORTABLE_FEATURES)


def ignore_empty_features(profile: Profile, rows: pl.DataFrame) -> Profile:
    """Ignore the optional features that have no value, as in flows exported from such a source."""
    names = [name for name in _OPTIONAL_FEATURES if name in profile and not rows[name].count()]
    return ignore_columns(profile, names)


def train_fallbacks(model: Model, rows: pl.DataFrame, has_trusted_labels: bool) -> list[Model]:
    """Fit a model to the training `rows` of `model` without each subset of its optional features.

    Each has its own threshold, so it keeps the budget. Those that omit fewer features come first.
    """
    if model.windows is not None:  # host context needs both features
        return []
    used_names = [name for name in _OPTIONAL_FEATURES if name in model.encoder.feature_slices]
    config = replace(model.training.config, hold_out=False)
    summary = replace(model.training, config=config, notes=(), selected={})
    fallbacks = []
    for omitted_count in range(1, len(used_names) + 1):
        for omitted_names in combinations(used_names, omitted_count):
            profile = ignore_columns(model.profile, omitted_names)
            if profile.features:
                trainer = Trainer(rows, profile, None, summary, has_trusted_labels)
                fallback = trainer.train_model()
                fallbacks.append(replace(fallback, omitted_columns=omitted_names, suspects=None))
    return fallbacks
