import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowvax.schema.distinct import factorize_column, factorize_rows

COLUMNS = st.builds(
    lambda numbers, dtype: pl.Series(numbers, dtype=pl.Int32).cast(dtype),
    st.lists(st.none() | st.integers(-2, 300), max_size=400),
    st.sampled_from([pl.Int32, pl.String]),
)


@given(COLUMNS)
def test_values_and_indices_reconstruct_the_column(column):
    values, indices = factorize_column(column)
    assert values.gather(indices).to_list() == column.cast(pl.String).to_list()


@given(COLUMNS)
def test_factorized_values_are_unique(column):
    values, _ = factorize_column(column)
    assert values.is_unique().all()


def test_rows_with_nulls_in_different_columns_are_distinct():
    table = pl.DataFrame({"a": ["x", None, "x", None], "b": [None, "x", None, None]})
    distinct_rows, indices = factorize_rows(table)
    assert distinct_rows.height == 3
    assert distinct_rows[indices].equals(table)


@pytest.mark.parametrize("distinct_count", [3, 5_000, 10**9])
def test_long_column_gives_its_values_in_order_of_appearance_and_then_null(distinct_count):
    numbers = np.random.default_rng(0).integers(0, distinct_count, 20_000)
    column = pl.Series(numbers).scatter([5, 900], None).cast(pl.String)
    values, indices = factorize_column(column)
    assert values.to_list() == [*column.drop_nulls().unique(maintain_order=True), None]
    assert values.gather(indices).equals(column)
