"""The public generator of synthetic rows in the columns of its input."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.errors import InputError, format_name_list
from flowvax.features.leaks import format_leaks
from flowvax.files import PathLike
from flowvax.notebook import NotebookDisplayMixin
from flowvax.pipeline.reading import read
from flowvax.pipeline.synthetic import MARKER_COLUMN
from flowvax.schema.records import to_builtins
from flowvax.synth.apportionment import apportion_family_rows, apportion_rows, repeat_class_indices
from flowvax.synth.class_filter import ClassFilter
from flowvax.synth.config import Architecture, build_gan_config
from flowvax.synth.fitting import LabeledRows, TrainingCallback, fit_gan
from flowvax.synth.generator_file import (
    GeneratorContents,
    read_generator_file,
    write_generator_file,
)
from flowvax.synth.output_columns import add_label_columns, restore_number_types
from flowvax.synth.quality import measure_quality, select_held_out_rows
from flowvax.synth.surrogates import add_surrogate_columns
from flowvax.synth.training_table import (
    TrainingTable,
    build_training_table,
    get_family_indices,
)
from flowvax.threads import make_row_slices

_BATCH_ROWS = 65_536
_MAX_DEFAULT_BALANCED_SIZE = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class Generator(GeneratorContents, NotebookDisplayMixin):
    """Generates synthetic rows with a GAN. Create one with `Generator.fit` or `Generator.load`.

    It gives no privacy guarantee: it holds frequent values, quantiles and hashes of real rows.

    Attributes
    ----------
    quality : QualityMetrics or None
        Measured against real rows that were held out from the GAN. None if there were too few, or
        if it was fitted with `measure=False`.
    """

    @classmethod
    def fit(
        cls,
        data: Any,
        network: str = "default",
        seed: int = 0,
        measure: bool = True,
        callback: TrainingCallback | None = None,
        *,
        steps: int | None = None,
        conditional: bool | None = None,
        checked: bool | None = None,
        addresses: bool | None = None,
        class_power: float | None = None,
        layers: Architecture | None = None,
        generator: Sequence[int] | None = None,
        discriminator: Sequence[int] | None = None,
        bins: int | None = None,
        noise: int | None = None,
        leak: float | None = None,
        dropout: float | None = None,
        batch: int | None = None,
        generator_rate: float | None = None,
        discriminator_rate: float | None = None,
        shrink: float | None = None,
        likelihood: float | None = None,
        adversarial: float | None = None,
    ) -> Generator:
        """Fit a GAN to `data`, using up to 50,000 rows of each of up to 200 labels.

        Each keyword from `steps` on overrides the preset `network` unless it is None. The value in
        brackets is that of the "default" preset.

        Parameters
        ----------
        data : path, frame or Flows
            Anything that `flowvax.read` accepts.
        network : {"default", "yilmaz", "alshahrani", "dcgan"}, default "default"
            The preset. All but "default" are the networks of the papers.
        seed : int, default 0
            The random seed of subsampling and training.
        measure : bool, default True
            Whether to hold out a tenth of each class, and measure `quality` against it.
        callback : callable, optional
            Called up to 20 times during training, with the step and a frame of 500 generated rows.
        steps : int, optional
            The number of training steps [22 epochs, but from 400 to 2,000 steps].
        conditional : bool, optional
            Whether the class is an input of the generator. Otherwise it is an output [True].
        checked : bool, optional
            Whether rows are repaired to satisfy the profile, and copies are resampled [True].
        addresses : bool, optional
            Whether IPv4 addresses are learned as numbers, so that real ones can appear [False].
        class_power : float, optional
            Training samples each class in proportion to its size raised to this power, so 0 samples
            all classes equally [0.5].
        layers : {"chained", "dense", "conv"}, optional
            The architecture. "chained" is autoregressive, and samples a bin for each column in
            turn. The others map noise to one sigmoid output for each column ["chained"].
        generator, discriminator : sequence of int, optional
            The widths of the hidden layers, or the channel counts for "conv". A "chained" generator
            has one hidden layer [(128,) and (64, 64)].
        bins : int, optional
            The maximum number of bins for each column: 1 to 250 for "chained", else 0 [31].
        noise : int, optional
            The length of the noise vector of a "dense" or "conv" generator [32].
        leak : float, optional
            The negative slope of the leaky ReLU activations [0.2].
        dropout : float, optional
            The dropout rate of the discriminator, at least 0 and below 1 [0].
        batch : int, optional
            The number of real rows in each step [128].
        generator_rate, discriminator_rate : float, optional
            The learning rates [0.01 and 0.002].
        shrink : float, optional
            The weight decay, for "chained" only [0.1].
        likelihood, adversarial : float, optional
            The weights of the generator's two losses, for "chained" only [1 and 1].

        Returns
        -------
        Generator

        Raises
        ------
        InputError
            If `data` or a keyword is invalid, or if training diverges repeatedly.
        """
        config = build_gan_config(
            network,
            steps=steps,
            conditional=conditional,
            checked=checked,
            addresses=addresses,
            class_power=class_power,
            layers=layers,
            generator=generator,
            discriminator=discriminator,
            bins=bins,
            noise=noise,
            leak=leak,
            dropout=dropout,
            batch=batch,
            generator_rate=generator_rate,
            discriminator_rate=discriminator_rate,
            shrink=shrink,
            likelihood=likelihood,
            adversarial=adversarial,
        )
        table = build_training_table(read(data), config.learns_addresses, seed)
        if measure:
            is_held_out = select_held_out_rows(table.class_indices, np.random.default_rng(seed))
        else:
            is_held_out = np.zeros(len(table.class_indices), bool)
        gan = fit_gan(_select_training_rows(table, ~is_held_out), config, seed, callback)
        if table.leaks:
            note = (
                "Generated, but left out of the quality measures because they can leak the label: "
                f"{format_leaks(table.leaks)}."
            )
            gan = replace(gan, spec=replace(gan.spec, notes=(*gan.spec.notes, note)))
        return cls(
            gan=gan,
            classes=table.classes,
            surrogates=table.surrogates,
            header=table.header,
            quality=measure_quality(gan, table, is_held_out, seed) if is_held_out.any() else None,
            class_filter=ClassFilter.fit(table.rows, table.family_indices, table.features, seed),
        )

    @classmethod
    def load(cls, path: PathLike) -> Generator:
        """Load the generator that `save` wrote to `path`. Raise `InputError` if it is damaged."""
        return cls(**vars(read_generator_file(path)))

    def save(self, path: PathLike) -> None:
        """Write this generator to `path`, in a file that contains no executable code."""
        write_generator_file(path, self)

    @property
    def notes(self) -> list[str]:
        """Warnings about the training, such as divergence or mode collapse."""
        notes = list(self.gan.spec.notes)
        if self.quality is None:
            notes.append("There are too few rows to measure the quality.")
        return notes

    @property
    def families(self) -> dict[str, int]:
        """The number of real rows of each attack family, "benign" and "unknown", largest first."""
        counts = Counter[str]()
        for row_class in self.classes:
            counts[row_class.family] += row_class.row_count
        return dict(counts.most_common())

    def to_dict(self) -> dict[str, Any]:
        """Return the quality, settings, history and notes, as in `flowvax synth --json`."""
        return to_builtins(
            {
                "quality": self.quality,
                "settings": self.gan.spec.config,
                "history": self.gan.spec.history,
                "notes": self.notes,
            }
        )

    def get_balancing_counts(self, size: int | None = None) -> dict[str, int]:
        """Return the number of rows to add to each attack family so that it has `size` rows.

        By default `size` is that of the largest family, or of "benign", up to 100,000. The result
        can be passed to `sample`.
        """
        attack_families = {
            row_class.family for row_class in self.classes if row_class.path[0] == "attack"
        }
        if not attack_families:
            raise InputError("the input has no labelled attacks to balance")
        size = size or min(max(self.families.values()), _MAX_DEFAULT_BALANCED_SIZE)
        return {
            family: size - row_count
            for family, row_count in self.families.items()
            if family in attack_families and row_count < size
        }

    def sample(
        self, rows: int | Mapping[str, int] | None = None, seed: int = 0, *, marker: bool = True
    ) -> pl.DataFrame:
        """Generate rows.

        Parameters
        ----------
        rows : int or mapping of str to int, optional
            A number of rows, generated in the real class proportions; by default as many as were
            read. A mapping gives the number of rows of each of `families`. Then three times as many
            are generated, and those that a forest assigns confidently to their family are kept.
        seed : int, default 0
            The same seed gives the same rows.
        marker : bool, default True
            Whether to add the last column `flowvax_synthetic`, which is 1. It is never a feature,
            and keeps the rows out of the test and calibration sets of real rows.

        Returns
        -------
        polars.DataFrame of shape (n_rows, n_columns)
            The rows in random order, with the column names of the input.
        """
        return pl.concat(self.sample_batches(rows, seed, marker=marker))

    def sample_batches(
        self, rows: int | Mapping[str, int] | None = None, seed: int = 0, *, marker: bool = True
    ) -> Iterator[pl.DataFrame]:
        """Yield the rows of `sample` in batches, using bounded memory."""
        rng = np.random.default_rng(seed)
        remaining_counts = self._get_class_counts(rows)
        if not remaining_counts.sum():
            cause = "every family is large enough" if rows == {} else f"rows is {rows}"
            raise InputError(f"there are no rows to generate: {cause}")
        for batch in make_row_slices(int(remaining_counts.sum()), _BATCH_ROWS):
            batch_counts = apportion_rows(batch.stop - batch.start, remaining_counts)
            remaining_counts = remaining_counts - batch_counts
            class_indices = rng.permutation(repeat_class_indices(batch_counts))
            if isinstance(rows, Mapping):
                generated = self.class_filter.sample_confident_rows(
                    self.gan, class_indices, get_family_indices(self.classes), rng
                )
            else:
                generated = self.gan.sample(class_indices, rng)
            generated = restore_number_types(generated, self.gan.spec)
            generated = add_surrogate_columns(
                generated, self.surrogates, class_indices, first_row_number=batch.start + 1, rng=rng
            )
            generated = add_label_columns(generated, self.gan.spec, self.classes, class_indices)
            generated = generated.select(list(self.header)).rename(self.header)
            yield generated.with_columns(**{MARKER_COLUMN: 1}) if marker else generated

    def _get_class_counts(self, rows: int | Mapping[str, int] | None) -> NDArray:
        """Return the number of rows to generate of each class."""
        class_sizes = np.array([row_class.row_count for row_class in self.classes])
        if rows is None:
            return class_sizes
        if not isinstance(rows, Mapping):
            return apportion_rows(rows, class_sizes)
        if unknown_families := rows.keys() - self.families.keys():
            raise InputError(
                f"there is no family {format_name_list(unknown_families)}; "
                f"use one of {format_name_list(self.families, 20)}"
            )
        class_families = np.array([row_class.family for row_class in self.classes])
        return apportion_family_rows(rows, class_families, class_sizes)


def _select_training_rows(table: TrainingTable, is_selected: NDArray[np.bool_]) -> LabeledRows:
    # Many real flows differ only in a port. Rejecting them all as copies would bias the output.
    port_names = [
        column.name
        for column in table.profile.features
        if column.unit == "port" and column.name in table.rows
    ]
    feature_names = [column.name for column in table.features]
    return LabeledRows(
        rows=table.rows.filter(is_selected),
        class_indices=table.class_indices[is_selected],
        class_paths=[row_class.path for row_class in table.classes],
        profile=table.profile,
        compared_columns=list(dict.fromkeys([*feature_names, *port_names])),
    )
