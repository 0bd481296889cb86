"""The base class of stored and printed records, and their conversion to and from JSON values."""

import math
import re
from typing import Any

import msgspec
lazy import numpy as np
lazy from msgspec import inspect

from flowvax.errors import InputError, format_name_list


class Record(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An immutable record that is stored in files or printed as JSON.

    Every field declares its key with `field(name=...)`. The key is the file format and the JSON
    output, so it must not change when the attribute is renamed.
    """


def to_builtins(value: Any) -> Any:
    """Convert records to dicts under their keys, tuples to lists, and NumPy scalars to numbers."""
    return _convert_tuples(msgspec.to_builtins(value, enc_hook=_convert_scalar))


def from_builtins[T](record_type: type[T], data: Any, source_name: str) -> T:
    """Validate `data` and build a `record_type`. Error messages start with `source_name`."""
    data = to_builtins(data)
    _check_finite(data, source_name)
    try:
        return msgspec.convert(data, record_type)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InputError):  # raised by the record's own validation
            raise error.__cause__ from None
        cause, _, path = str(error).partition(" - at `$")
        path = path.removesuffix("`")
        choices = _list_choices(record_type, path)
        hint = f"; use one of {format_name_list(choices, 20)}" if choices else ""
        raise InputError(f"{source_name}{path}: {cause}{hint}") from None


def _convert_scalar(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise InputError(f"a value of type {type(value).__name__} cannot be stored: {value!r:.60}")


def _convert_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert_tuples(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_tuples(item) for item in value]
    return value


def _check_finite(value: Any, path: str) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise InputError(f"{path} must be finite, got {value}")
    if isinstance(value, dict):
        for key, item in value.items():
            _check_finite(item, f"{path}.{key}")
    if isinstance(value, list):
        for index, item in enumerate(value):
            _check_finite(item, f"{path}[{index}]")


def _list_choices(record_type: type, path: str) -> list[Any]:
    """Return the keys or literal values that are valid at `path`, such as ".columns[0].role"."""
    node = inspect.type_info(record_type)
    for step in re.findall(r"\w+|\[.*?\]", path):
        match node:
            case inspect.StructType():
                node = next(field.type for field in node.fields if field.encode_name == step)
            case inspect.CollectionType():
                node = node.item_type
            case _:
                return []
    match node:
        case inspect.LiteralType():
            return list(node.values)
        case inspect.StructType():
            return [field.encode_name for field in node.fields]
    return []
