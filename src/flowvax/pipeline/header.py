"""The input's own column names, for output that must look like the input."""

from flowvax.pipeline.flows import Flows
from flowvax.schema.profile import Profile


def get_input_header(flows: Flows, profile: Profile) -> dict[str, str]:
    """Map each column of `profile` that the input has to its name in the input's header.

    A file without a header gets the format's names. A repeated name keeps its unique suffix.
    """
    mapping = flows.mappings[0]
    header: dict[str, str] = {}
    for raw_name, name in mapping.column_names.items():
        if name not in profile:
            continue
        header_name = name
        if mapping.table.has_header:
            header_name = mapping.table.header_names.get(raw_name, raw_name)
        header[name] = raw_name if header_name in header.values() else header_name
    return header
