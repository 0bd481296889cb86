"""Reading the values of nested JSON objects as columns with dotted names."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import polars as pl

from flowvax.sources.readers.table import MAX_COLUMNS

_MAX_PATH_LENGTH = 5  # a deeper object is one column of JSON text
# A larger object that few records have, such as Suricata's statistics, is one column too.
_MAX_RARE_OBJECT_COLUMNS = 100

type JsonObject = dict[str, Any]
type KeyPath = tuple[str, ...]


@dataclass(frozen=True)
class JsonColumn:
    """Where a column's value is: at the first of `paths` that a record has.

    `value_types` are the types that were seen there. `tuple` stands for a list of one value, in
    which Elasticsearch returns every field.
    """

    paths: tuple[KeyPath, ...]
    value_types: frozenset[type] = frozenset()

    @property
    def is_nested(self) -> bool:
        return len(self.paths[0]) > 1


def find_columns(records: Sequence[JsonObject]) -> list[JsonColumn]:
    """Return a column for each key of `records`. Objects are flattened while the columns fit."""
    for max_length in range(_MAX_PATH_LENGTH, 0, -1):
        columns = _find_columns(records, (), max_length)
        if len(columns) <= MAX_COLUMNS:
            break
    return columns


def guess_column(name: str, others: Iterable[JsonColumn]) -> JsonColumn:
    """Return the column `name`, which no record has shown yet: a dotted key, or a nested one."""
    taken_paths = {path for column in others for path in column.paths}
    keys = tuple(name.split("."))
    paths = [(*keys[:index], ".".join(keys[index:])) for index in range(len(keys))]
    # A key cannot be read both as a value and as an object.
    return JsonColumn(
        tuple(
            path
            for path in paths
            if not any(path[:length] in taken_paths for length in range(1, len(path)))
            and not any(taken[: len(path)] == path for taken in taken_paths)
        )
    )


def read_columns(
    block: bytes, columns: Mapping[str, JsonColumn], numeric: Collection[str]
) -> pl.DataFrame:
    """Parse the JSON lines of `block`. The columns `numeric` may be numbers; others are text."""
    fields: JsonObject = {}
    for name, column in columns.items():
        is_number = name in numeric and column.value_types <= {int, float}
        for *parent_keys, key in column.paths:
            parent = fields
            for parent_key in parent_keys:
                parent = parent.setdefault(parent_key, {})
            parent[key] = pl.Float64 if is_number else pl.String
    schema = _to_schema(fields)
    rows = pl.read_ndjson(block, schema=schema) if block.strip() else pl.DataFrame(schema=schema)
    leaves = dict(_iterate_leaves(rows, ()))
    return pl.DataFrame({name: _get_values(leaves, column) for name, column in columns.items()})


def _find_columns(
    objects: Sequence[JsonObject], parent: KeyPath, max_length: int
) -> list[JsonColumn]:
    values_by_key: dict[str, list[Any]] = {}
    for each in objects:
        for key, value in each.items():
            values = values_by_key.setdefault(key, [])
            if value is not None:
                values.append(value)
    columns = []
    for key, values in values_by_key.items():
        path = (*parent, key)
        value_types = set(map(type, values))
        if value_types == {dict} and len(path) < max_length and any(values):
            inner_columns = _find_columns(values, path, max_length)
            if len(inner_columns) <= _MAX_RARE_OBJECT_COLUMNS or 2 * len(values) >= len(objects):
                columns += inner_columns
                continue
        if value_types == {list} and all(map(_is_single_value, values)):
            value_types = {tuple}
        columns.append(JsonColumn((path,), frozenset(value_types)))
    return columns


def _is_single_value(values: list[Any]) -> bool:
    return len(values) == 1 and not isinstance(values[0], dict | list)


def _to_schema(fields: JsonObject) -> dict[str, Any]:
    return {
        key: pl.Struct(_to_schema(field)) if isinstance(field, dict) else field
        for key, field in fields.items()
    }


def _iterate_leaves(rows: pl.DataFrame, parent: KeyPath) -> Iterator[tuple[KeyPath, pl.Series]]:
    for values in rows:
        path = (*parent, values.name)
        if values.dtype == pl.Struct:
            yield from _iterate_leaves(values.struct.unnest(), path)
        else:
            yield path, values


def _get_values(leaves: Mapping[KeyPath, pl.Series], column: JsonColumn) -> pl.Series:
    result = reduce(pl.Series.fill_null, (leaves[path] for path in column.paths))
    if column.value_types == {tuple}:
        return result.str.replace(r'^\["?(.*?)"?\]$', "$1")
    return result
