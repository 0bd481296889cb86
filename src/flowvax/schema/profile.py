"""The Profile: the role, unit and constraints of each column of a table."""

from collections import Counter
from collections.abc import Collection
from copy import replace
from typing import Literal

import polars as pl
from msgspec import field

from flowvax.errors import InputError, format_name_list
from flowvax.schema.formula import get_formula_inputs, parse_formula
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.records import Record

type Role = Literal["number", "category", "label", "identity", "time", "ignored"]
FEATURE_ROLES = ("number", "category")


class Column(Record, frozen=True):
    """The role, unit and constraints of one column. It is immutable; use `copy.replace`.

    Constraints apply to generated and perturbed rows. Real rows that violate them are read and
    scored unchanged.

    Parameters
    ----------
    name : str
        The name of the column after reading.
    role : {"number", "category", "label", "identity", "time", "ignored"}, default "number"
        Only numbers and categories become features.
    unit : str, default ""
        Shown in the reasons for an alert. These units also change how text is parsed: "port",
        "address", "protocol" (converted to IANA numbers), "protocol name" (kept as written), and
        for times "day-first", "month-first", "seconds" and "spreadsheet days".
    low, high : float, optional
        Inclusive bounds of valid values.
    integer : bool, default False
        Whether valid values are integers.
    attacker_adds : bool, default False
        Whether an attacker can increase the value from its own side of a connection.
    formula : str, default ""
        Derives the column from other columns with `+ - * /`, and adds it where the input lacks it.
        Quote names that contain spaces. Division by zero gives 0.
    at_least, at_most : tuple of str, default ()
        Formulas that give lower and upper limits of the value.
    without_tcp : str, optional
        The required value, as text, when the protocol is not TCP.
    aliases : tuple of str, default ()
        Other names that the column may have in the input.
    title : str, default ""
        Replaces `name` in the reasons for an alert.

    Raises
    ------
    InputError
        If a formula is invalid, or `low` is greater than `high`.

    Examples
    --------
    >>> Column("bytes", unit="bytes", low=0, integer=True, at_most=("65535 * packets",)).formulas
    ['65535 * packets']
    """

    name: str = field(name="name")
    role: Role = field(name="role", default="number")
    unit: str = field(name="unit", default="")
    low: float | None = field(name="low", default=None)
    high: float | None = field(name="high", default=None)
    integer: bool = field(name="integer", default=False)
    attacker_adds: bool = field(name="attacker_adds", default=False)
    formula: str = field(name="formula", default="")
    at_least: tuple[str, ...] = field(name="at_least", default=())
    at_most: tuple[str, ...] = field(name="at_most", default=())
    without_tcp: str | None = field(name="without_tcp", default=None)
    aliases: tuple[str, ...] = field(name="aliases", default=())
    title: str = field(name="title", default="")

    def __post_init__(self) -> None:
        for formula in self.formulas:
            parse_formula(formula)
        if self.low is not None and self.high is not None and self.low > self.high:
            raise InputError(
                f"column {self.name!r}: low must not exceed high, "
                f"got low={self.low} and high={self.high}"
            )

    @property
    def formulas(self) -> list[str]:
        """The non-empty formulas among `formula`, `at_least` and `at_most`."""
        return [formula for formula in (self.formula, *self.at_least, *self.at_most) if formula]

    def with_lower_limits(self, *formulas: str) -> Column:
        """Return a copy with `formulas` appended to `at_least`."""
        return replace(self, at_least=(*self.at_least, *formulas))

    def with_upper_limits(self, *formulas: str) -> Column:
        """Return a copy with `formulas` appended to `at_most`."""
        return replace(self, at_most=(*self.at_most, *formulas))

    def as_tcp_only(self, without_tcp: str = "0") -> Column:
        """Return a copy that must equal `without_tcp` when the protocol is not TCP."""
        return replace(self, without_tcp=without_tcp)

    def as_ignored(self) -> Column:
        """Return a copy with the role "ignored" if this is a feature, and otherwise this column."""
        return replace(self, role="ignored") if self.role in FEATURE_ROLES else self


class Profile(Record, frozen=True):
    """The columns and label vocabulary of a source. It is immutable; use `copy.replace`.

    `profile[name]` returns a column, and `name in profile` tests for one.

    Parameters
    ----------
    name : str
        The name of the format, such as "zeek" or "table". For a research data set it also selects
        the rules of its flow meter; see `is_valid`.
    columns : tuple of Column
        The columns, with unique names.
    labels : LabelVocabulary, optional
        The label columns, and the mapping of their values to benign, an attack family or unknown.
        By default the column "label" holds the labels.
    canonical : bool, default False
        Whether the rows are canonical flow records.
    complete : bool, default False
        Whether the source contains every flow of its hosts. Host context requires this.
    one_way : bool, default False
        Whether the records are unidirectional, and must be paired into flows.
    definition : str, default ""
        The TOML text of the user's format definition with which the source was read; empty for a
        built-in format.

    Raises
    ------
    InputError
        If a column name is repeated, or a label column has the role of a feature.

    Examples
    --------
    >>> profile = Profile("table", (Column("size", low=0), Column("label", "label")))
    >>> [column.name for column in profile.features]
    ['size']
    """

    name: str = field(name="name")
    columns: tuple[Column, ...] = field(name="columns")
    labels: LabelVocabulary = field(name="labels", default_factory=LabelVocabulary)
    canonical: bool = field(name="canonical", default=False)
    complete: bool = field(name="complete", default=False)
    one_way: bool = field(name="one_way", default=False)
    definition: str = field(name="definition", default="")

    def __post_init__(self) -> None:
        duplicates = [name for name, count in Counter(self.column_names).items() if count > 1]
        if duplicates:
            raise InputError(f"the profile lists {format_name_list(duplicates)} more than once")
        for column in self.features:
            if column.name in self.labels.columns:
                raise InputError(
                    f"column {column.name!r} holds labels, so its role must be 'label', "
                    f"got {column.role!r}"
                )

    @property
    def column_names(self) -> list[str]:
        """The names of all columns, in order."""
        return [column.name for column in self.columns]

    @property
    def features(self) -> list[Column]:
        """The columns whose role is "number" or "category"."""
        return [column for column in self.columns if column.role in FEATURE_ROLES]

    @property
    def time_column(self) -> str | None:
        """The name of the column that orders rows in time, if there is one."""
        return next((column.name for column in self.columns if column.role == "time"), None)

    @property
    def protocol_column(self) -> str | None:
        """The name of the column that holds the IP protocol, if there is one."""
        names = (column.name for column in self.columns if column.unit.startswith("protocol"))
        return next(names, None)

    @property
    def formula_inputs(self) -> set[str]:
        """The names of the columns from which other columns are derived."""
        formulas = (column.formula for column in self.columns if column.formula)
        return {name for formula in formulas for name in get_formula_inputs(formula)}

    def __getitem__(self, name: str) -> Column:
        return {column.name: column for column in self.columns}[name]

    def __contains__(self, name: object) -> bool:
        return name in self.column_names

    def select_columns(self, names: Collection[str]) -> Profile:
        """Return a copy with only the columns in `names` and those that derive from them."""
        columns = tuple(
            column
            for column in self.columns
            if column.name in names
            or (column.formula and get_formula_inputs(column.formula) <= set(names))
        )
        return replace(self, columns=columns)

    def add_derived_columns(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Return `frame` with the derived columns that it lacks."""
        return frame.with_columns(
            parse_formula(column.formula).alias(column.name)
            for column in self.columns
            if column.formula and column.name not in frame.columns
        )
