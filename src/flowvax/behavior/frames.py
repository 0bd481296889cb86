"""Polars operations that are cheap on the small frames of an incremental evaluation."""

import polars as pl

_MAX_CHUNK_COUNT = 4


def collect(query: pl.LazyFrame) -> pl.DataFrame:
    """Run `query` on the in-memory engine, whose fixed cost is below the streaming engine's."""
    return query.collect(engine="in-memory")


def copy_strings(rows: pl.DataFrame) -> pl.DataFrame:
    """Return `rows` with their own string buffers. A selection keeps all those of its source."""
    return rows.with_columns(pl.col(pl.String) + "")


def append_rows(table: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Return `table` with `rows` added. It is copied only when it has become fragmented."""
    if rows.is_empty():
        return table
    table = table.vstack(rows)
    return table.rechunk() if table.n_chunks() > _MAX_CHUNK_COUNT else table
