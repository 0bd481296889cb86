"""Reading and writing a Profile as TOML that users can edit."""

import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from flowvax.errors import InputError
from flowvax.files import PathLike
from flowvax.schema.profile import Column, Profile
from flowvax.schema.records import from_builtins, to_builtins

FORMAT_VERSION = 1
_HEADER_COMMENT = """\
# Edit this profile and pass it back with --profile.
# Roles: number and category are features; label, identity, time and ignored never are.
"""


def dump_profile(profile: Profile) -> str:
    """Return `profile` as TOML, with one `[columns.NAME]` table for each column."""
    document = {"format": FORMAT_VERSION, **to_builtins(profile)}
    if not profile.definition:
        del document["definition"]
    del document["columns"]  # so that the columns come last
    document["columns"] = {column.name: _to_column_table(column) for column in profile.columns}
    return _HEADER_COMMENT + tomli_w.dumps(document)


def load_profile(path: PathLike) -> Profile:
    """Read and validate the TOML profile at `path`."""
    try:
        return _parse_profile(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _to_column_table(column: Column) -> dict[str, Any]:
    """Return the role of `column`, and the fields that differ from their defaults."""
    defaults = to_builtins(Column(column.name))
    overrides = {key: value for key, value in to_builtins(column).items() if value != defaults[key]}
    return {"role": column.role, **overrides}


def _parse_profile(text: str) -> Profile:
    document = tomllib.loads(text)
    version = document.pop("format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise InputError(
            f"profile format {version!r} needs a newer flowvax; "
            f"this version reads format {FORMAT_VERSION}"
        )
    tables = document.get("columns")
    if not isinstance(tables, dict) or not all(isinstance(item, dict) for item in tables.values()):
        raise InputError("a profile needs one [columns.NAME] table for each column")
    document["columns"] = [{"name": name, **table} for name, table in tables.items()]
    return from_builtins(Profile, {"name": "table", **document}, "profile")
