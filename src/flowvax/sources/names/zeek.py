"""The fields of Zeek's dns, ssl, http and quic logs."""

from collections.abc import Collection
from typing import Any

import polars as pl

from flowvax.sources.names.normalization import SENSOR_KEYS, find_columns

LOG_NAMES = ("dns", "ssl", "http", "quic")
# Matches a JSON line that its `_path` assigns to a name log.
NAME_LINE_PATTERN = rf'"_path"\s*:\s*"(open_)?({"|".join(LOG_NAMES)})"'
MAC_KEY = "orig_l2_addr"

_FIELDS = ("ts", "uid", "query", "rcode", "rcode_name", "answers", "server_name")
_HTTP_FIELDS = ("method", "uri", "host")
_ID_FIELDS = ("orig_h", "resp_p")
KEYS = (*_FIELDS, *_HTTP_FIELDS, *(f"id.{field}" for field in _ID_FIELDS), *SENSOR_KEYS)
# Log shippers write `id.orig_h` with an underscore, or as a key of the object `id`.
JSON_SCHEMA: dict[str, Any] = {
    **dict.fromkeys(KEYS, pl.String),
    **{f"id_{field}": pl.String for field in _ID_FIELDS},
    "id": pl.Struct(dict.fromkeys(_ID_FIELDS, pl.String)),
}


def is_name_log(column_names: Collection[str], log_names: Collection[str] = ()) -> bool:
    """Return whether a file with `column_names`, or with `log_names` in `_path`, has names."""
    if log_names:
        return any(name.removeprefix("open_") in LOG_NAMES for name in log_names)

    def has_any(*keys: str) -> bool:
        return bool(find_columns(column_names, keys))

    # Other logs have a `host` too.
    is_http = has_any("host") and has_any("method", "uri", "trans_depth")
    return has_any("ts") and has_any("uid") and (has_any("query", "server_name") or is_http)


def flatten_json_rows(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert rows of JSON_SCHEMA to KEYS."""
    rows = rows.with_columns(
        pl.coalesce(f"id.{field}", f"id_{field}", pl.col("id").struct.field(field))
        for field in _ID_FIELDS
    )
    return rows.select(KEYS)


def select_events(rows: pl.DataFrame) -> pl.DataFrame:
    """Convert rows that have KEYS to the columns of `events.convert_events`."""
    is_http = pl.col("query").is_null() & pl.col("server_name").is_null()
    is_failed = pl.coalesce(pl.col("rcode") != "0", pl.col("rcode_name") != "NOERROR", False)
    # The text of a TXT record may look like a list of addresses.
    has_addresses = ~pl.col("answers").str.contains("TXT ", literal=True)
    return rows.select(
        "uid",
        "query",
        "server_name",
        pl.when(is_http).then(pl.col(_HTTP_FIELDS)).name.keep(),
        time="ts",
        sensor=pl.coalesce(SENSOR_KEYS),
        client="id.orig_h",
        server_port="id.resp_p",
        is_failed=is_failed,
        transaction=pl.lit(None, pl.Int32),
        answers=pl.when(has_addresses).then("answers"),
    )
