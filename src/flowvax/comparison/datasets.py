"""Reads the labelled feature rows of a comparison."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

import polars as pl

from flowvax.auditing.labels import IS_UNKNOWN
from flowvax.comparison.results import DatasetDescription
from flowvax.errors import InputError, format_name_list
from flowvax.features.context.windows import ContextWindows
from flowvax.features.encoder import Encoder
from flowvax.files import hash_file
from flowvax.model.config import TrainingConfig
from flowvax.model.input_stream import ModelInputStream
from flowvax.pipeline.feature_stream import FeatureStream, choose_windows
from flowvax.pipeline.flows import Flows
from flowvax.schema.flow import PORTABLE_FEATURES
from flowvax.schema.profile import Column, Profile
from flowvax.training.portable import select_portable_features
from flowvax.training.run import collect_data, select_feature_set


@dataclass(frozen=True, eq=False)
class LabelledData:
    """The rows of `flows` that have a known label, or a weighted sample of them."""

    flows: Flows
    rows: pl.DataFrame
    windows: ContextWindows | None
    notes: list[str]

    @property
    def name(self) -> str:
        """The name of the input without its directory, for tables and captions."""
        return PurePath(self.flows.name).name

    def list_columns(self, profile: Profile) -> list[Column]:
        """Return the features of `profile`, followed by the host context."""
        return [*profile.features, *(self.windows.columns if self.windows else [])]

    @cached_property
    def description(self) -> DatasetDescription:
        row_hashes = self.rows.hash_rows().to_numpy().tobytes()
        return DatasetDescription(
            name=self.name,
            format=self.flows.format,
            files={str(path): hash_file(path)[1] for path in self.flows.paths},
            row_count=self.rows.height,
            digest=hashlib.sha256(row_hashes).hexdigest(),
            features=tuple(column.name for column in self.list_columns(self.flows.profile)),
        )


def select_common_features(
    flows: Flows, test_inputs: Sequence[Flows], config: TrainingConfig
) -> tuple[Flows, list[str]]:
    """Return `flows` with the features that `config` asks for, and notes.

    If a test input has another format and lacks some, they are the portable features that all have.
    """
    flows = select_feature_set(flows, config)
    names = {column.name for column in flows.profile.features}
    if all(
        test.format == flows.format
        or names <= {*test.apply_profile(flows.profile).profile.column_names}
        for test in test_inputs
    ):
        return flows, []
    portable_inputs = [
        select_portable_features(each.to_canonical()) for each in (flows, *test_inputs)
    ]
    common_names = [
        name for name in PORTABLE_FEATURES if all(name in each.profile for each in portable_inputs)
    ]
    note = (
        "The data sets have different columns, so the features are those that all of them have: "
        f"{format_name_list(common_names)}."
    )
    return portable_inputs[0].select_features(common_names), [note]


def load_training_data(
    flows: Flows, test_inputs: Sequence[Flows], config: TrainingConfig, cluster: Any
) -> LabelledData:
    """Read `flows`, with host context if `config` allows it for them and for each test input."""
    windows = choose_windows(flows, config.context)
    if windows and not all(choose_windows(test, config.context) for test in test_inputs):
        windows = None
    if not flows.profile.features:
        raise InputError(
            f"{flows.name}: has no column that can be a feature; see `flowvax inspect`"
        )
    return _load_stream(FeatureStream(flows, windows), config, cluster)


def load_test_data(
    flows: Flows, training: LabelledData, profile: Profile, config: TrainingConfig, cluster: Any
) -> LabelledData:
    """Read `flows` as a model with `profile` does. Raise InputError if they lack a feature."""
    encoder = Encoder.fit(training.rows, training.list_columns(profile))
    stream = ModelInputStream(flows, profile, training.windows, encoder)
    data = _load_stream(stream, config, cluster)
    stream.check_empty_columns()
    return data


def _load_stream(stream: FeatureStream, config: TrainingConfig, cluster: Any) -> LabelledData:
    flows = stream.flows
    if not flows.labelled:
        raise InputError(f"{flows.name}: has no labels; name their column with --label")
    collected = collect_data(stream, config, cluster)
    class_counts = collected.class_counts
    if not class_counts["benign"]:
        cause = collected.input_labels.describe_unmapped_labels()
        raise InputError(f"{flows.name}: {cause or 'has no rows that are labelled benign'}")
    notes = [*stream.get_notes(), *collected.notes]
    if class_counts["unknown"]:
        notes.append(
            f"{class_counts['unknown']:,} rows of {flows.name} have an unknown label, and were "
            "left out."
        )
    return LabelledData(flows, collected.rows.filter(~IS_UNKNOWN), stream.measured_windows, notes)
