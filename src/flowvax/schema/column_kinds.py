"""Guessing which columns of an unknown table hold times, addresses, ports and counts."""

import re
from typing import Literal

import polars as pl

from flowvax.schema.column_names import normalize_name, split_name
from flowvax.schema.inference import infer_column, is_mostly
from flowvax.schema.parsing import blank_to_null, to_number
from flowvax.schema.protocols import to_protocol_number

type ColumnKind = Literal["time", "duration", "address", "port", "protocol", "packets", "bytes"]

_IP_ADDRESS_PATTERN = r"^(\d{1,3}\.){3}\d{1,3}(:\d+)?$|^\[?[0-9a-fA-F]*(:[0-9a-fA-F]*){6}|::"
_PATTERNS_BY_NUMERIC_KIND: dict[ColumnKind, re.Pattern[str]] = {
    "duration": re.compile(r"duration|elapsed|^(td|dur(ms|us|ns|s|secs?)?)$"),
    "packets": re.compile(r"packet|pkt|frames"),
    "bytes": re.compile(r"byte|octet|byts?$"),
    "port": re.compile(r"(?<!trans)(?<!re)(?<!ex)(?<!sup)port|^[sd]pt?$|^(src|dst)pt$"),
}
# Words of a statistic that derives from counts or durations.
_STATISTIC_WORDS = {
    *("min", "max", "mean", "std", "stddev", "variance", "median", "ratio", "share", "rate"),
    *("per", "size", "length", "iat", "bulk", "subflow", "win", "missed", "retransmitted"),
}


def guess_kind(values: pl.Series) -> ColumnKind | None:
    """Return what a column seems to hold, from its name and a sample of its `values`."""
    column = infer_column(values)
    if column.role == "time":
        return "time"
    if column.role == "ignored" or values.dtype == pl.Boolean:
        return None
    if values.dtype == pl.Duration:
        return "duration"
    text = blank_to_null(values.cast(pl.String)).drop_nulls()
    if text.is_empty():
        return None
    if is_mostly(text.str.contains(_IP_ADDRESS_PATTERN)):
        return "address"
    name = normalize_name(values.name)
    has_words = not is_mostly(to_number(text).is_not_null())
    words = split_name(values.name)
    if has_words or (re.search("proto|transport|^pr$", name) and "port" not in words):
        numbers = text.to_frame().select(to_protocol_number(pl.first())).to_series()
        return "protocol" if 2 * numbers.count() > len(text) else None
    if words[-1:] == ("ip",) and column.role == "identity":
        return "address"  # stored as integers
    if _STATISTIC_WORDS.intersection(words):
        return None
    for kind, pattern in _PATTERNS_BY_NUMERIC_KIND.items():
        if pattern.search(name) and (kind == "duration" or words[-1] != "s"):
            return kind
    return None


def is_end_time_name(name: str) -> bool:
    return bool(re.search("end|last|stop|finish|close|^(te|ltime)$", normalize_name(name)))
