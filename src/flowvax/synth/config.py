"""The hyperparameters of a GAN. The networks of the papers are presets of the same code."""

from copy import replace
from typing import Any, Literal

from msgspec import field

from flowvax.errors import InputError, format_name_list
from flowvax.schema.records import Record, from_builtins, to_builtins

type Architecture = Literal["chained", "dense", "conv"]

_MAX_BINS = 250
# The default training length. With longer training, the generator starts to memorize rows.
_DEFAULT_EPOCHS = 22
_MIN_DEFAULT_STEPS = 400
_MAX_DEFAULT_STEPS = 2_000


class GanConfig(Record, frozen=True):
    """The hyperparameters of a GAN.

    The key of each field is a keyword of `Generator.fit`, which documents it.
    """

    architecture: Architecture = field(name="layers", default="chained")
    noise_size: int = field(name="noise", default=32)
    generator_widths: tuple[int, ...] = field(name="generator", default=(128,))
    discriminator_widths: tuple[int, ...] = field(name="discriminator", default=(64, 64))
    negative_slope: float = field(name="leak", default=0.2)
    dropout: float = field(name="dropout", default=0.0)
    generator_learning_rate: float = field(name="generator_rate", default=0.01)
    discriminator_learning_rate: float = field(name="discriminator_rate", default=0.002)
    weight_decay: float = field(name="shrink", default=0.1)
    batch_size: int = field(name="batch", default=128)
    steps: int | None = field(name="steps", default=None)
    max_bins: int = field(name="bins", default=31)
    likelihood_weight: float = field(name="likelihood", default=1.0)
    adversarial_weight: float = field(name="adversarial", default=1.0)
    class_power: float = field(name="class_power", default=0.5)
    is_conditional: bool = field(name="conditional", default=True)
    enforces_constraints: bool = field(name="checked", default=True)
    learns_addresses: bool = field(name="addresses", default=False)

    def __post_init__(self) -> None:
        sizes = {"noise": self.noise_size, "batch": self.batch_size, "steps": self.steps}
        for keyword, size in sizes.items():
            if size is not None and size < 1:
                raise InputError(f"{keyword} must be at least 1, got {size}")
        _check_widths("generator", self.generator_widths)
        _check_widths("discriminator", self.discriminator_widths)
        if self.is_autoregressive and not 1 <= self.max_bins <= _MAX_BINS:
            raise InputError(
                f"bins must be from 1 to {_MAX_BINS} for layers='chained', got {self.max_bins}"
            )
        if not self.is_autoregressive and self.max_bins != 0:
            raise InputError(
                f"bins must be 0 for layers={self.architecture!r}, got {self.max_bins}"
            )
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, got {self.dropout}")

    @property
    def is_autoregressive(self) -> bool:
        """Whether the generator outputs a bin index for each column, not a value from 0 to 1."""
        return self.architecture == "chained"

    def get_step_count(self, row_count: int) -> int:
        """Return `steps`, or if it is None, the default for `row_count` training rows."""
        if self.steps is not None:
            return self.steps
        steps = _DEFAULT_EPOCHS * row_count // self.batch_size
        return min(max(steps, _MIN_DEFAULT_STEPS), _MAX_DEFAULT_STEPS)


def _check_widths(keyword: str, widths: tuple[int, ...]) -> None:
    if not widths or min(widths) < 1:
        raise InputError(f"{keyword} must be one or more widths of at least 1, got {widths}")


_PAPER_DEFAULTS = GanConfig(architecture="dense", steps=3000, max_bins=0, class_power=1.0)
# The paper gives neither the layer widths nor the batch size.
_YILMAZ = replace(
    _PAPER_DEFAULTS,
    generator_widths=(64,) * 5,
    discriminator_widths=(64,) * 5,
    negative_slope=0.0,
    generator_learning_rate=0.02,
    discriminator_learning_rate=0.0025,
    batch_size=64,
)
_ALSHAHRANI = replace(
    _PAPER_DEFAULTS,
    generator_widths=(128, 256, 512),
    discriminator_widths=(512, 256, 128),
    dropout=0.1,
    generator_learning_rate=0.0005,
    discriminator_learning_rate=0.0005,
    batch_size=32,
)
_DCGAN = replace(
    _ALSHAHRANI, architecture="conv", generator_widths=(32, 16), discriminator_widths=(16, 32)
)
NETWORK_PRESETS = {
    "default": GanConfig(),
    "yilmaz": _YILMAZ,
    "alshahrani": _ALSHAHRANI,
    "dcgan": _DCGAN,
}


def build_gan_config(network: str = "default", **overrides: Any) -> GanConfig:
    """Return the preset `network` with `overrides`, given by key. A value of None is ignored."""
    if network not in NETWORK_PRESETS:
        raise InputError(
            f"there is no network {network!r}; use one of {format_name_list(NETWORK_PRESETS)}"
        )
    values = to_builtins(NETWORK_PRESETS[network])
    values.update({key: value for key, value in overrides.items() if value is not None})
    return from_builtins(GanConfig, values, "settings")
