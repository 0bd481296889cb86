"""Sampling a table by class, in its own columns, and preparing the columns for the GAN."""

from collections import Counter
from copy import replace
from dataclasses import dataclass

import numpy as np
import polars as pl
from msgspec import field
from numpy.typing import NDArray

from flowvax.errors import InputError
from flowvax.features.leaks import Leak, find_leaks
from flowvax.pipeline.column_choice import list_inferred_features
from flowvax.pipeline.conversion import convert_columns
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.header import get_input_header
from flowvax.pipeline.sampling import ReservoirSampler
from flowvax.schema.column_factories import MAX_PORT
from flowvax.schema.inference import infer_column
from flowvax.schema.labels import (
    ATTACK_TYPE_COLUMN,
    FAMILY_COLUMN,
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
)
from flowvax.schema.profile import Column, Profile
from flowvax.schema.records import Record
from flowvax.synth.apportionment import repeat_class_indices
from flowvax.synth.gan import MAX_CLASSES, ClassPath
from flowvax.synth.surrogates import (
    SURROGATE_ADDRESS_PREFIX,
    SurrogateColumn,
    fit_identity_surrogate,
    fit_time_surrogate,
)

_MAX_ROWS_PER_CLASS = 50_000
_IPV4_PATTERN = r"\b(\d{1,3}\.){3}\d{1,3}\b"


class RowClass(Record, frozen=True):
    """The rows that have one combination of label values.

    `label_values` are the values of the label columns as written. `family` is the attack family,
    "benign" or "unknown". `row_count` counts the input, not the sample.
    """

    label_values: tuple[str | None, ...] = field(name="label")
    path: ClassPath = field(name="path")
    family: str = field(name="family")
    row_count: int = field(name="rows")


@dataclass(frozen=True)
class TrainingTable:
    """A sample of the input, divided into learned columns and surrogate columns.

    Attributes
    ----------
    rows
        The columns that the GAN learns.
    class_indices
        The index of each row's class in `classes`.
    profile
        All columns, with the roles that they have for the GAN.
    header
        The name in the input of each column of `profile`.
    features
        The columns that are features for a detector. The others only complete the output row.
    leaks
        The columns that are left out of `features` because of their values.
    """

    rows: pl.DataFrame
    class_indices: NDArray
    classes: tuple[RowClass, ...]
    profile: Profile
    surrogates: tuple[SurrogateColumn, ...]
    header: dict[str, str]
    features: list[Column]
    leaks: list[Leak]

    @property
    def family_indices(self) -> NDArray:
        """The index of each row's family, of shape (n_rows,)."""
        return get_family_indices(self.classes)[self.class_indices]


@dataclass(frozen=True)
class _ClassSample:
    rows: pl.DataFrame
    class_indices: NDArray
    classes: tuple[RowClass, ...]
    reserved_addresses: pl.Series  # those in the whole input that a surrogate could collide with


def get_family_indices(classes: tuple[RowClass, ...]) -> NDArray:
    """Return the index of each class's family among the sorted families."""
    return np.unique([row_class.family for row_class in classes], return_inverse=True)[1]


def get_label_columns(profile: Profile) -> list[str]:
    """Return the names of the columns of `RowClass.label_values`."""
    return [name for name in profile.labels.columns if name in profile]


def build_training_table(flows: Flows, learn_addresses: bool, seed: int) -> TrainingTable:
    """Read `flows` once. With `learn_addresses`, IPv4 addresses are learned, not replaced."""
    native = flows.to_native()
    sample = _sample_by_class(native, seed)
    if not native.profile.features:
        raise InputError(f"{flows.name}: has no feature columns to learn; see `flowvax inspect`")
    rng = np.random.default_rng(seed)
    columns = []
    learned: list[pl.Series] = []
    surrogates = []
    for original in native.profile.columns:
        column, values = _assign_role(
            original, sample.rows[original.name], learn_addresses, native.name
        )
        columns.append(column)
        if column.role == "time":
            raw_values = _get_raw_sample(flows, column.name)
            surrogates.append(fit_time_surrogate(values, sample.class_indices, raw_values))
        elif column.role == "identity":
            surrogates.append(
                fit_identity_surrogate(column, values, sample.reserved_addresses, rng)
            )
        elif original.role == "ignored" and (source_name := _find_equal_column(values, learned)):
            surrogates.append(SurrogateColumn(column.name, "copy", source_column=source_name))
        elif column.role == "number":
            learned.append(values.cast(pl.Float64).fill_nan(None))
        elif column.role == "category":
            if not learn_addresses:  # categories are output verbatim, and may contain addresses
                values = values.str.replace_all(_IPV4_PATTERN, "0.0.0.0")
            learned.append(values)
    profile = replace(native.profile, columns=tuple(columns))
    leaks = find_leaks(
        sample.rows.sort(ROW_INDEX_COLUMN), native.profile, list_inferred_features(native)
    )
    leak_names = {leak.column for leak in leaks}
    all_names = [column.name for column in native.profile.features]
    feature_names = [name for name in all_names if name not in leak_names] or all_names
    return TrainingTable(
        rows=pl.DataFrame(learned),
        class_indices=sample.class_indices,
        classes=sample.classes,
        profile=profile,
        surrogates=tuple(surrogates),
        header=get_input_header(flows, profile),
        features=[profile[name] for name in feature_names],
        leaks=leaks,
    )


def _sample_by_class(flows: Flows, seed: int) -> _ClassSample:
    key_columns = [LABEL_CLASS_COLUMN, FAMILY_COLUMN, ATTACK_TYPE_COLUMN]
    key_columns += get_label_columns(flows.profile)
    text_columns = [
        column.name
        for column in flows.profile.columns
        if column.role in ("identity", "ignored") and column.unit != "port" and not column.integer
    ]
    samplers: dict[tuple, ReservoirSampler] = {}
    row_counts = Counter[tuple]()
    addresses = pl.Series(dtype=pl.String)
    for batch in flows.read_records():
        for key, rows in batch.partition_by(key_columns, as_dict=True).items():
            if key not in samplers:
                samplers[key] = ReservoirSampler(_MAX_ROWS_PER_CLASS, seed)
            if len(samplers) > MAX_CLASSES:
                raise InputError(
                    f"{flows.name}: has more than {MAX_CLASSES} distinct labels, "
                    "which is the limit of the GAN"
                )
            samplers[key].add(rows)
            row_counts[key] += rows.height
        batch_addresses = (
            batch[name].filter(batch[name].str.starts_with(SURROGATE_ADDRESS_PREFIX))
            for name in text_columns
        )
        addresses = pl.concat([addresses, *batch_addresses]).unique()

    keys = sorted(samplers, key=str)
    samples = [samplers[key].rows for key in keys]
    return _ClassSample(
        rows=pl.concat(samples),
        class_indices=repeat_class_indices([sample.height for sample in samples]),
        classes=tuple(_make_row_class(key, row_counts[key]) for key in keys),
        reserved_addresses=addresses,
    )


def _make_row_class(key: tuple, row_count: int) -> RowClass:
    label_class, family, _attack_type, *label_values = key
    distinct_names = dict.fromkeys(name for name in key if name)
    return RowClass(
        label_values=tuple(label_values),
        path=tuple(distinct_names),
        family=family or label_class,
        row_count=row_count,
    )


def _get_raw_sample(flows: Flows, column_name: str) -> pl.Series:
    """Return the first values of a column as they are in the first input, before conversion."""
    mapping = flows.mappings[0]
    input_names = {name: input_name for input_name, name in mapping.column_names.items()}
    return mapping.table.sample[input_names[column_name]]


def _assign_role(
    column: Column, values: pl.Series, learn_addresses: bool, source_name: str
) -> tuple[Column, pl.Series]:
    """Return `column` with the role that it has for the GAN, and `values` converted to match."""
    if column.role == "ignored":
        column, values = _infer_ignored_column(column, values, source_name)
    if column.unit == "address" and learn_addresses:
        column = replace(column, role="number", low=0, high=2**32 - 1, integer=True)
        values = _parse_ipv4_numbers(values)
    elif column.unit == "port":
        column = replace(column, role="number", low=0, high=MAX_PORT, integer=True)
    return column, values


def _infer_ignored_column(
    column: Column, values: pl.Series, source_name: str
) -> tuple[Column, pl.Series]:
    """Infer a role from `values`. Detectors do not use an ignored column, but the output has it."""
    if column.integer:
        return replace(column, role="number"), values
    inferred = infer_column(values.alias("value"))  # a neutral name, so that only values count
    column = replace(column, role=inferred.role, low=inferred.low, integer=inferred.integer)
    has_non_decimal_text = values.drop_nulls().cast(pl.Float64, strict=False).has_nulls()
    if column.role == "number" and has_non_decimal_text:  # such as T and F, which must be kept
        column = replace(column, role="category", low=None, integer=False)
    return column, convert_columns(values.to_frame(), [column], source_name, 0).to_series()


def _parse_ipv4_numbers(addresses: pl.Series) -> pl.Series:
    """Convert IPv4 addresses to numbers, and other text to null."""
    groups = addresses.str.extract_groups(r"^(\d+)\.(\d+)\.(\d+)\.(\d+)$")
    octets = groups.struct.unnest().cast(pl.Float64).to_numpy()
    return pl.Series(addresses.name, octets @ 256.0 ** np.arange(3, -1, -1), nan_to_null=True)


def _find_equal_column(values: pl.Series, candidates: list[pl.Series]) -> str | None:
    """Return the name of the first of `candidates` that equals `values`, unless it is constant."""
    for candidate in candidates:
        if values.dtype == candidate.dtype and values.n_unique() > 1 and values.equals(candidate):
            return candidate.name
    return None
