import polars as pl

from flowvax.schema.formula import parse_formula


def test_formula_evaluates_arithmetic_on_quoted_and_plain_names():
    rows = pl.DataFrame({"a": [6], "b c": [2]})
    assert rows.select(parse_formula("(a + 2) * 3 / 'b c' - 1")).item() == 11


def test_division_by_zero_gives_zero():
    rows = pl.DataFrame({"a": [1], "b": [0]})
    assert rows.select(parse_formula("a / b - 1")).item() == -1
