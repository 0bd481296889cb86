"""The file of a generator: its manifest, its validation, and upgrading an older one."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from msgspec import field
from numpy.typing import NDArray

from flowvax import model_file
from flowvax.detectors.arrays import require_condition
from flowvax.detectors.forest.compiled import CompiledForest
from flowvax.errors import InputError
from flowvax.features.encoder import Encoder
from flowvax.files import PathLike
from flowvax.schema.profiles.meters import get_meter_rules
from flowvax.schema.records import Record, from_builtins, to_builtins
from flowvax.schema.rules import MeterRules
from flowvax.schema.validity import RuleChecker, is_valid
from flowvax.synth.apportionment import apportion_rows, repeat_class_indices
from flowvax.synth.class_filter import ClassFilter
from flowvax.synth.gan import Gan, GanSpec
from flowvax.synth.quality import QualityMetrics
from flowvax.synth.surrogates import SurrogateColumn
from flowvax.synth.training_table import (
    RowClass,
)

_FILE_KIND = "generator"
_UPGRADE_ROWS = 4_000


class _Manifest(Record, frozen=True):
    spec: GanSpec = field(name="design")
    classes: tuple[RowClass, ...] = field(name="classes")
    surrogates: tuple[SurrogateColumn, ...] = field(name="fillers")
    header: dict[str, str] = field(name="header")
    quality: QualityMetrics | None = field(name="quality")
    encoder: Encoder = field(name="encoder")


@dataclass(frozen=True, eq=False, repr=False)
class GeneratorContents:
    """The fields of a `Generator`, which its file stores."""

    gan: Gan
    classes: tuple[RowClass, ...]
    surrogates: tuple[SurrogateColumn, ...]
    header: dict[str, str]
    quality: QualityMetrics | None
    class_filter: ClassFilter


def write_generator_file(path: PathLike, contents: GeneratorContents) -> None:
    manifest = _Manifest(
        spec=contents.gan.spec,
        classes=contents.classes,
        surrogates=contents.surrogates,
        header=contents.header,
        quality=contents.quality,
        encoder=contents.class_filter.encoder,
    )
    forest_arrays = model_file.prefix_arrays(critic=contents.class_filter.forest.to_arrays())
    arrays = contents.gan.to_arrays() | forest_arrays
    model_file.write_file(path, _FILE_KIND, to_builtins(manifest), arrays)


def read_generator_file(path: PathLike) -> GeneratorContents:
    """Return the contents of the file at `path`. Raise `InputError` if it is damaged."""
    manifest, arrays = model_file.read_file(path, _FILE_KIND)
    try:
        return _build_contents(from_builtins(_Manifest, manifest, "manifest"), arrays)
    except InputError as error:
        raise InputError(f"{path}: is damaged: {error}") from None


def _build_contents(manifest: _Manifest, arrays: dict[str, NDArray]) -> GeneratorContents:
    gan = Gan.from_arrays(manifest.spec, arrays)
    require_condition(
        len(manifest.classes) == len(gan.spec.class_paths),
        f"it has {len(manifest.classes)} classes, but its GAN has {len(gan.spec.class_paths)}",
    )
    forest = CompiledForest.from_arrays(
        model_file.select_arrays(arrays, "critic"), len(manifest.encoder.feature_names)
    )
    family_count = len({row_class.family for row_class in manifest.classes})
    require_condition(
        forest.n_classes >= family_count,
        f"it has {family_count} families, but its forest has {forest.n_classes} classes",
    )
    quality = manifest.quality
    if gan.spec.meter_rules is None and get_meter_rules(gan.spec.profile) != MeterRules():
        gan, quality = _upgrade_rules(gan, manifest.classes, quality)
    class_filter = ClassFilter(manifest.encoder, forest)
    return GeneratorContents(
        gan, manifest.classes, manifest.surrogates, manifest.header, quality, class_filter
    )


def _upgrade_rules(
    gan: Gan, classes: tuple[RowClass, ...], quality: QualityMetrics | None
) -> tuple[Gan, QualityMetrics | None]:
    """Give a GAN of format 1 the rules of its meter, and measure its validity by them.

    The file has no real rows, so the GAN's own rows decide the version of the meter.
    """
    rng = np.random.default_rng(0)
    class_sizes = np.array([row_class.row_count for row_class in classes])
    class_indices = repeat_class_indices(apportion_rows(_UPGRADE_ROWS, class_sizes))
    rows = gan.generate_rows(class_indices, rng)
    meter_rules = RuleChecker(rows, gan.spec.profile).select_meter_rules()
    gan = replace(gan, spec=replace(gan.spec, meter_rules=meter_rules))
    if quality is None:
        return gan, None
    validities = is_valid(gan.sample(class_indices, rng), gan.spec.profile)
    return gan, replace(quality, valid=float(validities.to_numpy().mean()))
