"""Changes to single columns, and their effect through the formulas and limits of a profile."""

import operator
from collections.abc import Collection, Iterable, Mapping
from functools import reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flowvax.adversarial.attacker import PACKETS, PAYLOAD, SECONDS, Attacker, format_range_name
from flowvax.adversarial.dimensions import (
    CONTINUOUS_STEP_COUNT,
    AmountDimension,
    FieldDimension,
    PerturbationDimension,
    Steps,
    build_time_dimension,
)
from flowvax.adversarial.intervals import (
    Interval,
    compute_hull,
    divide_or_zero,
    make_interval,
    select_intervals,
    to_interval,
)
from flowvax.adversarial.packets.model import ColumnArrays
from flowvax.errors import InputError, format_name_list
from flowvax.schema import formula, validity
from flowvax.schema.column_names import match_columns
from flowvax.schema.profile import Column, Profile

_TIME_UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1_000, "microseconds": 1_000_000}
# The built-in dimensions that increase a column of each unit.
_DIMENSIONS_BY_UNIT = {
    **dict.fromkeys(_TIME_UNITS_PER_SECOND, (SECONDS,)),
    "packets": (PACKETS,),
    "payload bytes": (PAYLOAD,),
    "header bytes": (PACKETS,),
    "bytes": (PACKETS, PAYLOAD),
}
PERTURBABLE_UNITS = tuple(_DIMENSIONS_BY_UNIT)
# Not a feature of canonical flows, but it must increase together with the byte count.
PAYLOAD_COLUMN = "src_payload"

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": divide_or_zero}


class ColumnChanges:
    """The columns of `profile` that `attacker` increases or sets, and those that depend on them.

    Parameters
    ----------
    profile : Profile
        Declares the units, limits and formulas of the columns, and which the attacker controls.
    attacker : Attacker
        The budget.
    column_names : collection of str
        The columns that the rows have.
    modelled_names : collection of str
        The columns that a packet model covers. If there are any, it has the built-in dimensions.

    Attributes
    ----------
    dimensions : list of PerturbationDimension
        The dimensions, in the order of the `steps` that the methods take.
    column_budgets, column_ranges : dict
        `attacker.adds` and `attacker.sets`, under the profile's column names.
    pinned_columns : list of str
        Columns with a budget of 0, which the attacker is declared not to change.
    unbudgeted_columns : list of str
        Columns marked `attacker_adds` that have neither a perturbable unit nor their own budget.
    increased_columns : list of str
        Columns that a perturbation adds to directly.
    direct_columns : list of str
        Those, and the columns that it sets.
    changed_columns : list of str
        Those, and all columns whose formulas or limits depend on them.
    """

    def __init__(
        self,
        profile: Profile,
        attacker: Attacker,
        column_names: Collection[str],
        modelled_names: Collection[str],
    ) -> None:
        self._protocol_column = profile.protocol_column
        columns = [column for column in profile.columns if column.name in column_names]
        numeric_columns = [column for column in columns if column.role in ("number", "ignored")]
        independent_columns = [
            column for column in numeric_columns if not validity.is_derived(column, column_names)
        ]
        increases = {name: amount for name, amount in attacker.adds.items() if amount}
        pins = {name: amount for name, amount in attacker.adds.items() if not amount}
        self.column_budgets = _resolve_names(increases, independent_columns, "add to")
        self.column_ranges = _resolve_names(attacker.sets, independent_columns, "set")
        categories = [column for column in columns if column.role == "category"]
        self.pinned_columns = list(_resolve_names(pins, independent_columns + categories, "add to"))

        named = {*self.column_budgets, *self.column_ranges, *self.pinned_columns, *modelled_names}
        marked_columns = [
            column
            for column in numeric_columns
            if column.name not in named
            and (column.attacker_adds or (profile.canonical and column.name == PAYLOAD_COLUMN))
        ]
        # The built-in dimensions increase these columns according to their units.
        self._unit_columns = [
            column
            for column in marked_columns
            if column.unit in PERTURBABLE_UNITS and not modelled_names
        ]
        self.unbudgeted_columns = [
            column.name for column in marked_columns if column not in self._unit_columns
        ]
        self._unit_dimensions = _build_unit_dimensions(attacker, self._unit_columns)
        self._column_dimensions: list[tuple[str, PerturbationDimension]] = [
            *(
                (name, _build_amount_dimension(profile[name], amount))
                for name, amount in self.column_budgets.items()
            ),
            *(
                (name, _build_range_dimension(profile[name], *limits))
                for name, limits in self.column_ranges.items()
            ),
        ]
        self.dimensions: list[PerturbationDimension] = [
            *self._unit_dimensions,
            *(dimension for _, dimension in self._column_dimensions),
        ]

        self.increased_columns = [column.name for column in self._unit_columns]
        self.increased_columns.extend(self.column_budgets)
        self.direct_columns = [*self.increased_columns, *self.column_ranges]
        self._dependents = _find_dependents(numeric_columns, self.direct_columns)
        self.changed_columns = [column.name for column in self._dependents]

    @property
    def input_columns(self) -> set[str]:
        """The columns that the formulas and limits of `changed_columns` refer to."""
        return {
            name
            for column in self._dependents
            for expression in column.formulas
            for name in formula.get_formula_inputs(expression)
        }

    def perturb_rows(self, rows: pl.DataFrame, steps: Steps) -> pl.DataFrame:
        """Apply `steps`, of shape (n_rows, n_dimensions), and recompute the dependent columns."""
        intervals = self.compute_intervals(rows, steps, steps, {})
        return rows.with_columns(
            pl.Series(name, intervals[name].low, pl.Float64, nan_to_null=True)
            for name in self.changed_columns
            if name in intervals
        )

    def compute_intervals(
        self, rows: pl.DataFrame, low: Steps, high: Steps, inputs: Mapping[str, Interval]
    ) -> dict[str, Interval]:
        """Bound the columns over the box from `low` to `high`, if they start within `inputs`.

        A column that `inputs` lacks starts at its value in `rows`. The result includes `inputs`.
        """
        old = ColumnArrays(rows, self._protocol_column)
        intervals = dict(inputs)
        numeric_names = {name for name, dtype in rows.schema.items() if dtype.is_numeric()}

        def get_interval(name: str) -> Interval:
            return intervals.get(name) or to_interval(old[name])

        def evaluate_formulas(expressions: Iterable[str]) -> list[Interval]:
            return [
                formula.evaluate_formula(expression, get_interval, to_interval, _OPERATORS)
                for expression in expressions
                if formula.get_formula_inputs(expression) <= numeric_names
            ]

        with np.errstate(all="ignore"):
            starts = {name: get_interval(name) for name in self.increased_columns}
            # Dimensions go by index, as a column may have the name of a built-in dimension.
            amounts = {
                dimension.name: _bound_amount(dimension, low[:, i], high[:, i])
                for i, dimension in enumerate(self._unit_dimensions)
            }
            for column in self._unit_columns:
                intervals[column.name] = starts[column.name] + _compute_increase(
                    column, amounts, old
                )
            for i, (name, dimension) in enumerate(self._column_dimensions, len(amounts)):
                if isinstance(dimension, FieldDimension):
                    intervals[name] = dimension.bound_values(
                        get_interval(name), low[:, i], high[:, i]
                    )
                else:
                    amount = _bound_amount(dimension, low[:, i], high[:, i])
                    intervals[name] = get_interval(name) + amount

            is_unchanged = ~high.any(axis=1)
            for column in self._dependents:
                if column.name not in numeric_names:
                    continue
                interval = get_interval(column.name)
                if validity.is_derived(column, numeric_names):
                    (interval,) = evaluate_formulas([column.formula])
                interval = _apply_limits(
                    column,
                    interval,
                    evaluate_formulas(column.at_least),
                    evaluate_formulas(column.at_most),
                )
                if column.name in starts:
                    # A limit can reduce an addition, but not the value that the row already had.
                    start = starts[column.name]
                    interval = Interval(
                        np.maximum(interval.low, start.low), np.maximum(interval.high, start.high)
                    )
                if not inputs:
                    interval = select_intervals(is_unchanged, old[column.name], interval)
                elif column.name in inputs and column.name not in self.direct_columns:
                    interval = compute_hull(interval, inputs[column.name])
                intervals[column.name] = interval
        return intervals


def _find_dependents(columns: list[Column], root_names: Iterable[str]) -> list[Column]:
    """Return `root_names` and all `columns` that transitively use them, in dependency order."""
    dependent_names = set(root_names)
    sorted_columns = validity.sort_by_dependency(columns)
    for column in sorted_columns:
        for expression in column.formulas:
            if formula.get_formula_inputs(expression) & dependent_names:
                dependent_names.add(column.name)
    return [column for column in sorted_columns if column.name in dependent_names]


def _resolve_names[T](values: Mapping[str, T], columns: list[Column], verb: str) -> dict[str, T]:
    """Return `values` with each key replaced by the name of the matching one of `columns`."""
    matches = match_columns(list(values), columns)
    unmatched_names = [name for name in values if name not in matches]
    if unmatched_names:
        available_names = format_name_list([column.name for column in columns], 20)
        raise InputError(
            f"the attacker cannot {verb} {format_name_list(unmatched_names)}; the columns that "
            f"allow it are {available_names}"
        )
    return {matches[name]: value for name, value in values.items()}


def _build_unit_dimensions(attacker: Attacker, columns: list[Column]) -> list[AmountDimension]:
    """Build those of the seconds, packets and payload dimensions that increase any of `columns`."""
    # One step of time is the resolution of the most precise time column.
    steps_per_second = max(
        (
            _TIME_UNITS_PER_SECOND[column.unit] if column.integer else CONTINUOUS_STEP_COUNT
            for column in columns
            if column.unit in _TIME_UNITS_PER_SECOND
        ),
        default=1,
    )
    dimensions = [
        build_time_dimension(SECONDS, attacker.seconds, steps_per_second),
        AmountDimension(PACKETS, int(attacker.packets)),
        AmountDimension(PAYLOAD, int(attacker.payload)),
    ]
    used_names = {name for column in columns for name in _DIMENSIONS_BY_UNIT[column.unit]}
    return [dimension for dimension in dimensions if dimension.name in used_names]


def _build_amount_dimension(column: Column, max_amount: float) -> AmountDimension:
    if column.integer:
        return AmountDimension(column.name, int(max_amount))
    return AmountDimension(column.name, CONTINUOUS_STEP_COUNT, CONTINUOUS_STEP_COUNT / max_amount)


def _build_range_dimension(column: Column, low: float, high: float) -> FieldDimension:
    name = format_range_name(column.name, low, high)
    if column.integer or low == high:
        return FieldDimension(name, int(high - low) + 1, low)
    steps_per_unit = CONTINUOUS_STEP_COUNT / (high - low)
    return FieldDimension(name, CONTINUOUS_STEP_COUNT + 1, low, steps_per_unit)


def _bound_amount(dimension: AmountDimension, low: Steps, high: Steps) -> Interval:
    return make_interval(dimension.to_amount(low), dimension.to_amount(high))


def _compute_increase(column: Column, amounts: dict[str, Interval], old: ColumnArrays) -> Interval:
    """Convert the `amounts` of the built-in dimensions to an increase in the unit of `column`."""
    match column.unit:
        case "packets":
            return amounts[PACKETS]
        case "payload bytes":
            return amounts[PAYLOAD]
        case "header bytes":
            return amounts[PACKETS] * old.transport_header_bytes
        case "bytes":
            return amounts[PAYLOAD] + amounts[PACKETS] * old.header_bytes
        case time_unit:
            increase = amounts[SECONDS] * _TIME_UNITS_PER_SECOND[time_unit]
            if column.integer:
                return (increase + validity.INTEGER_TOLERANCE).map_ends(np.floor)
            return increase


def _apply_limits(
    column: Column, interval: Interval, lower_limits: list[Interval], upper_limits: list[Interval]
) -> Interval:
    """Round and clip `interval`. The result is non-decreasing in the values and in the limits."""

    def clip_values(values: NDArray, minima: list[NDArray], maxima: list[NDArray]) -> NDArray:
        # A limit of NaN is unknown, and does not apply.
        minimum = reduce(np.fmax, minima, np.array(-np.inf if column.low is None else column.low))
        maximum = reduce(np.fmin, maxima, np.array(np.inf if column.high is None else column.high))
        if column.integer:
            values = np.trunc(values + np.copysign(0.5, values))  # rounds half away from zero
            minimum = np.ceil(minimum - validity.INTEGER_TOLERANCE)
            maximum = np.floor(maximum + validity.INTEGER_TOLERANCE)
        return np.maximum(np.minimum(values, maximum), minimum)

    return Interval(
        clip_values(
            interval.low,
            [limit.low for limit in lower_limits],
            [limit.low for limit in upper_limits],
        ),
        clip_values(
            interval.high,
            [limit.high for limit in lower_limits],
            [limit.high for limit in upper_limits],
        ),
    )
