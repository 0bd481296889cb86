"""Zeek's JSON with several logs in one stream."""

import re
from collections.abc import Sequence

from flowvax.counters import define_skipped_line
from flowvax.schema.column_names import normalize_name
from flowvax.sources.readers.json_paths import JsonColumn, JsonObject, find_columns

OTHER_LOG_RECORDS = define_skipped_line("records of other Zeek logs")

_ID_FIELDS = ("orig_h", "orig_p", "resp_h", "resp_p")
_CONN_KEYS = (
    "ts",
    "uid",
    *(f"id.{field}" for field in _ID_FIELDS),
    "proto",
    "duration",
    "orig_bytes",
    "resp_bytes",
    "conn_state",
    "orig_pkts",
    "orig_ip_bytes",
    "resp_pkts",
    "resp_ip_bytes",
)
_LOG_NAME = re.compile(rb'"_path"\s*:\s*"([^"]*)"')
# Logs that repeat the fields of conn, such as open_conn and conn_long, have this key too.
_CONN_STATE_KEY = re.compile(rb'"conn_state"\s*:')


def find_log_names(records: Sequence[JsonObject]) -> set[str]:
    """Return the Zeek logs that `records` name in `_path`. It is empty for any other JSON."""
    return {
        record["_path"]
        for record in records
        if "ts" in record and isinstance(record.get("_path"), str)
    }


def remove_other_logs(block: bytes, line_count: int) -> tuple[bytes, int]:
    """Blank each line that is not a conn record, and return the block and the number of those.

    This precedes parsing because other logs use the keys of conn for values of other types.
    The blank lines keep the line numbers in error messages right.
    """
    if block.count(b'"conn_state":') == line_count:
        return block, 0
    lines = block.split(b"\n")
    removed_count = 0
    for index, line in enumerate(lines):
        log_name = _LOG_NAME.search(line)
        if log_name and log_name[1] != b"conn" and not _CONN_STATE_KEY.search(line):
            lines[index] = b""
            removed_count += 1
    return b"\n".join(lines), removed_count


def infer_conn_columns(other_records: Sequence[JsonObject]) -> list[JsonColumn]:
    """Return the columns of conn records that have not arrived yet, as `other_records` has them."""
    columns = {normalize_name("".join(each.paths[0])): each for each in find_columns(other_records)}
    return [columns.get(normalize_name(key), JsonColumn(((key,),))) for key in _CONN_KEYS]
