"""Compiling the formulas of a definition to Polars expressions. No code from it is executed.

A formula has the syntax of a Python expression. Only the nodes below are accepted, and only the
functions of `functions.FUNCTIONS` can be called.
"""

import ast
import inspect
import operator
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.schema.formats.definition import Term, Terms, list_terms
from flowvax.schema.formats.functions import FUNCTIONS

MAX_FORMULA_LENGTH = 500
MAX_NODE_COUNT = 2_000  # of one key, with the [values] that it refers to

_OPERATORS: dict[type, Callable[[Any, Any], pl.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: pl.Expr.ne_missing,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: pl.Expr.eq_missing,
    ast.IsNot: pl.Expr.ne_missing,
}
_QUOTED_NAME = re.compile(r"`([^`]+)`")


class _AbsentColumnError(Exception):
    """The input lacks a column that a term needs."""


def get_column_name(term: Term) -> str | None:
    """Return `term` if it is a name, and not a formula or a constant."""
    return term if isinstance(term, str) and not term.startswith("=") else None


class FormulaCompiler:
    """Compiles terms for one input.

    `columns` has the expression of each column of the definition, or None if the input lacks it.
    `values` has the named terms that formulas may refer to.
    """

    def __init__(self, columns: Mapping[str, pl.Expr | None], values: Mapping[str, Terms]) -> None:
        self._columns = columns
        self._values = values
        self._open_values: list[str] = []
        self._node_count = 0
        self._has_absent_column = False

    def compile_terms(
        self, terms: Terms, convert: Callable[[Term, pl.Expr], pl.Expr] | None = None
    ) -> pl.Expr | None:
        """Return the first value among `terms`, or None if the input has none of their columns.

        `convert` is applied to each term that can be computed.
        """
        self._node_count = 0
        self._has_absent_column = False
        try:
            expression = self._coalesce_terms(terms, convert)
        except _AbsentColumnError:
            return None
        is_only_default = self._has_absent_column and not expression.meta.root_names()
        return None if is_only_default else expression

    def _coalesce_terms(
        self, terms: Terms, convert: Callable[[Term, pl.Expr], pl.Expr] | None = None
    ) -> pl.Expr:
        def compile_term(term: Term) -> pl.Expr:
            expression = self._compile_term(term)
            return convert(term, expression) if convert else expression

        return self._coalesce(list_terms(terms), compile_term)

    def _coalesce[T](self, items: tuple[T, ...], compile_item: Callable[[T], pl.Expr]) -> pl.Expr:
        expressions = []
        for item in items:
            try:
                expressions.append(compile_item(item))
            except _AbsentColumnError:
                self._has_absent_column = True
        if not expressions:
            raise _AbsentColumnError
        return pl.coalesce(expressions) if len(expressions) > 1 else expressions[0]

    def _compile_term(self, term: Term) -> pl.Expr:
        if not isinstance(term, str):
            return pl.lit(term)
        if get_column_name(term) is not None:
            return self._resolve_name(term)
        return self._compile_node(_parse_formula(term))

    def _resolve_name(self, name: str) -> pl.Expr:
        self._count_node()
        if name in self._values:
            if name in self._open_values:
                raise InputError(f"the value {name!r} refers to itself")
            self._open_values.append(name)
            try:
                return self._coalesce_terms(self._values[name])
            finally:
                self._open_values.pop()
        if name not in self._columns:
            raise InputError(f"the column {name!r} needs a type under [columns]")
        column = self._columns[name]
        if column is None:
            raise _AbsentColumnError
        return column

    def _count_node(self) -> None:
        self._node_count += 1
        if self._node_count > MAX_NODE_COUNT:
            raise InputError(f"the formula has more than {MAX_NODE_COUNT:,} operations")

    def _compile_node(self, node: ast.expr) -> pl.Expr:
        self._count_node()
        compile_node = self._compile_node
        match node:
            case ast.Name() | ast.Attribute():
                return self._resolve_name(ast.unparse(node))
            case ast.Constant(value=None | str() | float() as value):
                return pl.lit(value)
            case ast.Constant(value=int(value)) if value < 2**63:
                return pl.lit(value)
            case ast.UnaryOp(ast.USub(), operand):
                return -compile_node(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return ~compile_node(operand)
            case ast.BoolOp(operation, operands):
                combine = pl.all_horizontal if isinstance(operation, ast.And) else pl.any_horizontal
                return combine(map(compile_node, operands))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]) if (
                type(operation) in _OPERATORS
            ):
                return _OPERATORS[type(operation)](compile_node(left), compile_node(right))
            case ast.Compare(left, [ast.In()], [ast.Tuple(choices)]) if choices:
                subject = compile_node(left)
                return pl.any_horizontal(subject == compile_node(each) for each in choices)
            case ast.IfExp(condition, body, otherwise):
                branch = pl.when(compile_node(condition)).then(compile_node(body))
                return branch.otherwise(compile_node(otherwise))
            case ast.Call(ast.Name("column"), [ast.Constant(value=str(name))], []):
                return self._resolve_name(name)
            case ast.Call(ast.Name("coalesce"), arguments, []) if arguments:
                return self._coalesce(tuple(arguments), compile_node)
            case ast.Call(ast.Name(name), arguments, []):
                return _call_function(name, [compile_node(each) for each in arguments])
        raise InputError(f"{ast.unparse(node)!r} is not allowed in a formula")


@lru_cache(maxsize=1024)
def _parse_formula(formula: str) -> ast.expr:
    if len(formula) > MAX_FORMULA_LENGTH:
        raise InputError(f"a formula may have at most {MAX_FORMULA_LENGTH} characters")
    text = _QUOTED_NAME.sub(lambda match: f"column({match[1]!r})", formula.removeprefix("="))
    try:
        return ast.parse(f"({text}\n)", mode="eval").body
    except SyntaxError as error:
        raise InputError(f"{formula!r} is not a formula: {error.msg}") from None


def _call_function(name: str, arguments: list[pl.Expr]) -> pl.Expr:
    if name not in FUNCTIONS:
        choices = format_name_list(["coalesce", *FUNCTIONS], len(FUNCTIONS) + 1)
        raise InputError(f"there is no function {name!r}; use one of {choices}")
    try:
        inspect.signature(FUNCTIONS[name]).bind(*arguments)
    except TypeError as error:
        raise InputError(f"{name}(): {error}") from None
    return FUNCTIONS[name](*arguments)
