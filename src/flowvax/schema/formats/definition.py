"""The TOML language in which a format is defined: its keys, and their validation."""

import tomllib
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from flowvax.errors import InputError
from flowvax.schema.formats.log_format import ExporterConfig, PositionalHeader, Signature
from flowvax.schema.records import Record, from_builtins

MAX_DEFINITION_LENGTH = 100_000

# A column name, a formula that starts with "=", or a constant.
type Term = str | float
# Of several terms, each record takes the first that has a value.
type Terms = str | float | tuple[Term, ...]

# With `extends`, these tables are merged key by key. Any other key replaces the inherited one.
_MERGED_TABLES = ("columns", "values", "flow", "skip", "notes", "exporter")
_UNINHERITED_KEYS = ("name", "title", "match", "headerless")


class LabelDefinition(Record, frozen=True):
    """The keys of `LabelVocabulary`. `benign` and `unknown` add to the default patterns."""

    column: str = field(name="column", default="label")
    detail: str = field(name="detail", default="")
    benign: tuple[str, ...] = field(name="benign", default=())
    unknown: tuple[str, ...] = field(name="unknown", default=())
    empty: Literal["unknown", "benign"] = field(name="empty", default="unknown")
    families: dict[str, tuple[str, ...]] = field(name="families", default_factory=dict)


class Definition(Record, frozen=True):
    """A format definition, after `extends` has been applied. docs/formats.md explains the keys."""

    name: Annotated[str, Meta(pattern=r"\A\w[\w.-]{0,59}\Z")] = field(name="name", default="custom")
    title: Annotated[str, Meta(max_length=100)] = field(name="title", default="")
    features: Literal["canonical", "columns"] = field(name="features", default="canonical")
    complete: bool = field(name="complete", default=False)
    one_way: bool = field(name="one_way", default=False)
    signature: Signature | None = field(name="match", default=None)
    positional_header: PositionalHeader | None = field(name="headerless", default=None)
    columns: dict[str, str | dict[str, Any]] = field(name="columns", default_factory=dict)
    optional_columns: tuple[str, ...] = field(name="optional", default=())
    values: dict[str, Terms] = field(name="values", default_factory=dict)
    flow: dict[str, Terms] = field(name="flow", default_factory=dict)
    skip_conditions: dict[str, Terms] = field(name="skip", default_factory=dict)
    note_conditions: dict[str, Terms] = field(name="notes", default_factory=dict)
    labels: LabelDefinition = field(name="labels", default_factory=LabelDefinition)
    exporter: ExporterConfig = field(name="exporter", default_factory=ExporterConfig)
    # The remaining keys describe particular sensors and data sets. See `LogFormat`.
    profile_name: Literal["", "cicflowmeter", "kdd", "nf-netflow", "unsw-nb15"] = field(
        name="profile", default=""
    )
    has_mixed_events: bool = field(name="mixed_events", default=False)
    repeats_connections: bool = field(name="repeats_connections", default=False)
    empty_detail_is_benign: bool = field(name="empty_detail_is_benign", default=False)
    has_12_hour_clock: bool = field(name="12_hour_clock", default=False)
    name_logs: Literal["", "zeek", "suricata"] = field(name="name_logs", default="")


def parse_definition(text: str, read_builtin: Callable[[str], str]) -> Definition:
    """Validate the TOML `text`. `read_builtin` returns the text that `extends` names."""
    return from_builtins(Definition, _parse_document(text, read_builtin), "definition")


def list_terms(terms: Terms) -> tuple[Term, ...]:
    return terms if isinstance(terms, tuple) else (terms,)


def _parse_document(text: str, read_builtin: Callable[[str], str]) -> dict[str, Any]:
    if len(text) > MAX_DEFINITION_LENGTH:
        raise InputError(f"a definition may have at most {MAX_DEFINITION_LENGTH:,} characters")
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"is not valid TOML: {error}") from None
    if "extends" not in document:
        return document
    parent = _parse_document(read_builtin(str(document.pop("extends"))), read_builtin)
    merged = {key: value for key, value in parent.items() if key not in _UNINHERITED_KEYS}
    for key, value in document.items():
        is_merged = key in _MERGED_TABLES and isinstance(value, dict)
        merged[key] = merged.get(key, {}) | value if is_merged else value
    return merged
