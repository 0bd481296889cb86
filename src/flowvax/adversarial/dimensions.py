"""The dimensions of a perturbation. Each is a whole number of steps, and 0 changes nothing."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flowvax.adversarial.intervals import (
    Interval,
    Operand,
    compute_hull,
    make_interval,
    select_intervals,
)

# Perturbations as step counts. The last axis has one entry for each dimension.
type Steps = NDArray[np.int64]

# The resolution of a real-valued dimension: steps per second, or steps in a column's whole budget.
CONTINUOUS_STEP_COUNT = 1_000_000

# Cumulative probabilities of the components of the mixture of amounts. The rest is uniform.
_ZERO_CUTOFF = 0.12
_MAXIMUM_CUTOFF = 0.2
_LOG_UNIFORM_CUTOFF = 0.45
# The same for the value of a field.
_UNCHANGED_CUTOFF = 0.4
_COMMON_VALUE_CUTOFF = 0.8


@dataclass(frozen=True)
class AmountDimension:
    """A quantity that the attacker increases, by 0 to `max_steps` steps.

    `baseline` is the amount at zero steps: 0 for an addition and 1 for a factor.
    """

    name: str
    max_steps: int
    steps_per_unit: float = 1
    baseline: float = 0

    def to_amount(self, steps: NDArray | int) -> NDArray:
        """Convert step counts to the dimension's unit."""
        return self.baseline + np.asarray(steps) / self.steps_per_unit

    def to_steps(self, amounts: NDArray) -> Steps:
        """Convert amounts in the dimension's unit to the nearest step counts."""
        return ((amounts - self.baseline) * self.steps_per_unit).round().astype(np.int64)

    def sample_steps(self, component: NDArray, fraction: NDArray, max_steps: int) -> NDArray:
        """Map two uniform samples to a mixture of zero, `max_steps`, log-uniform and uniform steps.

        The mixture covers the extremes and small values better than a uniform distribution.
        """
        return np.select(
            [
                component < _ZERO_CUTOFF,
                component < _MAXIMUM_CUTOFF,
                component < _LOG_UNIFORM_CUTOFF,
            ],
            [0, max_steps, interpolate_log_scale(fraction, max_steps)],
            default=fraction * max_steps,
        )


@dataclass(frozen=True)
class FieldDimension:
    """A field that the attacker sets, up or down, to one of `max_steps` evenly spaced values.

    Step 1 gives `min_value`. Step 0 keeps the row's own value, and its amount is NaN. Ordinary
    hosts use `common_values`, so those are the likeliest to evade.
    """

    name: str
    max_steps: int
    min_value: float = 0
    steps_per_unit: float = 1
    common_values: tuple[int, ...] = ()

    def to_amount(self, steps: NDArray | int) -> NDArray:
        """Convert step counts to values of the field."""
        steps = np.asarray(steps)
        return np.where(steps > 0, self.min_value + (steps - 1) / self.steps_per_unit, np.nan)

    def to_steps(self, amounts: NDArray) -> Steps:
        """Convert values of the field to the nearest step counts."""
        steps = 1 + (amounts - self.min_value) * self.steps_per_unit
        return np.nan_to_num(steps).round().astype(np.int64)

    def sample_steps(self, component: NDArray, fraction: NDArray, max_steps: int) -> NDArray:
        """Map two uniform samples to the row's own value, a common value or a uniform one."""
        steps = np.ceil(fraction * max_steps)
        if self.common_values:
            common_steps = self.to_steps(np.array(self.common_values)).clip(max=max_steps)
            choices = common_steps[(fraction * len(common_steps)).astype(int)]
            steps = np.where(component < _COMMON_VALUE_CUTOFF, choices, steps)
        return np.where(component < _UNCHANGED_CUTOFF, 0, steps)

    def bound_values(self, originals: Operand, low: Steps, high: Steps) -> Interval:
        """Bound the field over the steps from `low` to `high`, in rows that have `originals`."""
        values = make_interval(self.to_amount(np.maximum(low, 1)), self.to_amount(high))
        values = select_intervals(low == 0, compute_hull(originals, values), values)
        return select_intervals(high == 0, originals, values)


@dataclass(frozen=True)
class ShapeDimension(AmountDimension):
    """A choice of how to spend the budget. It costs nothing, and intervals cover all its steps.

    A sample is 0 with `zero_probability`, and otherwise uniform.
    """

    zero_probability: float = 0

    def sample_steps(self, component: NDArray, fraction: NDArray, max_steps: int) -> NDArray:
        """Map two uniform samples to zero or to uniform steps."""
        return np.where(component < self.zero_probability, 0, np.floor(fraction * (max_steps + 1)))


type PerturbationDimension = AmountDimension | FieldDimension


def build_time_dimension(name: str, seconds: float, steps_per_second: int) -> AmountDimension:
    """Build a dimension of up to `seconds`, rounded up: a part of a step can change a column."""
    max_steps = math.ceil(round(seconds * steps_per_second, 6))
    return AmountDimension(name, max_steps, steps_per_second)


def interpolate_log_scale(fraction: NDArray, max_steps: Steps | int) -> NDArray:
    """Map `fraction`, from 0 to 1, to unrounded steps from 0 to `max_steps` on a log scale."""
    return np.expm1(fraction * np.log1p(max_steps))
