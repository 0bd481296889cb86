"""Fitting a GAN to labeled rows: encoding, training, and detecting mode collapse."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.errors import InputError, format_name_list
from flowvax.schema.formula import get_formula_inputs
from flowvax.schema.profile import Column, Profile
from flowvax.schema.rule_table import RuleTable
from flowvax.schema.validity import RuleChecker, group_rules_by_column
from flowvax.synth.column_codecs import ColumnCodec, fit_codec
from flowvax.synth.config import GanConfig
from flowvax.synth.gan import CLASS_COLUMN, MAX_CLASSES, ClassPath, Gan, GanSpec
from flowvax.synth.networks import Layer
from flowvax.synth.rejection import RejectionFilter
from flowvax.synth.relations import ColumnRelations
from flowvax.synth.relative_encoding import RelativeEncoder
from flowvax.synth.training import EncodedRows, train_networks

_CALLBACK_ROWS = 500
_COLLAPSE_TEST_ROWS = 200  # for each class
# A class has collapsed if the diversity of its rows is below this fraction of the real diversity.
_MIN_DIVERSITY_RATIO = 0.2

# Receives the step count and a sample of generated rows.
type TrainingCallback = Callable[[int, pl.DataFrame], object]


@dataclass(frozen=True)
class LabeledRows:
    """The input of `fit_gan`.

    `rows` has Float64 and String columns, which `profile` describes. `class_indices` holds the
    index of each row's class in `class_paths`. A generated row is a copy if it equals a real row in
    `compared_columns`, by default in all columns.
    """

    rows: pl.DataFrame
    class_indices: NDArray
    class_paths: Sequence[ClassPath]
    profile: Profile
    compared_columns: Sequence[str] = ()


def select_typed_features(rows: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """Select `columns` with the types of `LabeledRows`: Float64 for numbers, else String."""
    return rows.select(
        pl.col(column.name).cast(pl.Float64 if column.role == "number" else pl.String)
        for column in columns
    )


def fit_gan(
    data: LabeledRows, config: GanConfig, seed: int, callback: TrainingCallback | None = None
) -> Gan:
    """Fit a GAN to `data`. `callback` is called after each round of training."""
    if len(data.class_paths) > MAX_CLASSES:
        raise InputError(
            f"the GAN supports at most {MAX_CLASSES} classes, got {len(data.class_paths):,}"
        )
    config = replace(config, steps=config.get_step_count(data.rows.height))
    spec, encoded = _encode_rows(data, config)
    rejection_filter = RejectionFilter.fit(data.rows, spec.compared_columns, spec.paired_columns)
    relations = ColumnRelations.fit(data.rows, spec.related_columns)
    callback_rng = np.random.default_rng(seed)

    def report_progress(step: int, layers: list[Layer]) -> None:
        if callback:
            class_indices = callback_rng.choice(data.class_indices, _CALLBACK_ROWS)
            gan = Gan(spec, layers, rejection_filter, relations)
            callback(step, gan.sample(class_indices, callback_rng))

    result = train_networks(spec.network, encoded, seed, report_progress)
    gan = Gan(spec, result.generator_layers, rejection_filter, relations)

    notes = []
    if result.restart_count:
        notes.append(
            f"The GAN diverged {result.restart_count} times, and went on from its last sound step "
            "at a lower rate."
        )
    collapsed_classes = _find_collapsed_classes(gan, encoded, np.random.default_rng(seed))
    if collapsed_classes:
        names = format_name_list(collapsed_classes)
        notes.append(f"The GAN has collapsed for {names}: its rows hardly vary.")
    return replace(gan, spec=replace(spec, history=tuple(result.history), notes=tuple(notes)))


def _encode_rows(data: LabeledRows, config: GanConfig) -> tuple[GanSpec, EncodedRows]:
    names = data.rows.columns
    meter_rules = RuleChecker(data.rows, data.profile).select_meter_rules()
    rules_by_column = group_rules_by_column(data.profile, data.rows.schema, meter_rules)
    derived_names = [
        name
        for name, rules in rules_by_column.items()
        if data.rows.schema[name].is_numeric() and any(rule.is_definition for rule in rules)
    ]
    compared_names = [name for name in data.compared_columns or names if name not in derived_names]
    # Without constraints nothing is recomputed, so derived columns are learned like the others.
    recomputed_names = derived_names if config.enforces_constraints else []
    # Each class is sampled in proportion to its size raised to `class_power`.
    class_sizes = np.bincount(data.class_indices)
    weights = class_sizes[data.class_indices] ** (config.class_power - 1)

    fitted = _fit_codecs(replace(data, rows=data.rows.drop(recomputed_names)), weights, config)
    if config.enforces_constraints and config.is_autoregressive:
        encoder = RelativeEncoder(RuleTable(data.rows, data.profile), data.class_indices, weights)
        fitted = [
            encoder.select_encoding(each, rules_by_column.get(each[0].name, []), config.max_bins)
            for each in fitted
        ]
    spec = GanSpec(
        config=config,
        profile=data.profile,
        codecs=tuple(codec for codec, _ in fitted),
        derived_columns=tuple(recomputed_names),
        compared_columns=tuple(compared_names),
        class_paths=tuple(data.class_paths),
        meter_rules=meter_rules,
        # Without a meter's rules, so many rows can break a relation that resampling is biased.
        related_columns=tuple(data.rows.select(pl.col(pl.Float64)).columns) if meter_rules else (),
    )
    values = np.column_stack([encoded_column for _, encoded_column in fitted])
    return spec, EncodedRows(values, data.class_indices, weights, spec.class_conditions)


def _fit_codecs(
    data: LabeledRows, weights: NDArray, config: GanConfig
) -> list[tuple[ColumnCodec, NDArray]]:
    """Return the codec and encoded values of each output of the generator, in order."""
    # Categories are the most informative about other columns, so they are sampled first.
    rows = data.rows.select(pl.col(pl.String), pl.exclude(pl.String))
    fitted = []
    for column in rows:
        divisor = None
        if config.is_autoregressive:
            divisor = _find_packet_counts(data.profile[column.name], rows, data.profile)
        fitted.append(fit_codec(column, data.class_indices, weights, config.max_bins, divisor))
    if not config.is_conditional:
        class_column = pl.Series(CLASS_COLUMN, data.class_indices)
        max_bins = len(data.class_paths) if config.is_autoregressive else 0
        fitted.append(fit_codec(class_column, data.class_indices, weights, max_bins))
    return fitted


def _find_packet_counts(column: Column, rows: pl.DataFrame, profile: Profile) -> pl.Series | None:
    """Return the packet counts that limit `column`, if it is a byte count with such a limit."""
    if not column.unit.endswith("bytes"):
        return None
    for formula in column.at_most:
        for name in sorted(get_formula_inputs(formula)):
            if name in rows.columns and profile[name].unit == "packets":
                return rows[name]
    return None


def _find_collapsed_classes(gan: Gan, real: EncodedRows, rng: np.random.Generator) -> list[str]:
    """Return the names of the classes whose generated rows vary far less than the real ones."""
    class_paths = gan.spec.class_paths
    requested_classes = np.repeat(np.arange(len(class_paths)), _COLLAPSE_TEST_ROWS)
    generated, generated_classes = gan.run_generator(requested_classes, rng)
    names = []
    for class_index, path in enumerate(class_paths):
        real_diversity = _compute_diversity(real.values[real.class_indices == class_index])
        generated_diversity = _compute_diversity(generated[generated_classes == class_index])
        if generated_diversity < _MIN_DIVERSITY_RATIO * real_diversity:
            names.append(path[-1])
    return names


def _compute_diversity(encoded: NDArray) -> float:
    """Return the mean difference between consecutive rows. Any change of bin counts as 1."""
    if len(encoded) < 2:
        return 0.0
    return float(np.abs(np.diff(encoded, axis=0)).clip(max=1).mean())
