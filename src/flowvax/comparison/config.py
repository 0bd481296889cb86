"""The settings of a comparison."""

from typing import Literal

from msgspec import field

from flowvax.errors import InputError
from flowvax.model.config import TrainingConfig
from flowvax.schema.records import Record

# This is not a `type` statement, which Typer cannot read.
ProtocolName = Literal["held-out", "unseen-family", "temporal", "cross-dataset"]

DEFAULT_SEED_COUNT = 5
DEFAULT_POISONING_RATE = 0.1
_MAX_SEED = 2**31 - 1


class ComparisonConfig(Record, frozen=True):
    """The keywords of `flowvax.compare`, which documents them.

    `training` has those that `flowvax.train` takes too.
    """

    protocol: ProtocolName = field(name="protocol")
    seeds: tuple[int, ...] = field(name="seeds")
    training: TrainingConfig = field(name="training")
    test_fraction: float | None = field(name="test_fraction")
    families: tuple[str, ...] = field(name="families")
    keep_duplicates: bool = field(name="keep_duplicates")
    evasion: bool = field(name="evasion")
    poisoning: bool = field(name="poisoning")
    poisoning_rate: float = field(name="poisoning_rate")
    unlabelled: bool = field(name="unlabelled")
    hidden_attacks: float = field(name="hidden_attacks")
    recalibrate: bool = field(name="recalibrate")
    timing: bool = field(name="timing")

    def __post_init__(self) -> None:
        if not self.seeds:
            raise InputError("seeds must be at least 1, or a list of seeds")
        is_in_range = min(self.seeds) >= 0 and max(self.seeds) <= _MAX_SEED
        if len(set(self.seeds)) < len(self.seeds) or not is_in_range:
            raise InputError(
                f"seeds must be distinct and between 0 and {_MAX_SEED}, got {list(self.seeds)}"
            )
        if self.test_fraction is not None:
            if self.protocol == "cross-dataset":
                raise InputError("the cross-dataset protocol takes no test_fraction")
            if not 0 < self.test_fraction < 1:
                raise InputError(f"test_fraction must be between 0 and 1, got {self.test_fraction}")
        if self.families and self.protocol != "unseen-family":
            raise InputError(f"families needs the unseen-family protocol, got {self.protocol!r}")
        for name in ("poisoning_rate", "hidden_attacks"):
            if not 0 <= getattr(self, name) < 1:
                raise InputError(
                    f"{name} must be at least 0 and below 1, got {getattr(self, name)}"
                )
        if self.unlabelled and self.poisoning:
            raise InputError("poisoning changes labels, so unlabelled needs hidden_attacks instead")
