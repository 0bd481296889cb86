"""Mapping the rows of a table to typed, labelled records."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import polars as pl

from flowvax.counters import CounterCategory, CounterKey, Counts, define_skipped_line
from flowvax.errors import InputError, format_name_list
from flowvax.pipeline.conversion import (
    convert_columns,
    count_impossible_values,
    count_unknown_protocols,
)
from flowvax.pipeline.names import build_device_expressions
from flowvax.pipeline.options import ReadOptions
from flowvax.pipeline.profile_builder import Column, ProfileBuilder
from flowvax.pipeline.stage import Batch, Stage
from flowvax.pipeline.synthetic import match_origin
from flowvax.pipeline.unmapped_columns import find_unmapped_columns
from flowvax.schema import formats, parsing
from flowvax.schema.column_kinds import ColumnKind
from flowvax.schema.distinct import factorize_rows
from flowvax.schema.flow import FLOW_PROFILE, LABEL_COLUMNS
from flowvax.schema.formats.log_format import LogFormat
from flowvax.schema.labels import ATTACK_TYPE_COLUMN, FAMILY_COLUMN, LABEL_CLASS_COLUMN
from flowvax.schema.parsing import is_numeric
from flowvax.schema.profile import Profile
from flowvax.schema.protocols import to_protocol_number
from flowvax.sources.detection import detect_log_format
from flowvax.sources.names.index import NAME_COLUMNS
from flowvax.sources.readers.table import Table

log = logging.getLogger("flowvax")


# The subject is a note of the format's definition.
_NOTED_RECORDS = CounterKey("noted records", CounterCategory.NOTICE, "{subject}: {count:,}.")
_AFTERNOON_TIMES = CounterKey(
    "afternoon times",
    CounterCategory.NOTICE,
    f"Times from 1:00 to {parsing.LAST_AFTERNOON_HOUR}:59 that are read as PM, because the clock "
    "has 12 hours and no AM or PM: {count:,}.",
)
# A table is reopened with other options. The inner keys are the named and the stored format.
_DETECTED_FORMATS: WeakKeyDictionary[Table, dict[tuple, LogFormat]] = WeakKeyDictionary()


class SchemaMapping:
    """One table and its format. `profile` describes the records that `convert_rows` returns."""

    def __init__(self, table: Table, options: ReadOptions) -> None:
        table = table.with_names() if options.with_names else table
        self.log_format = _choose_format(table, options)
        builder = ProfileBuilder(table, self.log_format, options)
        self.table = builder.table
        self._source_table = table
        self.column_names = builder.column_names
        self.marker_column = builder.marker_column
        self._row_origin = options.row_origin
        self.labels = builder.labels
        self.canonical = builder.is_canonical
        self.native_profile = builder.build_native_profile()
        is_generic = self.log_format is formats.GENERIC_FORMAT
        flow_format = formats.CANONICAL_FORMAT if is_generic else self.log_format
        self._flow_expressions = flow_format.select_flow_expressions(builder.sample.columns)
        self._skip_conditions = self.log_format.select_skip_conditions(builder.sample.columns)
        self._note_conditions = self.log_format.select_note_conditions(builder.sample.columns)
        self._time_zone = options.time_zone
        self._named_protocols: set[str] = set()
        self._afternoon_columns = _find_12_hour_columns(self.log_format, builder.sample)
        self._has_typed_rows = self.canonical and table.log_format is not None
        self._unused_columns: list[str] = []  # by their names in the table
        self.profile = self.native_profile
        if self.canonical:
            self.profile = builder.build_flow_profile(self.native_profile, self._flow_expressions)
        if self.canonical and self.log_format.is_known and table.log_format is None:
            self._skip_conditions |= _build_address_condition(
                self._flow_expressions, builder.sample
            )
        self._device_expressions: dict[str, pl.Expr] = {}
        if self.canonical and options.with_names:
            self._device_expressions = build_device_expressions(
                self.log_format, builder.sample.columns
            )
        name_columns = NAME_COLUMNS if self.canonical and table.has_names else ()
        self.enrichment_columns = [*name_columns, *self._device_expressions]

    @property
    def labelled(self) -> bool:
        return self.labels.column in self.native_profile

    @cached_property
    def numeric_columns(self) -> set[str]:
        """The table's columns that its reader may parse as numbers."""
        columns = self.native_profile.columns
        names = {column.name for column in columns if is_numeric(column) or column.role == "time"}
        return {raw_name for raw_name, name in self.column_names.items() if name in names}

    @cached_property
    def _checked_columns(self) -> list[Column]:
        """The table's own columns that hold the ports, counts and duration of its flows."""
        expressions = self._flow_expressions.values()
        names = _get_root_names(each for each in expressions if each.meta.is_column())
        columns = self.native_profile.columns
        return [column for column in columns if column.name in names or column.unit == "port"]

    @property
    def canonical_columns(self) -> dict[str, pl.Expr]:
        """The expressions that give canonical columns from the result of `convert_rows`."""
        if self.canonical:
            return {name: pl.col(name) for name in self._flow_expressions}
        expressions = dict(self._flow_expressions)
        if self.log_format is formats.GENERIC_FORMAT and self.native_profile.time_column:
            expressions["start"] = pl.col(self.native_profile.time_column)
        if "protocol" in expressions:
            expressions["protocol"] = to_protocol_number(expressions["protocol"])
        return expressions

    def find_unmapped_columns(self) -> dict[str, ColumnKind]:
        """Return the table's columns that seem to hold what its canonical flows would lack."""
        flow_names = self._flow_expressions.keys()
        used_names = _get_root_names(self._flow_expressions.values())
        if self.log_format.is_known:
            used_names.update(self.log_format.profile.column_names)
        used_names.update(self.labels.columns)
        sample = self._source_table.sample
        undeclared = [raw for raw in sample.columns if self.column_names.get(raw) not in used_names]
        return find_unmapped_columns(
            sample.select(undeclared), flow_names, self.log_format.profile.one_way
        )

    def select_columns(self, names: Collection[str]) -> SchemaMapping:
        """Return a mapping whose records may lack the columns that are not in `names`."""
        mapping = copy(self)
        if self.canonical:
            mapping._flow_expressions = {
                name: each for name, each in self._flow_expressions.items() if name in names
            }
        required = {*names, *self.labels.columns, *self.enrichment_columns}
        for expressions in (
            mapping._flow_expressions,
            self._skip_conditions,
            self._note_conditions,
            self._device_expressions,
        ):
            required |= _get_root_names(expressions.values())
        mapping._unused_columns = [
            raw_name for raw_name, name in self.column_names.items() if name not in required
        ]
        return mapping

    def read_batches(self, counts: Counts) -> Iterator[pl.DataFrame]:
        """Yield the table's rows, for `convert_rows`."""
        table = self.table.skip_columns(self._unused_columns)
        return table.read_batches(self.numeric_columns, counts)

    def convert_rows(self, rows: pl.DataFrame, row_offset: int, counts: Counts) -> pl.DataFrame:
        """Return the records among `rows`, which follow `row_offset` earlier rows of the table."""
        rows = rows.drop(self._unused_columns, strict=False)
        # Without this, Polars copies the frame at each step to align its chunks with new columns.
        rows = rows.rechunk().rename(self.column_names, strict=False)
        is_record = self._find_records(rows, counts)
        has_skipped_rows = not is_record.all()
        if has_skipped_rows:  # set to null and dropped later, so that an error names the right row
            rows = rows.select(pl.when(is_record).then(pl.all()).name.keep())
        untyped_rows = rows
        rows = self._mark_afternoon_times(rows, counts)
        if not self._has_typed_rows:
            rows = convert_columns(
                rows, self.native_profile.columns, self.table.name, row_offset, self._time_zone
            )
        if has_skipped_rows:
            rows = rows.filter(is_record)
        for note, condition in self._note_conditions.items():
            counts[_NOTED_RECORDS.with_subject(note)] += rows.select(condition.sum()).item()
        rows = self._add_labels(rows)
        if not self.canonical:
            count_impossible_values(rows, self._checked_columns, counts)
            return rows
        origin = {"origin": pl.lit(self.log_format.name)}
        expressions = origin | self._flow_expressions | self._device_expressions
        # A lazy query computes the terms that the expressions share only once.
        rows = rows.lazy().with_columns(**expressions).collect(engine="in-memory")
        columns = (column for column in self.profile.columns if self._needs_conversion(column))
        flows = convert_columns(rows, columns, self.table.name, row_offset, self._time_zone)
        count_impossible_values(flows, self.profile.columns, counts)
        if "protocol" in self._flow_expressions and flows["protocol"].has_nulls():
            unknown_rows = untyped_rows.filter(is_record).filter(flows["protocol"].is_null())
            for name in sorted(_get_root_names([self._flow_expressions["protocol"]])):
                if self.native_profile[name].unit != "address":
                    count_unknown_protocols(unknown_rows[name], self._named_protocols, counts)
        return flows

    def check_unambiguous(self) -> None:
        """Raise InputError if the sample has numbers or times with two possible meanings."""
        for raw_name, name in self.column_names.items():
            column = self.native_profile[name]
            values = self.table.sample[raw_name]
            is_integer_text = column.integer and values.dtype == pl.String
            if is_integer_text and parsing.can_have_thousands_separator(values):
                raise InputError(
                    f"{self.table.name}: column {raw_name!r} holds counts, so its points may mark "
                    "thousands, as in 5.295; save numbers without grouping"
                )
            has_time_unit = column.unit in ("seconds", parsing.SPREADSHEET_DAYS)
            lacks_time_unit = column.role == "time" and not has_time_unit
            if lacks_time_unit and parsing.can_be_spreadsheet_days(values):
                raise InputError(
                    f"{self.table.name}: column {raw_name!r} could hold seconds or a spreadsheet's "
                    f'dates; set its unit to "seconds" or "{parsing.SPREADSHEET_DAYS}" in a '
                    "--profile"
                )

    def _mark_afternoon_times(self, rows: pl.DataFrame, counts: Counts) -> pl.DataFrame:
        for name in self._afternoon_columns:
            if name in rows:
                marked_times = parsing.mark_afternoon_times(rows[name])
                counts[_AFTERNOON_TIMES] += int((marked_times != rows[name]).sum())
                rows = rows.with_columns(marked_times)
        return rows

    def _needs_conversion(self, column: Column) -> bool:
        """Return whether the canonical `column` may lack its type after the flow expressions."""
        if column.unit == "address":
            return False
        expression = self._flow_expressions.get(column.name)
        if self._has_typed_rows or expression is None or not expression.meta.is_column():
            return True
        source = self.native_profile[expression.meta.output_name()]
        source_type = (source.role, source.unit, is_numeric(source))
        return source_type != (column.role, column.unit, is_numeric(column))

    def _find_records(self, rows: pl.DataFrame, counts: Counts) -> pl.Series:
        """Return which rows are flow records, and count the others by cause."""
        is_record = pl.repeat(True, rows.height, eager=True)
        for cause, condition in self._skip_conditions.items():
            is_skipped = is_record & rows.select(condition.fill_null(False)).to_series()
            counts[define_skipped_line(cause)] += int(is_skipped.sum())
            is_record &= ~is_skipped
        if self._row_origin:
            is_record &= match_origin(rows, self.marker_column, self._row_origin, counts)
        return is_record

    def _add_labels(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self.labelled:
            return rows.with_columns(
                pl.lit("unknown").alias(LABEL_CLASS_COLUMN),
                pl.lit(None, pl.String).alias(FAMILY_COLUMN),
                pl.lit(None, pl.String).alias(ATTACK_TYPE_COLUMN),
            )
        label_names = [name for name in self.labels.columns if name in rows]
        distinct_labels, indices = factorize_rows(rows.select(label_names))
        parsed = [self.labels.parse_label(*values) for values in distinct_labels.iter_rows()]
        schema = dict.fromkeys(LABEL_COLUMNS, pl.String)
        return rows.hstack(pl.DataFrame(parsed, schema, orient="row")[indices])


class MappingStage(Stage):
    """Converts each batch with the mapping of its table. A batch that fails changes nothing."""

    runs_in_background = True

    def __init__(self, mappings: Sequence[SchemaMapping], counts: Counts) -> None:
        self._mappings = mappings
        self._counts = counts
        self._row_offsets: Counter[int] = Counter()

    def process_batch(self, batch: Batch) -> Iterable[Batch]:
        if batch.rows.is_empty():
            return [batch]
        skipped = Counts()
        mapping = self._mappings[batch.file_index]
        records = mapping.convert_rows(batch.rows, self._row_offsets[batch.file_index], skipped)
        self._row_offsets[batch.file_index] += batch.rows.height
        self._counts.update(skipped)
        return [batch.with_rows(records)]


def _choose_format(table: Table, options: ReadOptions) -> LogFormat:
    """A model that was trained on this table's columns as a plain table reads it as one again."""
    detected_formats = _DETECTED_FORMATS.setdefault(table, {})
    key = (options.format, options.stored_format)
    if key not in detected_formats:
        detected_formats[key] = detect_log_format(table, *key)
    log_format = detected_formats[key]
    profile = options.model_profile
    if options.format or not log_format.is_known or profile is None:
        return log_format
    model_format = formats.FORMATS_BY_NAME.get(profile.name, log_format)
    own_features = {each.name for each in profile.features if each.name not in FLOW_PROFILE}
    is_same_table = bool(own_features) and own_features <= set(table.sample.columns)
    return model_format if is_same_table and not model_format.is_known else log_format


def _get_root_names(expressions: Iterable[pl.Expr]) -> set[str]:
    return {name for expression in expressions for name in expression.meta.root_names()}


def _build_address_condition(
    flow_expressions: dict[str, pl.Expr], sample: pl.DataFrame
) -> dict[str, pl.Expr]:
    """In a log that has addresses, a record without any is another event or a row of totals."""
    keys = flow_expressions.keys() & {"src_ip", "dst_ip"}
    names = sorted(_get_root_names(flow_expressions[key] for key in keys))
    if not any(sample[name].count() for name in names):
        return {}
    return {
        "records without addresses": pl.all_horizontal(pl.col(name).is_null() for name in names)
    }


def _find_12_hour_columns(log_format: LogFormat, sample: pl.DataFrame) -> list[str]:
    if not log_format.has_12_hour_clock:
        return []
    names = (column.name for column in log_format.profile.columns if column.role == "time")
    return [
        name
        for name in names
        if sample.schema.get(name) == pl.String and parsing.has_12_hour_times(sample[name])
    ]


def build_shared_profile(mappings: Sequence[SchemaMapping]) -> Profile:
    """Return the profile of the columns that every table has in the same role."""
    first = mappings[0]
    for mapping in mappings[1:]:
        _check_compatible(first, mapping)
    table_counts = Counter(
        (column.name, column.role) for mapping in mappings for column in mapping.profile.columns
    )
    shared = {key for key, table_count in table_counts.items() if table_count == len(mappings)}
    dropped_features = dict.fromkeys(
        column.name
        for mapping in mappings
        for column in mapping.profile.features
        if (column.name, column.role) not in shared
    )
    if dropped_features:
        log.warning(
            "Left out, because not every file has them in the same form: %s",
            format_name_list(dropped_features),
        )
    return replace(
        first.profile,
        columns=tuple(c for c in first.profile.columns if (c.name, c.role) in shared),
        labels=next((mapping for mapping in mappings if mapping.labelled), first).labels,
        complete=all(mapping.profile.complete for mapping in mappings),
    )


def _check_compatible(first: SchemaMapping, other: SchemaMapping) -> None:
    are_canonical = first.canonical and other.canonical
    has_same_columns = are_canonical or first.profile.name == other.profile.name
    has_same_joining = (
        first.profile.one_way == other.profile.one_way
        and first.log_format.exporter == other.log_format.exporter
    )
    if not (has_same_columns and has_same_joining):
        raise InputError(
            f"{first.table.name} is {first.log_format.title} but {other.table.name} is "
            f"{other.log_format.title}; convert each with `flowvax flows` to use them together"
        )
