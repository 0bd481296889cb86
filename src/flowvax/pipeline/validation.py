"""`is_valid` and `list_violations`: checking a user's frame against the rules of a profile."""

import re
from typing import Any

import numpy as np
import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.flows import Flows
from flowvax.pipeline.reading import read
from flowvax.schema import validity
from flowvax.schema.column_names import match_columns
from flowvax.schema.flow import FLOW_PROFILE
from flowvax.schema.profile import Profile
from flowvax.sources.readers.frames import from_pandas, is_pandas_frame
from flowvax.sources.readers.table import make_unique_names

_GENERIC_FORMAT = "table"
_FLOW_FORMAT = FLOW_PROFILE.name
_POLARS_DUPLICATE = re.compile(r"_duplicated_\d+$")  # the suffix of a repeated header name
_VIOLATION_SCHEMA = {"row": pl.Int64, "column": pl.String, "rule": pl.String, "value": pl.String}


def is_valid(rows: Any, profile: Profile | None = None) -> pl.Series:
    """Return whether each row satisfies every rule of `profile`, allowing for rounding.

    The rules are the constraints of its columns, and for canonical flows, CICFlowMeter, UNSW-NB15,
    NF and KDD, the identities that follow from how the columns are computed. A missing value breaks
    no rule, and rules that refer to a column that `rows` lacks are skipped.

    Parameters
    ----------
    rows : polars.DataFrame, pandas.DataFrame, or anything else that `read` accepts
        A frame can have the column names of `profile`, or the header of the original file.
    profile : Profile, optional
        Such as `flowvax.read(path).profile`. By default, that of the format that `rows` has.

    Returns
    -------
    polars.Series of bool, of length n_rows

    Raises
    ------
    InputError
        If `profile` does not describe the columns of `rows`, if no profile is given and `rows` has
        no known format, or if the formulas of `profile` have a circular dependency.

    Examples
    --------
    >>> from flowvax import Column
    >>> profile = Profile("table", (Column("port", low=0, high=65535),))
    >>> is_valid(pl.DataFrame({"port": [443, 70_000, None]}), profile).to_list()
    [True, False, True]
    """
    return validity.is_valid(*_match_rows(rows, profile))


def list_violations(rows: Any, profile: Profile | None = None) -> pl.DataFrame:
    """Return which rules each row breaks. It has an entry for each row that `is_valid` rejects.

    Parameters
    ----------
    rows, profile
        As for `is_valid`.

    Returns
    -------
    polars.DataFrame with one row for each broken rule of each row, ordered by `row`
        `row` is the position in `rows`, from 0. `column` is the profile's name of the column that
        the `rule` constrains, and `value` is that column's value as text.

    Examples
    --------
    >>> from flowvax import Column
    >>> profile = Profile("table", (Column("port", low=0, high=65535),))
    >>> list_violations(pl.DataFrame({"port": [443, 70_000]}), profile).rows()
    [(1, 'port', 'port <= 65535', '70000')]
    """
    frame, profile = _match_rows(rows, profile)
    parts = [pl.DataFrame(schema=_VIOLATION_SCHEMA)]
    for rule, is_broken in validity.RuleChecker(frame, profile).check_all_rules().items():
        parts.append(
            pl.select(
                row=pl.Series(np.flatnonzero(is_broken)),
                column=pl.lit(rule.column),
                rule=pl.lit(str(rule)),
                value=frame[rule.column].filter(is_broken).cast(pl.String),
            )
        )
    return pl.concat(parts).sort("row", maintain_order=True)


def _match_rows(rows: Any, profile: Profile | None) -> tuple[pl.DataFrame, Profile]:
    """Return `rows` as a frame with a profile's column names, and the profile to check it with."""
    if is_pandas_frame(rows):
        rows = from_pandas(rows)
    if not isinstance(rows, pl.DataFrame):
        flows = read(rows)
        return _match_rows(flows.frame, profile or _require_known_format(flows).profile)
    unique_names = make_unique_names([_POLARS_DUPLICATE.sub("", name) for name in rows.columns])
    rows = rows.rename(dict(zip(rows.columns, unique_names, strict=True)))
    if profile is None:
        return _match_own_format(rows, _require_known_format(read(rows)))
    matches = match_columns(rows.columns, profile.columns)
    has_enough_matches = _has_enough_matches(rows, profile, set(matches.values()))
    # The frame may have no header, or be the log from which canonical flows were converted.
    if (profile.canonical or not has_enough_matches) and not rows.is_empty():
        flows = read(rows)
        if flows.format == profile.name and flows.format not in (_GENERIC_FORMAT, _FLOW_FORMAT):
            return _match_own_format(rows, flows, None if profile.canonical else profile)
    if not has_enough_matches:
        raise InputError(
            f"the rows cannot be checked: the {profile.name} profile describes {len(matches)} of "
            f"their {rows.width} columns; it expects names such as "
            f"{format_name_list(column.name for column in profile.features)}"
        )
    return rows.select(list(matches)).rename(matches), profile


def _has_enough_matches(frame: pl.DataFrame, profile: Profile, matched_names: set[str]) -> bool:
    """Return whether most of the frame's columns, or most of the profile's features, matched."""
    feature_count = sum(column.name in matched_names for column in profile.features)
    is_majority = 2 * len(matched_names) > frame.width or 2 * feature_count > len(profile.features)
    return feature_count > 0 and is_majority


def _match_own_format(
    rows: pl.DataFrame, flows: Flows, profile: Profile | None = None
) -> tuple[pl.DataFrame, Profile]:
    """Name `rows` as `flows`, which was read from them, names its input columns."""
    mapping = flows.mappings[0]
    frame_names = mapping.table.header_names
    columns = {
        name: rows[frame_names[raw_name]]
        for raw_name, name in mapping.column_names.items()
        if frame_names.get(raw_name) in rows.columns
    }
    return pl.DataFrame(columns), profile or mapping.native_profile


def _require_known_format(flows: Flows) -> Flows:
    if flows.format == _GENERIC_FORMAT:
        raise InputError(f"{flows.name}: has no known format, so a profile is required")
    return flows
