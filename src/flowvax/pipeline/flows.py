"""`Flows`: input that has been opened, and the passes over it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import polars as pl

from flowvax.counters import RECORDS, CounterCategory, Counts, format_notes, select_counts
from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.chain import (
    BatchCallback,
    ChainSpec,
    build_chain,
    build_record_stages,
)
from flowvax.pipeline.file_driver import choose_ordering_stage, run_on_tables
from flowvax.pipeline.labelling import describe_unmatched_rules
from flowvax.pipeline.mapping import SchemaMapping, build_shared_profile
from flowvax.pipeline.names import NameJoinStage, build_name_index, can_join_names
from flowvax.pipeline.options import ReadOptions
from flowvax.pipeline.ordering import break_ties
from flowvax.pipeline.stage import Stage
from flowvax.pipeline.synthetic import MARKER_COLUMN, RowOrigin, merge_origin_counts
from flowvax.schema.enrichment import ENRICHMENT_COLUMNS
from flowvax.schema.flow import FLOW_SCHEMA, JOINING_COLUMNS, LABEL_COLUMNS, get_column_or_null
from flowvax.schema.formats.draft import draft_definition
from flowvax.schema.labels import (
    FAMILY_COLUMN,
    FILE_INDEX_COLUMN,
    LABEL_CLASS_COLUMN,
    ROW_INDEX_COLUMN,
)
from flowvax.schema.profile import Profile
from flowvax.sources.community_id import fill_community_ids
from flowvax.sources.inputs import InputFile
from flowvax.sources.names.counters import discount_inline_records
from flowvax.sources.names.logs import NameSource
from flowvax.sources.names.parsers import has_inline_names
from flowvax.sources.readers.table import Table, TextTable
from flowvax.sources.skipped_files import SkippedFiles

type BatchTransform = Callable[[Iterable[pl.DataFrame]], Iterable[pl.DataFrame]]
type PassRunner = Callable[[Flows, BatchTransform], Iterable[pl.DataFrame]]

_MIN_EXPORTED_COLUMNS = 3


class NoFlowsError(InputError):
    """The input is valid, but holds no flow."""


class Flows:
    """Rows and the Profile that describes them. Nothing is read until it is needed.

    Beside the profile's columns, each row has `_label` (benign, attack or unknown), `_family`,
    `_attack`, `_file`, and `_row`, its index in the input. After a pass over the rows, `counts`
    has the number of records read, and of everything that was skipped.
    """

    def __init__(
        self,
        tables: Sequence[Table],
        options: ReadOptions,
        skipped_files: SkippedFiles | None = None,
    ) -> None:
        self.options = options
        self.skipped_files = skipped_files or SkippedFiles()
        self._source_tables = tables
        self.mappings = [SchemaMapping(table, options) for table in tables]
        self.profile = build_shared_profile(self.mappings)
        self.counts = Counts()
        for mapping in self.mappings:
            options.rules.check_columns(mapping.table.name, list(mapping.canonical_columns))

    def __len__(self) -> int:
        return sum(rows.height for rows in self.batches())

    def __repr__(self) -> str:
        return f"<Flows: {self.name}, {self.format}, {len(self.profile.features)} features>"

    @property
    def tables(self) -> list[Table]:
        return [mapping.table for mapping in self.mappings]

    @property
    def name(self) -> str:
        """The input as messages name it."""
        names = []
        for table in self.tables:
            names += [file.name for file in table.files] or [table.name]
        return f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]

    @property
    def paths(self) -> list[Path]:
        """The files that a pass reads."""
        files = [file for table in self.tables for file in table.files]
        files += [source for source in self.name_sources if isinstance(source, InputFile)]
        return [file.original_path or file.path for file in files]

    @property
    def format(self) -> str:
        return "+".join(dict.fromkeys(mapping.log_format.name for mapping in self.mappings))

    @property
    def labelled(self) -> bool:
        return bool(self.options.rules) or any(mapping.labelled for mapping in self.mappings)

    @property
    def joins_records(self) -> bool:
        """Whether records are paired or stitched into flows."""
        return self.get_chain_spec().joins_records

    @property
    def name_sources(self) -> list[NameSource]:
        """The files that a pass reads for names before it joins them to the flows."""
        if not (self.options.with_names and can_join_names(self.profile)):
            return []
        mixed_logs = [t for t in self.tables if isinstance(t, TextTable) and has_inline_names(t)]
        return [*self.skipped_files.name_logs, *mixed_logs]

    @property
    def skipped(self) -> dict[str, int]:
        """The lines of the last pass that held no record, by cause."""
        return select_counts(self.counts, CounterCategory.SKIPPED_LINE)

    @cached_property
    def frame(self) -> pl.DataFrame:
        """Every flow in memory, in input order."""
        names = [*self.profile.column_names, *LABEL_COLUMNS, FILE_INDEX_COLUMN, ROW_INDEX_COLUMN]
        enrichment = pl.selectors.by_name(ENRICHMENT_COLUMNS, require_all=False)
        batches = (rows.select(*names, enrichment) for rows in self.batches())
        return pl.concat(batches).sort(ROW_INDEX_COLUMN)

    def get_notes(self) -> list[str]:
        """Return what the user should know about the last pass."""
        return format_notes(self.counts) + describe_unmatched_rules(self.options.rules, self.counts)

    def get_chain_spec(self, by_end_time: bool = False) -> ChainSpec:
        return ChainSpec(self.mappings, self.profile, self.options, by_end_time)

    def to_canonical(self) -> Flows:
        """Return the same input as canonical flow records. See `check_mapped` for its errors."""
        flows = self if self.profile.canonical else self._reopen(canonical=True)
        flows.check_mapped()
        return flows

    def check_mapped(self, kinds: Collection[str] = ()) -> None:
        """Raise InputError if columns seem to hold times, addresses or counts that the flows lack.

        `kinds` limits the check to those kinds of column. Without it, the columns that a model
        was trained with are exempt.
        """
        if self.options.format and not self.options.format.is_known:
            return
        model_profile = self.options.model_profile
        for mapping in self.mappings:
            names = [
                name
                for name, kind in mapping.find_unmapped_columns().items()
                if (kind in kinds if kinds else not (model_profile and name in model_profile))
            ]
            if names:
                raise InputError(_describe_unmapped_columns(mapping, names))

    def draft_format(self) -> str:
        """Return a first TOML definition of the input's format, to edit and pass as `format`."""
        return draft_definition(self._source_tables[0].sample, self.mappings[0].labels)

    def to_native(self) -> Flows:
        """Return the same input in its own columns, with nothing converted, derived or paired."""
        mapping = self.mappings[0]
        columns = []
        for name in mapping.column_names.values():
            column = mapping.native_profile[name]
            if column.unit == "protocol":
                column = replace(column, unit="protocol name")
            columns.append(column)
        profile = replace(mapping.native_profile, columns=tuple(columns), one_way=False)
        return self._reopen(model_profile=profile, canonical=False, profile=None)

    def with_names(self) -> Flows:
        """Return the same input with the names of destinations, and what identifies devices.

        Canonical flows get those of `_dst_name`, `_name_source`, `_dns_queries`, `_sensor` and
        `_src_mac` that the input can supply.
        """
        self.skipped_files.log_warnings(with_names=True)
        return self if self.options.with_names else self._reopen(with_names=True)

    def select_origin(self, origin: RowOrigin) -> Flows:
        """Return the same input with only its real rows, or only those that `synth` wrote."""
        return self._reopen(row_origin=origin)

    def split_by_origin(self) -> list[Flows]:
        """Return the real rows and then the synthetic ones, without a part that is empty.

        Figures and thresholds come from the first part. Input without synthetic rows is unchanged.
        """
        if self.options.row_origin or not any(each.marker_column for each in self.mappings):
            return [self]
        parts = [self.select_origin("real"), self.select_origin("synthetic")]
        parts = [part for part in parts if part._has_records()]
        return parts if parts and parts[-1].options.row_origin == "synthetic" else [self]

    def apply_profile(self, profile: Profile) -> Flows:
        """Return the same input with its columns read as a model's `profile` describes them."""
        flows = self._reopen(model_profile=profile, canonical=False)
        if profile.canonical:
            flows.check_mapped()
        return flows

    def select_features(self, features: Collection[str]) -> Flows:
        """Return the same input with every other feature ignored."""
        columns = tuple(
            column if column.name in features else column.as_ignored()
            for column in self.profile.columns
        )
        return self.apply_profile(replace(self.profile, columns=columns))

    def drop_unused_columns(self, kept_names: Collection[str] = ()) -> Flows:
        """Return the same input without the columns that neither scoring nor its output needs.

        The columns `kept_names` stay in any case.
        """
        required = {*FLOW_SCHEMA, *self.profile.formula_inputs, *kept_names}
        required.update(column.name for column in JOINING_COLUMNS)
        required.add(self.get_chain_spec().exporter.observer_column)
        columns = tuple(
            column
            for column in self.profile.columns
            if column.role not in ("ignored", "label") or column.name in required
        )
        return self._narrow_profile(replace(self.profile, columns=columns))

    def select_columns(self, names: Collection[str]) -> Flows:
        """Return the same canonical input with only the columns `names`, which is faster to read.

        More are kept where records are joined or labelled by rules. `names` must have the columns
        that identify duplicate records.
        """
        if self.joins_records or self.options.rules:
            return self.drop_unused_columns(names)
        columns = tuple(column for column in self.profile.columns if column.name in names)
        return self._narrow_profile(replace(self.profile, columns=columns))

    def read_records(self) -> Iterator[pl.DataFrame]:
        """Yield batches with one row for each input record, in input order."""
        self.counts = Counts()
        yield from self._run_stages(build_record_stages(self.get_chain_spec(), self.counts))

    def batches(
        self,
        by_end_time: bool = False,
        on_batch: BatchCallback | None = None,
        extra_stages: Sequence[Stage] = (),
    ) -> Iterator[pl.DataFrame]:
        """Yield batches of flows, in bounded memory.

        Parameters
        ----------
        by_end_time
            Order the flows by end time and not by input position. Paired and stitched flows are
            always in that order.
        on_batch
            Gets each batch of records once they have their labels, or each batch of flows if only
            whole flows can be labelled.
        extra_stages
            Stages to run after the others.
        """
        self.counts = Counts()
        spec = self.get_chain_spec(by_end_time)
        stages = build_chain(spec, self.counts, choose_ordering_stage(spec, self.counts), on_batch)
        if name_sources := self.name_sources:
            index = build_name_index(name_sources, self.options.time_zone, self.counts)
            stages.append(NameJoinStage(index))
        yield from self._run_stages([*stages, *extra_stages])
        discount_inline_records(self.counts)

    def export(self, run_pass: PassRunner | None = None) -> Iterator[pl.DataFrame]:
        """Yield batches of the full canonical record, with `label` and `family` if labelled.

        `run_pass` replaces the local pass. It takes the flows, and a transform of their batches.
        """
        flows = self.to_canonical()
        flow_names = (FLOW_SCHEMA.keys() - {"origin"}) & set(flows.profile.column_names)
        if len(flow_names) < _MIN_EXPORTED_COLUMNS:
            raise InputError(
                f"{self.name}: has {'too few' if flow_names else 'none'} of the columns of a flow: "
                f"{format_name_list(FLOW_SCHEMA, 11)}"
            )
        extra_types = flows.mappings[0].log_format.exported_columns
        schema = FLOW_SCHEMA | {n: dtype for n, dtype in extra_types.items() if n in flows.profile}
        flows = flows.select_columns(schema)
        labels = {"label": LABEL_CLASS_COLUMN, "family": FAMILY_COLUMN} if flows.labelled else {}
        order_key = flows.get_chain_spec().order_key

        parts = flows.split_by_origin()

        def select_records(
            origin: RowOrigin | None, batches: Iterable[pl.DataFrame]
        ) -> Iterator[pl.DataFrame]:
            marker = {MARKER_COLUMN: int(origin == "synthetic")} if origin else {}
            for rows in batches:
                columns = [get_column_or_null(rows, name, dtype) for name, dtype in schema.items()]
                records = break_ties(rows, order_key).select(*columns, **labels)
                yield fill_community_ids(records).with_columns(**marker)

        try:
            for part in parts:
                transform = partial(select_records, part.options.row_origin)
                yield from run_pass(part, transform) if run_pass else transform(part.batches())
        except NoFlowsError:
            yield pl.DataFrame(schema=schema | dict.fromkeys(labels, pl.String()))
        self.counts = merge_origin_counts(part.counts for part in parts)

    def check_not_empty(self) -> None:
        """Raise NoFlowsError if the last pass read no record."""
        if not self.counts[RECORDS]:
            raise NoFlowsError(" ".join((f"{self.name}: holds no flows.", *self.get_notes())))

    def _has_records(self) -> bool:
        with suppress(NoFlowsError):
            return any(rows.height for rows in self.read_records())
        return False

    def _narrow_profile(self, profile: Profile) -> Flows:
        flows = copy(self)
        flows.profile = profile
        flows.mappings = [each.select_columns(profile.column_names) for each in self.mappings]
        vars(flows).pop("frame", None)
        return flows

    def _run_stages(self, stages: Sequence[Stage]) -> Iterator[pl.DataFrame]:
        self.skipped_files.log_warnings(self.options.with_names)
        yield from run_on_tables(stages, self.mappings, self.counts)
        self.check_not_empty()

    def _reopen(self, **option_changes: Any) -> Flows:
        options = replace(self.options, **option_changes)
        return Flows(self._source_tables, options, self.skipped_files)


def _describe_unmapped_columns(mapping: SchemaMapping, names: list[str]) -> str:
    log_format = mapping.log_format
    advice = (
        "Run `flowvax inspect FILE --print-format > my.toml`, check that draft, "
        "and pass --format my.toml"
    )
    if log_format.source:
        advice = 'Add each to [flow] in the definition, or give it the type "ignored" in [columns]'
    kind = f"is read as {log_format.title}" if log_format.is_known else "is in no known format"
    return (
        f"{mapping.table.name}: {kind}, and these columns look like times, addresses or counts "
        f"but were not mapped: {format_name_list(names, 20)}. {advice}."
    )
