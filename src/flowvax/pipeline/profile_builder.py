"""Building the Profile of one table from its format, its sample rows and the read options."""

from collections.abc import Mapping
from copy import replace
from itertools import chain

import polars as pl

from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.joining import pairing
from flowvax.pipeline.names import get_device_keys
from flowvax.pipeline.options import ReadOptions
from flowvax.pipeline.synthetic import find_marker_column
from flowvax.pipeline.type_scan import revise_numeric_columns
from flowvax.schema import formats, parsing
from flowvax.schema.column_names import find_prefix, match_columns
from flowvax.schema.flow import FLOW_PROFILE, FLOW_SCHEMA, JOINING_COLUMNS
from flowvax.schema.formats.column_types import FRAME_BYTES, PAYLOAD_BYTES, UNITS_PER_SECOND
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.inference import (
    add_min_max_limits,
    find_detail_column,
    find_label_column,
    infer_column,
)
from flowvax.schema.labels import LabelVocabulary
from flowvax.schema.profile import Column, Profile
from flowvax.sources.detection import match_table_columns
from flowvax.sources.readers.table import Table

_MEASURED_UNITS = {*UNITS_PER_SECOND, FRAME_BYTES, PAYLOAD_BYTES}


class ProfileBuilder:
    """`table` has the columns to read, and `column_names` maps each to its name in the profile."""

    def __init__(self, table: Table, log_format: LogFormat, options: ReadOptions) -> None:
        self._log_format = log_format
        self._options = options
        self._requested = options.model_profile or options.profile
        requests_native = self._requested is not None and not self._requested.canonical
        # Describes the table's own columns.
        self._base = self._requested if self._requested and requests_native else log_format.profile
        # Decides labels, pairing and completeness in place of the format.
        self._override = options.profile
        if self._requested and (requests_native or self._requested.name == log_format.name):
            self._override = self._override or self._requested
        self.table = self._select_json_keys(table)
        self.marker_column = find_marker_column(self.table.sample.columns)
        self.column_names = self._match_column_names()
        sample = self.table.sample
        if self.marker_column:
            sample = sample.drop(self.marker_column)
        self.sample = sample.rename(self.column_names)
        self.labels = self._choose_labels()
        if options.model_profile and requests_native and options.format is None:
            self._check_units()

    @property
    def is_canonical(self) -> bool:
        """Whether the table is read as canonical flows."""
        if self._options.canonical:
            return True
        return self._requested.canonical if self._requested else self._log_format.is_operational

    def build_native_profile(self) -> Profile:
        """Return the profile of the table's own columns, and of those that derive from them."""
        columns = [self._describe_column(values) for values in self.sample]
        if self._infers_columns:
            columns = self._revise_inferred_columns(columns)
        names = set(self.sample.columns)
        derivable = self._base.select_columns(names).columns
        derived = [column for column in derivable if column.name not in names]
        return replace(
            self._base,
            columns=(*columns, *derived),
            labels=self.labels,
            canonical=False,
            definition=self._log_format.source,
        )

    def build_flow_profile(
        self, native_profile: Profile, flow_expressions: Mapping[str, pl.Expr]
    ) -> Profile:
        """Return the canonical columns that `flow_expressions` fill, then the table's others."""
        extra_columns = self._find_extra_columns(native_profile, flow_expressions)
        present = {*flow_expressions, *(column.name for column in extra_columns), "origin"}
        one_way = (self._override or self._log_format.profile).one_way and pairing.can_pair(present)
        if one_way:
            present |= pairing.get_added_columns(present)
        flow_columns = FLOW_PROFILE.select_columns(present).columns
        columns = {column.name: column for column in flow_columns if column.role != "label"}
        columns |= {column.name: column for column in JOINING_COLUMNS if column.name in present}
        for column in extra_columns:
            columns.setdefault(column.name, column)
        if self._requested and self._requested.canonical:
            columns = {name: column.as_ignored() for name, column in columns.items()}
            for column in self._requested.select_columns(present).columns:
                if column.name not in self.labels.columns:
                    columns[column.name] = column
        return Profile(
            name=self._log_format.name,
            columns=tuple(columns.values()),
            labels=self.labels,
            canonical=True,
            complete=self._is_complete(),
            one_way=one_way,
            definition=self._log_format.source,
        )

    @property
    def _infers_columns(self) -> bool:
        are_unused = self._log_format.is_known and self._options.canonical
        return self._requested is None and self._log_format.infers_columns and not are_unused

    def _match_column_names(self) -> dict[str, str]:
        matches = match_table_columns(self.table, self._log_format, self._base.columns)
        taken = set(matches.values())
        return {
            name: matches.get(name, f"{name}.1" if name in taken else name)
            for name in self.table.sample.columns
            if name != self.marker_column
        }

    def _check_units(self) -> None:
        """Refuse a format that has every feature of a model, but some in other units."""
        profile = self._log_format.profile
        has_features = all(each.formula or each.name in self.sample for each in self._base.features)
        if profile.name == self._base.name or not has_features:
            return
        for raw_name, own_name in match_table_columns(self.table, self._log_format).items():
            name = self.column_names[raw_name]
            if own_name not in profile or name not in self._base:
                continue
            own_unit = profile[own_name].unit
            model_unit = self._base[name].unit
            if own_unit != model_unit and {own_unit, model_unit} <= _MEASURED_UNITS:
                raise InputError(
                    f"{self.table.name}: is {self._log_format.title} data, whose column "
                    f"{raw_name!r} is in {own_unit}, but the model learned it in {model_unit}. "
                    "For a model that runs on any flow source, train with --features portable."
                )

    def _select_json_keys(self, table: Table) -> Table:
        """Add the format's keys that the first records lack, and drop nested keys of no use."""
        log_format = self._log_format
        names = table.sample.columns
        expected = [Column(name) for name in log_format.optional_columns]
        if log_format.has_mixed_events and self._options.with_names:
            expected += map(Column, chain.from_iterable(get_device_keys(log_format).values()))
        known_columns = [*log_format.profile.columns, *expected]
        matches = match_table_columns(table, log_format, known_columns)
        prefix = find_prefix(names, known_columns)
        absent_names = [
            prefix + each.name for each in expected if each.name not in matches.values()
        ]
        if not log_format.is_known or log_format.infers_columns:
            return table.expect_columns(absent_names, ())
        used_names = {*matches, find_label_column(names), find_marker_column(names)}
        used_names.update(match_columns(names, [Column(self._options.label or "label")]))
        if self._requested:
            used_names.update(name for name in names if name in self._requested)
        candidates = names if log_format.has_mixed_events else table.nested_columns
        return table.expect_columns(absent_names, set(candidates) - used_names)

    def _revise_inferred_columns(self, columns: list[Column]) -> list[Column]:
        """Check the inferred numbers against all rows. In a known format, only empty columns."""
        numeric_columns = {
            raw_name: column
            for raw_name, column in zip(self.column_names, columns, strict=True)
            if column.role == "number"
            and column.name not in self._base
            and not (self._log_format.is_known and self.sample[column.name].count())
        }
        revised = revise_numeric_columns(self.table, numeric_columns)
        columns = [revised.get(*pair) for pair in zip(self.column_names, columns, strict=True)]
        return add_min_max_limits(columns, self.sample)

    def _choose_labels(self) -> LabelVocabulary:
        labels = (self._override or self._log_format.profile).labels
        names = self.sample.columns
        if self._options.label:
            column_name = self._find_named_label_column(self._options.label)
            if column_name != labels.column:
                labels = replace(labels, column=column_name, detail="")
        elif labels.column not in names:
            if self._log_format.is_known and labels.detail in names:
                empty = "benign" if self._log_format.empty_detail_is_benign else labels.empty
                labels = replace(labels, column=labels.detail, detail="", empty=empty)
            elif not self._options.profile:
                labels = replace(labels, column=find_label_column(names))
        labels = labels.with_benign(self._options.benign)
        if labels.column in names and labels.detail not in names:
            detail = "" if self._override else find_detail_column(self.sample, labels)
            labels = replace(labels, detail=detail)
        return labels

    def _find_named_label_column(self, label: str) -> str:
        candidates = [
            Column(name, aliases=(raw_name,)) for raw_name, name in self.column_names.items()
        ]
        column_name = match_columns([label], candidates).get(label)
        if column_name is None:
            raise InputError(
                f"{self.table.name}: has no column {label!r} for --label; "
                f"it has {format_name_list(self.column_names, 12)}"
            )
        return column_name

    def _describe_column(self, values: pl.Series) -> Column:
        name = values.name
        if name in self.labels.columns:
            column = Column(name, "label")
        elif name in self._base:
            column = self._base[name]
            # A canonical profile has `start` in place of the format's own time columns.
            requested_name = name if name in (self._requested or ()) else "start"
            if column.role == "time" and self._requested and requested_name in self._requested:
                column = replace(column, unit=self._requested[requested_name].unit or column.unit)
        elif self._infers_columns:
            column = infer_column(values)
        else:  # a column added to a known format is often derived from the label
            column = Column(name, "ignored")
        if column.role == "time" and values.dtype == pl.String and "%" not in column.unit:
            column = replace(column, unit=parsing.infer_date_order(values) or column.unit)
        return column

    def _find_extra_columns(
        self, native_profile: Profile, flow_expressions: Mapping[str, pl.Expr]
    ) -> list[Column]:
        """Return the table's columns that the canonical record does not replace."""
        exporter = self._log_format.exporter
        kept_totals = () if "src_packets" in flow_expressions else exporter.total_columns
        replaced: set[str] = set()
        for expression in flow_expressions.values():
            replaced.update(expression.meta.root_names())
        replaced -= {*kept_totals, exporter.observer_column}
        replaced.update(FLOW_SCHEMA)
        columns = [native_profile[name] for name in self.sample.columns if name not in replaced]
        if self._log_format is formats.CANONICAL_FORMAT:
            return columns
        # They are particular to the sensor, so a model that used them could not move to another.
        return [column if column.name in kept_totals else column.as_ignored() for column in columns]

    def _is_complete(self) -> bool:
        """Exported flows are as complete as the source that their `origin` column names."""
        if self._override:
            return self._override.complete
        if self._log_format is not formats.CANONICAL_FORMAT or "origin" not in self.sample:
            return self._log_format.profile.complete
        origins = set(self.sample["origin"].cast(pl.String).str.to_lowercase())
        return origins <= formats.COMPLETE_ORIGINS
