"""Typed tables: Parquet files, and pandas and Polars frames."""

import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np
import polars as pl
lazy import pandas as pd

from flowvax.counters import Counts
from flowvax.errors import InputError
from flowvax.sources.detection import Container, detect_container
from flowvax.sources.inputs import InputFile, spool_to_temp_file
from flowvax.sources.readers import table


class FrameTable(table.Table):
    """A Polars frame, which may be a lazy scan of `file`."""

    def __init__(
        self, name: str, rows: pl.DataFrame | pl.LazyFrame, file: InputFile | None = None
    ) -> None:
        self.name = name
        self.files = [file] if file else []
        with self._translate_errors():
            rows = _flatten_structs(rows)
            original_names = rows.collect_schema().names()
            table.check_column_count(name, len(original_names))
            positional_names = table.make_positional_names(len(original_names))
            pandas_default_names = [str(index) for index in range(len(original_names))]
            self.has_header = original_names not in (positional_names, pandas_default_names)
            names = table.make_unique_names(original_names) if self.has_header else positional_names
            self.header_names = dict(zip(names, original_names, strict=True))
            self._rows = rows.rename(dict(zip(original_names, names, strict=True)))
            self.sample = self._rows.head(table.SAMPLE_ROWS).lazy().collect()
        self.is_sample_whole = self.sample.height < table.SAMPLE_ROWS
        if self.sample.is_empty():
            raise table.NotATableError(f"{name}: has no rows")

    def count_rows(self) -> int:
        with self._translate_errors():
            return self._rows.lazy().select(pl.len()).collect().item()

    def slice_rows(self, start: int, end: int) -> FrameTable:
        """Return a table of the rows from index `start` up to `end`, with the same sample."""
        sliced_table = copy(self)
        sliced_table._rows = self._rows.slice(start, end - start)
        return sliced_table

    def read_batches(self, numeric: Collection[str], counts: Counts) -> Iterator[pl.DataFrame]:
        if isinstance(self._rows, pl.DataFrame):
            yield from self._rows.iter_slices(table.BATCH_ROWS)
            return
        with self._translate_errors():
            yield from self._rows.collect_batches(chunk_size=table.BATCH_ROWS)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{self.name}: is damaged or truncated ({cause})") from None


def _flatten_structs(rows: pl.DataFrame | pl.LazyFrame) -> pl.DataFrame | pl.LazyFrame:
    """Give the fields of struct columns dotted names, as those of nested JSON have."""
    while names := [name for name, dtype in rows.collect_schema().items() if dtype == pl.Struct]:
        rows = rows.unnest(names, separator=".")
    return rows


def open_parquet_table(file: InputFile) -> FrameTable:
    """Open a Parquet file. One that is compressed or archived is first copied out."""
    if detect_container(file.read_stored_start()) is not Container.PARQUET:
        with file.open() as stream:  # Parquet needs random access
            file = spool_to_temp_file(file.name, stream, file.original_path or file.path)
    return FrameTable(file.name, pl.scan_parquet(str(file.path.absolute()), glob=False), file)


def is_pandas_frame(value: object) -> bool:
    """Return whether `value` is a pandas DataFrame, without importing pandas, which is optional."""
    return sys.modules.get("pandas") is not None and isinstance(value, pd.DataFrame)


def from_pandas(frame: Any) -> pl.DataFrame:
    """Convert a pandas DataFrame column by column, which does not require pyarrow."""
    names = table.make_unique_names([str(name) for name in frame.columns])
    return pl.DataFrame(
        [
            _convert_pandas_column(name, values)
            for name, (_, values) in zip(names, frame.items(), strict=True)
        ]
    )


def _convert_pandas_column(name: str, values: Any) -> pl.Series:
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        utc_times = values.dt.tz_convert(None).dt.as_unit("us").to_numpy()
        return pl.Series(name, utc_times).dt.replace_time_zone("UTC")
    if values.dtype.kind in "Mm":  # times and durations
        return pl.Series(name, values.dt.as_unit("us").to_numpy())
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return pl.Series(name, values.to_numpy(), nan_to_null=True)
    strings = values.astype("string").to_numpy(object, na_value=None)
    return pl.Series(name, strings.tolist(), pl.String)
