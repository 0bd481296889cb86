"""Validation of the constructor parameters of the scikit-learn estimators."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state


class InvalidParameterError(ValueError, TypeError):
    """A parameter has an invalid type or value. As in scikit-learn, either base catches it."""


@dataclass(frozen=True)
class Constraint:
    """The valid values of a parameter. `description` completes the phrase "must be ..."."""

    description: str
    is_satisfied: Callable[[Any], bool]

    def allow_none(self) -> Constraint:
        """Return a constraint that also accepts None."""
        return Constraint(
            f"{self.description}, or None", lambda value: value is None or self.is_satisfied(value)
        )


def require_integer(minimum: int, maximum: float = math.inf) -> Constraint:
    """Accept an integer from `minimum` to `maximum`, inclusive."""
    limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    return Constraint(
        f"an integer {limits}",
        lambda value: isinstance(value, Integral) and minimum <= int(value) <= maximum,
    )


def require_number(description: str, is_in_range: Callable[[Any], bool]) -> Constraint:
    """Accept a real number for which `is_in_range` is true."""
    return Constraint(description, lambda value: isinstance(value, Real) and is_in_range(value))


def require_integer_range(minimum: int) -> Constraint:
    """Accept a tuple of two integers (low, high) with `minimum <= low <= high`."""

    def is_range(value: Any) -> bool:
        return (
            isinstance(value, tuple)
            and len(value) == 2
            and all(isinstance(limit, Integral) for limit in value)
            and minimum <= value[0] <= value[1]
        )

    return Constraint(f"a tuple of integers (low, high) with {minimum} <= low <= high", is_range)


def require_choice(*choices: str) -> Constraint:
    """Accept one of the strings `choices`."""
    return Constraint(
        " or ".join(map(repr, choices)), lambda value: isinstance(value, str) and value in choices
    )


def _is_random_state(value: Any) -> bool:
    is_seed = isinstance(value, Integral) and 0 <= int(value) < 2**32
    return is_seed or isinstance(value, np.random.RandomState)


BOOLEAN = Constraint("True or False", lambda value: isinstance(value, bool | np.bool_))
NUMBER = require_number("a number", lambda value: not math.isnan(value))
PROBABILITY = require_number("a number from 0 to 1", lambda value: 0 <= value <= 1)
FALSE_ALARM_RATE = require_number("a number above 0 and below 1", lambda value: 0 < value < 1)
JOB_COUNT = Constraint("an integer", lambda value: isinstance(value, Integral)).allow_none()
RANDOM_STATE = Constraint(
    "an integer from 0 to 2**32 - 1, a numpy.random.RandomState", _is_random_state
).allow_none()


def validate_parameters(estimator: BaseEstimator, constraints: Mapping[str, Constraint]) -> None:
    """Raise `InvalidParameterError` for the first parameter that violates its constraint."""
    parameters = estimator.get_params(deep=False)
    for name, constraint in constraints.items():
        value = parameters[name]
        if not constraint.is_satisfied(value):
            raise InvalidParameterError(
                f"the {name!r} parameter of {type(estimator).__name__} must be "
                f"{constraint.description}, got {value!r}"
            )


def draw_seed(random_state: int | np.random.RandomState | None) -> int:
    """Draw an integer seed from a scikit-learn `random_state` parameter."""
    return check_random_state(random_state).randint(2**31 - 1)
