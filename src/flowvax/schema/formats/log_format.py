"""A log format: how to recognize its files, and how its columns map to the flow record."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import polars as pl

from flowvax.schema.profile import Profile
from flowvax.schema.records import Record

type Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]


class Signature(Record, frozen=True):
    """The evidence that a file with a header is in a format.

    Attributes
    ----------
    columns
        A file must have every name of one of these lists. "a|b" means either name. Names ignore
        letter case and, unless they contain a period, punctuation.
    without
        A file must have none of these names.
    values
        For each column, a regular expression that most of its values must match.
    min_known_fraction
        At least this fraction of the file's columns must be columns of the format.
    """

    columns: tuple[tuple[str, ...], ...] = msgspec.field(name="columns")
    without: tuple[str, ...] = msgspec.field(name="without", default=())
    values: dict[str, str] = msgspec.field(name="values", default_factory=dict)
    min_known_fraction: float = msgspec.field(name="min_known_fraction", default=0)


class PositionalHeader(Record, frozen=True):
    """The column names of a format whose files may have no header.

    A file matches if it has from `min_column_count`, by default all, to all of the columns
    `names`, and most values of each column in `values` match its regular expression.
    """

    names: tuple[str, ...] = msgspec.field(name="columns")
    min_column_count: int = msgspec.field(name="min_columns", default=0)
    values: dict[str, str] = msgspec.field(name="values", default_factory=dict)


class ExporterConfig(Record, frozen=True):
    """How an exporter splits flows into records. Durations are in seconds.

    Attributes
    ----------
    splits_flows
        Whether a long flow is exported as several records, called slices.
    export_interval
        The time between slices, or 0 if the exporter's active timeout is unknown.
    min_slice_duration, min_tcp_slice_duration
        A shorter non-TCP or TCP record, respectively, was not cut off by the exporter.
    max_gap
        A longer silence between two slices ends the flow.
    is_opener_first
        Whether the record of the side that opened a connection precedes that of the reply.
    has_exact_start_times
        Whether start times are precise enough to show which endpoint sent the first packet.
    has_one_sided_flags
        Whether a record that counts both directions may have the TCP flags of its source alone.
    observer_column
        A column, such as the interface, that must be equal for records to be joined.
    total_columns
        Columns that count both directions together. They remain features if the input has no
        packet count for each direction.
    """

    splits_flows: bool = msgspec.field(name="splits_flows", default=False)
    export_interval: Seconds = msgspec.field(name="export_interval", default=0)
    min_slice_duration: Seconds = msgspec.field(name="min_slice_duration", default=0)
    min_tcp_slice_duration: Seconds = msgspec.field(name="min_tcp_slice_duration", default=0)
    max_gap: Seconds = msgspec.field(name="max_gap", default=60)
    is_opener_first: bool = msgspec.field(name="opener_first", default=False)
    has_exact_start_times: bool = msgspec.field(name="exact_start_times", default=False)
    has_one_sided_flags: bool = msgspec.field(name="one_sided_flags", default=False)
    observer_column: str = msgspec.field(name="observer", default="")
    total_columns: tuple[str, ...] = msgspec.field(name="totals", default=())


@dataclass(frozen=True, eq=False)
class LogFormat:
    """A set of columns that have their canonical names and units. See `DefinedFormat` for others.

    Attributes
    ----------
    title
        The name of the format in messages.
    profile
        The format's own columns and label vocabulary.
    flow_columns
        The canonical columns that the format provides.
    is_operational
        Whether files are always read as canonical flows. Otherwise the format is a research table,
        which keeps its own columns unless canonical flows are requested.
    is_known
        False for the two formats that stand for any table.
    infers_columns
        Whether the role of a column that `profile` lacks is inferred. Otherwise it is ignored.
    signature, positional_header
        The evidence for files with and without a header.
    optional_columns
        Keys that JSON output omits where they are unset.
    has_mixed_events
        Whether records are JSON of many types, of which only the keys in `profile` are read.
    exporter
        How flows are split into records.
    exported_columns
        Additional columns that are written with the canonical record.
    empty_detail_is_benign
        Whether an empty value is benign when the detail column is used as the label column.
    repeats_connections
        Whether several records may describe the same connection.
    has_12_hour_clock
        Whether times may have hours from 1 to 12 without AM or PM.
    name_logs
        The sensor whose logs name the destinations of the flows: "zeek", "suricata" or "".
    source
        The TOML text of a user's definition, or "" for a built-in format.
    """

    title: str
    profile: Profile
    flow_columns: tuple[str, ...] = ()
    is_operational: bool = False
    is_known: bool = True
    infers_columns: bool = False
    signature: Signature | None = None
    positional_header: PositionalHeader | None = None
    optional_columns: tuple[str, ...] = ()
    has_mixed_events: bool = False
    exporter: ExporterConfig = field(default_factory=ExporterConfig)
    exported_columns: Mapping[str, pl.DataType] = field(default_factory=dict)
    empty_detail_is_benign: bool = False
    repeats_connections: bool = False
    has_12_hour_clock: bool = False
    name_logs: str = ""
    source: str = ""

    @property
    def name(self) -> str:
        """The identifier of the format, as passed to `--format`."""
        return self.profile.name

    def select_flow_expressions(self, column_names: Collection[str]) -> dict[str, pl.Expr]:
        """Return the canonical columns that can be computed from the typed `column_names`."""
        return {name: pl.col(name) for name in self.flow_columns if name in column_names}

    def select_skip_conditions(self, column_names: Collection[str]) -> dict[str, pl.Expr]:
        """Return the condition of the rows to skip, by cause. It applies before rows are typed."""
        return {}

    def select_note_conditions(self, column_names: Collection[str]) -> dict[str, pl.Expr]:
        """Return the condition of the typed records to count and report, by note."""
        return {}

    def find_missing_columns(self, column_names: Collection[str]) -> list[str]:
        """Return the columns that a user's definition maps, and that `column_names` lacks."""
        return []
