"""The registry of log formats, loading a user's definition, and choosing a table's format."""

import tomllib
from functools import lru_cache
from importlib import resources
from itertools import starmap
from pathlib import Path

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.files import PathLike
from flowvax.schema.column_names import is_spelling_of
from flowvax.schema.flow import FLOW_PROFILE, FLOW_SCHEMA
from flowvax.schema.formats.capture import CAPTURE_FORMAT
from flowvax.schema.formats.defined_format import compile_definition
from flowvax.schema.formats.definition import parse_definition
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.formats.matching import get_positional_names, has_signature, match_data_columns
from flowvax.schema.formats.netflow import NETFLOW_FORMAT
from flowvax.schema.profile import Profile
from flowvax.schema.protocols import to_protocol_number

_MIN_MATCHING_COLUMNS = 3
_BUILTIN_TEXTS = {
    file.name.removesuffix(".toml"): file.read_text(encoding="utf-8")
    for file in sorted((resources.files(__name__) / "definitions").iterdir(), key=str)
    if file.name.endswith(".toml")
}


def _read_builtin(name: str) -> str:
    if name not in _BUILTIN_TEXTS:
        choices = format_name_list(_BUILTIN_TEXTS, len(_BUILTIN_TEXTS))
        raise InputError(f"extends: there is no definition {name!r}; use one of {choices}")
    return _BUILTIN_TEXTS[name]


CANONICAL_FORMAT = LogFormat(
    title="canonical flows",
    profile=FLOW_PROFILE,
    flow_columns=tuple(FLOW_SCHEMA),
    is_operational=True,
    is_known=False,
    infers_columns=True,
)
GENERIC_FORMAT = LogFormat(
    title="table", profile=Profile("table", ()), is_known=False, infers_columns=True
)
KNOWN_FORMATS = (
    NETFLOW_FORMAT,
    CAPTURE_FORMAT,
    *(
        compile_definition(parse_definition(text, _read_builtin))
        for text in _BUILTIN_TEXTS.values()
    ),
)
FORMATS_BY_NAME = {
    log_format.name: log_format for log_format in (CANONICAL_FORMAT, *KNOWN_FORMATS, GENERIC_FORMAT)
}
# Values of the `origin` column whose source logs every flow of its hosts.
COMPLETE_ORIGINS = {
    "simulated",
    *(log_format.name for log_format in KNOWN_FORMATS if log_format.profile.complete),
}


def load_format(name_or_path: PathLike) -> LogFormat:
    """Return the format that `--format` names: a built-in one, or a TOML definition file."""
    if isinstance(name_or_path, str) and name_or_path in FORMATS_BY_NAME:
        return FORMATS_BY_NAME[name_or_path]
    path = Path(name_or_path)
    if path.suffix.lower() != ".toml" and not path.is_file():
        choices = format_name_list(sorted(FORMATS_BY_NAME), len(FORMATS_BY_NAME))
        raise InputError(
            f"there is no format {str(path)!r}; give a .toml definition, or use one of {choices}"
        )
    try:
        return parse_format(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def get_format(name: str, source: str = "") -> LogFormat:
    """Return the format with this `name` and `source`. Equal arguments give the same object."""
    return parse_format(source) if source else FORMATS_BY_NAME[name]


@lru_cache(maxsize=64)
def parse_format(text: str) -> LogFormat:
    """Validate and compile a user's definition."""
    definition = parse_definition(text, _read_builtin)
    if definition.name in FORMATS_BY_NAME:
        raise InputError(f"the name {definition.name!r} is that of a built-in format")
    # Files may lack columns of the format that it extends, but a misspelled name is an error.
    own_keys = tomllib.loads(text).get("flow", ())
    log_format = compile_definition(definition, text, required_keys=own_keys)
    log_format.check_formulas()
    return log_format


def match_format(sample: pl.DataFrame, has_header: bool) -> LogFormat:
    """Return the format that describes the most columns of `sample`, or `GENERIC_FORMAT`."""
    if not has_header:
        candidates = (each for each in KNOWN_FORMATS if get_positional_names(each, sample))
        return next(candidates, GENERIC_FORMAT)
    names = tuple(sample.columns)
    signed_formats = [each for each in KNOWN_FORMATS if has_signature(each, sample)]
    if signed_formats:
        return max(signed_formats, key=lambda each: len(match_data_columns(each, names)))
    return _match_format_by_columns(sample)


def _match_format_by_columns(sample: pl.DataFrame) -> LogFormat:
    """Choose among the formats that have no signature, as any subset of their columns occurs."""
    names = tuple(sample.columns)
    canonical_matches = match_data_columns(CANONICAL_FORMAT, names)
    best_format = GENERIC_FORMAT
    best_match_count = 0
    if _is_canonical(sample, canonical_matches):
        best_format = CANONICAL_FORMAT
        best_match_count = len(canonical_matches)
    for log_format in KNOWN_FORMATS:
        if log_format.signature:
            continue
        matches = match_data_columns(log_format, names)
        # Addresses, ports and durations are in every table, so they cannot identify a format.
        own_names = matches.keys() - canonical_matches.keys()
        own_columns = {name: log_format.profile[matches[name]] for name in own_names}
        if sum(starmap(is_spelling_of, own_columns.items())) < _MIN_MATCHING_COLUMNS:
            continue
        if 2 * len(matches) < min(sample.width, len(log_format.profile.columns)):
            continue
        if len(matches) > best_match_count:
            best_format = log_format
            best_match_count = len(matches)
    return best_format


def _is_canonical(sample: pl.DataFrame, matches: dict[str, str]) -> bool:
    for name, column_name in matches.items():
        if column_name != "protocol":
            continue
        # A "protocol" column of values such as HTTP or DNS holds application protocols.
        protocols = sample.select(name).drop_nulls()
        unknown_count = protocols.select(to_protocol_number(pl.first())).to_series().null_count()
        if 2 * unknown_count > protocols.height:
            return False
    return len(matches) >= _MIN_MATCHING_COLUMNS
