"""Choosing which columns are features: by the user's lists, and by leaving out leaks."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.features.leaks import Leak, find_leaks, format_leaks, ignore_columns
from flowvax.pipeline.flows import Flows
from flowvax.schema.column_names import match_columns
from flowvax.schema.inference import infer_column
from flowvax.schema.profile import FEATURE_ROLES, Column, Profile

_KINDS_BY_ROLE = {"time": "a time", "identity": "a counter or an identifier"}

# A sequence of column names, or one string in which commas separate them.
type ColumnNames = str | Sequence[str]


@dataclass(frozen=True)
class ColumnChoice:
    """The keywords `columns`, `exclude` and `keep` of `train`, as names of profile columns."""

    columns: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()

    @classmethod
    def parse(
        cls,
        flows: Flows,
        columns: ColumnNames = (),
        exclude: ColumnNames = (),
        keep: ColumnNames = (),
    ) -> ColumnChoice:
        """Match the names, which can also be those of the input's header, to `flows.profile`."""
        choice = cls(
            _match_names(flows, columns, "--columns"),
            _match_names(flows, exclude, "--exclude"),
            _match_names(flows, keep, "--keep"),
        )
        if conflicts := {*choice.exclude} & {*choice.keep}:
            raise InputError(f"--keep and --exclude both name {format_name_list(conflicts)}")
        return choice

    @property
    def requested_names(self) -> set[str]:
        """The columns that the user asked for, which are features whatever they hold."""
        return {*self.columns, *self.keep} - {*self.exclude}

    def apply(self, flows: Flows) -> Flows:
        """Return the same input with the chosen features."""
        if self == ColumnChoice():
            return flows
        columns = []
        for column in flows.profile.columns:
            if column.name in self.requested_names:
                columns.append(_convert_to_feature(column, flows))
            elif self.columns or column.name in self.exclude:
                columns.append(column.as_ignored())
            else:
                columns.append(column)
        return flows.apply_profile(replace(flows.profile, columns=tuple(columns)))

    def exclude_leaks(self, flows: Flows, training_rows: pl.DataFrame) -> tuple[Profile, list[str]]:
        """Return the profile of `flows` without the leaks in `training_rows`, and notes on them.

        `flows` is the result of `apply`. A leak that the user asked for, by name or with a profile,
        stays a feature.
        """
        leaks = find_input_leaks(flows, training_rows)
        requested_names = self.requested_names
        if flows.options.profile:
            requested_names = {column.name for column in flows.profile.features}
        kept = [leak for leak in leaks if leak.column in requested_names]
        excluded = [leak for leak in leaks if leak not in kept]
        notes = []
        if excluded:
            notes.append(
                "Left out, because they do not measure the traffic and can leak the label: "
                f"{format_leaks(excluded)}. --keep COLUMN uses one anyway."
            )
        if kept:
            notes.append(
                "Used as requested, although they can leak the label and inflate every figure: "
                f"{format_leaks(kept)}."
            )
        profile = ignore_columns(flows.profile, [leak.column for leak in excluded])
        if not profile.features:
            raise InputError(f"{flows.name}: has no column that can be a feature. {notes[0]}")
        return profile, notes


def find_input_leaks(flows: Flows, rows: pl.DataFrame) -> list[Leak]:
    """Return the leaks in `rows`, which are from `flows`, and those that reading has recognized."""
    leaks = find_leaks(rows, flows.profile, list_inferred_features(flows))
    for column in flows.profile.columns:
        if column.role in _KINDS_BY_ROLE and _is_inferred(column, flows):
            # A column whose name already says what it is needs no mention.
            has_neutral_name = infer_column(pl.Series(column.name, [0])).role == "number"
            if has_neutral_name and not flows.options.profile:
                leaks.append(Leak(column.name, _KINDS_BY_ROLE[column.role]))
    return leaks


def list_inferred_features(flows: Flows) -> list[str]:
    """Return the features of `flows` whose meaning no known format defines."""
    return [column.name for column in flows.profile.features if _is_inferred(column, flows)]


def _is_inferred(column: Column, flows: Flows) -> bool:
    formats = (mapping.log_format for mapping in flows.mappings)
    return any(each.infers_columns and column.name not in each.profile for each in formats)


def _match_names(flows: Flows, names: ColumnNames, option: str) -> tuple[str, ...]:
    header_names = {name: raw_name for raw_name, name in flows.mappings[0].column_names.items()}
    columns = [
        replace(column, aliases=(header_names.get(column.name, column.name), *column.aliases))
        for column in flows.profile.columns
    ]

    def match_name(name: str) -> str | None:
        return match_columns([name], columns).get(name)

    matches = []
    for text in [names] if isinstance(names, str) else names:
        # A name may itself contain a comma.
        for name in [text] if text in flows.profile else text.split(","):
            match = match_name(name)
            if match is None:
                raise InputError(
                    f"{flows.name}: has no column {name!r} for {option}; "
                    f"it has {format_name_list(flows.profile.column_names, 12)}"
                )
            matches.append(match)
    return tuple(matches)


def _convert_to_feature(column: Column, flows: Flows) -> Column:
    """Return `column` as a number or a category, as its values suggest."""
    if column.role in FEATURE_ROLES:
        return column
    if column.role == "label":
        raise InputError(f"{flows.name}: {column.name!r} holds the labels, so it is no feature")
    if column.role == "time" and flows.profile.canonical:
        raise InputError(f"{flows.name}: {column.name!r} orders the flows, so it is no feature")
    mapping = flows.mappings[0]
    sample = mapping.table.sample.rename(mapping.column_names)
    is_number = column.integer or column.unit == "port"
    if not is_number and column.name in sample.columns:
        # A neutral name and order, so that only the type of the values decides.
        values = sample[column.name].alias("value").sort(descending=True)
        is_number = infer_column(values).role == "number"
    return replace(column, role="number" if is_number else "category")
