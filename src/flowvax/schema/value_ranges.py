"""Interval arithmetic, which propagates the rounding error of stored values through a formula."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Values = NDArray[np.float64]


class ValueRange(NamedTuple):
    """The inclusive bounds of each row's true value. A missing value is NaN.

    A condition is 1 where it is true and 0 where it is false, so it is certain where `low` is 1.
    """

    low: Values
    high: Values

    @classmethod
    def from_exact(cls, values: Values | float) -> ValueRange:
        array = np.asarray(values, np.float64)
        return cls(array, array)

    @property
    def is_exact(self) -> bool:
        """Whether the bounds are one array, so that an operation needs only one evaluation."""
        return self.low is self.high


def _apply_increasing(function: Callable[..., Values], *operands: ValueRange) -> ValueRange:
    """Apply a `function` that is non-decreasing in every argument."""
    low = function(*(operand.low for operand in operands))
    if all(operand.is_exact for operand in operands):
        return ValueRange.from_exact(low)
    return ValueRange(low, function(*(operand.high for operand in operands)))


def _apply_to_corners(
    function: Callable[..., Values], left: ValueRange, right: ValueRange
) -> ValueRange:
    """Apply a `function` that is monotonic in each argument while the other is fixed."""
    if left.is_exact and right.is_exact:
        return ValueRange.from_exact(function(left.low, right.low))
    corners = [np.asarray(function(x, y), np.float64) for x in left for y in right]
    return ValueRange(reduce(np.minimum, corners), reduce(np.maximum, corners))


def _divide(numerator: ValueRange, denominator: ValueRange) -> ValueRange:
    """Divide. Division by exactly 0 gives 0, and by a range that contains 0 is unbounded."""
    quotient = _apply_to_corners(lambda x, y: np.where(y == 0, 0, x / y), numerator, denominator)
    if denominator.is_exact:
        return quotient
    is_unbounded = _contains_zero(denominator) & (denominator.low < denominator.high)
    return ValueRange(
        np.where(is_unbounded, -np.inf, quotient.low), np.where(is_unbounded, np.inf, quotient.high)
    )


def _square(operand: ValueRange) -> ValueRange:
    product = _apply_to_corners(np.multiply, operand, operand)
    return _apply_increasing(partial(np.maximum, 0), product)


def _contains_zero(operand: ValueRange) -> NDArray[np.bool_]:
    return (operand.low <= 0) & (operand.high >= 0)


def _compute_minimum(*operands: ValueRange) -> ValueRange:
    return reduce(partial(_apply_increasing, np.minimum), operands)


def _compute_maximum(*operands: ValueRange) -> ValueRange:
    return reduce(partial(_apply_increasing, np.maximum), operands)


def _compare_equal(left: ValueRange, right: ValueRange) -> ValueRange:
    return _compute_minimum(OPERATORS["<="](left, right), OPERATORS[">="](left, right))


def _compare_not_equal(left: ValueRange, right: ValueRange) -> ValueRange:
    return _compute_maximum(OPERATORS["<"](left, right), OPERATORS[">"](left, right))


def _compute_bitwise_or(left: Values, right: Values) -> Values:
    bits = left.astype(np.int64) | right.astype(np.int64)
    return np.where(np.isnan(left + right), np.nan, bits)


def round_half_away(values: Values) -> Values:
    """Round to the nearest integer, and halves away from zero."""
    return np.trunc(values + np.copysign(0.5, values)) + 0.0  # adding 0.0 converts -0.0 to 0.0


OPERATORS: dict[str, Callable[..., ValueRange]] = {
    "+": partial(_apply_increasing, np.add),
    "-": partial(_apply_to_corners, np.subtract),
    "*": partial(_apply_to_corners, np.multiply),
    "/": _divide,
    "<": partial(_apply_to_corners, np.less),
    "<=": partial(_apply_to_corners, np.less_equal),
    ">": partial(_apply_to_corners, np.greater),
    ">=": partial(_apply_to_corners, np.greater_equal),
    "==": _compare_equal,
    "!=": _compare_not_equal,
    "and": _compute_minimum,
    "or": _compute_maximum,
    "min": _compute_minimum,
    "max": _compute_maximum,
    "floor": partial(_apply_increasing, np.floor),
    "round": partial(_apply_increasing, round_half_away),
    "sqrt": partial(_apply_increasing, lambda values: np.sqrt(np.maximum(values, 0))),
    "square": _square,
    "bit_or": partial(_apply_to_corners, _compute_bitwise_or),
}
