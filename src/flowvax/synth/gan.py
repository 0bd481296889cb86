"""A fitted GAN: sampling rows from it, and converting it to and from arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import jax
import numpy as np
import polars as pl
from jax import Array
from msgspec import field
from numpy.typing import NDArray

from flowvax.detectors.arrays import get_validated_array, require_condition
from flowvax.errors import InputError
from flowvax.schema.profile import Profile
from flowvax.schema.records import Record
from flowvax.schema.rules import Rules
from flowvax.schema.validity import is_valid, repair_rows
from flowvax.synth.column_codecs import ColumnCodec
from flowvax.synth.config import GanConfig
from flowvax.synth.generator_networks import GeneratorNetwork, create_generator_network
from flowvax.synth.networks import Layer
from flowvax.synth.rejection import RejectionFilter
from flowvax.synth.relations import ColumnRelations
from flowvax.synth.training import TrainingRound

MAX_CLASSES = 200
CLASS_COLUMN = "_class"  # the last output of an unconditional generator
_OUTPUT_INDEX_COLUMN = "_output_index"
_BLOCK_ROWS = 4_096
_MAX_RESAMPLES = 8  # of a row that the rejection filter rejects
_MAX_RELATION_RESAMPLES = 16  # of a row that breaks a relation of the real rows
_MAX_INVALID_RESAMPLES = 40  # of a row whose limits conflict
_MAX_UNCONDITIONAL_ATTEMPTS = 50
_MAX_PAIRED_CATEGORIES = 200

# The names of a class from general to specific, such as ("attack", "dos", "smurf").
type ClassPath = tuple[str, ...]


class GanSpec(Record, frozen=True):
    """Everything that defines a fitted GAN except its arrays.

    `codecs` describe the generator's outputs. `derived_columns` are not learned but recomputed.
    A generated row is a copy if it equals a real row in `compared_columns`. `meter_rules` are kept
    besides the constraints of `profile`; format 1 has none stored, and gives None.
    `related_columns` are those of `Gan.relations`.
    """

    config: GanConfig = field(name="settings")
    profile: Profile = field(name="profile")
    codecs: tuple[ColumnCodec, ...] = field(name="codes")
    derived_columns: tuple[str, ...] = field(name="derived")
    compared_columns: tuple[str, ...] = field(name="compared")
    class_paths: tuple[ClassPath, ...] = field(name="classes")
    history: tuple[TrainingRound, ...] = field(name="history", default=())
    notes: tuple[str, ...] = field(name="notes", default=())
    meter_rules: Rules | None = field(name="rules", default=None)
    related_columns: tuple[str, ...] = field(name="related", default=())

    @property
    def network(self) -> GeneratorNetwork:
        bin_counts = tuple(len(codec.bins) for codec in self.codecs)
        return create_generator_network(self.config, bin_counts)

    @property
    def paired_columns(self) -> tuple[str, ...]:
        """The protocol, then the categorical columns whose pairs with it are checked.

        A column with many categories is excluded, since the real rows may lack valid pairs.
        """
        names = [
            codec.name
            for codec in self.codecs
            if codec.categories is not None and len(codec.categories) <= _MAX_PAIRED_CATEGORIES
        ]
        protocol = self.profile.protocol_column
        if protocol is None or protocol not in names:
            return ()
        return (protocol, *(name for name in names if name != protocol))

    @property
    def class_conditions(self) -> NDArray[np.float32]:
        """The conditioning vector of each class, of shape (n_classes, n_conditions).

        It has one indicator for each prefix of a class path, so related classes have parameters in
        common. It is all zeros for an unconditional GAN.
        """
        prefixes = sorted({path[: i + 1] for path in self.class_paths for i in range(len(path))})
        conditions = np.array(
            [[path[: len(prefix)] == prefix for prefix in prefixes] for path in self.class_paths],
            np.float32,
        )
        return conditions if self.config.is_conditional else np.zeros_like(conditions)


@dataclass(frozen=True, eq=False)
class Gan:
    """A fitted GAN. `class_indices` arguments have the shape (n_rows,) and index `class_paths`."""

    spec: GanSpec
    layers: list[Layer]
    rejection_filter: RejectionFilter
    relations: ColumnRelations

    @classmethod
    def from_arrays(cls, spec: GanSpec, arrays: Mapping[str, NDArray]) -> Gan:
        """Validate `arrays`, a result of `to_arrays`, against `spec`."""
        require_condition(spec.codecs, "the GAN has no columns")
        require_condition(spec.class_paths, "the GAN has no classes")
        names = {codec.name for codec in spec.codecs}
        for codec in spec.codecs:
            require_condition(
                not codec.divisor_column or codec.divisor_column in names,
                f"column {codec.name!r} refers to the missing column {codec.divisor_column!r}",
            )
        n_conditions = spec.class_conditions.shape[1]
        templates = spec.network.initialize_layers(n_conditions, np.random.default_rng(0))
        layers = [
            Layer._make(
                get_validated_array(arrays, f"layer{i}.{j}", np.float32, *parameter.shape)
                for j, parameter in enumerate(template)
            )
            for i, template in enumerate(templates)
        ]
        rejection_filter = RejectionFilter(
            spec.compared_columns,
            spec.paired_columns,
            row_keys=get_validated_array(arrays, "screen.rows", np.uint64, None),
            pair_keys=get_validated_array(arrays, "screen.pairs", np.uint64, None),
        )
        column_count = len(spec.related_columns)
        is_kept = np.zeros((2, 0, 0), bool)
        if column_count:
            is_kept = get_validated_array(
                arrays, "screen.relations", np.uint8, 2, column_count, column_count
            ).astype(bool)
        return cls(spec, layers, rejection_filter, ColumnRelations(spec.related_columns, is_kept))

    def to_arrays(self) -> dict[str, NDArray]:
        arrays = {
            f"layer{i}.{j}": parameter
            for i, layer in enumerate(self.layers)
            for j, parameter in enumerate(layer)
        }
        arrays["screen.rows"] = self.rejection_filter.row_keys
        arrays["screen.pairs"] = self.rejection_filter.pair_keys
        if self.relations.columns:
            arrays["screen.relations"] = self.relations.is_kept.astype(np.uint8)
        return arrays

    def sample(self, class_indices: NDArray, rng: np.random.Generator) -> pl.DataFrame:
        """Return one row of each class in `class_indices`, in that order.

        If the config enforces constraints, rows are repaired. Those that are copies, break a
        relation or remain invalid are resampled a limited number of times.
        """
        if not self.spec.config.enforces_constraints:
            return self.generate_rows(class_indices, rng)
        pending_indices = np.arange(len(class_indices))
        attempts = []
        for attempt in range(_MAX_INVALID_RESAMPLES + 1):
            rows = self.generate_rows(class_indices[pending_indices], rng)
            is_rejected = ~is_valid(rows, self.spec.profile).to_numpy()
            if attempt < _MAX_RESAMPLES:
                is_rejected |= self.rejection_filter.is_rejected(rows)
            if attempt < _MAX_RELATION_RESAMPLES:
                is_rejected |= self.relations.is_broken(rows)
            attempts.append(rows.with_columns(pl.Series(_OUTPUT_INDEX_COLUMN, pending_indices)))
            pending_indices = pending_indices[is_rejected]
            if not len(pending_indices):
                break
        rows = pl.concat(attempts).unique(_OUTPUT_INDEX_COLUMN, keep="last")
        return rows.sort(_OUTPUT_INDEX_COLUMN).drop(_OUTPUT_INDEX_COLUMN)

    def generate_rows(self, class_indices: NDArray, rng: np.random.Generator) -> pl.DataFrame:
        """Return rows as `sample` does, but without resampling any."""
        rows = self._decode_rows(self._sample_encoded(class_indices, rng), rng)
        return self._repair_rows(rows) if self.spec.config.enforces_constraints else rows

    def run_generator(
        self, class_indices: NDArray, rng: np.random.Generator
    ) -> tuple[NDArray, NDArray]:
        """Return encoded rows, of shape (n_rows, n_columns), and their class indices.

        An unconditional generator uses only the length of `class_indices`, and outputs the classes.
        """
        # Blocks have a fixed size, so that the generator is compiled only once.
        block_count = math.ceil(len(class_indices) / _BLOCK_ROWS)
        blocks = np.resize(class_indices, (block_count, _BLOCK_ROWS))
        network = self.spec.network
        conditions = self.spec.class_conditions
        outputs = []
        for block in blocks:
            key = jax.random.key(rng.integers(2**31))
            outputs.append(_generate_block(network, self.layers, conditions[block], key))
        encoded = np.concatenate(outputs)[: len(class_indices)]
        if self.spec.config.is_conditional:
            return encoded, class_indices
        return encoded, self._decode_classes(encoded[:, -1])

    def _decode_classes(self, outputs: NDArray) -> NDArray:
        # With bins, each class is a point mass, so its position in the bin is irrelevant.
        bin_indices = outputs if self.spec.config.is_autoregressive else np.zeros(len(outputs))
        return self.spec.codecs[-1].decode(bin_indices, outputs).round().to_numpy().astype(int)

    def _sample_encoded(self, class_indices: NDArray, rng: np.random.Generator) -> NDArray:
        """Return encoded rows of these classes, by rejection sampling for an unconditional GAN."""
        if self.spec.config.is_conditional:
            return self.run_generator(class_indices, rng)[0]
        encoded = np.empty((len(class_indices), len(self.spec.codecs)), np.float32)
        is_pending = np.ones(len(class_indices), bool)
        placeholder_classes = np.zeros(max(len(class_indices), _BLOCK_ROWS), int)
        for _ in range(_MAX_UNCONDITIONAL_ATTEMPTS):
            candidates, candidate_classes = self.run_generator(placeholder_classes, rng)
            for class_index in np.unique(class_indices[is_pending]):
                matches = candidates[candidate_classes == class_index]
                row_indices = np.flatnonzero(is_pending & (class_indices == class_index))
                row_indices = row_indices[: len(matches)]
                encoded[row_indices] = matches[: len(row_indices)]
                is_pending[row_indices] = False
            if not is_pending.any():
                return encoded
        class_name = self.spec.class_paths[class_indices[is_pending][0]][-1]
        raise InputError(
            f"the unconditional GAN generated too few rows of class {class_name!r} in "
            f"{_MAX_UNCONDITIONAL_ATTEMPTS} attempts; use a conditional GAN"
        )

    def _decode_rows(self, encoded: NDArray, rng: np.random.Generator) -> pl.DataFrame:
        spec = self.spec
        columns = []
        for codec, outputs in zip(spec.codecs, encoded.T, strict=True):
            if spec.config.is_autoregressive:
                columns.append(codec.decode(outputs, positions=rng.random(len(outputs))))
            else:
                columns.append(codec.decode(np.zeros(len(outputs)), positions=outputs))
        rows = pl.DataFrame(columns).drop(CLASS_COLUMN, strict=False)
        return rows.with_columns(
            pl.col(codec.name) * pl.col(codec.divisor_column).round().fill_null(1).clip(1)
            for codec in spec.codecs
            if codec.divisor_column
        )

    def _repair_rows(self, rows: pl.DataFrame) -> pl.DataFrame:
        spec = self.spec
        rows = rows.with_columns(
            pl.lit(None, pl.Float64).alias(name) for name in spec.derived_columns
        )
        relative_columns = [codec.name for codec in spec.codecs if codec.is_relative]
        return repair_rows(rows, spec.profile, spec.meter_rules or (), relative_columns)


@partial(jax.jit, static_argnames="network")
def _generate_block(
    network: GeneratorNetwork, layers: list[Layer], conditions: Array, key: Array
) -> Array:
    return network.sample(layers, conditions, key)
