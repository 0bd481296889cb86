"""The columns of a definition: what each type means, and the type that each flow key implies."""

from copy import replace
from typing import Any

from msgspec.structs import fields

from flowvax.errors import InputError, format_name_list
from flowvax.schema.column_factories import (
    MAX_PORT,
    make_amount,
    make_bounded,
    make_count,
    make_ip_bytes,
)
from flowvax.schema.formats.definition import Definition, list_terms
from flowvax.schema.formats.expressions import get_column_name
from flowvax.schema.profile import Column
from flowvax.schema.records import from_builtins

UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
FRAME_BYTES = "frame bytes"
PAYLOAD_BYTES = "payload bytes"

_COLUMNS_BY_TYPE = {
    "time": Column("", "time"),
    "address": Column("", "identity", unit="address"),
    "source port": Column("", "identity", unit="port"),
    "port": Column("", unit="port", low=0, high=MAX_PORT, integer=True),
    "protocol": Column("", "category", unit="protocol"),
    "protocol name": Column("", "category", unit="protocol name"),
    **{unit: make_count("", unit) for unit in ("packets", "bytes", FRAME_BYTES, PAYLOAD_BYTES)},
    **{unit: make_amount("", unit) for unit in UNITS_PER_SECOND},
    "uint8": make_bounded("", 255),
    "number": Column(""),
    "text": Column("", "category"),
    "id": Column("", "identity"),
    "label": Column("", "label"),
    "ignored": Column("", "ignored"),
}
# The keys of the table [flow], and the type of a column that only such a key declares.
TYPES_BY_FLOW_KEY = {
    "start": "time",
    "end": "time",
    "duration": "seconds",
    "src_ip": "address",
    "src_port": "source port",
    "dst_ip": "address",
    "dst_port": "port",
    "protocol": "protocol",
    "icmp_type": "uint8",
    "icmp_code": "uint8",
    "src_packets": "packets",
    "dst_packets": "packets",
    "src_bytes": "bytes",
    "dst_bytes": "bytes",
    "src_payload": PAYLOAD_BYTES,
    "dst_payload": PAYLOAD_BYTES,
    "link_header_bytes": "number",
    "sampling_rate": "number",
    "src_flags": "text",
    "dst_flags": "text",
    "state": "text",
    "community_id": "id",
    "uid": "id",
    "reports_start": "number",
    "reports_end": "number",
    "reported_by_dst": "number",
}


def build_columns(definition: Definition) -> tuple[Column, ...]:
    """Return the columns that [columns], [flow] and [labels] name."""
    columns = {name: _build_column(name, spec) for name, spec in definition.columns.items()}
    sources = {key: _list_column_names(definition, key) for key in definition.flow}
    for key, names in sources.items():
        for name in names:
            columns.setdefault(name, _build_column(name, TYPES_BY_FLOW_KEY[key]))
    for name in filter(None, (definition.labels.column, definition.labels.detail)):
        columns.setdefault(name, _build_column(name, "label"))
    for side in ("src", "dst"):
        packet_names = sources.get(f"{side}_packets")
        for name in sources.get(f"{side}_bytes", ()):
            if packet_names and columns[name] == _add_aliases(make_count(name, "bytes"), columns):
                packets = packet_names[0]
                packets = packets if packets.isidentifier() else repr(packets)
                columns[name] = _add_aliases(make_ip_bytes(name, packets), columns)
    return tuple(columns.values())


def _add_aliases(column: Column, columns: dict[str, Column]) -> Column:
    return replace(column, aliases=columns[column.name].aliases)


def _list_column_names(definition: Definition, key: str) -> list[str]:
    names = map(get_column_name, list_terms(definition.flow[key]))
    return [name for name in names if name and name not in definition.values]


def _build_column(name: str, spec: str | dict[str, Any]) -> Column:
    """`spec` is a type, or a table with `type` and any keys of a profile's column."""
    overrides = {"type": spec} if isinstance(spec, str) else dict(spec)
    type_name = str(overrides.pop("type", ""))
    if type_name not in _COLUMNS_BY_TYPE:
        raise InputError(
            f"columns.{name}: there is no type {type_name!r}; "
            f"use one of {format_name_list(_COLUMNS_BY_TYPE, len(_COLUMNS_BY_TYPE))}"
        )
    if name.startswith(("_", "^", "*")):  # reserved for internal columns and Polars' patterns
        raise InputError(f"write the column {name!r} without its leading {name[0]!r}")
    column = replace(_COLUMNS_BY_TYPE[type_name], name=name)
    if not overrides:
        return column
    parsed = from_builtins(Column, overrides | {"name": name}, f"columns.{name}")
    attributes = (field.name for field in fields(Column) if field.encode_name in overrides)
    return replace(column, **{attribute: getattr(parsed, attribute) for attribute in attributes})
