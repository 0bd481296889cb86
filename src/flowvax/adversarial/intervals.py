"""Interval arithmetic on arrays, for bounding columns over a box of perturbations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

type Operand = Interval | NDArray | float


@dataclass(frozen=True, eq=False)
class Interval:
    """A closed interval for each row. NaN at either end means that any value is possible.

    >>> 10 - Interval(np.array([1.0]), np.array([3.0])) * 2
    Interval(low=array([4.]), high=array([8.]))
    """

    low: NDArray
    high: NDArray

    # Makes NumPy defer to the reflected operators of this class.
    __array_ufunc__ = None

    def __add__(self, other: Operand) -> Interval:
        other = to_interval(other)
        return Interval(self.low + other.low, self.high + other.high)

    def __radd__(self, other: Operand) -> Interval:
        return self + other

    def __sub__(self, other: Operand) -> Interval:
        other = to_interval(other)
        return Interval(self.low - other.high, self.high - other.low)

    def __rsub__(self, other: Operand) -> Interval:
        return to_interval(other) - self

    def __mul__(self, other: Operand) -> Interval:
        other = to_interval(other)
        return compute_hull(
            *(x * y for x in (self.low, self.high) for y in (other.low, other.high))
        )

    def __rmul__(self, other: Operand) -> Interval:
        return self * other

    def __truediv__(self, other: Operand) -> Interval:
        """Divide. Any value is possible where the interval of `other` contains zero."""
        other = to_interval(other)
        quotient = compute_hull(
            *(x / y for x in (self.low, self.high) for y in (other.low, other.high))
        )
        return select_intervals((other.low <= 0) & (other.high >= 0), np.nan, quotient)

    def __rtruediv__(self, other: Operand) -> Interval:
        return to_interval(other) / self

    def map_ends(self, function: Callable[[NDArray], NDArray]) -> Interval:
        """Apply the non-decreasing `function`."""
        return Interval(function(self.low), function(self.high))

    def clip_below(self, minimum: NDArray | float) -> Interval:
        """Raise both ends to at least `minimum`."""
        return self.map_ends(lambda end: np.maximum(end, minimum))

    def add_margin(self, margin: NDArray | float) -> Interval:
        """Move each end outward by `margin`."""
        return Interval(self.low - margin, self.high + margin)


def to_interval(value: Operand) -> Interval:
    """Return `value` if it is an interval, and otherwise the interval that contains only it."""
    if isinstance(value, Interval):
        return value
    return Interval(np.asarray(value), np.asarray(value))


def make_interval(low: Operand, high: Operand) -> Interval:
    """Return the interval from the lowest value of `low` to the highest value of `high`."""
    return Interval(*np.broadcast_arrays(to_interval(low).low, to_interval(high).high))


def compute_hull(*values: Operand) -> Interval:
    """Return the smallest interval that contains all `values`."""
    intervals = [to_interval(value) for value in values]
    return Interval(
        reduce(np.minimum, (interval.low for interval in intervals)),
        reduce(np.maximum, (interval.high for interval in intervals)),
    )


def select_intervals(
    condition: NDArray | np.bool_, if_true: Operand, if_false: Operand
) -> Interval:
    """Return `if_true` for the rows where `condition` holds, and `if_false` for the others."""
    if_true = to_interval(if_true)
    if_false = to_interval(if_false)
    return Interval(
        np.where(condition, if_true.low, if_false.low),
        np.where(condition, if_true.high, if_false.high),
    )


def divide_or_zero(numerator: Interval, denominator: Interval) -> Interval:
    """Divide as a formula does: division by zero gives 0, and is unbounded close to zero."""
    is_zero = (denominator.low == 0) & (denominator.high == 0)
    starts_at_zero = (denominator.low == 0) & (numerator.low >= 0)
    quotient = select_intervals(starts_at_zero, NON_NEGATIVE, numerator / denominator)
    return select_intervals(is_zero, 0.0, quotient)


NON_NEGATIVE = make_interval(0.0, np.inf)
