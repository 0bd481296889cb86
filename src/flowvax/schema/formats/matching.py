"""Deciding whether the columns and values of a table are those of a format."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import polars as pl

from flowvax.schema.column_names import list_prefixes, match_wrapped_columns, normalize_name
from flowvax.schema.formats.log_format import LogFormat


@lru_cache(maxsize=256)
def match_data_columns(log_format: LogFormat, names: tuple[str, ...]) -> dict[str, str]:
    """Map each of `names` that is a non-label column of `log_format` to that column's name."""
    columns = [column for column in log_format.profile.columns if column.role != "label"]
    return match_wrapped_columns(names, columns)


def get_positional_names(log_format: LogFormat, sample: pl.DataFrame) -> dict[str, str]:
    """Map the columns of a headerless `sample` to the names that `log_format` gives them.

    The result is empty if `sample` does not fit the format.
    """
    header = log_format.positional_header
    if header is None:
        return {}
    if not (header.min_column_count or len(header.names)) <= sample.width <= len(header.names):
        return {}
    names = dict(zip(sample.columns, header.names, strict=False))
    return names if _has_values(sample, names, header.values) else {}


def has_signature(log_format: LogFormat, sample: pl.DataFrame) -> bool:
    """Return whether `sample`, which has a header, has the signature of `log_format`."""
    signature = log_format.signature
    names = tuple(sample.columns)
    if signature is None or not has_signature_names(log_format, names):
        return False
    matches = match_data_columns(log_format, names)
    if len(matches) < signature.min_known_fraction * len(names):
        return False
    return _has_values(sample, matches, signature.values)


def has_signature_names(log_format: LogFormat, names: Sequence[str]) -> bool:
    """Return whether `names`, or the keys of one object among them, fit the format's signature."""
    signature = log_format.signature
    if signature is None:
        return False
    for spellings in _index_names(tuple(names)):
        if any(_has_name(spellings, name) for name in signature.without):
            continue
        if any(all(_has_name(spellings, name) for name in each) for each in signature.columns):
            return True
    return False


@lru_cache(maxsize=16)
def _index_names(names: tuple[str, ...]) -> list[set[str]]:
    """For each prefix, return the rest of its names, in lower case and also normalized."""
    indices = []
    for prefix in list_prefixes(names):
        inner_names = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        indices.append({*map(str.lower, inner_names), *map(normalize_name, inner_names)})
    return indices


def _has_name(spellings: set[str], choices: str) -> bool:
    return any(
        (name.lower() if "." in name else normalize_name(name)) in spellings
        for name in choices.split("|")
    )


def _has_values(
    sample: pl.DataFrame, names: Mapping[str, str], patterns: Mapping[str, str]
) -> bool:
    """Return whether most values fit `patterns`. `names` maps the sample's columns to its keys."""
    raw_names = {name: raw_name for raw_name, name in names.items()}
    for name, pattern in patterns.items():
        if name not in raw_names:
            return False
        values = sample[raw_names[name]].cast(pl.String).str.strip_chars()
        if 2 * values.str.contains(pattern).sum() <= sample.height:
            return False
    return True
