"""Turning a definition into a `LogFormat`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import replace
from dataclasses import dataclass, field
from datetime import UTC, datetime

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.schema.formats.column_types import TYPES_BY_FLOW_KEY, build_columns
from flowvax.schema.formats.definition import Definition, Terms
from flowvax.schema.formats.expressions import FormulaCompiler
from flowvax.schema.formats.flow_expressions import FlowExpressionBuilder
from flowvax.schema.formats.functions import convert_protocols
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.labels import UNKNOWN_PATTERNS, LabelVocabulary
from flowvax.schema.parsing import is_numeric
from flowvax.schema.profile import Column, Profile
from flowvax.schema.profiles.cic import CIC_PROFILE
from flowvax.schema.profiles.kdd import KDD_PROFILE
from flowvax.schema.profiles.nf import NF_PROFILE
from flowvax.schema.profiles.unsw import UNSW_PROFILE

_RESEARCH_PROFILES = {
    profile.name: profile for profile in (CIC_PROFILE, KDD_PROFILE, NF_PROFILE, UNSW_PROFILE)
}


@dataclass(frozen=True, eq=False)
class DefinedFormat(LogFormat):
    """A format whose expressions are compiled from `definition`, for the columns of each input.

    The input must have the columns of the `required_keys` of [flow].
    """

    definition: Definition = field(default_factory=Definition)
    required_keys: tuple[str, ...] = ()

    def select_flow_expressions(self, column_names: Collection[str]) -> dict[str, pl.Expr]:
        return self._create_builder(column_names).build_expressions(self.profile.one_way)

    def select_skip_conditions(self, column_names: Collection[str]) -> dict[str, pl.Expr]:
        compiler = self._create_compiler(column_names, is_typed=False)
        return _compile_conditions(self.definition.skip_conditions, compiler)

    def select_note_conditions(self, column_names: Collection[str]) -> dict[str, pl.Expr]:
        compiler = self._create_compiler(column_names)
        return _compile_conditions(self.definition.note_conditions, compiler)

    def find_missing_columns(self, column_names: Collection[str]) -> list[str]:
        available = self._create_builder([*column_names, *self.optional_columns])
        complete = self._create_builder(self.profile.column_names)
        missing_names: dict[str, None] = {}
        for key in self.required_keys:
            expression = complete.compile_key(key)
            if expression is not None and available.compile_key(key) is None:
                missing_names |= dict.fromkeys(expression.meta.root_names())
        return [name for name in missing_names if name not in column_names]

    def check_formulas(self) -> None:
        """Evaluate every formula on an example row, and raise InputError for an invalid one."""
        names = self.profile.column_names
        row = pl.DataFrame(map(_make_example, self.profile.columns))
        builder = self._create_builder(names)
        for key in self.definition.flow:
            with _locate_errors(f"flow.{key}"):
                row.select(builder.compile_key(key))
        with _locate_errors("flow"):
            row.select(**self.select_flow_expressions(names))
        with _locate_errors("skip"):
            _evaluate_conditions(self.select_skip_conditions(names), row.cast(pl.String))
        with _locate_errors("notes"):
            _evaluate_conditions(self.select_note_conditions(names), row)
        for key, evidence in (("match", self.signature), ("headerless", self.positional_header)):
            for pattern in evidence.values.values() if evidence else ():
                with _locate_errors(f"{key}.values"):
                    pl.Series([""]).str.contains(pattern)

    def _create_builder(self, column_names: Collection[str]) -> FlowExpressionBuilder:
        columns = {column.name: column for column in self.profile.columns}
        compiler = self._create_compiler(column_names)
        return FlowExpressionBuilder(self.definition.flow, columns, compiler)

    def _create_compiler(
        self, column_names: Collection[str], is_typed: bool = True
    ) -> FormulaCompiler:
        columns: dict[str, pl.Expr | None] = dict.fromkeys(self.profile.column_names)
        for column in self.profile.columns:
            if column.name in column_names:
                columns[column.name] = pl.col(column.name) if is_typed else _read_untyped(column)
        return FormulaCompiler(columns, self.definition.values)


def compile_definition(
    definition: Definition, source: str = "", required_keys: Collection[str] = ()
) -> DefinedFormat:
    """Return the format of `definition`. `source` is its text, if a user wrote it."""
    for key in definition.flow.keys() - TYPES_BY_FLOW_KEY.keys():
        choices = format_name_list(TYPES_BY_FLOW_KEY, len(TYPES_BY_FLOW_KEY))
        raise InputError(f"flow: there is no key {key!r}; use one of {choices}")
    profile = _build_profile(definition)
    has_own_features = definition.features == "columns"
    optional_columns = definition.optional_columns
    if definition.has_mixed_events:
        optional_columns = tuple(c.name for c in profile.columns if c.role != "label")
    return DefinedFormat(
        title=definition.title or definition.name,
        profile=profile,
        is_operational=not has_own_features,
        infers_columns=has_own_features and not definition.profile_name,
        signature=definition.signature,
        positional_header=definition.positional_header,
        optional_columns=optional_columns,
        has_mixed_events=definition.has_mixed_events,
        exporter=definition.exporter,
        empty_detail_is_benign=definition.empty_detail_is_benign,
        repeats_connections=definition.repeats_connections,
        has_12_hour_clock=definition.has_12_hour_clock,
        name_logs=definition.name_logs,
        source=source,
        definition=definition,
        required_keys=tuple(required_keys),
    )


def _build_profile(definition: Definition) -> Profile:
    if definition.profile_name:
        return replace(_RESEARCH_PROFILES[definition.profile_name], name=definition.name)
    labels = definition.labels
    vocabulary = LabelVocabulary(
        column=labels.column,
        detail=labels.detail,
        unknown=(*labels.unknown, *UNKNOWN_PATTERNS),
        empty=labels.empty,
        families=labels.families,
    )
    return Profile(
        name=definition.name,
        columns=build_columns(definition),
        labels=vocabulary.with_benign(labels.benign),
        complete=definition.complete,
        one_way=definition.one_way,
    )


def _compile_conditions(
    conditions: Mapping[str, Terms], compiler: FormulaCompiler
) -> dict[str, pl.Expr]:
    compiled = {name: compiler.compile_terms(terms) for name, terms in conditions.items()}
    return {name: condition for name, condition in compiled.items() if condition is not None}


def _evaluate_conditions(conditions: Mapping[str, pl.Expr], row: pl.DataFrame) -> None:
    for name, condition in conditions.items():
        if row.select(condition).to_series().dtype != pl.Boolean:
            raise InputError(f"the formula of {name!r} must be a condition, such as `a == 0`")


def _read_untyped(column: Column) -> pl.Expr:
    """Return `column` with its type, from rows that a reader has parsed as numbers or as text."""
    values = pl.col(column.name)
    if is_numeric(column):
        return values.map_batches(_parse_numbers, pl.Float64)
    return convert_protocols(values) if column.unit == "protocol" else values.cast(pl.String)


def _parse_numbers(values: pl.Series) -> pl.Series:
    """Text that is not a plain number becomes NaN, so that it is not taken for a missing value."""
    if values.dtype != pl.String:
        return values.cast(pl.Float64, strict=False)
    numbers = values.str.strip_chars().cast(pl.Float64, strict=False)
    return numbers.fill_null(float("nan")).set(values.is_null(), None)


def _make_example(column: Column) -> pl.Series:
    """Return one value of the type that `column` has after conversion."""
    if column.role == "time":
        return pl.Series(column.name, [datetime(2000, 1, 1, tzinfo=UTC)])
    if column.unit == "protocol":
        return pl.Series(column.name, [1], pl.Int32)
    return pl.Series(column.name, [1.0 if is_numeric(column) else "1"])


@contextmanager
def _locate_errors(key: str) -> Iterator[None]:
    try:
        yield
    except (InputError, RecursionError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{key}: {str(error).partition('\n')[0]}") from None
