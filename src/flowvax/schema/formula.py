"""Formulas of derived columns, limits and rules. They are parsed, and never executed as code."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from flowvax.errors import InputError

MAX_FORMULA_LENGTH = 300
_SYNTAX_MESSAGE = "only columns, numbers, parentheses and + - * / are allowed"


def _divide_or_zero(numerator: pl.Expr, denominator: pl.Expr) -> pl.Expr:
    # The mean size of zero packets is 0, not a missing value.
    return pl.when(denominator == 0).then(0.0).otherwise(numerator / denominator)


_POLARS_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": _divide_or_zero}
_OPERATOR_SYMBOLS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.And: "and",
    ast.Or: "or",
}


@lru_cache(maxsize=1024)
def parse_formula(formula: str) -> pl.Expr:
    """Compile `formula` to a Polars expression. Column names with spaces must be quoted."""
    if len(formula) > MAX_FORMULA_LENGTH:
        raise InputError(
            f"a formula may have at most {MAX_FORMULA_LENGTH} characters, got {len(formula):,}"
        )
    return evaluate_formula(
        formula, lambda name: pl.col(name).cast(pl.Float64), pl.lit, _POLARS_OPERATORS
    )


@lru_cache(maxsize=1024)
def get_formula_inputs(formula: str) -> frozenset[str]:
    """Return the names of the columns that `formula` refers to."""
    return frozenset(parse_formula(formula).meta.root_names())


def evaluate_formula[T](
    formula: str,
    get_column: Callable[[str], T],
    make_constant: Callable[[float], T],
    operators: Mapping[str, Any],
) -> T:
    """Evaluate `formula` over values of any type, such as expressions or intervals.

    `get_column` maps a column name to a value, `make_constant` maps a number to a value, and
    `operators` maps each of "+", "-", "*" and "/" to a function of two values. Comparisons, "and",
    "or" and function names are allowed only if `operators` has them. So is "in", which receives a
    column name and a tuple of categories.
    """

    def get_operator(symbol: str | None) -> Callable[..., T]:
        if symbol is None or symbol not in operators:
            raise SyntaxError(_SYNTAX_MESSAGE)
        return operators[symbol]

    def evaluate_node(node: ast.expr) -> T:
        match node:
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                return get_column(name)
            case ast.Constant(value=int(number) | float(number)):
                return make_constant(float(number))
            case ast.UnaryOp(ast.USub(), ast.Constant(value=int(number) | float(number))):
                return make_constant(-float(number))
            case ast.Compare(ast.Name(id=name), [ast.In()], [ast.Tuple() as categories]):
                return get_operator("in")(name, ast.literal_eval(categories))
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                function = get_operator(_OPERATOR_SYMBOLS.get(type(operation)))
                return function(evaluate_node(left), evaluate_node(right))
            case ast.BoolOp(operation, operands):
                function = get_operator(_OPERATOR_SYMBOLS[type(operation)])
                return function(*map(evaluate_node, operands))
            case ast.Call(ast.Name(id=name), arguments, []):
                return get_operator(name)(*map(evaluate_node, arguments))
        raise SyntaxError(_SYNTAX_MESSAGE)

    try:
        return evaluate_node(_parse_syntax_tree(formula))
    except SyntaxError as error:
        raise InputError(f"formula {formula!r}: {error.msg}") from None


@lru_cache(maxsize=4096)
def _parse_syntax_tree(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body
