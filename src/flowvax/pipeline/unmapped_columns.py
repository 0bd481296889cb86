"""Finding the columns that seem to hold a part of the flow record that was not mapped."""

from collections.abc import Collection

import polars as pl

from flowvax.schema.column_kinds import ColumnKind, guess_kind, is_end_time_name


def find_unmapped_columns(
    undeclared: pl.DataFrame, flow_names: Collection[str], is_one_way: bool
) -> dict[str, ColumnKind]:
    """Return the kind of each column of the sample `undeclared` that `flow_names` has no use for.

    `flow_names` are the canonical columns that the table's other columns fill.
    """
    count_sides = ("src",) if is_one_way else ("src", "dst")
    required_names: dict[ColumnKind, list[str]] = {
        "time": ["start", "duration"],
        "duration": ["duration"],
        "address": ["src_ip", "dst_ip"],
        "port": ["src_port", "dst_port"],
        "protocol": ["protocol"],
        "packets": [f"{side}_packets" for side in count_sides],
        "bytes": [f"{side}_bytes" for side in count_sides],
    }
    missing_kinds = {
        kind for kind, names in required_names.items() if not set(names) <= set(flow_names)
    }
    if not missing_kinds:
        return {}
    unmapped = {}
    for values in undeclared:
        kind = guess_kind(values)
        is_other_time = kind == "time" and "start" in flow_names
        if kind in missing_kinds and (not is_other_time or is_end_time_name(values.name)):
            unmapped[values.name] = kind
    return unmapped
