"""Row weights: the number of input rows that each sampled row represents."""

import polars as pl

WEIGHT_COLUMN = "_weight"


def get_weight_expression(rows: pl.DataFrame) -> pl.Expr:
    """Return an expression for the weight of each row, which is 1 if `rows` is not a sample."""
    if WEIGHT_COLUMN in rows.columns:
        return pl.col(WEIGHT_COLUMN)
    return pl.repeat(1, pl.len(), dtype=pl.Int64)
