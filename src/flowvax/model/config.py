"""The training configuration, which a model file stores."""

from typing import Literal

from msgspec import field

from flowvax.adversarial.attacker import Attacker
from flowvax.errors import InputError
from flowvax.schema.records import Record

# These are not `type` statements, which Typer cannot read.
TrainingMethod = Literal["hybrid", "forest", "immune", "tree", "logistic", "mlp"]
FeatureSet = Literal["all", "portable"]
ContextMode = Literal["auto", "on", "off"]
BaselineMode = Literal["auto", "on", "off"]
SplitMode = Literal["auto", "time", "random"]
FitnessMetric = Literal["recall", "accuracy"]
BalanceMode = Literal["none", "auto", "weights", "gan"]
TrimMode = Literal["auto", "on", "off"]

_MIN_SAMPLE_ROWS = 100
# Outside these limits, the powers in a distance can overflow or underflow float32.
_MIN_MINKOWSKI_P = 0.25
_MAX_MINKOWSKI_P = 8


class TrainingConfig(Record, frozen=True):
    """The keywords of `flowvax.train`, which documents them.

    A model stores its configuration, so that an audit can repeat the training on other rows.
    """

    false_alarms: float = field(name="false_alarms", default=0.001)
    method: TrainingMethod = field(name="method", default="hybrid")
    features: FeatureSet = field(name="features", default="all")
    context: ContextMode = field(name="context", default="auto")
    split: SplitMode = field(name="split", default="auto")
    fitness: FitnessMetric = field(name="fitness", default="recall")
    population: int = field(name="population", default=12)
    generations: int = field(name="generations", default=5)
    minkowski_p: float = field(name="minkowski_p", default=1.0)
    select: bool = field(name="select", default=False)
    balance: BalanceMode = field(name="balance", default="none")
    harden: bool = field(name="harden", default=True)
    harden_gan: bool = field(name="harden_gan", default=False)
    attacker: Attacker = field(name="attacker", default_factory=Attacker)
    trim: TrimMode = field(name="trim", default="auto")
    hold_out: bool = field(name="hold_out", default=True)
    max_rows: int | None = field(name="max_rows", default=None)
    seed: int = field(name="seed", default=0)

    def __post_init__(self) -> None:
        if self.population < 2:
            raise InputError(f"population must be at least 2, got {self.population}")
        if self.generations < 0:
            raise InputError(f"generations must be at least 0, got {self.generations}")
        if not _MIN_MINKOWSKI_P <= self.minkowski_p <= _MAX_MINKOWSKI_P:
            raise InputError(
                f"minkowski_p must be between {_MIN_MINKOWSKI_P} and {_MAX_MINKOWSKI_P}, "
                f"got {self.minkowski_p}"
            )
        if self.seed < 0:
            raise InputError(f"seed must be at least 0, got {self.seed}")
        if self.max_rows is not None and self.max_rows < _MIN_SAMPLE_ROWS:
            raise InputError(f"--max-rows must be at least {_MIN_SAMPLE_ROWS}, got {self.max_rows}")
